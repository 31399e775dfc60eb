"""The names in a store, for menus and for completion."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from hpcperf.api.handle import Store
from hpcperf.model.activity import ACTIVITIES
from hpcperf.model.contexts import CONTEXT_KEYS
from hpcperf.model.metrics import Kind
from hpcperf.model.moments import Moment, TimeBase
from hpcperf.model.shapes import NONE, natural_order
from hpcperf.model.times import SECOND, Clock
from hpcperf.query.meters import is_meter
from hpcperf.query.roles import meters_by_role
from hpcperf.query.signals import Signal
from hpcperf.query.vocabulary import all_keys, all_measures, values_of
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run
from hpcperf.store.series import Series

#: The number of colours that phases are spread over.
_COLORS = 12
_QUANTITIES = ("power", "energy", "temperature", "frequency")
_NAMED_KEYS = ("run", "phase", "activity", "region", "user", "state", "partition", "rack", "node")


@dataclass(frozen=True)
class MetricOutline:
    name: str
    unit: str
    quantity: str
    #: `it`, `cooling` or `facility` for a meter, and otherwise empty.
    role: str
    #: Whether nodes have it, and not only racks, rooms or the plant.
    on_nodes: bool
    #: The longest usual time between its readings, in seconds.
    step: float
    start: Moment
    end: Moment
    #: Whether it is a quantity that stands for several metrics, which `envelope` gives side by side.
    is_group: bool = False


@dataclass(frozen=True)
class RunOutline:
    name: str
    start: Moment
    end: Moment
    job: str | None
    #: The node of each rank.
    ranks: dict[int, str]
    #: The number of its threads and streams.
    locations: int
    shapes: list[str]
    #: Whether its rows have times of a known unit, and whether they also make up one timeline of states.
    is_timed: bool
    has_timeline: bool
    #: The keys that its contexts have.
    keys: list[str]
    #: The counters that were read at its events, each with its quantity.
    counters: dict[str, str]
    #: What its states, profiles and samples record that adds up over a tree.
    amounts: list[str]
    #: The series that are on its clock and its nodes, or of no node, while it runs.
    metrics: dict[str, MetricOutline]


def phase_colors(catalog: Catalog) -> dict[str, int]:
    """A number for each phase, which no other phase of the same run has while the palette lasts."""
    colors = {activity: index for index, activity in enumerate(ACTIVITIES)}
    for run in sorted(catalog.runs.values(), key=lambda run: run.parts[0].segment.manifest.created):
        phases = dict.fromkeys(frame.value for part in run.parts for frame in part.info.frames if frame.phase)
        taken = {colors[phase] for phase in phases if phase in colors}
        free = (color for color in count() if color not in taken)
        colors |= {phase: next(free) % _COLORS for phase in phases if phase not in colors}
    return colors


class Outline:
    """Each member is worked out when it is first read."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._runs: dict[str, RunOutline] = {}

    def run(self, name: str) -> RunOutline:
        if name not in self._runs:
            self._runs[name] = self._describe(self._catalog.run(name))
        return self._runs[name]

    @cached_property
    def metrics(self) -> dict[str, MetricOutline]:
        """The series on the wall clock; in a store that has none, those of no run."""
        timed = [series for series in self._catalog.series if series.clock == Clock.UTC]
        timed = timed or [s for s in self._catalog.series if s.clock == Clock.RELATIVE and not s.run]
        return _describe_metrics(timed, TimeBase(0, any(series.clock == Clock.UTC for series in timed)))

    @cached_property
    def racks(self) -> dict[str, str]:
        """Every node, with its rack; empty where the site file gives none."""
        return {node: self._catalog.place_of(node).get("rack", "") for node in self._catalog.machine_nodes}

    @cached_property
    def has_jobs(self) -> bool:
        return bool(self._catalog.jobs.parts)

    @cached_property
    def has_logs(self) -> bool:
        """Whether there are log lines on the wall clock."""
        return bool(self._catalog.logs.parts) and self._catalog.logs.clock == Clock.UTC

    @cached_property
    def phase_colors(self) -> dict[str, int]:
        return phase_colors(self._catalog)

    @cached_property
    def measures(self) -> list[str]:
        return sorted(all_measures(self._catalog), key=natural_order)

    @cached_property
    def keys(self) -> list[str]:
        return sorted(all_keys(self._catalog), key=natural_order)

    @cached_property
    def values(self) -> dict[str, list[str]]:
        """Of the keys that questions most often name."""
        found = {key: values_of(self._catalog, key) or set() for key in _NAMED_KEYS}
        return {key: sorted(values - {NONE}, key=natural_order) for key, values in found.items()}

    def _describe(self, run: Run) -> RunOutline:
        base, nodes = TimeBase(run.start, run.clock == Clock.UTC), set(run.nodes)

        def is_beside(series: Series) -> bool:
            signal = Signal([series], {})
            start, end = signal.extent
            is_near = series.run is run or not any(nodes) or signal.nodes == ("",) or not nodes.isdisjoint(signal.nodes)
            is_on_clock = series.run in (run, None) and series.timebase in run.timebases
            return is_on_clock and is_near and start <= run.end and end >= run.start

        tables = [(shape, table) for part in run.parts for shape, table in part.info.tables.items()]
        recorded = [
            (shape, column.metric)
            for shape, table in tables
            for column in table.columns.values()
            if column.metric and shape in ("states", "profiles", "samples")
        ]
        return RunOutline(
            run.name,
            base.moment(run.start),
            base.moment(max(run.end, run.start + 1)),
            self._catalog.jobs.text("job", run.jobs[0]) if len(run.jobs) == 1 else None,
            {place.rank: place.node for place in reversed(run.locations) if place.rank is not None},
            len(run.locations),
            [shape for shape in dict.fromkeys(shape for shape, table in tables if table.rows) if shape != "contexts"],
            run.clock in (Clock.UTC, Clock.RELATIVE),
            run.has("states") and run.clock != Clock.ORDER and len(run.timebases) == 1,
            [*CONTEXT_KEYS[:3], *sorted(run.attributes - set(CONTEXT_KEYS))],
            {metric.name: metric.quantity for shape, metric in recorded if shape == "states"},
            [*{metric.name: None for _, metric in recorded if metric.kind.is_amount or metric.kind == Kind.INCLUSIVE}],
            _describe_metrics(list(filter(is_beside, self._catalog.series)), base),
        )


