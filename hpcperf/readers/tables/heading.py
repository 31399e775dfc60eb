"""Finds the header among a table's first rows, past titles, group names and rows of units."""

import re
from collections import Counter
from statistics import median_low
from typing import NamedTuple

from hpcperf.model.units import find_unit, split_unit
from hpcperf.readers.options import Options
from hpcperf.readers.tables.cells import is_placeholder, looks_like_value, tidy
from hpcperf.readers.tables.names import ROLE_NAMES, key_of, plain_header

#: The header has to be within this many lines of the top.
HEAD_LINES = 500
Row = list[str]
_RULE = re.compile(r"[-=+_:| ]*")
_TIME_KEYS = {*ROLE_NAMES["time"], *ROLE_NAMES["start"]}


class Heading(NamedTuple):
    names: list[str]
    units: list[str]
    header_row: int  # counted from 0, like `first_row`
    first_row: int
    names_time: bool = False


def filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def trimmed(row: Row) -> Row:
    """A row without the empty cells at its end."""
    return row[: max((index + 1 for index, cell in enumerate(row) if cell.strip()), default=0)]


def is_decoration(row: Row) -> bool:
    """Whether a row is empty or a ruled line."""
    return bool(_RULE.fullmatch("".join(row).strip()))


def has_values(row: Row) -> bool:
    return any(map(looks_like_value, row))


def find_heading(rows: list[Row], options: Options) -> Heading | None:
    numbered = [(index, row) for index, row in enumerate(rows) if not is_decoration(row)]
    usual = median_low([filled(row) for _, row in numbered if has_values(row)] or [2])
    named = _row_that_names_time(numbered, options, usual)
    position = _row_above_values(numbered, usual) if named is None else named
    if position is None:
        if not options.header:
            return None
        fitting = (index for index, row in numbered if has_values(row) and len(row) >= len(options.header))
        first = next(fitting, numbered[0][0] if numbered else 0)
        # Lines above that start as a row does are bad rows, not a title.
        first = next((index for index, row in numbered if index < first and looks_like_value(row[0])), first)
        return Heading(list(options.header), [""] * len(options.header), first, first)
    index, row = numbered[position]
    names, units, last = _names_in(row), [""] * len(row), index
    for below_index, below in numbered[position + 1 : position + 3]:
        below = [plain_header(tidy(cell)) for cell in (below + [""] * len(row))[: len(row)]]
        if _is_units_row(below):
            units, last = [cell.strip("[]() ") for cell in below], below_index
        elif last == index and not has_values(below) and filled(below) > 1 and not all(names[: len(trimmed(below))]):
            names, last = _under_groups(names, below), below_index
        else:
            break
    if position and last == index:
        names = _with_groups_where_repeated(numbered[position - 1][1], names)
    if options.header:
        names, units = list(options.header), (units + [""] * len(options.header))[: len(options.header)]
    return Heading(names, units, index, last + 1, named is not None)


def _names_in(row: Row) -> list[str]:
    names = [plain_header(tidy(cell)) for cell in row]
    return [names[0].lstrip("#% "), *names[1:]]


def _row_that_names_time(numbered: list[tuple[int, Row]], options: Options, usual: int) -> int | None:
    rules = [rule for rule in options.rules() if rule.name.lower() in ("time", "start")]

    def time_columns(row: Row) -> list[int]:
        return [
            column
            for column, name in enumerate(_names_in(row))
            if not looks_like_value(name)
            and (key_of(name) in _TIME_KEYS or any(rule.names_exactly(name) for rule in rules))
        ]

    def holds_value(row: Row, columns: list[int]) -> bool:
        return any(looks_like_value(row[column]) for column in columns if column < len(row))

    candidate, columns = None, list[int]()
    for position, (_, row) in enumerate(numbered):
        if candidate is not None and holds_value(row, columns):
            return candidate
        if filled(row) >= max(2, usual - 1) and (found := time_columns(row)):
            # "Date, 2026-03-01" is a detail of the export, but "time, 0, 1, 2" is a header.
            if candidate is None or has_values(numbered[candidate][1]) or not has_values(row):
                candidate, columns = position, found
        elif candidate is None and sum(has_values(above) and filled(above) >= usual > 2 for _, above in
                                       numbered[max(position - 3, 0) : position + 1]) == 4:  # fmt: skip
            return None
    return candidate if candidate is not None and not has_values(numbered[candidate][1]) else None


def _row_above_values(numbered: list[tuple[int, Row]], usual: int) -> int | None:
    """The last row of names before the values start."""
    candidate = None
    for position, (_, row) in enumerate(numbered):
        if has_values(row):
            if candidate is not None or (looks_like_value(row[0]) and filled(row) >= usual):
                return candidate
        elif len(trimmed(row)) >= max(2, usual) and not (candidate is not None and _is_units_row(row)):
            candidate = position
    return None


def _is_units_row(row: Row) -> bool:
    cells = [cell for cell in row if not is_placeholder(cell)]
    bracketed = bool(cells) and all(cell[0] in "[(" for cell in cells)
    return not has_values(cells) and (bracketed or any(find_unit(cell.strip("[]() ")) for cell in cells))


def _spread(groups: Row, width: int) -> Row:
    """A merged cell's text stands in its first column only."""
    spread: Row = []
    for group in (groups + [""] * width)[:width]:
        spread.append(tidy(group) or (spread[-1] if spread else ""))
    return spread


def _under_groups(groups: Row, names: Row) -> Row:
    alone = [name or group for group, name in zip(groups, names, strict=True)]
    return _with_groups_where_repeated([g if n else "" for g, n in zip(groups, names, strict=True)], alone)


def _with_groups_where_repeated(groups: Row, names: Row) -> Row:
    if filled(groups) < 2:
        return names
    counts = Counter(split_unit(name)[0].casefold() for name in names)
    return [
        f"{group} {name}".strip() if name and counts[split_unit(name)[0].casefold()] > 1 else name
        for group, name in zip(_spread(groups, len(names)), names, strict=True)
    ]
