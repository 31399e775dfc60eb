"""The second pass over a trace-event file: each thread's events, now in time order, become its states."""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from itertools import product

import numpy as np
from msgspec import structs

from hpcperf.kernels.stacks import ANY_NAME, ENTER, LEAVE
from hpcperf.model.activity import INACTIVE
from hpcperf.model.shapes import MISSING, Array, Columns, Location, is_missing, take
from hpcperf.model.times import EARLIEST_UNIX_TIME, Clock
from hpcperf.readers.exported import describe_counters
from hpcperf.readers.exported_rows import add_rows
from hpcperf.readers.launches import Launches
from hpcperf.readers.part import Part
from hpcperf.readers.timelines import Frames, Timeline, make_events, paired_spans
from hpcperf.readers.trace_events.collect import MEASURED, Collector
from hpcperf.readers.trace_events.stream import EventStream
from hpcperf.readers.trace_events.threads import Header, described_in

#: Where Kineto and VizTracer, and where clang, state the Unix time of "ts" 0, with the nanoseconds in its unit.
_ORIGINS = {"baseTimeNanoseconds": 1, "beginningOfTime": 1000}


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
    repeated = found.threads.repeated_streams() & set(found.last_times)
    part.note("dropped", "The lines of 'stream:all' repeat the kernels of the streams and were left out", len(repeated))
    places = found.threads.locations(set(found.last_times) - repeated, header)
    _place_counters(found, places, header)
    describe_counters(part, header, found.counters)
    _merge_mixed_threads(found)
    launches: dict[int | None, Launches] = defaultdict(lambda: Launches(part, found.frames))
    with_spans, derived = set(found.spans.tracks()), found.threads.derived_lines()
    for thread, place in places.items():
        batches = found.spans.read(thread) if thread in with_spans else _edges(found, thread)
        if thread in derived and thread in with_spans:
            batches = (spans | {"frame": _inactive(found.frames, spans["frame"])} for spans in batches)
        _add_thread(found, place, batches, launches[place.rank])
    add_rows(part, header)


def _add_thread(found: Collector, place: Location, batches: Iterator[Columns], launches: Launches) -> None:
    """Replay a thread's batches, which are all spans or all enters and leaves."""
    location = found.part.add_location(place)
    timeline = Timeline(found.part, found.frames, location)
    for events in batches:
        time, are_spans = events["time"], "end" in events
        links = events["link"] if are_spans else np.where(events["operation"] == ENTER, events["link"], MISSING)
        if place.kind == "stream":
            events["frame"], events["iteration"] = launches.inherit(links, time, events["frame"], events["iteration"])
        else:
            events["iteration"] = found.steps.at(place.process, time, events["iteration"])
        placed = timeline.feed_spans(events) if are_spans else timeline.feed(_as_events(events))
        if place.kind == "thread":
            launches.record(links, time, placed)
        _add_measurements(found.part, location, events, placed)
    timeline.close()


def _inactive(frames: Frames, frame: Array) -> Array:
    """The same regions, marked as no work of the device."""
    distinct, inverse = np.unique(frame, return_inverse=True)
    chains = [frames.chains[index] for index in distinct.tolist()]
    marked = [frames.add(*chain[:-1], structs.replace(chain[-1], activity=INACTIVE)) for chain in chains]
    return np.array(marked)[inverse]


def _origin(part: Part, header: Header, earliest: int) -> int:
    """Unix time at "ts" 0, or 0 if the file does not say or "ts" is Unix time itself."""
    for entry, (key, nanoseconds) in product(described_in(header), _ORIGINS.items()):
        if stated := entry.get(key):
            try:
                origin = int(Decimal(str(stated)) * nanoseconds)
            except (ArithmeticError, ValueError):
                origin = -1
            if not 0 <= origin < 2**62:
                raise part.source.error(f"{stated!r} is not a Unix time.", key)
            return 0 if earliest >= EARLIEST_UNIX_TIME else origin
    return 0


def _metadata(header: Header) -> dict[str, str]:
    return {
        key: str(value).encode("utf-8", "replace").decode()
        for entry in described_in(header)
        for key, value in entry.items()
        if isinstance(value, str | int | float) and key not in ("rank", "host_name", "traceName", *_ORIGINS)
    }


def _place_counters(found: Collector, places: dict[int, Location], header: Header) -> None:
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
