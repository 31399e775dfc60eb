"""A time as users give and get it: a stamp on the wall clock, or seconds from the start of a run."""

import datetime as dt
import math
import re
from typing import Any

import numpy as np
import pandas as pd

from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import Array
from hpcperf.model.times import EARLIEST, SECOND, format_stamp, parse_duration, parse_stamp

#: A `pandas.Timestamp` in UTC, or a float.
Moment = Any
GivenMoment = str | float | dt.datetime | dt.timedelta | np.datetime64


def moment(given: GivenMoment) -> Moment:
    """From a stamp (UTC unless it names a zone), a number of seconds, or a duration such as `2.5s`."""
    if isinstance(given, dt.datetime | np.datetime64):
        stamp = pd.Timestamp(given).as_unit("ns")
        return stamp.tz_convert("UTC") if stamp.tzinfo else stamp.tz_localize("UTC")
    if isinstance(given, dt.timedelta):
        return given.total_seconds()
    try:
        seconds = float(given)
    except ValueError:
        if re.match(r"\s*\d{4}-", str(given)):
            return pd.Timestamp(parse_stamp(str(given), "UTC"), tz="UTC")
        return parse_duration(given) / SECOND
    if not math.isfinite(seconds) or abs(seconds) * SECOND > -EARLIEST:
        raise HpcperfError(f"{given} is not a time. Give a stamp, or seconds from the start of the run.")
    return seconds


def spelled(when: Moment) -> str | float:
    """What `moment` reads back."""
    return format_stamp(when.value) if isinstance(when, pd.Timestamp) else round(when, 9)


class TimeBase:
    """Converts between moments and the nanoseconds of one clock."""

    def __init__(self, origin: int, on_wall_clock: bool) -> None:
        self.origin, self.on_wall_clock = origin, on_wall_clock

    def nanoseconds(self, given: GivenMoment) -> int:
        when = moment(given)
        if not isinstance(when, pd.Timestamp):
            return self.origin + round(float(when) * SECOND)
        if not self.on_wall_clock:
            raise HpcperfError("The data has no wall clock. Give seconds from its start, or anchor it with --start.")
        return int(when.value)

    def moment(self, time: int) -> Moment:
        return pd.Timestamp(time, tz="UTC") if self.on_wall_clock else (time - self.origin) / SECOND

    def column(self, times: Array) -> Array:
        """As xarray and pandas hold times: UTC with no zone, or seconds."""
        return times.view("datetime64[ns]") if self.on_wall_clock else (times - self.origin) / SECOND
