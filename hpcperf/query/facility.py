"""Measures that are IT energy times a factor: its cost, its CO2, and its share of cooling and of the facility's total.

Since the factor applies at each moment, they are attributed to jobs, runs and phases exactly as energy is.
"""

import copy
import re
from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from hpcperf.kernels.intervals import integrate
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import Array
from hpcperf.model.units import JOULES_PER_KWH
from hpcperf.parallel import map_reduce
from hpcperf.query.coverage import note_series
from hpcperf.query.reduction import Reduction
from hpcperf.query.roles import meters_by_role, stated_role
from hpcperf.query.scope import Scope
from hpcperf.query.signals import Curve, Signal, add_curves, on_common_edges
from hpcperf.query.sources import keyed, signal_of, signals_for
from hpcperf.query.vocabulary import PUE_PARTS, Measure
from hpcperf.store.series import Series
from hpcperf.store.tables import ChunkReader

_BRACKETS = re.compile(r"\s*[\[(].*")
_PLACES_PER_TASK = 64
#: On a large machine some node is always down.
_ENOUGH_NODES = 0.98


def unit_of(scope: Scope, name: str) -> str:
    return {"cost": scope.catalog.site.energy.currency, "co2": "kg"}.get(name, "J")


def weighted_signals(scope: Scope, measure: Measure, reduction: Reduction, by_context: bool) -> list[Signal]:
    """The signals of `energy`, each with the factor that makes it the measure."""
    name, energy = measure.factor, replace(measure, name="energy", factor="")
    if name in ("cost", "co2"):
        factor = _tariff(scope, name)
        return [replace(signal, factor=factor) for signal in signals_for(scope, energy, reduction, True, by_context)]
    role, overheads = _overhead_meters(scope, name)
    if name not in PUE_PARTS and reduction.names <= {"time"} and name.startswith(role):
        return keyed([signal_of([meter]) for meter in overheads])
    signals = signals_for(scope, energy, reduction, True, by_context)
    # The load is that of all the nodes, whichever of them the question asks about.
    loads = signals_for(replace(scope, where=None, notes=[]), energy, Reduction(()), True, False)
    groups: dict[tuple[str, ...] | None, list[Series]] = defaultdict(list)
    for meter in overheads:
        groups[meter.covers or None].append(meter)
    loads = [signal for signal in loads if signal.series.timebase == overheads[0].timebase]
    loaded = {cover: _it_load(scope, cover, loads) for cover in groups}
    # Cooling that one meter measured counts while another is silent. A facility's total needs them all.
    add = _add_known if name == "cooling_energy" else add_curves
    ratios = {
        cover: _ratio(scope, add(list(map(_whole_curve, meters))), *loaded[cover]) for cover, meters in groups.items()
    }
    if reduction.names <= {"time"} and len(groups) == 1 and name in PUE_PARTS:
        signals = keyed(next(iter(loaded.values()))[0])  # the whole load, of which the nodes' meters may be a part
    if name not in PUE_PARTS:
        scope.note(
            f"At each reading, the {role} meters are divided in proportion to the IT energy of the nodes that they "
            "cover."
        )
    factors: dict[tuple[tuple[str, ...] | None, ...], Curve] = {}
    weighted = []
    for signal in signals:
        covers = tuple(cover for cover in ratios if _is_within(signal, cover))
        if role == "facility" and covers:  # a room's total is part of the site's
            covers = (min(covers, key=lambda cover: len(cover) if cover else np.inf),)
        if covers not in factors:
            edges, ratio, _ = add([ratios[cover] for cover in covers])
            ratio = ratio * 0 + 1 if name == PUE_PARTS[1] else ratio + (role == "cooling" and name != "cooling_energy")
            factors[covers] = Curve(edges, ratio, ratio)
        weighted.append(replace(signal, factor=factors[covers]))
    return weighted


def constant_factor(scope: Scope, measure: Measure) -> float | None:
    """What turns a job's total energy into the measure, if that is the same at all times."""
    factor = _tariff(scope, measure.factor) if measure.factor in ("cost", "co2") else None if measure.factor else 1.0
    return None if isinstance(factor, Curve) else factor


def _add_known(curves: list[Curve]) -> Curve:
    """The sum of whichever terms are known, which has a gap only where all have."""
    if len(curves) <= 1:
        return add_curves(curves)
    edges, lefts, rights = zip(*on_common_edges(curves), strict=True)
    gaps = np.all(np.isnan(lefts), axis=0)
    return Curve(
        edges[0],
        *(np.where(gaps, np.nan, np.nansum(np.where(np.isnan(lefts), 0, side), axis=0)) for side in (lefts, rights)),
    )


def _is_within(signal: Signal, cover: tuple[str, ...] | None) -> bool:
    return cover is None or signal.nodes == ("",) or all(node in cover for node in signal.nodes)


def _overhead_meters(scope: Scope, name: str) -> tuple[str, list[Series]]:
    roles = meters_by_role(scope.catalog.series)
    role = "facility" if name != "cooling_energy" and roles["facility"] else "cooling"
    meters = [meter for meter in roles[role] if meter.readings]
    wanted = "cooling" if name == "cooling_energy" else "facility"
    if not meters:
        raise HpcperfError(
            f'No meter is known to measure the {wanted}. Give one role = "{wanted}" in a site file (--site).'
        )
    names = sorted({meter.metric.name for meter in meters})
    if len(names) > 1 and not all(meter.sensor.role for meter in meters):
        raise HpcperfError(
            f"Several meters could measure the {role}, and one may include another: {listing(names)}. Give their roles "
            "in a site file (--site)."
        )
    scope.note(f"{role.capitalize()} meter{'s' * (len(names) > 1)}: {listing(names)}.")
    if role != wanted:
        scope.note(
            "There is no meter of the whole facility, so it is taken to be the IT load plus cooling, which understates "
            "it."
        )
    for meter in meters:
        note_series(scope, meter)
    return role, meters


