"""A location's states as enters and leaves again, with its messages between them."""

from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcperf.kernels.stacks import ENTER, LEAVE, MARK
from hpcperf.model.contexts import ROOT, Frame
from hpcperf.model.errors import HpcperfError
from hpcperf.model.metrics import Metric
from hpcperf.model.shapes import MISSING, NONE, Array, Columns, is_missing
from hpcperf.model.times import Clock
from hpcperf.query.states import state_ends
from hpcperf.store.runs import Run
from hpcperf.store.tables import ChunkReader

#: A region, after the attributes in force in it.
Chain = tuple[Frame, ...]
_ATTRIBUTES = "Attributes or iterations that change within a region were not exported; its time has those of its start."
_SPLIT = "Regions that overlap without nesting were split, so they have more calls."


class Events:
    """`subject` is the chain that an event enters or leaves; for a mark, the message."""

    def __init__(self, counters: int) -> None:
        self.time, self.operation, self.subject, self.iteration = array("q"), array("b"), array("q"), array("q")
        #: For each counter, what it gained from each event to the next; and in each enter's call, less those in it.
        self.gains: list[array[float]] = [array("d") for _ in range(counters)]
        self.own_gains: list[array[float]] = [array("d") for _ in range(counters)]

    def add(self, time: int, operation: int, subject: int, iteration: int = MISSING) -> int:
        self.time.append(time)
        self.operation.append(operation)
        self.subject.append(subject)
        self.iteration.append(iteration)
        for values in (*self.gains, *self.own_gains) if self.gains else ():
            values.append(0.0)
        return len(self.time) - 1

    def __iter__(self) -> Iterator[tuple[int, int, int, int]]:
        return zip(self.time, self.operation, self.subject, self.iteration, strict=True)


