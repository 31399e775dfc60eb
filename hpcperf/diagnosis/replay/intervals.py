"""What ranks were doing in given intervals. The leaves that hold those ranks look it up."""

from functools import partial

import numpy as np
import pandas as pd

from hpcperf.diagnosis.replay.clocks import Clocks
from hpcperf.diagnosis.replay.layout import Layout
from hpcperf.kernels.causes import add_intervals
from hpcperf.kernels.compiler import read_only
from hpcperf.model.shapes import Array
from hpcperf.parallel import run_all
from hpcperf.store.runs import Run
from hpcperf.store.tables import ChunkReader


def time_by_context(run: Run, layout: Layout, clocks: Clocks, intervals: Array) -> pd.DataFrame:
    """For rows of (rank, start, end, slot, sign) on the aligned clock: the signed `span` by `slot` and `context`."""
    intervals = intervals[np.argsort(intervals[:, 0], kind="stable")]
    for column in (1, 2):
        intervals[:, column] = clocks.as_stored(intervals[:, 0], intervals[:, column])
    shares = np.split(intervals, np.searchsorted(intervals[:, 0], [leaf.start for leaf in layout.leaves[1:]]))
    found = run_all("intervals", [partial(_look_up, run, layout.mains, share) for share in shares if len(share)])
    rows = pd.DataFrame(np.concatenate([np.empty((0, 3), np.int64), *found]), columns=["slot", "context", "span"])
    return rows.groupby(["slot", "context"], as_index=False).sum()


def _look_up(run: Run, mains: Array, intervals: Array) -> Array:
    reader, found = ChunkReader(), [np.empty((0, 3), np.int64)]
    for own in np.split(intervals, np.flatnonzero(np.diff(intervals[:, 0])) + 1):
        location, rows = int(mains[own[0, 0]]), own[:, 1:].copy()
        slots, rows[:, 2] = np.unique(rows[:, 2], return_inverse=True)
        for entry, block in run.blocks_between(location, int(rows[:, 0].min()), int(rows[:, 1].max())):
            start, end = int(entry.table.first[block]), int(entry.table.end[block])
            if np.any((rows[:, 0] < end) & (rows[:, 1] > start)):
                totals = np.zeros((len(slots), len(entry.contexts)), np.int64)
                time, context = (read_only(reader.blocks(entry.table, name, block)) for name in ("time", "context"))
                add_intervals(time, context, end, rows, totals)
                slot, where = np.nonzero(totals)
                found.append(np.column_stack([slots[slot], entry.contexts[where], totals[slot, where]]))
    return np.concatenate(found)
