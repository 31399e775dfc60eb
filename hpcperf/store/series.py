"""A series: one metric at one place, joined across the imports that hold its readings."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hpcperf.model.metrics import Metric
from hpcperf.model.shapes import NONE, Array, SeriesInfo
from hpcperf.model.site import Sensor
from hpcperf.model.statistics import weighted_median
from hpcperf.model.times import Clock, parse_duration
from hpcperf.model.units import answer_unit, comparable, conversion
from hpcperf.store.manifest import SourceId, SourceInfo
from hpcperf.store.runs import Run, StoredPart
from hpcperf.store.tables import ChunkReader, Table

#: Fewer readings than this say little about how often a sensor reports.
ENOUGH_FOR_A_STEP = 3


class Readings(NamedTuple):
    time: Array
    value: Array  # in the series' unit; NaN where the source had a placeholder
    step: Array  # the usual time between readings in the import that each came from


class Origin(NamedTuple):
    id: SourceId
    source: SourceInfo
    first: int
    last: int


@dataclass(eq=False)
class Track:
    """The readings of a series that one part holds."""

    part: StoredPart
    info: SeriesInfo
    table: Table
    blocks: Array

    def __post_init__(self) -> None:
        self.first, self.last = int(self.table.first[self.blocks[0]]), int(self.table.last[self.blocks[-1]])

    @property
    def number(self) -> int:
        return int(self.table.track[self.blocks[0]])

    @property
    def overlaps(self) -> bool:
        """Whether it was merged from tracks whose times overlap."""
        return bool(self.part.info.lineage and self.number in self.part.info.lineage.overlapping)

    @property
    def origins(self) -> list[Origin]:
        """The sources of its readings. A merged track has several."""
        if not (lineage := self.part.info.lineage):
            return [Origin(self.part.source_id, self.part.source, self.first, self.last)]
        ids, sources, (start, stop) = (
            self.part.source_ids,
            self.part.segment.manifest.sources,
            lineage.ranges[self.number],
        )
        return [
            Origin(ids[at], sources[at], max(first, self.first), min(last, self.last))
            for at, (first, last) in enumerate(lineage.extents[start:stop], start)
        ]

    def blocks_around(self, start: int, end: int) -> Array:
        """The blocks with readings in the window, and with the nearest before and after it."""
        first = max(int(np.searchsorted(self.table.first[self.blocks], start, "left")) - 1, 0)
        return self.blocks[first : np.searchsorted(self.table.last[self.blocks], end, "right") + 1]


class Series:
    def __init__(self, tracks: list[Track], unit: str, run: Run | None, location: int | None) -> None:
        self.tracks = tracks
        latest = tracks[-1]
        self.metric: Metric = latest.info.metric
        self.unit = unit
        self.node, self.labels = latest.info.node, latest.info.labels
        self.run, self.location = run, location
        #: From the site file: what it says of the sensor, the nodes that it covers if not just its own, and where.
        self.sensor = Sensor(self.metric.name)
        self.covers: tuple[str, ...] | None = None
        self.place: dict[str, str] = {}
        self.timebase: str = latest.part.timebase
        self.clock: Clock = latest.part.info.clock
        self.readings = sum(track.info.readings for track in tracks)
        self.first, self.last = min(track.first for track in tracks), max(track.last for track in tracks)
        self.step, self.periodic = _usual_step(tracks), latest.info.periodic
        #: The longest interval that one reading can speak for.
        self.reach = max(self.step, *(track.info.step for track in tracks))
        factor = conversion(self.metric.unit, unit)[0]
        self.wrap = self.metric.wrap * factor
        self.rate = max(track.info.rate * conversion(track.info.metric.unit, unit)[0] for track in tracks)

    @property
    def device(self) -> str:
        return self.labels.get("device", "")

    @property
    def overlaps(self) -> bool:
        pairs = pairwise(sorted(self.tracks, key=lambda track: track.first))
        return any(later.first < earlier.last for earlier, later in pairs) or any(t.overlaps for t in self.tracks)

    def keys(self) -> dict[str, str | int]:
        """The keys of the query language that this series has by itself."""
        keys: dict[str, str | int] = {
            "sensor": self.metric.name,
            **self.labels,
            **self.place,
            "metric": self.metric.name,
        }
        keys["node"] = self.node or NONE
        if self.run and self.location is not None:
            place = self.run.locations[self.location]
            keys |= {"node": self.node or place.node or NONE} | ({} if place.rank is None else {"rank": place.rank})
            keys |= {"thread": place.thread} if self.metric.scope == "thread" else {}
        return keys

    def __str__(self) -> str:
        labels = ", ".join(f"{key} {value}" for key, value in self.labels.items())
        return self.metric.name + (f" ({labels})" if labels else "") + (f" on {self.node}" if self.node else "")

    def _tracks_around(self, start: int, end: int) -> list[Track]:
        before = max((track.last for track in self.tracks if track.last < start), default=start)
        after = min((track.first for track in self.tracks if track.first > end), default=end)
        return [track for track in self.tracks if track.last >= before and track.first <= after]

    @property
    def is_masked(self) -> bool:
        return bool(self.sensor.mask or self.sensor.valid or self.sensor.stuck)

    def _believed(self, values: Array) -> Array:
        if not (self.sensor.mask or self.sensor.valid):
            return values
        low, high = self.sensor.valid or (-np.inf, np.inf)
        return np.where(np.isin(values, self.sensor.mask) | (values < low) | (values > high), np.nan, values)

    def read(self, reader: ChunkReader, start: int, end: int) -> Readings:
        """The readings of a window, with NaN for those that the site file masks, and usually some on each side."""
        if not self.sensor.stuck:
            return self._read(reader, start, end)
        longest = parse_duration(self.sensor.stuck)
        time, value, step = self._read(reader, start - longest, end + longest)
        stretch = np.cumsum(np.append(True, value[1:] != value[:-1]))
        first, last = np.searchsorted(stretch, stretch), np.searchsorted(stretch, stretch, "right") - 1
        value = np.where(time[last] - time[first] > longest, np.nan, value)
        inside = (time >= start) & (time <= end)  # further out, a stretch may go on past what was read
        return Readings(time[inside], value[inside], step[inside])

    def _read(self, reader: ChunkReader, start: int, end: int) -> Readings:
        """The readings of a window and at least one on each side. Of two at one stamp, the later import's is kept."""
        pieces = []
        tracks = self._tracks_around(start, end)
        for track in tracks:
            factor, offset = conversion(track.info.metric.unit, self.unit)
            step = track.info.step if track.info.readings >= ENOUGH_FOR_A_STEP else self.step
            for block in track.blocks_around(start, end).tolist():
                time, value = (reader.blocks(track.table, column, block) for column in ("time", "value"))
                pieces.append((time, convert(self._believed(value), factor, offset), np.full(len(time), step)))
        time, value, steps = pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
        if len(tracks) > 1 and np.any(time[1:] <= time[:-1]):
            order = np.lexsort((~np.isnan(value), time))
            order = order[np.append(np.diff(time[order]) > 0, True)]
            time, value, steps = time[order], value[order], steps[order]
        return Readings(time, value, steps)


