"""Matches sends to receives, and the ranks' parts in each collective, in bounded memory.

Messages match in order per (communicator, sender, receiver, tag), and collectives in order per communicator. Neither
depends on the clocks. The matches are handed in batches to a function that summarises them, inside Dask tasks.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from hpcperf.analysis.matching_records import RecordReader, Stretch, stretches_of
from hpcperf.kernels.groups import group_rows
from hpcperf.kernels.matching import keep_largest, numbered_from, pair_in_order
from hpcperf.model.messages import COLLECTIVE, RECEIVE, SEND, UNUSABLE
from hpcperf.model.settings import setting
from hpcperf.model.shapes import MISSING, Array, Columns, concatenate, take
from hpcperf.parallel import map_reduce, run_all
from hpcperf.store.runs import Run
from hpcperf.store.tables import ChunkReader
from hpcperf.store.warps import Warp

T = TypeVar("T")
_NOBODY = np.iinfo(np.int32).max
_TASKS_PER_WAVE = 8


class Messages(NamedTuple):
    """Row i of each is one message. The columns are those of `RecordReader.read`."""

    sends: Columns
    receives: Columns


class Extreme(NamedTuple):
    """A time, and the rank that it is of. MISSING if no rank has one."""

    time: Array
    rank: Array


class Collectives(NamedTuple):
    """Row i of each is about one rank's part in one collective."""

    parts: Columns  # the columns of `RecordReader.read`; `peer` is the root
    number: Array  # of the collective within its communicator, from 0
    last_enter: Extreme
    first_done: Extreme  # the earliest of the ranks' records, which they write as they finish
    root_enter: Extreme
    root_done: Extreme


class Matches(Protocol):
    """What `Matching` offers. A sample of a run's matches can stand in for all of them."""

    sends: Counter[tuple[int, int]]
    receives: Counter[tuple[int, int]]
    members: dict[int, dict[int, int]]

    def fold_messages(
        self, summarise: Callable[[Messages], T], merge: Callable[[list[T]], T], pairs: Iterable[tuple[int, int]]
    ) -> T: ...

    def fold_collectives(
        self, summarise: Callable[[Collectives], T], merge: Callable[[list[T]], T], communicators: Iterable[int]
    ) -> T: ...


#: Gives a sample of a run's matches, with the times that they have under corrections of its ranks' clocks.
Sampler = Callable[[list[tuple[int, Warp]]], Matches]


