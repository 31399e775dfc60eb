"""The runs that are most worth measuring next."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from hpcperf.model.shapes import Array
from hpcperf.tuning.limits import Limit, overshoots
from hpcperf.tuning.models.axes import Axes

#: Runs that are closer than this in every knob, in steps from one measured value to the next, tell much the same.
_APART = 0.75


def _deviation(rows: pd.DataFrame, column: str, confidence: float) -> Array:
    """Of the logarithm, from the interval."""
    ratio = np.maximum(rows[f"{column}_high"].to_numpy(float), 1e-300) / np.maximum(
        rows[column].to_numpy(float), 1e-300
    )
    return np.asarray(np.maximum(np.log(ratio) / ndtri((1 + confidence) / 2), 1e-9))


def expected_gain(
    rows: pd.DataFrame, goal: str, best: float | None, limits: list[Limit], baseline: Mapping[str, Any],
    confidence: float,
) -> Array:  # fmt: skip
    """The share by which each row is expected to better the best so far, counting nothing if it misses a limit.

    With no best so far, it is the chance of meeting the limits.
    """
    chance = np.ones(len(rows))
    for limit, excess in zip(limits, overshoots(limits, rows, baseline), strict=True):
        chance *= ndtr(-excess / _deviation(rows, limit.column, confidence))
    if not best:
        return chance
    deviation, ratio = _deviation(rows, goal, confidence), np.maximum(rows[goal].to_numpy(float) / best, 1e-300)
    lead = -np.log(ratio) / deviation
    # The mean of max(1 - x, 0) for a log-normal x.
    gain = ndtr(lead) - ratio * np.exp(deviation**2 / 2) * ndtr(lead - deviation)
    return np.asarray(np.nan_to_num(chance * np.maximum(gain, 0)))


def spread_out(rows: pd.DataFrame, axes: Axes, count: int) -> pd.DataFrame:
    """The rows of the most `gain`, passing over the neighbours of those already taken."""
    rows = rows.sort_values("gain", ascending=False, kind="stable")
    points = axes.points(rows)
    levels = [np.unique(values) for values in axes.measured.even.T]
    steps = [np.interp(own, known, np.arange(len(known))) for own, known in zip(points.even.T, levels, strict=True)]
    places = np.column_stack([*steps, points.indicators])
    is_open, taken = np.ones(len(rows), bool), list[int]()
    while len(taken) < count and is_open.any():
        taken.append(int(is_open.argmax()))
        is_open &= np.abs(places - places[taken[-1]]).max(axis=1) >= _APART
    return rows.iloc[taken]
