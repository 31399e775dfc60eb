"""Finds the loop in one node's sequence of phases: its pattern, its period and its iterations."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import SECOND

_FEWEST_ITERATIONS = 3
#: An iteration is regular if it has the usual pattern, and a length within this fraction of the period.
_JITTER = 0.25
#: The fraction of a loop's iterations that are regular. The others may write a checkpoint, for instance.
_REGULAR = 0.7
#: How often the kind that begins an iteration may occur in it.
_MOST_OCCURRENCES = 4
#: The part of its time that an iteration spends as the usual one does, where sequences differ.
_SAME_SHARES = 0.8
#: A pattern, the visits at which iterations begin and the last ends, and which iterations have the pattern.
_Match = tuple[tuple[int, ...], Array, Array]


@dataclass(frozen=True)
class Loop:
    pattern: tuple[int, ...]
    #: The segments at which iterations begin, and the one after the last iteration.
    edges: Array
    #: The lengths of the regular iterations, in nanoseconds.
    lengths: Array

    @property
    def iterations(self) -> int:
        return len(self.edges) - 1

    @property
    def period(self) -> float:
        """In seconds."""
        return float(self.lengths.mean() / SECOND)

    def numbers(self, segments: int) -> Array:
        """The iteration of each segment, from 0."""
        numbers = np.searchsorted(self.edges, np.arange(segments), "right") - 1
        return np.where((numbers >= 0) & (numbers < self.iterations), numbers, MISSING)


def find_loop(kinds: Array, starts: Array, ends: Array) -> Loop | None:
    """Of the loops that explain about the most time, the one with the most iterations, and then the earliest.

    Where no sequence of kinds repeats exactly, as when brief ones come and go, iterations need only spend their time
    alike.
    """
    visits = np.flatnonzero(np.diff(kinds, prepend=-1))
    sequence, times = kinds[visits], np.append(starts[visits], ends[-1])
    # Brief kinds are missed now and then, so where sequences differ, only the longest kinds can begin an iteration.
    spent = np.bincount(sequence, np.diff(times))
    ways = (_same_sequence, spent > 0, _MOST_OCCURRENCES), (_same_shares, spent >= spent.max() / 2, 1)
    for match, anchors, occurrences in ways:
        beginnings = [
            found
            for kind in np.flatnonzero(anchors).tolist()
            for stride in range(1, occurrences + 1)
            for offset in range(stride)
            if len(found := np.flatnonzero(sequence == kind)[offset::stride]) >= _FEWEST_ITERATIONS
        ]
        if loops := [loop for found in beginnings if (loop := _loop(times, *match(sequence, times, found)))]:
            longest = max(loop.lengths.sum() for loop in loops)
            good = [loop for loop in loops if loop.lengths.sum() >= longest / 2]
            best = max(good, key=lambda loop: (loop.iterations, -loop.edges[0]))
            return Loop(best.pattern, np.append(visits, len(kinds))[best.edges], best.lengths)
    return None


def _same_sequence(sequence: Array, times: Array, beginnings: Array) -> _Match:
    kinds = sequence.tolist()
    words = [tuple(kinds[first:stop]) for first, stop in pairwise(beginnings.tolist())]
    pattern = Counter(words).most_common(1)[0][0]
    last = tuple(kinds[beginnings[-1] : beginnings[-1] + len(pattern)])
    edges = np.append(beginnings, beginnings[-1] + len(last))
    return pattern, edges, np.array([word == pattern for word in (*words, last)])


def _same_shares(sequence: Array, times: Array, beginnings: Array) -> _Match:
    """The pattern is the kinds that most iterations have, in their usual order."""
    last_end = times[beginnings[-1]] + int(np.median(np.diff(times[beginnings])))
    nearest = beginnings[-1] + 1 + np.argmin(np.abs(times[beginnings[-1] + 1 :] - last_end))
    edges = np.append(beginnings, nearest)
    visits = np.arange(edges[0], edges[-1])
    iteration = np.searchsorted(edges, visits, "right") - 1
    shares = np.zeros((len(beginnings), sequence.max() + 1))
    np.add.at(shares, (iteration, sequence[visits]), np.diff(times)[visits] / np.diff(times[edges])[iteration])
    usual, firsts = np.median(shares, axis=0), np.full(shares.shape, np.inf)
    np.minimum.at(firsts, (iteration, sequence[visits]), times[visits] - times[edges[iteration]])
    pattern = sorted(np.flatnonzero(usual).tolist(), key=np.median(firsts, axis=0).__getitem__)
    return tuple(pattern), edges, np.minimum(shares, usual).sum(axis=1) >= _SAME_SHARES


def _loop(times: Array, pattern: tuple[int, ...], edges: Array, fits: Array) -> Loop | None:
    # Lengths at random even out over a pattern that is a shorter one several times.
    is_multiple = any(pattern == pattern[: len(pattern) // n] * n for n in range(2, _MOST_OCCURRENCES + 1))
    if is_multiple or fits.sum() < _FEWEST_ITERATIONS:
        return None
    lengths = np.diff(times[edges])
    period = np.median(lengths[fits])
    regular = np.flatnonzero(fits & (np.abs(lengths - period) <= _JITTER * period))
    if len(regular) < _FEWEST_ITERATIONS:
        return None
    first, stop = regular[0], regular[-1] + 1
    if len(regular) < max(_REGULAR * (stop - first), len(fits) / 2):
        return None
    # The last phase of a loop may run on into what follows, so an iteration after the last regular one still counts.
    stop += int(stop < len(fits) and fits[stop])
    return Loop(pattern, edges[first : stop + 1], lengths[regular])
