"""Effects with their intervals, from sums of products that add up over places.

The sums are kept twice: by block of time, and by comb of frequencies. All places share the blocks and the combs, so
leaving out one at a time allows for noise that is common to many nodes. Blocks also allow for noise that comes in
bursts, and combs for whatever autocorrelation the model has left.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import fft, special

from hpcperf.analysis.thermal_response import Model, Response, Sample, inverse
from hpcperf.model.shapes import Array

_MISSED, _FEWEST_DEGREES, _COMBS, _ROUNDING = 0.05, 10.0, 47, 1e-13
#: A driver whose p is below this, even for the best of all the responses that were tried, has found a real one.
_DECISIVE = 0.002


@dataclass(frozen=True)
class Sums:
    #: For each block and each comb: the products of the whitened drivers, the responses' sensitivities and the target.
    by_block: Array
    by_comb: Array
    #: Rows, less the terms that each sample has for itself.
    freedom: int

    @staticmethod
    def merge(parts: "list[Sums]") -> "Sums":
        by_block, by_comb = np.sum([one.by_block for one in parts], 0), np.sum([one.by_comb for one in parts], 0)
        return Sums(by_block, by_comb, sum(one.freedom for one in parts))


def sums_of(model: Model, sample: Sample, block: Array, blocks: int) -> Sums:
    """`block` is the block of each row of the sample, in order."""
    target = sample.target - sample.target[sample.rows].mean()
    columns = np.vstack([model.filtered(sample.centred), model.sensitivities(sample.centred), target])
    columns, rows = model.whitened(sample, columns)
    pieces = np.split(columns, np.searchsorted(block[rows], np.arange(1, blocks)), axis=1)
    cosines = fft.dct(columns, norm="ortho") if len(rows) else columns
    combs = np.pad(cosines, ((0, 0), (0, -len(rows) % _COMBS))).reshape(len(columns), -1, _COMBS).transpose(2, 0, 1)
    combs = np.ascontiguousarray(combs)
    freedom = max(len(rows) - len(model.unknown_start(1)), 0)
    return Sums(np.array([piece @ piece.T for piece in pieces]), combs @ combs.transpose(0, 2, 1), freedom)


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


def quantile(freedom: float, trials: int = 1) -> float:
    return float(-special.stdtrit(freedom, _MISSED / trials / 2))


class _Jackknife:
    """How the effects shift as each group is left out."""

    def __init__(self, groups: Array, effects: Array) -> None:
        self._groups, total = groups[groups[:, -1, -1] > 0], groups.sum(axis=0)
        scores = self._groups[:, :-1, -1] - self._groups[:, :-1, :-1] @ effects
        size = len(effects)
        self._inverses = np.array([inverse((total - one)[:-1, :-1]) for one in self._groups]).reshape(-1, size, size)
        self._shifts, self.count = np.einsum("gij,gj->gi", self._inverses, scores), len(self._groups)

    def error(self, weights: Array, of_white_noise: float) -> float:
        """With many drivers a plain jackknife is too wide. This one is scaled to be unbiased for white noise."""
        expected = np.sum(np.maximum(self._inverses @ weights @ weights - of_white_noise, 0))
        return float(np.sqrt(np.sum((self._shifts @ weights) ** 2) * of_white_noise / max(expected, of_white_noise)))

    def informative(self, influence: Array) -> float:
        """The number of equal groups that would tell as much about an effect as these unequal ones."""
        information = self._groups[:, :-1, :-1] @ influence @ influence
        return float(1 / np.sum((information / information.sum()) ** 2))


class Effects:
    def __init__(self, sums: Sums, model: Model) -> None:
        total = sums.by_block.sum(axis=0)
        self._gram, self._inverse = total[:-1, :-1], inverse(total[:-1, :-1])
        self.values = self._inverse @ total[:-1, -1]
        self.freedom = sums.freedom - len(self.values)
        self._least = _ROUNDING * total[-1, -1] / max(self.freedom, 1)
        #: Of the whitened noise. It is never less than the rounding error of these sums.
        self.variance = max((total[-1, -1] - self.values @ total[:-1, -1]) / max(self.freedom, 1), self._least)
        #: The share of the whitened target's variance that the drivers account for.
        self.explained = float(1 - self.variance * sums.freedom / total[-1, -1]) if total[-1, -1] > 0 else 0.0
        self._blocks, self._combs = _Jackknife(sums.by_block, self.values), _Jackknife(sums.by_comb, self.values)
        self._trials = np.ones(len(self.values), int)
        plain = np.array([self.of(driver).p for driver in range(len(model.owner))])
        for index, response in enumerate(model.responses):
            drivers = np.flatnonzero(model.owner == index)
            # The best of many responses makes chance look like an effect, unless some driver leaves no doubt of it.
            if response != Response() and not np.any(plain[drivers] * model.trials < _DECISIVE):
                self._trials[drivers] = model.trials

    def of(self, driver: int) -> Estimate:
        return self.combined(np.eye(len(self.values))[driver])

    def combined(self, weights: Array) -> Estimate:
        """A weighted sum of effects. Of the two jackknives' intervals, the wider counts."""
        weights = np.append(weights, np.zeros(len(self.values) - len(weights)))
        value, influence = float(weights @ self.values), self._inverse @ weights
        plain = float(weights @ influence)  # the variance, were the noise white and of variance 1
        if self.freedom < 1 or not plain * self._least > 0:
            return UNKNOWN
        scale = np.sqrt(np.maximum(np.diagonal(self._gram), 1e-200))
        if np.linalg.norm((self._gram @ influence - weights) / scale) > 0.01 * np.linalg.norm(weights / scale):
            return UNKNOWN  # the data cannot tell these drivers from others
        errors = [
            (self._blocks.error(weights, plain), max(self._blocks.count - 1, 1)),
            (self._combs.error(weights, plain), max(self._combs.informative(influence) - 1, _FEWEST_DEGREES)),
            (np.sqrt(plain * self._least), self.freedom),
        ]
        trials = int(self._trials[weights != 0].max())
        margin = max(error * quantile(freedom, trials) for error, freedom in errors)
        p = max(2 * special.stdtr(freedom, -abs(value) / error) for error, freedom in errors if error > 0)
        return Estimate(value, float(margin), min(float(p) * trials, 1.0))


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
