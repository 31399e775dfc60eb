"""Reads a spool file into a part: all of it, or for a run that is followed, what is new into each of many parts."""

from copy import copy

import msgspec
import numpy as np
from msgspec import structs

from hpcperf.model.errors import HpcperfError
from hpcperf.model.recording import Recording
from hpcperf.model.shapes import MISSING, Array, Location
from hpcperf.model.times import Clock
from hpcperf.model.variables import VariableRange
from hpcperf.readers.part import Meaning, Part
from hpcperf.readers.recording import names
from hpcperf.readers.recording.events import decode_events
from hpcperf.readers.recording.files import COMMAND, NODE, PROCESS, Cast, SpoolFile
from hpcperf.readers.recording.threads import NEVER, MessageSink, ThreadReader
from hpcperf.runtime import spool

_CUT_SHORT = "A process had not ended its spool file, as after a crash; up to a second of its last events may be lost"
_RECORD_KILLED = "`record` did not end with its command, as when it is killed; its readings stop where it did"
_BETWEEN_PHASES = (
    "is counted from a process's first annotation, and read at the edges of phases and ten times a second; "
    "regions share what lies between by time"
)
_BATCH_BYTES = 1 << 20
_SOFTWARE_COUNTERS = ("cpu_time", "page_faults")


def read_files(recording: Recording, cast: Cast, files: list[SpoolFile], is_first: bool, part: Part) -> None:
    prepare(part, recording)
    part.notes += cast.notes if is_first else []
    for file in map(copy, files):
        is_bare = not cast.has_processes if file.role == COMMAND else file.role == PROCESS and not _marks_any(file)
        FileReader(file, part, recording.program if is_bare else "").read(part, cast)


def prepare(part: Part, recording: Recording) -> None:
    part.is_trace, part.clock, part.metadata = True, Clock.UTC, dict(recording.metadata)


def _marks_any(file: SpoolFile) -> bool:
    """Whether a process has phases or regions of its own."""
    try:
        described = (names.decode(payload) for _, _, payload in copy(file).blocks(only=spool.DESCRIPTION))
        return any(isinstance(one, names.FrameName) and not one.is_mpi_call for one in described)
    except msgspec.DecodeError:
        return True  # reading it will say where the damage is


class _Readings:
    """A group of series. The last row of one part is also the first of the next, so that no interval is lost."""

    def __init__(self, described: names.SeriesGroup) -> None:
        self.described = described
        self.row = np.dtype([("time", "<i8"), ("values", "<f8", (len(described.channels),))])
        self.tracks: list[int | None] = []
        self._held = self._last = np.empty(0, self.row)

    def due(self, rows: Array, until: int) -> Array:
        rows = np.concatenate([self._held, rows])
        self._held, rows = rows[rows["time"] > until], rows[rows["time"] <= until]
        if not len(rows):
            return rows
        rows = rows if self.tracks else np.concatenate([self._last, rows])
        self._last = rows[-1:]
        return rows


