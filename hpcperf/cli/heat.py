from typing import Any

import click

import hpcperf
from hpcperf.cli.correlate import selects
from hpcperf.cli.output import progress, reports, show


@click.command()
@click.argument("store")
@click.option("--by", metavar="node|rack|phase|job", help="What a row is. By default phase with --run, and else node.")
@click.option("--cooling", is_flag=True, help="Fit the cooling's power to the IT load and the outdoor temperature.")
@click.option("--temperature", metavar="NAME", help="The temperature, where the store has several.")
@click.option("--power", metavar="NAME", help="The load that heats it; with --cooling, the plant's power.")
@selects
@reports
def heat(store: str, form: str, **options: Any) -> None:
    """Give the degrees of each phase or job, and find the nodes that run hot.

    \b
    hpcperf heat site.zarr
    hpcperf heat site.zarr --by phase
    hpcperf heat site.zarr --cooling
    """
    from hpcperf.api.correlate import in_brief

    with progress("Fitting"):
        result = hpcperf.heat(store, **options)
    show(in_brief(result) if form == "table" else result, form)
