"""A sheet's outcomes: which columns hold the time and the energy, and which rows are of runs that failed."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from hpcperf.model.errors import listing
from hpcperf.model.metrics import quantity_of, words_of
from hpcperf.model.shapes import Array
from hpcperf.model.units import BASE_UNITS, conversion, dimension_of, split_unit
from hpcperf.tuning.sweeps.sheet import Sheet

_USUAL_NAMES = {"time": ("time", "elapsed"), "energy": ("energy",), "power": ("power",)}
_TIME_WORDS = re.compile(r"\b(time|runtime|walltime|elapsed|duration|seconds)\b")
_NOT_A_TIME = re.compile(r"\b(start|end|stamp|limit|submit|date)\b")
#: Work for each watt, joule or second, as in GFLOPS/W; and products of energy and time.
_DERIVED = re.compile(r"(?i)flops?\b|efficien|delay|\bedp\b|(?<![a-z])per[ _-](w|watt|j|joule|s|sec|second)\b")
_PER_UNIT = re.compile(r"(?i)(?!.*(time|duration|latency|elapsed|energy|power|pwr)).*/\s*(w|watt|j|joule|s|sec)\W*")
#: By the last words of a column's name, the values that say that a run failed.
_FAILURES = {
    r"\b(status|state|result|outcome)": r"\b(fail(ed|ure)?|error|time ?out|timed out|oom|out of memory|crash(ed)?"
    r"|killed|abort(ed)?|cancell?ed|invalid)\b",
    r"^(exit ?(code|status)|return ?code)": r"[1-9]",
    r"^(success(ful)?|succeeded|ok|valid|passed|verified)": r"^(false|no|0|0 0)$",
    r"^failed": r"^(true|yes|1|1 0)$",
}
#: A meter's energy and its mean power seldom cover just the same time, but differ by less than this factor.
_DISAGREEMENT = 1.5


class Named(NamedTuple):
    """The columns that the user has named."""

    time: str | None
    energy: str | None
    power: str | None


def has_failed(sheet: Sheet, column: int) -> Array:
    """A run that broke off is quick and cheap, and would lead the front."""
    for name, failure in _FAILURES.items():
        if re.search(f"{name}$", words_of(sheet.headers[column])):
            cells = pd.Series(sheet.texts(column))
            failures = [value for value in cells.dropna().unique() if re.search(failure, words_of(value))]
            return np.asarray(cells.isin(failures))
    return np.zeros(len(sheet), bool)


def measurements(sheet: Sheet, named: Named, settings: set[int]) -> tuple[Array, Array, list[int]]:
    """Each row's seconds and joules, and the columns that they are from."""

    def read(dimension: str, given: str | None, seconds: Array | float = 1.0) -> tuple[Array, int]:
        found = sheet.candidates(given) if given else _likely(sheet, dimension, settings)
        if not found and not given:
            flags = "--time" if dimension == "time" else "--energy or --power"
            headers = listing(filter(None, sheet.headers), 24)
            raise sheet.error(f"no column is known to hold the {dimension}. Name it with {flags}: {headers}.")
        # One amount in two units, as in Energy[Wh] and Energy[J].
        if len({sheet.name(column).casefold() for column in found}) == 1:
            found = [column for column in found if sheet.unit(column) == BASE_UNITS[dimension]] or found
        column = sheet.one_of(found, given or f"the {dimension}", f"--{dimension}")
        if not given and sheet.name(column).casefold() not in _USUAL_NAMES[dimension]:
            sheet.notes.append(f"The {dimension} is the column {sheet.name(column)}; --{dimension} names another.")
        return sheet.amounts(column, dimension, split_unit(given or "")[1], seconds), column

    time, of_time = read("time", named.time)
    energies, powers = (_likely(sheet, dimension, settings) for dimension in ("energy", "power"))
    # A power with its unit is surer than a name such as energy_efficiency.
    is_vague = not any(sheet.unit(one) or sheet.name(one).casefold() == "energy" for one in energies)
    prefers_power = powers and (not energies or (is_vague and sheet.unit(powers[0])))
    if named.power or (prefers_power and not named.energy):
        power, of_power = read("power", named.power)
        sheet.notes.append("Energy is the time times the mean power.")
        return time, time * power, [of_time, of_power]
    energy, of_energy = read("energy", named.energy, time)
    if len(powers) == 1 and dimension_of(unit := sheet.unit(powers[0])) == "power":
        joules = time * sheet.plain_numbers(powers[0]) * conversion(unit, "W")[0]
        ratio = (pd.Series(energy).where(energy > 0) / pd.Series(joules).where(joules > 0)).dropna()
        if len(ratio) and abs(np.log(ratio.median())) > np.log(_DISAGREEMENT):
            sheet.notes.append(
                f"{sheet.headers[of_energy]} is {ratio.median():.3g} times the time times {sheet.headers[powers[0]]}. "
                "Check their units; --power uses the latter."
            )
    return time, energy, [of_time, of_energy]


def _likely(sheet: Sheet, dimension: str, settings: set[int]) -> list[int]:
    def is_named(column: int) -> bool:
        name, unit = sheet.name(column), sheet.unit(column)
        if _DERIVED.search(name) or _PER_UNIT.fullmatch(name):
            return False
        if dimension != "time":
            return quantity_of(name, unit) == dimension
        words = words_of(name)
        return not _NOT_A_TIME.search(words) and bool(dimension_of(unit) == "time" or _TIME_WORDS.search(words))

    columns = [column for column in range(len(sheet.headers)) if column not in settings]
    tests: list[Callable[[int], bool]] = [
        lambda column: sheet.name(column).casefold() in _USUAL_NAMES[dimension],
        lambda column: is_named(column) and dimension_of(sheet.unit(column)) == dimension,
        is_named,
    ]
    return next((found for test in tests if (found := list(filter(test, columns)))), [])


def likely_outcomes(sheet: Sheet) -> set[int]:
    """The columns that would be taken for the time and the energy, or that say whether a run failed."""
    times, energies, powers = (_likely(sheet, dimension, set()) for dimension in ("time", "energy", "power"))
    headers = enumerate(map(words_of, sheet.headers))
    states = [column for column, words in headers if any(re.search(f"{name}$", words) for name in _FAILURES)]
    return {*times, *energies, *powers, *states}
