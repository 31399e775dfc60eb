"""Who sends how much to whom, from the leaves' counts; and where each rank finds the other ends of its records."""

import numpy as np

from hpcperf.kernels import waits as kernel
from hpcperf.model.messages import COLLECTIVE, RECEIVE, SEND, UNUSABLE
from hpcperf.model.shapes import Array


class Channels:
    """A channel is one rank's sends to a peer, its receives from one, or its collectives on a communicator."""

    def __init__(self, ranks: Array, segments: Array) -> None:
        """`segments` are the survey's."""
        is_usable = segments[:, 1] != UNUSABLE
        #: Records with no known peer or communicator, or that end a non-blocking collective.
        self.unusable = int(segments[~is_usable, 4].sum())
        segments = segments[is_usable]
        segments = segments[np.lexsort(segments[:, 2::-1].T)]
        #: Rows of (first row in the exchange, rows).
        self.segments = np.ascontiguousarray(segments[:, 3:])
        first = np.flatnonzero(np.any(np.diff(segments[:, :3], axis=0, prepend=-1), axis=1))
        self.rank, self.kind, self.other = segments[first, :3].T
        self.count = np.add.reduceat(segments[:, 4], first) if len(first) else first
        #: The position of a message's peer among the ranks, or -1 if it was not traced.
        position = np.minimum(np.searchsorted(ranks, self.other), len(ranks) - 1)
        self.peer = np.where((ranks[position] == self.other) & (self.kind != COLLECTIVE), position, -1)
        table = np.zeros((len(first), kernel.FLAGS + 1), np.int64)
        table[:, kernel.KIND], table[:, kernel.PEER] = self.kind, self.peer
        table[:, kernel.FIRST], table[:, kernel.STOP] = first, np.append(first, len(segments))[1:]
        is_matchable = self._link_messages(table, len(ranks)) | self._number_collectives(table, len(ranks))
        #: The channels that can be matched, as the kernels take them, and which channel each is.
        self.table, self.index = table[is_matchable], np.flatnonzero(is_matchable)
        self._starts = np.searchsorted(self.rank[is_matchable], np.arange(len(ranks) + 1))

    def _link_messages(self, table: Array, ranks: int) -> Array:
        sends, receives = (np.flatnonzero((self.kind == kind) & (self.peer >= 0)) for kind in (SEND, RECEIVE))
        sent, received = self.rank[sends] * ranks + self.peer[sends], self.peer[receives] * ranks + self.rank[receives]
        _, of_sends, of_receives = np.intersect1d(sent, received, assume_unique=True, return_indices=True)
        sends, receives = sends[of_sends], receives[of_receives]
        # Where sends have no record, the order pairs each receive with a later send than its own.
        is_sound = self.count[receives] <= self.count[sends]
        sends, receives = sends[is_sound], receives[is_sound]
        for own, theirs in ((sends, receives), (receives, sends)):
            table[own, kernel.PEER_FIRST : kernel.PEER_STOP + 1] = table[theirs, kernel.FIRST : kernel.STOP + 1]
        is_linked = np.zeros(len(table), bool)
        is_linked[sends] = is_linked[receives] = True
        return is_linked

    def _number_collectives(self, table: Array, ranks: int) -> Array:
        """Each communicator has as many instances as all its ranks recorded."""
        own = np.flatnonzero(self.kind == COLLECTIVE)
        _, communicator, members = np.unique(self.other[own], return_inverse=True, return_counts=True)
        shared = np.full(len(members), np.iinfo(np.int64).max)
        np.minimum.at(shared, communicator, self.count[own])
        shared[members == 1] = 0
        self.instances = int(shared.sum())
        #: The parts in collectives that some other rank of the communicator has no record of.
        self.lone_parts = int((self.count[own] - shared[communicator]).sum()) if ranks > 1 else 0
        table[own, kernel.PEER_FIRST] = (np.cumsum(shared) - shared)[communicator]
        table[own, kernel.PEER_STOP] = shared[communicator]
        table[own, kernel.FLAGS] = np.where(members[communicator] == ranks, kernel.JOINS_ALL, 0)
        return np.asarray((self.kind == COLLECTIVE) & (table[:, kernel.PEER_STOP] > 0))

    def of(self, rank: int) -> slice:
        """A rank's rows of `table`."""
        return slice(self._starts[rank], self._starts[rank + 1])

    def total(self, kind: int) -> int:
        return int(self.count[self.kind == kind].sum())

    def messages(self) -> tuple[Array, Array, Array]:
        """Senders, receivers, and how many messages each pair has. A trace may lack receives, so sends count."""
        own = (self.kind == SEND) & (self.peer >= 0) & (self.peer != self.rank)
        return self.rank[own], self.peer[own], self.count[own]
