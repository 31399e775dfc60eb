"""CSV, TSV and tables laid out with spaces."""

import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hpcperf.model.settings import setting
from hpcperf.readers.part import Part
from hpcperf.readers.tables.cells import matches, try_cast
from hpcperf.readers.tables.dialects import Layout, find_layout
from hpcperf.readers.tables.heading import HEAD_LINES, Heading, has_values, is_decoration, trimmed
from hpcperf.readers.tables.lines import UNCLOSED, blocks, first_lines, join_quoted_lines
from hpcperf.readers.tables.table import Batch, Misfit, Request, Table

NO_HEADER = "no header names the columns. Name them with --header time,node,power (for example)."
_SURVEY_CHARACTERS = 1 << 20
_PARSING_THREADS = 4
#: Rows that must end alike before a last line that ends otherwise is taken to be cut off.
_ROWS_FOR_A_PATTERN = 20
_COMMENT = re.compile(r"(?m)^#(?![A-Z/0]+[!?]|N/A).*")  # not a spreadsheet's #REF!


def open_text(part: Part) -> Table:
    source = part.source
    lines = first_lines(source, HEAD_LINES)
    if not any(line.strip() for line in lines):
        raise source.error("the file is empty.", "line 1")
    layout = find_layout(lines, part.options)
    if any(line.count('"') % 2 for line in lines):
        joined = join_quoted_lines("".join(lines), layout.dialect.separator, final=True)[0]
        layout = find_layout([line + "\n" for line in joined.split("\n")[: len(lines)]], part.options)
    heading = _checked_heading(part, layout)
    above = sum(not is_decoration(row) for row in layout.rows[: heading.header_row])
    part.note("skipped", "Lines above the header were passed over", above)
    reader = _Reader(part, layout, heading)
    names, units = ((cells + [""] * reader.width)[: reader.width] for cells in (heading.names, heading.units))
    header_place = f"line {heading.header_row + 1}"
    return Table(source, names, reader.read, "line {}".format, units, header_place, layout.dialect.separator)


def _checked_heading(part: Part, layout: Layout) -> Heading:
    heading = layout.heading
    body = range(heading.first_row if heading else 0, len(layout.rows))
    first = next((index for index in body if len(layout.rows[index]) == layout.width), 0)
    place = f"line {first + 1}"
    if heading is None:
        if layout.width > 1 and layout.agreement > 0.5 and (layout.used_width > 1):
            raise part.source.error(f"{NO_HEADER} Rows have {layout.used_width} cells.", place)
        cause = "this is not a table: no line names a time column with rows below it. If the file has another format"
        raise part.source.error(f"{cause}, name it with --format.", "line 1")
    if part.options.header and not layout.fits:
        cause = f"--header names {len(heading.names)} columns, but rows have {layout.used_width} cells."
        raise part.source.error(cause, place)
    return heading


