"""Where a program's variables lay in memory, so that another tool's sampled addresses resolve to them."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from hpcperf.model.shapes import NO_CODE, Array


class VariableRange(Struct, frozen=True):
    """The addresses from `low` to just below `high`, from `start` to just before `end` (UTC nanoseconds)."""

    name: str
    rank: int | None
    pid: int
    node: str
    low: int
    high: int
    start: int
    end: int


def resolve(
    ranges: Sequence[VariableRange], address: Array, time: Array | None = None, pid: Array | int | None = None,
    rank: Array | int | None = None,
) -> tuple[list[str], Array]:  # fmt: skip
    """The variables' names, and each address's index into them, or -1.

    The narrowest range wins, so a named slice goes before its array. Whatever of time, process and rank is not given
    cannot tell ranges apart; an address that may then be of two variables gets none.
    """
    names = sorted({one.name for one in ranges})
    codes = {name: code for code, name in enumerate(names)}
    order = np.argsort(address, kind="stable")
    ordered = address[order]
    winners, is_ambiguous = np.full(len(address), -1), np.zeros(len(address), bool)
    widest_first = sorted(ranges, key=lambda one: (one.low - one.high, one.start))
    code_of = np.array([*(codes[one.name] for one in widest_first), NO_CODE], np.int32)
    processes = {key: number for number, key in enumerate({(one.node, one.pid) for one in ranges})}
    places = np.array([(processes[one.node, one.pid], one.start, one.end) for one in widest_first]).reshape(-1, 3)
    for index, one in enumerate(widest_first):
        rows = order[slice(*np.searchsorted(ordered, [one.low, one.high]))]
        if time is not None:
            rows = rows[(time[rows] >= one.start) & (time[rows] < one.end)]
        for given, own in ((pid, one.pid), (rank, one.rank)):
            if given is not None and own is not None:
                rows = rows[np.broadcast_to(given, address.shape)[rows] == own]
        contested = rows[(winners[rows] >= 0) & (code_of[winners[rows]] != code_of[index])]
        process, start, end = places[winners[contested]].T
        is_nested = (process == places[index, 0]) & (start < one.end) & (end > one.start)
        is_ambiguous[contested[~is_nested]] = True
        winners[rows] = index
    return names, np.where(is_ambiguous, NO_CODE, code_of[winners]).astype(np.int32)
