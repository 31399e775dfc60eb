"""Loops that follow waits back to the delays behind them, and along the critical path.

Rank r's waits are `waits[bases[r]:][:counts[r]]`, by their end. What is worked out for each is kept in arrays with
no gaps, from `offsets[r]`. A cell is a rank that was waited for, with the kind and the context of the wait.
"""

from typing import Any

import numpy as np

from hpcperf.kernels.compiler import compiled, in_place
from hpcperf.kernels.waits import JOINS_ALL
from hpcperf.model.shapes import Array

#: The most waits of two ranks that are searched for the last time that they met.
_REACH = 64
#: A second cause of less than this share of a wait is taken for noise.
_LEAST_SHARE = 0.2


@in_place
def _ended_by(waits: Array, base: int, count: int, time: int, guess: int) -> int:
    """How many of a rank's waits end by `time`. The answer is mostly at or just below `guess`."""
    low, high, step = guess, guess, 1
    while low > 0 and waits[base + low - 1]["end"] > time:
        high, low, step = low - 1, max(low - step, 0), 2 * step
    if low == guess and guess < count and waits[base + guess]["end"] <= time:
        high = count
    while low < high:
        middle = (low + high) // 2
        if waits[base + middle]["end"] <= time:
            low = middle + 1
        else:
            high = middle
    return low


@in_place
def _last_meeting(
    waits: Array, rank: int, base: int, own: int, cause: int, their_base: int, theirs: int, start: int
) -> tuple[int, int, int, int, int]:
    """Go back from the waits before `own` and `theirs` to the last that joined the two ranks, or else to `start`.

    Gives that time, each rank's first wait after it, and how long each has waited since.
    """
    own_waiting = their_waiting = 0
    for _ in range(_REACH):
        if not own and not theirs:
            return start, own, theirs, own_waiting, their_waiting
        own_end = waits[base + own - 1]["end"] if own else start
        their_end = waits[their_base + theirs - 1]["end"] if theirs else start
        is_own = not theirs or (own > 0 and own_end > their_end)
        wait = waits[base + own - 1 if is_own else their_base + theirs - 1]
        if wait["flags"] & JOINS_ALL or wait["cause"] == (cause if is_own else rank) or own_end == their_end:
            break
        if is_own:
            own, own_waiting = own - 1, own_waiting + wait["end"] - wait["start"]
        else:
            theirs, their_waiting = theirs - 1, their_waiting + wait["end"] - wait["start"]
    own_end = waits[base + own - 1]["end"] if own else start
    their_end = waits[their_base + theirs - 1]["end"] if theirs else start
    return max(own_end, their_end), own, theirs, own_waiting, their_waiting


@compiled
def cell_keys(waits: Array, contexts: int) -> Array:
    keys = np.empty(len(waits), np.int64)
    for row in range(len(waits)):
        keys[row] = (waits[row]["cause"] * contexts + waits[row]["context"]) * 8 + waits[row]["kind"]
    return keys


@in_place
def _credit(cells: Array, amounts: Array, count: int, cell: int, amount: float) -> int:
    for slot in range(count):
        if cells[slot] == cell:
            amounts[slot] += amount
            return count
    cells[count], amounts[count] = cell, amount
    return count + 1


@compiled
def trace_roots(
    waits: Array, places: tuple[Array, Array, Array], cell: Array, start: int
) -> tuple[Array, Array, Array, Array]:
    """Each wait's main root cell, its second, the second's share, and the share that its own cause's delay explains.

    Since two ranks last met, the late one has worked longer than the other, or has waited longer itself. The first is
    its own delay, and the second is passed on to the roots of those waits.
    """
    bases, counts, offsets = places
    root, second = cell.copy(), np.zeros(len(cell), np.int32)
    second_share, direct_share = np.zeros(len(cell), np.float32), np.ones(len(cell), np.float32)
    done, asked = np.zeros(len(bases), np.int64), np.zeros(len(bases), np.int64)
    stack, until = np.empty(len(bases) + 1, np.int64), np.empty(len(bases) + 1, np.int64)
    cells, amounts = np.empty(2 * _REACH + 1, np.int32), np.empty(2 * _REACH + 1)
    for outermost in range(len(bases)):
        depth, stack[0], until[0] = 0, outermost, counts[outermost]
        while depth >= 0:
            rank = stack[depth]
            own = done[rank]
            if own >= until[depth]:
                depth -= 1
                continue
            wait = waits[bases[rank] + own]
            cause = wait["cause"]
            # Only waits that end strictly earlier are needed, so no rank is on the stack twice.
            guess = min(asked[cause] + 1, counts[cause])
            theirs = asked[cause] = _ended_by(waits, bases[cause], counts[cause], wait["end"] - 1, guess)
            _, _, first, own_waiting, their_waiting = _last_meeting(
                waits, rank, bases[rank], own, cause, bases[cause], theirs, start
            )
            length = wait["end"] - wait["start"]
            inherited = min(their_waiting - own_waiting, length)
            if inherited > 0 and done[cause] < theirs:
                depth += 1
                stack[depth], until[depth] = cause, theirs
                continue
            done[rank] += 1
            if inherited <= 0:
                continue
            at = offsets[rank] + own
            count = _credit(cells, amounts, 0, cell[at], length - inherited)
            for earlier in range(first, theirs):
                source, other = offsets[cause] + earlier, waits[bases[cause] + earlier]
                amount = inherited * ((other["end"] - other["start"]) / their_waiting)
                count = _credit(cells, amounts, count, root[source], amount * (1 - second_share[source]))
                if second_share[source]:
                    count = _credit(cells, amounts, count, second[source], amount * second_share[source])
            best, next_best = 0, -1
            for slot in range(1, count):
                if amounts[slot] > amounts[best]:
                    best, next_best = slot, best
                elif next_best < 0 or amounts[slot] > amounts[next_best]:
                    next_best = slot
            root[at], direct_share[at] = cells[best], 1 - inherited / length
            if next_best >= 0 and amounts[next_best] >= _LEAST_SHARE * length:
                second[at] = cells[next_best]
                second_share[at] = amounts[next_best] / (amounts[best] + amounts[next_best])
    return root, second, second_share, direct_share


