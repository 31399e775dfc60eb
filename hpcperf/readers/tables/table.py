"""A table of any origin: named columns that can be read in batches, more than once."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import Array
from hpcperf.readers.source import Source
from hpcperf.readers.tables.cells import Cells, are_placeholders, as_text, looks_like_value, tidy

SAMPLE_ROWS = 1000
#: Surveys read rows in batches of this size whatever the settings, so that no setting changes what they find.
SURVEY_ROWS = 1 << 15


class Misfit(NamedTuple):
    """A line that could not be split into the table's columns."""

    line: int
    cause: str


class Batch(NamedTuple):
    columns: list[Cells]
    lines: Array
    misfits: list[Misfit]


class Request(NamedTuple):
    """How to read. Where it is quicker, `repetitive` columns may come dictionary-encoded, and `floats` as such."""

    survey: bool = False
    repetitive: Collection[int] = ()
    floats: Collection[int] = ()


@dataclass
class Table:
    source: Source
    names: list[str]
    read: Callable[[Request], Iterator[Batch]]
    #: Says where a row is, from its number in `Batch.lines`.
    place: Callable[[int], str]
    units: list[str] = field(default_factory=list)  # from a row of units
    header_place: str = ""
    separator: str = ""
    #: Once it is known, samples leave out the rows that hold no time, such as totals.
    time_column: int | None = None

    def __post_init__(self) -> None:
        self.units = self.units or [""] * len(self.names)
        self._late_samples: dict[int, list[str]] | None = None
        self._timed: dict[int | None, Array] = {}
        self._samples: dict[tuple[int, int | None], list[str]] = {}

    def error(self, cause: str, line: int | None = None) -> HpcperfError:
        return self.source.error(cause, self.header_place if line is None else self.place(line))

    def survey(self) -> Iterator[Batch]:
        """The whole table, for a question that its first rows leave open."""
        return self.read(Request(survey=True))

    @cached_property
    def head(self) -> Batch:
        """The first rows, as text."""
        batches: list[Batch] = []
        for batch in self.survey():
            batches.append(batch)
            if sum(len(earlier.lines) for earlier in batches) >= SAMPLE_ROWS:
                break
        columns = [
            pa.concat_arrays([pa.array([], pa.string())] + [as_text(b.columns[column][:SAMPLE_ROWS]) for b in batches])
            for column in range(len(self.names))
        ]
        lines = np.concatenate([np.empty(0, np.int64)] + [batch.lines[:SAMPLE_ROWS] for batch in batches])
        misfits = [misfit for batch in batches for misfit in batch.misfits]
        return Batch([cells[:SAMPLE_ROWS] for cells in columns], lines[:SAMPLE_ROWS], misfits)

    def sample(self, column: int) -> list[str]:
        """A column's first values, however far down they start. Placeholders are not values."""
        if values := self._first_values(column):
            return values
        if self._late_samples is None:
            self._late_samples = self._find_late_values()
        return self._late_samples.get(column, [])

    def _first_values(self, column: int) -> list[str]:
        key = column, self.time_column
        if key not in self._samples:
            texts = self.head.columns[column].filter(self._timed_rows(self.time_column))
            self._samples[key] = self._values(column, texts)
        return self._samples[key]

    def _timed_rows(self, column: int | None) -> Array:
        if column not in self._timed:
            cells = [] if column is None else self.head.columns[column].to_pylist()
            timed = np.array([looks_like_value(cell) for cell in cells], bool)
            self._timed[column] = timed if timed.any() else np.ones(len(self.head.lines), bool)
        return self._timed[column]

    def _values(self, column: int, texts: Cells) -> list[str]:
        name = self.names[column]
        values = map(tidy, texts.filter(~are_placeholders(texts))[:SAMPLE_ROWS].to_pylist())
        return [value for value in values if value != name]

    def _find_late_values(self) -> dict[int, list[str]]:
        # A nameless empty column is what a trailing separator leaves, and is not worth a pass over the file.
        wanted = {column for column, name in enumerate(self.names) if name and not self._first_values(column)}
        found: dict[int, list[str]] = {}
        for batch in self.survey() if wanted else ():
            for column in wanted - found.keys():
                if values := self._values(column, as_text(batch.columns[column])):
                    found[column] = values
            if len(found) == len(wanted):
                break
        return found


def commonest(items: Collection[str]) -> str:
    return Counter(items).most_common(1)[0][0] if items else ""
