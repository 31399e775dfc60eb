"""Step functions of time. All true power is one, so every true energy is an exact sum."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hpcperf.model.shapes import Array
from hpcperf.model.times import SECOND


@dataclass(frozen=True, eq=False)
class Steps:
    """`values[i]` holds from `edges[i]` to `edges[i + 1]`, in Unix nanoseconds. Outside the edges it is 0."""

    edges: Array
    values: Array

    @classmethod
    def level(cls, start: int, end: int, value: float) -> "Steps":
        return cls(np.array([start, end]), np.array([value], float))

    def at(self, times: Array) -> Array:
        """The value from each time on. The last edge has the value that it ends."""
        piece = np.searchsorted(self.edges[:-1], times, "right") - 1
        return np.where((piece >= 0) & (times <= self.edges[-1]), self.values[piece], 0.0)

    def integrals(self, edges: Array) -> Array:
        """The integral over seconds between each two neighbouring `edges`."""
        totals = np.append(0.0, np.cumsum(self.values * np.diff(self.edges) / SECOND))
        # Offsets fit in a float exactly; Unix nanoseconds do not.
        return np.asarray(np.diff(np.interp(edges - self.edges[0], self.edges - self.edges[0], totals)))

    def integral(self) -> float:
        return float(self.integrals(self.edges[[0, -1]])[0])

    def on(self, edges: Array) -> Array:
        """The value between each two neighbouring `edges`, where it does not change between them."""
        return np.where(edges[:-1] < self.edges[-1], self.at(edges[:-1]), 0.0)

    def scaled(self, factor: float) -> "Steps":
        return Steps(self.edges, self.values * factor)


def add(functions: Iterable[Steps]) -> Steps:
    terms = list(functions)
    edges = np.unique(np.concatenate([term.edges for term in terms]))
    return Steps(edges, np.sum([term.on(edges) for term in terms], axis=0))
