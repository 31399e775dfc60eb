from itertools import groupby

import click

import hpcperf
from hpcperf.cli.output import print_table, prints, show


@click.command()
@click.argument("store")
@prints
def info(store: str, form: str) -> None:
    """List a store's runs, nodes, metrics, sources and data-quality counts."""
    result = hpcperf.open(store).info()
    if form != "table" or not len(result):
        show(result, form)
        return
    for item, grouped in groupby(result.rows(), lambda row: row.pop("item")):
        rows = list(grouped)
        used = [name for name in rows[0] if any(row[name] not in (None, "") for row in rows)]
        print_table([{item if name == "name" else name: row[name] for name in used} for row in rows], {"count": ""}, "")
        click.echo()
