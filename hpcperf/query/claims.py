"""Claims on a signal: which jobs, runs, ranks, threads and streams it belongs to at each time, and in what shares.

A node's signal is split among its jobs by cores, a job's equally among its ranks there, and a rank's among its threads
that are inside a region. A device's goes to its busy streams, or else is idle.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from hpcperf.kernels.intervals import merged_edges
from hpcperf.model.jobs import MOMENTS
from hpcperf.model.shapes import IDLE, NONE, UNATTRIBUTED, UNTRACED, Array, Columns, take
from hpcperf.query.job_shares import core_shares
from hpcperf.query.readings import Reading, level, split_window
from hpcperf.query.rows import JOB, Rows
from hpcperf.query.signals import ANY_DEVICE, Curve, Signal
from hpcperf.query.states import state_keys, states_between, unplaced
from hpcperf.query.values import Column
from hpcperf.store.allocations import Holding
from hpcperf.store.runs import Run
from hpcperf.store.tables import ChunkReader

Tenants = dict[Run, list[int]]


@dataclass(frozen=True)
class Claim:
    """Locations that divide a share of some signals among whichever of them are busy."""

    share: float
    busy: tuple[tuple[Run, int], ...] = ()
    #: Who gets what no busy location does: a run or none, a location or none, and their part of it.
    rest: tuple[tuple[Run | None, int | None, float], ...] = ((None, None, 1.0),)
    job: int | None = None

    @property
    def runs(self) -> list[Run]:
        return [run for run, _, _ in self.rest if run]


def _ranks(run: Run, locations: list[int]) -> list[list[int]]:
    """The threads of each rank; for a rank that has none, its streams."""
    ranks: dict[int | None, list[int]] = defaultdict(list)
    for location in locations:
        ranks[run.locations[location].rank].append(location)
    return [[at for at in found if run.locations[at].kind == "thread"] or found for found in ranks.values()]


def streams_of(tenants: Tenants, device: str) -> tuple[tuple[Run, int], ...]:
    places = ((run, at, run.locations[at]) for run, found in tenants.items() for at in found)
    return tuple(
        (run, at) for run, at, place in places if place.kind == "stream" and device in (place.device, ANY_DEVICE)
    )


def _claims_of_runs(tenants: Tenants, device: str, by_context: bool, is_amount: bool) -> list[Claim]:
    """How the runs that are active at one time divide a signal. Each sees the whole of a gauge."""
    if not is_amount and len(tenants) > 1:
        return [claim for run in tenants for claim in _claims_of_runs({run: tenants[run]}, device, by_context, False)]
    ranks = {run: _ranks(run, locations) or [[]] for run, locations in tenants.items()}
    total = sum(map(len, ranks.values()))
    if device and (by_context or len(tenants) > 1):
        return [Claim(1.0, streams_of(tenants, device), tuple((run, None, len(ranks[run]) / total) for run in tenants))]
    if not by_context:
        return [Claim(len(ranks[run]) / total, rest=((run, None, 1.0),)) for run in tenants]
    return [
        Claim(1 / total, tuple((run, at) for at in threads), ((run, threads[0] if threads else None, 1.0),))
        for run in tenants
        for threads in ranks[run]
    ]


def claims_on(tenants: Tenants, held: Holding, device: str, by_context: bool, is_amount: bool) -> list[Claim]:
    """The claims at one time. A job's share does not depend on which of its neighbours were traced."""
    shares = core_shares(held.cores, np.zeros(len(held.job), np.int32), 1) if is_amount else np.ones(len(held.job))
    claims = []
    for job, share in zip(held.job.tolist(), shares.tolist(), strict=True):
        own = {run: found for run, found in tenants.items() if run.jobs == [job]}
        inner = _claims_of_runs(own, device, by_context, is_amount) if own else [Claim(1.0)]
        claims += [replace(claim, share=claim.share * share, job=job) for claim in inner]
    outside = {run: found for run, found in tenants.items() if len(run.jobs) != 1 or run.jobs[0] not in held.job}
    if outside and not (is_amount and claims):
        claims += _claims_of_runs(outside, device, by_context, is_amount)
    return claims


def split_claim(signals: list[Signal], claim: Claim, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Windows of about a block of states for each location."""
    for low, high, rows in split_window(signals, start, end):
        blocks = [(entry.table, block) for run, at in claim.busy for entry, block in run.blocks_between(at, low, high)]
        firsts = sorted(int(table.first[block]) for table, block in blocks if table.first[block] > low)
        edges = sorted({low, high, *firsts[len(claim.busy) - 1 :: max(len(claim.busy), 1)]})
        states = sum(int(table.stop[block] - table.start[block]) for table, block in blocks)
        yield from ((a, b, (rows + states * len(signals)) // (len(edges) - 1)) for a, b in pairwise(edges))


def busy_states(reader: ChunkReader, run: Run, location: int, start: int, end: int, names: set[str]) -> Columns:
    states = states_between(reader, run, location, start, end, state_keys(run) & names)
    return take(states, run.is_busy[states["context"]])


def count_busy(states: list[Columns], start: int, end: int) -> tuple[Array, Array]:
    """The times at which the number of busy locations changes, and that number."""
    starts, ends = [np.array([start])], [np.array([start])]
    for busy in states:
        breaks = busy["time"][1:] != busy["end"][:-1]
        if len(busy["time"]):
            starts.append(busy["time"][np.append(True, breaks)])
            ends.append(busy["end"][np.append(breaks, True)])
    entered, left = np.sort(np.concatenate(starts)), np.sort(np.concatenate(ends))
    edges = merged_edges(entered, left, [end])
    return edges, np.searchsorted(entered, edges[:-1], "right") - np.searchsorted(left, edges[:-1], "right")


def claimed_spans(
    reader: ChunkReader, signal: Signal, claim: Claim, job_columns: dict[str, Column], reading: Reading, start: int,
    end: int,
) -> tuple[list[tuple[Rows, float]], Curve]:  # fmt: skip
    """The spans of a claim's owners in a window, each with its part; and the share that a span gets at each time."""
    states = [busy_states(reader, run, at, start, end, reading.reduction.names) for run, at in claim.busy]
    edges, busy = count_busy(states, start, end)
    share = claim.share / np.maximum(busy, 1)
    shares = Curve(edges, share, share) if busy.max() > 1 else level(start, end, claim.share)
    spans = []
    for (run, location), columns in zip(claim.busy, states, strict=True):
        ends = columns.pop("end")
        spans.append(
            (Rows(len(ends), {**columns, "location": np.full(len(ends), location, np.int32)}, run, end=ends), 1.0)
        )
    vacant = np.flatnonzero(busy == 0)
    for owner, at, part in claim.rest:
        rows = Rows(
            len(vacant), {"time": edges[vacant]}, owner, unowned=IDLE if owner else UNTRACED, end=edges[vacant + 1]
        )
        if owner and at is not None:
            rows.columns |= unplaced(rows.size, {"context"}) | {"location": np.full(rows.size, at, np.int32)}
            rows.unowned = NONE
        spans.append((rows, part))
    for rows, _ in spans:
        if claim.job is not None:
            rows.columns[JOB], rows.job_columns = np.full(rows.size, claim.job, np.int32), job_columns
        elif not (signal.series.run or reading.before):  # idle, as it is in a question about jobs alone
            rows.constants = {name: UNATTRIBUTED[IDLE] if name in (JOB, *MOMENTS) else IDLE for name in job_columns}
    return [(rows, part) for rows, part in spans if rows.size], shares
