from typing import Any

import click

import hpcperf
from hpcperf.cli.options import SEED, InOrder, choice, shows, together
from hpcperf.cli.output import progress, reports, show

_WHERE = click.option("--where", metavar="CONDITION", help="Look only at the rows that meet this, as after WHERE.")
_CHECKPOINTS = together(
    click.option("--task", metavar="NAME", help="The column or key that names a line's task. By default, task."),
    click.option("--stage", metavar="NAME", help="The column or key that names its stage. By default, stage."),
    click.option(
        "--checkpoint", metavar="REGEX", help="The messages that are checkpoints, with groups for task and stage."
    ),
)


def _run(name: str, store: str, form: str, options: dict[str, Any]) -> None:
    with progress("Mining"):
        result = getattr(hpcperf.mine, name)(store, **options)
    show(result, form)


@click.group(cls=InOrder)
def mine() -> None:
    """Find patterns and anomalies in text logs and job records."""


@mine.command()
@click.argument("store")
@_WHERE
@click.option(
    "--template",
    metavar="TEMPLATE",
    help="List the lines of a template, by its text or its series, with their parameters.",
)
@reports
def templates(store: str, form: str, **options: Any) -> None:
    """Group log lines into templates, with counts and parameters."""
    _run("templates", store, form, options)


@mine.command()
@click.argument("store")
@_CHECKPOINTS
@click.option("--marks", type=choice("start", "end", "both"), help="What a checkpoint marks, if its words do not say.")
@click.option("--feature", metavar="NAME", multiple=True, help="A logged number, load or node_load to regress on.")
@_WHERE
@shows("stages", "coefficients", "slow", "executions")
@click.option("--save", metavar="RUN", help="Also store the tasks as a run whose phases are the stages.")
@reports
def stages(store: str, form: str, **options: Any) -> None:
    """Find which stages of a workflow take the time, and why.

    It reads checkpoint lines such as "task=7 stage=read size=120", or a log's columns task and stage.
    """
    _run("stages", store, form, options)


@mine.command()
@click.argument("store")
@_WHERE
@click.option("--clusters", type=int, metavar="K", help="How many kinds to find. By default, the best by silhouette.")
@SEED
@shows("clusters", "scores", "predictors", "failures", "components", "k", "jobs")
@reports
def jobs(store: str, form: str, **options: Any) -> None:
    """Find the kinds of job, which fail, and what failures cost."""
    _run("jobs", store, form, options)


@mine.command()
@click.argument("store")
@click.option("--step", metavar="DURATION", help="The time over which log lines are counted. By default, 1min.")
@_CHECKPOINTS
@shows("anomalies", "lines")
@reports
def anomalies(store: str, form: str, **options: Any) -> None:
    """Find odd nodes, odd jobs, and bursts of rare log lines.

    A node is set against its peers, and a job against those of its kind.
    """
    _run("anomalies", store, form, options)
