"""The leaves' second pass: each times its own ranks' waits against their peers' stamps, on the aligned clock."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from hpcperf.diagnosis.patterns import PIPELINE, Patterns
from hpcperf.diagnosis.replay.channels import Channels
from hpcperf.diagnosis.replay.clocks import Clocks
from hpcperf.diagnosis.replay.exchange import Exchange
from hpcperf.diagnosis.replay.layout import Layout
from hpcperf.kernels import waits as kernel
from hpcperf.model.shapes import MISSING, Array, Columns, concatenate
from hpcperf.parallel import map_reduce

#: A rank with more waits than this leaves its shortest out of the search for causes: up to this share of its waiting,
#: or of the run's time.
_MANY, _OF_WAITING, _OF_RUN = 1000, 0.005, 1e-4


@dataclass
class Waiting:
    #: By `location`, `context`, `kind` and `flags`: the `span` of the waits in nanoseconds, and their `count`.
    cells: list[Columns] = field(default_factory=list)
    #: By rank: how many waits it left in the exchange.
    kept: list[int] = field(default_factory=list)
    #: The rank that each wait at start-up was for, and its length.
    late_starters: list[tuple[int, int]] = field(default_factory=list)
    matched: int = 0


def _merge(found: list[Waiting]) -> Waiting:
    cells = [batch for one in found for batch in one.cells]
    return Waiting(
        [concatenate(cells)] if cells else [],
        [count for one in found for count in one.kept],
        [pair for one in found for pair in one.late_starters],
        sum(one.matched for one in found),
    )


def _latest(tables: list[Array]) -> Array:
    """Tables come in the order of their ranks, so of ranks that enter at once the lowest is named."""
    merged = tables[0].copy()
    for table in tables[1:]:
        for time, rank in ((kernel.LATEST, kernel.LATEST_RANK), (kernel.ROOT_ENTER, kernel.ROOT_RANK)):
            is_later = table[time] > merged[time]
            merged[time, is_later], merged[rank, is_later] = table[time, is_later], table[rank, is_later]
    return merged


@dataclass
class WaitFinder:
    layout: Layout
    channels: Channels
    exchange: Exchange
    clocks: Clocks
    patterns: Patterns
    #: By rank: its number of records, and when it began its work on the aligned clock.
    records: Array
    began: Array
    contexts: int
    run_time: int
    #: Whether the data begins where the program does, and is no later window of it.
    has_start: bool

    def find(self) -> Waiting:
        leaves = self.layout.leaves
        instances = map_reduce("collectives", [partial(self._enter, leaf) for leaf in leaves], _latest)
        return map_reduce("waits", [partial(self._time, instances, leaf) for leaf in leaves], _merge)

    def _enter(self, ranks: range) -> Array:
        offers, channels = self.exchange.rows(kernel.OFFER), self.channels
        instances = np.full((kernel.ROOT_RANK + 1, channels.instances), MISSING)
        for rank in ranks:
            own, number = channels.table[channels.of(rank)], int(self.layout.ranks[rank])
            kernel.add_collectives(offers, channels.segments, own, rank, number, self.clocks.lines, instances)
        return instances

    def _time(self, instances: Array, ranks: range) -> Waiting:
        calls, offers = self.exchange.rows(kernel.CALL), self.exchange.rows(kernel.OFFER)
        instances = np.require(instances, requirements="W")  # as it is everywhere but on a cluster
        return _merge([self._of_rank(rank, calls, offers, instances) for rank in ranks])

    def _of_rank(self, rank: int, calls: Array, offers: Array, instances: Array) -> Waiting:
        layout, channels = self.layout, self.channels
        calls, locations = calls[layout.bases[rank] :][: self.records[rank]], layout.locations[rank]
        threads = max(locations[-1] - locations[0], int(calls["thread"].max(initial=0))) + 1
        waits, matched = kernel.find_waits(
            calls, offers, channels.segments, channels.table[channels.of(rank)], rank, self.clocks.lines, instances,
            threads,
        )  # fmt: skip
        if not len(waits):
            return Waiting(kept=[0], matched=matched)
        if np.any(waits["end"][1:] < waits["end"][:-1]):
            waits = waits[np.argsort(waits["end"], kind="stable")]
        late_starters = self._label(rank, calls, waits)
        first, totals = kernel.sum_waits(waits, self.contexts)
        cells = {name: waits[name][first].astype(np.int64) for name in ("context", "kind", "flags")}
        cells |= {"location": locations[0] + waits["thread"][first].astype(np.int64)}
        if len(waits) > _MANY:
            allowance = max(_OF_WAITING * totals[:, 0].sum(), _OF_RUN * self.run_time)
            waits = waits[: kernel.drop_shortest(waits, allowance)]
        self.exchange.write(int(layout.bases[rank]), waits)
        return Waiting([cells | {"span": totals[:, 0], "count": totals[:, 1]}], [len(waits)], late_starters, matched)

    def _label(self, rank: int, calls: Array, waits: Array) -> list[tuple[int, int]]:
        """Mark the wait at start-up, and the waits that the program's design implies."""
        first = waits[0]
        opening, closing = self.clocks.aligned(np.full(2, rank), calls["enter"][[0, -1]])
        is_at_startup = self.has_start and first["start"] == opening and self._is_one_off(rank, calls, first)
        if is_at_startup:
            first["kind"] = kernel.STARTUP_WAIT
        if rank == self.patterns.master:
            waits["flags"] |= kernel.INHERENT
        elif PIPELINE in self.patterns.names:
            waits["flags"][np.flatnonzero(waits["kind"] == kernel.LATE_SENDER)[:1]] |= kernel.INHERENT
            if waits[-1]["start"] == closing and waits[-1]["kind"] >= kernel.EARLY_REDUCE:
                waits["flags"][-1] |= kernel.INHERENT
        return [(int(first["cause"]), int(first["end"] - first["start"]))] if is_at_startup else []

    def _is_one_off(self, rank: int, calls: Array, wait: np.void) -> bool:
        """Of a wait in a rank's first call: the other began late, or it is a collective that never recurs."""
        if self.began[wait["cause"]] - self.began[rank] >= (wait["end"] - wait["start"]) / 2:
            return True
        is_collective = wait["kind"] >= kernel.LATE_BROADCAST
        return bool(is_collective and len(calls) > 2 and not np.any(calls["context"][1:] == wait["context"]))