class Matching:
    def __init__(self, run: Run, stretches: list[Stretch] | None = None) -> None:
        """`stretches` limits it to an excerpt, which must begin at each rank's first record."""
        self._records = RecordReader(run)
        self._stretches = stretches_of(run) if stretches is None else stretches
        self._budget = setting("chunk-rows")
        tasks = [partial(self._count, batch) for batch in self._batches(range(len(self._stretches)))]
        self._census: list[Array] = list(chain.from_iterable(run_all("census", tasks)))
        counts: dict[int, Counter[tuple[int, int]]] = defaultdict(Counter)
        for stretch, census in zip(self._stretches, self._census, strict=True):
            for kind, other, count in census.tolist():
                counts[kind][(other, stretch.rank) if kind == RECEIVE else (stretch.rank, other)] += count
        #: Records by (sender, receiver).
        self.sends, self.receives = counts[SEND], counts[RECEIVE]
        #: For each communicator, how many collectives each of its ranks recorded.
        self.members: dict[int, dict[int, int]] = defaultdict(dict)
        for (rank, communicator), count in counts[COLLECTIVE].items():
            self.members[communicator][rank] = count
        #: Records with no known peer or communicator, and those that end a non-blocking collective.
        self.unusable = counts[UNUSABLE].total()

    def _count(self, batch: list[int]) -> list[Array]:
        reader = ChunkReader()
        return [self._records.census(reader, self._stretches[index]) for index in batch]

    def _batches(self, indexes: Iterable[int], rows: Callable[[int], int] | None = None) -> Iterator[list[int]]:
        """Consecutive things, about a chunk of rows at a time."""
        batch, size = [], 0
        for index in indexes:
            batch.append(index)
            size += rows(index) if rows else self._stretches[index].rows
            if size >= self._budget:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def fold_messages(
        self, summarise: Callable[[Messages], T], merge: Callable[[list[T]], T],
        pairs: Iterable[tuple[int, int]] | None = None,
    ) -> T:  # fmt: skip
        """Summarise every matched message, or those between the given (sender, receiver) pairs."""
        senders: dict[int, set[int]] = defaultdict(set)
        for sender, receiver in self.sends.keys() & self.receives.keys() if pairs is None else pairs:
            senders[receiver].add(sender)
        groups = self._batches(sorted(senders), lambda rank: sum(self.receives[s, rank] for s in senders[rank]))
        tasks = [partial(self._match, {rank: senders[rank] for rank in group}, summarise, merge) for group in groups]
        return map_reduce("match", tasks, merge)

    def _match(
        self, senders: dict[int, set[int]], summarise: Callable[[Messages], T], merge: Callable[[list[T]], T]
    ) -> T:
        """All ranks advance together, so only the messages in flight wait from one batch to the next."""
        peers: dict[int, dict[int, set[int]]] = {RECEIVE: senders, SEND: defaultdict(set)}
        for receiver, found in senders.items():
            for sender in found:
                peers[SEND][sender].add(receiver)
        reader, summary, size = ChunkReader(), merge([]), 0
        waiting: dict[int, list[Columns]] = {SEND: [], RECEIVE: []}
        for stretch in self._in_step:
            for kind in (kind for kind in waiting if stretch.rank in peers[kind]):
                waiting[kind].append(self._records.read(reader, stretch, kind, peers[kind][stretch.rank]))
                size += len(waiting[kind][-1]["time"])
            if (size >= self._budget or stretch is self._in_step[-1]) and all(waiting.values()):
                matched, waiting[SEND], waiting[RECEIVE] = _pair(waiting[SEND], waiting[RECEIVE])
                summary, size = merge([summary, summarise(matched)]), 0
        return summary

    @cached_property
    def _in_step(self) -> list[Stretch]:
        """The stretches by how far through its rank's records each is, which no error of a clock can change."""
        totals, done, progress = Counter[int](), Counter[int](), []
        for stretch in self._stretches:
            totals[stretch.rank] += stretch.rows
        for stretch in self._stretches:
            progress.append(done[stretch.rank] / totals[stretch.rank])
            done[stretch.rank] += stretch.rows
        return [self._stretches[index] for index in np.argsort(progress, kind="stable")]

    def fold_collectives(
        self, summarise: Callable[[Collectives], T], merge: Callable[[list[T]], T],
        communicators: Iterable[int] | None = None,
    ) -> T:  # fmt: skip
        """Summarise each rank's part in every collective that all the ranks of its communicator recorded."""
        wanted = self.members if communicators is None else communicators
        plan = _Numbering(self._stretches, self._census, self.members, wanted)
        batches = list(self._batches(plan.firsts))
        table = Instances(plan.total)
        for wave in range(0, len(batches), _TASKS_PER_WAVE):
            tasks = [partial(self._gather, plan, batch) for batch in batches[wave : wave + _TASKS_PER_WAVE]]
            for instances, found in run_all("gather", tasks):
                table.absorb(instances, found)
        tasks_of_summaries = [partial(self._spread, plan, table, batch, summarise) for batch in batches]
        return map_reduce("collectives", tasks_of_summaries, merge)

    def _parts(self, plan: "_Numbering", batch: list[int]) -> Columns:
        reader = ChunkReader()
        return concatenate(
            [plan.numbered(index, self._records.read(reader, self._stretches[index], COLLECTIVE)) for index in batch]
        )

    def _gather(self, plan: "_Numbering", batch: list[int]) -> tuple[Array, "Instances"]:
        parts = self._parts(plan, batch)
        slots, first = group_rows([parts["instance"]], len(parts["instance"]))
        found = Instances(len(first))
        found.add(slots.astype(np.int64), parts)
        return parts["instance"][first], found

    def _spread(
        self, plan: "_Numbering", table: "Instances", batch: list[int], summarise: Callable[[Collectives], T]
    ) -> T:
        parts = self._parts(plan, batch)
        return summarise(Collectives(parts, parts.pop("number"), *table.extremes(parts["instance"])))


