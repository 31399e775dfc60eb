import sys

import click

import hpcperf
from hpcperf.cli.output import progress, reports, show


@click.command()
@click.argument("store")
@reports
def check(store: str, form: str) -> None:
    """Find missing and damaged files in a store.

    Every chunk is read. The exit status is 2 if any is missing or damaged.
    """
    with progress("Checking"):
        faults = hpcperf.check(store)
    show(faults, form)
    sys.exit(2 if len(faults) else 0)
