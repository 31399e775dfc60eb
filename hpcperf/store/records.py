"""Jobs and steps: the rows of all imports as one table, with each record once."""

from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from hpcperf.kernels.groups import extreme_rows, group_rows
from hpcperf.kernels.strings import factorize_texts
from hpcperf.model.jobs import ATTEMPT
from hpcperf.model.metrics import Metric
from hpcperf.model.shapes import MISSING, NO_CODE, NONE, Array, concatenate
from hpcperf.model.units import answer_unit, conversion
from hpcperf.store.labels import read_labels
from hpcperf.store.runs import StoredPart
from hpcperf.store.series import convert

_NONE = pa.array([NONE], pa.large_string())


class Records:
    """Columns are read when first asked for. A text column is codes, with its texts in `labels`."""

    def __init__(self, parts: list[StoredPart], shape: Literal["jobs", "steps"]) -> None:
        self.shape = shape
        self.parts = [part for part in parts if shape in part.info.tables and part.info.tables[shape].rows]
        self._tables = [part.tables[shape] for part in self.parts]
        described = [(name, info) for table in self._tables for name, info in table.columns.items() if name != "time"]
        self.names = list(dict.fromkeys(name for name, _ in described))
        self.texts = {name for name, info in described if info.is_text}
        self.metrics: dict[str, Metric] = {name: info.metric for name, info in described if info.metric}
        self._stacked: dict[str, tuple[Array, Any]] = {}
        self._labels: dict[str, Array] = {}

    def __len__(self) -> int:
        return len(self._rows) if self._tables else 0

    @property
    def repeats(self) -> int:
        return sum(table.rows for table in self._tables) - len(self)

    def values(self, name: str) -> Array:
        """A column, in the unit of answers; all missing if no source has it."""
        return np.asarray(self._stack(name)[0][self._rows])

    def sources(self) -> Array:
        """The name of the file that each record came from."""
        names = np.array([part.source.name for part in self.parts], object)
        return np.asarray(np.repeat(names, [table.rows for table in self._tables])[self._rows])

    def labels(self, name: str) -> Array:
        if name not in self._labels:
            self._labels[name] = self.arrow_labels(name).to_numpy(zero_copy_only=False)
        return self._labels[name]

    def arrow_labels(self, name: str) -> Any:
        """The same as an Arrow array, which for millions of ids takes a fifth of the memory."""
        return self._stack(name)[1]

    def text(self, name: str, row: int) -> str:
        codes, labels = self._stack(name)
        return str(labels[int(codes[self._rows[row]])].as_py()) if name in self.texts else NONE

    def forget(self, name: str) -> None:
        """Free a column that will not be needed again."""
        self._stacked.pop(name, None)
        pa.default_memory_pool().release_unused()

    def _stack(self, name: str) -> tuple[Array, Any]:
        if name not in self._stacked:
            self._stacked[name] = self._stack_texts(name) if name in self.texts else (self._stack_numbers(name), _NONE)
        return self._stacked[name]

    def _stack_numbers(self, name: str) -> Array:
        batches = []
        for table in self._tables:
            info = table.columns.get(name)
            values = table.read_all(name) if info else np.full(table.rows, MISSING)
            if (
                info
                and info.metric
                and (change := conversion(info.metric.unit, answer_unit(info.metric.unit))) != (1, 0)
            ):
                values = convert(np.where(values == MISSING, np.nan, values), *change)
            batches.append({name: values})
        return concatenate(batches)[name]

    def _stack_texts(self, name: str) -> tuple[Array, Any]:
        codes: list[Array] = []
        labels, count = [_NONE], 1
        for table in self._tables:
            if name not in table.columns:
                codes.append(np.zeros(table.rows, np.int32))
                continue
            info, own = table.columns[name], table.read_all(name)
            if not info.is_text:  # numbers in one dump and words in another
                own, distinct = pd.factorize(pd.Series(own).mask(own == MISSING).convert_dtypes())
                labels.append(pa.array([*map(str, distinct), NONE], pa.large_string()))
            else:
                labels.append(read_labels(table.folder, info))
            codes.append((own % len(labels[-1]) + count).astype(np.int32))
            count += len(labels[-1])
        # NONE comes first here, and so becomes code -1.
        merged, distinct = factorize_texts(pa.concat_arrays(labels))
        return merged[np.concatenate(codes)] - 1, pa.concat_arrays([distinct[1:], _NONE])

    @cached_property
    def _rows(self) -> Array:
        """The row that counts for each record: a finished one before one that was still running, and then the last.

        A record is told by whichever of cluster, id, step, submit time and attempt its source has. What one dump
        leaves out is taken from another dump's row for the same id and start.
        """
        job = self._stack("job")[0]
        is_repeated = (
            np.bincount(job - job.min())[job - job.min()] > 1 if "job" in self.texts else np.ones(len(job), bool)
        )
        rows = np.flatnonzero(is_repeated)
        if not len(rows):
            return np.arange(len(job), dtype=np.int32)
        job, step, cluster, submit, start, end, attempt = (
            self._stack(name)[0][rows] for name in ("job", "step", "cluster", "submit", "start", "end", ATTEMPT)
        )
        same_id = group_rows([job, step], len(rows))[0]
        cluster = np.where(cluster == NO_CODE, MISSING, cluster.astype(np.int64))
        cluster, submit = (_borrowed(column, same_id, start) for column in (cluster, submit))
        began = np.where(submit == MISSING, _borrowed(start, same_id, start), submit)
        groups, first = group_rows([same_id, cluster, began, attempt], len(rows))
        counts = ~is_repeated
        counts[rows[extreme_rows(groups, (end != MISSING).astype(np.int64), len(first), True)]] = True
        return np.flatnonzero(counts).astype(np.int32)


def _borrowed(column: Array, same_id: Array, start: Array) -> Array:
    """Fill in a column from a row of the same id: one that started at the same time, or else one with no start."""
    if not np.any(column == MISSING) or np.all(column == MISSING):
        return column
    for groups in (group_rows([same_id, start], len(start))[0], same_id):
        donors = extreme_rows(groups, (column != MISSING).astype(np.int64), int(groups.max()) + 1, True)[groups]
        agrees = (start == start[donors]) | (start == MISSING) | (start[donors] == MISSING)
        column = np.where((column == MISSING) & agrees, column[donors], column)
    return column
