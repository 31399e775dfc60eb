"""Numbers that loggers write when they have no reading."""

import numpy as np

from hpcperf.model.shapes import Array

#: Rows of nines, the ends of the integer types, and what a 1-Wire thermometer reads when it is unplugged.
_SENTINELS = np.array([-99999, -9999, -999.9, -999, -127, -32768, 32767, 65535, 99999, 2**31 - 1, 2**32 - 1, 2.0**64])
#: Of these, a power or a frequency can honestly be the ones up to here.
_LARGEST_PLAUSIBLE = 99999


def suspects(floats: Array, quantity: str) -> Array:
    """The rows whose number is more likely a sentinel than a reading of the quantity."""
    if quantity not in ("power", "temperature", "frequency", "energy"):
        return np.empty(0, np.int64)
    highest = 1000 if quantity == "temperature" else np.inf if quantity == "energy" else _LARGEST_PLAUSIBLE
    lowest = -100 if quantity == "temperature" else -500
    rows = np.flatnonzero((floats < lowest) | (floats > highest))
    return np.asarray(rows[np.isin(floats[rows], _SENTINELS)])
