"""One time axis for a stack of charts."""

from typing import Any

import numpy as np
import pandas as pd
from bokeh.models import (
    BoxSelectTool,
    CrosshairTool,
    CustomJSHover,
    CustomJSTickFormatter,
    DatetimeTickFormatter,
    PanTool,
    Range1d,
    Span,
    WheelZoomTool,
)

from hpcperf.model.moments import Moment
from hpcperf.model.shapes import Array
from hpcperf.model.times import SECOND
from hpcperf.views.charts.parts import LEFT, MUTED, RIGHT, chart, label_axis

TimeRange = tuple[Moment, Moment]
_MILLISECOND = 10**6
_OFFSET_TICKS = """
const gap = ticks.length > 1 ? Math.abs(ticks[1] - ticks[0]) : 1
const decimals = Math.min(Math.max(Math.ceil(-Math.log10(gap) - 1e-3), 0), 9)
return tick.toLocaleString("en-US", {minimumFractionDigits: decimals, maximumFractionDigits: decimals})
"""
_OFFSET_HOVER = """
const decimals = Math.min(Math.max(Math.ceil(3 - Math.log10(range.end - range.start)), 0), 9)
return `${value.toFixed(decimals)} s`
"""


class TimeAxis:
    """Counts seconds from `origin`, which keeps nanoseconds apart; or, as a calendar, milliseconds from 1970."""

    def __init__(self, origin: Moment, as_calendar: bool = False) -> None:
        self.on_wall_clock = isinstance(origin, pd.Timestamp)
        self.is_calendar = as_calendar and self.on_wall_clock
        self._origin = origin.value if isinstance(origin, pd.Timestamp) and not as_calendar else 0
        self._unit = _MILLISECOND if self.is_calendar else SECOND
        self.range = Range1d(0, 1, min_interval=1 if self.is_calendar else 2e-8)
        self._cursor = Span(dimension="height", line_color=MUTED, line_alpha=0.6)
        if self.is_calendar:
            self.title = "time [UTC]"
        else:
            self.title = f"time [s] since {origin:%Y-%m-%d %H:%M:%S} UTC" if self.on_wall_clock else "time [s]"

    def x(self, times: Any) -> Array:
        """Of a column of times, as the store gives them."""
        values = np.asarray(times)
        if values.dtype.kind != "M":
            return values.astype(float)
        return np.asarray((values.astype("M8[ns]").view(np.int64) - self._origin) / self._unit)

    def length(self, seconds: float) -> float:
        return seconds * (SECOND / self._unit)

    def position(self, when: Moment) -> float:
        return float((when.value - self._origin) / self._unit if isinstance(when, pd.Timestamp) else when)

    def moment(self, x: float) -> Moment:
        if not self.on_wall_clock:
            return round(x, 9)
        nanoseconds = round(x * 1000) * 1000 if self.is_calendar else self._origin + round(x * SECOND)
        return pd.Timestamp(nanoseconds, tz="UTC")

    def show(self, span: TimeRange) -> None:
        self.range.update(start=self.position(span[0]), end=self.position(span[1]))

    def limit(self, span: TimeRange, margin: float) -> None:
        """Let the user go that many lengths of a span beyond it."""
        start, end = map(self.position, span)
        reach = margin * (end - start)
        if self.on_wall_clock:  # stamps must stay within pandas' years
            reach = min(reach, self.length(10 * 365 * 86400))
        self.range.bounds = start - reach, end + reach

    def ticks(self) -> Any:
        if not self.is_calendar:
            return CustomJSTickFormatter(code=_OFFSET_TICKS)
        return DatetimeTickFormatter(
            milliseconds="%H:%M:%S.%3N", seconds="%H:%M:%S", minsec="%H:%M:%S", minutes="%H:%M", hourmin="%H:%M",
            hours="%H:%M", days="%b %d", months="%b %Y", context="%Y-%m-%d", context_which="start",
        )  # fmt: skip

    def hover(self) -> Any:
        if self.is_calendar:
            return CustomJSHover(code='return new Date(value).toISOString().slice(0, 19).replace("T", " ") + " UTC"')
        return CustomJSHover(args={"range": self.range}, code=_OFFSET_HOVER)

    def chart(self, height: int, selects: bool = False, **options: Any) -> Any:
        """A chart that pans and zooms in time alone. One that `selects` also has a toolbar, with a box tool."""
        pan, wheel = PanTool(dimensions="width"), WheelZoomTool(dimensions="width", maintain_focus=False, speed=1 / 600)
        tools = [pan, wheel, CrosshairTool(overlay=self._cursor, visible=False)]
        if selects:
            tools.insert(1, BoxSelectTool(renderers=[], description="Choose a time range and rows"))
            options |= {"toolbar_location": "right"}
        plot = chart(
            x_range=self.range, x_axis_type="datetime" if self.is_calendar else "linear", frame_height=height,
            min_border_left=LEFT, min_border_right=RIGHT, min_border_top=1, min_border_bottom=1,
            tools=tools, active_drag=pan, active_scroll=wheel, **options,
        )  # fmt: skip
        plot.xaxis.formatter = self.ticks()
        plot.xaxis.ticker.desired_num_ticks = 9
        label_axis(plot.xaxis[0], self.title)
        plot.xaxis.visible = False
        return plot


def label_last(plots: list[Any]) -> None:
    """The axis is drawn once, under the last chart of a stack."""
    for plot in plots:
        plot.xaxis.visible = plot is plots[-1]
