"""A bidirectional recurrent network of gated units, which learns what a linear model leaves unexplained."""

from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import grad
from autograd.misc.optimizers import adam

from hpcperf.model.shapes import Array

_HIDDEN, _WINDOW, _BATCH = 12, 16, 96
_UPDATES, _RATE, _DECAY = 300, 0.01, 1e-4
_WINDOWS_AT_ONCE = 4096


def _initial(inputs: int, random: np.random.Generator) -> dict[str, Array]:
    """The first axis is the direction. With no weight on its states, the network starts as the linear model."""
    return {
        "input": random.normal(0, 0.5 / np.sqrt(inputs), (2, inputs, 2 * _HIDDEN)),
        "bias": np.zeros((2, 1, 2 * _HIDDEN)),
        "gate": random.normal(0, 0.3 / np.sqrt(_HIDDEN), (2, _HIDDEN, _HIDDEN)),
        "candidate": random.normal(0, 0.5 / np.sqrt(_HIDDEN), (2, _HIDDEN, _HIDDEN)),
        "output": np.zeros((2, _HIDDEN, 1)),
    }


def _forward(weights: dict[str, Any], windows: Array) -> Any:
    """`windows` is by window, time and input. Both directions take their steps together."""
    forward = windows.swapaxes(0, 1)
    state, outputs = np.zeros((2, len(windows), _HIDDEN)), []
    for inputs in np.stack([forward, forward[::-1]], axis=1):
        driven = anp.matmul(inputs, weights["input"]) + weights["bias"]
        gate = 0.5 + 0.5 * anp.tanh(driven[..., :_HIDDEN] + anp.matmul(state, weights["gate"]))
        candidate = anp.tanh(driven[..., _HIDDEN:] + anp.matmul(gate * state, weights["candidate"]))
        state = state + gate * (candidate - state)
        outputs.append(anp.matmul(state, weights["output"])[..., 0])
    both = anp.stack(outputs)
    return (both[:, 0] + both[::-1, 1]).T


def _windows(values: Array, nodes: Array, starts: Array) -> Array:
    """A window that reaches past either end repeats the bin there."""
    times = np.clip(starts[:, None] + np.arange(_WINDOW), 0, values.shape[1] - 1)
    return np.asarray(values[nodes[:, None], times])


class Network:
    def __init__(self, inputs: Array, targets: Array, seed: int) -> None:
        """`inputs` is by node, time and counter, and has no NaN. `targets` is NaN where there is nothing to learn."""
        random, (nodes, times) = np.random.default_rng(seed), np.nonzero(~np.isnan(targets))
        self._scale = float(np.nanstd(targets)) or 1.0

        def loss(weights: dict[str, Any], update: int) -> Any:
            drawn = random.integers(len(nodes), size=_BATCH)
            where = nodes[drawn], times[drawn] - random.integers(_WINDOW, size=_BATCH)
            wanted = _windows(targets, *where) / self._scale
            is_known = ~np.isnan(wanted)
            errors = (_forward(weights, _windows(inputs, *where)) - np.nan_to_num(wanted)) * is_known
            return anp.sum(errors**2) / is_known.sum() + _DECAY * sum(anp.sum(one**2) for one in weights.values())

        self._weights = _initial(inputs.shape[-1], random)
        # The last third is slower, so that the weights settle.
        for updates, rate in ((2 * _UPDATES // 3, _RATE), (_UPDATES // 3, _RATE / 5)):
            self._weights = adam(grad(loss), self._weights, num_iters=updates, step_size=rate)

    def predict(self, inputs: Array) -> Array:
        """Windows overlap, and only the middle half of each is kept, where it has seen both sides."""
        count, length, half = len(inputs), inputs.shape[1], _WINDOW // 2
        starts = np.arange(0, length, half) - half // 2
        nodes, starts = np.repeat(np.arange(count), len(starts)), np.tile(starts, count)
        middles = [
            _forward(self._weights, _windows(inputs, nodes[some], starts[some]))[:, half // 2 : half // 2 + half]
            for some in np.array_split(np.arange(len(nodes)), len(nodes) // _WINDOWS_AT_ONCE + 1)
        ]
        return np.asarray(self._scale * np.concatenate(middles).reshape(count, -1)[:, :length])
