from collections.abc import Callable
from typing import Any

import click

import hpcperf
from hpcperf.cli.output import progress, reports, show


def selects(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say where, when and how finely to look."""
    options = [
        click.option("--run", metavar="NAME", help="Look only during this run, on its nodes."),
        click.option("--node", multiple=True, metavar="HOSTS", help="Look only at these: a name, host list or glob."),
        click.option("--since", metavar="TIME", help="Leave out what is earlier."),
        click.option("--until", metavar="TIME", help="Leave out this time and what is later."),
        click.option("--step", metavar="LENGTH", help="The step of the common grid. By default the target's."),
        click.option("--meter", metavar="NAME", help="The meter of power, where several measure the same node."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@click.argument("store")
@click.argument("target")
@click.argument("drivers", nargs=-1, metavar="[DRIVER]...")
@click.option("--by", metavar="node|period", help="Analyse each node or period by itself.")
@click.option("--period", metavar="LENGTH", help="The length of a period, such as 1d. By default long gaps part them.")
@selects
@reports
def correlate(store: str, target: str, drivers: tuple[str, ...], form: str, **options: Any) -> None:
    """Find what drives a series, such as a temperature or a power.

    A driver is a metric, `phase` for the share of each phase, or `messages`, `bytes` or a run's counter for its rate.
    With none named, all are tried.

    \b
    hpcperf correlate site.zarr cpu_temp
    hpcperf correlate site.zarr power phase cache_misses --run lulesh
    """
    from hpcperf.api.correlate import in_brief

    with progress("Correlating"):
        result = hpcperf.correlate(store, target, *drivers, **options)
    show(in_brief(result) if form == "table" else result, form)
