"""Variables: what can be a target or a driver, and which of a variable's series belong to a place."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

from hpcperf.model.errors import HpcperfError
from hpcperf.model.metrics import words_of
from hpcperf.model.shapes import NONE, natural_order
from hpcperf.model.times import Clock
from hpcperf.model.units import rate_unit
from hpcperf.query.meters import is_meter
from hpcperf.query.reduction import Reduction
from hpcperf.query.roles import stated_role
from hpcperf.query.scope import UNIT_REMEDY, Scope
from hpcperf.query.signals import Curve, Signal
from hpcperf.query.sources import signals_for
from hpcperf.query.vocabulary import Measure, find_measure
from hpcperf.store.series import Series

#: Keys that name a part of a node. A driver belongs to a target unless they differ in one.
_PARTS = ("device", "socket", "package", "die", "numa", "core", "cpu", "hwthread", "rank", "thread")
_STATISTIC = re.compile(r"[\W_]*(min|max|ave|avg|mean|std)$")


@dataclass(frozen=True)
class Input:
    """A variable at one place: the sum or the mean of its signals, or what runs did there."""

    signals: tuple[Signal, ...] = ()
    adds: bool = False
    #: With `adds`, these are zero outside their runs.
    curves: tuple[Curve, ...] = ()
    #: The part of each cell over which curves are averaged, in steps from its middle.
    window: tuple[float, float] = (-0.5, 0.5)
    scale: float = 1.0

    def __bool__(self) -> bool:
        return bool(self.signals or self.curves)

    def signals_between(self, start: int, end: int) -> list[Signal]:
        return [one for one in self.signals if one.extent[0] < end and one.extent[1] >= start]

    @property
    def extent(self) -> tuple[int, int]:
        extents = [one.extent for one in self.signals] + [(int(c.edges[0]), int(c.edges[-1])) for c in self.curves]
        return min(start for start, _ in extents), max(end for _, end in extents)


@dataclass(frozen=True)
class Place:
    """Where a target is measured: a node, a part of one, a rack, or the whole machine, which names no nodes."""

    name: str
    nodes: tuple[str, ...]
    timebase: str
    target: Input
    parts: dict[str, str | int] = field(default_factory=dict)
    drivers: tuple[Input, ...] = ()


def nodes_of(signal: Signal) -> tuple[str, ...]:
    node = str(signal.keys.get("node", NONE))
    return signal.series.covers or (() if node == NONE else (node,))


def _parts_of(signal: Signal) -> dict[str, str | int]:
    return {key: signal.keys[key] for key in _PARTS if signal.keys.get(key, NONE) != NONE}


@dataclass(frozen=True, eq=False)
class Variable:
    """A gauge, or the rate of an amount."""

    name: str
    unit: str
    signals: tuple[Signal, ...]

    @property
    def series(self) -> list[Series]:
        return [series for signal in self.signals for series in signal.parts]

    @property
    def quantity(self) -> str:
        quantity = self.signals[0].series.metric.quantity
        return "power" if quantity == "energy" else quantity

    @cached_property
    def _by_node(self) -> dict[str, list[Signal]]:
        found = defaultdict(list)
        for signal in self.signals:
            for node in nodes_of(signal) or ("",):
                found[node].append(signal)
        return dict(found)

    def at(self, place: Place) -> Input:
        """The place's own series; or else those inside it, taken together; or else those of what it lies in."""
        near = [one for node in (*place.nodes, "") for one in self._by_node.get(node, [])]
        fitting = [
            (set(nodes_of(signal)), signal)
            for signal in {id(one): one for one in (near if place.nodes else self.signals)}.values()
            if signal.series.timebase == place.timebase
            and all(place.parts.get(key, value) == value for key, value in _parts_of(signal).items())
        ]
        nodes = set(place.nodes)
        own = [signal for covered, signal in fitting if covered == nodes]
        inside = [(covered, signal) for covered, signal in fitting if covered and (covered < nodes or not nodes)]
        around = [(covered, signal) for covered, signal in fitting if covered > nodes]
        chosen = own or _finest(inside) or _finest(around) or [signal for covered, signal in fitting if not covered]
        return Input(tuple(chosen), self.quantity == "power" or self.signals[0].series.metric.kind.is_amount)

    def places(self) -> list[Place]:
        """One for each series of a target."""
        labels = [tuple(sorted(signal.series.labels.items())) for signal in self.signals]
        common = set.intersection(*map(set, labels))
        places = []
        for signal, own in zip(self.signals, labels, strict=True):
            if signal.series.clock == Clock.ORDER:
                raise HpcperfError(f"The stamps of {self.name} have no unit, and give order only. {UNIT_REMEDY}")
            nodes, parts = nodes_of(signal), _parts_of(signal)
            where = signal.series.node or next(iter(signal.series.place.values()), "") or "".join(nodes[:1])
            told = parts | {key: value for key, value in own if (key, value) not in common and len(signal.parts) == 1}
            name = " ".join([where or "(system)", *(f"{key} {value}" for key, value in told.items())])
            places.append(Place(name, nodes, signal.series.timebase, Input((signal,)), parts))
        return sorted(places, key=lambda place: (natural_order(place.name), place.timebase, place.target.extent))


