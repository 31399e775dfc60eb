"""Units that stand anywhere in the name of a column which is known to hold a time, an energy or a power."""

import re

from hpcperf.model.units import find_unit

_CAMEL = re.compile(r"(?<=[a-z]{2})(?=[A-Z])")
#: More often a minimum, or a letter that stands for something else.
_DOUBTFUL = {"min", "h", "d", "day", "hour"}
_AFTER_M = {"w": "W", "wh": "Wh", "j": "J"}


def _words(header: str) -> list[str]:
    """In their own letter case, and without what the amount is counted for, as in ms_per_step."""
    return re.findall(r"[^\W_]+", re.sub(r"(?i)(?<![a-z])per[\s_-]+[^\W_]+", "", _CAMEL.sub(" ", header)))


def unit_among_words(header: str, dimension: str) -> str:
    """Of `ms`, `TimeMs`, `energy_mJ_mean` or `energy (mJ/op)`."""
    units = (find_unit(word) for word in _words(header) if word.lower() not in _DOUBTFUL)
    symbols = {unit.symbol for unit in units if unit and unit.dimension == dimension}
    return symbols.pop() if len(symbols) == 1 else ""


def milli_or_mega(header: str) -> str:
    """What follows an M whose letter case is only the name's style: W for `power_mw`, `PowerMW` or `POWER_MW`."""
    for word in _words(header):
        if word[0] in "mM" and (unit := _AFTER_M.get(word[1:].lower())):
            is_mega = not header.isupper() and re.search(rf"(?<![a-z])M{unit}", header)
            return "" if word == f"m{unit}" or is_mega else unit
    return ""
