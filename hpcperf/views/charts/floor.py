"""Racks as a floor plan, each node coloured by its value at one time."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from bokeh.layouts import column
from bokeh.models import HoverTool, Range1d

from hpcperf.model.shapes import Array, natural_order
from hpcperf.views.charts.grid import color_bar
from hpcperf.views.charts.parts import (
    FONT,
    MUTED,
    RULE,
    caption,
    caption_text,
    chart,
    empty_source,
    fill,
    number_hover,
    shortened,
)
from hpcperf.views.style import INK

WIDTH, _HEIGHT = 330, 190
_UNRACKED_ROWS = 16


def _fill_rows(source: Any, columns: tuple[str, ...], rows: Sequence[tuple[Any, ...]]) -> None:
    fill(source, {name: [row[index] for row in rows] for index, name in enumerate(columns)})


class FloorChart:
    def __init__(self, scale: object) -> None:
        self.plot = plot = chart(
            x_range=Range1d(0, 1), y_range=Range1d(-1, 0), width=WIDTH, height=_HEIGHT + 50, sizing_mode="fixed",
            outline_line_color=None, min_border=6, name="floor",
        )  # fmt: skip
        plot.axis.visible = plot.grid.visible = False
        edges = ("left", "right", "top", "bottom")
        self._nodes, self._racks = empty_source(*edges, "x", "y", "node", "rack", "value"), empty_source(*edges)
        self._names = empty_source("x", "y", "text")
        plot.quad(*edges, source=self._racks, fill_color="#f6f8fa", line_color=RULE, border_radius=3)
        nodes = plot.quad(
            *edges, source=self._nodes, fill_color={"field": "value", "transform": scale}, line_color=None
        )
        self._labels = plot.text(
            "x", "y", "node", source=self._nodes, text_font={"value": FONT}, text_font_size="11px", text_align="center",
            text_baseline="middle", text_color=INK, background_fill_color="white", background_fill_alpha=0.8,
            padding=(1, 4), border_radius=3,
        )  # fmt: skip
        plot.text(
            "x", "y", "text", source=self._names, text_color=MUTED, text_font={"value": FONT}, text_font_size="10px",
            text_align="center", text_baseline="bottom",
        )  # fmt: skip
        self._hover = HoverTool(renderers=[nodes], tooltips=[], formatters={"@value": number_hover()})
        plot.add_tools(self._hover)
        plot.add_layout(color_bar(scale), "below")
        self._caption, self._order = caption(margin=(4, 6, 0, 6)), list[str]()
        self._positions, self._has_racks = np.empty(0, int), False
        self.layout = column(self._caption, plot, width=WIDTH)

    def place(self, nodes: list[str], racks: dict[str, str]) -> None:
        """Racks stand side by side in rows. Nodes of no rack fill nameless ones."""
        if nodes == self._order:
            return
        members: dict[tuple[str, int], list[int]] = defaultdict(list)
        unracked = 0
        per_rack = max(min(_UNRACKED_ROWS, math.ceil(len(nodes) ** 0.5 * 1.4)), round(len(nodes) / 40))
        for position, node in enumerate(nodes):
            rack = racks.get(node, "")
            members[rack, 0 if rack else unracked // per_rack].append(position)
            unracked += not rack
        across = min(len(members), math.ceil((4 * len(members)) ** 0.5)) or 1
        slots, down = max(map(len, members.values()), default=1), -(-len(members) // across)
        boxes, cells, names = [], [], []
        for index, key in enumerate(sorted(members, key=lambda key: (not key[0], natural_order(key[0]), key[1]))):
            left, top = index % across + 0.07, -(index // across) - 16 * down / _HEIGHT
            bottom = -(index // across) - 0.98
            boxes.append((left, left + 0.86, top, bottom))
            names.append((left + 0.43, top, shortened(key[0], max(WIDTH // across // 6, 2))))
            pitch = (top - bottom - 0.02) / slots
            gap = 0.1 * pitch if slots * down < 60 else 0
            for slot, position in enumerate(members[key]):
                upper = top - 0.01 - slot * pitch
                cells.append(
                    (
                        left + 0.04,
                        left + 0.82,
                        upper - gap,
                        upper - pitch + gap,
                        left + 0.43,
                        upper - pitch / 2,
                        nodes[position],
                        key[0] or "–",
                        position,
                    )
                )
        self._order, self._positions = nodes, np.array([cell[-1] for cell in cells], int)
        self._has_racks = unracked < len(nodes)
        edges = ("left", "right", "top", "bottom")
        _fill_rows(self._racks, edges, boxes)
        _fill_rows(self._names, ("x", "y", "text"), names)
        _fill_rows(self._nodes, (*edges, "x", "y", "node", "rack", "value"), cells)
        self._labels.visible = slots * down <= 9 and 8 * max(map(len, nodes), default=0) < WIDTH / max(across, 3)
        margin = max(3 - across, 0) / 2
        self.plot.x_range.update(start=-margin, end=across + margin)
        self.plot.y_range.start = -max(down, 1)

    def draw(self, values: Array, title: str, when: str) -> None:
        self._nodes.data["value"] = values[self._positions]
        self._hover.tooltips = [("node", "@node"), ("rack", "@rack"), (title, "@value{n}")]
        self._caption.text = caption_text("racks" if self._has_racks else "nodes", remark=when)

    def node_at(self, x: float, y: float) -> str | None:
        cells = {name: np.asarray(values) for name, values in self._nodes.data.items()}
        hits = np.flatnonzero(
            (cells["left"] <= x) & (x <= cells["right"]) & (cells["bottom"] <= y) & (y <= cells["top"])
        )
        return str(cells["node"][hits[0]]) if len(hits) else None
