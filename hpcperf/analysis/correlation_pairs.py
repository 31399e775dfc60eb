"""The target against each driver alone: Pearson, Spearman, the lag curve, and a test that allows for slow series."""

from dataclasses import dataclass, fields
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import fft, optimize, special

from hpcperf.analysis.drivers_frames import Frame, Stretch, batches_of, filled, read_frames, varies
from hpcperf.model.shapes import Array
from hpcperf.parallel import map_reduce

_FREQUENCIES, _MOST_LAGS, _ROWS_PER_LAG = 1024, 1500, 8
#: The places of a sum in the moments' first axis.
_COUNT, _MEAN_X, _MEAN_Y, _XX, _YY, _XY = range(6)


def moments_of(drivers: Array, target: Array, paired: Array) -> Array:
    """For each driver: the count, the two means, and the three sums of products about them."""
    count = paired.sum(axis=1)
    x, y = np.where(paired, drivers, 0), np.where(paired, target, 0)
    mean_x, mean_y = (values.sum(axis=1) / np.maximum(count, 1) for values in (x, y))
    x, y = (x - mean_x[:, None]) * paired, (y - mean_y[:, None]) * paired
    products = [np.einsum("ij,ij->i", *pair) for pair in ((x, x), (y, y), (x, y))]
    return np.array([count, mean_x, mean_y, *products])


def pooled(groups: Array, within: bool = False) -> Array:
    """Merge the moments of groups, which are along the first axis. `within` leaves out how their levels differ."""
    count, total = groups[:, _COUNT], groups.sum(axis=0)
    means = (groups[:, _MEAN_X : _MEAN_Y + 1] * count[:, None]).sum(axis=0) / np.maximum(total[_COUNT], 1)
    total[_MEAN_X : _MEAN_Y + 1] = means
    if not within:
        x, y = groups[:, _MEAN_X] - means[0], groups[:, _MEAN_Y] - means[1]
        total[_XX:] += [np.sum(count * product, axis=0) for product in (x * x, y * y, x * y)]
    return np.asarray(total)


def counts(moments: Array) -> Array:
    return np.asarray(moments[..., _COUNT, :])


def spreads(moments: Array) -> tuple[Array, Array]:
    """The standard deviations of each driver and of the target. Rounding errors count as none."""
    count = np.maximum(counts(moments), 1)
    x, y = (np.sqrt(moments[..., square, :] / count) for square in (_XX, _YY))
    return (
        np.where(x > 1e-12 * np.abs(moments[..., _MEAN_X, :]), x, 0),
        np.where(y > 1e-12 * np.abs(moments[..., _MEAN_Y, :]), y, 0),
    )


def means(moments: Array) -> Array:
    return np.asarray(moments[..., _MEAN_X, :])


def target_means(moments: Array) -> Array:
    return np.asarray(moments[..., _MEAN_Y, :])


def pearson(moments: Array) -> Array:
    x, y = spreads(moments)
    scale = np.where(x * y > 0, x * y * counts(moments), np.nan)
    return np.asarray(np.clip(moments[..., _XY, :] / scale, -1, 1))


@dataclass(frozen=True)
class Ranker:
    """Ranks among a sample of each variable, the target first. They are exact where the sample is all there is."""

    values: list[Array]
    ranks: list[Array]

    @classmethod
    def of(cls, frames: list[Frame], most: int | None) -> "Ranker":
        target = np.concatenate([frame.target for frame in frames])
        known = ~np.isnan(target)
        ranker = cls([], [])
        for row in (target, *np.hstack([frame.drivers for frame in frames])):
            values, repeats = np.unique(row[known & ~np.isnan(row)], return_counts=True)
            ranks = np.cumsum(repeats) - repeats / 2
            if most and len(values) > most:
                kept = np.unique(np.searchsorted(ranks, np.linspace(ranks[0], ranks[-1], most)))
                values, ranks = values[kept], ranks[kept]
            ranker.values.append(values)
            ranker.ranks.append(ranks)
        return ranker

    def __call__(self, variable: int, values: Array) -> Array:
        if not len(self.values[variable]):
            return np.zeros(len(values))
        return np.asarray(np.interp(values, self.values[variable], self.ranks[variable]))


@dataclass(frozen=True)
class Pairs:
    """All but `stretches` are sums over stretches. The last axis is the driver's."""

    #: The moments of each stretch, in order.
    stretches: Array
    #: The moments of ranks, pooled; and of each part of the time, about each stretch's level.
    ranked: Array
    parts: Array
    #: Products at each lag, and at each frequency.
    lagged: Array
    spectrum: Array
    #: The two sums of squares that go with those.
    squares: Array
    #: The drivers' products with each other, about each stretch's level, in the rows that a fit would use.
    gram: Array
    target_rows: Array

    @staticmethod
    def merge(found: "list[Pairs]") -> "Pairs":
        merged = {one.name: np.sum([getattr(part, one.name) for part in found], axis=0) for one in fields(Pairs)[3:]}
        ranked, parts = (np.array([getattr(part, name) for part in found]) for name in ("ranked", "parts"))
        by_part = np.array([pooled(parts[:, index], within=True) for index in range(parts.shape[1])])
        return Pairs(np.concatenate([part.stretches for part in found]), pooled(ranked), by_part, **merged)

    def lag_curves(self) -> tuple[Array, Array]:
        """Lags in steps, positive where the driver comes first; and the correlation at each."""
        reach, scale = len(self.lagged) // 2, np.sqrt(self.squares[0] * self.squares[1])
        return np.arange(-reach, reach + 1), self.lagged / np.where(scale > 0, scale, np.nan)


