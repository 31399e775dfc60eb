"""Stamps that a clock on the wall shows twice: the autumn hour, and times of day in a log that passes midnight.

Both are told apart by the order of each series' rows in the file.
"""

import datetime as dt
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import SECOND
from hpcperf.readers.tables.dates import DAY


def to_utc(wall: Array, zone: dt.tzinfo) -> tuple[Array, Array]:
    """The earlier and the later moment at which the clock shows each time. Both are MISSING in the spring gap."""
    codes, times = pd.factorize(wall)
    index = pd.DatetimeIndex(times.view("M8[ns]"))
    one, other = (
        index.tz_localize(zone, ambiguous=np.full(len(index), summer), nonexistent="NaT").asi8
        for summer in (True, False)
    )
    return np.minimum(one, other)[codes], np.maximum(one, other)[codes]


def _runs(*keys: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each combination of keys, with its rows in order."""
    order = np.lexsort(keys)
    edges = np.flatnonzero(np.any([np.diff(key[order]) != 0 for key in keys], axis=0)) + 1
    for rows in np.split(order, edges) if len(order) else ():
        yield tuple(int(key[rows[0]]) for key in keys), rows


class RepeatedHour:
    def __init__(self, direction: Callable[[], int], of_events: bool) -> None:
        """A meter's rows are at most a little out of order. A trace's events share stamps, and come late if long."""
        self._direction, self._of_events = direction, of_events
        self._disorder = (1800 if of_events else 60) * SECOND
        #: By series and day: the last stamp of the repeated hour, and whether the clock has been seen to turn back.
        self._seen: dict[tuple[int, ...], tuple[int, bool]] = {}

    def is_later(self, wall: Array, series: Array) -> Array:
        """For stamps within a repeated hour, whether each is of its second occurrence."""
        direction = self._direction()
        again = np.zeros(len(wall), bool)
        for key, rows in _runs(series, (wall + DAY // 2) // DAY):
            times = wall[rows] * direction
            last, turned = self._seen.get(key, (int(times[0]) - 1, False))
            steps = np.diff(times, prepend=last)
            has_turned = np.logical_or.accumulate(steps < -self._disorder) | turned
            # Hourly rows, and rows sorted by their local stamp, repeat a stamp without ever going back.
            again[rows] = has_turned | ((steps == 0) & (not self._of_events))
            self._seen[key] = int(times[-1]), bool(has_turned[-1])
        return again if direction > 0 else ~again


class Midnights:
    def __init__(self, direction: Callable[[], int]) -> None:
        self._direction = direction
        self._seen: dict[tuple[int, ...], tuple[int, int]] = {}
        self.passed = 0

    def unroll(self, times: Array, series: Array) -> Array:
        """Add a day wherever a series goes back by more than half of one."""
        direction, unrolled = self._direction(), times.copy()
        for key, rows in _runs(np.where(times == MISSING, -1, series)):
            if key[0] >= 0:
                last, days = self._seen.get(key, (int(times[rows[0]]), 0))
                steps = np.diff(times[rows], prepend=last) * direction
                passed = days + np.cumsum((steps < -DAY // 2) & (steps > -DAY))
                unrolled[rows] += direction * passed * DAY
                self._seen[key] = int(times[rows[-1]]), int(passed[-1])
                self.passed = max(self.passed, int(passed[-1]))
        return unrolled
