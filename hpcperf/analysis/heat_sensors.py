"""Which temperature, power and inlet a thermal model is of."""

import re
from dataclasses import dataclass, replace

from hpcperf.analysis.drivers import Input, Place, Variable, all_variables, find_variable, nodes_of
from hpcperf.analysis.drivers_study import Selection, Study, plan_study
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.metrics import words_of
from hpcperf.model.shapes import natural_order
from hpcperf.query.scope import Scope

POWER, INLET = 0, 1
_INLET = re.compile(r"\b(inlet|intake|ambient|supply)")
OUTDOOR = re.compile(r"\b(outdoor|outside|external|weather|wet ?bulb|dry ?bulb|owb|oat)")
#: Parts of a node, and the words that a sensor's name has for each.
PARTS = {
    "cpu": r"\b(cpu|processor|package|pkg|socket|coretemp|tctl)",
    "gpu": r"\b(gpu|accelerator|acc\b|nv\b|nvml|dcgm)",
    "memory": r"\b(mem\b|memory|dram|dimm)",
}


def is_inlet(variable: Variable) -> bool:
    return variable.quantity == "temperature" and bool(_INLET.search(words_of(variable.name)))


def _part_of(variable: Variable) -> str:
    named = next((part for part, words in PARTS.items() if re.search(words, words_of(variable.name))), "")
    return named or ("gpu" if all(series.device for series in variable.series) else "")


def find_temperature(scope: Scope, part: str = "") -> Variable:
    """The temperature of a `part`, such as gpu; or with none, the one that best stands for a node."""
    every = [one for one in all_variables(scope) if one.quantity == "temperature"]
    if not every:
        raise HpcperfError(
            "The store has no temperature. If a column is one, import it with --column 'NAME=NAME[degC]'."
        )
    inside = [one for one in every if not is_inlet(one) and not OUTDOOR.search(words_of(one.name))]
    inside = [one for one in inside if any(series.node for series in one.series)] or inside
    found = [one for one in inside if _part_of(one) == (part or "cpu")]
    found = found or [one for one in inside if not (part and _part_of(one))]
    if len(found) != 1:
        names = listing(f'"{one.name}"' for one in found or every)
        problem = (
            "Several temperatures could be meant"
            if found
            else f"No temperature is that of the {part or 'node'}; there are"
        )
        raise HpcperfError(f"{problem}: {names}. Name one, as in `hpcperf heat STORE --temperature NAME`.")
    if len(every) > 1 or part:
        scope.note(f"The temperature of the {part or 'node'} was taken to be {found[0].name}.")
    return found[0]


@dataclass(frozen=True)
class Sensors:
    temperature: Variable
    places: list[Place]
    #: None if the store has no meter, and then `refusal` says so.
    power: Variable | None
    refusal: str
    inlet: Variable | None

    def study(self, scope: Scope, selection: Selection, places: list[Place] | None = None) -> Study:
        """The temperature against `POWER` and, if there is one, `INLET`."""
        if not self.power:
            raise HpcperfError(
                f"A thermal model needs the power that heats {self.temperature.name}. {self.refusal} --power names any "
                f"other load, and `hpcperf correlate STORE {self.temperature.name}` tries all that there are."
            )
        study = plan_study(scope, self.temperature, places or self.places, [self.power], selection, needs_all=True)
        if not (inlet := self.inlet):
            return study
        stretches = [
            one._replace(place=replace(one.place, drivers=(*one.place.drivers, inlet.at(one.place))))
            for one in study.stretches
        ]
        return replace(study, drivers=[self.power, inlet], stretches=stretches)


def _find_power(scope: Scope, temperature: Variable, variables: list[Variable], parts: tuple[str, ...]) -> Variable:
    """The meter of the same part of the node, if there is just one, and else the node's."""
    part = _part_of(temperature)
    own = [one for one in variables if one.quantity == "power" and part and _part_of(one) == part]
    return own[0] if len(own) == 1 and not scope.meter else find_variable(scope, "power", parts)


def find_sensors(scope: Scope, temperature: str | None, power: str | None, selection: Selection) -> Sensors:
    target = find_variable(scope, temperature) if temperature else find_temperature(scope)
    places = selection.among(target.places())
    parts = tuple(sorted({key for place in places for key in place.parts}))
    variables = all_variables(replace(scope, notes=[]), parts)
    load, refusal = find_variable(scope, power, parts) if power else None, ""
    try:
        load = load or _find_power(scope, target, variables, parts)
    except HpcperfError as error:
        if scope.meter or any(one.quantity == "power" for one in variables):
            raise
        refusal = str(error)
    own = set(target.series)
    inlets = [one for one in variables if is_inlet(one) and not own & set(one.series) and any(map(one.at, places))]
    # The sensor nearest to the nodes says most about the air that they get.
    inlet = max(inlets, key=lambda one: len(one.signals), default=None)
    return Sensors(target, places, load, refusal, inlet)


def by_rack(scope: Scope, sensors: Sensors, selection: Selection) -> Study:
    """A rack's temperature and power are the means over its nodes, so that racks of any size compare."""
    racks: dict[tuple[str, str], list[Place]] = {}
    for place in sensors.places:
        names = {scope.catalog.place_of(node).get("rack", "") for node in place.nodes}
        if len(names) == 1 and (rack := names.pop()):
            racks.setdefault((rack, place.timebase), []).append(place)
    if not racks:
        raise HpcperfError(
            f"No rack is known for the sensors of {sensors.temperature.name}. Give racks with --site FILE."
        )
    places = [
        Place(
            rack,
            tuple(dict.fromkeys(node for place in found for node in place.nodes)),
            timebase,
            Input(tuple(signal for place in found for signal in place.target.signals)),
        )
        for (rack, timebase), found in sorted(racks.items(), key=lambda entry: natural_order(entry[0][0]))
    ]
    study = sensors.study(scope, selection, places)
    stretches = []
    for stretch in study.stretches:
        power, *others = stretch.place.drivers
        # Meters may cover other nodes of the rack than the thermometers do.
        meters = power.signals_between(stretch.start, stretch.end)
        metered = {node for signal in meters for node in nodes_of(signal)} or set(stretch.place.nodes)
        per_node = replace(power, scale=1 / len(metered)) if power.adds else power
        stretches.append(stretch._replace(place=replace(stretch.place, drivers=(per_node, *others))))
    return replace(study, stretches=stretches)
