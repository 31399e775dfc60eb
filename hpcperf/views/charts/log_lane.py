"""Log lines against time: a row for each of the commonest templates, and a mark wherever it has lines."""

import numpy as np
from bokeh.layouts import column
from bokeh.models import HoverTool

from hpcperf.api.log_marks import OTHER, LogMarks
from hpcperf.views.charts.parts import Rows, caption, caption_text, empty_source, fill, label_axis, shortened
from hpcperf.views.charts.time_axis import TimeAxis
from hpcperf.views.style import INK, PALETTE


class LogLane:
    def __init__(self, axis: TimeAxis, height: int) -> None:
        self._axis, self._rows = axis, Rows()
        self._marks = empty_source("x", "y", "width", "color", "alpha", "count", "time", "node", "message", name="logs")
        self.caption, self.plot = caption(), axis.chart(height, y_range=self._rows.range, name="log lane")
        self.plot.yaxis.update(major_label_text_alpha=0, major_tick_line_color=None)
        self.plot.ygrid.visible = False
        label_axis(self.plot.yaxis[0], "template")
        marks = self.plot.rect("x", "y", "width", 0.8, color="color", alpha="alpha", source=self._marks)
        tooltips = [("lines", "@count"), ("first", "@time"), ("node", "@node"), ("message", "@message")]
        self.plot.add_tools(HoverTool(renderers=[marks], tooltips=tooltips, limit=1))
        self.layout = column(self.caption, self.plot, sizing_mode="stretch_width")

    def draw(self, found: LogMarks) -> None:
        if not found.templates:
            self.refuse("logs", "no lines in this range")
            return
        marks, width = found.marks, self._axis.length(found.seconds)
        colors = [INK if name == OTHER else PALETTE[row] for row, name in enumerate(found.templates)]
        counts = marks["count"].to_numpy()
        self._rows.show(found.templates)
        columns = {
            "x": self._axis.x(marks["start"]) + width / 2,
            "y": -marks["row"].to_numpy(),
            "width": np.full(len(marks), width),
            "color": [colors[row] for row in marks["row"]],
            "alpha": 1 - 0.4 * np.log(counts.max() / counts) / np.log(counts.max() + 1),
            "count": counts,
            "time": marks["time"].dt.strftime("%Y-%m-%d %H:%M:%S.%f UTC").tolist(),
            "node": marks["node"].tolist(),
            "message": [shortened(message, 300) for message in marks["message"]],
        }
        fill(self._marks, columns)
        totals = marks.groupby("row")["count"].sum()
        legend = [(colors[row], name, f"{totals[row]:,}") for row, name in enumerate(found.templates)]
        self.caption.text = caption_text("logs", legend, hint="Point at a mark to read its line.")

    def refuse(self, title: str, reason: str) -> None:
        fill(self._marks, {})
        self.caption.text = caption_text(title, remark=reason)
