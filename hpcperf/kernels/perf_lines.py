"""Splits the lines of `perf script`, and folds each sample's frames into a tree."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hpcperf.kernels.compiler import compiled, in_place
from hpcperf.kernels.stacks import find_slot
from hpcperf.model.shapes import MISSING, Array

BLANK, COMMENT, FRAME, SAMPLE, INDENTED, OTHER = range(6)
#: The fields of a line. Each has a start and a stop, which are equal if the line lacks it.
TASK, TIME, PERIOD, EVENT, ADDRESS, SOURCE, WEIGHT, SYMBOL, MODULE = range(9)
FIELDS = 9
#: Columns of a folded sample: its first line, its innermost frame's line or -1, its node in the tree, and its depth.
LINE, LEAF, NODE, DEPTH = range(4)

_SPACE, _TAB, _HASH, _DOT, _COLON, _OPEN, _CLOSE, _PLUS, _BAR, _X = b" \t#.:()+|x"
#: perf pads a period to the first of these widths, and addresses and weights to the second.
_PERIOD_WIDTH, _NUMBER_WIDTH = 10, 16
_ONES, _NEWLINES, _MIXER = 0x0101010101010101, 0x0A0A0A0A0A0A0A0A, 0x2545F4914F6CDD1D


@in_place
def _has_zero(word: int) -> int:
    """Not 0 if a byte of the word is; the lowest bit that is set is then in the first such byte."""
    return (word - _ONES) & ~word & _ONES << 7


@in_place
def find_lines(words: Array, size: int, recent: Array, edges: Array, lines: Array, firsts: Array) -> tuple[int, int]:
    """Find the lines in `size` bytes that end with one. `words[i]` is the eight bytes from byte i on.

    Most lines are frames that recur, and need splitting only once. So each line gets in `lines` an index into
    `firsts`, which has the first line like it; `recent` is a cache of those by their hash, all -1 at the start.
    Gives the numbers of lines and of firsts. A line with a zero byte ends the search, and then the latter is -1.
    """
    count = distinct = start = edges[0] = 0
    while start < size:
        at, mixed, word = start, 0, words[np.uint64(start)]
        while not _has_zero(word ^ _NEWLINES):
            mixed, at = (mixed ^ word ^ (mixed >> 32)) * _MIXER, at + 8
            word = words[np.uint64(at)]
        tail = trailing_zeros(_has_zero(word ^ _NEWLINES)) >> 3
        in_tail, stop = ~(-256 << 8 * tail), at + tail + 1
        slot = ((mixed ^ (word & in_tail) ^ (mixed >> 32)) * _MIXER >> 40) & (len(recent) - 1)
        known, difference = recent[slot], 1
        if known >= 0 and edges[firsts[known] + 1] - edges[firsts[known]] == stop - start:
            shift = edges[firsts[known]] - start
            difference = (word ^ words[np.uint64(at + shift)]) & in_tail
            for index in range(start, at, 8):
                difference |= words[np.uint64(index)] ^ words[np.uint64(index + shift)]
        if difference:
            zeros = _has_zero(word) & in_tail
            for index in range(start, at, 8):
                zeros |= _has_zero(words[np.uint64(index)])
            if zeros:
                return count, -1
            known = recent[slot] = distinct
            firsts[distinct], distinct = count, distinct + 1
        lines[count], edges[count + 1] = known, stop
        count, start = count + 1, stop
    return count, distinct


@in_place
def _skip_spaces(data: Array, at: int, stop: int) -> int:
    while at < stop and data[at] <= _SPACE:
        at += 1
    return at


@in_place
def _skip_word(data: Array, at: int, stop: int) -> int:
    while at < stop and data[at] > _SPACE:
        at += 1
    return at


@in_place
def _skip_digits(data: Array, at: int, stop: int) -> int:
    while at < stop and 48 <= data[at] <= 57:
        at += 1
    return at


@in_place
def _is_hexadecimal(byte: int) -> bool:
    return 48 <= byte <= 57 or 97 <= byte <= 102


@in_place
def _end_of_number(data: Array, at: int, stop: int) -> int:
    """The end of the hexadecimal word at `at`, or `at` itself if the word is something else."""
    end = at
    while end < stop and _is_hexadecimal(data[end]):
        end += 1
    return end if end == stop or data[end] <= _SPACE else at


@in_place
def _set(fields: Array, field: int, start: int, stop: int) -> None:
    fields[0, field], fields[1, field] = start, stop


@in_place
def _split_symbol(data: Array, start: int, stop: int, fields: Array) -> None:
    """`symbol+0x1f (module)`, in which both can hold brackets, and all but the symbol is optional."""
    start = _skip_spaces(data, start, stop)
    if stop > start and data[stop - 1] == _CLOSE:
        at, depth = stop - 1, 1
        while at > start and depth:
            at -= 1
            depth += int(data[at] == _CLOSE) - int(data[at] == _OPEN)
        if not depth and (at == start or data[at - 1] == _SPACE):
            _set(fields, MODULE, at + 1, stop - 1)
            stop = max(at - 1, start)
    at = stop
    while at > start and _is_hexadecimal(data[at - 1]):
        at -= 1
    has_offset = at - 3 >= start and data[at - 1] == _X and data[at - 3] == _PLUS
    _set(fields, SYMBOL, start, at - 3 if has_offset else stop)


@in_place
def _split_rest(data: Array, at: int, stop: int, fields: Array) -> None:
    """Padded numbers, each with some text: the data address, its source and weight, and last the instruction."""
    count, number, number_end, is_after_source = 0, at, at, False
    while True:
        word = _skip_spaces(data, at, stop)
        end = _end_of_number(data, word, stop)
        is_number = end > word and (end - at >= _NUMBER_WIDTH or (not count and data[stop - 1] == _CLOSE))
        if count and (is_number or word == stop):
            bars = 0
            for index in range(number_end, at):
                bars += int(data[index] == _BAR)
            if bars >= 3:
                _set(fields, SOURCE, number_end, at)
                is_after_source = True
            elif count == 1:
                _set(fields, ADDRESS, number, number_end)
            elif at == number_end and (is_after_source or count == 2):
                _set(fields, WEIGHT, number, number_end)
            is_after_source = bars >= 3
            if bars < 3 and at > number_end:
                _set(fields, MODULE, 0, 0)
                _split_symbol(data, number_end, at, fields)
                # The line does not tell an instruction from a data address that has a symbol, if it has only one.
                fields[2, SYMBOL] = count
        if word == stop:
            return
        if is_number:
            count, number, number_end = count + 1, word, end
        at = _skip_word(data, word, stop)


@in_place
def _split_sample(data: Array, start: int, stop: int, fields: Array) -> bool:
    """A sample's line is told by its stamp, a word such as `12.000345:`."""
    at = start
    while at < stop:
        word = _skip_spaces(data, at, stop)
        at = _skip_word(data, word, stop)
        point = _skip_digits(data, word, at)
        is_punctuated = word < point < at - 4 and data[point] == _DOT and data[at - 1] == _COLON
        if is_punctuated and _skip_digits(data, point + 1, at) == at - 1:
            _set(fields, TASK, start, word)
            _set(fields, TIME, word, at - 1)
            break
    else:
        return False
    word = _skip_spaces(data, at, stop)
    end = _skip_word(data, word, stop)
    following = _skip_word(data, _skip_spaces(data, end, stop), stop)
    if word < end == _skip_digits(data, word, end) and (end - at <= _PERIOD_WIDTH + 1 or data[following - 1] == _COLON):
        _set(fields, PERIOD, word, end)
        at, word, end = end, _skip_spaces(data, end, stop), following
    if end > word and (data[end - 1] == _COLON or _end_of_number(data, word, stop) == word):
        _set(fields, EVENT, word, end - int(data[end - 1] == _COLON))
        at = end
    _split_rest(data, at, stop, fields)
    return True


