"""Seeded signals for phase detection: some with no phases, and some with planted ones."""

import numpy as np
from scipy.signal import lfilter


def autoregressive(random, size, correlation):
    """Stationary, with unit variance."""
    shocks = random.normal(size=size)
    shocks[1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], shocks)


def _along(size):
    return np.linspace(0, 1, size)


#: Watts around 200, each from a generator and a number of readings.
WITHOUT_PHASES = {
    "white noise": lambda random, size: 200 + 10 * random.normal(size=size),
    "heavy tails (t, 3)": lambda random, size: 200 + 5 * random.standard_t(3, size),
    "AR(1), 0.5": lambda random, size: 200 + 10 * autoregressive(random, size, 0.5),
    "AR(1), 0.9": lambda random, size: 200 + 10 * autoregressive(random, size, 0.9),
    "AR(1), 0.99": lambda random, size: 200 + 20 * autoregressive(random, size, 0.99),
    "AR(1), 0.99, under white noise": lambda random, size: (
        200 + 15 * autoregressive(random, size, 0.99) + 5 * random.normal(size=size)
    ),
    "smoothed noise": lambda random, size: (
        200 + np.convolve(random.normal(size=size + 19), np.hanning(20), "valid") * 5
    ),
    "random walk": lambda random, size: 200 + 30 * np.cumsum(random.normal(size=size)) / np.sqrt(size),
    "linear drift": lambda random, size: 150 + 100 * _along(size) + 2 * random.normal(size=size),
    "slow sine": lambda random, size: (
        (200 + 40 * np.sin(2 * np.pi * (random.uniform(0.5, 4) * _along(size) + random.random())))
        + 2 * random.normal(size=size)
    ),
    "warming up": lambda random, size: 250 - 80 * np.exp(-10 * _along(size)) + random.normal(size=size),
}


def steps(random, count, shortest, longest, levels):
    """Segments of random lengths, each at another of the levels than the one before: (edges, kinds, values)."""
    lengths = random.integers(shortest, longest + 1, count)
    kinds = np.cumsum(random.integers(1, len(levels), count)) % len(levels)
    return np.append(0, np.cumsum(lengths)), kinds, np.repeat(np.asarray(levels, float)[kinds], lengths, axis=0)
