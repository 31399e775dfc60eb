"""The pictures of `diagnose`: what each finding costs, where each rank's time goes, and the critical path."""

from typing import Any

import holoviews as hv
import pandas as pd

from hpcperf.model.result import Result
from hpcperf.views.style import BLUE, GREY, PALETTE, PANEL, RED

_MOST_BARS, _ROW_HEIGHT, _MOST_COLUMNS, _LONGEST_LABEL = 10, 26, 64, 44


def _bars(labels: list[str], values: pd.Series, axis: str, title: str, colour: str) -> Any:
    """The first is at the top. Labels are numbered, since two may read the same."""
    names = [f"{number}. {label[:_LONGEST_LABEL]}" for number, label in enumerate(labels[:_MOST_BARS], 1)]
    rows = pd.DataFrame({"name": names, "value": values.to_numpy()[: len(names)]})[::-1]
    size = PANEL | {"frame_height": max(_ROW_HEIGHT * len(rows), 60)}
    bars = hv.Bars(rows, hv.Dimension("name", label=" "), hv.Dimension("value", label=axis))
    return bars.opts(invert_axes=True, color=colour, line_color=None, title=title, tools=["hover"], **size)


def _of_ranks(table: pd.DataFrame, run: str) -> Any:
    """Beyond what fits, neighbouring ranks share a column, which shows their mean."""
    waits = [name for name in table.columns.drop(["run", "rank", "useful", "mpi"]) if table[name].any()]
    parts = table[["useful", *waits]].fillna(0)
    parts["other MPI"] = (table["mpi"].fillna(0) - parts[waits].sum(axis=1)).clip(lower=0)
    each = -(-len(table) // _MOST_COLUMNS)
    firsts = table["rank"].to_numpy()[::each].repeat(each)[: len(table)]
    rows = parts.groupby(firsts).mean().rename_axis("rank").reset_index().melt("rank", var_name="time in")
    colours = {"useful": BLUE, "other MPI": GREY} | dict(zip(waits, (RED, *PALETTE[1:5], *PALETTE[6:]), strict=False))
    rank = hv.Dimension("rank", label="rank" if each == 1 else f"first of {each} ranks")
    bars = hv.Bars(rows.astype({"rank": str}), [rank, "time in"], hv.Dimension("value", label="time [s]"))
    return bars.opts(
        stacked=True, cmap=colours, line_color=None, legend_position="right", tools=["hover"],
        title=f"Each rank's time in {run}", xrotation=90 if len(table) > 16 else 0, **PANEL,
    )  # fmt: skip


def plot(result: Result) -> Any:
    findings, panels = result.to_pandas().dropna(subset="severity"), []
    if len(findings):
        labels = [f"{row.property} in {row.region}" if row.region else row.property for row in findings.itertuples()]
        axis = "severity [% of the run's rank-seconds]"
        panels.append(_bars(labels, 100 * findings["severity"], axis, "What each finding costs", RED))
    if "ranks" in result.details:
        ranks, path = (result.details[name].to_pandas() for name in ("ranks", "critical_path"))
        run = findings["run"].iloc[0] if len(findings) else ranks["run"].iloc[0]
        panels.append(_of_ranks(ranks[ranks["run"] == run], run))
        path = path[(path["run"] == run) & (path["share"] >= 0.002)]
        if len(path):
            labels = [f"rank {row.rank}: {row.region}" for row in path.itertuples()]
            panels.append(_bars(labels, path["seconds"], "time [s]", "On the critical path", BLUE))
    return hv.Layout(panels).cols(1).opts(shared_axes=False)
