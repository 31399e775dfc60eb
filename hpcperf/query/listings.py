"""Queries with no aggregate, which list the rows of a table."""

import numpy as np

from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import Array
from hpcperf.model.units import answer_unit
from hpcperf.query.aggregates import Joined, measure_of, reduction_for
from hpcperf.query.grouped import MOMENT
from hpcperf.query.job_tables import JobTable
from hpcperf.query.points import ROW, plan_points
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Name, Node, Output, Query
from hpcperf.query.table_aggregates import tables_in_scope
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
