"""The MPI messages and collectives of one location, with their peers as ranks of the run."""

import _otf2
import numpy as np

from hpcperf.kernels import otf2_callbacks as raw
from hpcperf.kernels.groups import group_rows
from hpcperf.model.shapes import MESSAGE_KINDS, MISSING, NO_CODE, Array, Columns, take
from hpcperf.readers.otf2.archive import Archive
from hpcperf.readers.otf2.requests import Handover, Requests
from hpcperf.readers.part import Part

_OPERATIONS = [name.lower() for _, name in sorted(_otf2.CollectiveOp._names.items())]
_ENVELOPE = np.array([raw.REF, raw.COMMUNICATOR, raw.TAG])
_UNKNOWN_ENVELOPE = 0, MISSING, MISSING


class LocationMessages:
    def __init__(self, part: Part, archive: Archive, location: int) -> None:
        self._part, self._archive, self._location = part, archive, location
        self._communicators: dict[int, Array] = {}
        #: The envelopes of matched messages that are not yet received, by message id and by request id.
        self._probed, self._posted = Handover(*_UNKNOWN_ENVELOPE), Handover(*_UNKNOWN_ENVELOPE)
        self._requests = Requests()

    def add(self, rows: Array, kind: Array, placed: Columns) -> None:
        """Store the messages among a batch's events. `placed` holds each event's time, context and iteration."""
        if len(steps := np.flatnonzero((kind >= raw.PROBE) & (kind <= raw.POSTED_RECEIVE))):
            self._complete_matched_receives(rows, steps)
            kind = rows[:, raw.KIND]
        messages = np.flatnonzero((kind >= raw.SEND) & (kind <= raw.COLLECTIVE))
        columns = take(placed, messages)
        if len(messages):
            columns |= self._described(np.asfortranarray(rows.take(messages, axis=0)))
        for batch in self._requests.add(rows, kind, placed["time"], messages, columns):
            self._part.add("messages", self._location, batch)

    def close(self) -> None:
        for batch in self._requests.rest():
            self._part.add("messages", self._location, batch)

    def _described(self, rows: Array) -> Columns:
        part = self._part
        peers, collective = self._peers(rows), rows[:, raw.KIND] == raw.COLLECTIVE
        unknown = np.sum((peers == MISSING) & ~collective)
        part.note("dropped", "The peers of messages on undefined communicators are not known", unknown)
        # All ranks share one id for MPI_COMM_SELF, whose collectives must not be taken for each other's.
        is_alone = np.isin(
            rows[:, raw.COMMUNICATOR], [key for key, ranks in self._communicators.items() if len(ranks) == 1]
        )
        operations = np.where(collective & (rows[:, raw.TAG] < len(_OPERATIONS)), rows[:, raw.TAG], NO_CODE)
        columns = part.label_column("messages", "kind", MESSAGE_KINDS, rows[:, raw.KIND] - raw.SEND)
        columns |= part.label_column("messages", "operation", _OPERATIONS, operations)
        return columns | {
            "peer": peers,
            "bytes": rows[:, raw.LENGTH].copy(),
            "bytes_received": np.where(collective, rows[:, raw.RECEIVED], MISSING),
            "tag": np.where(collective, MISSING, rows[:, raw.TAG]),
            "communicator": np.where(collective & is_alone, MISSING, rows[:, raw.COMMUNICATOR]),
            "request": rows[:, raw.REQUEST].copy(),
        }

    def _complete_matched_receives(self, rows: Array, steps: Array) -> None:
        """MPI_Mrecv's record has only a size. Make it a plain receive, with the envelope that its probe saw."""
        kind, request, envelopes = rows[steps, raw.KIND], rows[steps, raw.REQUEST], rows[np.ix_(steps, _ENVELOPE)]
        probes, postings, posted = (kind == step for step in (raw.PROBE, raw.MATCHED_POSTING, raw.POSTED_RECEIVE))
        message = np.where(postings, rows[steps, raw.LENGTH], request)
        envelopes[~posted & ~probes] = self._probed.exchange(message[~posted], probes[~posted], envelopes[~posted])
        by_request = postings | posted
        envelopes[posted] = self._posted.exchange(request[by_request], postings[by_request], envelopes[by_request])
        received = ~probes & ~postings
        rows[steps[received], raw.KIND] = raw.RECEIVE
        rows[np.ix_(steps[received], _ENVELOPE)] = envelopes[received]
        rows[steps[kind == raw.MATCHED_RECEIVE], raw.REQUEST] = raw.NO_REQUEST

    def _peers(self, rows: Array) -> Array:
        peers, own_rank = np.full(len(rows), MISSING), self._part.locations[self._location].rank
        communicators = rows[:, raw.COMMUNICATOR]
        for communicator in communicators[group_rows([communicators], len(rows))[1]].tolist():
            if communicator not in self._communicators:
                self._communicators[communicator] = self._archive.world_ranks(communicator, own_rank)
            ranks = self._communicators[communicator]
            known = (communicators == communicator) & (rows[:, raw.REF] < len(ranks))
            peers[known] = ranks[rows[:, raw.REF][known]]
        return peers
