"""The pictures of `heat`: degrees with their intervals, the nodes that run hot, and the fit against the measurement."""

from typing import Any

import holoviews as hv
import numpy as np
import pandas as pd

from hpcperf.model.result import Result
from hpcperf.views.plots.correlate import fit_panel, intervals
from hpcperf.views.style import BLUE, PANEL, RED, titled


def _rows(result: Result, table: pd.DataFrame, column: str, marked: Any) -> pd.DataFrame:
    keys = [key for key in result.keys if key != "run" or table["run"].nunique() > 1]
    labels = table[keys + [name for name in ("name",) if name in table]].astype(str).agg(", ".join, axis=1)
    bounds = {"low": table[f"{column}_low"], "high": table[f"{column}_high"]}
    rows = pd.DataFrame({"label": labels, "value": table[column], **bounds, "marked": marked})
    return rows.dropna().drop_duplicates("label")


def _places_panels(result: Result, table: pd.DataFrame, key: str) -> list[Any]:
    units = result.units
    if "excess" not in table or table["excess"].isna().all():
        axis = titled("gain", units["gain"])
        return [intervals(_rows(result, table, "gain", True), key, axis, "Settled rise for each unit of power")]
    is_hot = table["hot"].eq(True)
    axis = titled(f"excess over the median {key}", units["excess"])
    title = "Hotter than its power explains: in red" if is_hot.any() else "None is hotter than its power explains"
    axes = [hv.Dimension(name, label=titled(f"mean {name}", units[name])) for name in ("power", "temperature")]
    every = hv.Points(table.assign(colour=np.where(is_hot, RED, BLUE))[::-1], axes, [key, "excess", "colour"])
    every.opts(color="colour", size=7, hover_tooltips=[key, "excess"], title=f"Every {key}", padding=0.05, **PANEL)
    return [intervals(_rows(result, table, "excess", is_hot), key, axis, title, RED), every]


def plot(result: Result) -> Any:
    table, key = result.to_pandas(), result.keys[-1]
    if "degrees" in table:
        axis = titled("settled rise", result.units["degrees"])
        panels = [intervals(_rows(result, table, "degrees", True), key, axis, f"Degrees by {key}, with 95 % intervals")]
    else:
        panels = _places_panels(result, table, key)
    if "fit" in result.details:
        panels.append(fit_panel(result.details["fit"]))
    return hv.Layout(panels).cols(1).opts(shared_axes=False)
