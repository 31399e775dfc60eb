"""The limits that a choice must meet, as users type them."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from hpcperf.model.errors import HpcperfError
from hpcperf.model.fractions import fraction
from hpcperf.model.shapes import Array
from hpcperf.model.units import BASE_UNITS, conversion, find_unit
from hpcperf.readers.schedulers.values import durations

Amount = str | float | None
_AMOUNT = re.compile(r"\s*[$€£]?\s*(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*(?P<unit>\D*?)\s*")


def amount(given: str | float, dimension: str, flag: str) -> float:
    """In seconds, joules or watts, which is also what a bare number is in."""
    base, match = BASE_UNITS[dimension], _AMOUNT.fullmatch(str(given))
    value = math.nan
    if dimension == "time" and str(given).count(":") == 2:
        value = float(durations(pa.array([str(given).strip()]))[0])
    elif match and (unit := find_unit(match["unit"] or base)) and unit.dimension == dimension:
        value = float(match["number"]) * conversion(unit.symbol, base)[0]
    if not value >= 0:
        examples = {"time": "90s, 2h or 1:30:00", "power": "250W or 1.2kW", "energy": "500kJ or 2kWh"}[dimension]
        raise HpcperfError(f"{flag} {given}: write an amount such as {examples}.")
    return value


def hertz(given: str | float, flag: str) -> float:
    """A CPU's frequency. A bare number is in the one of GHz, MHz, kHz and Hz that makes it a possible one."""
    match = _AMOUNT.fullmatch(str(given))
    written = match["unit"].lower().removesuffix("hz") if match else "?"
    factors = {"g": 1e9, "m": 1e6, "k": 1e3, "": 1.0}
    if match and written in factors:
        for factor in [factors[written]] if match["unit"] else factors.values():
            if 1e8 <= float(match["number"]) * factor < 2e10:
                return round(float(match["number"]) * factor)
    raise HpcperfError(f"{flag} {given} is not a CPU's frequency. Write it as 2.4GHz or 2400MHz.")


@dataclass(frozen=True)
class Limit:
    #: As it is said in a message.
    text: str
    column: str
    most: float
    #: Whether `most` is a multiple of the baseline's value.
    is_relative: bool = False


def limits_of(
    max_slowdown: Amount, deadline: Amount, max_power: Amount, budget: Amount, is_priced: bool
) -> list[Limit]:
    limits = []
    if max_slowdown is not None:
        share = fraction(max_slowdown, "--max-slowdown")
        limits.append(Limit(f"a slowdown of {100 * share:g} %", "time", 1 + share, is_relative=True))
    if deadline is not None:
        seconds = amount(deadline, "time", "--deadline")
        limits.append(Limit(f"a deadline of {seconds:g} s", "time", seconds))
    if max_power is not None:
        watts = amount(max_power, "power", "--max-power")
        limits.append(Limit(f"a mean power of {watts:g} W", "power", watts))
    if budget is not None:
        limits.append(_budget(budget, is_priced))
    if any(limit.most == 0 for limit in limits):
        raise HpcperfError("No run meets a deadline, a mean power or a budget of 0.")
    return limits


def _budget(given: str | float, is_priced: bool) -> Limit:
    match = _AMOUNT.fullmatch(str(given))
    if match and re.fullmatch(r"[$€£]?|[A-Z]{3}", match["unit"]) and not find_unit(match["unit"]):
        if not is_priced:
            raise HpcperfError(
                f"--budget {given} is money, which needs --prices or --energy-price. An energy has a unit, as in 2kWh."
            )
        return Limit(f"a cost of {float(match['number']):g}", "cost", float(match["number"]))
    joules = amount(given, "energy", "--budget")
    return Limit(f"an energy of {joules:g} J", "energy", joules)


def overshoots(limits: list[Limit], values: Mapping[str, Any], baseline: Mapping[str, Any]) -> Array:
    """By limit and row, the logarithm of the value over the most that it may be. Up to 0 meets the limit."""
    excess = np.zeros((len(limits), len(values["time"])))
    for row, limit in enumerate(limits):
        most = limit.most * (baseline[limit.column] if limit.is_relative else 1)
        # A value that is just at the limit must not miss it by a rounding.
        excess[row] = np.log(np.maximum(np.asarray(values[limit.column], float), 1e-300) / most) - 1e-12
    return np.nan_to_num(excess, nan=np.inf)
