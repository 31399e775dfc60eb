"""The lines of one chunk that pass WHERE, with their columns and their jobs. This runs inside tasks."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from hpcperf.kernels.groups import expand_ranges
from hpcperf.model.logs import MASKED
from hpcperf.model.shapes import IDLE, MISSING, NONE, UNATTRIBUTED, Array
from hpcperf.query.conditions import truth
from hpcperf.query.points import ROW
from hpcperf.query.rows import Rows
from hpcperf.query.syntax import Literal, Name, Node, Test
from hpcperf.query.values import Coded, Column, decode, group_keys
from hpcperf.store.allocations import Allocations
from hpcperf.store.logs import LogChunk

MESSAGE = Name("message")
_NO_JOB = -1


@dataclass(frozen=True)
class JobJoin:
    """A line is of the job that it names, or else of each job that held its node at its time."""

    allocations: Allocations
    columns: dict[str, Column]
    #: The latest row of each id, if some log names jobs.
    rows_by_id: "pd.Series[int] | None"

    def pairs(self, chunk: LogChunk, rows: Array) -> tuple[Array, Array]:
        """Lines, as indices into `rows`, each with a job."""
        jobs, is_named = np.full(len(rows), _NO_JOB), np.zeros(len(rows), bool)
        if self.rows_by_id is not None and "job" in chunk.part.table.columns:
            codes, ids = chunk.texts("job", rows)
            jobs, is_named = self.rows_by_id.reindex(ids, fill_value=_NO_JOB).to_numpy()[codes], (ids != NONE)[codes]
        times, (codes, nodes) = chunk.times(rows), chunk.texts("node", rows)
        order = np.flatnonzero(~is_named)
        order = order[np.argsort(codes[order], kind="stable")]  # so that each node's lines stay in order of time
        lines, owners = [], []
        for own in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(order) else ():
            held = self.allocations.on([nodes[codes[own[0]]]])
            first = np.searchsorted(times[own], held.start)
            job, line = expand_ranges(first, np.searchsorted(times[own], held.end) - first)
            lines.append(own[line])
            owners.append(held.job[job])
        is_alone = np.ones(len(rows), bool)
        for own in lines:
            is_alone[own] = False
        return np.concatenate([*lines, np.flatnonzero(is_alone)]), np.concatenate([*owners, jobs[is_alone]])

    def column(self, name: str, jobs: Array) -> Column:
        column = self.columns[name]
        if isinstance(column, Coded):
            codes, used = pd.factorize(column.codes[jobs])
            return Coded(np.where(jobs == _NO_JOB, -1, codes), np.append(column.values[used], IDLE))
        return np.where(jobs == _NO_JOB, np.nan if column.dtype.kind == "f" else UNATTRIBUTED[IDLE], column[jobs])


@dataclass(frozen=True)
class LogScan:
    """What is the same for every chunk of a question."""

    where: Node | None
    origin: int
    on_wall_clock: bool
    texts: set[str]
    templates: Array | None = None
    #: For `rack` and the like, the value of each node.
    places: dict[str, dict[str, str]] = field(default_factory=dict)
    jobs: JobJoin | None = None


class ChunkLines:
    def __init__(self, scan: LogScan, chunk: LogChunk, template_ids: Array | None) -> None:
        self._scan, self._chunk, self._template_ids = scan, chunk, template_ids
        self._rows = chunk.rows()
        self._jobs = np.full(len(self._rows), _NO_JOB)
        if scan.jobs and scan.on_wall_clock:
            lines, self._jobs = scan.jobs.pairs(chunk, self._rows)
            self._rows = self._rows[lines]
        if scan.where:
            self.keep(np.flatnonzero(np.broadcast_to(truth(scan.where, self._lookup, scan.origin), len(self)) == 1))

    def __len__(self) -> int:
        return len(self._rows)

    def keep(self, rows: Array) -> None:
        self._rows, self._jobs = self._rows[rows], self._jobs[rows]

    def once_for(self, keys: list[str]) -> None:
        """A line on a shared node is of several jobs, and still counts once in a group that has them both."""
        if self._scan.jobs:
            of_jobs = [decode(self.column(key)) for key in keys if key in self._scan.jobs.columns]
            self.keep(group_keys([self._rows, *of_jobs], len(self))[1])

    def _lookup(self, node: Node) -> Column | None:
        if isinstance(node, Test) and node.subject == MESSAGE and node.operator == "LIKE":
            pattern = node.operands[0]
            # Arrow reads a backslash otherwise than the query language does.
            if isinstance(pattern, Literal) and "\\" not in str(pattern.value):
                return np.asarray(pc.match_like(self.messages(), str(pattern.value)), float)
        return self.column(node.text) if isinstance(node, Name) else None

    def column(self, name: str) -> Column:
        scan, chunk, rows = self._scan, self._chunk, self._rows
        if name == ROW:
            return chunk.places(rows)
        if name == "time":
            return chunk.times(rows)
        if name == "template":
            assert self._template_ids is not None and scan.templates is not None
            return Coded(self._template_ids[chunk.stored(MASKED, rows)], scan.templates)
        if name in scan.places:
            codes, nodes = chunk.texts("node", rows)
            return Coded(codes, np.array([scan.places[name].get(node, NONE) for node in nodes], object))
        if scan.jobs and name in scan.jobs.columns:
            return self._of_jobs(name, scan.jobs.column(name, self._jobs))
        return Coded(*chunk.texts(name, rows)) if name in scan.texts else chunk.numbers(name, rows)

    def _of_jobs(self, name: str, joined: Column) -> Column:
        """What a line says itself goes before what the job log says."""
        if name not in self._chunk.part.table.columns or not isinstance(joined, Coded):
            return joined
        codes, texts = self._chunk.texts(name, self._rows)
        codes = np.where((texts != NONE)[codes], codes % len(texts), len(texts) + joined.codes % len(joined.values))
        return Coded(codes, np.concatenate([texts, joined.values]))

    def as_rows(self, names: set[str], value: Array | None = None) -> Rows:
        columns = {name: self.column(name) for name in names}
        rows = Rows(len(self), columns, origin=self._scan.origin, on_wall_clock=self._scan.on_wall_clock, value=value)
        return rows.take(np.flatnonzero(rows.ids("time") != MISSING)) if "time" in names else rows

    def coded(self, name: str) -> Coded:
        column = self.column(name)
        assert isinstance(column, Coded)
        return column

    def messages(self) -> Any:
        """As an Arrow array."""
        return self._chunk.messages(self._rows)

    def values(self, name: str) -> Array:
        return decode(self.column(name))
