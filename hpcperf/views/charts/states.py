"""Locations against time, coloured by what they were doing."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from bokeh.layouts import column
from bokeh.models import CustomJSHover, HoverTool

from hpcperf.model.shapes import NONE, Array
from hpcperf.views.charts.parts import (
    FONT,
    Rows,
    caption,
    caption_text,
    empty_source,
    fill,
    grouped,
    number_hover,
    packed_colors,
    row_groups,
    shortened,
)
from hpcperf.views.charts.time_axis import TimeAxis
from hpcperf.views.style import INK, contrasting, titled

#: A row at least this high is split among its values; a thinner one gets the mix of their colours.
_SPLIT_HEIGHT, _MOST_LINES = 12, 24
_LETTER_WIDTH, _NAMED_IN_HOVER = 6.6, 3
_TEXTS = ("path", "phase", "activity")
_MIX = """
const code = value >> 8, percent = value & 255
return percent ? `${names.data.name[code]}  ${percent} %` : ""
"""


class States(NamedTuple):
    """Everything that one drawing needs, worked out away from the page."""

    key: str
    labels: list[str]
    legend: list[tuple[str, str, str]]
    names: list[str]
    image: dict[str, list[Any]]
    mix: dict[str, list[Any]]
    calls: dict[str, Array]
    tooltips: list[tuple[str, str]]
    texts: dict[str, Array]
    remark: str


def chart_height(rows: int) -> int:
    """For all of a run's rows, however few are chosen: Bokeh can fail to paint if size and data change at once."""
    return int(np.clip(rows * 44, 70, 200 if rows <= 16 else 280))


def _split(shares: Array, colors: Array, lines: int) -> Array:
    """Each row as a small stacked chart, which shows the mix where one colour would alias."""
    rows, _, bins = shares.shape
    tops, image = np.cumsum(shares, axis=1), np.zeros((rows, lines + 2, bins), np.uint32)
    levels = (np.arange(lines, dtype=np.float32) + 0.5) / lines
    below = np.zeros((rows, lines, bins), np.uint8)
    for value in range(shares.shape[1]):
        below += tops[:, value, None, :] <= levels[:, None]
    image[:, 1:-1] = np.append(colors, np.uint32(0))[below[:, ::-1]]
    return image.reshape(-1, bins)


def _mixed(shares: Array, colors: Array) -> Array:
    channels = colors.view(np.uint8).reshape(-1, 4).astype(np.float32) - 255
    pixels = np.matmul(shares.transpose(0, 2, 1), channels) + 255
    return np.asarray(np.ascontiguousarray(pixels.clip(0, 255), np.uint8).view(np.uint32)[..., 0])


def _largest(shares: Array) -> list[Array]:
    """For each cell, its largest values, each as a code and a percentage in two bytes."""
    codes = np.arange(shares.shape[1], dtype=np.uint16)[:, None]
    ranked = ((shares * 100 + 0.5).astype(np.uint16) << 8) | codes
    largest = []
    for _ in range(_NAMED_IN_HOVER):
        top = ranked.max(axis=1)
        ranked *= ranked != top[:, None]
        largest.append(top.byteswap()[::-1].copy())
    return largest


