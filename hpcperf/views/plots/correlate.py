"""The pictures of `correlate`: drivers with their intervals, lag curves, and the fit against the measurement."""

from typing import Any

import holoviews as hv
import numpy as np
import pandas as pd

from hpcperf.model.result import Result
from hpcperf.views.style import BLUE, GREY, INK, ORANGE, PALETTE, PANEL, titled

MOST_ROWS = 30
_MOST_CURVES, _ROW_HEIGHT = 6, 22


def intervals(rows: pd.DataFrame, key: str, axis: str, title: str, colour: str = BLUE) -> Any:
    """A dot and a line for each row, the first at the top.

    The columns are `label`, `value`, `low`, `high`, and `marked`, which tells the rows that get the colour.
    """
    if len(rows) > MOST_ROWS:
        title, rows = f"{title}; the first {MOST_ROWS} of {len(rows):,}", rows[:MOST_ROWS]
    rows = rows[::-1].assign(colour=np.where(rows["marked"][::-1], colour, GREY))
    across, down = hv.Dimension("value", label=axis), hv.Dimension("label", label=key)
    dots = hv.Points(rows, [across, down], ["low", "high", "colour"])
    lines = hv.Segments(rows.assign(same=rows["label"]), ["low", "label", "high", "same"], "colour")
    low, high = min(rows["low"].min(), 0), max(rows["high"].max(), 0)
    margin = 0.05 * (high - low) or 1
    layers = [
        dots.opts(color="colour", size=8, hover_tooltips=["label", "value", "low", "high"]),
        lines.opts(color="colour", line_width=3),
        hv.VLine(0).opts(color=INK, line_width=1),
    ]
    size = PANEL | {"frame_height": max(_ROW_HEIGHT * len(rows), 70)}
    return hv.Overlay(layers).opts(title=title, xlim=(low - margin, high + margin), show_legend=False, **size)


def fit_panel(fit: Result) -> Any:
    """The table's one note names what was measured."""
    rows = fit.to_pandas()
    is_stamp = isinstance(rows["time"].dtype, pd.DatetimeTZDtype)
    rows["time"] = rows["time"].dt.tz_localize(None) if is_stamp else rows["time"]
    time = hv.Dimension("time", label=titled("time", "UTC" if is_stamp else "s"))
    value = hv.Dimension("level", label=titled(fit.notes[0], fit.units["measured"]))
    measured = hv.Scatter((rows["time"], rows["measured"]), time, value, label="measured").opts(color=GREY, size=3)
    curves = [
        hv.Curve((part["time"], part["predicted"]), time, value, label=label).opts(color=colour, line_width=1.5)
        for label, colour, part in (
            ("fitted", BLUE, rows[~rows["held_out"]]),
            ("held out", ORANGE, rows[rows["held_out"]]),
        )
    ]
    return hv.Overlay([measured, *curves]).opts(title="The model and the readings", legend_position="right", **PANEL)


def _drivers_panel(result: Result) -> Any:
    """Effects have different units, so each is shown for one standard deviation of its driver."""
    table = result.to_pandas()
    labels = table[result.keys].astype(str).agg(", ".join, axis=1)
    if table["effect"].isna().all():
        rows = pd.DataFrame({"label": labels, **dict.fromkeys(("value", "low", "high"), table["r"]), "marked": False})
        return intervals(rows.dropna(), "driver", "Pearson's r", "No effect could be fitted")
    scale = (table["strength"] / table["effect"].abs()).fillna(table["effect"] * 0)
    columns = {"value": "effect", "low": "effect_low", "high": "effect_high"}
    rows = pd.DataFrame({"label": labels, **{name: table[column] * scale for name, column in columns.items()}})
    rows = rows.assign(marked=table["significant"]).dropna()
    axis = "settled effect [standard deviations of the target, for one of the driver]"
    return intervals(rows, "driver", axis, "Drivers, with 95 % intervals; grey is not significant")


def _lags_panel(result: Result) -> Any:
    table, lags = result.to_pandas(), result.details["lags"].to_pandas()
    shown = table[table["lag"].notna()][:_MOST_CURVES]
    along = hv.Dimension("lag", label="lag [s]; positive where the driver comes first")
    value = hv.Dimension("r", label="correlation")
    curves = [
        hv.Curve(lags[lags["driver"] == row.driver], along, value, label=row.driver).opts(
            color=colour, line_width=2 if row.significant else 1, line_dash="solid" if row.significant else "dashed"
        )
        for row, colour in zip(shown.itertuples(), PALETTE, strict=False)
    ]
    zero = hv.VLine(0).opts(color=INK, line_width=1)
    return hv.Overlay([*curves, zero]).opts(title="Correlation at each lag", legend_position="right", **PANEL)


def _periods_panel(result: Result) -> Any:
    table, periods = result.to_pandas().dropna(subset="r")[:MOST_ROWS][::-1], result.details["periods"].to_pandas()
    axes = [hv.Dimension("r", label="Pearson's r", range=(-1.05, 1.05)), "driver"]
    overall = hv.Points(table, axes, [], label="pooled").opts(color=ORANGE, size=11, marker="diamond")
    each = hv.Points(periods[periods["driver"].isin(table["driver"])], axes, ["period"], label="each period")
    layers = [overall, each.opts(color=BLUE, size=6, tools=["hover"]), hv.VLine(0).opts(color=INK, line_width=1)]
    size = PANEL | {"frame_height": max(_ROW_HEIGHT * len(table), 70)}
    return hv.Overlay(layers).opts(title="Pooled, and by period", legend_position="right", **size)


def plot(result: Result) -> Any:
    panels = [_drivers_panel(result)]
    if "periods" in result.details and any(note.startswith("Warning:") for note in result.notes):
        panels.append(_periods_panel(result))
    if len(result.details.get("lags", ())):
        panels.append(_lags_panel(result))
    if "fit" in result.details:
        panels.append(fit_panel(result.details["fit"]))
    return hv.Layout(panels).cols(1).opts(shared_axes=False)
