"""Turns spans of time into a signal's amounts, changes or readings in them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from hpcperf.kernels.groups import expand_ranges
from hpcperf.kernels.intervals import integrate, merged_edges, summarise_readings
from hpcperf.model.metrics import Kind
from hpcperf.model.settings import setting
from hpcperf.model.shapes import NONE, Array
from hpcperf.model.times import Clock
from hpcperf.query.coverage import BRIEF_STEPS
from hpcperf.query.reduction import Reduction
from hpcperf.query.rows import Rows
from hpcperf.query.scope import Scope
from hpcperf.query.signals import Curve, Signal
from hpcperf.query.work import Work
from hpcperf.store.runs import LOCATION_KEYS
from hpcperf.store.tables import ChunkReader

#: `mean` is `integral`, with a vanishing weight for readings that cover no time, so that a lone one is its own mean.
View = Literal["integral", "mean", "change", "readings"]
_VANISHING = 1e-24


@dataclass(frozen=True)
class Reading:
    """How a question reads its signals."""

    view: View
    reduction: Reduction
    #: Whether what is read adds up, and so must be divided among those that share it.
    is_amount: bool
    #: The column under which WHERE sees a reading's value, if it asks for it.
    name: str = ""
    #: If set, a job or run stands for this much time before its start.
    before: int = 0
    origin: int = 0

    @property
    def closed(self) -> int:
        """What to add to the end of a span so that it holds a reading at that very time."""
        return int(self.view == "readings")


class Measurer:
    """Reads a signal once for a window, and measures any spans within it."""

    def __init__(
        self, reader: ChunkReader, signal: Signal, reading: Reading, start: int, end: int, shares: Curve,
        instead: Curve | None = None,
    ) -> None:  # fmt: skip
        """`shares` is the fraction of the signal that a span gets at each time, and covers the window.

        `instead` is a curve to integrate in place of the signal's own.
        """
        self._signal, self._reading, self._shares = signal, reading, shares
        if reading.view == "readings":
            self._time, self._value = signal.readings(
                reader, start, end, "time" in reading.reduction.keys and not reading.reduction.step
            )
        else:
            self.curve, self._weights = self._weighted(instead or signal.curve(reader, start, end))
        if reading.view == "change":
            self._trend = self._weighted(signal.trend(reader, start, end))

    def _weighted(self, curve: Curve) -> tuple[Curve, Array]:
        if len(self._shares.left) == 1:
            return curve, np.full(len(curve.left), self._shares.left[0])
        edges = merged_edges(curve.edges, self._shares.edges)
        return curve.on(edges), np.nan_to_num(self._shares.on(edges).left)

    def amounts(self, starts: Array, ends: Array) -> Array:
        return np.asarray(integrate(starts, ends, *self.curve, self._weights)[0])

    def measure(self, spans: Rows) -> Rows:
        """A span's `share`, among its extras, is a further fraction that it gets."""
        signal, reading = self._signal, self._reading
        # Where a signal does not say which node or rack it is of, the location that gets it does.
        deferred = set(LOCATION_KEYS) - {"device"} if "location" in spans.columns else set()
        constants = spans.constants | {k: v for k, v in signal.keys.items() if v != NONE or k not in deferred}
        spans = replace(
            spans, constants=constants, origin=reading.origin, on_wall_clock=signal.series.clock == Clock.UTC
        )
        assert spans.end is not None
        if reading.view == "readings":
            low, high = (np.searchsorted(self._time, times) for times in (spans.ids("time"), spans.end))
            owners, readings = expand_ranges(low, high - low)
            rows = replace(spans, end=None, extras={}).take(owners)
            rows.columns["time"], rows.value = self._time[readings], self._value[readings]
            rows.columns |= {reading.name: rows.value} if reading.name else {}
            return rows
        resolution = signal.series.step * (signal.series.periodic and "context" in spans.columns)
        rows = reading.reduction.cut(
            replace(spans, extras=spans.extras | {"brief": spans.end - spans.ids("time") < resolution})
        )
        assert rows.end is not None
        starts, ends = np.ascontiguousarray(rows.ids("time")), np.ascontiguousarray(rows.end)
        amounts, covered, _ = integrate(starts, ends, *self.curve, self._weights)
        wanted = integrate(starts, ends, *self._shares, np.ones(len(self._shares.left)))[0]
        if reading.view == "change":
            amounts = integrate(starts, ends, *self._trend[0], self._trend[1])[2]
        # What is taken out of another meter adds nothing to the time that was or was not measured.
        counts = float(signal.sign > 0)
        extras = {
            "covered": covered * counts,
            "wanted": wanted * counts,
            "brief": wanted * rows.extras["brief"] * counts,
        }
        if resolution:
            extras[BRIEF_STEPS] = extras["brief"] * resolution
        return scaled(replace(rows, value=amounts, extras=extras), rows.extras.get("share", 1.0))


