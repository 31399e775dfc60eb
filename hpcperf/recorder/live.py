"""Following a run while it is recorded. Each window is a small store of its own, of only what is new."""

import shutil
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from hpcperf.importer.parts import import_part
from hpcperf.importer.settle import settle_metrics
from hpcperf.kernels.groups import group_counts, group_rows
from hpcperf.kernels.matching import numbered_from
from hpcperf.model.shapes import Array, Columns, take
from hpcperf.model.times import SECOND
from hpcperf.readers.options import Options
from hpcperf.readers.part import Part
from hpcperf.readers.recording.files import COMMAND, NODE, PROCESS, Roster
from hpcperf.readers.recording.reader import FileReader, prepare
from hpcperf.readers.recording.threads import NEVER
from hpcperf.readers.source import Source
from hpcperf.recorder.folders import NOT_STORED, STORED, SpoolFolder, live_folder, wait_for
from hpcperf.runtime import spool
from hpcperf.store.catalog import Catalog
from hpcperf.store.manifest import SourceInfo
from hpcperf.store.runs import Run
from hpcperf.store.segments import Segment, new_manifest

#: A writer that has been silent for longer does not hold the others back.
_SILENCE = 3 * SECOND
#: An event is stamped a moment before it is buffered.
_MARGIN = SECOND // 50

#: The kind of a record, its rank, and what its partners have in common with it.
_End = tuple[int, int, tuple[int, ...]]


class Window(NamedTuple):
    catalog: Catalog
    run: Run
    start: int
    end: int


def find_live(root: Path, run: str | None = None, wait: float = 0.0) -> "LiveRun | None":
    """The run that is being recorded into a store, which need not exist yet."""
    found: list[SpoolFolder | None] = []

    def look() -> bool:
        found.append(live_folder(root, run))
        return found[-1] is not None

    wait_for(look, wait)
    return LiveRun(found[-1]) if found[-1] else None


class LiveRun:
    def __init__(self, folder: SpoolFolder) -> None:
        self._folder, self._recording = folder, folder.recording()
        self.name, self.ended = self._recording.run, False
        self._source = Source(self.name, folder.anchor)
        self._roster, self._pairs = Roster(), _Pairs()
        self._readers: dict[Path, FileReader] = {}
        self._mark = folder.path / f".follower-{uuid.uuid4().hex}"
        self._until = 0

    def __enter__(self) -> Self:
        self._scratch = Path(tempfile.mkdtemp(prefix="hpcperf-live-"))
        with suppress(OSError):  # another user's run can be followed, but perhaps not to its very end
            self._mark.touch()
        return self

    def __exit__(self, *exception: object) -> None:
        self._release()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _release(self) -> None:
        with suppress(OSError):
            self._mark.unlink()

    def switch_regions(self, on: bool, phase: str | None = None) -> None:
        with suppress(FileNotFoundError):  # it has ended
            self._folder.switch_regions(on, phase)

    def records_regions(self, phase: str | None = None) -> bool:
        try:
            everywhere, phases = self._folder.regions()
        except FileNotFoundError:  # it has ended, so there is nothing to ask for
            return True
        return everywhere or phase in phases

    def wait_until_stored(self, timeout: float = 60) -> bool:
        path = self._folder.path

        def is_stored() -> bool:
            return (path / STORED).exists() or not path.exists()

        wait_for(lambda: is_stored() or (path / NOT_STORED).exists() or self._folder.is_abandoned(), timeout)
        return is_stored()

    def poll(self) -> Window | None:
        """What is new, or None if no location has anything new. The window before it is deleted."""
        if self.ended:
            return None
        self.ended = not self._folder.is_live()
        try:
            return self._next_window()
        except FileNotFoundError:
            if self._folder.is_live():
                raise
            self.ended = True
            return None
        finally:
            if self.ended:
                self._release()

    def _next_window(self) -> Window | None:
        self._roster.admit(self._folder.path.glob("*.spool"))
        files = self._roster.files.values()
        for file in files:
            file.header = file.header if file.header.ended else spool.read_header(file.path) or file.header
        now = time.time_ns()
        buffered = [file.header for file in files if not file.header.flags & (spool.ENDED | spool.UNBUFFERED)]
        until = min([now, *(header.until for header in buffered if now - header.until < _SILENCE)]) - _MARGIN
        starts = [file.header.start for file in files if file.role == PROCESS]
        start = self._until or min(starts, default=until)
        if not starts or (until <= start and not self.ended):
            return None
        if not self._until:  # what a launcher used before the program began is no part of any window
            self._read(start, Part(self._source, Options(), self._scratch), [COMMAND, NODE])
        self._until = until
        shutil.rmtree(self._scratch / "window", ignore_errors=True)
        folder = self._scratch / "window" / uuid.uuid4().hex
        folder.mkdir(parents=True)
        written = import_part(partial(self._read, NEVER if self.ended else until), self._source, 0, Options(), folder)
        if isinstance(written, Exception):
            raise written
        if "states" not in written.info.tables:
            return None
        manifest = new_manifest([])
        manifest.run, manifest.parts = self.name, [written.info]
        manifest.sources = [SourceInfo(self.name, str(self._source.path), folder.name, "spool")]
        settle_metrics(manifest)
        catalog = Catalog(folder.parent, [Segment(folder, manifest)])
        run = catalog.run(self.name)
        return Window(catalog, run, start, run.end if self.ended else until)

    def _read(self, until: int, part: Part, roles: Collection[str] = (PROCESS, COMMAND, NODE)) -> None:
        prepare(part, self._recording)
        cast = self._roster.cast()
        for path, file in self._roster.files.items():
            if file.role not in roles:
                continue
            if path not in self._readers:
                self._readers[path] = FileReader(file, part, messages=self._pairs.hold)
            if not self._readers[path].is_closed:
                is_over = file.header.ended and file.header.until <= until
                self._readers[path].read(part, cast, NEVER if is_over else until)
        self._pairs.release(part)


