"""The messages, samples and totals that `hpcperf export` adds to trace-event JSON, as events of their own category.

Metadata events declare the contexts, locations and tables; each row is then an event whose `args` are its columns.
"""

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
    ts: Decimal = Decimal(0)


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


class _Tables:
    def __init__(self, part: Part) -> None:
        self._part = part
        self._contexts, self._locations, self._layouts = [ROOT], list[int](), list[Layout]()

    def add(self, events: list[_Event]) -> None:
        part = self._part
        rows: dict[int, list[tuple[int, Row]]] = defaultdict(list)
        for event in events:
            if isinstance(found := event.args, Row):
                rows[len(self._layouts) - 1].append((int(event.ts * 1000), found))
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
        columns: Columns = {
            "time": np.array(times, np.int64),
            "context": np.array([self._contexts[row.context] for row in rows], np.int32),
        }
        for name, kind in layout.types.items():
            if kind == "text":
                texts = [str(row.values[name]) if name in row.values else None for row in rows]
                columns |= part.label_column(shape, name, texts, np.arange(len(rows)))
            else:
                absent = MISSING if kind == "int64" else np.nan
                columns[part.key_column(name)] = np.array([row.values.get(name, absent) for row in rows], kind)
            if name in layout.metrics:
                part.metrics[shape, name] = layout.metrics[name]
        part.add(shape, np.array([self._locations[row.location] for row in rows], np.int32), columns)
