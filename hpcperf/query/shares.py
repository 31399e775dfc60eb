"""Attribution by shares: which runs, ranks, threads and streams a signal belongs to at each time.

A node's signal is split equally among its ranks, and a rank's among its threads that are inside a region. A device's
goes to its busy streams, or else is idle.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from hpcperf.model.activity import INACTIVE
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.shapes import IDLE, NONE, Array, Columns, take
from hpcperf.query.readings import Measurer, View, level, split_window
from hpcperf.query.reduction import Reduction
from hpcperf.query.rows import Rows
from hpcperf.query.scope import Scope
from hpcperf.query.signals import Curve, Signal
from hpcperf.query.states import state_keys, states_between, unplaced
from hpcperf.query.work import Work
from hpcperf.store.runs import Run
from hpcperf.store.tables import ChunkReader


@dataclass(frozen=True)
class Claim:
    """Locations that divide a share of some signals among whichever of them are busy."""

    share: float
    busy: tuple[tuple[Run, int], ...] = ()
    #: Who gets what no busy location does: a run or none, a location or none, and their part of it.
    rest: tuple[tuple[Run | None, int | None, float], ...] = ((None, None, 1.0),)


@dataclass
class Tenancy:
    """The runs that signals can belong to."""

    scope: Scope
    signals: list[Signal]

    def __post_init__(self) -> None:
        self._nodes = {signal.series.node for signal in self.signals if not signal.series.run} - {""}
        self._by_node: dict[Run, dict[str, list[int]]] = {}
        for run in self.scope.catalog.runs.values():
            places: dict[str, list[int]] = {node: [] for node in run.nodes}
            for location, place in enumerate(run.locations):
                places[place.node].append(location)
            self._by_node[run] = places

    def of(self, signal: Signal) -> dict[Run, list[int]]:
        """The runs on a signal's clock and node, each with its locations there."""
        series, node, found = signal.series, signal.series.node, {}
        for run in [series.run] if series.run else self._by_node:
            places = self._by_node[run]
            if run.timebases != [series.timebase]:
                continue
            if series.location is not None:
                own = run.locations[series.location]
                ranks = [index for index, place in enumerate(run.locations) if place.rank == own.rank]
                found[run] = [series.location] if series.metric.scope == "thread" else ranks
            elif node in places and node:
                found[run] = places[node]
            elif not node or (list(places) == [""] and (series.run or len(self._nodes) == 1)):
                found[run] = list(range(len(run.locations)))
        return found

    def check(self, measure: str) -> None:
        """Say which of the runs in question no signal reaches, and why. If that is all of them, refuse."""
        reached: dict[Run, set[str]] = defaultdict(set)
        for signal in self.signals:
            for run in self.of(signal):
                reached[run].add(signal.series.node)
        runs = self.scope.runs()
        reasons = [self._reason(run, measure) for run in runs if run not in reached]
        if len(reasons) == len(runs) and (reasons or not self.scope.catalog.runs):
            raise HpcperfError(reasons[0] if reasons else f"The store holds no run to attribute {measure} to.")
        for reason in reasons[:3]:
            self.scope.note(f"Left out: {reason}")
        for run in (run for run in runs if run in reached):
            nodes, metered = set(self._by_node[run]), reached[run]
            if nodes == {""} and metered != {""}:
                self.scope.note(f"Run {run.name} names no node, and was taken to be on {listing(metered - {''})}.")
            elif metered == {""} and nodes != {""}:
                self.scope.note(f"The source of {measure} names no node, and was taken to cover all of run {run.name}.")
            elif nodes - metered and "" not in metered:
                self.scope.note(
                    f"Run {run.name} is partial: there is no {measure} for {listing(sorted(nodes - metered))}."
                )

    def _reason(self, run: Run, measure: str) -> str:
        timebases = sorted({signal.series.timebase for signal in self.signals if signal.series.run in (None, run)})
        if run.clock is None:
            return f"Run {run.name} is a profile with no timeline, so {measure} cannot be attributed to it."
        if not timebases:
            return f"Run {run.name} recorded no {measure}."
        if len(run.timebases) > 1 or run.timebases[0] not in timebases:
            return (
                f"Run {run.name} is on {listing(run.timebases)} and {measure} on {listing(timebases)}, so they need an "
                "anchor. Import whichever has no wall clock again with --start TIME --replace."
            )
        if run.nodes == [""]:
            return (
                f"Run {run.name} names no node, and there is {measure} for {listing(sorted(self._nodes))}. Import it "
                "again with --node NAME --replace."
            )
        return (
            f"Run {run.name} was on {listing(run.nodes)}, and there is {measure} only for "
            f"{listing(sorted(self._nodes))}. If they are the same, import one again with --node NAME --replace."
        )


def _ranks(run: Run, locations: list[int]) -> list[list[int]]:
    """The threads of each rank; for a rank that has none, its streams."""
    ranks: dict[int | None, list[int]] = defaultdict(list)
    for location in locations:
        ranks[run.locations[location].rank].append(location)
    return [[at for at in found if run.locations[at].kind == "thread"] or found for found in ranks.values()]


