"""Jobs and steps: the rows of all imports as one table, with each record once."""

from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from hpcperf.kernels.groups import extreme_rows, group_rows
from hpcperf.model.jobs import ATTEMPT
from hpcperf.model.metrics import Metric
from hpcperf.model.shapes import MISSING, NO_CODE, NONE, Array, concatenate
from hpcperf.model.units import answer_unit, conversion
from hpcperf.store.runs import StoredPart
from hpcperf.store.series import convert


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
        self._stacked: dict[str, tuple[Array, Array]] = {}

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
        return self._stack(name)[1]

    def text(self, name: str, row: int) -> str:
        codes, labels = self._stack(name)
        return str(labels[codes[self._rows[row]]]) if name in self.texts else NONE

    def _stack(self, name: str) -> tuple[Array, Array]:
        if name not in self._stacked:
            self._stacked[name] = (
                self._stack_texts(name) if name in self.texts else (self._stack_numbers(name), np.array([NONE], object))
            )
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

    def _stack_texts(self, name: str) -> tuple[Array, Array]:
        codes: list[Array] = []
        labels: list[Array] = []
        for table in self._tables:
            if name not in table.columns:
                own, texts = np.zeros(table.rows, np.int32), np.array([NONE], object)
            elif table.columns[name].is_text:
                own, texts = table.read_all(name), table.labels(name)
            else:  # numbers in one dump and words in another
                numbers = table.read_all(name)
                own, distinct = pd.factorize(pd.Series(numbers).mask(numbers == MISSING).convert_dtypes())
                texts = np.array([*map(str, distinct), NONE], object)
            codes.append(own % len(texts) + sum(map(len, labels)))
            labels.append(texts)
        joined = np.concatenate(labels)
        merged, distinct = pd.factorize(np.where(joined == NONE, None, joined))  # type: ignore[call-overload]
        return merged.astype(np.int32)[np.concatenate(codes)], np.append(np.asarray(distinct, object), NONE)

    @cached_property
    def _rows(self) -> Array:
        """The row that counts for each record: a finished one before one that was still running, and then the last.

        A record is told by whichever of cluster, id, step, submit time and attempt its source has. What one dump
        leaves out is taken from another dump's row for the same id and start.
        """
        job, step, cluster, submit, start, end = (
            self._stack(n)[0] for n in ("job", "step", "cluster", "submit", "start", "end")
        )
        size = len(job)
        same_id = group_rows([job, step], size)[0]
        cluster = np.where(cluster == NO_CODE, MISSING, cluster.astype(np.int64))
        cluster, submit = (_borrowed(column, same_id, start) for column in (cluster, submit))
        began = np.where(submit == MISSING, _borrowed(start, same_id, start), submit)
        groups, first = group_rows([same_id, cluster, began, self._stack(ATTEMPT)[0]], size)
        return np.sort(extreme_rows(groups, (end != MISSING).astype(np.int64), len(first), True))


def _borrowed(column: Array, same_id: Array, start: Array) -> Array:
    """Fill in a column from a row of the same id: one that started at the same time, or else one with no start."""
    if not np.any(column == MISSING) or np.all(column == MISSING):
        return column
    for groups in (group_rows([same_id, start], len(start))[0], same_id):
        donors = extreme_rows(groups, (column != MISSING).astype(np.int64), int(groups.max()) + 1, True)[groups]
        agrees = (start == start[donors]) | (start == MISSING) | (start[donors] == MISSING)
        column = np.where((column == MISSING) & agrees, column[donors], column)
    return column
