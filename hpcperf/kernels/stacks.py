"""Pairing enters with leaves: events of one location in, its step function out."""

import numpy as np

from hpcperf.kernels.compiler import compiled, in_place, inlined
from hpcperf.model.shapes import MISSING, Array

ENTER, LEAVE, MARK = 0, 1, 2
ANY_NAME = -1
OPEN_ENDED = 2**63 - 1
MAX_DEPTH = 10_000
NESTS_TOO_DEEP = f"regions nest more than {MAX_DEPTH:,} deep, the limit. Is the file damaged?"

# Columns of an event, and of a stack entry, which adds what follows from the entries below it.
TIME, OPERATION, FRAME, END, ITERATION = 0, 1, 2, 3, 4
CONTEXT, IN_ITERATION, FIRST_END = 5, 6, 7
# Columns of an output row. READING is the last event at or before the row's end, counted within the batch.
ROW_TIME, ROW_CONTEXT, ROW_ITERATION, ROW_CALL, ROW_READING = 0, 1, 2, 3, 4
# The machine's registers.
DEPTH, NOW, CONTEXTS, ROWS, EVENT, UNMATCHED, OVERLAPS, BACKWARDS, UNMATCHED_NAME, OUTER, INNER = range(11)
REGISTERS = 11


@inlined
def find_slot(tree: Array, slots: Array, parent: int, frame: int) -> int:
    mask = len(slots) - 1
    slot = (parent * 1_000_003 + frame * 8191) & mask
    while slots[slot] and (tree[slots[slot], 0] != parent or tree[slots[slot], 1] != frame):
        slot = (slot + 1) & mask
    return slot


@compiled
def index_tree(tree: Array, contexts: int) -> Array:
    """A hash table over the (parent, frame) rows of `tree`, with room for all that it can hold."""
    slots = np.zeros(4 * len(tree), np.int32)
    for context in range(1, contexts):
        slots[find_slot(tree, slots, tree[context, 0], tree[context, 1])] = context
    return slots


@in_place
def latest_time(events: Array) -> int:
    latest = MISSING
    for event in range(len(events)):
        end = events[event, END]
        latest = max(latest, events[event, TIME], MISSING if end == OPEN_ENDED else end)
    return latest


@inlined
def _link(stack: Array, level: int, tree: Array, slots: Array, state: Array) -> None:
    """Derive an entry's context, iteration and earliest due end from the entry below it."""
    parent, frame = stack[level - 1, CONTEXT], stack[level, FRAME]
    slot = find_slot(tree, slots, parent, frame)
    if not slots[slot]:
        slots[slot] = state[CONTEXTS]
        tree[state[CONTEXTS], 0], tree[state[CONTEXTS], 1] = parent, frame
        state[CONTEXTS] += 1
    stack[level, CONTEXT] = slots[slot]
    own = stack[level, ITERATION]
    stack[level, IN_ITERATION] = stack[level - 1, IN_ITERATION] if own == MISSING else own
    stack[level, FIRST_END] = min(stack[level - 1, FIRST_END], stack[level, END])


@inlined
def _emit(stack: Array, level: int, until: int, call: int, reading: int, rows: Array, state: Array) -> None:
    row = state[ROWS]
    rows[row, ROW_TIME], rows[row, ROW_CALL], rows[row, ROW_READING] = state[NOW], call, reading
    rows[row, ROW_CONTEXT], rows[row, ROW_ITERATION] = stack[level, CONTEXT], stack[level, IN_ITERATION]
    state[ROWS], state[NOW] = row + 1, until


@in_place
def replay(
    events: Array, names: Array, keep_empty: bool, stack: Array, tree: Array, slots: Array, state: Array,
    rows: Array, placed: Array,
) -> None:  # fmt: skip
    """Run events from `state[EVENT]` on, until they end or `rows`, `tree` or `stack` has too little room.

    An enter with an END closes itself then. A leave closes the innermost open frame of its name, and what was opened
    inside that frame stays open. `placed` gets the context and iteration in force just after each event.
    `keep_empty` keeps states of no length, in which a counter can still advance.
    """
    event = state[EVENT]
    while event < len(events):
        depth = state[DEPTH]
        if state[ROWS] + 2 > len(rows) or state[CONTEXTS] + depth + 1 > len(tree) or depth + 1 >= len(stack):
            break
        if state[NOW] == MISSING:
            state[NOW] = events[event, TIME]
        time, operation = max(events[event, TIME], state[NOW]), events[event, OPERATION]
        level = 0
        expired = stack[depth, FIRST_END] <= time
        if expired:
            time, level = stack[depth, FIRST_END], depth
            while stack[level, END] != time:
                level -= 1
        elif operation == ENTER:
            if time > state[NOW] or keep_empty:
                _emit(stack, depth, time, MISSING, event, rows, state)
            for column in (FRAME, END, ITERATION):
                stack[depth + 1, column] = events[event, column]
            stack[depth + 1, TIME], stack[depth + 1, END] = time, max(events[event, END], time)
            _link(stack, depth + 1, tree, slots, state)
            state[DEPTH] = depth + 1
        elif operation == LEAVE:
            name, level = events[event, FRAME], depth
            while level and name != ANY_NAME and names[stack[level, FRAME]] != name:
                level -= 1
            if not level:
                if not state[UNMATCHED]:
                    state[UNMATCHED_NAME] = name
                state[UNMATCHED] += 1
        if level:
            if level < depth:
                _emit(stack, depth, time, MISSING, event, rows, state)
                if not state[OVERLAPS]:
                    state[OUTER], state[INNER] = stack[level, FRAME], stack[level + 1, FRAME]
                state[OVERLAPS] += 1
            _emit(stack, level, time, time - stack[level, TIME], event, rows, state)
            for above in range(level, depth):
                for column in (TIME, FRAME, END, ITERATION):
                    stack[above, column] = stack[above + 1, column]
                _link(stack, above, tree, slots, state)
            state[DEPTH] = depth - 1
        if not expired:
            state[BACKWARDS] += events[event, TIME] < time
            placed[event, 0], placed[event, 1] = stack[state[DEPTH], CONTEXT], stack[state[DEPTH], IN_ITERATION]
            event += 1
    state[EVENT] = event
