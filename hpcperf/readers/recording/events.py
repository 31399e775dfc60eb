"""From the words of a thread's blocks to a table of its events."""

import numpy as np

from hpcperf.model.shapes import Array
from hpcperf.runtime import spool

#: The columns of the table. An operand has a row of its own, with its value in the place of a time.
OPERATION, FRAME, TIME = range(3)
OPERAND = -1


def decode_events(blocks: list[bytes]) -> Array:
    words = np.frombuffer(b"".join(blocks), "<u8")
    lengths = np.array([len(block) // words.itemsize for block in blocks])
    starts = np.cumsum(lengths) - lengths
    earliest = np.repeat(words[starts] + np.uint64(spool.TIMED - spool.EARLY), lengths - 1)
    words = np.delete(words, starts)
    is_timed = words >= spool.TIMED
    code = (words - earliest) >> np.uint64(spool.CODE_SHIFT)
    events = np.empty((len(words), 3), np.int64)
    events[:, TIME] = np.where(is_timed, words - (code << np.uint64(spool.CODE_SHIFT)) - np.uint64(spool.TIMED), words)
    frame, edge = np.divmod(code.astype(np.int64) - spool.FIRST_FRAME, 2)
    is_edge = is_timed & (frame >= 0)
    events[:, FRAME] = np.where(is_edge, frame, 0)
    events[:, OPERATION] = np.where(is_edge, edge, np.where(is_timed, code.astype(np.int64), OPERAND))
    return events


def operands(events: Array, heads: Array, count: int) -> list[Array]:
    """The first, second and further operands of the events in some rows."""
    return [events[heads + place, TIME] for place in range(1, count + 1)]
