"""The context tree: every state of a location is one node of a tree of attribute=value pairs."""

from collections.abc import Callable, Iterable

import numpy as np
from msgspec import Struct

from hpcperf.model.activity import COMPUTE, activity_of
from hpcperf.model.shapes import NONE, Array

ROOT = 0
CONTEXT_KEYS = ("phase", "activity", "region", "path")


class Frame(Struct, frozen=True, omit_defaults=True, gc=False):
    """One attribute=value pair."""

    attribute: str
    value: str
    region: bool = True  # whether it is part of the call path
    phase: bool = False
    activity: str = ""  # where the trace states it


class ContextTree:
    """Contexts are numbered so that a parent comes before its children. The root is outside everything."""

    def __init__(self) -> None:
        self.parents = [ROOT]
        self.frames = [Frame("", "", region=False)]
        self._children: dict[tuple[int, Frame], int] = {}

    def __len__(self) -> int:
        return len(self.parents)

    def child(self, parent: int, frame: Frame) -> int:
        context = self._children.setdefault((parent, frame), len(self.parents))
        if context == len(self.parents):
            self.parents.append(parent)
            self.frames.append(frame)
        return context

    def descend(self, context: int, frames: Iterable[Frame]) -> int:
        for frame in frames:
            context = self.child(context, frame)
        return context

    def graft(self, parents: list[int], frames: list[Frame]) -> Array:
        """Merge another tree into this one, and give the id here of each of its contexts."""
        ids = [ROOT]
        for parent, frame in zip(parents[1:], frames[1:], strict=True):
            ids.append(self.child(ids[parent], frame))
        return np.array(ids, np.int32)

    def innermost(self, context: int, wanted: Callable[[Frame], bool]) -> int:
        """The nearest context on the way to the root whose frame is wanted, or the root."""
        while context != ROOT and not wanted(self.frames[context]):
            context = self.parents[context]
        return context

    def subtrees(self) -> tuple[Array, Array]:
        """Each context's place in depth-first order, and the place after all that it encloses."""
        sizes = [1] * len(self)
        for context in range(len(self) - 1, ROOT, -1):
            sizes[self.parents[context]] += sizes[context]
        places, free = [0] * len(self), [1] * len(self)
        for context, parent in enumerate(self.parents[1:], 1):
            places[context], free[context] = free[parent], free[parent] + 1
            free[parent] += sizes[context]
        return np.array(places, np.int64), np.add(places, sizes)

    def marks_phases(self) -> bool:
        return any(frame.phase for frame in self.frames)

    def attributes(self) -> set[str]:
        return {frame.attribute for frame in self.frames[1:]}

    def defines(self, key: str) -> Array:
        """Whether each context's own frame sets `key`."""
        return np.array([_sets(frame, key) for frame in self.frames])

    def values(self, key: str) -> Array:
        """The innermost value of `key` in each context. Where no phase is marked, the phase is the activity."""
        if key == "phase" and not self.marks_phases():
            key = "activity"
        values = [NONE]
        for parent, frame in zip(self.parents[1:], self.frames[1:], strict=True):
            outer = values[parent]
            if not _sets(frame, key):
                values.append(outer)
            elif key == "activity":
                values.append(frame.activity or activity_of(frame.value) or (COMPUTE if outer == NONE else outer))
            elif key == "path" and outer != NONE:
                values.append(f"{outer}/{frame.value}")
            else:
                values.append(frame.value)
        return np.array(values, object)


def _sets(frame: Frame, key: str) -> bool:
    if key == "phase":
        return frame.phase
    return frame.region if key in CONTEXT_KEYS else frame.attribute == key
