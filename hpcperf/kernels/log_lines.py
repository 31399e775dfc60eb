"""Cutting a block of a log into lines, and syslog's lines into their fields."""

import numpy as np

from hpcperf.kernels.compiler import compiled, in_place, inlined
from hpcperf.kernels.memory import copy_bytes, find_byte
from hpcperf.model.shapes import Array

_NEWLINE, _RETURN, _BLANK, _TAB, _COLON, _OPEN, _CLOSE, _ZERO, _NINE = b"\n\r \t:[]09"
_DOT, _COMMA, _DASH, _LESS, _GREATER, _UPPER_A, _LOWER_Z, _ESCAPE = b".,-<>Az\x1b"
_MONTHS = np.array([int.from_bytes(name) for name in b"jan feb mar apr may jun jul aug sep oct nov dec".split()])
_LONGEST_TAG, _STRIDE = 128, 128
#: The columns of what `split_syslog` gives.
PRIORITY, PID, TIME, NODE, PROGRAM, MESSAGE = 0, 1, 2, 4, 6, 8


@in_place
def count_lines(data: Array) -> tuple[int, bool]:
    """The newlines, and whether all bytes are ASCII and none is zero or an escape."""
    count = odd = 0
    for start in range(0, len(data), _STRIDE):
        # Sums that fit in a byte are taken many at a time.
        stride, newlines, bits = data[start : start + _STRIDE], np.uint8(0), np.uint8(0)
        for at in range(len(stride)):
            newlines = np.uint8(newlines + (stride[at] == _NEWLINE))
            bits = np.uint8(bits | stride[at] | np.uint8(stride[at] - 1) | (stride[at] == _ESCAPE) << 7)
        count, odd = count + int(newlines), odd | int(bits)
    return count, odd < 128


@compiled
def line_spans(data: Array, newlines: int) -> tuple[Array, Array]:
    """Where each line starts, and where it ends without its trailing white space."""
    count = newlines + (len(data) > 0 and data[-1] != _NEWLINE)
    starts, ends = np.empty(count, np.int64), np.empty(count, np.int64)
    at = 0
    for line in range(count):
        starts[line], end = at, at + find_byte(data, at, len(data) - at, _NEWLINE)
        at = end + 1
        while end > starts[line] and (data[end - 1] == _RETURN or data[end - 1] == _BLANK or data[end - 1] == _TAB):
            end -= 1
        ends[line] = end
    return starts, ends


