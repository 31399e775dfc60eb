"""The files of a version 4 database: little-endian structures that point to each other by their offsets."""

import mmap
import struct
from pathlib import Path
from typing import Any

import numpy as np

from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import Array
from hpcperf.readers.source import Source

_FOOTERS = {"meta.db": b"_meta.db", "profile.db": b"_prof.db", "trace.db": b"trace.db"}
_MAJOR_VERSION = 4


class DatabaseFile:
    def __init__(self, source: Source, path: Path) -> None:
        self._source, self._name = source, path.name
        if not path.is_file():
            raise source.error("this file of the database is missing. Copy the whole directory.", path.name)
        if path.stat().st_size < 32:
            raise self.damaged(0)
        with path.open("rb") as file:
            self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if self._data[:10] != b"HPCTOOLKIT":
            raise self.damaged(0)
        if self._data[14] != _MAJOR_VERSION:
            cause = f"it has version {self._data[14]}.{self._data[15]} of the format, and hpcperf reads 4.x."
            raise source.error(cause, path.name)
        if self._data[-8:] != _FOOTERS[path.name]:
            raise self.damaged(len(self._data))

    def __len__(self) -> int:
        return len(self._data)

    def damaged(self, at: int) -> HpcperfError:
        cause = "the file is cut off or damaged. Copy the database again."
        return self._source.error(cause, f"{self._name}, byte {min(at, len(self)):,}")

    def fields(self, layout: str, at: int) -> tuple[Any, ...]:
        if at + struct.calcsize(f"<{layout}") > len(self):
            raise self.damaged(at)
        return struct.unpack_from(f"<{layout}", self._data, at)

    def section(self, number: int) -> int:
        """Where a section starts. The header has a size and an offset for each."""
        return int(self.fields("Q", 24 + 16 * number)[0])

    def entries(self, start: int, count: int, size: int) -> range:
        """The offsets of an array's structures, whose size may grow from one minor version to the next."""
        if count and (not size or start + count * size > len(self)):
            raise self.damaged(start)
        return range(start, start + count * size, size or 1)

    def text(self, at: int) -> str:
        if at >= len(self):
            raise self.damaged(at)
        return self._data[at : self._data.find(b"\0", at)].decode("utf-8", "replace") if at else ""

    def array(self, dtype: np.dtype[Any], at: int, count: int) -> Array:
        if count < 0 or at + count * dtype.itemsize > len(self):
            raise self.damaged(at)
        return np.frombuffer(self._data[at : at + count * dtype.itemsize], dtype)
