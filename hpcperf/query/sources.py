"""From a measure's series to the signals that a question reads: meters are chosen, and scopes are never mixed."""

from collections import defaultdict
from dataclasses import replace

from hpcperf.model.errors import listing
from hpcperf.model.shapes import NONE
from hpcperf.model.site import TOPOLOGY_KEYS
from hpcperf.query.meter_choice import NodeMeters
from hpcperf.query.meters import is_meter, level_of
from hpcperf.query.reduction import Reduction
from hpcperf.query.roles import choose_it_meters
from hpcperf.query.scope import Scope
from hpcperf.query.signals import ANY_DEVICE, Signal
from hpcperf.query.vocabulary import Measure
from hpcperf.store.series import Series

SERIES = "#series"
#: Labels of the parts of a node, beside which a source may also give the whole.
_PARTS = {"socket", "package", "die", "numa", "memorydomain", "memory_domain", "core", "cpu", "hwthread", "device"}


def signal_of(parts: list[Series], as_power: bool = False) -> Signal:
    keys = [series.keys() for series in parts]
    shared = {key: value for key, value in keys[0].items() if all(other.get(key) == value for other in keys)}
    return Signal(parts, {"device": NONE} | shared, as_power, device=str(shared.get("device", "")))


def signals_for(scope: Scope, measure: Measure, reduction: Reduction, adds_up: bool, by_context: bool) -> list[Signal]:
    series = list(measure.series)
    if measure.metered or (adds_up and all(map(is_meter, series))):
        choices = choose_it_meters(scope, measure, reduction, adds_up)
        series = [meter for choice in choices for meter in choice.host + choice.devices]
        by_device = "device" in reduction.names
        if adds_up or measure.name == "energy":
            signals = [
                signal for choice in choices for signal in _energy_signals(scope, choice, by_device or by_context)
            ]
        else:
            signals = [signal for choice in choices for signal in _power_signals(scope, choice, by_device)]
        if not scope.meter and not reduction.names & {"sensor", "metric"}:
            _add_stand_ins(scope, signals, list(measure.series))
            signals = _with_remainders(scope, signals) if adds_up else signals
    else:
        series = _at_one_scope(scope, series, reduction.names)
        signals = [signal_of([one]) for one in series if one.readings]
    if absent := [str(one) for one in series if not one.readings and scope.may_hold(one.keys())]:
        scope.note(f"The answer is partial: there are only placeholders, and no readings, for {listing(absent)}.")
    # A node whose only series is empty still gets its row.
    nodes = {signal.series.node for signal in signals}
    empty = [one for one in series if not one.readings]
    return keyed(
        signals + [signal_of([one]) for one in empty if one.node not in nodes or set(reduction.keys) & set(one.labels)]
    )


def keyed(signals: list[Signal]) -> list[Signal]:
    """Give all signals the same keys, and each a number."""
    labels = {key for signal in signals for key in signal.keys} - {"rank", "thread"} | set(TOPOLOGY_KEYS)
    for index, signal in enumerate(signals):
        signal.keys = dict.fromkeys(labels, NONE) | signal.keys | {SERIES: index}
    return signals


def _add_stand_ins(scope: Scope, signals: list[Signal], meters: list[Series]) -> None:
    """Where a node's meter was replaced by another of the whole node, each speaks for its own time."""
    alternatives: dict[tuple[str, str], list[Series]] = defaultdict(list)
    for meter in meters:
        if meter.readings and meter.node and not (meter.run or meter.sensor.role or meter.labels or meter.covers):
            alternatives[meter.node, meter.timebase].append(meter)
    for signal in (signal for signal in signals if len(signal.parts) == 1 and not signal.series.labels):
        first = signal.series
        for other in (meter for meter in alternatives[first.node, first.timebase] if meter is not first):
            start, end = signal.extent
            overhang = max(start - other.first, other.last - end)
            is_beyond = overhang > signal.gap_steps * other.reach or other.first >= end or other.last <= start
            if is_beyond and level_of(other) == level_of(first) in ("node", "wall"):
                signal.stand_ins.append(other)
                scope.note(f"Where {first.metric.name} has no readings, {other.metric.name} stands in for it.")


