"""Builds the cube's pyramids, with the same kernels that answer questions, so that the two cannot disagree."""

from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from hpcperf.model.errors import HpcperfError
from hpcperf.model.settings import setting
from hpcperf.model.shapes import Array
from hpcperf.model.times import SECOND, Clock
from hpcperf.parallel import run_all
from hpcperf.query.cube import STEPS, Grid, coarsen, run_grid, series_grid
from hpcperf.query.meters import is_meter
from hpcperf.query.readings import summarise_signals
from hpcperf.query.reduction import Reduction
from hpcperf.query.scope import Scope
from hpcperf.query.sources import signals_for
from hpcperf.query.totals import CubeLayout, deserves_totals, summarise_run
from hpcperf.query.vocabulary import find_measure
from hpcperf.store.catalog import Catalog
from hpcperf.store.derived import find_pyramid, write_pyramid
from hpcperf.store.runs import StoredPart
from hpcperf.store.totals import has_totals, write_totals

#: The finest level has at most one cell for this many raw rows, and small data gets this many cells anyway.
_ROWS_PER_CELL, _FEWEST_CELLS, _MOST_CELLS = 32, 4096, 2_000_000
_SIGNALS_PER_TASK = 64


def refresh_cubes(catalog: Catalog, segment: str) -> None:
    """Build the pyramids that a new segment has made stale."""
    ensure_cubes(catalog, [part for part in catalog.parts if part.segment.name == segment])


def ensure_cubes(catalog: Catalog, changed: list[StoredPart] | None = None) -> None:
    """Build the missing pyramids of what the `changed` parts hold; by default, of everything.

    A small series is as quick to read raw. A long one is rebuilt only when a good part of it has changed, or a daily
    import would cost as much as all the days before.
    """
    new = set(catalog.parts if changed is None else changed)
    for run in (run for name, run in catalog.runs.items() if name in {part.segment.manifest.run for part in new}):
        if run.has("states") and run.clock != Clock.ORDER and len(run.timebases) == 1:
            rows = sum(part.info.tables["states"].rows for part in run.parts if "states" in part.info.tables)
            _build_pyramid(run_grid(catalog, run, "duration", "sum"), rows)
    readings: Counter[str] = Counter()
    added: Counter[str] = Counter()
    for series in catalog.series:
        name = "power" if is_meter(series) else "" if series.metric.kind.is_amount else series.metric.name.casefold()
        readings[name] += series.readings
        added[name] += sum(track.info.readings for track in series.tracks if track.part in new)
    for name in (name for name in added if name and added[name] >= max(readings[name] / 4, setting("chunk-rows") / 8)):
        with suppress(HpcperfError):  # such as meters among which only the user can choose
            _build_pyramid(series_grid(catalog, name), readings[name])


def _build_pyramid(grid: Grid, rows: int) -> None:
    """Store a grid's sum, count, minimum and maximum at every step from the finest that its size allows."""
    lacks_totals = grid.run and deserves_totals(grid.run) and not has_totals(grid.catalog, grid.run)
    if not all(grid.coordinates.values()) or (find_pyramid(grid.catalog.root, grid.name) and not lacks_totals):
        return
    step = grid.step_for(min(max(rows // _ROWS_PER_CELL, _FEWEST_CELLS), _MOST_CELLS))
    first, stop = grid.bins(step)
    arrays, unit = _finest_of_run(grid, step, first, stop) if grid.run else _finest_of_series(grid, step, first, stop)
    levels = [(step, first, arrays)]
    for coarser in (other for other in STEPS if other > step):
        step, first, arrays = levels[-1]
        if arrays["sum"].shape[-1] <= 16:
            break
        levels.append((coarser, first // (coarser // step), coarsen(arrays, first, coarser // step)))
    attributes: dict[str, Any] = {
        "measure": grid.measure,
        "run": grid.run and grid.run.name,
        "units": unit,
        "on_wall_clock": grid.on_wall_clock,
    }
    attributes |= {"nodes": grid.rank_nodes()} if grid.run else {}
    write_pyramid(grid.catalog.root, grid.name, attributes, grid.coordinates, levels)


def _finest_of_run(grid: Grid, step: int, first: int, stop: int) -> tuple[dict[str, Array], str]:
    """The count is of calls. The extremes are of the finest bins, so a burst stays visible at every level.

    The same pass gives the run's totals, which are stored here.
    """
    run = grid.run
    assert run is not None
    ranks, phases = grid.coordinates["rank"], grid.coordinates["phase"]
    layout = CubeLayout(
        step,
        grid.origin + first * step,
        (len(ranks), len(phases), stop - first),
        pd.Index(ranks).get_indexer(run.location_values["rank"]),
        pd.Index(phases, object).get_indexer(run.context_values("phase")),
    )
    nanoseconds, calls, totals = summarise_run(run, layout, deserves_totals(run))
    if totals:
        write_totals(grid.catalog, run, totals)
    total = nanoseconds / SECOND
    return {"sum": total, "count": calls, "min": total, "max": total}, "s"


def _finest_of_series(grid: Grid, step: int, first: int, stop: int) -> tuple[dict[str, Array], str]:
    """The count is the seconds that readings cover, and the sum is the integral over them. One pass gives all four."""
    scope = Scope(grid.catalog)
    signals = signals_for(scope, find_measure(scope, grid.measure), Reduction(("node",)), False, False)
    edges = grid.origin + np.arange(first, stop + 1) * step
    batches = [signals[at : at + _SIGNALS_PER_TASK] for at in range(0, len(signals), _SIGNALS_PER_TASK)]
    rows = {node: row for row, node in enumerate(grid.coordinates["node"])}
    cells = np.full((4, len(rows), stop - first), np.nan)
    summaries = chain.from_iterable(run_all("cube", [partial(summarise_signals, batch, edges) for batch in batches]))
    for signal, summary in zip(signals, summaries, strict=True):
        own = cells[:, rows[signal.keys["node"]]]
        own[:2] = np.nan_to_num(own[:2]) + summary[:2]
        own[2], own[3] = np.fmin(own[2], summary[2]), np.fmax(own[3], summary[3])
    unit = "W" if grid.measure == "power" else signals[0].series.unit
    return dict(zip(("sum", "count", "min", "max"), cells, strict=True)), unit
