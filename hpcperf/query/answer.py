"""Answers a query: binds it, evaluates it, and filters, orders and presents the rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hpcperf.model.errors import HpcperfError
from hpcperf.model.notes import merge_notes
from hpcperf.model.result import Result
from hpcperf.model.shapes import UNATTRIBUTED
from hpcperf.model.site import TOPOLOGY_KEYS
from hpcperf.query.aggregates import Joined, is_of_jobs, join, measure_of
from hpcperf.query.binding import Binder, aggregates_in, is_aggregate
from hpcperf.query.conditions import truth
from hpcperf.query.grouped import MOMENT
from hpcperf.query.listings import RUN, list_rows
from hpcperf.query.points import ROW
from hpcperf.query.presentation import sort_key, to_frame
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Call, Name, Node, Output, Query
from hpcperf.query.values import is_unattributed
from hpcperf.query.vocabulary import RECORD_SHAPES, context_keys
from hpcperf.store.catalog import Catalog


def answer(catalog: Catalog, query: Query, meter: str | None = None, attribution: str = "share") -> Result:
    if not catalog.parts:
        raise HpcperfError(f"{catalog.root} holds no data. Import some with: hpcperf ingest STORE PATH...")
    scope = Scope(catalog, source=query.source, meter=meter, zone=catalog.zone, attribution=attribution)
    bound = Binder(catalog, scope.notes).query(query)
    scope.where = bound.where
    scope.by_metric = any(str(key) in ("metric", "sensor") for key in bound.group_by)
    # Columns keep the names that the question gave them.
    outputs = [
        replace(new, alias=old.title if aggregates_in(old) else new.alias)
        for old, new in zip(query.outputs, bound.outputs, strict=True)
    ]
    if aggregates_in(bound):
        table, keys = _aggregated(scope, bound)
        selected = {output.expression for output in outputs}
        outputs = [Output(key) for key in keys if key not in selected] + outputs
    else:
        table, outputs = list_rows(scope, replace(bound, outputs=tuple(outputs)))
        keys = (Name(ROW),)
    table = _without_empty_rest(table, keys)
    if bound.having:
        for node in _outside_aggregates(bound.having):
            table.values(node)
        table = table.take(np.flatnonzero(np.broadcast_to(truth(bound.having, table.lookup), table.size) == 1))
    table = _ordered(scope, bound, table, keys)
    if len(scope.wall_clocks) > 1:
        raise HpcperfError(
            "Some of the data has a wall clock and some has none, so their times cannot share a column. Name a run."
        )
    frame, units, key_columns = to_frame(table, outputs, keys, True in scope.wall_clocks)
    if any(table.interval(output.expression) is not None for output in outputs):
        scope.note("The columns that end in _low and _high are the ends of 95 % intervals.")
    if not table.size:
        scope.note("Nothing matches the question.")
    notes = [
        *scope.notes,
        *(f"Left out: {reason}" for reason in scope.refusals),
        *map(str, merge_notes(scope.quality())),
    ]
    return Result(frame, units, list(dict.fromkeys(notes)), key_columns, str(query), "\n".join(scope.plan))


def _outside_aggregates(node: Node) -> list[Node]:
    if is_aggregate(node):
        return []
    return (
        [node]
        if isinstance(node, Name | Call)
        else [n for child in node.children() for n in _outside_aggregates(child)]
    )


def _aggregated(scope: Scope, query: Query) -> tuple[Joined, tuple[Node, ...]]:
    keys, calls = tuple(dict.fromkeys(query.group_by)), aggregates_in(query)
    for term in (*query.outputs, *query.order_by):
        for node in _outside_aggregates(term):
            if node not in keys and not (node == Name("time") and any(isinstance(key, Call) for key in keys)):
                raise HpcperfError(
                    f"{node} is not aggregated. Add it to GROUP BY, or put it in an aggregate such as sum({node})."
                )
    if (
        RUN not in keys
        and len(scope.runs()) > 1
        and scope.source not in RECORD_SHAPES
        and _would_blend_runs(scope, query, calls)
    ):
        table = join(scope, calls, (RUN, *keys))
        runs = set(table.columns[RUN].tolist())
        if len(runs - set(UNATTRIBUTED)) > 1:
            scope.note("Several runs match, so `run` was added to the keys. To combine them, ask for sum(... PER run).")
            return _with_time(table, keys), (RUN, *keys)
        if len(runs) == 1:
            return _with_time(table, keys), keys
    return _with_time(join(scope, calls, keys), keys), keys


def _without_empty_rest(table: Joined, keys: tuple[Node, ...]) -> Joined:
    """A row for what is unattributed says nothing if there is none of it."""
    values = [column for node, column in table.columns.items() if is_aggregate(node)]
    if not keys or not values:
        return table
    is_rest = np.any([is_unattributed(table.columns[key]) for key in keys], axis=0)
    is_zero = np.array([column == 0 for column in values])
    is_empty = is_rest & is_zero.any(axis=0) & (is_zero | [pd.isna(column) for column in values]).all(axis=0)
    return table.take(np.flatnonzero(~is_empty)) if 0 < is_empty.sum() < table.size else table


def _with_time(table: Joined, keys: tuple[Node, ...]) -> Joined:
    """Let `time` stand for the key time(...)."""
    for key in (key for key in keys if isinstance(key, Call)):
        table.columns[Name("time")], table.units[Name("time")] = table.columns[key], MOMENT
    return table


def _would_blend_runs(scope: Scope, query: Query, calls: list[Call]) -> bool:
    places = {"node", "device", *TOPOLOGY_KEYS}
    of_contexts = {key for run in scope.runs() for key in context_keys(run)} - places
    names = {name for node in (*query.group_by, query.where) if node for name in node.names()}

    def blends(call: Call, named: set[str]) -> bool:
        if RUN in call.per:
            return False
        if call.per:
            return any(
                blends(inner, named | {n for key in call.per for n in key.names()})
                for inner in aggregates_in(call.arguments[0])
            )
        if call.distinct:
            key = str(call.arguments[0])
            if key in places and any(one.node and not one.run for one in scope.catalog.series):
                return bool(named & of_contexts)  # the machine's places are not those of its traced runs
            return call.arguments[0] != RUN and key not in scope.catalog.jobs.names
        if "pue" in map(str.casefold, call.arguments[0].names()):
            return bool(named & of_contexts)
        if is_of_jobs(scope, call.arguments[0], named):
            return False
        measures = [measure_of(scope, Name(name)) for name in call.arguments[0].names()]
        return any(
            m.tables or named & of_contexts or (m.series and all(series.run for series in m.series)) for m in measures
        )

    return any(blends(call, names) for call in calls)


def _ordered(scope: Scope, query: Query, table: Joined, keys: tuple[Node, ...]) -> Joined:
    """Rows go by key unless ordered otherwise. What is unattributed comes last, and is no part of a ranking."""
    unattributed = np.zeros(table.size, bool)
    if query.order_by and aggregates_in(query.order_by[0]):
        for key in keys:
            absent = is_unattributed(table.columns[key])
            unattributed |= absent & ~absent.all()  # a key that nothing has, such as an unknown node, hides no row
        if query.limit is not None and unattributed.any():
            scope.note("The ranking leaves out the rows for what is unattributed: (idle), (untraced) and (none).")
            table, unattributed = table.take(np.flatnonzero(~unattributed)), unattributed[~unattributed]
    criteria = [unattributed]
    for order in query.order_by:
        criteria += sort_key(table.values(order.expression), order.descending)
    for key in keys:
        criteria += sort_key(table.columns[key], False)
    return table.take(np.lexsort(criteria[::-1])[: query.limit])
