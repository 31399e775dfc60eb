"""The unit of arithmetic, from the units of its terms."""

import math
import re
from collections.abc import Mapping

from hpcperf.model.errors import HpcperfError
from hpcperf.model.units import BASE_UNITS, conversion, factors_from
from hpcperf.query.conditions import evaluate
from hpcperf.query.grouped import MOMENT
from hpcperf.query.syntax import Arithmetic, Duration, Literal, Node

_QUOTIENTS = {("J", "s"): "W", ("J", "W"): "s"}
_PRODUCTS = {frozenset(("W", "s")): "J", **{frozenset((unit, "count")): unit for unit in BASE_UNITS.values()}}
_DEGREES = BASE_UNITS["temperature"]
#: To bits, to a fraction, and to thousands of anything.
_FURTHER_FACTORS = {"B": [8.0], "%": [100.0], "": [1e3, 1e6, 1e9, 1e12, 1e15, 1e18]}


def unit_of(expression: Node, units: Mapping[Node, str]) -> str:
    """Empty where it is not known. Terms that cannot be combined are refused."""
    if expression in units or not isinstance(expression, Arithmetic):
        return units.get(expression, "s" * isinstance(expression, Duration))
    left, right = unit_of(expression.left, units), unit_of(expression.right, units)
    if left == right == MOMENT and expression.operator == "-":
        return "s"
    if MOMENT in (left, right):
        raise HpcperfError(f"{expression}: a time can only be subtracted from another.")
    if expression.operator in "+-":
        if left and right and left != right:
            raise HpcperfError(f"{expression} mixes {left} and {right}.")
        return "" if _makes_kelvin(expression, left, right) else left or right
    if not left or not right:
        return _scaled_unit(expression, left or right) if left or right else ""
    if expression.operator == "/":
        return "" if left == right else left if right == "count" else _QUOTIENTS.get((left, right), f"{left}/{right}")
    return _PRODUCTS.get(frozenset((left, right)), f"{left}*{right}")


def unit_of_formula(formula: Node, units: Mapping[Node, str]) -> str:
    """Within a row, any columns may be combined."""
    try:
        return unit_of(formula, units)
    except HpcperfError:
        return ""


def _constant(node: Node) -> float | None:
    is_plain = all(isinstance(term, Literal | Arithmetic) for term in node.walk())
    value = evaluate(node, lambda _: None) if is_plain else None
    return abs(value) if isinstance(value, int | float) else None


def _scales(expression: Node) -> list[float]:
    """For a term times or over constants: the last of those, the last two together, and so on."""
    if not isinstance(expression, Arithmetic) or expression.operator in "+-":
        return []
    if factor := _constant(expression.right):
        term, factor = expression.left, factor if expression.operator == "*" else 1 / factor
    elif expression.operator == "*" and (factor := _constant(expression.left)):
        term = expression.right
    else:
        return []
    return [factor, *(factor * inner for inner in _scales(term))]


def _scaled_unit(expression: Arithmetic, unit: str) -> str:
    """A quarter of a time is in seconds. Joules over 3.6e6 are kilowatt-hours, and must not be labelled J."""
    scales = _scales(expression)
    factors = [
        factor
        for part in {"", unit, *re.split(r"[*/]", unit)}
        for factor in (*factors_from(part), *_FURTHER_FACTORS.get(part, ()))
    ]
    converts = any(
        math.isclose(scale, either, rel_tol=1e-3)
        for scale in scales
        for factor in factors
        for either in (factor, 1 / factor)
    )
    return unit if scales and not converts else ""


def _makes_kelvin(expression: Arithmetic, left: str, right: str) -> bool:
    added = _constant(expression.right if left else expression.left) if _DEGREES in (left, right) else None
    return added is not None and round(added) == round(conversion(_DEGREES, "K")[1])
