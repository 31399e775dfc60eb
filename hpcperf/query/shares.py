"""Plans the attribution of signals: cuts time wherever the claims on them change, and scans each claim."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from hpcperf.kernels.intervals import merged_edges
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.shapes import IDLE, UNTRACED
from hpcperf.query.claims import Claim, Tenants, claimed_spans, claims_on, split_claim, streams_of
from hpcperf.query.fit.figures import SHARED, scan_fitted
from hpcperf.query.fit.rule import Rule
from hpcperf.query.job_shares import scan_jobs, scan_unmetered
from hpcperf.query.readings import Measurer, Reading, scaled, split_window
from hpcperf.query.rows import FIT, Rows
from hpcperf.query.scope import Scope
from hpcperf.query.signals import Signal
from hpcperf.query.tenancy import Place, Tenancy
from hpcperf.query.values import Column
from hpcperf.query.work import Work
from hpcperf.store.allocations import NO_JOBS, Holding
from hpcperf.store.runs import Run
from hpcperf.store.tables import ChunkReader

#: The fraction of a run that may lie in other jobs' time.
_SKEW = 0.1


class Planner:
    def __init__(self, scope: Scope, tenancy: Tenancy, reading: Reading, by_context: bool, rule: Rule) -> None:
        self._scope, self._tenancy, self._reading, self._by_context = scope, tenancy, reading, by_context
        self._rule, self._admitted = rule, set(scope.runs())
        #: Whether shares, and no fit, divide some signal among contexts.
        self.shares_contexts = False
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
        if not device or streams_of(tenants, device):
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
                now = meanwhile.between(low, high)
                for claim in claims_on(active, now, device, self._by_context, reading.is_amount):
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
        runs = claim.runs
        run, location, _ = claim.rest[0]
        rank = None if run is None or location is None else run.locations[location].rank
        if (runs and not self._admitted & set(runs)) or (rank is not None and not self._scope.may_hold({"rank": rank})):
            return
        reading = self._with_origin(signals, runs)
        shared = [signal for signal in signals if self._rule.divisions(signal, runs) is None]
        self.shares_contexts |= bool(shared and claim.busy)
        for window in self._scope.windows(reading.origin, start, end):
            for low, high, rows in split_claim(shared, claim, *window) if shared else ():
                yield Work(rows, partial(_scan, shared, claim, self._columns, reading, low, high))
            for signal in signals:
                yield from self._plan_fitted(signal, claim, reading, *window)

    def _plan_fitted(self, signal: Signal, claim: Claim, reading: Reading, start: int, end: int) -> Iterator[Work]:
        for number, division in self._rule.divisions(signal, claim.runs) or ():
            if (first := max(start, division.start)) < (last := min(end, division.end)):
                for low, high, rows in split_claim([signal], claim, first, last):
                    scan = partial(scan_fitted, signal, number, division.between(low, high), claim, self._columns)
                    yield Work(rows, partial(scan, reading, low, high))


def _scan(
    signals: list[Signal], claim: Claim, job_columns: dict[str, Column], reading: Reading, start: int, end: int,
    reader: ChunkReader,
) -> Iterator[Rows]:  # fmt: skip
    spans, shares = claimed_spans(reader, signals[0], claim, job_columns, reading, start, end)
    for rows, _ in spans if claim.busy else ():
        rows.constants = rows.constants | {FIT: SHARED}
    for signal in signals:
        measurer = Measurer(reader, signal, reading, start, end, shares)
        yield from (scaled(measurer.measure(rows), part) for rows, part in spans)
