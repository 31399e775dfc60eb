"""Aggregates over series: by their own keys, or attributed to jobs, runs and contexts."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.metrics import Kind
from hpcperf.model.settings import setting
from hpcperf.model.shapes import IDLE, NONE, UNATTRIBUTED, Array
from hpcperf.model.site import TOPOLOGY_KEYS
from hpcperf.model.times import SECOND, Clock, format_duration
from hpcperf.query import facility
from hpcperf.query.coverage import note_coverage, note_series
from hpcperf.query.fit.figures import MARGIN_SQUARED, with_margins
from hpcperf.query.fit.rule import Rule, choose_rule
from hpcperf.query.grouped import STATISTICS, Grouped, counted_once, empty, finish, of_values
from hpcperf.query.meters import is_meter
from hpcperf.query.partials import Partial
from hpcperf.query.readings import Reading, View, plan_signal
from hpcperf.query.reduction import Reduction
from hpcperf.query.reported import plan_reported_energy
from hpcperf.query.rows import FIT, JOB
from hpcperf.query.scope import UNIT_REMEDY, Scope
from hpcperf.query.shares import Planner
from hpcperf.query.signals import Signal
from hpcperf.query.sources import SERIES, signals_for
from hpcperf.query.syntax import Call, Logic, Name, Node, Test
from hpcperf.query.tenancy import Tenancy
from hpcperf.query.vocabulary import Measure, context_keys, run_keys
from hpcperf.query.work import Work, execute

_TOTALS = ("sum", "inclusive", "increase")


class Attribution(NamedTuple):
    """What a question needs a series to be divided among."""

    by_job: bool
    by_run: bool
    by_context: bool


def aggregate_series(scope: Scope, call: Call, measure: Measure, reduction: Reduction) -> Grouped:
    function = call.function
    is_energy = measure.metered and measure.name != "power"
    if is_energy and function not in (*_TOTALS, "coverage"):
        measure, is_energy = _readings_of_energy(call, measure), False
    is_amount = is_energy or (not measure.metered and _is_amount(measure))
    view = _view(call, measure, is_amount)
    if function == "mean" and measure.name in reduction.names:
        scope.note(
            f"With a condition on {measure.name} itself, {call} is over the readings that meet it, all of equal weight."
        )
        view = "readings"
    adds_up = view == "integral" and (is_amount or (function != "coverage" and all(map(is_meter, measure.series))))
    among = _attribution(scope, call, measure, reduction, view)
    if measure.factor:
        signals = facility.weighted_signals(scope, measure, reduction, among.by_context)
    else:
        signals = signals_for(scope, measure, reduction, adds_up, among.by_context) if measure.series else []
    unit = _unit(scope, call, measure, signals, adds_up)
    is_per_series = function in ("first", "last") or view == "change" or (function == "integral" and not adds_up)
    # What is taken for each series is also taken for each job, or a user's jobs would add up their degrees.
    units = [SERIES, *[JOB] * (among.by_job and view == "change")] * is_per_series
    is_repeated = view == "readings" and any(among) and function in ("count", "mean", "std", "percentile")
    statistics = STATISTICS.get(function, set()) if view == "readings" else set()
    reduction = replace(
        reduction,
        keys=(*reduction.keys, *units),
        statistics=frozenset(statistics | {"values", "once"} if is_repeated else statistics),
        inclusive=function == "inclusive",
    )
    if view == "mean" and "node" not in reduction.names and len({signal.nodes for signal in signals}) > 1:
        place = "rack" if all(signal.series.covers for signal in signals) else "node"
        total = f" Their total is sum({call} PER {place})." * (unit == "W" and function == "mean")
        if place not in reduction.names:
            scope.note(f"{call} is a mean over {place}s too, each weighted by its time.{total}")
    elif function in ("min", "max") and unit == "W" and "node" not in reduction.names and len(signals) > 1:
        scope.note(
            f"{call} is that of a single node or meter. For all together, ask for {function}(sum(mean(power) PER node) "
            "PER time(1min))."
        )
    before = setting("baseline-seconds") * SECOND * (function == "baseline")
    reading = Reading(view, reduction, adds_up, measure.name * (measure.name in reduction.names), before)
    tenancy = _tenancy(scope, measure, signals, reading, among)
    wanted = _wanted_signals(scope, signals, reading, among)
    rule = Rule()
    if scope.attribution != "share" and not scope.plan_only and function != "coverage":
        if among.by_context and adds_up and (measure.metered or all(map(is_meter, measure.series))):
            rule = choose_rule(scope, signals, wanted, tenancy, measure.factor)
        elif scope.attribution == "fit":
            is_power = among.by_context and measure.name == "power"
            instead = " A context's own power is sum(energy) / sum(duration)." if is_power else ""
            scope.note(f"{call} uses no fit, which only divides a meter's energy among ranks and contexts.{instead}")
    if rule.fits:
        reading = replace(reading, reduction=replace(reduction, keys=(*reduction.keys, FIT)))
    pieces = _plan(scope, measure, tenancy, wanted, reading, among, rule)
    owners = "contexts" if among.by_context else "runs" if among.by_run else "jobs"
    divided = f", {'fitted to' if rule.fits else 'shared among'} {owners}" if any(among) else ""
    partial = execute(scope, f"{call} over {len(signals)} series{divided}", pieces, reading.reduction)
    partial = with_margins(partial, rule.fits) if rule.fits else partial
    if not len(partial):
        return empty(len(reduction.keys) - len(units), unit, function == "count")
    if view == "readings":
        if function != "count" and any(track.info.falls for one in measure.series for track in one.tracks if is_amount):
            scope.note(
                f"{call} is a raw reading of a counter that wraps or resets. What it gained is "
                f"sum({Name(measure.name)})."
            )
        values = finish(call, counted_once(partial) if is_repeated else partial)
        grouped = Grouped(partial.keys, values, unit, function == "count")
    else:
        grouped = replace(_over_time(scope, call, measure, signals, partial, view), unit=unit)
    return _across_series(scope, call, grouped, len(units), is_amount) if is_per_series else grouped


def _is_amount(measure: Measure) -> bool:
    kinds = {series.metric.kind for series in measure.series}
    if len({kind.is_amount for kind in kinds}) > 1:
        raise HpcperfError(
            f"{measure.name} was imported with different kinds ({listing(sorted(kinds))}). Set one with --column and "
            "--replace."
        )
    return kinds.pop().is_amount


def _readings_of_energy(call: Call, measure: Measure) -> Measure:
    own = tuple(series for series in measure.series if series.metric.name.casefold() == measure.name)
    if not own:
        total = f"{call.function}(sum({measure.name}) PER node)"
        raise HpcperfError(f"{call}: {measure.name} is an amount. Ask for {call.function}(power), or for {total}.")
    return Measure(measure.name, series=own)


def _view(call: Call, measure: Measure, is_amount: bool) -> View:
    function, name = call.function, Name(measure.name)
    if function == "coverage" or (is_amount and function in _TOTALS):
        return "integral"
    if is_amount:
        is_total = any(series.metric.kind == Kind.COUNTER for series in measure.series)
        if function in ("integral", "baseline") or (is_total and function in ("mean", "std", "percentile")):
            rate = "mean(power)" if measure.name == "energy" else f"mean(sum({name}) PER time(1s))"
            raise HpcperfError(
                f"{call} is refused: {name} is a {'running total' if is_total else 'count'}. Use sum({name}) or {rate}."
            )
        return "readings"
    if function in ("sum", "inclusive"):
        raise HpcperfError(
            f"{call} is refused: a sum of readings depends on how often they were taken. Use mean({name}), "
            f"integral({name}), or sum(mean({name}) PER node) for a total over nodes."
        )
    views: dict[str, View] = {"mean": "mean", "baseline": "mean", "integral": "integral", "increase": "change"}
    return views.get(function, "readings")


def _attribution(scope: Scope, call: Call, measure: Measure, reduction: Reduction, view: View) -> Attribution:
    keys = [set(series.keys()) for series in measure.series]
    own = set().union(*keys) - {"rank", "thread"} | {"time"}
    own |= set.intersection(*keys) | {"device", *TOPOLOGY_KEYS} if keys else set()
    own |= {measure.name} if view == "readings" else set()
    runs = scope.catalog.runs.values() if keys else []
    of_jobs = {JOB, *scope.catalog.jobs.names} if scope.catalog.jobs.parts else set()
    of_contexts = {key for run in runs for key in context_keys(run)} or {"phase", "region", "rank", "iteration"}
    of_runs = {"run"}.union(*map(run_keys, runs))
    needed = reduction.names - own
    if lacking := sorted(needed - of_jobs - (of_contexts | of_runs if keys else set())):
        if not keys:
            raise HpcperfError(
                f"There is no meter, and the scheduler reports energy only for whole jobs, not by {lacking[0]}."
            )
        known = listing(sorted((own | of_contexts | of_runs | of_jobs) - {JOB}), 30)
        raise HpcperfError(f"{measure.name} has no key {lacking[0]!r}. Its keys are: {known}.")
    if "time" in reduction.keys and not reduction.step and view != "readings":
        raise HpcperfError("Grouping by time needs the length of a bin, as in GROUP BY time(1min).")
    by_context = bool(needed & of_contexts - of_jobs)
    is_baseline = call.function == "baseline"
    by_run = bool(needed - of_jobs) and (is_baseline or not all(series.run for series in measure.series))
    among = Attribution(bool(needed & of_jobs) or not keys, by_run or by_context, by_context)
    if is_baseline and (by_context or not any(among) or "time" in reduction.names):
        raise HpcperfError(
            f"{call} is about the time before a job or a run. Name or group by one, and by nothing inside it."
        )
    return among


def _unit(scope: Scope, call: Call, measure: Measure, signals: list[Signal], adds_up: bool) -> str:
    if call.function in ("count", "coverage"):
        return "count" if call.function == "count" else ""
    if measure.metered or (adds_up and all(map(is_meter, measure.series))):
        return facility.unit_of(scope, measure.factor) if adds_up else "W"
    units = {signal.series.unit for signal in signals} or {""}
    if len(units) > 1:
        raise HpcperfError(
            f"{measure.name} was imported with different units ({listing(sorted(map(repr, units)))}). Set one with "
            "--column and --replace."
        )
    unit = units.pop()
    if call.function != "integral":
        return unit
    return unit.removesuffix("/s") if unit.endswith("/s") else f"{unit or '1'}*s"


def _tenancy(scope: Scope, measure: Measure, signals: list[Signal], reading: Reading, among: Attribution) -> Tenancy:
    tenancy = Tenancy(scope, signals, measure.name, reading.is_amount, among.by_run, among.by_job)
    if signals and among.by_run:
        tenancy.check_runs()
    elif signals and among.by_job:
        tenancy.check_jobs()
    return tenancy


def _plan(
    scope: Scope, measure: Measure, tenancy: Tenancy, wanted: list[Signal], reading: Reading, among: Attribution,
    rule: Rule,
) -> list[Work]:  # fmt: skip
    signals = tenancy.signals
    if not any(among):
        # A total over nodes is of all the time that any of them has readings for.
        extents: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for signal in signals if measure.metered and reading.view != "readings" else ():
            times = extents[signal.series.timebase, signal.series.run]
            times[:] = min([*times, signal.extent[0]]), max([*times, signal.extent[1]])
        return [
            piece
            for signal in wanted
            for piece in plan_signal(scope, signal, reading, extents[signal.series.timebase, signal.series.run])
        ]
    if scope.where and any(map(_negates_an_owner, scope.where.walk())):
        scope.note("A negated condition also holds for (idle) and (untraced). KEY IS NOT NULL leaves them out.")
    if reading.before:
        scope.note(
            f"The baseline is the mean over the {format_duration(reading.before)} before the start, whatever ran then."
        )
    if reading.is_amount and any(len(signal.nodes) > 1 for signal in wanted):
        scope.note("A meter that covers several nodes was split equally among them.")
    planner = Planner(scope, tenancy, reading, among.by_context, rule)
    pieces = planner.plan(wanted)
    if among.by_context and reading.is_amount and (planner.shares_contexts or not rule.fits):
        scope.note(
            "Attributed by shares: a node's part goes equally to its ranks, a rank's to its threads that are in a "
            "region, and a device's to its busy streams."
        )
    if among.by_job:
        planner.note_jobs()
        if signals and reading.view != "readings" and not reading.before:
            pieces += planner.plan_unmetered()
        if measure.metered and measure.name != "power" and not among.by_run:
            factor = facility.constant_factor(scope, measure)
            pieces += plan_reported_energy(scope, reading, ~planner.reached, factor, bool(signals))
    return pieces


def _negates_an_owner(node: Node) -> bool:
    if isinstance(node, Logic) and any(isinstance(term, Test) and term.operator == "IS NULL" for term in node.terms):
        return False
    is_negation = isinstance(node, Logic | Test) and node.operator in ("!=", "NOT")
    return is_negation and bool(node.names() - {"time", "node", "device"})


def _wanted_signals(scope: Scope, signals: list[Signal], reading: Reading, among: Attribution) -> list[Signal]:
    refusals, wanted = len(scope.refusals), []
    for signal in signals:
        # A location may yet give the node that its signal does not name.
        known = {
            key: value
            for key, value in signal.keys.items()
            if value != NONE or not among.by_context or key not in ("node", *TOPOLOGY_KEYS)
        }
        if scope.may_hold(known) and scope.accepts_clock(
            signal.series.clock, f"the series {signal.series.metric.name}", reading.reduction
        ):
            wanted.append(signal)
    if not wanted and len(scope.refusals) > refusals:
        raise HpcperfError(scope.refusals[refusals])
    for signal in wanted:
        for series in signal.parts + signal.stand_ins:
            # An amount needs seconds to become a rate, and a rate to become an amount.
            needs_seconds = signal.as_power if series.metric.kind.is_amount else reading.view == "integral"
            if needs_seconds and series.clock == Clock.ORDER:
                source = series.tracks[0].part.source.name
                raise HpcperfError(
                    f"The stamps of {source} have no unit, so no rate or integral follows from them. {UNIT_REMEDY}"
                )
            if "time" in reading.reduction.keys:
                scope.wall_clocks.add(series.clock == Clock.UTC)
            note_series(scope, series, reading.view in ("integral", "mean"))
    return wanted


def _over_time(
    scope: Scope, call: Call, measure: Measure, signals: list[Signal], partial: Partial, view: View
) -> Grouped:
    """Groups that no reading covers are missing, not zero. What is idle and uncovered is no group at all."""
    total, covered, wanted = (partial.statistics[name] for name in ("sum", "covered", "wanted"))
    idle = np.zeros(len(partial), bool)
    for key in partial.keys:
        idle |= key == (IDLE if key.dtype == object else UNATTRIBUTED[IDLE])
    with np.errstate(all="ignore"):
        if call.function == "coverage":
            values = np.where(wanted > 0, np.minimum(covered / wanted, 1), np.nan)
        else:
            values = np.where(covered > 0, total / covered if view == "mean" else total, np.nan)
            note_coverage(scope, measure.name, partial, ~idle if (~idle).any() else idle)
    if any(signal.sign < 0 for signal in signals) and np.any(values < 0):
        scope.note("Some energy is negative: at times finer meters read more than the one that includes them.")
    # A change over all the scattered time outside jobs and runs means nothing.
    keep = ((covered > 0) & ~(idle & (view == "change"))) | (~idle & (wanted > 0))
    grouped = Grouped([key[keep] for key in partial.keys], _tidy(values[keep]))
    if MARGIN_SQUARED in partial.statistics:
        figure, margin = grouped.values, np.sqrt(partial.statistics[MARGIN_SQUARED][keep])
        grouped.bounds = np.array([np.maximum(figure - margin, np.minimum(figure, 0)), figure + margin])
    return grouped


def _tidy(values: Array) -> Array:
    """Round to 14 digits, which is past what the arithmetic keeps, so that 240 J is not 239.99999999999997."""
    with np.errstate(all="ignore"):
        digits = np.clip(np.nan_to_num(13 - np.floor(np.log10(np.abs(values)))), 0, 22)
    return np.asarray(np.where(digits < 22, np.round(values * 10**digits) / 10**digits, values))


def _across_series(scope: Scope, call: Call, grouped: Grouped, units: int, is_amount: bool) -> Grouped:
    partial = of_values(grouped.keys[:-units], grouped.values)
    if not len(partial):
        return empty(len(grouped.keys) - units, grouped.unit)
    adds = is_amount or (call.function == "integral" and not grouped.unit.endswith("*s"))
    if partial.statistics["count"].max() > 1:
        scope.note(f"{call} is taken for each series, and then {'summed' if adds else 'averaged'} over them.")
    return Grouped(partial.keys, finish(replace(call, function="sum" if adds else "mean"), partial), grouped.unit)
