"""How a target follows its drivers: through a delay and a first-order lag, with autoregressive noise.

Arrays in, arrays out. Times are in steps of the grid.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import fft, optimize, signal, special

from hpcperf.model.shapes import Array

_MOST_NOISE_TERMS, _ROWS_PER_NOISE_TERM = 8, 30
#: Readings that stand for a cell can be this far ahead of the cell's middle.
_EARLIEST, _MOST_BLUR, _LEAD_IN = -0.5, 0.25, 3
#: The chance that unrelated drivers seem to need a response, at one trial. It is small since many are tried.
_FALSE_RESPONSE = 1e-4
#: A driver gets a response of its own if that takes this much off the deviance, and this share off the noise.
_OWN_DEVIANCE, _OWN_SHARE, _MOST_OWN = 30.0, 0.03, 3
_UNLIKE_TIME_CONSTANTS, _MOST_ROUNDS, _NEARBY_DELAYS = 4, 4, 12
_WANDERING, _TINY = 0.25, 1e-12


@dataclass(frozen=True)
class Sample:
    """An unbroken stretch at one place. `drivers` has a row for each, and no holes; `rows` are those to be fitted."""

    target: Array
    drivers: Array
    rows: Array

    @cached_property
    def centred(self) -> Array:
        return np.asarray(self.drivers - self.drivers[:, self.rows].mean(axis=1, keepdims=True))


class Response(NamedTuple):
    time_constant: float = 0.0
    delay: float = 0.0
    #: The weight of each neighbour of a cell. It stands for what a driver does between readings, which is not known.
    blur: float = 0.0

    @property
    def shift(self) -> float:
        """The delay of the recursion, which by itself lags a little less than the time constant."""
        if self.time_constant <= 0:
            return self.delay
        kept = np.exp(-1 / self.time_constant)
        return float(self.delay + self.time_constant - kept / (1 - kept))

    def __call__(self, values: Array) -> Array:
        """The response to values that were steady before the first."""
        if self == Response():
            return values
        whole, length = int(np.floor(self.shift)), values.shape[-1]
        part = self.shift - whole
        taps = np.convolve([1 - part, part], [self.blur, 1 - 2 * self.blur, self.blur])
        kept = np.exp(-1 / self.time_constant) if self.time_constant > 0 else 0.0
        # The first tap is on the cell after, so the filter starts before the first row.
        rows = np.clip(np.arange(-_LEAD_IN, length) - whole + 1, 0, length - 1)
        first = values[..., :1]
        response = signal.lfilter(taps * (1 - kept), [1, -kept], values.take(rows, axis=-1) - first)
        return np.asarray(first + response[..., _LEAD_IN:])


@dataclass(frozen=True)
class Model:
    #: The first is shared by all the drivers that have none of their own.
    responses: tuple[Response, ...]
    #: For each driver, the index of its response.
    owner: Array
    #: The filter that turns the noise white.
    whitener: Array
    effects: Array
    #: Rows at the start of a sample that depend on drivers from before it.
    skipped: int = 0
    #: About how many unlike responses were tried.
    trials: int = 1

    @property
    def wanders(self) -> bool:
        """Whether the noise is nearly a random walk."""
        return bool(self.whitener.sum() < _WANDERING)

    def response_of(self, driver: int) -> Response:
        return self.responses[int(self.owner[driver])]

    def filtered(self, drivers: Array) -> Array:
        out = np.empty_like(drivers)
        for index, response in enumerate(self.responses):
            out[self.owner == index] = response(drivers[self.owner == index])
        return out

    def unknown_start(self, length: int) -> Array:
        """What each sample has for itself: a level, and the decay of whatever came before it."""
        decays = [np.exp(-np.arange(length) / one.time_constant) for one in self.responses if one.time_constant > 0]
        return np.array([np.ones(length), *decays])

    def sensitivities(self, drivers: Array) -> Array:
        """The prediction's derivatives by each time constant and delay, through which their errors reach effects."""
        rows = []
        for index, response in enumerate(self.responses):
            if response == Response():
                continue
            load = self.effects[self.owner == index] @ drivers[self.owner == index]
            longer = 0.01 * (1 + response.time_constant)
            slower = response._replace(time_constant=response.time_constant + longer)
            later = response._replace(delay=response.delay + 0.01)
            rows += [(slower(load) - response(load)) / longer, (later(load) - response(load)) / 0.01]
        return np.array(rows).reshape(len(rows), drivers.shape[1])

    def whitened(self, sample: Sample, columns: Array) -> tuple[Array, Array]:
        """Columns with the noise made white and the sample's own terms taken out; and the rows that they are of."""
        rows, order = sample.rows[sample.rows >= self.skipped], len(self.whitener) - 1
        own = self.unknown_start(len(sample.target))
        if len(rows) <= order + len(own):
            return np.empty((len(columns), 0)), rows[:0]
        own, columns = (_convolved(values[:, rows], self.whitener) for values in (own, columns))
        return _without(columns, own), rows[order:]


