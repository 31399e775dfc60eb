"""One node's task: its signals on a regular grid, divided into segments with their levels."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from hpcperf.analysis.phase_changes import SHORTEST, find_changes
from hpcperf.analysis.phase_cycles import Cycle, find_cycle
from hpcperf.kernels.intervals import integrate
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import Array
from hpcperf.model.times import SECOND
from hpcperf.query.readings import split_window
from hpcperf.query.signals import Signal
from hpcperf.store.tables import ChunkReader

FEWEST_READINGS = 12
#: Whole numbers flicker by this much through rounding alone, however small they are.
_ROUNDING = 2.5
_PICTURE_BINS = 1500
#: More levels than a program has phases, each kept for the same time, are a slow sensor's noise.
_FEWEST_HELD_LEVELS, _FEWEST_HOLDS = 7, 20
_nothing = partial(np.empty, 0)


@dataclass(frozen=True)
class NodeSearch:
    node: str
    #: By metric: the node's signals, and whether they add up or are averaged.
    channels: list[tuple[list[Signal], bool]]
    start: int
    end: int
    step: int
    least_change: float  # as a fraction of a metric's mean
    searches: int  # over all nodes and metrics
    gap_steps: int
    is_pictured: bool


@dataclass
class Segments:
    """`means`, `levels` and `errors` have a column for each metric, with NaN where a segment has no reading of it.

    A level is the mean without spikes and transitions.
    """

    node: str
    #: Why there are none: `few` readings, or all `constant`.
    problem: str = ""
    starts: Array = field(default_factory=_nothing)
    ends: Array = field(default_factory=_nothing)
    means: Array = field(default_factory=_nothing)
    levels: Array = field(default_factory=_nothing)
    errors: Array = field(default_factory=_nothing)
    changes: int = 0
    readings: int = 0
    unsteady: int = 0
    #: How many steps its sensors keep each value for.
    hold: int = 1
    #: By metric, with the period in seconds.
    cycles: dict[int, Cycle] = field(default_factory=dict)
    #: Times, and the least, mean and greatest reading of each metric from each of them to the next.
    picture: tuple[Array, Array] | None = None


def search_node(search: NodeSearch) -> Segments:
    edges = _grid(search)
    reader = ChunkReader()
    values = np.column_stack([_on_grid(reader, *channel, edges) for channel in search.channels])
    found = _segment(search, values, edges)
    if search.is_pictured:
        found.picture = _envelope(values, edges)
    return found


def _grid(search: NodeSearch) -> Array:
    """Bins that are centred on the first signal's readings, or that match the intervals which it speaks for."""
    signal = next(signals[0] for signals, _ in search.channels if signals)
    track = max(signal.series.tracks, key=lambda own: min(own.last, search.end) - max(own.first, search.start))
    lead = track.info.step if signal.series.metric.kind in (Kind.MEAN, Kind.DELTA) else 0
    anchor = track.first - (min(track.info.step, search.step) // 2 if _is_sampled(signal) else lead)
    first = search.start - (search.start - anchor) % search.step
    return np.asarray(np.clip(np.arange(first, search.end + search.step, search.step), search.start, search.end))


def _is_sampled(signal: Signal) -> bool:
    return all(series.metric.kind == Kind.INSTANT and series.periodic for series in signal.parts + signal.stand_ins)


def _on_grid(reader: ChunkReader, signals: list[Signal], adds_up: bool, edges: Array) -> Array:
    """A node's sensors together. A bin is missing if it lacks any that was reporting at that time."""
    total, count = np.zeros((2, len(edges) - 1))
    for signal in signals:
        start, end = signal.extent
        expected = (edges[1:] >= start) & (edges[:-1] <= end)
        total += np.where(expected, _binned(reader, signal, edges), 0)
        count += expected
    return np.asarray(np.where(count > 0, total / (1 if adds_up else np.maximum(count, 1)), np.nan))


def _binned(reader: ChunkReader, signal: Signal, edges: Array) -> Array:
    """Instants are averaged as they are: the lines between them would smear each change over two bins."""
    total, weight = np.zeros((2, len(edges) - 1))
    for start, end, _ in split_window([signal], int(edges[0]), int(edges[-1]) + 1):
        if _is_sampled(signal):
            times, values = signal.readings(reader, start, end)
            bins = np.minimum(np.searchsorted(edges, times, "right") - 1, len(total) - 1)
            total += np.bincount(bins, values, len(total))
            weight += np.bincount(bins, minlength=len(total))
        else:
            curve, clipped = signal.curve(reader, start, end), np.clip(edges, start, end)
            amounts, covered, _ = integrate(clipped[:-1], clipped[1:], *curve, np.ones(len(curve.left)))
            total, weight = total + amounts, weight + covered
    enough = 1 if _is_sampled(signal) else np.diff(edges) / SECOND / 2
    return np.asarray(total / np.where(weight >= enough, weight, np.nan))


def _segment(search: NodeSearch, values: Array, edges: Array) -> Segments:
    """`values` has a column for each metric, with NaN for a bin that has no reading."""
    present = np.isfinite(values)
    usable = np.flatnonzero(present.sum(axis=0) >= FEWEST_READINGS)
    if not len(usable):
        return Segments(search.node, "few", readings=int(present.sum(axis=0).max()))
    metrics = [_search_metric(search, values[:, index]) for index in usable]
    cuts = _merged([metric.changes for metric in metrics if metric.changes], len(values))
    starts, stops = _spans(cuts, np.flatnonzero(present[:, usable].any(axis=1)), search.gap_steps, len(values))
    found = Segments(search.node, "" if any(metric.changes for metric in metrics) else "constant")
    found.starts, found.ends = edges[starts], edges[stops]
    found.means, found.levels, found.errors = np.full((3, len(starts), values.shape[1]), np.nan)
    for index, metric in zip(usable.tolist(), metrics, strict=True):
        found.levels[:, index], found.errors[:, index] = _levels(values[:, index], metric.is_steady, starts)
        found.means[:, index] = _levels(values[:, index], present[:, index], starts)[0]
        if metric.changes and (cycle := find_cycle(values[:, index])):
            found.cycles[index] = cycle._replace(period=cycle.period * search.step / SECOND)
    found.changes, found.hold = int(np.sum(starts[1:] == stops[:-1])), max(metric.hold for metric in metrics)
    found.readings = int(present[:, usable].sum())
    found.unsteady = found.readings - sum(int(metric.is_steady.sum()) for metric in metrics)
    return found


class _Metric(NamedTuple):
    """In bins. A constant metric has no `changes`."""

    changes: tuple[Array, Array] | None
    is_steady: Array
    hold: int = 1


def _search_metric(search: NodeSearch, values: Array) -> _Metric:
    is_steady = np.isfinite(values)
    bins = np.flatnonzero(is_steady)
    readings = values[bins]
    if np.ptp(readings) <= 1e-9 * np.abs(readings).max():
        return _Metric(None, is_steady)
    distinct = np.unique(readings)
    least_change = search.least_change * np.abs(readings).mean()
    if np.all(distinct == np.round(distinct)) and np.diff(distinct).min() == 1:
        least_change = max(least_change, _ROUNDING)
    hold = _hold(readings)
    kept = bins[::hold]
    cuts, reaches, steady = find_changes(
        readings[::hold], kept // hold, least_change, search.gap_steps, search.searches
    )
    is_steady[bins] = np.repeat(steady, hold)[: len(bins)]
    # A change lies midway between the readings on either side of it.
    return _Metric(
        ((kept[cuts - 1] + 1 + kept[cuts]) // 2, reaches * hold + kept[cuts] - kept[cuts - 1]), is_steady, hold
    )


def _hold(readings: Array) -> int:
    """A sensor that is read more often than it updates repeats each value, and every update would pass for a change."""
    lengths = np.diff(np.flatnonzero(np.abs(np.diff(readings)) > 1e-9 * np.abs(readings[1:])))
    if len(lengths) < _FEWEST_HOLDS or (usual := int(np.median(lengths))) < 2:
        return 1
    is_regular = np.mean(np.abs(lengths - usual) <= max(1, usual / 10)) >= 0.6 and np.mean(lengths == 1) < 0.2
    return usual if is_regular and len(np.unique(readings.astype(np.float32))) >= _FEWEST_HELD_LEVELS else 1


def _merged(changes: list[tuple[Array, Array]], size: int) -> Array:
    """The cuts of all metrics. One within its reach of a sharper cut of another metric is the same change."""
    found = [
        (reach, metric, cut)
        for metric, (cuts, reaches) in enumerate(changes)
        for cut, reach in zip(cuts.tolist(), np.maximum(reaches, SHORTEST - 1).tolist(), strict=True)
    ]
    owners = np.full(size + 1, -1, np.int32)
    for reach, metric, cut in sorted(found):
        near = owners[max(cut - reach, 0) : cut + reach + 1]
        if not np.any((near >= 0) & (near != metric)):
            owners[cut] = metric
    return np.flatnonzero(owners >= 0)


def _spans(cuts: Array, bins: Array, longest_gap: int, size: int) -> tuple[Array, Array]:
    """The first bin of each segment and the one after its last. `bins` have readings; a long gap is in no segment."""
    gaps = np.flatnonzero(np.diff(bins) > longest_gap)
    first = 0 if bins[0] <= longest_gap else bins[0]
    last = size if size - bins[-1] <= longest_gap else bins[-1] + 1
    opens, closes = np.append(first, bins[gaps + 1]), np.append(bins[gaps] + 1, last)
    stretch = np.searchsorted(opens, cuts, "right") - 1
    cuts = cuts[(cuts > opens[stretch]) & (cuts < closes[stretch])]
    return np.sort(np.append(opens, cuts)), np.sort(np.append(closes, cuts))


def _levels(values: Array, is_steady: Array, starts: Array) -> tuple[Array, Array]:
    """Each segment's mean and its standard error: of its steady readings, or else of all that it has."""
    segment = np.maximum(np.searchsorted(starts, np.arange(len(values)), "right") - 1, 0)
    has_steady = np.bincount(segment[is_steady], minlength=len(starts)) > 0
    counted = is_steady | (np.isfinite(values) & ~has_steady[segment])
    segment, values = segment[counted], values[counted]
    sizes = np.bincount(segment, minlength=len(starts))
    levels = np.bincount(segment, values, len(starts)) / np.where(sizes > 0, sizes, np.nan)
    residuals = values - levels[segment]
    if not (variance := np.mean(residuals**2)):
        return levels, np.zeros(len(levels))
    correlation = np.clip(np.mean(residuals[1:] * residuals[:-1]) / variance, 0, 0.999)
    return levels, np.sqrt(variance / np.maximum(sizes * (1 - correlation) / (1 + correlation), 1))


def _envelope(values: Array, edges: Array) -> tuple[Array, Array]:
    firsts = np.arange(0, len(values), -(-len(values) // _PICTURE_BINS))
    counts = np.add.reduceat(np.isfinite(values).astype(np.int64), firsts)
    mean = np.add.reduceat(np.nan_to_num(values), firsts) / np.where(counts > 0, counts, np.nan)
    bounds = np.append(edges[firsts], edges[-1])
    middles = bounds[:-1] + np.diff(bounds) // 2
    return middles, np.array([np.fmin.reduceat(values, firsts), mean, np.fmax.reduceat(values, firsts)])
