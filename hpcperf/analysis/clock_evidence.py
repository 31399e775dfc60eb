"""What one pass over a run's messages and collectives says about its ranks' clocks, reduced to a bounded size."""

from dataclasses import dataclass, field

import numpy as np

from hpcperf.analysis.matching import Collectives, Extreme, Matches, Matching, Messages
from hpcperf.analysis.matching_records import Stretch
from hpcperf.kernels.groups import extreme_rows, group_rows
from hpcperf.model.messages import BARRIER, N_TO_N, N_TO_ONE, ONE_TO_N
from hpcperf.model.shapes import MISSING, Array, Columns, as_floats, concatenate, take
from hpcperf.store.runs import Run

#: The most periods into which a run is cut. The tightest bound of each is kept.
PERIODS = 16
_MOST_BOUNDS, _MOST_EXITS, _EXITS_PER_COMMUNICATOR = 400_000, 300_000, 512
_GOLDEN = (5**0.5 - 1) / 2
#: What a bound comes from: a message, or a rank's leaving or entering a collective.
MESSAGE, LEAVING, ENTERING = range(3)


class Extents:
    """Each rank's first and last stamp. A time is given as its fraction of those, which no linear correction moves."""

    def __init__(self, run: Run) -> None:
        found: dict[int, tuple[int, int]] = {}
        for entry in (*run.tables("states"), *run.tables("messages")):
            table = entry.table
            blocks = zip(entry.locations[table.track].tolist(), table.first.tolist(), table.last.tolist(), strict=True)
            for location, first, last in blocks:
                if (rank := run.locations[location].rank) is not None:
                    known = found.get(rank, (first, last))
                    found[rank] = min(known[0], first), max(known[1], last)
        self.ranks = np.array(sorted(found), np.int64)
        self.first, last = np.array([found[rank] for rank in sorted(found)], np.int64).reshape(-1, 2).T
        self.span = np.maximum(last - self.first, 1)

    def place(self, rank: Array, time: Array) -> tuple[Array, Array]:
        """The ranks' positions in `ranks`, and the times as fractions."""
        index = np.searchsorted(self.ranks, rank)
        return index, (time - self.first[index]) / self.span[index]


@dataclass
class Tally:
    checked: int = 0
    violated: int = 0
    depth: float = 0.0  # of all the violations together, in nanoseconds
    worst: int = 0

    @classmethod
    def of(cls, slack: Array) -> "Tally":
        early = -slack[slack < 0]
        return cls(len(slack), len(early), float(early.sum(dtype=float)), int(early.max(initial=0)))

    def __add__(self, other: "Tally") -> "Tally":
        counts = self.checked + other.checked, self.violated + other.violated
        return Tally(*counts, self.depth + other.depth, max(self.worst, other.worst))


@dataclass
class Evidence:
    messages: Tally = field(default_factory=Tally)
    collectives: Tally = field(default_factory=Tally)
    #: What happened on rank `early` at `early_at` came before what happened on `late`, by `gap` on their clocks.
    #: By then `late` had been in its call for `stay`, for data of `bytes`; either may be NaN.
    bounds: list[Columns] = field(default_factory=list)
    #: A sample of the collectives that all ranks leave at about once: when each did, and how long it had stayed.
    exits: list[Columns] = field(default_factory=list)

    @property
    def both(self) -> Tally:
        return self.messages + self.collectives


def _merge(found: list[Evidence]) -> Evidence:
    bounds = [batch for one in found for batch in one.bounds]
    return Evidence(
        sum((one.messages for one in found), Tally()),
        sum((one.collectives for one in found), Tally()),
        [_tightest(concatenate(bounds))] if len(bounds) > 1 else bounds,
        [batch for one in found for batch in one.exits],
    )


def _tightest(bounds: Columns) -> Columns:
    """One bound of each slot. Ties are broken by time and rank, so the order of the rows does not matter."""
    groups, first = group_rows([bounds["slot"]], len(bounds["slot"]))
    least = bounds["gap"][extreme_rows(groups, bounds["gap"], len(first), False)]
    bounds = take(bounds, np.flatnonzero(bounds["gap"] == least[groups]))
    order = np.lexsort([bounds[name] for name in ("early", "late", "early_at", "late_at", "slot")])
    return take(bounds, order[np.diff(bounds["slot"][order], prepend=-1) != 0])


