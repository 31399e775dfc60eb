"""Evaluates conditions and arithmetic over columns.

A condition's truth is 1, 0, or 0.5 for unknown. So the same code filters rows, and rules out blocks from what their
index says.
"""

import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import UNATTRIBUTED, Array, natural_order
from hpcperf.model.times import SECOND
from hpcperf.query.syntax import Arithmetic, Duration, Literal, Logic, Name, Node, Stamp, Test
from hpcperf.query.values import Bounds, Coded, Column, as_numbers, decode, is_unattributed

UNKNOWN = 0.5
TIME = Name("time")
#: Gives a node's column, a test's truth if that is already known, or None.
Lookup = Callable[[Node], Column | Bounds | None]

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_ARITHMETIC: dict[str, Callable[..., Any]] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}


def moment(node: Node, origin: int) -> int:
    """The time that a stamp, or an offset from `origin`, stands for."""
    assert isinstance(node, Stamp | Duration)
    return node.nanoseconds + origin * isinstance(node, Duration)


def evaluate(node: Node, lookup: Lookup, origin: int = 0) -> Any:
    """An expression's column, a constant, or None if it needs something that `lookup` does not have."""
    if (known := lookup(node)) is not None or isinstance(node, Name):
        return known
    if isinstance(node, Literal):
        return node.value
    if isinstance(node, Duration):
        return node.nanoseconds / SECOND
    if isinstance(node, Stamp):
        return node.nanoseconds
    if not isinstance(node, Arithmetic):
        raise HpcperfError(f"{node} cannot stand where a value is needed.")
    sides = [evaluate(side, lookup, origin) for side in (node.left, node.right)]
    if any(side is None or isinstance(side, Bounds) for side in sides):
        return None
    if any(isinstance(side, str) for side in sides):
        raise HpcperfError(f"{node}: arithmetic needs numbers, not text.")
    with np.errstate(all="ignore"):
        result = _ARITHMETIC[node.operator](*(float(s) if isinstance(s, int | float) else as_numbers(s) for s in sides))
    return np.where(np.isinf(result), np.nan, result) if np.ndim(result) else float(result)


def truth(condition: Node | None, lookup: Lookup, origin: int = 0, spans: bool = False) -> Any:
    """`origin` is what offsets count from. With `spans`, each time is the start of a span that no bound cuts."""
    if condition is None:
        return 1.0
    if isinstance(condition, Logic):
        terms = [truth(term, lookup, origin, spans) for term in condition.terms]
        if condition.operator == "NOT":
            return 1 - terms[0]
        combine = np.minimum if condition.operator == "AND" else np.maximum
        return combine.reduce(np.broadcast_arrays(*terms))
    if not isinstance(condition, Test):
        raise HpcperfError(f"{condition} is not a condition. Compare it with something, as in {condition} > 0.")
    if (known := lookup(condition)) is not None:
        return known
    subject, name = evaluate(condition.subject, lookup, origin), condition.operator
    if condition.subject == TIME and all(isinstance(operand, Stamp | Duration) for operand in condition.operands):
        operands = [moment(operand, origin) for operand in condition.operands]
        name = {"<=": "<", ">": ">="}.get(name, name) if spans else name
    else:
        operands = [evaluate(operand, lookup, origin) for operand in condition.operands]
    if subject is None or any(operand is None or isinstance(operand, Bounds) for operand in operands):
        return UNKNOWN
    if isinstance(subject, str | int | float):
        subject = Coded(np.zeros(1, np.int32), np.array([subject], object))
    return _test(name, subject, operands)


def _test(name: str, subject: Column | Bounds, operands: list[Any]) -> Any:
    if name == "IN":
        if isinstance(subject, Coded) and all(isinstance(operand, str) for operand in operands):
            return subject.test(set(operands).__contains__) * 1.0
        return np.maximum.reduce(np.broadcast_arrays(*(_test("=", subject, [operand]) for operand in operands)))
    if isinstance(subject, Bounds):
        return _within(name, subject, operands[0]) if name in _COMPARISONS else UNKNOWN
    if name == "IS NULL":
        return is_unattributed(decode(subject)) * 1.0
    if name == "LIKE":
        pattern = like_pattern(operands[0])
        coded = subject if isinstance(subject, Coded) else Coded(np.arange(len(subject)), subject)
        return coded.test(lambda value: bool(pattern.fullmatch(str(value)))) * 1.0
    return _compare(name, subject, operands[0])


def like_pattern(text: str) -> re.Pattern[str]:
    """% is any text and _ any character, unless a backslash precedes it."""
    pieces = [""]
    for token in re.findall(r"\\[%_\\]|.", text, re.DOTALL):
        if token == "%":
            pieces.append("")
        else:
            pieces[-1] += "." if token == "_" else re.escape(token[-1])
    # An atomic group takes each piece's first match, which keeps many wildcards from backtracking.
    middle = "".join(f"(?>.*?{piece})" for piece in pieces[1:-1])
    return re.compile(pieces[0] + middle + (f".*{pieces[-1]}" if len(pieces) > 1 else ""), re.DOTALL)


def _number(value: Any) -> int | float | None:
    if not isinstance(value, str):
        return value  # type: ignore[no-any-return]
    if re.fullmatch(r"[-+]?\d{1,18}", value):
        return int(value)
    return float(value) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value) else None


def _compare_values(name: str, value: Any, other: Any) -> bool:
    if isinstance(value, str) and isinstance(other, str):
        if name in ("=", "!="):
            return bool(_COMPARISONS[name](value, other))
        return value not in UNATTRIBUTED and bool(_COMPARISONS[name](natural_order(value), natural_order(other)))
    is_task = isinstance(value, str) and name not in ("=", "!=") and re.fullmatch(r"(\d+)[_+]\d+", value)
    value, other = _number(is_task[1] if is_task else value), _number(other)  # 11_2 is ordered as job 11
    return name == "!=" if value is None or other is None else bool(_COMPARISONS[name](value, other))


def _compare(name: str, subject: Column, other: Any) -> Array:
    if isinstance(other, np.ndarray | Coded):
        if isinstance(subject, Coded) and isinstance(other, Coded):
            return np.asarray(_COMPARISONS[name](subject.decode(), other.decode()), float)
        left, right = as_numbers(subject), as_numbers(other)
        return np.where(np.isnan(left) | np.isnan(right), UNKNOWN, _COMPARISONS[name](left, right))
    if isinstance(subject, Coded):
        return subject.test(lambda value: _compare_values(name, value, other)) * 1.0
    if other in UNATTRIBUTED and name in ("=", "!="):
        return np.asarray(_COMPARISONS[name](subject, UNATTRIBUTED[other]), float)
    if (number := _number(other)) is None:
        return np.full(len(subject), float(name == "!="))
    # A missing measurement is unknown. A key's (none) is a value, so that a filter and its opposite add up.
    absent = UNKNOWN if subject.dtype.kind == "f" else float(name == "!=")
    return np.where(is_unattributed(subject), absent, _COMPARISONS[name](subject, number))


def _within(name: str, bounds: Bounds, other: Any) -> Any:
    if not isinstance(other, int | float):
        return UNKNOWN
    low, high = bounds
    if name in ("=", "!="):
        equal = np.where((other < low) | (other > high), 0.0, np.where(low == high, 1.0, UNKNOWN))
        return equal if name == "=" else 1 - equal
    return (_COMPARISONS[name](low, other) * 1.0 + _COMPARISONS[name](high, other)) / 2
