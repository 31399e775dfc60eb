"""Merges of sorted times and intervals. Intervals are half-open."""

import numpy as np

from hpcperf.kernels.compiler import compiled, read_only
from hpcperf.model.shapes import Array

_AHEAD = 4


@compiled
def values_in_force(times: Array, starts: Array, values: Array, out: Array) -> None:
    """Give each time the value of the last start at or before it. No time may precede the first start."""
    row = max(np.searchsorted(starts, times[0], side="right") - 1, 0) if len(times) else 0
    last = len(starts) - 1
    for sample in range(len(times)):
        time, passed = times[sample], _AHEAD
        # Counting costs less than a branch on each start, which is mispredicted half the time.
        while passed == _AHEAD and row + _AHEAD <= last:
            passed = 0
            for ahead in range(1, _AHEAD + 1):
                passed += starts[np.uint64(row + ahead)] <= time
            row += passed
        while passed == _AHEAD and row < last and starts[row + 1] <= time:
            row += 1
        out[sample] = values[np.uint64(row)]


def integrate(starts: Array, ends: Array, edges: Array, left: Array, right: Array, weights: Array) -> Array:
    """Integrate a weighted, piecewise linear signal over each interval.

    Piece i runs from `edges[i]` to `edges[i + 1]` and from `left[i]` to `right[i]`; NaN is a gap. The result's rows
    are the integral over seconds, the seconds covered and the change of value. Pieces are summed directly: a
    difference of running totals would lose the digits of a short interval.
    """
    return _integrate(*map(read_only, (starts, ends, edges, left, right, weights)))


@compiled
def _integrate(starts: Array, ends: Array, edges: Array, left: Array, right: Array, weights: Array) -> Array:
    out = np.zeros((3, len(starts)))
    piece = 0
    for row in range(len(starts) if len(left) else 0):
        if starts[row] < edges[piece]:
            piece = max(int(np.searchsorted(edges, starts[row], side="right")) - 1, 0)
        while piece < len(left) - 1 and edges[piece + 1] <= starts[row]:
            piece += 1
        start, stop = starts[row], ends[row]
        amount = covered = change = 0.0
        for at in range(piece, len(left)):
            low, high = edges[at], edges[at + 1]
            if low >= stop:
                break
            begin, end = max(start, low), min(stop, high)
            if end > begin and not np.isnan(left[at]):
                length, level = (end - begin) * weights[at], left[at]
                if right[at] != level:
                    slope = (right[at] - level) / (high - low)
                    level += slope * ((begin - low) + (end - begin) / 2)
                    change += slope * length
                amount, covered = amount + length * level, covered + length
        out[0, row], out[1, row], out[2, row] = amount / 1e9, covered / 1e9, change
    return out


@compiled
def union_starts(groups: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
    """Coalesce intervals sorted by group and start. Gives the rows that begin a merged interval, and their ends."""
    rows = np.empty(len(starts), np.int64)
    merged_ends = np.empty(len(starts), np.int64)
    count = 0
    for row in range(len(starts)):
        if count and groups[row] == groups[rows[count - 1]] and starts[row] <= merged_ends[count - 1]:
            merged_ends[count - 1] = max(merged_ends[count - 1], ends[row])
        else:
            rows[count], merged_ends[count] = row, ends[row]
            count += 1
    return rows[:count].copy(), merged_ends[:count].copy()


def merged_edges(*times: Array | list[int]) -> Array:
    """The distinct times, in order. A stable sort merges sorted inputs in linear time; `np.unique` would hash them."""
    merged = np.sort(np.concatenate(times, dtype=np.int64), kind="stable")
    return np.asarray(merged[np.append(True, merged[1:] != merged[:-1])[: len(merged)]])


@compiled
def summarise_readings(times: Array, values: Array, edges: Array, weight: float, summary: Array) -> None:
    """Fold sorted readings into the bins between edges: rows 0 and 1 get a weighted sum and count, 2 and 3 extremes."""
    at = 0
    for row in range(len(times)):
        while edges[at + 1] <= times[row]:
            at += 1
        summary[0, at] += weight * values[row]
        summary[1, at] += weight
        if not values[row] >= summary[2, at]:  # NaN until the bin's first reading
            summary[2, at] = values[row]
        if not values[row] <= summary[3, at]:
            summary[3, at] = values[row]
