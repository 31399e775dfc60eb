"""Regular expressions with named groups, in Python's syntax.

RE2 runs those that it can, in a time that is linear in a line's length. The others backtrack, under a time limit.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.shapes import Array
from hpcperf.readers.tables.cells import Cells, extract, to_numpy

_LONGEST, _MOST_SECONDS = 10_000, 5
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*+\]|\(\?P?<(\w+)>|\(\??|\{,(?=\d+\})|.", re.DOTALL)
_TAIL = re.compile(r"\(\?P<message>\.\*\)\$?$")
_HEAD = "_head_"
_IN_RE2 = {"(": "(?:", r"\Z": r"\z", "{,": "{0,"}
_WORD = r"\pL\pN_"


def _for_re2(text: str) -> tuple[str, list[str], bool]:
    """The pattern with no unnamed group, which Arrow refuses; its names; and whether it has a `|` outside any group."""
    pieces, names, depth, has_choice = [], [], 0, False
    for token in _TOKEN.finditer(text):
        depth += token[0].startswith("(") - (token[0] == ")")
        has_choice |= token[0] == "|" and not depth
        if token[1]:
            names.append(token[1].lower())
        pieces.append(f"(?P<{names[-1]}>" if token[1] else _IN_RE2.get(token[0], token[0]))
    return "".join(pieces), names, has_choice


def _fitted(pattern: str, texts: Cells) -> str:
    """RE2's `\\w` knows only ASCII, and Python's all letters. That is slower, so it is used only where it matters."""
    if r"\w" not in pattern.lower() or pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        return pattern

    def widened(token: re.Match[str]) -> str:
        if token[0].startswith("["):
            return re.sub(r"\\.", lambda escape: _WORD if escape[0] == r"\w" else escape[0], token[0])
        return {r"\w": f"[{_WORD}]", r"\W": f"[^{_WORD}]"}.get(token[0], token[0])

    return _TOKEN.sub(widened, pattern)


def _runs_in_re2(pattern: str) -> bool:
    try:
        pc.extract_regex(pa.array([""]), pattern)
    except (pa.ArrowInvalid, UnicodeEncodeError):
        return False
    return True


def _python_names(text: str, flag: str) -> list[str]:
    try:
        return list(re.compile(text).groupindex)
    except (re.error, RecursionError, OverflowError) as problem:
        raise HpcperfError(f"{flag} is not a valid regular expression: {problem}. Its syntax is Python's.") from None


@dataclass(frozen=True)
class Pattern:
    names: tuple[str, ...]
    _whole: str
    #: If the message is all the rest of the line, what precedes it. Matching only that is twice as fast.
    _header: str | None = None
    _backtracks: bool = False

    @classmethod
    def parse(cls, text: str, flag: str = "--pattern") -> "Pattern":
        if len(text) > _LONGEST:
            raise HpcperfError(f"{flag} is longer than the limit of {_LONGEST:,} characters.")
        whole, names, has_choice = _for_re2(text)
        if backtracks := not _runs_in_re2(whole):
            names = [name.lower() for name in _python_names(text, flag)]
        if not names:
            raise HpcperfError(
                f"{flag} has no named group. Name the parts of a line, as in "
                r"'(?P<time>\S+) (?P<node>\S+) (?P<message>.*)'."
            )
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise HpcperfError(f"{flag} has several groups named {listing(repeated)}. Give each a name of its own.")
        if backtracks:
            return cls(tuple(names), text, _backtracks=True)
        tail = None if has_choice or "(?U" in whole else _TAIL.search(whole)
        return cls(tuple(names), whole, whole[: tail.start()] if tail else None)

    def search(self, texts: Cells) -> tuple[Array, dict[str, Cells]]:
        """Which texts hold a match, and each group's text, which is empty where they do not."""
        return self._backtrack(texts) if self._backtracks else extract(texts, _fitted(self._whole, texts))

    def _backtrack(self, texts: Cells) -> tuple[Array, dict[str, Cells]]:
        compiled, found = regex.compile(self._whole), []
        for text in texts.to_pylist():
            try:
                found.append(compiled.search(text, timeout=_MOST_SECONDS))
            except TimeoutError:
                raise HpcperfError(
                    f"The pattern took over {_MOST_SECONDS} s on the line {text[:80]!r}. Begin it with ^ and nest no "
                    "repeats, or write it without lookaround and backreferences."
                ) from None
        groups = {
            name.lower(): pa.array([match and match[name] for match in found], texts.type).fill_null("")
            for name in compiled.groupindex
        }
        return np.array([match is not None for match in found], bool), groups

    def match_headers(self, lines: Cells) -> tuple[Array, dict[str, Cells], Array] | None:
        """Like `search` from each line's start, but with the header's length in place of the message."""
        return None if self._header is None else match_headers(lines, _fitted(self._header, lines))


def match_headers(lines: Cells, header: str) -> tuple[Array, dict[str, Cells], Array]:
    found, groups = extract(lines, f"^(?P<{_HEAD}>{header.removeprefix('^')})")
    return found, groups, to_numpy(pc.binary_length(groups.pop(_HEAD))).astype(np.int64)
