"""A table's time columns as int64 nanoseconds, and the clock that they are on."""

import datetime as dt
import re
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import EARLIEST, EARLIEST_UNIX_TIME, SECOND, Clock, nanoseconds_per, parse_zone
from hpcperf.model.units import dimension_of, split_unit
from hpcperf.readers.part import Part
from hpcperf.readers.tables import cells as text
from hpcperf.readers.tables import counts, dates
from hpcperf.readers.tables.cells import Cells
from hpcperf.readers.tables.date_order import DateOrder
from hpcperf.readers.tables.dates import DAY, Readings
from hpcperf.readers.tables.names import time_unit_in
from hpcperf.readers.tables.numbers import Numbers, Spelling, unit_symbol, units_of_numbers
from hpcperf.readers.tables.table import Batch, Table, commonest
from hpcperf.readers.tables.wall_clock import Midnights, RepeatedHour, to_utc

_SERIAL = "excel"


class Style(Enum):
    DATE = auto()
    TIME_OF_DAY = auto()
    NUMBER = auto()


def style_of(sample: list[str]) -> Style | None:
    """How most of some cells spell a time."""
    texts = pa.array(sample, pa.string())
    votes = {
        Style.DATE: int(dates.are_dates(texts).sum()),
        Style.TIME_OF_DAY: int(np.sum(dates.read_times_of_day(texts) != MISSING)),
        Style.NUMBER: sum(not unit or dimension_of(unit) == "time" for unit in units_of_numbers(sample)),
    }
    best = max(votes, key=votes.__getitem__)
    return best if votes[best] else None


class TimeColumn(NamedTuple):
    column: int
    role: str = "time"
    stated: str = ""  # by --column: a unit, a date order or a format
    date_column: int | None = None  # if the date stands apart from the time of day


