"""A run's matched messages in order of time, so that those of a window are found at once."""

import numpy as np

from hpcperf.analysis.matching import Matching, Messages
from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import Array, Columns, concatenate, take
from hpcperf.store.runs import Run

#: Each takes 44 bytes of memory.
MOST_MESSAGES = 20_000_000
_NAMES = {"start": np.int64, "end": np.int64, "sender": np.int32, "receiver": np.int32, "bytes": np.int64}


def _ends(messages: Messages) -> list[Columns]:
    sent, received = messages
    values = sent["time"], received["time"], sent["rank"], received["rank"], sent["bytes"]
    return [{name: column.astype(dtype) for (name, dtype), column in zip(_NAMES.items(), values, strict=True)}]


def _listed(lists: list[list[Columns]]) -> list[Columns]:
    return [batch for batches in lists for batch in batches]


class MessageIndex:
    def __init__(self, run: Run) -> None:
        matching = Matching(run)
        self._run, self._count = run.name, min(matching.sends.total(), matching.receives.total())
        batches = matching.fold_messages(_ends, _listed) if self._count <= MOST_MESSAGES else []
        found = concatenate([{name: np.empty(0, dtype) for name, dtype in _NAMES.items()}, *batches])
        # On clocks that are not aligned, a message can be received before it is sent.
        earliest = np.minimum(found["start"], found["end"])
        order = np.argsort(earliest, kind="stable")
        self._messages, self._earliest = take(found, order), earliest[order]
        self._latest_so_far = np.maximum.accumulate(np.maximum(self._messages["start"], self._messages["end"]))

    def between(self, start: int, end: int, ranks: Array, limit: int) -> Columns | None:
        """Those that are under way in a window, and have both ends on the given ranks."""
        if self._count > MOST_MESSAGES:
            raise HpcperfError(f"Run {self._run} has over {MOST_MESSAGES:,} messages, the most that are drawn.")
        low, high = np.searchsorted(self._latest_so_far, start), np.searchsorted(self._earliest, end)
        near = take(self._messages, slice(low, max(high, low)))
        is_wanted = np.maximum(near["start"], near["end"]) >= start
        is_wanted &= np.isin(near["sender"], ranks) & np.isin(near["receiver"], ranks)
        return take(near, np.flatnonzero(is_wanted)) if is_wanted.sum() <= limit else None
