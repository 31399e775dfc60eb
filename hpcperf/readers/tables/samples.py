"""A table of point events, each with its rank, values and labels."""

import re

import numpy as np
import pandas as pd
from msgspec import structs

from hpcperf.model.shapes import MISSING, Array, Columns, take
from hpcperf.readers.part import Part
from hpcperf.readers.tables import names
from hpcperf.readers.tables.cells import Coded, is_placeholder
from hpcperf.readers.tables.measures import Measure, ValueColumn, keep_named_rows, value_columns
from hpcperf.readers.tables.roles import SAMPLE_ROLES, assign_roles, label_names, whole_numbers
from hpcperf.readers.tables.rows import SKIPPED_BY_CLOCKS, RowReader, Rows
from hpcperf.readers.tables.table import Table

#: Numbers that name something, beside those that do so in any table.
_IDENTIFIERS = ("address", "ip", "pid", "sourceline", "phase", "region", "variable")
#: A long table's rows are spread over a column for each metric, this many cells at a time.
_SPREAD_CELLS = 1 << 22


def read(part: Part, table: Table, integer_keys: dict[int, str] | None = None) -> None:
    """`integer_keys` names columns of numbers to group and filter by, which have too many values for labels."""
    part.is_trace, integer_keys = True, integer_keys or {}
    roles = assign_roles(part, table, SAMPLE_ROLES)
    roles.texts = [column for column in roles.texts if column not in integer_keys]
    roles.numbers = {column: header for column, header in roles.numbers.items() if column not in integer_keys}
    metric = roles.columns.get("metric")
    if metric is not None and metric not in roles.rules and names.key_of(table.names[metric]) == "variable":
        # In samples, that is the program's variable and not the name of a metric.
        value = roles.columns.pop("value")
        roles.texts.append(roles.columns.pop("metric"))
        roles.numbers[value] = table.names[value]
    indexes = [
        column
        for column, header in roles.numbers.items()
        if names.key_of(header) in names.INDEXES + _IDENTIFIERS
        and column not in roles.rules
        and whole_numbers(table, column)
    ]
    labels = label_names(table, sorted(roles.texts + indexes), roles.labels)
    roles.numbers = {column: header for column, header in roles.numbers.items() if column not in indexes}
    reader = RowReader(part, table, roles, ["time"])
    values = value_columns(part, table, roles, reader, "event")
    stored = _StoredColumns(part)
    for rows, readings in reader.batches(labels, needs_rank=True):
        measures = np.zeros(len(rows), np.int32)
        if values and values[0].is_long:
            kept, measures = keep_named_rows(rows, values[0], roles.columns["metric"])
            readings = readings.take(kept)
        locations = reader.locations(rows)
        times = reader.stamps.place(readings, locations.astype(np.int64) << 24 | measures)
        exist = rows.drop(times == MISSING, SKIPPED_BY_CLOCKS, roles.columns["time"])
        locations, measures, columns = locations[exist], measures[exist], {"time": times[exist]}
        if "iteration" in roles.columns:
            columns["iteration"] = reader.iterations(rows, roles.columns["iteration"])
        for column, name in integer_keys.items():
            columns[part.key_column(name)], unreadable = _as_integers(rows.coded(column))
            reader.faults.blank(rows.batch, np.flatnonzero(unreadable), table.names[column], column)
        for column, name in labels.items():
            coded = rows.coded(column)
            used, codes = _in_order_of_use(coded.codes)
            texts = [None if is_placeholder(coded.texts[code]) else coded.texts[code] for code in used]
            columns |= part.label_column("samples", name, texts, codes)
        for wide in (column for column in values if not column.is_long):
            floats, written = wide.read(rows)
            columns[stored.name(wide.measures[0])] = _narrowed(floats, written.as_integers(floats))
        if values and values[0].is_long:
            _add_long(part, rows, values[0], measures, locations, columns, stored)
        else:
            part.add("samples", locations, columns)
    stored.finish()


def _as_integers(coded: Coded) -> tuple[Array, Array]:
    """Each row's number, of which an address of 64 bits wraps round; and whether its text is something else."""
    values = [_integer(text) for text in coded.texts]
    unreadable = [value is None and not is_placeholder(text) for value, text in zip(values, coded.texts, strict=True)]
    wrapped = np.array([(MISSING if value is None else value) % 2**64 for value in values], np.uint64)
    return wrapped.view(np.int64)[coded.codes], np.array(unreadable, bool)[coded.codes]


def _integer(text: str) -> int | None:
    if re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}", text):
        return int(text, 16)
    is_whole = re.fullmatch(r"-?(\d{1,20}|\d{1,3}(\W\d{3}){1,6})", text)
    return int(re.sub(r"(?<=\d)\W", "", text)) if is_whole else None


def _in_order_of_use(codes: Array) -> tuple[list[int], Array]:
    """Renumber codes by first use, so that texts of dropped rows and the batches' edges leave no mark."""

    renumbered, used = pd.factorize(codes)
    return used.tolist(), renumbered


def _narrowed(floats: Array, integers: Array | None) -> Array:
    return floats if integers is None else integers


class _StoredColumns:
    """Names the column of each metric. Samples have no labels for a metric, so its name has to tell it apart."""

    def __init__(self, part: Part) -> None:
        self._part = part
        self._columns: dict[Measure, tuple[str, str]] = {}

    def name(self, measure: Measure) -> str:
        assert measure.meaning
        if measure not in self._columns:
            metric = measure.meaning.metric
            taken = metric.name in (name for name, _ in self._columns.values())
            name = measure.header if taken else metric.name
            self._columns[measure] = name, self._part.value_column("samples", structs.replace(metric, name=name))
        return self._columns[measure][1]

    def finish(self) -> None:
        """A metric's unit may have shown only after its column was declared."""
        for measure, (name, _) in self._columns.items():
            assert measure.meaning
            self._part.value_column("samples", structs.replace(measure.meaning.metric, name=name))
            measure.finish()


def _add_long(
    part: Part, rows: Rows, values: ValueColumn, measures: Array, locations: Array, columns: Columns,
    stored: _StoredColumns,
) -> None:  # fmt: skip
    floats, written = values.read(rows, measures)
    present, _ = _in_order_of_use(measures)
    step = max(_SPREAD_CELLS // max(len(present), 1), 1)
    for start in range(0, len(rows), step):
        piece = slice(start, start + step)
        spread = take(columns, piece)
        for measure in present:
            own = np.where(measures[piece] == measure, floats[piece], np.nan)
            spread[stored.name(values.measures[measure])] = _narrowed(own, written.take(piece).as_integers(own))
        part.add("samples", locations[piece], spread)
