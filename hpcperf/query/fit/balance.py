"""From fitted draws to what each stretch is divided by, so that the parts add up to the meter.

A span gets its term's draw and its share of the base, times a gain that takes the model to the meter in each step.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import Array
from hpcperf.model.times import SECOND
from hpcperf.query.fit.observations import Window
from hpcperf.query.signals import Curve


class Model(NamedTuple):
    """A stretch's power: `base` plus the draws times the occupancy."""

    kind: Kind
    draws: Array
    base: float
    #: What the division uses for the base. It is above zero, so that every step's energy has an owner.
    floor: float
    mean_occupancy: Array
    #: The times at which one batch of readings ends and the next begins.
    batches: Array


class Weighed(NamedTuple):
    """What a window adds to its stretch's division."""

    edges: Array
    gain: Array
    #: Whether a piece's gain is the model's estimate, which is yet to be scaled to the meter's total.
    is_estimated: Array
    #: The meter less the model in the steps that the stretch's ends cut, where the run gets the meter by time.
    doubt: Array
    #: Over the estimated pieces: the run's share of the meter, and its gain times seconds by term and in all.
    owed: float
    seconds: Array
    #: By batch: the sums of occupancy times residual and of residuals, and the meter's joules less the estimate.
    scores: Array
    residuals: Array
    excess: Array


def weigh(model: Model, window: Window) -> Weighed:
    fraction, is_whole = window.stretch.fraction, window.is_whole(model.kind)
    occupancy, watts = window.readings(model.kind)
    residuals = watts - occupancy @ model.draws - model.base
    modelled, estimated = window.in_steps @ model.draws + model.floor, watts
    if model.kind == Kind.INSTANT:
        # Two instants say little about what ran between them, so they only correct the model.
        at_end, watts_at_end = window.readings(model.kind, at_end=True)
        correction = (residuals + watts_at_end - at_end @ model.draws - model.base) / 2
        estimated = np.maximum(modelled - model.floor + model.base + correction, 0.0)

    step = np.repeat(np.arange(len(watts)), np.diff(window.first))
    drawn, factor = window.in_pieces @ model.draws, _factor(window)
    is_estimated = is_whole[step] & ~np.isnan(window.rate)
    by_time = fraction * window.rate / (drawn + fraction * model.floor)
    gain = np.where(is_estimated, (estimated / modelled)[step] * factor, by_time)
    doubt = np.where((window.is_read & ~is_whole)[step], window.rate - (drawn + model.floor) * factor, 0.0)
    lengths = np.diff(window.edges)[is_estimated] / SECOND
    weights = gain[is_estimated] * lengths

    batch = np.searchsorted(model.batches, window.stamps[:-1][is_whole], "right")
    scores, excess = np.zeros((len(model.batches) + 1, len(model.draws))), np.zeros(len(model.batches) + 1)
    np.add.at(scores, batch, ((occupancy - model.mean_occupancy) * residuals[:, None])[is_whole])
    np.add.at(excess, batch, ((window.watts - estimated) * np.diff(window.stamps) / SECOND)[is_whole])
    residual_sums = np.bincount(batch, residuals[is_whole], len(excess))
    return Weighed(
        window.edges, gain, is_estimated, np.nan_to_num(doubt), fraction * float(window.rate[is_estimated] @ lengths),
        np.append(weights @ window.in_pieces[is_estimated], fraction * weights.sum()), scores, residual_sums, excess,
    )  # fmt: skip


def _factor(window: Window) -> Array | float:
    factor = window.stretch.meter.signal.factor
    return factor.on(window.edges).left if isinstance(factor, Curve) else factor


@dataclass(frozen=True)
class Division:
    """How a stretch of a meter goes to a run's contexts."""

    edges: Array
    gain: Array
    doubt: Array
    term_of_context: Array
    draws: Array
    base: float
    #: The meter's place among those of its fit.
    meter: int
    #: A figure's independent errors: from each second in a term, each joule, and each second's share of the base.
    by_term: Array
    by_value: Array
    by_share: Array

    @property
    def start(self) -> int:
        return int(self.edges[0])

    @property
    def end(self) -> int:
        return int(self.edges[-1])

    def between(self, start: int, end: int) -> "Division":
        low, high = int(np.searchsorted(self.edges, start, "right")) - 1, int(np.searchsorted(self.edges, end))
        return replace(self, edges=self.edges[low : high + 1], gain=self.gain[low:high], doubt=self.doubt[low:high])


def division_of(windows: list[Weighed], model: Model, term_of_context: Array, root: Array, meter: int) -> Division:
    """`root` is a square root of the covariance of the draws."""
    edges = np.concatenate([windows[0].edges[:1], *(window.edges[1:] for window in windows)])
    seconds = np.sum([window.seconds for window in windows], axis=0)
    total = float(seconds @ np.append(model.draws, model.floor))
    scale = sum(window.owed for window in windows) / total if total else 1.0
    gain = np.concatenate([np.where(window.is_estimated, window.gain * scale, window.gain) for window in windows])
    # The run's total is fixed, so what a higher draw adds to one figure comes out of all of them.
    by_value = (seconds[:-1] - seconds[-1] * model.mean_occupancy) @ root / (total or np.inf)
    doubt = np.concatenate([window.doubt for window in windows])
    by_share = model.mean_occupancy @ root
    return Division(edges, gain, doubt, term_of_context, model.draws, model.floor, meter, root, by_value, by_share)
