"""What a metric is: its quantity, unit, scope and kind."""

import re
from enum import StrEnum

from msgspec import Struct

from hpcperf.model.units import dimension_of, find_unit


class Kind(StrEnum):
    """How a metric's values relate to time or to the call tree."""

    INSTANT = "instant"  # a reading at the stamp
    MEAN = "mean"  # over the interval that the stamp ends
    MEAN_NEXT = "mean_next"  # over the interval that the stamp starts
    HELD = "held"  # written at each change, so it holds however long the next one takes
    COUNTER = "counter"  # a running total
    DELTA = "delta"  # the amount since the stamp before, or of the one sample
    EXCLUSIVE = "exclusive"
    INCLUSIVE = "inclusive"
    MIN = "min"
    MAX = "max"
    RATIO = "ratio"

    @property
    def is_amount(self) -> bool:
        """Whether values of different times and places add up."""
        return self in (Kind.COUNTER, Kind.DELTA, Kind.EXCLUSIVE)


class Metric(Struct, frozen=True, omit_defaults=True):
    name: str
    unit: str = ""
    kind: Kind = Kind.INSTANT
    quantity: str = ""
    scope: str = ""  # thread, rank, device, node or system; set on import
    wrap: float = 0.0  # a counter's range in `unit`; 0 if it has none or it is unknown
    aliases: tuple[str, ...] = ()
    #: For a metric only presumed to be a running total: its kind if the values show that it is not.
    otherwise: Kind | None = None
    #: For a power that was taken for instant readings because nothing says what it is. It may be an interval's mean.
    kind_assumed: bool = False


#: Quantities that are counted, and the names that tools give them.
COUNTED = {
    "cache_misses": r"papi l\d [tdi]cm|\b(cache|llc|l\d ?[di]?(cache)?) ?((load|store) )?miss(es)?\b",
    "branch_misses": r"papi br msp|\bbranch miss(es)?\b",
    "instructions": r"papi tot ins|^(inst retired|instructions)\b",
    "cycles": r"papi tot cyc|^(cpu )?cycles\b",
}
_MEASURED = {
    "energy": r"\b(energy|joules?)\b",
    "power": r"\b(power(av[eg]|mean)?|pwr|watts?)\b",
    "temperature": r"\b(temp(av[eg]|mean)?|temperature)\b",
    "frequency": r"\b(freq|frequency)\b",
}
QUANTITIES = (*_MEASURED, *COUNTED)
_NOT_A_READING = re.compile(r"\b(limit|cap|threshold|setpoint|target|budget|tdp|range|crit|factor|ratio|rate)\b")


def stand_in(key: str, column: str) -> str:
    """The column that takes the place of another in questions that name a key, or that ask for `inclusive`."""
    return f"{column} (inclusive)" if key == "inclusive" else f"{column} (by {key})"


def words_of(name: str) -> str:
    """A name as lower-case words, split at punctuation and camel case."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name))).lower()


def quantity_of(name: str, unit: str) -> str:
    """The quantity that a metric measures, from its unit or else its name. Limits and set points measure none."""
    words = words_of(name)
    if _NOT_A_READING.search(words):
        return ""
    dimension = dimension_of(unit)
    if dimension in _MEASURED:
        return dimension
    if unit not in ("", "count"):
        return ""
    words_without_numbers = re.sub(r"\d+", " ", words)
    counted = (quantity for quantity, pattern in COUNTED.items() if re.search(pattern, words))
    measured = (quantity for quantity, pattern in _MEASURED.items() if re.search(pattern, words_without_numbers))
    return next(counted, "") or next(measured, "")


def unit_in_name(name: str) -> str:
    """The unit that ends a name such as `energy_uj` or `temp_c`.

    A single letter counts only when the rest of the name agrees, since `phase_a` is not in amperes.
    """
    match = re.fullmatch(r"(.+?)[\s_./-]+([^\s_./-]+?)(?:_total)?", name.strip())
    unit = find_unit(match[2]) if match else None
    if not match or not unit or unit.dimension == "count" or match[2].lower() in ("min", "day", "hour"):
        return ""
    named = quantity_of(match[1], "")
    if named:
        return unit.symbol if named == unit.dimension else ""
    return unit.symbol if len(match[2]) > 1 or unit.symbol in ("W", "s") else ""
