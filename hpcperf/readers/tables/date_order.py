"""Tells 01/02/2026 as the first of February from the second of January, by the other dates of the file."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from hpcperf.model.shapes import MISSING
from hpcperf.readers.part import Part
from hpcperf.readers.tables.cells import Cells, distinct
from hpcperf.readers.tables.dates import ORDERS, dates_in, midnight, needs_order
from hpcperf.readers.tables.table import Batch, Table

_WORDS = {"dmy": "day, month, year", "mdy": "month, day, year", "ymd": "year, month, day"}


def _possible(date: str) -> set[str]:
    # 26-03-01 may start with its year, but 26/03/01 is not written so.
    return {order for order in ORDERS if midnight(date, order) != MISSING and (order != "ymd" or "-" in date)}


class DateOrder:
    def __init__(self, part: Part, table: Table, texts_of: Callable[[Batch], list[Cells]], flag: str) -> None:
        """`flag` is the option that settles the order, with `{}` for the order."""
        self._part, self._table, self._texts_of, self._flag = part, table, texts_of, flag

    def __call__(self, date: str) -> str:
        possible = _possible(date)
        if not possible:
            return ORDERS[0]
        if self._order not in possible:
            line = next(line for other, line in self._dates() if other == date)
            cause = f"{date!r} is not in the order of the dates above it ({_WORDS[self._order]})."
            raise self._table.error(f"{cause} Mend the file, or name the order with {self._flag.format('dmy')}.", line)
        return self._order

    def _dates(self) -> Iterator[tuple[str, int]]:
        """Dates of numbers alone that are dates in some order, each with its first line in a batch."""
        for batch in self._table.survey():
            for cells in self._texts_of(batch):
                texts, rows = distinct(cells)
                dates, codes = dates_in(texts)
                for code, row in zip(*np.unique(codes[rows], return_index=True), strict=True):
                    if needs_order(dates[code]) and _possible(dates[code]):
                        yield dates[code], int(batch.lines[row])

    @cached_property
    def _order(self) -> str:
        orders: set[str] = set()
        doubtful: tuple[str, int] | None = None
        for date, line in self._dates():
            possible = _possible(date)
            orders = (orders & possible or orders) if orders else possible
            if len(orders) == 1:
                return self._noted(orders.pop(), date, certain=date[-4:].isdigit())
            if not doubtful and len({midnight(date, order) for order in orders}) > 1:
                doubtful = date, line
        if not doubtful:
            return min(orders)
        date, line = doubtful
        if "." in date and "dmy" in orders:  # no country writes the month first with dots
            return self._noted("dmy", date, certain=False)
        flags = " or ".join(self._flag.format(order) for order in sorted(orders))
        raise self._table.error(f"the file does not show which of {date!r} is the day and which the month. "
                                f"Settle it with {flags}.", line)  # fmt: skip

    def _noted(self, order: str, date: str, certain: bool) -> str:
        if not certain:
            other = self._flag.format("dmy" if order == "mdy" else "mdy")
            text = f"Dates such as {date} were read as {_WORDS[order]}; {other} names another order"
            self._part.note("assumed", text)
        return order
