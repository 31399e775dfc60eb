"""Effects with their intervals, from sums of products that add up over places.

The sums are kept by block of time, and all places share the blocks. Leaving out one block at a time then allows for
noise that is uneven, still a little correlated, or common to many nodes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from hpcperf.analysis.thermal_response import Model, Sample, inverse
from hpcperf.model.shapes import Array

_CONFIDENCE, _FEWEST_DEGREES = 0.95, 3.0


@dataclass(frozen=True)
class Sums:
    #: By block: the products of the whitened drivers, the responses' sensitivities and, last, the target.
    products: Array
    #: Rows, less the terms that each sample has for itself.
    freedom: int

    @staticmethod
    def merge(parts: "list[Sums]") -> "Sums":
        return Sums(np.sum([part.products for part in parts], axis=0), sum(part.freedom for part in parts))


def sums_of(model: Model, sample: Sample, block: Array, blocks: int) -> Sums:
    """`block` is the block of each row of the sample, in order."""
    target = sample.target - sample.target[sample.rows].mean()
    columns = np.vstack([model.filtered(sample.centred), model.sensitivities(sample.centred), target])
    columns, rows = model.whitened(sample, columns)
    pieces = np.split(columns, np.searchsorted(block[rows], np.arange(1, blocks)), axis=1)
    return Sums(np.array([piece @ piece.T for piece in pieces]), max(len(rows) - len(model.unknown_start(1)), 0))


class Estimate(NamedTuple):
    value: float
    #: Half the width of the 95 % interval.
    margin: float
    p: float

    @property
    def low(self) -> float:
        return self.value - self.margin

    @property
    def high(self) -> float:
        return self.value + self.margin


UNKNOWN = Estimate(np.nan, np.nan, np.nan)


def quantile(freedom: float) -> float:
    return float(special.stdtrit(freedom, (1 + _CONFIDENCE) / 2))


class Effects:
    def __init__(self, sums: Sums) -> None:
        self._blocks = sums.products[sums.products[:, -1, -1] > 0]
        total = sums.products.sum(axis=0)
        self._gram, self._inverse = total[:-1, :-1], inverse(total[:-1, :-1])
        self.values = self._inverse @ total[:-1, -1]
        self.freedom = sums.freedom - len(self.values)
        left = max(total[-1, -1] - self.values @ total[:-1, -1], 1e-14 * total[-1, -1])
        self.variance = left / max(self.freedom, 1)
        scores = self._blocks[:, :-1, -1] - self._blocks[:, :-1, :-1] @ self.values
        rests = (inverse((total - block)[:-1, :-1]) for block in self._blocks)
        self._shifts = np.array([rest @ score for rest, score in zip(rests, scores, strict=True)])

    def of(self, driver: int) -> Estimate:
        return self.combined(np.eye(len(self.values))[driver])

    def combined(self, weights: Array) -> Estimate:
        """A weighted sum of effects. Of the model's interval and the jackknife's, the wider counts."""
        weights = np.append(weights, np.zeros(len(self.values) - len(weights)))
        value, influence = float(weights @ self.values), self._inverse @ weights
        information = self._blocks[:, :-1, :-1] @ influence @ influence
        scale = np.sqrt(np.maximum(np.diagonal(self._gram), np.finfo(float).tiny))
        unseen = np.linalg.norm((self._gram @ influence - weights) / scale) / np.linalg.norm(weights / scale)
        if self.freedom < 1 or not information.sum() > 0 or unseen > 0.01:
            return UNKNOWN
        count, shifts = len(self._blocks), self._shifts @ weights
        informative = information.sum() ** 2 / np.sum(information**2)
        errors = [
            (np.sqrt(self.variance * information.sum()), self.freedom),
            (np.sqrt(np.sum(shifts**2) * (count - 1) / count), max(informative - 1, _FEWEST_DEGREES)),
        ]
        margin = max(error * quantile(freedom) for error, freedom in errors)
        p = max(2 * special.stdtr(freedom, -abs(value) / error) for error, freedom in errors if error > 0)
        return Estimate(value, float(margin), float(p))


def independent_columns(gram: Array, order: list[int], tolerance: float) -> tuple[list[int], dict[int, list[int]]]:
    """Take columns in order, but for those that earlier ones determine. Gives those too, with what determines each."""
    scale = np.sqrt(np.diagonal(gram))
    kept: list[int] = []
    determined = {}
    for column in order:
        weights = inverse(gram[np.ix_(kept, kept)]) @ gram[kept, column] if kept else np.zeros(0)
        if gram[column, column] - weights @ gram[kept, column] > tolerance * gram[column, column]:
            kept.append(column)
        else:
            parts = np.abs(weights) * scale[kept] / scale[column]
            determined[column] = [other for other, part in zip(kept, parts, strict=True) if part > 0.01]
    return kept, determined
