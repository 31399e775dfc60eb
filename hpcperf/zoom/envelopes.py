"""Subjects whose channels are a mean, a least and a greatest value, so that no zoom hides a spike."""

from dataclasses import dataclass

import numpy as np

from hpcperf.model.shapes import Array
from hpcperf.zoom.levels import Subject, in_groups

STATISTICS = ("mean", "min", "max")
#: Dropping a float32's last byte leaves five digits, which is more than a picture or a tooltip shows.
_HALF_BYTE, _KEPT_BITS = np.uint32(0x80), np.uint32(0xFFFFFF00)


@dataclass
class Envelopes(Subject):
    """Its sums are the integral, the seconds covered, and the least and greatest value."""

    def merged(self, sums: Array) -> Array:
        merges = (np.add, 0.0), (np.add, 0.0), (np.fmin, np.nan), (np.fmax, np.nan)
        return np.stack(
            [
                merge.reduce(np.moveaxis(in_groups(sums[:, channel], self.ratio, fill), -1, 0).copy())
                for channel, (merge, fill) in enumerate(merges)
            ],
            axis=1,
        )

    def finished(self, sums: Array, step: int) -> Array:
        out = np.empty((len(sums), 3, sums.shape[-1]), np.float32)
        with np.errstate(all="ignore"):
            out[:, 0] = np.where(sums[:, 1] > 0, sums[:, 0] / sums[:, 1], np.nan)
        # A bin between two readings holds none of its own.
        out[:, 1], out[:, 2] = np.fmin(sums[:, 2], out[:, 0]), np.fmax(sums[:, 3], out[:, 0])
        bits = out.view(np.uint32)
        bits += _HALF_BYTE
        bits &= _KEPT_BITS
        return out
