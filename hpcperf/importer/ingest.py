"""An import from end to end: find the sources, read them in parallel, and commit one segment."""

import hashlib
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from hpcperf.importer import repeats, settle
from hpcperf.importer.inputs import Input, find_inputs
from hpcperf.importer.merging import merge_small_imports
from hpcperf.importer.parts import Reading, write_parts
from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.site import Site
from hpcperf.readers.options import Options
from hpcperf.store.catalog import Catalog
from hpcperf.store.manifest import Manifest, PartInfo
from hpcperf.store.segments import Segment, clean_up, commit, new_manifest, segment_folders, staging
from hpcperf.store.workspaces import turn


@dataclass(frozen=True)
class Outcome:
    segment: str | None  # None if the store already held everything
    notes: list[str]
    #: The segments that held some of the sources already.
    repeated: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Plan:
    """What an import would do to one snapshot of the store."""

    catalog: Catalog
    manifest: Manifest
    inputs: list[Input]
    options: Options
    notes: list[str]
    repeated: list[str]
    #: The runs of the sources that these come with or replace.
    companions: set[str]

    @property
    def changes_nothing(self) -> bool:
        return not self.inputs and self.manifest.site is None


def import_sources(root: Path, paths: list[Any], options: Options, site: Site | None, replace: bool) -> Outcome:
    notes: list[str] = []
    catalog = Catalog.open(root, may_be_new=True)
    found = find_inputs(paths, options, notes) if paths or site is None else []
    plan_for = partial(_plan, found=found, options=options, site=site, replace=replace)
    plan, outcome = plan_for(catalog), None
    while not (outcome or plan.changes_nothing):
        with staging(root) as folder:
            staged = folder.absolute() / "segment"
            staged.mkdir()
            parts = _read(plan.inputs, plan.options, staged) if plan.inputs else []
            # Ranks, names and refusals depend on what the store holds, which other imports may have changed meanwhile.
            with turn(folder):
                earlier, plan = plan, plan_for(_refreshed(plan.catalog))
                if not plan.changes_nothing and (plan.inputs, plan.options) == (earlier.inputs, earlier.options):
                    plan.manifest.parts = parts
                    outcome = _land(plan, staged, notes + plan.notes, site)
    if not outcome:
        clean_up(root)
        return Outcome(None, [*notes, *plan.notes, "Nothing changed."], plan.repeated)
    if not plan.manifest.removes:
        try:
            merge_small_imports(plan.catalog)
        except (HpcperfError, OSError) as problem:  # the data has landed, and answers do not need the merge
            outcome.notes.append(f"Earlier imports could not be merged, so the store may be slow: {problem}")
    return outcome


def _refreshed(catalog: Catalog) -> Catalog:
    known = {segment.folder for segment in catalog.segments}
    is_current = bool(known) and known == set(segment_folders(catalog.root))
    return catalog if is_current else Catalog.open(catalog.root, may_be_new=True)


def _plan(catalog: Catalog, found: list[Input], options: Options, site: Site | None, replace: bool) -> _Plan:
    notes: list[str] = []
    manifest = new_manifest(catalog.segments)
    manifest.site = _changed_site(site, catalog, notes)
    manifest.zone = options.tz or (site or catalog.site).timezone or "UTC"
    manifest.options = msgspec.json.decode(msgspec.json.encode(options))
    if replace:
        manifest.removes = repeats.replaced_sources(catalog, found, manifest.options)
    inputs = found if replace else repeats.drop_repeats(catalog, found, manifest.options, notes)
    if (site or catalog.site).timezone:
        options = structs.replace(options, tz=manifest.zone)
    manifest.sources = [entry.info for entry in inputs]
    # The traces of one call are one run, so new files join the run of those that they come with or replace.
    held = {entry.info.path for entry in found} - {entry.info.path for entry in inputs} - {""}
    companions = {
        segment.manifest.run
        for segment, index, source in catalog.sources
        if (source.path in held or (segment.name, index) in manifest.removes)
        and segment.manifest.run
        and not segment.manifest.is_beside_run(index)
    }
    repeated = sorted({segment.name for segment, _, source in catalog.sources if source.path in held})
    return _Plan(catalog, manifest, inputs, options, notes, repeated, companions)


