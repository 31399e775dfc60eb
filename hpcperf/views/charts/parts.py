"""What the charts share. Text from a store reaches a page only through these, and never as markup or formula."""

import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
from bokeh.core.property.descriptors import UnsetValueError
from bokeh.models import (
    AdaptiveTicker,
    ColumnDataSource,
    CustomJSHover,
    CustomJSTickFormatter,
    Div,
    PlainText,
    Range1d,
)
from bokeh.plotting import figure

from hpcperf.model.shapes import Array
from hpcperf.views.style import INK, in_notebook

MUTED, RULE = "#57606a", "#d8dce1"
FONT = "system-ui, -apple-system, 'Segoe UI', Helvetica, Arial, sans-serif"
#: Charts that share a time axis need the same margins.
LEFT, RIGHT = 108, 34
_USUAL_WIDTH, _LONGEST_TICK = 1200, 17
#: JavaScript for `short(value, digits)`, which writes 12,300,000 as 12.3 M.
SHORT_NUMBER = """
const short = (value, digits = 4) => {
  if (!isFinite(value)) return "no data"
  const size = Math.abs(value), power = size < 1e5 ? 0 : Math.min(Math.floor(Math.log10(size) / 3), 6)
  if (size && size < 1e-4) return Number(value.toPrecision(digits)).toExponential()
  const text = (value / 1000 ** power).toLocaleString("en-US", {maximumSignificantDigits: digits})
  return power ? `${text} ${"kMGTPE"[power - 1]}` : text
}
"""


def chart(**options: Any) -> Any:
    defaults: dict[str, Any] = {"tools": [], "toolbar_location": None, "sizing_mode": "stretch_width"}
    return restyle(figure(**defaults | options))


def restyle(plot: Any) -> Any:
    plot.toolbar.logo, plot.outline_line_color = None, plot.outline_line_color and RULE
    plot.output_backend = "canvas"
    if plot.title:
        plot.title.update(text_font=FONT, text_font_size="12px", text_color=INK)
    for axis in plot.axis:
        axis.update(
            axis_line_color=None, major_tick_line_color=RULE, minor_tick_line_color=None, major_tick_in=0,
            major_label_text_color=MUTED, major_label_text_font=FONT, major_label_text_font_size="11px",
            axis_label_text_color=MUTED, axis_label_text_font=FONT, axis_label_text_font_size="11px",
            axis_label_text_font_style="normal",
        )  # fmt: skip
    plot.grid.grid_line_color = "#eef0f3"
    return plot


def empty_source(*columns: str, name: str | None = None) -> Any:
    return ColumnDataSource({column: [] for column in columns}, name=name)


def fill(source: Any, columns: Mapping[str, Any]) -> None:
    """With no columns, empty the source, unless it is empty already."""
    if columns or source.length:
        source.data = dict(columns) or {name: [] for name in source.data}


def label_axis(axis: Any, text: str) -> None:
    """A plain string between dollar signs would be typeset, by a library that is fetched from outside."""
    if getattr(axis.axis_label, "text", None) != text:
        axis.axis_label = PlainText(text=text)


def likely_width(on_a_page: int) -> int:
    """A notebook's cell is narrower, and labels that were chosen for a whole page would overlap in it."""
    return round(0.62 * on_a_page) if in_notebook() else on_a_page


def pixel_width(plot: Any) -> int:
    try:
        return int(np.clip(plot.inner_width, 200, 2000))
    except (UnsetValueError, AttributeError):  # no browser has laid it out yet
        return likely_width(_USUAL_WIDTH)


def number_ticks() -> Any:
    return CustomJSTickFormatter(code=SHORT_NUMBER + "return short(tick, 8)")


def number_hover() -> Any:
    return CustomJSHover(code=SHORT_NUMBER + "return short(value, 5)")


def caption(**options: Any) -> Any:
    styles = {"font": f"12px/16px {FONT}", "color": INK}
    return Div(
        disable_math=True, styles=styles, sizing_mode="stretch_width", **{"margin": (4, RIGHT, 0, LEFT)} | options
    )


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def caption_text(title: str, entries: Iterable[tuple[str, str, str]] = (), remark: str = "", hint: str = "") -> str:
    """A title, a legend whose entries are a colour, a name and a figure, a remark, and a hint at what to do."""
    chips = "".join(
        f'<span title="{escape(name)}" style="white-space:nowrap;margin-right:12px;display:inline-block">'
        f'<span style="display:inline-block;width:10px;height:10px;border-radius:2px;margin-right:4px;'
        f'background:{color}"></span>{escape(shortened(name, 36))} <span style="color:{MUTED}">{figure}</span></span>'
        for color, name, figure in entries
    )
    heading = f'<b style="margin-right:14px">{escape(title)}</b>' if title else ""
    return f'{heading}{chips}<span style="color:{MUTED}">{escape(remark)} <i>{escape(hint)}</i></span>'


def without_hints(text: str) -> str:
    return re.sub(r"<i>[^<]*</i>", "", text)


def packed_colors(colors: Sequence[str]) -> Array:
    """As pixels of an RGBA image."""
    return np.array([[*bytes.fromhex(color[1:]), 255] for color in colors], np.uint8).view(np.uint32)[:, 0]


class Rows:
    """Named rows down the side of a chart. Row i is at y = -i."""

    def __init__(self) -> None:
        self.labels: list[str] = []
        self.range = Range1d(-0.5, 0.5)
        self._source = ColumnDataSource({"label": []})

    def show(self, labels: list[str]) -> None:
        if labels != self.labels:
            self.labels, self._source.data = labels, {"label": labels}
            self.range.start = 0.5 - max(len(labels), 1)

    def label(self, plot: Any, ticks: int) -> None:
        plot.yaxis.ticker = AdaptiveTicker(min_interval=1, desired_num_ticks=ticks, mantissas=[1, 2, 4, 8], base=16)
        plot.yaxis.formatter = CustomJSTickFormatter(
            args={"rows": self._source, "most": _LONGEST_TICK},
            code="""const text = rows.data.label[Math.round(-tick)] ?? ""
                    return text.length > most ? text.slice(0, 7) + "…" + text.slice(8 - most) : text""",
        )
        plot.ygrid.visible = False

    def hover(self) -> Any:
        """Formats `$y` as the name of the row under the pointer."""
        return CustomJSHover(args={"rows": self._source}, code='return rows.data.label[Math.round(-value)] ?? ""')

    def between(self, low: float, high: float) -> slice:
        return slice(max(round(-high), 0), max(round(-low) + 1, 0))

    @staticmethod
    def image(x: float, width: float, rows: int) -> dict[str, list[Any]]:
        """The place of an image that is that many rows high."""
        return {"x": [x], "dw": [width], "y": [0.5 - rows], "dh": [rows]}


def row_groups(rows: int, height: int) -> int:
    """How many rows must share a line, for each line to get at least one pixel."""
    return max(-(-rows // height), 1)


def grouped(values: Array, size: int, merge: np.ufunc) -> Array:
    """Merge each `size` rows into one."""
    merged = values[::size].copy()
    for offset in range(1, size):
        rest = values[offset::size]
        merge(merged[: len(rest)], rest, out=merged[: len(rest)])
    return merged
