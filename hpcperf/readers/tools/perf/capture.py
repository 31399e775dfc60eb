"""What holds for a whole file of `perf script`: its header, and the pieces that tasks can read apart."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import BinaryIO

from hpcperf.model.settings import setting
from hpcperf.model.times import LATEST, SECOND
from hpcperf.readers.source import Source

#: The longest sample, with its frames.
LONGEST_SAMPLE = 16 << 20
_SPARE = 8
#: A piece has about this many batches at least and at most. Each has a tree of its own, so they should be few.
_FEWEST_BATCHES, _MOST_BATCHES = 2, 32
#: Where a sample starts: after an empty line, or at a line that has a stamp and is no frame.
_STAMPED = re.compile(rb"^(?![\t#])[^\n]{0,200}? \d+\.\d{3,}:\s", re.MULTILINE)
_AFTER_BLANK = re.compile(rb"\n\r?\n")
_PREAMBLE = re.compile(rb"(\xef\xbb\xbf)?(# =+\s+# captured on.*?\n# =+\r?\n)?", re.DOTALL)
_METADATA = {"cmdline": "command_line", "perf version": "perf_version", "cpudesc": "processor", "os release": "kernel"}


@dataclass(frozen=True)
class Capture:
    node: str
    metadata: dict[str, str]
    #: Unix time at the clock's zero, if `perf record -k` stated it.
    origin: int
    has_stamps: bool
    has_stacks: bool
    #: The event whose periods are the time. Another clock would count it again.
    clock_event: str
    #: Where the samples start. The header's command line can hold line breaks.
    start: int

    @classmethod
    def of(cls, source: Source) -> "Capture":
        with source.open() as stream:
            head = stream.read(1 << 20)
        text = head.decode("utf-8-sig", "replace")
        header = dict(re.findall(r"(?m)^# ([\w ]{1,30}?) *: ([^\r\n]*)", text))
        reference = re.search(r"= (\d{1,10}\.\d+) \(TOD\) = (\d{1,10}\.\d+)", header.get("reference time", ""))
        origin = int((Decimal(reference[1]) - Decimal(reference[2])) * SECOND) if reference else 0
        metadata = {key: header[name].strip() for name, key in _METADATA.items() if name in header}
        has_stacks = bool(re.search(rb"\n[ \t]+[0-9a-f]+ [^\n]*\n\r?\n", head))
        clock = "task-clock" if b"task-clock" in head and b"cpu-clock" not in head else "cpu-clock"
        preamble = _PREAMBLE.match(head)
        start = preamble.end() if preamble else 0
        node = header.get("hostname", "").strip()
        return cls(
            node,
            metadata,
            origin if 0 < origin < LATEST // 2 else 0,
            bool(_STAMPED.search(head)),
            has_stacks,
            clock,
            start,
        )

    def first_start(self, data: bytes | bytearray, at: int, stop: int) -> int:
        """The start of the first sample after the line that `at` is in, or -1."""
        if not self.has_stamps:
            return found.end() if (found := _AFTER_BLANK.search(data, at, stop)) else -1
        return found.start() if (found := _STAMPED.search(data, at + 1, stop)) else -1

    def pieces(self, source: Source) -> list[tuple[int, int | None]]:
        """Ranges of bytes that start with a sample. A compressed file is one piece."""
        assert source.path is not None
        starts, size, batch = [self.start], source.path.stat().st_size, setting("batch-bytes")
        count = 2 * math.ceil(size / (2 * _MOST_BATCHES * batch))  # an even number, for an even number of cores
        step = max(math.ceil(size / max(count, 1)), _FEWEST_BATCHES * batch)
        if not source.is_compressed():
            with source.open() as stream:
                for offset in range(step, size - step // 2, step):
                    stream.seek(offset)
                    window = stream.read(1 << 16)
                    if (found := self.first_start(window, 0, len(window))) >= 0 and offset + found > starts[-1]:
                        starts.append(offset + found)
        return list(zip(starts, [*starts[1:], None], strict=True))

    def blocks(
        self, source: Source, stream: BinaryIO, start: int, stop: int | None
    ) -> Iterator[tuple[int, memoryview, int]]:
        """Whole samples: their offset in the file, their bytes with eight to spare, and their size.

        A block is valid until the next is asked for.
        """
        stream.seek(start)
        buffer, held = bytearray(setting("batch-bytes") + 2 * _SPARE), 0
        while True:
            room = len(buffer) - _SPARE if stop is None else min(len(buffer) - _SPARE, stop - start)
            read = stream.readinto(memoryview(buffer)[held:room])  # type: ignore[attr-defined]
            if not read:
                break
            held += read
            if (end := self._late_start(buffer, held)) > 0:
                yield start, memoryview(buffer), end
                buffer[: held - end] = buffer[end:held]
                start, held = start + end, held - end
            elif held > LONGEST_SAMPLE:
                raise source.error(
                    f"a sample is longer than the limit of {LONGEST_SAMPLE >> 20} MiB.", f"byte {start:,}"
                )
            elif held == len(buffer) - _SPARE:
                buffer = buffer + bytes(len(buffer))
        last = bytes(buffer[:held])
        if last.strip() and not last.endswith((b"\n", b")")):
            raise source.error("the file is cut off inside a line. Run perf script again.", f"byte {start + held:,}")
        yield start, memoryview(last + b"\n" * (1 + _SPARE)), len(last) + 1

    def _late_start(self, buffer: bytearray, held: int) -> int:
        reach = 1 << 12
        while (found := self.first_start(buffer, max(held - reach, 0), held)) < 0 and reach < held:
            reach *= 16
        return found
