"""The tables of `mine stages`."""

import numpy as np
import pandas as pd

from hpcperf.mining.reporting import figure, stamps
from hpcperf.mining.stages.checkpoints import FEATURE
from hpcperf.mining.stages.executions import Executions
from hpcperf.mining.stages.models import FEWEST_EXECUTIONS, SLOW_RATIO, Model, model_stages
from hpcperf.model.errors import listing
from hpcperf.model.result import Result
from hpcperf.model.shapes import NONE
from hpcperf.model.times import Clock
from hpcperf.query.scope import Scope

_SLOPE = ["slope", "slope_low", "slope_high"]
_OWN_COLUMNS = ("task", "stage", "node", "start", "end", "duration", "expected", "ratio", "score", "slow")
_NAMED = 3


def _spread_shares(scope: Scope, frame: pd.DataFrame) -> "pd.Series[float]":
    """Each stage's covariance with its task's total, over the total's variance. The shares add up to one."""
    seconds = frame.groupby(["attempt", "stage"])["duration"].sum().reset_index()
    tasks = seconds["attempt"].nunique()
    is_usual = seconds.groupby("stage")["attempt"].transform("size") > 0.75 * tasks
    is_whole = is_usual.groupby(seconds["attempt"]).transform("sum") == seconds["stage"][is_usual].nunique()
    seconds = seconds[is_whole]
    if lacking := tasks - seconds["attempt"].nunique():
        scope.note(f"{lacking:,} of {tasks:,} tasks lack a usual stage, and are left out of spread_share.")
    totals = seconds.groupby("attempt")["duration"].sum()
    deviations = totals - totals.mean()
    covariances = (seconds["duration"] * seconds["attempt"].map(deviations)).groupby(seconds["stage"]).sum()
    return covariances / ((deviations**2).sum() or np.nan)


def _slope_unit(unit: str) -> str:
    return f"s/{unit or 'unit'}"


def _coefficients(executions: Executions, models: dict[str, Model]) -> pd.DataFrame:
    rows = [
        {"stage": stage, "unit": _slope_unit(executions.units[term["feature"]]), "r2": model.r2} | term
        for stage, model in models.items()
        for term in model.terms
    ]
    return pd.DataFrame(rows, columns=["stage", "feature", *_SLOPE, "unit", "p", "significant", "r2"])


def _summary(scope: Scope, executions: Executions, models: dict[str, Model], terms: pd.DataFrame) -> pd.DataFrame:
    frame, significant = executions.frame, terms[terms["significant"].astype(bool)].groupby("stage")
    table = frame.groupby("stage")["duration"].agg(executions="size", seconds="sum", mean="mean", std="std")
    table = table.reindex(executions.stages)
    table.insert(2, "share", table["seconds"] / (table["seconds"].sum() or np.nan))
    table["spread_share"] = _spread_shares(scope, frame)
    names = significant["feature"].agg(list)
    table["depends_on"] = [names.get(stage, []) for stage in table.index]
    table = table.join(significant[["feature", *_SLOPE]].first())
    table["intercept"] = [models[stage].intercept for stage in table.index]
    table["r2"] = [models[stage].r2 for stage in table.index]
    table["slow"] = frame.groupby("stage")["slow"].sum()
    return table.rename_axis("stage").reset_index()


def _executions_table(scope: Scope, executions: Executions) -> Result:
    clock = scope.catalog.logs.clock
    names = {name: f"{name}_" if name in _OWN_COLUMNS else name for name in executions.units}
    frame = executions.frame[[*_OWN_COLUMNS, *(FEATURE + name for name in names)]]
    frame = frame.rename(columns={FEATURE + name: title for name, title in names.items()})
    frame = frame.assign(start=stamps(frame["start"], clock), end=stamps(frame["end"], clock))
    units = {"duration": "s", "expected": "s"} | {title: executions.units[name] for name, title in names.items()}
    return Result(frame, units, keys=["task", "stage", "start"])


def _findings(table: pd.DataFrame, terms: pd.DataFrame, slow: pd.DataFrame) -> list[str]:
    def largest(column: str) -> str:
        rows = table.dropna(subset=column).nlargest(_NAMED, column)
        return ", ".join(f"{stage} ({share:.0%})" for stage, share in zip(rows["stage"], rows[column], strict=True))

    notes = [f"Most of the time goes to {largest('share')}."] if table["share"].notna().any() else []
    if table["spread_share"].notna().any():
        notes.append(f"Most of the spread between tasks comes from {largest('spread_share')}.")
    for feature, own in terms[terms["significant"].astype(bool)].groupby("feature"):
        slopes = (f"{row.stage} ({row.slope:.4g} {row.unit})" for row in own.itertuples())
        notes.append(f"These stages depend on {feature}: {listing(slopes)}.")
    if len(slow):
        worst = slow.iloc[0]
        notes.append(
            f"{len(slow):,} executions were slow for their size, by at least {SLOW_RATIO - 1:.0%}. The worst is "
            f"{worst['stage']} of task {worst['task']}: {figure(worst['duration'], 's')} where "
            f"{figure(worst['expected'], 's')} is usual. --show slow lists them."
        )
    return notes


def report_stages(scope: Scope, executions: Executions) -> Result:
    models = model_stages(scope, executions)
    terms = _coefficients(executions, models)
    table, every = _summary(scope, executions, models, terms), _executions_table(scope, executions)
    slow = every.to_pandas().query("slow").drop(columns="slow")
    slow = slow.sort_values("score", ascending=False, kind="stable", ignore_index=True)
    if few := [stage for stage, model in models.items() if np.isnan(model.intercept)]:
        scope.note(f"Too few executions to fit, under {FEWEST_EXECUTIONS} with their features: {listing(few)}.")
    if redundant := sorted({name for model in models.values() for name in model.redundant}):
        scope.note(f"Left out of some fits, as exact functions of other features: {listing(redundant)}.")
    scope.note(
        f"Features: {listing(executions.units, 16)}. A slope is in seconds for each unit of its feature, with a 95 % "
        "interval; that of a stage's strongest feature is shown, and --show coefficients has them all."
    )
    units = {"executions": "count", "slow": "count"} | dict.fromkeys(("seconds", "mean", "std", "intercept"), "s")
    details = {
        "coefficients": Result(terms, keys=["stage", "feature"]),
        "slow": Result(slow, every.units, keys=every.keys),
        "executions": every,
    }
    notes = _findings(table, terms, slow) + scope.final_notes()
    return Result(table, units, notes, ["stage"], analysis="stages", details=details)


def as_intervals(scope: Scope, executions: Executions) -> pd.DataFrame:
    """A table that imports as a run."""
    frame, clock = executions.frame, scope.catalog.logs.clock
    tasks = (
        frame.groupby("attempt").agg(start=("start", "min"), node=("node", "first")).sort_values("start", kind="stable")
    )
    unit = "" if clock == Clock.UTC else " [s]"
    columns = {name + unit: stamps(frame[name], clock) for name in ("start", "end")}
    columns |= {"rank": tasks.index.get_indexer(frame["attempt"]), "region": frame["stage"].to_numpy(object)}
    if (tasks["node"] != NONE).all():
        columns["node"] = frame["attempt"].map(tasks["node"]).to_numpy(object)
    return pd.DataFrame(columns)
