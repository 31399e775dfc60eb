"""What the samples view can plot: a run's rows, the series, or the jobs, as lazy columns."""

from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

import hpcperf
from hpcperf.api.outline import MetricOutline, outline_of
from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.shapes import MISSING
from hpcperf.model.times import SECOND, format_duration
from hpcperf.views.charts.time_axis import TimeAxis, TimeRange
from hpcperf.views.style import titled

_MOST_SERIES_POINTS = 50_000_000
#: Columns that are numbers but measure nothing.
_IDENTIFIERS = {"location", "context", "kind", "communicator", "request", "pending", "tag", "exit_code", "attempt"}
_ORDINALS = ("time", "iteration", "rank")


class Columns(NamedTuple):
    """Lazy arrays of floats. `time` is in the units of the view's time axis."""

    values: dict[str, Any]
    titles: dict[str, str]
    track: Any
    remark: str = ""


def require(names: tuple[str, str], choices: list[str]) -> None:
    for name in names:
        if name not in choices:
            raise HpcperfError(f"There is no measure {name!r} here. {nearest(name, choices)}")


def measures_of(dataset: xr.Dataset) -> list[str]:
    """The measured columns first, and then those that only place a row."""
    names = [str(name) for name, column in dataset.items() if column.dtype.kind in "if" or name == "time"]
    return sorted((name for name in names if name not in _IDENTIFIERS), key=lambda name: name in _ORDINALS)


def _floats(column: xr.DataArray) -> tuple[Any, str]:
    values, unit = column.data, column.attrs.get("units", "")
    if values.dtype.kind == "i":
        values = da.where(values == MISSING, np.nan, values)
    return (values / SECOND, "s") if unit == "ns" else (values, unit)


def row_columns(
    dataset: xr.Dataset, names: tuple[str, str], axis: TimeAxis, time: TimeRange | None, ranks: list[int]
) -> Columns:
    """Of a run's samples, states or messages."""
    stamps = dataset["time"].data
    if axis.on_wall_clock:
        moments = stamps.map_blocks(axis.x, dtype=float)
    else:
        moments = (stamps - dataset.attrs["start"]) / SECOND
    values, titles = {"time": moments}, {"time": axis.title}
    for name in set(names) - {"time"}:
        values[name], unit = _floats(dataset[name])
        titles[name] = titled("length of call" if name == "call" else name, unit)
    is_kept = da.isin(dataset["rank"].data, ranks) if ranks else True
    if time:
        is_kept = is_kept & (moments >= axis.position(time[0])) & (moments < axis.position(time[1]))
    if is_kept is not True:
        values[names[1]] = da.where(is_kept, values[names[1]], np.nan)
    return Columns(values, titles, dataset["location"].data)


def series_columns(
    store: hpcperf.Store, run: str | None, metrics: dict[str, MetricOutline], names: tuple[str, str], axis: TimeAxis,
    time: TimeRange | None, nodes: list[str], as_lines: bool,
) -> Columns:  # fmt: skip
    """Two metrics meet on the grid of the slower one, node by node. One of no node goes with every node."""
    used = [metrics[name] for name in dict.fromkeys(names) if name != "time"]
    if not used:
        raise HpcperfError("Choose a metric for one of the axes.")
    start, end = time or (min(metric.start for metric in used), max(metric.end for metric in used))
    seconds = (end - start).total_seconds() if isinstance(start, pd.Timestamp) else end - start
    step = max(round(max(metric.step for metric in used) * SECOND), 1)
    while seconds * SECOND / step * max(len(nodes or outline_of(store).racks), 1) > _MOST_SERIES_POINTS:
        step *= 2
    arrays = [store.series(metric.name, step=f"{step}ns", run=run) for metric in used]
    remark = f"each is a node's {arrays[0].attrs['aggregate']} over {format_duration(step)}"
    if "time" in names and arrays[0].attrs["aggregate"] == "mean":
        arrays = [_extremes(store, run, used[0].name, step, as_lines)]
        remark = f"a node's least and greatest reading in each {format_duration(step)}"
    if any(array["node"].values.tolist() != ["(none)"] for array in arrays):
        arrays = [a.squeeze("node", drop=True) if a["node"].values.tolist() == ["(none)"] else a for a in arrays]
    arrays = list(xr.broadcast(*xr.align(*arrays))) if len(arrays) > 1 else arrays

    moments = axis.x(arrays[0]["time"].values) + axis.length(step / SECOND) / 2
    first, stop = np.searchsorted(moments, [axis.position(start), axis.position(end)]) if time else (0, len(moments))
    rows = np.isin(arrays[0]["node"].values, [*nodes, "(none)"]) if nodes else slice(None)
    arrays = [array.transpose("node", "time").isel(node=rows, time=slice(first, stop)) for array in arrays]
    if not arrays[0].size:
        raise HpcperfError(f"{' and '.join(metric.name for metric in used)} have no node and time in common here.")
    chunks = arrays[0].data.chunks
    values = {metric.name: array.data.rechunk(chunks) for metric, array in zip(used, arrays, strict=True)}
    titles = {
        metric.name: titled(metric.name, array.attrs["units"]) for metric, array in zip(used, arrays, strict=True)
    }
    values["time"] = da.from_array(moments[None, first:stop], chunks=(1, chunks[1]))
    track = da.arange(arrays[0].sizes["node"], chunks=(chunks[0],), dtype=np.int32)[:, None]
    return Columns(values, titles | {"time": axis.title}, track, remark)


def _extremes(store: hpcperf.Store, run: str | None, metric: str, step: int, as_lines: bool) -> xr.DataArray:
    """Each bin twice, with its least and its greatest reading. A mean would flatten a spike."""
    least, greatest = (store.series(metric, step=f"{step}ns", run=run, aggregate=which) for which in ("min", "max"))
    first = least.data if as_lines else da.where(least.data == greatest.data, np.nan, least.data)
    pairs = da.stack([first, greatest.data], axis=-1).rechunk({2: -1}).reshape(least.sizes["node"], -1)
    coordinates = {"node": least["node"].values, "time": np.repeat(least["time"].values, 2)}
    return xr.DataArray(pairs, coordinates, ["node", "time"], attrs=least.attrs)


def job_columns(dataset: xr.Dataset, names: tuple[str, str], time: TimeRange | None, jobs: list[str] | None) -> Columns:
    values = {name: _floats(dataset[name])[0] for name in names}
    titles = {name: titled(name, dataset[name].attrs.get("units", "")) for name in names}
    if time and isinstance(time[0], pd.Timestamp) and "start" in dataset and "end" in dataset:
        start, end = (np.datetime64(moment.value, "ns") for moment in time)
        is_outside = (dataset["end"].data <= start) | ~(dataset["start"].data < end)
        values[names[1]] = da.where(is_outside, np.nan, values[names[1]])
    if jobs is not None:
        values[names[1]] = da.where(pd.Index(dataset["job"].values).isin(jobs), values[names[1]], np.nan)
    return Columns(values, titles, da.zeros_like(values[names[0]], dtype=np.int32), "each is a job")
