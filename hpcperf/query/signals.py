"""A series as a function of time. This is the one place where a metric's kind decides what lies between readings."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hpcperf.kernels.intervals import merged_edges
from hpcperf.model.metrics import Kind
from hpcperf.model.settings import setting
from hpcperf.model.shapes import Array
from hpcperf.model.times import SECOND
from hpcperf.store.series import Readings, Series
from hpcperf.store.tables import ChunkReader

#: A mean or a delta speaks for one interval. A step this many times the usual one means that a reading is missing.
_MISSED_READING = 1.9
#: The device of a meter that does not say which one it measures.
ANY_DEVICE = "(any)"


class Curve(NamedTuple):
    """Piece i runs from `edges[i]` to `edges[i + 1]`, and linearly from `left[i]` to `right[i]`. NaN is a gap."""

    edges: Array
    left: Array
    right: Array

    def on(self, edges: Array) -> "Curve":
        """The same function on edges that include its own, as far as they reach."""
        if not len(self.left):
            return Curve(edges, *np.full((2, max(len(edges) - 1, 0)), np.nan))
        piece = np.searchsorted(self.edges, edges[:-1], "right") - 1
        outside = (piece < 0) | (piece >= len(self.left))
        piece[outside] = 0
        left = np.where(outside, np.nan, self.left[piece])
        slope = (self.right[piece] - left) / (self.edges[piece + 1] - self.edges[piece])
        return Curve(edges, *(left + slope * (at - self.edges[piece]) for at in (edges[:-1], edges[1:])))


def on_common_edges(curves: list[Curve]) -> list[Curve]:
    if all(np.array_equal(curve.edges, curves[0].edges) for curve in curves[1:]):
        return curves
    edges = merged_edges(*(curve.edges for curve in curves))
    return [curve.on(edges) for curve in curves]


def add_curves(curves: list[Curve]) -> Curve:
    """The sum, which has a gap wherever any term has."""
    if len(curves) <= 1:
        return curves[0] if curves else Curve(np.empty(0, np.int64), np.empty(0), np.empty(0))
    edges, lefts, rights = zip(*on_common_edges(curves), strict=True)
    return Curve(edges[0], np.sum(lefts, axis=0), np.sum(rights, axis=0))


def valid_readings(series: Series, reader: ChunkReader, start: int, end: int) -> Readings:
    """The readings with a value in a window, and the nearest on each side, however many placeholders lie between."""
    reach = 0
    while True:
        readings = series.read(reader, start - reach, end + reach)
        present = ~np.isnan(readings.value) | (series.metric.kind == Kind.HELD)
        time = readings.time if (is_whole := present.all()) else readings.time[present]
        has_before = start - reach <= series.first or (len(time) and time[0] < start)
        has_after = end + reach >= series.last or (len(time) and time[-1] > end)
        if has_before and has_after:
            low, high = max(int(np.searchsorted(time, start)) - 1, 0), np.searchsorted(time, end, "right") + 1
            return Readings(*(column[low:high] if is_whole else column[present][low:high] for column in readings))
        reach = min(
            max(4 * reach, 4 * series.step, 1),
            series.last - series.first + abs(start - series.first) + abs(end - series.last),
        )


def curve_of(series: Series, readings: Readings, gap_steps: int) -> Curve:
    """A gauge's value, or an amount's rate per second."""
    time, value, step = readings
    kind, lengths = series.metric.kind, np.diff(time)
    if kind in (Kind.MEAN, Kind.MEAN_NEXT, Kind.DELTA):
        return _interval_curve(series, readings)
    is_gap = (lengths > gap_steps * np.maximum(step[1:], step[:-1]).astype(float)) & series.periodic
    if kind == Kind.HELD:
        return Curve(time, value[:-1], value[:-1])
    if kind != Kind.COUNTER:
        return Curve(time, np.where(is_gap, np.nan, value[:-1]), value[1:])
    gains = np.diff(value)
    if series.wrap:
        gains = np.where(gains < 0, gains + series.wrap, gains)
        is_gap |= series.rate * (lengths / SECOND) >= series.wrap  # a whole wrap could hide in it
    # Any other fall is a reset, and what was gained around it is not known.
    rates = np.where(is_gap | (gains < 0), np.nan, gains * SECOND / lengths)
    return Curve(time, rates, rates)


def _interval_curve(series: Series, readings: Readings) -> Curve:
    time, value, step = readings
    if not len(time):
        return Curve(time, value, value)
    forward, usual = series.metric.kind == Kind.MEAN_NEXT, np.maximum(step, 1)
    lengths = np.append(np.diff(time), usual[-1]) if forward else np.diff(time, prepend=time[0] - usual[0])
    if series.periodic:
        lengths = np.where(lengths >= _MISSED_READING * usual, usual, lengths)
    starts = time if forward else time - lengths
    level = value * SECOND / lengths if series.metric.kind == Kind.DELTA else value
    ends = starts + lengths
    if np.array_equal(starts[1:], ends[:-1]):
        return Curve(np.append(starts, ends[-1]), level, level)
    edges = merged_edges(starts, ends)
    levels = np.full(len(edges) - 1, np.nan)
    levels[np.searchsorted(edges, starts)] = level
    return Curve(edges, levels, levels)


@dataclass
class Signal:
    """What a question reads as one series: a stored one, or the sum of the meters that make up a node's power."""

    parts: list[Series]
    keys: dict[str, str | int]
    as_power: bool = False
    #: -1 takes a device's energy out of the node's meter that includes it.
    sign: int = 1
    #: Count only where these have readings, so that the parts of a node's meter add up to it.
    within: list[Series] = field(default_factory=list)
    #: Whether a device's streams share it, and not the node's ranks.
    device: str = ""
    #: Meters of the same thing, which stand in wherever the first has no readings.
    stand_ins: list[Series] = field(default_factory=list)
    #: The nodes that it is of, if not all that its series covers.
    covers: tuple[str, ...] | None = None
    #: Makes energy another measure, such as its cost. A curve is constant on each piece.
    factor: Curve | float = 1.0
    gap_steps: int = field(default_factory=lambda: setting("gap-steps"))

    @property
    def series(self) -> Series:
        return self.parts[0]

    @property
    def nodes(self) -> tuple[str, ...]:
        return self.covers or self.series.covers or (self.series.node,)

    @property
    def extent(self) -> tuple[int, int]:
        every = self.parts + self.stand_ins
        starts = [s.first - max(s.reach, 1) * (s.metric.kind in (Kind.MEAN, Kind.DELTA)) for s in every]
        ends = [s.last + max(s.reach, 1) * (s.metric.kind == Kind.MEAN_NEXT) for s in every]
        return min(starts), max(ends)

    def curve(self, reader: ChunkReader, start: int, end: int) -> Curve:
        def read(series: list[Series]) -> list[Curve]:
            return [curve_of(one, valid_readings(one, reader, start, end), self.gap_steps) for one in series]

        curve, factor = add_curves(read(self.parts)), self.factor
        for other in read(self.stand_ins):
            curve, other = on_common_edges([curve, other])
            gaps = np.isnan(curve.left)
            curve = Curve(curve.edges, np.where(gaps, other.left, curve.left), np.where(gaps, other.right, curve.right))
        if self.within:
            curve, *masks = on_common_edges([curve, *read(self.within)])
            curve = curve._replace(left=np.where(np.all([np.isnan(m.left) for m in masks], axis=0), np.nan, curve.left))
        if isinstance(factor, Curve):
            low, high = max(int(np.searchsorted(factor.edges, start)) - 1, 0), int(np.searchsorted(factor.edges, end))
            curve, factor = on_common_edges([curve, Curve(factor.edges[low : high + 1], *[factor.left[low:high]] * 2)])
        scale = self.sign * (factor.left if isinstance(factor, Curve) else factor)
        return (
            curve if np.isscalar(scale) and scale == 1 else Curve(curve.edges, curve.left * scale, curve.right * scale)
        )

    def trend(self, reader: ChunkReader, start: int, end: int) -> Curve:
        """The readings joined by lines across any gap: a change over a gap is known, though its course is not."""
        time, value = self._points(reader, start, end)
        return Curve(time, value[:-1], value[1:])

    def readings(self, reader: ChunkReader, start: int, end: int, as_stamped: bool = False) -> tuple[Array, Array]:
        """A reading of the interval that its stamp ends counts in that interval's last nanosecond."""
        time, value = self._points(reader, start, end)
        is_raw = not (self.stand_ins or (self.as_power and any(series.metric.kind.is_amount for series in self.parts)))
        if is_raw and not as_stamped and all(series.metric.kind in (Kind.MEAN, Kind.DELTA) for series in self.parts):
            time = time - 1
        rows = slice(*np.searchsorted(time, [start, end]))
        return time[rows], value[rows]

    def _points(self, reader: ChunkReader, start: int, end: int) -> tuple[Array, Array]:
        if not (self.as_power and any(series.metric.kind.is_amount for series in self.parts + self.stand_ins)):
            readings = [valid_readings(series, reader, start, end) for series in self.parts]
            if not self.stand_ins and all(np.array_equal(other.time, readings[0].time) for other in readings[1:]):
                return readings[0].time, sum((other.value for other in readings[1:]), readings[0].value)
            edges, left, right = self.curve(reader, start, end)
            value = np.append(left, np.nan)
            value = np.where(np.isnan(value), np.append(np.nan, left * 0 + right), value)[: len(edges)]
        else:
            edges, left, _ = self.curve(reader, start, end)
            edges, value = edges[: len(left)], left
        return edges[~np.isnan(value)], value[~np.isnan(value)]
