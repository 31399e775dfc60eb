"""A table's metrics, and their values brought to one unit each."""

import re
from typing import Literal

import numpy as np
from msgspec import structs

from hpcperf.model.errors import HpcperfError
from hpcperf.model.metrics import Kind, quantity_of
from hpcperf.model.shapes import Array
from hpcperf.model.units import answer_unit, comparable, conversion, dimension_of, find_unit, split_unit
from hpcperf.readers.part import Meaning, Part
from hpcperf.readers.tables.cells import Coded, is_placeholder
from hpcperf.readers.tables.groups import Groups
from hpcperf.readers.tables.names import as_meaning
from hpcperf.readers.tables.numbers import Values, unit_symbol, units_of_numbers
from hpcperf.readers.tables.roles import Roles
from hpcperf.readers.tables.rows import RowReader, Rows
from hpcperf.readers.tables.sentinels import suspects
from hpcperf.readers.tables.table import Table, commonest

#: What a row's numbers cover.
Extent = Literal["moment", "span", "event"]
_MILLI_OR_MEGA = re.compile(r"(?<=\w)(?:[ _.]| ?[(\[])m(wh?|j)[)\]]?$")


class Measure:
    """One metric. If its header has no unit, the first that a cell shows becomes its unit."""

    def __init__(self, part: Part, header: str, unit: str, extent: Extent) -> None:
        self._part, self.header, self._extent = part, header, extent
        self.meaning = self._meaning(unit)
        rule = part.rule_for(header)
        try:
            #: Numbers that the user says stand for no reading.
            self.masked = [float(value) for key, value in (rule.labels if rule else ()) if key == "missing"]
        except ValueError:
            raise HpcperfError(f"--column for {header!r}: @missing takes a number, as in @missing:-999.") from None
        self._units_seen: set[str] = set()

    def _meaning(self, unit: str) -> Meaning | None:
        kind = Kind.DELTA if self._extent == "event" else None
        meaning = self._part.meaning(self.header, unit, kind, otherwise=kind)
        if meaning is None:
            return None
        metric, rule = meaning.metric, self._part.rule_for(self.header)
        if self._extent == "span" and not (rule and rule.kind):
            metric = structs.replace(metric, kind=Kind.DELTA if metric.kind.is_amount else Kind.MEAN)
        if self._extent != "moment":
            metric = structs.replace(metric, otherwise=None)
        elif metric.quantity == "power" and not (rule and rule.kind):
            metric = structs.replace(metric, kind_assumed=True)
        if not metric.unit and (doubtful := _MILLI_OR_MEGA.search(self.header)):
            name, base = as_meaning(self.header[: doubtful.start()].strip()), doubtful[1].capitalize()
            cause = f"{self.header!r} may be in m{base} or in M{base}."
            raise self._part.source.error(f"{cause} Name the unit, as in --column '{self.header}={name}[m{base}]'.")
        labels = {key: value for key, value in meaning.labels.items() if key not in ("decimal", "missing")}
        return Meaning(metric, labels)

    def conversion_from(self, unit: str) -> tuple[float, float]:
        """Factor and offset for numbers written with `unit`. The factor is NaN if they measure another thing."""
        assert self.meaning
        metric = self.meaning.metric
        if unit and not metric.unit:
            named = quantity_of(metric.name, "")
            if not self._units_seen and (unit != "K" or named in ("", "temperature")):  # 60K joules are not kelvins
                self.meaning = self._meaning(unit)
            elif find_unit(unit) and named in ("", dimension_of(unit)):
                self.meaning = self._meaning(answer_unit(unit))  # beside "1.2 kW", the bare numbers above are watts
            assert self.meaning
            metric = self.meaning.metric
        if not unit:
            self._units_seen.add(unit)
            return 1.0, 0.0
        rule = self._part.rule_for(self.header)
        if comparable(unit, metric.unit) or (rule and rule.unit and not find_unit(unit)):
            self._units_seen.add(unit)
            return conversion(unit, metric.unit) if find_unit(unit) else (1.0, 0.0)
        return np.nan, 0.0

    def finish(self) -> None:
        if self.meaning and "" in self._units_seen and self._units_seen - {"", self.meaning.metric.unit}:
            metric = self.meaning.metric
            text = f"Some cells of {metric.name!r} have a unit and some none; the latter were read in {metric.unit}"
            self._part.note("assumed", text, metric=metric.name)