def _convolved(values: Array, taps: Array) -> Array:
    """All the rows in one call; where one runs into the next is cut off."""
    joined = np.convolve(values.ravel(), taps)[: values.size]
    return joined.reshape(values.shape)[:, len(taps) - 1 :]


def _without(columns: Array, others: Array) -> Array:
    return np.asarray(columns - regress(others, columns).T @ others)


def inverse(gram: Array) -> Array:
    """A pseudo-inverse that does not depend on the columns' units."""
    scale = np.sqrt(np.maximum(np.diagonal(gram), 0))
    scale = np.where(scale > 1e-100, scale, np.inf)
    sizes, directions = np.linalg.eigh(gram / scale / scale[:, None])
    seen = sizes > _TINY * len(sizes)
    directions = directions[:, seen] / scale[:, None]
    return np.asarray(directions / sizes[seen] @ directions.T)


def regress(columns: Array, targets: Array) -> Array:
    return np.asarray(inverse(columns @ columns.T) @ (columns @ targets.T))


def _solve(model: Model, samples: list[Sample]) -> tuple[Array, Array]:
    """The effects, and the whitened residuals."""
    pieces = [model.whitened(one, np.vstack([model.filtered(one.centred), one.target]))[0] for one in samples]
    columns = np.hstack(pieces)
    effects = regress(columns[:-1], columns[-1])
    return effects, columns[-1] - effects @ columns[:-1]


def _fit_noise(model: Model, samples: list[Sample]) -> Array:
    order, pieces = len(model.whitener) - 1, []
    for sample in samples:
        rows = sample.rows[sample.rows >= model.skipped]
        if len(rows) > order + len(model.responses) + 1:
            rest = sample.target - model.effects @ model.filtered(sample.centred)
            rest = _without(rest[None, rows], model.unknown_start(len(rest))[:, rows])[0]
            lagged = np.lib.stride_tricks.sliding_window_view(rest, order + 1)[:, ::-1].T
            pieces.append(lagged - lagged.mean(axis=1, keepdims=True))
    lagged = np.hstack(pieces)
    gram = lagged @ lagged.T
    # A floor of white noise keeps the filter from amplifying the rounding errors of a very smooth series.
    floor = 1e-6 * gram[0, 0] * np.eye(order)
    return np.append(1.0, -inverse(gram[1:, 1:] + floor) @ gram[1:, 0])


def _settle(model: Model, samples: list[Sample], rounds: int = 2) -> tuple[Model, float]:
    """Fit the effects and the noise in turn. Also gives the log of the variance that is left."""
    for _ in range(rounds):
        model = replace(model, effects=_solve(model, samples)[0])
        model = replace(model, whitener=_fit_noise(model, samples))
    effects, residuals = _solve(model, samples)
    floor = _TINY**1.5 * np.mean([np.var(sample.target[sample.rows]) for sample in samples])
    return replace(model, effects=effects), float(np.log(np.mean(residuals**2) + floor + np.finfo(float).tiny))