@compiled
def cut_texts(data: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
    """Pieces of `data`, as offsets and bytes."""
    offsets = np.zeros(len(starts) + 1, np.int64)
    for row in range(len(starts)):
        offsets[row + 1] = offsets[row] + ends[row] - starts[row]
    out = np.empty(offsets[-1], np.uint8)
    for row in range(len(starts)):
        copy_bytes(out, offsets[row], data, starts[row], ends[row] - starts[row])
    return offsets, out


@inlined
def _skip(text: Array, at: int, low: int, high: int) -> int:
    """Past the bytes from `low` to `high`."""
    while at < len(text) and low <= text[np.uint64(at)] <= high:
        at += 1
    return at


@inlined
def _is(text: Array, at: int, byte: int) -> bool:
    return bool(at < len(text) and text[np.uint64(at)] == byte)


@inlined
def _number(text: Array, start: int, stop: int) -> int:
    number = 0
    for at in range(start, stop):
        number = 10 * number + int(text[np.uint64(at)]) - _ZERO
    return number


@in_place
def _clock_end(text: Array, at: int) -> int:
    """Past `hh:mm:ss` and its fraction; 0 if that is not there."""
    for field in range(3):
        if _skip(text, at, _ZERO, _NINE) != at + 2 or (field < 2 and not _is(text, at + 2, _COLON)):
            return 0
        at += 3
    return _skip(text, at, _ZERO, _NINE) if _is(text, at - 1, _DOT) or _is(text, at - 1, _COMMA) else at - 1


@in_place
def _syslog_stamp_end(text: Array, at: int) -> int:
    """Past `Mar  1 10:00:00`, or the ISO stamp that rsyslog and journalctl put in its place; 0 for neither."""
    if _skip(text, at, _ZERO, _NINE) == at + 4 and _is(text, at + 4, _DASH) and _is(text, at + 7, _DASH):
        end = _clock_end(text, at + 11)
        return _skip(text, end, _BLANK + 1, 255) if end else 0
    if _skip(text, at, _UPPER_A, _LOWER_Z) != at + 3 or not _is(text, at + 3, _BLANK):
        return 0
    day = _skip(text, at + 3, _BLANK, _BLANK)
    after = _skip(text, day, _ZERO, _NINE)
    return _clock_end(text, after + 1) if day < after <= day + 2 and _is(text, after, _BLANK) else 0


@in_place
def _split_line(text: Array, spans: Array) -> bool:
    at, close = 0, _skip(text, 1, _ZERO, _NINE)
    if _is(text, 0, _LESS) and 1 < close <= 4 and _is(text, close, _GREATER):
        spans[PRIORITY], at = _number(text, 1, close), close + 1
    end = _syslog_stamp_end(text, at)
    node = _skip(text, end, _BLANK, _BLANK)
    if not end or node == end or node == len(text):
        return False
    spans[TIME], spans[TIME + 1] = at, end
    spans[NODE], spans[NODE + 1] = node, _skip(text, node, _BLANK + 1, 255)
    tag = at = min(spans[NODE + 1] + 1, len(text))
    spans[PROGRAM] = spans[PROGRAM + 1] = spans[MESSAGE] = tag
    while at < min(len(text), tag + _LONGEST_TAG) and text[at] != _COLON and text[at] != _OPEN and text[at] != _BLANK:
        at += 1
    colon, pid, close = at, -1, _skip(text, at + 1, _ZERO, _NINE)
    if _is(text, at, _OPEN) and at + 1 < close < at + 12:
        colon, pid = close + 1 if _is(text, close, _CLOSE) else len(text), _number(text, at + 1, close)
    if at > tag and _is(text, colon, _COLON):
        spans[PROGRAM + 1], spans[PID] = at, pid
        spans[MESSAGE] = colon + 2 if _is(text, colon + 1, _BLANK) else colon + 1
    return True


@compiled
def split_syslog(data: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
    """Which lines are `<priority>stamp node program[pid]: message`, as RFC 3164 has it, and their fields.

    The priority and the pid are numbers, or -1. The others are a start in the line, and but for the message an end.
    """
    matched, fields = np.empty(len(starts), np.bool_), np.zeros((len(starts), MESSAGE + 1), np.int64)
    for row in range(len(starts)):
        fields[row, PRIORITY] = fields[row, PID] = -1
        matched[row] = _split_line(data[starts[row] : ends[row]], fields[row])
    return matched, fields


@in_place
def _read_yearless(text: Array) -> tuple[int, int]:
    at = 1 if _is(text, 0, _OPEN) else 0
    if at + 5 < len(text) and _skip(text, at + 4, _BLANK, _BLANK) < _skip(text, at + 5, _UPPER_A, _LOWER_Z) - 1:
        at = _skip(text, at + 4, _BLANK, _BLANK) if _skip(text, at, _UPPER_A, _LOWER_Z) == at + 3 else at  # a weekday
    end = _syslog_stamp_end(text, at)
    if not end or end < len(text) - (1 if text[-1] == _CLOSE else 0):
        return -1, 0
    month, name = 11, (text[at] | 32) << 16 | (text[at + 1] | 32) << 8 | (text[at + 2] | 32)
    while month >= 0 and _MONTHS[month] != name:
        month -= 1
    if month < 0:
        return -1, 0
    first = _skip(text, at + 3, _BLANK, _BLANK)
    at = _skip(text, first, _ZERO, _NINE) + 1
    day, hour = _number(text, first, at - 1), _number(text, at, at + 2)
    minute, second = _number(text, at + 3, at + 5), _number(text, at + 6, at + 8)
    digits = min(max(end - at - 9, 0), 9)
    fraction = _number(text, at + 9, at + 9 + digits) * 10 ** (9 - digits) if digits else 0
    is_valid = day > 0 and hour < 24 and minute < 60 and second <= 60
    return month if is_valid else -1, ((day - 1) * 86_400 + hour * 3600 + minute * 60 + second) * 10**9 + fraction


@compiled
def read_yearless(offsets: Array, data: Array) -> tuple[Array, Array]:
    """For stamps such as `Mar  1 10:00:00`: the month from 0, or -1 for another text, and the nanoseconds into it."""
    months, within = np.empty(len(offsets) - 1, np.int64), np.empty(len(offsets) - 1, np.int64)
    for row in range(len(months)):
        months[row], within[row] = _read_yearless(data[offsets[row] : offsets[row + 1]])
    return months, within


@compiled
def running_months(months: Array, now: int, before: int) -> Array:
    """The calendar after each stamp with no year: its month from 1970, and the month that the log came to it from.

    Lines are at most a month out of order, so a longer step back is one into the next year. But a log that jumps and
    comes straight back has only met a node whose clock is wrong. A month of -1 leaves the calendar as it is.
    """
    calendar = np.empty((len(months), 2), np.int64)
    for row in range(len(months)):
        month = months[row]
        if month >= 0 and month != now % 12:
            if now - before > 1 and (month - before) % 12 <= 1:
                now = before = before + (month - before) % 12
            else:
                now, before = now + (month - now + 1) % 12 - 1, now
        calendar[row, 0], calendar[row, 1] = now, before
    return calendar


@compiled
def first_of_groups(groups: Array, size: int, most: int) -> Array:
    """Which rows are among the first `most` of their group."""
    seen, is_early = np.zeros(size, np.int64), np.empty(len(groups), np.bool_)
    for row in range(len(groups)):
        is_early[row] = seen[groups[row]] < most
        seen[groups[row]] += 1
    return is_early
