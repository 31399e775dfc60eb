"""Attribution by shares: which jobs, runs, ranks, threads and streams a signal belongs to at each time.

A node's signal is split among its jobs by cores, a job's equally among its ranks there, and a rank's among its threads
that are inside a region. A device's goes to its busy streams, or else is idle.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from hpcperf.kernels.intervals import merged_edges
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.jobs import MOMENTS
from hpcperf.model.shapes import IDLE, NONE, UNATTRIBUTED, UNTRACED, Array, Columns, take
from hpcperf.query.job_shares import core_shares, scan_jobs, scan_unmetered
from hpcperf.query.readings import Measurer, Reading, level, scaled, split_window
from hpcperf.query.rows import JOB, Rows
from hpcperf.query.scope import Scope
from hpcperf.query.signals import ANY_DEVICE, Curve, Signal
from hpcperf.query.states import state_keys, states_between, unplaced
from hpcperf.query.tenancy import Place, Tenancy
from hpcperf.query.values import Column
from hpcperf.query.work import Work
from hpcperf.store.allocations import NO_JOBS, Holding
from hpcperf.store.runs import Run
from hpcperf.store.tables import ChunkReader

Tenants = dict[Run, list[int]]
#: The fraction of a run that may lie in other jobs' time.
_SKEW = 0.1


@dataclass(frozen=True)
class Claim:
    """Locations that divide a share of some signals among whichever of them are busy."""

    share: float
    busy: tuple[tuple[Run, int], ...] = ()
    #: Who gets what no busy location does: a run or none, a location or none, and their part of it.
    rest: tuple[tuple[Run | None, int | None, float], ...] = ((None, None, 1.0),)
    job: int | None = None


def _ranks(run: Run, locations: list[int]) -> list[list[int]]:
    """The threads of each rank; for a rank that has none, its streams."""
    ranks: dict[int | None, list[int]] = defaultdict(list)
    for location in locations:
        ranks[run.locations[location].rank].append(location)
    return [[at for at in found if run.locations[at].kind == "thread"] or found for found in ranks.values()]


def _streams(tenants: Tenants, device: str) -> tuple[tuple[Run, int], ...]:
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
        return [Claim(1.0, _streams(tenants, device), tuple((run, None, len(ranks[run]) / total) for run in tenants))]
    if not by_context:
        return [Claim(len(ranks[run]) / total, rest=((run, None, 1.0),)) for run in tenants]
    return [
        Claim(1 / total, tuple((run, at) for at in threads), ((run, threads[0] if threads else None, 1.0),))
        for run in tenants
        for threads in ranks[run]
    ]


def _claims(tenants: Tenants, held: Holding, device: str, by_context: bool, is_amount: bool) -> list[Claim]:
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


class Planner:
    def __init__(self, scope: Scope, tenancy: Tenancy, reading: Reading, by_context: bool) -> None:
        self._scope, self._tenancy, self._reading, self._by_context = scope, tenancy, reading, by_context
        self._admitted = set(scope.runs())
        self._columns = scope.job_columns(reading.reduction.names)
        self._wanted_jobs = scope.wanted_jobs(self._columns)
        self._wants_idle = scope.may_hold(dict.fromkeys([*self._columns, "run"], IDLE))
        if self._columns and not (scope.where and scope.where.names() & {*self._columns, "run"}):
            scope.refuse_offsets("An offset counts from the start of one job or run. Name it in WHERE.")
        self._wants_untraced = scope.may_hold({"run": UNTRACED})
        #: The jobs on whose nodes and in whose time there is some signal.
        self.reached = np.zeros(len(self._wanted_jobs), bool)

    def plan(self, signals: list[Signal]) -> list[Work]:
        together: dict[tuple[object, ...], list[Signal]] = defaultdict(list)
        for signal in signals:
            series = signal.series
            together[series.timebase, signal.nodes, series.run, series.location, signal.device].append(signal)
        return [
            piece
            for group in together.values()
            for place in self._tenancy.places(group[0])
            for piece in self._plan_place(group, place)
        ]

    def plan_unmetered(self) -> Iterator[Work]:
        """A job that is measured on only some of its nodes must show that in its coverage."""
        catalog, partly = self._scope.catalog, []
        reading = replace(self._reading, origin=self._scope.origin_for("UTC", None))
        for node in self._tenancy.unmetered_nodes():
            held, keys = catalog.allocations.on([node]), {"node": node, **catalog.place_of(node)}
            held = held.take(np.flatnonzero((self.reached & self._wanted_jobs)[held.job]))
            if len(held.job) and self._scope.may_hold(keys):
                partly.append(node)
                yield Work(len(held.job), partial(scan_unmetered, held, keys, self._columns, reading))
        if partly:
            self._scope.note(f"Some jobs are partial: there is no {self._tenancy.measure} for {listing(partly)}.")

    def note_jobs(self) -> None:
        catalog, scope = self._scope.catalog, self._scope
        jobs, counted = catalog.jobs, self._wanted_jobs & self.reached
        for part in jobs.parts:
            scope.uses(part)
        if self._reading.is_amount and counted.any():
            scope.note("A node's energy goes to the jobs that hold it, split by their allocated cores.")
        elif self._tenancy.measure == "power":
            scope.note(
                "This is the power of whole nodes or racks, shared or not. A job's own is sum(energy) / sum(elapsed)."
            )
        if len(interrupted := np.flatnonzero(counted & catalog.allocations.interrupted)):
            ids = listing(jobs.text("job", job) for job in interrupted[:9].tolist())
            scope.note(
                f"Job {ids} ran for less than its start to its end, as when suspended, so its window, and what it "
                "gets, is uncertain."
            )
        if "job" in self._reading.reduction.names and len(np.unique(codes := jobs.values("job")[counted])) < len(codes):
            scope.note("Some job ids stand for several jobs. Add `submit` or `cluster` to the keys to tell them apart.")

    def _device(self, device: str, tenants: Tenants) -> str:
        """A gauge of a device with no traced work is shown by the host's contexts."""
        if not device or _streams(tenants, device):
            return device
        if self._reading.is_amount and self._by_context and tenants:
            self._scope.note(f"Device {device} ran no traced work, so what it used is (idle).")
        return device * self._reading.is_amount

    def _plan_place(self, signals: list[Signal], place: Place) -> Iterator[Work]:
        scope, reading, held = self._scope, self._reading, place.jobs
        first, last = min(s.extent[0] for s in signals), max(s.extent[1] for s in signals) + reading.closed
        extents = {run: (run.start, run.end + reading.closed) for run in place.runs}
        if reading.before:
            extents = {run: (run.start - reading.before, run.start) for run in place.runs}
            held = NO_JOBS if self._tenancy.by_run else held._replace(start=held.start - reading.before, end=held.start)
        if any(signal.series.readings for signal in signals):
            self.reached[held.between(first, last).job] = True
        for run in self._admitted & set(place.runs) if self._by_context else ():
            for part in run.parts:
                scope.uses(part)
        device = self._device(signals[0].device, place.runs)
        ends = (int(held.start.min(initial=first)), int(held.end.max(initial=last)))
        for start, end in pairwise(sorted({*ends, *(edge for extent in extents.values() for edge in extent)})):
            active = {run: found for run, found in place.runs.items() if extents[run][0] <= start < extents[run][1]}
            if not active:
                yield from self._plan_untraced(signals, held, place.fraction, start, end)
                continue
            meanwhile = held.between(start, end)
            self._check_strangers(active, meanwhile)
            for low, high in pairwise(np.unique([start, end, *meanwhile.start, *meanwhile.end]).tolist()):
                for claim in _claims(active, meanwhile.between(low, high), device, self._by_context, reading.is_amount):
                    yield from self._plan_claim(signals, replace(claim, share=claim.share * place.fraction), low, high)

    def _check_strangers(self, runs: Tenants, held: Holding) -> None:
        """While only other jobs hold a run's node, the energy is theirs. A little of that is the clocks' doing."""
        for run in self._admitted & set(runs) if self._reading.is_amount else ():
            own = np.isin(held.job, run.jobs)
            edges = merged_edges(held.start, held.end)
            counts = [
                (held.start[rows, None] <= edges[:-1]) & (held.end[rows, None] > edges[:-1]) for rows in (own, ~own)
            ]
            lost = int(np.diff(edges)[~counts[0].any(axis=0) & counts[1].any(axis=0)].sum())
            ids = listing(self._scope.catalog.jobs.text("job", job) for job in held.job[~own][:9].tolist())
            if lost > _SKEW * (run.end - run.start):
                raise HpcperfError(
                    f"For {lost / 1e9:g} s of run {run.name}, the log gives its node only to other jobs ({ids}), so "
                    "its "
                    "share is not known. Import its own job, or name that with --set job=ID --replace."
                )
            if lost:
                self._scope.note(f"For {lost / 1e9:g} s of run {run.name}, its node's energy went to job {ids}.")

    def _with_origin(self, signals: list[Signal], runs: list[Run]) -> Reading:
        series = signals[0].series
        is_of_run = len(runs) == 1 and ("run" in self._reading.reduction.names or not self._columns)
        origin = runs[0].start if is_of_run else self._scope.origin_for(series.timebase, series.run)
        return replace(self._reading, origin=origin)

    def _plan_untraced(
        self, signals: list[Signal], held: Holding, fraction: float, start: int, end: int
    ) -> Iterator[Work]:
        if not self._wants_idle:
            wanted = held.take(np.flatnonzero(self._wanted_jobs[held.job])).between(start, end)
            if not len(wanted.job) or not self._wants_untraced:
                return
            start, end = int(wanted.start.min()), int(wanted.end.max())
        reading = self._with_origin(signals, [])
        for window in self._scope.windows(reading.origin, start, end):
            for low, high, rows in split_window(signals, *window):
                yield Work(rows, partial(scan_jobs, signals, held, fraction, self._columns, reading, low, high))

    def _plan_claim(self, signals: list[Signal], claim: Claim, start: int, end: int) -> Iterator[Work]:
        runs = [run for run, _, _ in claim.rest if run]
        run, location, _ = claim.rest[0]
        rank = None if run is None or location is None else run.locations[location].rank
        if (runs and not self._admitted & set(runs)) or (rank is not None and not self._scope.may_hold({"rank": rank})):
            return
        reading = self._with_origin(signals, runs)
        for window in self._scope.windows(reading.origin, start, end):
            for low, high, rows in _split(signals, claim, *window):
                yield Work(rows, partial(_scan, signals, claim, self._columns, reading, low, high))


