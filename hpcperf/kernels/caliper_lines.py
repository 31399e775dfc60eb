"""Splits the lines of a Caliper stream, and pairs its begin and end records."""

import numpy as np

from hpcperf.kernels.compiler import compiled, in_place, inlined
from hpcperf.model.shapes import MISSING, Array

# Rows of the array of lines. A snapshot's head is all before its data, and its values are the fields FIRST_VALUE to
# FIRST_VALUE + VALUES. HEAD_STOP is NO_SNAPSHOT for any other line.
START, STOP, HEAD_STOP, FIRST_VALUE, VALUES = range(5)
NO_SNAPSHOT = -1
# Rows of the array of values. WHOLE is NOT_PLAIN unless the field is up to 18 digits.
FIELD_START, FIELD_STOP, WHOLE = range(3)
NOT_PLAIN = -1
BEGIN, END, SET = 1, 2, 3

_SNAPSHOT, _DATA = tuple(b"__rec=ctx"), tuple(b",data=")
_NEWLINE, _RETURN, _BACKSLASH, _COMMA, _EQUALS, _D, _ZERO, _NINE = b"\n\r\\,=d09"


@inlined
def _spells(data: Array, at: int, letters: tuple[int, ...]) -> bool:
    is_same = at + len(letters) <= len(data)
    for letter in range(len(letters) if is_same else 0):
        is_same &= data[at + letter] == letters[letter]
    return is_same


@in_place
def _line_end(data: Array, at: int) -> int:
    while at < len(data) and data[at] != _NEWLINE:
        at += 2 if data[at] == _BACKSLASH else 1
    return at


@in_place
def scan_lines(data: Array, at: int, lines: Array, values: Array) -> tuple[int, int, bool]:
    """Scan whole lines from `at`. Gives their number, the position after them, and whether an output is full."""
    count = used = 0
    while count < lines.shape[1]:
        start, first_value, head_stop = at, used, NO_SNAPSHOT
        if _spells(data, at, _SNAPSHOT):
            while at < len(data) and data[np.uint64(at)] != _D and data[np.uint64(at)] != _NEWLINE:
                at += 1  # `data` is the only key of a snapshot that has a d
            if at < len(data) and data[at] == _NEWLINE:
                head_stop = at - (data[at - 1] == _RETURN)
            elif _spells(data, at - 1, _DATA):
                head_stop, at = at - 1, at + len(_DATA) - 2
        while head_stop != NO_SNAPSHOT and at < len(data) and data[at] == _EQUALS:
            if used == values.shape[1]:
                return count, start, True
            field = at = at + 1
            whole = 0
            while at < len(data) and _ZERO <= data[np.uint64(at)] <= _NINE:
                whole, at = whole * 10 + (data[np.uint64(at)] - _ZERO), at + 1
            digits = at - field
            while at < len(data) and data[at] != _EQUALS and data[at] != _NEWLINE and data[at] != _COMMA:
                at += 2 if data[at] == _BACKSLASH else 1
            stop = at - (field < at < len(data) and data[at] == _NEWLINE and data[at - 1] == _RETURN)
            values[FIELD_START, used], values[FIELD_STOP, used] = field, stop
            values[WHOLE, used] = whole if 0 < digits <= 18 and digits == stop - field else NOT_PLAIN
            used += 1
        if at < len(data) and data[at] != _NEWLINE:
            head_stop, at = NO_SNAPSHOT, _line_end(data, at)
        if at >= len(data):
            return count, start, False
        lines[START, count], lines[STOP, count], lines[HEAD_STOP, count] = start, at, head_stop
        lines[FIRST_VALUE, count], lines[VALUES, count] = first_value, used - first_value
        count, at = count + 1, at + 1
    return count, at, True


@compiled
def plain_column(wholes: Array, first_values: Array, codes: Array, positions: Array) -> tuple[Array, bool]:
    """Each line's value at the position that its code has, if any; and whether all those were plain."""
    column, is_plain = np.empty(len(codes), np.int64), True
    for line in range(len(codes)):
        position = positions[codes[line]]
        column[line] = wholes[first_values[line] + position] if position >= 0 else MISSING
        is_plain &= column[line] != NOT_PLAIN
    return column, is_plain


@compiled
def pair_calls(events: Array, times: Array, inner: Array, open_calls: Array) -> tuple[Array, Array, int]:
    """The length of the call that each record ends, the calls then still open, and the ends that had no begin.

    An open call is its start, the context `inner` that it entered, and the event that opened it. A set ends a call
    that a set began.
    """
    calls = np.full(len(events), MISSING, np.int64)
    stack = np.empty((len(open_calls) + len(events), 3), np.int64)
    depth, unmatched = len(open_calls), 0
    stack[:depth] = open_calls
    for row in range(len(events)):
        if depth and (events[row] == END or (events[row] == SET and stack[depth - 1, 2] == SET)):
            depth -= 1
            calls[row] = times[row] - stack[depth, 0]
        elif events[row] == END:
            unmatched += 1
        if events[row] == BEGIN or events[row] == SET:
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = times[row], inner[row], events[row]
            depth += 1
    return calls, stack[:depth].copy(), unmatched