def convert(values: Array, factor: float, offset: float = 0.0) -> Array:
    if (factor, offset) == (1.0, 0.0):
        return values
    # 1e-6 is not exact in binary and 1e6 is, so dividing keeps round figures round.
    whole = round(1 / factor)
    return (values / whole if whole > 1 and abs(whole * factor - 1) < 1e-12 else values * factor) + offset


def _usual_step(tracks: list[Track]) -> int:
    """The median step, counting the steps from one import to the next: a sensor may be logged one file a reading."""
    ordered = sorted(tracks, key=lambda track: track.first)
    steps = [(track.info.step, max(track.info.readings - 1, 1)) for track in tracks if track.info.step]
    steps += [(b.first - a.last, 1) for a, b in pairwise(ordered) if b.first > a.last]
    return weighted_median(*np.array(steps).T) if steps else 0


def tracks_of(part: StoredPart) -> Iterator[Track]:
    if table := part.tables.get("series"):
        blocks = np.arange(len(table.track))
        edges = np.searchsorted(table.track, np.arange(len(part.info.series) + 1)).tolist()
        for info, (start, stop) in zip(part.info.series, pairwise(edges), strict=True):
            if stop > start:
                yield Track(part, info, table, blocks[start:stop])


def join_series(parts: list[StoredPart], runs: dict[str, Run]) -> list[Series]:
    found: dict[tuple[object, ...], list[Track]] = {}
    owners: dict[tuple[object, ...], tuple[Run | None, int | None]] = {}
    units: dict[str, list[str]] = {}
    for part in parts:
        for track in tracks_of(part):
            info = track.info
            name, owned = info.metric.name.casefold(), part.info.is_trace or info.location is not None
            run = runs[part.segment.manifest.run or ""] if owned else None
            location = None if run is None or info.location is None else int(run.location_ids[part][info.location])
            known = units.setdefault(name, [])
            unit = next((unit for unit in known if comparable(unit, info.metric.unit)), None)
            if unit is None:
                known.append(unit := answer_unit(info.metric.unit))
            place = info.node, tuple(sorted(info.labels.items())), run, location
            key = unit, name, info.metric.kind, part.timebase, *place
            found.setdefault(key, []).append(track)
            owners[key] = run, location
    return [Series(tracks, str(key[0]), *owners[key]) for key, tracks in found.items()]
