"""Queries with no aggregate, which list the rows of a table."""

from dataclasses import dataclass

import numpy as np

from hpcperf.model.errors import HpcperfError
from hpcperf.model.settings import setting
from hpcperf.model.shapes import Array
from hpcperf.model.units import answer_unit
from hpcperf.query.aggregates import Joined, measure_of, reduction_for
from hpcperf.query.grouped import MOMENT
from hpcperf.query.job_tables import JobTable
from hpcperf.query.log_rows import ChunkLines
from hpcperf.query.log_tables import LogTable
from hpcperf.query.partials import too_many_rows
from hpcperf.query.points import ROW, plan_points
from hpcperf.query.presentation import sort_key
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Name, Node, Order, Output, Query
from hpcperf.query.table_aggregates import tables_in_scope
from hpcperf.query.values import join_keys
from hpcperf.query.vocabulary import HOURS, RECORD_SHAPES, WEIGHTED
from hpcperf.query.work import execute

RUN = Name("run")


def list_rows(scope: Scope, query: Query) -> tuple[Joined, list[Output]]:
    if not query.source or query.group_by or query.having:
        first = query.outputs[0].expression
        example = "sum(duration)" if first in (Name("*"), *query.group_by) else f"sum({first}) or mean({first})"
        raise HpcperfError(
            f"The query has no aggregate. Ask for one, such as {example}; or list rows with FROM and no GROUP BY."
        )
    if query.source == "logs":
        return _listed_lines(scope, query)
    if query.source in RECORD_SHAPES:
        return _listed_jobs(scope, query)
    measure = measure_of(scope, Name("*"))
    columns = {
        name: info
        for found in measure.tables
        for entry in found.run.tables(found.shape)
        for name, info in entry.table.columns.items()
    }
    timed = all(entry.part.is_timed(found.shape) for found in measure.tables for entry in found.run.tables(found.shape))
    everything = (
        ["time"] * timed
        + ["rank"]
        + ["region"] * ("context" in columns)
        + [n for n in columns if n not in ("time", "context")]
    )
    outputs = [Output(RUN)] * (len(measure.tables) > 1 and Output(RUN) not in query.outputs)
    for output in query.outputs:
        outputs += [Output(Name(name)) for name in everything] if output.expression == Name("*") else [output]
    names = sorted({name for term in (*outputs, *query.order_by) for name in term.names()})
    keys = tuple(Name(name) for name in (*names, ROW))
    reduction = reduction_for(scope, keys)
    tables = tables_in_scope(scope, measure, reduction, set())
    pieces = [piece for found, entry in tables for piece in plan_points(scope, found.run, entry, reduction, None)]
    partial = execute(scope, f"rows of {query.source}", pieces, reduction)
    values: list[Array] = partial.keys or [np.empty(0, np.int64)] * len(keys)
    units: dict[Node, str] = {
        Name(name): answer_unit(info.metric.unit) for name, info in columns.items() if info.metric
    }
    units |= {Name("time"): MOMENT, Name("bytes"): units.get(Name("bytes"), "B")}
    return Joined(len(partial), dict(zip(keys, values, strict=True)), units), outputs


def _listed_jobs(scope: Scope, query: Query) -> tuple[Joined, list[Output]]:
    table, outputs = JobTable(scope), []
    everything = [Output(Name(name)) for name in table.names if name not in (*WEIGHTED, *HOURS)]
    for output in query.outputs:
        outputs += everything if output.expression == Name("*") else [output]
    names = sorted({name for term in (*outputs, *query.order_by) for name in term.names()})
    keys = tuple(Name(name) for name in (*names, ROW))
    partial = table.reduce(f"rows of {query.source}", reduction_for(scope, keys), None)
    values: list[Array] = partial.keys or [np.empty(0, np.int64)] * len(keys)
    units: dict[Node, str] = {Name(name): table.unit(table.resolve(name)) for name in names}
    return Joined(len(partial), dict(zip(keys, values, strict=True)), units), outputs


def _listed_lines(scope: Scope, query: Query) -> tuple[Joined, list[Output]]:
    table, outputs = LogTable(scope), []
    for output in query.outputs:
        outputs += [Output(Name(n)) for n in scope.catalog.logs.names] if output.expression == Name("*") else [output]
    spelled = {Name(name): table.resolve(name) for term in (*outputs, *query.order_by) for name in term.names()}
    units: dict[Node, str] = {name: table.unit(own) for name, own in spelled.items()}
    listing = _Listing(spelled | {Name(ROW): ROW}, units, query.order_by, query.limit)
    if query.limit is None or query.limit > setting("result-rows"):
        sizes = (chunk.size for chunk in scope.catalog.logs.chunks)
        if sum(sizes) > setting("result-rows") and sum(table.map(set(), len)) > setting("result-rows"):
            raise too_many_rows()
    pieces = table.map(set(spelled.values()), listing.of)
    columns: dict[Node, Array] = {
        name: join_keys([piece[name] for piece in pieces]) if pieces else np.empty(0, np.int64)
        for name in listing.columns
    }
    return Joined(len(columns[Name(ROW)]), columns, units), outputs


@dataclass(frozen=True)
class _Listing:
    """With a limit, each chunk gives only its own first rows."""

    columns: dict[Name, str]
    units: dict[Node, str]
    order_by: tuple[Order, ...]
    limit: int | None

    def of(self, lines: ChunkLines) -> dict[Node, Array]:
        lines.once_for(list(self.columns.values()))
        if self.limit is not None and len(lines) > self.limit:
            names = {Name(name) for order in self.order_by for name in order.names()}
            table = Joined(len(lines), {name: lines.values(self.columns[name]) for name in names}, self.units)
            criteria = [key for one in self.order_by for key in sort_key(table.values(one.expression), one.descending)]
            lines.keep(np.lexsort([lines.values(ROW), *criteria[::-1]])[: self.limit])
        return {name: lines.values(own) for name, own in self.columns.items()}
