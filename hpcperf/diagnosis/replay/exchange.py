"""Scratch files through which leaf agents pass stamps to each other, so that no process has to hold them all."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import dask.base
import numpy as np

from hpcperf.kernels.waits import CALL, OFFER, WAIT
from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import Array
from hpcperf.store.segments import staging

_FILES = {CALL: "calls", OFFER: "offers", WAIT: "waits"}


@dataclass(frozen=True)
class Exchange:
    """One file for each type of row. A rank owns the same range of rows in each."""

    folder: Path

    def write(self, first_row: int, rows: Array) -> None:
        try:
            with (self.folder / _FILES[rows.dtype]).open("r+b") as file:
                file.seek(first_row * rows.itemsize)
                file.write(rows.view(np.uint8).data)
        except OSError as problem:
            raise HpcperfError(
                f"{self.folder} cannot be written: {problem.strerror}. Diagnosis needs up to 72 bytes of scratch space "
                "for each message record: in TMPDIR, or on a cluster in the store."
            ) from None

    def rows(self, dtype: np.dtype[np.void]) -> Array:
        """All ranks' rows, mapped. Only those that are looked at take memory, and only while the array lives."""
        return np.asarray(np.memmap(self.folder / _FILES[dtype], dtype, "r"))


@contextmanager
def new_exchange(store: Path, rows: int) -> Iterator[Exchange]:
    """The workers of a cluster may share no folder but the store."""
    is_on_cluster = hasattr(getattr(dask.base.get_scheduler(), "__self__", None), "gather")
    with ExitStack() as stack:
        if is_on_cluster:
            folder = stack.enter_context(staging(store))
        else:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hpcperf-")))
        for dtype, name in _FILES.items():
            with (folder / name).open("wb") as file:
                file.truncate(max(rows, 1) * dtype.itemsize)
        yield Exchange(folder)