def scaled(rows: Rows, share: float | Array) -> Rows:
    """A share of measured spans. Readings, which are no spans, are not divided."""
    if rows.end is None or rows.value is None or (isinstance(share, float) and share == 1):
        return rows
    return replace(
        rows, value=rows.value * share, extras={name: values * share for name, values in rows.extras.items()}
    )


def level(start: int, end: int, value: float) -> Curve:
    return Curve(np.array([start, end]), np.array([value]), np.array([value]))


def split_window(signals: list[Signal], start: int, end: int) -> list[tuple[int, int, int]]:
    """Cut a window into parts of at most a chunk or two of each signal; gives each part with its estimated rows."""
    series = max((part for signal in signals for part in signal.parts), key=lambda part: part.readings)
    cuts, rows, limit = [start], 0, setting("chunk-rows")
    if series.readings > limit:
        blocks = [
            (int(t.table.first[b]), int(t.table.stop[b] - t.table.start[b])) for t in series.tracks for b in t.blocks
        ]
        for first, size in sorted(blocks):
            if cuts[-1] < first < end and rows >= limit:
                cuts.append(first)
                rows = 0
            rows += size * (first >= start)
    estimate = min(series.readings, limit) * len(signals)
    return [(low, high, estimate) for low, high in zip(cuts, [*cuts[1:], end], strict=True)]


def plan_signal(scope: Scope, signal: Signal, reading: Reading, expected: list[int]) -> list[Work]:
    """A signal by its own keys and time alone. Its coverage is of a span that also holds the `expected` times."""
    (start, end), slack = signal.extent, 2 * signal.series.reach
    start = min(expected) if expected and min(expected) < start - slack else start
    end = max(expected) if expected and max(expected) > end + slack else end
    reading = replace(reading, origin=scope.origin_for(signal.series.timebase, signal.series.run))
    bounds = reading.reduction.bounds(reading.origin)
    if len(bounds) and not reading.reduction.step:  # coverage is of the range that was asked for
        start, end = min(start, int(bounds[0])), max(end, int(bounds[-1]))
    return [
        Work(rows, partial(_scan, signal, reading, low, high, end))
        for window in scope.windows(reading.origin, start, end + 1)
        for low, high, rows in split_window([signal], *window)
    ]


def _scan(signal: Signal, reading: Reading, start: int, end: int, last: int, reader: ChunkReader) -> Iterator[Rows]:
    """The window reaches one nanosecond past `last`, to hold a reading there; spans do not."""
    whole = level(start, end, 1.0)
    span = Rows(1, {"time": np.array([start])}, signal.series.run, end=np.array([end]))
    measurer = Measurer(reader, signal, reading, start, end, whole)
    if reading.view == "readings":
        yield measurer.measure(span)
        return
    if start < last:
        yield measurer.measure(replace(span, end=np.array([min(end, last)])))
    if reading.view == "mean" and all(series.metric.kind in (Kind.INSTANT, Kind.HELD) for series in signal.parts):
        rows = Measurer(reader, signal, replace(reading, view="readings"), start, end, whole).measure(span)
        edges, left, _ = measurer.curve
        begins_piece = np.append(~np.isnan(left), False)[
            np.minimum(np.searchsorted(edges, rows.ids("time")), len(left))
        ]
        rows = rows.take(np.flatnonzero(~begins_piece))
        assert rows.value is not None
        extras = {
            "covered": np.full(rows.size, _VANISHING),
            "wanted": np.zeros(rows.size),
            "brief": np.zeros(rows.size),
        }
        yield replace(rows, value=rows.value * _VANISHING, extras=extras)


def summarise_signals(signals: list[Signal], edges: Array) -> list[Array]:
    """For each signal and each bin between edges: the integral, the seconds covered, the least and greatest reading."""
    reader, summaries = ChunkReader(), []
    for signal in signals:
        summary = np.zeros((4, len(edges) - 1))
        summary[2:] = np.nan
        for start, end, _ in split_window([signal], int(edges[0]), int(edges[-1])):
            curve, clipped = signal.curve(reader, start, end), np.clip(edges, start, end)
            amounts, covered, _ = integrate(clipped[:-1], clipped[1:], *curve, np.ones(len(curve.left)))
            summary[:2] += amounts, covered
            # Readings weigh next to nothing, as in a question, so a bin that holds only a lone one has it as its mean.
            lone = _VANISHING * all(series.metric.kind in (Kind.INSTANT, Kind.HELD) for series in signal.parts)
            summarise_readings(*signal.readings(reader, start, end), edges, lone, summary)
        summaries.append(summary)
    return summaries
