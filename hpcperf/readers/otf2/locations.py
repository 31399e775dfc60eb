"""Reads some locations of an archive into a part."""

from collections.abc import Callable

import numpy as np

from hpcperf.kernels import otf2_callbacks as raw
from hpcperf.kernels import stacks
from hpcperf.kernels.groups import group_rows
from hpcperf.kernels.otf2_steps import NO_REGION, as_events, split_rows
from hpcperf.model.contexts import ROOT, Frame
from hpcperf.model.notes import Level
from hpcperf.model.shapes import MISSING, Array, take
from hpcperf.model.times import Clock
from hpcperf.readers.launches import Launches
from hpcperf.readers.otf2.archive import Archive
from hpcperf.readers.otf2.definitions import Record
from hpcperf.readers.otf2.events import open_events
from hpcperf.readers.otf2.messages import LocationMessages
from hpcperf.readers.otf2.metrics import LocationMetrics
from hpcperf.readers.part import Part
from hpcperf.readers.source import Source
from hpcperf.readers.timelines import Frames, Timeline

#: Score-P writes the first on a launch and on its kernel, and numbers the calls of a dynamic region with "instance".
_LINK_PARAMETERS, _ITERATION_PARAMETERS = {"callsite id"}, {"instance", "iteration"}
_NOTES: dict[int, tuple[Level, str]] = {
    raw.OTHER: ("skipped", "Events that are no region, message or metric were not stored"),
    raw.PAUSE: ("assumed", "Measurement was switched off; that time went to the regions then open"),
    raw.TASK_SWITCH: (
        "assumed",
        "OpenMP tasks were read as nested in what their thread had open, so a suspended task's inclusive time holds "
        "the tasks that ran meanwhile",
    ),
}


def read_locations(archive: Archive, refs: list[int], part: Part) -> None:
    part.is_trace, part.origin = True, archive.origin
    part.clock = Clock.UTC if archive.origin else Clock.RELATIVE
    frames = Frames()
    with open_events(part.source, archive, refs) as events:
        for of_rank in archive.by_rank(filter(archive.has_events, refs)):
            launches = Launches(part, frames)
            streams = [ref for ref in of_rank if archive.locations[ref].kind == "stream"]
            for ref in [ref for ref in of_rank if ref not in streams] + streams:
                if ref in streams[:1] and launches.share_links():
                    launches.expect(*_linked_work(part.source, archive, streams))
                reader = _LocationReader(part, archive, ref, frames, launches)
                for rows in events.batches(ref):
                    reader.read(rows)
                reader.close()


def _linked_work(source: Source, archive: Archive, streams: list[int]) -> tuple[Array, Array]:
    """The link and the start of everything on some streams that has a link."""
    links, ticks = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    with open_events(source, archive, streams) as events:
        for rows in (rows for ref in streams for rows in events.batches(ref)):
            rows = rows[rows[:, raw.KIND] != raw.METRIC]
            found = _parameter(archive, rows, _LINK_PARAMETERS)
            links.append(found[found != MISSING])
            ticks.append(rows[found != MISSING, raw.TICKS])
    return np.concatenate(links), archive.nanoseconds(np.concatenate(ticks))


def _parameter(archive: Archive, rows: Array, names: set[str]) -> Array:
    """For each enter, the value of the named parameter that follows it."""
    values = np.full(len(rows), MISSING)
    if refs := [ref for ref, entry in archive.defined["Parameter"].items() if archive.text(entry["name"]) in names]:
        kind = rows[:, raw.KIND]
        found = np.flatnonzero((kind == raw.PARAMETER) & np.isin(rows[:, raw.REF], refs))
        owners = np.maximum.accumulate(np.where(kind != raw.PARAMETER, np.arange(len(rows)), 0))[found]
        entered = kind[owners] == raw.ENTER
        values[owners[entered]] = rows[found[entered], raw.VALUE]
    return values


def _translate(refs: Array, lookup: Callable[[int], int]) -> Array:
    groups, first = group_rows([refs], len(refs))
    return np.array([lookup(ref) for ref in refs[first].tolist()], np.int64)[groups]


