"""Times written as numbers: Unix time, an offset, or a spreadsheet's count of days."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import EARLIEST, EARLIEST_UNIX_TIME, SECOND
from hpcperf.readers.tables.cells import Cells, matches, to_numpy
from hpcperf.readers.tables.dates import DAY

_LATEST_UNIX_TIME = 4_102_444_800 * SECOND  # 2100
#: Day 0 of a spreadsheet is 1899-12-30.
SERIAL_ORIGIN = -25_569 * DAY
_SERIALS_2000_TO_2050 = 36_526, 54_789
_FACTOR = pa.decimal256(19, 0)


def scale(numbers: Cells, per_unit: int) -> Array:
    """Integers or plain decimal texts times `per_unit`, exactly. MISSING for null and for what would overflow."""
    sizes = np.abs(to_numpy(numbers.cast(pa.float64(), safe=False)))
    fits = sizes < -EARLIEST / per_unit
    if not fits.all():
        numbers = pc.if_else(fits, numbers, pa.scalar(0).cast(numbers.type))
    if pa.types.is_integer(numbers.type) or matches(numbers, r"^-?\d+$").all():
        return np.where(fits, to_numpy(numbers.cast(pa.int64())) * per_unit, MISSING)
    if not matches(numbers, r"^-?\d+(\.\d{0,9})?$").all() or per_unit % SECOND:
        numbers = pc.if_else(sizes * per_unit < 0.1, "0", pc.replace_substring_regex(numbers, r"(\.\d{30})\d+", r"\1"))
        exact = pc.multiply(numbers.cast(pa.decimal256(50, 30), safe=False), pa.scalar(per_unit).cast(_FACTOR))
        return np.where(fits, to_numpy(pc.round(exact).cast(pa.int64())), MISSING)
    billionths = np.frombuffer(numbers.cast(pa.decimal128(28, 9)).buffers()[1], np.int64)[: 2 * len(numbers) : 2]
    return np.where(fits, billionths * (per_unit // SECOND), MISSING)


def is_unix_time(times: Array) -> Array:
    return np.asarray((times >= EARLIEST_UNIX_TIME) & (times < _LATEST_UNIX_TIME))


def unix_unit(sample: Array) -> int | None:
    """Nanoseconds in the unit, from seconds to nanoseconds, in which the numbers are dates of our age."""
    return next((unit for unit in (SECOND, 10**6, 10**3, 1) if mostly_unix(sample * unit)), None)


def mostly_unix(times: Array) -> bool:
    """A stamp of 0 is a clock that was not yet set, unless the other stamps rise from it."""
    set_times = times[times != 0]
    enough = len(set_times) > max(len(times) - len(set_times), 2 * (len(set_times) < len(times)))
    close = enough and (len(set_times) == len(times) or np.ptp(set_times) < np.median(set_times) / 10)
    return bool(close and np.mean(is_unix_time(set_times)) >= 0.9)


def could_be_serial(sample: Array) -> bool:
    return bool(len(sample) and np.all((sample >= _SERIALS_2000_TO_2050[0]) & (sample < _SERIALS_2000_TO_2050[1])))


def serial_resolution(decimals: int) -> int:
    """What to round to, so that 46082.41667 is ten o'clock."""
    return SECOND if decimals <= 7 else 10**7 if decimals <= 9 else 10**6


def falls_on_the_clock(sample: Array, decimals: int) -> bool:
    """Whether numbers with long fractions are whole seconds or minutes when taken as days, which is no chance."""
    rounding = max(86_400 * 10.0**-decimals, 1e-4)
    grid = 60 if rounding > 0.01 else 1
    seconds = sample * 86_400
    return decimals >= 5 and bool(np.all(np.abs(seconds - np.rint(seconds / grid) * grid) <= rounding))
