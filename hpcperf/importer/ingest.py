"""An import from end to end: find the sources, read them in parallel, and commit one segment."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from hpcperf.importer import repeats, settle
from hpcperf.importer.inputs import Input, find_inputs
from hpcperf.importer.parts import Written, import_part
from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.parallel import run_all
from hpcperf.readers.options import Options
from hpcperf.store.catalog import Catalog
from hpcperf.store.manifest import Manifest
from hpcperf.store.segments import Segment, commit, new_manifest, staging


@dataclass(frozen=True)
class Outcome:
    segment: str | None  # None if the store already held everything
    notes: list[str]


def import_sources(root: Path, paths: Iterable[Any], options: Options, replace: bool) -> Outcome:
    notes: list[str] = []
    catalog = Catalog.open(root, may_be_new=True)
    inputs = find_inputs(paths, options, notes)
    manifest = new_manifest(catalog.segments)
    manifest.options = msgspec.json.decode(msgspec.json.encode(options))
    given = {entry.info.path for entry in inputs} - {""}
    if replace:
        manifest.removes = repeats.replaced_sources(catalog, inputs, manifest.options)
    elif not (inputs := repeats.drop_repeats(catalog, inputs, manifest.options, notes)):
        return Outcome(None, notes)
    manifest.sources = [entry.info for entry in inputs]
    # The traces of one call are one run, so new files join the run of those that they come with or replace.
    repeated = given - {entry.info.path for entry in inputs}
    companions = {
        segment.manifest.run
        for segment, index, source in catalog.sources
        if source.path in repeated or (segment.name, index) in manifest.removes
    } - {None}
    with staging(root) as folder:
        staged = folder.absolute() / "segment"
        _read(inputs, options, staged, manifest)
        remaining = Catalog(catalog.root, [*catalog.segments, Segment(staged, structs.replace(manifest, parts=[]))])
        manifest.run = options.run or (companions.pop() if len(companions) == 1 else None)
        if not manifest.run and any(part.locations or part.is_trace for part in manifest.parts):
            manifest.run = repeats.default_run_name(remaining, manifest)
        _settle(manifest, options, remaining)
        if manifest.run:
            whole = Catalog(catalog.root, [*catalog.segments, Segment(staged, manifest)])
            repeats.refuse_double_counting(whole.runs[manifest.run])
        name = _segment_name(manifest, catalog)
        if not commit(root, staged, name, manifest):
            return Outcome(None, [*notes, "Another import has just stored the same sources. Nothing changed."])
    if manifest.removes:
        notes.append(f"Replaced {len(manifest.removes)} earlier source{'s' * (len(manifest.removes) > 1)}.")
    return Outcome(name, notes)


def _read(inputs: list[Input], options: Options, staged: Path, manifest: Manifest) -> None:
    reads = [
        (i, entry.source, read) for i, entry in enumerate(inputs) for read in entry.format.plan(entry.source, options)
    ]
    tasks = [
        partial(import_part, read, source, index, options, staged / f"part-{number}")
        for number, (index, source, read) in enumerate(reads)
    ]
    written: list[Written] = []
    for outcome in run_all("import", tasks):
        if isinstance(outcome, Exception):
            raise outcome
        written.append(outcome)
    manifest.parts = [part.info for part in written]
    with_data = {part.source for part in manifest.parts if set(part.tables) - {"contexts"}}
    for index, entry in enumerate(inputs):
        if index not in with_data:
            raise entry.source.error("it holds no events or readings. Check that the recording was on.", "end of file")
    used = {rule for part in written for rule in part.rules_used}
    for rule in options.rules():
        if rule.text not in used:
            seen = {name for part in written for name in part.names_seen}
            raise HpcperfError(f"--column: no column or metric is named {rule.source!r}. {nearest(rule.source, seen)}")
    regions = {frame.value for part in manifest.parts for frame in part.frames if frame.region}
    for pattern in options.phase:
        if not any(map(Options(phase=(pattern,)).is_phase, regions)):
            raise HpcperfError(f"--phase {pattern!r} matches no region. {nearest(pattern, regions)}")


def _settle(manifest: Manifest, options: Options, remaining: Catalog) -> None:
    if options.set and not manifest.run:
        raise HpcperfError("--set gives metadata to a run, and these sources hold none. Name one with --run.")
    settle.assign_ranks(manifest, remaining.runs.get(manifest.run or ""))
    if options.node:
        settle.assign_node(manifest, options.node)
    if options.start:
        settle.anchor_clocks(manifest, options)
    settle.settle_metrics(manifest)


def _segment_name(manifest: Manifest, catalog: Catalog) -> str:
    """Two simultaneous imports of the same sources get one name, so only one lands. A removal frees the name."""
    removals = [segment.name for segment in catalog.segments if segment.manifest.removes]
    content = [(source.path, source.sha256) for source in manifest.sources], manifest.options, manifest.removes
    return hashlib.sha256(msgspec.json.encode([content, removals])).hexdigest()[:16]