class Stamps:
    """Reads the columns that are on one clock: a time, or a start and an end."""

    def __init__(self, part: Part, table: Table, numbers: Numbers, columns: list[TimeColumn]) -> None:
        self._part, self._table, self._numbers, self._columns = part, table, numbers, columns
        first = columns[0]
        self._name = split_unit(table.names[first.column])[0] or "*"
        self._flag = f"--column '{self._name}={first.role}[{{}}]'"
        self._stated = next((column.stated for column in columns if column.stated), "")
        self._check_stated()
        sample = [cell for column in columns for cell in table.sample(column.column)]
        self.style = style_of(sample) or Style.DATE
        if first.date_column is not None or "%" in self._stated or self._stated.lower() in dates.ORDERS:
            self.style = Style.DATE
        elif self.style == Style.DATE and self._stated and units_of_numbers(sample):
            self.style = Style.NUMBER  # 20260301 is a date only until the user gives it a unit
        #: Nanoseconds in 1, for numbers that have no unit beside them or in their own header.
        self.per_unit = SECOND
        self._serial_resolution = 0
        self.clock = Clock.UTC if self.style == Style.DATE else Clock.RELATIVE
        if self.style == Style.NUMBER:
            self._settle_numbers(sample)
        self._order = DateOrder(part, table, lambda batch: [self._dated(batch, c) for c in columns], self._flag)
        self._repeated_hour = RepeatedHour(lambda: self._direction, of_events=part.is_trace)
        self._midnights = Midnights(lambda: self._direction)
        self._zone = self._zone_in_header() or (parse_zone(part.options.tz) if part.options.tz else None)
        self._saw_local = False
        self._repeated = 0

    def _check_stated(self) -> None:
        for stated in (column.stated for column in self._columns if column.stated):
            if "%" in stated:
                try:
                    dates.read_formatted(pa.array([""]), stated)
                except (ValueError, re.error) as problem:
                    raise self._table.error(f"{stated!r} is not a format of dates: {problem}.") from None
                if not re.search("%[YyG]", stated):
                    raise self._table.error(f"the format {stated!r} has no year. Times of day need no format.")
            elif stated.lower() not in (*dates.ORDERS, _SERIAL) and dimension_of(stated) != "time":
                choices = "a unit (ns, us, ms, s, min, h, d), dmy, mdy, ymd, excel or a format such as %d.%m.%Y %H%M"
                raise self._table.error(f"[{stated}] does not say how to read a time. Use {choices}.")

    def unit_of(self, column: TimeColumn) -> str:
        """The unit that the user, the header or the row of units gives a column."""
        table = self._table
        units = column.stated, time_unit_in(table.names[column.column]), unit_symbol(table.units[column.column])
        return next((unit for unit in units if dimension_of(unit) == "time"), "")

    def _settle_numbers(self, sample: list[str]) -> None:
        spelling = Spelling(pa.array(sample, pa.string()))
        plain = spelling.plain({".": True, ",": True}).drop_null()
        values = text.to_numpy(plain.cast(pa.float64()))
        in_cells = commonest([unit for unit in units_of_numbers(sample) if dimension_of(unit) == "time"])
        unit = next(filter(None, map(self.unit_of, self._columns)), in_cells)
        decimals = max((len(re.sub(r"^[^.]*\.?|e.*", "", number)) for number in plain.to_pylist()), default=0)
        named_date = "date" in self._name.lower()
        serial = counts.could_be_serial(values) and (named_date or counts.falls_on_the_clock(values, decimals))
        if self._stated.lower() == _SERIAL or (serial and not unit):
            self.clock, self.per_unit, self._serial_resolution = Clock.UTC, DAY, counts.serial_resolution(decimals)
            if not self._stated:
                note = f"Times were read as a spreadsheet's serial dates; if they are seconds, add {self._flag}"
                self._part.note("assumed", note.replace("[{}]", "[s]"))
        elif unit:
            self.per_unit = nanoseconds_per(unit)
            times = self.read(self._table.head, self._columns[0]).times
            self.clock = Clock.UTC if counts.mostly_unix(times[times != MISSING]) else Clock.RELATIVE
        elif per_unit := counts.unix_unit(values):
            self.clock, self.per_unit = Clock.UTC, per_unit
        else:
            self.clock, self.per_unit = Clock.ORDER, SECOND if self._largest() < -EARLIEST / SECOND / 2 else 1
            flags = [self._flag.replace("[{}]", f"[{u}]") for u in ["s"] + [_SERIAL] * counts.could_be_serial(values)]
            self._part.note(
                "assumed", f"Times have no unit, so they give order only; name it with {' or '.join(flags)}"
            )

    def _largest(self) -> float:
        columns = [column.column for column in self._columns]
        batches = (self._numbers.read(c, batch.columns[c]).floats for batch in self._table.survey() for c in columns)
        return max((float(np.fmax.reduce(np.abs(floats), initial=0)) for floats in batches), default=0.0)

    def _zone_in_header(self) -> dt.tzinfo | None:
        column = self._columns[0].column
        header = f"{self._table.names[column]} ({self._table.units[column]})"
        stated = re.search(r"(?i)(?<![a-z])(?:utc|gmt)(?![a-z]) ?([-+]\d[\d:]*)?|[(\[]([a-z]+/[a-z_/]+)[)\]]", header)
        try:
            return parse_zone(stated[1] or stated[2] or "UTC") if stated else None
        except HpcperfError:  # such as (dd/mm/yyyy)
            return None

    def _dated(self, batch: Batch, column: TimeColumn) -> Cells:
        cells = text.as_text(batch.columns[column.column])
        if column.date_column is None:
            return cells
        day = pc.replace_substring_regex(text.as_text(batch.columns[column.date_column]), r"[T ]00:00[0:.]*$", "")
        return pc.if_else(text.are_placeholders(cells), "", pc.binary_join_element_wise(day, cells, " "))

    def read(self, batch: Batch, column: TimeColumn) -> Readings:
        """A column's times as they are written. This changes nothing, so surveys may call it too."""
        cells = batch.columns[column.column] if column.date_column is None else self._dated(batch, column)
        if pa.types.is_timestamp(cells.type):
            return dates.from_timestamps(cells)
        if pa.types.is_integer(cells.type) and self.style == Style.NUMBER:
            return self._from_numbers(counts.scale(cells, self._per_unit_of(column)))
        values, codes = text.distinct(cells)
        return self._read_distinct(values, column).take(codes)

    def _read_distinct(self, values: Cells, column: TimeColumn) -> Readings:
        if self.style == Style.NUMBER:
            return self._from_numbers(self.lengths(values, column.column, self._per_unit_of(column)))
        texts = text.as_text(values)
        if self.style == Style.TIME_OF_DAY:
            return Readings(dates.read_times_of_day(texts), np.zeros(len(texts), bool))
        stated = column.stated or self._stated
        if "%" in stated:
            return dates.read_formatted(texts, stated)
        order_of = (lambda date: stated.lower()) if stated.lower() in dates.ORDERS else self._order
        return dates.read_dates(texts, order_of, self._unknown_zone)

    def _per_unit_of(self, column: TimeColumn) -> int:
        unit = self.unit_of(column)
        return nanoseconds_per(unit) if unit and not self._serial_resolution else self.per_unit

    def lengths(self, values: Cells, column: int, per_unit: int) -> Array:
        """Numbers, each in the unit beside it or else in `per_unit`, as nanoseconds."""
        texts = text.as_text(values)
        bare = text.matches(texts, r"^-?\d+(\.\d+)?([eE][-+]?\d{1,3})?$")
        if text.is_number_type(values) or (bare.all() and self._numbers.presumed_mark(column) == "."):
            return counts.scale(pc.if_else(bare, texts, None), per_unit)
        plain, written = self._numbers.spell_plainly(column, texts)
        units, codes = text.distinct(written)
        lengths = np.full(len(texts), MISSING)
        for code, unit in enumerate(map(unit_symbol, units.to_pylist())):
            if not unit or dimension_of(unit) == "time":
                rows = codes == code
                lengths[rows] = counts.scale(plain.filter(rows), nanoseconds_per(unit) if unit else per_unit)
        return lengths

    def _from_numbers(self, times: Array) -> Readings:
        known = times != MISSING
        if step := self._serial_resolution:
            times = (times + counts.SERIAL_ORIGIN + step // 2) // step * step
        elif self.clock == Clock.UTC:
            known &= times >= EARLIEST_UNIX_TIME
        return Readings(np.where(known, times, MISSING), np.full(len(times), bool(step)))

    def _unknown_zone(self, zone: str) -> None:
        if not self._zone:
            raise self._table.error(f"the zone {zone!r} is not known, or names several. Give the zone with --tz.")

    @cached_property
    def _direction(self) -> int:
        """1 if the oldest row comes first, and -1 if the newest does."""
        balance, last = 0, np.empty(0, np.int64)
        for batch in self._table.survey():
            times = self.read(batch, self._columns[0]).times
            times = np.concatenate([last, times[times != MISSING]])
            steps = np.diff(times)
            if self.style == Style.TIME_OF_DAY:
                steps = steps[np.abs(steps) < DAY // 2]
            balance, last = balance + int(np.sign(steps).sum()), times[-1:]
            if abs(balance) > 8:
                break
        return -1 if balance < 0 else 1

    def _moments(self, readings: Readings) -> tuple[Array, Array]:
        """The earlier and later moment that each reading may stand for."""
        if not readings.local.any():
            return readings.times, readings.times
        self._saw_local = True
        if self._zone in (None, dt.UTC):
            return readings.times, readings.times
        early, late = to_utc(readings.times, self._zone or dt.UTC)
        return np.where(readings.local, early, readings.times), np.where(readings.local, late, readings.times)

    def place(self, readings: Readings, series: Array) -> Array:
        """Readings on the table's clock, MISSING where the zone skips them. Batches must come in order."""
        if self.style == Style.TIME_OF_DAY:
            return self._midnights.unroll(readings.times, series)
        early, late = self._moments(readings)
        if early is not late and len(twice := np.flatnonzero(early != late)):
            later = twice[self._repeated_hour.is_later(readings.times[twice], series[twice])]
            early[later] = late[later]
            self._repeated += len(twice)
        return early

    def place_ends(self, readings: Readings, starts: Readings, placed_starts: Array) -> Array:
        """Ends on the table's clock: of two moments that show the same time, the first that is not before the start."""
        if self.style == Style.TIME_OF_DAY:
            lengths = readings.times - starts.times
            return np.asarray(placed_starts + lengths + DAY * (lengths < -DAY // 2))
        if self._columns[0].date_column is not None and self._columns[0].date_column == self._columns[1].date_column:
            overnight = readings.times - starts.times < -DAY // 2
            readings = Readings(readings.times + DAY * overnight, readings.local)
        early, late = self._moments(readings)
        return np.where(early < placed_starts, late, early)

    def finish(self) -> None:
        part = self._part
        part.clock = self.clock
        if self._saw_local and not self._zone:
            part.note("assumed", "Stamps without a zone were read as UTC; --tz names another zone")
        text = "Stamps in the hour that the clocks repeat in autumn were placed by their order in the file"
        part.note("assumed", text, self._repeated)
        if self.style == Style.TIME_OF_DAY:
            part.note("assumed", "Times of day have no date, so they count from midnight of the first row's day")
            part.note("assumed", "Where the time of day went back, a new day began", self._midnights.passed)
