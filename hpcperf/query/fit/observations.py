"""A window of a stretch as a fit sees it: each reading beside the occupancy of each term that it speaks for."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np

from hpcperf.kernels.intervals import merged_edges
from hpcperf.kernels.occupancy import add_occupancy
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import Array
from hpcperf.query.claims import Claim, busy_states, count_busy, split_claim
from hpcperf.query.fit.pools import Meter, Pool, Stretch
from hpcperf.query.fit.terms import Terms
from hpcperf.query.signals import Curve, Signal
from hpcperf.query.states import state_ends
from hpcperf.query.work import Piece, gather
from hpcperf.store.runs import Run
from hpcperf.store.tables import ChunkReader

T = TypeVar("T")
#: A window holds at most about this many readings, and this many blocks of a location's states.
_WINDOW_READINGS, _WINDOW_BLOCKS = 1 << 15, 8
_IDLE_STEPS = 20


class Window:
    """Time is cut into steps at the meter's stamps, and steps into pieces wherever anything else changes."""

    def __init__(self, reader: ChunkReader, stretch: Stretch, terms: Terms, start: int, end: int) -> None:
        """The window begins and ends at the next stamp, so each step belongs to one window."""
        self.stretch, meter = stretch, stretch.meter
        own = _bare(meter.signal).curve(reader, start, end)
        start, end = (_next_stamp(own.edges, time, stretch) for time in (start, end))
        self._less = [_bare(signal).curve(reader, start, end) for signal in meter.less]
        curves = [signal.curve(reader, start, end) for signal in (meter.signal, *meter.less)]
        self.stamps = _edges_within([own], start, end)
        self.edges = _edges_within([own, *curves], start, end)
        #: Each step's first piece.
        self.first = np.searchsorted(self.edges, self.stamps)
        self._own = own.on(self.stamps)
        is_stamp = np.isin(self.stamps, own.edges)
        #: Whether a step has a reading, and whether it also lies wholly in the stretch.
        self.is_read = ~np.isnan(self._own.left)
        self._is_whole = self.is_read & is_stamp[:-1] & is_stamp[1:]
        rates = np.array([_mean_of(curve, self.edges) for curve in curves])
        #: What is to be divided, per second of each piece.
        self.rate = np.where(np.isnan(rates).all(axis=0), np.nan, np.nansum(rates, axis=0))
        nanoseconds, at_edges = _occupancy(reader, stretch, terms, self.edges)
        #: The mean number of locations in each term: in each piece, in each step, and at each stamp.
        self.in_pieces = nanoseconds / np.diff(self.edges)[:, None]
        self.in_steps = self.by_step(nanoseconds) / np.diff(self.stamps)[:, None]
        self.at_stamps = at_edges[self.first].astype(float)

    def by_step(self, of_pieces: Array) -> Array:
        return of_pieces if len(self.edges) == len(self.stamps) else np.add.reduceat(of_pieces, self.first[:-1])

    def is_whole(self, kind: Kind) -> Array:
        """The steps that a fit can use. An instant at the stretch's very end is of what follows it."""
        return self._is_whole & (self.stamps[1:] < self.stretch.end) if kind == Kind.INSTANT else self._is_whole

    @property
    def watts(self) -> Array:
        """Each step's mean power, as every other answer integrates it."""
        return np.asarray((self._own.left + self._own.right) / 2 + self._finer(_mean_of))

    def readings(self, kind: Kind, at_end: bool = False) -> tuple[Array, Array]:
        """For each step, the occupancy and the watts, if the meter is of this kind. `at_end` picks the instant."""
        if kind != Kind.INSTANT:
            return self.in_steps, (self._own.right if kind == Kind.MEAN else self._own.left) + self._finer(_mean_of)
        if at_end:
            return self.at_stamps[1:], self._own.right + self._finer(_at_ends)
        return self.at_stamps[:-1], self._own.left + self._finer(_at_starts)

    def _finer(self, read: Callable[[Curve, Array], Array]) -> Array | float:
        return sum((np.nan_to_num(read(curve, self.stamps)) for curve in self._less), 0.0)


def _bare(signal: Signal) -> Signal:
    """In watts, and cut at its own stamps alone."""
    return replace(signal, within=[], stand_ins=[], factor=1.0)


def _next_stamp(stamps: Array, time: int, stretch: Stretch) -> int:
    index = int(np.searchsorted(stamps, time))
    return time if time == stretch.start or index == len(stamps) else min(int(stamps[index]), stretch.end)


def _edges_within(curves: list[Curve], start: int, end: int) -> Array:
    return merged_edges([start, end], *(curve.edges[(curve.edges > start) & (curve.edges < end)] for curve in curves))


def _refined(curve: Curve, edges: Array) -> tuple[Curve, Array]:
    fine = curve.on(merged_edges(edges, _edges_within([curve], int(edges[0]), int(edges[-1]))))
    return fine, np.searchsorted(fine.edges, edges)


def _mean_of(curve: Curve, edges: Array) -> Array:
    """Between each two edges; NaN where any of that time is a gap."""
    fine, first = _refined(curve, edges)
    amounts = (fine.left + fine.right) / 2 * np.diff(fine.edges)
    return np.add.reduceat(amounts, first[:-1]) / np.diff(edges) if len(amounts) else amounts


def _at_starts(curve: Curve, edges: Array) -> Array:
    fine, first = _refined(curve, edges)
    return np.asarray(fine.left[first[:-1]])


