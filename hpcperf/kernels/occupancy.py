"""What a meter could have seen of a step function: the time in each state between stamps, and the state at each."""

import numpy as np

from hpcperf.kernels.compiler import compiled
from hpcperf.model.shapes import Array


@compiled
def add_occupancy(starts: Array, ends: Array, columns: Array, edges: Array, between: Array, at_edges: Array) -> None:
    """Add each span's nanoseconds between two edges, and 1 for each edge that it holds, in the span's column.

    Spans are in order. What lies outside the edges is left out.
    """
    last = len(edges) - 1
    piece = max(int(np.searchsorted(edges, starts[0], side="right")) - 1, 0) if len(starts) else 0
    for row in range(len(starts)):
        start, end, column = max(starts[row], edges[0]), ends[row], columns[row]
        if end <= start:
            continue
        while piece < last and edges[piece + 1] <= start:
            piece += 1
        if start == edges[piece]:
            at_edges[piece, column] += 1
        for at in range(piece, last):
            between[at, column] += min(end, edges[at + 1]) - max(start, edges[at])
            if edges[at + 1] >= end:
                break
            at_edges[at + 1, column] += 1
