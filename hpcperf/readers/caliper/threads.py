"""Which location each Caliper record is of, and the states that an event trace gives it."""

from dataclasses import dataclass, field

import numpy as np

from hpcperf.kernels.caliper_lines import pair_calls
from hpcperf.kernels.groups import group_rows
from hpcperf.kernels.stacks import MAX_DEPTH
from hpcperf.model.contexts import ROOT
from hpcperf.model.shapes import MISSING, Array, Columns, Location
from hpcperf.readers.part import Part
from hpcperf.readers.timelines import NEVER_CLOSED

MAX_THREADS = 4096


def filled(values: Array, before: int) -> Array:
    """Carry each value forward over the records that lack one, and the first one back."""
    known = np.flatnonzero(values != MISSING)
    if len(known) in (0, len(values)):
        return values if len(known) else np.full(len(values), before)
    filled = values[known[np.maximum(np.searchsorted(known, np.arange(len(values)), "right") - 1, 0)]]
    filled[: known[0]] = filled[0] if before == MISSING else before
    return filled


class Places:
    """Caliper writes one thread's records after another's and need not name them: time running back is a new thread."""

    def __init__(self, part: Part) -> None:
        self._part = part
        self._ids: dict[tuple[int, int, int], int] = {}
        self._threads: dict[int, int] = {}
        self._latest: dict[tuple[int, int], tuple[int, int]] = {}
        self._rank = self._thread = MISSING

    def of(self, numbers: Columns, count: int, time: Array | None) -> Array:
        rank, thread = (
            np.asarray(numbers.get(n, np.full(count, MISSING)), np.int64) for n in ("mpi.rank", "pthread.id")
        )
        if time is not None:
            # Records from before MPI_Init carry no rank.
            rank, thread = filled(rank, self._rank), filled(thread, self._thread)
            if self._rank == MISSING and rank[0] != MISSING:
                self._name_rank(int(rank[0]))
            self._rank, self._thread = int(rank[-1]), int(thread[-1])
        groups, first = group_rows([rank, thread], count)
        restarts = np.zeros(count, np.int64)
        if time is not None:
            order = np.argsort(groups, kind="stable")
            for rows in np.split(order, np.cumsum(np.bincount(groups))[:-1]):
                key = int(rank[rows[0]]), int(thread[rows[0]])
                before, restarted = self._latest.get(key, (int(time[rows[0]]), 0))
                restarts[rows] = restarted + np.cumsum(np.diff(time[rows], prepend=before) < 0)
                self._latest[key] = int(time[rows[-1]]), int(restarts[rows[-1]])
            if restarts.max() >= MAX_THREADS:
                raise self._part.source.error(
                    f"time runs backwards more than {MAX_THREADS} times. Keep Caliper's order of records."
                )
            groups, first = group_rows([groups, restarts], count)
        locations = [self._location(int(rank[row]), int(thread[row]), int(restarts[row])) for row in first]
        return np.asarray(np.array(locations, np.int32)[groups])

    def _name_rank(self, rank: int) -> None:
        self._ids = {(rank, *key[1:]): location for key, location in self._ids.items()}
        self._latest = {(rank, key[1]): latest for key, latest in self._latest.items()}
        if MISSING in self._threads:
            self._threads[rank] = self._threads.pop(MISSING)
        for place in self._part.locations:
            place.rank = rank

    def _location(self, rank: int, thread: int, restarts: int) -> int:
        if (rank, thread, restarts) not in self._ids:
            index = self._threads[rank] = self._threads.get(rank, -1) + 1
            place = Location(None if rank == MISSING else rank, str(index), process="0")
            self._ids[rank, thread, restarts] = self._part.add_location(place)
            self._part.note(
                "assumed", "Where time ran back in a file, the records after were read as another thread", restarts > 0
            )
        return self._ids[rank, thread, restarts]


@dataclass
class ThreadStates:
    """A snapshot describes the time since the one before it, so its context is that of the state that it ends."""

    part: Part
    location: int
    last: int = MISSING
    open_calls: Array = field(default_factory=lambda: np.empty((0, 3), np.int64))

    def add(self, time: Array, event: Array, entered: Array, columns: Columns) -> None:
        calls, self.open_calls, unmatched = pair_calls(event, time, entered, self.open_calls)
        if len(self.open_calls) > MAX_DEPTH:
            raise self.part.source.error(f"regions nest more than {MAX_DEPTH:,} deep, the limit. Are the ends missing?")
        self.part.note("dropped", "Regions that began before the trace did count as time but not as calls", unmatched)
        starts = np.concatenate([[time[0] if self.last == MISSING else self.last], time[:-1]])
        self.part.add("states", self.location, {"time": starts, "call": calls} | columns)
        self.last = int(time[-1])

    def close(self) -> None:
        starts, contexts, _ = self.open_calls[::-1].T
        if len(starts):
            self.part.note(
                "repaired", NEVER_CLOSED, len(starts), f"such as {self.part.tree.frames[contexts[-1]].value!r}"
            )
        closing = {
            "context": np.append(contexts, ROOT).astype(np.int32),
            "call": np.append(self.last - starts, MISSING),
        }
        self.part.add("states", self.location, {"time": np.full(len(starts) + 1, self.last)} | closing)
