"""The numerical parts of phase detection, against brute force and planted truth."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from planted_phases import WITHOUT_PHASES, autoregressive, steps

from hpcperf.analysis.phase_changes import find_changes, partition
from hpcperf.analysis.phase_cycles import find_cycle
from hpcperf.analysis.phase_repeats import find_loop


def cost(values, edges, penalty):
    return sum(np.sum((values[a:b] - values[a:b].mean()) ** 2) + penalty for a, b in pairwise(edges))


def least_cost(values, penalty):
    """Optimal partitioning with no pruning."""
    sums, squares = (np.append(0, np.cumsum(values**power)) for power in (1, 2))
    best = np.zeros(len(sums))
    for end in range(1, len(sums)):
        errors = squares[end] - squares[:end] - (sums[end] - sums[:end]) ** 2 / (end - np.arange(end))
        best[end] = np.min(best[:end] + errors) + penalty
    return best[-1]


def cuts_of(values, bins=None):
    bins = np.arange(len(values)) if bins is None else bins
    return find_changes(values, bins, 0.02 * np.abs(values).mean(), 10).cuts


@pytest.mark.parametrize("seed", range(10))
def test_the_partition_is_the_best_of_all(seed):
    random = np.random.default_rng(seed)
    values, penalty = random.normal(size=10) * 2, random.uniform(0.5, 6)
    every = ([0, *cuts, 10] for count in range(10) for cuts in combinations(range(1, 10), count))
    best = min(every, key=lambda edges: cost(values, edges, penalty))
    assert partition(values, np.ones(10), penalty).tolist() == best


@pytest.mark.parametrize(("count", "slack"), [(8, 1e-9), (80, 1e-3)])
@pytest.mark.parametrize("seed", range(5))
def test_a_long_partition_is_as_good_as_the_optimal_one(seed, count, slack):
    random = np.random.default_rng(seed)
    values = steps(random, count, 5, 100, [0, 2, 5])[2]
    values += random.normal(size=len(values))
    edges = partition(values, np.ones(len(values)), 15)
    assert cost(values, edges, 15) == pytest.approx(least_cost(values, 15), rel=slack)


@pytest.mark.parametrize("name", WITHOUT_PHASES)
def test_noise_and_drift_have_no_changes(name):
    signals = [WITHOUT_PHASES[name](np.random.default_rng(seed), 600) for seed in range(40)]
    assert sum(len(cuts_of(values)) > 0 for values in signals) <= 1
    assert name == "slow sine" or not any(map(find_cycle, signals))


def test_drift_across_missing_readings_is_no_change():
    random = np.random.default_rng(0)
    bins = np.cumsum(random.choice([1, 9, 200], 3000, p=[0.97, 0.025, 0.005]))
    assert not len(cuts_of((1000 + 10 * np.cumsum(random.normal(size=bins[-1] + 1)))[bins], bins))


@pytest.mark.parametrize("correlation", [0, 0.8])
@pytest.mark.parametrize(("shortest", "longest", "size"), [(4, 8, 12), (20, 60, 8), (200, 900, 6)])
def test_planted_changes_are_found_within_a_step(shortest, longest, size, correlation):
    random = np.random.default_rng(shortest)
    edges, _, values = steps(random, 40, shortest, longest, [200, 200 + 5 * size, 200 + 10 * size])
    cuts = cuts_of(values + 5 * autoregressive(random, len(values), correlation))
    assert cuts == pytest.approx(edges[1:-1], abs=1)


def test_changes_are_found_among_spikes_drift_unequal_noise_and_smoothing():
    random = np.random.default_rng(3)
    edges, kinds, levels = steps(random, 30, 60, 120, [120, 300])
    noise = np.repeat(np.array([0.5, 8])[kinds], np.diff(edges)) * random.normal(size=len(levels))
    values = np.convolve(np.pad(levels, 2, "edge"), np.ones(5) / 5, "valid") + noise + np.linspace(0, 40, len(levels))
    values[edges[:-1] + 30] = 900
    assert cuts_of(values) == pytest.approx(edges[1:-1], abs=1)


def test_a_noisy_phase_is_found_beside_a_quiet_one():
    random = np.random.default_rng(0)
    edges, kinds, levels = steps(random, 12, 40, 300, [12, 38])
    noise = np.repeat(np.array([0.02, 4])[kinds], np.diff(edges)) * random.normal(size=len(levels))
    assert cuts_of(levels + noise) == pytest.approx(edges[1:-1], abs=1)


def loop_of(kinds, lengths):
    ends = np.cumsum(lengths) * 10**9
    return find_loop(np.array(kinds), ends - np.array(lengths) * 10**9, ends)


def test_a_kind_may_occur_twice_in_an_iteration():
    loop = loop_of([3, *[0, 1, 0, 2] * 6, 3], [50, *[10, 4, 10, 6] * 6, 50])
    assert (loop.pattern, loop.iterations, loop.period) == ((0, 1, 0, 2), 6, 30)
    assert loop.numbers(26)[1:-1].tolist() == np.repeat(range(6), 4).tolist()


def test_a_checkpoint_does_not_break_the_loop():
    loop = loop_of(([0, 1] * 8 + [2]) * 3, ([10, 5] * 8 + [40]) * 3)
    assert (loop.pattern, loop.iterations, loop.period, len(loop.lengths)) == ((0, 1), 24, 15, 22)


def test_phases_of_random_lengths_are_no_loop():
    for seed in range(20):
        assert loop_of([0, 1] * 20, 3 + np.random.default_rng(seed).geometric(0.05, 40)) is None


@pytest.mark.parametrize("period", [7, 15.75, 120.5])
def test_the_period_of_a_sawtooth(period):
    random = np.random.default_rng(0)
    values = np.arange(3000) % period / period + 0.2 * random.normal(size=3000)
    values[random.random(3000) < 0.1] = np.nan
    assert find_cycle(values).period == pytest.approx(period, rel=0.005)
