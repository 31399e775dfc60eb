"""A metric against time: lines for the means, inside a band from the least to the greatest reading."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from bokeh.layouts import column
from bokeh.models import ColumnDataSource, HoverTool, Range1d

from hpcperf.model.shapes import Array
from hpcperf.views.charts.parts import caption, caption_text, fill, label_axis, number_hover, number_ticks, shortened
from hpcperf.views.charts.time_axis import TimeAxis

#: Darker than the phases' colours, so that a line is not taken for a phase. From Paul Tol's schemes.
_COLORS = ("#28456e", "#bb5566", "#117733", "#997700", "#aa4499", "#3a9bbf", "#664422", "#777777")


class Lines(NamedTuple):
    """By line and bin."""

    title: str
    unit: str
    labels: list[str]
    times: Array
    step: float
    mean: Array
    low: Array
    high: Array
    remark: str = ""


def title_of(envelope: xr.Dataset) -> str:
    return f"rate of {envelope.attrs['metric']}" if envelope.attrs["is_rate"] else str(envelope.attrs["metric"])


def meters_of(envelope: xr.Dataset) -> str:
    return shortened(" ".join(note for note in envelope.attrs["notes"] if note.startswith("Meter")), 90)


def lines_of(envelope: xr.Dataset) -> Lines:
    """Series that are too many to tell apart become their mean, inside the band of them all."""
    mean, low, high = (envelope[name].values for name in ("mean", "min", "max"))
    labels, remark = distinctive(envelope["label"].values.tolist()), meters_of(envelope)
    if len(labels) > len(_COLORS):
        remark += " The band spans their least and greatest readings."
        total, count = sum_present(mean)
        labels, mean = [f"mean of {len(labels):,} series"], (total / np.maximum(count, 1))[None]
        low, high = np.fmin.reduce(low)[None], np.fmax.reduce(high)[None]
    time, title = envelope["time"], title_of(envelope)
    return Lines(title, envelope.attrs["units"], labels, time.values, time.attrs["step"], mean, low, high, remark)


def sum_present(values: Array) -> tuple[Array, Array]:
    """The sum over rows, which is NaN where none has a value, and how many have one."""
    present = ~np.isnan(values)
    count = present.sum(axis=0)
    return np.where(count, values.sum(axis=0, where=present, dtype=float), np.nan), count


def distinctive(labels: list[str]) -> list[str]:
    """Drop the names of PAPI's components, and a long beginning that all share."""
    if len(set(bare := [label.rpartition(":::")[2] for label in labels])) == len(labels):
        labels = bare
    first, last = min(labels, default=""), max(labels, default="")
    shared = first[: next((at for at, pair in enumerate(zip(first, last, strict=False)) if pair[0] != pair[1]), 0)]
    cut = max(shared.rfind(":"), shared.rfind("/")) + 1
    return [label[cut:] for label in labels]


class LaneChart:
    def __init__(self, axis: TimeAxis, height: int) -> None:
        self._axis, self._labels = axis, list[str]()
        self._lines = ColumnDataSource({"xs": [], "ys": [], "color": []})
        self._bands = ColumnDataSource({"xs": [], "ys": [], "color": []})
        self._bins = ColumnDataSource({"x0": [], "x1": []})
        self.caption, self.plot = caption(), axis.chart(height, y_range=Range1d(0, 1), name="lane")
        self.plot.yaxis.formatter = number_ticks()
        self.plot.yaxis.ticker.desired_num_ticks = 3
        self.plot.patches("xs", "ys", color="color", fill_alpha=0.2, line_alpha=0.3, line_width=0.7, source=self._bands)
        self.plot.multi_line("xs", "ys", color="color", line_width=1.3, line_join="round", source=self._lines)
        strips = self.plot.vstrip("x0", "x1", alpha=0, source=self._bins)
        self._hover = HoverTool(renderers=[strips], tooltips=[], point_policy="follow_mouse", limit=1)
        self._formats = axis.hover(), number_hover()
        self.plot.add_tools(self._hover)
        self.layout = column(self.caption, self.plot, sizing_mode="stretch_width")

    def draw(self, lines: Lines) -> None:
        starts, width = self._axis.x(lines.times), self._axis.length(lines.step)
        colors, middles = list(_COLORS[: len(lines.labels)]), starts + width / 2
        # A line reaches the ends of its first and last bin, and so shows even if there is only one.
        xs = np.concatenate([starts[:1], middles, starts[-1:] + width])
        ys = np.pad(lines.mean, [(0, 0), (1, 1)], "edge").astype(np.float32)
        self._lines.data = {"xs": [xs] * len(colors), "ys": list(ys), "color": colors}
        bands = [_outline(starts, width, low, high) for low, high in zip(lines.low, lines.high, strict=True)]
        self._bands.data = {"xs": [x for x, _ in bands], "ys": [y for _, y in bands], "color": colors}
        low, high = (
            merge.reduce(values, initial=np.nan) for merge, values in ((np.fmin, lines.low), (np.fmax, lines.high))
        )
        values = {f"mean{index}": mean for index, mean in enumerate(lines.mean)} | {"low": low, "high": high}
        self._bins.data = {"x0": starts, "x1": starts + width} | values
        self._describe(lines, list(values))
        least, greatest = np.fmin.reduce(low, initial=np.nan), np.fmax.reduce(high, initial=np.nan)
        remark = "no readings in this range" if np.isnan(least) else lines.remark
        legend = [(color, label, "") for color, label in zip(colors, lines.labels, strict=True) if label != lines.title]
        self.caption.text = caption_text(lines.title, legend, remark)
        if not np.isnan(least):
            margin = 0.08 * (greatest - least) or 0.05 * abs(greatest) or 1
            margin = max(margin, 0.01 * abs(greatest))  # or noise would look like a signal
            self.plot.y_range.update(start=float(least - margin), end=float(greatest + margin))

    def refuse(self, title: str, reason: str) -> None:
        for source in (self._lines, self._bands, self._bins):
            fill(source, {})
        self.caption.text = caption_text(title, remark=reason)

    def _describe(self, lines: Lines, columns: list[str]) -> None:
        label_axis(self.plot.yaxis[0], {"degC": "°C", "": "value"}.get(lines.unit, lines.unit))
        unit = f" [{lines.unit}]" if lines.unit else ""
        labels = [f"{label}{unit}" for label in (*lines.labels, "least", "greatest")]
        if labels != self._labels:
            self._labels = labels
            self._hover.update(
                tooltips=[
                    ("time", "$x{t}"),
                    *((label, f"@{name}{{n}}") for label, name in zip(labels, columns, strict=True)),
                ],
                formatters={"$x": self._formats[0]} | {f"@{name}": self._formats[1] for name in columns},
            )


def _outline(starts: Array, width: float, low: Array, high: Array) -> tuple[Array, Array]:
    """Polygons around a band, parted by NaN where it has gaps."""
    edges = np.flatnonzero(np.diff(np.r_[0, ~np.isnan(low), 0])).reshape(-1, 2)
    xs: list[Array] = [np.empty(0)]
    ys: list[Array] = [np.empty(0)]
    gap = np.array([np.nan])
    for first, stop in edges.tolist():
        middles = starts[first:stop] + width / 2
        xs += [middles[:1] - width / 2, middles, middles[-1:] + width / 2, middles[::-1], gap]
        ys += [high[first : first + 1], high[first:stop], high[stop - 1 : stop], low[first:stop][::-1], gap]
    return np.concatenate(xs), np.concatenate(ys).astype(np.float32)
