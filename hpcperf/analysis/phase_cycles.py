"""The period of a metric that repeats without steady levels, such as a sawtooth, from its autocorrelation."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from hpcperf.model.shapes import Array

_FEWEST_CYCLES = 6
#: The autocorrelation rises by at least this much from half a period to a whole one, and by so many standard errors.
_LEAST_RISE, _ERRORS = 0.3, 5.0


class Cycle(NamedTuple):
    period: float
    #: The autocorrelation at that lag.
    strength: float


def find_cycle(values: Array) -> Cycle | None:
    """`values` are on a regular grid, with NaN for those that are missing. The period is in steps."""
    longest = len(values) // _FEWEST_CYCLES
    if longest < 3:
        return None
    correlation = _autocorrelation(values, 3 * longest)
    lags = np.arange(2, longest)
    troughs = np.minimum.accumulate(correlation)[lags]
    is_peak = (correlation[lags] >= correlation[lags - 1]) & (correlation[lags] > correlation[lags + 1])
    is_peak &= (troughs < 0) & (correlation[lags] - troughs >= _LEAST_RISE)
    if not len(peaks := lags[is_peak]):
        return None
    # Multiples of the period peak too, and may by chance peak a little higher.
    lag = int(peaks[np.argmax(correlation[peaks] >= 0.7 * correlation[peaks].max())])
    lag = _peak_near(correlation, lag, lag // 4)
    # Bartlett's standard error, for noise that is correlated as the signal is until that first dies away.
    memory = correlation[1 : np.argmax(correlation < 0)]
    error = np.sqrt((1 + 2 * np.sum(memory**2)) / np.isfinite(values).sum())
    again = _peak_near(correlation, 2 * lag, max(lag // 4, 1))
    if correlation[lag] < max(_ERRORS * error, _LEAST_RISE) or correlation[again] < correlation[lag] / 2:
        return None
    period, multiple = again / 2, 4
    while (multiple + 0.5) * period < len(correlation):
        peak = _peak_near(correlation, round(multiple * period), max(lag // 4, 1))
        if correlation[peak] < correlation[lag] / 2:
            break
        period, multiple = peak / multiple, 2 * multiple
    return Cycle(period, float(correlation[lag]))


def _peak_near(correlation: Array, lag: int, reach: int) -> int:
    return lag - reach + int(np.argmax(correlation[lag - reach : lag + reach + 1]))


def _autocorrelation(values: Array, lags: int) -> Array:
    """Of the values with their extremes clipped, so that a few spikes cannot swamp the rest."""
    present = np.isfinite(values)
    clipped = np.clip(values[present], *np.quantile(values[present], [0.01, 0.99]))
    centred = np.zeros(len(values))
    centred[present] = clipped - clipped.mean()
    size = fft.next_fast_len(len(values) + lags, real=True)
    products = fft.irfft(np.abs(fft.rfft(centred, size)) ** 2, size)[:lags]
    return np.asarray(products / (products[0] or 1))
