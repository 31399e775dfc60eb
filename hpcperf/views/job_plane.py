"""Jobs on the plane of their first two principal components, which Datashader counts into pixels by cluster."""

import datashader
import numpy as np
import pandas as pd

from hpcperf.model.result import Result
from hpcperf.model.shapes import Array
from hpcperf.views.clouds import Range
from hpcperf.views.style import PALETTE

#: Where jobs are fewer than this, each is drawn several pixels wide.
_SPARSE = 50_000


def cluster_color(cluster: int) -> str:
    return PALETTE[(cluster - 1) % len(PALETTE)]


class JobPlane:
    def __init__(self, result: Result) -> None:
        self.jobs = result.details["jobs"].to_pandas()
        self._points = self.jobs[["pc1", "pc2", "cluster"]].astype({"cluster": "category"})
        components = result.details["components"].to_pandas()
        self.titles = [_axis_title(row) for _, row in components.head(2).iterrows()]
        self.titles += ["no second component"] * (2 - len(self.titles))

    def extent(self) -> tuple[Range, Range]:
        ranges = []
        for axis in ("pc1", "pc2"):
            low, high = float(self._points[axis].min()), float(self._points[axis].max())
            margin = 0.04 * (high - low) or 1
            ranges.append((low - margin, high + margin))
        return ranges[0], ranges[1]

    def image(self, x: Range, y: Range, width: int, height: int) -> Array:
        """RGBA pixels, as 32-bit numbers: the clusters' colours, stronger where there are more jobs."""
        counts = datashader.Canvas(width, height, x, y).points(self._points, "pc1", "pc2", datashader.by("cluster"))
        colors = {cluster: cluster_color(cluster) for cluster in self._points["cluster"].cat.categories}
        image = datashader.tf.shade(counts, color_key=colors, min_alpha=130)
        return np.asarray(datashader.tf.spread(image, 2 if int(counts.sum()) < _SPARSE else 0).data)

    def within(self, x: Range, y: Range) -> pd.DataFrame:
        return self.jobs[self.jobs["pc1"].between(*x) & self.jobs["pc2"].between(*y)]


def _axis_title(component: "pd.Series[float]") -> str:
    loadings = component.drop(["component", "variance_share"]).sort_values(key=abs, ascending=False)[:3]
    terms = " ".join(f"{weight:+.1f} {name}" for name, weight in loadings.items())
    return f"pc{component['component']:.0f} ({component['variance_share']:.0%} of variance): {terms}"
