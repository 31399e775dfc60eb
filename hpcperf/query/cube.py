"""The cube: a run's time by rank, phase and time, and each metric by node and time, as pyramids of steps.

Steps finer than a pyramid's finest level, and data that has no pyramid, are computed from the raw shapes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hpcperf.model.errors import HpcperfError
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import NONE, Array, as_floats, natural_order
from hpcperf.model.times import SECOND, Clock, parse_duration
from hpcperf.query.aggregates import join
from hpcperf.query.reduction import Reduction
from hpcperf.query.roles import choose_it_meters
from hpcperf.query.scope import Scope
from hpcperf.query.signals import Signal
from hpcperf.query.syntax import Call, Duration, Literal, Name, Node, Stamp, Test, conjunction
from hpcperf.query.vocabulary import find_measure
from hpcperf.store.catalog import Catalog
from hpcperf.store.derived import Level, Pyramid, derived_name, find_pyramid
from hpcperf.store.runs import Run, StoredPart

#: Each step divides the next, so that a level is an exact reduction of the one below.
STEPS: list[int] = [10**power for power in range(3, 11)] + [
    parse_duration(step) for step in ("1min", "10min", "1h", "1d")
]


@dataclass
class Grid:
    """One measure on a regular grid of time."""

    catalog: Catalog
    measure: str
    function: str
    coordinates: dict[str, list[Any]]
    start: int
    end: int
    #: Bins count from here: the Unix epoch on a wall clock, and else the start of the run.
    origin: int
    on_wall_clock: bool
    parts: list[StoredPart]
    run: Run | None = None
    #: Whether a cell with no rows is 0, as for time in a phase, and not missing.
    is_dense: bool = False

    def length(self, step: int) -> int:
        first, stop = self.bins(step)
        return stop - first

    def bins(self, step: int) -> tuple[int, int]:
        return (self.start - self.origin) // step, (max(self.end - 1, self.start) - self.origin) // step + 1

    @property
    def name(self) -> str:
        return derived_name(f"{self.measure}\n{self.run.name if self.run else ''}", self.parts, self.catalog.site)

    def rank_nodes(self) -> list[str]:
        nodes = {place.rank: place.node or NONE for place in reversed(self.run.locations if self.run else [])}
        return [nodes[rank] for rank in self.coordinates["rank"]]

    def step_for(self, cells: int) -> int:
        """The finest step at which the grid has at most that many cells."""
        rows = int(np.prod([len(values) for values in self.coordinates.values()]))
        return next((step for step in STEPS if rows * self.length(step) <= cells), STEPS[-1])

    def keys(self, step: int) -> tuple[Node, ...]:
        return *map(Name, self.coordinates), Call("time", (Duration(step),))

    def window(self, step: int, first: int, stop: int) -> Node | None:
        moment = Stamp if self.on_wall_clock else Duration
        tests: list[Node] = [Test(op, Name("time"), (moment(n * step),)) for op, n in ((">=", first), ("<", stop))]
        return conjunction(tests + ([Test("=", Name("run"), (Literal(self.run.name),))] if self.run else []))

    def scan(self, calls: list[Call], step: int, first: int, stop: int, serial: bool) -> tuple[list[Array], str]:
        """Aggregates for bins `first` to `stop`, from the raw shapes; and the unit of the first."""
        table = join(Scope(self.catalog, self.window(step, first, stop), serial=serial), calls, self.keys(step))
        index = [
            pd.Index(values, object).get_indexer(table.columns[Name(key)].astype(object))
            for key, values in self.coordinates.items()
        ]
        known = np.all(np.array(index) >= 0, axis=0)
        cells = (*(positions[known] for positions in index), table.columns[self.keys(step)[-1]][known] // step - first)
        arrays = []
        for call in calls:
            arrays.append(
                np.full([*map(len, self.coordinates.values()), stop - first], 0.0 if self.is_dense else np.nan)
            )
            values = as_floats(table.columns[call][known])
            arrays[-1][cells] = np.nan_to_num(values) if self.is_dense else values
        return arrays, table.units[calls[0]]

    def call(self, function: str, measure: str = "") -> Call:
        return Call(function, (Name(measure or self.measure),))

    def stored_level(self, step: int) -> tuple[Pyramid, Level] | None:
        pyramid = find_pyramid(self.catalog.root, self.name)
        if not pyramid or pyramid.coordinates != self.coordinates or self.function not in ("sum", "mean", "min", "max"):
            return None
        fitting = [level for level in pyramid.levels if step % level.step == 0]
        return (pyramid, fitting[-1]) if fitting and (self.function == "sum") == bool(self.run) else None

    def values(self, step: int, first: int, stop: int) -> Array:
        """One chunk of the lazy array."""
        if stored := self.stored_level(step):
            pyramid, level = stored
            ratio = step // level.step
            low, high = max(first * ratio, level.first), min(stop * ratio, level.first + level.bins)
            names = ("sum", "count") if self.function == "mean" else (self.function,)
            try:
                arrays = coarsen({name: pyramid.read(level, name, low, high) for name in names}, low, ratio)
            except HpcperfError:
                pass  # a later import has replaced it, and the raw shapes still answer
            else:
                with np.errstate(all="ignore"):
                    return (
                        np.asarray(arrays["sum"] / arrays["count"])
                        if self.function == "mean"
                        else arrays[self.function]
                    )
        return self.scan([self.call(self.function)], step, first, stop, serial=True)[0][0]

    def stored_envelope(self, start: int, end: int, finest: float, widest: float) -> tuple[Array, int, int] | None:
        """A metric's sum, count, least and greatest by node and bin, the first bin's start, and the step.

        None unless the pyramid has a level whose step is between those two.
        """
        pyramid = find_pyramid(self.catalog.root, self.name)
        if not pyramid or pyramid.coordinates != self.coordinates:
            return None
        if not (level := next((level for level in pyramid.levels if finest <= level.step <= widest), None)):
            return None
        first = max((start - self.origin) // level.step, level.first)
        stop = min(-(-(end - self.origin) // level.step), level.first + level.bins)
        try:
            sums = [pyramid.read(level, name, first, max(stop, first + 1)) for name in ("sum", "count", "min", "max")]
        except HpcperfError:  # a later import has replaced it
            return None
        return np.stack(sums, axis=1), self.origin + first * level.step, level.step


def coarsen(arrays: dict[str, Array], first: int, ratio: int) -> dict[str, Array]:
    """Merge bins, numbered from `first`, into those `ratio` times as long."""
    coarse = {}
    for name, values in arrays.items():
        starts = np.flatnonzero(np.diff((first + np.arange(values.shape[-1])) // ratio, prepend=first // ratio - 1))
        if name in ("min", "max"):
            coarse[name] = (np.fmin if name == "min" else np.fmax).reduceat(values, starts, axis=-1)
        else:
            present = np.logical_or.reduceat(~np.isnan(values), starts, axis=-1)
            coarse[name] = np.where(present, np.add.reduceat(np.nan_to_num(values), starts, axis=-1), np.nan)
    return coarse


def run_grid(catalog: Catalog, run: Run, measure: str, function: str | None) -> Grid:
    if run.clock in (None, Clock.ORDER) or len(run.timebases) > 1:
        raise HpcperfError(
            f"Run {run.name} has no single timeline of a known unit, so it has no cube. Ask for its totals instead."
        )
    if function is None:
        found = find_measure(Scope(catalog, Test("=", Name("run"), (Literal(run.name),))), measure)
        metrics = [entry.metric for entry in found.tables if entry.metric] + [one.metric for one in found.series]
        is_amount = found.name != "power" if found.metered else all(metric.kind.is_amount for metric in metrics)
        function = "sum" if is_amount else "mean"
    ranks = sorted({place.rank for place in run.locations if place.rank is not None})
    phases = sorted(set(run.context_values("phase")), key=lambda phase: (phase.startswith("("), phase))
    if measure == "duration" and not np.any(
        (run.context_values("phase") == NONE) & (run.context_values("region") != NONE)
    ):
        phases = [phase for phase in phases if phase != NONE]  # time outside every region is no duration
    on_wall_clock, is_dense = (
        run.clock == Clock.UTC,
        measure in ("duration", "calls", "messages", "bytes") and function == "sum",
    )
    origin = 0 if on_wall_clock else run.start
    return Grid(
        catalog,
        measure,
        function,
        {"rank": ranks, "phase": phases},
        run.start,
        run.end,
        origin,
        on_wall_clock,
        run.parts,
        run,
        is_dense,
    )


def series_grid(catalog: Catalog, name: str, function: str | None = None, run: Run | None = None) -> Grid:
    """A metric by node: the mean of a gauge, or the sum of an amount, unless `function` says otherwise."""
    scope = Scope(catalog, Test("=", Name("run"), (Literal(run.name),)) if run else None)
    measure = find_measure(scope, name)
    series = list(measure.series)
    if not series:
        raise HpcperfError(f"{name} is not a series over time. Use cube() or dataset() for what a run recorded.")
    if measure.metered and not measure.factor:
        choices = choose_it_meters(scope, measure, Reduction(("node",)), measure.name == "energy")
        places = {(meter.node, meter.timebase) for choice in choices for meter in choice.host + choice.devices}
        series = [meter for meter in series if (meter.node, meter.timebase) in places]  # any of these may stand in
    if len({one.timebase for one in series}) > 1 and not run:
        raise HpcperfError(f"The series of {name} are on different clocks. Name a run, or anchor them with --start.")
    is_amount = measure.name != "power" if measure.metered else series[0].metric.kind.is_amount
    function = function or ("sum" if is_amount else "mean")
    extents = [Signal([one], {}).extent for one in series]
    start, end = (run.start, run.end) if run else (min(low for low, _ in extents), max(high for _, high in extents))
    end += not run and not is_amount and any(one.metric.kind == Kind.INSTANT for one in series)  # the last reading
    on_wall_clock = (run.clock if run else series[0].clock) == Clock.UTC
    origin = 0 if on_wall_clock else scope.origin_for(series[0].timebase, run or series[0].run)
    nodes = sorted({str(one.keys()["node"]) for one in series}, key=natural_order)
    parts = [track.part for one in series for track in one.tracks]
    return Grid(
        catalog, measure.name.casefold(), function, {"node": nodes}, start, end, origin, on_wall_clock, parts, run
    )


def time_coordinate(grid: Grid, step: int) -> Array:
    starts = np.arange(*grid.bins(step)) * step
    return starts.view("datetime64[ns]") if grid.on_wall_clock else starts / SECOND
