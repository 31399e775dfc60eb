"""A Gaussian process over what a formula leaves unexplained."""

import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from hpcperf.model.shapes import Array
from hpcperf.tuning.models.axes import Points
from hpcperf.tuning.models.forms import Estimate, Fit, Model

#: The kernel's lengths and variances are found from at most this many rows.
_TUNING_ROWS = 250
#: The standard deviation of the prior on each one's logarithm. With a handful of rows, the likelihood alone is flat.
_PRIOR = 2.0
#: No measurement of time or power repeats better than this.
_LEAST_SCALE = 1e-4
_BATCH = 4096
#: Workloads are fitted on threads, and the filters of warnings are the whole process's.
_FILTERS = threading.Lock()


@dataclass(frozen=True, eq=False)
class Process(Model):
    name: str
    base: Model
    is_logarithmic: bool
    kernel: Any
    #: The size of what the base leaves, which is the kernel's unit.
    scale: float

    @classmethod
    def tuned(cls, base: Model, is_logarithmic: bool, points: Points, values: Array) -> "Process":
        residuals = values - base.fit(points, values).predict(points).mean
        scale, inputs = max(float(residuals.std()), _LEAST_SCALE), _inputs(points, is_logarithmic)
        shape = Matern(np.full(inputs.shape[1], 0.7), (0.03, 30), nu=1.5)
        kernel = ConstantKernel(2.0, (1e-2, 1e3)) * shape + WhiteKernel(0.03, (1e-5, 10))
        rows = np.sort(np.random.default_rng(0).permutation(len(values))[:_TUNING_ROWS])
        with _FILTERS, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # a bound is reached
            found = GaussianProcessRegressor(kernel, optimizer=_most_probable).fit(
                inputs[rows], residuals[rows] / scale
            )
        return cls(f"Gaussian process around {base.name}", base, is_logarithmic, found.kernel_, scale)

    def size(self, points: Points) -> int:
        return self.base.size(points) + 1

    def fit(self, points: Points, values: Array) -> Fit:
        base = self.base.fit(points, values)
        residuals = (values - base.predict(points).mean) / self.scale
        process = GaussianProcessRegressor(self.kernel, optimizer=None)
        return _ProcessFit(self, base, process.fit(_inputs(points, self.is_logarithmic), residuals))

    def held_out(self, points: Points, values: Array, folds: list[Array]) -> Iterator[Estimate]:
        """One inverse of the whole kernel gives every fold's conditional mean and variance."""
        covariance = self.kernel(_inputs(points, self.is_logarithmic))
        precision = cho_solve(cho_factor(covariance), np.eye(len(values)))
        for fold in folds:
            others = np.delete(np.arange(len(values)), fold)
            residuals = values - self.base.fit(points.take(others), values[others]).predict(points).mean
            conditional = np.linalg.inv(precision[np.ix_(fold, fold)])
            errors = conditional @ (precision[fold] @ residuals)
            yield Estimate(values[fold] - errors, self.scale * np.sqrt(np.diag(conditional)))


@dataclass(frozen=True, eq=False)
class _ProcessFit(Fit):
    model: Process
    base: Fit
    process: Any

    def predict(self, points: Points) -> Estimate:
        inputs = _inputs(points, self.model.is_logarithmic)
        batches = np.array_split(inputs, len(inputs) // _BATCH + 1)
        mean, spread = np.hstack([self.process.predict(batch, return_std=True) for batch in batches])
        return Estimate(self.base.predict(points).mean + self.model.scale * mean, self.model.scale * spread)

    def mean(self, points: Points) -> Array:
        batches = np.array_split(_inputs(points, self.model.is_logarithmic), len(points.even) // _BATCH + 1)
        rest = np.hstack([self.process.predict(batch) for batch in batches])
        return np.asarray(self.base.mean(points) + self.model.scale * rest)


def _inputs(points: Points, is_logarithmic: bool) -> Array:
    return np.hstack([points.logarithmic if is_logarithmic else points.even, points.indicators])


def _most_probable(objective: Callable[..., Any], initial_theta: Array, bounds: Array) -> tuple[Array, float]:
    def with_prior(theta: Array) -> tuple[float, Array]:
        value, gradient = objective(theta)
        distance = (theta - initial_theta) / _PRIOR
        return value + 0.5 * distance @ distance, gradient + distance / _PRIOR

    found = minimize(with_prior, initial_theta, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6)
    return found.x, found.fun
