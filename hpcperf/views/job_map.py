"""The kinds of job as a map. A box on it lists its jobs."""

from typing import Any, NamedTuple

import pandas as pd
import param
from bokeh.events import RangesUpdate, Reset, SelectionGeometry
from bokeh.models import BoxAnnotation, BoxSelectTool, PanTool, Range1d, ResetTool, WheelZoomTool

import hpcperf
from hpcperf.api.outline import outline_of
from hpcperf.model.result import Result
from hpcperf.model.shapes import Array
from hpcperf.views.charts.parts import caption, caption_text, chart, empty_source, fill, label_axis, pixel_width
from hpcperf.views.charts.table import MOST_ROWS, new_table, show_rows
from hpcperf.views.chosen import Chosen, NothingToShow
from hpcperf.views.clouds import Range
from hpcperf.views.job_plane import JobPlane, cluster_color
from hpcperf.views.style import INK
from hpcperf.views.view import View

_HEIGHT = 420


class _Loaded(NamedTuple):
    result: Result
    plane: JobPlane
    x: Range
    y: Range
    image: Array
    listed: pd.DataFrame | None


class JobMap(View):
    """Every job on the first two principal components, coloured by cluster. Drag a box to list jobs; scroll to zoom.

    Parameters
    ----------
    clusters
        How many kinds of job to find. By default, the number with the best silhouette.
    box
        The jobs to list: the first component from and to, then the second from and to.
    """

    clusters = param.Integer(None, allow_None=True)
    box = param.NumericTuple(None, length=4, allow_None=True)
    _settings = ("clusters", "box")
    #: The jobs in the box.
    jobs: pd.DataFrame | None = None

    def _build(self) -> Any:
        self._forget()
        select, wheel = BoxSelectTool(renderers=[], description="List jobs"), WheelZoomTool()
        self._plot = plot = chart(
            x_range=Range1d(0, 1), y_range=Range1d(0, 1), frame_height=_HEIGHT, toolbar_location="right",
            tools=[select, PanTool(), wheel, ResetTool()], active_drag=select, active_scroll=wheel, min_border_left=80,
            reset_policy="event_only", name="job map",
        )  # fmt: skip
        self._pixels = empty_source("image", "x", "y", "dw", "dh")
        plot.image_rgba("image", "x", "y", "dw", "dh", source=self._pixels)
        self._frame = BoxAnnotation(fill_alpha=0.05, fill_color=INK, line_color=INK, line_alpha=0.6, visible=False)
        plot.add_layout(self._frame)
        plot.on_event(SelectionGeometry, self._boxed)
        plot.on_event(RangesUpdate, lambda event: self._look_at(((event.x0, event.x1), (event.y0, event.y1))))
        plot.on_event(Reset, lambda _: self._look_at(None))
        self._legend, self._heading = caption(margin=(4, 14, 2, 80)), caption(margin=(10, 14, 0, 6))
        self._table = new_table(name="jobs", margin=(4, 16, 8, 6))
        self._charts.children = [self._legend, plot, self._heading, self._table]
        return self._pane

    def _controls(self) -> list[Any]:
        return [self._menu("Clusters", "clusters", 110)]

    def _chose(self, setting: str, value: Any) -> None:
        self.clusters = int(value) if value else None

    def _forget(self) -> None:
        self._mined: dict[int | None, tuple[Result, JobPlane]] = {}
        self._ranges: tuple[Range, Range] | None = None

    def _boxed(self, event: Any) -> None:
        if event.final:
            corners = event.geometry
            self.box = (*sorted((corners["x0"], corners["x1"])), *sorted((corners["y0"], corners["y1"])))

    def _look_at(self, ranges: tuple[Range, Range] | None) -> None:
        self._ranges = ranges
        self._changed()

    def _load(self, chosen: Chosen) -> _Loaded:
        if not outline_of(self.store).has_jobs:
            raise NothingToShow("This store holds no jobs yet.", "hpcperf ingest STORE sacct.txt")
        clusters, box = self.clusters, self.box
        if clusters not in self._mined:
            result = hpcperf.mine.jobs(self.store, clusters=clusters)
            self._mined = {clusters: (result, JobPlane(result))}
        result, plane = self._mined[clusters]
        chosen.note("The map is of all jobs, whatever is chosen elsewhere.", *result.notes)
        x, y = self._ranges or plane.extent()
        listed = plane.within(box[:2], box[2:]) if box else None
        return _Loaded(result, plane, x, y, plane.image(x, y, pixel_width(self._plot), _HEIGHT), listed)

    def _draw(self, loaded: _Loaded) -> None:
        result, plane, x, y, image, self.jobs = loaded
        if self._ranges is None:
            self._plot.x_range.update(start=x[0], end=x[1])
            self._plot.y_range.update(start=y[0], end=y[1])
        fill(self._pixels, {"image": [image], "x": [x[0]], "y": [y[0]], "dw": [x[1] - x[0]], "dh": [y[1] - y[0]]})
        for axis, title in zip(self._plot.axis, plane.titles, strict=True):
            label_axis(axis, title)
        legend = [
            (cluster_color(row["cluster"]), f"{row['cluster']}: {row['description']}", f"{row['jobs']:,}")
            for row in result.rows()
        ]
        self._legend.text = caption_text("", legend)
        counts = {str(count): str(count) for count in sorted({*range(2, 11), self.clusters or 2})}
        self._offer("clusters", {"the best": ""} | counts, str(self.clusters or ""))
        self._frame.update(
            visible=bool(self.box), **dict(zip(("left", "right", "bottom", "top"), self.box or (), strict=False))
        )
        if self.jobs is None:
            self._heading.text = caption_text("Clusters", hint="Drag a box on the map to list its jobs.")
            show_rows(self._table, result.to_pandas(), result.units, 300)
        else:
            remark = f"The first {MOST_ROWS:,} are listed." if len(self.jobs) > MOST_ROWS else ""
            self._heading.text = caption_text(f"{len(self.jobs):,} jobs in the box", remark=remark)
            show_rows(self._table, self.jobs, result.details["jobs"].units, 300)
