"""Stores detected phases as the states of a run, with one rank for each node, so that questions can use them.

A node's energy is divided among all the runs on it. So phases are stored only where no other run would lose a share.
"""

import hashlib
import re
import uuid
from collections import defaultdict
from functools import partial

import numpy as np

from hpcperf.analysis.phase_subject import Subject, node_of
from hpcperf.analysis.phases import Detection, phase_name
from hpcperf.importer.parts import import_part
from hpcperf.model.contexts import Frame
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.shapes import NONE, Location
from hpcperf.model.times import Clock
from hpcperf.query.meters import is_meter, level_of
from hpcperf.readers.options import Options
from hpcperf.readers.part import Part
from hpcperf.readers.source import Source
from hpcperf.readers.timelines import Frames, Timeline
from hpcperf.store.catalog import Catalog
from hpcperf.store.manifest import SourceInfo
from hpcperf.store.runs import Run
from hpcperf.store.segments import commit, new_manifest, staging
from hpcperf.store.workspaces import turn

#: What `info` shows as the format of stored phases, and the value of their run's key `phases`.
_DETECTED = "detected"
_LOOK_ONLY = "Without --apply, the phases are only shown."


def store_phases(catalog: Catalog, detection: Detection) -> list[str]:
    """Commit one segment, which supersedes an earlier detection of the same subject. Gives notes on what was done."""
    subject = detection.subject
    if not detection.nodes:
        return ["Nothing was stored, and nothing was removed."]
    run = run_name(catalog, subject)
    source = SourceInfo(f"{run}.phases", "", _digest(detection), _DETECTED)
    with staging(catalog.root) as folder:
        written = import_part(partial(_fill, detection), Source(source.name), 0, Options(), folder.absolute())
        if isinstance(written, Exception):
            raise written
        staged = folder / "segment"
        staged.mkdir()
        written.info.name = (folder / written.info.name).rename(staged / "part-0").name
        written.info.is_detected = True
        with turn(folder):
            current = Catalog.open(catalog.root)
            refuse_conflicts(current, subject)
            manifest = new_manifest(current.segments)
            manifest.run, manifest.sources, manifest.parts = run, [source], [written.info]
            jobs = subject.run.jobs if subject.run else [] if subject.job is None else [subject.job]
            if len(jobs) == 1:
                manifest.options = {"set": {"job": catalog.jobs.text("job", jobs[0])}}
            manifest.removes = [part.source_id for part in current.stored if part.info.is_detected and part.run == run]
            commit(catalog.root, staged, uuid.uuid4().hex[:16], manifest)
    is_its_own = not subject.run or all(part.info.is_detected for part in catalog.parts if part.run == run)
    undo = f"--run {run}" if is_its_own else f"--source {source.name}"
    replaced = ", in place of those found before" if manifest.removes else ""
    return [f"Stored as the phases of run {run}{replaced}. To undo that: hpcperf remove STORE {undo}"]


def run_name(catalog: Catalog, subject: Subject) -> str:
    if subject.run:
        return subject.run.name
    if subject.job is not None:
        return f"detected-job-{catalog.jobs.text('job', subject.job)}"
    ends = dict.fromkeys(node for node in (subject.nodes[0], subject.nodes[-1]) if node != NONE)
    return re.sub(r"\s+", "_", "-".join(["detected", *ends]))


def refuse_conflicts(catalog: Catalog, subject: Subject) -> None:
    """Refuse where stored phases would change an answer about another run or a job."""
    name = run_name(catalog, subject)
    if subject.run:
        _check_own_run(catalog, subject, subject.run)
    elif subject.timebase != "UTC":
        raise HpcperfError(
            "The readings have no wall clock and belong to no run, so stored phases could not be joined to them. "
            f"Import them again with --replace and --run NAME or --start TIME. {_LOOK_ONLY}"
        )
    elif name in catalog.runs and not all(part.info.is_detected for part in catalog.parts if part.run == name):
        raise HpcperfError(f"The phases would be stored as run {name}, and an import has that name. Remove it first.")
    start, end = subject.window or (min(s.first for s in subject.series), max(s.last for s in subject.series))
    # A run that is there already keeps its nodes and its time, and so the others keep their shares.
    for other in () if subject.run else catalog.runs.values():
        is_meanwhile = other.timebases == ["UTC"] and other.start < end and other.end > start
        is_here = bool({"", *subject.nodes} & set(other.nodes)) or subject.nodes == [NONE]
        if other.name != name and is_meanwhile and is_here and not _are_in_other_jobs(subject, other):
            raise HpcperfError(
                f"Run {other.name} is on the same nodes at the same time, and would lose a share of their energy to "
                f"the stored phases. {_remedy(other)} {_LOOK_ONLY}"
            )
    if not subject.window and catalog.jobs.parts:
        nodes = catalog.allocations.nodes if subject.nodes == [NONE] else subject.nodes
        if len(jobs := catalog.allocations.on(nodes).between(start, end).job):
            ids = listing(catalog.jobs.text("job", job) for job in jobs[:9].tolist())
            raise HpcperfError(f"Jobs ran on these nodes ({ids}). Store the phases of one, with --job ID. {_LOOK_ONLY}")


