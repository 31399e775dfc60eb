"""A signal divided among jobs. Jobs that share a node split its amounts by their allocated cores."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hpcperf.kernels.groups import expand_ranges, group_sums
from hpcperf.kernels.intervals import merged_edges
from hpcperf.model.shapes import IDLE, UNTRACED, Array
from hpcperf.query.readings import Measurer, Reading, level, scaled
from hpcperf.query.rows import JOB, Rows
from hpcperf.query.signals import Signal
from hpcperf.query.sources import SERIES
from hpcperf.query.values import Column
from hpcperf.store.allocations import Holding
from hpcperf.store.tables import ChunkReader


def core_shares(cores: Array, pieces: Array, size: int) -> Array:
    """Each job's share of its piece of time. Where one job's cores are not known, the shares are equal."""
    unknown = group_sums(pieces, np.isnan(cores), size) > 0
    weights = np.where(unknown[pieces], 1.0, cores)
    return np.asarray(weights / group_sums(pieces, weights, size)[pieces])


def scan_jobs(
    signals: list[Signal], held: Holding, fraction: float, columns: dict[str, Column], reading: Reading, start: int,
    end: int, reader: ChunkReader,
) -> Iterator[Rows]:  # fmt: skip
    """A window in which no run is traced: each job's part is untraced, and what lies between jobs is idle."""
    held = held.between(start, end)
    edges = merged_edges([start, end], held.start, held.end)
    first = np.searchsorted(edges, held.start)
    owners, pieces = expand_ranges(first, np.searchsorted(edges, held.end) - first)
    if reading.is_amount:
        shares = fraction * core_shares(held.cores[owners], pieces.astype(np.int32), len(edges))
        busy = Rows(len(pieces), {"time": edges[pieces], JOB: held.job[owners]}, end=edges[pieces + 1])
    else:
        shares, busy = np.ones(len(held.job)), Rows(len(held.job), {"time": held.start, JOB: held.job}, end=held.end)
    busy = replace(busy, job_columns=columns, unowned=UNTRACED)
    vacant = np.flatnonzero(np.bincount(pieces, minlength=len(edges) - 1) == 0)
    first_reading, last_reading = min(s.extent[0] for s in signals), max(s.extent[1] for s in signals) + reading.closed
    starts, ends = np.maximum(edges[vacant], first_reading), np.minimum(edges[vacant + 1], last_reading)
    idle = Rows(int(np.sum(ends > starts)), {"time": starts[ends > starts]}, unowned=IDLE, end=ends[ends > starts])
    for signal in signals:
        measurer = Measurer(reader, signal, reading, start, end, level(start, end, 1.0))
        if busy.size:
            yield measurer.measure(replace(busy, extras={"share": shares}))
        if idle.size and not reading.before:
            yield scaled(measurer.measure(idle), fraction)


def scan_unmetered(
    held: Holding, keys: dict[str, str], columns: dict[str, Column], reading: Reading, reader: ChunkReader
) -> Iterator[Rows]:
    """The time of jobs on a node with no signal, all of it uncovered."""
    spans = Rows(
        len(held.job), {"time": held.start.copy(), JOB: held.job}, None, {**keys, SERIES: -1}, reading.origin, True
    )
    rows = reading.reduction.cut(replace(spans, end=held.end.copy(), job_columns=columns))
    assert rows.end is not None
    nothing = np.zeros(rows.size)
    yield replace(
        rows,
        value=nothing,
        extras={"covered": nothing, "wanted": (rows.end - rows.ids("time")) / 1e9, "brief": nothing},
    )
