"""The messages, samples and totals that `hpcperf export` adds to trace-event JSON, as events of their own category.

Metadata events declare the contexts, locations and tables; each row is then an event whose `args` are its columns.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct

from hpcperf.kernels import json_events as scan
from hpcperf.model.contexts import ROOT, Frame
from hpcperf.model.metrics import Metric
from hpcperf.model.shapes import MISSING, Columns, Location
from hpcperf.readers.part import Part
from hpcperf.readers.trace_events.stream import EventStream

#: The events' category, and the member of the file's header that says that there are some.
ROWS = "hpcperfRows"


class Context(Struct, tag="context", omit_defaults=True):
    """They are numbered from 1, in the order of their events."""

    parent: int
    frame: Frame


class Place(Struct, tag="location"):
    """They are numbered from 0."""

    location: Location


class Layout(Struct, tag="table"):
    """The rows that follow are of this table."""

    shape: Literal["messages", "samples", "profiles"]
    types: dict[str, Literal["text", "int64", "float64"]]
    metrics: dict[str, Metric]


class Row(Struct, tag="row"):
    location: int
    context: int
    values: dict[str, str | int | float]


class _Event(Struct):
    args: Context | Place | Layout | Row
    #: Totals that have no timeline have none.
    ts: Decimal | None = None


def add_rows(part: Part, header: dict[str, Any]) -> None:
    """A pass of its own, after the threads, since the first that a rank lists is its main one."""
    if ROWS not in header:
        return
    tables = _Tables(part)
    try:
        for events in _batches(part):
            tables.add(events)
    except (msgspec.DecodeError, ArithmeticError, LookupError, TypeError, ValueError) as problem:
        raise part.source.error(f"a row is damaged ({problem}). Export the run again.", ROWS) from None


def _batches(part: Part) -> Iterator[list[_Event]]:
    decoder = msgspec.json.Decoder(_Event)
    with part.source.open() as file:
        for batch in EventStream(part, file).batches():
            codes, categories = batch.field(scan.CAT)
            own = np.array([category == ROWS for category in categories])[codes]
            spans = zip(batch.starts[scan.WHOLE, own].tolist(), batch.stops[scan.WHOLE, own].tolist(), strict=True)
            yield [decoder.decode(batch.data[start:stop].tobytes()) for start, stop in spans]


class _States:
    """A message is matched to its call by their context, and the trace's were made anew from its events."""

    def __init__(self, part: Part) -> None:
        self._part = part
        tracks = part.tables["states"].tracks() if "states" in part.tables else []
        self._tracks = {_identity(part.locations[track]): track for track in tracks}
        self._paths: list[tuple[str, ...]] = [()]
        self._location, self._times, self._contexts = -1, list[int](), list[int]()

    def holding(self, location: int, time: int, declared: int) -> int:
        """The context of the state at that time which has the declared one's regions; or else the declared one."""
        if location != self._location:
            self._load(location)
        for state in reversed(range(max(bisect_left(self._times, time) - 1, 0), bisect_right(self._times, time))):
            if self._path(self._contexts[state]) == self._path(declared):
                return self._contexts[state]
        return declared

    def _load(self, location: int) -> None:
        self._location, self._times, self._contexts = location, [], []
        if (track := self._tracks.get(_identity(self._part.locations[location]))) is not None:
            for states in self._part.tables["states"].read(track):
                self._times += states["time"].tolist()
                self._contexts += states["context"].tolist()

    def _path(self, context: int) -> tuple[str, ...]:
        tree = self._part.tree
        while len(self._paths) <= context:
            outer, frame = self._paths[tree.parents[len(self._paths)]], tree.frames[len(self._paths)]
            self._paths.append((*outer, frame.value) if frame.region else outer)
        return self._paths[context]


def _identity(place: Location) -> tuple[int | None, str, str, str]:
    return place.rank, place.kind, place.device, place.thread


class _Tables:
    def __init__(self, part: Part) -> None:
        self._part, self._states = part, _States(part)
        self._contexts, self._locations, self._layouts = [ROOT], list[int](), list[Layout]()

    def add(self, events: list[_Event]) -> None:
        part = self._part
        rows: dict[int, list[tuple[int, Row]]] = defaultdict(list)
        for event in events:
            if isinstance(found := event.args, Row):
                time = -part.origin if event.ts is None else int(event.ts * 1000)
                rows[len(self._layouts) - 1].append((time, found))
            elif isinstance(found, Context):
                frame = found.frame
                if frame.region:
                    frame = part.region(frame.value, frame.attribute, frame.phase, frame.activity)
                self._contexts.append(part.tree.child(self._contexts[found.parent], frame))
            elif isinstance(found, Place):
                self._locations.append(part.add_location(found.location))
            else:
                self._layouts.append(found)
        for table, timed in rows.items():
            self._add_rows(self._layouts[table], *zip(*timed, strict=True))

    def _add_rows(self, layout: Layout, times: tuple[int, ...], rows: tuple[Row, ...]) -> None:
        part, shape = self._part, layout.shape
        locations = [self._locations[row.location] for row in rows]
        contexts = [self._contexts[row.context] for row in rows]
        if shape == "messages":
            contexts = list(map(self._states.holding, locations, times, contexts))
        columns: Columns = {"time": np.array(times, np.int64), "context": np.array(contexts, np.int32)}
        for name, kind in layout.types.items():
            if kind == "text":
                texts = [str(row.values[name]) if name in row.values else None for row in rows]
                columns |= part.label_column(shape, name, texts, np.arange(len(rows)))
            else:
                absent = MISSING if kind == "int64" else np.nan
                columns[part.key_column(name)] = np.array([row.values.get(name, absent) for row in rows], kind)
            if name in layout.metrics:
                part.metrics[shape, name] = layout.metrics[name]
        part.add(shape, np.array(locations, np.int32), columns)
