from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click

import hpcperf
from hpcperf.cli.output import progress, reports, show

_where = click.option("--where", metavar="CONDITION", help="Look only at the rows that meet this, as after WHERE.")


def _shows(*tables: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    choice = click.Choice(tables, case_sensitive=False)
    return click.option("--show", type=choice, help=f"The table to print.  [default: {tables[0]}]")


def _checkpoints(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option("--task", metavar="NAME", help="The column or key that names a line's task.  [default: task]"),
        click.option("--stage", metavar="NAME", help="The column or key that names its stage.  [default: stage]"),
        click.option(
            "--checkpoint", metavar="REGEX", help="The messages that are checkpoints, with groups for task and stage."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _run(name: str, store: str, form: str, options: dict[str, Any]) -> None:
    with progress("Mining"):
        result = getattr(hpcperf.mine, name)(store, **options)
    if form != "table":
        show(result, form)
        return
    brief = hpcperf.mine.in_brief(result)
    # On a screen, the scores and the costs of failures belong to the answer.
    beside = [result.details[table] for table in ("scores", "failures") if table in result.details]
    for table in (brief, *map(hpcperf.mine.in_brief, beside)):
        show(replace(table, notes=[]), form)
        click.echo()
    show(replace(brief, _frame=brief.to_pandas()[:0]), form)


@click.group()
def mine() -> None:
    """Mine text logs and job records: templates, workflow stages, kinds of job, and anomalies."""


@mine.command()
@click.argument("store")
@_where
@click.option("--template", metavar="SERIES", help="List this template's lines, with a column for each parameter.")
@reports
def templates(store: str, form: str, **options: Any) -> None:
    """Group the log lines into templates, with their counts and parameters."""
    _run("templates", store, form, options)


@mine.command()
@click.argument("store")
@_checkpoints
@click.option(
    "--marks", type=click.Choice(["start", "end", "both"]), help="What a checkpoint marks, if its words do not say."
)
@click.option("--feature", metavar="NAME", multiple=True, help="A logged number, load or node_load to regress on.")
@_where
@_shows("stages", "coefficients", "slow", "executions")
@click.option("--save", metavar="RUN", help="Also store the tasks as a run whose phases are the stages.")
@reports
def stages(store: str, form: str, **options: Any) -> None:
    """Find which stages of a workflow take the time, what they depend on, and which executions were slow.

    It reads checkpoint lines such as "task=7 stage=read size=120", or a log's columns task and stage.
    """
    _run("stages", store, form, options)


@mine.command()
@click.argument("store")
@_where
@click.option("--clusters", type=int, metavar="K", help="Their number.  [default: the one with the best silhouette]")
@click.option("--seed", type=int, default=0, show_default=True, help="Of the samples and the models.")
@_shows("clusters", "scores", "predictors", "failures", "components", "k", "jobs")
@reports
def jobs(store: str, form: str, **options: Any) -> None:
    """Find the kinds of job, whether failures can be foreseen, and what they cost."""
    _run("jobs", store, form, options)


@mine.command()
@click.argument("store")
@click.option("--step", metavar="LENGTH", help="The time over which log lines are counted.  [default: 1min]")
@_checkpoints
@_shows("anomalies", "lines")
@reports
def anomalies(store: str, form: str, **options: Any) -> None:
    """Find nodes that differ from their peers, jobs that differ from their kind, and bursts of rare log lines."""
    _run("anomalies", store, form, options)
