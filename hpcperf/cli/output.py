"""Printing a result as a table, CSV or JSON, and showing progress."""

import functools
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from hpcperf.cli.cluster import on_cluster
from hpcperf.cli.options import Command
from hpcperf.model.brief import Table, in_brief

if TYPE_CHECKING:
    from hpcperf.model.result import Result

_MOST_ROWS, _NARROWEST_TEXT, _WIDEST_PARAGRAPH = 1000, 16, 120


def printable(text: str) -> str:
    """Names come from files, and must not reach the terminal as control codes."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: repr(match[0])[1:-1], text)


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
    tables, findings, notes = in_brief(result, _MOST_ROWS, "--csv and --json")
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


def print_table(shown: Table, missing: str = "-") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid
    from rich.text import Text

    table, names = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False), list(shown.rows[0])
    for name in names:
        is_number, title = shown.holds_numbers(name), Text(printable(shown.heading(name)))
        table.add_column(title, justify="right" if is_number else "left", overflow="fold", no_wrap=is_number)
    for cells in zip(*(shown.texts(name, missing) for name in names), strict=True):
        table.add_row(*(Text(printable(cell)) for cell in cells))
    console = Console(width=None if sys.stdout.isatty() else 200)
    # Rich would crop a table that cannot fold enough, and a number that has lost digits is a wrong number.
    widths = (max(cell.cell_len for cell in (column.header, *column.cells)) for column in table.columns)  # type: ignore[union-attr]
    needed = (
        width if column.no_wrap else min(width, _NARROWEST_TEXT)
        for width, column in zip(widths, table.columns, strict=True)
    )
    console.width = max(console.width, sum(needed) + 3 * len(table.columns))
    console.print(table)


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
