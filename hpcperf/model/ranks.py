"""Many ranks in few words."""

from collections.abc import Iterable
from itertools import groupby


def stretches(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """The first and last of each stretch of consecutive numbers."""
    runs = (list(run) for _, run in groupby(enumerate(numbers), lambda entry: entry[1] - entry[0]))
    return [(run[0][1], run[-1][1]) for run in runs]


def rank_ranges(ranks: list[int], most: int = 6) -> str:
    ranges = [str(first) if first == last else f"{first}-{last}" for first, last in stretches(ranks)]
    return ", ".join(ranges[:most]) + (f", ... ({len(ranks):,} in all)" if len(ranges) > most else "")
