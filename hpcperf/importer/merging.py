"""Makes merges: whenever eight imports of sensor data, or eight merges of one size, follow each other.

No answer may change. So parts are merged only with those that continue their series, and tracks only if they have the
same metric and step, leave no gap, and agree wherever they overlap.
"""

import math
from functools import partial
from itertools import groupby

from msgspec import structs

from hpcperf.importer.chains import Chain
from hpcperf.importer.parts import Reading, write_parts
from hpcperf.model.notes import merge_notes
from hpcperf.model.settings import setting
from hpcperf.model.shapes import SeriesInfo
from hpcperf.model.times import Clock
from hpcperf.readers.options import Options
from hpcperf.readers.part import Part
from hpcperf.readers.source import Source
from hpcperf.store.catalog import Catalog
from hpcperf.store.derived import deriving
from hpcperf.store.manifest import FORMAT_VERSION, Lineage, Merge, MergedPart, PartInfo, SourceId
from hpcperf.store.merges import delete_replaced, merge_name
from hpcperf.store.nodes import NodeNames
from hpcperf.store.runs import StoredPart
from hpcperf.store.segments import Segment, description, sync_tree
from hpcperf.store.series import Track, tracks_of
from hpcperf.store.tables import ChunkReader

_FAN_IN = 8
_KEPT_BYTES = 256 << 20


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


def _key(series: SeriesInfo, nodes: NodeNames) -> tuple[object, ...]:
    return series.metric.name.casefold(), nodes.canonical(series.node), *sorted(series.labels.items())


def _streams(parts: list[StoredPart], nodes: NodeNames) -> list[list[StoredPart]]:
    """The parts that share series, directly or through others, each list in the order of import."""
    leaders = list(range(len(parts)))

    def leader(part: int) -> int:
        while leaders[part] != part:
            leaders[part] = leaders[leaders[part]]
            part = leaders[part]
        return part

    holders: dict[tuple[object, ...], int] = {}
    for index, part in enumerate(parts):
        for other in {holders.setdefault(_key(series, nodes), index) for series in part.info.series}:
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
    return [
        list(group) for stream in _streams(between, catalog.nodes) for key, group in groupby(stream, metrics) if key
    ]


def _merge(catalog: Catalog, members: list[Segment]) -> str:
    groups, name = _groups(catalog, members), merge_name(members)
    covers = [list(dict.fromkeys(source for part in group for source in part.source_ids)) for group in groups]
    chains = [_chained(group, covered, catalog.nodes) for group, covered in zip(groups, covers, strict=True)]
    readings = [
        Reading(partial(_fill, own), Source(name), number, 16 * sum(part.info.tables["series"].rows for part in group))
        for number, (group, own) in enumerate(zip(groups, chains, strict=True))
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
        for number, written in enumerate(write_parts(readings, Options(), folder.absolute())):
            notes = merge_notes(note for part in groups[number] for note in part.info.notes)
            lineage = _lineage(groups[number], covers[number], chains[number])
            info = structs.replace(written.info, source=len(covers[number]) - 1, notes=notes, lineage=lineage)
            parts.append(MergedPart(info, covers[number]))
        (folder / "zarr.json").write_text(description(Merge(FORMAT_VERSION, name, manifests, parts)))
        sync_tree(folder / "zarr.json")
    return name


def _lineage(group: list[StoredPart], covers: list[SourceId], chains: list[Chain]) -> Lineage:
    extents: dict[SourceId, list[int]] = {source: [] for source in covers}
    for part in group:
        table = part.tables["series"]
        own = part.info.lineage.extents if part.info.lineage else [(int(table.first.min()), int(table.last.max()))]
        for source, extent in zip(part.source_ids, own, strict=True):
            extents[source] += extent
    return Lineage(
        [(min(times), max(times)) for times in extents.values()],
        [(chain.start, chain.stop) for chain in chains],
        [number for number, chain in enumerate(chains) if chain.overlaps],
    )


def _chained(group: list[StoredPart], covers: list[SourceId], nodes: NodeNames) -> list[Chain]:
    places, reader = {source: place for place, source in enumerate(covers)}, ChunkReader(_KEPT_BYTES)
    by_series: dict[tuple[object, ...], list[Track]] = {}
    for track in (track for member in group for track in tracks_of(member)):
        by_series.setdefault(_key(track.info, nodes), []).append(track)
    chains = []
    for tracks in by_series.values():
        chain = None
        for track in tracks:
            lineage, first = track.part.info.lineage, places[track.part.source_ids[0]]
            start, stop = (first + place for place in (lineage.ranges[track.number] if lineage else (0, 1)))
            if chain is None or start > chain.stop or not chain.continues_with(track, reader):
                chains.append(chain := Chain(start))
            chain.add(track, stop)
    return chains


def _fill(chains: list[Chain], part: Part) -> None:
    part.clock, reader = Clock.UTC, ChunkReader(_KEPT_BYTES)
    for number, chain in enumerate(chains):
        part.series.append(chain.described())
        part.add("series", number, chain.rows(reader))
