"""A context tree as an icicle: each region under its caller, as wide as what it and its callees hold."""

from typing import Any

import numpy as np
import pandas as pd
from bokeh.models import HoverTool, Range1d

from hpcperf.views.charts.parts import (
    FONT,
    chart,
    empty_source,
    fill,
    label_axis,
    number_hover,
    number_ticks,
    shortened,
)
from hpcperf.views.style import contrasting

_LEVEL_HEIGHT, _LETTER_WIDTH, _MOST_HEIGHT = 30, 6.6, 330


def lay_out(tree: pd.DataFrame, root: str, width: int) -> pd.DataFrame:
    """Place the paths under `root` that are wide enough to see. `tree` has `parent` and `inclusive`, by path."""
    children = (
        tree[tree["inclusive"] > 0].sort_values("inclusive", ascending=False).groupby("parent", sort=False).groups
    )
    sizes = tree["inclusive"].to_dict()
    tops = [root] if root in sizes else list(children.get("", []))
    least = sum(sizes[path] for path in tops) / (2 * width)
    placed, waiting = [], [(tops, 0.0, 0)]
    while waiting:
        paths, left, depth = waiting.pop()
        for path in (path for path in paths if sizes[path] >= least):
            placed.append((path, left, left + sizes[path], depth))
            waiting.append((list(children.get(path, [])), left, depth + 1))
            left += sizes[path]
    return pd.DataFrame(placed, columns=["path", "left", "right", "depth"]).join(tree, on="path")


class IcicleChart:
    def __init__(self) -> None:
        self.plot = plot = chart(
            x_range=Range1d(0, 1), y_range=Range1d(-1, 0), frame_height=90, x_axis_location="above", name="icicle",
            min_border_left=14, min_border_right=24, outline_line_color=None,
        )  # fmt: skip
        plot.yaxis.visible = plot.grid.visible = False
        plot.xaxis.formatter = number_ticks()
        numbers = ("inclusive", "exclusive")
        self._boxes = empty_source("left", "right", "top", "bottom", "color", "path", "share", *numbers)
        self._texts = empty_source("x", "y", "text", "ink")
        boxes = plot.quad(
            "left", "right", "top", "bottom", source=self._boxes, fill_color="color", line_color="white",
        )  # fmt: skip
        plot.text(
            "x", "y", "text", source=self._texts, text_color="ink", text_font={"value": FONT}, text_font_size="11px",
            text_baseline="middle", x_offset=5,
        )  # fmt: skip
        formats = dict.fromkeys((f"@{name}" for name in numbers), number_hover())
        self._hover = HoverTool(renderers=[boxes], tooltips=[], formatters=formats, point_policy="follow_mouse")
        plot.add_tools(self._hover)
        self._placed = pd.DataFrame(columns=["left", "right", "depth", "path"])

    def draw(self, placed: pd.DataFrame, title: str, width: int) -> None:
        self._placed = placed
        total, depths = float(placed["right"].max()) if len(placed) else 1.0, placed["depth"].to_numpy(float)
        levels = int(depths.max(initial=1)) + 1
        self.plot.frame_height = height = min(levels * _LEVEL_HEIGHT, _MOST_HEIGHT)
        self.plot.x_range.end, self.plot.y_range.start = total, -levels
        label_axis(self.plot.xaxis[0], title)
        self._hover.tooltips = [
            ("path", "@path"), (f"{title}, with callees", "@inclusive{n}"), ("by itself", "@exclusive{n}"),
            ("of all shown", "@share{0.0%}"),
        ]  # fmt: skip
        columns: dict[str, Any] = {
            name: placed[name].to_numpy(float) for name in ("left", "right", "inclusive", "exclusive")
        }
        columns |= {"top": -depths, "bottom": -depths - 1, "color": placed["color"].tolist()}
        columns |= {"path": [shortened(path[::-1], 200)[::-1] for path in placed["path"]]}
        fill(self._boxes, columns | {"share": columns["inclusive"] / total})
        letters = (columns["inclusive"] / total * width / _LETTER_WIDTH).astype(int) - 1
        wide = np.flatnonzero((letters >= 3) & (height >= 12 * levels))
        texts = [shortened(placed["region"].iloc[row], letters[row]) for row in wide]
        inks = [contrasting(columns["color"][row]) for row in wide]
        fill(self._texts, {"x": columns["left"][wide], "y": -depths[wide] - 0.5, "text": texts, "ink": inks})

    def path_at(self, x: float, y: float) -> str | None:
        placed = self._placed
        found = placed[(placed["depth"] == int(np.floor(-y))) & (placed["left"] <= x) & (x < placed["right"])]
        return str(found["path"].iloc[0]) if len(found) else None
