"""Slurm's host lists, such as `login,r2-n[08-10,15],r[1-2]n[1-2]`."""

import itertools
import math
import re

from hpcperf.model.errors import HpcperfError

MAX_HOSTS = 1_000_000
_ENTRY = re.compile(r"(?:[^\[\],\s]|\[[^\[\]]*\])+")
_ONE_BRACKET = re.compile(r"[^\[\],\s]*\[([^\[\]]*)\][^\[\],\s]*")
_RANGE = re.compile(r"\s*(\d{1,12})(?:-(\d{1,12}))?\s*")


def expand_hosts(text: str) -> list[str]:
    """The hosts in order, each once. A range keeps the zero padding of its first number."""
    if "[" not in text and "]" not in text:
        return list(dict.fromkeys(text.replace(",", " ").split()))
    if _ENTRY.sub("", text).replace(",", "").strip():
        raise HpcperfError(f"{text[:60]!r} is not a host list: its brackets do not pair.")
    hosts: list[str] = []
    for entry in _ENTRY.findall(text):
        pieces = re.split(r"\[([^\]]*)\]", entry)
        ranges = [_ranges(piece, text) for piece in pieces[1::2]]
        if len(hosts) + math.prod(sum(len(numbers) for numbers, _ in found) for found in ranges) > MAX_HOSTS:
            raise HpcperfError(f"{text[:60]!r} names more than {MAX_HOSTS:,} hosts, the limit.")
        choices = [[piece] for piece in pieces]
        choices[1::2] = [[f"{n:0{width}d}" for numbers, width in found for n in numbers] for found in ranges]
        hosts += map("".join, itertools.product(*choices))
    return list(dict.fromkeys(hosts))


def count_hosts(text: str) -> int:
    """`len(expand_hosts(text))`, without spelling out the names in the usual list: one bracket of rising ranges."""
    if match := _ONE_BRACKET.fullmatch(text):
        ranges = [numbers for numbers, _ in _ranges(match[1], text)]
        count = sum(map(len, ranges))
        if count <= MAX_HOSTS and all(one.stop <= other.start for one, other in itertools.pairwise(ranges)):
            return count
    return len(expand_hosts(text))


def _ranges(inside: str, text: str) -> list[tuple[range, int]]:
    found = []
    for piece in inside.split(","):
        match = _RANGE.fullmatch(piece)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise HpcperfError(f"{text[:60]!r} is not a host list: {piece!r} is no number or rising range.")
        found.append((range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])))
    return found
