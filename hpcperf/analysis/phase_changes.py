"""The abrupt changes in one metric: a penalised partition, less the cuts that noise or drift explains."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.ndimage import percentile_filter
from scipy.special import ndtri, stdtrit

from hpcperf.kernels.change_points import best_partition, inner_contrasts, likely_cuts
from hpcperf.model.shapes import Array

#: The fewest readings of a phase.
SHORTEST = 3
#: Up to this many readings, every partition is considered.
_EXACT_READINGS = 1000
_MOST_STARTS = 200
#: The chance, with Gaussian noise and no phases, that some cut passes the test.
_FALSE_ALARMS = 0.005
#: The noise is taken from the quietest steps, since most of the others may be changes.
_QUIET = 0.3
_NEIGHBOURS = 21
#: A segment's own noise counts if it is this many standard errors above that of all segments.
_ROUGHER = 3
_ENOUGH_WINDOWS = 8
#: A cut that has once passed the test this many times over stays, whatever is later merged beside it.
_CERTAIN = 3


class Changes(NamedTuple):
    #: The first reading after each change.
    cuts: Array
    #: How many readings on either side it took to show each change. The sharpest are placed best.
    reaches: Array
    #: Which readings are steady, and not spikes or part of a transition.
    is_steady: Array


def partition(values: Array, weights: Array, penalty: float) -> Array:
    """The edges, from 0 to the length, that minimise the weighted squared error plus a penalty for each segment."""
    sums = np.zeros((len(values) + 1, 2))
    # Taking out the mean spares digits, and changes no difference.
    sums[1:, 0], sums[1:, 1] = np.cumsum(weights * (values - values.mean())), np.cumsum(weights)
    if len(values) <= _EXACT_READINGS:
        return best_partition(sums, np.arange(len(sums)), penalty, _EXACT_READINGS + 1)
    edges = best_partition(sums, np.flatnonzero(likely_cuts(sums, penalty / 3)), penalty, _MOST_STARTS)
    # A window that holds two changes can put its cut a little off, so try again near each cut.
    near = np.unique(np.clip(edges[:, None] + np.arange(-3, 4), 0, len(values)))
    return best_partition(sums, near, penalty, _MOST_STARTS)


def find_changes(values: Array, bins: Array, least_change: float, longest_gap: int, searches: int = 1) -> Changes:
    """Divide readings into segments of a steady level.

    `bins` numbers the readings on a regular grid, and no change is looked for across a step of over `longest_gap`.
    `least_change` is positive. The chance of a false alarm is divided among as many `searches` as are being made.
    """
    gaps = np.flatnonzero(np.diff(bins) > longest_gap) + 1
    weights, size = _noise(values, least_change) ** -2, len(values)
    penalty = 1 + 2 * np.log(size)
    stretches = (slice(*ends) for ends in pairwise([0, *gaps, size]))
    starts = [own.start + partition(values[own], weights[own], penalty)[:-1] for own in stretches]
    lengths = np.diff(np.append(np.concatenate(starts), size))
    # A shorter segment is a spike, or lies across a change. It would only blur the test.
    is_steady = np.repeat(lengths >= SHORTEST, lengths)
    if not len(rows := np.flatnonzero(is_steady)):
        return Changes(rows, rows, is_steady)
    test = _Test(values[rows], bins[rows], least_change, _FALSE_ALARMS / searches)
    fixed = np.searchsorted(rows, gaps)
    edges, widths = test.survivors(np.append(0, np.cumsum(lengths[lengths >= SHORTEST])), fixed)
    inner, is_change = edges[1:-1], ~np.isin(edges[1:-1], fixed)
    reaches = widths + rows[inner] - rows[inner - 1] - 1
    return Changes(_placed(values, rows, edges)[is_change], reaches[is_change], is_steady)


def _noise(values: Array, least_change: float) -> Array:
    """The standard deviation at each reading: that of all, except where those around it are clearly noisier."""
    steps = np.abs(np.diff(values)) / (np.sqrt(2) * ndtri(0.5 + _QUIET / 2))
    overall = max(np.quantile(steps, _QUIET), least_change / 8)
    local = percentile_filter(np.append(steps, steps[-1]), 100 * _QUIET, min(_NEIGHBOURS, len(steps)))
    # Weights that differ by much more would vanish in a running total.
    return np.where(local > 2 * overall, np.minimum(local, 1000 * overall), overall)


class _Test:
    """Sets the step at each cut against the steps of the same width inside the segments.

    Those show what noise and drift do at that width, whatever their autocorrelation.
    """

    def __init__(self, values: Array, bins: Array, least_change: float, chance: float) -> None:
        self._sums, self._times = (np.append(0, np.cumsum(c)) for c in (values - values.mean(), bins - bins[0]))
        self._least_change, self._chance = least_change, chance
        powers = 2 ** np.arange(int(np.log2(len(values))))
        self._widths = np.union1d(powers, 3 * powers[:-1]).tolist()

    def survivors(self, edges: Array, fixed: Array) -> tuple[Array, Array]:
        """The edges that are left, and the least width at which each inner one passes.

        Failing cuts go, the weakest first. Each merge shows more of the noise, so the rest are then tested anew.
        """
        is_certain = np.zeros(len(edges), bool)
        while True:
            scores, widths = self._scores(edges)
            is_certain[1:-1] |= scores >= _CERTAIN
            # The level must also stay changed, which it does not after one edge of a brief dip.
            lasting = np.abs(np.diff(np.diff(self._sums[edges]) / np.diff(edges))) / self._least_change
            scores = np.where(is_certain[1:-1], lasting, np.minimum(scores, lasting))
            failing = np.flatnonzero((scores < 1) & ~np.isin(edges[1:-1], fixed))
            if not len(failing):
                return edges, widths
            # Of two neighbours only the weaker goes: the other may pass once it has a longer segment beside it.
            is_doomed = np.zeros(len(edges), bool)
            weakest = failing[np.argsort(scores[failing], kind="stable")][: (len(failing) + 1) // 2]
            for cut in (weakest + 1).tolist():
                is_doomed[cut] = not (is_doomed[cut - 1] or is_doomed[cut + 1])
            edges, is_certain = edges[~is_doomed], is_certain[~is_doomed]

    def _scores(self, edges: Array) -> tuple[Array, Array]:
        """For each inner edge, the greatest ratio of its step to the threshold, and the least width that passes."""
        lengths, cuts = np.diff(edges), edges[1:-1]
        room = np.minimum(lengths[:-1], lengths[1:])
        scores, passing, roughness = np.zeros(len(cuts)), np.zeros(len(cuts), np.int64), np.ones(len(lengths))
        widest = room.max(initial=0)
        for width in (width for width in self._widths if width <= widest):
            squares, counts = inner_contrasts(self._sums, edges, width)
            if not (windows := counts.sum()):
                break
            variance, own = self._spread(squares, counts)
            # A segment with few windows of this width is taken to be as rough as it was at any smaller one.
            roughness = np.where(counts >= _ENOUGH_WINDOWS, own, np.maximum(roughness, own))
            tested = np.flatnonzero(room >= width)
            # Where readings are missing or were set aside, the windows are further apart, and drift builds up more.
            stretch = _contrasts(self._times, cuts[tested], width) / width
            steps = self._steps(cuts[tested], width, stretch, lengths[tested], lengths[tested + 1])
            deviation = stretch * np.sqrt(variance * (roughness[tested] + roughness[tested + 1]) / 2)
            trials = 4 * len(self._sums) / np.sqrt(width)
            threshold = np.maximum(-stdtrit(windows, self._chance / trials) * deviation, self._least_change)
            scores[tested] = np.maximum(scores[tested], steps / threshold)
            passing[(passing == 0) & (scores >= 1)] = width
        return scores, passing

    def _spread(self, squares: Array, counts: Array) -> tuple[float, Array]:
        """The variance of a step in most segments; and each one's as a multiple of that, if it is clearly more."""
        allowed = 1 + _ROUGHER * np.sqrt(2 / np.maximum(counts, 1))
        usual = counts * (squares <= allowed * np.average(squares, weights=counts))
        variance = max(float(np.average(squares, weights=usual)), (self._least_change / 1000) ** 2)
        return variance, np.where(squares > allowed * variance, squares / variance, 1)

    def _steps(self, cuts: Array, width: int, stretch: Array, before: Array, after: Array) -> Array:
        """The size of the step at each cut; or 0 if the slope of the segments beside it accounts for a third of it.

        `before` and `after` are their lengths. The slope is taken close to the cut, and over a longer reach.
        """
        steps = _contrasts(self._sums, cuts, width)
        is_abrupt = np.ones(len(cuts), bool)
        for reach in max(width // 2, 1), 2 * width:
            left, right = np.minimum(before // 2, reach), np.minimum(after // 2, reach)
            rise = _contrasts(self._sums, cuts - left, left) + _contrasts(self._sums, cuts + right, right)
            is_abrupt &= np.sign(steps) * rise / (left + right) * width * stretch < np.abs(steps) / 3
        return np.where(is_abrupt, np.abs(steps), 0)


def _contrasts(sums: Array, cuts: Array, width: int | Array) -> Array:
    """The mean of a width after each cut, less that of the width before it."""
    earlier: Array = cuts - width
    later: Array = cuts + width
    return np.asarray((sums[later] - 2 * sums[cuts] + sums[earlier]) / width)


def _placed(values: Array, rows: Array, edges: Array) -> Array:
    """The cuts among all the readings. Those that were set aside at a cut go to the side that they are nearer to."""
    levels = np.add.reduceat(values[rows], edges[:-1]) / np.diff(edges)
    first, last = rows[edges[1:-1] - 1] + 1, rows[edges[1:-1]]
    cuts = last.copy()
    for index in np.flatnonzero(first < last).tolist():
        between = values[first[index] : last[index]]
        extra = (between - levels[index]) ** 2 - (between - levels[index + 1]) ** 2
        cuts[index] = first[index] + np.argmin(np.append(0, np.cumsum(extra)))
    return cuts
