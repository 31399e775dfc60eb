"""Stamps written as Unix time of any precision, or as dates."""

import datetime as dt

import numpy as np
import pyarrow.compute as pc

from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import SECOND, Clock, nanoseconds_per, parse_zone
from hpcperf.readers.part import Part
from hpcperf.readers.tables import counts, dates
from hpcperf.readers.tables.cells import Cells, distinct, matches
from hpcperf.readers.tables.wall_clock import RepeatedHour, to_utc

_ORDERS = ("dmy", "mdy")
#: A rule for a time column of another name is meant for a table in the same import.
_NAMES = ("time", "timestamp")


class Stamps:
    """Follows `--tz`, and `--column 'time=time[HOW]'` with a unit or an order of day and month."""

    def __init__(self, part: Part, rows_share_stamps: bool = False) -> None:
        self._part = part
        part.clock = Clock.UTC
        rules = [rule for rule in part.options.rules() if rule.name.lower() == "time" and rule.source.lower() in _NAMES]
        part.rules_used.update(rule.text for rule in rules)
        stated = rules[-1].unit.lower() if rules else ""
        self._order = stated if stated in dates.ORDERS else ""
        self._units = [nanoseconds_per(stated)] if stated and not self._order else [SECOND, 10**6, 10**3, 1]
        self._repeated_hour = RepeatedHour(lambda: 1, of_events=rows_share_stamps)
        self._said_utc = False

    def unix(self, texts: Cells) -> Array:
        """Nanoseconds, or MISSING. Only one unit puts a number between 1990 and 2100."""
        values, codes = distinct(texts)
        numbers = pc.if_else(matches(values, r"^\d{1,19}(\.\d+)?([eE]\+?\d\d?)?$"), values, None)
        times = np.full(len(values), MISSING)
        for unit in self._units:
            if len(rows := np.flatnonzero(times == MISSING)):
                scaled = counts.scale(numbers.take(rows), unit)
                times[rows] = np.where(counts.is_unix_time(scaled) | (len(self._units) == 1), scaled, MISSING)
        return np.asarray(times[codes])

    def read(self, texts: Cells) -> Array:
        """Unix times or dates, in the order of the file."""
        times = self.unix(texts)
        rows = np.flatnonzero((times == MISSING) & matches(texts, r"\d:\d\d"))
        if len(rows):
            values, codes = distinct(texts.take(rows))
            readings = dates.read_dates(values, self._order_of, self._check_zone).take(codes)
            times[rows] = readings.times
            if len(local := rows[readings.local & (readings.times != MISSING)]):
                times[local] = self._in_zone(times[local])
        return times

    def _in_zone(self, wall: Array) -> Array:
        if not self._part.options.tz and not self._said_utc:
            self._part.note("assumed", "Stamps without a zone were read as UTC; --tz names another zone")
            self._said_utc = True
        if (zone := parse_zone(self._part.options.zone)) == dt.UTC:
            return wall
        early, late = to_utc(wall, zone)
        twice = np.flatnonzero(early != late)
        later = twice[self._repeated_hour.is_later(wall[twice], np.zeros(len(twice), np.int32))]
        early[later] = late[later]
        text = "Stamps in the hour that the clocks repeat in autumn were placed by their order in the file"
        self._part.note("assumed", text, len(twice))
        return early

    def _order_of(self, date: str) -> str:
        days = {order: day for order in _ORDERS if (day := dates.midnight(date, order)) != MISSING}
        if not self._order and (len(days) == 1 or "." in date):  # no country writes the month first with dots
            self._order = next(iter(days), "")
        if not self._order and len(set(days.values())) > 1:
            cause = f"the file does not show which of {date!r} is the day and which the month."
            raise self._part.source.error(f"{cause} Settle it with --column 'time=time[dmy]' or 'time=time[mdy]'.")
        return self._order or _ORDERS[0]

    def _check_zone(self, zone: str) -> None:
        if not self._part.options.tz:
            raise self._part.source.error(f"the zone {zone!r} is not known, or names several. Give the zone with --tz.")
