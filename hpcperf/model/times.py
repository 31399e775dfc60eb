"""Time is int64 nanoseconds. These functions read and write it without passing through a float."""

import datetime as dt
import re
from decimal import Decimal
from enum import StrEnum
from zoneinfo import ZoneInfo, available_timezones

from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.units import find_unit

SECOND = 10**9
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
#: Stamps from 1990 on are taken for Unix time; no relative clock has run that long.
EARLIEST_UNIX_TIME = 631_152_000 * SECOND
EARLIEST, LATEST = -(2**62), 2**63 - 2


class Clock(StrEnum):
    UTC = "utc"
    RELATIVE = "relative"  # known unit, unknown zero
    ORDER = "order"  # unknown unit: stamps give order only


def nanoseconds_per(unit: str) -> int:
    known = find_unit(unit)
    if not known or known.dimension != "time":
        raise HpcperfError(f"{unit!r} is not a unit of time. Use ns, us, ms, s, min, h or d.")
    return round(known.factor * SECOND)


def parse_duration(text: str | float | dt.timedelta) -> int:
    """Nanoseconds of a text such as 10min, or of a number of seconds."""
    text = f"{text}s" if isinstance(text, int | float) else text
    if isinstance(text, dt.timedelta):
        return text // dt.timedelta(microseconds=1) * 1000
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:[eE][-+]?\d{1,2})?|\.\d+)\s*([^\W\d]+)\s*", str(text))
    if not match:
        raise HpcperfError(f"{text!r} is not a duration. Write a number and a unit, such as 2.5s or 10min.")
    is_weeks = match[2] in ("w", "week", "weeks")
    unit = 7 * nanoseconds_per("d") if is_weeks else nanoseconds_per("min" if match[2] == "m" else match[2])
    length = round(Decimal(match[1]) * unit)
    if length > -EARLIEST:
        raise HpcperfError(f"The duration {text} is longer than the limit of 146 years.")
    return length


def format_duration(length: int) -> str:
    """The shortest exact spelling that `parse_duration` reads back."""
    for unit in ("d", "h", "min"):
        if length and length % nanoseconds_per(unit) == 0:
            return f"{length // nanoseconds_per(unit)}{unit}"
    unit = next((unit for unit in ("s", "ms", "us") if abs(length) >= nanoseconds_per(unit) or not length), "ns")
    return f"{(Decimal(length) / nanoseconds_per(unit)).normalize():f}{unit}"


def parse_zone(name: str) -> dt.tzinfo:
    """A zone from its IANA name in any letter case, or from an offset such as +02:00."""
    if match := re.fullmatch(r"(?:UTC)?([-+])([01]?\d):?([0-5]\d)?", name, re.IGNORECASE):
        offset = dt.timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return dt.timezone(offset if match[1] == "+" else -offset)
    if name.upper() in ("UTC", "Z"):
        return dt.UTC
    zones = {zone.lower(): zone for zone in available_timezones()}
    if name.lower() not in zones:
        raise HpcperfError(f"{name!r} is not a time zone. {nearest(name, zones.values())}")
    return ZoneInfo(zones[name.lower()])


def parse_stamp(text: str, zone: str) -> int:
    """Unix nanoseconds of an ISO 8601 stamp, read in `zone` if it names none, or of Unix seconds."""
    import pandas as pd

    text = text.strip()
    if re.fullmatch(r"\d{9,10}(\.\d+)?", text) and Decimal(text) * SECOND < LATEST:
        return round(Decimal(text) * SECOND)
    problem = f"{text!r} is not a time. Write it as 2026-03-01T10:00:00, with or without a zone."
    if not re.match(r"\d{4}-\d\d-\d\d", text):
        raise HpcperfError(problem)
    try:
        stamp = pd.Timestamp(text).as_unit("ns")
    except ValueError:
        raise HpcperfError(problem) from None
    if stamp.tzinfo is None:
        stamp = stamp.tz_localize(parse_zone(zone), ambiguous="NaT", nonexistent="NaT")
    if stamp is pd.NaT:
        raise HpcperfError(f"The clocks change at {text} in {zone}. Add the offset, as in {text}+01:00.")
    return int(stamp.value)


def format_stamp(time: int) -> str:
    """ISO 8601 in UTC, with as many decimals as the stamp needs."""
    seconds, fraction = divmod(int(time), SECOND)
    decimals = re.sub(r"(000)+$", "", f"{fraction:09d}")
    moment = dt.datetime(1970, 1, 1) + dt.timedelta(seconds=seconds)
    return f"{moment:%Y-%m-%dT%H:%M:%S}{'.' if decimals else ''}{decimals}Z"
