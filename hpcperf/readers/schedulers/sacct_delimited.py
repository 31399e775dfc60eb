"""sacct's parsable layout. It escapes neither its delimiter nor line breaks in the texts that users type."""

import re
from collections.abc import Iterator
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.readers.schedulers.lines import Lines, columns_of
from hpcperf.readers.schedulers.sacct_fields import FIELDS, JOB_ID, Holds
from hpcperf.readers.schedulers.sacct_header import (
    split_quoted,
)
from hpcperf.readers.tables.cells import to_numpy
from hpcperf.readers.tables.table import Batch, Misfit

_NUMBER = r"|[\d.]+[A-Z]?"
_TIME = r"|\d[-+\d:./TZ ]*|Unknown|None|UNLIMITED|INVALID|Partition_Limit"
#: What a cell may look like, to find where surplus delimiters belong.
_LOOKS = {
    Holds.ID: rf"{JOB_ID}(?<![,\[])(\.[\w+]+)?",
    Holds.STATE: r"[A-Z_]+( by \d+)?",
    Holds.EXIT: r"|\d+:\d+",
    Holds.HOSTS: r"None assigned|((?:[\w.-]|\[[\d,-]+\])+(,|$))*",
    Holds.TRES: r"([^=,]+=[^=,]*(,|$))*",
    **dict.fromkeys([Holds.MOMENT, Holds.DURATION], _TIME),
    **dict.fromkeys([Holds.SECONDS, Holds.COUNT, Holds.SERIAL, Holds.BYTES, Holds.JOULES], _NUMBER),
}
_MOST_SURPLUS, _MOST_LINES = 256, 1000


class Delimited:
    def __init__(self, names: list[str], delimiter: str, quoted: bool) -> None:
        """With no delimiter, cells are separated by spaces. sacct itself quotes nothing; spreadsheets do."""
        self._delimiter, self._quoted, self._width = delimiter, quoted, len(names)
        self._named = max(column for column, name in enumerate(names) if name) + 1
        holds = [FIELDS.get(name, Holds.WORD) for name in names]
        self._looks = [re.compile(_LOOKS.get(h, ".*") if name else "") for name, h in zip(names, holds, strict=True)]
        self._is_typed = [h == Holds.FREE for h in holds]
        lists = (Holds.ID, Holds.HOSTS, Holds.TRES) if delimiter == "," else ()
        self._may_hold_delimiter = [bool(delimiter) and h in (Holds.FREE, *lists) for h in holds]

    def rows(self, batches: Iterator[Lines]) -> Iterator[Batch]:
        return map(self._split, self._rejoined(batches) if any(self._may_hold_delimiter) else batches)

    def _rejoined(self, batches: Iterator[Lines]) -> Iterator[Lines]:
        """Join the lines of a row that has line breaks in a typed text, as SubmitLine has after sbatch --wrap."""
        held = Lines(pa.array([], pa.string()), np.empty(0, np.int64))
        for batch in batches:
            texts, numbers = pa.concat_arrays([held.texts, batch.texts]), np.r_[held.numbers, batch.numbers]
            marks = to_numpy(pc.count_substring(texts, self._delimiter))
            kept, joined, end = np.ones(len(marks), bool), {}, len(marks)
            for first in np.flatnonzero(marks < self._named - 1).tolist():
                if not kept[first] or not self._is_typed[marks[first]]:
                    continue
                following = marks[first + 1 : first + _MOST_LINES]
                # The break is in one cell, so lines of that cell alone are followed by one with all further cells.
                last = first + 1 + int(np.argmax(np.r_[following, 1] > 0))
                if last == len(marks):
                    end = first
                    break
                row = " ".join(texts[first : last + 1].to_pylist())
                if marks[first] + marks[last] == self._width - 1 and self._readings(row.split(self._delimiter)):
                    joined[first], kept[first + 1 : last + 1] = row, False
            if joined:
                texts = pc.replace_with_mask(texts, np.isin(range(len(marks)), list(joined)), list(joined.values()))
            held = Lines(texts[end:], numbers[end:])
            yield Lines(texts[:end], numbers[:end]).where(kept[:end])
        yield held

    def _split(self, lines: Lines) -> Batch:
        texts = lines.texts
        if self._delimiter:
            rows = pc.split_pattern(texts, self._delimiter)
        else:
            texts = pc.replace_substring_regex(pc.utf8_trim_whitespace(texts), r" by \d+", "")
            rows = pc.utf8_split_whitespace(pc.replace_substring(texts, "None assigned", "None"))
        odd = to_numpy(pc.list_value_length(rows)) != self._width
        if self._quoted:
            odd = odd | to_numpy(pc.match_substring(texts, '"'))
        numbers, misfits = lines.numbers, []
        if odd.any():
            mended = [self._mend(line) for line in texts.filter(odd).to_pylist()]
            misfits = [Misfit(n, m) for n, m in zip(numbers[odd].tolist(), mended, strict=True) if isinstance(m, str)]
            order = np.arange(len(numbers))
            order[odd] = len(numbers) + np.arange(len(mended))
            replacements = pa.array([None if isinstance(row, str) else row for row in mended], rows.type)
            rows = pa.concat_arrays([rows, replacements]).take(order)
            rows, numbers = rows.drop_null(), numbers[to_numpy(rows.is_valid())]
        return Batch(
            [pc.utf8_trim(cells, " \t\xa0\ufeff") for cells in columns_of(rows, self._width)], numbers, misfits
        )

    def _mend(self, line: str) -> list[str] | str:
        """A line's cells, or the cause for which it has none."""
        cells = split_quoted(line, self._delimiter or " ") if self._quoted else line.split(self._delimiter or None)
        if self._named <= len(cells) <= self._width:
            return cells + [""] * (self._width - len(cells))
        readings = self._readings(cells) if 0 < len(cells) - self._width <= _MOST_SURPLUS else []
        if len(readings) > 1:
            return f"it has a {self._delimiter!r} too many, and which cell holds it cannot be told"
        if not readings and len(cells) > self._width and not any(cells[self._width :]):
            return cells[: self._width]
        return readings[0] if readings else f"it does not have the {self._named} cells that the header names"

    def _readings(self, cells: list[str]) -> list[list[str]]:
        """Up to two ways to join neighbouring cells so that each looks as its column's do."""

        @cache
        def from_column(column: int, first: int) -> list[list[str]]:
            if column == self._width:
                return [[]] if first == len(cells) else []
            last = len(cells) - (self._width - column) if self._may_hold_delimiter[column] else first
            found: list[list[str]] = []
            for stop in range(first + 1, last + 2):
                if rests := from_column(column + 1, stop):
                    cell = self._delimiter.join(cells[first:stop])
                    found += [[cell, *rest] for rest in rests] if self._looks[column].fullmatch(cell) else []
            return found[:2]

        return from_column(0, 0)
