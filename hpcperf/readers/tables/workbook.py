"""Excel workbooks. Their cells are read as text, since one column may hold numbers, dates and words."""

import datetime as dt
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from itertools import islice
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import pyarrow as pa

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.readers.expansion import TOO_EXPANDED, expands_too_much
from hpcperf.readers.part import Part
from hpcperf.readers.source import Source
from hpcperf.readers.tables.heading import HEAD_LINES, Heading, Row, find_heading, trimmed
from hpcperf.readers.tables.table import SAMPLE_ROWS, Batch, Request, Table

_ROWS_IN_A_SHEET = 1 << 32
#: Excel's own limit. openpyxl gives every row up to the last, however many are absent.
_MOST_ROWS = 1 << 20


@contextmanager
def _open(source: Source) -> Iterator[Any]:
    import openpyxl

    with source.open() as stream:
        try:
            # zipfile gives no more of a member than the size that it states.
            members = ZipFile(stream).infolist()
            if expands_too_much(sum(m.compress_size for m in members), sum(m.file_size for m in members)):
                raise source.error(TOO_EXPANDED)
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no values
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            yield book
        except HpcperfError:
            raise
        except (BadZipFile, KeyError, SyntaxError, ValueError, TypeError, OSError, zlib.error) as problem:
            raise source.error(f"this is not an xlsx workbook, or it is cut off or damaged ({problem}).") from None


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, dt.timedelta):
        return f"{value // dt.timedelta(microseconds=1)} us"
    if isinstance(value, dt.datetime) and value.time() == dt.time():
        return str(value.date())
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    number, unit = Decimal(repr(value)), ""
    if (cell.number_format or "").endswith("%") and not cell.number_format.endswith("\\%"):
        number, unit = number * 100, " %"
    # The exponent says that the point of 1.234 is a decimal one, whatever the cells that hold text use.
    return f"{int(number)}{unit}" if number == number.to_integral_value() else f"{number:f}e0{unit}"


def _rows(source: Source, sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some writers state them wrongly
    for number, row in enumerate(sheet.iter_rows()):
        if number == _MOST_ROWS:
            raise source.error(f"it has more than the limit of {_MOST_ROWS:,} rows.", f"sheet {sheet.title!r}")
        yield [_text(cell) for cell in row]


def _heading(part: Part, sheet: Any) -> Heading | None:
    rows = list(islice(_rows(part.source, sheet), HEAD_LINES))
    width = max(map(len, rows), default=0)
    heading = find_heading([row + [""] * (width - len(row)) for row in rows], part.options) if width else None
    if heading and part.options.header and (used := max(len(trimmed(row)) for row in rows)) > len(heading.names):
        cause = f"--header names {len(heading.names)} columns, but rows have {used} cells."
        raise part.source.error(cause, f"sheet {sheet.title!r}")
    return heading


def open_workbook(part: Part) -> Table:
    """The first sheet that holds a table, and after it the sheets that have the same header."""
    with _open(part.source) as book:
        titles = [sheet.title for sheet in book.worksheets]
        found = {index: heading for index, sheet in enumerate(book.worksheets) if (heading := _heading(part, sheet))}
    if not found:
        cause = "no sheet has a header with a time column. If the table has no header, name its columns with --header."
        raise part.source.error(cause, f"sheet {listing(map(repr, titles))}")
    first = max(found, key=lambda index: found[index].names_time)
    heading = found[first]
    width = len(heading.names)
    sheets = {
        index: other.first_row
        for index, other in found.items()
        if (trimmed(other.names), trimmed(other.units)) == (trimmed(heading.names), trimmed(heading.units))
    }
    others = [repr(titles[index]) for index, other in found.items() if index not in sheets and other.names_time]
    text = "Sheets with other columns than the first were not read; save each as a file of its own"
    part.note("dropped", text, len(others), listing(others))
    sheet_column = ["sheet"] * (len(sheets) > 1)

    def read(request: Request) -> Iterator[Batch]:
        with _open(part.source) as book:
            for index, first_row in sheets.items():
                rows = enumerate(islice(_rows(part.source, book.worksheets[index]), first_row, None), first_row + 1)
                present = ((number, row) for number, row in rows if row)
                while numbered := list(islice(present, SAMPLE_ROWS if request.survey else 8 * SAMPLE_ROWS)):
                    cells = [(row + [""] * width)[:width] + [titles[index]] * len(sheet_column) for _, row in numbered]
                    lines = np.array([index * _ROWS_IN_A_SHEET + number for number, _ in numbered])
                    yield Batch([pa.array(column, pa.string()) for column in zip(*cells, strict=True)], lines, [])

    def place(line: int) -> str:
        return f"sheet {titles[line // _ROWS_IN_A_SHEET]!r}, row {line % _ROWS_IN_A_SHEET}"

    header_place = place(first * _ROWS_IN_A_SHEET + heading.header_row + 1)
    units = heading.units + [""] * len(sheet_column)
    return Table(part.source, heading.names + sheet_column, read, place, units, header_place)
