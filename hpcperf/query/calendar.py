"""Bins that follow the site's calendar: days from local midnight, weeks from Monday, and months."""

from functools import lru_cache

import numpy as np
import pandas as pd

from hpcperf.model.shapes import Array
from hpcperf.model.times import DAY, parse_zone

#: The step that stands for a calendar month. No duration that a query can spell has this length and this meaning.
MONTH = -1


def follows_calendar(step: int, zone: str) -> bool:
    return step == MONTH or (step % DAY == 0 and (zone != "UTC" or step % (7 * DAY) == 0))


@lru_cache(maxsize=16)
def calendar_edges(step: int, zone: str) -> Array:
    """The starts of all bins from 1970 to 2200."""
    days = pd.date_range("1969-12-29", "2200-01-01", freq="MS" if step == MONTH else f"{step // DAY}D")  # a Monday
    local = days.tz_localize(parse_zone(zone), ambiguous=np.ones(len(days), bool), nonexistent="shift_forward")
    return np.asarray(local.as_unit("ns").asi8)
