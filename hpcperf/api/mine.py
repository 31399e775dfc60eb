"""`hpcperf.mine`: templates, workflow stages, kinds of job, and anomalies."""

import datetime as dt
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from hpcperf.api.functions import StorePath, catalog_of, ingest
from hpcperf.mining.reporting import scope_of
from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.result import Result
from hpcperf.model.times import parse_duration

if TYPE_CHECKING:
    from hpcperf.mining.stages.checkpoints import Marking

__all__ = ["anomalies", "jobs", "stages", "templates"]

_MOST_CLUSTERS = 100


def _shown(result: Result, show: str | None, own_name: str) -> Result:
    """A supporting table in place of the main one, with the notes of the whole analysis."""
    if show is None or show.lower() == own_name:
        return result
    if show.lower() not in result.details:
        raise HpcperfError(f"--show: there is no table {show!r}. {nearest(show, [own_name, *result.details])}")
    return replace(result.details[show.lower()], notes=result.notes)


def _marking(task: str | None, stage: str | None, checkpoint: str | None) -> "Marking":
    from hpcperf.mining.stages.checkpoints import STAGE_NAMES, TASK_NAMES, Marking
    from hpcperf.readers.logs.patterns import Pattern

    pattern = None if checkpoint is None else Pattern.parse(checkpoint, "--checkpoint")
    return Marking((task.lower(),) if task else TASK_NAMES, (stage.lower(),) if stage else STAGE_NAMES, pattern)


def templates(store: StorePath, *, where: str | None = None, template: str | None = None) -> Result:
    """Group the log lines into templates.

    Parameters
    ----------
    where
        A condition on the lines, as after WHERE. It changes the counts, and never a line's template.
    template
        A template's text or `series`. The result is then its lines, with a column for each parameter.

    Returns
    -------
    A row for each template, the commonest first.
    """
    from hpcperf.mining.templates import list_parameters, mine_templates

    scope = scope_of(catalog_of(store), "logs", where)
    return mine_templates(scope) if template is None else list_parameters(scope, template)


def stages(
    store: StorePath,
    *,
    task: str | None = None,
    stage: str | None = None,
    checkpoint: str | None = None,
    marks: str | None = None,
    feature: str | Iterable[str] = (),
    where: str | None = None,
    show: str | None = None,
    save: str | None = None,
) -> Result:
    """Find which stages of a workflow take the time, what they depend on, and which executions were slow.

    Parameters
    ----------
    task, stage
        The column of the logs, or the key in their messages, that names a line's task and its stage.
    checkpoint
        A regular expression for the messages that are checkpoints, whose groups are `task`, `stage` and features.
    marks
        Whether a checkpoint marks the `start` or the `end` of its stage, or there is a line for `both`.
    feature
        The logged numbers, `load` and `node_load` to regress on. By default, all that are no ids or times.
    where
        A condition on the lines, as after WHERE.
    show
        One of the `details` to give in place of the stages.
    save
        Also store the executions as a run of this name, with a rank for each task and a phase for each stage.

    Returns
    -------
    A row for each stage. `details` has `coefficients`, `slow` and `executions`.
    """
    from hpcperf.mining.stages.checkpoints import read_checkpoints
    from hpcperf.mining.stages.executions import executions_of
    from hpcperf.mining.stages.report import as_intervals, report_stages

    if marks not in (None, "start", "end", "both"):
        raise HpcperfError(f"--marks {marks}: a checkpoint marks the start, the end, or both.")
    scope = scope_of(catalog_of(store), "logs", where)
    if save in scope.catalog.runs:
        raise HpcperfError(f"There is a run {save!r} already. Take it out with: hpcperf remove STORE --run {save}")
    features = [name.lower() for name in ([feature] if isinstance(feature, str) else feature)]
    executions = executions_of(scope, read_checkpoints(scope, _marking(task, stage, checkpoint)), marks, features)
    result = _shown(report_stages(scope, executions), show, "stages")
    if save is not None:
        ingest(store, as_intervals(scope, executions), run=save, format="intervals", phase="*")
        result.notes.append(f"Stored as run {save}, with a rank for each task in order of its start.")
    return result


def jobs(
    store: StorePath, *, where: str | None = None, clusters: int | None = None, seed: int = 0, show: str | None = None
) -> Result:
    """Find the kinds of job, whether failures can be foreseen, and what they cost.

    Parameters
    ----------
    where
        A condition on the jobs, as after WHERE.
    clusters
        Their number. By default, the one with the best silhouette.
    seed
        Of the samples and the models.
    show
        One of the `details` to give in place of the clusters.

    Returns
    -------
    A row for each cluster. `details` has `scores`, `predictors`, `failures`, `components`, `k` and `jobs`.
    """
    from hpcperf.mining.jobs.report import mine_jobs

    if clusters is not None and not 2 <= clusters <= _MOST_CLUSTERS:
        raise HpcperfError(f"--clusters {clusters}: give a number from 2 to {_MOST_CLUSTERS}.")
    if not 0 <= seed < 2**32:
        raise HpcperfError(f"--seed {seed}: give a number from 0 to {2**32 - 1}.")
    scope = scope_of(catalog_of(store), "jobs", where)
    return _shown(mine_jobs(scope, clusters, seed, show in ("scores", "predictors")), show, "clusters")


def anomalies(
    store: StorePath,
    *,
    step: str | float | dt.timedelta | None = None,
    task: str | None = None,
    stage: str | None = None,
    checkpoint: str | None = None,
    show: str | None = None,
) -> Result:
    """Find nodes that differ from their peers, jobs that differ from their kind, and bursts of rare log lines.

    Parameters
    ----------
    step
        The time over which lines are counted. By default a minute, or less in a log of under an hour.
    task, stage, checkpoint
        As for `stages`, for the nodes of a workflow.
    show
        `lines`, for the log lines of each anomaly in place of the anomalies.

    Returns
    -------
    A row for each anomaly. `details` has `lines`.
    """
    from hpcperf.mining.anomalies.report import mine_anomalies

    length = None if step is None else parse_duration(step)
    if length == 0:
        raise HpcperfError("--step must be longer than zero.")
    scope = scope_of(catalog_of(store), "logs", None)
    return _shown(mine_anomalies(scope, length, _marking(task, stage, checkpoint)), show, "anomalies")


def in_brief(result: Result) -> Result:
    """A table as it fits on a screen: its main columns, to four digits, with lists as text."""
    omitted = {
        "templates": ["example", "first", "last"],
        "stages": ["std", "intercept", "feature"],
        "jobs": list(result.units)[2:],
        "anomalies": ["features", "end"],
    }.get(result.analysis, [])
    table = result.to_pandas().drop(columns=omitted)
    for name in table.select_dtypes("float").columns if len(table) < 10_000 else ():
        table[name] = [float(f"{value:.4g}") if abs(value) < 1e4 else round(value, 0) for value in table[name]]
    for name in {"parameters", "depends_on", "lines"} & set(table):
        table[name] = [(", " if name == "depends_on" else " | ").join(texts or ()) for texts in table[name]]
    more = [f"--csv and --json also give {', '.join(omitted)}."] if omitted else []
    return replace(result, _frame=table, notes=result.notes + more)
