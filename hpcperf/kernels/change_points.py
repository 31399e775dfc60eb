"""Loops of change-point detection. Entry i of `sums` is the total of the first i readings.

For a partition it has two columns: the totals of the weighted readings, and of the weights.
"""

import numpy as np

from hpcperf.kernels.compiler import compiled
from hpcperf.model.shapes import Array


@compiled
def _explained(sums: Array, start: int, stop: int) -> float:
    """How much of the readings' sum of squares their mean accounts for."""
    return float((sums[stop, 0] - sums[start, 0]) ** 2 / (sums[stop, 1] - sums[start, 1]))


@compiled
def likely_cuts(sums: Array, least_gain: float) -> Array:
    """Marks the best cut of each window that gains enough from one, over overlapping windows of 2, 4, 8... readings."""
    size = len(sums) - 1
    marked = np.zeros(size + 1, np.bool_)
    marked[0] = marked[size] = True
    half = 1
    while half < size:
        for start in range(0, size - half, half):
            stop = min(start + 2 * half, size)
            best, best_cut = _explained(sums, start, stop) + least_gain, 0
            for cut in range(start + 1, stop):
                split = _explained(sums, start, cut) + _explained(sums, cut, stop)
                if split > best:
                    best, best_cut = split, cut
            marked[best_cut] = True
        half *= 2
    return marked


@compiled
def best_partition(sums: Array, cuts: Array, penalty: float, most_starts: int) -> Array:
    """Of the partitions whose edges are among `cuts`, the one with the least squared error plus a penalty a segment.

    This is PELT: a start that is already a whole penalty behind can never win. Where that leaves more than
    `most_starts`, the one furthest behind goes too, which keeps the time linear.
    """
    costs, previous = np.zeros(len(cuts)), np.zeros(len(cuts), np.int64)
    starts, totals = np.zeros(most_starts + 1, np.int64), np.empty(most_starts + 1)
    count = 1
    for end in range(1, len(cuts)):
        for at in range(count):
            totals[at] = costs[starts[at]] - _explained(sums, cuts[starts[at]], cuts[end])
        best = np.argmin(totals[:count])
        costs[end], previous[end] = totals[best] + penalty, starts[best]
        worst = np.argmax(totals[:count]) if count >= most_starts else -1
        kept = 0
        for at in range(count):
            if totals[at] <= costs[end] and at != worst:
                starts[kept] = starts[at]
                kept += 1
        starts[kept], count = end, kept + 1
    chosen = [len(cuts) - 1]
    while chosen[-1]:
        chosen.append(previous[chosen[-1]])
    return np.asarray(cuts[np.array(chosen[::-1])])


@compiled
def inner_contrasts(sums: Array, edges: Array, width: int) -> tuple[Array, Array]:
    """Differences between the means of two adjacent windows of a width, wherever both lie inside one segment.

    Gives, by segment, their mean square, and the number of independent ones that it rests on.
    """
    squares, counts = np.zeros(len(edges) - 1), np.zeros(len(edges) - 1)
    stride = max(width // 3, 1)
    for segment in range(len(edges) - 1):
        first, last = edges[segment] + width, edges[segment + 1] - width
        if last < first:
            continue
        for cut in range(first, last + 1, stride):
            squares[segment] += (sums[cut + width] - 2 * sums[cut] + sums[cut - width]) ** 2
        squares[segment] /= ((last - first) // stride + 1) * width * width
        counts[segment] = 1 + (last - first) / max(width, 1.5)
    return squares, counts
