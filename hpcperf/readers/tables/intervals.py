"""A table of spans, each with its start, end and region, as the states of its locations."""

import numpy as np

from hpcperf.model.contexts import CONTEXT_KEYS, Frame
from hpcperf.model.errors import listing
from hpcperf.model.shapes import MISSING
from hpcperf.model.times import SECOND, Clock, nanoseconds_per
from hpcperf.model.units import dimension_of, split_unit
from hpcperf.readers.part import Part
from hpcperf.readers.sorter import Sorter
from hpcperf.readers.tables import cells, dates
from hpcperf.readers.tables.groups import Groups, Key
from hpcperf.readers.tables.numbers import units_of_numbers
from hpcperf.readers.tables.roles import SPAN_ROLES, Roles, assign_roles, label_names
from hpcperf.readers.tables.rows import SKIPPED_BY_CLOCKS, RowReader, Rows
from hpcperf.readers.tables.stamps import Stamps, Style, style_of
from hpcperf.readers.tables.table import Table, commonest
from hpcperf.readers.timelines import Frames, Timeline

#: A text column with more values than this is not made an attribute, since each value multiplies the contexts.
MOST_ATTRIBUTE_VALUES = 64
_TAKEN_KEYS = (*CONTEXT_KEYS, "run", "time", "node", "rank", "thread", "iteration")


def read(part: Part, table: Table) -> None:
    part.is_trace = True
    roles = assign_roles(part, table, SPAN_ROLES)
    has_end = "end" in roles.columns
    reader = RowReader(part, table, roles, ["start", "end"] if has_end else ["start"])
    lengths = None if has_end else _Durations(part, table, roles, reader.stamps)
    attributes = _choose_attributes(part, table, roles)
    region, phase = roles.columns.get("region"), roles.columns.get("phase")
    naming, ending = (
        roles.columns["phase" if region is None else "region"],
        roles.columns["end" if has_end else "duration"],
    )
    frames, chains, frame_ids = Frames(), Groups(), list[int]()
    spans = Sorter(part.scratch)
    for rows, starts in reader.batches(attributes, needs_rank=True):
        starts = starts.take(rows.drop(rows.coded(naming).is_empty(), "it names no region", naming))
        ends = lengths.read(rows) if lengths else reader.stamps.read(rows.batch, roles.time_column("end"))
        timed = rows.drop(ends.times == MISSING, f"its {table.names[ending]!r} is not a time", ending)
        starts, ends = starts.take(timed), ends.take(timed)
        locations = reader.locations(rows)
        start = reader.stamps.place(starts, locations)
        end = start + ends.times if lengths else reader.stamps.place_ends(ends, starts, start)
        exist = rows.drop((start == MISSING) | (end == MISSING), SKIPPED_BY_CLOCKS, roles.columns["start"])
        locations, start, end = locations[exist], start[exist], end[exist]
        forwards = rows.drop(end < start, "it ends before it starts", ending)
        keys = chains.identify([rows.coded(column) for column in (region, phase, *attributes)], len(rows))
        frame_ids += [frames.add(*_chain(part, key, attributes)) for key in chains.keys[len(frame_ids) :]]
        batch = {"time": start[forwards], "end": end[forwards], "frame": np.array(frame_ids, np.int64)[keys]}
        if "iteration" in roles.columns:
            batch["iteration"] = reader.iterations(rows, roles.columns["iteration"])
        spans.add(locations[forwards], batch)
    for location in spans.tracks():
        timeline = Timeline(part, frames, location)
        for batch in spans.read(location):
            timeline.feed_spans(batch)
        timeline.close()


def _chain(part: Part, key: Key, attributes: dict[int, str]) -> list[Frame]:
    region, phase, *values = key
    named = zip(attributes.values(), values, strict=True)
    chain = [Frame(name, value, region=False) for name, value in named if not cells.is_placeholder(value)]
    if not region:
        return [*chain, part.region(phase, phase=True)]
    if not cells.is_placeholder(phase):
        chain.insert(0, Frame("phase", phase, region=False, phase=True))
    return [*chain, part.region(region)]


def _choose_attributes(part: Part, table: Table, roles: Roles) -> dict[int, str]:
    values: dict[int, set[str]] = {c: set() for c in roles.texts if table.names[c].lower() not in _TAKEN_KEYS}
    for batch in table.survey() if values else ():
        for column, seen in values.items():
            seen.update(cells.Coded.of(batch.columns[column]).texts)
        if not (values := {column: seen for column, seen in values.items() if len(seen) <= MOST_ATTRIBUTE_VALUES}):
            break
    if left_out := [table.names[column] for column in sorted({*roles.texts, *roles.numbers} - values.keys())]:
        text = f"Columns of numbers or of many texts were left out of the intervals: {listing(map(repr, left_out))}"
        part.note("dropped", f"{text}. --column '{left_out[0]}=label' keeps one as an attribute")
    return label_names(table, list(values), roles.labels)


class _Durations:
    """The column that gives each span's length in place of its end."""

    def __init__(self, part: Part, table: Table, roles: Roles, stamps: Stamps) -> None:
        column = roles.time_column("duration")
        self._column, self._stamps = column.column, stamps
        sample = table.sample(self._column)
        self._on_a_clock = style_of(sample) == Style.TIME_OF_DAY
        in_cells = commonest([unit for unit in units_of_numbers(sample) if dimension_of(unit) == "time"])
        unit = stamps.unit_of(column) or in_cells or "s" * self._on_a_clock
        name, start = (split_unit(table.names[roles.columns[role]])[0] for role in ("duration", "start"))
        if unit and stamps.clock == Clock.ORDER:
            raise table.error(f"{name!r} has a unit but {start!r} has none. Name it with --column '{start}=start[s]'.")
        if not unit and (stamps.style != Style.NUMBER or (stamps.clock == Clock.UTC and stamps.per_unit > SECOND)):
            raise table.error(f"{name!r} has no unit. Name it with --column '{name}=duration[s]'.")
        if not unit and stamps.clock != Clock.ORDER:
            part.note(
                "assumed", f"{name!r} was read in the unit of {start!r}; --column '{name}=duration[ms]' names another"
            )
        self._per_unit = nanoseconds_per(unit) if unit else stamps.per_unit

    def read(self, rows: Rows) -> dates.Readings:
        values, codes = cells.distinct(rows.batch.columns[self._column])
        if self._on_a_clock:
            lengths = dates.read_times_of_day(cells.as_text(values))
        else:
            lengths = self._stamps.lengths(values, self._column, self._per_unit)
        return dates.Readings(lengths[codes], np.zeros(len(codes), bool))
