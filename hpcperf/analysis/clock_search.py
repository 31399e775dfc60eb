"""A first, rough score for every offset at once, by Fourier transforms, and the peaks of that score."""

from typing import NamedTuple

import numpy as np

from hpcperf.analysis.clock_patterns import Channel
from hpcperf.model.shapes import Array

FEWEST_READINGS = 20
_BLOCK = 1 << 18
#: An offset is tried if it gives at least this share of the readings that the best placed one gives.
_LEAST_OVERLAP = 0.2
#: A rise of this share of a peak's height begins another peak.
_VALLEY = 0.05


class Scores(NamedTuple):
    first: float  # the offset of the first, in seconds
    spacing: float
    values: Array  # about the share of the variance that the pattern explains; 0 with too few readings


class Peak(NamedTuple):
    offset: float
    score: float
    reach: float  # how far the top of the peak goes, to its wider side


def score_offsets(channels: list[Channel], low: float, high: float, spacing: float) -> Scores:
    count = int((high - low) / spacing) + 1
    explained, readings = np.zeros((2, count), np.float32)
    for channel in channels:
        features = _unit_features(channel, spacing)
        size = 1 << int(np.ceil(np.log2(len(features) + min(count, _BLOCK))))
        spectra = np.conj(np.fft.rfft(features.T, size))
        cells = np.rint(((channel.start + channel.end) / 2 - low) / spacing).astype(np.int64)
        values = (channel.value - channel.value.mean()) / channel.value.std()
        for first in range(0, count, size - len(features)):
            block = slice(first, min(first + size - len(features), count))
            rows = slice(*np.searchsorted(cells, [first, first + size]))
            sums = np.array([np.bincount(cells[rows] - first, values[rows] ** power, size) for power in range(3)])
            share, overlap = _explained(sums, spectra, len(features), block.stop - first)
            explained[block] += share * overlap
            readings[block] += overlap
    most = max(float(readings.max()), 1.0)
    is_enough = readings >= max(_LEAST_OVERLAP * most, FEWEST_READINGS)
    return Scores(low, spacing, np.where(is_enough, explained / most, 0))


def _unit_features(channel: Channel, spacing: float) -> Array:
    """The pattern as the sensor would see it at each cell, in uncorrelated columns of mean 0 and variance 1."""
    times, half = np.arange(0, channel.pattern.length, spacing), max(channel.width, spacing) / 2
    features = channel.pattern.between(times - half, times + half)
    features -= features.mean(axis=0)
    variances, directions = np.linalg.eigh(features.T @ features / len(features))
    varies = variances > max(1e-4 * variances[-1], 1e-12)
    return np.asarray(features @ (directions[:, varies] / np.sqrt(variances[varies])))


def _explained(sums: Array, spectra: Array, length: int, count: int) -> tuple[Array, Array]:
    """`sums` has each cell's number of readings, their sum, and the sum of their squares."""
    running = np.pad(np.cumsum(sums, axis=1), ((0, 0), (1, 0)))
    overlap, total, squares = running[:, length : length + count] - running[:, :count]
    readings = np.maximum(overlap, 1)
    of_counts, of_values = np.fft.rfft(sums[:2])
    explained = np.zeros(count)
    for spectrum in spectra:
        with_counts, with_values = (np.fft.irfft(spectrum * one)[:count] for one in (of_counts, of_values))
        explained += (with_values - with_counts * total / readings) ** 2
    variation = squares - total**2 / readings + 1e-6 * readings
    return np.where(overlap >= FEWEST_READINGS / 2, explained / (readings * variation), 0), overlap


def highest_peaks(scores: Scores, most: int) -> list[Peak]:
    left, peaks = scores.values.copy(), list[Peak]()
    while len(peaks) < most and left[top := int(np.argmax(left))] > 0:
        height = float(left[top])
        (before, top_before), (after, top_after) = (
            _slope(side, height) for side in (scores.values[top::-1], scores.values[top:])
        )
        left[top - before + 1 : top + after] = 0
        reach = max(top_before, top_after) * scores.spacing
        peaks.append(Peak(scores.first + top * scores.spacing, height, reach))
    return peaks


def _slope(side: Array, height: float) -> tuple[int, int]:
    """How many cells a peak's side runs before the next peak begins, and how many of them are near the top."""
    side = side[:_BLOCK]
    lowest = np.minimum.accumulate(side)
    rises = np.flatnonzero(side > lowest + _VALLEY * height)
    length = int(np.argmin(side[: rises[0]])) + 1 if len(rises) else len(side)
    return length, int(np.sum(lowest[:length] > 0.85 * height))
