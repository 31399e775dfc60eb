"""Printing a result as a table, CSV or JSON, and showing progress."""

import functools
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from hpcperf.cli.cluster import on_cluster
from hpcperf.cli.options import Command
from hpcperf.cli.tables import print_table, printable
from hpcperf.model.brief import in_brief

if TYPE_CHECKING:
    from hpcperf.model.result import Result

MOST_ROWS, _WIDEST_PARAGRAPH = 1000, 120


def reports(command: Command) -> Command:
    """For a command that computes a result: the flags of `prints`, and those of `on_cluster`."""
    return prints(on_cluster(command))


def prints(command: Command) -> Command:
    """Add --csv and --json to a command, which receives `form`: csv, json or table."""

    @click.option("--csv", "as_csv", is_flag=True, help="Print CSV; notes go to standard error.")
    @click.option("--json", "as_json", is_flag=True, help="Print JSON with the rows, units and notes.")
    @functools.wraps(command)
    def with_form(as_csv: bool, as_json: bool, **options: Any) -> None:
        if as_csv and as_json:
            raise click.UsageError("Give --csv or --json, not both.")
        command(form="csv" if as_csv else "json" if as_json else "table", **options)

    return with_form


def show(result: "Result", form: str = "table") -> None:
    if form == "json":
        click.echo(result.to_json())
    elif form == "csv":
        click.echo(result.to_csv(), nl=False)
        print_notes(result.notes, apart=True)
    else:
        _print_brief(result)


def _print_brief(result: "Result") -> None:
    tables, findings, notes = in_brief(result, MOST_ROWS, "--csv and --json")
    for table in tables:
        print_table(table)
        click.echo()
    for number, sentences in enumerate(findings, 1):
        for index, (lead, text) in enumerate(sentences):
            # A query is left on one line, to be copied.
            _print_paragraph("   " if index else f"{number}. ", lead + text, wraps=not lead.startswith("Evidence"))
        click.echo()
    if not tables and result.analysis:
        click.echo("No findings.\n" if result.analysis == "diagnose" else "Nothing was found.\n")
    print_notes(notes)


def _print_paragraph(lead: str, text: str, wraps: bool) -> None:
    width = min(shutil.get_terminal_size().columns, _WIDEST_PARAGRAPH) if wraps and sys.stdout.isatty() else sys.maxsize
    click.echo(textwrap.fill(printable(text), width, initial_indent=lead, subsequent_indent="   "))


def print_notes(notes: Iterable[str], *, apart: bool = False) -> None:
    for note in notes:
        click.secho(f"- {printable(note)}", dim=True, err=apart)


@contextmanager
def progress(description: str) -> Iterator[None]:
    """A bar over Dask's tasks, on a terminal only."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn

    from hpcperf.parallel import watching

    with Progress(
        SpinnerColumn(), *Progress.get_default_columns(), console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task(description, total=None)

        def update(done: int, total: int) -> None:
            if done:
                bar.update(task, completed=done)
            else:
                bar.reset(task, total=total)

        with watching(update):
            yield
