"""The counts of a template's lines as series, one for each node. They are made when asked for, and never stored."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from msgspec import structs

from hpcperf.model.logs import MASKED
from hpcperf.model.metrics import Kind, Metric
from hpcperf.model.shapes import NONE, Array, SeriesInfo
from hpcperf.model.times import DAY, HOUR, MINUTE, SECOND
from hpcperf.parallel import run_all
from hpcperf.store.logs import LogChunk, Logs
from hpcperf.store.manifest import BlockIndex, ColumnInfo, PartInfo, TableInfo
from hpcperf.store.runs import StoredPart
from hpcperf.store.series import Series, Track
from hpcperf.store.tables import Table

#: The series that counts the lines of every template.
ALL_LINES = "log_lines"
_STEPS = [SECOND, 10 * SECOND, MINUTE, 10 * MINUTE, HOUR, DAY]
_MOST_BINS, _MOST_CELLS = 200_000, 30_000_000


class _CountTable(Table):
    """One chunk for each node. Most counts are zero, so only the others are held."""

    def __init__(self, part: PartInfo, step: int, cells: "pd.Series[int]") -> None:
        super().__init__(Path("log counts"), part, "series")
        self._step, self._cells, self._counts = step, cells.index.to_numpy(), cells.to_numpy()

    def read(self, column: str, chunk: int, read_pack: Any = None) -> Array:
        if column == "time":
            return np.asarray(self.first[chunk] + np.arange(self.chunk_rows) * self._step)
        own = slice(*np.searchsorted(self._cells, [self.start[chunk], self.stop[chunk]]))
        return np.bincount(self._cells[own] - self.start[chunk], self._counts[own], self.chunk_rows).astype(float)


def _cells(
    chunk: LogChunk, wanted: Array | None, nodes: pd.Index, start: int, step: int, bins: int
) -> "pd.Series[int]":
    rows = chunk.rows()
    rows = rows if wanted is None else rows[wanted[chunk.stored(MASKED, rows)]]
    codes, names = chunk.texts("node", rows)
    cells = nodes.get_indexer(names)[codes] * bins + (chunk.times(rows) - start) // step
    return pd.Series(cells).value_counts()


def find_template(logs: Logs, name: str) -> int | None:
    """By its text, or by the name of its series."""
    texts = logs.templates.texts
    found = (n for n in range(len(texts)) if texts[n] == name or logs.templates.series_name(n) == name.lower())
    return next(found, None)


def count_series(logs: Logs, template: int | None) -> list[Series]:
    """Of one template, or of all lines. They span the logs: a node that logs nothing is quiet, not unknown."""
    if not logs.extent:
        return []
    first, last = logs.extent
    nodes = pd.Index(logs.nodes or [NONE], object)
    most_bins = min(_MOST_BINS, _MOST_CELLS // len(nodes))
    step = next((step for step in _STEPS if (last - first) // step < most_bins), _STEPS[-1])
    start = first // step * step
    bins = max((last - start) // step + 1, 2)
    tasks = [
        partial(
            _cells, chunk, None if template is None else logs.template_ids(chunk) == template, nodes, start, step, bins
        )
        for chunk in logs.chunks
        if chunk.part.is_timed
    ]
    cells = pd.concat(run_all("log-counts", tasks)).groupby(level=0).sum()
    name = ALL_LINES if template is None else logs.templates.series_name(template)
    metric = Metric(name, "count", Kind.DELTA, scope="node" if logs.nodes else "system")
    infos = [SeriesInfo(metric, "" if node == NONE else node, readings=bins, step=step) for node in nodes]
    edges = list(range(0, (len(nodes) + 1) * bins, bins))
    # A reading of an amount is stamped at the end of its interval.
    stamps = [start + step] * len(nodes), [start + bins * step] * len(nodes)
    blocks = BlockIndex(list(range(len(nodes))), edges[:-1], edges[1:], *stamps)
    columns = {"time": ColumnInfo("time", "int64"), "value": ColumnInfo("value", "float64")}
    latest = next(part for part in reversed(logs.parts) if part.info.clock == logs.clock)
    # Derived data is named after its parts, so this one's name must change with the logs.
    identity = " ".join([name, *(f"{part.segment.name}/{part.info.name}" for part in logs.parts)])
    tables = {"series": TableInfo(edges[-1], bins, columns, blocks)}
    info = structs.replace(latest.info, name=identity, shift=0, series=infos, tables=tables, notes=[])
    part, table = StoredPart(latest.segment, info), _CountTable(info, step, cells)
    return [Series([Track(part, one, table, np.array([n]))], "count", None, None) for n, one in enumerate(infos)]