@compiled
def sum_cells(
    waits: Array, places: tuple[Array, Array, Array], cell: Array, roots: tuple[Array, Array, Array, Array], cells: int
) -> tuple[Array, Array, Array]:
    """For each cell: all the waiting that comes of it, what it causes directly, and the most of that on one rank."""
    bases, counts, offsets = places
    root, second, second_share, direct_share = roots
    cost, direct, peak = np.zeros(cells), np.zeros(cells), np.zeros(cells)
    on_rank, rank_of = np.zeros(cells), np.full(cells, -1)
    for rank in range(len(bases)):
        for own in range(counts[rank]):
            at, length = offsets[rank] + own, waits[bases[rank] + own]["end"] - waits[bases[rank] + own]["start"]
            cost[root[at]] += length * (1.0 - second_share[at])
            cost[second[at]] += length * float(second_share[at])
            here, amount = cell[at], length * float(direct_share[at])
            on_rank[here] = amount + (on_rank[here] if rank_of[here] == rank else 0.0)
            direct[here], peak[here], rank_of[here] = direct[here] + amount, max(peak[here], on_rank[here]), rank
    return cost, direct, peak


@compiled
def sample_delays(
    waits: Array, places: tuple[Array, Array, Array], cell: Array, direct_share: Array, step: Array, start: int
) -> Array:
    """Rows of (rank, start, end, cell, sign) that add up to what the late rank did and the waiting one did not.

    A cell's waits are sampled once in each `step` of the time that they cause directly. Waiting is taken out.
    """
    bases, counts, offsets = places
    due, rows = step / 2, [(0, 0, 0, 0, 0)]
    for rank in range(len(bases)):
        for own in range(counts[rank]):
            wait, here = waits[bases[rank] + own], np.int64(cell[offsets[rank] + own])
            due[here] -= (wait["end"] - wait["start"]) * float(direct_share[offsets[rank] + own])
            if due[here] > 0:
                continue
            due[here] %= step[here]
            cause: Any = np.int64(wait["cause"])  # one type for both ranks below
            theirs = _ended_by(waits, bases[cause], counts[cause], wait["end"] - 1, counts[cause])
            met, first_own, first_theirs, _, _ = _last_meeting(
                waits, rank, bases[rank], own, cause, bases[cause], theirs, start
            )
            for who, first, stop, end, sign in (
                (cause, first_theirs, theirs, wait["end"], 1),
                (np.int64(rank), first_own, own, wait["start"], -1),
            ):
                rows.append((who, met, end, here, sign))  # type: ignore[arg-type]
                for earlier in range(bases[who] + first, bases[who] + stop):
                    rows.append((who, max(waits[earlier]["start"], met), waits[earlier]["end"], here, -sign))  # type: ignore[arg-type]
    table = np.empty((len(rows) - 1, 5), np.int64)
    for row in range(len(table)):
        for column in range(5):
            table[row, column] = rows[row + 1][column]
    return table


@compiled
def symptom_keys(waits: Array, cause: Array, share: Array, contexts: int) -> tuple[Array, Array]:
    """A key for each wait's cause, thread, context, kind and flags, and the nanoseconds that are of that cause."""
    keys, amounts = np.empty(len(waits), np.int64), np.empty(len(waits))
    for row in range(len(waits)):
        wait = waits[row]
        place = (np.int64(cause[row]) << 20 | wait["thread"]) * contexts + wait["context"]
        keys[row] = (place * 8 + wait["kind"]) * 4 + wait["flags"]
        amounts[row] = (wait["end"] - wait["start"]) * float(share[row])
    return keys, amounts


@compiled
def critical_path(waits: Array, bases: Array, counts: Array, firsts: Array, rank: int, end: int) -> Array:
    """Rows of (rank, start, end), latest first: back along a rank to its last wait, and on along the awaited rank."""
    path, count, left = np.empty((1024, 3), np.int64), 0, counts.copy()
    while True:
        left[rank] = _ended_by(waits, bases[rank], left[rank], end, left[rank])
        if count == len(path):
            path = np.concatenate((path, path))
        if not left[rank]:
            path[count, 0], path[count, 1], path[count, 2] = rank, min(firsts[rank], end), end
            return path[: count + 1]
        left[rank] -= 1  # a wait is passed once, even where rounded stamps make a circle
        wait = waits[bases[rank] + left[rank]]
        path[count, 0], path[count, 1], path[count, 2] = rank, wait["end"], end
        rank, end, count = wait["cause"], wait["end"], count + 1


@compiled
def add_intervals(time: Array, context: Array, block_end: int, intervals: Array, totals: Array) -> None:
    """For rows of (start, end, slot, sign), add the time that one block of states spends in each context."""
    for index in range(len(intervals)):
        start, end = max(intervals[index, 0], time[0]), min(intervals[index, 1], block_end)
        slot, sign = intervals[index, 2], intervals[index, 3]
        if start >= end:
            continue
        row = np.searchsorted(time, start, "right") - 1
        while start < end:
            stop = min(time[row + 1] if row + 1 < len(time) else block_end, end)
            totals[slot, context[row]] += sign * (stop - start)
            start, row = stop, row + 1
