"""Pareto fronts of objectives that are all to be made small."""

import numpy as np

from hpcperf.model.shapes import Array


def on_front(objectives: Array) -> Array:
    """Whether each row is one that no other betters in one objective without being worse in another."""
    distinct, places = np.unique(objectives, axis=0, return_inverse=True)
    kept = np.zeros(len(distinct), bool)
    if distinct.shape[1] == 2:
        least_before = np.minimum.accumulate(np.r_[np.inf, distinct[:-1, 1]])
        kept = distinct[:, 1] < least_before[: len(distinct)]
    else:
        # In this order, nothing is bettered by a row that comes after it.
        remaining = np.arange(len(distinct))
        while len(remaining):
            kept[remaining[0]] = True
            remaining = remaining[np.any(distinct[remaining] < distinct[remaining[0]], axis=1)]
    return np.asarray(kept[places.ravel()])
