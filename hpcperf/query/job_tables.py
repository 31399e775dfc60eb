"""Questions FROM jobs and FROM steps: one row for each record, with the energy that meters give it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from hpcperf.model.errors import HpcperfError
from hpcperf.model.jobs import MOMENTS
from hpcperf.model.shapes import MISSING, NONE, Array, as_floats
from hpcperf.model.site import TOPOLOGY_KEYS
from hpcperf.model.units import answer_unit
from hpcperf.query import facility
from hpcperf.query.conditions import truth
from hpcperf.query.grouped import MOMENT, Grouped
from hpcperf.query.log_tables import LogTable
from hpcperf.query.partials import Partial
from hpcperf.query.points import ROW
from hpcperf.query.record_tables import RecordTable, RowValue
from hpcperf.query.reduction import Reduction
from hpcperf.query.rows import JOB, Rows
from hpcperf.query.scope import Scope
from hpcperf.query.series_aggregates import aggregate_series
from hpcperf.query.syntax import Call, Name, conjunction, conjuncts
from hpcperf.query.values import Coded, Column, decode, group_keys, is_unattributed
from hpcperf.query.vocabulary import ATTRIBUTED, HOURS, find_measure, record_columns
from hpcperf.query.work import Work, execute
from hpcperf.store.records import Records
from hpcperf.store.tables import ChunkReader

#: A job can be on several values of these keys.
PLACE_KEYS = ("node", *TOPOLOGY_KEYS)


class JobTable(RecordTable):
    def __init__(self, scope: Scope) -> None:
        catalog = scope.catalog
        self._records: Records = catalog.steps if scope.source == "steps" else catalog.jobs
        if not self._records.parts:
            raise HpcperfError(
                f"The store holds no {self._records.shape}. Import a scheduler's log, such as sacct's output."
            )
        super().__init__(scope, self._records.shape, record_columns(self._records), self._records.texts)
        for part in self._records.parts:
            scope.uses(part)
        if repeats := self._records.repeats:
            scope.note(
                f"{repeats:,} rows repeat {self._records.shape} that the log already holds; the latest row of each "
                "counts."
            )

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

    def reduce(self, title: str, reduction: Reduction, value: RowValue | None) -> Partial:
        columns = {
            name: self.column(name if name == ROW else self.resolve(name))
            for name in reduction.names - set(self._places(reduction))
        }
        starts = self._records.values("start")
        origin = int(starts[starts != MISSING].min(initial=2**62))
        values = value.of(self.column) if value else None
        rows = Rows(len(self._records), columns, origin=origin, on_wall_clock=True, value=values)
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
    """An aggregate FROM jobs, steps or logs."""
    if scope.source == "logs":
        return LogTable(scope).aggregate(call, reduction)
    table = JobTable(scope)
    if call.function == "sum" and reduction.names & set(PLACE_KEYS) and call.arguments[0].names() & set(ATTRIBUTED):
        raise HpcperfError(f"{call} FROM jobs is of whole jobs. For their part on a node or in a rack, leave out FROM.")
    return table.aggregate(call, reduction)