def claims_on(tenants: dict[Run, list[int]], device: str, by_context: bool) -> list[Claim]:
    """How the runs that are active at one time divide a signal."""
    if not tenants:
        return [Claim(1.0)]
    ranks = {run: _ranks(run, locations) or [[]] for run, locations in tenants.items()}
    total = sum(map(len, ranks.values()))
    if device and (by_context or len(tenants) > 1):
        streams = tuple((run, at) for run, found in tenants.items() for at in found if _runs_on(run, at, device))
        return [Claim(1.0, streams, tuple((run, None, len(ranks[run]) / total) for run in tenants))]
    if not by_context:
        return [Claim(len(ranks[run]) / total, rest=((run, None, 1.0),)) for run in tenants]
    return [
        Claim(1 / total, tuple((run, at) for at in threads), ((run, threads[0] if threads else None, 1.0),))
        for run in tenants
        for threads in ranks[run]
    ]


ANY_DEVICE = "(any)"


def _runs_on(run: Run, location: int, device: str) -> bool:
    place = run.locations[location]
    return place.kind == "stream" and device in (place.device, ANY_DEVICE)


def plan_shares(
    scope: Scope, tenancy: Tenancy, signals: list[Signal], view: View, reduction: Reduction, by_context: bool,
    is_amount: bool, name: str,
) -> list[Work]:  # fmt: skip
    together: dict[tuple[object, ...], list[Signal]] = defaultdict(list)
    for signal in signals:
        series = signal.series
        together[series.timebase, series.node, series.run, series.location, signal.device].append(signal)
    pieces, admitted = [], set(scope.runs())
    for group in together.values():
        tenants, device, series = tenancy.of(group[0]), group[0].device, group[0].series
        if device and not any(_runs_on(run, at, device) for run, found in tenants.items() for at in found):
            if is_amount and by_context and tenants:
                scope.note(f"Device {device} ran no traced work, so what it used is (idle).")
            device *= is_amount  # a gauge of a device with no traced work is shown by the host's contexts
        for run in admitted & set(tenants) if by_context else ():
            for part in run.parts:
                scope.uses(part)
        first, last = min(signal.extent[0] for signal in group), max(signal.extent[1] for signal in group)
        # A reading at the very end of a run is the run's.
        closed = int(view == "readings")
        extents = {run: (run.start, run.end + closed) for run in tenants}
        edges = sorted({first, last + closed, *(edge for extent in extents.values() for edge in extent)})
        for start, end in pairwise(edges):
            active = {run: found for run, found in tenants.items() if extents[run][0] <= start < extents[run][1]}
            if not active and not (first <= start < last + closed and scope.may_hold({"run": IDLE})):
                continue
            for claim in claims_on(active, device, by_context):
                runs = [run for run, _, _ in claim.rest if run]
                if (runs and not admitted & set(runs)) or not _may_matter(scope, claim):
                    continue
                origin = runs[0].start if len(runs) == 1 else scope.origin_for(series.timebase, series.run, first)
                for window in scope.windows(origin, start, end):
                    for low, high, rows in _split(group, claim, *window):
                        pieces.append(
                            Work(rows, partial(_scan, group, claim, view, reduction, origin, name, low, high))
                        )
    return pieces


def _may_matter(scope: Scope, claim: Claim) -> bool:
    run, location, _ = claim.rest[0]
    rank = None if run is None or location is None else run.locations[location].rank
    return rank is None or scope.may_hold({"rank": rank})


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
    activity = run.context_values("activity")
    return take(states, ((activity != NONE) & (activity != INACTIVE))[states["context"]])


def _occupancy(states: list[Columns], start: int, end: int) -> tuple[Array, Array]:
    """The times at which the number of busy locations changes, and that number."""
    starts, ends = [np.array([start])], [np.array([start])]
    for busy in states:
        breaks = busy["time"][1:] != busy["end"][:-1]
        if len(busy["time"]):
            starts.append(busy["time"][np.append(True, breaks)])
            ends.append(busy["end"][np.append(breaks, True)])
    entered, left = np.sort(np.concatenate(starts)), np.sort(np.concatenate(ends))
    edges = np.unique(np.concatenate([entered, left, [end]]))
    return edges, np.searchsorted(entered, edges[:-1], "right") - np.searchsorted(left, edges[:-1], "right")


def _scan(
    signals: list[Signal], claim: Claim, view: View, reduction: Reduction, origin: int, name: str, start: int, end: int,
    reader: ChunkReader,
) -> Iterator[Rows]:  # fmt: skip
    states = [_busy_states(reader, run, location, start, end, reduction.names) for run, location in claim.busy]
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
        rows = Rows(len(vacant), {"time": edges[vacant]}, owner, unowned=IDLE, end=edges[vacant + 1])
        if owner and at is not None:
            rows.columns |= unplaced(rows.size, {"context"}) | {"location": np.full(rows.size, at, np.int32)}
            rows.unowned = NONE
        spans.append((rows, part))
    for signal in signals:
        measurer = Measurer(reader, signal, view, start, end, shares)
        for rows, part in spans:
            if rows.size:
                rows = measurer.measure(replace(rows, origin=origin), reduction, name)
                if part != 1 and view != "readings" and rows.value is not None:
                    rows = replace(rows, value=rows.value * part, extras={n: v * part for n, v in rows.extras.items()})
                yield rows
