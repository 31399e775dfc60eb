"""Makes merges: whenever eight imports of sensor data, or eight merges of one size, follow each other.

No answer may change. So parts are merged only with those that continue their series, and tracks only if they have the
same metric and step, and agree wherever they overlap.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
from msgspec import structs

from hpcperf.importer.parts import Reading, write_parts
from hpcperf.model.notes import merge_notes
from hpcperf.model.settings import setting
from hpcperf.model.shapes import Columns, SeriesInfo, concatenate, take
from hpcperf.model.times import Clock
from hpcperf.readers.options import Options
from hpcperf.readers.part import Part
from hpcperf.readers.source import Source
from hpcperf.store.catalog import Catalog
from hpcperf.store.derived import deriving
from hpcperf.store.manifest import FORMAT_VERSION, Merge, MergedPart, PartInfo
from hpcperf.store.merges import delete_replaced, merge_name
from hpcperf.store.runs import StoredPart
from hpcperf.store.segments import Segment, description, sync_tree
from hpcperf.store.series import ENOUGH_FOR_A_STEP, Track, overlap, tracks_of
from hpcperf.store.tables import ChunkReader

_FAN_IN = 8


def merge_small_imports(catalog: Catalog) -> None:
    while members := _due(catalog):
        name = _merge(catalog, members)
        delete_replaced(catalog.root)
        seen = {segment.name for segment in catalog.segments}
        current = Catalog.open(catalog.root).segments
        if not any(segment.merge and segment.merge.name == name for segment in current):
            return  # another process has merged them
        catalog = Catalog(catalog.root, [segment for segment in current if segment.name in seen])


def _is_short(info: PartInfo) -> bool:
    """Longer tracks gain little, and a question about one day would have to decode months of every series."""
    return info.tables["series"].rows < len(info.series) * setting("chunk-rows") / 32


def _can_merge(segment: Segment, info: PartInfo) -> bool:
    manifest = segment.manifest
    is_plain = set(info.tables) == {"series"} and not (info.metadata or info.variables)
    return (
        is_plain
        and _is_short(info)
        and manifest.stands_alone(info.source)
        and (not manifest.run or manifest.is_beside_run(info.source))
    )


def _size_class(unit: Segment | Merge) -> int | None:
    if isinstance(unit, Segment):
        return 0
    is_short = all(_is_short(part.info) for part in unit.parts)
    return int(math.log(len(unit.members) + 0.5, _FAN_IN)) if is_short else None


def _due(catalog: Catalog) -> list[Segment]:
    units: dict[Segment | Merge, list[Segment]] = {}
    for segment in catalog.segments:
        if segment.merge or any(_can_merge(segment, info) for info in segment.manifest.parts):
            units.setdefault(segment.merge or segment, []).append(segment)
    for size_class, grouped in groupby(units, _size_class):
        if len(alike := list(grouped)) >= _FAN_IN and size_class is not None:
            return [segment for unit in alike for segment in units[unit]]
    return []


def _key(series: SeriesInfo) -> tuple[object, ...]:
    return series.metric.name.casefold(), series.node, *sorted(series.labels.items())


def _streams(parts: list[StoredPart]) -> list[list[StoredPart]]:
    """The parts that share series, directly or through others, each list in the order of import."""
    leaders = list(range(len(parts)))

    def leader(part: int) -> int:
        while leaders[part] != part:
            leaders[part] = leaders[leaders[part]]
            part = leaders[part]
        return part

    holders: dict[tuple[object, ...], int] = {}
    for index, part in enumerate(parts):
        for other in {holders.setdefault(_key(series), index) for series in part.info.series}:
            leaders[leader(index)] = leader(other)
    streams: dict[int, list[StoredPart]] = {}
    for index, part in enumerate(parts):
        streams.setdefault(leader(index), []).append(part)
    return list(streams.values())


def _groups(catalog: Catalog, members: list[Segment]) -> list[list[StoredPart]]:
    """The parts that become one. Any other part of their stream ends a group, which keeps the order of imports."""
    names = {segment.name for segment in members}
    first, last = members[0].manifest.created, members[-1].manifest.created

    def metrics(part: StoredPart) -> frozenset[str] | None:
        if part.source_ids[0][0] in names and (part.segment.covers or _can_merge(part.segment, part.info)):
            return frozenset(series.metric.name for series in part.info.series)
        return None

    between = [
        part
        for part in catalog.stored
        if part.info.series and not part.info.is_trace and first <= part.segment.manifest.created <= last
    ]
    return [list(group) for stream in _streams(between) for key, group in groupby(stream, metrics) if key]


def _merge(catalog: Catalog, members: list[Segment]) -> str:
    groups, name = _groups(catalog, members), merge_name(members)
    readings = [
        Reading(partial(_fill, group), Source(name), number, 16 * sum(p.info.tables["series"].rows for p in group))
        for number, group in enumerate(groups)
    ]
    replaced = {(part.segment.name, part.info.name) for group in groups for part in group}
    manifests = {
        segment.name: structs.replace(
            segment.manifest,
            parts=[info for info in segment.manifest.parts if (segment.name, info.name) not in replaced],
        )
        for segment in members
    }
    with deriving(catalog.root, name) as folder:
        folder.mkdir()
        parts = []
        for group, written in zip(groups, write_parts(readings, Options(), folder.absolute()), strict=True):
            covers = list(dict.fromkeys(source for part in group for source in part.source_ids))
            overlapping = {key for key, tracks in _by_series(group).items() if overlap(tracks)}
            info = structs.replace(
                written.info,
                source=len(covers) - 1,
                notes=merge_notes(note for part in group for note in part.info.notes),
                overlapping=[index for index, series in enumerate(written.info.series) if _key(series) in overlapping],
            )
            parts.append(MergedPart(info, covers))
        (folder / "zarr.json").write_text(description(Merge(FORMAT_VERSION, name, manifests, parts)))
        sync_tree(folder / "zarr.json")
    return name


@dataclass
class _Chain:
    """Tracks that become one."""

    infos: list[SeriesInfo]
    batches: list[Columns]
    last: int

    def continues_with(self, track: Track, rows: Columns) -> bool:
        pair = self.infos[-1], track.info
        if len({(info.metric, info.periodic, info.step) for info in pair}) > 1:
            return False
        if any(info.readings < ENOUGH_FOR_A_STEP for info in pair):
            return False
        for batch in self.batches if track.first <= self.last else ():
            batch = take(batch, slice(np.searchsorted(batch["time"], track.first), None))
            _, earlier, later = np.intersect1d(batch["time"], rows["time"], assume_unique=True, return_indices=True)
            if not np.array_equal(batch["value"][earlier], rows["value"][later], equal_nan=True):
                return False
        return True

    def described(self) -> SeriesInfo:
        return structs.replace(
            self.infos[-1],
            readings=sum(info.readings for info in self.infos),
            rate=max(info.rate for info in self.infos),
            rises=sum(info.rises for info in self.infos),
            falls=sum(info.falls for info in self.infos),
            notes=merge_notes(note for info in self.infos for note in info.notes),
        )


def _by_series(group: list[StoredPart]) -> dict[tuple[object, ...], list[Track]]:
    found: dict[tuple[object, ...], list[Track]] = {}
    for track in (track for member in group for track in tracks_of(member)):
        found.setdefault(_key(track.info), []).append(track)
    return found


def _fill(group: list[StoredPart], part: Part) -> None:
    part.clock, reader = Clock.UTC, ChunkReader(kept_bytes=256 << 20)
    for tracks in _by_series(group).values():
        chains: list[_Chain] = []
        for track in tracks:
            blocks = ({name: reader.blocks(track.table, name, b) for name in ("time", "value")} for b in track.blocks)
            rows = concatenate(list(blocks))
            if not (chains and chains[-1].continues_with(track, rows)):
                chains.append(_Chain([], [], track.last))
            chains[-1].infos.append(track.info)
            chains[-1].batches.append(rows)
            chains[-1].last = max(chains[-1].last, track.last)
        for chain in chains:
            part.series.append(chain.described())
            rows = concatenate(chain.batches)
            part.add("series", len(part.series) - 1, {name: values.copy() for name, values in rows.items()})
