"""A power plan as a lane of the timeline."""

import os

import numpy as np
import xarray as xr

from hpcperf.model.errors import HpcperfError
from hpcperf.model.power import read_plan
from hpcperf.model.result import Result
from hpcperf.views.charts.lane import Lines, sum_present

TITLE = "planned frequency"


def planned_lines(plan: Result | str | os.PathLike[str], shares: xr.DataArray) -> Lines:
    """`shares` are of the phases, by location and time. The band spans the locations."""
    if isinstance(plan, Result):
        if plan.analysis != "plan":
            raise HpcperfError("The plan is a result of tune.plan, or the file that it wrote.")
        planned = {row["phase"]: row["frequency"] for row in plan.details["phases"].rows()}
    else:
        planned = read_plan(plan).phases
    hertz = np.array([planned.get(phase, np.nan) for phase in shares["value"].values.tolist()])
    known = shares.values[:, ~np.isnan(hertz)].astype(float)
    weight = known.sum(axis=1)
    gigahertz = np.einsum("lpt,p->lt", known, hertz[~np.isnan(hertz)] / 1e9) / np.where(weight > 0, weight, np.nan)
    total, count = sum_present(gigahertz)
    mean, low, high = total / np.maximum(count, 1), np.fmin.reduce(gigahertz), np.fmax.reduce(gigahertz)
    time, remark = shares["time"], "What the plan would set, and not a measurement."
    return Lines(TITLE, "GHz", [TITLE], time.values, time.attrs["step"], mean[None], low[None], high[None], remark)
