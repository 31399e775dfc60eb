"""The cooling plant's power against the IT load and the weather."""

from dataclasses import replace

from hpcperf.analysis.correlation import pooled_result
from hpcperf.analysis.drivers import Input, Place, Variable, all_variables, find_variable
from hpcperf.analysis.drivers_study import Selection, plan_study
from hpcperf.analysis.heat_sensors import OUTDOOR, is_inlet
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.metrics import words_of
from hpcperf.model.result import Result
from hpcperf.query.roles import meters_by_role
from hpcperf.query.scope import Scope
from hpcperf.query.sources import signal_of

_ROLE_REMEDY = 'Name it with --power, or give it role = "cooling" in a site file (--site).'


def has_cooling(scope: Scope) -> bool:
    return any(meter.readings for meter in meters_by_role(scope.catalog.series)["cooling"])


def _cooling(scope: Scope) -> Variable:
    meters = [meter for meter in meters_by_role(scope.catalog.series)["cooling"] if meter.readings]
    names = sorted({meter.metric.name for meter in meters})
    if not meters:
        raise HpcperfError(f"No meter is known to measure the cooling. {_ROLE_REMEDY}")
    if len(names) > 1 and not all(meter.sensor.role for meter in meters):
        raise HpcperfError(f"Several meters could be the cooling's, and may overlap: {listing(names)}. {_ROLE_REMEDY}")
    return Variable(" + ".join(names), "W", tuple(signal_of([meter], as_power=True) for meter in meters))


def _plants(cooling: Variable) -> list[Place]:
    """Meters that cover the same nodes are one plant's."""
    plants: dict[tuple[tuple[str, ...], str], Place] = {}
    for place in cooling.places():
        nodes = place.target.signals[0].series.covers or ()
        first = plants.get((nodes, place.timebase), replace(place, nodes=nodes, parts={}, target=Input()))
        plants[nodes, place.timebase] = replace(first, target=Input(first.target.signals + place.target.signals, True))
    return list(plants.values())


def _weather(scope: Scope) -> Variable | None:
    """An inlet's or a node's temperature follows the cooling as much as it leads it, so it is not used unasked."""
    temperatures = [one for one in all_variables(scope) if one.quantity == "temperature" and not is_inlet(one)]
    found = [one for one in temperatures if OUTDOOR.search(words_of(one.name))]
    found = found or [one for one in temperatures if not any(series.node or series.covers for series in one.series)]
    if len(found) == 1:
        scope.note(f"The outdoor temperature was taken to be {found[0].name}.")
        return found[0]
    problem = f"Several temperatures could be the outdoor one ({listing(one.name for one in found)})"
    scope.note(f"{problem if found else 'There is no outdoor temperature'}, so none was used. --temperature names one.")
    return None


def model_cooling(scope: Scope, temperature: str | None, power: str | None, selection: Selection) -> Result:
    """`power` names the cooling's meter, and the selection's `meter` that of the IT load."""
    cooling = find_variable(replace(scope, meter=None), power) if power else _cooling(scope)
    load = replace(find_variable(scope, "power"), name="it_load")
    if set(load.series) & set(cooling.series):
        raise HpcperfError(f"{cooling.name} is also the only meter of the IT load. Name that one with --meter.")
    weather = find_variable(scope, temperature) if temperature else _weather(scope)
    drivers = [load, weather] if weather else [load]
    study = plan_study(scope, cooling, selection.among(_plants(cooling)), drivers, selection, needs_all=True)
    return pooled_result(scope, study, are_named=True)
