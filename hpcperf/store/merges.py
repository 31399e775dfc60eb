"""Merges: copies of the series of many small imports, so that a store opens as quickly after years as after days.

The segments stay the truth. A merge is passed over if it is damaged, or if one of its sources has been removed.
"""

import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from hpcperf.model.errors import HpcperfError
from hpcperf.model.times import DAY
from hpcperf.store.manifest import Merge, MergedPart, PartInfo, SourceId
from hpcperf.store.segments import DERIVED, Segment, read_described, read_manifest, segment_folders

#: A merge that a wider one has replaced is kept this long, for the handles that are still open.
_GRACE = DAY


class _Name(NamedTuple):
    """When its first and last members were imported, and when it was made."""

    first: int
    last: int
    made: int

    def __str__(self) -> str:
        return f"merge.{self.first}.{self.last}.{self.made}"


def merge_name(members: list[Segment]) -> str:
    return str(_Name(members[0].manifest.created, members[-1].manifest.created, time.time_ns()))


def _listed(root: Path) -> list[_Name]:
    """Each comes before those that it replaces."""
    matches = (re.fullmatch(r"merge\.(\d+)\.(\d+)\.(\d+)", path.name) for path in (root / DERIVED).glob("merge.*"))
    names = (_Name(*map(int, match.groups())) for match in matches if match)
    return sorted(names, key=lambda name: (name.first, -name.last, -name.made))


def merges_in_use(root: Path, segments: set[str]) -> Iterator[Merge]:
    reached = -1
    for name in _listed(root):
        if name.first > reached:
            try:
                merge = read_described(root / DERIVED / str(name), Merge)
            except HpcperfError:
                continue
            if merge.members.keys() <= segments:
                reached = name.last
                yield merge


def delete_replaced(root: Path) -> None:
    wider = None
    for name in _listed(root):
        if wider is None or name.first > wider.last:
            wider = name
        elif time.time_ns() - wider.made > _GRACE:
            shutil.rmtree(root / DERIVED / str(name), ignore_errors=True)


def read_segments(root: Path) -> list[Segment]:
    """The committed segments, oldest first. The manifests of those that are merged are not read."""
    folders = {folder.name: folder for folder in segment_folders(root)}
    merged = {name: merge for merge in merges_in_use(root, set(folders)) for name in merge.members}
    segments = [
        Segment(folder, merged[name].members[name], merged[name])
        if name in merged
        else Segment(folder, read_manifest(folder))
        for name, folder in folders.items()
    ]
    return sorted(segments, key=lambda segment: (segment.manifest.created, segment.name))


def without_stale_merges(segments: list[Segment], removed: set[SourceId]) -> list[Segment]:
    merges = {segment.merge for segment in segments if segment.merge}
    stale = {merge for merge in merges if not all(removed.isdisjoint(part.covers) for part in merge.parts)}
    return [segment.whole if segment.merge in stale else segment for segment in segments]


def live_parts(root: Path, segments: list[Segment], removed: set[SourceId]) -> Iterator[tuple[Segment, PartInfo]]:
    """The parts in the order of their import. A merged one stands where the first that it covers stood."""
    starting: dict[str, list[MergedPart]] = {}
    for merge in dict.fromkeys(segment.merge for segment in segments if segment.merge):
        for part in merge.parts:
            starting.setdefault(part.covers[0][0], []).append(part)
    for segment in segments:
        own = [
            (part.source, segment, part)
            for part in segment.manifest.parts
            if (segment.name, part.source) not in removed
        ]
        for part in starting.get(segment.name, ()):
            assert segment.merge
            own.append((part.covers[0][1], stand_in(root, segment.merge, part), part.info))
        yield from ((holder, info) for _, holder, info in sorted(own, key=lambda entry: entry[0]))


def stand_in(root: Path, merge: Merge, part: MergedPart) -> Segment:
    """A segment for a merged part to belong to. It has the options of the last import that the part covers."""
    sources = [merge.members[name].sources[index] for name, index in part.covers]
    manifest = structs.replace(merge.members[part.covers[-1][0]], run=None, sources=sources, parts=[part.info])
    return Segment(root / DERIVED / merge.name, manifest, covers=tuple(part.covers))
