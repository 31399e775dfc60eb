"""The pictures of a sweep: energy against time with the front, and predicted against measured."""

from typing import Any

import holoviews as hv
import numpy as np
import pandas as pd

from hpcperf.model.result import Result
from hpcperf.views.charts.parts import number_ticks
from hpcperf.views.style import BLUE, GREEN, GREY, INK, ORANGE, PANEL, RED, titled

_MOST_WORKLOADS = 6
_SHAPE = PANEL | {"frame_width": 380, "frame_height": 300}
_TIME, _ENERGY = hv.Dimension("time", label=titled("time", "s")), hv.Dimension("energy", label=titled("energy", "J"))


class Tradeoffs:
    """A result's configurations by workload, each with a `configuration` that names it."""

    def __init__(self, result: Result) -> None:
        self._result, measured = result, result.details["measured"]
        self._per = result.details["workloads"].keys
        self._knobs = [key for key in measured.keys if key not in self._per]
        self._units = measured.units
        self.workloads = list(dict.fromkeys(self._labels(measured.to_pandas(), self._per, {})))

    @staticmethod
    def _labels(rows: pd.DataFrame, keys: list[str], units: dict[str, str]) -> list[str]:
        suffixes = {key: f" {units[key]}" if units.get(key, "") not in ("", "count") else "" for key in keys}
        return [", ".join(f"{key}={row[key]}{suffixes[key]}" for key in keys) for row in rows.to_dict("records")]

    def table(self, name: str, workload: str) -> pd.DataFrame | None:
        found = self._result if name == "rows" else self._result.details.get(name)
        if found is None:
            return None
        rows = found.to_pandas()
        rows = rows[np.array(self._labels(rows, self._per, {}), object) == workload]
        # Names from a file become no fields of a picture.
        return rows.drop(columns=found.keys).assign(configuration=self._labels(rows, self._knobs, self._units))

    def measured(self, workload: str) -> pd.DataFrame:
        rows = self.table("measured", workload)
        assert rows is not None
        return rows

    def predicted(self, workload: str) -> pd.DataFrame:
        rows = self.table("front" if "front" in self._result.details else "rows", workload)
        assert rows is not None
        return rows[~rows["measured"]] if "measured" in rows else rows[:0]

    def baseline(self, workload: str) -> pd.Series:
        stated = self.table("baseline", workload)
        return (self.measured(workload) if stated is None else stated).iloc[0]

    def suggested(self, workload: str) -> pd.DataFrame | None:
        """The row that `tune.suggest` chose, if the result is its choice."""
        details = self._result.details
        is_a_detail = any(detail._frame is self._result._frame for detail in details.values())
        return self.table("rows", workload) if "baseline" in details and not is_a_detail else None

    def choice(self, workload: str, slowdown: float) -> pd.Series:
        """The least energy within a slowdown in per cent. A prediction counts by the upper ends of its intervals."""
        measured, predicted = self.measured(workload), self.predicted(workload)
        rows = measured.assign(time_high=measured["time"], energy_high=measured["energy"], measured=True)
        if len(predicted):
            rows = pd.concat([rows, predicted[~predicted["extrapolated"]]], ignore_index=True)
        most = self.baseline(workload)["time"] * (1 + slowdown / 100) * (1 + 1e-12)
        return rows[rows["time_high"] <= most].sort_values(["energy_high", "time_high"]).iloc[0]


def _points(rows: pd.DataFrame, label: str, **style: Any) -> Any:
    hover = [("", "@configuration"), ("time [s]", "@time"), ("energy [J]", "@energy")]
    points = hv.Points(rows[["time", "energy", "configuration"]], [_TIME, _ENERGY], ["configuration"], label=label)
    return points.opts(hover_tooltips=hover, **style)


def front_panel(tradeoffs: Tradeoffs, workload: str, slowdown: float | None = None) -> Any:
    measured, predicted = tradeoffs.measured(workload), tradeoffs.predicted(workload)
    front = measured[measured["pareto"]]
    layers = [_points(measured[~measured["pareto"]], "measured", color=GREY, size=6)]
    if len(predicted):
        ends = predicted[["time", "energy_low", "energy_high"]].assign(same=predicted["time"])
        layers += [
            hv.Segments(ends, [_TIME, "energy_low", "same", "energy_high"]).opts(color=ORANGE, alpha=0.4),
            _points(predicted, "predicted", color=ORANGE, size=4),
        ]
    steps = front[front["energy"] <= front["energy"].cummin()]
    layers += [
        hv.Curve(steps, _TIME, _ENERGY).opts(color=BLUE, line_width=1, interpolation="steps-post"),
        _points(front, "measured front", color=BLUE, size=8),
    ]
    shown = pd.concat([front, predicted]) if len(predicted) else front
    limits = [shown["time"].min(), shown["time"].max()]
    choice = tradeoffs.suggested(workload)
    if slowdown is not None:
        limits.append(tradeoffs.baseline(workload)["time"] * (1 + slowdown / 100))
        choice = tradeoffs.choice(workload, slowdown).to_frame().T.infer_objects()
        layers.append(hv.VLine(limits[-1]).opts(color=INK, line_width=1, line_dash="dashed"))
    if choice is not None and len(choice):
        layers.append(_points(choice, "choice", fill_alpha=0, line_color=RED, line_width=2, size=16))
    # The slowest configurations would squeeze the front into a corner; the wheel zooms out to them.
    ranges = {"xlim": _around(min(limits), max(limits)), "ylim": _around(shown["energy"].min(), shown["energy"].max())}
    return hv.Overlay(layers).opts(
        **_SHAPE,
        **ranges,
        yformatter=number_ticks(),
        title=as_title(workload or "Energy against time"),
        legend_position="top_right",
    )


def as_title(text: str) -> str:
    """HoloViews reads a title as a template."""
    return text.replace("{", "{{").replace("}", "}}")


def _around(low: float, high: float) -> tuple[float, float]:
    width = max(high - low, 0.15 * low)
    return max(low - 0.1 * width, 0), high + 0.45 * width


def validation_panel(rows: pd.DataFrame) -> Any:
    """Time and energy share the axes, each over its own least measured value."""
    axes = [hv.Dimension(name, label=f"{name}, over the least measured") for name in ("measured", "predicted")]
    layers, most = [], 1.0
    for name, colour in (("time", BLUE), ("energy", GREEN)):
        pairs = rows[[name, f"{name}_predicted"]].set_axis(["measured", "predicted"], axis=1) / rows[name].min()
        points = hv.Points(pairs.assign(configuration=rows["configuration"]), axes, ["configuration"], label=name)
        layers.append(points.opts(color=colour, size=6, alpha=0.7, hover_tooltips=[("", "@configuration")]))
        most = max(most, pairs["measured"].max())
    diagonal = hv.Curve([(1, 1), (most, most)], *axes).opts(color=INK, line_width=1)
    scale = {"logx": True, "logy": True} if most > 10 else {}
    title = "Each configuration, predicted without it"
    return hv.Overlay([diagonal, *layers]).opts(
        **_SHAPE, **scale, title=title, legend_position="top_left", padding=0.05
    )


def plot(result: Result) -> Any:
    tradeoffs, panels = Tradeoffs(result), []
    for workload in tradeoffs.workloads[:_MOST_WORKLOADS]:
        panels.append(front_panel(tradeoffs, workload))
        if (validation := tradeoffs.table("validation", workload)) is not None and len(validation):
            panels.append(validation_panel(validation))
    return hv.Layout(panels).cols(2).opts(shared_axes=False)