class Calls:
    def __init__(self, run: Run, notes: list[str], must_nest: bool) -> None:
        if not run.has("states"):
            raise HpcperfError(
                f"Run {run.name} has no timeline of regions, so it makes no trace. Export folded stacks or a table."
            )
        if len(run.timebases) > 1 or run.clock == Clock.ORDER:
            raise HpcperfError(
                f"The stamps of run {run.name} have no unit, or are on several clocks. Import it again with --replace, "
                "and --column 'NAME=time[s]' or --start TIME."
            )
        self._run, self._notes, self._must_nest = run, notes, must_nest
        self.chains: list[Chain] = []
        self._chain_ids: dict[Chain, int] = {}
        self._chain_of: dict[int, int] = {}
        self._region_ids: dict[Frame, int] = {}
        self._keys = sorted({frame.attribute for frame in run.tree.frames[1:] if not frame.region and not frame.phase})
        self._paths: dict[int, tuple[list[int], list[int]]] = {}
        columns = (item for entry in run.tables("states") for item in entry.table.columns.items())
        self.counters: dict[str, Metric] = {name: info.metric for name, info in columns if info.metric}

    def _note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.append(text)

    def _ancestors(self, context: int) -> Iterator[tuple[int, Frame]]:
        while context != ROOT:
            yield context, self._run.tree.frames[context]
            context = self._run.tree.parents[context]

    def _path(self, context: int) -> tuple[list[int], list[int]]:
        """Its regions, outermost first: as numbers, and as their contexts."""
        if context not in self._paths:
            regions = [entry for entry in self._ancestors(context) if entry[1].region][::-1]
            numbers = [self._region_ids.setdefault(frame, len(self._region_ids)) for _, frame in regions]
            self._paths[context] = numbers, [own for own, _ in regions]
        return self._paths[context]

    def _chain(self, context: int) -> int:
        if context not in self._chain_of:
            frames = [frame for _, frame in self._ancestors(context)]
            values = {frame.attribute: frame for frame in reversed(frames) if not frame.region}
            attributes = [values.get(key, Frame(key, NONE, region=False)) for key in self._keys]
            phase = [frame for frame in frames if frame.phase][:1]
            chain = (*attributes, *(f for f in phase if not f.region), next(f for f in frames if f.region))
            self._chain_of[context] = self._chain_ids.setdefault(chain, len(self.chains))
            self.chains += [chain] if self._chain_of[context] == len(self.chains) else []
        return self._chain_of[context]

    def _rows(self, location: int) -> Iterator[tuple[Any, ...]]:
        """Each state's start, end, context, call, iteration and gains; and whether its regions were only sampled."""
        reader = ChunkReader()
        for entry, block in self._run.state_blocks[location]:
            time, context, call, iteration, *gains = (
                reader.blocks(entry.table, name, block)
                for name in ("time", "context", "call", "iteration", *self.counters)
            )
            context, end = entry.contexts[context], state_ends(entry.table, block, block, time)
            sampled = np.full(len(time), "call" not in entry.table.columns)
            gains = [np.where(is_missing(values), 0, values) for values in gains]
            yield from zip(
                *(column.tolist() for column in (time, end, context, call, iteration, sampled, *gains)), strict=True
            )

    def of(self, location: int, messages: Columns | None = None) -> Events:
        """Held in memory, since a call's iteration and counts are known only at its end."""
        events = Events(len(self.counters))
        stack: list[int] = []
        enters: list[int] = []
        #: The open calls that have had a state of their own, which gave them their attributes and iteration.
        settled: set[int] = set()
        marks = _Marks(events, messages)

        def leave(time: int, level: int = -1) -> None:
            del stack[level]
            settled.discard(enter := enters.pop(level))
            events.add(time, LEAVE, events.subject[enter])

        for time, end, context, call, iteration, is_sampled, *gains in self._rows(location):
            path, contexts = self._path(context)
            while is_sampled and stack and events.iteration[enters[-1]] != iteration:
                leave(time)
            if path != stack:
                shared = _shared_length(path, stack)
                if call != MISSING and time == end and 0 < shared == len(path):  # it ends, and what is in it goes on
                    if not self._must_nest:
                        events.iteration[enters[shared - 1]] = iteration
                        leave(time, shared - 1)
                        continue
                    self._note(_SPLIT)
                while len(stack) > shared:
                    leave(time)
                stack += path[shared:]
                enters += [events.add(time, ENTER, self._chain(own), iteration) for own in contexts[shared:]]
            if marks.next_time <= end:
                marks.add_until(time, end, context)
            if stack:
                for counter, gain in enumerate(gains):
                    events.own_gains[counter][enters[-1]] += gain
                enter, own = enters[-1], (self._chain(context), iteration)
                if enter not in settled:
                    settled.add(enter)
                    events.subject[enter], events.iteration[enter] = own
                elif end > time and own != (events.subject[enter], events.iteration[enter]):
                    self._note(_ATTRIBUTES)
            for counter, gain in enumerate(gains if events.time else ()):
                events.gains[counter][-1] += gain
            if call != MISSING and stack:
                leave(end)
        marks.add_until(events.time[-1] if events.time else MISSING, 2**63 - 1, ROOT)
        return events


def _shared_length(first: list[int], second: list[int]) -> int:
    length = min(len(first), len(second))
    if first[:length] == second[:length]:
        return length
    return next(level for level in range(length) if first[level] != second[level])


class _Marks:
    def __init__(self, events: Events, messages: Columns | None) -> None:
        nothing: Array = np.empty(0, np.int64)
        self._events, self._index = events, 0
        self._times = [*(messages or {}).get("time", nothing).tolist(), 2**63]
        self._contexts = (messages or {}).get("context", nothing)
        self.next_time: int = self._times[0]

    def add_until(self, start: int, end: int, context: int) -> None:
        """A message at the very end of a state is of that state only if it says so."""
        while self.next_time < end or (self.next_time == end and self._contexts[self._index] == context):
            self._events.add(max(self.next_time, start), MARK, self._index)
            self._index += 1
            self.next_time = self._times[self._index]
