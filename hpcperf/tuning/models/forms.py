"""Models with a formula: least-squares trends and physical forms. All are of the logarithm of an amount."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from hpcperf.model.shapes import Array
from hpcperf.tuning.models.axes import Points

#: A physical form multiplies the terms of at most this many knobs, and of fewer where that would give too many.
_DEEPEST_PRODUCT, _MOST_TERMS = 3, 200


class Estimate(NamedTuple):
    mean: Array
    #: How uncertain each is beside the others. Cross-validation gives it its scale.
    spread: Array


class Fit(ABC):
    @abstractmethod
    def predict(self, points: Points) -> Estimate: ...

    def mean(self, points: Points) -> Array:
        return self.predict(points).mean


class Model(ABC):
    name: str

    @abstractmethod
    def fit(self, points: Points, values: Array) -> Fit: ...

    @abstractmethod
    def size(self, points: Points) -> int:
        """The fewest measurements that it can be fitted to."""

    def held_out(self, points: Points, values: Array, folds: list[Array]) -> Iterator[Estimate]:
        """For each fold, what a fit to the other rows says of it."""
        for fold in folds:
            others = np.delete(np.arange(len(values)), fold)
            yield self.fit(points.take(others), values[others]).predict(points.take(fold))


@dataclass(frozen=True)
class Trend(Model):
    name: str
    degree: int
    is_logarithmic: bool = True

    def design(self, points: Points) -> Array:
        axes = (points.logarithmic if self.is_logarithmic else points.even) - 0.5
        columns = [np.ones((len(axes), 1)), points.indicators, axes]
        if self.degree == 2:
            pairs = itertools.combinations_with_replacement(range(axes.shape[1]), 2)
            columns += [axes[:, [first]] * axes[:, [second]] for first, second in pairs]
            columns += [points.indicators * axes[:, [column]] for column in range(axes.shape[1])]
        return np.hstack(columns)

    def size(self, points: Points) -> int:
        return int(np.linalg.matrix_rank(self.design(points)))

    def fit(self, points: Points, values: Array) -> "_TrendFit":
        design = self.design(points)
        # The small ridge settles what the rows leave open, and shows as a wide interval there.
        inverse = np.linalg.inv(design.T @ design + 1e-7 * np.eye(design.shape[1]))
        level = float(values.mean())
        return _TrendFit(self, level, inverse @ design.T @ (values - level), inverse)


@dataclass(frozen=True, eq=False)
class _TrendFit(Fit):
    model: Trend
    level: float
    coefficients: Array
    inverse: Array

    def predict(self, points: Points) -> Estimate:
        design = self.model.design(points)
        leverage = np.clip(np.sum(design @ self.inverse * design, axis=1), 0, 100)
        return Estimate(self.level + design @ self.coefficients, np.sqrt(1 + leverage))


POWER_LAW = Trend("power law", 1)
TRENDS = (POWER_LAW, Trend("exponential trend", 1, False), Trend("quadratic trend in logarithms", 2))


@cache
def _powers(knobs: int, exponents: tuple[int, ...]) -> Array:
    """By term and knob."""
    terms = [np.zeros(knobs)]
    for depth in range(1, min(knobs, _DEEPEST_PRODUCT) + 1):
        if depth > 1 and len(terms) + math.comb(knobs, depth) * len(exponents) ** depth > _MOST_TERMS:
            break
        for chosen in itertools.combinations(np.eye(knobs), depth):
            terms += [np.dot(powers, chosen) for powers in itertools.product(exponents, repeat=depth)]
    return np.array(terms)


@dataclass(frozen=True)
class Physical(Model):
    """A constant plus the given powers of each knob and their products, none with a negative weight.

    A categorical knob multiplies the whole.
    """

    name: str
    exponents: tuple[int, ...]

    def design(self, points: Points) -> Array:
        return np.asarray(np.exp(np.log(points.ratios) @ _powers(points.ratios.shape[1], self.exponents).T))

    def size(self, points: Points) -> int:
        return POWER_LAW.size(points) + (len(self.exponents) - 1) * int(points.ratios.shape[1])

    def fit(self, points: Points, values: Array) -> "_PhysicalFit":
        design, kinds = self.design(points), points.indicators
        factors = POWER_LAW.fit(points, values).coefficients[1 : 1 + kinds.shape[1]] if kinds.size else np.zeros(0)
        for _ in range(4 if kinds.size else 1):
            # Each row is divided by its value, so that it is the relative errors that are made small.
            relative = design / np.exp(values - kinds @ factors)[:, None]
            lengths = np.maximum(np.linalg.norm(relative, axis=0), 1e-300)
            weights = nnls(relative / lengths, np.ones(len(values)), maxiter=50 * len(lengths))[0] / lengths
            if kinds.size:
                factors = np.linalg.lstsq(kinds, values - _logarithm(design @ weights))[0]
        return _PhysicalFit(self, weights, factors, points, values)


@dataclass(frozen=True, eq=False)
class _PhysicalFit(Fit):
    model: Physical
    weights: Array
    factors: Array
    measured: Points
    values: Array

    def predict(self, points: Points) -> Estimate:
        return Estimate(self.mean(points), POWER_LAW.fit(self.measured, self.values).predict(points).spread)

    def mean(self, points: Points) -> Array:
        return np.asarray(_logarithm(self.model.design(points) @ self.weights) + points.indicators @ self.factors)


def _logarithm(amounts: Array) -> Array:
    """A form whose only term starts at a knee is 0 below it."""
    return np.log(np.maximum(amounts, 1e-30))


#: Amdahl's law over cores has the form that a frequency-sensitive and an insensitive part have over a clock.
FORMS = {
    "time": (Physical("a fixed and a scaling part", (-1,)), Physical("fixed, scaling and overhead parts", (-1, 1))),
    "power": (Physical("static and linear dynamic power", (1,)), Physical("static and cubic dynamic power", (1, 3))),
}
