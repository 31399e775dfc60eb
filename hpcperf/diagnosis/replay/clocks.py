"""Aligns the ranks' clocks as `align` does, but from a sample of the matches that the leaves pick."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np

from hpcperf.analysis.align import estimate_rank_clocks, with_clocks
from hpcperf.analysis.matching import Collectives, Instances, Messages
from hpcperf.diagnosis.replay.channels import Channels
from hpcperf.diagnosis.replay.exchange import Exchange
from hpcperf.diagnosis.replay.layout import Layout
from hpcperf.kernels import waits as kernel
from hpcperf.kernels.groups import group_rows
from hpcperf.model.messages import COLLECTIVE, RECEIVE
from hpcperf.model.shapes import MISSING, Array, take
from hpcperf.model.times import SECOND
from hpcperf.parallel import run_all
from hpcperf.store.catalog import Catalog
from hpcperf.store.warps import Warp

T = TypeVar("T")
_PERIODS, _MESSAGES, _PARTS = 16, 16_000, 16_000
_FEWEST_COLLECTIVES, _MOST_COLLECTIVES = 16, 512


@dataclass
class Clocks:
    """By rank: a clock that reads t is `ahead + drift * (t - origin)` nanoseconds ahead."""

    origin: Array
    ahead: Array
    drift: Array
    #: In nanoseconds; infinite for a rank that nothing ties to the others.
    error: Array
    #: Whether the corrections rest on so few collectives that one slow exit could spoil them.
    is_frail: bool = False
    notes: list[str] = field(default_factory=list)
    #: Gives the store with these corrections in force.
    corrected: Callable[[], Catalog] | None = None

    @classmethod
    def of(cls, ranks: Array, warps: Iterable[tuple[int, Warp]] = ()) -> "Clocks":
        origin, ahead = np.zeros((2, len(ranks)), np.int64)
        drift = np.zeros(len(ranks))
        for rank, warp in warps:
            if (at := int(np.searchsorted(ranks, rank))) < len(ranks) and ranks[at] == rank:
                origin[at], ahead[at] = warp.times[0], warp.ahead[0]
                drift[at] = (warp.ahead[-1] - warp.ahead[0]) / max(warp.times[-1] - warp.times[0], 1)
        return cls(origin, ahead, drift, np.zeros(len(ranks)))

    @property
    def lines(self) -> tuple[Array, Array, Array]:
        return self.origin, self.ahead, self.drift

    def aligned(self, rank: Array, time: Array) -> Array:
        return np.asarray(time - self.ahead[rank] - (self.drift[rank] * (time - self.origin[rank])).astype(np.int64))

    def as_stored(self, rank: Array, time: Array) -> Array:
        since = time + self.ahead[rank] - self.origin[rank]
        return np.asarray(
            time + self.ahead[rank] + (self.drift[rank] / (1 - self.drift[rank]) * since).astype(np.int64)
        )


@dataclass
class Sample:
    """Rows of (channel, number, key, earlier time, later time, start of the later call), for all of a run's matches."""

    ranks: Array
    channels: Channels
    rows: Array
    #: By rank: the most bytes of any of its records, which stands for the size of each.
    most_bytes: Array

    def under(self, warps: list[tuple[int, Warp]]) -> "_Matches":
        return _Matches(self, Clocks.of(self.ranks, warps))

    def joint_collectives(self) -> int:
        """How many of the sampled collectives hold up every rank of the run until all have come."""
        table = self.channels.table[self.rows[:, 0]]
        is_joint = (table[:, kernel.KIND] == COLLECTIVE) & (table[:, kernel.FLAGS] == kernel.JOINS_ALL)
        return int(np.sum(is_joint & (self.rows[:, 2] & kernel.FLOW <= 1))) // len(self.ranks)


