"""How a trace's ranks are dealt out to leaf agents, and where each one's rows lie in the exchange."""

from collections import defaultdict
from itertools import groupby

import numpy as np

from hpcperf.analysis.matching_records import Stretch, stretches_of
from hpcperf.model.settings import setting
from hpcperf.store.runs import Run

_CHUNKS_PER_LEAF = 8
#: Each rank begins on a page of its own in every file, so that hosts never write to the same page.
_ALIGNMENT = 512


class Layout:
    """Ranks are known by their position in `ranks` from here on."""

    def __init__(self, run: Run) -> None:
        traced: dict[int, list[int]] = defaultdict(list)
        for location, place in enumerate(run.locations):
            if place.rank is not None and location in run.state_blocks:
                traced[place.rank].append(location)
        self.ranks = np.array(sorted(traced), np.int64)
        #: Each rank's locations that have states, its main thread first.
        self.locations = [traced[rank] for rank in sorted(traced)]
        self.mains = np.array([found[0] for found in self.locations], np.int64)
        by_rank = {rank: list(found) for rank, found in groupby(stretches_of(run), lambda stretch: stretch.rank)}
        self.stretches: list[list[Stretch]] = [by_rank.get(rank, []) for rank in sorted(traced)]
        records = np.array([sum(stretch.rows for stretch in found) for found in self.stretches], np.int64)
        room = -(-records // _ALIGNMENT) * _ALIGNMENT
        self.bases, self.rows = np.cumsum(room) - room, int(room.sum())
        self.leaves = self._deal(run, records.tolist())

    def _deal(self, run: Run, records: list[int]) -> list[range]:
        """Neighbouring ranks share a leaf, and with it the chunks that hold them."""
        leaves, first, rows = [], 0, 0
        budget = _CHUNKS_PER_LEAF * setting("chunk-rows")
        for rank, locations in enumerate(self.locations):
            blocks = (found for location in locations for found in run.state_blocks[location])
            rows += records[rank] + sum(int(entry.table.stop[at] - entry.table.start[at]) for entry, at in blocks)
            if rows >= budget or rank == len(self.locations) - 1:
                leaves.append(range(first, rank + 1))
                first, rows = rank + 1, 0
        return leaves
