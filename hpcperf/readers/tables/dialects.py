"""Tells how a text's cells are separated, by which separator gives a header over rows of its width."""

import csv
import re
from collections import Counter
from typing import NamedTuple

from hpcperf.readers.options import Options
from hpcperf.readers.tables.heading import Heading, Row, find_heading, has_values, is_decoration, trimmed

_WORD = r'"[^"\n]*"|\S+(?: [(\[]\S*[)\]])?'
_STAMP = r"\d+[-/.]\d+[-/.]\d+ \d+:\S+"


class Dialect(NamedTuple):
    separator: str
    #: For a table laid out with spaces, what a cell looks like. Its lines are rewritten with tabs.
    cell: str = ""

    def rewrite(self, text: str) -> str:
        """The text in a form that a strict CSV parser reads, line for line."""
        if self.cell:
            return re.sub(rf"[^\S\n]*({self.cell})[^\S\n]*", "\\1\t", text).replace("\t\n", "\n")
        if ' "' in text:
            separator = re.escape(self.separator)
            # A quoted cell is passed over whole, since it may itself end in a separator and a space.
            return re.sub(rf'(?m)(^|{separator}) *("(?:[^"\n]|"")*")', r"\1\2", text)
        return text

    def split(self, line: str) -> Row:
        try:
            return next(csv.reader([line], delimiter=self.separator), [])
        except csv.Error:  # a cell past the module's limit on length
            return [line]


_DIALECTS = [*map(Dialect, "\t;|,"), *(Dialect("\t", cell) for cell in (_WORD, f"{_STAMP}|{_WORD}", r"\S+(?: \S+)*"))]


class Layout(NamedTuple):
    dialect: Dialect
    rows: list[Row]
    heading: Heading | None
    width: int  # of the usual row
    agreement: float  # the share of rows that have that width

    @property
    def fits(self) -> bool:
        """Whether the usual row has a cell for each name, and no name is lacking."""
        if not self.heading or (self.dialect.cell and any(set(",;|") & set(name) for name in self.heading.names)):
            return False
        return len(trimmed(self.heading.names)) <= self.width and self.used_width <= len(self.heading.names)

    @property
    def used_width(self) -> int:
        body = self.rows[self.heading.first_row if self.heading else 0 :]
        widths = sorted(len(trimmed(row)) for row in body if len(row) == self.width)
        return widths[len(widths) // 2] if widths else 0


def find_layout(lines: list[str], options: Options) -> Layout:
    stated = re.fullmatch(r'"?sep=(.)"?[,;\t]*', lines[0].strip("\n "), re.IGNORECASE)
    layouts = []
    for dialect in [Dialect(stated[1])] if stated and stated[1].isascii() and stated[1] != '"' else _DIALECTS:
        if stated or dialect.cell or any(dialect.separator in line for line in lines):
            layouts.append(_try(dialect, lines, options))
            if layouts[-1].fits and layouts[-1].agreement > 0.9:
                return layouts[-1]

    def merit(layout: Layout) -> tuple[bool, ...]:
        named = bool(layout.heading and layout.heading.names_time)
        return layout.fits and layout.agreement >= 0.5, named and not layout.dialect.cell, layout.width > 1

    return max(layouts, key=merit)


def _try(dialect: Dialect, lines: list[str], options: Options) -> Layout:
    rows = [dialect.split(line) for line in dialect.rewrite("".join(lines)).split("\n")[: len(lines)]]
    if dialect.cell:
        rows = [row[1:] if row[:1] == ["#"] and not has_values(row) else row for row in rows]
    heading = find_heading(rows, options)
    body = [row for row in rows[heading.first_row if heading else 0 :] if not is_decoration(row) and has_values(row)]
    widths = Counter(len(row) for row in body if not row[0].startswith("#"))
    named = len(heading.names) if heading else 0
    width = max(widths, key=lambda width: (widths[width], width == named), default=named)
    return Layout(dialect, rows, heading, width, widths[width] / widths.total() if widths else 0.0)
