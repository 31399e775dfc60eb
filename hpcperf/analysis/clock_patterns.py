"""The two things that are laid over each other: where a run's threads were over time, and what a sensor read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hpcperf.kernels.patterns import add_occupancy, mean_occupancy
from hpcperf.model.metrics import Kind
from hpcperf.model.settings import setting
from hpcperf.model.shapes import NONE, Array
from hpcperf.model.times import SECOND
from hpcperf.query.readings import split_window
from hpcperf.query.signals import Signal, curve_of, valid_readings
from hpcperf.query.states import state_ends
from hpcperf.store.runs import Run
from hpcperf.store.series import Series
from hpcperf.store.tables import ChunkReader

_MOST_FEATURES = 8
_PROBES = 2000
#: A context with less than this share of the time does not count as the shortest.
_SLIGHT = 0.01


class Pattern(NamedTuple):
    """How many locations were in each of the main phases, as running sums over cells of equal length."""

    totals: Array
    cell: float  # seconds

    @property
    def length(self) -> float:
        return self.cell * (len(self.totals) - 1)

    def between(self, starts: Array, ends: Array) -> Array:
        return mean_occupancy(self.totals, starts / self.cell, ends / self.cell)

    def memory(self, width: float) -> float:
        """About how long the pattern stays the same, in means over `width`. Infinite if it never changes."""
        times = np.random.default_rng(0).uniform(0, self.length, _PROBES)
        here = self.between(times - width / 2, times + width / 2)
        variance, lag = here.var(axis=0).sum(), max(self.cell, width / 4)
        while variance > 1e-9 and lag < self.length / 2:
            there = self.between(times + lag - width / 2, times + lag + width / 2)
            if np.mean(np.sum((there - here)[times + lag < self.length] ** 2, axis=1)) >= variance:
                return lag
            lag *= 2**0.5
        return self.length if variance > 1e-9 else np.inf


def pattern_of(run: Run, locations: list[int], start: int, end: int, cells: int) -> Pattern:
    """The features are the phases that take most time, or the regions if the run marks fewer than two phases."""
    reader, cell = ChunkReader(), (end - start) / cells
    phases = run.context_values("phase")
    has_phases = run.marks_phases and len(set(phases.tolist()) - {NONE}) > 1
    names, labels = np.unique((phases if has_phases else run.context_values("region")).astype(str), return_inverse=True)

    def states() -> Iterator[tuple[Array, Array, Array]]:
        for location in locations:
            own = labels + len(names) * (run.locations[location].kind == "stream")
            for entry, block in run.blocks_between(location, start, end):
                time = reader.blocks(entry.table, "time", block)
                rows = slice(max(int(np.searchsorted(time, start)) - 1, 0), np.searchsorted(time, end))
                ends = state_ends(entry.table, block, block, time)[rows]
                edges = (np.clip(times - start, 0, end - start) / cell for times in (time[rows], ends))
                yield next(edges), next(edges), own[entry.contexts[reader.blocks(entry.table, "context", block)[rows]]]

    spent = np.zeros(2 * len(names))
    for starts, ends, found in states():
        spent += np.bincount(found, ends - starts, len(spent))
    main = np.argsort(-np.round(spent, 3), kind="stable")[: np.clip(np.count_nonzero(spent), 1, _MOST_FEATURES)]
    features = np.full(len(spent), -1)
    features[main] = np.arange(len(main))
    totals = np.zeros((cells + 1, len(main)))
    for starts, ends, found in states():
        add_occupancy(starts, ends, features[found], totals[1:])
    return Pattern(np.cumsum(totals, axis=0, out=totals), cell / SECOND)


def shortest_context(run: Run, locations: list[int], start: int, end: int) -> float:
    """The least mean length of a context's states, in seconds, in each location's first block of a window."""
    reader, (spent, visits) = ChunkReader(), np.zeros((2, len(run.parents)))
    for location in locations:
        for entry, block in run.blocks_between(location, start, end)[:1]:
            time, contexts = (reader.blocks(entry.table, column, block) for column in ("time", "context"))
            spent += np.bincount(
                entry.contexts[contexts], state_ends(entry.table, block, block, time) - time, len(spent)
            )
            visits += np.bincount(entry.contexts[contexts], minlength=len(spent))
    counts = spent > min(_SLIGHT * spent.sum(), spent.max() / 2)
    return float(np.min(spent[counts] / visits[counts], initial=end - start)) / SECOND


@dataclass(frozen=True)
class Channel:
    """A series, and the pattern that it should follow. A value is the mean from `start` to `end`, or an instant."""

    series: Series
    pattern: Pattern
    start: Array  # seconds on the sensor's clock, from a base that is common to all channels
    end: Array
    value: Array
    step: float  # between these readings, which may be a sample of the series'

    @property
    def width(self) -> float:
        return float(np.median(self.end - self.start))

    @property
    def is_kind_assumed(self) -> bool:
        return self.series.metric.kind == Kind.INSTANT and self.series.metric.kind_assumed

    def rows(self, rows: slice) -> "Channel":
        return replace(self, start=self.start[rows], end=self.end[rows], value=self.value[rows])

    def within(self, low: float, high: float) -> "Channel":
        return self.rows(slice(np.searchsorted(self.start, low), np.searchsorted(self.end, high, "right")))

    def as_means(self) -> "Channel":
        """Instant readings, taken for means over the step that each ends."""
        return replace(self, start=self.end - self.series.step / SECOND)


def channel_of(series: Series, pattern: Pattern, base: int, start: int, end: int, stride: int) -> Channel:
    """Every `stride`th reading of a window."""
    reader, kept, seen = ChunkReader(), [np.empty((3, 0))], 0
    for low, high, _ in split_window([Signal([series], {})], start, end):
        readings = valid_readings(series, reader, low, high)
        starts, ends, values = readings.time, readings.time, readings.value
        if series.metric.kind != Kind.INSTANT:
            edges, values, _ = curve_of(series, readings, setting("gap-steps"))
            starts, ends = edges[:-1], edges[1:]
        rows = np.flatnonzero(np.isfinite(values) & (starts >= low) & (starts < high))
        rows, seen = rows[-seen % stride :: stride], seen + len(rows)
        kept.append(np.array([(starts[rows] - base) / SECOND, (ends[rows] - base) / SECOND, values[rows]]))
    starts, ends, values = np.concatenate(kept, axis=1)
    return Channel(series, pattern, starts, ends, values, stride * series.step / SECOND)
