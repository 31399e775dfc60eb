"""Configurations as the numbers that models work on, and which of them lie beyond what was measured."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import ConvexHull, QhullError

from hpcperf.model.shapes import Array
from hpcperf.tuning.sweeps.sweep import Knob, Workload

#: In more dimensions a hull has too many faces, and each knob's range stands in for it.
_HULL_DIMENSIONS = 5
_EDGE = 1e-9


class Points(NamedTuple):
    """A row for each configuration. The first three have a column for each numeric knob."""

    #: Over its largest measured value; for a knob that reaches 0, from 0.5 to 1.
    ratios: Array
    #: From 0 to 1 over the measured range: evenly, and by logarithm where the knob is positive.
    even: Array
    logarithmic: Array
    #: A column for each value of each categorical knob, 1 where the row has it.
    indicators: Array

    def take(self, rows: Array | slice) -> "Points":
        return Points(*(values[rows] for values in self))


class Axes:
    """Only the knobs that vary in the workload are axes."""

    def __init__(self, workload: Workload) -> None:
        varying = [knob for knob in workload.knobs if len(knob.levels) > 1]
        self.numeric = [knob for knob in varying if knob.is_numeric and np.ptp(knob.numbers(knob.levels)) > 0]
        self.categorical = [knob for knob in varying if knob not in self.numeric]
        self.measured = self.points(workload.measured)
        kinds, kind_of = np.unique(self.measured.indicators, axis=0, return_inverse=True)
        self._hulls = {
            kind.tobytes(): _hull(self.measured.logarithmic[kind_of.ravel() == number])
            for number, kind in enumerate(kinds)
        }

    def points(self, rows: pd.DataFrame) -> Points:
        ratios, even, logarithmic = np.zeros((3, len(rows), len(self.numeric)))
        for column, knob in enumerate(self.numeric):
            values, (low, high) = knob.numbers(rows[knob.name]), knob.numbers(knob.levels)[[0, -1]]
            even[:, column] = (values - low) / (high - low)
            if low > 0:
                ratios[:, column], logarithmic[:, column] = values / high, np.log(values / low) / np.log(high / low)
            else:
                ratios[:, column], logarithmic[:, column] = np.maximum(1 + even[:, column], 0.1) / 2, even[:, column]
        indicators = [_indicators(knob, rows[knob.name]) for knob in self.categorical]
        return Points(ratios, even, logarithmic, np.hstack([np.zeros((len(rows), 0)), *indicators]))

    def is_outside(self, points: Points) -> Array:
        """Whether each is outside the hull of what was measured with the same values of the categorical knobs."""
        outside = np.ones(len(points.even), bool)
        kinds, kind_of = np.unique(points.indicators, axis=0, return_inverse=True)
        for number, kind in enumerate(kinds):
            if is_outside := self._hulls.get(kind.tobytes()):
                rows = kind_of.ravel() == number
                outside[rows] = is_outside(points.logarithmic[rows])
        return outside

    def is_new_level(self, points: Points) -> Array:
        """For each numeric knob, whether nothing at all was measured at that value of it."""
        new = np.zeros(points.even.shape, bool)
        for column in range(len(self.numeric)):
            new[:, column] = ~np.isin(points.even[:, column], self.measured.even[:, column])
        return new


def _indicators(knob: Knob, values: pd.Series) -> Array:
    return np.asarray(values.to_numpy(object)[:, None] == np.array(knob.levels, object), float)


def _hull(measured: Array) -> Callable[[Array], Array]:
    """A test of whether points are outside. The measured ones may span fewer dimensions than there are knobs."""
    centre, low, high = measured.mean(axis=0), measured.min(axis=0), measured.max(axis=0)
    _, lengths, directions = np.linalg.svd(measured - centre, full_matrices=False)
    span = directions[lengths > _EDGE]
    faces = np.zeros((0, len(span) + 1))
    if 2 <= len(span) <= _HULL_DIMENSIONS:
        try:
            faces = np.unique(ConvexHull((measured - centre) @ span.T).equations.round(12), axis=0)
        except QhullError:  # too nearly flat
            faces = faces[:0]

    def is_outside(points: Array) -> Array:
        within = (points - centre) @ span.T
        outside = np.any((points < low - _EDGE) | (points > high + _EDGE), axis=1)
        outside |= np.any(np.abs(points - centre - within @ span) > 1e-7, axis=1)
        for some in np.array_split(faces, len(faces) // 256 + 1):
            outside |= np.any(within @ some[:, :-1].T + some[:, -1] > 1e-7, axis=1)
        return np.asarray(outside)

    return is_outside
