"""Turns a location's enters, leaves and spans into its states. Every trace reader shares these repairs."""

from collections.abc import Callable, Iterable

import numpy as np

from hpcperf.kernels import stacks
from hpcperf.kernels.stacks import ANY_NAME, ENTER, LEAVE, MARK, OPEN_ENDED
from hpcperf.model.contexts import ROOT, Frame
from hpcperf.model.shapes import MISSING, Array, Columns, missing_value
from hpcperf.readers.part import Part

NEVER_CLOSED = "Regions that were never left were closed at their location's last event"
NEVER_OPENED = "Leaves of regions that were not open were ignored"
COUNTER_FELL = "A counter fell, as after a reset; what it gained in those states is unknown"


class Frames:
    """The things that a part's events enter. Each is a region, perhaps under attributes such as its category."""

    def __init__(self) -> None:
        self.chains: list[tuple[Frame, ...]] = []
        self._ids: dict[tuple[Frame, ...], int] = {}
        self._name_ids: dict[str, int] = {}
        self._names: list[int] = []
        self._name_array = np.empty(0, np.int64)

    def add(self, *chain: Frame) -> int:
        """The id for an enter of `chain`, whose last frame is the region."""
        frame = self._ids.setdefault(chain, len(self.chains))
        if frame == len(self.chains):
            self.chains.append(chain)
            self._names.append(self.name(chain[-1].value))
        return frame

    def name(self, region: str) -> int:
        """The id for a leave: it is paired by name alone."""
        return self._name_ids.setdefault(region, len(self._name_ids))

    def names(self) -> Array:
        if len(self._name_array) != len(self._names):
            self._name_array = np.array(self._names, np.int64)
        return self._name_array

    def name_text(self, name: int) -> str:
        return "" if name == ANY_NAME else list(self._name_ids)[name]


def make_events(
    time: Array, operation: Array | int, frame: Array | int, end: Array | int = OPEN_ENDED,
    iteration: Array | int = MISSING,
) -> Array:  # fmt: skip
    """Events for a stack machine. `frame` is from `Frames.add` for an enter and from `Frames.name` for a leave."""
    events = np.empty((len(time), 5), np.int64)
    for column, values in enumerate((time, operation, frame, end, iteration)):
        events[:, column] = values
    return events


class StackMachine:
    """Holds one location's call stack between batches, and hands each batch of rows to `deliver`."""

    def __init__(self, part: Part, frames: Frames, deliver: Callable[[Array], None]) -> None:
        self._part, self._frames, self._deliver = part, frames, deliver
        self.tree = np.zeros((64, 2), np.int64)
        self._slots = stacks.index_tree(self.tree, 1)
        self._stack = np.zeros((64, 8), np.int64)
        self._stack[0, [stacks.IN_ITERATION, stacks.FIRST_END]] = MISSING, OPEN_ENDED
        self._state = np.zeros(stacks.REGISTERS, np.int64)
        self._state[[stacks.NOW, stacks.CONTEXTS]] = MISSING, 1
        self.last_time = MISSING

    @property
    def contexts(self) -> int:
        return int(self._state[stacks.CONTEXTS])

    @property
    def now(self) -> int:
        """The end of the last row delivered."""
        return int(self._state[stacks.NOW])

    def feed(self, events: Array, keep_empty: bool = False) -> Array:
        """Replay a batch, and give the machine's context and the iteration just after each event."""
        state, placed = self._state, np.empty((len(events), 2), np.int64)
        self.last_time = max(self.last_time, stacks.latest_time(events))
        state[stacks.EVENT] = 0
        while state[stacks.EVENT] < len(events):
            self._make_room()
            rows = np.empty((len(events) + 64, 5), np.int64)
            state[stacks.ROWS] = 0
            names = self._frames.names()
            stacks.replay(events, names, keep_empty, self._stack, self.tree, self._slots, state, rows, placed)
            self._deliver(rows[: state[stacks.ROWS]])
        return placed

    def _make_room(self) -> None:
        depth = int(self._state[stacks.DEPTH])
        if depth > stacks.MAX_DEPTH:
            region = self._frames.chains[self._stack[depth, stacks.FRAME]][-1].value
            cause = f"regions nest more than {stacks.MAX_DEPTH:,} deep, the limit. Are the leaves missing?"
            raise self._part.source.error(cause, f"region {region!r}")
        if depth + 1 >= len(self._stack):
            self._stack = np.resize(self._stack, (min(4 * len(self._stack), stacks.MAX_DEPTH + 2), 8))
        while 2 * (self.contexts + depth + 1) > len(self.tree):
            self.tree = np.resize(self.tree, (4 * len(self.tree), 2))
            self._slots = stacks.index_tree(self.tree, self.contexts)

    def close(self, until: int = MISSING) -> int:
        """Close what is still open, at the last event or `until` if that is later. Gives the end of the last row."""
        state, note, chains = self._state, self._part.note, self._frames.chains
        self.feed(make_events(np.array([max(self.last_time, until)]), MARK, 0))
        if depth := int(state[stacks.DEPTH]):
            note("repaired", NEVER_CLOSED, depth, f"such as {chains[self._stack[1, stacks.FRAME]][-1].value!r}")
            self.feed(make_events(np.full(depth, self.last_time), LEAVE, ANY_NAME))
        if state[stacks.UNMATCHED]:
            name = self._frames.name_text(state[stacks.UNMATCHED_NAME])
            note("dropped", NEVER_OPENED, state[stacks.UNMATCHED], f"such as {name!r}" if name else "")
        if state[stacks.OVERLAPS]:
            outer, inner = (chains[state[register]][-1].value for register in (stacks.OUTER, stacks.INNER))
            text = "Regions overlap without nesting; the time they share went to the one that started later"
            note("repaired", text, state[stacks.OVERLAPS], f"such as {outer!r} and {inner!r}")
        note("repaired", "Events stamped before the one ahead of them took its time", state[stacks.BACKWARDS])
        return self.now