def _at_ends(curve: Curve, edges: Array) -> Array:
    fine, first = _refined(curve, edges)
    return np.asarray(fine.right[first[1:] - 1])


def _occupancy(reader: ChunkReader, stretch: Stretch, terms: Terms, edges: Array) -> tuple[Array, Array]:
    """By term: the nanoseconds between each two edges, and the locations at each. One rank is in memory at a time."""
    between = np.zeros((len(edges) - 1, len(terms.labels)), np.int64)
    at_edges = np.zeros((len(edges), len(terms.labels)), np.int32)
    start, end = int(edges[0]), int(edges[-1]) + 1
    # A rank of one thread is vacant whenever that is not busy, so its blocks can be read as they are.
    alone = [claim.busy[0] for claim in stretch.claims if len(claim.busy) == 1]
    for run, location in alone:
        for entry, block in run.blocks_between(location, start, end):
            time, contexts = (reader.blocks(entry.table, column, block) for column in ("time", "context"))
            columns = terms.of_context[entry.contexts][contexts]
            add_occupancy(time, state_ends(entry.table, block, block, time), columns, edges, between, at_edges)
    between[:, 0] = len(alone) * np.diff(edges) - between[:, 1:].sum(axis=1)
    at_edges[:, 0] = len(alone) - at_edges[:, 1:].sum(axis=1)
    for claim in (claim for claim in stretch.claims if len(claim.busy) != 1):
        for low, high, _ in split_claim([stretch.meter.signal], claim, start, end):
            for starts, ends, columns in _spans_by_term(reader, claim, terms, low, high):
                add_occupancy(starts, ends, columns, edges, between, at_edges)
    return between, at_edges


def _spans_by_term(
    reader: ChunkReader, claim: Claim, terms: Terms, start: int, end: int
) -> Iterator[tuple[Array, Array, Array]]:
    states = [busy_states(reader, run, location, start, end, set()) for run, location in claim.busy]
    yield from ((busy["time"], busy["end"], terms.of_context[busy["context"]]) for busy in states)
    changes, counts = count_busy(states, start, end)
    vacant = np.flatnonzero(counts == 0)
    yield changes[vacant], changes[vacant + 1], np.zeros(len(vacant), np.int32)


def over_windows(
    name: str, run: Run, terms: Terms, reducers: Mapping[Stretch, Callable[[Window], T]]
) -> dict[Stretch, list[T]]:
    """Reduce each window of each stretch in a Dask task. Gives each stretch's results in order of time."""
    owners, pieces = [], []
    for stretch, reducer in reducers.items():
        blocks = [run.blocks_between(location, stretch.start, stretch.end) for location in stretch.locations]
        states = sum(int(entry.table.stop[at] - entry.table.start[at]) for found in blocks for entry, at in found)
        readings = stretch.metered // stretch.step
        count = max(readings // _WINDOW_READINGS, max(map(len, blocks), default=0) // _WINDOW_BLOCKS) + 1
        for start, end in pairwise(_cuts(stretch, count)):
            owners.append(stretch)
            pieces.append(Piece((states + readings) // count, partial(_reduce, stretch, terms, start, end, reducer)))
    results: dict[Stretch, list[T]] = {stretch: [] for stretch in reducers}
    for stretch, result in zip(owners, gather(name, pieces), strict=True):
        results[stretch].append(result)
    return results


def _cuts(stretch: Stretch, count: int) -> list[int]:
    """Equal parts of the time that has readings."""
    first = min(max(stretch.meter.signal.extent[0], stretch.start), stretch.end)
    return sorted({stretch.start, stretch.end, *(first + stretch.metered * part // count for part in range(1, count))})


def _reduce(
    stretch: Stretch, terms: Terms, start: int, end: int, reducer: Callable[[Window], T], reader: ChunkReader
) -> T:
    return reducer(Window(reader, stretch, terms, start, end))


def idle_watts(pool: Pool, reader: ChunkReader) -> Array:
    """For each stretch, its meter's mean just before the run or just after it, whichever is less; NaN if unread."""
    run, found = pool.run, []
    for stretch in pool.stretches:
        means, meter, step = [], stretch.meter, stretch.step
        for start in (run.start - (_IDLE_STEPS + 1) * step, run.end + step):
            edges = start + np.arange(_IDLE_STEPS + 1) * step
            curves = [_bare(signal).curve(reader, start, int(edges[-1])) for signal in (meter.signal, *meter.less)]
            watts = np.sum([_mean_of(curve, edges) for curve in curves], axis=0)
            means += [] if np.isnan(watts).all() else [np.nanmean(watts)]
        found.append(min(means, default=np.nan))
    return np.array(found)


def kinds_of(meter: Meter) -> tuple[Kind, ...]:
    """What its readings may be, as a fit sees them. A counter's rate, like any constant piece, is a mean."""
    metric = meter.signal.series.metric
    if metric.kind != Kind.INSTANT:
        return (Kind.MEAN,)
    return (Kind.INSTANT, Kind.MEAN, Kind.MEAN_NEXT) if metric.kind_assumed else (Kind.INSTANT,)


def moments(kinds: tuple[Kind, ...], window: Window) -> Array:
    """For each kind, the sums of products of 1, each term's occupancy and the watts, over the window's readings."""
    found = []
    for kind in kinds:
        occupancy, watts = window.readings(kind)
        rows = np.column_stack([np.ones(len(watts)), occupancy, watts])[window.is_whole(kinds[0])]
        found.append(rows.T @ rows)
    return np.array(found)
