"""Walks a JSON file that may not fit in memory, decoding one small value at a time."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from hpcperf.model.errors import HpcperfError
from hpcperf.model.settings import setting
from hpcperf.readers.source import Source

_SPACE = re.compile(r"\s*")
#: An error this near the end of what has been read may be a number or a word that goes on.
_LONGEST_TOKEN = 64
LONGEST_VALUE = 256 << 20
CUT_OFF = "the JSON is cut off. Copy or export the file again."
TOO_DEEP = "the JSON is nested too deeply, or has a number that is too long, for the limits of Python's parser."


class JsonStream:
    def __init__(self, source: Source, text: TextIO, decoder: json.JSONDecoder) -> None:
        self._source, self._text, self._decoder = source, text, decoder
        self._buffer, self._at = "", 0
        self._line, self._counted_to, self._characters_passed = 1, 0, 0

    def line(self) -> int:
        self._line += self._buffer.count("\n", self._counted_to, self._at)
        self._counted_to = self._at
        return self._line

    def error(self, cause: str) -> HpcperfError:
        line = self.line()
        place = f"line {line}" if line > 1 else f"line 1, character {self._characters_passed + self._at + 1:,}"
        return self._source.error(cause, place)

    def _read_more(self) -> bool:
        held = len(self._buffer) - self._at
        if held > LONGEST_VALUE:
            raise self.error(f"a JSON value is longer than the limit of {LONGEST_VALUE:,} characters.")
        more = self._text.read(max(setting("batch-bytes"), min(held, LONGEST_VALUE - held)))
        if more:
            self.line()
            self._characters_passed += self._at
            self._buffer, self._at, self._counted_to = self._buffer[self._at :] + more, 0, 0
        return bool(more)

    def peek(self) -> str:
        """The next character that is not white space; empty at the end of the file."""
        while True:
            space = _SPACE.match(self._buffer, self._at)
            assert space
            self._at = space.end()
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def _take(self, expected: str) -> str:
        if not (found := self.peek()):
            raise self.error(CUT_OFF)
        if found not in expected:
            raise self.error(f"the format has {' or '.join(map(repr, expected))} here, and the file has {found!r}.")
        self._at += 1
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as problem:
                at_end = problem.pos > len(self._buffer) - _LONGEST_TOKEN or problem.msg.startswith("Unterminated")
                if at_end and self._read_more():
                    continue
                is_cut = at_end and not re.search(r"[\]}]\s*$", self._buffer[problem.pos :])
                self._at = problem.pos
                raise self.error(CUT_OFF if is_cut else f"this is not valid JSON ({problem.msg}).") from None
            except (RecursionError, ValueError):
                raise self.error(TOO_DEEP) from None
            if end <= len(self._buffer) - _LONGEST_TOKEN or not self._read_more():
                self._at = end
                return value

    def text_through(self, ending: re.Pattern[str]) -> str:
        """The next value as it is written, for one whose end a pattern can find."""
        self.peek()
        while not (match := ending.search(self._buffer, self._at)):
            if not self._read_more():
                raise self.error(CUT_OFF)
        text, self._at = self._buffer[self._at : match.end()], match.end()
        return text

    def elements(self, brackets: str = "[]") -> Iterator[None]:
        """Stops before each element of an array. The caller reads the element."""
        self._take(brackets[0])
        if self.peek() == brackets[1]:
            self._take(brackets[1])
            return
        yield
        while self._take("," + brackets[1]) == ",":
            yield

    def members(self) -> Iterator[str]:
        """Stops before each value of an object. The caller reads the value."""
        for _ in self.elements("{}"):
            key = str(self.value())
            self._take(":")
            yield key


@contextmanager
def open_json(source: Source, decoder: json.JSONDecoder | None = None) -> Iterator[JsonStream]:
    with source.open_text() as text:
        yield JsonStream(source, text, decoder or json.JSONDecoder())
