"""A run as an OTF2 archive, for Vampir: its regions, messages and counters, and its nodes' series as metrics."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import _otf2
from msgspec import structs

from hpcperf.exporting.calls import Calls
from hpcperf.exporting.gauges import Gauge
from hpcperf.exporting.otf2_definitions import UNDEFINED, Definitions
from hpcperf.exporting.otf2_messages import Messages
from hpcperf.kernels.stacks import ENTER, LEAVE
from hpcperf.model.activity import INACTIVE
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.metrics import Kind, Metric
from hpcperf.model.shapes import MISSING, Array, Location
from hpcperf.model.times import SECOND, Clock
from hpcperf.store.runs import Run

_MOST_ABSENT_RANKS = 100_000
_NO_DATE = 2**64 - 1


def write_archive(anchor: Path, run: Run, gauges: Iterable[Gauge], notes: list[str]) -> int:
    """Gives the number of events. A tick is a nanosecond, from the run's start."""
    calls = Calls(run, notes, must_nest=True)
    sizes = 1 << 20, 4 << 20
    try:
        archive = _otf2.Archive_Open(
            str(anchor.parent), anchor.stem, _otf2.FILEMODE_WRITE, *sizes, _otf2.SUBSTRATE_POSIX, _otf2.COMPRESSION_NONE
        )
        try:
            flush = _otf2.FlushCallbacks(pre_flush=lambda *arguments: _otf2.FLUSH, post_flush=None)
            _otf2.Archive_SetFlushCallbacks(archive, flush, None)
            _otf2.Archive_SetSerialCollectiveCallbacks(archive)
            _otf2.Archive_SetCreator(archive, "hpcperf")
            return _Archive(archive, run, calls).write(gauges, notes)
        finally:
            _otf2.Archive_Close(archive)
    except _otf2.Error as problem:
        raise HpcperfError(f"The OTF2 library could not write the archive: {problem}. Is the disk full?") from None


