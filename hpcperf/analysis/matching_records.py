"""A rank's message records, read a stretch of time at once, each with the call that holds it."""

import re
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hpcperf.kernels.groups import group_counts, group_rows
from hpcperf.kernels.matching import enclosing_calls
from hpcperf.model.activity import COMPUTE
from hpcperf.model.settings import setting
from hpcperf.model.shapes import MESSAGE_KINDS, MISSING, NONE, Array, Columns, concatenate, take
from hpcperf.query.states import state_ends
from hpcperf.store.runs import Run, RunTable
from hpcperf.store.tables import ChunkReader

SEND, RECEIVE, COLLECTIVE = range(3)
#: Records that cannot be matched: with no known peer or communicator, or the end of a non-blocking collective.
UNUSABLE = 3
#: How a collective's data flows, which decides who has to wait for whom.
BARRIER, N_TO_N, ONE_TO_N, N_TO_ONE, OTHER = range(5)
_FLOWS = (
    r"barrier",
    r"all(gatherv?|toall[vw]?|reduce)|reduce_scatter(_block)?",
    r"bcast|scatterv?",
    r"reduce|gatherv?",
)
#: In these, ranks that exchange nothing need not wait for each other.
_UNEVEN = re.compile(r".*[vw]|reduce_scatter")
_COMPLETION = re.compile(r"p?mpi_(wait|test)(all|any|some)?_?", re.IGNORECASE)


class Stretch(NamedTuple):
    """The records of one rank from `start` to just before `end`, which are in these blocks."""

    rank: int
    start: int
    end: int
    blocks: list[tuple[RunTable, int]]

    @property
    def rows(self) -> int:
        return sum(int(entry.table.stop[block] - entry.table.start[block]) for entry, block in self.blocks)


def stretches_of(run: Run) -> list[Stretch]:
    """By rank and then time. Each has about a chunk of records, of all the rank's threads."""
    by_rank: dict[int, list[tuple[int, int, RunTable, int]]] = {}
    for entry in run.tables("messages"):
        table = entry.table
        for block, location in enumerate(entry.locations[table.track].tolist()):
            if (rank := run.locations[location].rank) is not None:
                by_rank.setdefault(rank, []).append((int(table.first[block]), int(table.last[block]), entry, block))
    stretches, enough = [], setting("chunk-rows") // 2
    for rank, blocks in sorted(by_rank.items()):
        blocks.sort(key=lambda found: found[0])
        cuts, rows = [blocks[0][0]], 0
        for first, _, entry, block in blocks:
            if rows >= enough and first > cuts[-1]:
                cuts.append(first)
                rows = 0
            rows += int(entry.table.stop[block] - entry.table.start[block])
        for start, end in pairwise([*cuts, max(last for _, last, _, _ in blocks) + 1]):
            inside = [(entry, block) for first, last, entry, block in blocks if first < end and last >= start]
            stretches.append(Stretch(rank, start, end, inside))
    return stretches


@cache
def _flow_of(operation: str) -> int:
    return next((flow for flow, pattern in enumerate(_FLOWS) if re.fullmatch(pattern, operation)), OTHER)


