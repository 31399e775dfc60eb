import click

import hpcperf
from hpcperf.cli.cluster import on_cluster
from hpcperf.cli.output import progress
from hpcperf.cli.tables import printable


@click.command()
@click.argument("store")
@click.option("-o", "--output", required=True, metavar="FILE.html", help="The file to write.")
@click.option("--run", multiple=True, metavar="NAME", help="A run to show. By default, the first eight.")
@click.option("--ask", multiple=True, metavar="QUESTION", help="A question whose answer leads the report.")
@on_cluster
def report(store: str, output: str, run: tuple[str, ...], ask: tuple[str, ...]) -> None:
    """Write a store's runs and machine as one HTML file.

    The file needs no server and no network, so it can be sent to a colleague.
    """
    with progress("Drawing"):
        path = hpcperf.report(store, output, run=run, ask=ask)
    click.echo(f"Wrote {printable(str(path))} ({path.stat().st_size / 1e6:.1f} MB)")
