"""A log's stamps. How they are spelled is settled once, on a sample of the whole file."""

import datetime as dt
import re
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.kernels.log_lines import read_yearless, running_months
from hpcperf.kernels.strings import buffers_of
from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import SECOND, Clock, format_stamp, nanoseconds_per, parse_stamp
from hpcperf.model.units import dimension_of
from hpcperf.readers.options import Options
from hpcperf.readers.source import Source
from hpcperf.readers.tables import counts, dates
from hpcperf.readers.tables.cells import Cells, distinct, matches, to_numpy
from hpcperf.readers.tables.dates import DAY, Readings

_NUMBER = r"^\d{1,19}(\.\d+)?$"
_YEAR_REMEDY = "--start DATE gives the year of the first line"


class Style(Enum):
    DATE = auto()
    NUMBER = auto()
    ABSENT = auto()


def _without_year(texts: Cells) -> tuple[Array, Array]:
    return read_yearless(*buffers_of(texts))


def _trimmed(texts: Cells) -> Cells:
    return pc.ascii_trim(texts.cast(pa.string()), " \t[]")


def _in_months(months: Array, within: Array) -> Array:
    first = int(months.min())
    starts = np.arange(first, months.max() + 2).astype("M8[M]").astype("M8[ns]").view(np.int64)
    times = starts[months - first] + within
    return np.where(times < starts[months - first + 1], times, MISSING)


@dataclass(frozen=True)
class Spelling:
    style: Style
    clock: Clock
    per_unit: int = SECOND
    #: A strptime format, or the order of a date that is all numbers.
    stated: str = ""
    has_zone_option: bool = False
    #: For stamps that have no year: where the log stands before the next is read. See `running_months`.
    calendar: tuple[int, int] = (0, 0)
    assumption: str = ""

    def at(self, calendar: Array) -> "Spelling":
        return replace(self, calendar=(int(calendar[0]), int(calendar[1])))

    def read(self, source: Source, cells: Cells) -> tuple[Readings, Array]:
        """The stamps, and for each the `calendar` once it has been read."""
        if self.style == Style.NUMBER or "%" in self.stated:
            return self._read_dated(source, cells), np.broadcast_to(self.calendar, (len(cells), 2))
        months, within = _without_year(cells)
        calendars, dated = running_months(months, *self.calendar), months < 0
        readings = Readings(_in_months(calendars[:, 0], within), np.ones(len(cells), bool))
        if dated.any():
            readings.times[dated], readings.local[dated] = self._read_dated(source, cells.filter(dated))
        return readings, calendars

    def _read_dated(self, source: Source, cells: Cells) -> Readings:
        texts, codes = distinct(cells)
        texts = _trimmed(texts)
        if self.style == Style.NUMBER:
            times = counts.scale(pc.if_else(matches(texts, _NUMBER), texts, None), self.per_unit)
            if self.clock == Clock.UTC:  # a clock that was not yet set
                times = np.where(counts.is_unix_time(times), times, MISSING)
            return Readings(times[codes], np.zeros(len(cells), bool))
        if "%" in self.stated:
            return dates.read_formatted(texts, self.stated).take(codes)
        return self._read_dates(source, texts).take(codes)

    def _read_dates(self, source: Source, texts: Cells) -> Readings:
        def unknown_zone(zone: str) -> None:
            if not self.has_zone_option:
                raise source.error(f"the zone {zone!r} is not known, or names several. Give the zone with --tz.")

        if matches(texts[:1], r"^\d{4}-\d\d-\d\d-\d\d\.").any():
            texts = pc.replace_substring_regex(texts, r"^(.{10})-(\d\d)\.(\d\d)\.", r"\1 \2:\3:")
        if matches(texts[:1], r"^\d{4}-.*:\d\d,\d").any():
            texts = pc.replace_substring(texts, ",", ".")
        return dates.read_dates(texts, lambda date: self.stated or dates.ORDERS[0], unknown_zone)


