"""A recording's spool files: which rank and threads each is of, and the blocks in it."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.notes import Note
from hpcperf.model.recording import Recording, check_spool_version
from hpcperf.model.versions import decode_saved
from hpcperf.runtime import spool
from hpcperf.runtime.spool import BLOCK, Header

PROCESS, COMMAND, NODE = "process", "command", "node"


def read_recording(path: Path) -> Recording:
    if spool.read_header(path):
        return Recording(run=path.stem, program="program")
    try:
        return decode_saved(path, path.read_bytes(), Recording)
    except msgspec.DecodeError as problem:
        raise HpcperfError(f"{path}: is not the description of a recording: {problem}.") from None


@dataclass
class SpoolFile:
    path: Path
    role: str
    header: Header
    rank: int = 0
    #: Starts the names of its threads, where another process of its rank was running when it began.
    thread_prefix: str = ""
    is_first_of_rank: bool = True
    offset: int = spool.HEADER_BYTES
    #: Whether the blocks ended at bytes that are no block.
    is_damaged: bool = False

    def blocks(self, only: int | None = None) -> Iterator[tuple[int, int, bytes]]:
        """The kind, track and content of each whole block that has not been given yet."""
        size = self.path.stat().st_size
        with self.path.open("rb") as file:
            file.seek(self.offset)
            while self.offset + BLOCK.size <= size:
                mark, kind, track, length = BLOCK.unpack(file.read(BLOCK.size))
                self.is_damaged = mark != spool.BLOCK_MARK
                end = self.offset + BLOCK.size + length
                if self.is_damaged or end > size:
                    return
                self.offset = end
                if only in (None, kind):
                    yield kind, track, file.read(length)
                else:
                    file.seek(end)


class Cast(NamedTuple):
    """What the reader of one file must know of the others."""

    has_processes: bool
    has_python: bool  # whose processes count hardware events themselves
    commands: int
    notes: list[Note]


class Roster:
    """Gives files their ranks and thread names as they appear."""

    def __init__(self) -> None:
        self.files: dict[Path, SpoolFile] = {}
        self._of_rank: dict[int, list[SpoolFile]] = {}
        self._numbered = 0
        self._headless: set[Path] = set()

    def admit(self, paths: Iterable[Path]) -> list[SpoolFile]:
        """The files that are new, those that state their rank first, and then in the order that they began."""
        headers = {path: spool.read_header(path) for path in paths if path not in self.files}
        self._headless = {path for path, header in headers.items() if not header}
        for path in sorted(self._headless):
            check_spool_version(path)
        fresh = [
            SpoolFile(path, _role(path), header, max(header.rank, 0)) for path, header in headers.items() if header
        ]
        fresh.sort(key=lambda file: (file.header.rank < 0, file.header.start, file.path.name))
        free = (rank for rank in itertools.count() if rank not in self._of_rank)
        for file in fresh:
            self.files[file.path] = file
            if file.role == PROCESS:
                if file.header.rank < 0:
                    file.rank = next(free)
                    self._numbered += 1
                self._join_rank(file)
        return fresh

    def _join_rank(self, file: SpoolFile) -> None:
        others = self._of_rank.setdefault(file.rank, [])
        mains = (spool.read_header(other.path) or other.header for other in others if not other.thread_prefix)
        if any(not header.ended or header.until > file.header.start for header in mains):
            file.thread_prefix = f"{file.header.pid}."
        file.is_first_of_rank = not others
        others.append(file)

    def cast(self) -> Cast:
        processes = [file.header for file in self.files.values() if file.role == PROCESS]
        sampled = {file.header.node for file in self.files.values() if file.role == NODE}
        notes = []
        if self._numbered and len(processes) > 1:
            text = "Processes that no launcher gave a rank were numbered in the order that they began"
            notes.append(Note("assumed", text, self._numbered))
        if unsampled := sorted({header.node for header in processes} - sampled):
            notes.append(Note("dropped", "Some nodes had no sampler, so they have no readings", 1, listing(unsampled)))
        if processes and (unused := sorted(sampled - {header.node for header in processes})):
            text = "The run's readings include nodes on which no annotated process ran"
            notes.append(Note("assumed", text, 1, listing(unused)))
        if self._headless:
            names = listing(sorted(path.name for path in self._headless), 3)
            notes.append(Note("dropped", "Spool files with no header were left out", len(self._headless), names))
        has_python = any(not header.flags & spool.UNBUFFERED for header in processes)
        return Cast(bool(processes), has_python, sum(file.role == COMMAND for file in self.files.values()), notes)


def _role(path: Path) -> str:
    role = path.name.partition("-")[0]
    return role if role in (COMMAND, NODE) else PROCESS
