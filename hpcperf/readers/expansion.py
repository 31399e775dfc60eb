"""The limit on what compressed data may expand to. It is a ratio, since a real trace may be of any size."""

import io
import lzma
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

#: Traces and logs shrink some tens of times. Gzip reaches a thousand only on one byte, repeated.
MOST_RATIO = 500
FREE_BYTES = 64 << 20
TOO_EXPANDED = (
    f"the data expands more than {MOST_RATIO} times, the limit, by over {FREE_BYTES >> 20} MiB. If it is real, "
    "store it uncompressed and import that."
)
_STEP_BYTES = 1 << 20


def expands_too_much(packed: int, unpacked: int) -> bool:
    return unpacked > MOST_RATIO * packed + FREE_BYTES


class Decompressed(io.RawIOBase):
    """A decompressor's output. Every stretch of it is held to the limit, so ordinary data earns no credit for later."""

    def __init__(self, stream: BinaryIO, packed: BinaryIO, name: str, error: Callable[[str, str], Exception]) -> None:
        self._stream, self._packed, self._name, self._error = stream, packed, name, error
        self._credit, self._consumed, self._position = FREE_BYTES, 0, 0
        self._has_looked_ahead = False

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._next(min(len(buffer), _STEP_BYTES))
        buffer[: len(data)] = data
        if self._credit < FREE_BYTES - 2 * _STEP_BYTES and not self._has_looked_ahead:
            self._look_ahead()
        return len(data)

    def _look_ahead(self) -> None:
        """Decompressing is far quicker than parsing, so find out now whether this stretch ends within the limit."""
        self._has_looked_ahead, position = True, self._position
        while self._credit < FREE_BYTES - _STEP_BYTES and self._next(_STEP_BYTES):
            pass
        self.seek(position)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Parquet and xlsx are read from their ends."""
        while whence == io.SEEK_END and self._next(_STEP_BYTES):
            pass
        target = max(offset if whence == io.SEEK_SET else self._position + offset, 0)
        if target < self._position:
            self._position = self._stream.seek(0)
            self._credit, self._consumed = FREE_BYTES, 0
        while self._position < target and self._next(min(target - self._position, _STEP_BYTES)):
            pass
        return self._position

    def _next(self, size: int) -> bytes:
        try:
            data = self._stream.read(size)
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as problem:
            if getattr(problem, "errno", None):
                raise
            cause = f"the {self._name} data is cut off or damaged ({problem}). Copy the file again."
            raise self._error(cause, f"byte {self._packed.tell():,}") from None
        consumed = self._packed.tell()
        self._credit = min(self._credit + MOST_RATIO * (consumed - self._consumed), FREE_BYTES) - len(data)
        self._consumed, self._position = consumed, self._position + len(data)
        if self._credit < 0:
            raise self._error(TOO_EXPANDED, f"byte {consumed:,}")
        return data
