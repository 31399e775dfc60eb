"""Links a run to the job that it ran in. The job can then anchor its clock and name its node."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from hpcperf.model.notes import Note
from hpcperf.model.shapes import NONE
from hpcperf.model.times import SECOND, Clock, format_stamp
from hpcperf.store.allocations import Allocations
from hpcperf.store.records import Records
from hpcperf.store.runs import Run, StoredPart

#: Where `--set` or a tool's own metadata may name the job.
_JOB_KEYS = ("job", "job_id", "jobid", "slurm_job_id", "slurm_jobid", "slurm.job.id", "pbs_jobid")
#: What a run takes over from its job, as keys.
INHERITED = ("job", "user", "account", "group", "partition", "cluster")


def candidate_jobs(run: Run, jobs: Records, allocations: Allocations) -> list[int]:
    """The job that a run names; or else those that hold all its nodes for most of its time."""
    metadata = {key.casefold(): value for key, value in run.metadata.items()}
    named = next((metadata[key] for key in _JOB_KEYS if key in metadata), None)
    candidates = np.flatnonzero(allocations.ran)
    if named is not None:
        candidates = candidates[(jobs.labels("job") == named)[jobs.values("job")[candidates]]]
        if len(candidates) <= 1 or run.clock != Clock.UTC:
            return list(candidates.tolist())
    elif run.clock != Clock.UTC or not all(run.nodes) or not run.nodes:
        return []
    shared = np.minimum(allocations.end[candidates], run.end) - np.maximum(allocations.start[candidates], run.start)
    candidates = candidates[(shared >= 0) & (shared >= (run.end - run.start) / 2)]
    return [job for job in candidates.tolist() if named is not None or set(run.nodes) <= set(allocations.nodes_of(job))]


def placed_by_job(run: Run, parts: list[StoredPart], job: int, allocations: Allocations) -> list[StoredPart]:
    """A run's parts, with the job's start for a clock that has no zero and its one node for locations with none."""
    nodes, start = allocations.nodes_of(job), int(allocations.start[job])
    placed = []
    for part in parts:
        info = part.info
        if info.clock == run.clock == Clock.RELATIVE:
            slack = (int(allocations.end[job]) - start - (run.end - run.start)) / SECOND
            text = (
                f"Run {run.name} has no wall clock, and was taken to begin with its job, at {format_stamp(start)}. "
                + (f"It may have begun up to {slack:.0f} s later" if slack >= 0 else "It outlasts that job")
            )
            info = structs.replace(
                info,
                clock=Clock.UTC,
                shift=info.shift + start - run.start,
                notes=[*info.notes, Note("assumed", text)] if part is run.parts[0] else info.notes,
            )
        if len(nodes) == 1 and not any(run.nodes):
            locations = [structs.replace(place, node=nodes[0]) for place in info.locations]
            series = [structs.replace(one, node=one.node or nodes[0]) if info.is_trace else one for one in info.series]
            info = structs.replace(info, locations=locations, series=series)
        placed.append(replace(part, info=info))
    return placed


def inherited_keys(jobs: Records, job: int) -> dict[str, str]:
    return {key: value for key in INHERITED if (value := jobs.text(key, job)) != NONE}
