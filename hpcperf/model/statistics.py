"""What the robust statistics of several analyses share."""

import numpy as np

from hpcperf.model.shapes import Array

#: A normal distribution's standard deviation over its median absolute deviation.
MAD_TO_SIGMA = 1.4826


def weighted_median(values: Array, weights: Array) -> int:
    """The least of some integers that has half the weight at or below it. The weights may all be zero."""
    order = np.argsort(values, kind="stable")
    totals = np.cumsum(weights[order], dtype=float)
    return int(values[order[np.searchsorted(totals, totals[-1] / 2)]])
