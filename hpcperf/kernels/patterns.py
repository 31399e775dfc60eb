"""Loops for finding a run's phases in a sensor's readings. Times are floats, counted in the cells of a grid."""

import numpy as np

from hpcperf.kernels.compiler import compiled
from hpcperf.model.shapes import Array


@compiled
def add_occupancy(starts: Array, ends: Array, features: Array, cells: Array) -> None:
    """Add each state's share of each cell to its feature's column. Feature -1 is left out."""
    for row in range(len(starts)):
        if features[row] >= 0:
            for cell in range(int(starts[row]), min(int(np.ceil(ends[row])), len(cells))):
                cells[cell, features[row]] += min(ends[row], cell + 1) - max(starts[row], cell)


@compiled
def _mean_occupancy(totals: Array, start: float, end: float, out: Array) -> None:
    """`totals` are running sums over cells. An instant is read as the cell's width around it."""
    last = len(totals) - 1
    start = min(max(min(start, (start + end - 1) / 2), 0.0), last - 1.0)
    end = min(max(end, start + 1), float(last))
    low, high = int(start), min(int(end), last - 1)
    for feature in range(totals.shape[1]):
        before = totals[low, feature] + (start - low) * (totals[low + 1, feature] - totals[low, feature])
        after = totals[high, feature] + (end - high) * (totals[high + 1, feature] - totals[high, feature])
        out[feature] = (after - before) / (end - start)


@compiled
def mean_occupancy(totals: Array, starts: Array, ends: Array) -> Array:
    out = np.empty((len(starts), totals.shape[1]))
    for row in range(len(starts)):
        _mean_occupancy(totals, starts[row], ends[row], out[row])
    return out


@compiled
def unexplained(
    totals: Array, starts: Array, ends: Array, values: Array, shifts: Array, rates: Array, carry: float
) -> Array:
    """For each clock, time * rate + shift, the sum of squares that a linear fit of values to occupancy leaves.

    `carry` times the row before is first taken from each row, which whitens residuals of that autocorrelation.
    """
    features = totals.shape[1]
    out = np.empty(len(shifts))
    now, before, row = np.empty(features + 1), np.empty(features + 1), np.ones(features + 2)
    for trial in range(len(shifts)):
        products = np.zeros((features + 2, features + 2))
        shift, rate = shifts[trial], rates[trial]
        for reading in range(len(values)):
            _mean_occupancy(totals, starts[reading] * rate + shift, ends[reading] * rate + shift, now)
            now[features] = values[reading]
            if reading:
                for i in range(features + 1):
                    row[i + 1] = now[i] - carry * before[i]
                for i in range(features + 2):
                    for j in range(i + 1):
                        products[i, j] += row[i] * row[j]
            now, before = before, now
        out[trial] = _eliminate(products)
    return out


@compiled
def _eliminate(products: Array) -> float:
    """Gaussian elimination on a lower triangle, passing over columns that the earlier ones already span."""
    size = len(products)
    negligible = 1e-9 * (np.diag(products) + 1e-3 * products[0, 0])
    for pivot in range(size - 1):
        if products[pivot, pivot] > negligible[pivot]:
            for i in range(pivot + 1, size):
                factor = products[i, pivot] / products[pivot, pivot]
                for j in range(pivot + 1, i + 1):
                    products[i, j] -= factor * products[j, pivot]
    return max(float(products[-1, -1]), 0.0)
