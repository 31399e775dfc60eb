"""The lanes under the machine: the power of the nodes, the plant and the building, and the PUE."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import hpcperf
from hpcperf.api.outline import MetricOutline
from hpcperf.model.errors import HpcperfError
from hpcperf.model.times import SECOND, format_duration, parse_duration
from hpcperf.views.charts.lane import Lines, lines_of, meters_of, sum_present
from hpcperf.views.selection import quoted_name

_MOST_PUE_BINS = 3000
_PUE_STEPS = [parse_duration(step) for step in ("1s", "10s", "1min", "5min", "15min", "1h", "6h", "12h")]


def total_power(envelope: xr.Dataset) -> Lines:
    total, count = sum_present(envelope["mean"].values)
    nodes, measured = envelope.sizes["series"], count[count > 0]
    remark = meters_of(envelope) + (f" The sum of {nodes:,}, and of their extremes" if nodes > 1 else "")
    if len(measured) and measured.min() < nodes:
        remark += f"; at times only {measured.min():,} have readings"
    time, (low, high) = envelope["time"], (sum_present(envelope[name].values)[0][None] for name in ("min", "max"))
    return Lines("IT power", "W", ["IT power"], time.values, time.attrs["step"], total[None], low, high, remark)


def plant_lanes(store: hpcperf.Store, metrics: list[MetricOutline], window: dict[str, Any]) -> dict[str, Lines]:
    meters = [metric for role in ("facility", "cooling") for metric in metrics if metric.role == role][:2]
    return {meter.name: lines_of(store.envelope(meter.name, **window)) for meter in meters}


def pue_lines(store: hpcperf.Store, metrics: list[MetricOutline]) -> Lines | None:
    """Over all the time, at once: it needs every node's meter, which is too much to read again at each zoom."""
    plant = [m for m in metrics if m.role in ("facility", "cooling") and isinstance(m.start, pd.Timestamp)]
    if not plant:
        return None
    length = (max(meter.end for meter in plant) - min(meter.start for meter in plant)).value
    least = max(length / _MOST_PUE_BINS, 0.95 * max(meter.step for meter in plant) * SECOND)
    step = next((step for step in _PUE_STEPS if step >= least), int(least // _PUE_STEPS[-1] + 1) * _PUE_STEPS[-1] + 1)
    try:
        answer = store.ask(f"SELECT mean({quoted_name('pue')}) AS pue GROUP BY time({step}ns)").to_pandas()
    except HpcperfError:  # as when nothing measures the IT load
        return None
    if answer.empty:
        return None
    known = answer.set_index(answer["time"].dt.tz_localize(None))["pue"].astype(float)
    times = pd.date_range(known.index[0], known.index[-1], freq=pd.Timedelta(step), unit="ns")
    line = known.reindex(times).to_numpy(np.float32)[None]
    remark = f"facility energy over IT energy, in steps of {format_duration(step)}"
    return Lines("PUE", "ratio", ["PUE"], times.to_numpy(), step / SECOND, line, line, line, remark)
