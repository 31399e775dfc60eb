"""Jobs as bars over the nodes that they held, coloured by user."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from bokeh.layouts import column
from bokeh.models import HoverTool

from hpcperf.model.shapes import NONE, Array, natural_order
from hpcperf.views.charts.parts import (
    FONT,
    Rows,
    caption,
    caption_text,
    empty_source,
    fill,
    packed_colors,
    row_groups,
)
from hpcperf.views.charts.time_axis import TimeAxis
from hpcperf.views.style import GREY, INK, USER_PALETTE

_HEIGHT, _MOST_BARS, _MOST_LANES, _LETTER_WIDTH = 120, 1500, 4, 6.6
_TEXTS = ("job", "name", "user", "state")


class Bars(NamedTuple):
    nodes: list[str]
    bars: dict[str, Any]
    texts: dict[str, Any]
    image: dict[str, Any]
    remark: str


class Schedule:
    """Every job on every node, sorted for drawing. `held` has a row for each node of each job."""

    def __init__(self, axis: TimeAxis, held: pd.DataFrame, traced: set[str]) -> None:
        held = held.assign(left=axis.x(held["start"]), right=axis.x(held["end"]))
        self._held = held.reindex(columns=list(dict.fromkeys([*held, *_TEXTS])), fill_value=NONE).sort_values("left")
        self._left, self._right = (self._held[edge].to_numpy() for edge in ("left", "right"))
        self._node_codes, self._node_names = pd.factorize(self._held["node"])
        self.nodes: list[str] = sorted(self._node_names, key=natural_order)
        user_codes, users = pd.factorize(self._held["user"])
        largest = np.argsort(-np.bincount(user_codes, self._right - self._left), kind="stable")[: len(USER_PALETTE)]
        places = np.full(len(users), len(USER_PALETTE))
        places[largest] = np.arange(len(largest))
        self._colors, self._traced = places[user_codes], traced
        self.legend = [(color, str(users[user]), "") for color, user in zip(USER_PALETTE, largest, strict=False)]
        self.legend += [(GREY, "others", "")] if len(users) > len(largest) else []
        self.span = (held["start"].min(), held["end"].max()) if len(held) else None

    def _rows(self, nodes: list[str]) -> Array:
        return np.asarray(
            pd.Index(nodes, object).get_indexer(pd.Index(list(self._node_names), object))[self._node_codes]
        )

    def between(self, nodes: list[str], start: float, end: float, width: int) -> Bars:
        rows = self._rows(nodes)
        found = np.flatnonzero((rows >= 0) & (self._right > start) & (self._left < end))
        if len(found) > _MOST_BARS:
            return Bars(nodes, {}, {}, self._image(found, rows[found], len(nodes), start, end, width), "")
        shown, left, right = self._held.iloc[found], self._left[found], self._right[found]
        top, bottom = _stacked(rows[found], left, right)
        is_traced = shown["job"].isin(self._traced).to_numpy()
        bars = {"left": left, "right": right, "top": top, "bottom": bottom} | {
            t: shown[t].astype(str).tolist() for t in _TEXTS
        }
        bars["color"] = np.array([*USER_PALETTE, GREY])[self._colors[found]].tolist()
        bars |= {"outline": np.where(is_traced, INK, "white").tolist(), "outline_width": np.where(is_traced, 2, 0.5)}
        left, right = np.clip(left, start, end), np.clip(right, start, end)
        letters = (right - left) / (end - start) * width / _LETTER_WIDTH
        is_high = (top - bottom) * _HEIGHT / max(len(nodes), 1) >= 11
        wide = np.flatnonzero(is_high & (letters > np.array([len(job) for job in bars["job"]])))
        texts = {
            "x": (left + right)[wide] / 2,
            "y": (top + bottom)[wide] / 2,
            "text": [bars["job"][row] for row in wide],
        }
        return Bars(nodes, bars, texts, {}, "Traced jobs are outlined." if is_traced.any() else "")

    def _image(self, found: Array, rows: Array, count: int, start: float, end: float, width: int) -> dict[str, Any]:
        """Each pixel has the colour of the job that began last among those that reach it."""
        size = row_groups(count, _HEIGHT)
        lines = -(-count // size)
        first, last = (
            np.clip((x[found] - start) / (end - start) * width, 0, width - 1).astype(np.int64)
            for x in (self._left, self._right)
        )
        latest, reach = np.full((lines, width), -1), np.full((lines, width), -1)
        np.maximum.at(latest, (rows // size, first), found)
        np.maximum.at(reach, (rows // size, first), last)
        latest, is_held = (
            np.maximum.accumulate(latest, axis=1),
            np.maximum.accumulate(reach, axis=1) >= np.arange(width),
        )
        image = np.where(is_held, packed_colors([*USER_PALETTE, GREY])[self._colors[latest]], np.uint32(0))
        return Rows.image(start, end - start, lines * size) | {"image": [image[::-1].copy()]}

    def job_at(self, node: str, x: float, slack: float) -> str | None:
        """The job on a node at a time; of several, the shortest, which is the hardest to hit."""
        is_near = (self._left - slack <= x) & (x <= self._right + slack) & (self._rows([node]) == 0)
        near = np.flatnonzero(is_near)
        return str(self._held["job"].iloc[near[np.argmin((self._right - self._left)[near])]]) if len(near) else None


def _stacked(rows: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """The top and bottom of each bar, given in order of start. Jobs that share a node share its row."""
    lane, group = np.zeros(len(rows), int), np.arange(len(rows))
    ends: dict[int, list[float]] = {}
    leaders: dict[int, int] = {}
    for bar, row in enumerate(rows.tolist()):
        if max(ends.get(row, [-np.inf])) <= left[bar]:
            ends[row], leaders[row] = [], bar
        lanes = ends[row]
        free = next((index for index, end in enumerate(lanes) if end <= left[bar]), len(lanes))
        lanes[free : free + 1] = [right[bar]]
        lane[bar], group[bar] = free % _MOST_LANES, leaders[row]
    height = 0.9 / (pd.Series(lane).groupby(group).transform("max").to_numpy() + 1)
    return 0.45 - rows - lane * height, 0.45 - rows - (lane + 1) * height


class JobsChart:
    def __init__(self, axis: TimeAxis) -> None:
        self.rows, self._caption = Rows(), caption()
        self.plot = plot = axis.chart(_HEIGHT, y_range=self.rows.range, name="jobs")
        self.rows.label(plot, 6)
        self._bars = empty_source(
            "left", "right", "top", "bottom", "color", "outline", "outline_width", *_TEXTS, name="bars"
        )
        self._texts, self._image = empty_source("x", "y", "text"), empty_source("x", "y", "dw", "dh", "image")
        plot.image_rgba("image", "x", "y", "dw", "dh", source=self._image)
        bars = plot.quad(
            "left", "right", "top", "bottom", source=self._bars, fill_color="color", line_color="outline",
            line_width="outline_width",
        )  # fmt: skip
        plot.text(
            "x", "y", "text", source=self._texts, text_color=INK, text_font={"value": FONT}, text_font_size="10px",
            text_align="center", text_baseline="middle",
        )  # fmt: skip
        tooltips = [(name, f"@{{{name}}}") for name in _TEXTS]
        plot.add_tools(HoverTool(renderers=[bars], tooltips=tooltips, point_policy="follow_mouse", limit=1))
        self.layout = column(self._caption, plot, sizing_mode="stretch_width")

    def draw(self, bars: Bars, legend: list[tuple[str, str, str]]) -> None:
        self.rows.show(bars.nodes)
        fill(self._bars, bars.bars)
        fill(self._texts, bars.texts)
        fill(self._image, bars.image)
        self._caption.text = caption_text(
            "jobs", legend, bars.remark, "click a job" if bars.bars else "zoom in for names"
        )

    def job_at(self, x: float, y: float) -> str | None:
        """The job whose bar is at a point, if bars are drawn."""
        bars = {name: np.asarray(values) for name, values in self._bars.data.items()}
        hits = np.flatnonzero((bars["left"] <= x) & (x <= bars["right"]) & (bars["bottom"] <= y) & (y <= bars["top"]))
        return str(bars["job"][hits[-1]]) if len(hits) else None