def _with_remainders(scope: Scope, signals: list[Signal]) -> list[Signal]:
    """What a rack's meter reads beyond the finer meters in the rack is the energy of its nodes that have none."""
    result = [signal for signal in signals if not signal.series.covers]
    for whole in sorted((signal for signal in signals if signal.series.covers), key=lambda signal: len(signal.nodes)):
        cover = set(whole.nodes)
        inside = [signal for signal in result if set(signal.nodes) < cover]
        measured = {node for signal in inside for node in signal.nodes}
        if inside and (rest := tuple(node for node in whole.nodes if node not in measured)):
            scope.note(f"The energy of {listing(rest, 4)} is {whole.series.metric.name} less its other nodes' meters.")
            whole.covers = rest
            result += [
                replace(signal, sign=-signal.sign, keys=whole.keys, covers=rest, device="", within=[whole.series])
                for signal in inside
            ]
        result.append(whole)
    return result


def _at_one_scope(scope: Scope, series: list[Series], names: set[str]) -> list[Series]:
    """Where a node has a metric both whole and by part, use the coarsest series that have the parts that are named."""
    found: dict[tuple[object, ...], list[Series]] = defaultdict(list)
    for one in series:
        others = tuple(sorted((key, value) for key, value in one.labels.items() if key not in _PARTS))
        found[one.metric.name, one.node, one.run, one.location, others].append(one)
    chosen = []
    for group in found.values():
        scopes = [frozenset(_PARTS & set(one.labels)) for one in group]
        best = min(set(scopes), key=lambda parts: (-len(parts & names), len(parts), scopes.count(parts), sorted(parts)))
        chosen += [one for one, parts in zip(group, scopes, strict=True) if parts == best]
        if len(set(scopes)) > 1:
            level = f"by {' and '.join(sorted(best))}" if best else "for the whole node"
            scope.note(f"{group[0].metric.name} is measured at several scopes; the series {level} were used.")
    return chosen


def _energy_signals(scope: Scope, meters: NodeMeters, in_parts: bool) -> list[Signal]:
    host = [signal_of([series]) for series in meters.host if series.readings]
    devices = [signal_of([series]) for series in meters.devices if series.readings]
    for signal in devices:
        signal.device = signal.device or ANY_DEVICE
    if not (meters.encloses and host and devices):
        return host + devices
    scope.note("A node's meter includes its devices, so their meters divide its energy and do not add to it.")
    if not in_parts:
        return host
    for signal in devices:
        signal.within = [whole.series for whole in host]
    return host + devices + [replace(signal, keys=host[0].keys, sign=-1, device="") for signal in devices]


def _power_signals(scope: Scope, meters: NodeMeters, by_device: bool) -> list[Signal]:
    """A node's power is one signal: the sum of the meters that cover it."""
    host, devices = ([series for series in found if series.readings] for found in (meters.host, meters.devices))
    groups: dict[tuple[object, ...], list[Series]] = defaultdict(list)
    for series in devices if by_device and devices else host if meters.encloses and host else host + devices:
        groups[series.device * by_device, series.run, series.location].append(series)
    together = [stretch for group in groups.values() for stretch in _concurrent(group)]
    if any(len(group) > 1 for group in together):
        scope.note("A node's power is the sum of its meters, wherever all of them have readings.")
    return [signal_of(group, as_power=True) for group in together]


def _concurrent(meters: list[Series]) -> list[list[Series]]:
    """Meters that follow each other in time, as when a label changes, are no terms of one sum."""
    stretches: list[list[Series]] = []
    for meter in sorted(meters, key=lambda meter: meter.first):
        if stretches and (
            meter.first < max(other.last for other in stretches[-1]) or meter.first == stretches[-1][0].first
        ):
            stretches[-1].append(meter)
        else:
            stretches.append([meter])
    return stretches
