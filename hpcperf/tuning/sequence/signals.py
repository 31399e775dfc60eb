"""A store's counters and power on one grid of nodes and time."""

from collections import defaultdict
from dataclasses import dataclass, replace
from statistics import median_low

import numpy as np

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.shapes import NONE, Array, natural_order
from hpcperf.model.times import SECOND, format_duration
from hpcperf.model.units import dimension_of
from hpcperf.query.aggregates import join
from hpcperf.query.cube import STEPS, Grid, series_grid
from hpcperf.query.meters import is_meter
from hpcperf.query.scope import Scope
from hpcperf.query.signals import Signal
from hpcperf.query.syntax import Call, Name
from hpcperf.query.vocabulary import Measure, all_measures, find_measure
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run
from hpcperf.store.series import Series
from hpcperf.tuning.sweeps.sheet import names_in

MOST_CELLS, MOST_COUNTERS = 50_000_000, 64
#: What follows from power, or is measured by the same instrument, is no counter.
_NOT_COUNTERS = ("power", "energy", "temperature", "voltage", "current", "rotation", "apparent power")


@dataclass(frozen=True, eq=False)
class Signals:
    """Arrays by node and bin, with NaN where nothing is known."""

    nodes: list[str]
    names: list[str]
    #: With a last axis for each counter: a gauge's mean, or an amount's rate.
    counters: Array
    power: Array
    #: The share of each bin that the meter covers, and that the counters do.
    covered: Array
    counted: Array
    #: Where each bin starts, and its length, in nanoseconds.
    times: Array
    step: int
    on_wall_clock: bool
    notes: list[str]


def read_signals(catalog: Catalog, run: Run | None, names: list[str], step: int | None, meter: str | None) -> Signals:
    grid = series_grid(catalog, "power", "mean", run)
    series = [one for one in catalog.series if one.node and not one.covers and one.readings]
    series = [one for one in series if not run or one.run in (None, run)]
    metered = [one for one in series if is_meter(one)]
    if not metered:
        raise HpcperfError("No node has a meter to learn from. Import the power of at least one.")
    names = names_in(names, all_measures(catalog))
    names = names or _usual_counters(catalog, run, series, {one.node for one in metered})
    if not 0 < len(names) <= MOST_COUNTERS:
        raise HpcperfError(
            f"An estimate needs 1 to {MOST_COUNTERS} counters, and there are {len(names)}. Name them with --metric."
        )
    scope = Scope(catalog)
    measures = [find_measure(scope, name) for name in names]
    if circular := [one.name for one in measures if one.metered or any(map(is_meter, one.series))]:
        raise HpcperfError(f"--metric: {listing(circular)} is a meter, and not a counter.")
    on_nodes = set(series)
    counting = [one for measure in measures for one in measure.series if one in on_nodes]
    runs = [table.run for measure in measures for table in measure.tables if run in (None, table.run)]
    nodes = {one.node for one in counting} | {node for one in runs for node in one.nodes if node and node != NONE}
    if not nodes:
        raise HpcperfError(f"No node has {listing(names)}.")
    if not run:
        extents = [*(Signal([one], {}).extent for one in counting), *((one.start, one.end) for one in runs)]
        grid = replace(grid, start=min(start for start, _ in extents), end=max(end for _, end in extents))
    grid = replace(grid, coordinates={"node": sorted(nodes & set(run.nodes) if run else nodes, key=natural_order)})
    step = step or _usual_step(metered, counting)
    first, stop = grid.bins(step)
    if (cells := len(nodes) * (stop - first) * (len(names) + 2)) > MOST_CELLS:
        raise HpcperfError(
            f"At a step of {format_duration(step)} the nodes' counters are {cells:,} values, over the limit of "
            f"{MOST_CELLS:,}. Choose a longer --step, a --run or fewer counters with --metric."
        )
    times = np.arange(first, stop) * step + grid.origin
    columns, shares = zip(*(_counter(grid, measure, times, step) for measure in measures), strict=True)
    power, covered, notes = _metered(grid, step, meter)
    counters, counted = np.stack(columns, -1), np.min(shares, axis=0)
    return Signals(
        grid.coordinates["node"], names, counters, power, covered, counted, times, step, grid.on_wall_clock, notes
    )


def _counter(grid: Grid, measure: Measure, times: Array, step: int) -> tuple[Array, Array]:
    """A gauge's mean or an amount's rate in each bin, and the share of the bin that it is of."""
    metric = measure.series[0].metric if measure.series else measure.tables[0].metric
    is_amount = metric is None or metric.kind.is_amount
    functions = ["sum" if is_amount else "mean", *(["coverage"] if measure.series else [])]
    found, _ = grid.scan([grid.call(function, measure.name) for function in functions], step, *grid.bins(step), False)
    within = (np.minimum(times + step, grid.end) - np.maximum(times, grid.start)) / step
    shares = np.nan_to_num(found[1]) * within if measure.series else np.where(np.isnan(found[0]), 0, within)
    return found[0] / np.where(shares > 0, shares * step / SECOND, np.nan) if is_amount else found[0], shares


def _usual_counters(catalog: Catalog, run: Run | None, series: list[Series], metered: set[str]) -> list[str]:
    """Those that most of the metered nodes have, and most of the others too."""
    having: dict[str, set[str]] = defaultdict(set)
    for one in series:
        if one.metric.quantity not in _NOT_COUNTERS and dimension_of(one.unit) not in _NOT_COUNTERS:
            having[one.metric.name].add(one.node)
    for traced in [run] if run else catalog.runs.values():
        for table in traced.tables("states"):
            for name, column in table.table.columns.items():
                if column.metric and column.metric.quantity not in _NOT_COUNTERS and (run or not having):
                    having[name].update(traced.nodes)
    nodes = set().union(*having.values()) if not run else set(run.nodes)
    groups = [nodes & metered, nodes - metered]
    return sorted(name for name, own in having.items() if all(2 * len(own & one) > len(one) for one in groups if one))


def _usual_step(meters: list[Series], counters: list[Series]) -> int:
    """The slower of the meters' and the counters' steps, as a round one."""
    step = max(median_low(one.step for one in group) for group in (meters, counters) if group) or SECOND
    return next((round_step for round_step in STEPS if round_step >= 0.99 * step), step)


def _metered(grid: Grid, step: int, meter: str | None) -> tuple[Array, Array, list[str]]:
    first, stop = grid.bins(step)
    scope, keys = Scope(grid.catalog, grid.window(step, first, stop), meter=meter), grid.keys(step)
    calls = [Call("mean", (Name("power"),)), Call("integral", (Name("power"),))]
    table = join(scope, calls, keys)
    places = {node: place for place, node in enumerate(grid.coordinates["node"])}
    rows = np.array([places.get(node, -1) for node in table.columns[keys[0]]], int)
    power, joules = np.full((2, len(places), stop - first), np.nan)
    for values, call in zip((power, joules), calls, strict=True):
        values[rows[rows >= 0], (table.columns[keys[1]] // step - first)[rows >= 0]] = table.columns[call][rows >= 0]
    covered = joules / np.where(power > 0, power * step / SECOND, np.nan)
    return power, np.nan_to_num(covered), [note for note in scope.notes if note.startswith("Meter")]
