"""Finds the fields of trace events in a buffer of JSON, without building any object."""

import numpy as np

from hpcperf.kernels.compiler import in_place, inlined
from hpcperf.model.shapes import Array

KEYS = ("ph", "name", "cat", "pid", "tid", "ts", "dur", "id", "args")
PH, NAME, CAT, PID, TID, TS, DUR, ID, ARGS = range(len(KEYS))
WHOLE = len(KEYS)  # the event itself
# Columns of a row for one scalar member of `args`.
ARG_EVENT, KEY_START, KEY_STOP, VALUE_START, VALUE_STOP, QUOTED = range(6)
NEEDS_MORE, INVALID, ARRAY_ENDED, OUTPUT_FULL = -1, -2, -3, -4

_PACKED_KEYS = tuple(int.from_bytes(key.encode(), "big") for key in KEYS)
_QUOTE, _BACKSLASH, _COMMA, _COLON, _OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b'"\\,:{}[]'


@inlined
def _skip_space(data: Array, at: int) -> int:
    while at < len(data) and data[at] <= 32:
        at += 1
    return at


@inlined
def _skip_string(data: Array, at: int) -> int:
    at += 1
    while at < len(data):
        if data[at] == _QUOTE:
            return at + 1
        at += 2 if data[at] == _BACKSLASH else 1
    return NEEDS_MORE


@inlined
def skip_value(data: Array, at: int) -> int:
    """The position after the value that starts at `at`, or NEEDS_MORE."""
    if at >= len(data):
        return NEEDS_MORE
    if data[at] == _QUOTE:
        return _skip_string(data, at)
    if data[at] != _OPEN_OBJECT and data[at] != _OPEN_ARRAY:
        while at < len(data):
            if data[at] <= 32 or data[at] == _COMMA or data[at] == _CLOSE_OBJECT or data[at] == _CLOSE_ARRAY:
                return at
            at += 1
        return NEEDS_MORE
    depth = 0
    while 0 <= at < len(data):
        if data[at] == _QUOTE:
            at = _skip_string(data, at)
            continue
        depth += int(data[at] | 32 == _OPEN_OBJECT) - int(data[at] | 32 == _CLOSE_OBJECT)  # either kind of bracket
        at += 1
        if depth == 0:
            return at
    return NEEDS_MORE


@in_place
def whole_elements(data: Array, at: int) -> tuple[int, bool]:
    """Within an array: the position after its last whole element, and whether its closing bracket stands there."""
    while True:
        while at < len(data) and (data[at] <= 32 or data[at] == _COMMA):
            at += 1
        if at < len(data) and data[at] == _CLOSE_ARRAY:
            return at, True
        after = skip_value(data, at)
        if after < 0:
            return at, False
        at = max(after, at + 1)


@inlined
def next_member(data: Array, at: int) -> tuple[int, int, int]:
    """Within an object: the next key's start and stop, and where its value starts.

    At the object's end the first is 0 and the last the position after it. On a failure the first is the status.
    """
    at = _skip_space(data, at)
    if at < len(data) and data[at] == _COMMA:
        at = _skip_space(data, at + 1)
    if at >= len(data):
        return NEEDS_MORE, 0, at
    if data[at] == _CLOSE_OBJECT:
        return 0, 0, at + 1
    if data[at] != _QUOTE:
        return INVALID, 0, at
    after = _skip_string(data, at)
    colon = len(data) if after < 0 else _skip_space(data, after)
    value = _skip_space(data, colon + 1)
    if value >= len(data):
        return NEEDS_MORE, 0, at
    return (at + 1, after - 1, value) if data[colon] == _COLON else (INVALID, 0, colon)


@in_place
def scan_events(data: Array, at: int, starts: Array, stops: Array, args: Array) -> tuple[int, int, int, int]:
    """Scan the elements of an event array. A field that is absent is empty; a string's span leaves out its quotes.

    Gives the status, the position (of the fault, or else after the last whole event), and the numbers of events and
    of rows of `args`.
    """
    events = used = 0
    while True:
        while at < len(data) and (data[at] <= 32 or data[at] == _COMMA):
            at += 1
        if at >= len(data):
            return NEEDS_MORE, at, events, used
        if data[at] != _OPEN_OBJECT:
            return ARRAY_ENDED if data[at] == _CLOSE_ARRAY else INVALID, at, events, used
        if events == starts.shape[1]:
            return OUTPUT_FULL, at, events, used
        for field in range(WHOLE):
            starts[field, events] = stops[field, events] = 0
        cursor, row, in_args = at + 1, used, False
        while True:
            key, key_stop, value = next_member(data, cursor)
            if key < 0:
                return key, value if key == INVALID else at, events, used
            if key == 0:
                cursor = value
                if not in_args:
                    break
                stops[ARGS, events], in_args = cursor, False
                continue
            field = -1
            if not in_args and key_stop - key <= 4:
                packed = 0
                for letter in range(key, key_stop):
                    packed = packed << 8 | data[letter]
                for candidate in range(WHOLE):
                    if packed == _PACKED_KEYS[candidate]:
                        field = candidate
            if field == ARGS and data[value] == _OPEN_OBJECT:
                starts[ARGS, events], cursor, in_args = value, value + 1, True
                continue
            cursor = skip_value(data, value)
            if cursor < 0:
                return NEEDS_MORE, at, events, used
            if cursor == value:
                return INVALID, value, events, used
            quoted = 1 if data[value] == _QUOTE else 0
            if in_args and data[value] | 32 != _OPEN_OBJECT:
                if row == len(args):
                    return OUTPUT_FULL, at, events, used
                args[row, ARG_EVENT], args[row, KEY_START], args[row, KEY_STOP] = events, key, key_stop
                args[row, VALUE_START], args[row, VALUE_STOP], args[row, QUOTED] = (
                    value + quoted,
                    cursor - quoted,
                    quoted,
                )
                row += 1
            elif 0 <= field < ARGS and (quoted or data[value] != 110):  # null is as good as absent
                starts[field, events], stops[field, events] = value + quoted, cursor - quoted
        starts[WHOLE, events], stops[WHOLE, events] = at, cursor
        events, used, at = events + 1, row, cursor


def new_outputs(events: int) -> tuple[Array, Array, Array]:
    return (
        np.empty((WHOLE + 1, events), np.int64),
        np.empty((WHOLE + 1, events), np.int64),
        np.empty((4 * events, 6), np.int64),
    )
