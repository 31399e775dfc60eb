from itertools import groupby

import click

import hpcperf
from hpcperf.cli.output import MOST_ROWS, prints, show
from hpcperf.cli.tables import print_table
from hpcperf.model.brief import Table


@click.command()
@click.argument("store")
@prints
def info(store: str, form: str) -> None:
    """List what a store holds.

    That is its runs, nodes, metrics, logs and sources, and what was dropped, repaired or assumed in importing them.
    """
    result = hpcperf.open(store).info()
    if form != "table" or not len(result):
        show(result, form)
        return
    for item, grouped in groupby(result.rows(), lambda row: row.pop("item")):
        rows = list(grouped)
        used = [name for name in rows[0] if any(row[name] not in (None, "") for row in rows)]
        shown = [{item if name == "name" else name: row[name] for name in used} for row in rows[:MOST_ROWS]]
        print_table(Table(shown, {"count": ""}), "")
        if len(rows) > MOST_ROWS:
            click.echo(f"... and {len(rows) - MOST_ROWS:,} more rows; --csv and --json print them all.")
        click.echo()
