"""The picture of `mine anomalies`: when each was, and how strong."""

from typing import Any

import holoviews as hv

from hpcperf.model.errors import HpcperfError
from hpcperf.model.result import Result
from hpcperf.views.style import BLUE, ORANGE, PANEL, RED


def plot(result: Result) -> Any:
    table = result.to_pandas().dropna(subset="start")
    if table.empty:
        raise HpcperfError("There is no anomaly with a time, so there is nothing to plot.")
    table = table.assign(start=table["start"].dt.tz_localize(None), node=table["node"].fillna(""))
    axes = [hv.Dimension(("start", "start [UTC]")), hv.Dimension(("score", "score [times the threshold]"))]
    about = ["kind", "node", "description"]
    return hv.Points(table[["start", "score", *about]], axes, about).opts(
        color="kind", cmap={"node": RED, "job": BLUE, "burst": ORANGE}, size=9, hover_tooltips=about, padding=0.1,
        ylim=(0, None), legend_position="right", title="Anomalies", **PANEL,
    )  # fmt: skip
