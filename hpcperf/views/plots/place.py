"""The picture of a placement: the network's load as the ranks ran, and as they could."""

from typing import Any

import holoviews as hv

from hpcperf.model.result import Result
from hpcperf.views.style import BLUE, GREY, PANEL, RED, titled


def plot(result: Result) -> Any:
    rows = result.details["front"].to_pandas()
    axes = [
        hv.Dimension("between_nodes", label=titled("sent between nodes", "B")),
        hv.Dimension("busiest_node", label=titled("through the busiest node", "B")),
    ]
    layers = [
        hv.Points(rows[rows["placement"] == name], axes, [], label=name).opts(color=colour, size=10)
        for name, colour in (("before", RED), ("other", GREY), ("suggested", BLUE))
        if name in set(rows["placement"])
    ]
    ranges = {"xlim": (0, 1.1 * rows["between_nodes"].max()), "ylim": (0, 1.1 * rows["busiest_node"].max())}
    return hv.Overlay(layers).opts(**PANEL, **ranges, title="Placements", legend_position="right")
