"""Degrees per job: each node's gain, times the power that the job adds to the idle node's."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from hpcperf.analysis.drivers_effects import UNKNOWN, Estimate, quantile
from hpcperf.analysis.drivers_fit import hold_out
from hpcperf.analysis.drivers_frames import Frame, Stretch
from hpcperf.analysis.drivers_study import Study
from hpcperf.analysis.heat_places import (
    Thermal,
    fit_heat,
    map_places,
    note_problems,
    shared_start,
    thermal_of,
)
from hpcperf.analysis.heat_sensors import POWER
from hpcperf.analysis.thermal_response import Model
from hpcperf.kernels.groups import expand_ranges
from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import Array
from hpcperf.model.statistics import MAD_TO_SIGMA
from hpcperf.model.times import SECOND
from hpcperf.query.scope import Scope
from hpcperf.store.allocations import NO_JOBS, Holding

_FEWEST_IDLE_ROWS, _FEWEST_JOB_ROWS = 5, 2


class Tenants(NamedTuple):
    """What held a place: its jobs, and the starts and ends of those and of its runs."""

    jobs: Holding
    starts: Array
    ends: Array


def tenants_of(scope: Scope, study: Study) -> dict[str, Tenants]:
    catalog, found = scope.catalog, {}
    for name, stretches in study.by_place().items():
        place = stretches[0].place
        has_jobs = catalog.jobs.parts and place.timebase == "UTC"
        jobs = catalog.allocations.on(place.nodes or catalog.allocations.nodes) if has_jobs else NO_JOBS
        runs = [
            (run.start, run.end)
            for run in catalog.runs.values()
            if run.has("states") and place.timebase in run.timebases
            if not (place.nodes and any(run.nodes)) or set(run.nodes) & set(place.nodes)
        ]
        starts, ends = np.array(runs, np.int64).reshape(-1, 2).T
        found[name] = Tenants(jobs, np.append(jobs.start, starts), np.append(jobs.end, ends))
    return found


def _rows_between(stretch: Stretch, starts: Array, ends: Array) -> tuple[Array, Array]:
    """Each interval with each of the rows whose middle is in it."""
    low, high = (np.searchsorted(stretch.times, times) for times in (starts, ends))
    return expand_ranges(low, np.maximum(high - low, 0))


def idle_power(frames: list[Frame], tenants: Tenants) -> Estimate:
    """The median power while nothing that the store knows of ran."""
    found = []
    for frame in frames:
        power, step = frame.drivers[POWER].copy(), frame.stretch.step
        power[_rows_between(frame.stretch, tenants.starts - step, tenants.ends + step)[1]] = np.nan
        found.append(power[~np.isnan(power)])
    idle = np.concatenate(found)
    if len(idle) < _FEWEST_IDLE_ROWS:
        return UNKNOWN
    level = float(np.median(idle))
    error = 1.25 * MAD_TO_SIGMA * np.median(np.abs(idle - level)) / np.sqrt(len(idle))
    return Estimate(level, float(error * quantile(len(idle) - 1)), np.nan)


class _Node(NamedTuple):
    model: Thermal
    error: float
    idle: Estimate
    jobs: Array
    #: For each job: the rows that it had, the sum of its share of their power, and the sum of that share.
    sums: Array


def _model_node(start: Model | None, seconds: float, tenants: dict[str, Tenants], frames: list[Frame]) -> _Node:
    own = tenants[frames[0].stretch.place.name]
    fit, jobs = fit_heat(frames, start), own.jobs
    model, sums = thermal_of(frames, fit, seconds), np.zeros((3, len(jobs.job)))
    for frame in frames:
        # A cell near a job's start or end holds some of what came before or after it.
        holder, rows = _rows_between(frame.stretch, jobs.start + frame.stretch.step, jobs.end - frame.stretch.step + 1)
        known = ~np.isnan(frame.drivers[POWER][rows])
        holder, rows = holder[known], rows[known]
        cores = jobs.cores[holder]
        cores = np.where(np.bincount(rows, np.isnan(cores))[rows] > 0, 1.0, cores)
        share = cores / np.bincount(rows, cores)[rows]
        sums += [np.bincount(holder, one, len(jobs.job)) for one in (None, share * frame.drivers[POWER][rows], share)]
    trial = hold_out(fit) if fit and not model.problem else None
    return _Node(model, trial.error if trial else np.nan, idle_power(frames, own), jobs.job, sums)


def heat_of_jobs(scope: Scope, study: Study) -> pd.DataFrame:
    """A job's figures are the means over its nodes. Their errors may be alike, so margins are averaged too."""
    catalog, tenants = scope.catalog, tenants_of(scope, study)
    nodes = map_places(study, partial(_model_node, shared_start(study), study.seconds, tenants))
    note_problems(scope, study, {name: node.model for name, node in nodes.items()})
    idles = [node.idle for node in nodes.values() if not np.isnan(node.idle.value)]
    if not idles:
        raise HpcperfError(
            "There is too little data from idle nodes: a job's degrees are over the idle node's, and no node has "
            "readings outside its jobs. `--by node` gives the degrees for each watt."
        )
    if len(idles) < len(nodes):
        scope.note(
            f"{len(nodes) - len(idles)} nodes were never idle, and were given the median idle power of the rest."
        )
    levels = np.array([idle.value for idle in idles])
    typical = Estimate(float(np.median(levels)), max(2 * float(np.std(levels)), idles[0].margin), np.nan)
    pieces = []
    for node in (node for node in nodes.values() if not node.model.problem):
        idle, gain, kept = (
            typical if np.isnan(node.idle.value) else node.idle,
            node.model.gain,
            node.sums[0] >= _FEWEST_JOB_ROWS,
        )
        rows, power, share = node.sums[:, kept]
        added, jobs = (power - share * idle.value) / rows, node.jobs[kept]
        seconds = (catalog.allocations.end[jobs] - catalog.allocations.start[jobs]) / SECOND
        with np.errstate(divide="ignore"):
            reached = -np.expm1(-seconds / node.model.time_constant)
        margin = np.hypot(gain.margin * added, gain.value * idle.margin * share / rows)
        columns = {"degrees": gain.value * added, "margin": margin, "reached": gain.value * added * reached}
        pieces.append(pd.DataFrame({"row": jobs, **columns, "added_power": added, "error": node.error}))
    by_job = pd.concat(pieces).groupby("row")
    if not len(by_job):
        raise HpcperfError(f"There is no overlap in time between the jobs and the readings of {study.target.name}.")
    table = by_job.mean().assign(sensors=by_job.size())
    if lacking := int(catalog.allocations.ran.sum()) - len(table):
        scope.note(f"{lacking:,} jobs are left out, with under {_FEWEST_JOB_ROWS} readings on a node that has a model.")
    margin = table.pop("margin")
    table.insert(1, "degrees_low", table["degrees"] - margin)
    table.insert(2, "degrees_high", table["degrees"] + margin)
    for key in reversed([key for key in ("job", "name", "user") if key in catalog.jobs.texts]):
        table.insert(0, key, [catalog.jobs.text(key, row) for row in table.index])
    return table.sort_values("degrees", ascending=False, kind="stable", ignore_index=True)