def _split(signals: list[Signal], claim: Claim, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Windows of about a block of states for each location."""
    for low, high, rows in split_window(signals, start, end):
        blocks = [(entry.table, block) for run, at in claim.busy for entry, block in run.blocks_between(at, low, high)]
        firsts = sorted(int(table.first[block]) for table, block in blocks if table.first[block] > low)
        edges = sorted({low, high, *firsts[len(claim.busy) - 1 :: max(len(claim.busy), 1)]})
        states = sum(int(table.stop[block] - table.start[block]) for table, block in blocks)
        yield from ((a, b, (rows + states * len(signals)) // (len(edges) - 1)) for a, b in pairwise(edges))


def _busy_states(reader: ChunkReader, run: Run, location: int, start: int, end: int, names: set[str]) -> Columns:
    states = states_between(reader, run, location, start, end, state_keys(run) & names)
    return take(states, run.is_busy[states["context"]])


def _occupancy(states: list[Columns], start: int, end: int) -> tuple[Array, Array]:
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


def _scan(
    signals: list[Signal], claim: Claim, job_columns: dict[str, Column], reading: Reading, start: int, end: int,
    reader: ChunkReader,
) -> Iterator[Rows]:  # fmt: skip
    states = [_busy_states(reader, run, at, start, end, reading.reduction.names) for run, at in claim.busy]
    edges, busy = _occupancy(states, start, end)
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
        elif not (signals[0].series.run or reading.before):  # idle, as it is in a question about jobs alone
            rows.constants = {name: UNATTRIBUTED[IDLE] if name in (JOB, *MOMENTS) else IDLE for name in job_columns}
    for signal in signals:
        measurer = Measurer(reader, signal, reading, start, end, shares)
        yield from (scaled(measurer.measure(rows), part) for rows, part in spans if rows.size)
