"""Reads a stored table by chunk or by block."""

from collections import OrderedDict
from pathlib import Path

import numpy as np

from hpcperf.model.shapes import MISSING, Array, Shape
from hpcperf.store.chunks import TEXT, read_chunk
from hpcperf.store.manifest import PartInfo


class Table:
    """One shape of one part. Times come out on the part's clock, with its shift applied."""

    def __init__(self, part_folder: Path, part: PartInfo, shape: Shape) -> None:
        info = part.tables[shape]
        self.folder = part_folder / shape
        self.shape, self.clock, self.shift = shape, part.clock, part.shift
        self.rows, self.chunk_rows, self.columns = info.rows, info.chunk_rows, info.columns
        self._labels: dict[str, Array] = {}
        blocks = info.blocks
        self.track, self.start, self.stop = (np.array(v, np.int64) for v in (blocks.track, blocks.start, blocks.stop))
        self.first, self.last = (np.array(times, np.int64) + part.shift for times in (blocks.first, blocks.last))
        self.iterations = (blocks.first_iteration, blocks.last_iteration) if blocks.first_iteration else None
        self.chunk = self.start // self.chunk_rows
        #: Where each block's last row stops being in force: at the track's next block, if there is one.
        self.end = self.last.copy()
        continued = np.flatnonzero(self.track[1:] == self.track[:-1])
        self.end[continued] = self.first[continued + 1]

    @property
    def chunk_count(self) -> int:
        return -(-self.rows // self.chunk_rows)

    def blocks_of(self, track: int) -> Array:
        return np.arange(*np.searchsorted(self.track, [track, track + 1]))

    def read(self, column: str, chunk: int) -> Array:
        info = self.columns[column]
        values = read_chunk(self.folder / info.array, chunk, info.dtype)[: self.rows - chunk * self.chunk_rows]
        return values + self.shift if column == "time" and self.shift else values

    def labels(self, column: str) -> Array:
        """The texts of a column's codes; the last is that of code -1."""
        if column not in self._labels:
            self._labels[column] = read_chunk(self.folder / f"{self.columns[column].array}.labels", 0, TEXT)
        return self._labels[column]

    def read_all(self, column: str) -> Array:
        return np.concatenate([self.read(column, chunk) for chunk in range(self.chunk_count)])


class ChunkReader:
    """Reads blocks for one task, and keeps the last few chunks, which neighbouring blocks share."""

    _KEPT_BYTES = 32 << 20

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[Path, str, int], Array] = OrderedDict()
        self._bytes = 0
        self.chunks_read: set[tuple[Path, int]] = set()

    def blocks(self, table: Table, column: str, first: int, last: int | None = None) -> Array:
        """A column over blocks `first` to `last` of one chunk. It is all missing if the table lacks the column."""
        start, stop = int(table.start[first]), int(table.stop[first if last is None else last])
        if column not in table.columns:
            return np.full(stop - start, MISSING)
        chunk = int(table.chunk[first])
        key = table.folder, column, chunk
        if key not in self._kept:
            while self._bytes > self._KEPT_BYTES:
                self._bytes -= self._kept.popitem(last=False)[1].nbytes
            self._kept[key] = table.read(column, chunk)
            self._bytes += self._kept[key].nbytes
            self.chunks_read.add((table.folder, chunk))
        self._kept.move_to_end(key)
        offset = chunk * table.chunk_rows
        return self._kept[key][start - offset : stop - offset]