def prepare(
    axis: TimeAxis, shares: xr.DataArray, colors: list[str], calls: pd.DataFrame | None,
    span: tuple[float, float], width: int, height: int,
) -> States:  # fmt: skip
    names, rows, key = shares["value"].values.tolist(), shares.sizes["location"], shares.attrs["key"]
    size = row_groups(rows, height)
    values = grouped(shares.values, size, np.add)
    values /= np.minimum(rows - size * np.arange(len(values)), size)[:, None, None]
    is_split = height >= _SPLIT_HEIGHT * rows > 0
    pixels = packed_colors(colors)
    image = _split(values, pixels, min(height // rows, _MOST_LINES)) if is_split else _mixed(values, pixels)
    time = shares["time"]
    place = Rows.image(float(axis.x(time.values)[0]), axis.length(time.attrs["step"]) * time.size, len(values) * size)
    totals = shares.values.sum(axis=(0, 2), dtype=float)
    legend = [
        (color, name, f"{total / totals.sum():.0%}" if total >= totals.sum() / 200 else "&lt;1%")
        for color, name, total in zip(colors, names, totals, strict=True)
        if total or (calls is not None and (calls[key] == name).any())
    ]
    row_of = pd.Series(np.arange(rows), shares["location"].values)
    if calls is None:
        mix = place | {f"top{order}": [top] for order, top in enumerate(_largest(values))}
        bars, tooltips, texts = {}, [], {}
    else:
        mix, bars = {}, _bars(axis, calls, row_of)
        tooltips = [(name, f"@{name}") for name in _TEXTS] + [("iteration", "@iteration")]
        for index, (name, unit) in enumerate(calls.attrs["units"].items()):
            bars[f"value{index}"] = calls[name].to_numpy(float)
            title = {"duration": "this stretch", "call": "the call that it ends"}.get(name, name)
            tooltips.append((titled(title, unit), f"@value{index}{{n}}"))
        color_of = dict(zip(names, colors, strict=True))
        inks = calls[key].map(lambda value: contrasting(color_of.get(value, colors[-1]))).to_numpy(object)
        texts = _texts(bars, calls["region"].to_numpy(object), inks, span, width) if height >= 16 * rows else {}
    remark = f"each line is the mean of {size} rows" if size > 1 else ""
    labels = shares["label"].values.tolist()
    picture = place | {"image": [image[::-1].copy()]} if rows else {}
    return States(key, labels, legend, names, picture, mix if rows else {}, bars, tooltips, texts, remark)


def _bars(axis: TimeAxis, calls: pd.DataFrame, row_of: pd.Series) -> dict[str, Array]:
    rows = row_of.loc[calls["location"]].to_numpy(float)
    iterations = [NONE if np.isnan(number) else str(int(number)) for number in calls["iteration"]]
    bars = {"left": axis.x(calls["start"]), "right": axis.x(calls["end"]), "top": 0.46 - rows, "bottom": -0.46 - rows}
    texts = {name: np.array([shortened(text[::-1], 160)[::-1] for text in calls[name]], object) for name in _TEXTS}
    return bars | texts | {"iteration": np.array(iterations, object)}


def _texts(
    bars: dict[str, Array], regions: Array, inks: Array, span: tuple[float, float], width: int
) -> dict[str, Array]:
    """The names of the calls that are wide enough for a few letters."""
    left, right = np.clip(bars["left"], *span), np.clip(bars["right"], *span)
    letters = ((right - left) / (span[1] - span[0]) * width / _LETTER_WIDTH).astype(int) - 1
    wide = np.flatnonzero(letters >= 4)
    names = [shortened(regions[row], letters[row]) for row in wide]
    middle = (bars["top"] + bars["bottom"]) / 2
    return {"x": (left + right)[wide] / 2, "y": middle[wide], "text": np.array(names, object), "ink": inks[wide]}


def arrows_of(axis: TimeAxis, messages: pd.DataFrame, row_ranks: list[int]) -> dict[str, Array]:
    """A message joins the first rows of its two ranks."""
    ranks, rows = np.unique(row_ranks, return_index=True)
    y0, y1 = (-rows[np.searchsorted(ranks, messages[end])].astype(float) for end in ("sender", "receiver"))
    numbers = {name: messages[name].to_numpy(float) for name in ("sender", "receiver", "bytes", "duration")}
    return {"x0": axis.x(messages["start"]), "x1": axis.x(messages["end"]), "y0": y0, "y1": y1} | numbers


class StatesChart:
    def __init__(self, axis: TimeAxis, height: int) -> None:
        self.rows, self.caption = Rows(), caption(margin=(0, 14, 3, 108))
        self.plot = plot = axis.chart(height, selects=True, y_range=self.rows.range, name="states")
        self.rows.label(plot, 12)
        plot.xgrid.visible = False
        place, tops = ("x", "y", "dw", "dh"), [f"top{order}" for order in range(_NAMED_IN_HOVER)]
        self._image, self._mix = empty_source(*place, "image"), empty_source(*place, *tops)
        self._calls, self._names = empty_source("left", "right", "top", "bottom", name="calls"), empty_source("name")
        self._texts = empty_source("x", "y", "text", "ink")
        self._messages = empty_source(
            "x0", "x1", "y0", "y1", "sender", "receiver", "bytes", "duration", name="messages"
        )
        plot.image_rgba("image", *place, source=self._image)
        mix = plot.image("top0", *place, source=self._mix, global_alpha=0)
        self._outlines = plot.quad(
            "left", "right", "top", "bottom", source=self._calls, fill_alpha=0, line_color="white", line_width=0.5,
        )  # fmt: skip
        plot.text(
            "x", "y", "text", source=self._texts, text_color="ink", text_font={"value": FONT}, text_font_size="11px",
            text_align="center", text_baseline="middle",
        )  # fmt: skip
        arrows = plot.segment("x0", "y0", "x1", "y1", source=self._messages, color=INK, line_alpha=0.75)
        plot.scatter("x1", "y1", source=self._messages, size=4, color=INK)
        self._where = [("row", "$y{r}"), ("time", "$x{t}")]
        self._formats, self._number = {"$y": self.rows.hover(), "$x": axis.hover()}, number_hover()
        share = CustomJSHover(args={"names": self._names}, code=_MIX)
        self._hover = HoverTool(
            renderers=[self._outlines], tooltips=[], point_policy="follow_mouse", limit=1, visible=False
        )
        plot.add_tools(
            self._hover,
            HoverTool(
                renderers=[mix], visible=False, formatters=self._formats | {f"@{top}": share for top in tops},
                tooltips=self._where + [("" if order else "mostly", f"@{top}{{s}}") for order, top in enumerate(tops)],
            ),
            HoverTool(
                renderers=[arrows], visible=False, limit=1, line_policy="interp", attachment="above",
                formatters={"@bytes": self._number, "@duration": self._number},
                tooltips=[
                    ("message", "rank @sender{0} to @receiver{0}"), ("size [B]", "@bytes{n}"),
                    ("sent to received [s]", "@duration{n}"),
                ],
            ),
        )  # fmt: skip
        self.layout = column(self.caption, plot, sizing_mode="stretch_width")

    def draw(self, states: States) -> None:
        self.rows.show(states.labels)
        self.caption.text = caption_text(
            states.key, states.legend, states.remark, "" if states.calls else "scroll to zoom in"
        )
        if states.names != self._names.data["name"]:
            self._names.data = {"name": states.names}
        if states.tooltips and self._hover.tooltips != self._where + states.tooltips:
            numbers = {field.removesuffix("{n}"): self._number for _, field in states.tooltips if "{n}" in field}
            self._hover.update(tooltips=self._where + states.tooltips, formatters=self._formats | numbers)
        # Among many calls their outlines would wash the colours out.
        per_row = len(states.calls.get("left", ())) / max(len(states.labels), 1)
        self._outlines.glyph.line_alpha = 0.9 if per_row < 120 else 0
        fill(self._image, states.image)
        fill(self._mix, states.mix)
        fill(self._calls, states.calls)
        fill(self._texts, states.texts)

    def draw_messages(self, arrows: dict[str, Array]) -> None:
        fill(self._messages, arrows)
