"""The machine's nodes, and the jobs that its users run on them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hpcperf.model.times import DAY, HOUR, MINUTE, SECOND
from hpcperf.simulate.stencil import Rank
from hpcperf.simulate.steps import Steps, add

RACKS = {"r1": ("cn01", "cn02", "cn03", "cn04"), "r2": ("cn05", "cn06", "cn07", "cn08")}
NODES = tuple(node for nodes in RACKS.values() for node in nodes)
CORES = 32
#: The other jobs are numbered around it, so that examples can name it whatever the seed.
TRACED_JOB = 1007

#: The traced job's nodes stay idle this long before and after it, so that its warming stands alone.
_QUIET = 30 * MINUTE
_LAUNCH = 2 * SECOND
_FAILURE_RATE = 0.1
_STAGE, _STAGE_SPREAD = 20 * MINUTE, 0.12


class Workload(NamedTuple):
    name: str
    user: str
    nodes: int
    cores: int  # on each node
    hours: float
    watts_per_core: float
    #: Jobs that are submitted together.
    copies: int = 1


_WORKLOADS = (
    Workload("cfd", "user1", 4, CORES, 2.5, 9.5),
    Workload("md", "user2", 2, CORES, 4.0, 11.5),
    Workload("sweep", "user3", 1, CORES // 2, 2.0, 10.0, copies=3),
    Workload("train", "user4", 1, CORES, 5.0, 12.0),
    Workload("analysis", "user5", 1, CORES // 4, 1.0, 6.0),
)


@dataclass(frozen=True, eq=False)
class Job:
    name: str
    user: str
    submit: int
    start: int
    end: int
    cores: int  # on each node
    #: What it adds to the idle power of each of its nodes.
    power: dict[str, Steps]
    failed: bool = False
    id: int = 0


def schedule_jobs(start: int, end: int, jobs_per_day: int, ranks: list[Rank], random: np.random.Generator) -> list[Job]:
    """The traced job and others that arrive at random, by submit time. One that could not end in time is left out."""
    traced = _traced_job(ranks)
    reservation = replace(traced, start=traced.start - _QUIET, end=traced.end + _QUIET)
    placed: list[Job] = []
    for submit, workload in _submissions(start, end, jobs_per_day, random):
        failed = bool(random.random() < _FAILURE_RATE)
        length = _whole_seconds(workload.hours * HOUR * random.uniform(*((0.05, 0.4) if failed else (0.5, 1.5))))
        begin, nodes = _first_fit(workload, submit, length, [reservation, *placed])
        if begin + length < end:
            power = dict.fromkeys(nodes, _stages(workload, begin, begin + length, random))
            placed.append(
                Job(workload.name, workload.user, submit, begin, begin + length, workload.cores, power, failed)
            )
    jobs = sorted([traced, *placed], key=lambda job: job.submit)
    return [replace(job, id=number) for number, job in enumerate(jobs, TRACED_JOB - jobs.index(traced))]


def _whole_seconds(nanoseconds: float) -> int:
    """Slurm's stamps have no fractions."""
    return int(nanoseconds // SECOND) * SECOND


def _traced_job(ranks: list[Rank]) -> Job:
    start = ranks[0].work[0].start - _LAUNCH
    end = _whole_seconds(max(rank.now for rank in ranks)) + _LAUNCH
    nodes = dict.fromkeys(rank.node for rank in ranks)
    power = {node: add(rank.power() for rank in ranks if rank.node == node) for node in nodes}
    return Job("stencil", "user1", start - MINUTE, start, end, CORES, power)


def _submissions(start: int, end: int, per_day: int, random: np.random.Generator) -> list[tuple[int, Workload]]:
    count = round(per_day * (end - start) / DAY)
    chosen: list[tuple[int, Workload]] = []
    while len(chosen) < count:
        workload = _WORKLOADS[random.integers(len(_WORKLOADS))]
        chosen += [(start + _whole_seconds(random.uniform(0, end - start)), workload)] * workload.copies
    return sorted(chosen[:count])


def _first_fit(workload: Workload, submit: int, length: int, placed: list[Job]) -> tuple[int, list[str]]:
    """The earliest start with enough free cores. The fullest nodes go first, so small jobs share."""
    ahead = [job for job in placed if job.end > submit]
    for start in sorted({submit + SECOND, *(job.end for job in ahead)}):
        overlapping = [job for job in ahead if job.start < start + length and job.end > start]
        free = {node: CORES - sum(job.cores for job in overlapping if node in job.power) for node in NODES}
        fitting = sorted((node for node in NODES if free[node] >= workload.cores), key=free.__getitem__)
        if len(fitting) >= workload.nodes:
            break
    return start, sorted(fitting[: workload.nodes])


def _stages(workload: Workload, start: int, end: int, random: np.random.Generator) -> Steps:
    edges = np.append(np.arange(start, end, _STAGE), end)
    spread = random.uniform(1 - _STAGE_SPREAD, 1 + _STAGE_SPREAD, len(edges) - 1)
    return Steps(edges, workload.cores * workload.watts_per_core * spread)
