"""PyTorch's `ProfilerStep#N` is written on the main thread, but its step is the iteration of the whole process."""

import numpy as np

from hpcperf.model.shapes import MISSING, Array


class Steps:
    def __init__(self) -> None:
        self._marked: dict[str, list[tuple[int, int, int]]] = {}

    def add(self, pid: str, start: int, end: int, step: int) -> None:
        self._marked.setdefault(pid, []).append((start, end, step))

    def at(self, pid: str, time: Array, iteration: Array) -> Array:
        """The iterations of events that start at `time`: their own, or else the step then under way."""
        if pid not in self._marked:
            return iteration
        starts, ends, steps = np.array(sorted(self._marked[pid])).T
        latest = np.searchsorted(starts, time, "right") - 1
        within = (iteration == MISSING) & (latest >= 0) & (time < ends[latest])
        return np.where(within, steps[latest], iteration)