def _land(plan: _Plan, staged: Path, notes: list[str], site: Site | None) -> Outcome:
    catalog, manifest, options = plan.catalog, plan.manifest, plan.options
    remaining = Catalog(catalog.root, [*catalog.segments, Segment(staged, structs.replace(manifest, parts=[]))])
    manifest.run = options.run or (next(iter(plan.companions)) if len(plan.companions) == 1 else None)
    if not manifest.run and any(part.locations or part.is_trace for part in manifest.parts):
        manifest.run = repeats.default_run_name(remaining, manifest)
    if plan.inputs:
        _settle(manifest, options, remaining)
    whole = Catalog(catalog.root, [*catalog.segments, Segment(staged, manifest)])
    if manifest.run and manifest.run in whole.runs:
        repeats.refuse_double_counting(whole.runs[manifest.run])
    repeats.refuse_mixed_sensors(whole, whole.segments[-1])
    notes += _unused_entries(whole) if site else []
    name = _segment_name(manifest, catalog)
    if not commit(catalog.root, staged, name, manifest, synced={part.group for part in manifest.parts}):
        return Outcome(None, [*notes, "Another import has just stored the same sources. Nothing changed."])
    if manifest.removes:
        notes.append(f"Replaced {len(manifest.removes)} earlier source{'s' * (len(manifest.removes) > 1)}.")
    return Outcome(name, notes)


def _changed_site(site: Site | None, catalog: Catalog, notes: list[str]) -> Site | None:
    if site is None:
        return None
    if site == catalog.site:
        notes.append("The store already has this site file.")
        return None
    notes.append("The site file is in force.")
    zone = site.timezone or "UTC"
    traces = {part.source_id for part in catalog.parts if part.info.is_trace}
    elsewhere = {
        source.name: segment.manifest.zone
        for segment, index, source in catalog.sources
        if segment.manifest.zone != zone
        and "tz" not in segment.manifest.options
        and (segment.name, index) not in traces
    }
    if elsewhere:
        notes.append(
            f"Stamps without a zone in {listing(elsewhere, 4)} were read in "
            f"{listing(sorted(set(elsewhere.values())))}. "
            f"If they are in {zone}, import them again with --replace."
        )
    return site


def _unused_entries(catalog: Catalog) -> list[str]:
    series = [info for part in catalog.parts for info in part.info.series]
    unused = [sensor.name for sensor in catalog.site.sensors if not any(map(sensor.describes, series))]
    return [f"No series in the store is named as these sensors of the site file: {listing(unused)}."] * bool(
        unused and series
    )


def _read(inputs: list[Input], options: Options, staged: Path) -> list[PartInfo]:
    readings = [
        Reading(read, entry.source, number)
        for number, entry in enumerate(inputs)
        for read in entry.format.plan(entry.source, options)
    ]
    written = write_parts(readings, options, staged)
    parts = [part.info for part in written]
    with_data = {part.source for part in parts if set(part.tables) - {"contexts"}}
    for index, entry in enumerate(inputs):
        if index not in with_data:
            raise entry.source.error("it holds no events or readings. Check that the recording was on.", "end of file")
    used = {rule for part in written for rule in part.rules_used}
    for rule in options.rules():
        if rule.text not in used:
            seen = {name for part in written for name in part.names_seen}
            raise HpcperfError(f"--column: no column or metric is named {rule.source!r}. {nearest(rule.source, seen)}")
    regions = {frame.value for part in parts for frame in part.frames if frame.region}
    for pattern in options.phase:
        if not any(map(Options(phase=(pattern,)).is_phase, regions)):
            raise HpcperfError(f"--phase {pattern!r} matches no region. {nearest(pattern, regions)}")
    return parts


def _settle(manifest: Manifest, options: Options, remaining: Catalog) -> None:
    if options.set and not manifest.run:
        raise HpcperfError("--set gives metadata to a run, and these sources hold none. Name one with --run.")
    settle.join_run(manifest, remaining.runs.get(manifest.run or ""))
    if options.node:
        settle.assign_node(manifest, options.node)
    if options.start:
        settle.anchor_clocks(manifest, options, remaining.runs.get(manifest.run or ""))
    settle.settle_metrics(manifest)


def _segment_name(manifest: Manifest, catalog: Catalog) -> str:
    """Two simultaneous imports of the same sources get one name, so only one lands. A removal frees the name."""
    removals = [segment.name for segment in catalog.segments if segment.manifest.removes or segment.manifest.site]
    content = [(source.path, source.sha256) for source in manifest.sources], manifest.options, manifest.removes
    return hashlib.sha256(msgspec.json.encode([content, manifest.site, removals])).hexdigest()[:16]