def longest_response(samples: list[Sample]) -> Response:
    length = max(len(sample.target) for sample in samples)
    return Response(length / 2, length // 8)


def _with(model: Model, index: int, response: Response) -> Model:
    return replace(model, responses=(*model.responses[:index], response, *model.responses[index + 1 :]))


def _polish(model: Model, samples: list[Sample], index: int) -> Model:
    """Refine one response by least squares, from where a scan has put it."""
    longest, start = longest_response(samples), model.responses[index]
    scale = max(float(np.linalg.norm(_solve(model, samples)[1])), np.finfo(float).tiny)

    def response_at(point: Array) -> Response:
        return Response(float(np.expm1(point[0])), float(point[1]), float(point[2]))

    def residuals(point: Array) -> Array:
        return _solve(_with(model, index, response_at(point)), samples)[1] / scale

    low = np.array([0.01, _EARLIEST, -_MOST_BLUR])
    high = np.array([np.log1p(longest.time_constant), longest.delay + 1, _MOST_BLUR])
    first = np.clip([np.log1p(max(start.time_constant, 0.1)), start.delay + 0.01, start.blur], low, high)
    best = optimize.least_squares(residuals, first, bounds=(low, high), ftol=1e-4, xtol=1e-4, gtol=1e-7, max_nfev=15)
    return _with(model, index, response_at(best.x)) if 2 * best.cost < 1 else model


def _scan(model: Model, samples: list[Sample], together: bool) -> list[tuple[float, Response]]:
    """The best response on a grid, and a score: for each driver, the sum of squares that it gains; or for all of them
    `together`, minus that which is left.

    One transform gives every whole delay. Edges are not exact, which `_polish` mends.
    """
    longest, count = longest_response(samples), len(model.owner)
    delays, targets, present = int(longest.delay) + 1, [], np.zeros(count)
    for sample in samples:
        columns, rows = model.whitened(sample, np.vstack([model.filtered(sample.centred), sample.target]))
        parts = columns[:-1] * model.effects[:, None]
        present += np.sum(parts**2, axis=1)
        spread = np.zeros((count, len(sample.target)))
        spread[:, rows] = columns[-1] - parts.sum(axis=0) + parts
        size = fft.next_fast_len(len(sample.target) + delays, real=True)
        targets.append((None if together else fft.rfft(spread, size), size))
    best = [(-np.inf, Response())] * (1 if together else count)
    for constant in [0.0, *2.0 ** np.arange(-1, np.log2(longest.time_constant))]:
        undelayed = Response(constant, -Response(constant).shift)
        trial = replace(model, responses=(undelayed,), owner=np.zeros(count, int))
        gram, products, unexplained = np.zeros((count, count)), np.zeros((count, delays)), 0.0
        for sample, (target, size) in zip(samples, targets, strict=True):
            columns, rows = trial.whitened(sample, trial.filtered(sample.centred))
            if target is None:
                # A target that is still warming up would otherwise be put down to the drivers, at the wrong response.
                rest = np.zeros(size)
                rest[rows] = trial.whitened(sample, sample.target[None])[0][0]
                target, unexplained = fft.rfft(rest), unexplained + rest @ rest
            spread = np.zeros((count, size))
            spread[:, rows] = columns
            gram += columns @ columns.T
            products += fft.irfft(fft.rfft(spread).conj() * target, size)[:, :delays]
        if together:
            gains = np.sum(products * (inverse(gram) @ products), axis=0, keepdims=True) - unexplained
        else:
            gains = products**2 / np.maximum(np.diagonal(gram), np.finfo(float).tiny)[:, None] - present[:, None]
        found = [(float(row.max()), Response(constant, undelayed.delay + int(row.argmax()))) for row in gains]
        best = [max(pair, key=lambda entry: entry[0]) for pair in zip(best, found, strict=True)]
    return best


def refine(model: Model, samples: list[Sample]) -> tuple[Model, float]:
    """Fit a model again from where it stands, with the same responses for the same drivers."""
    noise = np.inf
    for _ in range(_MOST_ROUNDS):
        before = model
        for index, response in enumerate(model.responses):
            if response != Response():
                model = _polish(model, samples, index)
        model, noise = _settle(model, samples, 1)
        if np.abs(model.whitener - before.whitener).max() < 0.03:
            break
    return model, noise


def _give_own_responses(model: Model, noise: float, samples: list[Sample], rows: int) -> Model:
    for _ in range(min(_MOST_OWN, len(model.owner) - 1)):
        found = _scan(model, samples, together=False)
        driver = max(np.flatnonzero(model.owner == 0), key=lambda index: found[index][0])
        needed = max(_OWN_DEVIANCE / rows, _OWN_SHARE)
        if found[driver][0] < needed / 2 * rows * np.exp(noise):
            break
        owner = np.where(np.arange(len(model.owner)) == driver, len(model.responses), model.owner)
        trial = replace(model, responses=(*model.responses, found[driver][1]), owner=owner)
        trial, left = refine(trial, samples)
        if noise - left < needed:
            break
        model, noise = trial, left
    return model


def _from_white_noise(model: Model, samples: list[Sample]) -> tuple[Model, float]:
    """Another start. Noise that wanders may be a slow response, which its whitener then hides from the scan."""
    white = replace(model, whitener=np.eye(len(model.whitener))[0])
    first = _polish(_with(white, 0, _scan(white, samples, together=True)[0][1]), samples, 0)
    found, latest = first.responses[0], longest_response(samples).delay
    # A loop fits almost as well a period later, and the scan is too rough to tell the two delays apart.
    delays = found.delay + np.arange(-_NEARBY_DELAYS, _NEARBY_DELAYS + 0.1, 0.5)
    nearby = [
        _with(white, 0, Response(found.time_constant, float(delay))) for delay in delays if _EARLIEST <= delay <= latest
    ]
    best = min([first, *nearby], key=lambda one: float(np.sum(_solve(one, samples)[1] ** 2)))
    # The first rows answer to what came before the sample. Few are left out, so that the noise still compares.
    best = replace(best, skipped=int(np.clip(np.ceil(best.responses[0].shift), 0, len(model.whitener) - 1)))
    return refine(_settle(best, samples, 1)[0], samples)


def fit_model(samples: list[Sample], lagged: bool = True) -> Model:
    """A response is kept only where the data clearly needs it, since searching for one weakens every test."""
    count, rows = len(samples[0].drivers), sum(len(sample.rows) for sample in samples)
    order = int(np.clip(rows // len(samples) // _ROWS_PER_NOISE_TERM, 2, _MOST_NOISE_TERMS))
    # Starting from differences keeps a common drift from passing for an effect.
    differences = np.append([1.0, -1.0], np.zeros(order - 1))
    trials = _UNLIKE_TIME_CONSTANTS * int(longest_response(samples).delay + 1)
    model = Model((Response(),), np.zeros(count, int), differences, np.zeros(count), trials=trials)
    model, noise = _settle(model, samples, 3)
    if not lagged:
        return model
    threshold = (special.chdtri(count, _FALSE_RESPONSE) - count + 1) / rows
    trial, left = _settle(_with(model, 0, _scan(model, samples, together=True)[0][1]), samples, 1)
    if noise - left > threshold / 3:
        # With the noise known better, the scan may find a better start.
        other = _settle(_with(trial, 0, _scan(trial, samples, together=True)[0][1]), samples, 1)
        trial = min((trial, left), other, key=lambda fit: fit[1])[0]
        trial, left = _settle(_polish(trial, samples, 0), samples)
    if model.wanders and (trial.wanders or noise - left <= threshold):
        trial, left = min((trial, left), _from_white_noise(model, samples), key=lambda fit: fit[1])
    if noise - left > threshold:
        model, noise = trial, left
    model = _give_own_responses(model, noise, samples, rows)
    skipped = int(np.ceil(max(0, *(response.shift for response in model.responses))))
    if all(response == Response() for response in model.responses):
        return model
    return refine(replace(model, skipped=skipped), samples)[0]


def predict(model: Model, sample: Sample) -> Array:
    """The target from the drivers alone, at every row. The sample's level and start are fitted to its own `rows`."""
    driven = model.effects @ model.filtered(sample.centred)
    own = model.unknown_start(len(driven))
    return np.asarray(driven + regress(own[:, sample.rows], (sample.target - driven)[sample.rows]) @ own)
