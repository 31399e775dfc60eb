"""A small machine's files, in the formats of real tools, and the truth behind them."""

import os
import tempfile
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

import numpy as np

from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import Array
from hpcperf.model.times import DAY, HOUR, MINUTE, SECOND
from hpcperf.simulate import logs
from hpcperf.simulate.delivery import deliver
from hpcperf.simulate.physics import node_power, run_plant
from hpcperf.simulate.schedule import NODES, TRACED_JOB, Job, schedule_jobs
from hpcperf.simulate.stencil import Rank, run_stencil
from hpcperf.simulate.trace import write_trace
from hpcperf.simulate.truth import Truth, find_truth, job_energies

FIRST_DAY = "2026-03-02"

_START = int(np.datetime64(FIRST_DAY, "ns").astype(np.int64))
RUN_START = _START + 10 * HOUR
_SLOW_STEP, _FAST_STEP = MINUTE, SECOND // 50
TRACE, _JOBS, _SITE, _BUILDING = "stencil/traces.otf2", "sacct.txt", "site.toml", "building.csv"
_NODE_TABLES = "nodes-1.csv", "nodes-2.csv", "nodes-3.csv"


@dataclass(frozen=True)
class Machine:
    """What `simulate_machine` wrote, and the answers that those files should give."""

    #: The OTF2 archive of the traced job.
    trace: Path
    #: The `sacct -P` dump.
    jobs: Path
    #: Power and `cpu_temp` before, during and after the traced job: each minute, and on its nodes 50 times a second.
    nodes: tuple[Path, ...]
    #: Inlet temperatures, the cooling plant's power and the facility's.
    building: Path
    site: Path
    traced_job: str
    truth: Truth


def simulate_machine(
    folder: str | os.PathLike[str], *, seed: int = 0, days: int = 3, jobs_per_day: int = 24, iterations: int = 40
) -> Machine:
    """Write the files of a simulated machine of eight nodes. The same arguments give the same bytes.

    Parameters
    ----------
    folder
        Where to write; it is made if need be. Only files that the simulator itself wrote there are replaced.
    seed
        Decides the jobs, the ranks' jitter and the sensors' noise.
    days
        The length of the logs, from 2026-03-02 00:00 UTC.
    jobs_per_day
        Jobs submitted beside the traced one. Those that could not end within the logs are left out.
    iterations
        Of the traced stencil run, which starts at 10:00 on the first day. Each takes about 3 seconds.
    """
    require_whole("seed", seed, 0, 2**64 - 1)
    require_whole("days", days, 1, 90)
    require_whole("jobs_per_day", jobs_per_day, 0, 50)
    require_whole("iterations", iterations, 1, 5000)
    # Separate streams, so that one size does not change what the others decide.
    for_run, for_jobs, for_sensors = np.random.default_rng(seed).spawn(3)
    end = _START + int(days) * DAY
    ranks = run_stencil(RUN_START, iterations, for_run)
    jobs = schedule_jobs(_START, end, jobs_per_day, ranks, for_jobs)
    power = node_power(jobs, _START, end)
    plant = run_plant(power, _START, end)
    energies = job_energies(jobs, power)

    traced = next(job for job in jobs if job.id == TRACED_JOB)
    tables = zip(_NODE_TABLES, _reading_times(traced, end), strict=True)
    texts = {name: logs.node_table(power, plant, times, for_sensors) for name, times in tables}
    texts[_BUILDING] = logs.building_table(plant, for_sensors)
    texts[_JOBS], texts[_SITE] = logs.sacct_dump(energies), logs.site_file()
    root = Path(folder).expanduser()
    deliver({name: text.encode() for name, text in texts.items()} | trace_files(ranks), root)
    return Machine(
        trace=root / TRACE,
        jobs=root / _JOBS,
        nodes=tuple(root / name for name in _NODE_TABLES),
        building=root / _BUILDING,
        site=root / _SITE,
        traced_job=str(TRACED_JOB),
        truth=find_truth(ranks, energies, power, plant),
    )


def require_whole(name: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise HpcperfError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def _reading_times(traced: Job, end: int) -> list[dict[str, Array]]:
    """When each node is read before, during and after the traced job, whose nodes are read fast."""
    # Whole slow steps, so that none of them spans the job's start or end.
    first, last = traced.start // _SLOW_STEP * _SLOW_STEP, (traced.end // _SLOW_STEP + 1) * _SLOW_STEP
    return [
        dict.fromkeys(NODES, np.arange(_START, first, _SLOW_STEP)),
        {node: np.arange(first, last + 1, _FAST_STEP if node in traced.power else _SLOW_STEP) for node in NODES},
        dict.fromkeys(NODES, np.arange(last + _SLOW_STEP, end + 1, _SLOW_STEP)),
    ]


def trace_files(ranks: list[Rank]) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        write_trace(Path(scratch, TRACE), ranks)
        paths = sorted(path for path in Path(scratch).rglob("*") if path.is_file())
        return {path.relative_to(scratch).as_posix(): path.read_bytes() for path in paths}
