"""A window on a store: a stretch of time, some ranks or nodes, and a width in pixels. And a run's timeline in one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from hpcperf.model.errors import HpcperfError
from hpcperf.model.moments import GivenMoment, TimeBase
from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import SECOND, Clock
from hpcperf.store.runs import Run
from hpcperf.zoom.levels import Cells, Zoom
from hpcperf.zoom.states import WHOLE, Shares

MOST_PIXELS = 20_000


@dataclass(frozen=True)
class Window:
    time: Sequence[GivenMoment] | None = None
    ranks: Sequence[int] = ()
    nodes: Sequence[str] = ()
    width: int = 1

    def __post_init__(self) -> None:
        if not 1 <= self.width <= MOST_PIXELS:
            raise HpcperfError(f"The width is {self.width}, and must be from 1 to {MOST_PIXELS:,}.")
        time = self.time
        if time is not None and (isinstance(time, str) or len(time) != 2 or any(end is None for end in time)):
            raise HpcperfError("Give the time as a start and an end, such as (2.5, 4) in seconds, or two stamps.")

    def span(self, base: TimeBase, start: int, end: int) -> tuple[int, int]:
        """In nanoseconds; from `start` to `end` if the window gives no time."""
        if self.time is None:
            return start, max(end, start + 1)
        start, end = map(base.nanoseconds, self.time)
        if end <= start:
            raise HpcperfError(f"The time range ends at {self.time[1]}, which is not after its start.")
        return start, end

    def locations(self, run: Run) -> Array:
        chosen = np.ones(len(run.locations), bool)
        if len(self.ranks):
            chosen &= np.isin(run.location_values["rank"], self.ranks)
        if len(self.nodes):
            wanted = {self.nodes} if isinstance(self.nodes, str) else set(self.nodes)
            chosen &= np.array([node in wanted for node in run.location_values["node"]], bool)
        return np.flatnonzero(chosen)


def time_base(run: Run) -> TimeBase:
    return TimeBase(run.start, run.clock == Clock.UTC)


def location_labels(run: Run) -> Array:
    ranks = run.location_values["rank"]
    is_main = np.append(True, ranks[1:] != ranks[:-1])
    labels = []
    for place, main in zip(run.locations, is_main.tolist(), strict=True):
        own = place.thread if place.kind == "stream" else "" if main else f"thread {place.thread}"
        labels.append(" · ".join(filter(None, ["all ranks" if place.rank is None else f"rank {place.rank}", own])))
    return np.array(labels, object)


def time_of(cells: Cells, base: TimeBase) -> tuple[str, Array, dict[str, Any]]:
    """The `time` coordinate: the start of each bin."""
    starts = cells.start + np.arange(cells.values.shape[-1]) * cells.step
    return "time", base.column(starts), {"step": cells.step / SECOND} | ({} if base.on_wall_clock else {"units": "s"})


def timeline(zoom: Zoom, run: Run, key: str, window: Window) -> xr.DataArray:
    assert isinstance(zoom.subject, Shares)
    base, locations = time_base(run), window.locations(run)
    cells = zoom.cells(locations, *window.span(base, run.start, run.end), window.width)
    ranks = run.location_values["rank"][locations]
    coordinates = {
        "location": locations,
        "label": ("location", location_labels(run)[locations]),
        "rank": ("location", np.where(ranks == MISSING, -1, ranks)),
        "node": ("location", run.location_values["node"][locations]),
        "value": np.array(zoom.subject.values, object),
        "time": time_of(cells, base),
    }
    shares = cells.values * np.float32(1 / WHOLE)
    return xr.DataArray(shares, coordinates, ["location", "value", "time"], "share", {"run": run.name, "key": key})