class _Archive:
    def __init__(self, archive: Any, run: Run, calls: Calls) -> None:
        self._archive, self._run, self._calls = archive, run, calls
        self._definitions, self._messages = Definitions(), Messages(run)
        self._regions: list[int] = []
        self._iteration = self._definitions.add(
            "Parameter", self._definitions.text("iteration"), _otf2.PARAMETER_TYPE_INT64
        )
        self._processes: list[int] = []
        self._locations = self._events = 0

    def write(self, gauges: Iterable[Gauge], notes: list[str]) -> int:
        run, definitions = self._run, self._definitions
        _otf2.Archive_OpenEvtFiles(self._archive)
        _otf2.Archive_OpenDefFiles(self._archive)
        main_threads = self._write_ranks()
        for gauge in gauges:
            self._write_gauge(gauge, gauge.title, gauge.metric, *gauge.readings())
            if power := gauge.power():
                metric = structs.replace(gauge.metric, unit="W", kind=Kind.HELD)
                self._write_gauge(gauge, f"power {gauge.title}", metric, *power)
        _otf2.Archive_CloseEvtFiles(self._archive)
        _otf2.Archive_CloseDefFiles(self._archive)
        definitions.add(
            "Group", 0, _otf2.GROUP_TYPE_COMM_LOCATIONS, _otf2.PARADIGM_MPI, _otf2.GROUP_FLAG_NONE, main_threads
        )
        self._messages.define(definitions)
        writer = _otf2.Archive_GetGlobalDefWriter(self._archive)
        date = run.start if run.clock == Clock.UTC else _NO_DATE
        _otf2.GlobalDefWriter_WriteClockProperties(writer, SECOND, 0, run.end - run.start, date)
        definitions.write(writer)
        if self._messages.left_out:
            notes.append(f"{self._messages.left_out:,} messages with no known peer or operation were left out.")
        if lost := sorted({frame.attribute for chain in self._calls.chains for frame in chain[:-1]}):
            notes.append(f"Keys that are not regions were not exported: {listing(lost)}. Trace-event JSON keeps them.")
        if any(chain[-1].activity == INACTIVE and "IDLE" not in chain[-1].value for chain in self._calls.chains):
            notes.append("OTF2 cannot mark a stream's annotations and waits as idle, so they look like work.")
        return self._events

    def _write_ranks(self) -> list[int]:
        """A rank is a position in MPI's list of locations, so those that the run lacks get an empty one."""
        definitions, by_rank = self._definitions, dict[int, list[int]]()
        for location in sorted(self._run.state_blocks):
            by_rank.setdefault(self._run.locations[location].rank or 0, []).append(location)
        ranks = max(*by_rank, self._messages.last_rank) + 1
        if ranks - len(by_rank) > _MOST_ABSENT_RANKS:
            raise HpcperfError(f"OTF2 lists every rank up to the last, {ranks - 1:,}. Export trace-event JSON instead.")
        main_threads = []
        for rank in range(ranks):
            places = {location: self._run.locations[location] for location in by_rank.get(rank, [])}
            first = next(iter(places.values()), Location(kind="stream"))
            name, kind = definitions.text(f"MPI Rank {rank}"), _otf2.LOCATION_GROUP_TYPE_PROCESS
            process = definitions.add("LocationGroup", name, kind, definitions.node(first.node), UNDEFINED)
            self._processes.append(process)
            main_threads.append(self._locations)
            if first.kind != "thread":
                with self._location("thread 0", _otf2.LOCATION_TYPE_CPU_THREAD, process):
                    pass
            self._write_rank(process, places)
        return main_threads

    def _write_rank(self, process: int, places: dict[int, Location]) -> None:
        definitions, devices = self._definitions, dict[str, int]()
        for location, place in places.items():
            name, kind, group = f"thread {place.thread}", _otf2.LOCATION_TYPE_CPU_THREAD, process
            if place.kind == "stream":
                if place.device not in devices:
                    title, node = definitions.text(f"GPU {place.device}"), definitions.node(place.node, place.device)
                    devices[place.device] = definitions.add(
                        "LocationGroup", title, _otf2.LOCATION_GROUP_TYPE_ACCELERATOR, node, process
                    )
                name, kind, group = place.thread, _otf2.LOCATION_TYPE_ACCELERATOR_STREAM, devices[place.device]
            with self._location(name, kind, group) as writer:
                self._write_calls(writer, location)

    @contextmanager
    def _location(self, name: str, kind: Any, group: int) -> Iterator[Any]:
        writer = _otf2.Archive_GetEvtWriter(self._archive, self._locations)
        yield writer
        events = _otf2.EvtWriter_GetNumberOfEvents(writer)
        _otf2.Archive_CloseEvtWriter(self._archive, writer)
        _otf2.Archive_CloseDefWriter(self._archive, _otf2.Archive_GetDefWriter(self._archive, self._locations))
        self._definitions.add("Location", self._definitions.text(name), kind, events, group)
        self._locations, self._events = self._locations + 1, self._events + events

    @cached_property
    def _counter_class(self) -> int:
        members = [
            self._definitions.member(metric.name, metric, Kind.COUNTER) for metric in self._calls.counters.values()
        ]
        return self._definitions.add("MetricClass", members, _otf2.METRIC_SYNCHRONOUS_STRICT, _otf2.RECORDER_KIND_CPU)

    def _write_calls(self, writer: Any, location: int) -> None:
        messages = self._messages.of(location)
        events, totals = self._calls.of(location, messages), [0.0] * len(self._calls.counters)
        self._regions += [self._definitions.region(chain[-1]) for chain in self._calls.chains[len(self._regions) :]]
        for index, (time, operation, subject, iteration) in enumerate(events):
            time -= self._run.start
            if totals and operation in (ENTER, LEAVE):
                _write_metric(writer, time, self._counter_class, totals)
            if operation == ENTER:
                _otf2.EvtWriter_Enter(writer, None, time, self._regions[subject])
                if iteration != MISSING:
                    _otf2.EvtWriter_ParameterInt(writer, None, time, self._iteration, iteration)
            elif operation == LEAVE:
                _otf2.EvtWriter_Leave(writer, None, time, self._regions[subject])
            else:
                self._messages.write(writer, time, messages, subject)
            if totals:
                totals = [total + gains[index] for total, gains in zip(totals, events.gains, strict=True)]

    def _write_gauge(self, gauge: Gauge, name: str, metric: Metric, times: Array, values: Array) -> None:
        """Each has a location of its own, which records it for a node, a device or a rank."""
        definitions, series = self._definitions, gauge.series
        rank = None if series.location is None else self._run.locations[series.location].rank
        scope = _otf2.SCOPE_SYSTEM_TREE_NODE, definitions.node(series.node, series.device)
        if rank is not None and rank < len(self._processes):
            scope = _otf2.SCOPE_LOCATION_GROUP, self._processes[rank]
        occurrence = _otf2.METRIC_ASYNCHRONOUS, _otf2.RECORDER_KIND_ABSTRACT
        family = definitions.add("MetricClass", [definitions.member(name, metric, metric.kind)], *occurrence)
        # The instance must be defined after its recorder, and has the next number.
        with self._location(name, _otf2.LOCATION_TYPE_METRIC, self._processes[0]) as writer:
            for time, value in zip(times.tolist(), values.tolist(), strict=True):
                _write_metric(writer, time - self._run.start, family + 1, [value])
        definitions.add("MetricInstance", family, self._locations - 1, *scope)


def _write_metric(writer: Any, time: int, metric: int, values: list[float]) -> None:
    readings = [_otf2.MetricValue(floating_point=value) for value in values]
    _otf2.EvtWriter_Metric(writer, None, time, metric, [_otf2.TYPE_DOUBLE] * len(values), readings)
