"""Reads some locations of an archive into a part."""

from collections.abc import Callable, Iterator

import _otf2
import numpy as np

from hpcperf.kernels import otf2_callbacks as raw
from hpcperf.kernels import stacks
from hpcperf.kernels.groups import group_rows
from hpcperf.model.contexts import ROOT
from hpcperf.model.shapes import MESSAGE_KINDS, MISSING, NO_CODE, Array, Columns, take
from hpcperf.model.times import Clock
from hpcperf.readers.otf2.archive import Archive
from hpcperf.readers.otf2.events import read_events
from hpcperf.readers.otf2.metrics import LocationMetrics
from hpcperf.readers.part import Part
from hpcperf.readers.timelines import Frames, Launches, Timeline, make_events

_OPERATIONS = [name.lower() for _, name in sorted(_otf2.CollectiveOp._names.items())]
#: Score-P writes the first on a launch and on its kernel, and numbers the calls of a dynamic region with "instance".
_LINK_PARAMETERS, _ITERATION_PARAMETERS = {"callsite id"}, {"instance", "iteration"}


def read_locations(archive: Archive, refs: list[int], part: Part) -> None:
    part.is_trace, part.origin = True, archive.origin
    part.clock = Clock.UTC if archive.origin else Clock.RELATIVE
    frames = Frames()
    launches = Launches(part, frames)
    for ref, batches in read_events(part.source, archive, refs):
        reader = _LocationReader(part, archive, ref, frames, launches)
        for rows in _keeping_enters_with_parameters(batches):
            reader.read(rows)
        reader.close()


def _keeping_enters_with_parameters(batches: Iterator[Array]) -> Iterator[Array]:
    """A parameter follows its enter, so an enter near the end of a batch waits for the next batch."""
    held = np.empty((0, raw.WIDTH), np.int64)
    for rows in batches:
        rows = np.concatenate([held, rows]) if len(held) else rows
        cut = len(rows)
        while cut and len(rows) - cut < 64 and rows[cut - 1, raw.KIND] == raw.PARAMETER:
            cut -= 1
        cut = cut - 1 if cut and rows[cut - 1, raw.KIND] == raw.ENTER else len(rows)
        held = rows[cut:].copy()
        if cut:
            yield rows[:cut]
    if len(held):
        yield held


def _translate(refs: Array, lookup: Callable[[int], int]) -> Array:
    groups, first = group_rows([refs], len(refs))
    return np.array([lookup(ref) for ref in refs[first].tolist()], np.int64)[groups]


