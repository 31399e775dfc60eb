"""The default picture of an answer."""

from typing import Any

import holoviews as hv
import pandas as pd
from bokeh.models import NumeralTickFormatter

from hpcperf.model.errors import HpcperfError
from hpcperf.model.result import Result

_MOST_BARS, _LONGEST_LABEL = 40, 60


def plot(result: Result) -> Any:
    """One panel for each value: lines where a key is the time or the iteration, and otherwise bars."""
    if "bokeh" not in hv.Store.loaded_backends():
        hv.extension("bokeh", logo=False, inline=True)
    frame = result.to_pandas()
    measures = [name for name in frame if name not in result.keys and pd.api.types.is_numeric_dtype(frame[name])]
    if not measures or frame.empty:
        raise HpcperfError("The answer holds no numbers to plot.")
    panels = [
        _panel(result, frame, name).opts(
            frame_width=620, frame_height=240, show_grid=True, toolbar="above", padding=0.05
        )
        for name in measures
    ]
    return panels[0] if len(panels) == 1 else hv.Layout(panels).cols(1).opts(shared_axes=False)


def _label(frame: pd.DataFrame, keys: list[str]) -> Any:
    return frame[keys].astype(str).agg(", ".join, axis=1) if keys else "all"


def _panel(result: Result, frame: pd.DataFrame, name: str) -> Any:
    unit = result.units.get(name, "")
    value = hv.Dimension("value", label=name if unit in ("", "count") else f"{name} [{unit}]")
    data = pd.DataFrame({"value": frame[name].astype(float)})
    axis = next((key for key in ("time", "iteration") if key in result.keys), None)
    if axis is None:
        data["key"] = _label(frame, result.keys)
        shown = data.nlargest(_MOST_BARS, "value").sort_index()
        title = f"The {_MOST_BARS} largest of {len(data)}" if len(data) > _MOST_BARS else ""
        shown["key"] = [
            k if len(k) <= _LONGEST_LABEL else f"{k[:_LONGEST_LABEL]}… ({i})" for i, k in shown["key"].items()
        ]
        bars = hv.Bars(shown[::-1], hv.Dimension("key", label=", ".join(result.keys) or " "), value)
        return bars.opts(
            invert_axes=True,
            tools=["hover"],
            title=title,
            color="#0072b2",
            line_alpha=0,
            xformatter=NumeralTickFormatter(format="0,0.[000000]"),
        )
    is_stamp = isinstance(frame[axis].dtype, pd.DatetimeTZDtype)
    data["along"] = frame[axis].dt.tz_localize(None) if is_stamp else pd.to_numeric(frame[axis], errors="coerce")
    others = [key for key in result.keys if key != axis]
    data["key"] = _label(frame, others)
    along = hv.Dimension("along", label=axis, unit="UTC" if is_stamp else result.units.get(axis))
    # An axis of amounts that does not start at zero makes a small change look large.
    is_amount = unit in ("s", "J", "B", "count") and data["value"].min() >= 0
    curves = {
        key: hv.Curve(rows, along, value).opts(tools=["hover"])
        for key, rows in data.dropna(subset="along").groupby("key", sort=False)
    }
    return hv.NdOverlay(curves, hv.Dimension("key", label=", ".join(others) or " ")).opts(
        legend_position="right",
        show_legend=bool(others),
        ylim=(0 if is_amount else None, None),
        yformatter=NumeralTickFormatter(format="0,0.[000000]"),
    )