def settle_spelling(source: Source, options: Options, sample: Cells | None) -> Spelling:
    if sample is None:
        return Spelling(Style.ABSENT, Clock.ORDER, assumption="The pattern has no group `time`, so lines have no time")
    stated = next((rule.unit for rule in reversed(options.rules()) if rule.names_exactly("time")), "")
    is_format = "%" in stated or stated.lower() in dates.ORDERS
    if stated and not is_format and dimension_of(stated) != "time":
        raise source.error(f"[{stated}] does not say how to read a time. Use a unit, dmy, mdy, ymd or a format.")
    texts = _trimmed(sample)
    are_numbers = matches(texts, _NUMBER)
    if 2 * are_numbers.sum() > len(texts) and not is_format:
        return _of_numbers(to_numpy(texts.filter(are_numbers).cast(pa.float64())), stated)
    spelling = Spelling(Style.DATE, Clock.UTC, has_zone_option=bool(options.tz))
    if "%" in stated:
        _check_format(source, stated)
        return replace(spelling, stated=stated)
    months, within = _without_year(texts)
    if np.any(months >= 0):
        return _with_year(source, options, spelling, months[months >= 0], within[months >= 0])
    return replace(spelling, stated=stated.lower() if is_format else _date_order(source, texts))


def _check_format(source: Source, form: str) -> None:
    try:
        dates.read_formatted(pa.array([""]), form)
    except (ValueError, re.error) as problem:
        raise source.error(f"{form!r} is not a format of dates: {problem}.") from None
    if not re.search("%[YyG]", form):
        raise source.error(f"the format {form!r} has no year. Only stamps such as Mar 1 10:00:00 can do without one.")


def _of_numbers(numbers: Array, unit: str) -> Spelling:
    units = [nanoseconds_per(unit)] if unit else [SECOND, 10**6, 10**3, 1]
    for per_unit in units:
        if counts.is_unix_time(np.median(numbers) * per_unit):
            return Spelling(Style.NUMBER, Clock.UTC, per_unit)
    assumption = "" if unit else "Times were read as seconds from an unknown start; --start TIME anchors them"
    return Spelling(Style.NUMBER, Clock.RELATIVE, units[0], assumption=assumption)


def _date_order(source: Source, texts: Cells) -> str:
    days = [date for date in dates.dates_in(texts)[0] if dates.needs_order(date)]
    readings = {order: tuple(dates.midnight(day, order) for day in days) for order in dates.ORDERS}
    fewest = min(days_read.count(MISSING) for days_read in readings.values())
    fitting = {days_read: order for order, days_read in readings.items() if days_read.count(MISSING) == fewest}
    if len(fitting) > 1:
        orders = " or ".join(f"--column 'time=time[{order}]'" for order in fitting.values())
        raise source.error(f"the date {days[0]!r} can be read in several ways. Say which with {orders}.")
    return next(iter(fitting.values()))


def _with_year(source: Source, options: Options, spelling: Spelling, months: Array, within: Array) -> Spelling:
    """The first line is in the year of --start. Otherwise the last is in the year before the file was last written."""
    running = running_months(months, months[0], months[0])[:, 0]
    if options.start:
        start = np.datetime64(parse_stamp(options.start, options.zone) + DAY // 2, "ns").astype("M8[M]").astype(int)
        year = int(max(running_months(months[:1], start, start)[0, 0], start)) // 12
        reason = "by --start"
    else:
        written, origin = _last_written(source)
        latest = written // (365 * DAY) + 1
        fits = [
            year
            for year in range(latest, max(latest - 9 - int(running[-1]) // 12, -1), -1)
            if _in_months(running[-1:] + 12 * year, np.zeros(1, np.int64))[0] + within[-1] <= written + 2 * DAY
        ]
        # Only a leap year has all the stamps of a log that includes February 29.
        year = min(fits or [0], key=lambda year: np.sum(_in_months(running + 12 * year, within) == MISSING))
        reason = f"by {origin}, {format_stamp(written)[:10]}; {_YEAR_REMEDY}"
    assumption = f"Stamps have no year, and a log was taken to begin in {1970 + year}, {reason}"
    return replace(spelling, assumption=assumption).at(np.full(2, 12 * year + months[0]))


def _last_written(source: Source) -> tuple[int, str]:
    """A copy has a new time of change, but keeps the date that logrotate put in its name."""
    assert source.path is not None
    if match := re.search(r"[-._](20\d\d)-?(0[1-9]|1[0-2])-?(0[1-9]|[12]\d|3[01])(?!\d)", source.path.name):
        month = dt.datetime(int(match[1]), int(match[2]), 1, tzinfo=dt.UTC)
        return int(month.timestamp()) * SECOND + (int(match[3]) - 1) * DAY, "the date in its name"
    return source.path.stat().st_mtime_ns, "its time of change"
