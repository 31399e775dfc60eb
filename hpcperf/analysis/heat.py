"""Degrees by node, rack, phase or job, from a first-order thermal model with delay. See docs/heat.md."""

from dataclasses import replace

import pandas as pd

from hpcperf.analysis.cooling import has_cooling, model_cooling
from hpcperf.analysis.correlation import trial_result
from hpcperf.analysis.drivers_fit import HELD_OUT, Trial
from hpcperf.analysis.drivers_study import Selection, Study, per
from hpcperf.analysis.heat_jobs import heat_of_jobs
from hpcperf.analysis.heat_phases import heat_of_phases
from hpcperf.analysis.heat_places import model_places
from hpcperf.analysis.heat_sensors import Sensors, by_rack, find_sensors
from hpcperf.analysis.heat_steps import at_best_step
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.result import Result
from hpcperf.query.scope import Scope
from hpcperf.store.catalog import Catalog

KEYS = ("node", "rack", "phase", "job")
_DEGREES = (
    "temperature", "degrees", "degrees_low", "degrees_high", "reached", "error", "error_of_mean", "excess",
    "excess_low", "excess_high",
)  # fmt: skip
_MEANINGS = {
    "node": "gain is the settled rise for each unit of power.",
    "rack": "gain is the settled rise for each unit of power. A rack's temperature and power are means over its nodes.",
    "phase": "degrees is how far the temperature would settle if all of a node's ranks stayed in the phase.",
    "job": "degrees is how far a job's mean power would raise its nodes over idle, once settled; reached, by its end.",
}


def _result(scope: Scope, sensors: Sensors, by: str, table: pd.DataFrame, first: list[str]) -> Result:
    degrees, load = sensors.temperature.unit, sensors.power.unit if sensors.power else "W"
    units = dict.fromkeys(_DEGREES, degrees) | dict.fromkeys(("gain", "gain_low", "gain_high"), per(degrees, load))
    units |= {"power": load, "added_power": load, "time_constant": "s", "delay": "s"}
    drivers = [one.name for one in (sensors.power, sensors.inlet) if one] if sensors.power else ["the phases' shares"]
    model = (
        f"{sensors.temperature.name} was fitted to {' and '.join(drivers)}, through a delay and a first-order lag. "
        f"Intervals are 95 %. error is the root mean square on the last {100 * HELD_OUT:.0f} % of the time, for a fit "
        "that did not see it. These are associations in the data, and no proof of cause."
    )
    notes = scope.final_notes(*first, _MEANINGS[by], model)
    keys = ["run", "phase"] if by == "phase" else [by]
    return Result(table, {name: units[name] for name in table if name in units}, notes, keys, analysis="heat")


def _with_trial(result: Result, study: Study, trial: Trial | None, place: str = "") -> Result:
    if not trial:
        return result
    drawn = trial_result(study, trial)
    return replace(result, details={"fit": replace(drawn, notes=[f"{drawn.notes[0]} on {place}"]) if place else drawn})


def _is_only_a_plant(scope: Scope) -> bool:
    on_nodes = (
        series.node and not series.covers for series in scope.catalog.series if series.metric.quantity == "temperature"
    )
    return has_cooling(scope) and not any(on_nodes)


def heat(
    catalog: Catalog, by: str | None = None, *, cooling: bool = False, temperature: str | None = None,
    power: str | None = None, selection: Selection | None = None,
) -> Result:  # fmt: skip
    """By default by phase if a run is named, and else by node; or of the cooling, if no node has a temperature."""
    selection = selection or Selection()
    scope = selection.scope(catalog)
    if by is not None and (by not in KEYS or cooling):
        raise HpcperfError(f"--by {by}: use one of {listing(KEYS)}, and not with --cooling.")
    if cooling or (not (by or temperature or power) and _is_only_a_plant(scope)):
        return model_cooling(scope, temperature, power, selection)
    by = by or ("phase" if selection.run else "node")
    sensors = find_sensors(scope, temperature, power, selection)
    if by == "phase":
        table, study, trial = heat_of_phases(scope, sensors, selection)
        return _with_trial(_result(scope, sensors, by, table, []), study, trial)
    if by == "job":
        if not catalog.jobs.parts:
            raise HpcperfError("The store has no jobs. Import a scheduler's log.")
        study = at_best_step(scope, sensors.study(scope, selection), selection)
        return _result(scope, sensors, by, heat_of_jobs(scope, study), [])
    study = by_rack(scope, sensors, selection) if by == "rack" else sensors.study(scope, selection)
    study = at_best_step(scope, study, selection)
    modelled = study.by_place()
    if lacking := [one.name for one in sensors.places if by == "node" and one.name not in modelled]:
        scope.note(f"Left out, with too little data or none beside the power: {listing(lacking)}.")
    table, shown, trial = model_places(scope, study, by)
    hot = table[by][table["hot"].eq(True)]
    verdict = (
        f"Hotter than their power explains: {listing(hot)}."
        if len(hot)
        else f"No {by} is hotter than its power explains."
    )
    return _with_trial(
        _result(scope, sensors, by, table, [verdict] if table["hot"].notna().any() else []), study, trial, shown
    )
