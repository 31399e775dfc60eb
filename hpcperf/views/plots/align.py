"""Clocks before and after alignment: the ranks against each other, and a sensor against the run's phases."""

from typing import Any

import holoviews as hv
import pandas as pd

from hpcperf.model.result import Result
from hpcperf.views.style import BLUE, GREY, INK, ORANGE, PALETTE, PANEL, titled

_HALF = PANEL | {"frame_width": 400, "frame_height": 220}
_TIME = hv.Dimension("time", label="time from the run's start [s]")
_MOST_RUNS = 3


def plot(result: Result) -> Any:
    details = {name: table.to_pandas() for name, table in result.details.items()}
    panels = []
    if "ranks" in details:
        for _, points in list(details["ranks"].groupby("run", sort=False))[:_MOST_RUNS]:
            panels += [_ranks(points, when) for when in ("before", "after")]
    if "signal" in details:
        for _, readings in details["signal"].groupby(["run", "clock"], sort=False):
            panels += [_signal(readings, when) for when in ("before", "after")]
    if "match" in details:
        panels += [_match(scores) for _, scores in details["match"].groupby(["run", "clock"], sort=False)]
    return hv.Layout(panels).cols(2).opts(shared_axes=False) if panels else hv.Table(result.to_pandas())


def _ranks(points: pd.DataFrame, when: str) -> Any:
    run, are_exits = points["run"].iloc[0], points["kind"].iloc[0] == "exit"
    unit, scale = ("ms", 1e3) if points[when].abs().max() >= 1e-3 else ("µs", 1e6)
    gap = hv.Dimension("gap", label=titled("exit, less the lowest rank's" if are_exits else "receive less send", unit))
    points = points.assign(gap=points[when] * scale)
    if points["rank"].nunique() <= len(PALETTE):
        by_rank = enumerate(points.groupby("rank"))
        marks = [
            hv.Scatter(own, _TIME, [gap, "rank"], label=f"rank {rank}").opts(color=PALETTE[index])
            for index, (rank, own) in by_rank
        ]
    else:
        marks = [
            hv.Scatter(points, _TIME, [gap, "rank"]).opts(color="rank", cmap="viridis", colorbar=True, clabel="rank")
        ]
    marks = [mark.opts(size=5, alpha=0.8, tools=["hover"]) for mark in marks]
    low, high = min(points["gap"].min(), 0), max(points["gap"].max(), 0)
    margin = 0.08 * (high - low) or 1
    title = f"{run}: {'collectives' if are_exits else 'the quickest messages'}, {when} alignment"
    overlay = hv.Overlay([*marks, hv.HLine(0).opts(color=INK, line_width=1)])
    return overlay.opts(
        **_HALF, title=title, ylim=(low - margin, high + margin), legend_position="right", show_legend=when == "after"
    )


def _signal(readings: pd.DataFrame, when: str) -> Any:
    """A sensor with no common zero is shown, before, as if its log began with the run."""
    first = readings.iloc[0]
    value = hv.Dimension("value", label=titled(first["series"], first["unit"]))
    expected = hv.Curve((readings["after"], readings["fit"]), _TIME, value, label="from the phases")
    measured = hv.Scatter((readings[when], readings["value"]), _TIME, value, label="measured")
    overlay = expected.opts(color=GREY, line_width=2) * measured.opts(
        color=ORANGE if when == "before" else BLUE, size=5, tools=["hover"]
    )
    return overlay.opts(**_HALF, title=f"{first['clock']} {when} alignment", legend_position="right")


def _match(scores: pd.DataFrame) -> Any:
    first = scores.iloc[0]
    offset = hv.Dimension("offset", label="offset tried [s]")
    score = hv.Dimension("score", label="share of variance explained")
    title = f"{first['clock']} against {first['run']}, at each offset"
    return hv.Curve(scores, offset, score).opts(**_HALF, color=BLUE, line_width=1, title=title, tools=["hover"])
