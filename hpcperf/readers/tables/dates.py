"""Dates and times of day in text, to the nanosecond."""

import datetime as dt
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import dateutil.parser
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import SECOND
from hpcperf.readers.tables import cells as text
from hpcperf.readers.tables.cells import Cells, to_numpy

DAY = 86_400 * SECOND
ORDERS = ("dmy", "mdy", "ymd")
_YEARS = range(1900, 2200)
_CLOCK = r"(?P<hour>\d{1,4}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d|60)(?:[.,](?P<fraction>\d+))?)?"
_HALF = r" ?(?P<half>(?:[AaPp]\.?[Mm]\.?)?)"
_ZONE = r" ?(?P<zone>(?:(?:UTC|GMT)? ?[-+]\d\d?(?::?\d\d)?(?: [A-Z]{3,5})?|[Zz]|[A-Z]{3,5})?)"
_STAMP = rf"^(?P<date>.{{6,32}}?)[Tt_ ,:@-]+{_CLOCK}{_HALF}{_ZONE}(?P<year>(?: \d{{4}})?)$"
_TIME_OF_DAY = rf"^(?:(?P<days>\d{{1,4}})(?:-| days?,? ))?{_CLOCK}{_HALF}$"
_RESPELLINGS = {
    r"[\s\x{a0}\x{202f}]+": " ",
    r"^(\d{4})(\d\d)(\d\d)[T_ -]?(\d\d)(\d\d)(\d\d)": r"\1-\2-\3 \4:\5:\6",
    r"^(\d{4})(\d\d)(\d\d)[T_ -]?(\d\d)(\d\d)$": r"\1-\2-\3 \4:\5",
    r"^(.{8,10})[T_ ](\d\d)[.-](\d\d)[.-](\d\d)": r"\1 \2:\3:\4",
}
_NUMERIC_DATE = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(\d{4}|\d\d)")
#: Hours east of UTC, for the abbreviations that name only one zone.
_ABBREVIATIONS = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2}
_ABBREVIATIONS |= {"EEST": 3, "JST": 9, "KST": 9, "EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}


class Readings(NamedTuple):
    """Times as the cells state them: MISSING for none, and still on the local clock where `local` is set."""

    times: Array
    local: Array

    def take(self, rows: Array | slice) -> "Readings":
        return Readings(self.times[rows], self.local[rows])


@lru_cache(1 << 14)
def midnight(date: str, order: str) -> int:
    """The start of a day, or MISSING. `order` is for dates that are all numbers and do not start with the year."""
    date = re.sub(r"^(\d{4}) ?[年년] ?(\d+) ?[月월] ?(\d+) ?[日일]$", r"\1-\2-\3", date)
    try:
        if numeric := _NUMERIC_DATE.fullmatch(date):
            year = "%Y" if len(numeric[4]) == 4 and order != "ymd" else "%y"
            form = " ".join(year if letter == "y" else f"%{letter}" for letter in order)
            day = dt.datetime.strptime(" ".join(numeric.group(1, 3, 4)), form)
        elif numeric := re.fullmatch(r"(\d{4})[-/.] ?(\d\d?)[-/.] ?(\d\d?)\.?|(\d{4})(\d\d)(\d\d)", date):
            day = dt.datetime.strptime(" ".join(filter(None, numeric.groups())), "%Y %m %d")
        elif len(date) <= 40 and re.search(r"[A-Za-z]{3}", date) and ":" not in date:
            # With two defaults, a date that lacks its year or day shows itself.
            day, other = (dateutil.parser.parse(date, default=dt.datetime(n, n, n), ignoretz=True) for n in (1, 3))
            if day != other:
                return MISSING
        else:
            return MISSING
    except (ValueError, OverflowError):
        return MISSING
    return (day - dt.datetime(1970, 1, 1)).days * DAY if day.year in _YEARS else MISSING


def needs_order(date: str) -> bool:
    return bool(_NUMERIC_DATE.fullmatch(date))


def _split(texts: Cells) -> tuple[Array, dict[str, Cells]]:
    """Which texts have a time of day, and their parts. A text that has none is all date."""
    texts = pc.utf8_trim_whitespace(texts)
    for pattern, replacement in _RESPELLINGS.items():
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    timed, parts = text.extract(texts, _STAMP)
    parts["date"] = pc.if_else(timed, pc.binary_join_element_wise(parts["date"], parts["year"], ""), texts)
    return timed, parts


def dates_in(texts: Cells) -> tuple[list[str], Array]:
    """The distinct dates of some stamps, and each stamp's index into them."""
    dates, codes = text.distinct(_split(texts)[1]["date"])
    return dates.to_pylist(), codes


def are_dates(texts: Cells) -> Array:
    dates, codes = dates_in(texts)
    return np.asarray(np.array([any(midnight(d, order) != MISSING for order in ORDERS) for d in dates], bool)[codes])


def _integers(digits: Cells) -> Array:
    return to_numpy(pc.utf8_lpad(digits, 1, "0").cast(pa.int64()))


def _since_midnight(parts: dict[str, Cells]) -> tuple[Array, Array]:
    """Nanoseconds, and whether the hour fits its AM or PM."""
    hour = _integers(parts["hour"])
    half, afternoon = text.matches(parts["half"], "."), text.matches(parts["half"], "^[Pp]")
    seconds = np.where(half, hour % 12 + 12 * afternoon, hour) * 3600
    seconds += _integers(parts["minute"]) * 60 + _integers(parts["second"])
    tenths_of_ns = _integers(pc.utf8_rpad(pc.utf8_slice_codeunits(parts["fraction"], 0, 10), 10, "0"))
    return seconds * SECOND + (tenths_of_ns + 5) // 10, ~half | (hour <= 12)


def read_times_of_day(texts: Cells) -> Array:
    found, parts = text.extract(pc.utf8_trim_whitespace(texts), _TIME_OF_DAY)
    times, valid = _since_midnight(parts)
    return np.where(found & valid, times + _integers(parts["days"]) * DAY, MISSING)


def _offset(zone: str, unknown_zone: Callable[[str], None]) -> int:
    """Nanoseconds east of UTC, or MISSING for local time."""
    if match := re.search(r"([-+])(\d\d?):?(\d\d)?\b", zone):
        return int(match[1] + "1") * (int(match[2]) * 60 + int(match[3] or 0)) * 60 * SECOND
    if zone.upper() in _ABBREVIATIONS:
        return _ABBREVIATIONS[zone.upper()] * 3600 * SECOND
    if zone:
        unknown_zone(zone)
    return MISSING


def from_timestamps(stamps: Cells) -> Readings:
    per_tick = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}[stamps.type.unit]
    ticks = to_numpy(stamps.cast(pa.int64()).fill_null(MISSING))
    first, last = (midnight(f"{year}-01-01", "") // per_tick for year in (_YEARS[0], _YEARS[-1]))
    times = np.where((ticks >= first) & (ticks < last + 365 * DAY // per_tick), ticks * per_tick, MISSING)
    return Readings(times, np.full(len(times), not stamps.type.tz))


def read_dates(texts: Cells, order_of: Callable[[str], str], unknown_zone: Callable[[str], None]) -> Readings:
    """Read stamps of any spelling. `order_of` is asked only about dates such as 01/02/2026."""
    if text.matches(texts[:1], r"^\d{4}/").any() and text.matches(texts, r"^(\d{4}/\d\d/\d\d [^/]*|[^/]*)$").all():
        texts = pc.replace_substring(texts, "/", "-")  # as nvidia-smi writes them, each stamp another
    for zone in (None, "UTC"):
        if (stamps := text.try_cast(texts, pa.timestamp("ns", zone))) is not None:
            return from_timestamps(stamps)
    # One empty row or footer must not send a whole batch the slow way.
    iso = text.matches(texts, r"^\d{4}-\d\d-\d\d[T ]\d\d(:\d\d)?(:\d\d)?(\.\d{1,9})?(Z|[-+]\d\d:?\d\d)?$")
    if iso.any() and not iso.all():
        readings = Readings(np.empty(len(texts), np.int64), np.empty(len(texts), bool))
        for rows in (iso, ~iso):
            readings.times[rows], readings.local[rows] = read_dates(texts.filter(rows), order_of, unknown_zone)
        return readings
    _, parts = _split(pc.replace_substring_regex(texts, r"^(\d{4}-\d\d-\d\d[T ]\d\d)(Z|[-+][\d:]+|)$", r"\1:00\2"))
    dates, date_codes = text.distinct(parts["date"])
    starts = [midnight(date, order_of(date) if needs_order(date) else "") for date in dates.to_pylist()]
    days = np.array(starts, np.int64)[date_codes]
    times, valid = _since_midnight(parts)
    valid &= (days != MISSING) & (times <= DAY)
    zones, zone_codes = text.distinct(pc.if_else(valid, parts["zone"], ""))
    offsets = np.array([_offset(zone, unknown_zone) for zone in zones.to_pylist()], np.int64)[zone_codes]
    local = offsets == MISSING
    return Readings(np.where(valid, days + times - np.where(local, 0, offsets), MISSING), local)


def read_formatted(texts: Cells, form: str) -> Readings:
    """Read stamps by a strptime format."""
    zoned = "%z" in form.lower()
    stamps = pd.to_datetime(pc.utf8_trim_whitespace(texts).to_pandas(), format=form, errors="coerce", utc=zoned)
    return from_timestamps(pa.array(stamps))
