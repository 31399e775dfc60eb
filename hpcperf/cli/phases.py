from typing import Any

import click

import hpcperf
from hpcperf.cli.output import progress, reports, show


@click.command()
@click.argument("store")
@click.option("--run", metavar="NAME", help="Look in this run's nodes and time.")
@click.option("--job", metavar="ID", help="Look in this job's nodes and time.")
@click.option("--node", multiple=True, metavar="NAME", help="Look only at these nodes: a name, glob or host list.")
@click.option("--metric", multiple=True, metavar="NAME", help="A metric to search, in place of power and counters.")
@click.option("--meter", metavar="NAME", help="The meter to use where several measure the same node.")
@click.option("--step", metavar="TIME", help="Average the readings over this long first, as in 10s.")
@click.option("--min-change", default=2.0, metavar="PERCENT", help="The smallest change that matters; 2 by default.")
@click.option("--kinds", default=12, metavar="N", help="The most kinds of phase; 12 by default.")
@click.option("--show", default="kinds", metavar="kinds|segments|loops|cycles", help="Which table to print.")
@click.option("--apply", is_flag=True, help="Store the phases, so that questions can use them.")
@reports
def phases(store: str, form: str, **options: Any) -> None:
    """Find the phases of a program that marks none, in its power and counters.

    \b
    hpcperf phases site.zarr --job 1012
    hpcperf phases site.zarr --job 1012 --metric power --metric mem_bw --apply
    """
    with progress("Finding phases"):
        result = hpcperf.phases(store, **options)
    show(result, form)
