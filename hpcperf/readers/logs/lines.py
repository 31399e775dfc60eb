"""A log in blocks of whole lines."""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from hpcperf.kernels.log_lines import cut_texts, line_spans
from hpcperf.kernels.strings import from_buffers
from hpcperf.model.shapes import Array
from hpcperf.readers.source import Source
from hpcperf.readers.tables.cells import Cells

LONGEST_LINE = 16 << 20


def blocks(source: Source, stream: BinaryIO, size: int, end: int | None = None) -> Iterator[bytes]:
    """Whole lines from the stream's position, up to `end`, which is the start of a line."""
    while block := stream.read(size if end is None else min(size, end - stream.tell())):
        rest = b"" if block.endswith(b"\n") else stream.readline(LONGEST_LINE)
        if len(rest) == LONGEST_LINE:
            cause = f"a line is longer than the limit of {LONGEST_LINE:,} bytes. Is this a text log?"
            raise source.error(cause, f"byte {stream.tell() - LONGEST_LINE:,}")
        yield block + rest


def as_utf8(block: bytes) -> bytes:
    """Programs log any bytes, and a crash leaves a run of zeros before the next line."""
    block = block if block.isascii() else block.decode("utf-8-sig", "replace").encode()
    return block.replace(b"\0", b"") if b"\0" in block else block


class Lines(NamedTuple):
    """Spans of a block, without the white space at their ends."""

    data: Array
    starts: Array
    ends: Array

    @classmethod
    def of(cls, block: bytes) -> "Lines":
        data = np.frombuffer(block, np.uint8)
        return cls(data, *line_spans(data, np.flatnonzero(data == ord("\n"))))

    def take(self, rows: Array | slice) -> "Lines":
        return Lines(self.data, self.starts[rows], self.ends[rows])

    def cut(self, starts: Array | None = None, ends: Array | None = None) -> Cells:
        """The lines, or a piece of each."""
        starts, ends = self.starts if starts is None else starts, self.ends if ends is None else ends
        return from_buffers(*cut_texts(self.data, starts, ends))

    def text(self, row: int, most: int = 120) -> str:
        return self.data[self.starts[row] : self.ends[row]][:most].tobytes().decode(errors="ignore")
