"""A text file in blocks of whole lines, with one row on each line."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import islice
from typing import TextIO

import numpy as np

from hpcperf.readers.source import Source

LONGEST_LINE = 1 << 20
#: A quoted cell may hold this many line breaks. Beyond that, its quote was never closed.
LINES_IN_A_CELL = 32
_HEAD_CHARACTERS = 1 << 21
_UNDECODED = re.compile("[\udc80-\udcff]")


def open_lines(source: Source) -> AbstractContextManager[TextIO]:
    """Bytes that are not UTF-8 are kept as surrogates, so that the refusal can name their line."""
    return source.open_text("surrogateescape")


def _check(source: Source, block: str) -> None:
    start = 0
    while len(block) - start > LONGEST_LINE:
        if not (start := block.rfind("\n", start, start + LONGEST_LINE + 1) + 1):
            _refuse(source)
    if not block.isascii() and _UNDECODED.search(block):
        _refuse(source)


def _refuse(source: Source) -> None:
    with open_lines(source) as text:
        for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE + 1), ""), 1):
            if _UNDECODED.search(line):
                raise source.error("this is not UTF-8 text. Save the table as CSV UTF-8 or as xlsx.", f"line {number}")
            if len(line.rstrip("\n")) > LONGEST_LINE:
                cause = f"the line is longer than the limit of {LONGEST_LINE:,} characters. Is this file a table?"
                raise source.error(cause, f"line {number}")


def first_lines(source: Source, most: int) -> list[str]:
    lines: list[str] = []
    characters = 0
    with open_lines(source) as text:
        while len(lines) < most and characters < _HEAD_CHARACTERS and (line := text.readline(LONGEST_LINE + 1)):
            _check(source, line)
            lines.append(line)
            characters += len(line)
    return lines


def blocks(source: Source, skipped_lines: int, size: int, separator: str) -> Iterator[str]:
    """Blocks of about `size` characters. Only the file's last line may lack its line end."""
    with open_lines(source) as text:
        for _ in islice(text, skipped_lines):
            pass
        held = ""
        while block := text.read(size):
            block = held + block + ("" if block.endswith("\n") else text.readline(LONGEST_LINE + 1))
            _check(source, block)
            block, held = join_quoted_lines(block, separator, final=False)
            if block:
                yield block
        if held:
            yield join_quoted_lines(held, separator, final=True)[0]


#: Stands for a line whose quote is never closed, which would otherwise swallow the lines after it.
UNCLOSED = "unclosed-quote"


def join_quoted_lines(block: str, separator: str, final: bool) -> tuple[str, str]:
    """Put each row on one line, followed by an empty line for each break removed, so that lines keep their numbers.

    Gives the finished text, and the lines at its end whose quote may yet be closed.
    """
    if '"' not in block:
        return block, ""
    data = np.frombuffer(block.encode(), np.uint8)
    quotes = np.searchsorted(np.flatnonzero(data == ord('"')), np.r_[0, np.flatnonzero(data == ord("\n")), len(data)])
    odd = np.flatnonzero(np.diff(quotes) % 2).tolist()
    if not odd:
        return block, ""
    mark = re.escape(separator)
    opens = re.compile(rf'(?:(?: *"(?:[^"]|"")*+"[^{mark}]*+|(?! *")[^{mark}]*+){mark})*+ *"(?:[^"]|"")*+')
    closes = re.compile(rf'(?:[^"]|"")*+" *(?:{mark}|$)')
    lines = block.split("\n")
    for first, last in zip(odd, [*odd[1:], None], strict=True):
        if not opens.fullmatch(lines[first]):
            continue
        if last is not None and last - first <= LINES_IN_A_CELL and closes.match(lines[last]):
            lines[first : last + 1] = [" ".join(lines[first : last + 1])] + [""] * (last - first)
        elif last is None and not final and len(lines) - first <= LINES_IN_A_CELL + 1:
            return "".join(line + "\n" for line in lines[:first]), "\n".join(lines[first:])
        else:
            lines[first] = UNCLOSED
    return "\n".join(lines), ""