@in_place
def split_lines(data: Array, edges: Array, chosen: Array, kinds: Array, fields: Array) -> None:
    """Some lines' kinds; and by line and field the start, the stop, and for a symbol which number it follows."""
    for line in range(len(chosen)):
        start, stop = int(edges[chosen[line]]), int(edges[chosen[line] + 1])
        while stop > start and data[stop - 1] <= _SPACE:
            stop -= 1
        word = _skip_spaces(data, start, stop)
        end = _end_of_number(data, word, stop)
        if start == stop or data[start] == _HASH:
            kinds[line] = BLANK if start == stop else COMMENT
        elif not (data[start] == _TAB and end > word) and _split_sample(data, start, stop, fields[line]):
            kinds[line] = SAMPLE
        # Pasting loses a frame's indent.
        elif end > word and (word > start or (end - word > 3 and data[stop - 1] == _CLOSE)):
            kinds[line] = FRAME
            _split_symbol(data, end, stop, fields[line])
        else:
            kinds[line] = INDENTED if word > start else OTHER
            _set(fields[line], TASK, start, stop)


@compiled
def spans_of(fields: Array, lines: Array, field: int) -> tuple[Array, Array]:
    starts, stops = np.empty(len(lines), np.int64), np.empty(len(lines), np.int64)
    for row in range(len(lines)):
        starts[row], stops[row] = fields[lines[row], 0, field], fields[lines[row], 1, field]
    return starts, stops


