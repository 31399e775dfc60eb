"""The start that a tool states to the second, in its machine's zone, as C's `ctime` writes it."""

import datetime as dt

from hpcperf.model.times import Clock, parse_stamp
from hpcperf.readers.part import Part


def start_at(part: Part, stamp: str) -> None:
    """Put a part's time 0 at the stamp. `--start` is the more exact, so with it the clock stays relative."""
    if part.options.start:
        return
    try:
        local = dt.datetime.strptime(" ".join(stamp.split()), "%a %b %d %H:%M:%S %Y")
    except ValueError:
        part.note(
            "dropped", "The stated start is not a date, so there is no wall clock; --start gives one", 1, stamp[:40]
        )
        return
    part.origin, part.clock = parse_stamp(local.isoformat(), part.options.zone), Clock.UTC
    zone = "" if part.options.tz else ", and was read as UTC (--tz names another zone)"
    part.note("assumed", f"The file states its start only to the second{zone}; --start gives a better one")
