"""The series that go with a run's trace, cut to the run, in a form that a trace format can hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from hpcperf.kernels.intervals import merged_edges
from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.metrics import Kind, Metric
from hpcperf.model.settings import setting
from hpcperf.model.shapes import Array
from hpcperf.model.times import SECOND
from hpcperf.query.signals import Curve, curve_of, valid_readings
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run
from hpcperf.store.series import Series
from hpcperf.store.tables import ChunkReader

_ALWAYS = ("power", "energy", "temperature")


@dataclass
class Gauge:
    """Its metric is `instant`, `held` or a `counter` from zero. A held value of NaN starts a gap."""

    series: Series
    metric: Metric
    curve: Curve

    @property
    def title(self) -> str:
        labels = (f"{key}={value}" for key, value in self.series.labels.items() if value != self.metric.name)
        return " ".join([self.metric.name, *labels])

    def readings(self) -> tuple[Array, Array]:
        edges, left, right = self.curve
        if self.metric.kind == Kind.HELD:
            return edges, np.append(left, left[-1])
        if self.metric.kind == Kind.COUNTER:
            return edges, np.append(0, np.nancumsum(left * (np.diff(edges) / SECOND)))
        values = np.append(left, np.nan)
        values = np.where(np.isnan(values), np.append(np.nan, left * 0 + right), values)
        return edges[~np.isnan(values)], values[~np.isnan(values)]

    def power(self) -> tuple[Array, Array] | None:
        """For an energy counter, the mean power from each stamp to the next, which is what a viewer should draw."""
        is_energy = self.metric.kind == Kind.COUNTER and self.metric.unit == "J"
        return (self.curve.edges, np.append(self.curve.left, self.curve.left[-1])) if is_energy else None


def gauges_of(catalog: Catalog, run: Run, metrics: Sequence[str], notes: list[str]) -> Iterator[Gauge]:
    """The run's own series; its nodes' power, energy and temperature; and the metrics that are named."""
    names = {series.metric.name.casefold() for series in catalog.series}
    for name in metrics:
        if name.casefold() not in names:
            raise HpcperfError(f"--metric: there is no series {name!r}. {nearest(name, names)}")
    named, reader, elsewhere, found = set(map(str.casefold, metrics)), ChunkReader(), set(), False
    for series in catalog.series:
        is_named = series.metric.name.casefold() in named
        is_near = series.node in run.nodes or not any(run.nodes)
        is_wanted = (is_named and (is_near or not series.node)) or (is_near and series.metric.quantity in _ALWAYS)
        if series.run is not run and (series.run or not is_wanted):
            continue
        if [series.timebase] != run.timebases:
            elsewhere.add(series.metric.name)
        elif gauge := _cut(series, reader, run.start, run.end):
            found = True
            yield gauge
    if elsewhere:
        notes.append(f"Left out, as on another clock than the run (--start anchors it): {listing(sorted(elsewhere))}.")
    elif not found:
        notes.append("The store has no power or temperature of this run's nodes for its time.")


def _cut(series: Series, reader: ChunkReader, start: int, end: int) -> Gauge | None:
    curve = curve_of(series, valid_readings(series, reader, start, end), setting("gap-steps"))
    if not len(curve.left) or (low := max(start, curve.edges[0])) >= (high := min(end, curve.edges[-1])):
        return None
    curve = curve.on(merged_edges(np.clip(curve.edges, low, high)))
    kind = series.metric.kind
    kind = Kind.COUNTER if kind.is_amount else kind if kind == Kind.INSTANT else Kind.HELD
    metric = structs.replace(series.metric, unit=series.unit, kind=kind, wrap=0.0)
    return None if np.isnan(curve.left).all() else Gauge(series, metric, curve)
