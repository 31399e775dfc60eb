"""A table on a terminal."""

import re
import shutil
import sys
from typing import NamedTuple

from hpcperf.model.brief import Table

_NARROWEST_TEXT, _GAP, _WIDTH_OF_A_PIPE = 20, 3, 200


def printable(text: str) -> str:
    """Names come from files, and must not reach the terminal as control codes."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: repr(match[0])[1:-1], text)


class _Column(NamedTuple):
    heading: str
    cells: list[str]
    holds_numbers: bool

    def least_width(self) -> int:
        """With its gap. Text can fold, but a number that has lost digits is a wrong number."""
        from rich.cells import cell_len

        width = max(map(cell_len, (self.heading, *self.cells)))
        return _GAP + (width if self.holds_numbers else min(width, _NARROWEST_TEXT))


def _width_of(columns: list[_Column]) -> int:
    return sum(column.least_width() for column in columns) - _GAP


def _in_pieces(columns: list[_Column], width: int) -> list[list[_Column]]:
    """What does not fit goes on below, again led by the first column, or by numbers if that tells no rows apart."""
    if _width_of(columns) <= width:
        return [columns]
    lead, *others = columns
    if len(set(lead.cells)) < len(lead.cells):
        lead, others = _Column("", [str(number + 1) for number in range(len(lead.cells))], True), columns
    pieces = [[lead]]
    for column in others:
        if len(pieces[-1]) > 1 and _width_of([*pieces[-1], column]) > width:
            pieces.append([lead])
        pieces[-1].append(column)
    return pieces


def print_table(table: Table, missing: str = "-") -> None:
    """In a pipe, a row stays one row of one table."""
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid
    from rich.text import Text

    columns = [
        _Column(
            printable(table.heading(name)), [*map(printable, table.texts(name, missing))], table.holds_numbers(name)
        )
        for name in table.rows[0]
    ]
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH_OF_A_PIPE
    for index, piece in enumerate(_in_pieces(columns, width) if sys.stdout.isatty() else [columns]):
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for heading, _, is_number in piece:
            grid.add_column(Text(heading), justify="right" if is_number else "left", overflow="fold", no_wrap=is_number)
        for cells in zip(*(column.cells for column in piece), strict=True):
            grid.add_row(*map(Text, cells))
        # Rich would crop a table that cannot fold enough.
        console = Console(width=max(width, _width_of(piece)))
        if index:
            console.line()
        console.print(grid)
