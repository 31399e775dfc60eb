"""What the nodes' sensors read during each job."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.shapes import NONE, natural_order
from hpcperf.model.times import SECOND, Clock
from hpcperf.model.units import rate_unit
from hpcperf.query.meters import is_meter
from hpcperf.query.reduction import Reduction
from hpcperf.query.rows import JOB
from hpcperf.query.scope import Scope
from hpcperf.query.series_aggregates import aggregate_series
from hpcperf.query.syntax import Call, Name
from hpcperf.query.values import is_unattributed
from hpcperf.query.vocabulary import Measure

_MOST_METRICS = 24
#: Readings must cover this share of a job for their mean to speak for it.
_COVERED = 0.8


class Usage(NamedTuple):
    """A gauge's mean, or an amount's rate per second. `values` is indexed by the job's row, and perhaps the node."""

    name: str
    unit: str
    quantity: str
    values: "pd.Series[float]"


def _measures(scope: Scope) -> list[Measure]:
    series = [
        one
        for one in scope.catalog.series
        if one.node and one.readings and one.clock == Clock.UTC and not (one.covers or one.run)
    ]
    meters = tuple(filter(is_meter, series))
    names = sorted(
        {(one.metric.name, one.unit) for one in series if not is_meter(one)}, key=lambda n: natural_order(n[0])
    )
    if len(names) > _MOST_METRICS:
        scope.note(
            f"Metrics past the first {_MOST_METRICS} were left out: {listing(n for n, _ in names[_MOST_METRICS:])}."
        )
    return ([Measure("power", series=meters, metered=True)] if meters else []) + [
        Measure(name, series=tuple(one for one in series if (one.metric.name, one.unit) == (name, unit)))
        for name, unit in names[:_MOST_METRICS]
    ]


def _aggregated(scope: Scope, function: str, measure: Measure, keys: tuple[str, ...]) -> tuple["pd.Series[float]", str]:
    grouped = aggregate_series(scope, Call(function, (Name(measure.name),)), measure, Reduction(keys))
    of_jobs = ~is_unattributed(grouped.keys[0]) & np.all([key != NONE for key in grouped.keys[1:]], axis=0)
    index = pd.MultiIndex.from_arrays([key[of_jobs] for key in grouped.keys], names=["job", *keys[1:]])
    return pd.Series(grouped.values[of_jobs], index if keys[1:] else index.get_level_values(0), float), grouped.unit


def usage_by_job(scope: Scope, by_node: bool) -> list[Usage]:
    catalog, found = scope.catalog, []
    if not catalog.jobs.parts:
        return []
    keys, inner = (JOB, "node") if by_node else (JOB,), replace(scope, where=None, source=None, notes=[])
    for measure in _measures(scope):
        metric = measure.series[0].metric
        is_amount = metric.kind.is_amount and not measure.metered
        try:
            values, unit = _aggregated(inner, "sum" if is_amount else "mean", measure, keys)
            coverage = _aggregated(inner, "coverage", measure, keys)[0].reindex(values.index)
        except HpcperfError as problem:
            scope.note(f"Left out: {problem}")
            continue
        if is_amount:
            jobs, held = values.index.get_level_values(0), catalog.allocations
            values = values / (coverage * (held.end[jobs] - held.start[jobs]) / SECOND)
            unit = rate_unit(unit)
        if len(values := values[coverage >= _COVERED].dropna()):
            found.append(Usage(measure.name, unit, "power" if measure.metered else metric.quantity, values))
    return found
