"""A run's states as subjects: the share of time in each value of a key, and the rate of a counter."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hpcperf.kernels.pixels import add_gains, add_times
from hpcperf.model.activity import INACTIVE
from hpcperf.model.contexts import CONTEXT_KEYS, ROOT
from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.metrics import Metric
from hpcperf.model.shapes import NONE, Array, as_floats
from hpcperf.model.times import SECOND, Clock
from hpcperf.model.units import answer_unit, conversion
from hpcperf.parallel import map_reduce
from hpcperf.store.catalog import Catalog
from hpcperf.store.derived import derived_name
from hpcperf.store.runs import Run, RunTable
from hpcperf.zoom.envelopes import Envelopes
from hpcperf.zoom.kept import Excerpts
from hpcperf.zoom.levels import MOST_BINS, Subject, in_groups

OTHER = "(other)"
#: More colours than this cannot be told apart.
MOST_VALUES = 12
#: Shares are stored in one byte.
WHOLE = 255
_STATES_PER_BIN, _QUICK_STATES, _TOTALS_TASKS = 64, 500_000, 16


def require_timeline(run: Run) -> None:
    if not run.has("states"):
        raise HpcperfError(f"Run {run.name} has no timeline: it holds a profile or samples, and no trace.")
    if run.clock == Clock.ORDER or len(run.timebases) > 1:
        raise HpcperfError(f"Run {run.name} has no single clock of a known unit, so it has no timeline.")


def state_count(run: Run) -> int:
    return sum(entry.table.rows for entry in run.tables("states"))


def estimated_states(run: Run, locations: Array, start: int, end: int) -> float:
    """From the index alone, as if each block's states were evenly spaced."""
    total, is_wanted = 0.0, np.isin(np.arange(len(run.locations)), locations)
    for entry in run.tables("states"):
        table = entry.table
        inside = np.maximum(np.minimum(table.end, end) - np.maximum(table.first, start), 0)
        rows = (table.stop - table.start) * is_wanted[entry.locations[table.track]]
        total += float(np.sum(rows * (inside / np.maximum(table.end - table.first, 1))))
    return total


def states_in(
    reader: Excerpts, run: Run, location: int, start: int, end: int
) -> Iterator[tuple[RunTable, int, slice, Array, int]]:
    """For each block in force in a window: its table and number, its rows there, their times, and their end."""
    for entry, block in run.blocks_between(location, start, end):
        table, size = entry.table, int(entry.table.stop[block] - entry.table.start[block])
        # Several states can begin at `start`, and one that began before it may still be in force.
        low, high = max(reader.rows_before(table, block, start) - 1, 0), reader.rows_before(table, block, end)
        time = reader.rows(table, "time", block, slice(low, min(high + 1, size)))
        yield entry, block, slice(low, high), time[: high - low], int(time[-1] if high < size else table.end[block])


