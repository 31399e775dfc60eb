"""OTF2 metric events: counters read at every enter and leave, and metrics sampled on their own."""

import _otf2
import numpy as np
from msgspec import structs

from hpcperf.kernels.groups import group_rows
from hpcperf.kernels.otf2_callbacks import MEMBER, REF, VALUE, VALUE_TYPE
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import MISSING, Array, Columns, Location
from hpcperf.readers.otf2.archive import Archive
from hpcperf.readers.otf2.definitions import Record
from hpcperf.readers.part import Meaning, Part

_KINDS = {
    _otf2.METRIC_ACCUMULATED_START.value: Kind.COUNTER,
    _otf2.METRIC_ACCUMULATED_POINT.value: Kind.COUNTER,
    _otf2.METRIC_ACCUMULATED_LAST.value: Kind.DELTA,
    _otf2.METRIC_ABSOLUTE_LAST.value: Kind.MEAN,
    _otf2.METRIC_RELATIVE_LAST.value: Kind.DELTA,
    _otf2.METRIC_ABSOLUTE_NEXT.value: Kind.HELD,
}


class LocationMetrics:
    """Sends each metric of one location to a column of its states or to a series."""

    def __init__(self, part: Part, archive: Archive, ref: int) -> None:
        self._part, self._archive, self._ref = part, archive, ref
        self._targets: dict[tuple[int, int], tuple[str | int | None, float]] = {}
        #: Each counter's last stamp and total.
        self._latest: dict[str, tuple[int, float]] = {}

    def take(self, rows: Array, found: Array, time: Array, steps: Array) -> Columns:
        """Store the sampled metrics among the rows `found`, and give each counter's total as of the rows `steps`."""
        totals = {column: np.full(len(steps), value) for column, (_, value) in self._latest.items()}
        if not len(found):
            return totals
        groups, first = group_rows([rows[found, REF], rows[found, MEMBER]], len(found))
        for group, row in enumerate(found[first]):
            at = found[groups == group]
            target, scale = self._target(int(rows[row, REF]), int(rows[row, MEMBER]))
            values = _values(rows[at, VALUE], int(rows[row, VALUE_TYPE]))
            values = values if scale == 1 else values * scale
            if isinstance(target, int):
                self._part.add("series", target, {"time": time[at], "value": values.astype(np.float64)})
            elif target:
                totals[target] = self._totals_at(target, at, values, time, steps)
        return totals

    def _totals_at(self, column: str, readings: Array, values: Array, time: Array, steps: Array) -> Array:
        """Score-P writes a reading just before its event. Other writers put it just after, under the same stamp."""
        last_stamp, last_value = self._latest.get(column, (MISSING, values[0]))
        stamps, values = np.r_[last_stamp, time[readings], MISSING], np.r_[last_value, values]
        self._latest[column] = stamps[-2], values[-1]
        before = np.searchsorted(readings, steps)
        follows = (stamps[before] != time[steps]) & (stamps[before + 1] == time[steps])
        return np.asarray(values[before + follows])

    def _target(self, metric: int, member: int) -> tuple[str | int | None, float]:
        if (metric, member) not in self._targets:
            self._targets[metric, member] = self._define(metric, member)
        return self._targets[metric, member]

    def _define(self, metric: int, index: int) -> tuple[str | int | None, float]:
        archive, part = self._archive, self._part
        instance = archive.defined["MetricInstance"].get(metric)
        family = archive.defined["MetricClass"].get(instance["class"] if instance else metric, {"members": []})
        member = (
            archive.defined["MetricMember"].get(family["members"][index]) if index < len(family["members"]) else None
        )
        if not member:
            raise part.source.error(f"metric {metric} is not defined.", archive.event_file(self._ref).name)
        kind = _KINDS.get(member["mode"], Kind.INSTANT)
        # Score-P's PAPI plugins declare every gauge as accumulated.
        otherwise = Kind.INSTANT if kind == Kind.COUNTER else None
        meaning = part.meaning(archive.text(member["name"]), archive.text(member["unit"]), kind, otherwise)
        if not meaning:
            return None, 1
        rule = part.rule_for(archive.text(member["name"]))
        base = 2.0 if member["base"] == _otf2.BASE_BINARY.value else 10.0
        scale = 1 if rule and rule.unit else base ** max(min(member["exponent"], 300), -300)
        is_own = not instance and not archive.is_recorder(self._ref)
        is_synchronous = family["occurrence"] != _otf2.METRIC_ASYNCHRONOUS.value
        counted = meaning.metric.kind == Kind.COUNTER and meaning.metric.quantity != "energy"
        if is_own and is_synchronous and counted and not meaning.metric.wrap:
            return part.value_column("states", structs.replace(meaning.metric, kind=Kind.DELTA)), scale
        series = self._add_series(meaning, instance)
        part.series[series].periodic = not is_synchronous
        return series, scale

    def _add_series(self, meaning: Meaning, instance: Record | None) -> int:
        archive, part = self._archive, self._part
        place = archive.locations[self._ref]
        scope, ref = (instance["scope_type"], instance["scope"]) if instance else (None, self._ref)
        if scope == _otf2.SCOPE_SYSTEM_TREE_NODE.value:
            place = Location(node=archive.host(ref), device=archive.device(ref))
        elif scope == _otf2.SCOPE_LOCATION_GROUP.value:
            place = archive.process_place(ref)
        elif scope == _otf2.SCOPE_LOCATION.value:
            place = archive.locations.get(ref, place)
        labels = ({"device": place.device} if place.device else {}) | meaning.labels
        # A meter measures the hardware, whichever process reads it.
        is_meter = meaning.metric.quantity in ("energy", "power", "temperature")
        is_local = place.rank is not None and not is_meter and not place.device
        location = part.add_location(structs.replace(place)) if is_local else None
        return part.add_series(Meaning(meaning.metric, labels), place.node, location)


def _values(bits: Array, value_type: int) -> Array:
    if value_type == _otf2.TYPE_DOUBLE.value:
        return bits.view(np.float64)
    too_large = value_type == _otf2.TYPE_UINT64.value and np.any(bits < 0)
    return bits.view(np.uint64).astype(np.float64) if too_large else bits