class FileReader:
    def __init__(self, file: SpoolFile, part: Part, program: str = "", messages: MessageSink | None = None) -> None:
        """With `program`, the main thread is inside a region of that name throughout."""
        self.file, self.is_closed = file, False
        self._part, self._messages, self._names = part, messages, names.Names()
        self._threads: dict[int, ThreadReader] = {}
        self._groups: dict[int, _Readings] = {}
        self._variables: dict[int, VariableRange] = {}
        if file.role == PROCESS or program:
            self._thread(0).begin(file.header.start, program)

    def read(self, part: Part, cast: Cast, until: int = NEVER) -> None:
        """Read what is new up to a time. With none, the file is finished, and what is open is closed."""
        self._part, self._cast = part, cast
        for thread in self._threads.values():
            thread.move_to(part)
        for group in self._groups.values():
            group.tracks = []
        try:
            self._read_blocks(until)
            for number, thread in self._threads.items():
                if until == NEVER:
                    thread.close(MISSING if number else self.file.header.until)
                else:
                    thread.pause(until)
        except HpcperfError:
            raise
        except (IndexError, KeyError, ValueError) as problem:
            raise HpcperfError(
                f"{self.file.path}, before byte {self.file.offset:,}: the file is damaged ({problem!r}). "
                "Move it out of its folder to import the rest."
            ) from None
        if until == NEVER:
            self._finish()

    def _read_blocks(self, until: int) -> None:
        batches: dict[tuple[int, int], list[bytes]] = {(spool.READINGS, group): [] for group in self._groups}
        size = 0
        for kind, track, payload in self.file.blocks():
            if kind == spool.DESCRIPTION:
                self._describe(names.decode(payload))
                continue
            batches.setdefault((kind, track), []).append(payload)
            size += len(payload)
            if size >= _BATCH_BYTES:
                self._read_batches(batches, until)
                batches, size = {}, 0
        self._read_batches(batches, until)

    def _read_batches(self, batches: dict[tuple[int, int], list[bytes]], until: int) -> None:
        for (kind, track), blocks in batches.items():
            if kind == spool.EVENTS:
                self._thread(track).read(decode_events(blocks), until)
            elif len(rows := (group := self._groups[track]).due(np.frombuffer(b"".join(blocks), group.row), until)):
                self._add_readings(group, rows)

    def _place(self, thread: str) -> Location:
        return Location(self.file.rank, thread, node=self.file.header.node)

    def _thread(self, number: int) -> ThreadReader:
        if number not in self._threads:
            place = self._place(f"{self.file.thread_prefix}{number}")
            self._threads[number] = ThreadReader(self._part, self._names, place, self._messages)
        return self._threads[number]

    def _describe(self, one: names.Description) -> None:
        match one:
            case names.FrameName():
                self._names.frames[one.number] = one
            case names.Attributes():
                self._names.attributes[one.number] = one.frames(self._part)
            case names.ValueName():
                self._names.values[one.number] = names.free_name(one.key, self._part)
            case names.SeriesGroup():
                self._groups[one.group] = _Readings(one)
            case names.Remark():
                self._part.note(one.level, one.text, example=one.example, metric=one.metric)
            case names.Variable():
                process = self.file.rank, self.file.header.pid, self.file.header.node
                self._variables[one.number] = VariableRange(one.name, *process, one.low, one.high, one.time, NEVER)
            case names.Freed():
                self._variables[one.number] = structs.replace(self._variables[one.number], end=one.time)

    def _add_readings(self, group: _Readings, rows: Array) -> None:
        if not group.tracks:
            owner = self._owner()
            group.tracks = [self._add_series(one, group.described.periodic, owner) for one in group.described.channels]
        time = rows["time"].copy()
        for track, values in zip(group.tracks, rows["values"].T, strict=True):
            if track is not None:
                self._part.add("series", track, {"time": time, "value": values.copy()})

    def _owner(self) -> int | None:
        """The location whose series these are. One command may be of many ranks, so its series are the node's."""
        if self.file.role == PROCESS or (self.file.role == COMMAND and self._cast.commands > 1):
            return self._part.add_location(
                self._place(f"{self.file.thread_prefix}0" if self.file.thread_prefix else "")
            )
        return None

    def _add_series(self, channel: names.Channel, periodic: bool, owner: int | None) -> int | None:
        # What its processes have counted must not count again as the command's.
        is_repeat = self._cast.has_python or (self._cast.has_processes and channel.name in _SOFTWARE_COUNTERS)
        is_repeat &= self.file.role == COMMAND
        meaning = self._part.meaning(
            f"command_{channel.name}" if is_repeat else channel.name, channel.unit, channel.kind
        )
        if meaning is None:
            return None
        quantity = "" if is_repeat else meaning.metric.quantity
        metric = structs.replace(meaning.metric, wrap=meaning.metric.wrap or channel.wrap, quantity=quantity)
        labels = dict(channel.labels) | meaning.labels
        if not self.file.is_first_of_rank:
            labels["process"] = str(self.file.header.pid)
        track = self._part.add_series(Meaning(metric, labels), self.file.header.node, owner)
        self._part.series[track].periodic = periodic
        if self.file.role == PROCESS and not any(note.metric == metric.name for note in self._part.notes):
            self._part.note("assumed", f"{metric.name} {_BETWEEN_PHASES}", metric=metric.name)
        return track

    def _finish(self) -> None:
        file, part = self.file, self._part
        self.is_closed = True
        if file.is_damaged or file.offset < file.path.stat().st_size:
            text = "A spool file ends in a damaged or half-written block, and was read up to there"
            part.note("dropped", text, example=f"{file.path.name}, byte {file.offset:,}")
        if not file.header.ended and file.role != NODE:
            text = _RECORD_KILLED if file.role == COMMAND else _CUT_SHORT
            part.note("repaired", text, example=f"such as process {file.header.pid} on {file.header.node}")
        end = file.header.until + 1 if file.header.ended else NEVER
        part.variables += [structs.replace(one, end=min(one.end, end)) for one in self._variables.values()]
