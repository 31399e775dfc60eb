"""Meters beyond the node: those of racks and rooms, of the cooling plant, and of the whole facility."""

import re
from collections import defaultdict

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.metrics import words_of
from hpcperf.query.meter_choice import NodeMeters, choose_meters
from hpcperf.query.meters import is_meter
from hpcperf.query.reduction import Reduction
from hpcperf.query.scope import Scope
from hpcperf.query.vocabulary import Measure
from hpcperf.store.series import Series

_NAMED_ROLES = {
    "it": r"\bit\b",
    "cooling": r"\b(cooling|chillers?|crac|crah)\b",
    "facility": r"\b(facility|building)\b",
}


def stated_role(meter: Series) -> str:
    """The role that the site file gives; or, for a meter of no node, the one that its name implies."""
    words = "" if meter.node or meter.run else words_of(" ".join([meter.metric.name, *meter.labels.values()]))
    return meter.sensor.role or next((role for role, pattern in _NAMED_ROLES.items() if re.search(pattern, words)), "")


def meters_by_role(series: list[Series]) -> dict[str, list[Series]]:
    roles = {meter: stated_role(meter) for meter in series if is_meter(meter)}
    # Beside a meter of the IT load, an export's other columns are the plant's, and its total is the facility's.
    has_it = any(role == "it" and not meter.node and not meter.covers for meter, role in roles.items())
    found: dict[str, list[Series]] = defaultdict(list)
    for meter, role in roles.items():
        if not role and has_it and not (meter.node or meter.covers or meter.run):
            role = "facility" if "total" in words_of(meter.metric.name).split() else "none"
        found[role or "it"].append(meter)
    return found


def choose_it_meters(scope: Scope, measure: Measure, reduction: Reduction, adds_up: bool = False) -> list[NodeMeters]:
    """A rack's or a room's meter is used where finer ones leave out some of its nodes.

    Where the question `adds_up` energy, the finer ones are chosen too, and the caller takes them out of it.
    """
    meters, prefer = list(measure.series), "energy" if measure.name == "energy" else "power"
    tells_apart = reduction.names & {"sensor", "metric"}
    if measure.metered and not scope.meter and not tells_apart:
        roles = meters_by_role(meters)
        if not (meters := roles["it"]):
            names = listing(sorted({meter.metric.name for meter in measure.series}))
            raise HpcperfError(
                f"No meter measures the IT load; there is only {names}. Name one in the question, or with --meter."
            )
    by_cover: dict[tuple[str, ...] | None, list[Series]] = defaultdict(list)
    for meter in meters:
        by_cover[None if scope.meter else meter.covers or None].append(meter)
    chosen = {cover: found for cover, found in by_cover.items() if cover is None or tells_apart}
    for cover in sorted((cover for cover in by_cover if cover and cover not in chosen), key=len):
        measured = {node for key, found in chosen.items() for node in key or (m.node for m in found if m.readings)}
        overlap, names = measured & set(cover), listing(dict.fromkeys(meter.metric.name for meter in by_cover[cover]))
        crosses = any(key and not set(key) <= set(cover) and set(key) & set(cover) for key in chosen)
        if overlap == set(cover) or crosses:
            scope.note(f"Not added, since other meters measure the same nodes: {names}.")
            continue
        if overlap and not adds_up:
            if "node" in reduction.names:
                scope.note(f"Partial: the nodes that only {names} covers have no power of their own. Ask for energy.")
                continue
            chosen = {key: found for key, found in chosen.items() if not (key and set(key) <= set(cover))}
            chosen[None] = [meter for meter in chosen.get(None, []) if meter.node not in cover]
        if None in chosen:  # a meter that names no node may be of these
            chosen[None] = [meter for meter in chosen[None] if meter.node or meter.run]
        chosen[cover] = by_cover[cover]
    return [
        choice for found in chosen.values() if found for choice in choose_meters(scope, found, reduction.keys, prefer)
    ]
