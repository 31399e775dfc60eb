"""A share of a whole, as users type it."""

import re

from hpcperf.model.errors import HpcperfError

_FRACTION = re.compile(r"\s*(?P<number>(?:\d+\.?\d*|\.\d+|\d+,\d\d?)(?:[eE][-+]?\d{1,2})?)\s*(?P<percent>%?)\s*")


def fraction(given: str | float, flag: str) -> float:
    """5% or 0.05. A bare 1, 5 or 1.05 could be meant in several ways."""
    if match := _FRACTION.fullmatch(str(given)):
        number = float(match["number"].replace(",", "."))
        if match["percent"] or number < 1:
            return number / 100 if match["percent"] else number
    raise HpcperfError(f"{flag} {given}: write a percentage such as 5%, or a fraction below 1 such as 0.05.")