def take_sample(layout: Layout, channels: Channels, records: Array, most_bytes: Array, exchange: Exchange) -> Sample:
    kinds = channels.table[:, kernel.KIND]
    periods = int(np.clip(_MESSAGES // max(np.sum(kinds == RECEIVE), 1), 1, _PERIODS))
    wanted = int(np.clip(_PARTS // max(np.sum(kinds == COLLECTIVE), 1), _FEWEST_COLLECTIVES, _MOST_COLLECTIVES))
    pick = partial(_pick, layout.bases, channels, records, exchange, periods, wanted)
    rows = np.concatenate(run_all("sample", [partial(pick, one) for one in layout.leaves]))
    return Sample(layout.ranks, channels, rows, most_bytes)


def _pick(
    bases: Array, channels: Channels, records: Array, exchange: Exchange, periods: int, wanted: int, ranks: range
) -> Array:
    calls, offers, found = exchange.rows(kernel.CALL), exchange.rows(kernel.OFFER), []
    for rank in ranks:
        own, rows = calls[bases[rank] :][: records[rank]], channels.of(rank)
        found.append(kernel.sample_for_clocks(own, offers, channels.segments, channels.table[rows], periods, wanted))
        found[-1][:, 0] += rows.start
    return np.concatenate(found)


class _Matches:
    def __init__(self, sample: Sample, clocks: Clocks) -> None:
        channels, ranks = sample.channels, sample.ranks
        channel, number, key, early, late, enter = sample.rows.T
        index = channels.index[channel]
        rank, is_part = channels.rank[index], channels.kind[index] == COLLECTIVE
        peer = np.where(is_part, rank, channels.peer[index])
        early, late = clocks.aligned(peer, early), clocks.aligned(rank, late)
        sent = {"rank": ranks[peer][~is_part], "time": early[~is_part], "enter": early[~is_part]}
        size = sample.most_bytes[rank]
        received = {"rank": ranks[rank], "time": late, "enter": clocks.aligned(rank, enter), "bytes": size}
        self._messages = Messages(sent, take(received, np.flatnonzero(~is_part)))
        self.sends = self.receives = Counter(zip(*(end["rank"].tolist() for end in self._messages), strict=True))
        communicator, number, key = channels.other[index][is_part], number[is_part], key[is_part]
        instance, first = group_rows([communicator, number], len(number))
        root = (key >> kernel.ROOT_SHIFT) - 1
        self._instances = len(first)
        self._parts = {
            "rank": ranks[rank][is_part].astype(np.int32), "enter": early[is_part], "time": late[is_part],
            "communicator": communicator, "instance": instance.astype(np.int64),
            "peer": np.where(root < 0, MISSING, root), "flow": key & kernel.FLOW,
            "is_uneven": key & kernel.IS_UNEVEN > 0, "bytes_received": 0 * key,
            "bytes": np.where(key & kernel.HAS_DATA, size[is_part], 0),
        }  # fmt: skip
        self.members: dict[int, dict[int, int]] = defaultdict(dict)
        parts = Counter(zip(communicator.tolist(), self._parts["rank"].tolist(), strict=True))
        for (group, member), count in parts.items():
            self.members[group][member] = count

    def fold_messages(
        self, summarise: Callable[[Messages], T], merge: Callable[[list[T]], T], pairs: Iterable[tuple[int, int]]
    ) -> T:
        is_between_ranks = self._messages.sends["rank"] != self._messages.receives["rank"]
        ends = ({name: values[is_between_ranks] for name, values in end.items()} for end in self._messages)
        return merge([summarise(Messages(*ends))] if is_between_ranks.any() else [])

    def fold_collectives(
        self, summarise: Callable[[Collectives], T], merge: Callable[[list[T]], T], communicators: Iterable[int]
    ) -> T:
        is_wanted = np.isin(self._parts["communicator"], list(communicators))
        parts, table = {name: values[is_wanted] for name, values in self._parts.items()}, Instances(self._instances)
        table.add(parts["instance"], parts)
        # All are numbered 0, since they are a sample already and none is to be passed over.
        return merge([summarise(Collectives(parts, 0 * parts["instance"], *table.extremes(parts["instance"])))])


def align_clocks(catalog: Catalog, run: str, sample: Sample) -> Clocks:
    if run in catalog.alignments:
        return Clocks.of(sample.ranks)
    found = estimate_rank_clocks(catalog, run, sample.under)
    if found.ranks is None:
        clocks = Clocks.of(sample.ranks)
        clocks.error[:] = np.inf
        return clocks
    clocks, ranks = Clocks.of(sample.ranks, found.ranks.warps), found.ranks
    clocks.error = ranks.error[np.searchsorted(ranks.extents.ranks, sample.ranks)]
    if ranks.warps:
        clocks.corrected = partial(with_clocks, catalog, [found])
        clocks.notes.append(
            f"The ranks' clocks were up to {np.abs(clocks.ahead).max() / SECOND:.3g} s apart, and were aligned first. "
            "The store is unchanged; `hpcperf align --apply` corrects it."
        )
        doubts = [note for note in ranks.notes if note.startswith("The offsets rest on")]
        clocks.notes, clocks.is_frail = clocks.notes + doubts, bool(doubts)
    left = ranks.after.both if ranks.warps else ranks.before.both
    if left.violated:
        clocks.error = np.maximum(clocks.error, left.worst)
        clocks.notes.append(
            f"The clocks could not be made to agree to better than {left.worst / SECOND:.2g} s, so each wait may be "
            "off by that much."
        )
    if loose := int(np.sum(~np.isfinite(clocks.error))):
        clocks.notes.append(
            f"No collective, and no messages both ways, tie the clocks of {loose:,} of the ranks to the others. If "
            "they differ, waits are off by the difference."
        )
    return clocks
