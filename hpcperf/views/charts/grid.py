"""Charts of coloured cells, with their scale."""

from typing import Any

import numpy as np
import pandas as pd
from bokeh.layouts import column
from bokeh.models import AdaptiveTicker, BoxSelectTool, ColorBar, CustomJSHover, HoverTool, LinearColorMapper, Range1d
from bokeh.palettes import Blues256

from hpcperf.model.shapes import Array
from hpcperf.views.charts.parts import (
    FONT,
    MUTED,
    caption,
    caption_text,
    chart,
    empty_source,
    fill,
    label_axis,
    number_hover,
    number_ticks,
)
from hpcperf.views.style import sequential_palette

NO_DATA = "#f1f3f5"
_MATRIX_SIZE = 300


def color_scale() -> Any:
    return LinearColorMapper(palette=sequential_palette(), nan_color=NO_DATA, low=0, high=1)


def fit_scale(scale: Any, values: Array, low: float | None = None) -> None:
    least, greatest = (float(merge.reduce(values, axis=None, initial=np.nan)) for merge in (np.fmin, np.fmax))
    if not np.isnan(least):
        least = least if low is None else low
        scale.update(low=least, high=greatest if greatest > least else least + (abs(least) or 1))


def color_bar(scale: Any) -> Any:
    bar = ColorBar(
        color_mapper=scale, height=8, padding=4, formatter=number_ticks(), major_tick_line_color=None,
        major_label_text_font=FONT, major_label_text_font_size="11px", major_label_text_color=MUTED,
        title_text_font=FONT, title_text_font_size="11px", title_text_font_style="normal", title_text_color=MUTED,
    )  # fmt: skip
    bar.ticker = AdaptiveTicker(desired_num_ticks=4)
    return bar


class MatrixChart:
    """What each rank sends to each other."""

    def __init__(self) -> None:
        box = BoxSelectTool(renderers=[])
        self.plot = plot = chart(
            x_range=Range1d(0, 1), y_range=Range1d(1, 0),
            width=_MATRIX_SIZE + 64, height=_MATRIX_SIZE + 115,
            sizing_mode="fixed", tools=[box], active_drag=box, x_axis_location="above", name="matrix",
        )  # fmt: skip
        plot.grid.visible, plot.background_fill_color = False, NO_DATA
        plot.axis.ticker = AdaptiveTicker(min_interval=1, mantissas=[1, 2, 4, 8], base=16)
        label_axis(plot.xaxis[0], "receiver [rank]")
        label_axis(plot.yaxis[0], "sender [rank]")
        self._scale, self._cells = color_scale(), empty_source("x", "y", "dw", "dh", "image")
        self._scale.palette = Blues256[::-1][50:]
        cells = plot.image("image", "x", "y", "dw", "dh", source=self._cells, color_mapper=self._scale)
        self._bar = color_bar(self._scale)
        plot.add_layout(self._bar, "below")
        rank = CustomJSHover(code="return `${Math.round(value)}`")
        formats = {"$x": rank, "$y": rank, "@image": number_hover()}
        self._hover = HoverTool(renderers=[cells], tooltips=[], formatters=formats)
        plot.add_tools(self._hover)
        self._caption = caption(margin=(4, 0, 0, 44))
        self.layout = column(self._caption, plot, width=_MATRIX_SIZE + 64)

    def draw(self, pairs: pd.DataFrame, first: int, last: int, title: str) -> None:
        """Where ranks outnumber pixels, a pixel shows its largest pair."""
        size = -(-(last - first + 1) // _MATRIX_SIZE)
        side = -(-(last - first + 1) // size)
        pairs = pairs[pairs["sender"].between(first, last) & pairs["receiver"].between(first, last)]
        image = np.full((side, side), np.nan, np.float32)
        cells = tuple((pairs[end].to_numpy(np.int64) - first) // size for end in ("sender", "receiver"))
        np.fmax.at(image, cells, pairs["value"].to_numpy(np.float32))
        fit_scale(self._scale, image, low=0)
        fill(
            self._cells,
            {"image": [image], "x": [first - 0.5], "y": [first - 0.5], "dw": [side * size], "dh": [side * size]},
        )
        self.plot.x_range.update(start=first - 0.5, end=last + 0.5)
        self.plot.y_range.update(start=last + 0.5, end=first - 0.5)
        self._bar.title = title
        self._hover.tooltips = [("sender", "$y{r}"), ("receiver", "$x{r}"), (title, "@image{n}")]
        remark = f"largest of each {size} × {size} ranks" if size > 1 else "" if len(pairs) else "none in the selection"
        self._caption.text = caption_text("Point-to-point messages", remark=remark)
