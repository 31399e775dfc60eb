from typing import Any

import click

import hpcperf
from hpcperf.cli.options import SERIES, choice
from hpcperf.cli.output import progress, reports, show


@click.command()
@click.argument("store")
@click.argument("target")
@click.argument("drivers", nargs=-1, metavar="[DRIVER]...")
@click.option("--by", type=choice("node", "period"), help="Analyse each node or period by itself.")
@click.option(
    "--period", metavar="DURATION", help="The length of a period, such as 1d. By default, long gaps part them."
)
@SERIES
@reports
def correlate(store: str, target: str, drivers: tuple[str, ...], form: str, **options: Any) -> None:
    """Find what drives a series, such as a temperature or a power.

    TARGET is a metric. A DRIVER is a metric, `phase` for the share of each phase, or `messages`, `bytes` or a run's
    counter for its rate. With none named, all are tried.

    \b
    hpcperf correlate site.zarr cpu_temp
    hpcperf correlate site.zarr power phase cache_misses --run lulesh
    """
    with progress("Correlating"):
        result = hpcperf.correlate(store, target, *drivers, **options)
    show(result, form)