class _LocationReader:
    def __init__(self, part: Part, archive: Archive, ref: int, frames: Frames, launches: Launches) -> None:
        self._part, self._archive, self._frames, self._launches = part, archive, frames, launches
        self._place, self._file = archive.locations[ref], f"{archive.folder.name}/{archive.event_file(ref).name}"
        self._metrics = LocationMetrics(part, archive, ref)
        self._known: dict[int, int] = {}
        self._timeline: Timeline | None = None
        if not archive.is_recorder(ref):
            self._location = part.add_location(self._place)
            self._timeline = Timeline(part, frames, self._location)
            self._messages = LocationMessages(part, archive, self._location)

    def read(self, rows: Array) -> None:
        kind, ticks, regions, counts = split_rows(rows)
        time = self._archive.nanoseconds(ticks)
        steps = np.flatnonzero(kind != raw.METRIC)
        counters = self._metrics.take(rows, np.flatnonzero(kind == raw.METRIC), time, steps)
        if not self._timeline or not len(steps):
            return
        if len(steps) < len(rows):
            rows, time, kind, regions = rows[steps], time[steps], kind[steps], regions[steps]
        events = self._events(kind, time, regions)
        links = np.full(len(rows) if self._place.kind == "stream" else 0, MISSING)
        if counts[raw.PARAMETER]:
            links = _parameter(self._archive, rows, _LINK_PARAMETERS)
            events[:, stacks.ITERATION] = _parameter(self._archive, rows, _ITERATION_PARAMETERS)
        if self._place.kind == "stream":
            inherited = self._launches.inherit(links, time, events[:, stacks.FRAME], events[:, stacks.ITERATION])
            events[:, stacks.FRAME], events[:, stacks.ITERATION] = inherited
        placed = self._timeline.feed(events, counters)
        if self._place.kind == "thread":
            self._launches.record(links, time, placed)
        placed["time"] = time
        if np.all(placed["iteration"] == MISSING):
            del placed["iteration"]
        self._messages.add(rows, kind, placed)
        if counts[raw.SAMPLE]:
            samples = np.flatnonzero(kind == raw.SAMPLE)
            contexts = _translate(rows[samples, raw.REF], self._calling_context).astype(np.int32)
            self._part.add("samples", self._location, take(placed, samples) | {"context": contexts})
        for noted, (level, text) in _NOTES.items():
            self._part.note(level, text, counts[noted])

    def _events(self, kind: Array, time: Array, regions: Array) -> Array:
        codes, first = group_rows([regions], len(regions))
        frames = np.array([self._frame(region) for region in regions[first].tolist()], np.int64)
        names = self._frames.names()[frames] if self._frames.chains else frames
        return as_events(kind, time, codes, frames, names)

    def close(self) -> None:
        if self._timeline:
            self._messages.close()
            self._timeline.close()

    def _defined(self, kind: str, ref: int) -> Record:
        if ref not in self._archive.defined[kind]:
            cause = f"an event names {kind} {ref}, which is not defined. Is a file damaged, or from another archive?"
            raise self._part.source.error(cause, self._file)
        return self._archive.defined[kind][ref]

    def _frame(self, region: int) -> int:
        """`region` is as `split_rows` gives it."""
        if region == NO_REGION:
            return 0
        if region not in self._known:
            ref = region if region >= 0 else self._defined("CallingContext", -2 - region)["region"]
            self._known[region] = self._frames.add(self._region(ref))
        return self._known[region]

    def _region(self, ref: int) -> Frame:
        archive = self._archive
        names = (archive.text(entry["name"]) for entry in archive.defined["Region"].values())
        if ref not in archive.defined["Region"] and "EZTrace finalize" in names:
            self._part.note("assumed", "Regions whose definitions EZTrace lost were named by their numbers", 1)
            return self._part.region(f"region {ref}")
        name, is_phase, activity = archive.region(self._defined("Region", ref))
        return self._part.region(name, phase=is_phase, activity=activity)

    def _calling_context(self, ref: int) -> int:
        defined = self._archive.defined["CallingContext"]
        regions: list[Frame] = []
        while ref in defined:
            if len(regions) == stacks.MAX_DEPTH:  # which also ends a circle of parents
                raise self._part.source.error(stacks.NESTS_TOO_DEEP, self._file)
            regions.append(self._frames.chains[self._frame(defined[ref]["region"])][-1])
            ref = defined[ref]["parent"]
        return self._part.tree.descend(ROOT, reversed(regions))
