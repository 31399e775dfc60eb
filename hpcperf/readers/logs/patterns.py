"""Regular expressions with named groups, run by RE2, whose time is linear in the length of a line."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.shapes import Array
from hpcperf.readers.tables.cells import Cells, extract, to_numpy

_LONGEST = 10_000
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*+\]|\(\?P?<(\w+)>|\(\??|.", re.DOTALL)
_TAIL = re.compile(r"\(\?P<message>\.\*\)\$?$")
_HEAD = "_head_"


def _for_re2(text: str) -> tuple[str, list[str], bool]:
    """The pattern with no unnamed group, which Arrow refuses; its names; and whether it has a `|` outside any group."""
    pieces, names, depth, has_choice = [], [], 0, False
    for token in _TOKEN.finditer(text):
        depth += token[0].startswith("(") - (token[0] == ")")
        has_choice |= token[0] == "|" and not depth
        if token[1]:
            names.append(token[1].lower())
        pieces.append(f"(?P<{names[-1]}>" if token[1] else {"(": "(?:", r"\Z": r"\z"}.get(token[0], token[0]))
    return "".join(pieces), names, has_choice


@dataclass(frozen=True)
class Pattern:
    names: tuple[str, ...]
    _whole: str
    #: If the message is all the rest of the line, what precedes it. Matching only that is twice as fast.
    _header: str | None

    @classmethod
    def parse(cls, text: str, flag: str = "--pattern") -> "Pattern":
        if len(text) > _LONGEST:
            raise HpcperfError(f"{flag} is longer than the limit of {_LONGEST:,} characters.")
        whole, names, has_choice = _for_re2(text)
        try:
            pc.extract_regex(pa.array([""]), whole)
        except (pa.ArrowInvalid, UnicodeEncodeError) as problem:
            cause = str(problem).removeprefix("Invalid regular expression: ")[:200]
            raise HpcperfError(
                f"{flag} is not a valid regular expression: {cause}. Its syntax is RE2's, which is Python's without "
                "lookaround, backreferences, possessive repeats and (?x)."
            ) from None
        if not names:
            raise HpcperfError(
                f"{flag} has no named group. Name the parts of a line, as in "
                r"'(?P<time>\S+) (?P<node>\S+) (?P<message>.*)'."
            )
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise HpcperfError(f"{flag} has several groups named {listing(repeated)}. Give each a name of its own.")
        tail = None if has_choice or "(?U" in whole else _TAIL.search(whole)
        return cls(tuple(names), whole, whole[: tail.start()] if tail else None)

    def search(self, texts: Cells) -> tuple[Array, dict[str, Cells]]:
        """Which texts hold a match, and each group's text, which is empty where they do not."""
        return extract(texts, self._whole)

    def match_headers(self, lines: Cells) -> tuple[Array, dict[str, Cells], Array] | None:
        """Like `search` from each line's start, but with the header's length in place of the message."""
        return None if self._header is None else match_headers(lines, self._header)


def match_headers(lines: Cells, header: str) -> tuple[Array, dict[str, Cells], Array]:
    found, groups = extract(lines, f"^(?P<{_HEAD}>{header.removeprefix('^')})")
    return found, groups, to_numpy(pc.binary_length(groups.pop(_HEAD))).astype(np.int64)
