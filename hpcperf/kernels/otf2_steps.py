"""From the rows that the OTF2 callbacks fill to the events of a stack machine, in one pass."""

import numpy as np

from hpcperf.kernels import otf2_callbacks as raw
from hpcperf.kernels import stacks
from hpcperf.kernels.compiler import compiled
from hpcperf.model.shapes import MISSING, Array

NO_REGION = -1


@compiled
def split_rows(rows: Array) -> tuple[Array, Array, Array, Array]:
    """Each row's kind, ticks and region, and the number of rows of each kind.

    A region is NO_REGION for anything but an enter or a leave, and counts down from -2 if it is a calling context.
    """
    kinds, ticks, regions = np.empty(len(rows), np.int8), np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    counts = np.zeros(raw.KINDS, np.int64)
    for row in range(len(rows)):
        kind, ref = rows[row, raw.KIND], rows[row, raw.REF]
        kinds[row], ticks[row] = kind, rows[row, raw.TICKS]
        is_call = kind == raw.ENTER or kind == raw.LEAVE
        regions[row] = NO_REGION if not is_call else -2 - ref if rows[row, raw.BY_CONTEXT] else ref
        counts[kind] += 1
    return kinds, ticks, regions, counts


@compiled
def as_events(kinds: Array, time: Array, codes: Array, frames: Array, names: Array) -> Array:
    """`frames` and `names` give, for each row's entry in `codes`, what an enter and a leave refer to."""
    events = np.empty((len(kinds), 5), np.int64)
    for row in range(len(kinds)):
        is_enter, is_leave = kinds[row] == raw.ENTER, kinds[row] == raw.LEAVE
        events[row, stacks.TIME], events[row, stacks.END], events[row, stacks.ITERATION] = (
            time[row],
            stacks.OPEN_ENDED,
            MISSING,
        )
        events[row, stacks.OPERATION] = stacks.ENTER if is_enter else stacks.LEAVE if is_leave else stacks.MARK
        events[row, stacks.FRAME] = names[codes[row]] if is_leave else frames[codes[row]]
    return events
