"""Plain tables (CSV, TSV, Parquet, xlsx, data frames) as series, intervals or samples. See docs/tables.md."""

import re
from functools import partial
from typing import TYPE_CHECKING

from hpcperf.readers.options import Options
from hpcperf.readers.part import Part
from hpcperf.readers.source import Format, ReadTask, Source

if TYPE_CHECKING:
    from hpcperf.readers.tables.table import Table

_PARQUET, _ZIP = b"PAR1", b"PK\x03\x04"
_JSON_OR_XML = re.compile(rb"""(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*([{\["\]]|-?[\d.]+\s*[,\]]|$)|<[?!a-zA-Z])""")
_CONTROL_BYTES = bytes([*range(9), *range(14, 27), *range(28, 32)])
#: A calendar date, or Unix time.
_DATE = re.compile(r"\b(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|[12]\d{9}(\d{3}){0,3}\b)")
_LINES_JUDGED = 50


def _could_be_table(head: bytes) -> bool:
    if head.startswith(_ZIP):
        return b"xl/" in head
    # UTF-16 is taken on so that the refusal can say how to save the file.
    if head.startswith((_PARQUET, b"\xff\xfe", b"\xfe\xff")):
        return True
    controls = len(head) - len(head.translate(None, _CONTROL_BYTES))
    return bool(head.strip()) and controls * 20 <= len(head) and not _JSON_OR_XML.match(head)


def holds_dated_rows(head: bytes) -> bool:
    """Whether text is a table beyond doubt: a header that names a time, a separator, and rows with dates."""
    from hpcperf.readers.tables.dialects import find_layout

    lines = head.decode("utf-8-sig", "replace").splitlines()[:_LINES_JUDGED]
    dated = sum(bool(_DATE.search(line)) for line in lines)
    if dated < 2 or 2 * dated < len(lines):
        return False
    layout = find_layout([f"{line}\n" for line in lines], Options())
    is_separated = layout.fits and layout.agreement > 0.9 and not layout.dialect.cell
    return is_separated and layout.heading is not None and layout.heading.names_time


def open_table(part: Part) -> "Table":
    from hpcperf.readers.tables import delimited, typed, workbook

    if part.source.frame is not None:
        return typed.open_frame(part)
    head = part.source.head()
    if head.startswith(_PARQUET):
        return typed.open_parquet(part)
    return workbook.open_workbook(part) if head.startswith(_ZIP) else delimited.open_text(part)


def _read(shape: str | None, part: Part) -> None:
    from hpcperf.readers.tables import intervals, roles, samples, series, split_stamps

    table = split_stamps.with_joined_stamp(part, open_table(part))
    shape = shape or ("intervals" if roles.holds_intervals(part, table) else "series")
    {"series": series.read, "intervals": intervals.read, "samples": samples.read}[shape](part, table)


def _plan(shape: str | None, source: Source, options: Options) -> list[ReadTask]:
    return [partial(_read, shape)]


SERIES = Format("series", _could_be_table, partial(_plan, "series"))
INTERVALS = Format("intervals", _could_be_table, partial(_plan, "intervals"))
SAMPLES = Format("samples", _could_be_table, partial(_plan, "samples"))
TABLE = Format("table", _could_be_table, partial(_plan, None))
