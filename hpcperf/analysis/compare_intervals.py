"""The difference between two sets of repeats, with its 95 % intervals."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from hpcperf.model.shapes import Array

_QUANTILE = 0.975


class Sample(NamedTuple):
    """By context. The mean is NaN with no repeat, and the variance with fewer than two."""

    size: Array
    mean: Array
    variance: Array


def summarise(values: Array) -> Sample:
    """`values` has a row for each context and a column for each repeat; NaN is a repeat with no value."""
    size = np.sum(~np.isnan(values), axis=1)
    mean = np.nansum(values, axis=1) / np.where(size > 0, size, np.nan)
    variance = np.nansum((values - mean[:, None]) ** 2, axis=1) / np.where(size > 1, size - 1, np.nan)
    return Sample(size, mean, variance)


def differences(base: Sample, other: Sample) -> dict[str, Array]:
    """Welch's interval for the change, and Fieller's for the percentage.

    A side with a single run is taken to vary as much as the other, which makes it a prediction interval.
    """
    with np.errstate(all="ignore"):
        base_error = np.where(base.size == 1, other.variance, base.variance) / base.size
        other_error = np.where(other.size == 1, base.variance, other.variance) / other.size
        error = base_error + other_error
        welch = error**2 / (base_error**2 / (base.size - 1) + other_error**2 / (other.size - 1))
        pooled = base.size + other.size - 2
        quantile = stdtrit(np.where(np.isfinite(welch) & (welch > 0), welch, pooled), _QUANTILE)
        change, margin = other.mean - base.mean, quantile * np.sqrt(error)
        # The ratios r for which other - r * base could be zero. They are bounded only if the base is clear of zero.
        clearance = base.mean**2 - quantile**2 * base_error
        clearance = np.where((clearance > 0) & (base.mean > 0), clearance, np.nan)
        centre = base.mean * other.mean / clearance
        reach = quantile * np.sqrt(base_error * other.mean**2 + other_error * clearance) / clearance
        return {
            "change": change,
            "change_low": change - margin,
            "change_high": change + margin,
            "percent": np.where(base.mean > 0, 100 * change / base.mean, np.nan),
            "percent_low": 100 * (centre - reach - 1),
            "percent_high": 100 * (centre + reach - 1),
        }
