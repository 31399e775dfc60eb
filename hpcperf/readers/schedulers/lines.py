"""A log's lines in batches, and the count of those that cannot be read."""

from collections.abc import Iterator
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.settings import setting
from hpcperf.model.shapes import Array
from hpcperf.readers.faults import Faults
from hpcperf.readers.part import Part
from hpcperf.readers.source import Source
from hpcperf.readers.tables.cells import Cells, to_numpy
from hpcperf.readers.tables.lines import join_quoted_lines, open_lines

#: A PBS record names every core of its job.
LONGEST_LINE = 64 << 20
_TOO_LONG = f"the line is longer than the limit of {LONGEST_LINE:,} characters. Is this a scheduler's log?"


class Lines(NamedTuple):
    texts: Cells
    numbers: Array

    def where(self, rows: Array) -> "Lines":
        return self if rows.all() else Lines(self.texts.filter(rows), self.numbers[rows])


def first_lines(source: Source, most: int) -> list[str]:
    lines: list[str] = []
    with open_lines(source) as text:
        while len(lines) < most and sum(map(len, lines)) < LONGEST_LINE and (line := text.readline(LONGEST_LINE)):
            if len(line) == LONGEST_LINE:
                raise source.error(_TOO_LONG, f"line {len(lines) + 1}")
            lines.append(line.rstrip("\n"))
    return lines


def line_batches(source: Source, skipped: int = 0, characters: int = 0, quoted_cells: str = "") -> Iterator[Lines]:
    """The lines that are not empty. A byte that is not UTF-8 becomes `?`: schedulers log whatever users type.

    `quoted_cells` is the separator of a file whose cells may be quoted, and so may hold line breaks.
    """
    first = 1
    with open_lines(source) as text:
        while block := text.read(characters or setting("batch-bytes")):
            rest = "" if block.endswith("\n") else text.readline(LONGEST_LINE)
            if len(rest) == LONGEST_LINE:
                raise source.error(_TOO_LONG, f"line {first + block.count(chr(10))}")
            block += rest
            if quoted_cells:
                block = _with_quotes_closed(block, text, quoted_cells)
            data = block.removesuffix("\n").encode(errors="replace")
            texts = pc.split_pattern(pa.array([data], pa.string()), "\n").flatten()
            lines = Lines(texts, np.arange(first, first + len(texts)))
            first += len(texts)
            lines = lines.where((lines.numbers > skipped) & to_numpy(pc.not_equal(pc.utf8_trim_whitespace(texts), "")))
            if len(lines.numbers):
                yield lines


def _with_quotes_closed(block: str, text: TextIO, separator: str) -> str:
    joined, held = join_quoted_lines(block.encode(errors="replace").decode(), separator, final=False)
    while held:
        more = text.readline(LONGEST_LINE).encode(errors="replace").decode()
        done, held = join_quoted_lines(held + more, separator, final=not more)
        joined += done
    return joined


def columns_of(rows: Cells, width: int) -> list[Cells]:
    """The first `width` cells of lists that all have as many or more."""
    return [pc.list_element(rows, column) for column in range(width)]


class JobFaults(Faults):
    """`remedy` is for a file that is mostly bad."""

    def __init__(self, part: Part, remedy: str) -> None:
        super().__init__(part)
        self._remedy = remedy

    def keep(self, kept: Array, bad: Array, lines: Array, cause: str) -> Array:
        """`kept` less the `bad` rows. A line is counted for its first fault only."""
        self.drop(lines[kept & bad], cause)
        return np.asarray(kept & ~bad)

    def report(self) -> None:
        self._refuse_or_note(self._remedy)
        if not self.good:
            raise self._part.source.error("it holds no jobs. Check the period that it covers.", "end of file")


def first_at(part: Part, lines: Array | list[int]) -> str:
    return f"first at line {lines[0]} of {part.source.name}" if len(lines) else ""