def _pair(sends: list[Columns], receives: list[Columns]) -> tuple[Messages, list[Columns], list[Columns]]:
    """The messages that have both ends, and the sends and the receives that are left."""
    sent, received = concatenate(sends), concatenate(receives)
    ends = (("rank", "peer"), ("peer", "rank"), ("tag", "tag"), ("communicator", "communicator"))
    count = len(sent["time"])
    keys = [np.concatenate([sent[at_send], received[at_receive]]) for at_send, at_receive in ends]
    channels, first = group_rows(keys, len(keys[0]))
    partner = pair_in_order(channels[:count], channels[count:], len(first))
    is_matched, is_left = partner >= 0, np.ones(count, bool)
    is_left[partner[is_matched]] = False
    matched = Messages(take(sent, partner[is_matched]), take(received, np.flatnonzero(is_matched)))
    return matched, [take(sent, np.flatnonzero(is_left))], [take(received, np.flatnonzero(~is_matched))]


class _Numbering:
    """Gives each collective of the run a number, from the counts alone, so that tasks need nothing of each other."""

    def __init__(
        self, stretches: Sequence[Stretch], census: Sequence[Array], members: dict[int, dict[int, int]],
        communicators: Iterable[int],
    ) -> None:  # fmt: skip
        self._communicators = np.array(sorted(communicators), np.int64)
        known = self._communicators.tolist()
        self._counts = np.array([min(members[one].values()) for one in known], np.int64)
        self._bases, self.total = np.cumsum(self._counts) - self._counts, int(self._counts.sum())
        #: For each stretch with collectives: how many its rank had recorded before it, by communicator.
        self.firsts: dict[int, dict[int, int]] = {}
        before, wanted = Counter[tuple[int, int]](), set(known)
        for index, (stretch, rows) in enumerate(zip(stretches, census, strict=True)):
            for _, communicator, count in rows[rows[:, 0] == COLLECTIVE].tolist():
                if communicator in wanted:
                    self.firsts.setdefault(index, {}).setdefault(communicator, before[stretch.rank, communicator])
                    before[stretch.rank, communicator] += count

    def numbered(self, stretch: int, parts: Columns) -> Columns:
        groups, first = group_rows([parts["communicator"]], len(parts["time"]))
        own, firsts = parts["communicator"][first], self.firsts[stretch]
        number = numbered_from(groups, np.array([firsts.get(one, 0) for one in own.tolist()], np.int64))
        position = np.minimum(np.searchsorted(self._communicators, own), len(self._communicators) - 1)
        limit = np.where(self._communicators[position] == own, self._counts[position], 0)
        parts |= {"number": number, "instance": self._bases[position][groups] + number}
        is_kept = number < limit[groups]
        return parts if is_kept.all() else take(parts, np.flatnonzero(is_kept))


class Instances:
    """What all ranks' parts say of each collective: the extremes of `Collectives`, each kept as a largest value."""

    _EXTREMES, _FIRST_DONE = 4, 1

    def __init__(self, size: int) -> None:
        self._times = np.full((self._EXTREMES, size), MISSING)
        self._ranks = np.full((self._EXTREMES, size), _NOBODY, np.int32)

    def add(self, slots: Array, parts: Columns) -> None:
        rank, time, enter = parts["rank"], parts["time"], parts["enter"]
        of_root = (np.where(parts["peer"] == rank, values, MISSING) for values in (enter, time))
        for row, values in enumerate((enter, -time, *of_root)):
            keep_largest(slots, values, rank, self._times[row], self._ranks[row])

    def absorb(self, slots: Array, other: "Instances") -> None:
        for row in range(self._EXTREMES):
            keep_largest(slots, other._times[row], other._ranks[row], self._times[row], self._ranks[row])

    def extremes(self, slots: Array) -> list[Extreme]:
        found = [Extreme(times[slots], ranks[slots]) for times, ranks in zip(self._times, self._ranks, strict=True)]
        found[self._FIRST_DONE].time[:] *= -1
        return found
