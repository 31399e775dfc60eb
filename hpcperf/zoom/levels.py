"""Zoom levels: a subject's cells at a ladder of steps, stored so that a stretch of time reads few chunks.

The raw shapes are sorted by track, so even a moment of them touches a chunk of every track. Levels are made when a
large subject is first looked at, and are derived data like the cube.
"""

import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import Array
from hpcperf.parallel import run_all
from hpcperf.store.chunks import describe_array, describe_group, read_chunk, write_chunk
from hpcperf.store.derived import deriving
from hpcperf.store.segments import DERIVED
from hpcperf.zoom.kept import Excerpts, KeptExcerpts, kept

#: A stored bin may be this many pixels wide before the raw shapes are read instead.
WIDEST_BIN = 3
MOST_BINS = 1 << 20
_TASK_CELLS, _CHUNK_BYTES, _COARSEST_BINS, _RAW_TASKS = 1 << 23, 1 << 20, 256, 8
_Read = Callable[[Array, int, int, int], Array]


class Cells(NamedTuple):
    """Values by row, channel and bin. The first bin begins at `start`."""

    values: Array
    start: int
    step: int


@dataclass
class Subject(ABC):
    """Something that can be drawn as rows against time."""

    #: Of its stored levels. It tells the data that they came from.
    name: str
    rows: int
    channels: int
    start: int
    end: int
    #: The step of the finest level, and the factor from each level to the next.
    finest: int
    ratio: int
    #: Whether the raw shapes hold nothing finer than the finest level.
    is_resolved: bool
    stored_as: str

    @abstractmethod
    def sums(self, reader: Excerpts, rows: Array, start: int, step: int, bins: int) -> Array:
        """From the raw shapes, by row, channel and bin, in a form that `merged` can make coarser."""

    @abstractmethod
    def merged(self, sums: Array) -> Array:
        """The sums of bins that are `ratio` times as long."""

    @abstractmethod
    def finished(self, sums: Array, step: int) -> Array:
        """The channels that are drawn, as `stored_as`."""

    @abstractmethod
    def is_quick_raw(self, rows: Array, start: int, end: int) -> bool: ...

    def steps(self) -> list[int]:
        steps = [self.finest]
        while self.bins(steps[-1]) > _COARSEST_BINS:
            steps.append(steps[-1] * self.ratio)
        return steps

    def bins(self, step: int) -> int:
        return max(-(-(self.end - self.start) // step), 1)

    @property
    def block_rows(self) -> int:
        """How many rows one task builds, and one chunk holds."""
        fitting = _TASK_CELLS // (self.channels * self.bins(self.finest))
        return max(min(fitting, -(-self.rows // 4)), 1)

    def chunk_bins(self, step: int) -> int:
        column = self.block_rows * self.channels * np.dtype(self.stored_as).itemsize
        return min(max(_CHUNK_BYTES // column, 16), self.bins(step))

    def blank(self, rows: int, bins: int) -> Array:
        return np.full((rows, self.channels, bins), np.nan if self.stored_as == "float32" else 0, self.stored_as)


def in_groups(values: Array, size: int, fill: float) -> Array:
    """Split the last dimension into groups of `size`, as a new last dimension."""
    padding = [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % size)]
    return np.pad(values, padding, constant_values=fill).reshape(*values.shape[:-1], -1, size)


class Zoom:
    """Answers for a subject from its levels or its raw shapes, whichever is right for the window."""

    def __init__(self, root: Path, subject: Subject) -> None:
        self.subject = subject
        self._folder = root / DERIVED / subject.name
        self._root = root
        self._building = threading.Lock()
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    @property
    def is_built(self) -> bool:
        return (self._folder / "zarr.json").exists()

    def cells(self, rows: Array, start: int, end: int, width: int) -> Cells:
        """About `width` bins that cover a window. They lie on a fixed grid, so that a pan does not shimmer."""
        subject, pixel = self.subject, (end - start) / width
        is_stored = subject.is_resolved or subject.finest <= WIDEST_BIN * pixel
        if is_stored and not subject.is_quick_raw(rows, start, end):
            steps = subject.steps()
            step = next((step for step in steps if step >= pixel / 1.4), steps[-1])
            self.build()
            try:
                return self._cells(self._stored, rows, start, end, step)
            except HpcperfError:
                pass  # a later import has replaced the levels, and the raw shapes still answer
        step = max(round(subject.finest * 2.0 ** round(np.log2(pixel / subject.finest))), 1)
        return self._cells(self._raw, rows, start, end, step)

    def _cells(self, read: _Read, rows: Array, start: int, end: int, step: int) -> Cells:
        origin = self.subject.start
        first, stop = max((start - origin) // step, 0), min(-(-(end - origin) // step), self.subject.bins(step))
        if stop <= first or not len(rows):
            return Cells(self.subject.blank(len(rows), 1), start, end - start)
        return Cells(read(rows, step, first, stop), origin + first * step, step)

    def _raw(self, rows: Array, step: int, first: int, stop: int) -> Array:
        batches = np.array_split(rows, min(len(rows), _RAW_TASKS))
        start = self.subject.start + first * step
        tasks = [partial(_read_raw, self.subject, batch, start, step, stop - first) for batch in batches]
        return np.concatenate(run_all("zoom", tasks))

    def _stored(self, rows: Array, step: int, first: int, stop: int) -> Array:
        subject, array = self.subject, self._folder / f"step-{step}"
        out, size = subject.blank(len(rows), stop - first), subject.chunk_bins(step)
        blocks, places = np.divmod(rows, subject.block_rows)
        for block in np.unique(blocks).tolist():
            wanted = np.flatnonzero(blocks == block)
            for chunk in range(first // size, -(-stop // size)):
                read = partial(read_chunk, array, (block, 0, chunk), subject.stored_as)
                values = kept((array, block, chunk), read).reshape(subject.block_rows, subject.channels, size)
                low, high = max(first, chunk * size), min(stop, (chunk + 1) * size)
                out[wanted, :, low - first : high - first] = values[
                    places[wanted], :, low - chunk * size : high - chunk * size
                ]
        return out

    def build(self) -> None:
        with self._building:
            if self.is_built:
                return
            try:
                with deriving(self._root, self.subject.name) as folder:
                    _write_levels(self.subject, folder)
            except (OSError, HpcperfError):  # a store that is read-only or full gets levels for this process alone
                self._scratch = tempfile.TemporaryDirectory(prefix="hpcperf-zoom-")
                _write_levels(self.subject, Path(self._scratch.name))
                self._folder = Path(self._scratch.name)


def _read_raw(subject: Subject, rows: Array, start: int, step: int, bins: int) -> Array:
    return subject.finished(subject.sums(KeptExcerpts(), rows, start, step, bins), step)


def _write_levels(subject: Subject, folder: Path) -> None:
    for step in subject.steps():
        array = folder / f"step-{step}"
        array.mkdir(parents=True)
        sizes = {"row": subject.rows, "channel": subject.channels, f"time-{step}": subject.bins(step)}
        chunk = [subject.block_rows, subject.channels, subject.chunk_bins(step)]
        describe_array(array, subject.stored_as, sizes, chunk, {"start": subject.start, "step": step})
    blocks = range(-(-subject.rows // subject.block_rows))
    run_all("zoom-levels", [partial(_write_block, subject, folder, block) for block in blocks])
    describe_group(folder)


def _write_block(subject: Subject, folder: Path, block: int) -> None:
    rows = np.arange(subject.rows)[block * subject.block_rows :][: subject.block_rows]
    sums = subject.sums(Excerpts(), rows, subject.start, subject.finest, subject.bins(subject.finest))
    for step in subject.steps():
        values, size = subject.finished(sums, step), subject.chunk_bins(step)
        for chunk, first in enumerate(range(0, values.shape[-1], size)):
            piece, part = subject.blank(subject.block_rows, size), values[..., first : first + size]
            piece[: len(rows), :, : part.shape[-1]] = part
            write_chunk(folder / f"step-{step}", (block, 0, chunk), piece.ravel(), piece.size)
        sums = subject.merged(sums)
