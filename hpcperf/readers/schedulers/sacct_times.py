"""sacct's stamps, which are on the local clock, as moments."""

import datetime as dt
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import SECOND, parse_zone
from hpcperf.readers.part import Part
from hpcperf.readers.schedulers.sacct_fields import FIELDS, Holds
from hpcperf.readers.schedulers.sacct_text import SPREADSHEET_DELIMITERS
from hpcperf.readers.schedulers.values import are_blank, from_unix, plain_numbers, seconds_between
from hpcperf.readers.tables import counts, dates
from hpcperf.readers.tables.cells import Cells, as_text, distinct, matches
from hpcperf.readers.tables.date_order import DateOrder
from hpcperf.readers.tables.table import Table
from hpcperf.readers.tables.wall_clock import to_utc


class Moments(NamedTuple):
    """The two moments at which the clock showed a stamp. They differ only in the hour that autumn repeats."""

    early: Array
    late: Array
    bad: Array
    skipped: Array  # stamps in the hour that spring leaves out


class StampReader:
    def __init__(self, part: Part, table: Table) -> None:
        self._part = part
        self._from_spreadsheet = table.separator in SPREADSHEET_DELIMITERS
        self._zone = parse_zone(part.options.zone)
        self.saw_local = False
        columns = [column for column, name in enumerate(table.names) if FIELDS.get(name) == Holds.MOMENT]
        names = [table.names[column] for column in columns]
        rules = [rule for name in names if (rule := part.rule_for(name))]
        self._stated = next((rule.unit for rule in rules if rule.unit), "")
        flag = f"--column '{''.join(names[:1])}=time[{{}}]'"
        self._order = DateOrder(part, table, lambda batch: [as_text(batch.columns[c]) for c in columns], flag)

    def read(self, cells: Cells) -> Moments:
        texts, codes = distinct(cells)
        times, local = np.full(len(texts), MISSING), np.zeros(len(texts), bool)
        blank = are_blank(texts) | matches(texts, "^0$")
        unix = matches(texts, r"^\d{9,10}(\.0+)?$")
        times[unix] = from_unix(plain_numbers(texts.filter(unix)))
        # A spreadsheet's count of days.
        serial = matches(texts, r"^[3-6]\d{4}([.,]\d+)?$") & self._from_spreadsheet
        if serial.any():
            days = plain_numbers(pc.replace_substring(texts.filter(serial), ",", "."))
            times[serial] = np.rint(days * 86_400).astype(np.int64) * SECOND + counts.SERIAL_ORIGIN
            local[serial] = True
        if (spelled := ~(blank | unix | serial)).any():
            times[spelled], local[spelled] = self._read_dates(texts.filter(spelled))
        bad = (times == MISSING) & ~blank
        # Old versions print the time 0 as a date.
        times[times < dates.DAY] = MISSING
        local &= times != MISSING
        self.saw_local |= bool(local.any())
        early, late = times, times.copy()
        if self._zone != dt.UTC and local.any():
            early[local], late[local] = to_utc(times[local], self._zone)
        return Moments(early[codes], late[codes], bad[codes], (local & (early == MISSING))[codes])

    def _read_dates(self, texts: Cells) -> dates.Readings:
        if "%" in self._stated:
            return dates.read_formatted(texts, self._stated)
        stated = self._stated.lower()
        readings = dates.read_dates(
            texts, (lambda date: stated) if stated in dates.ORDERS else self._order, self._zoned
        )
        # A stamp that is cut off after its date or its hour would be read as a time.
        whole = matches(texts, r"\d[:.]\d\d(\D|$)") & ~matches(texts, r"[T:]\d?$")
        return dates.Readings(np.where(whole, readings.times, MISSING), readings.local)

    def _zoned(self, zone: str) -> None:
        if not self._part.options.tz:
            raise self._part.source.error(f"the zone {zone!r} is not known, or names several. Give the zone with --tz.")


def settle(start: Moments, end: Moments, earliest: Array, elapsed: Array) -> tuple[Array, Array, Array]:
    """Each row's start and end, and whether the hour that autumn repeats leaves them in doubt.

    Of the four choices, the best keeps `earliest` <= start <= end, then leaves room for `elapsed`, then equals it.
    """
    starts, ends, doubtful = start.early.copy(), end.early.copy(), np.zeros(len(elapsed), bool)
    rows = np.flatnonzero((start.early != start.late) | (end.early != end.late))
    if len(rows):
        first = np.array([start.early[rows], start.early[rows], start.late[rows], start.late[rows]])
        last = np.array([end.early[rows], end.late[rows], end.early[rows], end.late[rows]])
        spare = seconds_between(first, last) - elapsed[rows]
        disorder = sum(
            seconds_between(a, b) < 0 for a, b in ((earliest[rows], first), (first, last), (earliest[rows], last))
        )
        # A spreadsheet drops the seconds of stamps.
        faults = 4 * disorder + 2 * (spare < -60) + (spare > 60)
        best = np.argmin(faults, axis=0), np.arange(len(rows))
        starts[rows], ends[rows] = first[best], last[best]
        doubtful[rows] = np.any((faults == faults[best]) & ((first != first[best]) | (last != last[best])), axis=0)
    return starts, ends, doubtful
