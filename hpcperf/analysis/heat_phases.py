"""Degrees per phase: how far the temperature would settle above the idle node's, if the node stayed in the phase.

With a meter, that is the node's gain times the phase's power, each from its own fit. Without, the temperature is fitted
to the phases' shares.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from hpcperf.analysis.correlation_findings import Findings, examine
from hpcperf.analysis.correlation_pairs import counts, means, pooled, target_means
from hpcperf.analysis.drivers import Place
from hpcperf.analysis.drivers_doubts import misaligned_clocks
from hpcperf.analysis.drivers_effects import UNKNOWN, Estimate, quantile
from hpcperf.analysis.drivers_fit import Fit, Trial, hold_out, read_pilot
from hpcperf.analysis.drivers_frames import Frame
from hpcperf.analysis.drivers_moments import match_readings
from hpcperf.analysis.drivers_program import PHASE
from hpcperf.analysis.drivers_study import Selection, Study, plan_study, runs_of
from hpcperf.analysis.heat_jobs import Tenants, idle_power, tenants_of
from hpcperf.analysis.heat_places import fit_heat, map_places, note_problems, thermal_of
from hpcperf.analysis.heat_sensors import POWER, Sensors
from hpcperf.analysis.heat_steps import at_best_step
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Literal, Name, Test
from hpcperf.store.runs import Run

_MOST_RUNS = 20
_EXACT = Estimate(1.0, 0.0, 0.0)
#: Phases that account for less of the power's variance than this are probably not where the meter saw them.
_LEAST_EXPLAINED = 0.3


def _levels(study: Study, findings: Findings, fit: Fit, floor: Estimate) -> tuple[list[Estimate], int | None]:
    """The target's level in each phase, above `floor`; with none, above the lowest phase, which is also given."""
    choice, total = findings.choice, pooled(findings.pairs.stretches)
    confused = {index for entry in choice.determined.items() for index in (entry[0], *entry[1])}
    if confused and choice.reference is not None:
        confused.add(choice.reference)
    known = [index for index in [*choice.fitted, choice.reference] if index is not None and index not in confused]
    only = {index: np.array([float(index == other) for other in choice.fitted]) for index in known}
    shares = means(total)[choice.fitted]
    above_mean = {index: fit.effects.combined(only[index] - shares) for index in known}
    above_mean = {index: estimate for index, estimate in above_mean.items() if not np.isnan(estimate.value)}
    if np.isnan(floor.value) and above_mean:
        lowest = min(above_mean, key=lambda index: above_mean[index].high)
        found = {index: fit.effects.combined(only[index] - only[lowest]) for index in above_mean if index != lowest}
        found[lowest] = Estimate(0.0, 0.0, np.nan)
        return [found.get(index, UNKNOWN) for index in range(len(study.drivers))], lowest
    mean, rows = float(target_means(total)[choice.fitted[0]]), counts(total).max()
    of_mean = quantile(rows) * np.sqrt(fit.effects.variance / rows) / max(abs(fit.model.whitener.sum()), 1 / rows)
    found = {
        index: Estimate(
            mean + one.value - floor.value, float(np.linalg.norm([one.margin, of_mean, floor.margin])), np.nan
        )
        for index, one in above_mean.items()
    }
    return [found.get(index, UNKNOWN) for index in range(len(study.drivers))], None


def _idle_at(tenants: dict[str, Tenants], frames: list[Frame]) -> Estimate:
    return idle_power(frames, tenants[frames[0].stretch.place.name])


def _gain_and_idle(scope: Scope, study: Study, run: Run) -> tuple[Estimate, Estimate, Trial | None]:
    """Over all the readings of the run's nodes, and not just those during the run."""
    pilot = read_pilot(study.stretches)
    fit = fit_heat(pilot, every=study.stretches)
    model = thermal_of(pilot, fit, study.seconds)
    note_problems(scope, study, {f"the nodes of run {run.name}": model})
    scope.note(
        f"On the nodes of run {run.name}, {study.target.name} settles {model.gain.value:.3g} ± {model.gain.margin:.2g} "
        f"higher for each {study.drivers[POWER].unit or 'unit'} of {study.drivers[POWER].name}, with a time "
        f"constant of {model.time_constant:.3g} s and a delay of {model.delay:.3g} s."
    )
    levels, margins, _ = np.array(list(map_places(study, partial(_idle_at, tenants_of(scope, study))).values())).T
    idle = Estimate(float(levels.mean()), float(np.linalg.norm(margins) / len(margins)), np.nan)
    return model.gain, idle, hold_out(fit) if fit else None


