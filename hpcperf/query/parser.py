"""From the text of a query to its tree."""

from dataclasses import replace
from functools import cache
from typing import Any

import lark

from hpcperf.model.errors import HpcperfError
from hpcperf.model.times import parse_duration
from hpcperf.query.syntax import (
    Arithmetic,
    Call,
    Duration,
    Literal,
    Logic,
    Name,
    Node,
    Order,
    Output,
    Query,
    Test,
    conjunction,
)

MAX_LENGTH, MAX_DEPTH = 100_000, 60
FORM = "SELECT aggregate(measure), ... [FROM ...] [WHERE ...] [GROUP BY ...] [HAVING ...] [ORDER BY ...] [LIMIT n]"


def _unquote(token: str) -> str:
    return token[1:-1].replace(token[0] * 2, token[0])


def _unless(negation: Any, test: Node) -> Node:
    return Logic("NOT", (test,)) if negation else test


@lark.v_args(inline=True)
class _Builder(lark.Transformer[Any, Any]):
    def query(self, outputs: Any, source: Any, where: Any, keys: Any, having: Any, orders: Any, limit: Any) -> Query:
        if limit is not None and not limit.isdecimal():
            raise HpcperfError(f"LIMIT takes a whole number, not {limit}.")
        return Query(
            outputs, source and source.text.lower(), where, keys or (), having, orders or (), limit and int(limit[:18])
        )

    def outputs(self, *nodes: Node) -> tuple[Node, ...]:
        return nodes

    orders = sums = outputs

    def output(self, expression: Node, alias: Name | None) -> Output:
        return Output(expression, alias.text if alias else None)

    def everything(self) -> Output:
        return Output(Name("*"))

    def ascending(self, expression: Node) -> Order:
        return Order(expression)

    def descending(self, expression: Node) -> Order:
        return Order(expression, descending=True)

    def either(self, *terms: Node) -> Node:
        return Logic("OR", terms)

    def both(self, *terms: Node) -> Node | None:
        return conjunction(list(terms))

    def negated(self, term: Node) -> Node:
        return Logic("NOT", (term,))

    def compare(self, left: Node, operator: str, right: Node) -> Node:
        operator = {"==": "=", "<>": "!="}.get(operator, str(operator))
        if isinstance(left, Literal | Duration):
            left, right, operator = right, left, operator.translate(str.maketrans("<>", "><"))
        return Test(operator, left, (right,))

    def between(self, subject: Node, negation: Any, low: Node, high: Node) -> Node:
        is_time = isinstance(subject, Name) and subject.text.lower() == "time"  # ranges of time are half-open
        return _unless(
            negation, Logic("AND", (Test(">=", subject, (low,)), Test("<" if is_time else "<=", subject, (high,))))
        )

    def one_of(self, subject: Node, negation: Any, operands: tuple[Node, ...]) -> Node:
        return _unless(negation, Test("IN", subject, operands))

    def like(self, subject: Node, negation: Any, pattern: str) -> Node:
        return _unless(negation, Test("LIKE", subject, (self.text(pattern),)))

    def is_null(self, subject: Node, negation: Any) -> Node:
        return _unless(negation, Test("IS NULL", subject))

    def add(self, left: Node, right: Node) -> Node:
        return Arithmetic("+", left, right)

    def subtract(self, left: Node, right: Node) -> Node:
        return Arithmetic("-", left, right)

    def multiply(self, left: Node, right: Node) -> Node:
        return Arithmetic("*", left, right)

    def divide(self, left: Node, right: Node) -> Node:
        return Arithmetic("/", left, right)

    def minus(self, node: Node) -> Node:
        if isinstance(node, Literal) and not isinstance(node.value, str):
            return Literal(-node.value)
        return Duration(-node.nanoseconds) if isinstance(node, Duration) else Arithmetic("*", Literal(-1), node)

    def duration(self, token: str) -> Node:
        return Duration(parse_duration(token.lower()))

    def number(self, token: str) -> Node:
        return Literal(int(token) if token.isdecimal() and len(token) < 20 and int(token) < 2**63 else float(token))

    def text(self, token: str) -> Node:
        return Literal(_unquote(token))

    def word(self, token: str) -> Name:
        return Name(str(token))

    def quoted(self, token: str) -> Name:
        return Name(_unquote(token))

    def call(self, function: str, arguments: tuple[Node, ...], per: tuple[Node, ...] | None) -> Node:
        name = function.lower()
        if name == "median":
            return Call("percentile", (*arguments, Literal(50)), per or ())
        return Call({"avg": "mean", "stddev": "std"}.get(name, name), arguments, per or ())

    def call_on_month(self, function: str, month: str) -> Node:
        return Call(function.lower(), (Literal("month"),))

    def call_on_rows(self, function: str) -> Node:
        return Call(function.lower(), (Name("*"),))

    def call_on_distinct(self, function: str, key: Name) -> Node:
        return Call(function.lower(), (key,), distinct=True)


@cache
def _parser(start: str) -> lark.Lark:
    return lark.Lark.open("grammar.lark", __file__, start=start, parser="lalr", transformer=_Builder())


def parse(text: str) -> Query:
    query = _parse(text, "query", "query", FORM)
    assert isinstance(query, Query)
    return query


def parse_expression(text: str) -> Node:
    """A value or a condition by itself, such as what follows HAVING."""
    return _parse(text, "either", "expression", "sum(duration) / run_time > 0.1 AND ...")


def _parse(text: str, start: str, noun: str, form: str) -> Node:
    if len(text) > MAX_LENGTH:
        raise HpcperfError(f"The {noun} is longer than the limit of {MAX_LENGTH:,} characters.")
    try:
        tree: Any = _parser(start).parse(text)
    except lark.UnexpectedInput as problem:
        token = getattr(problem, "token", None)
        if token is not None and token.type == "$END":
            raise HpcperfError(f"The {noun} ends too early. Its form is: {form}") from None
        at = problem.pos_in_stream or 0
        raise HpcperfError(
            f"The {noun} cannot be read at character {at + 1}, {text[at : at + 24]!r}. Text goes in 'single quotes' "
            f'and an odd name in "double quotes". The form is: {form}'
        ) from None
    level: list[Node] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in node.children()]
    if level:
        raise HpcperfError(f"The {noun} nests deeper than the limit of {MAX_DEPTH} levels.")
    assert isinstance(tree, Node)
    return tree


def parse_condition(text: str) -> Node:
    bare, parsed = parse("SELECT count(*)"), parse(f"SELECT count(*) WHERE {text}")
    if parsed.where is None or replace(parsed, where=None) != bare:
        raise HpcperfError(f"{text!r} is more than a condition. Give just what would follow WHERE.")
    return parsed.where