class ValueColumn:
    """A column of numbers: of one metric in a wide table, or of those that each row names in a long one."""

    def __init__(self, part: Part, table: Table, roles: Roles, reader: RowReader, column: int, extent: Extent) -> None:
        self._part, self._reader, self.column, self._extent = part, reader, column, extent
        self._table = table
        self.is_long = column == roles.columns.get("value")
        self._unit_column = roles.units.get(column)
        stated = "" if is_placeholder(table.units[column]) else unit_symbol(table.units[column])
        self._unit = split_unit(table.names[column])[1] or stated
        if self.is_long and (rule := roles.rules.get(column)):
            self._unit = rule.unit or self._unit
        self._names = Groups()
        self._spellings = Groups()
        self._conversions: list[tuple[float, float]] = []
        self.measures: list[Measure] = []
        if not self.is_long:
            self.measures.append(Measure(part, roles.numbers[column], self._unit, extent))
            if self.measures[0].meaning and (usual := commonest(units_of_numbers(table.sample(column)))):
                self.measures[0].conversion_from(usual)

    def name_rows(self, names: Coded) -> Array:
        """Each row's index into `measures`, in a long table."""
        found = self._names.identify([names], len(names.codes))
        for (header,) in self._names.keys[len(self.measures) :]:
            unit = "" if split_unit(header)[1] else self._unit
            self.measures.append(Measure(self._part, header, unit, self._extent))
        return found

    def count_skipped(self, lines: Array) -> None:
        self._reader.faults.count_good(lines)

    def read(self, rows: Rows, measures: Array | None = None) -> tuple[Array, Values]:
        """Each row's value in the unit of its measure, and the cells as they were written."""
        values = self._reader.numbers.read(self.column, rows.batch.columns[self.column])
        floats, unreadable = self._masked(values.floats, measures), values.unreadable
        written = floats
        present = ~np.isnan(floats)
        units = self._units(rows, values)
        if units is None and measures is None:
            if present.any():
                self.measures[0].conversion_from("")
        elif present.any():
            units = units or rows.coded(None)
            owners = np.zeros(len(rows), np.int32) if measures is None else measures
            keys = [Coded(list(map(str, range(len(self.measures)))), owners[present]), units.take(present)]
            spellings = self._spellings.identify(keys, int(present.sum()))
            for owner, unit in self._spellings.keys[len(self._conversions) :]:
                self._conversions.append(self.measures[int(owner)].conversion_from(unit))
            factor, offset = np.array(self._conversions)[spellings].T
            floats = floats.copy()
            floats[present] = floats[present] * factor + offset
            unreadable = (present & np.isnan(floats)) | (False if unreadable is None else unreadable)
        if unreadable is not None and len(bad := np.flatnonzero(unreadable)):
            owners = np.zeros(len(bad), np.int32) if measures is None else measures[bad]
            for index in np.unique(owners).tolist():
                self._reader.faults.blank(rows.batch, bad[owners == index], self.measures[index].header, self.column)
        self._flag_sentinels(rows, written, measures)
        return floats, values

    def _masked(self, floats: Array, measures: Array | None) -> Array:
        for index, measure in enumerate(self.measures):
            if measure.masked:
                masked = np.isin(floats, measure.masked) & (measures is None or measures == index)
                floats = np.where(masked, np.nan, floats)
                text = f"Cells of {measure.header!r} that --column names as missing were read so"
                self._part.note("repaired", text, int(masked.sum()))
        return floats

    def _flag_sentinels(self, rows: Rows, floats: Array, measures: Array | None) -> None:
        # Every sentinel passes for one among temperatures, which leaves few rows to judge by their own quantity.
        found = suspects(floats, "temperature")
        owners = np.zeros(len(found), np.int32) if measures is None else measures[found]
        for index in np.unique(owners).tolist():
            measure, own = self.measures[index], found[owners == index]
            assert measure.meaning
            metric = measure.meaning.metric
            if len(own := own[suspects(floats[own], metric.quantity)]):
                number, source = f"{floats[own[0]]}".removesuffix(".0"), split_unit(measure.header)[0]
                flag = f"--column '{source}={as_meaning(metric.name)}@missing:{number}'"
                text = f"Readings of {metric.name!r} look like a logger's mark for no reading, and were kept"
                example = f"first at {self._table.place(int(rows.batch.lines[own[0]]))}; {flag} masks them"
                self._part.note("assumed", text, len(own), example, metric.name)

    def _units(self, rows: Rows, values: Values) -> Coded | None:
        """The unit in each cell, or else in the row's unit column."""
        if self._unit_column is None:
            return values.units
        written = rows.coded(self._unit_column)
        symbols = ["" if is_placeholder(unit) else unit_symbol(unit.strip("[]()")) for unit in written.texts]
        if values.units is None:
            return Coded(symbols, written.codes)
        codes = np.where(values.units.is_empty(), written.codes, values.units.codes + len(symbols))
        return Coded(symbols + values.units.texts, codes)


def value_columns(part: Part, table: Table, roles: Roles, reader: RowReader, extent: Extent) -> list[ValueColumn]:
    """The long table's value column, if there is one, and then each metric's own."""
    indexes = [roles.columns["value"]] if "value" in roles.columns else []
    columns = [ValueColumn(part, table, roles, reader, column, extent) for column in [*indexes, *roles.numbers]]
    return [column for column in columns if column.is_long or column.measures[0].meaning]


def keep_named_rows(rows: Rows, values: ValueColumn, column: int) -> tuple[Array, Array]:
    """Leave out a long table's rows that name no metric or a skipped one. Gives those kept, and their measures."""
    kept = ~rows.coded(column).is_empty()
    rows.drop(~kept, "it names no metric", column)
    measures = values.name_rows(rows.coded(column))
    wanted = np.array([measure.meaning is not None for measure in values.measures], bool)[measures]
    if not wanted.all():
        values.count_skipped(rows.batch.lines[~wanted])
        rows.keep(wanted)
        kept[kept] = wanted
    return kept, measures[wanted]
