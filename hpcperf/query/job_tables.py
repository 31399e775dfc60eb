"""Questions FROM jobs and FROM steps: one row for each record, with the energy that meters give it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.jobs import MOMENTS
from hpcperf.model.shapes import MISSING, NONE, Array, as_floats
from hpcperf.model.site import TOPOLOGY_KEYS
from hpcperf.model.times import SECOND
from hpcperf.model.units import answer_unit
from hpcperf.query import facility
from hpcperf.query.conditions import evaluate, truth
from hpcperf.query.grouped import MOMENT, STATISTICS, Grouped, empty, finish
from hpcperf.query.partials import Partial
from hpcperf.query.points import ROW
from hpcperf.query.reduction import Reduction
from hpcperf.query.rows import JOB, Rows
from hpcperf.query.scope import Scope
from hpcperf.query.series_aggregates import aggregate_series
from hpcperf.query.syntax import Arithmetic, Call, Name, Node, conjunction, conjuncts
from hpcperf.query.values import Coded, Column, as_numbers, decode, group_keys, is_unattributed
from hpcperf.query.vocabulary import ATTRIBUTED, HOURS, find_measure, record_columns
from hpcperf.query.work import Work, execute
from hpcperf.store.records import Records
from hpcperf.store.tables import ChunkReader

#: A job can be on several values of these keys.
PLACE_KEYS = ("node", *TOPOLOGY_KEYS)


class JobTable:
    def __init__(self, scope: Scope) -> None:
        catalog = scope.catalog
        self._scope = scope
        self._records: Records = catalog.steps if scope.source == "steps" else catalog.jobs
        if not self._records.parts:
            raise HpcperfError(
                f"The store holds no {self._records.shape}. Import a scheduler's log, such as sacct's output."
            )
        self.names = record_columns(self._records)
        for part in self._records.parts:
            scope.uses(part)
        if repeats := self._records.repeats:
            scope.note(
                f"{repeats:,} rows repeat {self._records.shape} that the log already holds; the latest row of each "
                "counts."
            )

    def resolve(self, name: str) -> str:
        matches = [known for known in (*self.names, "time") if known.casefold() == name.casefold()]
        if not matches:
            raise HpcperfError(f"{self._records.shape} has no column {name!r}. {nearest(name, self.names)}")
        return name if name in matches else matches[0]

    def unit(self, name: str) -> str:
        if name in (*MOMENTS, "time"):
            return MOMENT
        if name in ATTRIBUTED or name in HOURS:
            return f"{name.removesuffix('_hours')}*h" if name in HOURS else facility.unit_of(self._scope, name)
        return answer_unit(self._records.metrics[name].unit) if name in self._records.metrics else ""

    def column(self, name: str) -> Column:
        records = self._records
        if name == ROW:
            return np.arange(len(records))
        if name == "time":
            self._scope.note(f"In {records.shape}, `time` is the start, and a row counts whole at that time.")
            return records.values("start")
        if name in HOURS:
            return np.asarray(as_floats(records.values(HOURS[name])) * as_floats(records.values("elapsed")) / 3600)
        if name in ATTRIBUTED:
            return self._attributed(name)
        values = records.values(name)
        return Coded(values, records.labels(name)) if name in records.texts else values

    def _attributed(self, name: str) -> Array:
        scope, records = self._scope, self._records
        if records.shape == "steps":
            scope.note(
                "A step's energy is the scheduler's ConsumedEnergy. Steps overlap, so their sum is not their job's."
            )
            return as_floats(records.values("consumed_energy"))
        if name == "energy" and not any(one.metric.quantity in ("power", "energy") for one in scope.catalog.series):
            scope.note("There is no meter, so energy is the scheduler's ConsumedEnergy, where it gives any.")
            return as_floats(records.values("consumed_energy"))
        # Conditions on the log's own columns spare the other jobs' readings. They change no job's share.
        terms = [term for term in conjuncts(scope.where) if term.names() <= set(records.names)]
        inner = replace(scope, where=conjunction(terms), source=None, wall_clocks=set())
        energy = aggregate_series(
            inner, Call("sum", (Name(name),)), find_measure(inner, name), Reduction((JOB,), inner.where)
        )
        values, of_jobs = np.full(len(records), np.nan), ~is_unattributed(energy.keys[0])
        values[energy.keys[0][of_jobs].astype(np.int64)] = energy.values[of_jobs]
        return values

    def _places(self, reduction: Reduction) -> list[str]:
        return [key for key in PLACE_KEYS if key in reduction.names and self._records.shape == "jobs"]

    def _by_place(self, rows: Rows, reduction: Reduction) -> Rows:
        """One row for each job in each group of places in which it had a node that passes WHERE."""
        catalog, keys = self._scope.catalog, self._places(reduction)
        job, node = catalog.allocations.memberships()
        rows = rows.take(job)
        for key in keys:
            names = [
                name if key == "node" else catalog.place_of(name).get(key, NONE) for name in catalog.allocations.nodes
            ]
            rows.columns[key] = Coded(node, np.array(names, object))
        holds = truth(reduction.where, lambda n: rows.columns.get(n.text) if isinstance(n, Name) else None, rows.origin)
        rows = rows.take(np.flatnonzero(np.broadcast_to(holds, rows.size) == 1))
        self._scope.note(f"A job counts whole for each {' and '.join(keys)} that it had a part of.")
        places = [decode(rows.columns[key]) for key in keys if key in reduction.keys]
        return rows.take(group_keys([rows.ids(ROW), *places], rows.size)[1])

    def reduce(self, title: str, reduction: Reduction, value: Array | None) -> Partial:
        columns = {
            name: self.column(name if name == ROW else self.resolve(name))
            for name in reduction.names - set(self._places(reduction))
        }
        starts = self._records.values("start")
        origin = int(starts[starts != MISSING].min(initial=2**62))
        rows = Rows(len(self._records), columns, origin=origin, on_wall_clock=True, value=value)
        self._scope.wall_clocks.add(True)
        if self._places(reduction):
            rows.columns[ROW] = np.arange(rows.size)
            rows = self._by_place(rows, reduction)
        if reduction.step:
            rows = rows.take(np.flatnonzero(rows.ids("time") != MISSING))
        return execute(self._scope, title, [Work(rows.size, partial(_scan, rows))], reduction)


def _scan(rows: Rows, reader: ChunkReader) -> Iterator[Rows]:
    yield rows


def aggregate_jobs(scope: Scope, call: Call, reduction: Reduction) -> Grouped:
    table, formula, function = JobTable(scope), call.arguments[0], call.function
    if function not in ("sum", "mean", "min", "max", "std", "count", "percentile"):
        raise HpcperfError(f"{call}: {scope.source} are rows, and take sum, mean, min, max, std, count or percentile.")
    value, unit = _values(table, call, formula)
    if function == "sum" and reduction.names & set(PLACE_KEYS) and formula.names() & set(ATTRIBUTED):
        raise HpcperfError(f"{call} FROM jobs is of whole jobs. For their part on a node or in a rack, leave out FROM.")
    reduction = replace(reduction, statistics=frozenset(STATISTICS.get(function, ())))
    result = table.reduce(f"{call} over {scope.source}", reduction, value)
    counts = function == "count"
    unit = "count" if counts else unit
    grouped = (
        Grouped(result.keys, finish(call, result), unit, counts)
        if len(result)
        else empty(len(reduction.keys), unit, counts)
    )
    if value is None or counts:
        return grouped
    # Groups whose rows all lack the value are still groups.
    everything = table.reduce(f"the groups of {call}", replace(reduction, statistics=frozenset()), None)
    if len(everything) and (
        lacking := everything.statistics["count"].sum() - (result.statistics["count"].sum() if len(result) else 0)
    ):
        scope.note(
            f"{lacking:,} of {everything.statistics['count'].sum():,} {scope.source} have no {formula}, and are left "
            f"out of {call}."
        )
        grouped.also = everything.keys
    return grouped


def _values(table: JobTable, call: Call, formula: Node) -> tuple[Array | None, str]:
    if formula == Name("*") and call.function == "count":
        return None, ""
    if not formula.names():
        raise HpcperfError(f"{call} names no column. There are: {listing(table.names, 16)}.")
    if not isinstance(formula, Name):

        def lookup(node: Node) -> Column | None:
            if not isinstance(node, Name):
                return None
            column = as_numbers(table.column(name := table.resolve(node.text)))
            return column / SECOND if table.unit(name) == MOMENT else column

        is_span = (
            isinstance(formula, Arithmetic)
            and formula.operator == "-"
            and set(map(str, formula.children())) <= set(MOMENTS)
        )
        return evaluate(formula, lookup), "s" * is_span
    name = table.resolve(formula.text)
    column, unit = table.column(name), table.unit(name)
    if unit == MOMENT and call.function not in ("min", "max", "count"):
        raise HpcperfError(f"{call}: {name} is a time, and takes min, max or count.")
    if isinstance(column, Coded):
        if call.function != "count":
            raise HpcperfError(f"{call}: {name} is text. Group by it, or ask for count(DISTINCT {Name(name)}).")
        return np.where(column.values[column.codes] == NONE, MISSING, 1), ""
    return column, unit
