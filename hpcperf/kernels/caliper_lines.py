"""Splits the lines of a Caliper stream, and pairs its begin and end records."""

import numpy as np

from hpcperf.kernels.compiler import compiled, in_place
from hpcperf.model.shapes import MISSING, Array

# Columns of a scanned line. A snapshot's values are the fields FIRST_VALUE to FIRST_VALUE + VALUES.
START, STOP, IS_SNAPSHOT, REF_START, REF_STOP, ATTR_START, ATTR_STOP, FIRST_VALUE, VALUES = range(9)
BEGIN, END, SET = 1, 2, 3

_SNAPSHOT = tuple(b"__rec=ctx")
_NEWLINE, _RETURN, _BACKSLASH, _COMMA, _EQUALS, _R, _A, _D = b"\n\r\\,=rad"


@in_place
def scan_lines(data: Array, lines: Array, value_starts: Array, value_stops: Array) -> tuple[int, int]:
    """Scan whole lines. `lines` needs a row for each newline, and the others an entry for each equals sign.

    Gives the number of lines, and the position after the last whole one.
    """
    count = values = done = 0
    while True:
        at = done
        is_snapshot = at + len(_SNAPSHOT) <= len(data)
        for letter in range(len(_SNAPSHOT)):
            is_snapshot = is_snapshot and data[at + letter] == _SNAPSHOT[letter]
        first_value, key, field, entry = values, 0, at, at
        ref_start = ref_stop = attr_start = attr_stop = 0
        while at < len(data):
            byte = data[at]
            if byte == _BACKSLASH:
                at += 1
            elif byte in (_COMMA, _EQUALS, _NEWLINE):
                stop = at - 1 if byte == _NEWLINE and at > field and data[at - 1] == _RETURN else at
                if key == _D and is_snapshot:
                    value_starts[values], value_stops[values] = field, stop
                    values += 1
                elif key == _R:
                    ref_start, ref_stop = entry, stop
                elif key == _A:
                    attr_start, attr_stop = entry, stop
                if byte == _NEWLINE:
                    break
                if byte == _COMMA:
                    key = 0
                elif key == 0:
                    key, entry = max(int(data[field]), 1), at + 1
                field = at + 1
            at += 1
        if at >= len(data):
            return count, done
        lines[count, START], lines[count, STOP], lines[count, IS_SNAPSHOT] = done, at, is_snapshot
        lines[count, REF_START], lines[count, REF_STOP] = ref_start, ref_stop
        lines[count, ATTR_START], lines[count, ATTR_STOP] = attr_start, attr_stop
        lines[count, FIRST_VALUE], lines[count, VALUES] = first_value, values - first_value
        count, done = count + 1, at + 1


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
