"""Aggregates over the tables that hold one row for each record: jobs, steps and logs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.shapes import MISSING, NONE, Array
from hpcperf.model.times import SECOND
from hpcperf.query.conditions import evaluate
from hpcperf.query.grouped import MOMENT, STATISTICS, Grouped, empty, finish
from hpcperf.query.partials import Partial
from hpcperf.query.reduction import Reduction
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Call, Name, Node
from hpcperf.query.units import unit_of_formula
from hpcperf.query.values import Coded, Column, as_numbers


@dataclass(frozen=True)
class RowValue:
    """What is aggregated: a column, or arithmetic over several, with their names as the table spells them."""

    formula: Node
    #: The columns that hold times, which count in seconds inside arithmetic.
    moments: frozenset[str]

    def of(self, column_of: Callable[[str], Column]) -> Array:
        if isinstance(self.formula, Name):
            column = column_of(self.formula.text)
            return np.where((column.values == NONE)[column.codes], MISSING, 1) if isinstance(column, Coded) else column

        def lookup(node: Node) -> Column | None:
            if not isinstance(node, Name):
                return None
            numbers = as_numbers(column_of(node.text))
            return numbers / SECOND if node.text in self.moments else numbers

        return np.asarray(evaluate(self.formula, lookup))


class RecordTable(ABC):
    def __init__(self, scope: Scope, shape: str, names: list[str], texts: set[str]) -> None:
        self._scope, self.shape, self.names, self.texts = scope, shape, names, texts

    def resolve(self, name: str) -> str:
        matches = [known for known in (*self.names, "time") if known.casefold() == name.casefold()]
        if not matches:
            raise HpcperfError(f"{self.shape} has no column {name!r}. {nearest(name, self.names)}")
        return name if name in matches else matches[0]

    @abstractmethod
    def unit(self, name: str) -> str:
        """MOMENT for a time."""

    @abstractmethod
    def reduce(self, title: str, reduction: Reduction, value: RowValue | None) -> Partial:
        """With no value, rows are only counted."""

    def aggregate(self, call: Call, reduction: Reduction) -> Grouped:
        function = call.function
        if function not in ("sum", "mean", "min", "max", "std", "count", "percentile"):
            raise HpcperfError(
                f"{call}: {self.shape} are rows, and take sum, mean, min, max, std, count or percentile."
            )
        value, unit = self._value(call)
        reduction = replace(reduction, statistics=frozenset(STATISTICS.get(function, ())))
        result = self.reduce(f"{call} over {self.shape}", reduction, value)
        counts = function == "count"
        unit = "count" if counts else unit
        grouped = (
            Grouped(result.keys, finish(call, result), unit, counts)
            if len(result)
            else empty(len(reduction.keys), unit, counts)
        )
        if value is None or counts:
            return grouped
        # Groups whose rows all lack the value are still groups.
        everything = self.reduce(f"the groups of {call}", replace(reduction, statistics=frozenset()), None)
        rows, valued = (partial.statistics["count"].sum() if len(partial) else 0 for partial in (everything, result))
        if rows > valued:
            noun = "lines" if self.shape == "logs" else self.shape
            self._scope.note(
                f"{rows - valued:,} of {rows:,} {noun} have no {call.arguments[0]}, and are left out of {call}."
            )
            grouped.also = everything.keys
        return grouped

    def _resolved(self, node: Node) -> Node:
        return Name(self.resolve(node.text)) if isinstance(node, Name) else node.mapped(self._resolved)

    def _value(self, call: Call) -> tuple[RowValue | None, str]:
        if call.arguments[0] == Name("*") and call.function == "count":
            return None, ""
        formula = self._resolved(call.arguments[0])
        if not formula.names():
            raise HpcperfError(f"{call} names no column. There are: {listing(self.names, 16)}.")
        value = RowValue(formula, frozenset(name for name in formula.names() if self.unit(name) == MOMENT))
        if not isinstance(formula, Name):
            return value, unit_of_formula(formula, {Name(name): self.unit(name) for name in formula.names()})
        name = formula.text
        if value.moments and call.function not in ("min", "max", "count"):
            raise HpcperfError(f"{call}: {name} is a time, and takes min, max or count.")
        if name in self.texts and call.function != "count":
            raise HpcperfError(f"{call}: {name} is text. Group by it, or ask for count(DISTINCT {formula}).")
        return value, self.unit(name)
