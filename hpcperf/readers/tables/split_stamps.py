"""Joins a stamp that is spread over columns, such as year, month, day and hour, or date and hour."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow.compute as pc

from hpcperf.readers.part import Part
from hpcperf.readers.tables.cells import Cells, as_text
from hpcperf.readers.tables.names import ROLE_NAMES, column_named, key_of
from hpcperf.readers.tables.table import Batch, Request, Table

_PIECES = {"year": ("year",), "month": ("month",), "day": ("day",), "date": ROLE_NAMES["date"]}
_CLOCK = {"hour": ("hour", "hr", "stunde"), "minute": ("minute",), "second": ("second",)}
_WHOLE_TIMES = ("timestamp", "datetime", "time", "ts", "epoch", *ROLE_NAMES["start"])


def _two_digits(cells: Cells) -> Cells:
    return pc.replace_substring_regex(pc.utf8_trim_whitespace(as_text(cells)), r"^(\d)$", r"0\1")


def with_joined_stamp(part: Part, table: Table) -> Table:
    """The table with one `time` column in place of the pieces, if it has pieces and no other time."""
    rules = [part.rule_for(name) for name in table.names]
    free = [column for column, rule in enumerate(rules) if not rule or not rule.names_exactly(table.names[column])]
    found = {piece: column_named(table.names, free, keys) for piece, keys in (_PIECES | _CLOCK).items()}
    date = [column for piece in ("year", "month", "day") if (column := found[piece]) is not None]
    clock = [found[piece] for piece in _CLOCK]
    if len(date) < 3:
        day = found["date"] if clock[0] is not None else None
        date = [day] if day is not None and not any(":" in cell or len(cell) < 6 for cell in table.sample(day)) else []
    others = [column for column in range(len(table.names)) if column not in (*date, *clock)]
    has_time = any(key_of(table.names[column]) in _WHOLE_TIMES for column in others)
    if not date or has_time or any(rule and rule.name.lower() == "time" for rule in rules):
        return table

    def read(request: Request) -> Iterator[Batch]:
        for batch in table.read(Request(request.survey)):
            stamps = pc.binary_join_element_wise(*(_two_digits(batch.columns[column]) for column in date), "-")
            if clock[0] is not None:
                fields = ("00" if column is None else _two_digits(batch.columns[column]) for column in clock)
                times = pc.binary_join_element_wise(*fields, ":")
                # An hour may be written as 10:00 already.
                times = pc.replace_substring_regex(times, r"^(\d+:\d+:[\d.]+):.*", r"\1")
                stamps = pc.binary_join_element_wise(stamps, times, " ")
            yield batch._replace(columns=[stamps, *(batch.columns[column] for column in others)])

    names, units = ([cells[column] for column in others] for cells in (table.names, table.units))
    return replace(table, names=["time", *names], units=["", *units], read=read)
