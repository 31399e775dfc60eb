"""Writing spool files. docs/recording.md describes the format, which hpcperf.h writes too."""

import json
import os
import struct
import sys
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

#: It ends with the format's version. Programs are built with hpcperf.h, so every version must stay readable.
MAGIC = b"HPCSPL01"
_HEADER = struct.Struct("<8s5q64s")
HEADER_BYTES = _HEADER.size
#: A mark, the block's kind, its track (a thread or a group of series) and its length in bytes.
BLOCK = struct.Struct("<HHII")
BLOCK_MARK = 0x5048
DESCRIPTION, EVENTS, READINGS = range(3)

#: An event is one word: its time plus its `signature`. Any words below TIMED that follow are its operands. A block of
#: events starts with a time from just before them, which tells the two terms apart for 2**CODE_SHIFT ns (78 hours).
TIMED, CODE_SHIFT = 1 << 60, 48
#: An event's code is one of these, or for a frame FIRST_FRAME + 2 * its number + ENTER or LEAVE.
ENTER, LEAVE, ATTRIBUTES, ITERATION, MESSAGE, VALUE = range(6)
FIRST_FRAME = 6
#: How far the clock may be set back within a block.
EARLY = 1 << 42
SEND, RECEIVE, COLLECTIVE = range(3)

ENDED, UNBUFFERED = 1, 2
NO_RANK = -1
WRITE_SECONDS = 0.5
#: Smaller pieces are joined, and larger ones not copied.
_WORTH_A_WRITE = 1 << 16
#: A writer that has been silent for this long is taken for dead.
DEAD_SECONDS = 15

#: Of each kind in a process. Further ones become OTHER.
MOST_NAMES, OTHER = 20_000, "(other)"

#: In a recording's folder, beside the spool files.
REGIONS_FILE = ".regions"
#: Open MPI hands only variables that start with OMPI_ to other nodes.
SPOOL_VARIABLES = ("HPCPERF_SPOOL", "OMPI_HPCPERF_SPOOL")
POWER_VARIABLES = ("HPCPERF_POWER_SOCKET", "OMPI_HPCPERF_POWER_SOCKET")


def signature(code: int) -> int:
    return TIMED + (code << CODE_SHIFT)


class Header(NamedTuple):
    """The start of a file, which is written anew after each batch of blocks."""

    pid: int
    rank: int
    start: int
    until: int  # everything up to this time is in the file
    flags: int
    node: str

    @property
    def ended(self) -> bool:
        return bool(self.flags & ENDED)

    @property
    def is_alive(self) -> bool:
        return not self.ended and time.time_ns() - self.until < DEAD_SECONDS * 10**9


def parse_header(data: bytes) -> Header | None:
    if len(data) < HEADER_BYTES or not data.startswith(MAGIC):
        return None
    _, pid, rank, start, until, flags, node = _HEADER.unpack_from(data)
    return Header(pid, rank, start, until, flags, node.rstrip(b"\0").decode(errors="replace"))


def read_header(path: Path) -> Header | None:
    """None if the file is gone, or its writer has only just made it."""
    try:
        with path.open("rb") as file:
            return parse_header(file.read(HEADER_BYTES))
    except FileNotFoundError:
        return None


def from_environment(names: Iterable[str]) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


def warn(text: str) -> None:
    with suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"hpcperf: {text}\n")


class Channel(NamedTuple):
    """What a series measures. `kind` is one of the kinds of a metric."""

    name: str
    unit: str
    kind: str
    labels: tuple[tuple[str, str], ...] = ()
    wrap: float = 0.0


class SpoolWriter:
    """Any thread may add blocks, and one at a time may flush. After a failure it warns once and discards."""

    def __init__(self, path: Path, node: str, rank: int | None = None) -> None:
        """Raises FileExistsError if another writer has the path."""
        now = time.time_ns()
        self.path = path
        self.header = Header(os.getpid(), NO_RANK if rank is None else rank, now, now, 0, node)
        self._pieces: deque[bytes] = deque()
        self._size, self._failed = HEADER_BYTES, False
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            raise
        except OSError as problem:
            self._fail(problem)
        self.flush(now)

    def add(self, kind: int, track: int, *pieces: bytes) -> None:
        self._pieces.extend((BLOCK.pack(BLOCK_MARK, kind, track, sum(map(len, pieces))), *pieces))

    def describe(self, what: str, **fields: Any) -> None:
        self.add(DESCRIPTION, 0, json.dumps({"type": what, **fields}, default=str).encode())

    def note(self, level: str, text: str, example: str = "", metric: str = "") -> None:
        self.describe("note", level=level, text=text, example=storable(example), metric=metric)

    def describe_series(self, group: int, channels: Sequence[Channel], periodic: bool = True) -> struct.Struct:
        """Declare series that are read together, and give the layout of their rows: a time, then a value for each."""
        self.describe("series", group=group, periodic=periodic, channels=[channel._asdict() for channel in channels])
        return struct.Struct(f"<q{len(channels)}d")

    def flush(self, until: int, ended: bool = False) -> None:
        pieces = [self._pieces.popleft() for _ in range(len(self._pieces))]
        if self._failed:
            return
        pid, rank, start, _, _, node = self.header
        header = _HEADER.pack(MAGIC, pid, rank, start, until, ENDED if ended else 0, node.encode())
        # Opened each time: NFS shows other nodes what was closed, and a program may close descriptors it did not open.
        # Unbuffered, or a fork would write the buffer again.
        try:
            with self.path.open("r+b", buffering=0) as file:
                for is_large, run in groupby(pieces, lambda piece: len(piece) > _WORTH_A_WRITE):
                    for data in run if is_large else [b"".join(run)]:
                        _write_at(file.fileno(), data, self._size)
                        self._size += len(data)
                _write_at(file.fileno(), header, 0)
        except OSError as problem:
            self._fail(problem)

    def _fail(self, problem: OSError) -> None:
        self._failed = True
        warn(f"{self.path} cannot be written: {problem.strerror}. The program goes on unrecorded.")


def _write_at(descriptor: int, data: bytes, offset: int) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(descriptor, memoryview(data)[written:], offset + written)


def storable(name: object) -> str:
    """Text that is valid UTF-8, which a file name in a region's name need not be."""
    return str(name).encode(errors="backslashreplace").decode()


def node_file(folder: Path, node: str) -> Path | None:
    """The file that a new sampler of a node would write; None while the node has a sampler."""
    number = 0
    while (path := folder / f"node-{node}-{number}.spool").exists():
        header = read_header(path)
        if header is None or header.is_alive:
            return None
        number += 1
    return path
