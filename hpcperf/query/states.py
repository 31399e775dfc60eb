"""Scans of the step function: time, calls and counters by context, and the state in force at given times."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from hpcperf.kernels import folding
from hpcperf.kernels.compiler import read_only
from hpcperf.kernels.intervals import values_in_force
from hpcperf.model.contexts import CONTEXT_KEYS, ROOT
from hpcperf.model.shapes import MISSING, NONE, Array, Columns, as_floats, concatenate, is_missing
from hpcperf.model.times import SECOND, Clock
from hpcperf.query.conditions import TIME
from hpcperf.query.reduction import Reduction
from hpcperf.query.rows import Rows
from hpcperf.query.scope import Scope
from hpcperf.query.values import Column
from hpcperf.query.work import Work
from hpcperf.store.runs import Run, RunTable
from hpcperf.store.series import convert
from hpcperf.store.tables import ChunkReader, Table

#: What a scan of states measures, besides a counter's column. EXTENT includes the time outside every region.
DURATION, CALLS, CALL_LENGTHS, EXTENT = "#duration", "#calls", "#call lengths", "#extent"


def state_keys(run: Run) -> set[str]:
    return set(run.state_keys)


def block_ranges(table: Table, blocks: Array) -> Iterator[tuple[int, int]]:
    """The first and last of the given blocks in each chunk."""
    for _, grouped in groupby(blocks.tolist(), lambda block: table.chunk[block]):
        members = list(grouped)
        yield members[0], members[-1]


def block_locations(entry: RunTable, first: int, last: int) -> Array:
    table, blocks = entry.table, slice(first, last + 1)
    return np.repeat(entry.locations[table.track[blocks]], table.stop[blocks] - table.start[blocks])


def state_ends(table: Table, first: int, last: int, time: Array) -> Array:
    ends = np.empty_like(time)
    ends[:-1] = time[1:]
    ends[table.stop[first : last + 1] - table.start[first] - 1] = table.end[first : last + 1]
    return ends


def plan_states(
    scope: Scope, run: Run, entries: list[RunTable], reduction: Reduction, measure: str, factor: float = 1.0
) -> list[Work]:
    counted = counted_contexts(run, reduction) if measure == DURATION else None
    keys = state_keys(run) & reduction.names
    return [
        Work(
            int(entry.table.stop[last] - entry.table.start[first]),
            partial(_scan, run, entry, first, last, reduction, measure, factor, keys, counted),
        )
        for entry in entries
        for first, last in block_ranges(entry.table, scope.wanted_blocks(run, entry))
    ]


def counted_contexts(run: Run, reduction: Reduction) -> Array:
    """Time counts inside a region, or where an attribute that the question names has a value."""
    named = reduction.names & (run.attributes - set(CONTEXT_KEYS) | ({"phase"} if run.marks_phases else set()))
    return np.asarray(np.any([run.context_values(key) != NONE for key in ("region", *named)], axis=0))


def needs_only_sums(reduction: Reduction) -> bool:
    """Whether states can be added up before WHERE is applied and the groups are formed."""
    timed = (test for test in reduction.tests() if "time" in test.names())
    return (
        reduction.statistics <= {"span"}
        and "duration" not in reduction.names
        and all(test.subject == TIME and test.operator in ("<", "<=", ">", ">=") for test in timed)
    )


def folded(
    reader: ChunkReader, run: Run, entry: RunTable, first: int, last: int, reduction: Reduction, of_calls: bool,
    key: str | None = None, most_bins: float = math.inf,
) -> Rows | None:  # fmt: skip
    """The time or the calls of some blocks, in a row for each context and stretch of time that `reduction` tells apart.

    None if the blocks cross more than `most_bins` bins.
    """
    table, blocks, absent = entry.table, slice(first, last + 1), np.empty(0, np.int64)
    rows = Rows(0, {}, run, origin=run.start, on_wall_clock=table.clock == Clock.UTC, end=None if of_calls else absent)
    starts, ends = table.first[blocks] - of_calls, table.end[blocks]
    if (edges := reduction.edges(rows, int(starts.min()), int(ends.max()), most_bins)) is None:
        return None
    crossed = int(np.sum(np.searchsorted(edges, ends) - np.searchsorted(edges, starts)))
    if crossed > most_bins:
        return None
    names = "time", "context", key, "call" if of_calls else None
    time, context, keys, calls = (
        read_only(reader.blocks(table, name, first, last) if name else absent) for name in names
    )
    stops = table.stop[blocks] - table.start[first]
    cells = folding.fold_states(
        time, context, keys, calls, stops, ends, edges, len(entry.contexts), len(time) + crossed
    )
    block, context, values, start, end, amount = cells.T.copy()
    columns: dict[str, Column] = {
        "time": start,
        "location": entry.locations[table.track[blocks]][block],
        "context": entry.contexts[context],
    }
    columns |= {key: values} if key else {}
    return replace(rows, size=len(cells), columns=columns, value=amount, end=None if of_calls else end)


def _scan(
    run: Run, entry: RunTable, first: int, last: int, reduction: Reduction, measure: str, factor: float,
    keys: set[str], counted: Array | None, reader: ChunkReader,
) -> Iterator[Rows]:  # fmt: skip
    table = entry.table
    is_integer = all(table.columns[key].dtype == "int64" for key in keys & set(table.columns))
    if measure in (DURATION, EXTENT, CALLS) and len(keys) <= 1 and is_integer and needs_only_sums(reduction):
        size = int(table.stop[last] - table.start[first])
        cells = folded(reader, run, entry, first, last, reduction, measure == CALLS, next(iter(keys), None), size)
        if cells is not None:
            yield cells if counted is None else cells.take(np.flatnonzero(counted[cells.ids("context")]))
            return
    time = reader.blocks(table, "time", first, last)
    columns: dict[str, Column] = {name: reader.blocks(table, name, first, last) for name in keys}
    columns["context"] = context = entry.contexts[reader.blocks(table, "context", first, last)]
    columns |= {"time": time, "location": block_locations(entry, first, last)}
    rows = Rows(len(time), columns, run, origin=run.start, on_wall_clock=table.clock == Clock.UTC)
    rows.end = ends = state_ends(table, first, last, time)
    if measure in (CALLS, CALL_LENGTHS):
        lengths = reader.blocks(table, "call", first, last)
        rows.value = lengths if measure == CALL_LENGTHS else np.where(lengths == MISSING, MISSING, 1)
        # A call counts in its last nanosecond, so one that ends with a range is inside it.
        columns["time"], rows.end = ends - (lengths > 0), None
        if "duration" in reduction.names:
            columns["duration"] = as_floats(lengths) / SECOND
        yield rows
    elif measure in (DURATION, EXTENT):
        if counted is not None and not (inside := counted[context]).all():
            rows = rows.take(np.flatnonzero(inside))
        rows = reduction.cut(rows)
        assert rows.end is not None
        rows.value = rows.end - rows.ids("time")
        yield rows
    else:
        gains = reader.blocks(table, measure, first, last)
        rows.value = gains if factor == 1 else convert(as_floats(gains), factor)
        rows.extras = {"length": ends - time}
        rows = rows.take(np.flatnonzero(~is_missing(gains) & ((context != ROOT) | (gains != 0))))
        pieces = reduction.cut(rows)
        lengths = pieces.extras.pop("length")
        assert pieces.end is not None and pieces.value is not None
        # A counter is taken to advance evenly through a state that a bound or a bin cuts.
        if np.any((kept := pieces.end - pieces.ids("time")) != lengths):
            pieces.value = pieces.value * np.where(lengths, kept / np.maximum(lengths, 1), 1.0)
        yield pieces


def _read_state(reader: ChunkReader, entry: RunTable, name: str, block: int) -> Array:
    values = reader.blocks(entry.table, name, block)
    return entry.contexts.take(values) if name == "context" and not entry.keeps_ids else values


def states_at(reader: ChunkReader, run: Run, location: int, times: Array, out: Columns) -> None:
    """Fill each column of `out` with its value in force at the sorted `times`: one linear merge for each block."""
    for entry, block in run.blocks_between(location, int(times[0]), int(times[-1]) + 1):
        table = entry.table
        low, high = np.searchsorted(times, [table.first[block], table.end[block]])
        for name, values in out.items() if high > low else ():
            starts, states = reader.blocks(table, "time", block), reader.blocks(table, name, block)
            values_in_force(times[low:high], starts, states, values[low:high])
            if name == "context" and not entry.keeps_ids:
                values[low:high] = entry.contexts.take(values[low:high])


def states_between(reader: ChunkReader, run: Run, location: int, start: int, end: int, keys: set[str]) -> Columns:
    """A location's states, clipped to a window: `time`, `end`, `context` and the given keys."""
    batches = [
        {name: np.empty(0, np.int32 if name == "context" else np.int64) for name in ("time", "end", "context", *keys)}
    ]
    for entry, block in run.blocks_between(location, start, end):
        time = reader.blocks(entry.table, "time", block)
        starts, ends = np.maximum(time, start), np.minimum(state_ends(entry.table, block, block, time), end)
        rows = np.flatnonzero(ends > starts)
        batch = {name: _read_state(reader, entry, name, block)[rows] for name in ("context", *keys)}
        batches.append(batch | {"time": starts[rows], "end": ends[rows]})
    return concatenate(batches)


def unplaced(size: int, names: set[str]) -> Columns:
    """Columns of states for rows that are outside every context."""
    return {name: np.full(size, ROOT, np.int32) if name == "context" else np.full(size, MISSING) for name in names}
