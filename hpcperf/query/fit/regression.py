"""The numbers of a fit: watts = a stretch's base + the sum of each term's draw times its occupancy.

Everything here follows from sums of products, so its cost does not grow with the readings or the states.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from hpcperf.model.shapes import Array

#: A mix of terms whose occupancy varies by less than this is constant.
_STILL = 1e-9
#: No meter is taken to be more exact than this fraction of its mean, which keeps the equations well conditioned.
_LEAST_NOISE = 1e-4
#: How far draws may differ before the readings are seen, in units of the meter's watts for each location: all
#: together, from phase to phase, and from region to region within a phase.
_LEVEL, _PHASE, _REGION = 2.0, 2.0, 1.0
#: How far the base may be from what the meter reads around the run, as a fraction of its mean in the run.
_IDLE = 0.03
#: A term is not told from others if the readings leave this much of that variance.
_UNDETERMINED = 0.05
#: The correlation at which such a term is named with another such, and with one that is better known.
_RELATED, _ENTANGLED = 0.25, 0.8


class Evidence:
    """The readings of some stretches, each about its own means. `moments` is as `observations.moments` gives it."""

    def __init__(self, moments: Array) -> None:
        self.counts = moments[:, 0, 0]
        means = moments[:, 0, 1:] / np.maximum(self.counts, 1)[:, None]
        #: By stretch: the mean occupancy of each term, and the mean watts.
        self.occupancy, self.watts = means[:, :-1], means[:, -1]
        scatter = np.sum(moments[:, 1:, 1:] - self.counts[:, None, None] * means[:, :, None] * means[:, None], axis=0)
        self.readings = round(self.counts.sum())
        self.variation = max(float(scatter[-1, -1]), 0.0)
        spreads, mixes = np.linalg.eigh(scatter[:-1, :-1])
        varies = spreads > _STILL * self.readings
        #: The mixes of terms that vary, each scaled by its spread; and the watts along each.
        self.design = np.sqrt(spreads[varies])[:, None] * mixes[:, varies].T
        self.response = mixes[:, varies].T @ scatter[:-1, -1] / np.sqrt(spreads[varies])
        self.rank = len(self.response)
        self.misfit = max(self.variation - float(self.response @ self.response), 0.0)
        self.freedom = self.readings - int(np.count_nonzero(self.counts)) - self.rank

    @cached_property
    def mean_watts(self) -> float:
        return float(self.counts @ self.watts) / max(self.readings, 1)

    @cached_property
    def mean_occupancy(self) -> Array:
        return np.asarray(self.counts @ self.occupancy / max(self.readings, 1))

    @property
    def spread(self) -> float:
        """The standard deviation of the watts."""
        return float(np.sqrt(self.variation / max(self.readings, 1)))

    @property
    def noise(self) -> float:
        """The variance of what the terms leave unexplained."""
        return max(self.misfit / max(self.freedom, 1), (_LEAST_NOISE * self.mean_watts) ** 2)

    @property
    def explained(self) -> float:
        """Adjusted R squared, against a constant for each stretch."""
        if not self.variation or self.freedom < 1:
            return 0.0
        return max(1 - self.misfit / self.freedom / (self.variation / (self.freedom + self.rank)), 0.0)

    @property
    def chance(self) -> float:
        """How often terms that had nothing to do with the meter would explain this much."""
        return f_test(self.variation - self.misfit, self.rank, self.noise, self.freedom)


def f_test(gain: float, spent: int, noise: float, freedom: int) -> float:
    from scipy.special import fdtrc

    return float(fdtrc(spent, freedom, max(gain, 0.0) / spent / noise)) if min(spent, freedom, noise) > 0 else 1.0


class Estimate(NamedTuple):
    draws: Array
    #: The base of each stretch, and the occupancy that it was worked out at.
    bases: Array
    occupancy: Array
    #: Square roots of the draws' covariance, after the readings and before them.
    root: Array
    prior_root: Array


def estimate(evidence: Evidence, phases: Array, idle: float = np.nan) -> Estimate:
    """Non-negative least squares, with a weak prior that settles what the readings do not.

    The prior gives terms that cannot be told apart the same draw, which divides their energy by time. It puts the base
    near `idle`, unless the run itself shows it to be lower.
    """
    from scipy.linalg import solve_triangular

    size, deviation = len(phases), np.sqrt(evidence.noise)
    watts = max(evidence.mean_watts, 2 * evidence.spread) / max(float(evidence.mean_occupancy.sum()), 1.0)
    prior = _LEVEL**2 + _PHASE**2 * (phases[:, None] == phases) + _REGION**2 * np.eye(size)
    prior_root = watts * np.linalg.cholesky(prior)
    equations = np.vstack([evidence.design / deviation, np.linalg.inv(prior_root)])
    targets = np.append(evidence.response / deviation, np.zeros(size))
    draws = _non_negative(evidence, equations, targets)
    if idle < evidence.mean_watts - evidence.mean_occupancy @ draws + (doubt := _IDLE * evidence.mean_watts):
        equations = np.vstack([equations, evidence.mean_occupancy / doubt])
        draws = _non_negative(evidence, equations, np.append(targets, (evidence.mean_watts - idle) / doubt))
    is_read = evidence.counts > 0
    occupancy = np.where(is_read[:, None], evidence.occupancy, evidence.mean_occupancy)
    bases = np.where(is_read, evidence.watts, evidence.mean_watts) - occupancy @ draws
    root = solve_triangular(np.linalg.qr(equations, mode="r"), np.eye(size))
    return Estimate(draws, bases, occupancy, root, prior_root)


def _non_negative(evidence: Evidence, equations: Array, targets: Array) -> Array:
    """One more unknown, the mean base, and one more equation keep that too from falling below zero."""
    from scipy.optimize import nnls

    weight = np.sqrt(evidence.readings / evidence.noise)
    with_base = np.vstack([np.pad(equations, ((0, 0), (0, 1))), weight * np.append(evidence.mean_occupancy, 1)])
    solution, _ = nnls(with_base, np.append(targets, weight * evidence.mean_watts), maxiter=100 * with_base.shape[1])
    return np.asarray(solution[:-1])


def robust_root(evidence: Evidence, found: Estimate, scores: Array) -> Array:
    """Widen the covariance wherever batches of readings disagree more than independent noise would make them.

    `scores` holds each batch's sum of occupancy times residual. This is a sandwich estimate that never narrows.
    """
    whitened = scores @ found.root / evidence.noise
    ratios, directions = np.linalg.eigh(whitened.T @ whitened * evidence.readings / evidence.freedom)
    return np.asarray(found.root @ directions * np.sqrt(np.maximum(ratios, 1.0)))


def confused_terms(found: Estimate, seconds: Array) -> list[list[int]]:
    """Groups of terms whose power the readings do not settle, given each term's time.

    A term alone is one that they hardly ever saw.
    """
    from scipy.sparse.csgraph import connected_components

    present = np.flatnonzero(seconds)
    if len(present) < 2:
        return []
    contrasts = (np.eye(len(seconds)) - seconds / seconds.sum())[present]  # only differences from the mean matter
    after, before = contrasts @ found.root, contrasts @ found.prior_root
    variances = np.sum(after**2, axis=1)
    is_open = variances > _UNDETERMINED * np.sum(before**2, axis=1)
    correlations = np.abs(after @ after.T) / np.sqrt(np.outer(variances, variances))
    is_linked = is_open[:, None] & (correlations > np.where(is_open, _RELATED, _ENTANGLED))
    groups = connected_components(is_linked, directed=False)[1]
    return [present[groups == group].tolist() for group in np.unique(groups[is_open])]
