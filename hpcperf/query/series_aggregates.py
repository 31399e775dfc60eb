"""Aggregates over series: by their own keys, or attributed to runs and contexts."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import IDLE, NONE, UNATTRIBUTED, Array
from hpcperf.model.times import Clock, format_duration
from hpcperf.query.grouped import STATISTICS, Grouped, counted_once, empty, finish, of_values
from hpcperf.query.meters import NodeMeters, choose_meters, is_meter
from hpcperf.query.partials import Partial
from hpcperf.query.readings import View, plan_signal
from hpcperf.query.reduction import Reduction
from hpcperf.query.scope import UNIT_REMEDY, Scope
from hpcperf.query.shares import ANY_DEVICE, Tenancy, plan_shares
from hpcperf.query.signals import Signal
from hpcperf.query.syntax import Call, Name
from hpcperf.query.values import is_unattributed
from hpcperf.query.vocabulary import Measure, context_keys, run_keys
from hpcperf.query.work import Work, execute
from hpcperf.store.series import Series

_SERIES = "#series"
#: An aggregate for the cube alone: the seconds that `mean` weighs by.
COVERED = "#covered"
_TOTALS = ("sum", "inclusive", "increase")


def aggregate_series(scope: Scope, call: Call, measure: Measure, reduction: Reduction) -> Grouped:
    function = call.function
    if measure.metered and measure.name == "energy" and function not in (*_TOTALS, "coverage"):
        measure = _readings_of_energy(call, measure)
    is_amount = measure.name == "energy" if measure.metered else _is_amount(measure)
    view = _view(call, measure, is_amount)
    adds_up = view == "integral" and function != "coverage" and (is_amount or all(map(is_meter, measure.series)))
    by_run, by_context = _attribution(scope, measure, reduction, view)
    signals = _signals(scope, measure, reduction, adds_up, by_context)
    unit = _unit(call, measure, signals, adds_up)
    is_per_series = function in ("first", "last") or view == "change" or (function == "integral" and not adds_up)
    statistics = STATISTICS.get(function, set()) if view == "readings" else set()
    is_repeated = view == "readings" and (by_run or by_context) and function in ("count", "mean", "std", "percentile")
    statistics = statistics | {"values", "once"} if is_repeated else statistics
    keys = (*reduction.keys, *[_SERIES] * is_per_series)
    reduction = replace(reduction, keys=keys, statistics=frozenset(statistics), inclusive=function == "inclusive")
    pieces = _plan(scope, measure, signals, view, reduction, (by_run, by_context), adds_up)
    how = ", shared among " + ("contexts" if by_context else "runs") if by_run or by_context else ""
    partial = execute(scope, f"{call} over {len(signals)} series{how}", pieces, reduction)
    if not len(partial):
        return empty(len(keys) - is_per_series, unit, function == "count")
    if view == "readings":
        grouped = Grouped(
            partial.keys, finish(call, counted_once(partial) if is_repeated else partial), unit, function == "count"
        )
    else:
        grouped = _over_time(scope, call, measure, signals, partial, view)
        grouped.unit = unit
    if is_per_series:
        grouped = _across_series(scope, call, grouped, is_amount)
    return grouped


def _is_amount(measure: Measure) -> bool:
    kinds = {series.metric.kind for series in measure.series}
    if len({kind.is_amount for kind in kinds}) > 1:
        raise HpcperfError(
            f"{measure.name} was imported with different kinds ({listing(sorted(kinds))}). Set one with --column and --replace."
        )
    return kinds.pop().is_amount


def _readings_of_energy(call: Call, measure: Measure) -> Measure:
    own = tuple(series for series in measure.series if series.metric.name.casefold() == "energy")
    if not own:
        raise HpcperfError(
            f"{call}: energy is an amount. Ask for {call.function}(power), or for {call.function}(sum(energy) PER node)."
        )
    return Measure("energy", series=own)


def _view(call: Call, measure: Measure, is_amount: bool) -> View:
    function, name = call.function, Name(measure.name)
    if function == "coverage" or (is_amount and function in _TOTALS):
        return "integral"
    if is_amount:
        is_total = any(series.metric.kind == Kind.COUNTER for series in measure.series)
        if function == "integral" or (is_total and function in ("mean", "std", "percentile")):
            rate = "mean(power)" if measure.name == "energy" else f"{function}(sum({name}) PER time(1s))"
            raise HpcperfError(
                f"{call} is refused: {name} is a {'running total' if is_total else 'count'}. Use sum({name}) or {rate}."
            )
        return "readings"
    if function in ("sum", "inclusive"):
        raise HpcperfError(
            f"{call} is refused: a sum of readings depends on how often they were taken. Use mean({name}), "
            f"integral({name}), or sum(mean({name}) PER node) for a total over nodes."
        )
    views: dict[str, View] = {"mean": "mean", COVERED: "mean", "integral": "integral", "increase": "change"}
    return views.get(function, "readings")


def _attribution(scope: Scope, measure: Measure, reduction: Reduction, view: View) -> tuple[bool, bool]:
    """Whether the question needs the series divided among runs, and among their contexts."""
    keys = [set(series.keys()) for series in measure.series]
    own = set().union(*keys) - {"rank", "thread"} | set.intersection(*keys) | {"time", "device"}
    own |= {measure.name} if view == "readings" else set()
    runs = scope.catalog.runs.values()
    of_contexts = {key for run in runs for key in context_keys(run)} or {"phase", "region", "rank", "iteration"}
    of_runs = {"run"}.union(*map(run_keys, runs))
    needed = reduction.names - own
    if lacking := sorted(needed - of_contexts - of_runs):
        raise HpcperfError(
            f"{measure.name} has no key {lacking[0]!r}. Its keys are: {listing(sorted(own | of_contexts | of_runs), 30)}."
        )
    if "time" in reduction.keys and not reduction.step and view != "readings":
        raise HpcperfError("Grouping by time needs the length of a bin, as in GROUP BY time(1min).")
    return bool(needed) and not all(series.run for series in measure.series), bool(needed & of_contexts)


def _signal(parts: list[Series], as_power: bool = False) -> Signal:
    keys = [series.keys() for series in parts]
    shared = {key: value for key, value in keys[0].items() if all(other.get(key) == value for other in keys)}
    return Signal(parts, {"device": NONE} | shared, as_power, device=str(shared.get("device", "")))


def _signals(scope: Scope, measure: Measure, reduction: Reduction, adds_up: bool, by_context: bool) -> list[Signal]:
    series = list(measure.series)
    if measure.metered or (adds_up and all(map(is_meter, series))):
        choices = choose_meters(scope, series, reduction.keys, "energy" if measure.name == "energy" else "power")
        series = [meter for choice in choices for meter in choice.host + choice.devices]
        by_device = "device" in reduction.names
        make = _energy_signals if adds_up or measure.name == "energy" else _power_signals
        signals = [signal for choice in choices for signal in make(scope, choice, by_device, by_context)]
    else:
        signals = [_signal([one]) for one in series if one.readings]
    absent = [str(one) for one in series if not one.readings and scope.may_hold(one.keys())]
    if absent:
        scope.note(f"The answer is partial: there are only placeholders, and no readings, for {listing(absent)}.")
    # A node whose only series is empty still gets its row.
    nodes = {signal.series.node for signal in signals}
    signals += [
        _signal([one])
        for one in series
        if not one.readings and (one.node not in nodes or set(reduction.keys) & set(one.labels))
    ]
    labels = {key for signal in signals for key in signal.keys} - {"rank", "thread"}
    for index, signal in enumerate(signals):
        signal.keys = dict.fromkeys(labels, NONE) | signal.keys | {_SERIES: index}
    return signals


def _energy_signals(scope: Scope, meters: NodeMeters, by_device: bool, by_context: bool) -> list[Signal]:
    host = [_signal([series]) for series in meters.host if series.readings]
    devices = [_signal([series]) for series in meters.devices if series.readings]
    for signal in devices:
        signal.device = signal.device or ANY_DEVICE
    if not (meters.encloses and host and devices):
        return host + devices
    scope.note("A node's meter includes its devices, so their meters divide its energy and do not add to it.")
    if not (by_device or by_context):
        return host
    for signal in devices:
        signal.within = [whole.series for whole in host]
    return host + devices + [replace(signal, keys=host[0].keys, sign=-1, device="") for signal in devices]


def _power_signals(scope: Scope, meters: NodeMeters, by_device: bool, by_context: bool) -> list[Signal]:
    """A node's power is one signal: the sum of the meters that cover it."""
    host, devices = ([series for series in found if series.readings] for found in (meters.host, meters.devices))
    groups: dict[tuple[object, ...], list[Series]] = defaultdict(list)
    for series in devices if by_device and devices else host if meters.encloses and host else host + devices:
        groups[series.device * by_device, series.run, series.location].append(series)
    if any(len(group) > 1 for group in groups.values()):
        scope.note("A node's power is the sum of its meters, wherever all of them have readings.")
    return [_signal(group, as_power=True) for group in groups.values()]


