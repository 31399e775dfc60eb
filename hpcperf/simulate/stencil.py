"""A stencil code on a ring of ranks: what each rank does when, and what that draws and counts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np

from hpcperf.model.times import SECOND
from hpcperf.simulate.steps import Steps

#: The node of each rank.
RANK_NODES = ("cn01", "cn01", "cn02", "cn02")
PHASES = ("setup", "solve", "halo", "reduce", "write")
HALO_BYTES, RESIDUAL_BYTES = 64 << 20, 8


class Load(NamedTuple):
    """What one rank adds to its node's idle power, and counts in a second."""

    watts: float
    misses: float
    instructions: float


_POLLING = Load(60, 2e4, 1.5e9)
_LOADS = {
    "setup": Load(80, 9e6, 2.0e9),
    "solve": Load(190, 6e7, 5.5e9),
    "halo": Load(95, 4e7, 1.2e9),
    "reduce": Load(130, 2.5e7, 4.0e9),
    "write": Load(35, 3e6, 0.4e9),
    "MPI_Send": Load(70, 1.5e7, 1.0e9),
    "MPI_Recv": _POLLING,
    "MPI_Allreduce": _POLLING,
}
_SETUP_SECONDS, _SOLVE_SECONDS, _PACK_SECONDS, _RESIDUAL_SECONDS, _WRITE_SECONDS = 8.0, 2.0, 0.06, 0.2, 3.0
_NETWORK_BYTES_PER_SECOND, _LATENCY = 1.25e9, 20_000
_WRITE_EVERY = 10
#: The last rank has more cells than the others, so they wait for it.
_CELLS = (1.0, 1.0, 1.0, 1.08)
_JITTER = 0.02


EventKind = Literal["enter", "leave", "iteration", "send", "receive", "collective begin", "collective end"]


class Event(NamedTuple):
    time: int
    kind: EventKind
    region: str
    #: The iteration's number or the peer's rank.
    number: int
    misses: int
    instructions: int


class Work(NamedTuple):
    start: int
    end: int
    phase: str
    watts: float
    misses: int


class Rank:
    """One process, with its own clock and counters."""

    def __init__(self, number: int, start: int) -> None:
        self.number, self.node, self.now = number, RANK_NODES[number], start
        self.events: list[Event] = []
        self.work: list[Work] = []
        self._open: list[str] = []
        self._misses = self._instructions = 0

    def record(self, kind: EventKind, number: int = 0) -> None:
        self.events.append(Event(self.now, kind, self._open[-1], number, self._misses, self._instructions))

    def enter(self, region: str) -> None:
        self._open.append(region)
        self.record("enter")

    def leave(self) -> None:
        self.record("leave")
        self._open.pop()

    def work_until(self, end: int) -> None:
        self._work(end, _LOADS[self._open[-1]])

    def _work(self, end: int, load: Load) -> None:
        seconds = (end - self.now) / SECOND
        phase = next(region for region in self._open if region in PHASES)
        self.work.append(Work(self.now, end, phase, load.watts, round(load.misses * seconds)))
        self._misses += self.work[-1].misses
        self._instructions += round(load.instructions * seconds)
        self.now = end

    def work_for(self, seconds: float) -> None:
        self.work_until(self.now + round(seconds * SECOND))

    def power(self) -> Steps:
        edges = [self.work[0].start, *(work.end for work in self.work)]
        return Steps(np.array(edges), np.array([work.watts for work in self.work], float))


def run_stencil(
    start: int, iterations: int, random: np.random.Generator, new_rank: Callable[[int, int], Rank] = Rank
) -> list[Rank]:
    ranks = [new_rank(number, start) for number in range(len(RANK_NODES))]

    def compute(seconds: float) -> None:
        for rank in ranks:
            rank.work_for(seconds * _CELLS[rank.number] * random.uniform(1 - _JITTER, 1 + _JITTER))

    with _inside(ranks, "main"):
        with _inside(ranks, "setup"):
            compute(_SETUP_SECONDS)
            _allreduce(ranks)
        for iteration in range(iterations):
            with _inside(ranks, "timestep"):
                for rank in ranks:
                    rank.record("iteration", iteration)
                with _inside(ranks, "solve"):
                    compute(_SOLVE_SECONDS)
                with _inside(ranks, "halo"):
                    compute(_PACK_SECONDS)
                    _shift(ranks, 1)
                    _shift(ranks, -1)
                with _inside(ranks, "reduce"):
                    compute(_RESIDUAL_SECONDS)
                    _allreduce(ranks)
                if (iteration + 1) % _WRITE_EVERY == 0 or iteration + 1 == iterations:
                    with _inside(ranks, "write"):
                        compute(_WRITE_SECONDS)
                        _allreduce(ranks)
    return ranks


@contextmanager
def _inside(ranks: list[Rank], region: str) -> Iterator[None]:
    for rank in ranks:
        rank.enter(region)
    yield
    for rank in ranks:
        rank.leave()


def _shift(ranks: list[Rank], direction: int) -> None:
    """Each rank sends to one neighbour, which never blocks, and waits for what the other one sends."""
    with _inside(ranks, "MPI_Send"):
        for rank in ranks:
            rank.record("send", (rank.number + direction) % len(ranks))
            rank.work_for(HALO_BYTES / _NETWORK_BYTES_PER_SECOND)
    sent = [rank.now for rank in ranks]
    with _inside(ranks, "MPI_Recv"):
        for rank in ranks:
            sender = (rank.number - direction) % len(ranks)
            rank.work_until(max(rank.now, sent[sender]) + _LATENCY)
            rank.record("receive", sender)


def _allreduce(ranks: list[Rank]) -> None:
    end = max(rank.now for rank in ranks) + 2 * _LATENCY
    with _inside(ranks, "MPI_Allreduce"):
        for rank in ranks:
            rank.record("collective begin")
            rank.work_until(end)
            rank.record("collective end")
