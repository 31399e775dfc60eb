"""Puts stored alignments in force: which are still valid, and what each does to each track. See docs/clocks.md."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from hpcperf.model.notes import Note
from hpcperf.model.shapes import SeriesInfo
from hpcperf.model.times import SECOND, Clock, format_stamp
from hpcperf.store.manifest import Alignment, PartInfo, SensorCorrection, SourceId
from hpcperf.store.runs import StoredPart
from hpcperf.store.segments import Segment, amend, new_manifest
from hpcperf.store.warps import NO_WARP, Warp

#: The most that a sensor's time is stretched to get from one run's correction to the next's.
_STEEPEST = 0.01


def alignments_in_force(segments: list[Segment], removed: set[SourceId]) -> dict[str, Alignment]:
    """Each run's latest alignment, oldest first, less whatever was estimated from a source that has gone."""
    latest: dict[str, Alignment] = {}
    for alignment in (alignment for segment in segments for alignment in segment.manifest.alignments):
        latest.pop(alignment.run, None)
        latest[alignment.run] = alignment
    valid = {}
    for run, alignment in latest.items():
        sensors = [sensor for sensor in alignment.sensors if removed.isdisjoint(sensor.sources)]
        if alignment.anchor is not None and alignment.sensors[0] not in sensors:
            alignment = structs.replace(alignment, anchor=None)
            sensors = [sensor for sensor in sensors if sensor.moves_with_run]
        if removed.isdisjoint(alignment.sources) and (alignment.ranks or sensors):
            valid[run] = structs.replace(alignment, sensors=sensors)
    return valid


def store_alignments(root: Path, segments: list[Segment], alignments: list[Alignment]) -> None:
    """Each replaces its run's earlier one. One that holds no correction undoes it."""
    manifest = new_manifest(segments)
    manifest.alignments = alignments
    amend(root, manifest)


def is_sensor(part: StoredPart) -> bool:
    """Whether a part's clock is its own file's, and no rank's."""
    return bool(part.info.series) and not (part.info.is_trace or part.info.locations)


def can_follow(one: Warp, other: Warp) -> bool:
    """Whether one clock can have both corrections, each in its own time."""
    earlier, later = sorted((one, other), key=lambda warp: warp.times)
    between = later.times[0] - earlier.times[-1]
    return between > 0 and abs(later.ahead[0] - earlier.ahead[-1]) <= _STEEPEST * between


def corrected_parts(parts: list[StoredPart], alignments: dict[str, Alignment]) -> list[StoredPart]:
    if not alignments:
        return parts
    sensors = _SensorClocks(parts, alignments.values())
    runs = {run: _RunClock(alignment) for run, alignment in alignments.items()}
    corrected = [sensors.corrected(part) for part in parts]
    corrected = [runs[part.run].corrected(part) if part.run in runs else part for part in corrected]
    return _with_notes_counted_once(parts, corrected)


def _series_key(part: StoredPart, series: SeriesInfo) -> tuple[object, ...]:
    return part.timebase, series.metric.name.casefold(), series.node, *sorted(series.labels.items())


class _SensorClocks:
    """A correction holds for every file that continues its series, or the readings would interleave where they meet."""

    def __init__(self, parts: list[StoredPart], alignments: Iterable[Alignment]) -> None:
        self._corrections = [(alignment, sensor) for alignment in alignments for sensor in alignment.sensors]
        by_source: dict[SourceId, list[int]] = {}
        for number, (_, sensor) in enumerate(self._corrections):
            for source in sensor.sources:
                by_source.setdefault(source, []).append(number)
        self._reach: dict[tuple[object, ...], set[int]] = {}
        for part in parts:
            numbers = {number for source in part.source_ids for number in by_source.get(source, ())}
            for series in part.info.series if numbers else ():
                self._reach.setdefault(_series_key(part, series), set()).update(numbers)
        self._spread([part for part in parts if self._reach and is_sensor(part)])
        self._warps: dict[tuple[int, ...], Warp] = {}

    def _spread(self, parts: list[StoredPart]) -> None:
        """A file that is corrected passes that on to the files that continue any of its other series."""
        keys = {frozenset(_series_key(part, series) for series in part.info.series) for part in parts}
        has_spread = True
        while has_spread:
            has_spread = False
            for together in keys:
                found = set().union(*(self._reach.get(key, ()) for key in together))
                for key in (key for key in together if found and self._reach.get(key) != found):
                    self._reach[key], has_spread = found, True

    def corrected(self, part: StoredPart) -> StoredPart:
        if not (self._reach and is_sensor(part)):
            return part
        found = sorted({n for series in part.info.series for n in self._reach.get(_series_key(part, series), ())})
        if not found:
            return part
        warps = {
            track: self._warp(found, series.node).moved(reading=-part.info.shift)
            for track, series in enumerate(part.info.series)
        }
        alignment, sensor = self._corrections[found[-1]]
        info = part.info
        joins = info.clock == Clock.RELATIVE and (part.run is None or alignment.clock == Clock.UTC)
        if joins:
            info = structs.replace(info, clock=alignment.clock)
        if joins or any(any(warp.ahead) for warp in warps.values()):
            info = _noted(info, _sensor_note(sensor, [self._corrections[number][0].run for number in found], joins))
            return replace(part, info=info, series_warps=warps, joined_run=alignment.run if joins else None)
        return part

    def _warp(self, found: list[int], node: str) -> Warp:
        """Of corrections that cannot both hold, that of a run on this node wins, and then the later one."""
        ranked = tuple(sorted(found, key=lambda number: (node not in self._corrections[number][1].nodes, -number)))
        if ranked not in self._warps:
            kept: list[Warp] = []
            for warp in (self._corrections[number][1].warp for number in ranked):
                if all(can_follow(warp, other) for other in kept):
                    kept.append(warp)
            knots = sorted(knot for warp in kept for knot in zip(warp.times, warp.ahead, strict=True))
            self._warps[ranked] = Warp(*zip(*knots, strict=True))
        return self._warps[ranked]