def outline_of(store: Store) -> Outline:
    return store._once("outline", lambda: Outline(store._catalog))


def _describe_metrics(series: list[Series], base: TimeBase) -> dict[str, MetricOutline]:
    """By name. Where any meter measures the IT load, `power` is among them."""
    series = [one for one in series if one.readings]
    groups: dict[str, list[Series]] = defaultdict(list)
    for one in series:
        groups[one.metric.name].append(one)
    by_role = meters_by_role(series)
    roles = {meter: role for role, meters in by_role.items() for meter in meters if role != "none"}
    if by_role.get("it"):
        groups["power"] = by_role["it"]
    quantities = set()
    for quantity in (quantity for quantity in _QUANTITIES if quantity not in groups):
        members = [one for one in series if one.metric.quantity == quantity]
        is_alike = len({one.unit for one in members}) == 1 and not any(one.covers for one in members)
        if is_alike and len({one.metric.name for one in members}) > 1:
            groups[quantity] = members
            quantities.add(quantity)
    described = {}
    for name in sorted(groups, key=natural_order):
        group = groups[name]
        extents = np.array([Signal([one], {}).extent for one in group])
        is_power = name == "power" and is_meter(group[0])
        described[name] = MetricOutline(
            name,
            "W" if is_power else group[0].unit,
            "power" if is_power else group[0].metric.quantity,
            "" if name in quantities else roles.get(group[0], ""),
            any(one.keys()["node"] != NONE and not one.covers for one in group),
            max(one.reach for one in group) / SECOND,
            base.moment(int(extents[:, 0].min())),
            base.moment(int(extents[:, 1].max()) + 1),
            name in quantities,
        )
    return described
