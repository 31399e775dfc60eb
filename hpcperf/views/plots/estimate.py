"""The picture of estimated power: one node's meter, and what the model says of that node without having seen it."""

from typing import Any

import holoviews as hv

from hpcperf.model.result import Result
from hpcperf.views.plots.tune import as_title
from hpcperf.views.style import BLUE, ORANGE, PANEL, titled


def plot(result: Result) -> Any:
    rows = result.details["example"].to_pandas()
    axes = hv.Dimension("elapsed", label=titled("time", "s")), hv.Dimension("power", label=titled("power", "W"))
    curves = [
        hv.Curve((rows["elapsed"], rows[name]), *axes, label=name).opts(color=colour, line_width=1)
        for name, colour in (("measured", BLUE), ("estimated", ORANGE))
    ]
    title = as_title(f"{rows['node'][0]}, left out of the training")
    return hv.Overlay(curves).opts(**PANEL, title=title, legend_position="right")
