"""Replaces the variables in log messages with `<*>`, by their look alone.

A message is cut into fields at spaces, brackets, quotes, commas and the like. A field is a variable if it has a digit,
is a path or a long hexadecimal number, stands in quotes or after `=`, or is the name of a day or month in a date.
"""

import numpy as np

from hpcperf.kernels.compiler import compiled
from hpcperf.model.shapes import Array

#: Only a message's first line counts, and of that the fields that begin within this many bytes.
LONGEST_MASKED = 600
_SPACE, _BREAK, _DIGIT, _HEX, _LETTER, _SLASH, _SIGN = (1 << bit for bit in range(7))
_NEWLINE, _BLANK, _DOT, _COLON, _EQUALS, _COMMA = b"\n .:=,"
_OPEN, _STAR, _CLOSE = b"<*>"
_QUOTE, _APOSTROPHE, _BANG, _QUERY, _TILDE = b"\"'!?~"


def _classes() -> Array:
    classes = np.full(256, _SIGN, np.uint8)
    classes[128:] = _LETTER
    classes[[*range(33), 127]] = _SPACE
    classes[list(b"=,;()[]{}<>\"'|`")] = _BREAK
    classes[list(b"0123456789")] = _DIGIT
    classes[list(b"ghijklmnopqrstuvwxyzGHIJKLMNOPQRSTUVWXYZ_")] = _LETTER
    classes[list(b"abcdefABCDEF")] = _HEX
    classes[ord("/")] = _SLASH
    return classes


_CLASSES = _classes()
_DATE_NAMES = np.frombuffer(b"JanFebMarAprMayJunJulAugSepOctNovDecMonTueWedThuFriSatSun", np.uint8).reshape(-1, 3)


@compiled
def _is_date_name(text: Array, at: int) -> bool:
    for name in range(len(_DATE_NAMES)):
        if _DATE_NAMES[name, 0] == text[at] and _DATE_NAMES[name, 1] == text[at + 1]:  # noqa: SIM102
            if _DATE_NAMES[name, 2] == text[at + 2]:
                return True
    return False


@compiled
def _begins_date(text: Array, start: int) -> bool:
    """Whether names of days and months lead from here to a number."""
    at = start
    while at + 4 < len(text) and (text[at + 3] == _BLANK or text[at + 3] == _COMMA) and _is_date_name(text, at):
        at += 4
        while at < len(text) - 1 and text[at] == _BLANK:
            at += 1
    return bool(at > start and _CLASSES[text[at]] == _DIGIT)


@compiled
def _label_end(text: Array, start: int, end: int) -> int:
    """Where the variable begins in a field such as `pc:00ff`, `core.12` or `enabled.....1`."""
    seen = 0
    for at in range(start, end - 1):
        if seen & _LETTER or (seen & _HEX and at - start != 2 and at - start != 4):  # `ff:` and `fead:` begin addresses
            if text[at] == _COLON:
                return at + 1
            if text[at] == _DOT and text[at - 1] == _DOT and text[at + 1] != _DOT:
                return at + 1
            if text[at] == _DOT and _CLASSES[text[at + 1]] == _DIGIT:
                return at + 1
        seen |= _CLASSES[text[at]]
        if seen & (_DIGIT | _SLASH):
            break
    return start


@compiled
def _is_wordless_variable(text: Array, start: int, end: int, seen: int, slashes: int) -> bool:
    """For a field that has no digit."""
    before, after = text[start - 1] if start else _BLANK, text[end] if end < len(text) else _BLANK
    if not seen & (_HEX | _LETTER):
        return False
    if before == _EQUALS and start > 1 and not _CLASSES[text[start - 2]] & (_SPACE | _BREAK):
        return True
    if before == after and (before == _QUOTE or before == _APOSTROPHE):
        return True
    if slashes:
        return bool(slashes > 1 or _CLASSES[text[start]] == _SLASH or text[start] == _DOT or text[start] == _TILDE)
    if seen == _HEX and end - start >= 8:
        return True
    return end - start == 3 and _begins_date(text, start)


@compiled
def _mask(text: Array, out: Array) -> int:
    at = size = 0
    while at < min(len(text), LONGEST_MASKED) and text[at] != _NEWLINE:
        kind = _CLASSES[text[at]]
        if kind & (_SPACE | _BREAK):
            if kind == _BREAK or (size and out[size - 1] != _BLANK):
                out[size] = text[at] if kind == _BREAK else _BLANK
                size += 1
            at += 1
            continue
        start, seen, slashes = at, 0, 0
        while at < len(text) and not _CLASSES[text[at]] & (_SPACE | _BREAK):
            seen |= _CLASSES[text[at]]
            slashes += _CLASSES[text[at]] == _SLASH
            at += 1
        end = kept = at
        if seen & _DIGIT or _is_wordless_variable(text, start, at, seen, slashes):
            # What ends a clause is no part of the value.
            while text[end - 1] == _DOT or text[end - 1] == _COLON or text[end - 1] == _BANG or text[end - 1] == _QUERY:
                end -= 1
            kept = _label_end(text, start, end) if seen & _SIGN else start
        for index in range(start, kept):
            out[size] = text[index]
            size += 1
        if kept < end:
            out[size], out[size + 1], out[size + 2] = _OPEN, _STAR, _CLOSE
            size += 3
        for index in range(end, at):
            out[size] = text[index]
            size += 1
    return size - 1 if size and out[size - 1] == _BLANK else size


@compiled
def mask_messages(offsets: Array, data: Array) -> tuple[Array, Array]:
    """Texts in and out are offsets and bytes."""
    ends = np.zeros(len(offsets), np.int64)
    # At worst, each digit and the break after it become four bytes.
    out = np.empty(2 * (offsets[-1] - offsets[0]) + 2 * len(offsets), np.uint8)
    for row in range(len(offsets) - 1):
        ends[row + 1] = ends[row] + _mask(data[offsets[row] : offsets[row + 1]], out[ends[row] :])
    return ends, out
