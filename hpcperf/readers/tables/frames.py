"""Data frames that come one after another, read as one table for each layout. They wait on disk, as Parquet."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from hpcperf.model.errors import nearest
from hpcperf.model.shapes import Columns, Location
from hpcperf.model.units import split_unit
from hpcperf.readers.part import Part
from hpcperf.readers.profiles import Totals, call_path
from hpcperf.readers.source import Source
from hpcperf.readers.tables import intervals, samples, series, typed

_READERS = {"intervals": intervals.read, "samples": samples.read, "series": series.read}
_LAYOUTS = (*_READERS, "profiles")
_PLACES = ("rank", "thread", "node")


class Layouts(ExitStack):
    def __init__(self, part: Part) -> None:
        super().__init__()
        self._part, self._totals = part, Totals(part)
        self._writers: dict[str, Any] = {}
        self._locations: dict[tuple[Any, ...], int] = {}

    def add(self, layout: str, frame: pd.DataFrame) -> None:
        if layout not in _LAYOUTS:
            raise ValueError(f"{layout!r} is not a layout. {nearest(str(layout), _LAYOUTS)}")
        if frame.empty:
            return
        if layout == "profiles":
            self._add_profile(frame)
            return
        table = pa.Table.from_pandas(frame, preserve_index=False)
        if layout not in self._writers:
            self._part.scratch.mkdir(exist_ok=True)
            self._writers[layout] = self.enter_context(pq.ParquetWriter(self._part.scratch / layout, table.schema))
        self._writers[layout].write_table(table.cast(self._writers[layout].schema))

    def _add_profile(self, frame: pd.DataFrame) -> None:
        if "path" not in frame:
            raise ValueError("a profile needs the column `path`.")
        places = zip(
            *(frame.get(key, [default] * len(frame)) for key, default in zip(_PLACES, (0, "", ""), strict=True)),
            strict=True,
        )
        columns: Columns = {}
        for name in frame.columns.difference(["path", *_PLACES], sort=False):
            values = frame[name].to_numpy(np.int64 if frame[name].dtype == np.int64 else np.float64)
            plain, unit = split_unit(name)
            if plain == "duration":
                columns |= self._totals.duration(values, unit or "s")
            else:
                columns |= self._totals.calls(values) if name == "calls" else self._totals.metric(name, values)
        contexts = [
            call_path(self._part, [path] if isinstance(path, str) else map(str, path)) for path in frame["path"]
        ]
        self._totals.add(np.array([self._location(*place) for place in places], np.int32), contexts, columns)

    def _location(self, rank: int, thread: object, node: object) -> int:
        if (rank, thread, node) not in self._locations:
            self._locations[rank, thread, node] = self._part.add_location(
                Location(int(rank), str(thread), node=str(node))
            )
        return self._locations[rank, thread, node]

    def finish(self) -> None:
        part, source, clocks = self._part, self._part.source, set()
        for layout in filter(self._writers.__contains__, _READERS):
            part.source = Source(f"{source.name} ({layout})", part.scratch / layout)
            _READERS[layout](part, typed.open_parquet(part))
            clocks.add(part.clock)
        part.source = source
        if len(clocks) > 1:
            raise source.error(f"its layouts have different kinds of time ({', '.join(sorted(clocks))}).")
