"""Points or lines, as their number in each pixel."""

from typing import Any

import numpy as np
from bokeh.layouts import column
from bokeh.models import (
    BoxZoomTool,
    CustomJSHover,
    CustomJSTickFormatter,
    HoverTool,
    LogColorMapper,
    LogTicker,
    PanTool,
    Range1d,
    WheelZoomTool,
)
from bokeh.palettes import Viridis256

from hpcperf.model.shapes import Array
from hpcperf.views.charts.grid import color_bar
from hpcperf.views.charts.parts import (
    SHORT_NUMBER,
    caption,
    caption_text,
    chart,
    empty_source,
    fill,
    label_axis,
    number_hover,
    number_ticks,
)
from hpcperf.views.charts.time_axis import TimeAxis

HEIGHT = 460


class DensityChart:
    """An axis that is logarithmic holds the logarithms, and is labelled with the values."""

    def __init__(
        self, titles: tuple[str, str], logarithmic: tuple[bool, bool], time: TimeAxis | None, noun: str
    ) -> None:
        pan, wheel = PanTool(), WheelZoomTool()
        self.plot = plot = chart(
            x_range=Range1d(0, 1), y_range=Range1d(0, 1), frame_height=HEIGHT, tools=[pan, BoxZoomTool(), wheel],
            active_drag=pan, active_scroll=wheel, toolbar_location="right", min_border_left=80, name="density",
            x_axis_type="datetime" if time and time.is_calendar else "linear",
        )  # fmt: skip
        formats = {"@image": number_hover()}
        for axis, field, title, is_log in zip(plot.axis, ("$x", "$y"), titles, logarithmic, strict=True):
            label_axis(axis, title)
            axis.formatter = (
                CustomJSTickFormatter(code=SHORT_NUMBER + "return short(10 ** tick, 3)") if is_log else number_ticks()
            )
            formats[field] = (
                CustomJSHover(code=SHORT_NUMBER + "return short(10 ** value)") if is_log else number_hover()
            )
        if time:
            plot.xaxis.formatter, formats["$x"] = time.ticks(), time.hover()
        # The rarest are the darkest, so that a lone outlier stands out on white.
        self._scale = LogColorMapper(palette=Viridis256[:240], nan_color=(0, 0, 0, 0), low=1, high=10)
        self._cells = empty_source("x", "y", "dw", "dh", "image")
        cells = plot.image("image", "x", "y", "dw", "dh", source=self._cells, color_mapper=self._scale)
        bar = color_bar(self._scale)
        bar.update(height="auto", width=8, ticker=LogTicker(), title=f"{noun} in a cell")
        plot.add_layout(bar, "right")
        tooltips = [(titles[0], "$x{n}"), (titles[1], "$y{n}"), (noun, "@image{n}")]
        plot.add_tools(HoverTool(renderers=[cells], tooltips=tooltips, formatters=formats, visible=False))
        self._caption = caption(margin=(4, 14, 2, 80))
        self.layout: Any = column(self._caption, plot, sizing_mode="stretch_width")

    def draw(self, counts: Array, x: tuple[float, float], y: tuple[float, float], title: str, remark: str) -> None:
        image = np.where(counts > 0, counts, np.nan).astype(np.float32)
        self._scale.high = max(float(counts.max()), 10)
        fill(self._cells, {"image": [image], "x": [x[0]], "y": [y[0]], "dw": [x[1] - x[0]], "dh": [y[1] - y[0]]})
        self._caption.text = caption_text(title, remark=remark)

    def show(self, x: tuple[float, float], y: tuple[float, float]) -> None:
        self.plot.x_range.update(start=x[0], end=x[1])
        self.plot.y_range.update(start=y[0], end=y[1])
