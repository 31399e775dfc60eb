"""Scans of samples, messages and profiles. Samples that have no context of their own get the one in force."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hpcperf.model.contexts import CONTEXT_KEYS
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.metrics import stand_in
from hpcperf.model.shapes import MISSING, NONE, Array, as_floats, is_missing
from hpcperf.model.times import Clock
from hpcperf.model.units import answer_unit, conversion
from hpcperf.model.variables import VariableRange, resolve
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
    keys = set(table.columns) - {"context"}
    keys |= {"variable"} if "address" in keys else set()
    return keys | ({"sender", "receiver"} if table.shape == "messages" else set())


def plan_points(
    scope: Scope, run: Run, entry: RunTable, reduction: Reduction, measure: Node | None, raw: bool = False
) -> list[Work]:
    """`measure` is an expression over the table's columns, or None for no value. `raw` leaves its unit alone."""
    table, blocks = entry.table, scope.wanted_blocks(run, entry)
    joined = _keys_of_trace(run, entry, reduction.names - set(table.columns))
    if "variable" in reduction.names and "address" in table.columns and _variables(run):
        scope.note("A sample's variable is the one that lay at its data address.")
        joined -= set() if [entry.part.timebase] == run.timebases else {"variable"}
    if joined and len(blocks):
        _check_join(scope, run, entry, blocks)
    measure = measure and _with_stand_ins(scope, table, reduction, measure)
    order = scope.catalog.parts.index(entry.part) << 40 if ROW in reduction.keys else 0
    return [
        Work(
            int(table.stop[last] - table.start[first]),
            partial(_scan, run, entry, first, last, reduction, measure, raw, joined, order),
        )
        for first, last in block_ranges(table, blocks)
    ]


def _keys_of_trace(run: Run, entry: RunTable, wanted: set[str]) -> set[str]:
    """What rows take from the state in force. A call stack from another tool than the trace's keeps its regions."""
    if "context" not in entry.table.columns:
        return wanted & state_keys(run) | ({"context"} if wanted & (set(CONTEXT_KEYS) | run.attributes) else set())
    if entry.table.shape != "samples" or "states" in entry.part.tables or not run.has("states"):
        return set()
    frames = [frame for part in run.parts if "states" in part.tables for frame in part.info.frames]
    traced = {frame.attribute for frame in frames} - set(CONTEXT_KEYS) | state_keys(run)
    traced |= {"phase"} if any(frame.phase for frame in frames) else set()
    return wanted & (traced - {frame.attribute for frame in entry.part.info.frames})


def _variables(run: Run) -> list[VariableRange]:
    return [found for part in run.parts for found in part.info.variables]


def _with_stand_ins(scope: Scope, table: Table, reduction: Reduction, measure: Node) -> Node:
    """A column that only some questions may add up takes the place of the plain one in those questions."""
    if not isinstance(measure, Name):
        replaced: Node = measure.mapped(partial(_with_stand_ins, scope, table, reduction))
        return replaced
    column = stand_in("inclusive", measure.text)
    if reduction.inclusive and reduction.names & {"region", "path"} and column in table.columns:
        scope.note("A flat profile states each region's inclusive total; those of several regions may overlap.")
        return Name(column)
    for key in sorted(reduction.names):
        if (column := stand_in(key, measure.text)) in table.columns:
            scope.note(f"Each {key} has its own {measure.text}. They overlap, and must not be added up.")
            return Name(column)
    return measure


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
    traces = [states.table for states in run.tables("states")]
    if all(entry.table.last.max() < one.first.min() or entry.table.first.min() > one.last.max() for one in traces):
        scope.note(
            f"No sample of {source} falls within the trace, so their clocks differ. Anchor both with --start TIME, "
            "and import again with --replace."
        )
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
        of_context = joined - state_keys(run) - {"context"}
        states = unplaced(size, joined - of_context | ({"context"} if of_context else set()))
        for block in range(first, last + 1):
            span = slice(table.start[block] - table.start[first], table.stop[block] - table.start[first])
            states_at(reader, run, int(location[span.start]), time[span], {name: v[span] for name, v in states.items()})
        columns |= {key: Coded(states["context"], run.context_values(key)) for key in of_context}
        columns |= {name: values for name, values in states.items() if name in joined}
    if "variable" in names and "address" in table.columns and _variables(run):
        columns["variable"] = _resolved(reader, run, entry, first, last, Rows(size, columns, run))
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


def _resolved(reader: ChunkReader, run: Run, entry: RunTable, first: int, last: int, rows: Rows) -> Coded:
    """The variable at each sample's address. Others keep their tool's; those with no address, the one in force."""
    table, known = entry.table, rows.key("variable")
    assert isinstance(known, Coded)
    address = reader.blocks(table, "address", first, last)
    time = reader.blocks(table, "time", first, last) if table.clock == Clock.UTC else None
    rank = run.location_values["rank"][rows.ids("location")]
    names, codes = resolve(_variables(run), address, time, rank=rank)
    keeps = (codes < 0) & ((address == MISSING) | ("variable" in table.columns))
    own = known.codes % len(known.values) + len(names) + 1
    return Coded(np.where(keeps, own, codes + 1).astype(np.int32), np.array([NONE, *names, *known.values], object))


def _as_messages(rows: Rows, reader: ChunkReader, table: Table, first: int, last: int, names: set[str]) -> Rows:
    """A message is recorded at both ends. It counts once, as its send, unless the question tells the kinds apart."""
    kind = _column(reader, table, "kind", first, last)
    assert isinstance(kind, Coded) and rows.run is not None
    if names & {"sender", "receiver"}:
        own, peer = rows.run.location_values["rank"][rows.ids("location")], reader.blocks(table, "peer", first, last)
        received = kind.test(lambda value: value == "receive")
        rows.columns |= {"sender": np.where(received, peer, own), "receiver": np.where(received, own, peer)}
    return rows if names & BEYOND_SENDS else rows.take(np.flatnonzero(kind.test(lambda value: value == "send")))