class _Reader:
    def __init__(self, part: Part, layout: Layout, heading: Heading) -> None:
        self._source, self._dialect = part.source, layout.dialect
        # Empty rows here may stand for the further lines of a name with line breaks.
        filled = (index for index in range(heading.first_row, len(layout.rows)) if layout.rows[index])
        self._first_line = next(filled, len(layout.rows)) + 1
        self._named = len(heading.names)
        self.width = layout.width if layout.fits else self._named
        self._needed = len(trimmed(heading.names))
        body = [row for row in layout.rows[heading.first_row :] if len(row) == self.width and has_values(row)]
        self._has_comments = 2 * sum(row[0].startswith("#") for row in body) <= len(body)
        endings = [_ending(row[-1]) for row in body[:-1]]
        self._usual_ending = endings[0] if len(set(endings)) == 1 and len(endings) >= _ROWS_FOR_A_PATTERN else ""

    def read(self, request: Request) -> Iterator[Batch]:
        line = self._first_line
        for batch, length in self._parsed_blocks(request):
            misfits = [Misfit(misfit.line + line, misfit.cause) for misfit in batch.misfits]
            yield Batch(batch.columns, batch.lines + line, misfits)
            line += length

    def _parsed_blocks(self, request: Request) -> Iterator[tuple[Batch, int]]:
        size = _SURVEY_CHARACTERS if request.survey else setting("batch-bytes")
        threads = 1 if request.survey else min(_PARSING_THREADS, pa.cpu_count())
        pending: deque[Future[tuple[Batch, int]]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for block in blocks(self._source, self._first_line - 1, size, self._dialect.separator):
                pending.append(pool.submit(self._parse, block, request))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def _parse(self, block: str, request: Request) -> tuple[Batch, int]:
        """A block's rows, numbered from 0, and the number of its lines."""
        ended = block.endswith("\n")
        block = block if ended else block + "\n"
        if self._has_comments and "#" in block:
            block = _COMMENT.sub("", block)
        if self._dialect.cell or '"' in block:
            block = self._dialect.rewrite(block)
        misfits: list[Misfit] = []
        if ended:
            try:
                columns = self._columns(block, request)
                if '"' not in block or len(columns[0]) == block.count("\n"):
                    return Batch(columns, np.arange(len(columns[0])), misfits), len(columns[0])
            except pa.ArrowInvalid:
                pass
        block, lines = self._evened(block, ended, misfits)
        return Batch(self._columns(block, request), np.arange(lines), misfits), lines

    def _columns(self, block: str, request: Request) -> list[Any]:
        names = [str(column) for column in range(self.width)]
        coded = pa.dictionary(pa.int32(), pa.string())
        types = {name: coded if column in request.repetitive else pa.string() for column, name in enumerate(names)}
        data = block.encode()
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=self._dialect.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=types, check_utf8=False),
        )
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
        for column in request.floats:
            if (floats := try_cast(columns[column], pa.float64())) is not None and pc.all(pc.is_finite(floats)).as_py():
                columns[column] = floats
        return columns

    def _evened(self, block: str, ended: bool, misfits: list[Misfit]) -> tuple[str, int]:
        """The block with every line of the table's width. A line that cannot be made so is emptied and listed."""
        separator, lines = self._dialect.separator, block.split("\n")[:-1]
        texts = pa.array(lines, pa.string())
        unclosed = np.zeros(len(lines), bool)
        if '"' in block:
            mark = f"\\x{ord(separator):02x}"
            texts = pc.replace_substring_regex(texts, rf'(^|{mark})"(?:[^"]|"")*"', r"\1_")
            unclosed = matches(texts, f'(^|{mark})"')
        cells = pc.count_substring(texts, separator).to_numpy() + 1
        for index in np.flatnonzero((cells != self.width) | unclosed).tolist():
            lines[index] = UNCLOSED if unclosed[index] else lines[index]
            row = self._dialect.split(lines[index])
            if len(row) >= self._needed and len(trimmed(row)) <= self.width:
                padded = (row + [""] * self.width)[: self.width]
                lines[index] = separator.join('"' + cell.replace('"', '""') + '"' for cell in padded)
                continue
            if lines[index] == UNCLOSED:
                misfits.append(Misfit(index, "a quote is not closed"))
            elif not is_decoration(row) and not lines[index].startswith("```"):
                misfits.append(Misfit(index, f"it does not have the {self._needed} cells that the header names"))
            lines[index] = ""
        if not ended and self._is_cut(lines[-1]):
            misfits.append(Misfit(len(lines) - 1, "it is cut off"))
            lines[-1] = ""
        return "\n".join(lines) + "\n", len(lines)

    def _is_cut(self, line: str) -> bool:
        row = self._dialect.split(line)
        ending = _ending(row[-1]) if row else self._usual_ending
        return ending != self._usual_ending and self._usual_ending.startswith(ending)


def _ending(cell: str) -> str:
    """The shape of what follows a cell's whole number: `.00 W` for `90.25 W`."""
    number = re.fullmatch(r"\s*[-+]?\d+(.*)", cell)
    return re.sub(r"\d", "0", number[1]) if number else ""
