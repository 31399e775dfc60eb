"""The pictures of `mine stages`: where the time and its spread are, and durations against a feature with their fit."""

from typing import Any

import holoviews as hv
import numpy as np

from hpcperf.model.result import Result
from hpcperf.views.charts.parts import shortened
from hpcperf.views.style import BLUE, INK, ORANGE, PANEL, RED, titled

_MOST_STAGES, _MOST_FITS, _MOST_POINTS = 40, 3, 5000


def breakdown(result: Result) -> Any:
    table = result.to_pandas()
    table = table.loc[table.nlargest(_MOST_STAGES, "seconds").index.sort_values()]
    names = [shortened(stage, 24) for stage in table["stage"]]
    table["stage"] = names if len(set(names)) == len(names) else table["stage"]
    shares = table.rename(columns={"share": "time", "spread_share": "spread"}).melt("stage", ["time", "spread"], "of")
    shares["value"] *= 100
    bars = hv.Bars(shares, ["stage", "of"], hv.Dimension("value", label="share [%]"))
    return bars.opts(
        color="of", cmap={"time": BLUE, "spread": ORANGE}, multi_level=False, xrotation=60, line_alpha=0,
        tools=["hover"],
        legend_position="right", title="Each stage's share of the time, and of its spread between tasks", **PANEL,
    )  # fmt: skip


def fit_panel(result: Result, stage: str, feature: str) -> Any:
    """The line holds the stage's other features at their means. Every slow execution is drawn, however many others."""
    executions, terms = result.details["executions"], result.details["coefficients"].to_pandas()
    rows = executions.to_pandas()
    column = f"{feature}_" if f"{feature}_" in rows else feature
    rows = rows[rows["stage"] == stage].dropna(subset=[column]).assign(x=lambda own: own[column])
    term = terms[(terms["stage"] == stage) & (terms["feature"] == feature)].iloc[0]
    axes = [
        hv.Dimension(("x", titled(feature, executions.units[column]))),
        hv.Dimension(("duration", "duration [s]")),
    ]
    ranked = rows.sort_values("ratio")
    shown = ranked[ranked["slow"] | (np.arange(len(rows)) % max(len(rows) // _MOST_POINTS, 1) == 0)]
    shown = shown.assign(colour=np.where(shown["slow"], RED, BLUE)).astype({"task": object, "node": object})
    points = hv.Points(shown[["x", "duration", "task", "node", "colour"]], axes, ["task", "node", "colour"])
    points.opts(color="colour", size=4, alpha=0.7, hover_tooltips=["task", "node", "duration"])
    ends = np.array([rows["x"].min(), rows["x"].max()])
    line = hv.Curve((ends, rows["expected"].mean() + term["slope"] * (ends - rows["x"].mean())), *axes)
    line.opts(color=INK, line_width=1.5, line_dash="solid" if term["significant"] else "dotted")
    title = (
        f"{shortened(stage, 24)}: {term['slope']:.4g} {term['unit']} ({term['slope_low']:.4g} to "
        f"{term['slope_high']:.4g}), " + (f"R² {term['r2']:.2f}" if term["significant"] else "not significant")
    )
    return (points * line).opts(title=title + ("; slow in red" if rows["slow"].any() else ""), padding=0.04, **PANEL)


def plot(result: Result) -> Any:
    dependent = result.to_pandas().dropna(subset="feature").nlargest(_MOST_FITS, "seconds")
    fits = [fit_panel(result, row.stage, row.feature) for row in dependent.itertuples()]
    return hv.Layout([breakdown(result), *fits]).cols(1).opts(shared_axes=False)