def _describe(frame: Frame, ranker: Ranker, cuts: Array, reach: int, needed: float) -> Pairs:
    paired, count, length = frame.paired, len(frame.drivers), len(frame.target)
    ranks = np.array([ranker(index + 1, row) for index, row in enumerate(frame.drivers)])
    edges = np.r_[0, np.searchsorted(frame.stretch.times, cuts), length]
    parts = np.array(
        [
            moments_of(frame.drivers[:, low:high], frame.target[low:high], paired[:, low:high])
            for low, high in pairwise(edges)
        ]
    )
    # Bridged holes keep a slow series slow, as the test assumes. The lag curve does not count them.
    series = np.array([filled(row) for row in (frame.target, *np.where(paired, frame.drivers, np.nan))])
    series = (series - series.mean(axis=1, keepdims=True)) * varies(series)[:, None]
    cosines = fft.dct(series, norm="ortho")
    products = np.pad(cosines[1:] * cosines[0], ((0, 0), (0, -length % _FREQUENCIES)))
    size = fft.next_fast_len(max(length, reach + 1) + reach, real=True)
    series *= np.vstack([~np.isnan(frame.target), paired])
    waves = fft.rfft(series, size)
    lagged = fft.irfft(waves[1:].conj() * waves[0], size)[:, np.arange(-reach, reach + 1)]
    sample = frame.sample(list(range(count)), needed)
    centred = sample.centred[:, sample.rows] if sample else np.zeros((count, 0))
    return Pairs(
        pooled(parts)[None],
        moments_of(ranks, ranker(0, frame.target), paired),
        parts,
        lagged.T,
        products.reshape(count, -1, _FREQUENCIES).sum(axis=1).T,
        np.array([np.sum(series[1:] ** 2, axis=1), paired @ series[0] ** 2]),
        centred @ centred.T,
        np.array([np.sum(~np.isnan(frame.target)), centred.shape[1]]),
    )


def _describe_all(stretches: list[Stretch], ranker: Ranker, cuts: Array, reach: int, needed: float) -> Pairs:
    return Pairs.merge([_describe(frame, ranker, cuts, reach, needed) for frame in read_frames(stretches)])


def describe(stretches: list[Stretch], ranker: Ranker, cuts: Array, needed: float) -> Pairs:
    """`cuts` part the time, for a check of the sign. `needed` is as for `Frame.sample`."""
    reach = min(max(stretch.length for stretch in stretches) // _ROWS_PER_LAG, _MOST_LAGS)
    tasks = [partial(_describe_all, batch, ranker, cuts, reach, needed) for batch in batches_of(stretches)]
    return map_reduce("pairs", tasks, Pairs.merge)


def sign_flip_p(terms: Array) -> float:
    """The chance that terms with random signs add up to as much, by Lugannani and Rice's saddlepoint formula.

    The cosine coefficients of a stationary series are nearly independent, and those of a random walk exactly so.
    If two series are unrelated, each product of their coefficients is thus as likely to have the other sign.
    """
    terms = terms[terms != 0]
    if not len(terms):
        return np.nan
    terms = terms / np.sqrt(np.sum(terms**2))
    total, sizes = abs(terms.sum()), np.abs(terms)
    if total < 0.1:
        return float(2 * special.ndtr(-total))
    least = max(2.0 ** (1 - len(terms)), np.finfo(float).tiny)
    if total > sizes.sum() - sizes.min():
        return float(least)

    def shortfall(log_tilt: float) -> float:
        return float(sizes @ np.tanh(np.exp(log_tilt) * sizes) - total)

    if shortfall(60) <= 0:
        return float(least)
    tilt = np.exp(optimize.brentq(shortfall, -5, 60))
    cumulant = np.sum(np.logaddexp(tilt * sizes, -tilt * sizes) - np.log(2))
    root = np.sqrt(2 * (tilt * total - cumulant))
    curvature = tilt * np.sqrt(np.sum(sizes**2 * (1 - np.tanh(tilt * sizes) ** 2)))
    deviate = root + np.log(max(curvature, 1e-300) / root) / root
    # Where one term outweighs the rest, the formula fails, and Chernoff's bound does not.
    return float(np.clip(min(2 * special.ndtr(-deviate), 2 * np.exp(-(root**2) / 2)), least, 1))
