"""The tree of a query. `str` of any node is its text in the query language."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

from hpcperf.model.times import format_duration, format_stamp

_KEYWORDS = {
    *("select", "from", "where", "group", "by", "having", "order", "limit", "as", "asc", "desc"),
    *("or", "and", "not", "between", "in", "like", "is", "null", "per", "distinct"),
}


@dataclass(frozen=True)
class Node:
    def children(self) -> Iterator["Node"]:
        for field in fields(self):
            value = getattr(self, field.name)
            yield from (entry for entry in (value if isinstance(value, tuple) else [value]) if isinstance(entry, Node))

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children():
            yield from child.walk()

    def names(self) -> set[str]:
        return {node.text for node in self.walk() if isinstance(node, Name)}

    def mapped(self, change: Callable[["Node"], "Node"]) -> Any:
        """A copy with `change` applied to each child."""

        def apply(value: Any) -> Any:
            return (
                tuple(map(apply, value))
                if isinstance(value, tuple)
                else change(value)
                if isinstance(value, Node)
                else value
            )

        return replace(self, **{field.name: apply(getattr(self, field.name)) for field in fields(self)})


@dataclass(frozen=True)
class Name(Node):
    text: str

    def __str__(self) -> str:
        is_plain = re.fullmatch(r"[^\W\d][\w.]*|\*", self.text) and self.text.lower() not in _KEYWORDS
        return self.text if is_plain else '"' + self.text.replace('"', '""') + '"'


@dataclass(frozen=True)
class Literal(Node):
    value: str | int | float

    def __str__(self) -> str:
        return "'" + self.value.replace("'", "''") + "'" if isinstance(self.value, str) else str(self.value)


@dataclass(frozen=True)
class Duration(Node):
    nanoseconds: int

    def __str__(self) -> str:
        return "-" * (self.nanoseconds < 0) + format_duration(abs(self.nanoseconds))


@dataclass(frozen=True)
class Stamp(Node):
    """A time on the wall clock. Binding makes these of the texts that are compared with a time."""

    nanoseconds: int

    def __str__(self) -> str:
        return f"'{format_stamp(self.nanoseconds)}'"


@dataclass(frozen=True)
class Call(Node):
    function: str
    arguments: tuple[Node, ...]
    per: tuple[Node, ...] = ()
    distinct: bool = False

    def __str__(self) -> str:
        per = f" PER {_list(self.per)}" if self.per else ""
        return f"{self.function}({'DISTINCT ' * self.distinct}{_list(self.arguments)}{per})"


@dataclass(frozen=True)
class Arithmetic(Node):
    operator: str
    left: Node
    right: Node

    def __str__(self) -> str:
        def side(node: Node, is_right: bool) -> str:
            binds_less = isinstance(node, Arithmetic) and (node.operator in "+-") > (self.operator in "+-")
            same_level = isinstance(node, Arithmetic) and (node.operator in "+-") == (self.operator in "+-")
            return f"({node})" if binds_less or (same_level and is_right) else str(node)

        return f"{side(self.left, False)} {self.operator} {side(self.right, True)}"


@dataclass(frozen=True)
class Test(Node):
    """`subject` against `operands`, by a comparison, IN, LIKE or IS NULL."""

    operator: str
    subject: Node
    operands: tuple[Node, ...] = ()

    def __str__(self) -> str:
        operands = f"({_list(self.operands)})" if self.operator == "IN" else _list(self.operands)
        return f"{self.subject} {self.operator} {operands}".rstrip()


@dataclass(frozen=True)
class Logic(Node):
    operator: str  # AND, OR or NOT
    terms: tuple[Node, ...]

    def __str__(self) -> str:
        terms = [
            f"({term})" if isinstance(term, Logic) and term.operator != "NOT" else str(term) for term in self.terms
        ]
        return f"NOT {terms[0]}" if self.operator == "NOT" else f" {self.operator} ".join(terms)


@dataclass(frozen=True)
class Output(Node):
    expression: Node
    alias: str | None = None

    @property
    def title(self) -> str:
        return self.alias or (self.expression.text if isinstance(self.expression, Name) else str(self.expression))

    def __str__(self) -> str:
        return f"{self.expression} AS {Name(self.alias)}" if self.alias else str(self.expression)


@dataclass(frozen=True)
class Order(Node):
    expression: Node
    descending: bool = False

    def __str__(self) -> str:
        return f"{self.expression}{' DESC' * self.descending}"


@dataclass(frozen=True)
class Query(Node):
    outputs: tuple[Output, ...]
    source: str | None = None
    where: Node | None = None
    group_by: tuple[Node, ...] = ()
    having: Node | None = None
    order_by: tuple[Order, ...] = ()
    limit: int | None = None

    def __str__(self) -> str:
        clauses = {
            "SELECT": _list(self.outputs),
            "FROM": self.source,
            "WHERE": self.where,
            "GROUP BY": _list(self.group_by),
            "HAVING": self.having,
            "ORDER BY": _list(self.order_by),
            "LIMIT": self.limit,
        }
        return " ".join(f"{keyword} {text}" for keyword, text in clauses.items() if text not in (None, ""))


def _list(nodes: tuple[Node, ...]) -> str:
    return ", ".join(map(str, nodes))


def conjunction(terms: list[Node]) -> Node | None:
    flat = [inner for term in terms for inner in conjuncts(term)]
    return Logic("AND", tuple(flat)) if len(flat) > 1 else flat[0] if flat else None


def conjuncts(condition: Node | None) -> tuple[Node, ...]:
    if isinstance(condition, Logic) and condition.operator == "AND":
        return condition.terms
    return (condition,) if condition else ()
