"""Puts a target and its drivers on one grid, a stretch at a time, so that time with no readings costs nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from hpcperf.analysis.drivers import Input, Place
from hpcperf.analysis.thermal_response import Sample
from hpcperf.kernels.intervals import integrate
from hpcperf.model.errors import HpcperfError
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import Array
from hpcperf.model.statistics import weighted_median
from hpcperf.model.times import SECOND, format_duration
from hpcperf.parallel import run_all
from hpcperf.query.readings import split_window
from hpcperf.query.scope import Scope
from hpcperf.query.signals import Curve, Signal
from hpcperf.store.tables import ChunkReader

Window = tuple[int, int]

#: A stretch needs this many rows to count, and an analysis needs this many in all.
FEWEST_IN_STRETCH, FEWEST_ROWS = 8, 30
#: Rows for each place: the step is lengthened to keep to the first, and a step that passes the second is refused.
_WANTED_ROWS, _MOST_ROWS = 1 << 17, 1 << 20
#: A gap of this many steps ends a stretch; and a hole of this many in a driver leaves a trace after it.
_LONG_GAP, _LONG_HOLE = 100, 5
#: Readings that are this share of a step apart, or more, are no denser than the cells.
_SPARSE = 0.75
_ROWS_PER_TASK, _PLACES_PER_TASK = 1 << 17, 32
_MOST_BLOCKS, _FEWEST_BLOCKS, _ROWS_PER_BLOCK = 32, 6, 24
#: On a large machine some node is always down.
_ENOUGH_SIGNALS = 0.98


class Stretch(NamedTuple):
    """`length` cells of `step`, the first of which begins at `start`."""

    place: Place
    start: int
    length: int
    step: int

    @property
    def end(self) -> int:
        return self.start + self.length * self.step

    @property
    def edges(self) -> Array:
        return self.start + np.arange(self.length + 1) * self.step

    @property
    def times(self) -> Array:
        return self.edges[:-1] + self.step // 2


class Coverage(NamedTuple):
    """When a place's target has readings, and how far apart they are for most of that time."""

    windows: list[Window]
    step: int


def joined(windows: list[Window], gap: float) -> list[Window]:
    """The union of windows, with gaps up to that length closed."""
    merged: list[Window] = []
    for start, end in sorted(windows):
        if merged and start - merged[-1][1] <= gap:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _survey(wanted: list[tuple[Place, list[Window]]]) -> list[Coverage]:
    reader, found = ChunkReader(), []
    for place, limits in wanted:
        windows: list[Window] = []
        steps = []
        for signal, (low, high) in ((signal, limit) for signal in place.target.signals for limit in limits):
            first, last = max(low, signal.extent[0]), min(high, signal.extent[1])
            for start, end, _ in split_window([signal], first, last) if first < last else ():
                edges, left, _ = signal.curve(reader, start, end)
                # A limit can fall anywhere, and the grid should begin at a stamp unless one value is held for long.
                is_cut = start > first or signal.series.metric.kind == Kind.HELD
                begins = edges[1:] > start if is_cut else edges[:-1] >= start
                known = np.flatnonzero(~np.isnan(left) & begins & (edges[:-1] < end))
                if len(known):
                    starts, ends = np.maximum(edges[known], start), np.minimum(edges[known + 1], end)
                    steps.append((weighted_median(np.diff(edges)[known], ends - starts), int(np.sum(ends - starts))))
                    breaks = np.flatnonzero(starts[1:] > ends[:-1])
                    windows += zip(starts[np.r_[0, breaks + 1]].tolist(), ends[np.r_[breaks, -1]].tolist(), strict=True)
        step = weighted_median(*np.array(steps).T) if steps else 0
        held = [signal.series.step for signal in place.target.signals if signal.series.metric.kind == Kind.HELD]
        found.append(Coverage(joined(windows, 0), min([step, *held])))
    return found


def survey(places: list[Place], limits: list[list[Window]]) -> list[Coverage]:
    """Reads only the target, within each place's limits."""
    wanted = list(zip(places, limits, strict=True))
    tasks = [partial(_survey, wanted[at : at + _PLACES_PER_TASK]) for at in range(0, len(wanted), _PLACES_PER_TASK)]
    return list(chain.from_iterable(run_all("survey", tasks)))


