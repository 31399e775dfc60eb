"""Rows in any order in, rows by track and time out, in bounded memory."""

import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from hpcperf.model.settings import setting
from hpcperf.model.shapes import Array, Columns, concatenate, take, widen
from hpcperf.parallel import Behind


class _SortedRun:
    """Rows sorted by track and time, in memory until `spill` moves them to files."""

    def __init__(self, tracks: Array, columns: Columns) -> None:
        if np.any(tracks[1:] < tracks[:-1]):
            # numpy sorts 16-bit keys by radix, in linear time.
            order = np.argsort(tracks.astype(np.uint16) if tracks.max() < 2**16 else tracks, kind="stable")
            tracks, columns = tracks[order], take(columns, order)
        edges = [0, *(np.flatnonzero(np.diff(tracks)) + 1).tolist(), len(tracks)]
        self.ranges = {int(tracks[start]): (start, stop) for start, stop in pairwise(edges)}
        time = columns["time"]
        if np.any((time[1:] < time[:-1]) & (tracks[1:] == tracks[:-1])):
            orders = [start + np.argsort(time[start:stop], kind="stable") for start, stop in pairwise(edges)]
            columns = take(columns, np.concatenate(orders))
        self._columns, self._size = columns, len(tracks)
        self._held = slice(0, self._size)
        self._files: dict[str, tuple[Path, np.dtype[Any]]] = {}

    def spill(self, scratch: Path) -> None:
        scratch.mkdir(exist_ok=True)  # and not its parents, which a failed import may have just removed
        folder = Path(tempfile.mkdtemp(dir=scratch))
        for index, (name, values) in enumerate(self._columns.items()):
            # Not `tofile`, whose error on a full disk does not say so.
            (folder / str(index)).write_bytes(np.ascontiguousarray(values).data)
            self._files[name] = folder / str(index), values.dtype
        self._columns, self._held = {}, slice(0, 0)

    def times(self, track: int) -> Array:
        times = np.memmap(self._files["time"][0], np.int64, "r") if self._files else self._columns["time"]
        return times[slice(*self.ranges[track])]

    def rows(self, start: int, stop: int, ahead: int) -> Columns:
        """From files, up to `ahead` further rows are read and kept, since the next track's are asked for next."""
        if self._files and not self._held.start <= start <= stop <= self._held.stop:
            self._held = slice(start, max(stop, min(start + ahead, self._size)))
            count = self._held.stop - start
            self._columns = {
                name: np.fromfile(path, dtype, count, offset=start * dtype.itemsize)
                for name, (path, dtype) in self._files.items()
            }
        return take(self._columns, slice(start - self._held.start, stop - self._held.start))


class Sorter:
    """An external merge sort. It is stable: rows of one track and time keep the order in which they were added."""

    def __init__(self, scratch: Path) -> None:
        self.dtypes: dict[str, np.dtype[Any]] = {}
        self.rows = 0
        self._scratch = scratch
        self._limit = setting("batch-rows")
        self._runs: list[_SortedRun] = []
        self._tracks: list[Array] = []
        self._batches: list[Columns] = []
        self._held = 0
        self._behind = Behind()

    def add(self, track: int | Array, columns: Columns) -> None:
        rows = len(columns["time"])
        if not rows:
            return
        widen(self.dtypes, columns)
        self._tracks.append(np.broadcast_to(np.asarray(track, np.int32), rows))
        self._batches.append(columns)
        self._held, self.rows = self._held + rows, self.rows + rows
        if self._held * max(len(self.dtypes), 4) >= 4 * self._limit:
            self._behind.start(partial(self._add_run, *self._taken(), spill=True))

    def _taken(self) -> tuple[list[Array], list[Columns]]:
        taken = self._tracks, self._batches
        self._tracks, self._batches, self._held = [], [], 0
        return taken

    def _add_run(self, tracks: list[Array], batches: list[Columns], spill: bool) -> None:
        self._runs.append(_SortedRun(np.concatenate(tracks), concatenate(batches)))
        if spill:
            self._runs[-1].spill(self._scratch)

    def _seal(self) -> None:
        self._behind.wait()
        if self._batches:
            self._add_run(*self._taken(), spill=False)

    def tracks(self) -> list[int]:
        self._seal()
        return sorted({track for run in self._runs for track in run.ranges})

    def read(self, track: int) -> Iterator[Columns]:
        """One track's rows in batches, each with every column. Rows of equal time are never parted."""
        self._seal()
        runs = [run for run in self._runs if track in run.ranges]
        bounds: list[Any] = [run.ranges[track] for run in runs]
        if sum(stop - start for start, stop in bounds) > self._limit:
            stride = max(self._limit // 256, 1)
            probes = np.sort(np.concatenate([np.array(run.times(track)[::stride]) for run in runs]))
            cuts = np.unique(probes[:: max(self._limit // stride // 2, 1)][1:])
            bounds = [
                np.r_[start, start + np.searchsorted(run.times(track), cuts), stop]
                for run, (start, stop) in zip(runs, bounds, strict=True)
            ]
        for window in range(len(bounds[0]) - 1 if runs else 0):
            spans = [(run, int(edges[window]), int(edges[window + 1])) for run, edges in zip(runs, bounds, strict=True)]
            if pieces := [
                run.rows(start, stop, 2 * self._limit // len(self._runs)) for run, start, stop in spans if stop > start
            ]:
                batch = concatenate(pieces, self.dtypes)
                time = batch["time"]
                yield take(batch, np.argsort(time, kind="stable")) if np.any(time[1:] < time[:-1]) else batch
