"""A correction of a clock, as a function of the time that it reads."""

import numpy as np
from msgspec import Struct

from hpcperf.model.shapes import Array


class Warp(Struct, frozen=True):
    """The clock is `ahead[i]` nanoseconds ahead when it reads `times[i]`: linear between those, and held beyond."""

    times: tuple[int, ...]
    ahead: tuple[int, ...]

    @property
    def drifts(self) -> bool:
        return len(set(self.ahead)) > 1

    def corrected(self, time: Array) -> Array:
        """Only the change of the offset is a float. It is far slower than time, so the order of stamps is kept."""
        if not self.drifts:
            return time - self.ahead[0]
        knots = [knot - self.times[0] for knot in self.times]
        changes = [ahead - self.ahead[0] for ahead in self.ahead]
        change = np.rint(np.interp(time - self.times[0], knots, changes)).astype(np.int64)
        return np.asarray(time - self.ahead[0] - change)

    def at(self, time: int) -> int:
        return int(self.corrected(np.array([time], np.int64))[0])

    def moved(self, reading: int = 0, result: int = 0) -> "Warp":
        """The same correction for stamps that are `reading` later, and with results that are `result` later."""
        return Warp(tuple(time + reading for time in self.times), tuple(ahead - result for ahead in self.ahead))


NO_WARP = Warp((0,), (0,))
