"""PowerAPI's PowerReport and HWPCReport, as JSON (a list, or one to a line) and as CSV."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.metrics import Kind
from hpcperf.model.settings import setting
from hpcperf.model.shapes import MISSING, Array
from hpcperf.readers.json_stream import JsonStream, open_json
from hpcperf.readers.part import Part
from hpcperf.readers.tables.cells import Cells, Coded, extract, matches
from hpcperf.readers.tables.groups import Key
from hpcperf.readers.telemetry.channels import SKIPPED, Channels, Reading, TrackIndex
from hpcperf.readers.telemetry.lines import LineFaults, csv_cells, csv_columns, header_runs, read_lines
from hpcperf.readers.telemetry.stamps import Stamps

_PLACE = ("sensor", "target", "scope", "socket", "cpu")
_ENABLED, _RUNNING = "time_enabled", "time_running"
_RAPL = "RAPL_ENERGY_"
#: The sensor passes on perf's RAPL counts unscaled.
_JOULES_PER_COUNT = 2.0**-32
_HEADER = r'^"?(timestamp|sensor|target)"?,'


def read(part: Part) -> None:
    with part.source.open_text() as text:
        is_json = text.read(1024).lstrip().startswith(("{", "["))
    faults = LineFaults(part, record="report" if is_json else "line")
    reports = _Reports(part, faults)
    (_read_json if is_json else _read_csv)(part, reports, faults)
    faults.report("PowerAPI's PowerReport or HWPCReport")


def _read_csv(part: Part, reports: "_Reports", faults: LineFaults) -> None:
    header = ""
    for block in read_lines(part.source, faults, ","):
        runs = list(header_runs(block, matches(block.texts, _HEADER), header))
        for header, rows in runs:
            if not rows.any():
                continue
            names = csv_cells(header)
            if not {"timestamp", "sensor", "target"} <= set(names):
                cause = "PowerAPI's CSV starts with a header that names timestamp, sensor and target."
                raise part.source.error(cause, f"line {block.numbers[rows][0]}")
            cells, numbers = csv_columns(block.where(rows), len(names), faults)
            columns = dict(zip(names, cells, strict=True))
            for key in ("scope", "socket") if "metadata" in columns else ():
                columns.setdefault(key, extract(columns["metadata"], rf"""\b{key}["']*: *["']*(?P<of>\w+)""")[1]["of"])
            times = reports.times(columns["timestamp"], numbers)
            place = [Coded.of(columns.get(key, pa.nulls(len(times), pa.string()))) for key in _PLACE]
            events = [name for name in names if name not in ("timestamp", "metadata", *_PLACE, _ENABLED, _RUNNING)]
            for name in ["power"] if "power" in names else events:
                named = Coded([name], np.zeros(len(times), np.int32))
                reports.add(times, [*place, named], faults.floats(columns[name], numbers))
            if {_ENABLED, _RUNNING} <= columns.keys():
                reports.note_multiplexed(pc.not_equal(columns[_ENABLED], columns[_RUNNING]).true_count)


def _unwrapped(fields: dict[str, Any]) -> Any:
    """mongoexport writes dates and long numbers as objects such as {"$date": ...}."""
    return next(iter(fields.values())) if len(fields) == 1 and next(iter(fields)).startswith("$") else fields


def _documents(stream: JsonStream) -> Iterator[Any]:
    while start := stream.peek():
        for _ in stream.elements() if start == "[" else [None]:
            yield stream.value()


def _read_json(part: Part, reports: "_Reports", faults: LineFaults) -> None:
    # Numbers stay text, so that stamps are exact.
    decoder = json.JSONDecoder(object_hook=_unwrapped, parse_float=str, parse_int=str, parse_constant=str)
    with open_json(part.source, decoder) as stream:
        rows = _rows(stream, reports, faults)
        while batch := list(islice(rows, max(setting("batch-rows") // 16, 1))):
            numbers, *cells = zip(*batch, strict=True)
            stamps, *place, values = (pa.array(column, pa.string()) for column in cells)
            times = reports.times(stamps, np.array(numbers))
            reports.add(times, list(map(Coded.of, place)), faults.floats(values, np.array(numbers)))


def _rows(stream: JsonStream, reports: "_Reports", faults: LineFaults) -> Iterator[tuple[Any, ...]]:
    """For each value: the number of its report, the stamp, `_PLACE`, its name and itself."""
    multiplexed = 0
    for number, report in enumerate(_documents(stream), 1):
        try:
            common = report["timestamp"], report["sensor"], report["target"]
            if "power" in report:
                about = report | (report.get("metadata") or {})
                rows = [(*common, about.get("scope"), about.get("socket"), "", "power", report["power"])]
            else:
                rows = []
                for socket, cpus in (pair for group in report["groups"].values() for pair in group.items()):
                    for cpu, events in cpus.items():
                        multiplexed += events.pop(_ENABLED, None) != events.pop(_RUNNING, None)
                        rows += [(*common, "", socket, cpu, name, value) for name, value in events.items()]
        except (KeyError, TypeError, AttributeError):
            faults.drop(np.array([number]), "it lacks a timestamp, a sensor, a target, or power or groups")
            continue
        for row in rows:
            yield number, *("" if cell is None else str(cell) for cell in row)
    reports.note_multiplexed(multiplexed)


class _Reports:
    def __init__(self, part: Part, faults: LineFaults) -> None:
        self._part, self._faults = part, faults
        self._channels, self._stamps = Channels(part, "powerapi"), Stamps(part, rows_share_stamps=True)
        self._index = TrackIndex(self._track)
        #: For each RAPL domain of a socket, the one target and CPU whose readings of it are kept.
        self._rapl_readers: dict[Key, Key] = {}
        self._last_number = 0

    def times(self, stamps: Cells, numbers: Array) -> Array:
        times = self._stamps.read(stamps)
        is_new = np.diff(numbers, prepend=self._last_number) > 0  # one report gives many rows
        self._last_number = int(numbers.max(initial=self._last_number))
        self._faults.drop(numbers[is_new & (times == MISSING)], "its timestamp is not a time")
        self._faults.good += int(np.sum(is_new & (times != MISSING)))
        return times

    def add(self, times: Array, place: list[Coded], values: Array) -> None:
        """`place` ends with the names of the values."""
        scales = np.array([_JOULES_PER_COUNT if name.startswith(_RAPL) else 1 for name in place[-1].texts])
        timed = times != MISSING
        tracks = self._index.of([column.take(timed) for column in place], int(timed.sum()))
        self._channels.add(tracks, times[timed], (values * scales[place[-1].codes])[timed])

    def note_multiplexed(self, count: int) -> None:
        self._part.note("assumed", "Events that were counted for only part of their interval were not scaled up", count)

    def _track(self, key: Key) -> int:
        sensor, target, scope, socket, cpu, name = key
        if name == "power":
            labels = {"target": target, "scope": scope, "socket": socket}
            return self._channels.track(Reading(name, "W", Kind.MEAN), sensor, labels)
        if not name.startswith(_RAPL):
            labels = {"target": target, "socket": socket, "hwthread": cpu}
            return self._channels.track(Reading(name, "count", Kind.DELTA), sensor, labels)
        # Every CPU of a socket reads the same RAPL register, and every socket the same platform's.
        socket = "" if name.endswith("PSYS") else socket
        if self._rapl_readers.setdefault((sensor, socket, name), (target, cpu)) != (target, cpu):
            self._part.note("skipped", "Further CPUs' readings of one socket's RAPL counters were left out")
            return SKIPPED
        return self._channels.track(Reading(name, "J", Kind.DELTA), sensor, {"socket": socket})
