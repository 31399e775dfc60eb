"""The MPI messages and collectives of one location, with their peers as ranks of the run."""

import _otf2
import numpy as np

from hpcperf.kernels import otf2_callbacks as raw
from hpcperf.model.shapes import MESSAGE_KINDS, MISSING, NO_CODE, Array, Columns, take
from hpcperf.readers.otf2.archive import Archive
from hpcperf.readers.part import Part

_OPERATIONS = [name.lower() for _, name in sorted(_otf2.CollectiveOp._names.items())]
_ENVELOPE = [raw.REF, raw.COMMUNICATOR, raw.TAG]
_UNKNOWN_ENVELOPE = [0, MISSING, MISSING]


class LocationMessages:
    def __init__(self, part: Part, archive: Archive, location: int) -> None:
        self._part, self._archive, self._location = part, archive, location
        self._communicators: dict[int, Array] = {}
        #: The envelopes of matched messages that are not yet received, by message id and by request id.
        self._probed: dict[int, list[int]] = {}
        self._posted: dict[int, list[int]] = {}

    def add(self, rows: Array, placed: Columns) -> None:
        """Store the messages among a batch's events. `placed` holds each event's time, context and iteration."""
        self._complete_matched_receives(rows)
        messages = np.flatnonzero((rows[:, raw.KIND] >= raw.SEND) & (rows[:, raw.KIND] <= raw.COLLECTIVE))
        if not len(messages):
            return
        rows, columns, part = rows[messages], take(placed, messages), self._part
        peers, collective = self._peers(rows), rows[:, raw.KIND] == raw.COLLECTIVE
        unknown = np.sum((peers == MISSING) & ~collective)
        part.note("dropped", "The peers of messages on undefined communicators are not known", unknown)
        operations = np.where(collective & (rows[:, raw.TAG] < len(_OPERATIONS)), rows[:, raw.TAG], NO_CODE)
        columns |= part.label_column("messages", "kind", MESSAGE_KINDS, rows[:, raw.KIND] - raw.SEND)
        columns |= part.label_column("messages", "operation", _OPERATIONS, operations)
        columns |= {
            "peer": peers,
            "bytes": rows[:, raw.LENGTH].copy(),
            "bytes_received": np.where(collective, rows[:, raw.RECEIVED], MISSING),
            "tag": np.where(collective, MISSING, rows[:, raw.TAG]),
            "communicator": rows[:, raw.COMMUNICATOR].copy(),
            "request": rows[:, raw.REQUEST].copy(),
        }
        part.add("messages", self._location, columns)

    def _complete_matched_receives(self, rows: Array) -> None:
        """MPI_Mrecv's record has only a size. Make it a plain receive, with the envelope that its probe saw."""
        for row in (rows[index] for index in np.flatnonzero(rows[:, raw.KIND] >= raw.PROBE)):
            kind, key = row[raw.KIND], int(row[raw.REQUEST])
            if kind == raw.PROBE:
                self._probed[key] = row[_ENVELOPE].tolist()
            elif kind == raw.MATCHED_POSTING:
                self._posted[key] = self._probed.pop(int(row[raw.LENGTH]), _UNKNOWN_ENVELOPE)
            elif kind == raw.POSTED_RECEIVE:
                row[raw.KIND], row[_ENVELOPE] = raw.RECEIVE, self._posted.pop(key, _UNKNOWN_ENVELOPE)
            else:
                row[raw.KIND], row[_ENVELOPE] = raw.RECEIVE, self._probed.pop(key, _UNKNOWN_ENVELOPE)
                row[raw.REQUEST] = raw.NO_REQUEST

    def _peers(self, rows: Array) -> Array:
        peers, own_rank = np.full(len(rows), MISSING), self._part.locations[self._location].rank
        for communicator in np.unique(rows[:, raw.COMMUNICATOR]).tolist():
            if communicator not in self._communicators:
                self._communicators[communicator] = self._archive.world_ranks(communicator, own_rank)
            ranks = self._communicators[communicator]
            known = (rows[:, raw.COMMUNICATOR] == communicator) & (rows[:, raw.REF] < len(ranks))
            peers[known] = ranks[rows[known, raw.REF]]
        return peers
