"""Cutting a block of a log into lines, and a syslog message into its tag and its text."""

import numpy as np

from hpcperf.kernels.compiler import compiled
from hpcperf.model.shapes import Array

_NEWLINE, _RETURN, _BLANK, _TAB, _COLON, _OPEN, _CLOSE, _ZERO, _NINE = b"\n\r \t:[]09"
_LONGEST_TAG = 128


@compiled
def line_spans(data: Array, breaks: Array) -> tuple[Array, Array]:
    """Where each line starts, and where it ends without its trailing white space. `breaks` are its newlines."""
    count = len(breaks) + (len(data) > 0 and data[-1] != _NEWLINE)
    starts, ends = np.zeros(count, np.int64), np.empty(count, np.int64)
    for line in range(count):
        start, end = breaks[line - 1] + 1 if line else 0, breaks[line] if line < len(breaks) else len(data)
        while end > start and (data[end - 1] == _RETURN or data[end - 1] == _BLANK or data[end - 1] == _TAB):
            end -= 1
        starts[line], ends[line] = start, end
    return starts, ends


@compiled
def cut_texts(data: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
    """Pieces of `data`, as offsets and bytes."""
    offsets = np.zeros(len(starts) + 1, np.int64)
    offsets[1:] = np.cumsum(ends - starts)
    out = np.empty(offsets[-1], np.uint8)
    for row in range(len(starts)):
        piece, place = data[starts[row] : ends[row]], out[offsets[row] : offsets[row + 1]]
        for index in range(len(piece)):
            place[index] = piece[index]
    return offsets, out


@compiled
def split_tags(data: Array, starts: Array, ends: Array) -> tuple[Array, Array, Array]:
    """For `program[pid]: text`: the end of the program, the pid (-1 for none) and the start of the text."""
    programs, pids, texts = starts.copy(), np.full(len(starts), -1), starts.copy()
    for row in range(len(starts)):
        rest = data[starts[row] : ends[row]]
        at, pid = 0, -1
        while at < min(len(rest), _LONGEST_TAG) and rest[at] != _COLON and rest[at] != _OPEN and rest[at] != _BLANK:
            at += 1
        length = at
        if at + 1 < len(rest) and rest[at] == _OPEN and _ZERO <= rest[at + 1] <= _NINE:
            at, pid = at + 1, 0
            while at < min(len(rest), length + 12) and _ZERO <= rest[at] <= _NINE:
                at, pid = at + 1, 10 * pid + int(rest[at]) - _ZERO
            at = at + 1 if at < len(rest) and rest[at] == _CLOSE else len(rest)
        if length and at < len(rest) and rest[at] == _COLON:
            programs[row], pids[row] = starts[row] + length, pid
            texts[row] += at + (2 if at + 1 < len(rest) and rest[at + 1] == _BLANK else 1)
    return programs, pids, texts
