"""A text file as blocks of numbered lines, their cells, and the count of those that cannot be read."""

import csv
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.settings import setting
from hpcperf.model.shapes import Array
from hpcperf.readers.faults import Faults
from hpcperf.readers.source import Source
from hpcperf.readers.tables.cells import Cells, are_placeholders, matches, to_numpy, try_cast

LONGEST_LINE = 1 << 24
NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
#: A last line is judged against this many before it.
_RECENT_LINES = 1024


class Lines(NamedTuple):
    texts: Cells
    numbers: Array

    def where(self, rows: Array) -> "Lines":
        return self if rows.all() else Lines(self.texts.filter(rows), self.numbers[rows])


class LineFaults(Faults):
    def keep(self, lines: Lines, good: Array, cause: str) -> Lines:
        self.drop(lines.numbers[~good], cause)
        return lines.where(good)

    def floats(self, cells: Cells, numbers: Array) -> Array:
        """Cells as numbers. Placeholders and infinities are missing; so is other text, with a note."""
        if (floats := try_cast(cells, pa.float64())) is None:
            cells = pc.utf8_trim_whitespace(cells)
            readable = matches(cells, NUMBER)
            bad = numbers[~(readable | are_placeholders(cells) | matches(cells, r"(?i)^[-+]?inf$"))]
            if len(bad):
                self._part.note("dropped", "Values that are not numbers are missing", len(bad), self.place(bad[0]))
            floats = pc.if_else(readable, cells, None).cast(pa.float64())
        values = to_numpy(floats)
        return np.where(np.isfinite(values), values, np.nan)

    def report(self, expected: str) -> None:
        self._refuse_or_note(f"Check that the file is {expected}.")


def read_lines(source: Source, faults: LineFaults, separator: str = "") -> Iterator[Lines]:
    """The lines that are not blank. If they are cells with a `separator`, a last one that is cut off is left out."""
    first = 1
    recent: list[str] = []
    with source.open_text() as text:
        while block := text.read(setting("batch-bytes")):
            block += "" if block.endswith("\n") else text.readline(LONGEST_LINE)
            texts = pc.split_pattern(pa.array([block.removesuffix("\n")]), "\n").flatten()
            lines = Lines(pc.utf8_trim(texts, " \0"), np.arange(first, first + len(texts)))
            first += len(texts)
            recent = (recent + lines.texts[-_RECENT_LINES:].to_pylist())[-_RECENT_LINES:]
            if not block.endswith("\n"):
                if text.read(1):
                    raise source.error(
                        f"the line is longer than the limit of {LONGEST_LINE:,} characters.", f"line {first - 1}"
                    )
                if separator and recent[-1] and _is_cut(recent, separator):
                    lines = faults.keep(lines, lines.numbers < first - 1, "it is cut off")
            lines = lines.where(to_numpy(pc.binary_length(lines.texts)) > 0)
            if len(lines.numbers):
                yield lines


def _is_cut(recent: list[str], separator: str) -> bool:
    """Whether the last line's last cell has fewer digits than that of every line above with as many cells."""

    def digits(line: str) -> tuple[bool, int]:
        cell = line.rpartition(separator)[2]
        return "." in cell, len(cell.rpartition(".")[2])

    *earlier, last = recent
    alike = [line for line in earlier if line.count(separator) == last.count(separator) and line[-1:].isdigit()]
    return bool(alike) and digits(last) < min(map(digits, alike))


def padded_columns(rows: Cells, width: int) -> list[Cells]:
    """Lists of cells as columns, which are null where a row is short."""
    cells, lengths = rows.flatten(), to_numpy(pc.list_value_length(rows).fill_null(0))
    starts = np.cumsum(lengths) - lengths
    return [cells.take(pa.array(starts + column, mask=lengths <= column)) for column in range(width)]


def csv_cells(line: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], skipinitialspace=True), [])]
    except csv.Error:
        return []


def csv_columns(lines: Lines, width: int, faults: LineFaults) -> tuple[list[Cells], Array]:
    """The columns of the lines that have `width` cells, and those lines' numbers."""
    rows = pc.split_pattern(lines.texts, ",")
    is_quoted = to_numpy(pc.match_substring(lines.texts, '"'))
    if np.any(is_quoted & (to_numpy(pc.list_value_length(rows)) != width)):  # a comma may be inside a cell
        rows = pa.array(map(csv_cells, lines.texts.to_pylist()), rows.type)
    fits = to_numpy(pc.list_value_length(rows)) == width
    lines = faults.keep(Lines(rows, lines.numbers), fits, f"it does not have the {width} cells that the header names")
    return [pc.utf8_trim(cells, ' "') for cells in padded_columns(lines.texts, width)], lines.numbers


def header_runs(lines: Lines, is_header: Array, current: str) -> Iterator[tuple[str, Array]]:
    """Each header in force in a block, with the rows under it. `current` is the one from before the block."""
    rows = np.flatnonzero(is_header)
    start = 0
    for row, header in zip(rows.tolist(), lines.texts.take(rows).to_pylist(), strict=True):
        if header != current:
            yield current, _span(start, row, is_header)
            start, current = row, header
    yield current, _span(start, len(is_header), is_header)


def _span(start: int, stop: int, is_header: Array) -> Array:
    rows = np.zeros(len(is_header), bool)
    rows[start:stop] = ~is_header[start:stop]
    return rows
