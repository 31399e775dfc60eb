"""sacct's text output as a table of cells: delimited, or of fixed width."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import accumulate, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.errors import nearest
from hpcperf.readers.part import Part
from hpcperf.readers.schedulers.lines import LONGEST_LINE, Lines, columns_of, line_batches
from hpcperf.readers.schedulers.sacct_fields import FIELDS, JOB_ID, Holds, field_named
from hpcperf.readers.schedulers.sacct_header import (
    RULE,
    TITLE_LINES,
    delimiters_in,
    find_header,
    header_in,
    split_quoted,
)
from hpcperf.readers.source import Source
from hpcperf.readers.tables.cells import Cells, matches, tidy, to_numpy
from hpcperf.readers.tables.lines import open_lines
from hpcperf.readers.tables.table import Batch, Misfit, Request, Table

#: Ends a cell that sacct cut to its column's width, in place of the plus sign, which a whole name may end in too.
CUT = "\x1f"
SPREADSHEET_DELIMITERS = (",", ";", "\t")
_SURVEY_CHARACTERS = 1 << 18
_DECORATION = r'^[-=+_|,;:"\s]*$|^\x{feff}?"?#|^```'
#: Default widths other than 10.
_WIDTHS = {"JobID": 12, "JobIDRaw": 12, "NodeList": 15, "ConsumedEnergy": 14, "ConsumedEnergyRaw": 17}
_WIDTHS |= dict.fromkeys(["Submit", "Eligible", "Start", "End"], 19) | {"User": 9, "Group": 9, "UID": 6, "GID": 6}
_WIDTHS |= dict.fromkeys(["ExitCode", "NNodes", "NTasks", "ReqCPUS", "ReqNodes"], 8)
_WIDTHS |= {"Comment": 14, "Reason": 22, "Reservation": 20, "WorkDir": 20, "DerivedExitCode": 15, "Constraints": 19}
_WIDTHS |= dict.fromkeys(["MaxDiskRead", "MaxDiskWrite"], 12) | dict.fromkeys(["AveDiskRead", "AveDiskWrite"], 14)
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
_MOST_SURPLUS = 256

Splitter = Callable[[Lines], Batch]


def open_text(part: Part) -> Table:
    source = part.source
    with open_lines(source) as text:
        read_line = partial(text.readline, LONGEST_LINE)
        lines = [line.rstrip("\n") for line in islice(iter(read_line, ""), 2 * TITLE_LINES)]
    header = find_header(lines)
    rule = ""
    if header is None:
        names, split = _headerless(part, [line for line in lines if line.strip()])
    else:
        part.note("skipped", "Lines above the header were passed over", sum(map(bool, lines[: header.row])))
        below = "".join(lines[header.row + 1 : header.row + 2])
        rule = below if not header.delimiter and RULE.fullmatch(below) else ""
        names = [field_named(name, bool(rule)) or tidy(name) for name in header.names]
        if rule:
            spans = [dashes.span() for dashes in re.finditer("-+", rule)]
            if len(spans) != len(names):
                cause = (
                    f"the rule marks {len(spans)} columns, but the header names {len(names)}. Use sacct --parsable2."
                )
                raise source.error(cause, f"line {header.row + 2}")
            split = partial(_split_fixed, spans)
        else:
            quoted = header.delimiter in SPREADSHEET_DELIMITERS or '"' in lines[header.row]
            split = _Delimited(names, header.delimiter, quoted).split
    skipped = header.row + 1 if header else 0
    separator = header.delimiter if header else ""
    quoted_cells = separator if separator in SPREADSHEET_DELIMITERS else ""

    def read(request: Request) -> Iterator[Batch]:
        for batch in line_batches(source, skipped, _SURVEY_CHARACTERS * request.survey, quoted_cells):
            yield split(_rows_only(source, batch, names, rule))

    return Table(source, names, read, "line {}".format, header_place=f"line {skipped or 1}", separator=separator)


def _headerless(part: Part, lines: list[str]) -> tuple[list[str], Splitter]:
    given = part.options.header
    if not given:
        cause = "this is sacct's output without its header. Give its --format list, as in --header JobID,State,Elapsed."
        raise part.source.error(cause, "line 1")
    names = [field_named(name, abbreviated=True) or name.strip() for name in given]
    for name in names:
        if name not in FIELDS and not part.rule_for(name):
            part.note("assumed", f"{name!r} is no field of sacct, and was kept as text. {nearest(name, FIELDS)}"[:-1])
    marks = list(dict.fromkeys(mark for line in lines[:5] for mark in delimiters_in(line)[:6]))

    def fitting(mark: str) -> int:
        rows = [split_quoted(line, mark) if mark in SPREADSHEET_DELIMITERS else line.split(mark) for line in lines]
        return sum(len(row) >= len(names) and not any(row[len(names) :]) for row in rows)

    stated = [re.search(r"%-?(\d+)", name) for name in given]
    widths = [int(width[1]) if width else _WIDTHS.get(name, 10) for name, width in zip(names, stated, strict=True)]
    spans = [
        (stop - width - 1, stop - 1) for stop, width in zip(accumulate(w + 1 for w in widths), widths, strict=True)
    ]
    if 2 * sum(len(line) in (spans[-1][1], spans[-1][1] + 1) and _fits(spans, line) for line in lines) > len(lines):
        return names, partial(_split_fixed, spans)
    mark = max(marks, key=fitting, default="|")
    # A job's name may hold the delimiter, so longer rows are no proof of a wrong list unless all are so.
    if not fitting(mark) and not (
        marks and len(lines) == 1 and "JobName" in names and lines[0].count(mark) >= len(names)
    ):
        cells = len(lines[0].removesuffix(mark).split(mark)) if mark in lines[0] else len(lines[0].split())
        cause = f"--header names {len(names)} columns, but rows have {cells} cells. Give the whole --format list."
        raise part.source.error(cause, "line 1")
    ends_in_mark = 2 * sum(line.endswith(mark) and line.count(mark) >= len(names) for line in lines) > len(lines)
    names += [""] * ends_in_mark
    return names, _Delimited(names, mark, mark in SPREADSHEET_DELIMITERS).split


def _rows_only(source: Source, lines: Lines, names: list[str], rule: str) -> Lines:
    """Leave out comments, rules and the headers of further dumps, which have to be like the first."""
    passed_over = matches(lines.texts, _DECORATION).copy()
    suspects = np.flatnonzero(passed_over | matches(lines.texts, "(?i)job[ _]?id"))
    for row, line in zip(suspects.tolist(), lines.texts.take(suspects).to_pylist(), strict=True):
        header = header_in(line, bool(rule))
        fields = [field_named(name, bool(rule)) or tidy(name) for name in header.names] if header else names
        is_other_rule = rule and " -" in line and RULE.fullmatch(line) and line.rstrip() != rule.rstrip()
        if is_other_rule or list(filter(None, fields)) != list(filter(None, names)):
            cause = "the columns change here, so the rows below mean something else. Split the file at this dump."
            raise source.error(cause, f"line {lines.numbers[row]}")
        passed_over[row] |= header is not None
    return lines.where(~passed_over)


def _fits(spans: list[tuple[int, int]], line: str) -> bool:
    return not "".join(line[stop : stop + 1] for _, stop in spans).strip()


def _split_fixed(spans: list[tuple[int, int]], lines: Lines) -> Batch:
    texts, end = lines.texts, spans[-1][1]
    foreign = ~to_numpy(pc.string_is_ascii(texts))
    if foreign.any():
        texts = pc.replace_with_mask(texts, foreign, [_evened(spans, t) for t in texts.filter(foreign).to_pylist()])
    # Each cell is followed by a space. An editor may have trimmed those of empty cells at the line's end.
    fits = to_numpy(pc.less_equal(pc.utf8_length(pc.utf8_rtrim_whitespace(texts)), end))
    texts = pc.utf8_rpad(texts, end + 1)
    is_ascii = not foreign.any()

    def piece(start: int, stop: int) -> Cells:
        if is_ascii:  # by far the quicker
            return pc.binary_slice(texts.view(pa.binary()), start, stop).view(pa.string())
        return pc.utf8_slice_codeunits(texts, start, stop)

    columns = []
    for start, stop in spans:
        fits = fits & to_numpy(pc.equal(piece(stop, stop + 1), " "))
        cells = piece(start, stop)
        cut = pc.and_(pc.ends_with(cells, "+"), pc.invert(pc.starts_with(cells, " ")))
        if pc.any(cut).as_py():
            cells = pc.if_else(cut, pc.replace_substring_regex(cells, r"\+$", CUT), cells)
        columns.append(pc.utf8_trim(cells, " "))
    misfits = [Misfit(line, "its cells are not under the header's columns") for line in lines.numbers[~fits].tolist()]
    return Batch([cells.filter(fits) for cells in columns], lines.numbers[fits], misfits)


def _evened(spans: list[tuple[int, int]], line: str) -> str:
    """sacct pads cells to a number of bytes. This pads them to that number of characters."""
    data = line.encode()
    if not _fits(spans, data.decode("latin-1")) or len(data.rstrip()) > spans[-1][1]:
        return line
    evened = ""
    for start, stop in spans:
        cell = data[start:stop].decode(errors="replace")
        evened = evened.ljust(start) + cell.rjust(stop - start)
    return evened


class _Delimited:
    def __init__(self, names: list[str], delimiter: str, quoted: bool) -> None:
        """With no delimiter, cells are separated by spaces. sacct itself quotes nothing; spreadsheets do."""
        self._delimiter, self._quoted, self._width = delimiter, quoted, len(names)
        self._named = max(column for column, name in enumerate(names) if name) + 1
        holds = [FIELDS.get(name, Holds.WORD) for name in names]
        self._looks = [re.compile(_LOOKS.get(h, ".*") if name else "") for name, h in zip(names, holds, strict=True)]
        lists = (Holds.ID, Holds.HOSTS, Holds.TRES) if delimiter == "," else ()
        self._may_hold_delimiter = [bool(delimiter) and h in (Holds.FREE, *lists) for h in holds]

    def split(self, lines: Lines) -> Batch:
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
