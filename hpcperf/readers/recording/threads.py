"""One thread's events, as states, messages and values. It can stop at any time, and go on into another part."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec import structs

from hpcperf.kernels import stacks
from hpcperf.kernels.groups import group_rows
from hpcperf.model.contexts import ROOT, Frame
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import MESSAGE_KINDS, MISSING, NO_CODE, Array, Columns, Location, take
from hpcperf.readers.part import Part
from hpcperf.readers.recording.events import FRAME, OPERAND, OPERATION, TIME, operands
from hpcperf.readers.recording.names import Names
from hpcperf.readers.timelines import Frames, StackMachine, make_events
from hpcperf.runtime import spool

NEVER = 2**63 - 1
#: Entered and left at once, to end a state where the attributes or the iteration change.
_BREAK = Frame("", "\0", region=False)
#: Takes a location's messages.
MessageSink = Callable[[int, Columns], None]


class _Steps(NamedTuple):
    """A value that holds from each of some times on."""

    time: Array
    value: Array

    def extended(self, time: Array, value: Array) -> "_Steps":
        return _Steps(np.maximum.accumulate(np.append(self.time[-1], time)), np.append(self.value[-1], value))

    def at(self, time: Array) -> Array:
        if len(self.time) == 1:
            return np.full(len(time), self.value[0])
        return np.asarray(self.value[np.maximum(np.searchsorted(self.time, time, "right") - 1, 0)])


def _translated(keys: list[Array], lookup: Callable[..., int]) -> Array:
    groups, first = group_rows(keys, len(keys[0]))
    distinct = zip(*(key[first].tolist() for key in keys), strict=True)
    return np.array([lookup(*values) for values in distinct], np.int64)[groups]


class ThreadReader:
    def __init__(self, part: Part, names: Names, place: Location, messages: MessageSink | None) -> None:
        self._names, self._place, self._message_sink = names, place, messages
        self._part, self._location = part, -1
        self._contexts: dict[tuple[int, int], int] = {}
        self._frames = Frames()
        self._break = self._frames.add(_BREAK)
        # The machine outlives a part, so its notes go to one of its own.
        self._notes = Part(part.source, part.options, part.scratch)
        self._machine = StackMachine(self._notes, self._frames, self._add_states)
        self._attributes = self._iterations = _Steps(np.array([MISSING]), np.array([0]))
        self._held = np.empty((0, 3), np.int64)
        self._outermost = 0

    def move_to(self, part: Part) -> None:
        self._part, self._location, self._contexts = part, -1, {}

    def begin(self, time: int, program: str = "") -> None:
        """Start the thread's time, inside a region that is named after the program if one is given."""
        self._outermost = self._frames.add(self._part.region(program)) if program else 0
        self._machine.feed(make_events(np.array([time]), stacks.ENTER if program else stacks.MARK, self._outermost))

    def read(self, events: Array, until: int = NEVER) -> None:
        """Replay events, holding back those after `until`, and then an MPI call that has not returned by that time."""
        events = np.concatenate([self._held, events]) if len(self._held) else events
        cut = len(events) if until == NEVER else self._cut(events, until)
        self._held = events[cut:]
        if cut:
            self._replay(events[:cut])

    def _cut(self, events: Array, until: int) -> int:
        operation = events[:, OPERATION]
        late = np.flatnonzero((operation != OPERAND) & (events[:, TIME] > until))
        cut = int(late[0]) if len(late) else len(events)
        edges = np.flatnonzero(events[:cut, FRAME])
        if len(edges) and operation[last := int(edges[-1])] == spool.ENTER:
            return last if self._names.frames[int(events[last, FRAME])].is_mpi_call else cut
        return cut

    def pause(self, until: int) -> None:
        """End this part's states at a time, or where the held events begin. What is open stays open."""
        self.read(self._held[:0], until)
        until = min(until, int(self._held[0, TIME])) if len(self._held) else until
        if self._machine.now != MISSING and until > self._machine.now:
            self._replay(np.array([[spool.ATTRIBUTES, 0, until], [OPERAND, 0, self._attributes.value[-1]]]))
        self._end_states(self._machine.now)

    def close(self, until: int = MISSING) -> None:
        self.read(self._held[:0])
        if self._machine.last_time == MISSING:
            return
        until = max(until, self._machine.last_time)
        self.pause(until)
        if self._outermost:
            self._machine.feed(make_events(np.array([until]), stacks.LEAVE, self._frames.names()[self._outermost]))
        self._end_states(self._machine.close(until))
        self._part.notes += self._notes.notes

    def _end_states(self, time: int) -> None:
        if self._location >= 0:
            self._part.add("states", self._location, {"time": np.array([time]), "context": np.array([ROOT], np.int32)})

    def _track(self) -> int:
        if self._location < 0:
            self._location = self._part.add_location(self._place)
        return self._location

    def _replay(self, events: Array) -> None:
        heads = np.flatnonzero(events[:, OPERATION] != OPERAND)
        operation, time = events[heads, OPERATION], events[heads, TIME]
        sets, counts = operation == spool.ATTRIBUTES, operation == spool.ITERATION
        self._attributes = self._attributes.extended(time[sets], *operands(events, heads[sets], 1))
        self._iterations = self._iterations.extended(time[counts], *operands(events, heads[counts], 1))
        is_edge, is_change = operation <= spool.LEAVE, sets | counts
        frame = _translated([events[heads, FRAME]], self._frame)
        step = np.where(is_edge, operation, np.where(is_change, stacks.ENTER, stacks.MARK))
        ends = np.cumsum(1 + is_change) - 1
        steps = np.repeat(make_events(time, step, frame), 1 + is_change, axis=0)
        steps[ends[is_change], stacks.OPERATION] = stacks.LEAVE
        leaves = steps[:, stacks.OPERATION] == stacks.LEAVE
        steps[leaves, stacks.FRAME] = self._frames.names()[steps[leaves, stacks.FRAME]]
        contexts = self._machine.feed(steps)[ends, 0]
        for wanted, add in ((spool.MESSAGE, self._add_messages), (spool.VALUE, self._add_values)):
            if len(rows := np.flatnonzero(operation == wanted)):
                add(events, heads[rows], self._placed(time[rows], contexts[rows]))

    def _frame(self, number: int) -> int:
        if not number:
            return self._break
        name, is_phase = self._names.frames[number].key
        return self._frames.add(self._part.region(name, "phase" if is_phase else "region", is_phase))

    def _placed(self, time: Array, contexts: Array) -> Columns:
        context = _translated([self._attributes.at(time), contexts], self._context).astype(np.int32)
        iteration = self._iterations.at(time)
        numbered = {"iteration": np.where(iteration > 0, iteration - 1, MISSING)} if iteration.any() else {}
        return {"time": time, "context": context, **numbered}

    def _context(self, attributes: int, context: int) -> int:
        """Attributes need not nest in regions, so they go at the root, with the call path below them."""
        if (attributes, context) not in self._contexts:
            path, inner = [], context
            while inner != ROOT:
                inner, frame = self._machine.tree[inner].tolist()
                path.append(self._frames.chains[frame][-1])
            frames = [*self._names.attributes[attributes], *reversed(path)]
            self._contexts[attributes, context] = self._part.tree.descend(ROOT, frames)
        return self._contexts[attributes, context]

    def _add_states(self, rows: Array) -> None:
        contexts = rows[:, stacks.ROW_CONTEXT]
        rows = rows[(contexts == ROOT) | (self._machine.tree[contexts, 1] != self._break)]
        if len(rows):
            states = self._placed(rows[:, stacks.ROW_TIME].copy(), rows[:, stacks.ROW_CONTEXT].copy())
            self._part.add("states", self._track(), states | {"call": rows[:, stacks.ROW_CALL].copy()})

    def _add_messages(self, events: Array, heads: Array, columns: Columns) -> None:
        kind, call, communicator, peer, size, received, tag = operands(events, heads, 7)
        calls, codes = np.unique(call, return_inverse=True)
        operations = [self._names.frames[one].key[0].removeprefix("MPI_").lower() for one in calls.tolist()]
        is_collective = kind == spool.COLLECTIVE
        used = set(codes[is_collective].tolist())
        labels = [name if code in used else None for code, name in enumerate(operations)]
        columns |= self._part.label_column("messages", "kind", MESSAGE_KINDS, kind)
        columns |= self._part.label_column("messages", "operation", labels, np.where(is_collective, codes, NO_CODE))
        for name, values in (("peer", peer), ("bytes", size), ("bytes_received", received), ("tag", tag)):
            columns[name] = np.where(values > 0, values - 1, MISSING)
        columns["communicator"] = communicator
        self._part.note("dropped", "The sizes of some messages are not known", np.sum(size == 0), metric="bytes")
        if self._message_sink:
            self._message_sink(self._track(), columns)
        else:
            self._part.add("messages", self._track(), columns)

    def _add_values(self, events: Array, heads: Array, columns: Columns) -> None:
        numbers, low, high = operands(events, heads, 3)
        values = (high << 32 | low).view(np.float64)
        for number in np.unique(numbers).tolist():
            if meaning := self._part.meaning(self._names.values[number], kind=Kind.INSTANT):
                rows = np.flatnonzero(numbers == number)
                metric = structs.replace(meaning.metric, quantity="")  # a model's temperature is not the machine's
                named = {self._part.value_column("samples", metric): values[rows]}
                self._part.add("samples", self._track(), take(columns, rows) | named)
