"""Which features each stage depends on, and how long each execution should have taken."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from hpcperf.mining.reporting import FALSE_ALARMS
from hpcperf.mining.stages.checkpoints import FEATURE
from hpcperf.mining.stages.executions import Executions
from hpcperf.mining.stages.regression import fit_stage, independent_columns
from hpcperf.model.errors import listing
from hpcperf.model.shapes import Array
from hpcperf.model.statistics import MAD_TO_SIGMA
from hpcperf.parallel import run_all
from hpcperf.query.scope import Scope

FEWEST_EXECUTIONS = 10
_ROWS_PER_FEATURE = 5
#: A feature must be logged for this share of a stage's executions.
_LOGGED = 0.8
#: One standard deviation of a feature must change the duration by this share, however many executions prove it.
_LEAST_EFFECT = 0.005
SLOW_RATIO = 1.25
_FEWEST_NODES, _FEWEST_TASKS, _LEAST_NODE_EFFECT = 3, 3, 0.03


@dataclass
class Model:
    #: By execution; NaN where a feature is lacking or the stage has too few.
    expected: Array
    spread: Array
    intercept: float = np.nan
    r2: float = np.nan
    #: A row for each feature that was tried.
    terms: list[dict[str, Any]] = field(default_factory=list)
    #: The features that only repeat others.
    redundant: list[str] = field(default_factory=list)


def _model(durations: Array, features: pd.DataFrame, resolution: float, level: float) -> Model:
    """Drops the least significant feature until all are significant. A dropped one keeps its last estimate."""
    model = Model(*np.full((2, len(durations)), np.nan))
    features = features.loc[:, features.notna().mean() >= _LOGGED]
    whole = features.notna().all(axis=1).to_numpy()
    if whole.sum() < FEWEST_EXECUTIONS:
        return model
    values, durations = features.to_numpy(float)[whole], durations[whole]
    columns = independent_columns(values)
    model.redundant = [name for n, name in enumerate(features) if n not in columns and np.ptp(values[:, n]) > 0]
    columns = columns[: len(durations) // _ROWS_PER_FEATURE]
    while True:
        fit = fit_stage(values[:, columns], durations, resolution)
        effects = np.abs(fit.coefficients[1:]) * values[:, columns].std(axis=0)
        passes = (fit.p[1:] < level) & (effects >= _LEAST_EFFECT * durations.mean())
        settled = range(len(columns)) if passes.all() else [int(np.argmax(np.where(passes, -1, fit.p[1:])))]
        for n in settled:
            slope, margin = fit.coefficients[n + 1], fit.margins[n + 1]
            term = {"feature": features.columns[columns[n]], "slope": slope, "slope_low": slope - margin}
            term |= {"slope_high": slope + margin, "p": fit.p[n + 1], "significant": bool(passes[n])}
            model.terms.append(term | {"effect": effects[n]})
        if passes.all():
            break
        del columns[settled[0]]
    model.terms.sort(key=lambda term: (not term["significant"], -term["effect"]))
    model.expected[whole], model.spread[whole] = fit.expected, fit.spread
    model.intercept, model.r2 = fit.coefficients[0], fit.r2
    return model


def _fit_all(executions: Executions, features: list[str], durations: Array) -> tuple[dict[str, Model], Array, Array]:
    """The models, and each execution's expected duration and spread."""
    frame, rows = executions.frame, executions.frame.groupby("stage").indices
    level = FALSE_ALARMS / max(len(executions.stages) * len(features), 1)
    values = frame[[FEATURE + name for name in features]].set_axis(features, axis=1)
    tasks = [
        partial(_model, durations[rows[stage]], values.iloc[rows[stage]], executions.resolution, level)
        for stage in executions.stages
    ]
    models = dict(zip(executions.stages, run_all("stages", tasks), strict=True))
    expected, spread = np.full((2, len(frame)), np.nan)
    for stage, model in models.items():
        expected[rows[stage]], spread[rows[stage]] = np.maximum(model.expected, model.spread), model.spread
    return models, expected, spread


def _node_factors(executions: Executions) -> "pd.Series[float]":
    """How long the tasks of the nodes that are clearly slower or faster take, against those of the median node.

    A slow node holds its tasks for longer. Without this, its load would be taken for the reason.
    """
    frame, logged = executions.frame, [name for name in executions.units if name != "node_load"]
    if frame["node"].nunique() < _FEWEST_NODES:
        return pd.Series(dtype=float)
    ratios = frame["duration"] / _fit_all(executions, logged, frame["duration"].to_numpy())[1]
    tasks = np.log(ratios[ratios > 0]).groupby([frame["node"], frame["attempt"]]).median()
    nodes = tasks.groupby(level=0).agg(["median", "size"])
    scatter = MAD_TO_SIGMA * (tasks - tasks.groupby(level=0).transform("median")).abs().median()
    offsets = nodes["median"] - nodes["median"].median()
    is_clear = offsets.abs() > np.maximum(5 * scatter / np.sqrt(nodes["size"]), _LEAST_NODE_EFFECT)
    return np.exp(offsets[is_clear & (nodes["size"] >= _FEWEST_TASKS)])


def model_stages(scope: Scope, executions: Executions) -> dict[str, Model]:
    """Also adds `expected`, `ratio`, `score` and `slow` to the executions."""
    frame, factors = executions.frame, _node_factors(executions)
    if len(factors):
        nodes = listing(f"{node} ({factor:.2f} times)" for node, factor in factors.items())
        scope.note(f"The fits are for a usual node. They allow for these, whose tasks take another time: {nodes}.")
    durations = frame["duration"].to_numpy()
    speeds = factors.reindex(frame["node"], fill_value=1.0).to_numpy()
    models, expected, spread = _fit_all(executions, list(executions.units), durations / speeds)
    frame["expected"], frame["ratio"] = expected, durations / expected
    # Durations are skewed, and their logarithms far less so.
    frame["score"] = np.log(np.maximum(frame["ratio"], 1e-3)) * expected / spread
    frame["slow"] = (frame["score"] > -special.ndtri(FALSE_ALARMS / 10 / len(frame))) & (frame["ratio"] >= SLOW_RATIO)
    return models
