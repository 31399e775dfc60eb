"""A metric by node and time."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from bokeh.layouts import column
from bokeh.models import HoverTool, Span

from hpcperf.model.shapes import Array
from hpcperf.views.charts.grid import NO_DATA, color_scale, fit_scale
from hpcperf.views.charts.lane import distinctive, title_of
from hpcperf.views.charts.parts import (
    Rows,
    caption,
    caption_text,
    empty_source,
    fill,
    grouped,
    number_hover,
    row_groups,
)
from hpcperf.views.charts.time_axis import TimeAxis
from hpcperf.views.style import SKY, titled

HEIGHT, _MOST_PARTS = 170, 16
_STATISTICS = {"max": "the greatest reading", "min": "the least reading", "mean": "the mean"}


class Heat(NamedTuple):
    title: str
    statistic: str
    nodes: list[str]
    #: By node and bin.
    values: Array
    starts: Array
    step: float
    #: The rows of the picture are nodes or, if those are few, their sockets or devices.
    labels: list[str]
    row_nodes: list[str]
    image: Array
    nodes_per_line: int


def _merged(values: Array, statistic: str, merge: Any) -> Array:
    """`merge` takes values and a ufunc, and joins rows."""
    if statistic != "mean":
        return np.asarray(merge(values, np.fmax if statistic == "max" else np.fmin))
    with np.errstate(all="ignore"):
        return np.asarray(merge(np.nan_to_num(values), np.add) / merge(np.isfinite(values).astype(np.float32), np.add))


def heat_of(axis: TimeAxis, envelope: xr.Dataset, statistic: str) -> Heat:
    """The sockets or devices of a node, and nodes that share a line of pixels, merge by the same statistic."""
    rows = values = envelope[statistic].values
    row_nodes = envelope["node"].values.tolist()
    labels, firsts = distinctive(envelope["label"].values.tolist()), np.flatnonzero(~pd.Index(row_nodes).duplicated())
    nodes = [row_nodes[first] for first in firsts]
    if len(nodes) < len(row_nodes):
        values = _merged(values, statistic, lambda rows, merge: merge.reduceat(rows, firsts))
    if len(nodes) == len(row_nodes) or len(row_nodes) > _MOST_PARTS:
        rows, labels, row_nodes = values, nodes, nodes
    size = row_groups(len(rows), HEIGHT)
    image = _merged(rows, statistic, lambda rows, merge: grouped(rows, size, merge))
    time, title = envelope["time"], titled(title_of(envelope), envelope.attrs["units"])
    starts, step = axis.x(time.values), axis.length(time.attrs["step"])
    return Heat(title, statistic, nodes, values, starts, step, labels, row_nodes, image[::-1].copy(), size)


class HeatMapChart:
    def __init__(self, axis: TimeAxis) -> None:
        self.rows, self.scale, self._caption = Rows(), color_scale(), caption()
        self.plot = plot = axis.chart(HEIGHT, selects=True, y_range=self.rows.range, name="heat")
        self.rows.label(plot, 10)
        plot.xgrid.visible, plot.background_fill_color = False, NO_DATA
        self._cells = empty_source("x", "y", "dw", "dh", "image")
        cells = plot.image("image", "x", "y", "dw", "dh", source=self._cells, color_mapper=self.scale)
        formats = {"$y": self.rows.hover(), "$x": axis.hover(), "@image": number_hover()}
        self._hover = HoverTool(renderers=[cells], tooltips=[], formatters=formats, visible=False)
        plot.add_tools(self._hover)
        #: Where the floor plan is.
        self.marker = Span(dimension="height", line_color=SKY, line_width=2)
        plot.add_layout(self.marker)
        self.layout = column(self._caption, plot, sizing_mode="stretch_width")

    def draw(self, heat: Heat, rescale: bool) -> None:
        """Colours keep their meaning through a zoom, unless `rescale`."""
        self.rows.show(heat.labels)
        place = Rows.image(float(heat.starts[0]), heat.step * len(heat.starts), len(heat.image) * heat.nodes_per_line)
        fill(self._cells, place | {"image": [heat.image]} if heat.nodes else {})
        extremes = np.array([merge.reduce(heat.image, axis=None, initial=np.nan) for merge in (np.fmin, np.fmax)])
        fit_scale(self.scale, extremes if rescale else np.append(extremes, [self.scale.low, self.scale.high]))
        shared = f" of {heat.nodes_per_line} nodes" if heat.nodes_per_line > 1 else ""
        self._hover.tooltips = [
            ("near node" if shared else "node", "$y{r}"),
            ("time", "$x{t}"),
            (heat.title, "@image{n}"),
        ]
        self._caption.text = caption_text(heat.title, remark=f"each cell is {_STATISTICS[heat.statistic]}{shared}")
