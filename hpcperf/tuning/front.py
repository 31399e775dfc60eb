"""The measured Pareto front of each workload."""

import numpy as np
import pandas as pd

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.result import Result
from hpcperf.tuning.pareto import on_front
from hpcperf.tuning.prices import Prices
from hpcperf.tuning.sweeps.sweep import Sweep, Workload

_MARKS = {"time": "fastest", "energy": "least energy", "edp": "least EDP", "cost": "least cost"}


def front(sweep: Sweep, prices: Prices | None, everything: bool) -> Result:
    workloads = list(sweep.workloads())
    if all(len(workload.measured) < 2 for workload in workloads):
        only = workloads[0].measured.iloc[0]
        raise HpcperfError(
            workloads[0].about(
                f"Too few points: only {workloads[0].describe(only)} was measured ({only['time']:.6g} s, "
                f"{only['energy']:.6g} J), and a front compares at least two configurations. Measure another, or "
                "name a column that varies with --over."
            )
        )
    notes, tables, correlations = list(sweep.notes), [], []
    for workload in workloads:
        tables.append(rated(workload, prices, notes))
        correlations.append(workload.labelled(correlation(workload, notes)))
    notes.append("Slowdown and saving are against the fastest configuration. EDP is energy times time.")
    details = {"measured": sweep.result(tables), "workloads": sweep.result(correlations)}
    shown = tables if everything else [table[table["pareto"]].drop(columns="pareto") for table in tables]
    return sweep.result(shown, notes, analysis="tune", details=details)


def rated(workload: Workload, prices: Prices | None, notes: list[str]) -> pd.DataFrame:
    """Every configuration, fastest first, with its marks and whether it is on the front."""
    rows = workload.labelled(workload.measured.sort_values(["time", "energy"], kind="stable", ignore_index=True))
    spread = rows[["time_std", "energy_std", "repeats"]]
    rows = rows.drop(columns=spread.columns).assign(edp=rows["time"] * rows["energy"])
    objectives = ["time", "energy"]
    if prices:
        rows = prices.priced(rows)
        objectives.append("cost")
        if rows["cost"].isna().any():
            unpriced = rows.loc[rows["cost"].isna(), prices.keys].drop_duplicates().astype(str).agg("/".join, axis=1)
            text = f"There is no price for {'/'.join(prices.keys)} {listing(unpriced)}, so only time and energy count."
            notes.append(workload.about(text))
    rows = against(rows, rows.iloc[0])
    scores = rows[objectives].fillna(np.inf).to_numpy(float)
    is_on_front = on_front(scores)
    marks: list[list[str]] = [[] for _ in range(len(rows))]
    for name, mark in _MARKS.items():
        if name in rows and rows[name].notna().any():
            # Of several that are least, the first on the front; and those that tie with it in everything.
            best = scores[rows.loc[is_on_front, name].idxmin()]
            for row in np.flatnonzero((scores == best).all(axis=1)):
                marks[row].append(mark)
    rows["mark"] = [", ".join(mark) for mark in marks]
    return pd.concat([rows, spread], axis=1).assign(pareto=is_on_front)


def against(rows: pd.DataFrame, reference: pd.Series) -> pd.DataFrame:
    return rows.assign(
        slowdown=100 * (rows["time"] / reference["time"] - 1), saving=100 * (1 - rows["energy"] / reference["energy"])
    )


def correlation(workload: Workload, notes: list[str]) -> pd.DataFrame:
    measured = workload.measured[["time", "energy"]]
    pearson = spearman = np.nan
    if len(measured) > 2 and measured.nunique().min() > 1:
        pearson, spearman = (table.corr().iloc[0, 1] for table in (measured, measured.rank()))
        text = f"Time and energy correlate with r = {pearson:.3f} (by rank, {spearman:.3f})"
        notes.append(workload.about(f"{text} over {len(measured):,} configurations."))
    elif len(measured) == 1:
        notes.append(workload.about("Only one configuration was measured, so there is nothing to compare it with."))
    return pd.DataFrame({"configurations": [len(measured)], "r": pearson, "spearman": spearman})