def _sensor_note(sensor: SensorCorrection, runs: list[str], joins: bool) -> str:
    if joins:
        return f"{sensor.name} has no wall clock, and align put it on the clock of run {runs[-1]}"
    if len(runs) > 1:
        return f"The clock of {sensor.name} was corrected by align, against {len(runs)} runs"
    first, last = sensor.warp.ahead[0] / SECOND, sensor.warp.ahead[-1] / SECOND
    amount = f"{first:+.6g} s" if first == last else f"from {first:+.6g} s to {last:+.6g} s"
    return f"The clock of {sensor.name} was corrected by align: it read {amount} off that of run {runs[0]}"


def moves_with_run(part: StoredPart, run: str, clock: Clock) -> bool:
    """Whether a part's times count from the same zero as those of a run that was imported on `clock`."""
    if part.run != run or part.info.clock != clock:
        return False
    return part.joined_run is not None or not part.segment.manifest.stands_alone(part.info.source)


class _RunClock:
    def __init__(self, alignment: Alignment) -> None:
        self._alignment, self._ranks = alignment, dict(alignment.ranks)
        self._largest = max((abs(ahead) for warp in self._ranks.values() for ahead in warp.ahead), default=0) / SECOND

    def corrected(self, part: StoredPart) -> StoredPart:
        info, run, anchor = part.info, self._alignment.run, self._alignment.anchor
        if not moves_with_run(part, run, self._alignment.clock):
            return part
        locations, series = part.location_warps, part.series_warps
        if self._ranks and not is_sensor(part):
            locations = {
                track: self._ranks[place.rank].moved(reading=-info.shift)
                for track, place in enumerate(info.locations)
                if place.rank in self._ranks
            }
            series = {track: locations[at] for track, at in enumerate(_recorders(info)) if at in locations}
            info = _noted(
                info, f"The ranks' clocks in run {run} were corrected by align, by up to {self._largest:.3g} s"
            )
        if anchor is not None:
            locations = {at: locations.get(at, NO_WARP).moved(result=anchor) for at in range(len(info.locations))}
            series = {at: series.get(at, NO_WARP).moved(result=anchor) for at in range(len(info.series))}
            sensor = self._alignment.sensors[0]
            start = format_stamp(sensor.warp.at(sensor.warp.times[0]))
            info = _noted(info, f"Run {run} was put on the clock of {sensor.name} by align, and begins at {start}")
            info = structs.replace(info, clock=Clock.UTC)
        return replace(part, info=info, location_warps=locations, series_warps=series)


def _recorders(info: PartInfo) -> list[int]:
    """For each series of a trace, the location whose clock stamped it: its own, or the first on its node."""
    first_on: dict[str, int] = {}
    for track, place in enumerate(info.locations):
        first_on.setdefault(place.node, track)
    return [first_on.get(one.node, 0) if one.location is None else one.location for one in info.series]


def _noted(info: PartInfo, text: str) -> PartInfo:
    return structs.replace(info, notes=[*info.notes, Note("repaired", text)])


def _with_notes_counted_once(imported: list[StoredPart], corrected: list[StoredPart]) -> list[StoredPart]:
    """Every corrected part carries the note, since a question may read any one of them; but it is one repair."""
    seen: Counter[str] = Counter()
    for before, after in zip(imported, corrected, strict=True):
        for position in range(len(before.info.notes), len(after.info.notes)):
            note = after.info.notes[position]
            after.info.notes[position] = structs.replace(note, count=0 if seen[note.text] else 1)
            seen[note.text] += 1
    return corrected
