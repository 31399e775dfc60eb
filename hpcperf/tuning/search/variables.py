"""What a search varies. A candidate is one row of floats, in which an ordering takes a column for each place."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcperf.model.shapes import Array


class Real(NamedTuple):
    low: float
    high: float


class Steps(NamedTuple):
    """One of the numbers from 0 to `size` less one, whose neighbours are alike."""

    size: int


class Category(NamedTuple):
    size: int


class Ordering(NamedTuple):
    size: int


Variable = Real | Steps | Category | Ordering


class Layout:
    """Where each variable lies in a row."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        columns = [one for one in variables for _ in range(one.size if isinstance(one, Ordering) else 1)]
        self.is_whole = np.array([not isinstance(one, Real) for one in columns])
        self.is_category = np.array([isinstance(one, Category) for one in columns])
        #: The columns that hold a variable each.
        self.scalars = np.flatnonzero([not isinstance(one, Ordering) for one in columns])
        # A whole number owns half a step on each side, so that the first and last are drawn as often as the others.
        self.low = np.array([one.low if isinstance(one, Real) else -0.499 for one in columns], float)
        self.high = np.array([one.high if isinstance(one, Real) else one.size - 0.501 for one in columns], float)
        self.orderings: list[slice] = []
        start = 0
        for one in variables:
            width = one.size if isinstance(one, Ordering) else 1
            if isinstance(one, Ordering):
                self.orderings.append(slice(start, start + width))
            start += width

    def __len__(self) -> int:
        return len(self.low)

    def snapped(self, rows: Array) -> Array:
        rows = np.clip(rows, self.low, self.high)
        return np.where(self.is_whole, np.abs(np.rint(rows)), rows)

    def sample(self, count: int, random: np.random.Generator) -> Array:
        rows = self.snapped(random.uniform(self.low, self.high, (count, len(self))))
        for places in self.orderings:
            rows[:, places] = random.random(rows[:, places].shape).argsort(axis=1)
        return rows


def alternating_position(first: Array, second: Array) -> Array:
    """A child of two orderings: their elements in turn, each where it first comes up."""
    turns = np.column_stack([first, second]).ravel()
    return turns[np.sort(np.unique(turns, return_index=True)[1])]
