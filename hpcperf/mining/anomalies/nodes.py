"""Nodes that differ from their peers in the same job, traced run or workflow."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from hpcperf.mining.anomalies.finding import Finding
from hpcperf.mining.reporting import FALSE_ALARMS, figure
from hpcperf.mining.stages.checkpoints import Marking, read_checkpoints
from hpcperf.mining.stages.executions import executions_of
from hpcperf.mining.stages.models import model_stages
from hpcperf.mining.telemetry import usage_by_job
from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import MISSING, NONE, Array
from hpcperf.model.times import Clock
from hpcperf.query.answer import answer
from hpcperf.query.parser import parse
from hpcperf.query.scope import Scope
from hpcperf.store.catalog import Catalog

FEWEST_PEERS, _FEWEST_TASKS = 4, 3
#: Healthy nodes differ too, so an odd one must differ by this share of its peers' median, or by these degrees.
_LEAST_SHARE, _LEAST_DEGREES = 0.1, 8.0
#: Readings are rounded, and peers can be equal.
_LEAST_SPREAD = 0.002
#: A job whose peers are this much more varied than is usual is judged by its own spread, which few peers measure.
_UNEVEN = 2
_COMPUTE = "SELECT sum(duration) AS seconds WHERE activity = 'compute' GROUP BY run, node, rank"


class Comparison(NamedTuple):
    """`values` has `group`, `node`, `value`, `start` and `end`."""

    feature: str
    unit: str
    #: What the groups are: job, run or workflow.
    among: str
    values: pd.DataFrame


def _has_node_alone(catalog: Catalog, jobs: Array, nodes: Array) -> Array:
    """A node's sensors speak for a job only if no other was there meanwhile."""
    alone = np.zeros(len(jobs), bool)
    for node, rows in pd.Series(nodes).groupby(nodes).indices.items():
        held = catalog.allocations.on([node])
        after_others = held.start >= np.append(MISSING, np.maximum.accumulate(held.end)[:-1])
        before_others = held.end <= np.append(held.start[1:], -(MISSING + 1))
        alone[rows] = np.isin(jobs[rows], held.job[after_others & before_others])
    return alone


def _of_sensors(scope: Scope) -> Iterator[Comparison]:
    catalog = scope.catalog
    for usage in usage_by_job(scope, by_node=True):
        values = usage.values.rename("value").reset_index().rename(columns={"job": "group"})
        values = values[_has_node_alone(catalog, values["group"].to_numpy(), values["node"].to_numpy(object))]
        times = {"start": catalog.allocations.start[values["group"]], "end": catalog.allocations.end[values["group"]]}
        yield Comparison(usage.name, usage.unit, "job", values.assign(**times))


def _of_traces(scope: Scope) -> Iterator[Comparison]:
    runs = scope.catalog.runs
    if not any(len(run.nodes) >= FEWEST_PEERS for run in runs.values()):
        return
    with suppress(HpcperfError):  # they hold no durations
        ranks = answer(scope.catalog, parse(_COMPUTE)).to_pandas().rename(columns={"run": "group", "seconds": "value"})
        values = ranks[ranks["node"] != NONE].groupby(["group", "node"])["value"].median().reset_index()
        spans = {
            name: (run.start, run.end + 1) if run.clock == Clock.UTC else (MISSING,) * 2 for name, run in runs.items()
        }
        times = np.array([spans[name] for name in values["group"]], np.int64).reshape(-1, 2)
        yield Comparison("compute time of a rank", "s", "run", values.assign(start=times[:, 0], end=times[:, 1]))


def _of_workflow(scope: Scope, marking: Marking) -> Iterator[Comparison]:
    inner = replace(scope, notes=[])
    try:
        executions = executions_of(inner, read_checkpoints(inner, marking), None, ())
    except HpcperfError:
        if marking != Marking():
            raise
        return  # the logs are not a workflow's
    model_stages(inner, executions)
    frame = executions.frame.dropna(subset="expected")
    tasks = frame[frame["node"] != NONE].groupby(["node", "attempt"])
    tasks = tasks.agg({"duration": "sum", "expected": "sum", "start": "min", "end": "max"})
    tasks["value"] = tasks["duration"] / tasks["expected"]
    values = tasks.groupby("node").agg(
        value=("value", "median"), tasks=("value", "size"), start=("start", "min"), end=("end", "max")
    )
    values = values[values["tasks"] >= _FEWEST_TASKS].reset_index().assign(group="", end=lambda rows: rows["end"] + 1)
    if scope.catalog.logs.clock != Clock.UTC:
        values = values.assign(start=MISSING, end=MISSING)
    yield Comparison("duration of tasks for their size", "", "workflow", values)


