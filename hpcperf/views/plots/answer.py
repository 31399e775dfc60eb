"""The default picture of a query's answer. Its keys decide the form."""

import re
from typing import Any

import holoviews as hv
import numpy as np
import pandas as pd

from hpcperf.model.errors import HpcperfError
from hpcperf.model.result import Result
from hpcperf.model.shapes import UNATTRIBUTED
from hpcperf.model.times import parse_duration
from hpcperf.views.charts.parts import number_ticks, row_groups, shortened
from hpcperf.views.style import BLUE, INK, PALETTE, PANEL, phase_color, sequential_palette, titled, unattributed_color

_MOST_BARS, _MOST_PANELS, _LONGEST_LABEL, _MOST_MARKS = 40, 6, 48, 20_000
_AMOUNTS = ("s", "J", "B", "count")
_ORDERED = ("time", "iteration")


def plot(result: Result) -> Any:
    """A panel for each value: lines along time or iterations, bars for names, and a heat map where those are many."""
    frame = result.to_pandas()
    ends = {f"{name}_{end}" for name in frame for end in ("low", "high")}
    numbers = [
        name for name in frame if name not in (*result.keys, *ends) and pd.api.types.is_numeric_dtype(frame[name])
    ]
    numbers = [name for name in numbers if frame[name].notna().any()]
    if not numbers:
        raise HpcperfError("The answer holds no numbers to plot.")
    keys = result.keys
    if not keys and len(frame) > 1:  # a listing, whose first other column stands for its rows
        keys = [name for name in frame if name not in numbers][:1] or numbers[: len(numbers) > 1]
    # A key with one value, such as the run, tells no rows apart.
    keys = [key for key in keys if frame[key].nunique() > 1] or keys[-1:]
    panels = [_Panel(result, frame, keys, name).draw() for name in numbers[:_MOST_PANELS] if name not in keys]
    return panels[0] if len(panels) == 1 else hv.Layout(panels).cols(1).opts(shared_axes=False)


