"""Reads a stored table by chunk or by block."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np

from hpcperf.model.shapes import MISSING, Array, Shape
from hpcperf.store.chunks import TEXT, read_chunk
from hpcperf.store.manifest import PartInfo
from hpcperf.store.warps import Warp


class Table:
    """One shape of one part. Times come out on the part's clock, with its shift and its tracks' warps applied."""

    def __init__(
        self, part_folder: Path, part: PartInfo, shape: Shape, warps: Mapping[int, Warp] | None = None
    ) -> None:
        info = part.tables[shape]
        self.folder = part_folder / shape
        self.shape, self.clock, self.shift = shape, part.clock, part.shift
        self.rows, self.chunk_rows, self.columns = info.rows, info.chunk_rows, info.columns
        self._offset, self._is_packed = info.offset, bool(part.pack)
        self._labels: dict[str, Array] = {}
        blocks = info.blocks
        self.track, self.start, self.stop = (np.array(v, np.int64) for v in (blocks.track, blocks.start, blocks.stop))
        self._warps, self._stored_first = warps or {}, blocks.first
        self.first, self.last = (self._block_times(times) for times in (blocks.first, blocks.last))
        self.iterations = (blocks.first_iteration, blocks.last_iteration) if blocks.first_iteration else None
        self.chunk = self.start // self.chunk_rows
        #: Where each block's last row stops being in force: at the track's next block, if there is one.
        self.end = self.last.copy()
        continued = np.flatnonzero(self.track[1:] == self.track[:-1])
        self.end[continued] = self.first[continued + 1]

    def _block_times(self, stored: list[int]) -> Array:
        times = np.array(stored, np.int64)
        for track, warp in self._warps.items():
            blocks = self.blocks_of(track)
            times[blocks] = warp.corrected(times[blocks])
        return times + self.shift

    @property
    def chunk_count(self) -> int:
        return -(-self.rows // self.chunk_rows)

    def blocks_of(self, track: int) -> Array:
        return np.arange(*np.searchsorted(self.track, [track, track + 1]))

    def read(self, column: str, chunk: int, read_pack: Callable[[Path, int, str], Array] = read_chunk) -> Array:
        values = self._stored(column, chunk, read_pack)
        if self._warps and column == "time":
            values = values.copy()
            for _, rows, warp in self._warped_blocks(chunk):
                values[rows] = warp.corrected(values[rows])
        elif self._warps and column == "call" and self.shape == "states":
            values = self._warped_calls(values, chunk)
        elif self._warps and column == "pending" and self.shape == "messages":
            values = self._warped_pending(values, chunk)
        return values + self.shift if column == "time" and self.shift else values

    def _stored(self, column: str, chunk: int, read_pack: Callable[[Path, int, str], Array] = read_chunk) -> Array:
        info = self.columns[column]
        if self._is_packed:
            return read_pack(self.folder / info.array, 0, info.dtype)[self._offset : self._offset + self.rows]
        values = read_chunk(self.folder / info.array, chunk, info.dtype, sharded=self.chunk_count > 1)
        return values[: self.rows - chunk * self.chunk_rows]

    def _warped_blocks(self, chunk: int) -> Iterator[tuple[int, slice, Warp]]:
        offset = chunk * self.chunk_rows
        for block in range(*np.searchsorted(self.chunk, [chunk, chunk + 1])):
            if warp := self._warps.get(int(self.track[block])):
                yield block, slice(self.start[block] - offset, self.stop[block] - offset), warp

    def _warped_pending(self, offsets: Array, chunk: int) -> Array:
        time, offsets = self._stored("time", chunk), offsets.copy()
        for _, rows, warp in self._warped_blocks(chunk):
            known = rows.start + np.flatnonzero(offsets[rows] != MISSING)
            offsets[known] = warp.corrected(time[known] + offsets[known]) - warp.corrected(time[known])
        return offsets

    def _warped_calls(self, lengths: Array, chunk: int) -> Array:
        """Where a clock drifts, a call lasts from its corrected enter to its corrected leave."""
        drifting = [entry for entry in self._warped_blocks(chunk) if entry[2].drifts]
        if not drifting:
            return lengths
        time, lengths = self._stored("time", chunk), lengths.copy()
        for block, rows, warp in drifting:
            is_continued = block + 1 < len(self.track) and self.track[block + 1] == self.track[block]
            ends = np.append(time[rows][1:], self._stored_first[block + 1] if is_continued else time[rows][-1])
            calls = np.flatnonzero(lengths[rows] != MISSING)
            leaves = ends[calls]
            lengths[rows][calls] = warp.corrected(leaves) - warp.corrected(leaves - lengths[rows][calls])
        return lengths

    def labels(self, column: str) -> Array:
        """The texts of a column's codes; the last is that of code -1."""
        if column not in self._labels:
            info = self.columns[column]
            chunks = [read_chunk(self.folder / f"{info.array}.labels", n, TEXT) for n in range(info.label_chunks)]
            self._labels[column] = np.concatenate(chunks)[info.own_labels]
        return self._labels[column]

    def read_all(self, column: str) -> Array:
        return np.concatenate([self.read(column, chunk) for chunk in range(self.chunk_count)])


class ChunkReader:
    """Reads blocks for one task, and keeps the last few chunks, which neighbouring blocks share."""

    def __init__(self, kept_bytes: int = 32 << 20) -> None:
        self._most_bytes = kept_bytes
        self._kept: OrderedDict[tuple[Table, str, int], Array] = OrderedDict()
        self._bytes = 0
        self._read_pack = lru_cache(16)(read_chunk)
        self.chunks_read: set[tuple[Path, int]] = set()

    def blocks(self, table: Table, column: str, first: int, last: int | None = None) -> Array:
        """A column over blocks `first` to `last` of one chunk. It is all missing if the table lacks the column."""
        start, stop = int(table.start[first]), int(table.stop[first if last is None else last])
        if column not in table.columns:
            return np.full(stop - start, MISSING)
        chunk = int(table.chunk[first])
        key = table, column, chunk
        if key not in self._kept:
            while self._bytes > self._most_bytes:
                self._bytes -= self._kept.popitem(last=False)[1].nbytes
            self._kept[key] = table.read(column, chunk, self._read_pack)
            self._bytes += self._kept[key].nbytes
            self.chunks_read.add((table.folder, chunk))
        self._kept.move_to_end(key)
        offset = chunk * table.chunk_rows
        return self._kept[key][start - offset : stop - offset]
