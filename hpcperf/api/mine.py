"""`hpcperf.mine`: templates, workflow stages, kinds of job, and anomalies."""

from typing import TYPE_CHECKING

from hpcperf.api.arguments import Length, Names, nanoseconds, one_of, texts
from hpcperf.api.functions import ingest
from hpcperf.api.handle import StorePath, catalog_of
from hpcperf.api.showing import shown
from hpcperf.mining.reporting import scope_of
from hpcperf.model.errors import HpcperfError
from hpcperf.model.result import Result

if TYPE_CHECKING:
    from hpcperf.mining.stages.checkpoints import Marking

_MOST_CLUSTERS = 100


def _marking(task: str | None, stage: str | None, checkpoint: str | None) -> "Marking":
    from hpcperf.mining.stages.checkpoints import STAGE_NAMES, TASK_NAMES, Marking
    from hpcperf.readers.logs.patterns import Pattern

    pattern = None if checkpoint is None else Pattern.parse(checkpoint, "--checkpoint")
    return Marking((task.lower(),) if task else TASK_NAMES, (stage.lower(),) if stage else STAGE_NAMES, pattern)


def templates(store: StorePath, *, where: str | None = None, template: str | None = None) -> Result:
    """Group the log lines into templates.

    Parameters
    ----------
    store
        The store's directory, or a handle on it.
    where
        A condition on the lines, as after WHERE. It changes the counts, and never a line's template.
    template
        A template's text or `series`. The result is then its lines, with a column for each parameter.

    Returns
    -------
    Result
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
    feature: Names = (),
    where: str | None = None,
    show: str = "stages",
    save: str | None = None,
) -> Result:
    """Find which stages of a workflow take the time, what they depend on, and which executions were slow.

    Parameters
    ----------
    store
        The store's directory, or a handle on it.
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
    Result
        A row for each stage. `details` has `coefficients`, `slow` and `executions`.
    """
    from hpcperf.mining.stages.checkpoints import read_checkpoints
    from hpcperf.mining.stages.executions import executions_of
    from hpcperf.mining.stages.report import as_intervals, report_stages

    marks = marks and one_of(marks, ("start", "end", "both"), "--marks")
    scope = scope_of(catalog_of(store), "logs", where)
    if save in scope.catalog.runs:
        raise HpcperfError(f"There is a run {save!r} already. Take it out with: hpcperf remove STORE --run {save}")
    features = [name.lower() for name in texts(feature)]
    executions = executions_of(scope, read_checkpoints(scope, _marking(task, stage, checkpoint)), marks, features)
    result = shown(report_stages(scope, executions), show, "stages")
    if save is not None:
        ingest(store, as_intervals(scope, executions), run=save, format="intervals", phase="*")
        result.notes.append(f"Stored as run {save}, with a rank for each task in order of its start.")
    return result


def jobs(
    store: StorePath, *, where: str | None = None, clusters: int | None = None, seed: int = 0, show: str = "clusters"
) -> Result:
    """Find the kinds of job, whether failures can be foreseen, and what they cost.

    Parameters
    ----------
    store
        The store's directory, or a handle on it.
    where
        A condition on the jobs, as after WHERE.
    clusters
        How many kinds to find. By default, the one with the best silhouette.
    seed
        The seed of the random samples and models.
    show
        One of the `details` to give in place of the clusters.

    Returns
    -------
    Result
        A row for each cluster. `details` has `scores`, `predictors`, `failures`, `components`, `k` and `jobs`.
    """
    from hpcperf.mining.jobs.report import mine_jobs

    if clusters is not None and not 2 <= clusters <= _MOST_CLUSTERS:
        raise HpcperfError(f"--clusters {clusters}: give a number from 2 to {_MOST_CLUSTERS}.")
    if not 0 <= seed < 2**32:
        raise HpcperfError(f"--seed {seed}: give a number from 0 to {2**32 - 1}.")
    scope = scope_of(catalog_of(store), "jobs", where)
    return shown(mine_jobs(scope, clusters, seed, show in ("scores", "predictors")), show, "clusters")


def anomalies(
    store: StorePath,
    *,
    step: Length | None = None,
    task: str | None = None,
    stage: str | None = None,
    checkpoint: str | None = None,
    show: str = "anomalies",
) -> Result:
    """Find nodes that differ from their peers, jobs that differ from their kind, and bursts of rare log lines.

    Parameters
    ----------
    store
        The store's directory, or a handle on it.
    step
        The time over which lines are counted. By default a minute, or less in a log of under an hour.
    task, stage, checkpoint
        As for `stages`, for the nodes of a workflow.
    show
        `lines`, for the log lines of each anomaly in place of the anomalies.

    Returns
    -------
    Result
        A row for each anomaly. `details` has `lines`.
    """
    from hpcperf.mining.anomalies.report import mine_anomalies

    length = None if step is None else nanoseconds(step, "--step")
    if length == 0:
        raise HpcperfError("--step must be longer than zero.")
    scope = scope_of(catalog_of(store), "logs", None)
    return shown(mine_anomalies(scope, length, _marking(task, stage, checkpoint)), show, "anomalies")
