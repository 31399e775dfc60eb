"""Joins the two ends of a location's non-blocking operations, which share a request id."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from hpcperf.kernels import otf2_callbacks as raw
from hpcperf.model.shapes import MISSING, Array, Columns

#: A send is joined to its completion if at most this many of the location's messages lie between them.
_REACH = 1 << 16


class Handover:
    """Rows of numbers that wait under an id until they are taken, once. Ids recur, and a batch may end between."""

    def __init__(self, *unknown: int) -> None:
        """`unknown` is the row that is taken where none waits."""
        self._unknown = unknown
        self._ids, self._waiting = np.empty(0, np.int64), np.empty((0, len(unknown)), np.int64)

    def exchange(self, ids: Array, puts: Array, rows: Array) -> Array:
        """For steps in order, of which some put their row and the others take one: what each of those gets."""
        held = len(self._ids)
        ids, rows = np.concatenate([self._ids, ids]), np.concatenate([self._waiting, rows])
        puts = np.concatenate([np.ones(held, bool), puts])
        order = np.argsort(ids, kind="stable")
        earlier, later = order[:-1], order[1:]
        same_id = ids[earlier] == ids[later]
        taken = np.tile(self._unknown, (len(ids), 1))
        handed = same_id & puts[earlier]
        taken[later[handed]] = rows[earlier[handed]]
        left = puts.copy()
        left[earlier[same_id]] = False
        self._ids, self._waiting = ids[left], rows[left]
        return taken[~puts]

    def forget_below(self, least: int) -> None:
        """Drop the waiting rows whose first number is less than this."""
        is_kept = self._waiting[:, 0] >= least
        self._ids, self._waiting = self._ids[is_kept], self._waiting[is_kept]


class Requests:
    """Gives messages their `pending` time: to when a send is completed, or back to when a receive was posted."""

    def __init__(self) -> None:
        self._posts, self._sends = Handover(MISSING), Handover(MISSING)
        #: Batches of messages whose sends may yet be completed, each with the number of its first message.
        self._held: deque[tuple[int, Columns]] = deque()
        self._count = 0

    def add(self, rows: Array, kind: Array, time: Array, messages: Array, columns: Columns) -> Iterator[Columns]:
        """`columns` are of the events `messages` of a batch. Gives those batches of messages that are now final."""
        first, self._count = self._count, self._count + len(messages)
        requested = messages[rows[messages, raw.REQUEST] != raw.NO_REQUEST]
        sends, receives = (requested[kind[requested] == wanted] for wanted in (raw.SEND, raw.RECEIVE))
        if len(messages):
            self._held.append((first, columns))
        if len(requested):
            columns["pending"] = np.full(len(messages), MISSING)
        posts, completions = np.flatnonzero(kind == raw.RECEIVE_POSTED), np.flatnonzero(kind == raw.SEND_COMPLETED)
        if len(steps := np.union1d(posts, receives)):
            posted = self._posts.exchange(rows[steps, raw.REQUEST], kind[steps] != raw.RECEIVE, time[steps, None])[:, 0]
            if len(known := receives[posted != MISSING]):
                columns["pending"][np.searchsorted(messages, known)] = posted[posted != MISSING] - time[known]
        if len(steps := np.union1d(sends, completions)):
            numbers, is_send = first + np.searchsorted(messages, steps), kind[steps] == raw.SEND
            sent = self._sends.exchange(rows[steps, raw.REQUEST], is_send, numbers[:, None])[:, 0]
            is_near = sent >= numbers[~is_send] - _REACH
            self._complete(sent[is_near], time[completions[is_near]])
            self._sends.forget_below(self._count - _REACH)
        while self._held and self._is_final(*self._held[0]):
            yield self._held.popleft()[1]

    def rest(self) -> list[Columns]:
        return [columns for _, columns in self._held]

    def _is_final(self, first: int, columns: Columns) -> bool:
        return "pending" not in columns or first + len(columns["time"]) <= self._count - _REACH

    def _complete(self, numbers: Array, time: Array) -> None:
        for first, columns in reversed(self._held):
            if not len(numbers):
                return
            if (is_here := numbers >= first).any():
                rows = numbers[is_here] - first
                columns["pending"][rows] = time[is_here] - columns["time"][rows]
                numbers, time = numbers[~is_here], time[~is_here]