def _unit(call: Call, measure: Measure, signals: list[Signal], adds_up: bool) -> str:
    if call.function in ("count", "coverage"):
        return "count" if call.function == "count" else ""
    if measure.metered or (adds_up and all(map(is_meter, measure.series))):
        return "J" if adds_up else "W"
    units = {signal.series.unit for signal in signals} or {""}
    if len(units) > 1:
        raise HpcperfError(
            f"{measure.name} was imported with different units ({listing(sorted(map(repr, units)))}). Set one with --column and --replace."
        )
    unit = units.pop()
    return (
        unit if call.function != "integral" else unit.removesuffix("/s") if unit.endswith("/s") else f"{unit or '1'}*s"
    )


def _plan(
    scope: Scope, measure: Measure, signals: list[Signal], view: View, reduction: Reduction,
    attribution: tuple[bool, bool], adds_up: bool,
) -> list[Work]:  # fmt: skip
    tenancy = Tenancy(scope, signals) if any(attribution) else None
    if tenancy and signals:
        tenancy.check(measure.name)
    refusals, wanted = len(scope.refusals), []
    for signal in signals:
        known = {key: value for key, value in signal.keys.items() if value != NONE or key != "node" or not tenancy}
        if scope.may_hold(known) and scope.accepts_clock(
            signal.series.clock, f"the series {signal.series.metric.name}", reduction
        ):
            wanted.append(signal)
    if not wanted and len(scope.refusals) > refusals:
        raise HpcperfError(scope.refusals[refusals])
    for signal in wanted:
        for series in signal.parts:
            _admit(
                scope,
                series,
                reduction,
                needs_seconds=signal.as_power == series.metric.kind.is_amount
                and (view == "integral" or signal.as_power),
            )
    name = measure.name if measure.name in reduction.names else ""
    if tenancy:
        if attribution[1] and adds_up:
            scope.note(
                "Attributed by shares: a node's part goes equally to its ranks, a rank's to its threads that are in a "
                "region, and a device's to its busy streams."
            )
        return plan_shares(scope, tenancy, wanted, view, reduction, attribution[1], adds_up, name)
    return [
        piece
        for signal in wanted
        for piece in plan_signal(
            scope,
            signal,
            view,
            reduction,
            scope.origin_for(
                signal.series.timebase,
                signal.series.run,
                min(s.series.first for s in signals) if reduction.tests() else 0,
            ),
            name,
        )
    ]


