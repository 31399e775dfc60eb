"""What an import means for what the store already holds: a repeat, a replacement or a conflict."""

import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hpcperf.importer.inputs import Input
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.readers.formats import is_whole_profile
from hpcperf.store.catalog import Catalog
from hpcperf.store.manifest import Manifest, SourceInfo
from hpcperf.store.runs import Run
from hpcperf.store.segments import Segment
from hpcperf.store.series import Track
from hpcperf.store.tables import ChunkReader

#: A file of the same content under another path is a source of its own if one of these tells it apart.
_PLACING_OPTIONS = ("run", "node", "start")
#: These say nothing about a sensor log or a job log that is on the wall clock.
_OPTIONS_OF_RUNS = ("run", "phase", "set", "start")
#: Tools give these names to the files of every run, so the directory's says more.
_USUAL_STEMS = ("traces", "eztrace_log", "profile", "profile.0.0", "meta", "experiment")


def drop_repeats(catalog: Catalog, inputs: list[Input], options: dict[str, Any], notes: list[str]) -> list[Input]:
    """The inputs that the store does not hold yet."""
    held: dict[str, list[tuple[Manifest, int]]] = {}
    for segment, index, source in catalog.sources:
        held.setdefault(source.sha256, []).append((segment.manifest, index))
    zones = {source.path: segment.manifest.options.get("tz") for segment, _, source in catalog.sources if source.path}
    fresh: list[Input] = []
    repeated: list[Input] = []
    for entry in inputs:
        earlier = [_changes(manifest, index, entry, options) for manifest, index in held.get(entry.info.sha256, [])]
        changes = [changed for changed in earlier if changed is not None]
        # A log that has grown would otherwise be held twice, some hours apart.
        if not changes and zones.get(entry.info.path, options.get("tz")) != options.get("tz"):
            changes = [["tz"]]
        if changes and all(changes):
            raise HpcperfError(
                f"{entry.source.name} is already in the store, imported with another "
                f"{listing(f'--{key}' for key in changes[0])}. Add --replace to import it anew."
            )
        (repeated if changes else fresh).append(entry)
    if repeated:
        notes.append(f"Already imported: {listing(entry.source.name for entry in repeated)}.")
    return fresh


def _changes(manifest: Manifest, index: int, entry: Input, options: dict[str, Any]) -> list[str] | None:
    """The options that differ from an earlier import's of the same content; None if that was another source."""
    # Naming the run that was named by default changes nothing.
    stored = manifest.options | {"run": manifest.run if "run" in options else None}
    ignored = _OPTIONS_OF_RUNS if manifest.stands_alone(index) else ()
    stored, options = (
        {key: value for key, value in given.items() if key not in ignored} for given in (stored, options)
    )
    if not _is_same(manifest.sources[index].path, stored, entry, options):
        return None
    return sorted(key for key in stored | options if stored.get(key) != options.get(key))


def _is_same(path: str, stored: dict[str, Any], entry: Input, options: dict[str, Any]) -> bool:
    elsewhere = any(key in options and stored.get(key) != options[key] for key in _PLACING_OPTIONS)
    return (path == entry.info.path and bool(path)) or not elsewhere


def replaced_sources(catalog: Catalog, inputs: list[Input], options: dict[str, Any]) -> list[tuple[str, int]]:
    """What `--replace` supersedes: earlier imports of the same paths or the same content."""
    paths = {entry.info.path for entry in inputs} - {""}
    by_hash = {entry.info.sha256: entry for entry in inputs}
    return [
        (segment.name, index)
        for segment, index, source in catalog.sources
        if source.path in paths
        or (
            source.sha256 in by_hash
            and (not source.path or _is_same(source.path, segment.manifest.options, by_hash[source.sha256], options))
        )
    ]


def default_run_name(catalog: Catalog, manifest: Manifest) -> str:
    """The name of the one trace, or of the directory of several, made unique."""
    traces = {part.source for part in manifest.parts if part.locations or part.is_trace}
    paths = [Path(manifest.sources[index].path) for index in traces if manifest.sources[index].path]
    name = Path(os.path.commonpath(paths)).name if paths else ""
    if len(paths) == 1:
        stem = name.removesuffix(".gz").removesuffix(".bz2").removesuffix(".xz").rsplit(".", 1)[0]
        name = paths[0].parent.name if stem in _USUAL_STEMS else stem
    name = name.strip("() ") or "run"
    candidates = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate not in catalog.runs)


