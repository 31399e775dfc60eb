"""A table of readings as series: one for each metric, node and set of labels."""

import re

import numpy as np

from hpcperf.model.errors import listing
from hpcperf.model.shapes import MISSING, Array
from hpcperf.readers.part import Meaning, Part
from hpcperf.readers.tables import names
from hpcperf.readers.tables.cells import is_placeholder
from hpcperf.readers.tables.groups import Groups, Key
from hpcperf.readers.tables.identity import identifying
from hpcperf.readers.tables.measures import Extent, Measure, ValueColumn, keep_named_rows, value_columns
from hpcperf.readers.tables.roles import READING_ROLES, Roles, assign_roles, label_names, whole_numbers
from hpcperf.readers.tables.rows import SKIPPED_BY_CLOCKS, RowReader, rank_in
from hpcperf.readers.tables.table import Table

MOST_SERIES = 2_000_000
#: A column named `gpu` or `cpu` whose numbers stay below this is an index; with larger ones it may be a load.
_SMALL_INDEX = 16


def read(part: Part, table: Table) -> None:
    roles = assign_roles(part, table, READING_ROLES)
    reader = RowReader(part, table, roles, ["time"])
    places = {role: roles.columns[role] for role in ("node", "rank", "thread", "metric") if role in roles.columns}
    extent = _extent(part, table, roles)
    _choose_labels(part, table, roles, reader, list(places.values()))
    values = value_columns(part, table, roles, reader, extent)
    if not values:
        remedy = "Spans of time need a column that names their region, as in --column 'NAME=region'."
        raise table.error(f"no column beside the time holds readings. {remedy}")
    key_columns = [*places.values(), *roles.labels]
    tracks = _Tracks(part, table, reader, list(places), list(roles.labels.values()), values)
    for rows, readings in reader.batches(roles.labels, needs_rank=False, floats=[column.column for column in values]):
        measures = None
        if values[0].is_long:
            kept, measures = keep_named_rows(rows, values[0], places["metric"])
            readings = readings.take(kept)
        groups = tracks.groups.identify([rows.coded(column) for column in key_columns], len(rows))
        tracks.add_new(groups, measures)
        times = reader.stamps.place(readings, groups)
        exist = rows.drop(times == MISSING, SKIPPED_BY_CLOCKS, roles.columns["time"])
        times, groups, measures = times[exist], groups[exist], None if measures is None else measures[exist]
        for column, series in zip(values, tracks.series, strict=True):
            floats, _ = column.read(rows, measures if column.is_long else None)
            part.add("series", series[groups], {"time": times, "value": floats})
    tracks.finish()


def _extent(part: Part, table: Table, roles: Roles) -> Extent:
    """Whether rows have a start as well as the end that they are stamped at. The start is then set aside."""
    start = names.column_named(table.names, [*roles.numbers, *roles.texts], names.ROLE_NAMES["start"])
    if start is None or names.key_of(table.names[roles.columns["time"]]) not in names.ROLE_NAMES["end"]:
        return "moment"
    roles.numbers = {column: header for column, header in roles.numbers.items() if column != start}
    roles.texts = [column for column in roles.texts if column != start]
    part.note("assumed", "Rows with a start and an end were read as amounts or means since the end of the row before")
    return "span"


def _choose_labels(part: Part, table: Table, roles: Roles, reader: RowReader, places: list[int]) -> None:
    certain = [column for column in roles.texts if names.key_of(table.names[column]) in names.IDENTITIES]
    doubtful = [column for column in roles.texts if column not in certain]
    for column, header in roles.numbers.items():
        key = names.key_of(header)
        if key in names.IDENTITIES and column not in roles.rules and (numbers := whole_numbers(table, column)):
            may_be_load = key in names.INDEXES_OR_LOADS and max(numbers) >= _SMALL_INDEX
            (doubtful if may_be_load else certain).append(column)
    if "value" not in roles.columns and set(roles.numbers) <= {*certain, *doubtful}:
        # Something was measured, so time,node,cpu holds a load.
        loads = [column for column, name in roles.numbers.items() if names.key_of(name) in names.INDEXES_OR_LOADS]
        certain, doubtful = (
            [column for column in chosen if column not in loads[-1:]] for chosen in (certain, doubtful)
        )
    chosen = sorted(certain + identifying(table, roles, reader, [*places, *roles.labels, *certain], doubtful))
    roles.labels = label_names(table, chosen, roles.labels)
    roles.numbers = {column: header for column, header in roles.numbers.items() if column not in chosen}
    if left_out := [table.names[column] for column in roles.texts if column not in chosen]:
        text = f"Columns of text that changes over time were left out: {listing(map(repr, left_out))}"
        part.note("dropped", f"{text}. If one names what was measured, add --column '{left_out[0]}=label'")


class _Tracks:
    """Adds the series of each new combination of node, rank and labels."""

    def __init__(
        self, part: Part, table: Table, reader: RowReader, places: list[str], labels: list[str],
        values: list[ValueColumn],
    ) -> None:  # fmt: skip
        self._part, self._table, self._reader = part, table, reader
        self._places, self._labels, self._values = places, labels, values
        self.groups = Groups()
        #: For each value column, the series of each group.
        self.series = [np.empty(0, np.int32) for _ in values]
        self._known: dict[tuple[object, ...], int] = {}
        self._measures: dict[int, Measure] = {}

    def add_new(self, groups: Array, measures: Array | None) -> None:
        first = len(self.series[0])
        if first == len(self.groups.keys):
            return
        if len(self.groups.keys) * len(self._values) > MOST_SERIES:
            cause = f"the table has more than the limit of {MOST_SERIES:,} series."
            raise self._table.error(f"{cause} Leave out a column of many values with --column 'NAME=skip'.")
        measure_of = np.zeros(len(self.groups.keys), np.int32)
        if measures is not None:
            measure_of[groups] = measures
        new = [
            [self._add(key, column.measures[measure if column.is_long else 0]) for column in self._values]
            for key, measure in zip(self.groups.keys[first:], measure_of[first:].tolist(), strict=True)
        ]
        self.series = [
            np.append(old, ids).astype(np.int32) for old, ids in zip(self.series, np.array(new).T, strict=True)
        ]

    def _add(self, key: Key, measure: Measure) -> int:
        assert measure.meaning
        place = dict(zip(self._places, key, strict=False))
        texts = zip(self._labels, key[len(self._places) :], strict=True)
        labels = measure.meaning.labels | {name: text for name, text in texts if not is_placeholder(text)}
        if device := re.fullmatch(r"(?i)(?:gpu|cuda|device)[ :_-]?(\d+)", labels.get("device", "")):
            labels["device"] = device[1]
        node = labels.pop("node", place.get("node", ""))
        location = None
        if rank_in(place.get("rank", "")) is not None:
            location = self._reader.location(place["rank"], place.get("thread", ""), node)
        elif place.get("thread"):
            labels["thread"] = place["thread"]
        identity = id(measure), node, location, *sorted(labels.items())
        if identity not in self._known:
            self._known[identity] = self._part.add_series(Meaning(measure.meaning.metric, labels), node, location)
            self._measures[self._known[identity]] = measure
        return self._known[identity]

    def finish(self) -> None:
        """A metric's unit may have shown only after its series were added."""
        for series, measure in self._measures.items():
            assert measure.meaning
            self._part.series[series].metric = measure.meaning.metric
        for column in self._values:
            for measure in column.measures:
                measure.finish()
