"""The numerical parts of `correlate`, each against a slow and obvious route."""

import itertools

import numpy as np
import pytest
from scipy import integrate

from hpcperf.analysis.correlation_pairs import moments_of, pearson, pooled, sign_flip_p
from hpcperf.analysis.thermal_response import Response


@pytest.mark.parametrize(("time_constant", "delay"), [(0.3, 0), (4, 3.4), (25, 1), (2, -0.4)])
def test_a_response_solves_its_differential_equation(time_constant, delay):
    times = np.arange(80)

    def load(time):
        return np.exp(-(((time - 40) / 9) ** 2))

    def slope(time, level):
        return (load(time - delay) - level) / time_constant

    solved = integrate.solve_ivp(slope, (0, 79), [0], t_eval=times, max_step=0.5, rtol=1e-7, atol=1e-7)
    assert Response(time_constant, delay)(load(times)) == pytest.approx(solved.y[0], abs=4e-3)


@pytest.mark.parametrize("seed", range(8))
def test_the_saddlepoint_is_close_to_counting_every_sign(seed):
    terms = np.random.default_rng(seed).normal(0.4, 1, 14)
    sums = np.array(list(itertools.product((-1, 1), repeat=14))) @ terms
    assert sign_flip_p(terms) == pytest.approx(np.mean(np.abs(sums) >= abs(terms.sum()) - 1e-12), rel=0.15)


@pytest.mark.parametrize("seed", range(5))
def test_moments_merge_however_they_are_cut(seed):
    random = np.random.default_rng(seed)
    x, y, known = 1e6 + random.normal(size=(1, 200)), random.normal(size=200), random.random((1, 200)) < 0.8
    pieces = np.split(np.arange(200), np.sort(random.integers(0, 200, 6)))
    merged = pooled(np.array([moments_of(x[:, rows], y[rows], known[:, rows]) for rows in pieces]))
    assert pearson(merged)[0] == pytest.approx(np.corrcoef(x[known], y[known[0]])[0, 1], abs=1e-9)
