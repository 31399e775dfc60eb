"""The pictures of `mine jobs`: every job on the first two principal components, and the classifiers' scores."""

from typing import Any

import holoviews as hv
import numpy as np

from hpcperf.model.result import Result
from hpcperf.views.job_plane import JobPlane
from hpcperf.views.style import BLUE, GREY, INK, PANEL


def _plane(result: Result) -> Any:
    plane, options = JobPlane(result), PANEL | {"frame_height": 380}
    x, y = plane.extent()
    pixels = plane.image(x, y, options["frame_width"], options["frame_height"])
    axes = [hv.Dimension(named) for named in zip(("pc1", "pc2"), plane.titles, strict=True)]
    channels = pixels.view(np.uint8).reshape(*pixels.shape, 4)[::-1]
    image = hv.RGB(channels, axes, ["R", "G", "B", "A"], bounds=(x[0], y[0], x[1], y[1]))
    centres = plane.jobs.groupby("cluster")[["pc1", "pc2"]].median().reset_index().astype({"cluster": str})
    numbers = hv.Labels(centres, axes, "cluster").opts(text_color=INK, text_font_style="bold", text_baseline="bottom")
    return (image * numbers).opts(title=f"{len(plane.jobs):,} jobs, by cluster", **options)


def _scores(scores: Result) -> Any:
    table = scores.to_pandas()
    table["colour"] = np.where(table["model"].str.contains("baseline"), GREY, BLUE)
    bars = hv.Bars(table, "model", [hv.Dimension(("balanced_accuracy", "balanced accuracy")), "roc_auc", "colour"])
    return bars.opts(
        color="colour", line_alpha=0, ylim=(0, 1), hover_tooltips=["model", "balanced_accuracy", "roc_auc"],
        title="Foreseeing the failures of later jobs", **PANEL,
    )  # fmt: skip


def plot(result: Result) -> Any:
    scores = [_scores(result.details["scores"])] if "scores" in result.details else []
    return hv.Layout([_plane(result), *scores]).cols(1).opts(shared_axes=False)
