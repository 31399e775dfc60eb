"""The handle on a store. It is thin: each method hands its snapshot of the catalog to a function."""

import datetime as dt
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.result import Result
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run
from hpcperf.store.segments import segment_folders

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from hpcperf.api.outline import Outline
    from hpcperf.model.moments import GivenMoment

T = TypeVar("T")


class Store:
    """A snapshot of a store, until `refresh`. Get one from `hpcperf.open` or `hpcperf.ingest`."""

    def __init__(self, path: Path) -> None:
        self._catalog = Catalog.open(path)
        #: What the `ingest` that returned this handle did; None for a handle from `open`.
        self.imported: Result | None = None
        self._kept: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What is costly to set up and the same for the whole snapshot."""
        kept: dict[Hashable, T] = self._kept
        return kept[key] if key in kept else kept.setdefault(key, make())

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_kept": {}}

    @property
    def path(self) -> Path:
        return self._catalog.root

    @property
    def runs(self) -> list[str]:
        return list(self._catalog.runs)

    @property
    def is_stale(self) -> bool:
        """Whether anything has been imported, removed or corrected since the snapshot."""
        present = {folder.name for folder in segment_folders(self.path)}
        return {segment.name for segment in self._catalog.segments} != present

    def refresh(self) -> "Store":
        """Take in what has been imported or removed since the handle was made."""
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
        attribution: str = "auto",
        meter: str | None = None,
        explain: bool = False,
        within: str | None = None,
    ) -> Result:
        """Answer a query, or a question in English.

        Parameters
        ----------
        question
            `SELECT sum(energy) GROUP BY phase`, or `how much energy did each phase use?`.
        attribution
            The rule that divides a meter among contexts: `share` by time, a `fit` of each context's power, or `auto`,
            which fits where the data supports that.
        meter
            The meter to use where several measure the same node: a name, a glob, or several names with commas.
        explain
            Add the plan and the chunks read to the notes. They are always in `Result.plan`.
        within
            A condition, as after WHERE, that also restricts the question: `rank < 4 AND time < 2s`.
        """
        from hpcperf.api.asking import ask
        from hpcperf.api.outline import phase_colors

        result = ask(self._catalog, question, attribution, meter, explain, within)
        return replace(result, colors=phase_colors(self._catalog)) if "phase" in result.keys else result

    def cube(
        self, measure: str = "duration", *, step: str | float | dt.timedelta | None = None, run: str | None = None,
        aggregate: str | None = None,
    ) -> "xr.DataArray":  # fmt: skip
        """A measure of one run by `rank` (with its `node`), `phase` and `time`, as a lazy array.

        A cell holds the sum of an amount or the mean of a gauge, unless `aggregate` names another.
        `time` is the start of each bin: UTC, or seconds from the start of a run that has no wall clock. With no
        `step`, there are at most 2,000 bins.
        """
        from hpcperf.api.arrays import grid_array
        from hpcperf.query.cube import run_grid

        return grid_array(run_grid(self._catalog, self._run(run), measure, aggregate), step)

    def series(
        self, metric: str, *, step: str | float | dt.timedelta | None = None, run: str | None = None,
        aggregate: str | None = None,
    ) -> "xr.DataArray":  # fmt: skip
        """A metric by `node` and `time`, as a lazy array; over one run if `run` names it.

        A bin holds the time-weighted mean of a gauge or the sum of an amount, unless `aggregate` names another, such
        as `max`. A bin that no reading covers is NaN.
        """
        from hpcperf.api.arrays import grid_array
        from hpcperf.query.cube import series_grid

        return grid_array(series_grid(self._catalog, metric, aggregate, self._run(run) if run else None), step)

    def dataset(self, shape: str, *, run: str | None = None) -> "xr.Dataset":
        """A shape's raw rows, lazily: states, samples, messages, profiles, contexts, series, jobs, steps or logs."""
        from hpcperf.api.arrays import shape_dataset

        return shape_dataset(
            self._catalog, shape, self._run(run) if run or shape not in ("series", "jobs", "steps", "logs") else None
        )

    def outline(self) -> "Outline":
        """The names that the store gives meaning to: its runs, metrics, nodes, keys and their values."""
        from hpcperf.api.outline import Outline

        return self._once("outline", lambda: Outline(self._catalog))

    def timeline(
        self, by: str = "phase", *, run: str | None = None, time: "Sequence[GivenMoment] | None" = None,
        ranks: Sequence[int] = (), nodes: Sequence[str] = (), width: int = 1000,
    ) -> "xr.DataArray":  # fmt: skip
        """The share of time that each `location` spends in each `value` of a key, in about `width` bins of `time`.

        It is for pictures: it takes about the same time at any size and zoom, and shares are good to 0.2 %. Beyond
        twelve values, the smallest are `(other)`. `time` is a start and an end, as stamps or seconds into the run.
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
        """The `mean`, `min` and `max` of each `series` of a metric, in about `width` bins of `time`.

        It is for pictures, like `timeline`, and holds five digits. An amount, such as an energy counter or a run's
        cache misses, is given as its rate. With `run`, the series are those of its nodes and of no node.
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
        """What overlaps a window, each row with its `start` and `end`; None if that is more than about `limit` rows.

        The shapes are `states`, `messages` (each send with its receive), and `jobs` (a row for each of a job's nodes).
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