def _are_in_other_jobs(subject: Subject, other: Run) -> bool:
    """Each job's share of a node is settled before the runs in it divide that."""
    return subject.job is not None and len(other.jobs) == 1 and other.jobs != [subject.job]


def _remedy(other: Run) -> str:
    if other.is_detected:
        return f"It holds phases that were detected before; remove it, or find them anew with --run {other.name}."
    return "Its own regions can be asked about." if other.locations else f"Give --run {other.name}."


def _check_own_run(catalog: Catalog, subject: Subject, run: Run) -> None:
    if any(part.info.locations and not part.info.is_detected for part in catalog.parts if part.run == run.name):
        raise HpcperfError(
            f"Run {run.name} is traced, and detected phases would count its time and energy twice. To make some of its "
            f"regions phases, import it again with --phase PATTERN --replace. {_LOOK_ONLY}"
        )
    if subject.is_partial:
        raise HpcperfError(f"The phases of run {run.name} are stored for all its nodes or none. Leave out --node.")


def _digest(detection: Detection) -> str:
    digest = hashlib.sha256()
    for node in detection.nodes:
        for column in (node.segments.starts, node.segments.ends, node.kinds):
            digest.update(column.tobytes())
    return digest.hexdigest()


def _fill(detection: Detection, part: Part) -> None:
    subject = detection.subject
    part.is_trace, part.clock = True, Clock.UTC if subject.timebase == "UTC" else Clock.RELATIVE
    part.metadata = {"phases": _DETECTED}
    metrics = listing(channel.name for channel in detection.channels)
    part.note(
        "assumed",
        f"The phases of {subject.title} were detected from {metrics}, and not measured. Each node counts as one rank",
    )
    frames = Frames()
    kinds = max(int(node.kinds.max()) for node in detection.nodes) + 1
    ids = np.array([frames.add(part.region(phase_name(kind), phase=True)) for kind in range(kinds)])
    unknown = frames.add(Frame("phases", _DETECTED, region=False))
    by_node = {node.segments.node: node for node in detection.nodes}
    for location in _locations(subject):
        timeline = Timeline(part, frames, part.add_location(location))
        if subject.window:  # it keeps its whole extent, also where no phase is known
            start, end = (np.array([time]) for time in subject.window)
            timeline.feed_spans({"time": start, "end": end, "frame": np.array([unknown])})
        if node := by_node.get(location.node or NONE):
            spans = {"time": node.segments.starts, "end": node.segments.ends, "frame": ids[node.kinds]}
            timeline.feed_spans(spans | ({"iteration": node.iterations} if node.loop else {}))
        timeline.close()
    if len(part.locations) > len(subject.nodes):
        text = "Each metered device goes through its node's detected phases, and adds to duration; elapsed counts once"
        part.note("assumed", text)


def _locations(subject: Subject) -> list[Location]:
    """A device's energy goes only to its streams, so each metered device gets one."""
    devices: dict[str, set[str]] = defaultdict(set)
    with_host = set()
    for meter in filter(is_meter, subject.series):
        if level_of(meter) == "device":
            devices[node_of(meter)].add(meter.device)
        else:
            with_host.add(node_of(meter))
    locations = []
    for rank, name in enumerate(subject.nodes):
        node = "" if name == NONE else name
        if name in with_host or not devices[name]:
            locations.append(Location(rank, node=node))
        for device in sorted(devices[name] - {""} or devices[name]):  # beside named ones, the unnamed is their total
            locations.append(Location(rank, kind="stream", node=node, device=device))
    return locations