def _admit(scope: Scope, series: Series, reduction: Reduction, needs_seconds: bool) -> None:
    if needs_seconds and series.clock == Clock.ORDER:
        raise HpcperfError(
            f"The stamps of {series.tracks[0].part.source.name} have no unit, so no rate or integral follows from them. {UNIT_REMEDY}"
        )
    if "time" in reduction.keys:
        scope.wall_clocks.add(series.clock == Clock.UTC)
    name = series.metric.name
    for track in series.tracks:
        scope.uses(track.part, track.info.metric.name)
    if not series.unit and series.metric.quantity in ("energy", "power", "temperature", "frequency"):
        scope.note(
            f"{name} states no unit, so its figures are as in the source. --column '{name}={name}[UNIT]' gives it one."
        )
    if series.metric.kind == Kind.COUNTER and not series.wrap and any(track.info.falls for track in series.tracks):
        scope.note(
            f"{name} falls at times, which was taken for a reset, and those steps are not covered. If it wraps, give "
            "its range, as in --column 'SOURCE=energy[J]:counter(1000)'."
        )
    if series.overlaps:
        scope.note(
            f"Several imports hold {name} for the same time. They are read as one series, and at a stamp that two hold, the later import counts."
        )


def _over_time(
    scope: Scope, call: Call, measure: Measure, signals: list[Signal], partial: Partial, view: View
) -> Grouped:
    """Groups that no reading covers are missing, not zero. What is idle and uncovered is no group at all."""
    statistics = partial.statistics
    covered, wanted = statistics["covered"], statistics["wanted"]
    idle = np.zeros(len(partial), bool)
    for key in partial.keys:
        idle |= key == (IDLE if key.dtype == object else UNATTRIBUTED[IDLE])
    with np.errstate(all="ignore"):
        values = np.where(covered > 0, statistics["sum"] / covered if view == "mean" else statistics["sum"], np.nan)
        values = (
            np.where(wanted > 0, np.minimum(covered / wanted, 1), np.nan) if call.function == "coverage" else values
        )
    if call.function == COVERED:
        return Grouped(partial.keys, covered)
    if call.function != "coverage":
        _note_coverage(scope, measure, signals, partial, ~idle if (~idle).any() else idle)
    if any(signal.sign < 0 for signal in signals) and np.any(values < 0):
        scope.note(
            "Some energy is negative: at times the devices' meters read more than the node's that includes them."
        )
    keep = (covered > 0) | (~idle & (wanted > 0))
    return Grouped([key[keep] for key in partial.keys], _tidy(values[keep]))


