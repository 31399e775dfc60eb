"""Aggregates over the agents' sums, which are small enough to need no engine."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hpcperf.kernels.groups import float_sums, group_rows
from hpcperf.model.shapes import Array
from hpcperf.query.conditions import evaluate, truth
from hpcperf.query.syntax import Call, Literal, Name, Node
from hpcperf.query.values import Coded, Column, decode, is_unattributed, select

Group = tuple[Any, ...]


class Unavailable(Exception):
    """The run lacks what an expression needs. The message completes "not checked, since ..."."""


@dataclass(frozen=True)
class Need(Node):
    """An aggregate, with the data that it is of and the keys that it is grouped by."""

    call: Call
    where: Node | None
    keys: tuple[str, ...]

    def children(self) -> Iterator[Node]:
        return iter(())

    @cached_property
    def mentions(self) -> set[str]:
        return {*self.call.names(), *(self.where.names() if self.where else ()), *self.keys} - {"*"}


class Values(NamedTuple):
    by_group: dict[Group, float]
    #: For a group with no data.
    otherwise: float


@dataclass
class Sums:
    """Rows with keys and measures."""

    size: int
    columns: dict[str, Column]
    #: Why a measure is not known.
    lacks: dict[str, str] = field(default_factory=dict)

    def take(self, rows: Array, names: set[str] | None = None) -> "Sums":
        columns = {name: select(column, rows) for name, column in self.columns.items() if not names or name in names}
        return Sums(len(rows), columns, self.lacks)

    def require(self, need: Need) -> None:
        for name in sorted(need.mentions):
            if name in self.lacks or name not in self.columns:
                raise Unavailable(self.lacks.get(name) or f"{name} is not known by {', '.join(need.keys) or 'run'}")

    def where(self, condition: Node | None, names: set[str] | None = None) -> "Sums":
        if condition is None:
            return self
        return self.take(np.flatnonzero(np.broadcast_to(truth(condition, self._lookup), self.size) == 1), names)

    def answer(self, need: Need) -> Values:
        rows = self.where(need.where, need.mentions) if self.size else self
        is_total = need.call.function in ("sum", "count")
        if not rows.size:
            return Values({}, 0.0 if is_total else np.nan)
        first, values = rows._aggregate(need.call, need.keys)
        keys = [decode(select(rows.columns[key], first)).tolist() for key in need.keys]
        groups = zip(*keys, strict=True) if keys else [()]
        return Values(dict(zip(groups, values.tolist(), strict=True)), 0.0 if is_total else np.nan)

    def _lookup(self, node: Node) -> Column | None:
        return self.columns.get(node.text) if isinstance(node, Name) else None

    def _group(self, keys: tuple[str, ...], rows: Array | slice = slice(None)) -> tuple[Array, Array]:
        columns = [self.columns[key] for key in keys]
        codes = [(column.codes if isinstance(column, Coded) else column)[rows] for column in columns]
        return group_rows(codes, self.size if isinstance(rows, slice) else len(rows))

    def _aggregate(self, call: Call, keys: tuple[str, ...]) -> tuple[Array, Array]:
        """Each group's first row, and its value."""
        argument, rows = call.arguments[0], np.arange(self.size)
        if call.per or call.distinct:
            finer = (*keys, *(str(key) for key in call.per or call.arguments))
            rows = self._group(finer)[1]

            def inner(node: Node) -> Array | None:
                return self._aggregate(node, finer)[1] if isinstance(node, Call) else None

            if call.distinct:
                values: Any = ~is_unattributed(decode(select(self.columns[str(argument)], rows)))
            else:
                values = evaluate(argument, inner)
        else:
            values = 1.0 if argument == Name("*") else self._by_row(argument)
        values = np.ascontiguousarray(np.broadcast_to(values, len(rows)), float)
        groups, first = self._group(keys, rows)
        if call.function == "sum" or call.distinct:
            return rows[first], float_sums(groups, values.copy(), len(first))
        grouped = pd.Series(values).groupby(groups)
        if isinstance(level := call.arguments[-1], Literal) and call.function == "percentile":
            return rows[first], grouped.quantile(float(level.value) / 100).to_numpy()
        return rows[first], grouped.agg(call.function).to_numpy(float)

    def _by_row(self, node: Node) -> Any:
        values = evaluate(node, self._lookup)
        if isinstance(values, Coded) or values is None:
            raise Unavailable(f"{node} is no number")
        if "watts" not in node.names():
            return values
        # A power that is not known does not matter where it is multiplied by no time.
        weights = evaluate(node, lambda name: np.ones(self.size) if name == Name("watts") else self._lookup(name))
        return np.where(weights == 0, 0.0, values)
