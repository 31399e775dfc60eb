"""The picture of `mine templates`: the commonest templates."""

from typing import Any

import holoviews as hv

from hpcperf.model.result import Result
from hpcperf.views.charts.parts import shortened
from hpcperf.views.style import BLUE, PANEL

_MOST = 15


def plot(result: Result) -> Any:
    table = result.to_pandas().head(_MOST)
    table["label"] = [f"{shortened(text, 50)} ({rank})" for rank, text in enumerate(table["template"], 1)]
    axes = hv.Dimension(("label", "template")), hv.Dimension(("count", "lines"))
    bars = hv.Bars(table[["label", "count"]][::-1], *axes)
    return bars.opts(
        invert_axes=True, color=BLUE, line_alpha=0, tools=["hover"], title="The commonest templates", **PANEL
    )