def choose_step(scope: Scope, name: str, coverages: list[Coverage], asked: int | None) -> int:
    """The target's own step, or a multiple of it where a place would have too many rows."""
    steps = sorted(coverage.step for coverage in coverages if coverage.step)
    if not steps:
        raise HpcperfError(f"There is too little data: {name} has no two readings in a row in the time in question.")
    own = int(float(f"{steps[len(steps) // 2]:.4g}"))
    longest = max(sum(end - start for start, end in joined(one.windows, _LONG_GAP * own)) for one in coverages)
    if asked is None:
        step = own * -(-longest // (own * _WANTED_ROWS))
        if step > own:
            scope.note(f"{name} was averaged over {format_duration(step)}, to bound memory. --step gives a finer grid.")
        return step
    if asked < _SPARSE * own:
        raise HpcperfError(f"--step is finer than the readings of {name}. Give {format_duration(own)} or more.")
    if longest // asked > _MOST_ROWS:
        raise HpcperfError(
            f"--step {format_duration(asked)} makes {longest // asked:,} rows for one place; the limit is "
            f"{_MOST_ROWS:,}. Give a longer one."
        )
    return asked


def stretches_of(place: Place, coverage: Coverage, step: int, cuts: list[int]) -> list[Stretch]:
    """Cells have an instant reading at their middle, or else are the readings' intervals. `cuts` end stretches."""
    is_centred = _is_instant(place.target.signals[0]) and coverage.step > _SPARSE * step
    stretches = []
    for low, high in joined(coverage.windows, _LONG_GAP * step):
        start, length = low, (high - low + step // 2) // step
        if is_centred:
            start, length = low - step // 2, (high - low + step // 100) // step + 1
        rows = [-((start + step // 2 - cut) // step) for cut in cuts if low < cut <= high]
        for first, stop in pairwise([0, *(min(row, length) for row in rows), length]):
            if stop - first >= FEWEST_IN_STRETCH:
                stretches.append(Stretch(place, start + first * step, stop - first, step))
    return stretches


def _is_instant(signal: Signal) -> bool:
    return all(series.metric.kind == Kind.INSTANT for series in signal.parts)


def _integrals(curve: Curve, starts: Array, ends: Array) -> Array:
    """Each interval's integral, and the seconds of it that the curve covers."""
    return integrate(starts, ends, *curve, np.ones(len(curve.left)))[:2]


def _at_stamps(curve: Curve, times: Array) -> Array | None:
    """The readings themselves, if their stamps are exactly these times, as those of one collector often are."""
    edges, left, right = curve
    rows = slice(first := int(np.searchsorted(edges, times[0])), first + len(times))
    if not np.array_equal(edges[rows], times):
        return None
    values = np.append(left, np.nan)
    ends_piece = np.flatnonzero(np.isnan(values[1:]) & ~np.isnan(left))
    values[ends_piece + 1] = right[ends_piece]
    return values[rows]


def _at_times(curve: Curve, times: Array, slack: int) -> Array:
    """The values at times, or at the end of a piece that is within `slack` of one that falls in a gap."""
    (edges, left, right), values = curve, np.full(len(times), np.nan)
    for shift in (0, -slack - 1, slack):
        rows = np.flatnonzero(np.isnan(values))
        piece = np.searchsorted(edges, times[rows] + shift, "right") - 1
        inside = (piece >= 0) & (piece < len(left))
        rows, piece = rows[inside], piece[inside]
        along = np.clip((times[rows] - edges[piece]) / (edges[piece + 1] - edges[piece]), 0, 1)
        values[rows] = left[piece] + along * (right[piece] - left[piece])
    return values


def _resample(signal: Signal, reader: ChunkReader, stretch: Stretch, is_target: bool) -> Array:
    """A cell's mean; or, for instant readings that are mostly no denser than the cells, the value at its middle."""
    edges, times = stretch.edges, stretch.times
    values, has_reading = np.full(len(times), np.nan), np.zeros(len(times), bool)
    integrals, sparse_time = np.zeros((2, len(times))), 0
    for start, end, _ in split_window([signal], stretch.start, stretch.end):
        curve = signal.curve(reader, start, end)
        if not len(curve.left):
            continue
        if _is_instant(signal):
            if end - start == stretch.end - stretch.start and (exact := _at_stamps(curve, times)) is not None:
                return exact
            lengths, rows = np.diff(np.clip(curve.edges, start, end)), slice(*np.searchsorted(times, [start, end]))
            is_sparse = np.diff(curve.edges) > _SPARSE * stretch.step
            sparse_time += int(np.sum(np.where(is_sparse, lengths, -lengths)[~np.isnan(curve.left)]))
            values[rows] = _at_times(curve, times[rows], stretch.step // 2)
            has_reading |= np.diff(np.searchsorted(curve.edges, edges)) > 0
        clipped = np.clip(edges, start, end)
        integrals += _integrals(curve, clipped[:-1], clipped[1:])
    if sparse_time > 0:
        # A value that is made up between readings is no evidence about the target.
        return np.where(has_reading, values, np.nan) if is_target else values
    amounts, covered = integrals
    return np.asarray(amounts / np.where(covered > stretch.step / SECOND / 2, covered, np.nan))


def read_input(source: Input, reader: ChunkReader, stretch: Stretch, is_target: bool = False) -> Array:
    total, count = np.zeros((2, stretch.length))
    if source.curves:
        starts, ends = (stretch.times + round(side * stretch.step) for side in source.window)
        for curve in source.curves:
            amounts, covered = _integrals(curve, starts, ends)
            total, count = total + amounts, count + covered
        return np.asarray(total / ((ends - starts) / SECOND if source.adds else np.where(count > 0, count, np.nan)))
    signals = source.signals_between(stretch.start, stretch.end)
    if len(signals) == 1:
        return _resample(signals[0], reader, stretch, is_target) * source.scale
    for signal in signals:
        values = _resample(signal, reader, stretch, is_target)
        total, count = total + np.nan_to_num(values), count + ~np.isnan(values)
    mean = total / np.where(count >= max(_ENOUGH_SIGNALS * len(signals), 1), count, np.nan)
    return np.asarray(mean * source.scale * (len(signals) if source.adds else 1))


def filled(values: Array) -> Array:
    """Holes bridged by lines, for filters that need every row. A series with no value is all zero."""
    known = ~np.isnan(values)
    if known.all():
        return values
    rows = np.flatnonzero(known)
    return np.asarray(np.interp(np.arange(len(values)), rows, values[rows])) if len(rows) else np.zeros(len(values))


@dataclass(frozen=True)
class Frame:
    """A stretch's values. NaN is missing."""

    stretch: Stretch
    target: Array
    drivers: Array

    @cached_property
    def paired(self) -> Array:
        """By driver and row, whether both it and the target are known."""
        return np.asarray(~np.isnan(self.drivers) & ~np.isnan(self.target))

    def sample(self, drivers: list[int], needed: float = 0.0) -> Sample | None:
        """The rows at which all these drivers are known. One with under the `needed` share of them is held level."""
        paired, known = self.paired[drivers], ~np.isnan(self.target)
        present = paired.sum(axis=1) > needed * known.sum()
        rows = _clear_of_holes(known, ~np.isnan(self.drivers[drivers][present]).any(axis=0))
        if len(rows) < FEWEST_IN_STRETCH or not present.any():
            return None
        values = np.array([filled(row) for row in self.drivers[drivers]])
        values[~(present & varies(values[:, rows]))] = 0
        return Sample(filled(self.target), values, rows)


def _clear_of_holes(has_target: Array, has_drivers: Array) -> Array:
    """The rows to fit. After a long hole the target still answers to what is not known, for about as long again."""
    changes = np.flatnonzero(np.diff(has_drivers, prepend=True, append=True))
    rows, is_clear = has_target & has_drivers, np.ones(len(has_target), bool)
    for start, end in changes.reshape(-1, 2).tolist():
        if end - start >= _LONG_HOLE:
            is_clear[end : end + min(end - start, _LONG_GAP)] = False
    return np.flatnonzero(rows & is_clear if 2 * np.sum(rows & is_clear) > rows.sum() else rows)


def varies(values: Array) -> Array:
    """Whether each row of values changes by more than rounding errors."""
    low, high = np.fmin.reduce(values, axis=-1), np.fmax.reduce(values, axis=-1)
    return np.asarray(high - low > 1e-11 * np.maximum(np.abs(low), np.abs(high)))


def _stored_at(source: Input) -> tuple[str, int]:
    track = source.signals[0].series.tracks[0] if source.signals else None
    return (str(track.table.folder), int(track.blocks[0])) if track else ("", 0)


def read_frames(stretches: list[Stretch]) -> Iterator[Frame]:
    """Series are read in the order of the store, so that those which share a chunk decode it once."""
    reader = ChunkReader()
    arrays = [np.empty((1 + len(one.place.drivers), one.length)) for one in stretches]
    wanted = [
        (source, stretch, values[row], row == 0)
        for stretch, values in zip(stretches, arrays, strict=True)
        for row, source in enumerate((stretch.place.target, *stretch.place.drivers))
    ]
    for source, stretch, out, is_target in sorted(wanted, key=lambda entry: _stored_at(entry[0])):
        out[:] = read_input(source, reader, stretch, is_target)
        out[np.isinf(out)] = np.nan
    for stretch, values in zip(stretches, arrays, strict=True):
        yield Frame(stretch, values[0], values[1:])


def batches_of(stretches: list[Stretch]) -> list[list[Stretch]]:
    """The work of each task. It depends on the data alone, so the number of workers changes no sum."""
    batches: list[list[Stretch]] = []
    rows = 0
    for stretch in stretches:
        if not batches or rows + stretch.length > _ROWS_PER_TASK or len(batches[-1]) >= _PLACES_PER_TASK:
            batches.append([])
            rows = 0
        batches[-1].append(stretch)
        rows += stretch.length
    return batches


def equal_parts(stretches: list[Stretch], count: int) -> Array:
    """The times that cut all the rows into that many parts of one size."""
    times = np.array([time for one in stretches for time in (one.start, one.end)])
    order = np.argsort(times, kind="stable")
    times, active = times[order], np.cumsum(np.tile([1, -1], len(stretches))[order])
    rows = np.append(0, np.cumsum(np.diff(times).astype(float) * active[:-1]))
    offsets = np.interp(rows[-1] * np.arange(1, count) / count, rows, (times - times[0]).astype(float))
    return np.asarray(times[0] + offsets.astype(np.int64))


def block_cuts(stretches: list[Stretch]) -> Array:
    rows = (
        sum(end - start for start, end in joined([(one.start, one.end) for one in stretches], 0)) // stretches[0].step
    )
    return equal_parts(stretches, int(np.clip(rows // _ROWS_PER_BLOCK, _FEWEST_BLOCKS, _MOST_BLOCKS)))