@compiled
def numbers_of(data: Array, fields: Array, lines: Array, field: int, decimals: int) -> Array:
    """A field of digits, perhaps with a point, times 10^decimals. MISSING if it is empty, too long or anything else."""
    numbers = np.full(len(lines), MISSING)
    for row in range(len(lines)):
        start, stop = fields[lines[row], 0, field], fields[lines[row], 1, field]
        whole = fraction = 0
        at, is_valid = start, start < stop
        while at < stop and data[at] != _DOT:
            is_valid &= 48 <= data[at] <= 57 and at - start < 18
            whole, at = 10 * whole + np.int64(data[at]) - 48, at + 1  # type: ignore[assignment]
        for digit in range(at + 1, at + 1 + decimals):
            fraction = 10 * fraction + (np.int64(data[digit]) - 48 if digit < stop else 0)  # type: ignore[assignment]
        if is_valid and (not decimals or whole < 2**62 // 10**decimals):
            numbers[row] = whole * 10**decimals + fraction
    return numbers


@in_place
def fold(
    lines: Array, kinds: Array, symbols: Array, tree: Array, slots: Array, nodes: int, samples: Array
) -> tuple[int, int]:
    """Fill a row of `samples` for each sample, and give their number and the tree's new size.

    `lines` are indexes into `kinds` and `symbols`. Frames come innermost first, so the lines are read backwards, and
    the rows are too. A sample with no frames has its own symbol, unless that is -1. If `tree` gets full, the
    number is -1.
    """
    count, node, depth, leaf = 0, 0, 0, -1
    for position in range(len(lines) - 1, -1, -1):
        line = lines[position]
        kind = kinds[line]
        if kind == FRAME or (kind == SAMPLE and not depth and symbols[line] >= 0):
            slot = find_slot(tree, slots, node, symbols[line])
            if not slots[slot]:
                if nodes == len(tree):
                    return -1, nodes
                slots[slot], tree[nodes, 0], tree[nodes, 1] = nodes, node, symbols[line]
                nodes += 1
            node, depth, leaf = slots[slot], depth + 1, line
        if kind == SAMPLE:
            samples[count, LINE], samples[count, LEAF] = position, leaf
            samples[count, NODE], samples[count, DEPTH] = node, depth
            count += 1
        if kind != FRAME and kind != INDENTED:
            node, depth, leaf = 0, 0, -1
    return count, nodes
