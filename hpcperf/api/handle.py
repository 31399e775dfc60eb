"""The handle on a store. It is thin: each method hands its snapshot of the catalog to a function."""

import datetime as dt
from pathlib import Path
from typing import TYPE_CHECKING

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.result import Result
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run

if TYPE_CHECKING:
    import xarray as xr


class Store:
    """A snapshot of a store, until `refresh`. Get one from `hpcperf.open` or `hpcperf.ingest`."""

    def __init__(self, path: Path) -> None:
        self._catalog = Catalog.open(path)
        #: What the `ingest` that returned this handle did; None for a handle from `open`.
        self.imported: Result | None = None

    @property
    def path(self) -> Path:
        return self._catalog.root

    @property
    def runs(self) -> list[str]:
        return list(self._catalog.runs)

    def refresh(self) -> "Store":
        """Take in what has been imported or removed since the handle was made."""
        self._catalog = Catalog.open(self.path)
        return self

    def info(self) -> Result:
        """The runs, nodes, metrics, sources and data-quality counts, one to a row."""
        from hpcperf.api.overview import describe

        return describe(self._catalog)

    def ask(
        self, question: str, *, attribution: str = "auto", meter: str | None = None, explain: bool = False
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
        """
        from hpcperf.api.asking import ask

        return ask(self._catalog, question, attribution, meter, explain)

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
        """A shape's raw rows as a lazy Dataset: states, samples, messages, profiles, contexts, series, jobs, steps."""
        from hpcperf.api.arrays import shape_dataset

        return shape_dataset(
            self._catalog, shape, self._run(run) if run or shape not in ("series", "jobs", "steps") else None
        )

    def _run(self, name: str | None) -> Run:
        if name is None and len(self.runs) != 1:
            raise HpcperfError(f"Name a run with run=...; the store has {listing(self.runs) or 'none'}.")
        return self._catalog.run(self.runs[0] if name is None else name)

    def __repr__(self) -> str:
        return f"<hpcperf.Store {self.path}: {len(self._catalog.series)} series; runs: {listing(self.runs) or 'none'}>"
