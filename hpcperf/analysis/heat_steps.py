"""The step of a thermal model. Instants of a power that changes faster than it is read act as noise in the driver,
which lowers the gain and lengthens the time constant. Longer steps average that out.
"""

from dataclasses import replace

import numpy as np

from hpcperf.analysis.drivers_fit import hold_out, read_pilot
from hpcperf.analysis.drivers_frames import FEWEST_IN_STRETCH
from hpcperf.analysis.drivers_study import Selection, Study
from hpcperf.analysis.heat_places import fit_heat, thermal_of
from hpcperf.analysis.heat_sensors import POWER
from hpcperf.model.times import format_duration
from hpcperf.query.scope import Scope

_FACTORS = (3, 10, 30)
#: Errors on the held-out time, as shares of the mean's: one that needs no other try, and one that is of no use.
_GOOD, _USELESS = 0.1, 0.8
#: A longer step blurs the time constant and short jobs, so it must cut the error to this share.
_WORTH_IT = 0.6


def _coarser(study: Study, factor: int) -> Study:
    stretches = [one._replace(length=one.length // factor, step=one.step * factor) for one in study.stretches]
    long_enough = [one for one in stretches if one.length >= FEWEST_IN_STRETCH]
    return replace(study, stretches=long_enough, step=study.step * factor)


def _relative_error(study: Study) -> float:
    """Infinite if there is no clear gain."""
    pilot = read_pilot(study.stretches)
    fit = fit_heat(pilot)
    trial = hold_out(fit) if fit and not thermal_of(pilot, fit, study.seconds).problem else None
    return trial.error / trial.error_of_mean if trial and trial.error_of_mean > 0 else np.inf


def at_best_step(scope: Scope, study: Study, selection: Selection) -> Study:
    """A step that was asked for stays."""
    if selection.step or (first := _relative_error(study)) <= _GOOD:
        return study
    best, least = study, first
    for factor in _FACTORS:
        trial = _coarser(study, factor)
        if least <= _GOOD / 2 or trial.by_place().keys() != study.by_place().keys():
            break
        if (error := _relative_error(trial)) < min(_WORTH_IT * least, _USELESS):
            best, least = trial, error
    if best is not study:
        own = "had no clear gain" if np.isinf(first) else f"left {100 * first:.0f} %"
        scope.note(
            f"The model uses means over {format_duration(best.step)}, which leave {100 * least:.0f} % of a constant's "
            f"error on the held-out time; at {format_duration(study.step)} it {own}. {study.drivers[POWER].name} may "
            "change faster than it is read. --step sets the step."
        )
    return best
