"""A thermal model for each node or rack, and which of them run hotter than their power explains."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np
import pandas as pd

from hpcperf.analysis.drivers_effects import UNKNOWN, Estimate, quantile
from hpcperf.analysis.drivers_fit import Fit, Trial, fit_drivers, hold_out, read_pilot
from hpcperf.analysis.drivers_frames import FEWEST_ROWS, Frame, Stretch, filled, read_frames, varies
from hpcperf.analysis.drivers_study import Study
from hpcperf.analysis.heat_sensors import INLET, POWER
from hpcperf.analysis.thermal_response import Model, Response
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.shapes import Array
from hpcperf.model.statistics import MAD_TO_SIGMA
from hpcperf.parallel import run_all
from hpcperf.query.scope import Scope

T = TypeVar("T")

_PLACES_PER_TASK, _LEVEL_BLOCKS = 8, 8
#: An inlet sensor with less of a place's time is not used there.
_NEEDED_SHARE = 0.5
#: A hot place is surely this many degrees over its peers, and this many of their standard deviations.
HOT_DEGREES, HOT_DEVIATIONS = 1.0, 3.0
_FEWEST_PEERS, _FEWEST_FOR_A_SPREAD = 3, 5


@dataclass(frozen=True)
class Thermal:
    """One place's model."""

    gain: Estimate = UNKNOWN
    #: In seconds.
    time_constant: float = np.nan
    delay: float = np.nan
    #: Why there is no gain.
    problem: str = ""


def fit_heat(frames: list[Frame], start: Model | None = None, every: list[Stretch] | None = None) -> Fit | None:
    return fit_drivers(frames, list(range(len(frames[0].drivers))), _NEEDED_SHARE, every, start=start)


def thermal_of(frames: list[Frame], fit: Fit | None, seconds: float) -> Thermal:
    if sum(int(frame.paired[POWER].sum()) for frame in frames) == 0:
        return Thermal(problem="the temperature and the power have no overlap in time")
    if not fit:
        return Thermal(problem=f"there is too little data, where {FEWEST_ROWS} steps are needed")
    if not any(varies(frame.target) for frame in frames):
        return Thermal(problem="the temperature is constant")
    if not any(varies(frame.drivers[POWER]) for frame in frames):
        return Thermal(problem="the power is constant")
    gain = fit.effects.of(POWER)
    # A level power's readings are all noise, and would give a gain of zero with a narrow interval.
    if not (gain.low > 0 and gain.p < 0.01):
        return Thermal(problem="the temperature does not clearly follow the power, which may vary too little")
    return Thermal(gain, *fit.response(POWER, seconds))


def shared_start(study: Study) -> Model | None:
    """A model of many places at once, from which each one's own is quickly found."""
    fit = fit_heat(read_pilot(study.stretches)) if len(study.by_place()) > 1 else None
    return fit.model if fit and fit.model.response_of(POWER) != Response() else None


def _for_places(function: Callable[[list[Frame]], T], places: list[list[Stretch]]) -> list[T]:
    return [function(list(read_frames(stretches))) for stretches in places]


def map_places(study: Study, function: Callable[[list[Frame]], T]) -> dict[str, T]:
    names, places = zip(*study.by_place().items(), strict=True)
    batches = [list(places[at : at + _PLACES_PER_TASK]) for at in range(0, len(places), _PLACES_PER_TASK)]
    results = run_all("heat", [partial(_for_places, function, batch) for batch in batches])
    return dict(zip(names, chain.from_iterable(results), strict=True))


def note_problems(scope: Scope, study: Study, models: dict[str, Thermal]) -> None:
    problems: dict[str, list[str]] = {}
    for name, model in models.items():
        problems.setdefault(model.problem, []).append(name)
    told = [f"No model for {listing(names)}: {problem}." for problem, names in problems.items() if problem]
    if "" not in problems:
        raise HpcperfError(
            f"{study.target.name} cannot be modelled against {study.drivers[POWER].name}. {' '.join(told)}"
        )
    for text in told:
        scope.note(text)