class _Pairs:
    """Keeps messages that match in order in a window: one whose ends fall in two windows is left out of both."""

    def __init__(self) -> None:
        self._held: list[tuple[int, Columns]] = []
        self._counts = Counter[_End]()

    def hold(self, location: int, columns: Columns) -> None:
        self._held.append((location, columns))

    def release(self, part: Part) -> None:
        lowest = Counter[tuple[int, ...]]()
        for (_, _, channel), count in self._counts.items():
            lowest[channel] = max(lowest[channel], count)
        numbered = [self._number(part.locations[location].rank or 0, columns) for location, columns in self._held]
        ends: dict[tuple[int, ...], list[int]] = {}
        for (_, _, channel), count in self._counts.items():
            ends.setdefault(channel, []).append(count)
        for (location, columns), (channels, groups, numbers) in zip(self._held, numbered, strict=True):
            # A channel of messages, unlike one of collectives, has a sender and a receiver in it, and needs both.
            highest = [min(ends[one]) if len(one) == 1 or len(ends[one]) == 2 else 0 for one in channels]
            is_kept = (numbers >= np.array([lowest[one] for one in channels])[groups]) & (
                numbers < np.array(highest)[groups]
            )
            part.add("messages", location, take(columns, np.flatnonzero(is_kept)))
            part.note(
                "dropped", "Message records whose other end is in another window were left out", int(np.sum(~is_kept))
            )
        self._held = []

    def _number(self, rank: int, columns: Columns) -> tuple[list[tuple[int, ...]], Array, Array]:
        """The channels of some records, each record's index into them, and its number at its end of that channel."""
        keys = [columns[name] for name in ("kind", "communicator", "peer", "tag")]
        keys[2] = np.where(columns["kind"] == spool.COLLECTIVE, 0, keys[2])
        groups, first = group_rows(keys, len(keys[0]))
        ends: list[_End] = []
        for kind, communicator, peer, tag in zip(*(key[first].tolist() for key in keys), strict=True):
            route = (rank, peer, tag) if kind == spool.SEND else (peer, rank, tag) if kind == spool.RECEIVE else ()
            ends.append((kind, rank, (communicator, *route)))
        numbers = numbered_from(groups, np.array([self._counts[end] for end in ends], np.int64))
        self._counts.update(dict(zip(ends, group_counts(groups, len(first)).tolist(), strict=True)))
        return [channel for _, _, channel in ends], groups, numbers
