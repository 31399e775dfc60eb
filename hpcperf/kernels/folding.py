"""Folds many states into few cells: one for each context, within each stretch of time that a question tells apart."""

import numpy as np

from hpcperf.kernels.compiler import compiled, in_place
from hpcperf.model.shapes import MISSING, Array

#: Columns of a cell. FIRST and LAST are the times at which its first state starts and its last one ends.
BLOCK, CONTEXT, KEY, FIRST, LAST, AMOUNT = range(6)
_LATEST = 2**63 - 1


@in_place
def _edges_up_to(edges: Array, time: int) -> int:
    low, high = 0, len(edges)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if edges[middle] <= time else (low, middle)
    return low


@compiled
def fold_states(
    time: Array, context: Array, key: Array, calls: Array, stops: Array, ends: Array, edges: Array, contexts: int,
    room: int,
) -> Array:  # fmt: skip
    """Add up nanoseconds or, if `calls` holds the calls' lengths and is not empty, the number of calls.

    A block's rows stop at its entry in `stops`, and its last state ends at its entry in `ends`. No cell crosses one of
    the sorted `edges`, or a change of `key`, which may be empty. `room` must allow a cell for each row, and one more
    for each edge that a state crosses.
    """
    cells, count = np.empty((room, 6), np.int64), 0
    cell_of = np.full(contexts, -1, np.int64)
    row = 0
    for block in range(len(stops)):
        low = high = value = stretch = 0  # cells before `stretch` are closed
        while row < stops[block]:
            start, end = time[row], time[row + 1] if row + 1 < stops[block] else ends[block]
            own, own_key = np.uint64(context[row]), key[row] if len(key) else 0
            row += 1
            if len(calls):
                if calls[row - 1] == MISSING:
                    continue
                # A call counts in its last nanosecond, so one that ends with a range is inside it.
                start = end = end - (calls[row - 1] > 0)
            while True:
                if not low <= start < high:
                    before = _edges_up_to(edges, start)
                    low, high = (
                        edges[before - 1] if before else MISSING,
                        edges[before] if before < len(edges) else _LATEST,
                    )
                    stretch = count
                if own_key != value:
                    stretch, value = count, own_key
                if cell_of[own] < stretch:
                    cell_of[own] = count
                    cells[count, BLOCK], cells[count, CONTEXT], cells[count, KEY] = block, own, value
                    cells[count, FIRST], cells[count, AMOUNT] = start, 0
                    count += 1
                cell, stop = np.uint64(cell_of[own]), min(end, high)
                cells[cell, LAST] = stop
                cells[cell, AMOUNT] += 1 if len(calls) else stop - start
                if stop == end:
                    break
                start = stop
    return cells[:count]
