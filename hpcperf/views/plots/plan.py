"""The pictures of a power plan: its frequencies over the run, and its predicted saving beside the other ways."""

from typing import Any

import holoviews as hv
import numpy as np

from hpcperf.model.result import Result
from hpcperf.views.plots.correlate import intervals
from hpcperf.views.style import INK, PANEL, phase_color, titled


def plot(result: Result) -> Any:
    visits = result.details["timeline"].to_pandas()
    visits = visits.assign(base=0.0, frequency=visits["frequency"] / 1e9)
    across = hv.Dimension("start", label=titled("time in the traced run", "s"))
    up = hv.Dimension("base", label=titled("planned frequency", "GHz"))
    layers, hover = [], [("phase", "@phase"), ("GHz", "@frequency")]
    for phase, own in visits.groupby("phase"):
        bars = hv.Rectangles(own, [across, up, "end", "frequency"], ["phase"], label=phase)
        layers.append(
            bars.opts(color=phase_color(phase, result._colors), line_alpha=0, show_legend=True, hover_tooltips=hover)
        )
    edge = np.column_stack([visits[["start", "end"]].to_numpy().ravel(), np.repeat(visits["frequency"], 2)])
    layers.append(hv.Curve(edge, across, up).opts(color=INK, line_width=0.7))
    top = 1.1 * visits["frequency"].max()
    panels = [hv.Overlay(layers).opts(**PANEL, title="The plan", legend_position="right", ylim=(0, top))]
    strategies = result.details["strategies"].to_pandas()
    for what, title in (("saving", "energy saved"), ("slowdown", "slowdown")):
        names = {f"predicted_{what}{end}": name for end, name in (("", "value"), ("_low", "low"), ("_high", "high"))}
        rows = strategies.rename(columns=names | {"strategy": "label"}).assign(marked=strategies["strategy"] == "plan")
        rows = rows[["label", "value", "low", "high", "marked"]]
        panels.append(intervals(rows, "strategy", titled(title, "%"), f"Predicted {title}, with 90 % intervals"))
    return hv.Layout(panels).cols(1).opts(shared_axes=False)