class _LocationReader:
    def __init__(self, part: Part, archive: Archive, ref: int, frames: Frames, launches: Launches) -> None:
        self._part, self._archive, self._frames, self._launches = part, archive, frames, launches
        self._place = archive.locations[ref]
        self._metrics = LocationMetrics(part, archive, ref)
        self._timeline: Timeline | None = None
        self._communicators: dict[int, Array] = {}
        if not archive.is_recorder(ref):
            self._location = part.add_location(self._place)
            self._timeline = Timeline(part, frames, self._location)

    def read(self, rows: Array) -> None:
        time, kind = self._archive.nanoseconds(rows[:, raw.TICKS]), rows[:, raw.KIND]
        steps = np.flatnonzero(kind != raw.METRIC)
        counters = self._metrics.take(rows, time, steps)
        if not self._timeline or not len(steps):
            return
        if len(steps) < len(rows):
            rows, time, kind = rows[steps], time[steps], kind[steps]
        enters, leaves = kind == raw.ENTER, kind == raw.LEAVE
        frame = _translate(np.where(enters | leaves, rows[:, raw.REF], -1), self._frame)
        links, iteration = (self._parameter(rows, names) for names in (_LINK_PARAMETERS, _ITERATION_PARAMETERS))
        frame[leaves] = self._frames.names()[frame[leaves]]
        if self._place.kind == "stream":
            frame, iteration = self._launches.inherit(links, frame, iteration)
        operation = np.where(enters, stacks.ENTER, np.where(leaves, stacks.LEAVE, stacks.MARK))
        placed = self._timeline.feed(make_events(time, operation, frame, iteration=iteration), counters)
        if self._place.kind == "thread":
            self._launches.record(links, placed)
        placed["time"] = time
        if np.all(placed["iteration"] == MISSING):
            del placed["iteration"]
        messages = np.flatnonzero((kind >= raw.SEND) & (kind <= raw.COLLECTIVE))
        self._add_messages(rows[messages], take(placed, messages))
        if len(samples := np.flatnonzero(kind == raw.SAMPLE)):
            contexts = _translate(rows[samples, raw.REF], self._calling_context).astype(np.int32)
            self._part.add("samples", self._location, take(placed, samples) | {"context": contexts})
        counts = np.bincount(kind, minlength=raw.TASK_SWITCH + 1)
        self._part.note("skipped", "Events that are no region, message or metric were not stored", counts[raw.OTHER])
        self._part.note(
            "assumed",
            "OpenMP tasks were read as nested in what their thread had open, so a suspended task's inclusive time "
            "holds the tasks that ran meanwhile",
            counts[raw.TASK_SWITCH],
        )

    def close(self) -> None:
        if self._timeline:
            self._timeline.close()

    def _frame(self, ref: int) -> int:
        if ref < 0:
            return 0
        name, is_phase, activity = self._archive.region(ref)
        return self._frames.add(self._part.region(name, phase=is_phase, activity=activity))

    def _calling_context(self, ref: int) -> int:
        defined, regions = self._archive.defined["CallingContext"], []
        while ref in defined and len(regions) <= len(defined):
            regions.append(self._frames.chains[self._frame(defined[ref]["region"])][-1])
            ref = defined[ref]["parent"]
        return self._part.tree.descend(ROOT, reversed(regions))

    def _parameter(self, rows: Array, names: set[str]) -> Array:
        """For each enter, the value of the named parameter that follows it."""
        archive, values = self._archive, np.full(len(rows), MISSING)
        refs = [ref for ref, entry in archive.defined["Parameter"].items() if archive.text(entry["name"]) in names]
        if refs:
            kind = rows[:, raw.KIND]
            found = np.flatnonzero((kind == raw.PARAMETER) & np.isin(rows[:, raw.REF], refs))
            owners = np.maximum.accumulate(np.where(kind != raw.PARAMETER, np.arange(len(rows)), 0))[found]
            entered = kind[owners] == raw.ENTER
            values[owners[entered]] = rows[found[entered], raw.VALUE]
        return values

    def _add_messages(self, rows: Array, columns: Columns) -> None:
        if not len(rows):
            return
        peers = np.full(len(rows), MISSING)
        for communicator in np.unique(rows[:, raw.COMMUNICATOR]).tolist():
            if communicator not in self._communicators:
                self._communicators[communicator] = self._archive.world_ranks(communicator, self._place.rank)
            ranks = self._communicators[communicator]
            known = (rows[:, raw.COMMUNICATOR] == communicator) & (rows[:, raw.REF] < len(ranks))
            peers[known] = ranks[rows[known, raw.REF]]
        collective = rows[:, raw.KIND] == raw.COLLECTIVE
        unknown = np.sum((peers == MISSING) & ~collective)
        self._part.note("dropped", "The peers of messages on undefined communicators are not known", unknown)
        operations = np.where(collective & (rows[:, raw.TAG] < len(_OPERATIONS)), rows[:, raw.TAG], NO_CODE)
        columns |= self._part.label_column("messages", "kind", MESSAGE_KINDS, rows[:, raw.KIND] - raw.SEND)
        columns |= self._part.label_column("messages", "operation", _OPERATIONS, operations)
        columns |= {
            "peer": peers,
            "bytes": rows[:, raw.LENGTH].copy(),
            "bytes_received": np.where(collective, rows[:, raw.RECEIVED], MISSING),
            "tag": np.where(collective, MISSING, rows[:, raw.TAG]),
            "communicator": rows[:, raw.COMMUNICATOR].copy(),
            "request": rows[:, raw.REQUEST].copy(),
        }
        self._part.add("messages", self._location, columns)
