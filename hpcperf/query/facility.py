"""Measures that are IT energy times a factor: its cost, its CO2, and its share of cooling and of the facility's total.

Since the factor applies at each moment, they are attributed to jobs, runs and phases exactly as energy is.
"""

from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np

from hpcperf.kernels.intervals import integrate
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.shapes import Array
from hpcperf.parallel import map_reduce
from hpcperf.query.coverage import note_series
from hpcperf.query.reduction import Reduction
from hpcperf.query.roles import meters_by_role
from hpcperf.query.scope import Scope
from hpcperf.query.signals import Curve, Signal, add_curves
from hpcperf.query.sources import keyed, signal_of, signals_for
from hpcperf.query.vocabulary import PUE_PARTS, Measure, find_measure
from hpcperf.store.series import Series
from hpcperf.store.tables import ChunkReader

_JOULES_PER_KWH = 3.6e6
_SIGNALS_PER_TASK = 64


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
    ratios = {
        cover: _ratio(scope, meters, [s for s in loads if _is_within(s.series, cover)])
        for cover, meters in groups.items()
    }
    if name not in PUE_PARTS:
        scope.note(
            f"At each reading, the {role} meters are divided in proportion to the IT energy of the nodes that they "
            "cover."
        )
    factors: dict[tuple[tuple[str, ...] | None, ...], Curve] = {}
    weighted = []
    for signal in signals:
        covers = tuple(cover for cover in ratios if _is_within(signal.series, cover))
        if role == "facility" and covers:  # a room's total is part of the site's
            covers = (min(covers, key=lambda cover: len(cover) if cover else np.inf),)
        if covers not in factors:
            edges, ratio, _ = add_curves([ratios[cover] for cover in covers])
            ratio = ratio * 0 + 1 if name == PUE_PARTS[1] else ratio + (role == "cooling" and name != "cooling_energy")
            factors[covers] = Curve(edges, ratio, ratio)
        weighted.append(replace(signal, factor=factors[covers]))
    return weighted


def constant_factor(scope: Scope, measure: Measure) -> float | None:
    """What turns a job's total energy into the measure, if that is the same at all times."""
    factor = _tariff(scope, measure.factor) if measure.factor in ("cost", "co2") else None if measure.factor else 1.0
    return None if isinstance(factor, Curve) else factor


def _is_within(series: Series, cover: tuple[str, ...] | None) -> bool:
    return cover is None or all(node in cover for node in series.covers or (series.node,))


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


def _load(signals: list[Signal], edges: Array) -> Array:
    """The IT energy between each two edges."""
    reader, total = ChunkReader(), np.zeros(len(edges) - 1)
    for signal in signals:
        curve = signal.curve(reader, int(edges[0]), int(edges[-1]))
        total += integrate(edges[:-1], edges[1:], *curve, np.ones(len(curve.left)))[0]
    return total


def _ratio(scope: Scope, meters: list[Series], loads: list[Signal]) -> Curve:
    """Overhead over IT energy, for each step of the overhead's meters."""
    edges, left, right = add_curves([_whole_curve(meter) for meter in meters])
    loads = [signal for signal in loads if signal.series.timebase == meters[0].timebase]
    if not loads or not len(left) or scope.plan_only:
        return add_curves([])
    unmetered = set(meters[0].covers or ()) - {node for s in loads for node in s.series.covers or (s.series.node,)}
    if unmetered and all(signal.series.node or signal.series.covers for signal in loads):
        scope.note(
            f"{meters[0].metric.name} also serves {listing(sorted(unmetered))}, with no IT meter, so the overhead per "
            "joule is too high."
        )
    tasks = [
        partial(_load, loads[at : at + _SIGNALS_PER_TASK], edges) for at in range(0, len(loads), _SIGNALS_PER_TASK)
    ]
    load = map_reduce("load", tasks, partial(np.sum, axis=0), scope.serial)
    ratio = (left + right) / 2 * np.diff(edges) / 1e9 / np.where(load > 0, load, np.nan)
    return Curve(edges, ratio, ratio)


def _tariff(scope: Scope, name: str) -> Curve | float:
    """Currency, or kilograms of CO2, for each joule."""
    energy = scope.catalog.site.energy
    given, entry, scale = (energy.price, "price", 1.0) if name == "cost" else (energy.carbon, "carbon", 1e-3)
    if given is None:
        raise HpcperfError(
            f"{name} needs `{entry}` under [energy] in a site file. Add one with: hpcperf ingest STORE --site FILE"
        )
    scope.note(
        f"{name} is of the IT energy, without cooling, at the site's {entry} of "
        f"{given}{' g' * (name == 'co2' and not isinstance(given, str))} per kWh."
    )
    if not isinstance(given, str):
        return given * scale / _JOULES_PER_KWH
    series = find_measure(Scope(scope.catalog), given).series
    if len(series) != 1 or series[0].metric.kind.is_amount:
        raise HpcperfError(f"The site's {entry} names {given!r}, which must be exactly one series of readings.")
    edges, left, right = _whole_curve(series[0])
    level = (left + right) / 2 * scale / _JOULES_PER_KWH
    return Curve(edges, level, level)
