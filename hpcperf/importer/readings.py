"""Statistics of a series that questions need before they read it, such as its usual step."""

import numpy as np

from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import Array, SeriesInfo

_STUCK_READINGS, _STUCK_RATIO = 30, 20


class _Median:
    """The lower median of a stream, to three digits, which keeps its memory bounded."""

    def __init__(self) -> None:
        self._counts: dict[float, int] = {}

    def add(self, values: Array) -> None:
        if len(values) and values.min() == values.max():
            values, counts = values[:1], np.array([len(values)])
        else:
            values, counts = np.unique(values, return_counts=True)
        scale = 10.0 ** (np.floor(np.log10(values)) - 2)
        rounded, inverse = np.unique(np.round(values / scale) * scale, return_inverse=True)
        for value, count in zip(rounded.tolist(), np.bincount(inverse, counts).tolist(), strict=True):
            self._counts[value] = self._counts.get(value, 0) + count

    def value(self) -> float:
        if not self._counts:
            return 0.0
        values, counts = np.array(sorted(self._counts.items())).T
        return float(values[np.searchsorted(np.cumsum(counts), counts.sum() / 2)])


class ReadingStatistics:
    """Fills in a `SeriesInfo` from its readings, which come in time order with no stamp twice."""

    def __init__(self, info: SeriesInfo) -> None:
        self._info = info
        self._steps, self._rates = _Median(), _Median()
        self._time, self._value = np.empty(0, np.int64), np.empty(0)
        self._can_stick = info.metric.quantity in ("power", "temperature") and info.metric.kind != Kind.HELD
        # Stretches of equal readings: how many there are, the one under way, and the longest.
        self._stretches = self._current = self._longest = 0

    def add(self, time: Array, value: Array) -> None:
        present = ~np.isnan(value)
        self._info.readings += int(present.sum())
        # In a wide table a slow sensor is blank on most rows, and those rows are not its steps.
        time, value = np.concatenate([self._time, time[present]]), np.concatenate([self._value, value[present]])
        self._time, self._value = time[-1:], value[-1:]
        steps = np.diff(time)
        self._steps.add(steps)
        if self._can_stick and len(steps):
            changes = np.flatnonzero(value[1:] != value[:-1])
            lengths = np.diff(changes, prepend=-1 - self._current, append=len(steps))
            self._stretches, self._longest = self._stretches + len(changes), max(self._longest, int(lengths.max()))
            self._current = int(lengths[-1]) - 1
        if self._info.metric.kind == Kind.COUNTER:
            changes = np.diff(value)
            rising = changes > 0
            self._info.rises += int(rising.sum())
            self._info.falls += int(np.sum(changes < 0))
            # A counter that is read faster than it ticks stands still and then jumps.
            self._rates.add(np.maximum(changes / steps * 1e9, 1e-300)[changes >= 0])

    @property
    def stuck_readings(self) -> int:
        """The longest stretch of equal readings, if it is long by itself and beside this sensor's usual ones."""
        usual = (self._info.readings - self._longest) / max(self._stretches, 1)
        return self._longest if self._longest >= max(_STUCK_READINGS, _STUCK_RATIO * usual) else 0

    def finish(self) -> None:
        self._info.step = self._info.step or round(self._steps.value())
        self._info.rate = min(self._rates.value(), 1e300)
