"""Detected phases: the signals with the phases shaded behind them, and every node's phases over time."""

from typing import Any

import holoviews as hv
import numpy as np
import pandas as pd

from hpcperf.model.result import Result
from hpcperf.model.shapes import NONE
from hpcperf.views.style import INK, PALETTE, PANEL, titled

_MOST_PANELS, _MOST_SEGMENTS, _MOST_TICKS = 4, 20_000, 16
_SHADE, _LONGEST_LABEL, _LEGEND_ROW = 0.35, 16, 26


def plot(result: Result) -> Any:
    segments, signals = (_naive(result.details[name].to_pandas()) for name in ("segments", "signals"))
    names = result.details["kinds"].to_pandas()["phase"]
    colours = {name: PALETTE[index % len(PALETTE)] for index, name in enumerate(names)}
    along = hv.Dimension("time", label=titled("time", result.details["signals"].units.get("time", "UTC")))
    title = "Detected phases" if len(segments) else "No phases found"
    if len(segments) > _MOST_SEGMENTS:
        segments = segments[segments["start"] < segments["start"].nsmallest(_MOST_SEGMENTS + 1).iloc[-1]]
        title += f" (the first {len(segments):,} segments)"
    # Panels with one label share their axis, and so must share its range.
    signals["label"] = list(map(_label, signals["metric"], signals["unit"]))
    by_label = signals.groupby("label")
    signals = signals.assign(low=by_label["min"].transform("min"), high=by_label["max"].transform("max"))
    pictured = [rows for _, rows in signals.groupby(["node", "metric"], sort=False) if rows["mean"].notna().any()]
    panels = [_nodes(segments, colours, along).opts(title=title)] if segments["node"].nunique() > 1 else []
    for rows in pictured[:_MOST_PANELS]:
        node, metric = rows["node"].iloc[0], rows["metric"].iloc[0]
        heading = metric if node == NONE else f"{metric} on {node}"
        panel = _signal(rows, segments[segments["node"] == node], colours, along, len(panels))
        panels.append(panel.opts(title=heading if panels else f"{title}: {heading}"))
    return hv.Layout(panels).cols(1)


def _label(metric: str, unit: str) -> str:
    return titled(metric if len(metric) <= _LONGEST_LABEL else f"…{metric[-_LONGEST_LABEL:]}", unit)


def _naive(frame: pd.DataFrame) -> pd.DataFrame:
    stamped = [name for name in frame if isinstance(frame[name].dtype, pd.DatetimeTZDtype)]
    return frame.assign(**{name: frame[name].dt.tz_localize(None) for name in stamped})


def _boxes(rows: pd.DataFrame, colours: dict[str, str], along: Any, up: Any, **options: Any) -> list[Any]:
    """One layer for each phase. `rows` are segments with a `low` and a `high`."""
    top = f"{up.name}_top"  # panels share the axes whose dimensions have one name
    data = rows[["start", "low", "end", "high", "phase", "node", "duration"]]
    data = data.rename(columns={"start": along.name, "low": up.name, "high": top})
    hover = [("phase", "@phase"), ("node", "@node"), ("duration [s]", "@duration")]
    node = hv.Dimension("node", label="node's name")  # ranges are kept by label, and `up` may have the label "node"
    return [
        hv.Rectangles(own, [along, up, "end", top], ["phase", node, "duration"], label=name).opts(
            color=colour, line_alpha=0, hover_tooltips=hover, **options
        )
        for name, colour in colours.items()
        if len(own := data[data["phase"] == name])
    ]


def _frame(height: int, layers: int) -> dict[str, Any]:
    legend = {"legend_position": "right", "legend_cols": 1 + (layers - 1) // (height // _LEGEND_ROW)}
    return PANEL | legend | {"frame_height": height, "show_grid": False}


def _signal(rows: pd.DataFrame, segments: pd.DataFrame, colours: dict[str, str], along: Any, index: int) -> Any:
    label, low, high = rows[["label", "low", "high"]].iloc[0]
    up = hv.Dimension(f"level_{index}", label=label)
    margin = 0.06 * ((high - low) or abs(high) or 1)
    layers = _boxes(segments.assign(low=low - margin, high=high + margin), colours, along, up, alpha=_SHADE)
    # A line through each stretch's least and greatest reading looks like the line through all of them.
    extremes = np.column_stack([rows["min"], rows["max"]]).ravel()
    layers.append(hv.Curve((np.repeat(rows["time"].to_numpy(), 2), extremes), along, up).opts(color=INK, line_width=1))
    options = _frame(160, max(len(layers) - 1, 1))
    return hv.Overlay(layers).opts(**options, ylim=(low - margin, high + margin), show_legend=index == 0)


def _nodes(segments: pd.DataFrame, colours: dict[str, str], along: Any) -> Any:
    row, nodes = pd.factorize(segments["node"])
    ticks = list(enumerate(nodes))[:: -(-len(nodes) // _MOST_TICKS)]
    layers = _boxes(segments.assign(low=row - 0.45, high=row + 0.45), colours, along, hv.Dimension("row", label="node"))
    options = _frame(int(np.clip(22 * len(nodes), 120, 320)), len(layers))
    return hv.Overlay(layers).opts(**options, yticks=ticks, invert_yaxis=True, ylim=(-0.5, len(nodes) - 0.5))