def _of_run(
    scope: Scope, sensors: Sensors, places: list[Place], run: Run, selection: Selection
) -> tuple[pd.DataFrame, Study, Trial | None]:
    gain, idle, trial, target = _EXACT, UNKNOWN, None, sensors.temperature
    if sensors.power:
        thermal = at_best_step(scope, sensors.study(scope, replace(selection, run=None), places), selection)
        gain, idle, trial = _gain_and_idle(scope, thermal, run)
        target = sensors.power
        places = [replace(place, target=source) for place in places if (source := target.at(place))]
    inside = replace(scope, where=Test("=", Name("run"), (Literal(run.name),)))
    within = replace(selection, step=None if sensors.power else selection.step)
    study = plan_study(inside, target, places, [], within, needs_all=False, program=[PHASE], within_runs=True)
    study = match_readings(scope, study, may_shift=True) if sensors.power else study
    clocks = misaligned_clocks(scope.catalog, study)
    findings = examine(study, study.stretches, are_named=True)
    if not findings.fit:
        raise HpcperfError(f"The phases of run {run.name} cannot be told apart. {' '.join(findings.notes)}")
    if sensors.power and findings.fit.explained < _LEAST_EXPLAINED:
        advice = " ".join(clocks) or (
            "If the meter's clock is not the run's, `hpcperf align STORE --apply` corrects that. Otherwise the phases "
            "draw much the same power, or something else moves it more."
        )
        raise HpcperfError(
            f"The phases explain only {100 * findings.fit.explained:.0f} % of the variance of {target.name}, so "
            f"their degrees cannot be told. {advice}"
        )
    scope.notes[:0] = clocks
    if not sensors.power:
        thermal, trial = study, hold_out(findings.fit)
    levels, lowest = _levels(study, findings, findings.fit, idle)
    phases = [driver.name.removeprefix(f"{PHASE} ") for driver in study.drivers]
    if unknown := [phase for phase, level in zip(phases, levels, strict=True) if np.isnan(level.value)]:
        scope.note(f"In run {run.name}, the readings cannot tell these phases apart: {listing(unknown)}.")
    if lowest is None:
        scope.note(
            f"The degrees of run {run.name} are over the idle node's, which draws {idle.value:.4g} {target.unit}."
        )
    else:
        scope.note(
            f"No idle power is known, so the degrees of run {run.name} are over those of phase {phases[lowest]}."
        )
    values, margins, _ = np.array(levels).T
    degrees, margins = gain.value * values, np.hypot(gain.value * margins, gain.margin * values)
    table = pd.DataFrame(
        {
            "run": run.name,
            "phase": phases,
            "degrees": degrees,
            "degrees_low": degrees - margins,
            "degrees_high": degrees + margins,
            "added_power": values if sensors.power else np.nan,
            "share": means(pooled(findings.pairs.stretches)),
            "error": trial.error if trial else np.nan,
        }
    )
    return table.sort_values("degrees", ascending=False, kind="stable"), thermal, trial


def heat_of_phases(scope: Scope, sensors: Sensors, selection: Selection) -> tuple[pd.DataFrame, Study, Trial | None]:
    """Also gives the first run's study and trial, for its picture."""
    places: dict[Run, list[Place]] = {}
    for place, runs in zip(sensors.places, runs_of(scope, sensors.places), strict=True):
        for run in (run for run in runs if run.has("states")):
            places.setdefault(run, []).append(place)
    if not places:
        raise HpcperfError(
            f"No traced run overlaps {sensors.temperature.name} in time and place, so there are no phases to set "
            "against it. A run with no wall clock needs --start TIME --replace, or `hpcperf align`."
        )
    if len(places) > _MOST_RUNS:
        raise HpcperfError(f"{len(places)} runs match, and the limit is {_MOST_RUNS}. Name one with --run.")
    found, refusals = [], []
    for run in (run for run in scope.runs() if run in places):
        try:
            found.append(_of_run(scope, sensors, places[run], run, selection))
        except HpcperfError as refusal:
            refusals.append(f"Run {run.name}: {refusal}")
    if not found:
        raise HpcperfError(refusals[0])
    for text in refusals:
        scope.note(f"Left out: {text}")
    return pd.concat([table for table, _, _ in found], ignore_index=True), *found[0][1:]