class Witness:
    """Hears the messages and collectives whose matching is beyond doubt."""

    def __init__(
        self, run: Run, stretches: list[Stretch] | None = None, is_cut_short: bool = False,
        sample: Matches | None = None,
    ) -> None:  # fmt: skip
        """`stretches` may be of some ranks only. If they are cut short, the ranks' counts cannot be compared."""
        self.extents = Extents(run)
        self._stamps_sends_late = any(entry.part.info.stamps_sends_late for entry in run.tables("messages"))
        matching: Matches = sample or Matching(run, stretches)
        self._matching = matching
        received = [pair for pair in matching.receives if pair[0] != pair[1] and matching.sends[pair]]
        # A receive that has no record only loosens a bound. A send that has none would make a false one.
        self.pairs = [pair for pair in received if matching.receives[pair] <= matching.sends[pair]]
        shared = {
            communicator: set(counts.values()) for communicator, counts in matching.members.items() if len(counts) > 1
        }
        self.communicators = [one for one, counts in shared.items() if len(counts) == 1 or is_cut_short]
        self.doubtful_pairs = len(received) - len(self.pairs)
        self.doubtful_communicators = len(shared) - len(self.communicators)
        self._periods = int(np.clip(_MOST_BOUNDS // max(len(self.pairs), 1), 1, PERIODS))
        members = sum(len(matching.members[one]) for one in self.communicators)
        wanted = min(_EXITS_PER_COMMUNICATOR, max(_MOST_EXITS // max(members, 1), 8))
        self._sampled = {one: wanted / min(matching.members[one].values()) for one in self.communicators}

    def hear(self, with_exits: bool = False) -> Evidence:
        of_collectives = self._with_exits if with_exits else self._of_collectives
        found = [self._matching.fold_messages(self._of_messages, _merge, self.pairs)]
        if self.communicators:
            found.append(self._matching.fold_collectives(of_collectives, _merge, self.communicators))
        return _merge(found)

    def _bounds(self, source: int, early: Extreme, late: Extreme, calls: Columns | None = None) -> Columns:
        """`calls` are the records of the late side."""
        (before, early_at), (after, late_at) = (self.extents.place(side.rank, side.time) for side in (early, late))
        ranks = len(self.extents.ranks)
        owner = {MESSAGE: before * ranks + after, LEAVING: after, ENTERING: before}[source]
        periods = self._periods if source == MESSAGE else PERIODS
        period = np.minimum((early_at if source == ENTERING else late_at) * periods, periods - 1).astype(np.int64)
        bounds = {"early": before, "late": after, "early_at": early_at, "late_at": late_at, "period": period}
        bounds |= {"gap": late.time - early.time, "slot": (owner * PERIODS + period) * 3 + source}
        if calls is None:
            return _tightest(bounds | {name: np.full(len(period), np.nan) for name in ("stay", "bytes")})
        stay = as_floats(np.where(calls["enter"] == MISSING, MISSING, late.time - calls["enter"]))
        size = np.maximum(calls["bytes"], calls.get("bytes_received", MISSING))
        return _tightest(bounds | {"stay": stay, "bytes": as_floats(size)})

    def _of_messages(self, messages: Messages) -> Evidence:
        sends, receives = messages
        sent = sends["time"]
        if self._stamps_sends_late:
            sent = np.where(sends["enter"] == MISSING, sent, sends["enter"])
        ends = Extreme(sent, sends["rank"]), Extreme(receives["time"], receives["rank"])
        bounds = self._bounds(MESSAGE, *ends, receives)
        return Evidence(messages=Tally.of(receives["time"] - sent), bounds=[bounds])

    def _of_collectives(self, found: Collectives) -> Evidence:
        parts = found.parts
        flow, rank, is_root = parts["flow"], parts["rank"], parts["peer"] == parts["rank"]
        binds = ~parts["is_uneven"] & ((parts["bytes"] != 0) | (parts["bytes_received"] > 0))
        with_all = (flow == BARRIER) | ((flow == N_TO_N) & binds)
        from_root, to_root = (flow == ONE_TO_N) & binds & ~is_root, (flow == N_TO_ONE) & binds
        awaited = _either(from_root, found.root_enter, found.last_enter)
        waits = (with_all | from_root | (to_root & is_root)) & (awaited.time != MISSING) & (awaited.rank != rank)
        awaiting = _either(to_root, found.root_done, found.first_done)
        is_awaited = (with_all | to_root) & (parts["enter"] != MISSING) & (awaiting.time != MISSING)
        is_awaited &= awaiting.rank != rank
        awaited, done = _rows(awaited, waits), _rows(Extreme(parts["time"], rank), waits)
        entered = _rows(Extreme(parts["enter"], rank), is_awaited)
        calls = {name: parts[name][waits] for name in ("enter", "bytes", "bytes_received")}
        bounds = [
            self._bounds(LEAVING, awaited, done, calls),
            self._bounds(ENTERING, entered, _rows(awaiting, is_awaited)),
        ]
        return Evidence(collectives=Tally.of(done.time - awaited.time), bounds=bounds)

    def _with_exits(self, found: Collectives) -> Evidence:
        parts, evidence = found.parts, self._of_collectives(found)
        groups, first = group_rows([parts["communicator"]], len(found.number))
        share = np.array([self._sampled[one] for one in parts["communicator"][first].tolist()])[groups]
        # Every nth collective could be of one kind in a loop; multiples of the golden ratio have no period.
        is_kept = (parts["flow"] <= N_TO_N) & ~parts["is_uneven"] & (found.number * _GOLDEN % 1 < share)
        parts = take(parts, np.flatnonzero(is_kept))
        rank, at = self.extents.place(parts["rank"], parts["time"])
        stay = np.where(parts["enter"] == MISSING, np.nan, parts["time"] - parts["enter"])
        evidence.exits = [{"instance": parts["instance"], "rank": rank, "time": parts["time"], "at": at, "stay": stay}]
        return evidence


def _either(condition: Array, one: Extreme, other: Extreme) -> Extreme:
    return Extreme(np.where(condition, one.time, other.time), np.where(condition, one.rank, other.rank))


def _rows(extreme: Extreme, wanted: Array) -> Extreme:
    return Extreme(extreme.time[wanted], extreme.rank[wanted])
