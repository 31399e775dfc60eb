"""Replaces the variables in log messages with `<*>`, by their look alone.

A message is cut into fields at spaces, brackets, quotes, commas and the like. A field is a variable if it has a digit,
is a path or a long hexadecimal number, stands in quotes or after `=`, or is the name of a day or month in a date.
"""

import numpy as np

from hpcperf.kernels.compiler import compiled, in_place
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


@in_place
def _is_date_name(text: Array, at: int) -> bool:
    for name in range(len(_DATE_NAMES)):
        if _DATE_NAMES[name, 0] == text[at] and _DATE_NAMES[name, 1] == text[at + 1]:  # noqa: SIM102
            if _DATE_NAMES[name, 2] == text[at + 2]:
                return True
    return False


@in_place
def _begins_date(text: Array, start: int) -> bool:
    """Whether names of days and months lead from here to a number."""
    at = start
    while at + 4 < len(text) and (text[at + 3] == _BLANK or text[at + 3] == _COMMA) and _is_date_name(text, at):
        at += 4
        while at < len(text) - 1 and text[at] == _BLANK:
            at += 1
    return bool(at > start and _CLASSES[text[at]] == _DIGIT)


@in_place
def _label_end(text: Array, start: int, end: int) -> int:
    """Where the variable begins in a field such as `pc:00ff`, `core.12` or `enabled.....1`."""
    seen = 0
    for at in range(start, end - 1):
        is_dot, is_word = text[at] == _DOT, seen & _LETTER  # `ff:` may begin an address
        if is_word and (text[at] == _COLON or (is_dot and _CLASSES[text[at + 1]] == _DIGIT)):
            return at + 1
        if is_dot and seen & (_HEX | _LETTER) and text[at - 1] == _DOT and text[at + 1] != _DOT:
            return at + 1
        seen |= _CLASSES[text[at]]
        if seen & (_DIGIT | _SLASH):
            break
    return start


@in_place
def _is_wordless_variable(text: Array, start: int, end: int, seen: int) -> bool:
    """For a field that has no digit."""
    before, after = text[start - 1] if start else _BLANK, text[end] if end < len(text) else _BLANK
    if not seen & (_HEX | _LETTER):
        return False
    if before == _EQUALS and start > 1 and not _CLASSES[text[start - 2]] & (_SPACE | _BREAK):
        return True
    if before == after and (before == _QUOTE or before == _APOSTROPHE):  # noqa: SIM109
        return True
    if seen & _SLASH:
        slashes = 0
        for at in range(start, end):
            slashes += _CLASSES[text[at]] == _SLASH
        return bool(slashes > 1 or _CLASSES[text[start]] == _SLASH or text[start] == _DOT or text[start] == _TILDE)
    if seen == _HEX and end - start >= 8:
        return True
    return end - start == 3 and _begins_date(text, start)


@in_place
def _put_wildcard(text: Array, start: int, stop: int, out: Array, size: int) -> int:
    """`out` holds the field from `size` on. Keep its label and what ends its clause, and give the new size."""
    end = stop
    while text[end - 1] == _DOT or text[end - 1] == _COLON or text[end - 1] == _BANG or text[end - 1] == _QUERY:
        end -= 1
    size += _label_end(text, start, end) - start
    out[size], out[size + 1], out[size + 2] = _OPEN, _STAR, _CLOSE
    for at in range(end, stop):
        out[size + 3 + at - end] = text[at]
    return size + 3 + stop - end


@in_place
def _mask(text: Array, out: Array) -> int:
    """Positions are unsigned in the inner loop, which spares it the test for negative indices."""
    length, at, size, follows_blank = len(text), 0, 0, True
    while at < min(length, LONGEST_MASKED):
        start, seen, shift = at, 0, size - at
        while at < length:
            byte = text[np.uint64(at)]
            kind = _CLASSES[byte]
            if kind & (_SPACE | _BREAK):
                break
            out[np.uint64(at + shift)] = byte
            seen |= kind
            at += 1
        is_plain_word = seen & ~_HEX == _LETTER and follows_blank and at - start != 3
        if at > start and not is_plain_word and (seen & _DIGIT or _is_wordless_variable(text, start, at, seen)):
            size = _put_wildcard(text, start, at, out, size)
        else:
            size += at - start
        if at == length or text[at] == _NEWLINE:
            break
        if _CLASSES[text[at]] == _BREAK:
            out[size], follows_blank = text[at], False
            size += 1
        elif at > start or not follows_blank:
            out[size], follows_blank = _BLANK, True
            size += 1
        at += 1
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
