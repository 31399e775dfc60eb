from typing import Any

import click

import hpcperf
from hpcperf.cli.options import METER, NODE, shows
from hpcperf.cli.output import progress, reports, show


@click.command()
@click.argument("store")
@click.option("--run", metavar="NAME", help="Look in this run's nodes and time.")
@click.option("--job", metavar="ID", help="Look in this job's nodes and time.")
@NODE
@click.option("--metric", multiple=True, metavar="NAME", help="A metric to search, in place of power and counters.")
@METER
@click.option("--step", metavar="DURATION", help="Average the readings over this long first, such as 10s.")
@click.option(
    "--min-change",
    default="2%",
    show_default=True,
    metavar="SHARE",
    help="The smallest change that matters, as a share of the metric's mean.",
)
@click.option("--kinds", default=12, show_default=True, metavar="N", help="The most kinds of phase.")
@shows("kinds", "segments", "loops", "cycles")
@click.option("--apply", is_flag=True, help="Store the phases, so that questions can use them.")
@reports
def phases(store: str, form: str, **options: Any) -> None:
    """Find the phases of a program that marks none.

    They are told from abrupt changes in its nodes' power and counters.

    \b
    hpcperf phases site.zarr --job 1012
    hpcperf phases site.zarr --job 1012 --metric power --metric mem_bw --apply
    """
    with progress("Finding phases"):
        result = hpcperf.phases(store, **options)
    show(result, form)