def refuse_double_counting(run: Run) -> None:
    """A thread cannot be in two places at once, and a file that has changed must not add its rows again."""
    imported: dict[str, str] = {}
    for part in run.parts:
        has_rows = set(part.info.tables) & {"samples", "profiles"} and part.source.path
        if has_rows and imported.setdefault(part.source.path, part.source.sha256) != part.source.sha256:
            raise HpcperfError(
                f"{part.source.name} has changed since it was imported into run {run.name!r}, and its rows would "
                "count twice. Add --replace, or name another run with --run."
            )
    _refuse_second_profiles(run)
    spans: dict[int, list[tuple[int, int, str]]] = {}
    for part in run.parts:
        if table := part.tables.get("states"):
            for track in set(table.track.tolist()):
                blocks = table.blocks_of(track)
                span = int(table.first[blocks[0]]), int(table.last[blocks[-1]]), part.source.name
                spans.setdefault(int(run.location_ids[part][track]), []).append(span)
    for location, found in spans.items():
        for (_, end, earlier), (start, _, later) in itertools.pairwise(sorted(found)):
            if start < end:
                raise HpcperfError(
                    f"{earlier} and {later} both trace rank {run.locations[location].rank} of run {run.name!r} at the "
                    "same time. Import each execution by itself, under its own --run; or add --replace if a file "
                    "has changed."
                )


def _refuse_second_profiles(run: Run) -> None:
    """These tools write one profile of a thread. Another is a second execution, or a dump on the way."""
    owners: dict[int, SourceInfo] = {}
    for part in run.parts:
        table = part.tables.get("profiles")
        if table and is_whole_profile(part.source.format) and "duration" in table.columns:
            for location in np.unique(run.location_ids[part][table.track]).tolist():
                if (earlier := owners.setdefault(location, part.source)) != part.source:
                    raise HpcperfError(
                        f"{earlier.name} and {part.source.name} are both profiles of rank "
                        f"{run.locations[location].rank or 0} of run {run.name!r}, whose time would count twice. "
                        "Import each execution by itself, under its own --run."
                    )


def refuse_mixed_sensors(catalog: Catalog, segment: Segment) -> None:
    """Readings of one name and place are one series, which is wrong if two files hold two sensors at once."""
    reader = ChunkReader()
    for series in catalog.series:
        for later in (track for track in series.tracks if track.part.segment is segment):
            for earlier in series.tracks[: series.tracks.index(later)]:
                if earlier.last <= later.first or later.last <= earlier.first:
                    continue
                in_one_import = earlier.part.segment is segment
                overlapped = [
                    one.source for one in earlier.origins if one.first < later.last and later.first < one.last
                ]
                # A log that has been written anew under the same path is still one sensor's.
                is_other_file = earlier.part.source is not later.part.source and (
                    in_one_import or any(source.path != later.part.source.path for source in overlapped)
                )
                if is_other_file and _disagree(reader, earlier, later, in_one_import):
                    raise HpcperfError(
                        f"{overlapped[0].name} and {later.part.source.name} both hold {series} for the same time, "
                        "with other readings. If they are of two nodes, import each with its --node NAME. If they are "
                        f"two sensors, import one with --column '{series.metric.name}=OTHER_NAME'."
                    )


def _disagree(reader: ChunkReader, earlier: Track, later: Track, in_one_import: bool) -> bool:
    """Whether two tracks interleave where they begin to overlap. Within one import, neither can correct the other."""
    start, end = max(earlier.first, later.first), min(earlier.last, later.last)
    if start >= end:
        return False
    sides = []
    for track in (earlier, later):
        blocks = track.blocks_around(start, end)[:3].tolist()
        time, value = (
            np.concatenate([reader.blocks(track.table, name, b) for b in blocks]) for name in ("time", "value")
        )
        end = min(end, int(time[-1]))
        sides.append(pd.Series(value, time).dropna())
    first, second = (side.loc[start:end] for side in sides)
    shared = first.index.intersection(second.index)
    fewest = min(len(first), len(second))
    differing = np.sum(~np.isclose(first[shared], second[shared])) if in_one_import else 0
    return bool(fewest >= 3 and 2 * (len(shared) - differing) < fewest)
