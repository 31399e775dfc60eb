"""A metric in a window, from the cube, the zoom levels or the raw shapes."""

from contextlib import suppress

import numpy as np
import xarray as xr

from hpcperf.api.windows import Window, location_labels, time_base, time_of
from hpcperf.model.errors import HpcperfError
from hpcperf.model.moments import TimeBase
from hpcperf.model.shapes import NONE, Array
from hpcperf.model.times import Clock
from hpcperf.model.units import answer_unit, rate_unit
from hpcperf.query.cube import Grid, series_grid
from hpcperf.query.scope import Scope
from hpcperf.query.signals import Signal
from hpcperf.query.syntax import Literal, Name, Test
from hpcperf.query.vocabulary import find_measure
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run
from hpcperf.zoom.envelopes import STATISTICS
from hpcperf.zoom.levels import WIDEST_BIN, Cells, Zoom
from hpcperf.zoom.series import drawn_signals, labels_of, readings_of, unit_of
from hpcperf.zoom.states import rates_of


class Drawn:
    """A metric, resolved once for all the windows that will be asked of it."""

    def __init__(self, catalog: Catalog, run: Run | None, name: str) -> None:
        scope = Scope(catalog, Test("=", Name("run"), (Literal(run.name),)) if run else None, by_metric=True)
        measure = find_measure(scope, name)
        counter = next((entry for entry in measure.tables if entry.shape == "states" and entry.metric), None)
        self._run, self._name, self._signals = run, name, list[Signal]()
        self._cube: Grid | None = None
        if run and counter and counter.metric and counter.column:
            self._zoom = Zoom(catalog.root, rates_of(catalog, run, counter.column, counter.metric))
            self._labels, self._nodes = location_labels(run), run.location_values["node"]
            self._unit, self._base = rate_unit(answer_unit(counter.metric.unit)), time_base(run)
        elif measure.series:
            self._signals = signals = drawn_signals(scope, measure, run)
            self._zoom = Zoom(catalog.root, readings_of(scope, measure.name.casefold(), signals))
            self._labels = np.array(labels_of(signals), object)
            self._nodes = np.array([signal.keys["node"] for signal in signals], object)
            self._unit, first = unit_of(signals[0]), signals[0].series
            origin = scope.origin_for(first.timebase, first.run)
            self._base = time_base(run) if run else TimeBase(origin, first.clock == Clock.UTC)
            with suppress(HpcperfError):
                grid = series_grid(catalog, name)
                self._cube = grid if grid.coordinates["node"] == self._nodes.tolist() else None
        else:
            raise HpcperfError(f"{name} is no series, and no counter of a run that is named, so it has no envelope.")
        self._is_rate = not self._signals or (name != "power" and self._signals[0].series.metric.kind.is_amount)
        self._notes = scope.notes

    def _rows(self, window: Window) -> Array:
        run = self._run
        if run and not self._signals:
            return window.locations(run)
        nodes = {window.nodes} if isinstance(window.nodes, str) else set(window.nodes)
        if run and run.locations:
            nodes = set(run.location_values["node"][window.locations(run)])
        elif not nodes:
            return np.arange(len(self._signals))
        ranks = set(window.ranks) if run else set()

        def is_wanted(signal: Signal) -> bool:
            if "rank" in signal.keys and ranks and signal.keys["rank"] not in ranks:
                return False
            # A run that names no node may have been on any.
            return signal.nodes == ("",) or NONE in nodes or not nodes.isdisjoint(signal.nodes)

        return np.flatnonzero([is_wanted(signal) for signal in self._signals])

    def _cells(self, rows: Array, start: int, end: int, width: int) -> Cells:
        subject, pixel = self._zoom.subject, (end - start) / width
        # Until the zoom levels are there, the cube spares an overview the wait for them.
        may_use_cube = not self._zoom.is_built and not subject.is_quick_raw(rows, start, end)
        if (
            self._cube
            and may_use_cube
            and (found := self._cube.stored_envelope(start, end, pixel / 4, WIDEST_BIN * pixel))
        ):
            sums, first, step = found
            return Cells(subject.finished(sums[rows], step), first, step)
        return self._zoom.cells(rows, start, end, width)

    def envelope(self, window: Window) -> xr.Dataset:
        whole = self._run or self._zoom.subject
        rows = self._rows(window)
        cells = self._cells(rows, *window.span(self._base, whole.start, whole.end), window.width)
        return xr.Dataset(
            {
                statistic: (("series", "time"), cells.values[:, channel], {"units": self._unit})
                for channel, statistic in enumerate(STATISTICS)
            },
            {"label": ("series", self._labels[rows]), "node": ("series", self._nodes[rows])}
            | {"time": time_of(cells, self._base)},
            {"metric": self._name, "is_rate": self._is_rate, "units": self._unit, "notes": self._notes},
        )
