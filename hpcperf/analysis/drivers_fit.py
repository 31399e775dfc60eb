"""Fits a target to its drivers: the response on a bounded sample of places, and then the effects on all of them."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hpcperf.analysis.drivers_effects import Effects, Sums, sums_of
from hpcperf.analysis.drivers_frames import FEWEST_ROWS, Frame, Stretch, batches_of, block_cuts, read_frames
from hpcperf.analysis.thermal_response import Model, Sample, fit_model, longest_response, predict, refine
from hpcperf.model.shapes import Array
from hpcperf.parallel import map_reduce

#: The rows and stretches that are held in memory at once; and those among which the response is sought.
_PILOT_ROWS, _PILOT_STRETCHES = 1 << 16, 64
_SEARCH_ROWS, _SEARCH_SAMPLES = 1 << 14, 16
#: The end of each stretch that is kept from a fit, to test it.
HELD_OUT = 0.3
_DRAWN_ROWS = 2000


@dataclass(frozen=True)
class Fit:
    model: Model
    effects: Effects
    #: The samples on which the response was found, with their frames.
    searched: list[tuple[Frame, Sample]]

    def response(self, driver: int, seconds: float) -> tuple[float, float]:
        """The time constant and the delay, in seconds."""
        response = self.model.response_of(driver)
        return response.time_constant * seconds, max(response.delay, 0) * seconds

    @property
    def has_settled(self) -> bool:
        longest = longest_response([sample for _, sample in self.searched]).time_constant
        return all(response.time_constant < 0.95 * longest for response in self.model.responses)

    @property
    def explained(self) -> float:
        """The share of the target's variance that the drivers account for: as it is, or with the noise made white."""
        left = sum(np.var((one.target - predict(self.model, one))[one.rows]) for _, one in self.searched)
        whole = sum(np.var(one.target[one.rows]) for _, one in self.searched)
        return max(float(1 - left / whole) if whole else 0.0, self.effects.explained, 0.0)


def spread_out(lengths: list[int], rows: int, most: int) -> list[int]:
    """Evenly spaced entries that together have about that many rows; and the longest, which sets what can be seen."""
    count = int(np.clip(rows * len(lengths) // sum(lengths), 1, min(most, len(lengths))))
    chosen = ((np.arange(count) + 0.5) * len(lengths) / count).astype(int).tolist()
    is_represented = 2 * max(lengths[index] for index in chosen) > max(lengths)
    return sorted({*chosen} if is_represented else {*chosen, int(np.argmax(lengths))})


def read_pilot(stretches: list[Stretch]) -> list[Frame]:
    """All the stretches if they are few, and else an even sample of them."""
    some = [stretches[at] for at in spread_out([one.length for one in stretches], _PILOT_ROWS, _PILOT_STRETCHES)]
    return [frame for batch in batches_of(some) for frame in read_frames(batch)]


def _sums(model: Model, found: list[tuple[Frame, Sample]], cuts: Array) -> list[Sums]:
    return [sums_of(model, one, np.searchsorted(cuts, frame.stretch.times), len(cuts) + 1) for frame, one in found]


def samples_of(frames: list[Frame], drivers: list[int], needed: float = 0.0) -> list[tuple[Frame, Sample]]:
    return [(frame, sample) for frame in frames if (sample := frame.sample(drivers, needed))]


def _read_sums(stretches: list[Stretch], model: Model, drivers: list[int], needed: float, cuts: Array) -> list[Sums]:
    sums = [one for frame in read_frames(stretches) for one in _sums(model, samples_of([frame], drivers, needed), cuts)]
    return _merged([sums])


def _merged(parts: list[list[Sums]]) -> list[Sums]:
    sums = [one for part in parts for one in part]
    return [Sums.merge(sums)] if sums else []


def fit_drivers(
    frames: list[Frame], drivers: list[int], needed: float = 0.0, every: list[Stretch] | None = None, *,
    lagged: bool = True, start: Model | None = None,
) -> Fit | None:  # fmt: skip
    """None means too few rows.

    `every` are the stretches to fit, if `frames` are only some of them. A model to `start` from spares the search.
    """
    found = samples_of(frames, drivers, needed)
    if sum(len(sample.rows) for _, sample in found) < max(FEWEST_ROWS, 2 * len(drivers) + 10):
        return None
    lengths = [len(sample.rows) for _, sample in found]
    searched = [found[index] for index in spread_out(lengths, _SEARCH_ROWS, _SEARCH_SAMPLES)]
    samples = [sample for _, sample in searched]
    if start and min(lengths) > start.skipped + FEWEST_ROWS:
        model = refine(start, samples)[0]
    else:
        model = fit_model(samples, lagged)
    cuts = block_cuts(every or [frame.stretch for frame, _ in found])
    if every and len(every) > len(frames):
        tasks = [partial(_read_sums, batch, model, drivers, needed, cuts) for batch in batches_of(every)]
        sums = map_reduce("effects", tasks, _merged)[0]
    else:
        sums = Sums.merge(_sums(model, found, cuts))
    effects = Effects(sums, model)
    return Fit(model, effects, searched) if effects.freedom >= 5 else None


@dataclass(frozen=True)
class Trial:
    """A fit to the start of each stretch, run on over the rest from the drivers alone."""

    #: Root-mean-square errors on the rest: the model's, and that of the mean of the start.
    error: float
    error_of_mean: float
    #: Of the longest stretch, thinned for drawing.
    times: Array
    measured: Array
    predicted: Array
    is_held_out: Array


def hold_out(fit: Fit) -> Trial | None:
    found = [(frame, sample) for frame, sample in fit.searched if len(sample.rows) >= FEWEST_ROWS + fit.model.skipped]
    if not found:
        return None
    cuts = [round(len(sample.rows) * (1 - HELD_OUT)) for _, sample in found]
    starts = [replace(sample, rows=sample.rows[:cut]) for (_, sample), cut in zip(found, cuts, strict=True)]
    model = refine(fit.model, starts)[0]
    predictions = [predict(model, start) for start in starts]
    errors, of_mean = [], []
    for (_, sample), cut, predicted in zip(found, cuts, predictions, strict=True):
        rest = sample.rows[cut:]
        errors.append(sample.target[rest] - predicted[rest])
        of_mean.append(sample.target[rest] - sample.target[sample.rows[:cut]].mean())
    index = int(np.argmax(cuts))
    frame, sample = found[index]
    rows = sample.rows[:: -(-len(sample.rows) // _DRAWN_ROWS)]
    error, error_of_mean = (float(np.sqrt(np.mean(np.concatenate(one) ** 2))) for one in (errors, of_mean))
    drawn = frame.stretch.times[rows], sample.target[rows], predictions[index][rows], rows >= sample.rows[cuts[index]]
    return Trial(error, error_of_mean, *drawn)