def _finest(signals: list[tuple[set[str], Signal]]) -> list[Signal]:
    """Series of different reach may include each other, so nodes' own go before those of racks."""
    fewest = min((len(covered) for covered, _ in signals), default=0)
    taken: set[str] = set()
    chosen = []
    for covered, signal in sorted(signals, key=lambda entry: len(entry[0])):
        if len(covered) == fewest or not covered & taken:
            chosen.append(signal)
            taken |= covered
    return chosen


def variable_of(scope: Scope, measure: Measure, parts: tuple[str, ...] = ()) -> Variable:
    """`parts` are the parts of a node, such as device, to keep apart if the measure has them."""
    if measure.factor or not measure.series:
        raise HpcperfError(f"{measure.name} is not a series of readings. `hpcperf info` lists those of the store.")
    measure = replace(measure, name="power") if measure.metered else measure
    found = signals_for(scope, measure, Reduction(("node", *parts)), False, False)
    signals = tuple(signal for signal in found if signal.series.readings)
    if not signals:
        raise HpcperfError(f"There is too little data: {measure.name} has only placeholders, and no readings.")
    series = signals[0].series
    if measure.metered:
        return Variable("power", "W", signals)
    unit = rate_unit(series.unit) if series.metric.kind.is_amount else series.unit
    return Variable(series.metric.name, unit, signals)


def find_variable(scope: Scope, name: str, parts: tuple[str, ...] = ()) -> Variable:
    """By any name that a question could use. `power` is also the one metric of power that states no unit."""
    if name.casefold() == "power" and not any(map(is_meter, scope.catalog.series)):
        found = [one for one in all_variables(scope, parts) if one.quantity == "power"]
        if len(found) == 1:
            return found[0]
    try:
        return variable_of(scope, find_measure(scope, name), parts)
    except HpcperfError as error:
        joined = [one for one in all_variables(scope, parts) if one.name.casefold() == name.casefold()]
        if joined:
            return joined[0]
        raise HpcperfError(str(error).replace(", or add GROUP BY metric", "")) from None


def _without_place(series: Series) -> str:
    """`r1_inlet_temp` and `r2_inlet_temp`, which each cover their rack, are one variable: `inlet_temp`."""
    words = words_of(series.metric.name).split()
    own = {word for place in series.place.values() for word in words_of(place).split()} if series.covers else set()
    rest = [word for word in words if word not in own]
    return "_".join(rest) if rest and rest != words else series.metric.name


def all_variables(scope: Scope, parts: tuple[str, ...] = ()) -> list[Variable]:
    """One for each metric, in order of name."""
    runs = scope.runs()
    groups: dict[tuple[str, str, bool], list[Series]] = defaultdict(list)
    for series in scope.catalog.series:
        if series.readings and (series.run is None or series.run in runs):
            groups[_without_place(series).casefold(), series.unit, series.metric.kind.is_amount].append(series)
    variables: list[Variable] = []
    for (_, unit, _), found in sorted(groups.items(), key=lambda entry: (natural_order(entry[0][0]), entry[0])):
        variable = variable_of(scope, Measure(found[0].metric.name, series=tuple(found)), parts)
        if len({series.metric.name.casefold() for series in found}) > 1:
            variable = replace(variable, name=_without_place(found[0]))
        is_taken = any(other.name == variable.name for other in variables)
        variables.append(replace(variable, name=f"{variable.name} ({unit or 'rate'})") if is_taken else variable)
    return variables


def stem_of(variable: Variable) -> tuple[str, str]:
    """`powermax` as power and max. The second is empty if the name ends in no statistic."""
    match = _STATISTIC.search(name := variable.name.casefold())
    return (name[: match.start()], match[1]) if match and match.start() else (name, "")


def measures_the_same(target: Variable, other: Variable) -> bool:
    """Whether a variable is the target in another form: its minimum or maximum, or another meter of its energy."""
    if stem_of(target)[0] == stem_of(other)[0]:
        return True
    first, second = target.signals[0].series, other.signals[0].series
    if not target.quantity == other.quantity == "power" or stated_role(first) != stated_role(second):
        return False
    if first.node and second.node and not (first.covers or second.covers):
        return bool(first.device) == bool(second.device) or not (first.device or all(s.device for s in other.series))
    return first.metric.quantity != second.metric.quantity and first.covers == second.covers
