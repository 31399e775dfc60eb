"""Segments that the store's ledger lists and whose directories are gone, as after a purge of a scratch file system."""

import os
from fnmatch import fnmatchcase
from pathlib import Path

from hpcperf.model.errors import HpcperfError
from hpcperf.store.manifest import LedgerEntry, SourceInfo
from hpcperf.store.merges import read_segments
from hpcperf.store.segments import SEGMENTS, Segment, amend, is_store, new_manifest, read_ledger, removed_sources

#: By a segment's name.
Entries = dict[str, LedgerEntry]


def lost_segments(root: Path, ledger: Entries, segments: list[Segment]) -> Entries:
    """Those that answers need. One whose sources have all been removed is no loss."""
    absent = ledger.keys() - {segment.name for segment in segments}
    if not absent:
        return {}
    absent -= {name for segment in segments for name in segment.manifest.forgets}
    removed = removed_sources(segments)
    return {
        name: entry
        for name, entry in ledger.items()
        if name in absent
        and (entry.amends or any((name, index) not in removed for index in range(entry.sources)))
        and not (root / SEGMENTS / name).is_dir()  # a network file system's listing may lag behind the ledger
    }


def describe_loss(root: Path, name: str, entry: LedgerEntry) -> str:
    folder = root / SEGMENTS / name
    return (
        f"{folder}: this segment has been deleted, and held {entry.holds}. Restore it from a copy. Or give it up with "
        f"`hpcperf remove {root} --source {folder}`, and then import what it held again."
    )


def whole_segments(root: Path) -> list[Segment]:
    """The segments, unless any is lost: without one, a total could be too small and look right."""
    ledger, segments = read_ledger(root), read_segments(root)
    if lost := lost_segments(root, ledger, segments):
        more = f" In all, {len(lost):,} segments are gone; hpcperf check lists them." * (len(lost) > 1)
        raise HpcperfError(describe_loss(root, *next(iter(lost.items()))) + more)
    return segments


def give_up_lost(root: Path, source: str | os.PathLike[str]) -> list[SourceInfo]:
    """Go on without the lost segments that a path or a glob names. Gives a stand-in for each one's sources."""
    if not is_store(root):
        return []
    ledger, segments = read_ledger(root), read_segments(root)
    folder, pattern = (root / SEGMENTS).resolve(), str(Path(source).expanduser().resolve())
    named = {
        name: entry
        for name, entry in lost_segments(root, ledger, segments).items()
        if str(folder / name) == pattern or fnmatchcase(str(folder / name), pattern)
    }
    if named:
        manifest = new_manifest(segments)
        # Removed too, so that corrections which came from them lapse, and a copy that is restored later counts nothing.
        manifest.removes = [(name, index) for name, entry in named.items() for index in range(entry.sources)]
        manifest.forgets = list(named)
        amend(root, manifest)
    return [SourceInfo(entry.holds, str(folder / name), "", "lost segment") for name, entry in named.items()]
