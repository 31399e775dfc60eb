"""Nodes that differ from their peers in the same job, traced run or workflow."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from hpcperf.mining.anomalies.finding import Finding
from hpcperf.mining.reporting import FALSE_ALARMS, figure
from hpcperf.mining.stages.checkpoints import Marking, read_checkpoints
from hpcperf.mining.stages.executions import executions_of
from hpcperf.mining.stages.models import model_stages
from hpcperf.mining.telemetry import usage_by_job
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.shapes import MISSING, NONE, Array
from hpcperf.model.statistics import MAD_TO_SIGMA
from hpcperf.model.times import Clock
from hpcperf.query.answer import answer
from hpcperf.query.parser import parse
from hpcperf.query.scope import Scope
from hpcperf.store.catalog import Catalog

FEWEST_PEERS, _FEWEST_TASKS, _FEWEST_JOBS = 4, 3, 5
#: Healthy nodes differ too, so an odd one must differ by this share of its peers' median, or by these degrees.
_LEAST_SHARE, _LEAST_DEGREES = 0.1, 8.0
#: Readings are rounded, and peers can be equal.
_LEAST_SPREAD = 0.02
#: A node is tested if it is this many robust standard deviations from its peers.
_SUSPECT = 4
#: A job whose peers are this much more varied than is usual is judged by its own spread, which few peers measure.
_UNEVEN = 2
_COMPUTE = "SELECT sum(duration) AS seconds WHERE activity = 'compute' GROUP BY run, node, rank"


class Comparison(NamedTuple):
    """`values` has `group`, `node`, `value`, `start` and `end`."""

    feature: str
    unit: str
    #: What the groups are: job, run or workflow; or jobs, for all of them as one.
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


def _over_jobs(within: Comparison) -> Comparison:
    """A node that is a little off in each of its jobs shows in its median over them, put at a usual job's level."""
    rows = within.values.sort_values("start", kind="stable")
    usual = rows.groupby("group")["value"].transform("median")
    level = usual.median()
    values = rows["value"] - usual + level if within.unit == "degC" else rows["value"] / usual.where(usual > 0) * level
    nodes = rows.assign(value=values).groupby("node")
    nodes = nodes.agg(value=("value", "median"), jobs=("value", "count"), start=("start", "last"), end=("end", "last"))
    return within._replace(among="jobs", values=nodes[nodes["jobs"] >= _FEWEST_JOBS].reset_index().assign(group=""))


def _of_sensors(scope: Scope) -> Iterator[Comparison]:
    catalog = scope.catalog
    for usage in usage_by_job(scope, by_node=True):
        values = usage.values.rename("value").reset_index().rename(columns={"job": "group"})
        values = values[_has_node_alone(catalog, values["group"].to_numpy(), values["node"].to_numpy(object))]
        times = {"start": catalog.allocations.start[values["group"]], "end": catalog.allocations.end[values["group"]]}
        within = _with_peers(Comparison(usage.name, usage.unit, "job", values.assign(**times)))
        yield from (within, _over_jobs(within))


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


def _offsets(comparison: Comparison, usual: "pd.Series[float]") -> "pd.Series[float]":
    """From the group's median, in units of the least difference that counts."""
    values = comparison.values["value"]
    if comparison.unit == "degC":
        return (values - usual) / _LEAST_DEGREES
    # A job that leaves a resource idle differs by large shares of nothing.
    reference = np.maximum(usual.abs(), max(0.1 * usual.abs().quantile(0.9), 1e-3 * values.abs().max()))
    shares = ((values - usual) / reference).fillna(0)
    # Amounts are skewed upwards.
    return shares.where(shares < 0, np.log1p(shares.clip(lower=0))) / _LEAST_SHARE


def _scored(comparison: Comparison, tests: int) -> pd.DataFrame:
    """A few suspects are set aside, so that they cannot hide each other, and get a t test against the rest."""
    rows = comparison.values
    groups = rows["group"]
    usual, size = (rows["value"].groupby(groups).transform(statistic) for statistic in ("median", "size"))
    offsets = _offsets(comparison, usual)
    is_furthest = offsets.abs().groupby(groups).rank(method="first", ascending=False) <= np.maximum(size // 4, 1)
    is_suspect = is_furthest & (offsets.abs() > max(_SUSPECT * MAD_TO_SIGMA * offsets.abs().median(), 1))
    mean, own, peers = (offsets.mask(is_suspect).groupby(groups).transform(name) for name in ("mean", "var", "count"))
    freedoms = (peers - 1) / size  # a group's rows share its degrees of freedom
    pooled = (own * freedoms).sum() / freedoms.sum()
    freedom = np.where(own > _UNEVEN**2 * pooled, peers - 1, freedoms.sum())
    spread = np.sqrt(np.maximum(np.maximum(own, pooled), _LEAST_SPREAD**2) * (1 + 1 / peers))
    limit = -special.stdtrit(freedom, FALSE_ALARMS / 2 / tests) * spread
    return rows.assign(usual=usual, peers=size - 1, score=is_suspect * (offsets - mean).abs() / np.maximum(limit, 1))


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
    # Each comparison gets an equal share of the false alarms.
    scored = pd.concat(
        _scored(one, len(one.values) * len(comparisons)).assign(feature=one.feature, unit=one.unit, among=one.among)
        for one in comparisons
    )
    tried = scored.drop_duplicates(["among", "group", "node"]).groupby(["node", "among"]).size()
    odd = scored[scored["score"] > 1].assign(is_pooled=lambda rows: rows["among"] == "jobs")
    findings = []
    for node, own in odd.sort_values(["is_pooled", "score"], ascending=[True, False], kind="stable").groupby("node"):
        worst, strongest = own.iloc[0], own.drop_duplicates("feature")
        phrases = [
            f"{row.feature} {figure(row.value, row.unit)} against {figure(row.usual, row.unit)} on {row.peers:,} "
            f"peers {_place(catalog, row.among, row.group)}"
            for row in strongest.itertuples()
        ]
        if jobs := own.loc[own["among"] == "job", "group"].nunique():
            phrases.append(f"odd in {jobs:,} of its {tried[node, 'job']:,} jobs with peers")
        job = catalog.jobs.text("job", worst["group"]) if worst["among"] == "job" else None
        features, times = strongest["feature"].tolist(), (int(worst["start"]), int(worst["end"]))
        findings.append(Finding("node", own["score"].max(), features, "; ".join(phrases), [node], *times, job))
    return findings, f"{scored['node'].nunique():,} nodes, by {listing(scored['feature'].unique(), 30)}"


def _place(catalog: Catalog, among: str, group: Any) -> str:
    if among == "job":
        return f"in job {catalog.jobs.text('job', group)}"
    return {"jobs": "over all its jobs", "run": f"in run {group}", "workflow": "in the workflow"}[among]
