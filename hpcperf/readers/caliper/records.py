"""Caliper's records, apart from how a file spells them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from hpcperf.kernels.groups import group_rows
from hpcperf.model.shapes import Array, Columns

#: The (attribute, value) pairs of a record that are not plain numbers, outermost first.
Stack = tuple[tuple[str, str], ...]
#: Those of Caliper's annotation macros and MPI wrappers.
REGION_ATTRIBUTES = ("region", "function", "annotation", "loop", "mpi.function")


@dataclass(frozen=True)
class Attribute:
    name: str
    type: str = "string"
    nested: bool = False
    is_global: bool = False
    hidden: bool = False
    aggregatable: bool = False
    is_iteration: bool = False
    unit: str = ""
    alias: str = ""


@dataclass
class Records:
    stack: Array  # each record's index into `stacks`
    stacks: list[Stack]
    numbers: Columns = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.stack)

    def extend(self, codes: Array, stacks: list[Stack]) -> None:
        """Append `stacks[code]` to each record's stack; nothing where the code is -1."""
        groups, first = group_rows([self.stack, codes], len(self))
        pairs = zip(self.stack[first].tolist(), np.asarray(codes)[first].tolist(), strict=True)
        self.stacks = [self.stacks[old] + (stacks[new] if new >= 0 else ()) for old, new in pairs]
        self.stack = groups


class RecordSource(Protocol):
    #: Those defined so far.
    attributes: dict[str, Attribute]
    #: Whole only after the last batch.
    globals: dict[str, str]
    #: Whether the file ends as Caliper ends one; known only after the last batch.
    is_complete: bool

    def batches(self) -> Iterator[Records]: ...

    def reopened(self) -> "RecordSource":
        """The same file from its start, for a decision that must not depend on where a batch ends."""
