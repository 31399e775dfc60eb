"""The handle on a store. It is thin: each method hands its snapshot of the catalog to a function."""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from hpcperf.api.arguments import Length, root_of
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.result import Result
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run
from hpcperf.store.segments import segment_folders

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from hpcperf.model.moments import GivenMoment

T = TypeVar("T")


class Store:
    """A snapshot of a store, until `refresh`. Get one from `hpcperf.open` or `hpcperf.ingest`."""

    #: What the last `ingest` into this handle read, dropped, repaired or assumed; None for a handle from `open`.
    imported: Result | None = None

    def __init__(self, path: Path) -> None:
        self._catalog = Catalog.open(path)
        self._kept: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What is costly to set up and the same for the whole snapshot."""
        kept: dict[Hashable, T] = self._kept
        return kept[key] if key in kept else kept.setdefault(key, make())

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_kept": {}}

    @property
    def path(self) -> Path:
        """The store's directory."""
        return self._catalog.root

    @property
    def runs(self) -> list[str]:
        """The names of its runs."""
        return list(self._catalog.runs)

    @property
    def is_stale(self) -> bool:
        """Whether anything has been imported, removed or corrected since the snapshot."""
        present = {folder.name for folder in segment_folders(self.path)}
        return {segment.name for segment in self._catalog.segments} != present

    def refresh(self) -> "Store":
        """Take in what has been imported or removed since the snapshot, and give the same handle."""
        self._catalog, self._kept = Catalog.open(self.path), {}
        return self

    def info(self) -> Result:
        """The runs, nodes, metrics, sources and data-quality counts, one to a row."""
        from hpcperf.api.overview import describe

        return describe(self._catalog)

    def ask(
        self,
        question: str,
        *,
        where: str | None = None,
        attribution: str = "auto",
        meter: str | None = None,
        explain: bool = False,
    ) -> Result:
        """Answer a query, or a question in English.

        Parameters
        ----------
        question
            `SELECT sum(energy) GROUP BY phase`, or `how much energy did each phase use?`.
        where
            A condition, as after WHERE, that also restricts the question: `rank < 4 AND time < 2s`.
        attribution
            The rule that divides a meter among contexts: `share` by time, a `fit` of each context's power, or `auto`,
            which fits where the data supports that.
        meter
            The meter to use where several measure the same node: a name, a glob, or several names with commas.
        explain
            Add the plan and the chunks read to the notes. They are always in `Result.plan`.
        """
        from hpcperf.api.asking import ask
        from hpcperf.api.outline import phase_colors

        result = ask(self._catalog, question, attribution, meter, explain, where)
        return replace(result, _colors=phase_colors(self._catalog)) if "phase" in result.keys else result

    def cube(
        self, measure: str = "duration", *, step: Length | None = None, run: str | None = None,
        aggregate: str | None = None,
    ) -> "xr.DataArray":  # fmt: skip
        """A measure of one run by `rank` (with its `node`), `phase` and `time`, as a lazy array.

        `time` is the start of each bin: UTC, or seconds from the start of a run that has no wall clock.

        Parameters
        ----------
        measure
            Any measure of a question, such as `duration`, `energy` or `cache_misses`.
        step
            The length of a bin, such as `1s`. By default, there are at most 2,000 bins.
        run
            The run, if the store has several.
        aggregate
            What a cell holds, such as `max`. By default the sum of an amount, or the mean of a gauge.
        """
        from hpcperf.api.arrays import grid_array
        from hpcperf.query.cube import run_grid

        return grid_array(run_grid(self._catalog, self._run(run), measure, aggregate), step)

    def series(
        self, metric: str, *, step: Length | None = None, run: str | None = None,
        aggregate: str | None = None,
    ) -> "xr.DataArray":  # fmt: skip
        """A metric by `node` and `time`, as a lazy array. A bin that no reading covers is NaN.

        Parameters
        ----------
        metric
            A metric's name, or a quantity such as `power`.
        step
            The length of a bin, such as `1min`. By default, there are at most 2,000 bins.
        run
            Keep to this run's nodes and time.
        aggregate
            What a bin holds, such as `max`. By default the time-weighted mean of a gauge, or the sum of an amount.
        """
        from hpcperf.api.arrays import grid_array
        from hpcperf.query.cube import series_grid

        return grid_array(series_grid(self._catalog, metric, aggregate, self._run(run) if run else None), step)

    def dataset(self, shape: str, *, run: str | None = None) -> "xr.Dataset":
        """A shape's raw rows, as a lazy Dataset.

        Parameters
        ----------
        shape
            A run's `states`, `samples`, `messages`, `profiles` or `contexts`; or `series`, `jobs`, `steps` or `logs`.
        run
            The run, if the store has several.
        """
        from hpcperf.api.arrays import shape_dataset

        return shape_dataset(
            self._catalog, shape, self._run(run) if run or shape not in ("series", "jobs", "steps", "logs") else None
        )

    def timeline(
        self, by: str = "phase", *, run: str | None = None, time: "Sequence[GivenMoment] | None" = None,
        ranks: Sequence[int] = (), nodes: Sequence[str] = (), width: int = 1000,
    ) -> "xr.DataArray":  # fmt: skip
        """The share of time that each `location` spends in each `value` of a key, by bins of `time`.

        It is for pictures: it takes about the same time at any size and zoom, and shares are good to 0.2 %. Beyond
        twelve values, the smallest are `(other)`.

        Parameters
        ----------
        by
            The key: `phase`, `region`, `activity` or any attribute of the run.
        run
            The run, if the store has several.
        time
            A start and an end, as stamps or as seconds into the run. By default, all of it.
        ranks, nodes
            Keep to these. By default, all.
        width
            About how many bins to give, such as a picture's width in pixels.
        """
        from hpcperf.api.windows import Window, timeline
        from hpcperf.zoom.levels import Zoom
        from hpcperf.zoom.states import shares_of

        found = self._run(run)
        zoom = self._once(("shares", found, by), lambda: Zoom(self.path, shares_of(self._catalog, found, by)))
        return timeline(zoom, found, by, Window(time, ranks, nodes, width))

    def envelope(
        self, metric: str, *, run: str | None = None, time: "Sequence[GivenMoment] | None" = None,
        ranks: Sequence[int] = (), nodes: Sequence[str] = (), width: int = 1000,
    ) -> "xr.Dataset":  # fmt: skip
        """The `mean`, `min` and `max` of each `series` of a metric, by bins of `time`.

        It is for pictures, like `timeline`, and holds five digits. An amount, such as an energy counter or a run's
        cache misses, is given as its rate.

        Parameters
        ----------
        metric
            A metric, a quantity such as `power`, or a counter of the run.
        run
            Keep to this run's time, and to the series of its nodes and of no node.
        time, ranks, nodes, width
            As for `timeline`.
        """
        from hpcperf.api.envelopes import Drawn
        from hpcperf.api.windows import Window

        found = self._run(run) if run else None
        drawn = self._once(("envelope", found, metric), lambda: Drawn(self._catalog, found, metric))
        return drawn.envelope(Window(time, ranks, nodes, width))

    def events(
        self, shape: str, *, run: str | None = None, time: "Sequence[GivenMoment] | None" = None,
        ranks: Sequence[int] = (), nodes: Sequence[str] = (), limit: int = 10_000,
    ) -> "pd.DataFrame | None":  # fmt: skip
        """What overlaps a window, as a data frame in which each row has its `start` and `end`.

        Parameters
        ----------
        shape
            `states`, `messages` (each send with its receive), or `jobs` (a row for each of a job's nodes).
        run, time, ranks, nodes
            As for `timeline`.
        limit
            With more than about this many rows, the answer is None.
        """
        from hpcperf.api.events import events
        from hpcperf.api.windows import Window

        found = None if shape == "jobs" else self._run(run)
        return events(self._catalog, shape, found, Window(time, ranks, nodes), limit, self._once)

    def _run(self, name: str | None) -> Run:
        if name is None and len(self.runs) != 1:
            raise HpcperfError(f"Name a run with run=...; the store has {listing(self.runs) or 'none'}.")
        return self._catalog.run(self.runs[0] if name is None else name)

    def _repr_html_(self) -> str:
        from hpcperf.api.overview import describe_as_html

        return describe_as_html(self._catalog)

    def __repr__(self) -> str:
        return f"<hpcperf.Store {self.path}: {len(self._catalog.series)} series; runs: {listing(self.runs) or 'none'}>"


StorePath = str | os.PathLike[str] | Store


def handle_of(store: StorePath) -> Store:
    """A handle that was given keeps its snapshot."""
    return store if isinstance(store, Store) else Store(root_of(store))


def catalog_of(store: StorePath) -> Catalog:
    return handle_of(store)._catalog
