"""A rank's message records, read a stretch of time at once, each with the call that holds it."""

import re
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hpcperf.kernels.compiler import read_only
from hpcperf.kernels.groups import group_counts, group_rows
from hpcperf.kernels.matching import enclosing_calls
from hpcperf.model.activity import COMPUTE
from hpcperf.model.messages import COLLECTIVE, OTHER, SEND, UNUSABLE
from hpcperf.model.settings import setting
from hpcperf.model.shapes import MESSAGE_KINDS, MISSING, NONE, Array, Columns, concatenate, take
from hpcperf.store.runs import Run, RunTable
from hpcperf.store.tables import ChunkReader, Table

#: The operations of each flow, from BARRIER on.
_FLOWS = (
    r"barrier",
    r"all(gatherv?|toall[vw]?|reduce)|reduce_scatter(_block)?",
    r"bcast|scatterv?",
    r"reduce|gatherv?",
)
#: In these, ranks that exchange nothing need not wait for each other.
UNEVEN = re.compile(r".*[vw]|reduce_scatter")
#: Fortran adds an underscore to a call's name, and TAU a pair of brackets.
_COMPLETION = re.compile(r"p?mpi_(wait|test)(all|any|some)?_?(\(\))? *", re.IGNORECASE)
_STATE_COLUMNS = ("time", "context", "call")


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


def rows_in(reader: ChunkReader, stretch: Stretch, table: Table, block: int) -> slice:
    """The rows of a block that are in the stretch."""
    if table.first[block] < stretch.start or table.last[block] >= stretch.end:
        return slice(*np.searchsorted(reader.blocks(table, "time", block), [stretch.start, stretch.end]))
    return slice(0, int(table.stop[block] - table.start[block]))


def kind_codes(table: Table) -> Array:
    """The kind that each code of the column `kind` stands for."""
    labels = table.labels("kind")
    return np.array([MESSAGE_KINDS.index(label) if label in MESSAGE_KINDS else UNUSABLE for label in labels], np.int32)


@cache
def flow_of(operation: str) -> int:
    return next((flow for flow, pattern in enumerate(_FLOWS) if re.fullmatch(pattern, operation)), OTHER)


class RecordReader:
    def __init__(self, run: Run) -> None:
        self.run = run
        #: By context: whether it is a call that completes non-blocking operations.
        self.completes = np.array([bool(_COMPLETION.fullmatch(name)) for name in run.context_values("region")])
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
        rows = rows_in(reader, stretch, table, block)
        kind = kind_codes(table)[reader.blocks(table, "kind", block)[rows]]
        is_collective = kind == COLLECTIVE
        kind[~is_collective & (reader.blocks(table, "peer", block)[rows] == MISSING)] = UNUSABLE
        if is_collective.any():
            is_unusable = self.completes[entry.contexts[reader.blocks(table, "context", block)[rows]]]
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
                batch["flow"] = np.array([flow_of(label) for label in labels], np.int32)[operation]
                batch["is_uneven"] = np.array([bool(UNEVEN.fullmatch(label)) for label in labels])[operation]
                batch["bytes_received"] = reader.blocks(table, "bytes_received", block)[rows]
            location = int(entry.locations[table.track[block]])
            batch["location"] = np.full(len(rows), location, np.int32)
            batch["rank"] = np.full(len(rows), stretch.rank, np.int32)
            is_send = np.full(len(rows), kind == SEND)
            batches.append(batch | self.calls(reader, location, batch["time"], batch["context"], is_send))
        records = concatenate(batches)
        if np.any(records["location"][1:] != records["location"][:-1]):
            records = take(records, np.lexsort((records["location"], records["time"])))
        return records

    def calls(self, reader: ChunkReader, location: int, time: Array, context: Array, is_send: Array) -> Columns:
        """The `enter` and `leave` of the communication call around each of a location's records, or MISSING."""
        enter, leave = np.full((2, len(time)), MISSING)
        is_settled = ~self._is_call[context]
        for entry, block in self.run.blocks_between(location, int(time[0]) - 1, self.run.end + 1) if len(time) else []:
            table, first_open = entry.table, int(np.argmin(is_settled))
            if is_settled[first_open]:
                break
            due = slice(first_open, int(np.searchsorted(time, table.end[block], "right")))
            if due.stop > due.start:
                starts, contexts, lengths = (read_only(reader.blocks(table, name, block)) for name in _STATE_COLUMNS)
                states = starts, contexts, lengths, int(table.end[block])
                records = read_only(time[due]), context[due], is_send[due]
                enclosing_calls(
                    records, states, entry.contexts, len(self._is_call), enter[due], leave[due], is_settled[due]
                )
        return {"enter": enter, "leave": leave}
