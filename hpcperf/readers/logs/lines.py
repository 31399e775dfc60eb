"""A log in blocks of whole lines."""

import io
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from hpcperf.kernels.compiler import read_only
from hpcperf.kernels.log_lines import count_lines, cut_texts, line_spans
from hpcperf.kernels.strings import from_buffers
from hpcperf.model.settings import setting
from hpcperf.model.shapes import Array
from hpcperf.readers.source import Source
from hpcperf.readers.tables.cells import Cells

LONGEST_LINE, _USUAL_LINE = 16 << 20, 1 << 16
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*[mK]|\x00+")


def _block_bytes() -> int:
    """A block and what is made of it should fit in the processor's cache."""
    return max(setting("batch-bytes") // 4, 1)


def blocks(source: Source, stream: BinaryIO, end: int | None = None) -> Iterator[memoryview]:
    """Whole lines from the stream's position, up to `end`, which is the start of a line.

    Each block overwrites the one before: fresh memory costs more than the reading.
    """
    assert isinstance(stream, io.BufferedReader)
    size = _block_bytes()
    buffer = memoryview(bytearray(size + _USUAL_LINE))
    while length := stream.readinto(buffer[: size if end is None else min(size, end - stream.tell())]):
        rest = b"" if buffer[length - 1] == ord("\n") else stream.readline(LONGEST_LINE)
        if len(rest) == LONGEST_LINE:
            cause = f"a line is longer than the limit of {LONGEST_LINE:,} bytes. Is this a text log?"
            raise source.error(cause, f"byte {stream.tell() - LONGEST_LINE:,}")
        if len(rest) > _USUAL_LINE:
            yield memoryview(bytes(buffer[:length]) + rest)
        else:
            buffer[length : length + len(rest)] = rest
            yield buffer[: length + len(rest)]


def bytes_of(block: bytes | memoryview) -> Array:
    return read_only(np.frombuffer(block, np.uint8))


class Lines(NamedTuple):
    """Spans of a block, without the white space at their ends."""

    data: Array
    starts: Array
    ends: Array

    @classmethod
    def of(cls, block: bytes | memoryview) -> "Lines":
        """Programs log any bytes and colours, and a crash leaves a run of zeros before the next line."""
        newlines, is_plain = count_lines(data := bytes_of(block))
        if not is_plain:
            data = bytes_of(_INVISIBLE.sub("", str(block, "utf-8-sig", "replace")).replace("\xa0", " ").encode())
        return cls(data, *line_spans(data, newlines))

    def take(self, rows: Array | slice) -> "Lines":
        return Lines(self.data, self.starts[rows], self.ends[rows])

    def cut(self, starts: Array | None = None, ends: Array | None = None) -> Cells:
        """The lines, or a piece of each."""
        starts, ends = self.starts if starts is None else starts, self.ends if ends is None else ends
        return from_buffers(*cut_texts(self.data, starts, ends))

    def text(self, row: int, most: int = 120) -> str:
        return self.data[self.starts[row] : self.ends[row]][:most].tobytes().decode(errors="ignore")
