"""Slurm's host lists, such as `login,r2-n[08-10,15],r[1-2]n[1-2]`."""

import itertools
import math
import re

from hpcperf.model.errors import HpcperfError

MAX_HOSTS = 1_000_000
LONGEST_NAME = 255
LARGE_LIST = 20_000
#: The most pairs of a job and one of its nodes that one log may hold.
MAX_JOB_NODES = 200_000_000
_ENTRY = re.compile(r"(?:[^\[\],\s]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"\s*(\d{1,12})(?:-(\d{1,12}))?\s*")
#: Ranges, each with the width to which its numbers are padded.
_Bracket = list[tuple[range, int]]


class TooManyHosts(HpcperfError):
    """A host list that is well formed, but past the limit."""


def expand_hosts(text: str) -> list[str]:
    """The hosts in order, each once. A range keeps the zero padding of its first number."""
    if "[" not in text and "]" not in text:
        return list(dict.fromkeys(text.replace(",", " ").split()))
    hosts: list[str] = []
    for pieces, ranges in _entries(text)[0]:
        choices = [[piece] for piece in pieces]
        choices[1::2] = [[f"{n:0{width}d}" for numbers, width in found for n in numbers] for found in ranges]
        hosts += map("".join, itertools.product(*choices))
    return list(dict.fromkeys(hosts))


def count_hosts(text: str) -> int:
    """`len(expand_hosts(text))`, without spelling out the names in the usual list: one bracket of rising ranges.

    Nor are those of a list of LARGE_LIST or more spelled out. It is taken to name no host twice, as Slurm's never do.
    """
    entries, count = _entries(text)
    if len(entries) == 1 and len(brackets := entries[0][1]) == 1:
        pairs = itertools.pairwise(numbers for numbers, _ in brackets[0])
        if all(one.stop <= other.start for one, other in pairs):
            return count
    return count if count >= LARGE_LIST else len(expand_hosts(text))


def _entries(text: str) -> tuple[list[tuple[list[str], list[_Bracket]]], int]:
    """Each entry's pieces, of which every second is a bracket's inside, with its brackets; and the number of names."""
    if _ENTRY.sub("", text).replace(",", "").strip():
        raise HpcperfError(f"{text[:60]!r} is not a host list: its brackets do not pair.")
    entries, count = [], 0
    for entry in _ENTRY.findall(text):
        pieces = re.split(r"\[([^\]]*)\]", entry)
        brackets = [_ranges(piece, text) for piece in pieces[1::2]]
        if sum(map(len, pieces[::2])) + sum(found[0][1] for found in brackets) > LONGEST_NAME:
            raise TooManyHosts(f"{text[:60]!r} names hosts longer than the limit of {LONGEST_NAME} characters.")
        count += math.prod(sum(len(numbers) for numbers, _ in found) for found in brackets)
        if count > MAX_HOSTS:
            raise TooManyHosts(f"{text[:60]!r} names more than {MAX_HOSTS:,} hosts, the limit.")
        entries.append((pieces, brackets))
    return entries, count


def _ranges(inside: str, text: str) -> _Bracket:
    found = []
    for piece in inside.split(","):
        match = _RANGE.fullmatch(piece)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise HpcperfError(f"{text[:60]!r} is not a host list: {piece[:60]!r} is no number or rising range.")
        found.append((range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])))
    return found
