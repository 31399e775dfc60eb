"""Undoing an import. A removal is a segment of its own, so open handles keep their snapshot."""

import os
from fnmatch import fnmatchcase
from pathlib import Path

from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.store.catalog import Catalog
from hpcperf.store.losses import give_up_lost
from hpcperf.store.manifest import SourceInfo
from hpcperf.store.segments import Segment, amend, new_manifest


def remove_sources(
    root: Path, run: str | None, source: str | os.PathLike[str] | None
) -> tuple[list[SourceInfo], list[SourceInfo]]:
    """Remove what was imported under a run's name, or from a path. Gives what went, and what stayed."""
    if (run is None) == (source is None):
        raise HpcperfError("Say what to remove with either --run NAME or --source PATH.")
    if source and (lost := give_up_lost(root, source)):
        return lost, []
    catalog = Catalog.open(root)
    kept: list[tuple[Segment, int, SourceInfo]] = []
    if run is not None:
        catalog.run(run)
        doomed = [entry for entry in catalog.sources if entry[0].manifest.run == run]
        if len(catalog.runs) > 1 or catalog.jobs.parts:  # they may rely on a log that came with this run
            kept = [entry for entry in doomed if entry[0].manifest.is_beside_run(entry[1])]
            doomed = [entry for entry in doomed if entry not in kept]
    else:
        given = os.fspath(source or "")
        doomed = [entry for entry in catalog.sources if given and _comes_from(entry[2], given)]
        # The store may have been filled from another directory or machine.
        doomed = doomed or [entry for entry in catalog.sources if entry[2].name == given]
        if not doomed:
            known = (info.path or info.name for _, _, info in catalog.sources)
            raise HpcperfError(f"Nothing in the store came from {given}. {nearest(given, known)}")
    manifest = new_manifest(catalog.segments)
    manifest.removes = [(segment.name, index) for segment, index, _ in doomed]
    amend(root, manifest)
    return [info for _, _, info in doomed], [info for _, _, info in kept]


def _comes_from(source: SourceInfo, given: str) -> bool:
    path = Path(given).expanduser().resolve()
    return bool(source.path) and (Path(source.path).is_relative_to(path) or fnmatchcase(source.path, str(path)))
