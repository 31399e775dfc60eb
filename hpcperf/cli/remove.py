import click

import hpcperf
from hpcperf.cli.output import prints, show


@click.command()
@click.argument("store")
@click.option("--run", metavar="NAME", help="Remove everything that was imported under this run.")
@click.option("--source", metavar="PATH", help="Remove what came from this file, directory or glob.")
@prints
def remove(store: str, run: str | None, source: str | None, form: str) -> None:
    """Undo an import.

    To give up a segment that `hpcperf check` finds lost, name it as --source STORE/segments/NAME.
    """
    show(hpcperf.remove(store, run=run, source=source), form)