class _Panel:
    def __init__(self, result: Result, frame: pd.DataFrame, keys: list[str], name: str) -> None:
        self._result, self._frame, self._keys, self._name = result, frame, keys, name
        self._value = hv.Dimension("value", label=titled(name, result.units.get(name, "")))
        self._data = pd.DataFrame({"value": frame[name].astype(float)})
        self._is_amount = result.units.get(name) in _AMOUNTS and self._data["value"].min() >= 0

    def draw(self) -> Any:
        keys, frame = self._keys, self._frame
        along = next((key for key in keys if key in _ORDERED or frame[key].dtype.kind == "M"), None)
        if along is None and len(keys) == 1 and len(frame) > _MOST_BARS and frame[keys[0]].dtype.kind in "if":
            along = keys[0]
        if along:
            return self._along(along, [key for key in keys if key != along])
        if len(keys) == 2 and "phase" in keys and re.fullmatch(r"sum\([^()]*\)", self._name) and self._is_amount:
            other = keys[keys[0] == "phase"]
            if frame[other].nunique() <= _MOST_BARS:
                return self._stacked(other)
        if len(keys) == 2 and len(frame) > 12:
            return self._heat_map(self._labels(keys[:1]), keys[0], self._labels(keys[1:]), keys[1])
        return self._bars()

    def _labels(self, keys: list[str]) -> pd.Series:
        columns = [self._frame[key].astype(str) for key in keys] or [pd.Series("all", self._frame.index)]
        return columns[0].str.cat(columns[1:], sep=", ") if len(columns) > 1 else columns[0]

    def _colors(self) -> pd.Series:
        if "phase" in self._keys and self._result._colors:
            return self._frame["phase"].map(lambda phase: phase_color(phase, self._result._colors))
        colors, keys = pd.Series(BLUE, self._frame.index), self._frame[self._keys]
        for value in UNATTRIBUTED:
            colors[keys.isin([value]).any(axis=1)] = unattributed_color(value)
        return colors

    def _sized(self, rows: int) -> dict[str, Any]:
        return PANEL | {
            "frame_height": int(np.clip(26 * rows, 60, 560)),
            "invert_axes": True,
            "xformatter": number_ticks(),
        }

    def _bars(self) -> Any:
        data = self._data.assign(key=self._labels(self._keys), color=self._colors())
        shown = data.loc[data["value"].abs().nlargest(_MOST_BARS).index].sort_index()[::-1]
        short = shown["key"].map(lambda key: shortened(key, _LONGEST_LABEL))
        shown["key"] = short.where(~short.duplicated(keep=False), short + " (" + (shown.index + 1).astype(str) + ")")
        key = hv.Dimension("key", label=", ".join(self._keys) or " ")
        title = f"The {_MOST_BARS} largest of {len(data):,}" if len(data) > _MOST_BARS else ""
        bars = hv.Bars(shown, key, [self._value, "color"]).opts(
            color="color",
            line_alpha=0,
            title=title,
            hover_tooltips=[key.label, self._value.label],
            **self._sized(len(shown)),
        )
        if f"{self._name}_low" not in self._frame:
            return bars
        low, high = (self._frame.loc[shown.index, f"{self._name}_{end}"].astype(float) for end in ("low", "high"))
        errors = shown.assign(below=shown["value"] - low, above=high - shown["value"]).dropna()
        return bars * hv.ErrorBars(errors, key, [self._value, "below", "above"]).opts(color=INK, invert_axes=True)

    def _stacked(self, other: str) -> Any:
        data = self._data.assign(key=self._labels([other]), phase=self._frame["phase"])
        key = hv.Dimension("key", label=other, values=data["key"].unique().tolist()[::-1])
        colors = {phase: phase_color(phase, self._result._colors) for phase in data["phase"].unique()}
        return hv.Bars(data, [key, "phase"], self._value).opts(
            stacked=True, cmap=colors, color="phase", line_color="white", tools=["hover"], legend_position="right",
            **self._sized(len(key.values)),
        )  # fmt: skip

    def _along(self, along: str, others: list[str]) -> Any:
        column, labels = self._frame[along], self._labels(others)
        is_stamp = isinstance(column.dtype, pd.DatetimeTZDtype)
        places = column.dt.tz_localize(None) if is_stamp else pd.to_numeric(column, errors="coerce").astype(float)
        x = hv.Dimension("along", label=titled(along, "UTC" if is_stamp else self._result.units.get(along, "")))
        if places.isna().all():  # such as iterations, in a run that has none
            return self._bars()
        if labels.nunique() > len(PALETTE):
            return self._heat_map(labels, ", ".join(others), places, x.label)
        data = self._data.assign(along=places, key=labels, color=self._colors()).dropna(subset="along")
        layers, step = [], self._step(along, data["along"])
        for index, (key, rows) in enumerate(data.sort_values("along", kind="stable").groupby("key", sort=False)):
            color = rows["color"].iloc[0] if others in ([], ["phase"]) or key in UNATTRIBUTED else PALETTE[index]
            # A line must not cross bins that have no row, so a row with no neighbour is a dot.
            stretch = (rows["along"].diff() > 1.5 * step).cumsum()
            is_alone = ~stretch.duplicated(keep=False) | (not self._result.keys)
            line = _extremes(rows[~is_alone].assign(stretch=stretch))
            breaks = line[line["stretch"].diff(-1) < 0].assign(value=np.nan)
            line = pd.concat([line, breaks]).sort_values("along", kind="stable")
            for element, marks in ((hv.Curve, line), (hv.Scatter, _extremes(rows[is_alone]))):
                layers += (
                    [element(marks, x, self._value, label=key).opts(tools=["hover"], color=color)] if len(marks) else []
                )
        thinned = f"The least and greatest of each stretch, of {len(data):,} rows" if len(data) > _MOST_MARKS else ""
        # An axis of amounts that does not start at zero makes a small change look large.
        return hv.Overlay(layers).opts(
            legend_position="right", show_legend=bool(others), ylim=(0 if self._is_amount else None, None),
            yformatter=number_ticks(), title=thinned, **PANEL,
        )  # fmt: skip

    def _step(self, along: str, places: pd.Series) -> Any:
        """The query's step of time; else the shortest step between rows."""
        if along == "time" and (stated := re.search(r"\btime\((\d[\d.]*(?:[num]?s|min|[hdw]))\)", self._result.query)):
            step = pd.Timedelta(parse_duration(stated[1]))
            return step if places.dtype.kind == "M" else step.value / 1e9
        return places.drop_duplicates().sort_values().diff().min()

    def _heat_map(self, rows: pd.Series, row_title: str, columns: pd.Series, column_title: str) -> Any:
        """Where cells outnumber pixels, a pixel shows its greatest."""
        is_placed = columns.notna().to_numpy()
        (ys, y_names), (xs, x_names) = (
            pd.factorize(values[is_placed], sort=values.dtype.kind in "Mf") for values in (rows, columns)
        )
        down, across = row_groups(len(y_names), 300), row_groups(len(x_names), PANEL["frame_width"])
        cells = self._data["value"][is_placed].groupby([ys // down, xs // across]).max().reset_index()
        cells = pd.DataFrame(
            {"y": y_names[cells["level_0"] * down], "x": x_names[cells["level_1"] * across], "value": cells["value"]}
        )
        x, y = hv.Dimension("x", label=column_title), hv.Dimension("y", label=row_title)
        crowded = ["y"] if len(y_names) > _MOST_BARS else []
        crowded += ["x"] if columns.dtype.kind not in "Mf" and len(x_names) > 60 else []
        size = PANEL | {"frame_height": int(np.clip(16 * len(y_names), 120, 480)), "show_grid": False}
        return hv.HeatMap(cells, [x, y], self._value).opts(
            cmap=list(sequential_palette()), colorbar=True, clabel=self._value.label, tools=["hover"], xrotation=45,
            title="Each cell is the greatest of several" if down * across > 1 else "", invert_yaxis=True,
            hooks=[_without_ticks(axis) for axis in crowded], **size,
        )  # fmt: skip


def _without_ticks(axis: str) -> Any:
    return lambda plot, _: plot.handles[f"{axis}axis"].update(
        major_label_text_font_size="0px", major_tick_line_color=None
    )


def _extremes(rows: pd.DataFrame) -> pd.DataFrame:
    """Too many rows for a browser become the least and the greatest of each stretch, which keeps every spike."""
    if len(rows) <= _MOST_MARKS:
        return rows
    rows = rows.dropna(subset="value")
    stretches = rows["value"].groupby(np.arange(len(rows)) * 2000 // len(rows))
    return rows[rows.index.isin([*stretches.idxmin(), *stretches.idxmax()])]