def _layout(catalog: Catalog, run: Run, subject: str) -> dict[str, Any]:
    bins = min(max(state_count(run) // (_STATES_PER_BIN * len(run.locations)), 1), MOST_BINS)
    return {
        "name": derived_name(f"zoom\n{subject}\n{run.name}", run.parts, catalog.site),
        "rows": len(run.locations),
        "start": run.start,
        "end": max(run.end, run.start + 1),
        "finest": 1 << ((run.end - run.start) // bins).bit_length(),
        "ratio": 2,
        "is_resolved": False,
        "run": run,
        "states": state_count(run),
    }


@dataclass
class _OfStates(Subject):
    run: Run
    states: int

    def is_quick_raw(self, rows: Array, start: int, end: int) -> bool:
        return self.states <= _QUICK_STATES


@dataclass
class Shares(_OfStates):
    #: What each channel stands for, and each context's channel; -1 for a context that is not drawn.
    values: list[str]
    codes: Array

    def sums(self, reader: Excerpts, rows: Array, start: int, step: int, bins: int) -> Array:
        out = np.zeros((len(rows), self.channels, bins), np.float32)
        for own, location in zip(out, rows.tolist(), strict=True):
            for entry, block, span, time, end in states_in(reader, self.run, location, start, start + bins * step):
                context = reader.rows(entry.table, "context", block, span)
                add_times(time, end, context, self.codes[entry.contexts], start, step, own)
        return out

    def merged(self, sums: Array) -> Array:
        pairs = in_groups(sums, 2, 0)
        return np.asarray(pairs[..., 0] + pairs[..., 1])

    def finished(self, sums: Array, step: int) -> Array:
        return np.asarray(np.minimum(sums * np.float32(WHOLE / step) + np.float32(0.5), WHOLE).astype(np.uint8))


def shares_of(catalog: Catalog, run: Run, key: str) -> Shares:
    require_timeline(run)
    if key not in (keys := {*CONTEXT_KEYS, *run.attributes}):
        raise HpcperfError(f"Run {run.name} has no key {key!r} to colour by. {nearest(key, keys)}")
    of_context = run.context_values(key)
    is_drawn = (of_context != NONE) | (run.context_values("region") != NONE)
    is_drawn &= run.context_values("activity") != INACTIVE if key != "activity" else True
    is_drawn[ROOT] = False
    values = list(dict.fromkeys(of_context[is_drawn].tolist()))
    if len(values) > MOST_VALUES:
        seconds = dict.fromkeys(values, 0.0)
        for value, total in zip(of_context[is_drawn], context_times(run)[is_drawn], strict=True):
            seconds[value] += total
        values = [*sorted(values, key=lambda value: -seconds[value])[: MOST_VALUES - 1], OTHER]
    values.sort(key=lambda value: value in (NONE, OTHER))
    channel = {value: index for index, value in enumerate(values)}
    codes = np.where(is_drawn, [channel.get(value, len(values) - 1) for value in of_context], -1).astype(np.int8)
    layout = _layout(catalog, run, f"shares by {key}")
    return Shares(**layout, channels=max(len(values), 1), stored_as="uint8", values=values or [NONE], codes=codes)


def context_times(run: Run) -> Array:
    """Nanoseconds in each context."""
    batches = np.array_split(np.arange(len(run.locations)), min(len(run.locations), _TOTALS_TASKS))
    return map_reduce("totals", [partial(_context_times, run, batch) for batch in batches], partial(np.sum, axis=0))


def _context_times(run: Run, locations: Array) -> Array:
    reader, totals = Excerpts(), np.zeros((len(run.tree), 1))
    for location in locations.tolist():
        for entry, block, span, time, end in states_in(reader, run, location, run.start, run.end):
            context = reader.rows(entry.table, "context", block, span)
            add_times(time, end, context, entry.contexts, run.start, max(run.end - run.start, 1), totals)
    return totals[:, 0]


@dataclass
class Rates(Envelopes, _OfStates):
    """Of a counter that was read at every event."""

    column: str
    factor: float

    def sums(self, reader: Excerpts, rows: Array, start: int, step: int, bins: int) -> Array:
        out = np.zeros((len(rows), 3, bins))
        usual_state = max((self.end - self.start) * self.rows // max(self.states, 1), 1)
        for own, location in zip(out, rows.tolist(), strict=True):
            for entry, block, span, time, end in states_in(reader, self.run, location, start, start + bins * step):
                gains = as_floats(reader.rows(entry.table, self.column, block, span)).astype(float, copy=False)
                add_gains(time, end, gains, usual_state, start, step, own)
        amount, seconds = out[:, 0] * self.factor, out[:, 1] / SECOND
        with np.errstate(all="ignore"):
            mean = np.where(seconds > 0, amount / seconds, np.nan)
        return np.stack([amount, seconds, mean, np.maximum(mean, out[:, 2] * (self.factor * SECOND))], axis=1)


def rates_of(catalog: Catalog, run: Run, column: str, metric: Metric) -> Rates:
    require_timeline(run)
    factor = conversion(metric.unit, answer_unit(metric.unit))[0]
    layout = _layout(catalog, run, f"rate of {column}")
    return Rates(**layout, channels=3, stored_as="float32", column=column, factor=factor)
