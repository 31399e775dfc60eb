"""A run's messages as OTF2's MPI records. Peers are ranks of the run, and OTF2's are those of a communicator."""

from collections import defaultdict
from typing import Any

import _otf2
import numpy as np

from hpcperf.exporting.otf2_definitions import UNDEFINED, Definitions
from hpcperf.model.shapes import MISSING, Columns, concatenate, take
from hpcperf.store.runs import Run, RunTable
from hpcperf.store.tables import ChunkReader

_NUMBERS = ("time", "peer", "bytes", "bytes_received", "tag", "communicator")
_OPERATIONS = {name.lower(): _otf2.CollectiveOp(value) for value, name in _otf2.CollectiveOp._names.items()}


class Messages:
    def __init__(self, run: Run) -> None:
        self._blocks: dict[int, list[tuple[RunTable, int]]] = defaultdict(list)
        for entry in run.tables("messages"):
            for block, location in enumerate(entry.locations[entry.table.track].tolist()):
                self._blocks[location].append((entry, block))
        members: dict[int, set[int]] = defaultdict(set)
        for location in list(self._blocks):
            columns = self.of(location)
            for communicator, peer in np.unique([columns["communicator"], columns["peer"]], axis=1).T.tolist():
                members[communicator] |= {run.locations[location].rank or 0, peer} - {MISSING}
        #: Each communicator's number in the archive, and its members' ranks in it.
        self._communicators = {
            communicator: (number, {rank: position for position, rank in enumerate(sorted(ranks))})
            for number, (communicator, ranks) in enumerate(sorted(members.items()))
        }
        self.last_rank = max((rank for ranks in members.values() for rank in ranks), default=0)
        self.left_out = 0

    def of(self, location: int) -> Columns:
        reader, batches = ChunkReader(), []
        for entry, block in self._blocks.get(location, []):
            table = entry.table
            batch = {name: reader.blocks(table, name, block) for name in _NUMBERS}
            batch["context"] = entry.contexts[reader.blocks(table, "context", block)]
            for name in ("kind", "operation"):
                has_labels = name in table.columns
                batch[name] = table.labels(name)[reader.blocks(table, name, block)] if has_labels else batch["kind"]
            batches.append(batch)
        if not batches:
            return {}
        columns = concatenate(batches)
        return take(columns, np.argsort(columns["time"], kind="stable"))

    def write(self, writer: Any, time: int, messages: Columns, row: int) -> None:
        _, peer, size, received, tag, communicator = (int(messages[name][row]) for name in _NUMBERS)
        number, positions = self._communicators[communicator]
        kind, operation = messages["kind"][row], _OPERATIONS.get(messages["operation"][row])
        if kind == "collective" and operation is not None:
            _otf2.EvtWriter_MpiCollectiveBegin(writer, None, time)
            root = positions.get(peer, UNDEFINED)
            _otf2.EvtWriter_MpiCollectiveEnd(
                writer, None, time, operation, number, root, max(size, 0), max(received, 0)
            )
        elif kind != "collective" and peer != MISSING:
            record = _otf2.EvtWriter_MpiSend if kind == "send" else _otf2.EvtWriter_MpiRecv
            record(writer, None, time, positions[peer], number, max(tag, 0), max(size, 0))
        else:
            self.left_out += 1

    def define(self, definitions: Definitions) -> None:
        for communicator, (_, positions) in self._communicators.items():
            name = definitions.text("communicator" if communicator == MISSING else f"communicator {communicator}")
            kind = _otf2.GROUP_TYPE_COMM_GROUP, _otf2.PARADIGM_MPI, _otf2.GROUP_FLAG_NONE
            definitions.add(
                "Comm", name, definitions.add("Group", name, *kind, list(positions)), UNDEFINED, _otf2.COMM_FLAG_NONE
            )
