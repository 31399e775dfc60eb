"""Turns spans of time into a signal's amounts, changes or readings in them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from hpcperf.kernels.groups import expand_ranges
from hpcperf.kernels.intervals import integrate
from hpcperf.model.settings import setting
from hpcperf.model.shapes import NONE, Array
from hpcperf.model.times import Clock
from hpcperf.query.reduction import Reduction
from hpcperf.query.rows import Rows
from hpcperf.query.scope import Scope
from hpcperf.query.signals import Curve, Signal
from hpcperf.query.work import Work
from hpcperf.store.tables import ChunkReader

#: `mean` is `integral`, with a vanishing weight for readings that cover no time, so that a lone one is its own mean.
View = Literal["integral", "mean", "change", "readings"]
_VANISHING = 1e-24


class Measurer:
    """Reads a signal once for a window, and measures any spans within it."""

    def __init__(self, reader: ChunkReader, signal: Signal, view: View, start: int, end: int, shares: Curve) -> None:
        """`shares` is the fraction of the signal that a span gets at each time, and covers the window."""
        self._signal, self._view, self._shares = signal, view, shares
        if view == "readings":
            self._time, self._value = signal.readings(reader, start, end)
        else:
            self.curve, self._weights = self._weighted(signal.curve(reader, start, end))
        if view == "change":
            self._trend = self._weighted(signal.trend(reader, start, end))

    def _weighted(self, curve: Curve) -> tuple[Curve, Array]:
        if len(self._shares.left) == 1:
            return curve, np.full(len(curve.left), self._shares.left[0])
        edges = np.union1d(curve.edges, self._shares.edges)
        return curve.on(edges), np.nan_to_num(self._shares.on(edges).left)

    def measure(self, spans: Rows, reduction: Reduction, name: str = "") -> Rows:
        """`name` is the column under which WHERE sees a reading's value."""
        signal = self._signal
        constants = {
            key: value
            for key, value in signal.keys.items()
            if value != NONE or key != "node" or "location" not in spans.columns
        }
        spans = replace(spans, constants=spans.constants | constants, on_wall_clock=signal.series.clock == Clock.UTC)
        assert spans.end is not None
        if self._view == "readings":
            low, high = (np.searchsorted(self._time, times) for times in (spans.ids("time"), spans.end))
            owners, readings = expand_ranges(low, high - low)
            rows = spans.take(owners)
            rows.columns["time"], rows.value, rows.end = self._time[readings], self._value[readings], None
            rows.columns |= {name: rows.value} if name else {}
            return rows
        is_brief = spans.end - spans.ids("time") < signal.series.step * (
            signal.series.periodic and "context" in spans.columns
        )
        rows = reduction.cut(replace(spans, extras={"brief": is_brief}))
        assert rows.end is not None
        starts, ends = np.ascontiguousarray(rows.ids("time")), np.ascontiguousarray(rows.end)
        amounts, covered, _ = integrate(starts, ends, *self.curve, self._weights)
        wanted = integrate(starts, ends, *self._shares, np.ones(len(self._shares.left)))[0]
        if self._view == "change":
            amounts = integrate(starts, ends, *self._trend[0], self._trend[1])[2]
        # What is taken out of another meter adds nothing to the time that was or was not measured.
        counts = float(signal.sign > 0)
        extras = {
            "covered": covered * counts,
            "wanted": wanted * counts,
            "brief": wanted * rows.extras["brief"] * counts,
        }
        return replace(rows, value=amounts, extras=extras)


def level(start: int, end: int, value: float) -> Curve:
    return Curve(np.array([start, end]), np.array([value]), np.array([value]))


def one_span(start: int, end: int) -> Rows:
    return Rows(1, {"time": np.array([start])}, end=np.array([end]))


def split_window(signals: list[Signal], start: int, end: int) -> list[tuple[int, int, int]]:
    """Cut a window into parts of at most a chunk or two of each signal; gives each part with its estimated rows."""
    series = max((part for signal in signals for part in signal.parts), key=lambda part: part.readings)
    cuts, rows = [start], 0
    if series.readings > setting("chunk-rows"):
        blocks = [
            (int(t.table.first[b]), int(t.table.stop[b] - t.table.start[b])) for t in series.tracks for b in t.blocks
        ]
        for first, size in sorted(blocks):
            if start < first < end and rows >= setting("chunk-rows") and first > cuts[-1]:
                cuts, rows = [*cuts, first], 0
            rows += size * (first >= start)
    estimate = min(series.readings, setting("chunk-rows")) * len(signals)
    return [(low, high, estimate) for low, high in zip(cuts, [*cuts[1:], end], strict=True)]


def plan_signal(scope: Scope, signal: Signal, view: View, reduction: Reduction, origin: int, name: str) -> list[Work]:
    """A signal by its own keys and time alone."""
    start, end = signal.extent
    bounds = reduction.bounds(origin)
    if len(bounds) and not reduction.step:  # coverage is of the range that was asked for
        start, end = min(start, int(bounds[0])), max(end, int(bounds[-1]))
    return [
        Work(rows, partial(_scan, signal, view, reduction, origin, name, low, high, end))
        for window in scope.windows(origin, start, end + 1)
        for low, high, rows in split_window([signal], *window)
    ]


def _scan(
    signal: Signal, view: View, reduction: Reduction, origin: int, name: str, start: int, end: int, last: int,
    reader: ChunkReader,
) -> Iterator[Rows]:  # fmt: skip
    """The window reaches one nanosecond past `last`, to hold a reading there; spans do not."""
    whole = level(start, end, 1.0)
    span = replace(one_span(start, end), origin=origin, run=signal.series.run)
    measurer = Measurer(reader, signal, view, start, end, whole)
    if view == "readings":
        yield measurer.measure(span, reduction, name)
        return
    if start < last:
        yield measurer.measure(replace(span, end=np.array([min(end, last)])), reduction)
    if view == "mean" and not any(series.metric.kind != "instant" for series in signal.parts):
        rows = Measurer(reader, signal, "readings", start, end, whole).measure(span, reduction)
        followed = np.append(~np.isnan(measurer.curve.left), False)[
            np.minimum(np.searchsorted(measurer.curve.edges, rows.ids("time")), len(measurer.curve.left))
        ]
        rows = rows.take(np.flatnonzero(~followed))
        assert rows.value is not None
        extras = {
            "covered": np.full(rows.size, _VANISHING),
            "wanted": np.zeros(rows.size),
            "brief": np.zeros(rows.size),
        }
        yield replace(rows, value=rows.value * _VANISHING, extras=extras)
