"""Any two measures against each other, on however many points."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import dask.array as da
import numpy as np
import param
from bokeh.events import DoubleTap, RangesUpdate

from hpcperf.api.outline import RunOutline, outline_of
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.views.charts.density import HEIGHT, DensityChart
from hpcperf.views.charts.parts import pixel_width
from hpcperf.views.charts.time_axis import TimeAxis, TimeRange
from hpcperf.views.chosen import Chosen, NothingToShow
from hpcperf.views.menus import metric_order
from hpcperf.views.sample_sources import Columns, job_columns, measures_of, require, row_columns, series_columns
from hpcperf.views.view import View

if TYPE_CHECKING:
    from hpcperf.views.clouds import Cloud, Counts, Range

_RUN_SHAPES = ("samples", "states", "messages")


@dataclass(eq=False)
class _Plotted:
    """A cloud, with all that decided it."""

    key: tuple[Any, ...]
    source: str
    sources: list[str]
    names: tuple[str, str]
    choices: list[str]
    columns: Columns
    logarithmic: tuple[bool, bool]
    axis: TimeAxis | None
    cloud: "Cloud"


class _Loaded(NamedTuple):
    plotted: _Plotted
    counts: "Counts"
    is_on_screen: bool


class Samples(View):
    """Any two measures against each other. Scroll to zoom, double-click to see it all.

    Every point is counted into a pixel, so nothing is sampled away.

    Parameters
    ----------
    source
        A run's `samples`, `states` or `messages`; or `series`, or `jobs`.
    x, y
        The columns or metrics on the axes; `time` is one.
    kind
        `scatter` or `line`.
    scale
        `linear`, `log x`, `log y` or `log both`.
    """

    source = param.String(None, allow_None=True)
    x = param.String(None, allow_None=True)
    y = param.String(None, allow_None=True)
    kind = param.Selector(default="scatter", objects=["scatter", "line"])
    scale = param.Selector(default="linear", objects=["linear", "log y", "log x", "log both"])
    _settings = ("source", "x", "y", "kind", "scale")
    _of_run = ("source", "x", "y")

    def _build(self) -> Any:
        self._plotted: _Plotted | None = None
        self._drawn: _Plotted | None = None
        #: Where the user has zoomed to, in which cloud, and the chosen time that goes with that.
        self._gesture: tuple[_Plotted, Range, Range, TimeRange | None] | None = None
        return self._pane

    def _controls(self) -> list[Any]:
        menus = ("Of", "source", 110), ("x", "x", 200), ("y", "y", 200), ("As", "kind", 90), ("Scale", "scale", 100)
        return [self._menu(*menu) for menu in menus]

    def _chose(self, setting: str, value: Any) -> None:
        self.param.update({setting: value} | ({"x": None, "y": None} if setting == "source" else {}))

    def _sources(self, run: RunOutline | None) -> list[str]:
        outline = outline_of(self.store)
        shapes = [shape for shape in _RUN_SHAPES if run and shape in run.shapes]
        sources = [*shapes[:1]] if shapes[:1] == ["samples"] else []
        sources += ["series"] if outline.metrics or (run and run.metrics) else []
        sources += [*shapes, *(["jobs"] if outline.has_jobs else [])]
        if not sources:
            raise NothingToShow(
                "This store holds no samples, traces, series or jobs yet.",
                "hpcperf ingest STORE samples.csv --format samples",
            )
        return list(dict.fromkeys(sources))

    def _names(self, choices: list[str]) -> tuple[str, str]:
        measured = [name for name in choices if name not in ("time", "iteration", "rank", "peer")] or choices
        pairs_up = (len(measured) > 1 and self.kind == "scatter") or "time" not in choices
        y = self.y or measured[min(int(pairs_up), len(measured) - 1)]
        names = self.x or (next((name for name in measured if name != y), y) if pairs_up else "time"), y
        require(names, choices)
        return names

    def _forget(self) -> None:
        self._plotted = None

    def _plot(self, chosen: Chosen) -> _Plotted:
        from hpcperf.views.clouds import Cloud

        run = chosen.run() if self.store.runs else None
        sources = self._sources(run)
        if (source := self.source or sources[0]) not in sources:
            raise HpcperfError(f"There are no {source} here. There are {listing(sources)}.")
        axis, in_run = TimeAxis(run.start if run else 0.0), run.name if run else None
        if source == "series":
            in_run, metrics = chosen.metrics()
            axis = TimeAxis(next(iter(metrics.values())).start, as_calendar=True)
            choices = [*metric_order(metrics, groups=False), "time"]
        else:
            dataset = self.store.dataset(source, run=None if source == "jobs" else in_run)
            choices = measures_of(dataset)
        time = chosen.time(source == "jobs" or axis.on_wall_clock)
        places: list[Any] = chosen.ranks() if source in _RUN_SHAPES else chosen.nodes()
        names = self._names(choices)
        # Where time is an axis, the chosen time is a zoom and no filter.
        time = None if names[0] == "time" else time
        key = source, names, self.kind, self.scale, run and run.name, time, places
        if self._plotted and self._plotted.key == key:
            return self._plotted
        if source == "series":
            columns = series_columns(self.store, in_run, metrics, names, axis, time, places, self.kind == "line")
        elif source == "jobs":
            held = self.store.events("jobs", nodes=places, limit=1 << 62) if places else None
            columns = job_columns(dataset, names, time, None if held is None else held["job"].unique().tolist())
        else:
            columns = row_columns(dataset, names, axis, time, places)
        logarithmic = (self.scale in ("log x", "log both") and names[0] != "time", self.scale in ("log y", "log both"))
        x, y = (
            da.log10(da.where(columns.values[name] > 0, columns.values[name], np.nan))
            if is_log
            else columns.values[name]
            for name, is_log in zip(names, logarithmic, strict=True)
        )
        self._plotted = None  # its memory is needed
        cloud = Cloud.of(x.astype(float), y.astype(float), columns.track, self.kind == "line")
        time_axis = axis if names[0] == "time" else None
        self._plotted = _Plotted(key, source, sources, names, choices, columns, logarithmic, time_axis, cloud)
        return self._plotted

    def _load(self, chosen: Chosen) -> _Loaded:
        plotted, gesture = self._plot(chosen), self._gesture
        cloud, as_lines = plotted.cloud, self.kind == "line"
        x, y = cloud.extent() if cloud.size else ((0.0, 1.0), (0.0, 1.0))
        is_on_screen = bool(gesture and gesture[0] is plotted and gesture[3] == self.selection.time)
        if gesture and is_on_screen:
            x, y = gesture[1:3]
        elif plotted.axis and (time := chosen.time(plotted.axis.on_wall_clock)):
            x = plotted.axis.position(time[0]), plotted.axis.position(time[1])
        width = pixel_width(self._chart.plot) if self._drawn else 1100
        counts = cloud.count(x, y, width, HEIGHT, as_lines)
        # Few points are counted again into larger cells, since single pixels are hard to see.
        if not as_lines and (total := int(counts.image.sum())) < 300_000:
            cell = 2 if total > 20_000 else 3 if total > 2000 else 5
            counts = cloud.count(x, y, width // cell, HEIGHT // cell, as_lines)
        return _Loaded(plotted, counts, is_on_screen)

    def _draw(self, loaded: _Loaded) -> None:
        plotted, counts = loaded.plotted, loaded.counts
        noun = "lines" if plotted.key[2] == "line" else "points"
        if plotted is not self._drawn:
            titles = plotted.columns.titles[plotted.names[0]], plotted.columns.titles[plotted.names[1]]
            self._drawn, self._chart = plotted, DensityChart(titles, plotted.logarithmic, plotted.axis, noun)
            self._chart.plot.on_event(RangesUpdate, self._moved)
            self._chart.plot.on_event(DoubleTap, self._reset)
            self._charts.children = [self._chart.layout]
        if not loaded.is_on_screen:
            self._chart.show(counts.x, counts.y)
        remarks = [f"{int(counts.image.sum()):,} in view"] if noun == "points" else []
        remarks += [plotted.columns.remark, "values of zero or less are left out" if any(plotted.logarithmic) else ""]
        title = f"{plotted.cloud.size:,} points"
        self._chart.draw(counts.image, counts.x, counts.y, title, " · ".join(filter(None, remarks)))
        self._offer("source", plotted.sources, plotted.source)
        self._offer("x", plotted.choices, plotted.names[0])
        self._offer("y", plotted.choices, plotted.names[1])
        for setting in ("kind", "scale"):
            self._offer(setting, list(self.param[setting].objects), getattr(self, setting))

    def _moved(self, event: Any) -> None:
        if not (self._drawn and event.x0 < event.x1 and event.y0 < event.y1):
            return
        time, axis = self.selection.time, self._drawn.axis
        if axis and axis.moment(event.x0) < axis.moment(event.x1):
            time = axis.moment(event.x0), axis.moment(event.x1)
        self._gesture = self._drawn, (event.x0, event.x1), (event.y0, event.y1), time
        self._choose_time(time)

    def _reset(self, _: Any) -> None:
        self._gesture = None
        self._choose_time(None if self._drawn and self._drawn.axis else self.selection.time)

    def _choose_time(self, time: TimeRange | None) -> None:
        if time == self.selection.time:
            self._changed()
        else:
            self.selection.time = time