class Timeline:
    """Adds the states of one location to a part."""

    def __init__(self, part: Part, frames: Frames, location: int) -> None:
        self._part, self._frames, self._location = part, frames, location
        self._machine = StackMachine(part, frames, self._add_states)
        self._contexts = np.array([ROOT], np.int32)
        self._readings: Columns = {}
        self._totals: dict[str, float] = {}

    def feed(self, events: Array, counters: Columns | None = None) -> Columns:
        """Replay events in time order, and give the context and iteration just after each.

        `counters` holds running totals as they stand at each event, by column. What a counter gains between two
        events goes to the state between them.
        """
        self._readings = counters or {}
        placed = self._machine.feed(events, keep_empty=bool(counters))
        self._readings = {}
        return {"context": self._translate(placed[:, 0]), "iteration": placed[:, 1]}

    def feed_spans(self, spans: Columns) -> Columns:
        """Replay spans (`time`, `end`, `frame`, perhaps `iteration` and `order`) and give each one's own context.

        A batch holds all the spans that start at any of its times. The longer of two such spans is the outer one, and
        of two alike the one of lower `order`.
        """
        time, end = spans["time"], spans["end"]
        order: Array | slice = slice(None)
        if np.any(time[1:] == time[:-1]):
            order = np.lexsort((spans.get("order", time), -end, time))
        events = make_events(time, ENTER, spans["frame"], end, spans.get("iteration", MISSING))
        placed = self.feed(events[order])
        for values in placed.values():
            values[order] = values.copy()
        return placed

    def close(self) -> None:
        if self._machine.last_time == MISSING:
            return
        ends = np.unique([self._machine.close(), self._machine.last_time])
        self._part.add("states", self._location, {"time": ends, "context": np.full(len(ends), ROOT, np.int32)})

    def _translate(self, contexts: Array) -> Array:
        if len(self._contexts) < self._machine.contexts:
            known = self._contexts.tolist()
            for parent, frame in self._machine.tree[len(known) : self._machine.contexts].tolist():
                known.append(self._part.tree.descend(known[parent], self._frames.chains[frame]))
            self._contexts = np.array(known, np.int32)
        return self._contexts.take(contexts)

    def _add_states(self, rows: Array) -> None:
        if not len(rows):
            return
        states = {
            "time": rows[:, stacks.ROW_TIME].copy(),
            "context": self._translate(rows[:, stacks.ROW_CONTEXT]),
            "call": rows[:, stacks.ROW_CALL].copy(),
        }
        if np.any(rows[:, stacks.ROW_ITERATION] != MISSING):
            states["iteration"] = rows[:, stacks.ROW_ITERATION].copy()
        for column, readings in self._readings.items():
            totals = readings[rows[:, stacks.ROW_READING]]
            states[column] = gains = np.diff(totals, prepend=self._totals.get(column, totals[0]))
            self._part.note("dropped", COUNTER_FELL, int(np.sum(gains < 0)), metric=column)
            gains[gains < 0] = missing_value(gains.dtype)
            self._totals[column] = totals[-1]
        self._part.add("states", self._location, states)


def paired_spans(part: Part, frames: Frames, batches: Iterable[Array], until: int) -> Iterable[Columns]:
    """The spans that enters and leaves describe, for a location that also has complete spans to merge them with."""
    found: list[Array] = []
    machine = StackMachine(part, frames, found.append)
    paired = 0

    def drain(last_end: int) -> Columns:
        nonlocal paired
        rows = np.concatenate(found)
        found.clear()
        ends = np.append(rows[1:, stacks.ROW_TIME], last_end)[: len(rows)]
        calls = rows[:, stacks.ROW_CALL] != MISSING
        rows, ends = rows[calls], ends[calls]
        frame = machine.tree[rows[:, stacks.ROW_CONTEXT], 1]
        spans = {"time": ends - rows[:, stacks.ROW_CALL], "end": ends, "frame": frame}
        paired += len(rows)
        # Of two spans alike, the outer one is left last.
        return spans | {"iteration": rows[:, stacks.ROW_ITERATION], "order": -np.arange(paired - len(rows), paired)}

    for events in batches:
        machine.feed(events)
        yield drain(machine.now)
    yield drain(machine.close(until))