class RecordReader:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._completes = np.array([bool(_COMPLETION.fullmatch(name)) for name in run.context_values("region")])
        activity = run.context_values("activity")
        self._is_call = np.asarray((activity != COMPUTE) & (activity != NONE))

    def census(self, reader: ChunkReader, stretch: Stretch) -> Array:
        """Rows of (kind, peer or communicator, count)."""
        found = []
        for entry, block in stretch.blocks:
            rows, kind = self._kinds(reader, stretch, entry, block)
            peer, communicator = (reader.blocks(entry.table, name, block)[rows] for name in ("peer", "communicator"))
            other = np.where(kind == COLLECTIVE, communicator, peer)
            groups, first = group_rows([kind, other], len(kind))
            found.append(np.column_stack([kind[first], other[first], group_counts(groups, len(first))]))
        return np.concatenate(found)

    def _kinds(self, reader: ChunkReader, stretch: Stretch, entry: RunTable, block: int) -> tuple[slice, Array]:
        """The rows of a block that are in the stretch, and their kinds."""
        table = entry.table
        rows = slice(0, int(table.stop[block] - table.start[block]))
        if table.first[block] < stretch.start or table.last[block] >= stretch.end:
            rows = slice(*np.searchsorted(reader.blocks(table, "time", block), [stretch.start, stretch.end]))
        codes = [MESSAGE_KINDS.index(label) if label in MESSAGE_KINDS else UNUSABLE for label in table.labels("kind")]
        kind = np.array(codes, np.int32)[reader.blocks(table, "kind", block)[rows]]
        is_collective = kind == COLLECTIVE
        kind[~is_collective & (reader.blocks(table, "peer", block)[rows] == MISSING)] = UNUSABLE
        if is_collective.any():
            is_unusable = self._completes[entry.contexts[reader.blocks(table, "context", block)[rows]]]
            is_unusable |= reader.blocks(table, "communicator", block)[rows] == MISSING
            kind[is_collective & is_unusable] = UNUSABLE
        return rows, kind

    def read(self, reader: ChunkReader, stretch: Stretch, kind: int, peers: Iterable[int] | None = None) -> Columns:
        """The records of one kind in time order, perhaps only those with certain peers.

        `enter` and `leave` are of the call that holds the record, and MISSING if it is in no communication call.
        """
        batches = []
        for entry, block in stretch.blocks:
            table = entry.table
            span, kinds = self._kinds(reader, stretch, entry, block)
            wanted = kinds == kind
            if peers is not None:
                wanted &= np.isin(reader.blocks(table, "peer", block)[span], list(peers))
            rows = span.start + np.flatnonzero(wanted)
            names = ("time", "context", "peer", "communicator", "bytes", *(() if kind == COLLECTIVE else ["tag"]))
            batch = {name: reader.blocks(table, name, block)[rows] for name in names}
            batch["context"] = entry.contexts[batch["context"]]
            if kind == COLLECTIVE:
                labels, operation = table.labels("operation"), reader.blocks(table, "operation", block)[rows]
                batch["flow"] = np.array([_flow_of(label) for label in labels], np.int32)[operation]
                batch["is_uneven"] = np.array([bool(_UNEVEN.fullmatch(label)) for label in labels])[operation]
                batch["bytes_received"] = reader.blocks(table, "bytes_received", block)[rows]
            location = int(entry.locations[table.track[block]])
            batch["location"] = np.full(len(rows), location, np.int32)
            batch["rank"] = np.full(len(rows), stretch.rank, np.int32)
            batches.append(batch | self._calls(reader, location, batch["time"], batch["context"], kind == SEND))
        records = concatenate(batches)
        if np.any(records["location"][1:] != records["location"][:-1]):
            records = take(records, np.lexsort((records["location"], records["time"])))
        return records

    def _calls(self, reader: ChunkReader, location: int, time: Array, context: Array, is_send: bool) -> Columns:
        enter, leave = np.full((2, len(time)), MISSING)
        waiting = np.flatnonzero(self._is_call[context])
        blocks = self.run.blocks_between(location, int(time[0]) - 1, self.run.end + 1) if len(waiting) else []
        for entry, block in blocks:
            table = entry.table
            # A send at the very end of a call may still turn out to be of the next, but only if that begins at once.
            waiting = waiting[(leave[waiting] == MISSING) | (time[waiting] >= table.first[block])]
            if not len(waiting):
                break
            due = waiting[: np.searchsorted(time[waiting], table.end[block], "right")]
            if len(due):
                ends = state_ends(table, block, block, reader.blocks(table, "time", block))
                contexts = entry.contexts[reader.blocks(table, "context", block)]
                states = ends, contexts, reader.blocks(table, "call", block)
                enters, leaves = enter[due], leave[due]
                settled = enclosing_calls(time[due], context[due], is_send, states, len(self._is_call), enters, leaves)
                enter[due], leave[due] = enters, leaves
                waiting = np.concatenate([due[~settled], waiting[len(due) :]])
        return {"enter": enter, "leave": leave}
