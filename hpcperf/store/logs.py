"""Log lines: the rows of all imports, read a chunk at a time, with each line once."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from hpcperf.kernels.templates import Templates, group_templates
from hpcperf.model.logs import DIGEST, MASKED, STANDARD
from hpcperf.model.metrics import Metric
from hpcperf.model.shapes import MISSING, NONE, Array
from hpcperf.model.times import Clock
from hpcperf.model.units import answer_unit, conversion
from hpcperf.parallel import run_all
from hpcperf.store.labels import labels_at, read_labels
from hpcperf.store.nodes import NodeNames
from hpcperf.store.runs import StoredPart
from hpcperf.store.series import Series, convert
from hpcperf.store.tables import Table

#: A line's place among all lines is its file's number, shifted by this, plus its line number.
_LINE_BITS = 40


@dataclass(frozen=True, eq=False)
class LogPart:
    """What a task needs to read a part. The two mappings end with the entry for code -1."""

    table: Table
    source: str
    file: int
    is_timed: bool
    #: The store's spelling of each node label.
    nodes: Array
    #: The parts of later imports that may hold some of its lines too.
    later: tuple["LogPart", ...] = ()

    @property
    def first(self) -> int:
        return int(self.table.first.min())

    @property
    def last(self) -> int:
        return int(self.table.last.max())

    def identities(self, chunk: int) -> Array:
        """Equal for a line that two imports hold. The node counts, since --node may be all that tells two apart."""
        nodes = pd.util.hash_array(self.nodes).view(np.int64)
        return np.asarray(self.table.read(DIGEST, chunk) ^ nodes[self.table.read("node", chunk)])


@dataclass(frozen=True)
class LogChunk:
    """Methods take the `rows` to read, as indices into the chunk."""

    part: LogPart
    index: int

    @property
    def first(self) -> int:
        return int(self.part.table.first[self.index])

    @property
    def last(self) -> int:
        return int(self.part.table.last[self.index])

    @property
    def size(self) -> int:
        return int(self.part.table.stop[self.index] - self.part.table.start[self.index])

    def rows(self) -> Array:
        """Those that no later import holds."""
        later = [
            other.identities(chunk)
            for other in self.part.later
            for chunk in np.flatnonzero((other.table.first <= self.last) & (other.table.last >= self.first)).tolist()
        ]
        if not later:
            return np.arange(self.size)
        return np.flatnonzero(~pd.Index(self.part.identities(self.index)).isin(np.concatenate(later)))

    def stored(self, name: str, rows: Array) -> Array:
        return np.take(self.part.table.read(name, self.index), rows)

    def times(self, rows: Array) -> Array:
        return self.stored("time", rows) if self.part.is_timed else np.full(len(rows), MISSING)

    def places(self, rows: Array) -> Array:
        """Numbers that put all lines in order: by file, the oldest first, and then by line."""
        return np.asarray((self.part.file << _LINE_BITS) + self.stored("line", rows))

    def messages(self, rows: Array) -> Any:
        """As an Arrow array."""
        table = self.part.table
        return labels_at(table.folder, table.columns["message"], self.stored("message", rows))

    def numbers(self, name: str, rows: Array) -> Array:
        info = self.part.table.columns.get(name)
        values = self.stored(name, rows) if info else np.full(len(rows), MISSING)
        if info and info.metric and (change := conversion(info.metric.unit, answer_unit(info.metric.unit))) != (1, 0):
            return convert(np.where(values == MISSING, np.nan, values), *change)
        return values

    def texts(self, name: str, rows: Array) -> tuple[Array, Array]:
        """Codes, and their texts."""
        table = self.part.table
        if name == "message":
            coded = self.messages(rows).dictionary_encode()
            return coded.indices.to_numpy(), coded.dictionary.to_numpy(zero_copy_only=False)
        if name not in table.columns:
            return np.zeros(len(rows), np.int32), np.array([self.part.source if name == "source" else NONE], object)
        if name == "node":
            return self.stored(name, rows), self.part.nodes
        info, stored = table.columns[name], self.stored(name, rows)
        if not info.is_text:  # numbers in one file and words in another
            codes, distinct = pd.factorize(pd.Series(stored).mask(stored == MISSING).convert_dtypes())
            return codes, np.array([*map(str, distinct), NONE], object)
        labels = read_labels(table.folder, info)
        codes, used = pd.factorize(stored)
        return codes, labels.take(used % len(labels)).to_numpy(zero_copy_only=False)


def _masked_labels(table: Table) -> Any:
    return read_labels(table.folder, table.columns[MASKED])[:-1]


class Logs:
    def __init__(self, parts: list[StoredPart], names: NodeNames, job_nodes: Callable[[], list[str]]) -> None:
        self.parts = [part for part in parts if "logs" in part.info.tables]
        self._known_names, self._job_nodes = names, job_nodes
        columns = [entry for part in self.parts for entry in part.info.tables["logs"].columns.items()]
        self.names = list(dict.fromkeys([*STANDARD, *(n for n, _ in columns if n not in (MASKED, DIGEST)), "source"]))
        self.texts = {"template", "source", *(name for name, info in columns if info.is_text)}
        self.metrics: dict[str, Metric] = {name: info.metric for name, info in columns if info.metric}
        #: The series that have been made of each template's counts; under None, of all lines.
        self.counts: dict[int | None, list[Series]] = {}
        #: The best clock that any log has. The lines of a log on another have no time.
        self.clock = next((clock for clock in Clock if any(part.info.clock == clock for part in self.parts)), Clock.UTC)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_job_nodes": partial(list, self._job_nodes() if self.parts else [])}

    @cached_property
    def spelling(self) -> NodeNames:
        """A node is spelled as its readings spell it, or else as its jobs do."""
        logged = sorted({label for part in self.parts for label in part.tables["logs"].labels("node")[:-1]})
        return NodeNames([*self._known_names.all(), *self._job_nodes(), *logged])

    @cached_property
    def _readable(self) -> list[LogPart]:
        starts: dict[tuple[str, int], tuple[int, str]] = {}
        for part in self.parts:
            start = int(part.tables["logs"].first.min()), part.source.path
            starts[part.source_id] = min(start, starts.get(part.source_id, start))
        files = {source: number for number, source in enumerate(sorted(starts, key=starts.__getitem__))}
        found: list[LogPart] = []
        by_node: dict[str, list[tuple[str, LogPart]]] = {}
        has_several_imports = len({part.segment.name for part in self.parts}) > 1
        for part in reversed(self.parts):
            table = part.tables["logs"]
            nodes = np.array([*map(self.spelling.canonical, table.labels("node")[:-1]), NONE], object)
            held = (nodes[:-1].tolist() or [NONE]) if has_several_imports else []
            first, last = table.first.min(), table.last.max()
            others = {other: None for node in held for of, other in by_node.get(node, ()) if of != part.segment.name}
            later = tuple(other for other in others if other.first <= last and other.last >= first)
            is_timed = part.info.clock == self.clock != Clock.ORDER
            found.append(LogPart(table, part.source.name, files[part.source_id], is_timed, nodes, later))
            for node in held:
                by_node.setdefault(node, []).append((part.segment.name, found[-1]))
        return found[::-1]

    @cached_property
    def chunks(self) -> list[LogChunk]:
        return [LogChunk(part, index) for part in self._readable for index in range(part.table.chunk_count)]

    @cached_property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(node for part in self._readable for node in part.nodes[:-1]))

    @cached_property
    def extent(self) -> tuple[int, int] | None:
        timed = [part for part in self._readable if part.is_timed]
        return (min(part.first for part in timed), max(part.last for part in timed)) if timed else None

    @property
    def caveats(self) -> list[str]:
        notes = []
        if any(part.later for part in self._readable):
            notes.append("A line that a later import holds too, with the same time and node, counts once.")
        if untimed := Counter(part.source for part in self._readable if not part.is_timed):
            notes.append(f"The lines of {min(untimed)} have no time here. A log with no wall clock needs --start TIME.")
        return notes

    @cached_property
    def _grouped(self) -> tuple[Templates, dict[LogPart, Array]]:
        labels = run_all("templates", [partial(_masked_labels, part.table) for part in self._readable])
        templates, of_labels = group_templates(pa.chunked_array(labels, pa.large_string()))
        pieces = np.split(of_labels, np.cumsum([len(own) for own in labels])[:-1])
        return templates, dict(zip(self._readable, pieces, strict=True))

    @property
    def templates(self) -> Templates:
        return self._grouped[0]

    def template_ids(self, chunk: LogChunk) -> Array:
        """The template of each code of a chunk's column `masked`."""
        return self._grouped[1][chunk.part]
