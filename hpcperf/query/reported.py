"""The energy that the scheduler reports, for jobs that no meter reaches."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import Array, as_floats
from hpcperf.model.times import SECOND
from hpcperf.query.readings import Reading
from hpcperf.query.rows import JOB, Rows
from hpcperf.query.scope import Scope
from hpcperf.query.work import Work
from hpcperf.store.tables import ChunkReader


def plan_reported_energy(
    scope: Scope, reading: Reading, unmetered: Array, factor: float | None, has_meters: bool
) -> list[Work]:
    """Such a job with no report still gets its row, with no value. `factor` is None if a total cannot be weighted."""
    jobs, allocations, reduction = scope.catalog.jobs, scope.catalog.allocations, reading.reduction
    columns = scope.job_columns(reduction.names)
    energy = as_floats(jobs.values("consumed_energy")) * (np.nan if factor is None else factor)
    if reduction.names - set(columns) - {"time", JOB}:  # a job's total says nothing of a node or a rack
        return []
    needs_times = "time" in reduction.names
    rows = np.flatnonzero(
        unmetered & scope.wanted_jobs(columns) & (allocations.ran | (~np.isnan(energy) & (not needs_times)))
    )
    reported = int(np.sum(~np.isnan(energy[rows])))
    if not has_meters and np.isnan(energy).all():
        raise HpcperfError(
            "There is no meter, and the job log reports no energy. Import a power log, or sacct's ConsumedEnergy."
        )
    for part in jobs.parts:
        scope.uses(part)
    if reported:
        beside = (
            ", which is not part of the meters' total" * has_meters
            + "; it was spread evenly over each job's time" * needs_times
        )
        scope.note(
            f"For {reported:,} job{'s' * (reported > 1)} that no meter covers, energy is the scheduler's "
            f"ConsumedEnergy{beside}."
        )
    if factor is None and len(rows):
        scope.note(
            f"{len(rows):,} of the jobs have no meter, and so get nothing of what varies in time, such as cooling."
        )
    elif reported < len(rows):
        scope.note(
            f"There is no energy for {len(rows) - reported:,} of the jobs that ran: neither a meter nor the scheduler "
            "gives any."
        )
    if "time" in reduction.keys:
        scope.wall_clocks.add(True)
    starts = np.where(allocations.ran[rows], allocations.start[rows], 0)
    ends = np.where(allocations.ran[rows], allocations.end[rows], SECOND)
    origin = scope.origin_for("UTC", None)
    spans = Rows(
        len(rows),
        {"time": starts, JOB: rows.astype(np.int32)},
        origin=origin,
        on_wall_clock=True,
        end=ends,
        job_columns=columns,
    )
    spans.extras = {
        "power": energy[rows] * SECOND / (ends - starts),
        "nodes": np.maximum(allocations.node_counts[rows], 1),
    }
    return [Work(len(rows), partial(_scan, spans, reading))]


def _scan(spans: Rows, reading: Reading, reader: ChunkReader) -> Iterator[Rows]:
    rows = reading.reduction.cut(spans.take(np.arange(spans.size)))
    assert rows.end is not None
    seconds, power = (rows.end - rows.ids("time")) / SECOND, rows.extras["power"]
    wanted = seconds * rows.extras["nodes"]
    rows.value = np.nan_to_num(power) * seconds
    rows.extras = {"covered": wanted * ~np.isnan(power), "wanted": wanted, "brief": np.zeros(rows.size)}
    yield rows
