"""Questions FROM logs: one row for each entry. Each chunk is a task, so the messages are never all in memory."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd

from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import NONE
from hpcperf.model.site import TOPOLOGY_KEYS
from hpcperf.model.times import Clock
from hpcperf.model.units import answer_unit
from hpcperf.parallel import run_all
from hpcperf.query.conditions import TIME, truth
from hpcperf.query.grouped import MOMENT
from hpcperf.query.log_rows import ChunkLines, JobJoin, LogScan
from hpcperf.query.partials import Partial
from hpcperf.query.points import ROW
from hpcperf.query.record_tables import RecordTable, RowValue
from hpcperf.query.reduction import Reduction
from hpcperf.query.rows import Rows
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Node
from hpcperf.query.values import Bounds
from hpcperf.query.work import Work, execute
from hpcperf.store.logs import LogChunk
from hpcperf.store.tables import ChunkReader

T = TypeVar("T")
Opener = Callable[[], ChunkLines]
NO_LOGS = "The store holds no logs. Import some with: hpcperf ingest STORE PATH... --format log"


class LogTable(RecordTable):
    def __init__(self, scope: Scope) -> None:
        catalog, logs = scope.catalog, scope.catalog.logs
        if not logs.parts:
            raise HpcperfError(NO_LOGS)
        jobs = catalog.jobs
        self._logs = logs
        self._of_jobs = [name for name in jobs.names if name not in logs.names or name in ("job", "user")]
        names = list(dict.fromkeys([*logs.names, *TOPOLOGY_KEYS, *self._of_jobs]))
        super().__init__(scope, "logs", names, logs.texts | {*TOPOLOGY_KEYS, *(jobs.texts & set(self._of_jobs))})
        for part in logs.parts:
            scope.uses(part)
        for caveat in logs.caveats:
            scope.note(caveat)

    def unit(self, name: str) -> str:
        if name == "time" or (name in ("submit", "start", "end") and name in self._of_jobs):
            return MOMENT
        metrics = self._scope.catalog.jobs.metrics if name in self._of_jobs else self._logs.metrics
        return answer_unit(metrics[name].unit) if name in metrics else ""

    def _job_join(self, names: set[str]) -> JobJoin | None:
        scope, jobs = self._scope, self._scope.catalog.jobs
        if not (joined := names & set(self._of_jobs)):
            return None
        scope.note("A line is of the job that it names, or else of each job that was on its node at its time.")
        rows = None
        if "job" in self._logs.names:
            rows = pd.Series(np.arange(len(jobs)), jobs.labels("job")[jobs.values("job")])
            rows = rows[~rows.index.duplicated(keep="last")]
        return JobJoin(scope.catalog.allocations, scope.job_columns(joined), rows)

    def _may_pass(self, chunk: LogChunk, where: Node | None, origin: int) -> bool:
        def lookup(node: Node) -> Bounds | None:
            return Bounds(np.array([chunk.first]), np.array([chunk.last])) if node == TIME else None

        return not chunk.part.is_timed or bool(np.all(truth(where, lookup, origin) > 0))

    def openers(self, names: set[str], reduction: Reduction | None = None) -> list[tuple[LogChunk, Opener]]:
        """The chunks that WHERE does not rule out by their times."""
        scope, logs = self._scope, self._logs
        reduction = reduction or Reduction((), scope.where)
        names = {self.resolve(name) for name in (names | reduction.names) - {ROW}}
        where = reduction.where and self._resolved(reduction.where)
        if reduction.step or (where and "time" in where.names()):
            if logs.clock == Clock.ORDER:
                raise HpcperfError("These logs have no time. Import them with a --pattern that has the group `time`.")
            if not scope.accepts_clock(logs.clock, "the log", reduction):
                raise HpcperfError(scope.refusals.pop())
        if "time" in names:
            scope.wall_clocks.add(logs.clock == Clock.UTC)
        places = {
            key: {node: scope.catalog.place_of(node).get(key, NONE) for node in logs.nodes}
            for key in names & set(TOPOLOGY_KEYS) - set(logs.names)
        }
        scan = LogScan(
            where,
            logs.extent[0] if logs.extent and logs.clock == Clock.UTC else 0,
            logs.clock == Clock.UTC,
            self.texts,
            logs.templates.texts if "template" in names else None,
            places,
            self._job_join(names),
        )
        return [
            (chunk, partial(ChunkLines, scan, chunk, logs.template_ids(chunk) if "template" in names else None))
            for chunk in logs.chunks
            if self._may_pass(chunk, where, scan.origin)
        ]

    def map(self, names: set[str], function: Callable[[ChunkLines], T]) -> list[T]:
        """What a function makes of each chunk's lines that pass WHERE. `names` are the columns that it may read."""
        return run_all("logs", [partial(_applied, function, opener) for _, opener in self.openers(names)])

    def reduce(self, title: str, reduction: Reduction, value: RowValue | None) -> Partial:
        openers = self.openers(value.formula.names() if value else set(), reduction)
        keys = tuple(map(self.resolve, reduction.keys))
        # Lines are dearer than other rows, so each chunk is a task.
        pieces = [Work(4 * chunk.size, partial(_scan, chunk, opener, keys, value)) for chunk, opener in openers]
        return execute(self._scope, title, pieces, replace(reduction, keys=keys, where=None))


def _applied(function: Callable[[ChunkLines], T], opener: Opener) -> T:
    return function(opener())


def _scan(
    chunk: LogChunk, opener: Opener, keys: tuple[str, ...], value: RowValue | None, reader: ChunkReader
) -> Iterator[Rows]:
    reader.chunks_read.add((chunk.part.table.folder, chunk.index))
    lines = opener()
    lines.once_for(list(keys))
    yield lines.as_rows(set(keys), value.of(lines.column) if value else None)