def _levels(frames: list[Frame], fit: Fit | None) -> Array:
    """The means of temperature, lagged power and inlet in each of a few blocks of time."""
    pieces = []
    for frame in frames:
        power = fit.model.response_of(POWER)(filled(frame.drivers[POWER])) if fit else frame.drivers[POWER]
        has_inlet = len(frame.drivers) > INLET and frame.paired[INLET].sum() > _NEEDED_SHARE * frame.paired[POWER].sum()
        inlet = filled(frame.drivers[INLET]) if has_inlet else np.full(len(power), np.nan)
        pieces.append(np.array([frame.target, power, inlet])[:, frame.paired[POWER]])
    values = np.hstack(pieces)
    if values.shape[1] < FEWEST_ROWS:
        return np.full((3, _LEVEL_BLOCKS), np.nan)
    return np.array([block.mean(axis=1) for block in np.array_split(values, _LEVEL_BLOCKS, axis=1)]).T


def _model_place(start: Model | None, seconds: float, frames: list[Frame]) -> tuple[Thermal, float, float, Array]:
    fit = fit_heat(frames, start)
    model = thermal_of(frames, fit, seconds)
    fit = None if model.problem else fit
    trial = hold_out(fit) if fit else None
    return model, trial.error if trial else np.nan, trial.error_of_mean if trial else np.nan, _levels(frames, fit)


def _excess(scope: Scope, study: Study, table: pd.DataFrame, levels: Array, kind: str) -> pd.DataFrame:
    """Each place's temperature, less what the median place would have at its power and inlet."""
    temperature, power, inlet = levels.transpose(1, 0, 2)
    known = ~np.isnan(temperature).any(axis=1)
    if known.sum() < _FEWEST_PEERS:
        scope.note(f"Telling which {kind}s run hot takes at least {_FEWEST_PEERS} of them.")
        return table.assign(excess=np.nan, excess_low=np.nan, excess_high=np.nan, hot=None)
    uses_inlet = not np.isnan(inlet[known]).any()
    if len(study.drivers) > INLET and not uses_inlet:
        scope.note(f"Some {kind}s lack {study.drivers[INLET].name}, so excess includes differences in the inlet.")
    gains = table["gain"].dropna()
    gain = gains.median()
    margin = 1.25 * np.sqrt(np.mean((table["gain_high"] - table["gain"]) ** 2) / len(gains))
    rests = temperature - gain * power - (inlet if uses_inlet else 0)
    rest, errors = rests.mean(axis=1), rests.std(axis=1, ddof=1) / np.sqrt(_LEVEL_BLOCKS)
    excess, load = rest - np.median(rest[known]), power.mean(axis=1)
    # The median is one place's figure, or two, and has their error.
    errors = np.hypot(errors, 1.25 * np.sqrt(np.mean(errors[known] ** 2) / known.sum()))
    margins = np.hypot(quantile(_LEVEL_BLOCKS - 1) * errors, margin * (load - np.median(load[known])))
    spread = MAD_TO_SIGMA * np.median(np.abs(excess[known])) if known.sum() >= _FEWEST_FOR_A_SPREAD else 0
    is_hot = (excess - margins > HOT_DEGREES) & (excess > HOT_DEVIATIONS * spread)
    at = "its power and inlet" if uses_inlet else "its power"
    scope.note(f"excess is a {kind}'s mean temperature less what the median {kind} would have at {at}.")
    hot = pd.Series(is_hot, dtype=object).where(known, None)
    return table.assign(excess=excess, excess_low=excess - margins, excess_high=excess + margins, hot=hot)


def model_places(scope: Scope, study: Study, kind: str) -> tuple[pd.DataFrame, str, Trial | None]:
    """The table, hottest first; and the name and the trial of the first place that has a model."""
    start = shared_start(study)
    found = map_places(study, partial(_model_place, start, study.seconds))
    note_problems(scope, study, {name: outcome[0] for name, outcome in found.items()})
    rows = [
        {
            kind: name,
            "temperature": levels[0].mean(),
            "power": levels[1].mean(),
            "gain": model.gain.value,
            "gain_low": model.gain.low,
            "gain_high": model.gain.high,
            "time_constant": model.time_constant,
            "delay": model.delay,
            "error": error,
            "error_of_mean": error_of_mean,
        }
        for name, (model, error, error_of_mean, levels) in found.items()
    ]
    table = _excess(scope, study, pd.DataFrame(rows), np.array([outcome[3] for outcome in found.values()]), kind)
    table = table.sort_values("excess", ascending=False, kind="stable", ignore_index=True)
    shown = str(table[kind][table["gain"].notna()].iloc[0])
    fit = fit_heat(list(read_frames(study.by_place()[shown])), start)
    return table, shown, hold_out(fit) if fit else None
