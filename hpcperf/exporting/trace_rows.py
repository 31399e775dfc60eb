"""A trace's own messages, samples and totals as events of trace-event JSON. Viewers draw the first two as marks."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import structs

from hpcperf.model.shapes import is_missing
from hpcperf.readers.exported_rows import ROWS, Context, Layout, Place, Row
from hpcperf.store.runs import Run, RunTable
from hpcperf.store.tables import ChunkReader

_SHAPES: tuple[Literal["messages", "samples", "profiles"], ...] = ("messages", "samples", "profiles")


def is_carried(entry: RunTable) -> bool:
    """Another tool's rows have contexts, and perhaps a clock, that are not the trace's."""
    return "states" in entry.part.tables and "context" in entry.table.columns


def has_rows(run: Run) -> bool:
    return any(is_carried(entry) for shape in _SHAPES for entry in run.tables(shape))


def row_events(run: Run, stamp: Callable[[int], str], threads: dict[int, str]) -> Iterator[str]:
    """`threads` has the pid and tid of each location that is drawn."""
    anywhere = next(iter(threads.values()))
    unseen = f'"ph":"M","name":"hpcperf",{anywhere}'
    for parent, frame in zip(run.tree.parents[1:], run.tree.frames[1:], strict=True):
        yield _event(unseen, Context(parent, frame))
    for place in run.locations:
        yield _event(unseen, Place(structs.replace(place, process="")))
    for shape in _SHAPES:
        for entry in filter(is_carried, run.tables(shape)):
            layout, is_timed = _layout(shape, entry), entry.part.is_timed(shape)
            yield _event(unseen, layout)
            for time, row in _rows(entry, layout):
                name = _json(row.values.get("kind", "message") if shape == "messages" else "sample")
                mark = f'"ph":"i","s":"t","name":{name},{threads.get(row.location, anywhere)}'
                mark = unseen if shape == "profiles" else mark
                yield _event(f'{mark},"ts":{stamp(time)}' if is_timed else mark, row)


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _event(start: str, arguments: Any) -> str:
    return f'{{{start},"cat":"{ROWS}","args":{_json(arguments)}}}'


def _layout(shape: Literal["messages", "samples", "profiles"], entry: RunTable) -> Layout:
    layout = Layout(shape, {}, {})
    for name, info in entry.table.columns.items():
        if name not in ("time", "context"):
            layout.types[name] = "text" if info.is_text else "int64" if info.dtype == "int64" else "float64"
            layout.metrics |= {name: info.metric} if info.metric else {}
    return layout


def _rows(entry: RunTable, layout: Layout) -> Iterator[tuple[int, Row]]:
    reader, table = ChunkReader(), entry.table
    for block, location in enumerate(entry.locations[table.track].tolist()):
        rows = [Row(location, int(context), {}) for context in entry.contexts[reader.blocks(table, "context", block)]]
        for name, kind in layout.types.items():
            stored = reader.blocks(table, name, block)
            present = np.flatnonzero(np.isfinite(stored) & ~is_missing(stored))
            values = table.labels(name)[stored[present]] if kind == "text" else stored[present]
            for index, value in zip(present.tolist(), values.tolist(), strict=True):
                rows[index].values[name] = value
        yield from zip(reader.blocks(table, "time", block).tolist(), rows, strict=True)
