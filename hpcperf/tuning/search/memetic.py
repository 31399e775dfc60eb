"""pymoo's NSGA-II, with a local search from members of the front between its generations."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.population import Population
from pymoo.core.problem import Problem
from pymoo.core.termination import NoTermination

from hpcperf.model.shapes import Array
from hpcperf.tuning.search.operators import MixedCrossover, MixedMutation, Snap
from hpcperf.tuning.search.variables import Layout, Variable

#: Gives each row's objectives and, in a last column, how far it is from meeting the limits: 0 if it meets them.
Evaluate = Callable[[Array], Array]
#: Gives rows near a row that may be better, from what the caller knows of its problem.
Propose = Callable[[Array, np.random.Generator], Array]

_POPULATION, _OFFSPRING = 60, 60
#: A local search tries about this many variables in a generation, each in both directions.
_PROBED = 30
#: A variable's step, as a share of its range, shrinks while its probes fail, and then starts again from the longest.
_SHORTEST, _LONGEST = 1e-4, 0.4


class Searched(NamedTuple):
    """Every row that was evaluated, so the front is not limited to the size of the population."""

    rows: Array
    scores: Array


class _Budget:
    def __init__(self, evaluate: Evaluate, evaluations: int) -> None:
        self._evaluate, self.left = evaluate, evaluations
        self.batches: list[Searched] = []

    def spend(self, rows: Array) -> Searched:
        """Evaluate as many of the rows as are left to spend."""
        rows = rows[: self.left]
        if not len(rows):
            return Searched(rows, self.batches[0].scores[:0])
        self.left -= len(rows)
        self.batches.append(Searched(rows, self._evaluate(rows)))
        return self.batches[-1]


def search(
    evaluate: Evaluate, variables: Sequence[Variable], evaluations: int, seed: int = 0, starts: Array | None = None,
    propose: Propose | None = None,
) -> Searched:  # fmt: skip
    """Make the objectives small in at most `evaluations` rows, those of the local search included."""
    layout, budget, random = Layout(variables), _Budget(evaluate, evaluations), np.random.default_rng([seed, 1])
    drawn = layout.sample(_POPULATION, random)
    first = budget.spend(drawn if starts is None else np.vstack([starts, drawn[len(starts) :]]))
    algorithm = NSGA2(
        pop_size=_POPULATION, n_offsprings=_OFFSPRING, sampling=first.rows, crossover=MixedCrossover(layout),
        mutation=MixedMutation(layout), repair=Snap(layout),
    )  # fmt: skip
    problem = Problem(len(layout), first.scores.shape[1] - 1, n_ieq_constr=1, xl=layout.low, xu=layout.high)
    algorithm.setup(problem, termination=NoTermination(), seed=seed)
    algorithm.ask()
    algorithm.tell(infills=_population(first))
    steps = np.full(len(layout), _LONGEST)
    # There are no offspring once a small space has been used up.
    while budget.left and (offspring := algorithm.ask()) is not None:
        found = [budget.spend(offspring.get("X"))]
        best = Searched(algorithm.opt.get("X"), np.hstack(algorithm.opt.get("F", "G")))
        if len(layout.scalars):
            found += _probe(layout, best, steps, budget, random)
        if propose:
            found.append(budget.spend(propose(best.rows[random.integers(len(best.rows))], random)))
        algorithm.tell(infills=_population(_joined(found)))
    return _joined(budget.batches)


def _joined(batches: list[Searched]) -> Searched:
    return Searched(*map(np.vstack, zip(*batches, strict=True)))


def _population(found: Searched) -> Any:
    scores = found.scores
    return Population.new(X=found.rows, F=scores[:, :-1], G=scores[:, -1:], H=scores[:, :0])


def _is_better(scores: Array, than: Array) -> Array:
    dominates = np.all(scores <= than, axis=1) & np.any(scores < than, axis=1)
    return np.asarray(dominates | (scores[:, -1] < than[:, -1]))


def _probe(
    layout: Layout, best: Searched, steps: Array, budget: _Budget, random: np.random.Generator
) -> list[Searched]:
    """A pattern search: move one variable at a time, and then make all the moves that helped together."""
    count = min(len(layout.scalars), _PROBED)
    chosen = random.permutation(len(best.rows))[: max(_PROBED // (2 * count), 1)]
    parents = np.repeat(chosen, 2 * count)
    columns = np.concatenate([np.repeat(random.permutation(layout.scalars)[:count], 2) for _ in chosen])
    shares = steps[columns] * np.repeat(2 ** random.uniform(-1, 1, len(columns) // 2), 2)
    shares = np.where(layout.is_category[columns], random.random(len(columns)), shares)
    lengths = np.maximum(shares * (layout.high - layout.low)[columns], layout.is_whole[columns])
    probes = best.rows[parents]
    probes[np.arange(len(columns)), columns] += lengths * np.resize([1, -1], len(columns))
    probes = layout.snapped(probes)
    has_moved = np.any(probes != best.rows[parents], axis=1)
    tried = budget.spend(probes[has_moved])
    parents, columns = (values[has_moved][: len(tried.rows)] for values in (parents, columns))
    helped = _is_better(tried.scores, best.scores[parents])
    steps[np.setdiff1d(columns, columns[helped])] *= 0.5
    steps[columns[helped]] *= 1.3
    steps[(steps < _SHORTEST) | (steps > _LONGEST)] = _LONGEST
    combined, moves = best.rows.copy(), np.bincount(parents[helped], minlength=len(best.rows))
    combined[parents[helped], columns[helped]] = tried.rows[helped, columns[helped]]
    # Where a parent's moves were combined, its single moves would only crowd the population.
    alone = helped & (moves[parents] == 1)
    return [Searched(tried.rows[alone], tried.scores[alone]), budget.spend(combined[moves > 1])]
