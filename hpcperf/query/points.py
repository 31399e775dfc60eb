"""Scans of samples, messages and profiles. Samples that have no context of their own get the one in force."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hpcperf.model.contexts import CONTEXT_KEYS
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.shapes import Array, as_floats, is_missing
from hpcperf.model.times import Clock
from hpcperf.model.units import answer_unit, conversion
from hpcperf.query.conditions import evaluate
from hpcperf.query.reduction import Reduction
from hpcperf.query.rows import Rows
from hpcperf.query.scope import Scope
from hpcperf.query.states import block_locations, block_ranges, state_keys, states_at, unplaced
from hpcperf.query.syntax import Name, Node
from hpcperf.query.values import Coded, Column, as_numbers
from hpcperf.query.work import Work
from hpcperf.store.runs import Run, RunTable
from hpcperf.store.series import convert
from hpcperf.store.tables import ChunkReader, Table

ROW = "#row"
#: The measure that counts rows.
ONE = Name("#one")
#: Naming one of these shows that a question is about receives or collectives too.
BEYOND_SENDS = {"kind", "operation", "bytes_received"}


def point_keys(table: Table) -> set[str]:
    return set(table.columns) - {"context"} | ({"sender", "receiver"} if table.shape == "messages" else set())


def plan_points(
    scope: Scope, run: Run, entry: RunTable, reduction: Reduction, measure: Node | None, raw: bool = False
) -> list[Work]:
    """`measure` is an expression over the table's columns, or None for no value. `raw` leaves its unit alone."""
    table, blocks = entry.table, scope.wanted_blocks(run, entry)
    wanted = reduction.names - set(table.columns)
    joined = wanted & state_keys(run) | ({"context"} if wanted & (set(CONTEXT_KEYS) | run.attributes) else set())
    if "context" in table.columns:
        joined = set()
    if joined and len(blocks):
        _check_join(scope, run, entry, blocks)
    order = scope.catalog.parts.index(entry.part) << 40 if ROW in reduction.keys else 0
    return [
        Work(
            int(table.stop[last] - table.start[first]),
            partial(_scan, run, entry, first, last, reduction, measure, raw, joined, order),
        )
        for first, last in block_ranges(table, blocks)
    ]


def _check_join(scope: Scope, run: Run, entry: RunTable, blocks: Array) -> None:
    source = entry.part.source.name
    if not run.has("states"):
        raise HpcperfError(
            f"The samples of {source} are in run {run.name!r}, which has no trace to give them phases or regions. "
            "Import them again with --replace and the trace's --run NAME."
        )
    if run.timebases != [entry.part.timebase]:
        raise HpcperfError(
            f"The samples of {source} are on {entry.part.timebase}, and the trace is on {listing(run.timebases)}. "
            "Anchor them with --start TIME, or give the stamps' unit with --column, and import again with --replace."
        )
    for part in run.parts:
        if "states" in part.tables:
            scope.uses(part)
    untraced = set(entry.locations[entry.table.track[blocks]].tolist()) - set(run.state_blocks)
    if untraced:
        ranks = listing(sorted({run.locations[location].rank or 0 for location in untraced}))
        scope.note(f"Some samples are of ranks or threads that the trace lacks (rank {ranks}); they are in (none).")


def _column(reader: ChunkReader, table: Table, name: str, first: int, last: int, raw: bool = False) -> Column:
    values, info = reader.blocks(table, name, first, last), table.columns.get(name)
    if info and info.is_text:
        return Coded(values, table.labels(name))
    if (
        info
        and info.metric
        and not raw
        and (change := conversion(info.metric.unit, answer_unit(info.metric.unit))) != (1, 0)
    ):
        return convert(as_floats(values), *change)
    return values


def _scan(
    run: Run, entry: RunTable, first: int, last: int, reduction: Reduction, measure: Node | None, raw: bool,
    joined: set[str], order: int, reader: ChunkReader,
) -> Iterator[Rows]:  # fmt: skip
    table, names = entry.table, reduction.names
    size = int(table.stop[last] - table.start[first])
    columns = {name: _column(reader, table, name, first, last) for name in names & set(table.columns) - {"time"}}
    columns["location"] = location = block_locations(entry, first, last)
    if joined or "time" in names or reduction.statistics & {"ends", "span"}:
        columns["time"] = time = reader.blocks(table, "time", first, last)
    if "context" in table.columns:
        columns["context"] = entry.contexts[reader.blocks(table, "context", first, last)]
    if joined:
        states = unplaced(size, joined)
        for block in range(first, last + 1):
            span = slice(table.start[block] - table.start[first], table.stop[block] - table.start[first])
            states_at(reader, run, int(location[span.start]), time[span], {name: v[span] for name, v in states.items()})
        columns |= states
    if ROW in reduction.keys:
        columns[ROW] = order + np.arange(table.start[first], table.stop[last])
    rows = Rows(size, columns, run, origin=run.start, on_wall_clock=table.clock == Clock.UTC)
    for name in (
        name for name in reduction.names & set(columns) if table.columns.get(name) and table.columns[name].metric
    ):
        if name not in reduction.keys and is_missing(rows.ids(name)).any():
            columns[name] = as_numbers(columns[name])  # in a filter, a missing value is unknown
    if measure == ONE:
        rows.value = np.ones(size, np.int64)
    elif measure is not None:
        value = evaluate(
            measure, lambda n: _column(reader, table, n.text, first, last, raw) if isinstance(n, Name) else None
        )
        rows.value = as_numbers(value) if isinstance(value, Coded) else value
    yield _as_messages(rows, reader, table, first, last, names) if table.shape == "messages" else rows


def _as_messages(rows: Rows, reader: ChunkReader, table: Table, first: int, last: int, names: set[str]) -> Rows:
    """A message is recorded at both ends. It counts once, as its send, unless the question tells the kinds apart."""
    kind = _column(reader, table, "kind", first, last)
    assert isinstance(kind, Coded) and rows.run is not None
    if names & {"sender", "receiver"}:
        own, peer = rows.run.location_values["rank"][rows.ids("location")], reader.blocks(table, "peer", first, last)
        received = kind.test(lambda value: value == "receive")
        rows.columns |= {"sender": np.where(received, peer, own), "receiver": np.where(received, own, peer)}
    return rows if names & BEYOND_SENDS else rows.take(np.flatnonzero(kind.test(lambda value: value == "send")))
