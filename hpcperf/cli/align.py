from typing import Any

import click

import hpcperf
from hpcperf.cli.output import progress, reports, show


@click.command()
@click.argument("store")
@click.option("--run", metavar="NAME", help="The run to align. By default, each one.")
@click.option("--apply", is_flag=True, help="Store the accepted corrections, for every later answer.")
@click.option("--undo", is_flag=True, help="Take the stored corrections out of force.")
@click.option("--search", metavar="DURATION", help="The largest offset of a sensor to try. By default, 15min.")
@reports
def align(store: str, form: str, **options: Any) -> None:
    """Find and correct the offsets of ranks' and sensors' clocks.

    An offset is how far a clock reads ahead of that of the run's lowest rank. Only --apply and --undo change the store.
    """
    with progress("Aligning"):
        result = hpcperf.align(store, **options)
    show(result, form)
