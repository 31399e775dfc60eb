"""sacct's text output as a table of cells: finds its columns and their layout."""

import re
from collections.abc import Iterator

import numpy as np

from hpcperf.model.errors import nearest
from hpcperf.readers.part import Part
from hpcperf.readers.schedulers.lines import Lines, first_lines, line_batches
from hpcperf.readers.schedulers.sacct_delimited import Delimited
from hpcperf.readers.schedulers.sacct_fields import FIELDS, field_named
from hpcperf.readers.schedulers.sacct_fixed import Fixed
from hpcperf.readers.schedulers.sacct_header import (
    RULE,
    TITLE_LINES,
    delimiters_in,
    find_header,
    header_in,
    split_quoted,
)
from hpcperf.readers.source import Source
from hpcperf.readers.tables.cells import matches, tidy
from hpcperf.readers.tables.table import Batch, Request, Table

SPREADSHEET_DELIMITERS = (",", ";", "\t")
_SURVEY_CHARACTERS = 1 << 18
_DECORATION = r'^[-=+_|,;:"\s]*$|^\x{feff}?"?#|^```'


def open_text(part: Part) -> Table:
    source = part.source
    lines = first_lines(source, 2 * TITLE_LINES)
    header = find_header(lines)
    rule = ""
    layout: Fixed | Delimited
    if header is None:
        names, layout = _headerless(part, [line for line in lines if line.strip()])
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
            layout = Fixed(spans)
        else:
            quoted = header.delimiter in SPREADSHEET_DELIMITERS or '"' in lines[header.row]
            layout = Delimited(names, header.delimiter, quoted)
    skipped = header.row + 1 if header else 0
    separator = header.delimiter if header else ""
    quoted_cells = separator if separator in SPREADSHEET_DELIMITERS else ""

    def read(request: Request) -> Iterator[Batch]:
        batches = line_batches(source, skipped, _SURVEY_CHARACTERS * request.survey, quoted_cells)
        return layout.rows(_rows_only(source, batch, names, rule) for batch in batches)

    return Table(source, names, read, "line {}".format, header_place=f"line {skipped or 1}", separator=separator)


def _headerless(part: Part, lines: list[str]) -> tuple[list[str], Fixed | Delimited]:
    given = part.options.header
    if not given:
        cause = "this is sacct's output without its header. Give its --format list, as in --header JobID,State,Elapsed."
        raise part.source.error(cause, "line 1")
    names = [field_named(name, abbreviated=True) or name.strip() for name in given]
    for name in names:
        if name not in FIELDS and not part.rule_for(name):
            part.note(
                "assumed", f"{name!r} is no field of sacct, and was kept under that name. {nearest(name, FIELDS)}"[:-1]
            )
    marks = list(dict.fromkeys(mark for line in lines[:5] for mark in delimiters_in(line)[:6]))

    def fitting(mark: str) -> int:
        rows = [split_quoted(line, mark) if mark in SPREADSHEET_DELIMITERS else line.split(mark) for line in lines]
        return sum(len(row) >= len(names) and not any(row[len(names) :]) for row in rows)

    if fixed := Fixed.by_default(given, names, lines):
        return names, fixed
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
    return names, Delimited(names, mark, mark in SPREADSHEET_DELIMITERS)


def _rows_only(source: Source, lines: Lines, names: list[str], rule: str) -> Lines:
    """Leave out comments, rules and the headers of further dumps, which have to be like the first."""
    passed_over = matches(lines.texts, _DECORATION).copy()
    suspects = np.flatnonzero(passed_over | matches(lines.texts, r"(?i)^\D*job[ _]?id"))
    for row, line in zip(suspects.tolist(), lines.texts.take(suspects).to_pylist(), strict=True):
        header = header_in(line, bool(rule))
        fields = [field_named(name, bool(rule)) or tidy(name) for name in header.names] if header else names
        is_other_rule = rule and " -" in line and RULE.fullmatch(line) and line.rstrip() != rule.rstrip()
        if is_other_rule or list(filter(None, fields)) != list(filter(None, names)):
            cause = "the columns change here, so the rows below mean something else. Split the file at this dump."
            raise source.error(cause, f"line {lines.numbers[row]}")
        passed_over[row] |= header is not None
    return lines.where(~passed_over)
