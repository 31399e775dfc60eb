"""Meters beyond the node: those of racks and rooms, of the cooling plant, and of the whole facility."""

import re
from collections import defaultdict

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.metrics import words_of
from hpcperf.query.meters import NodeMeters, choose_meters, is_meter
from hpcperf.query.reduction import Reduction
from hpcperf.query.scope import Scope
from hpcperf.query.vocabulary import Measure
from hpcperf.store.series import Series

_NAMED_ROLES = {
    "it": r"\bit\b",
    "cooling": r"\b(cooling|chillers?|crac|crah)\b",
    "facility": r"\b(facility|building)\b",
}


def meters_by_role(series: list[Series]) -> dict[str, list[Series]]:
    """The role that the site file gives; or, for a meter of no node, the one that its name implies."""

    def stated(meter: Series) -> str:
        words = words_of(" ".join([meter.metric.name, *meter.labels.values()]))
        implied = (role for role, pattern in _NAMED_ROLES.items() if re.search(pattern, words))
        return meter.sensor.role or ("" if meter.node or meter.run else next(implied, ""))

    roles = {meter: stated(meter) for meter in series if is_meter(meter)}
    # Beside a meter of the IT load, an export's other columns are the plant's, and its total is the facility's.
    has_it = any(role == "it" and not meter.node and not meter.covers for meter, role in roles.items())
    found: dict[str, list[Series]] = defaultdict(list)
    for meter, role in roles.items():
        if not role and has_it and not (meter.node or meter.covers or meter.run):
            role = "facility" if "total" in words_of(meter.metric.name).split() else "none"
        found[role or "it"].append(meter)
    return found


def choose_it_meters(scope: Scope, measure: Measure, reduction: Reduction) -> list[NodeMeters]:
    """Meters that cover each node once. A rack's or a room's is used where finer ones leave out some of its nodes."""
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
        overlap = measured & set(cover)
        crosses = any(key and not set(key) <= set(cover) and set(key) & set(cover) for key in chosen)
        if overlap and (overlap == set(cover) or crosses or "node" in reduction.names):
            scope.note(
                "Not added, since finer meters measure the same nodes: "
                f"{listing(dict.fromkeys(m.metric.name for m in by_cover[cover]))}."
            )
            continue
        chosen = {key: found for key, found in chosen.items() if not (key and set(key) <= set(cover))}
        chosen[None] = [meter for meter in chosen.get(None, []) if meter.node and meter.node not in cover]
        chosen[cover] = by_cover[cover]
    return [
        choice for found in chosen.values() if found for choice in choose_meters(scope, found, reduction.keys, prefer)
    ]
