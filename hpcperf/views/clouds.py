"""Two measures as a cloud of points, which Datashader counts into pixels, a Dask task to a chunk."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.array as da
import datashader
import numpy as np
import pandas as pd
from dask.base import compute, persist
from dask.delayed import delayed

from hpcperf.model.shapes import Array

Range = tuple[float, float]
#: A cloud of up to this many points stays in memory between zooms, at 20 bytes a point.
_KEPT_POINTS = 50_000_000


class Counts(NamedTuple):
    image: Array
    x: Range
    y: Range


@dataclass
class Cloud:
    #: For each chunk: its x, its y and the track that each point is on. A line joins the points of one track.
    _chunks: list[tuple[Any, Any, Any]]
    #: For each chunk: the least and greatest x and y, and the number of points.
    _bounds: Array

    @classmethod
    def of(cls, x: Any, y: Any, track: Any, as_lines: bool) -> "Cloud":
        """From Dask arrays that broadcast together. A point that lacks either value is left out."""
        arrays = da.broadcast_arrays(x, y, track)
        if as_lines and arrays[0].numblocks[-1] > 1:  # each chunk also draws the line that enters it
            arrays = [da.overlap.overlap(array, {array.ndim - 1: (1, 0)}, "none") for array in arrays]
        if arrays[0].size <= _KEPT_POINTS:
            arrays = list(persist(*arrays))
        chunks = list(zip(*(array.to_delayed(optimize_graph=False).ravel() for array in arrays), strict=True))
        return cls(chunks, np.array(compute(*(delayed(_bounds)(*chunk[:2]) for chunk in chunks))))

    @property
    def size(self) -> int:
        return int(self._bounds[:, 4].sum())

    def extent(self) -> tuple[Range, Range]:
        least, greatest = np.fmin.reduce(self._bounds[:, [0, 2]]), np.fmax.reduce(self._bounds[:, [1, 3]])
        margins = np.where(greatest > least, 0.02 * (greatest - least), np.maximum(0.05 * np.abs(least), 0.5))
        (x0, y0), (x1, y1) = (least - margins).tolist(), (greatest + margins).tolist()
        return (x0, x1), (y0, y1)

    def count(self, x: Range, y: Range, width: int, height: int, as_lines: bool) -> Counts:
        low_x, high_x, low_y, high_y, _ = self._bounds.T
        near = np.flatnonzero((high_x >= x[0]) & (low_x <= x[1]) & (high_y >= y[0]) & (low_y <= y[1]))
        images = [delayed(_count)(*self._chunks[index], x, y, width, height, as_lines) for index in near]
        while len(images) > 1:
            images = [delayed(sum)(images[start : start + 8]) for start in range(0, len(images), 8)]
        return Counts(images[0].compute() if images else np.zeros((height, width), np.uint32), x, y)


def _bounds(x: Array, y: Array) -> list[float]:
    is_point = np.isfinite(x) & np.isfinite(y)
    if not is_point.any():
        return [np.nan] * 4 + [0]
    x, y = x[is_point], y[is_point]
    return [x.min(), x.max(), y.min(), y.max(), len(x)]


def _count(x: Array, y: Array, track: Array, xs: Range, ys: Range, width: int, height: int, as_lines: bool) -> Array:
    canvas, x, y = datashader.Canvas(width, height, xs, ys), x.ravel(), y.ravel()
    if as_lines:
        breaks = np.flatnonzero(np.diff(track.ravel())) + 1
        x, y = np.insert(x, breaks, np.nan), np.insert(y, breaks, np.nan)
    draw = canvas.line if as_lines else canvas.points
    return np.asarray(draw(pd.DataFrame({"x": x, "y": y}, copy=False), "x", "y", agg=datashader.count()).values)
