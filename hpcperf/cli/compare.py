from typing import Any

import click

import hpcperf
from hpcperf.cli.options import ATTRIBUTION, METER, choice
from hpcperf.cli.output import progress, reports, show


@click.command()
@click.argument("store")
@click.argument("runs", nargs=-1, required=True, metavar="RUN RUN...")
@click.option(
    "--by", multiple=True, metavar="KEY,...", help="Such as phase, region or path. By default phase, or else region."
)
@click.option("--measure", multiple=True, metavar="NAME", help="What to compare, in place of duration and energy.")
@click.option(
    "--basis",
    type=choice("auto", "total", "rank"),
    default="auto",
    show_default=True,
    help="Totals over ranks, or the mean per rank. auto takes the mean only for time, where rank counts differ.",
)
@click.option("--inclusive", is_flag=True, help="Count what is nested in a context too.")
@ATTRIBUTION
@METER
@reports
def compare(store: str, runs: tuple[str, ...], form: str, **options: Any) -> None:
    """Compare runs by context, each against the first.

    A RUN is a name, or stands for repeats: a glob, or KEY=VALUE of their metadata.

    \b
    hpcperf compare site.zarr before after --by region
    hpcperf compare site.zarr 'gcc-*' 'clang-*' --measure duration --measure cache_misses
    hpcperf compare site.zarr 'frequency=*'
    """
    with progress("Comparing"):
        result = hpcperf.compare(store, *runs, **options)
    show(result, form)
