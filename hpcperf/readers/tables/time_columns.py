"""Finds the column that holds a table's time, and the date that may stand apart from it."""

import re
from collections.abc import Iterator

import pyarrow as pa

from hpcperf.model.errors import listing
from hpcperf.readers.part import Part
from hpcperf.readers.tables.cells import to_numpy, try_cast
from hpcperf.readers.tables.counts import unix_unit
from hpcperf.readers.tables.names import ROLE_NAMES, column_named, key_of, time_unit_in
from hpcperf.readers.tables.numbers import units_of_numbers
from hpcperf.readers.tables.stamps import Style, style_of
from hpcperf.readers.tables.table import Table

_GLANCE = 50
#: A reading that covers a span is stamped at its end.
_TIME_NAMES = ROLE_NAMES["time"] + ROLE_NAMES["end"][:2] + ROLE_NAMES["start"][:2]


def _style(table: Table, column: int) -> Style | None:
    return style_of(table.sample(column)[:_GLANCE])


def _holds_dates(table: Table, column: int) -> bool:
    """Whether it holds dates that could not as well be numbers."""
    sample = table.sample(column)[:_GLANCE]
    return 2 * len(units_of_numbers(sample)) < len(sample) and _style(table, column) == Style.DATE


def _holds_unix_times(table: Table, column: int) -> bool:
    numbers = try_cast(pa.array(table.sample(column)[:_GLANCE], pa.string()), pa.float64())
    return numbers is not None and bool(unix_unit(to_numpy(numbers)))


def _has_clock(table: Table, column: int) -> bool:
    """Whether any stamp has a time of day other than midnight."""
    return any(re.search(r"(?<![-+\d])0*[1-9]\d*:\d|:0?[1-9]", cell) for cell in table.sample(column))


def _candidates(table: Table, free: list[int]) -> Iterator[int]:
    keys = {column: key_of(table.names[column]) for column in free}
    named = sorted((column for column in free if keys[column] in _TIME_NAMES), key=lambda c: _TIME_NAMES.index(keys[c]))
    moments = [column for column in named if keys[column] not in ROLE_NAMES["date"] + ROLE_NAMES["duration"]]
    hinted = [column for column in free if re.search("time|stamp|epoch|date", keys[column])]
    yield from (column for column in moments if _holds_dates(table, column) or _holds_unix_times(table, column))
    yield from (column for column in named + free[:1] if _holds_dates(table, column) and _has_clock(table, column))
    yield from (column for column in moments if _style(table, column) == Style.TIME_OF_DAY)
    yield from (column for column in moments if keys[column] != "t" and _style(table, column))
    yield from (column for column in named + free if _holds_dates(table, column))
    yield from (column for column in named if _style(table, column))
    yield from (column for column in hinted + free[:1] if _holds_unix_times(table, column))
    yield from named
    yield from (column for column in free[:1] if _style(table, column) == Style.TIME_OF_DAY)
    yield from (column for column in free[:1] if column in hinted or time_unit_in(table.names[column]))


def find_time(part: Part, table: Table, free: list[int]) -> int:
    column = next(_candidates(table, free), None)
    if column is None:
        columns = listing(repr(name) for name in table.names if name)
        remedy = "Name it with --column 'NAME=time' or, if this is no table, the file's format with --format."
        sweeps = "A table with a row for each configuration needs no import: give it to `hpcperf tune`."
        raise table.error(f"none of the columns ({columns}) is a time. {remedy} {sweeps}")
    name = table.names[column]
    if key_of(name) not in ROLE_NAMES["time"] and name and _style(table, column) == Style.NUMBER:
        part.note("assumed", f"The column {name!r} was taken for the time; --column 'NAME=time' names another")
    return column


def with_date(table: Table, column: int, others: list[int]) -> tuple[int, int | None]:
    """The column of the time and that of its date, if `column` holds only one of the two."""
    style = _style(table, column)
    if style == Style.TIME_OF_DAY:
        named = column_named(table.names, others, ROLE_NAMES["date"])
        if named is not None and _style(table, named) != Style.NUMBER and table.sample(named):
            return column, named
        return column, next((other for other in others if _holds_dates(table, other)), None)
    if style == Style.DATE and not _has_clock(table, column):
        clocks = (other for other in others if ":" in "".join(table.sample(other)[:1]))
        if (clock := next((c for c in clocks if _style(table, c) == Style.TIME_OF_DAY), None)) is not None:
            return clock, column
    return column, None
