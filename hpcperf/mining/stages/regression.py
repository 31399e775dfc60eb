"""A stage's duration as a linear function of its features, undisturbed by the executions that were slow."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from hpcperf.model.shapes import Array
from hpcperf.model.statistics import MAD_TO_SIGMA

_HUBER, _OUTLYING, _ROUNDS, _SETTLED = 1.345, 4.5, 30, 0.05
#: No execution is taken to be more precise than this share of the median one.
_LEAST_SPREAD = 0.25


@dataclass
class Fit:
    """Coefficients begin with the intercept."""

    coefficients: Array
    errors: Array
    freedom: int
    r2: float
    #: By execution: the fitted duration, and the standard deviation around it.
    expected: Array
    spread: Array

    @property
    def p(self) -> Array:
        return np.asarray(2 * special.stdtr(self.freedom, -np.abs(self.coefficients) / self.errors))

    @property
    def margins(self) -> Array:
        """Half the width of each 95 % interval."""
        return np.asarray(special.stdtrit(self.freedom, 0.975) * self.errors)


def _solve(design: Array, target: Array, weights: Array) -> Array:
    weighted = design.T * weights
    return np.asarray(np.linalg.pinv(weighted @ design) @ (weighted @ target))


def _spread(residuals: Array, expected: Array, least: float) -> Array:
    """Longer executions mostly vary more, so the standard deviation is a line in the expected duration."""
    sizes = np.abs(residuals)
    typical = max(float(np.median(sizes)), least)
    design = np.column_stack([np.ones(len(sizes)), (expected - expected.mean()) / (expected.std() + least)])
    shape = design @ _solve(design, np.minimum(sizes, 6 * typical), np.ones(len(sizes)))
    shape = np.maximum(shape, _LEAST_SPREAD * typical)
    return np.asarray(np.maximum(MAD_TO_SIGMA * np.median(sizes / shape) * shape, least))


def fit_stage(features: Array, durations: Array, resolution: float) -> Fit:
    """Huber's regression finds the outliers. The rest get weighted least squares, with HC3 errors."""
    centres, scales = features.mean(axis=0), features.std(axis=0)
    design = np.column_stack([np.ones(len(durations)), (features - centres) / scales])
    least = max(resolution / np.sqrt(6), 1e-9 * durations.mean(), 1e-12)  # from two rounded stamps
    weights, expected = np.ones(len(durations)), np.zeros(len(durations))
    for _ in range(_ROUNDS):
        earlier, expected = expected, design @ _solve(design, durations, weights)
        spread = _spread(durations - expected, expected, least)
        scores = np.abs(durations - expected) / spread
        weights = _HUBER / np.maximum(scores, _HUBER) * (spread.min() / spread) ** 2
        if np.all(np.abs(expected - earlier) < _SETTLED * spread):
            break
    kept = scores <= max(_OUTLYING, np.sort(scores)[min(design.shape[1] + 2, len(scores) - 1)])
    rows, target = design[kept] / spread[kept, None], durations[kept] / spread[kept]
    inverse = np.linalg.pinv(rows.T @ rows)
    solution = inverse @ (rows.T @ target)
    leverages = np.minimum(np.einsum("ij,jk,ik->i", rows, inverse, rows), 0.999)
    misses = np.maximum(np.abs(target - rows @ solution), 1e-9) / (1 - leverages)
    covariance = inverse @ (rows.T * misses**2) @ rows @ inverse
    unscale = np.diag(np.append(1, 1 / scales))
    unscale[0, 1:] = -centres / scales
    expected = design @ solution
    total = np.sum((durations[kept] - durations[kept].mean()) ** 2)
    r2 = max(1 - np.sum((durations - expected)[kept] ** 2) / total, 0.0) if total else np.nan
    errors = np.sqrt(np.diag(unscale @ covariance @ unscale.T))
    return Fit(unscale @ solution, errors, max(int(kept.sum()) - design.shape[1], 1), r2, expected, spread)


def independent_columns(features: Array) -> list[int]:
    """The columns that vary, and are no linear function of those before them."""
    chosen: list[int] = []
    for column in range(features.shape[1]):
        values = features[:, [*chosen, column]]
        if np.ptp(values[:, -1]) > 1e-9 * np.abs(values[:, -1]).max():
            correlations = np.atleast_2d(np.corrcoef(values, rowvar=False))
            chosen += [column] if np.linalg.eigvalsh(correlations)[0] > 1e-6 else []
    return chosen