def _scored(comparison: Comparison, tests: int) -> pd.DataFrame:
    """Each node against the median of its group, in units of the spread of the group without its furthest members.

    Leaving those out lets a few odd nodes show, and the factor `_trimmed` makes up for what it takes from the spread.
    """
    rows = comparison.values
    groups = rows.groupby("group")["value"]
    usual, size = groups.transform("median"), groups.transform("size")
    is_temperature = comparison.unit == "degC"
    # A job that leaves a resource idle differs by large shares of nothing.
    reference = np.maximum(usual.abs(), 0.1 * usual.abs().quantile(0.9))
    least = _LEAST_DEGREES if is_temperature else _LEAST_SHARE * np.maximum(reference, 1e-3 * rows["value"].abs().max())
    offsets = ((rows["value"] - usual) / least).fillna(0)
    left_out = np.maximum(size // 5, 1)
    is_kept = offsets.abs().groupby(rows["group"]).rank(method="first") <= size - left_out
    own = offsets.where(is_kept).groupby(rows["group"]).transform("std") / _trimmed(1 - left_out / (size + 1))
    freedom = size - left_out - 1
    pooled, pooled_freedom = own.median(), (freedom / size).sum()
    is_uneven = own > _UNEVEN * pooled
    spread = np.maximum(np.maximum(own, pooled), _LEAST_SPREAD / _LEAST_SHARE)
    limit = -special.stdtrit(np.where(is_uneven, freedom, pooled_freedom), FALSE_ALARMS / 2 / tests) * spread
    return rows.assign(usual=usual, peers=size - 1, score=offsets.abs() / np.maximum(limit, 1))


def _trimmed(share: Array) -> Array:
    """The standard deviation of the middle share of a standard normal distribution."""
    edge = special.ndtri((1 + share) / 2)
    return np.asarray(np.sqrt(1 - 2 * edge * np.exp(-(edge**2) / 2) / np.sqrt(2 * np.pi) / share))


def _with_peers(comparison: Comparison) -> Comparison:
    values = comparison.values
    return comparison._replace(values=values[values.groupby("group")["node"].transform("size") >= FEWEST_PEERS])


def odd_nodes(scope: Scope, marking: Marking) -> tuple[list[Finding], str]:
    """The findings, and what was examined."""
    catalog = scope.catalog
    found = [*_of_sensors(scope), *_of_traces(scope), *(_of_workflow(scope, marking) if catalog.logs.parts else ())]
    comparisons = [one for one in map(_with_peers, found) if len(one.values)]
    if not comparisons:
        return [], ""
    tests = sum(len(one.values) for one in comparisons)
    scored = pd.concat(
        _scored(one, tests).assign(feature=one.feature, unit=one.unit, among=one.among) for one in comparisons
    )
    tried = scored.drop_duplicates(["among", "group", "node"]).groupby(["node", "among"]).size()
    findings = []
    for node, own in scored[scored["score"] > 1].sort_values("score", ascending=False, kind="stable").groupby("node"):
        worst, strongest = own.iloc[0], own.drop_duplicates("feature")
        job = catalog.jobs.text("job", worst["group"]) if worst["among"] == "job" else None
        phrases = [
            f"{row.feature} {figure(row.value, row.unit)} against {figure(row.usual, row.unit)} on {row.peers} peers"
            + {"job": "", "run": f" in run {row.group}", "workflow": " in the workflow"}[row.among]
            + (f" in job {catalog.jobs.text('job', row.group)}" if row.among == "job" else "")
            for row in strongest.itertuples()
        ]
        if jobs := own.loc[own["among"] == "job", "group"].nunique():
            phrases.append(f"odd in {jobs:,} of its {tried[node, 'job']:,} jobs with peers")
        features, times = strongest["feature"].tolist(), (int(worst["start"]), int(worst["end"]))
        findings.append(Finding("node", worst["score"], features, "; ".join(phrases), [node], *times, job))
    return findings, f"{scored['node'].nunique():,} nodes, by {', '.join(one.feature for one in comparisons)}"
