"""Units: their spellings, and conversion within a dimension."""

import re
from typing import NamedTuple


class Unit(NamedTuple):
    symbol: str
    dimension: str
    factor: float
    offset: float = 0.0


JOULES_PER_KWH = 3.6e6
#: Answers in these dimensions are always in this unit; others keep their source's.
BASE_UNITS = {"time": "s", "energy": "J", "power": "W", "data": "B", "temperature": "degC"}

_PREFIXES = {"n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1.0, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_WORDS = {"nano": "n", "micro": "u", "milli": "m", "": "", "kilo": "k", "mega": "M", "giga": "G"}
_BYTES = {f"{p}B": 1000.0**n for n, p in enumerate(["", "k", "M", "G", "T"])} | {
    f"{p}iB": 1024.0**n for n, p in enumerate("KMGT", 1)
}
_PREFIXED = [
    ("s", "time", 1.0, "num", "second"),
    ("J", "energy", 1.0, "numkMG", "joule"),
    ("Wh", "energy", 3600.0, "mkMG", "watthour"),
    ("W", "power", 1.0, "umkM", "watt"),
    ("Hz", "frequency", 1.0, "kMG", "hertz"),
    ("V", "voltage", 1.0, "mk", "volt"),
    ("A", "current", 1.0, "m", "amp"),
    ("Pa", "pressure", 1.0, "k", "pascal"),
    ("flop/s", "flop rate", 1.0, "kMGT", "flop"),
]
_UNITS = {
    unit.symbol: unit
    for unit in [
        *(Unit(p + s, dim, _PREFIXES[p] * f) for s, dim, f, prefixes, _ in _PREFIXED for p in ["", *prefixes]),
        *(Unit(symbol, "data", factor) for symbol, factor in _BYTES.items()),
        *(Unit(f"{symbol}/s", "bandwidth", factor) for symbol, factor in _BYTES.items()),
        Unit("min", "time", 60.0),
        Unit("h", "time", 3600.0),
        Unit("d", "time", 86400.0),
        Unit("degC", "temperature", 1.0),
        Unit("mdegC", "temperature", 1e-3),
        Unit("degF", "temperature", 5 / 9, -32 * 5 / 9),
        Unit("K", "temperature", 1.0, -273.15),
        Unit("BTU/h", "power", 0.29307107017),
        Unit("VA", "apparent power", 1.0),
        Unit("kVA", "apparent power", 1e3),
        Unit("kvar", "reactive power", 1e3),
        Unit("bar", "pressure", 1e5),
        Unit("psi", "pressure", 6894.757293168),
        Unit("L/s", "flow", 1.0),
        Unit("L/min", "flow", 1 / 60),
        Unit("m3/h", "flow", 1 / 3.6),
        Unit("gpm", "flow", 3.785411784 / 60),
        Unit("%", "percentage", 1.0),
        Unit("rpm", "rotation", 1.0),
        Unit("count", "count", 1.0),
    ]
}
_SPELLINGS = {
    "s": "sec secs",
    "ms": "msec",
    "us": "usec",
    "ns": "nsec",
    "min": "mins minute minutes",
    "h": "hr hrs hour hours",
    "d": "day days",
    "B": "byte bytes",
    "B/s": "bytes/s",
    "degC": "c celsius degreesc degreec degreescelsius",
    "mdegC": "mc millidegrees millicelsius",
    "degF": "f fahrenheit degreesf degreef degreesfahrenheit",
    "K": "kelvin",
    "BTU/h": "btu/hr btuh",
    "%": "percent pct",
    "count": "counts #",
}
# In lower case, "mw" could be milli or mega: only exact case settles such a pair.
_FOLDED = (
    {s.lower(): s for s in _UNITS if sum(other.lower() == s.lower() for other in _UNITS) == 1}
    | {word: symbol for symbol, words in _SPELLINGS.items() for word in words.split()}
    | {
        word + name + plural: prefix + symbol
        for symbol, _, _, _, name in _PREFIXED
        for word, prefix in _WORDS.items()
        for plural in ("", "s")
        if prefix + symbol in _UNITS
    }
)
_SIGNS = str.maketrans({"µ": "u", "μ": "u", "°": "deg", "º": "deg", "℃": "degC", "℉": "degF", "³": "3", " ": None})
_BRACKETED = re.compile(r"(?P<name>.*?)\s*(?:\[(?P<square>[^\[\]]*)\]|\((?P<round>[^()]*)\))\s*", re.DOTALL)


def find_unit(text: str) -> Unit | None:
    """The unit that `text` spells, if it is a known one."""
    plain = text.strip().translate(_SIGNS)
    return _UNITS.get(plain) or _UNITS.get(_FOLDED.get(plain.lower(), ""))


def dimension_of(symbol: str) -> str:
    unit = _UNITS.get(symbol)
    return unit.dimension if unit else ""


def split_unit(header: str) -> tuple[str, str]:
    """Part a header into name and unit symbol. Brackets that hold no known unit stay in the name."""
    match = _BRACKETED.fullmatch(header)
    if match and match["name"].strip() and (unit := find_unit(match["square"] or match["round"] or "")):
        return match["name"].strip(), unit.symbol
    return header.strip(), ""


def answer_unit(symbol: str) -> str:
    """The unit in which answers give a metric that its source wrote in `symbol`."""
    return BASE_UNITS.get(dimension_of(symbol), symbol)


def rate_unit(symbol: str) -> str:
    """The unit of an amount for each second."""
    return {"J": "W", "": "1/s", "count": "1/s"}.get(symbol, f"{symbol}/s")


def conversion(source: str, target: str) -> tuple[float, float]:
    """Factor and offset that take a value from one unit to another of the same dimension."""
    if source == target:
        return 1.0, 0.0
    old, new = _UNITS[source], _UNITS[target]
    return old.factor / new.factor, (old.offset - new.offset) / new.factor


def factors_from(symbol: str) -> list[float]:
    """What a value in this unit is multiplied by to give each other unit of its dimension."""
    others = (unit for unit in _UNITS.values() if unit.dimension == dimension_of(symbol))
    return [factor for unit in others if (factor := conversion(symbol, unit.symbol)[0]) != 1]


def comparable(first: str, second: str) -> bool:
    return first == second or dimension_of(first) == dimension_of(second) != ""