def _whole_curve(series: Series) -> Curve:
    signal = signal_of([series])
    return signal.curve(ChunkReader(), *signal.extent)


def _load(places: list[list[Signal]], edges: Array) -> Array:
    """Between each two edges: the IT power, and the number of nodes that it was measured for."""
    reader, total = ChunkReader(), np.zeros((2, len(edges) - 1))
    for signals in places:
        joules, seconds = np.zeros((2, len(edges) - 1))
        for signal in signals:
            curve = signal.curve(reader, int(edges[0]), int(edges[-1]))
            amounts, covered, _ = integrate(edges[:-1], edges[1:], *curve, np.ones(len(curve.left)))
            joules, seconds = joules + amounts, np.maximum(seconds, covered)
        total += joules / np.where(seconds > 0, seconds, np.inf), (seconds > 0) * len(signals[0].nodes)
    return total


def _it_load(scope: Scope, cover: tuple[str, ...] | None, signals: list[Signal]) -> tuple[list[Signal], int]:
    """The signals of the IT load under an overhead's meter, and the number of nodes that they should be of."""
    catalog = scope.catalog
    everything = tuple(catalog.machine_nodes)
    whole = [
        meter
        for meter in meters_by_role(catalog.series)["it"]
        if meter.readings and (meter.covers or (not meter.node and stated_role(meter) == "it"))
        if (meter.covers or everything) == (cover or everything)
    ]
    if len(whole) == 1:
        scope.note(f"The IT load is {whole[0].metric.name}.")
        return [signal_of(whole)], len(whole[0].covers or ("",))
    signals = [signal for signal in signals if _is_within(signal, cover)]
    metered = {node for signal in signals for node in signal.nodes}
    absent = [] if "" in metered else [node for node in cover or everything if node not in metered]
    if absent:
        scope.note(f"There is no IT meter for {listing(absent)}.")
    return signals, len(metered) + len(absent)


def _ratio(scope: Scope, overhead: Curve, loads: list[Signal], nodes: int) -> Curve:
    """Overhead over IT power, for each step of the overhead in which the load is known."""
    edges, left, right = overhead
    places: dict[tuple[str, ...], list[Signal]] = defaultdict(list)
    for signal in loads:
        places[signal.nodes].append(signal)
    if not places or not len(left) or scope.plan_only:
        return add_curves([])
    found = list(places.values())
    tasks = [partial(_load, found[at : at + _PLACES_PER_TASK], edges) for at in range(0, len(found), _PLACES_PER_TASK)]
    load, measured = map_reduce("load", tasks, partial(np.sum, axis=0), scope.serial)
    is_known = (measured >= _ENOUGH_NODES * nodes) & (load > 0)
    if np.any((measured > 0) & (measured < nodes)):
        scope.note(
            f"At times the IT load lacks some nodes. Where it lacks over {1 - _ENOUGH_NODES:.0%} of them, the overhead "
            "is not known and that time is not covered; where it lacks fewer, the overhead per joule is that much too "
            "high."
        )
    ratio = (left + right) / 2 / np.where(is_known, load, np.nan)
    return Curve(edges, ratio, ratio)


def _tariff(scope: Scope, name: str) -> Curve | float:
    """Currency, or kilograms of CO2, for each joule."""
    energy = scope.catalog.site.energy
    given, entry, scale = (energy.price, "price", 1.0) if name == "cost" else (energy.carbon, "carbon", 1e-3)
    if given is None:
        raise HpcperfError(
            f"{name} needs `{entry}` under [energy] in a site file. Add one with: hpcperf ingest STORE --site FILE"
        )
    if not isinstance(given, str):
        amount = f"{given:g} {energy.currency if name == 'cost' else 'g'}".strip()
        scope.note(f"{name} is of the IT energy, without cooling, at {amount} per kWh.")
        return given * scale / JOULES_PER_KWH
    found = [
        one
        for one in scope.catalog.series
        if given.casefold() in (one.metric.name.casefold(), _BRACKETS.sub("", one.metric.name).casefold())
    ]
    if len(found) != 1 or found[0].metric.kind.is_amount:
        raise HpcperfError(f"The site's {entry} names {given!r}, which must be exactly one series of readings.")
    series = copy.copy(found[0])
    if series.metric.kind == Kind.INSTANT:  # a tariff holds from its stamp
        series.metric = structs.replace(series.metric, kind=Kind.MEAN_NEXT)
    written = f"{series.metric.name} {series.unit}".lower()
    per = "MWh" if "mwh" in written else "kWh"
    scale *= 1e-3 ** (per == "MWh") * 1e3 ** (name == "co2" and bool(re.search(r"(?<![a-z])kg", written)))
    scope.note(
        f"{name} is of the IT energy, without cooling, at the {entry} that {series.metric.name} gives per {per}."
    )
    edges, left, _ = _whole_curve(series)
    return Curve(edges, *[left * scale / JOULES_PER_KWH] * 2)
