"""pymoo's crossover and mutation of numbers, extended to categories and orderings."""

from typing import Any

import numpy as np
from pymoo.core.repair import Repair
from pymoo.operators.crossover.sbx import SBX
from pymoo.operators.mutation.pm import PM

from hpcperf.model.shapes import Array
from hpcperf.tuning.search.variables import Layout, alternating_position


class MixedCrossover(SBX):  # type: ignore[misc]
    def __init__(self, layout: Layout) -> None:
        super().__init__(eta=15, prob=0.9)
        self._layout = layout

    def _do(self, problem: Any, X: Array, *args: Any, random_state: Any = None, **kwargs: Any) -> Array:
        """`X` is by parent, mating and column."""
        layout, children = self._layout, X.copy()
        if len(layout.scalars):
            children = super()._do(problem, X, *args, random_state=random_state, **kwargs)
        exchanged = np.where(random_state.random(X.shape[1:]) < 0.5, X[::-1], X)
        children[..., layout.is_category] = exchanged[..., layout.is_category]
        for places in layout.orderings:
            for mating, (first, second) in enumerate(zip(X[0, :, places], X[1, :, places], strict=True)):
                children[0, mating, places] = alternating_position(first, second)
                children[1, mating, places] = alternating_position(second, first)
        return children


class MixedMutation(PM):  # type: ignore[misc]
    def __init__(self, layout: Layout) -> None:
        self._layout, self._rate = layout, min(0.5, 1 / max(len(layout.scalars), 1))
        super().__init__(eta=20, prob_var=self._rate)

    def _do(self, problem: Any, X: Array, *args: Any, random_state: Any = None, **kwargs: Any) -> Array:
        layout, mutants = self._layout, X.copy()
        if len(layout.scalars):
            mutants = super()._do(problem, X, *args, random_state=random_state, **kwargs)
            redrawn = np.where(random_state.random(X.shape) < self._rate, layout.sample(len(X), random_state), X)
            mutants[:, layout.is_category] = redrawn[:, layout.is_category]
        rows = np.arange(len(X))
        for places in layout.orderings:
            mutants[:, places] = X[:, places]
            first, second = random_state.integers(places.start, places.stop, (2, len(X)))
            mutants[rows, first], mutants[rows, second] = X[rows, second], X[rows, first]
        return mutants


class Snap(Repair):  # type: ignore[misc]
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self._layout = layout

    def _do(self, problem: Any, X: Array, **kwargs: Any) -> Array:
        return self._layout.snapped(X)
