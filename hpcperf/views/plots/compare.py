"""The difference of runs: for each measure, every side's values beside the changes against the baseline."""

from typing import Any

import holoviews as hv
import numpy as np
import pandas as pd

from hpcperf.model.result import Result
from hpcperf.views.style import GREY, INK, PALETTE, PANEL, titled

_MOST_CONTEXTS, _MOST_BARS, _LONGEST_LABEL = 15, 60, 36


def plot(result: Result) -> Any:
    frame, keys = result.to_pandas(), result.keys[:-1]
    sides = list(dict.fromkeys(frame["run"]))
    contexts = len(frame) // len(sides)
    shown = min(contexts, _MOST_CONTEXTS, max(_MOST_BARS // len(sides), 1))
    frame = frame.iloc[: shown * len(sides)]
    labels = frame[keys].astype(str).agg(", ".join, axis=1)
    frame = frame.assign(context=labels)
    # The end of a path says more than its beginning.
    ticks = [
        (row, label if len(label) <= _LONGEST_LABEL else f"…{label[-_LONGEST_LABEL:]}")
        for row, label in enumerate(labels[:: len(sides)])
    ]
    colours = {side: PALETTE[index % len(PALETTE)] for index, side in enumerate(sides[1:])} | {sides[0]: GREY}
    down = hv.Dimension("row", label=", ".join(keys) + (f" (first {shown} of {contexts})" if shown < contexts else ""))
    shape = PANEL | {"frame_width": 340, "frame_height": max(shown * (10 * len(sides) + 10), 130)}
    shape |= {"invert_yaxis": True, "ylim": (-0.5, shown - 0.5), "yticks": ticks, "xticks": 4}
    panels = []
    for described in result.details["measures"].rows():
        name = described["measure"]
        unit, heading = result.units[name], described["aggregate"] + (", per rank" if described["per_rank"] else "")
        value = frame[name]
        ends = (value - frame[f"{name}_std"], value + frame[f"{name}_std"])
        values = _bars(frame, value, ends, colours, hv.Dimension("value", label=titled(name, unit)), down)
        changed = frame[frame["run"] != sides[0]]
        ends = (changed[f"{name}_change_low"], changed[f"{name}_change_high"])
        across = hv.Dimension("value", label=titled(f"change in {name}", unit))
        changes = _bars(changed, changed[f"{name}_change"], ends, colours, across, down)
        legend = [
            hv.Scatter([(np.nan, np.nan)], label=side).opts(color=colours[side], marker="square", size=12)
            for side in sides
        ]
        spread = ", ± std of repeats" if frame[f"{name}_std"].notna().any() else ""
        interval = ", 95 % interval" if ends[0].notna().any() else ""
        panels += [
            values.opts(**shape, title=heading + spread),
            (changes * hv.Overlay(legend)).opts(
                **shape, title=f"Against {sides[0]}{interval}", yaxis="bare", legend_position="right"
            ),
        ]
    return hv.Layout(panels).cols(2).opts(shared_axes=False)


def _bars(
    rows: pd.DataFrame, values: pd.Series, ends: tuple[pd.Series, pd.Series], colours: dict[str, str], across: Any,
    down: Any,
) -> Any:  # fmt: skip
    """A bar from zero for each row, with a line between its `ends`. A context's bars share one row of the picture."""
    sides = rows["run"].nunique()
    context, side = np.divmod(np.arange(len(rows)), sides)
    height = 0.8 / sides
    top = context - 0.4 + side * height
    data = pd.DataFrame({"value": 0.0, "row": top, "amount": values, "bottom": top + height})
    data = data.assign(context=rows["context"], run=rows["run"], colour=rows["run"].map(colours)).dropna()
    hover = [("context", "@context"), ("run", "@run"), ("value", "@amount")]
    bars = hv.Rectangles(data, [across, down, "amount", "bottom"], ["context", "run", "colour"])
    middle = top + height / 2
    lines = pd.DataFrame({"value": ends[0], "row": middle, "high": ends[1], "same": middle}).dropna()
    return hv.Overlay(
        [
            bars.opts(color="colour", line_alpha=0, show_legend=False, hover_tooltips=hover, padding=(0.05, 0)),
            hv.Segments(lines, [across, down, "high", "same"]).opts(color=INK, line_width=1.5, padding=(0.05, 0)),
            hv.VLine(0).opts(color=INK, line_width=1),
        ]
    )
