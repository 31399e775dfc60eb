"""Printing a result as a table, CSV or JSON, and showing progress."""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from hpcperf.cli.cluster import on_cluster

if TYPE_CHECKING:
    from hpcperf.model.result import Result

_MOST_ROWS, _NARROWEST_TEXT = 1000, 16


def printable(text: str) -> str:
    """Names come from files, and must not reach the terminal as control codes."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: repr(match[0])[1:-1], text)


def reports(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that computes a result: the flags of `prints`, and those of `on_cluster`."""
    return prints(on_cluster(command))


def prints(command: Callable[..., None]) -> Callable[..., None]:
    """Add --csv and --json to a command, which receives `form`: csv, json or table."""

    @click.option("--csv", "as_csv", is_flag=True, help="Print CSV; notes go to standard error.")
    @click.option("--json", "as_json", is_flag=True, help="Print JSON with the rows, units and notes.")
    @functools.wraps(command)
    def with_form(as_csv: bool, as_json: bool, **options: Any) -> None:
        if as_csv and as_json:
            raise click.UsageError("Give --csv or --json, not both.")
        command(form="csv" if as_csv else "json" if as_json else "table", **options)

    return with_form


def show(result: "Result", form: str) -> None:
    if form == "json":
        click.echo(result.to_json())
        return
    if form == "csv":
        click.echo(result.to_csv(), nl=False)
    else:
        print_table(result.rows(), result.units)
    for note in result.notes:
        click.echo(click.style(f"- {printable(note)}", dim=True), err=form == "csv")


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e7 <= abs(value) < 1e15 else f"{value:,.7g}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else printable(str(value))


def print_table(rows: list[dict[str, Any]], units: dict[str, str], missing: str = "-") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    if not rows:
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in rows[0]:
        is_number = all(isinstance(row[name], int | float | None) for row in rows[:_MOST_ROWS])
        title = f"{name} [{units[name]}]" if units.get(name, "count") not in ("", "count") else name
        table.add_column(
            Text(printable(title)), justify="right" if is_number else "left", overflow="fold", no_wrap=is_number
        )
    for row in rows[:_MOST_ROWS]:
        cells = (str(v) if isinstance(v, int) and name not in units else _cell(v) for name, v in row.items())
        table.add_row(*(Text(cell or missing) for cell in cells))
    console = Console(width=None if sys.stdout.isatty() else 200)
    # Rich would crop a table that cannot fold enough, and a number that has lost digits is a wrong number.
    widths = (max(cell.cell_len for cell in (column.header, *column.cells)) for column in table.columns)  # type: ignore[union-attr]
    needed = (
        width if column.no_wrap else min(width, _NARROWEST_TEXT)
        for width, column in zip(widths, table.columns, strict=True)
    )
    console.width = max(console.width, sum(needed) + 3 * len(table.columns))
    console.print(table)
    if len(rows) > _MOST_ROWS:
        click.echo(f"... and {len(rows) - _MOST_ROWS:,} more rows; --csv and --json print them all.")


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
