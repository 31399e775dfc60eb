"""The second pass over a trace-event file: each thread's events, now in time order, become its states."""

from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np

from hpcperf.kernels.stacks import ANY_NAME, ENTER, LEAVE
from hpcperf.model.shapes import MISSING, Array, Columns, Location, is_missing, take
from hpcperf.model.times import EARLIEST_UNIX_TIME, Clock
from hpcperf.readers.part import Part
from hpcperf.readers.timelines import Launches, Timeline, make_events, paired_spans
from hpcperf.readers.trace_events.collect import MEASURED, Collector
from hpcperf.readers.trace_events.stream import EventStream


def read_trace(part: Part) -> None:
    found = Collector(part)
    with part.source.open() as file:
        stream = EventStream(part, file)
        for batch in stream.batches():
            found.add(batch)
    header = stream.header
    part.is_trace, part.origin = True, _origin(part, header, found.earliest)
    part.clock = Clock.UTC if part.origin + found.earliest >= EARLIEST_UNIX_TIME else Clock.RELATIVE
    part.metadata = _metadata(header)
    places = found.threads.locations(set(found.last_times), header)
    _place_counters(found, places, header)
    _merge_mixed_threads(found)
    launches, has_spans = Launches(part, found.frames), set(found.spans.tracks())
    for thread, place in places.items():
        location = part.add_location(place)
        timeline = Timeline(part, found.frames, location)
        for events in found.spans.read(thread) if thread in has_spans else _edges(found, thread):
            links = events.get("link", np.full(len(events["time"]), MISSING))
            links = np.where(events["operation"] == ENTER, links, MISSING) if "operation" in events else links
            if place.kind == "stream":
                events["frame"], events["iteration"] = launches.inherit(links, events["frame"], events["iteration"])
            else:
                events["iteration"] = found.steps.at(place.process, events["time"], events["iteration"])
            placed = timeline.feed_spans(events) if thread in has_spans else timeline.feed(_as_events(events))
            if place.kind == "thread":
                launches.record(links, placed)
            _add_measurements(part, location, events, placed)
        timeline.close()


def _origin(part: Part, header: dict[str, Any], earliest: int) -> int:
    stated = header.get("baseTimeNanoseconds") or 0
    try:
        origin = int(Decimal(str(stated)))
    except (InvalidOperation, ValueError, OverflowError):
        origin = -1
    if not 0 <= origin < 2**62:
        raise part.source.error(f"{stated!r} is not a time in nanoseconds.", "baseTimeNanoseconds")
    return 0 if earliest >= EARLIEST_UNIX_TIME else origin  # "ts" is either Unix time or relative to the base


def _metadata(header: dict[str, Any]) -> dict[str, str]:
    nested = [
        entry for key in ("otherData", "metadata", "distributedInfo") if isinstance(entry := header.get(key), dict)
    ]
    return {
        key: str(value).encode("utf-8", "replace").decode()
        for entry in [header, *nested]
        for key, value in entry.items()
        if isinstance(value, str | int | float) and key not in ("rank", "host_name", "baseTimeNanoseconds", "traceName")
    }


def _place_counters(found: Collector, places: dict[int, Location], header: dict[str, Any]) -> None:
    hosts = list(dict.fromkeys(place.process for place in places.values() if place.kind == "thread"))
    hosts = hosts or sorted({pid for pid, _ in found.counters})[:1]
    for (pid, _), index in found.counters.items():
        if index is not None:
            series, place = found.part.series[index], found.threads.process(pid, hosts, header)
            series.node, series.labels = place.node, found.threads.device_label(pid) | series.labels
            if pid not in hosts and "device" not in series.labels:
                series.labels["pid"] = pid
            # A meter measures the hardware, whichever process reads it.
            if series.metric.quantity not in ("energy", "power", "temperature") and places:
                series.location = found.part.add_location(place)


def _edges(found: Collector, thread: int) -> Iterator[Columns]:
    for edges in found.edges.read(thread):
        # An end under a name that nothing began with is not meant to be paired by name.
        foreign = (edges["operation"] == LEAVE) & ~np.isin(edges["frame"], list(found.begun))
        yield edges | {"frame": np.where(foreign, ANY_NAME, edges["frame"])}


def _as_events(edges: Columns) -> Array:
    return make_events(edges["time"], edges["operation"], edges["frame"], iteration=edges["iteration"])


def _merge_mixed_threads(found: Collector) -> None:
    """Where a thread has both kinds of event, its B and E events become spans, which nest with X events by time."""
    for thread in sorted(set(found.spans.tracks()) & set(found.edges.tracks())):
        events = map(_as_events, _edges(found, thread))
        for spans in paired_spans(found.part, found.frames, events, found.last_times[thread]):
            found.spans.add(thread, spans)
        with_numbers = sum(int(_measured(edges)[1].sum()) for edges in found.edges.read(thread))
        problem = "The numbers in the args of B events were left out on threads that also have X events"
        found.part.note("dropped", problem, with_numbers)


def _measured(events: Columns) -> tuple[Columns, Array]:
    columns = {name.removeprefix(MEASURED): values for name, values in events.items() if name.startswith(MEASURED)}
    present = np.zeros(len(events["time"]), bool)
    for values in columns.values():
        present |= ~is_missing(values)
    return columns, present


def _add_measurements(part: Part, location: int, events: Columns, placed: Columns) -> None:
    columns, present = _measured(events)
    if present.any():
        columns.pop("iteration", None)
        part.add("samples", location, take({"time": events["time"]} | placed | columns, present))
