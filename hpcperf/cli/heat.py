from typing import Any

import click

import hpcperf
from hpcperf.cli.options import SERIES, choice
from hpcperf.cli.output import progress, reports, show


@click.command()
@click.argument("store")
@click.option(
    "--by",
    type=choice("node", "rack", "phase", "job"),
    help="What a row is. By default phase with --run, and else node.",
)
@click.option("--cooling", is_flag=True, help="Fit the cooling's power to the IT load and the outdoor temperature.")
@click.option("--temperature", metavar="NAME", help="The temperature, where the store has several.")
@click.option("--power", metavar="NAME", help="The load that heats it; with --cooling, the plant's power.")
@SERIES
@reports
def heat(store: str, form: str, **options: Any) -> None:
    """Find hot nodes, and the degrees that each phase or job adds.

    \b
    hpcperf heat site.zarr
    hpcperf heat site.zarr --by phase
    hpcperf heat site.zarr --cooling
    """
    with progress("Fitting"):
        result = hpcperf.heat(store, **options)
    show(result, form)