def _tidy(values: Array) -> Array:
    """Round to 14 digits, which is past what the arithmetic keeps, so that 240 J is not 239.99999999999997."""
    with np.errstate(all="ignore"):
        digits = np.clip(np.nan_to_num(13 - np.floor(np.log10(np.abs(values)))), 0, 22)
    return np.asarray(np.where(digits < 22, np.round(values * 10**digits) / 10**digits, values))


def _note_coverage(scope: Scope, measure: Measure, signals: list[Signal], partial: Partial, rows: Array) -> None:
    covered, wanted, brief = (partial.statistics[name] for name in ("covered", "wanted", "brief"))
    total = wanted[rows].sum()
    if total > 0 and (fraction := covered[rows].sum() / total) < 1 - 1e-9:
        percent = f"{min(100 * fraction, 99.99):.4g} %"
        scope.note(
            f"Coverage of {measure.name} is {percent} of the time in question. The rest lies in gaps or outside the "
            f"readings, and is left out; coverage({Name(measure.name)}) gives it by row."
            if fraction > 1e-15
            else f"Coverage of {measure.name} is 0 %: no two readings span the time in question. Check --tz and --start."
        )
    named = rows & ~np.any([is_unattributed(key) for key in partial.keys], axis=0) if partial.keys else rows
    if np.any(named & (brief > wanted / 2)):
        step = format_duration(max(signal.series.step for signal in signals))
        scope.note(
            f"Some contexts are shorter than the step of {measure.name} ({step}), and so below the meter's resolution. "
            "They get their share of each step by time, which evens out what differs between them."
        )


def _across_series(scope: Scope, call: Call, grouped: Grouped, is_amount: bool) -> Grouped:
    partial = of_values(grouped.keys[:-1], grouped.values)
    if not len(partial):
        return empty(len(grouped.keys) - 1, grouped.unit)
    adds = is_amount or (call.function == "integral" and not grouped.unit.endswith("*s"))
    if partial.statistics["count"].max() > 1:
        scope.note(f"{call} is taken for each series, and then {'summed' if adds else 'averaged'} over them.")
    return Grouped(partial.keys, finish(replace(call, function="sum" if adds else "mean"), partial), grouped.unit)
