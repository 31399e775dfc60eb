"""The right answers, worked out from the simulation's exact power and not from any file."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from hpcperf.model.times import SECOND
from hpcperf.simulate.physics import Plant
from hpcperf.simulate.schedule import Job
from hpcperf.simulate.stencil import RANK_NODES, Rank
from hpcperf.simulate.steps import Steps, add


@dataclass(frozen=True)
class Truth:
    """What perfect meters would give. Energy is divided by hpcperf's rules of shares."""

    #: Summed over the ranks of the traced run.
    seconds_by_phase: dict[str, float]
    cache_misses_by_phase: dict[str, int]
    #: A node's power goes to its ranks in equal parts.
    joules_by_phase: dict[str, float]
    #: A node's power goes to its jobs by their cores.
    joules_by_job: dict[str, float] = field(repr=False)
    joules_by_user: dict[str, float]
    #: Of nodes while they have no job.
    idle_joules: float
    cooling_joules: float
    pue: float
    #: Each node's power in watts: `values[i]` from `edges[i]` to `edges[i + 1]`, in Unix nanoseconds.
    power: dict[str, Steps] = field(repr=False, compare=False)


def job_energies(jobs: list[Job], power: dict[str, Steps]) -> dict[Job, dict[str, float]]:
    """Each job's joules on each of its nodes."""
    joules: dict[Job, dict[str, float]] = {job: {} for job in jobs}
    for node, watts in power.items():
        tenants = {job: Steps.level(job.start, job.end, job.cores) for job in jobs if node in job.power}
        if not tenants:
            continue
        taken = add(tenants.values())
        per_core = watts.integrals(taken.edges) / np.maximum(taken.values, 1)
        for job, cores in tenants.items():
            joules[job][node] = float(per_core @ cores.on(taken.edges))
    return joules


def find_truth(
    ranks: list[Rank], energies: dict[Job, dict[str, float]], power: dict[str, Steps], plant: Plant
) -> Truth:
    nanoseconds: Counter[str] = Counter()
    misses: Counter[str] = Counter()
    by_phase: dict[str, float] = defaultdict(float)
    for rank in ranks:
        drawn = power[rank.node].integrals(rank.power().edges) / RANK_NODES.count(rank.node)
        for work, joules in zip(rank.work, drawn.tolist(), strict=True):
            nanoseconds[work.phase] += work.end - work.start
            misses[work.phase] += work.misses
            by_phase[work.phase] += joules
    by_job = {job: sum(by_node.values()) for job, by_node in energies.items()}
    users = sorted({job.user for job in by_job})
    total = sum(watts.integral() for watts in power.values())
    return Truth(
        seconds_by_phase={phase: length / SECOND for phase, length in nanoseconds.items()},
        cache_misses_by_phase=dict(misses),
        joules_by_phase=dict(by_phase),
        joules_by_job={str(job.id): joules for job, joules in by_job.items()},
        joules_by_user={user: sum(joules for job, joules in by_job.items() if job.user == user) for user in users},
        idle_joules=total - sum(by_job.values()),
        cooling_joules=plant.cooling.integral(),
        pue=plant.facility.integral() / total,
        power=power,
    )
