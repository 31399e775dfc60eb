"""A run as trace-event JSON, for Perfetto: a process for each rank and device, and a counter track for each series."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

import msgspec
import numpy as np
from msgspec import structs

from hpcperf.exporting.calls import Calls
from hpcperf.exporting.gauges import Gauge
from hpcperf.exporting.trace_rows import has_rows, row_events
from hpcperf.kernels.stacks import ENTER
from hpcperf.model.shapes import MISSING, Array, Location
from hpcperf.model.times import Clock
from hpcperf.readers.exported import DERIVED, TRACKS, Track, category_for
from hpcperf.readers.exported_rows import ROWS
from hpcperf.store.runs import Run

#: Above any id of Linux, since a thread whose id is its process's counts as the main one.
_FIRST_PID = 10_000_000


def write_trace_events(file: TextIO, run: Run, gauges: Iterable[Gauge], notes: list[str]) -> int:
    """Gives the number of events. Times count from the run's start, so that a double holds them to the nanosecond."""
    writer = _Writer(run, Calls(run, notes, must_nest=False))
    header: dict[str, Any] = {"displayTimeUnit": "ns", "otherData": _metadata(run)}
    if run.clock == Clock.UTC:
        header["baseTimeNanoseconds"] = run.start
    if has_rows(run):
        header[ROWS] = {"version": 1}
    file.write(f'{json.dumps(header)[:-1]}, "traceEvents": [')
    count = 0
    for count, event in enumerate(writer.events(gauges), 1):
        file.write(f",\n{event}" if count > 1 else f"\n{event}")
    file.write(f'\n], "{TRACKS}": {msgspec.json.encode(writer.tracks).decode()}}}\n')
    return count


def _metadata(run: Run) -> dict[str, str]:
    """Less what a reader would take for the rank, the node or the origin of every event."""
    misread = ("rank", "host_name", "hostname", "host", "node", "baseTimeNanoseconds", "beginningOfTime")
    return {key: value for key, value in run.metadata.items() if key not in misread}


class _Writer:
    def __init__(self, run: Run, calls: Calls) -> None:
        self._run, self._calls = run, calls
        self._pids: dict[tuple[int | None, str, str], int] = {}
        self._first_pid_on: dict[str, int] = {}
        self.tracks: list[Track] = []
        self._titles: set[tuple[int, str]] = set()
        self._regions: list[str] = []
        self._threads: dict[int, str] = {}

    def _stamp(self, time: int) -> str:
        microseconds, rest = divmod(abs(time - self._run.start), 1000)
        return f"{'-' if time < self._run.start else ''}{microseconds}.{rest:03d}"

    def events(self, gauges: Iterable[Gauge]) -> Iterator[str]:
        for location, place in enumerate(self._run.locations):
            if location in self._run.state_blocks:
                yield from self._process(place)
                yield from self._thread(location, place)
        for gauge in gauges:
            yield from self._counters(gauge)
        if has_rows(self._run):
            yield from row_events(self._run, self._stamp, self._threads)

    def _process(self, place: Location) -> Iterator[str]:
        key = place.rank, place.kind, place.device
        if key not in self._pids:
            pid = self._pids[key] = _FIRST_PID + len(self._pids)
            self._first_pid_on.setdefault(place.node, pid)
            rank = f"rank {place.rank or 0}" + (f" on {place.node}" if place.node else "")
            name = rank if place.kind == "thread" else f"GPU {place.device} ({rank})"
            for subject, text in (("process_name", name), ("HH", place.node)):
                if text:
                    yield json.dumps({"ph": "M", "name": subject, "pid": pid, "tid": 0, "args": {"name": text}})

    def _thread(self, location: int, place: Location) -> Iterator[str]:
        is_number = place.thread.isascii() and place.thread.isdigit() and str(int(place.thread)) == place.thread
        tid = place.thread if is_number else json.dumps(place.thread)
        where = self._threads[location] = f'"pid":{self._pids[place.rank, place.kind, place.device]},"tid":{tid}'
        events = self._calls.of(location)
        for new in self._calls.chains[len(self._regions) :]:
            category = f',"cat":{json.dumps(text)}' if (text := category_for(new)) else ""
            self._regions.append(f'"name":{json.dumps(new[-1].value)}{category}')
        keys = [json.dumps(_with_unit(metric.name, metric.unit)) for metric in self._calls.counters.values()]
        for index, (time, operation, chain, iteration) in enumerate(events):
            arguments = ""
            if operation == ENTER and (keys or iteration != MISSING):
                members = [f"{key}:{_number(gains[index])}" for key, gains in zip(keys, events.own_gains, strict=True)]
                members += [] if iteration == MISSING else [f'"iteration":{iteration}']
                arguments = f',"args":{{{",".join(members)}}}'
            phase = "B" if operation == ENTER else "E"
            yield f'{{"ph":"{phase}",{self._regions[chain]},"ts":{self._stamp(time)},{where}{arguments}}}'

    def _counters(self, gauge: Gauge) -> Iterator[str]:
        """A track goes with its rank, or else with the first rank of its node."""
        series, pid = gauge.series, self._first_pid_on.get(gauge.series.node, _FIRST_PID)
        place = None if series.location is None else self._run.locations[series.location]
        title = gauge.title if series.node in self._first_pid_on else f"{gauge.title} {series.node}".strip()
        if place:
            pid = self._pids.get((place.rank, place.kind, place.device), pid)
            place = structs.replace(place, thread=place.thread if series.metric.scope == "thread" else "", process="")
            title = f"{title} thread={place.thread}" if place.thread else title
        while (pid, title) in self._titles:
            title += "'"
        self._titles.add((pid, title))
        name = _with_unit(title, gauge.metric.unit)
        self.tracks.append(Track(pid, name, gauge.metric, series.node, series.labels, place, series.periodic))
        yield from self._track(pid, name, "value", *gauge.readings())
        if power := gauge.power():
            yield from self._track(pid, f"power of {title} [W]", DERIVED, *power)

    def _track(self, pid: int, name: str, key: str, times: Array, values: Array) -> Iterator[str]:
        start = f'{{"ph":"C","name":{json.dumps(name)},"pid":{pid},"tid":0,"ts":'
        for time, value in zip(times.tolist(), values.astype(np.float64).tolist(), strict=True):
            yield f'{start}{self._stamp(time)},"args":{{"{key}":{_number(value)}}}}}'


def _with_unit(name: str, unit: str) -> str:
    return name if unit in ("", "count") else f"{name} [{unit}]"


def _number(value: float) -> str:
    return repr(value).removesuffix(".0") if math.isfinite(value) else "null"
