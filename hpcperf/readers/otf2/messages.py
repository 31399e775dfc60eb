"""The MPI messages and collectives of one location, with their peers as ranks of the run."""

import _otf2
import numpy as np

from hpcperf.kernels import otf2_callbacks as raw
from hpcperf.kernels.groups import group_rows
from hpcperf.model.shapes import MESSAGE_KINDS, MISSING, NO_CODE, Array, Columns, take
from hpcperf.readers.otf2.archive import Archive
from hpcperf.readers.part import Part

_OPERATIONS = [name.lower() for _, name in sorted(_otf2.CollectiveOp._names.items())]
_ENVELOPE = np.array([raw.REF, raw.COMMUNICATOR, raw.TAG])
_UNKNOWN_ENVELOPE = [0, MISSING, MISSING]


class _Envelopes:
    """Envelopes that wait under an id until they are taken, once. Ids are used again, and a batch may end between."""

    def __init__(self) -> None:
        self._ids, self._waiting = np.empty(0, np.int64), np.empty((0, len(_ENVELOPE)), np.int64)

    def exchange(self, ids: Array, puts: Array, envelopes: Array) -> Array:
        """For steps in order, of which some put their envelope and the others take one: what each of those gets."""
        held = len(self._ids)
        ids, envelopes = np.concatenate([self._ids, ids]), np.concatenate([self._waiting, envelopes])
        puts = np.concatenate([np.ones(held, bool), puts])
        order = np.argsort(ids, kind="stable")
        earlier, later = order[:-1], order[1:]
        same_id = ids[earlier] == ids[later]
        taken = np.tile(_UNKNOWN_ENVELOPE, (len(ids), 1))
        handed = same_id & puts[earlier]
        taken[later[handed]] = envelopes[earlier[handed]]
        left = puts.copy()
        left[earlier[same_id]] = False
        self._ids, self._waiting = ids[left], envelopes[left]
        return taken[~puts]


class LocationMessages:
    def __init__(self, part: Part, archive: Archive, location: int) -> None:
        self._part, self._archive, self._location = part, archive, location
        self._communicators: dict[int, Array] = {}
        #: The envelopes of matched messages that are not yet received, by message id and by request id.
        self._probed, self._posted = _Envelopes(), _Envelopes()

    def add(self, rows: Array, kind: Array, placed: Columns) -> None:
        """Store the messages among a batch's events. `placed` holds each event's time, context and iteration."""
        if len(steps := np.flatnonzero(kind >= raw.PROBE)):
            self._complete_matched_receives(rows, steps)
            kind = rows[:, raw.KIND]
        messages = np.flatnonzero((kind >= raw.SEND) & (kind <= raw.COLLECTIVE))
        if not len(messages):
            return
        rows, columns, part = np.asfortranarray(rows.take(messages, axis=0)), take(placed, messages), self._part
        peers, collective = self._peers(rows), rows[:, raw.KIND] == raw.COLLECTIVE
        unknown = np.sum((peers == MISSING) & ~collective)
        part.note("dropped", "The peers of messages on undefined communicators are not known", unknown)
        # All ranks share one id for MPI_COMM_SELF, whose collectives must not be taken for each other's.
        is_alone = np.isin(
            rows[:, raw.COMMUNICATOR], [key for key, ranks in self._communicators.items() if len(ranks) == 1]
        )
        operations = np.where(collective & (rows[:, raw.TAG] < len(_OPERATIONS)), rows[:, raw.TAG], NO_CODE)
        columns |= part.label_column("messages", "kind", MESSAGE_KINDS, rows[:, raw.KIND] - raw.SEND)
        columns |= part.label_column("messages", "operation", _OPERATIONS, operations)
        columns |= {
            "peer": peers,
            "bytes": rows[:, raw.LENGTH].copy(),
            "bytes_received": np.where(collective, rows[:, raw.RECEIVED], MISSING),
            "tag": np.where(collective, MISSING, rows[:, raw.TAG]),
            "communicator": np.where(collective & is_alone, MISSING, rows[:, raw.COMMUNICATOR]),
            "request": rows[:, raw.REQUEST].copy(),
        }
        part.add("messages", self._location, columns)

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
