"""Sorts the segments of all nodes into kinds by their levels, so that one kind of phase has one name everywhere."""

import warnings

import numpy as np

from hpcperf.analysis.phase_segments import Segments
from hpcperf.model.shapes import Array

#: Nodes whose levels are further apart than this fraction are doing different work, and are not merely unequal.
_UNEQUAL = 0.25
_PROBES = 1024
#: Two kinds are one unless their levels are this many times their summed spreads apart, in some metric.
_SEPARATION = 2.5
#: A segment's level is uncertain by this fraction of the changes that bound it.
_OF_THE_JUMP = 0.025
#: Two kinds are told apart for good if this fraction of the rarer one's segments border on the other.
_BORDERING = 0.2
_MOST_GROUPS = 150


def sort_into_kinds(nodes: list[Segments], least_change: float, most: int) -> list[Array]:
    """For each node, the kind of each segment. Kinds are numbered from 0, in the order in which they first occur."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a metric that a node lacks is NaN throughout
        levels = _equalised(nodes)
    starts, ends = (np.concatenate([getattr(node, name) for node in nodes]) for name in ("starts", "ends"))
    weights, sizes = (ends - starts).astype(float), [len(node.starts) for node in nodes]
    known = ~np.isnan(levels)
    typical = weights @ np.abs(np.nan_to_num(levels)) / np.maximum(weights @ known, 1)
    errors, jumps = np.concatenate([node.errors for node in nodes]), np.concatenate(list(map(_jumps, nodes)))
    spreads = (
        np.sqrt(np.nan_to_num(errors) ** 2 + (_OF_THE_JUMP * jumps) ** 2 + (least_change * typical / 6) ** 2) + 1e-300
    )
    groups = _nearly_equal(levels, spreads, weights)
    borders = np.flatnonzero((ends[:-1] == starts[1:]) & (np.diff(np.repeat(np.arange(len(nodes)), sizes)) == 0))
    kinds = _Merger(groups, levels, spreads, weights, borders).merge_down_to(most)[groups]
    by_time = kinds[np.argsort(starts, kind="stable")]
    distinct, first = np.unique(by_time, return_index=True)
    numbers = np.argsort(np.argsort(first))
    return np.split(numbers[np.searchsorted(distinct, kinds)], np.cumsum(sizes)[:-1])


def _jumps(node: Segments) -> Array:
    """For each segment and metric, the smaller of the changes at its ends."""
    steps, none = np.abs(np.diff(node.levels, axis=0)), np.full((1, node.levels.shape[1]), np.nan)
    return np.asarray(np.nan_to_num(np.fmin(np.vstack([none, steps]), np.vstack([steps, none]))))


def _equalised(nodes: list[Segments]) -> Array:
    """All the levels, each node's mapped onto the median node's: equal work draws unequal power on two nodes."""
    times = np.linspace(min(n.starts[0] for n in nodes), max(n.ends[-1] for n in nodes), _PROBES + 2)[1:-1]
    probes = []
    for node in nodes:
        at = np.searchsorted(node.starts, times, "right") - 1
        probes.append(np.where(((at >= 0) & (times < node.ends[at]))[:, None], node.levels[at], np.nan))
    reference = np.nanmedian(probes, axis=0)
    return np.concatenate(
        [
            np.column_stack(list(map(_mapped, node.levels.T, own.T, reference.T)))
            for node, own in zip(nodes, probes, strict=True)
        ]
    )


def _mapped(levels: Array, own: Array, reference: Array) -> Array:
    """`own` and `reference` are levels at the same times. A node that mostly does other work is left as it is."""
    alike = np.abs(own - reference) <= _UNEQUAL * np.nanmean(np.abs(reference))
    if alike.sum() <= 0.6 * np.sum(~np.isnan(own)):
        return levels
    own, reference = own[alike], reference[alike]
    # The median of slopes between pairs of times, as in Theil and Sen's line: some times are of unlike work even so.
    shifts = [len(own) * sixteenth // 16 + sixteenth for sixteenth in range(1, 9)]
    rises, wanted = (np.concatenate([each - np.roll(each, shift) for shift in shifts]) for each in (own, reference))
    is_clear = np.minimum(rises * np.sign(wanted), np.abs(wanted)) > 0.1 * np.abs(reference).mean()
    gain = np.median(wanted[is_clear] / rises[is_clear]) if is_clear.any() else 1.0
    gain = gain if abs(gain - 1) <= _UNEQUAL else 1.0
    return np.asarray(gain * levels + np.median(reference - gain * own))


def _nearly_equal(levels: Array, spreads: Array, weights: Array) -> Array:
    """A first grouping, in linear time: the longest segment that is left takes in all those at its level."""
    radius = 1.0
    while True:
        groups, left = np.zeros(len(levels), np.int64), np.argsort(-weights, kind="stable")
        for group in range(_MOST_GROUPS):
            is_far = np.any(np.abs(levels[left] - levels[left[0]]) > radius * spreads[left], axis=1)
            groups[left[~is_far]], left = group, left[is_far]
            if not len(left):
                return groups
        radius *= 1.5


class _Merger:
    """Merges groups of segments, the least separated first."""

    def __init__(self, groups: Array, levels: Array, spreads: Array, weights: Array, borders: Array) -> None:
        size, known = int(groups.max()) + 1, ~np.isnan(levels)
        self._scale = np.nan_to_num(spreads).mean(axis=0) + 1e-300
        terms = weights[:, None] * np.array([known, levels, levels**2 + spreads**2])
        #: By group and metric: the time, and the integrals of the level and of its square.
        self._moments = np.zeros((3, size, levels.shape[1]))
        for moment, term in zip(self._moments, np.nan_to_num(terms), strict=True):
            np.add.at(moment, groups, term)
        self._counts, self._borders = np.bincount(groups), np.zeros((size, size))
        np.add.at(self._borders, (groups[borders], groups[borders + 1]), 1)
        self._borders += self._borders.T
        self._kinds = np.arange(size)

    def merge_down_to(self, most: int) -> Array:
        """The kind of each group."""
        while len(alive := np.unique(self._kinds)) > 1:
            separations, costs = self._distances(alive)
            rarer = np.minimum.outer(self._counts[alive], self._counts[alive])
            separations[self._borders[np.ix_(alive, alive)] >= _BORDERING * rarer] = np.inf
            if separations.min() >= _SEPARATION and len(alive) <= most:
                break
            criterion = separations if separations.min() < _SEPARATION else costs
            self._merge(*alive[list(np.unravel_index(np.argmin(criterion), criterion.shape))])
        return self._kinds

    def _distances(self, alive: Array) -> tuple[Array, Array]:
        """For each pair: how far apart they are in their spreads, and the squared error that merging them adds."""
        time, total, squares = self._moments[:, alive]
        with np.errstate(all="ignore"):
            mean = total / time
            spread = np.sqrt(np.maximum(squares / time - mean**2, 0))
            apart = np.nan_to_num(np.abs(mean[:, None] - mean))
            separations = np.nan_to_num(apart / (spread[:, None] + spread)).max(axis=2)
            costs = np.nansum((apart / self._scale) ** 2 * time[:, None] * time / (time[:, None] + time), axis=2)
        np.fill_diagonal(separations, np.inf)
        np.fill_diagonal(costs, np.inf)
        return separations, costs

    def _merge(self, kept: int, gone: int) -> None:
        self._moments[:, kept] += self._moments[:, gone]
        self._counts[kept] += self._counts[gone]
        self._borders[kept] += self._borders[gone]
        self._borders[:, kept] += self._borders[:, gone]
        self._kinds[self._kinds == gone] = kept
