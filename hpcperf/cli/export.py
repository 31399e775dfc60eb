from typing import Any

import click

import hpcperf
from hpcperf.cli.options import ATTRIBUTION, METER
from hpcperf.cli.output import progress, reports, show


@click.command()
@click.argument("store")
@click.argument("selection", nargs=-1)
@click.option("-o", "--output", required=True, metavar="FILE", help="The file to write. Its ending tells the format.")
@click.option(
    "--format",
    metavar="NAME",
    help="Where the ending does not tell: parquet, csv, netcdf, trace-event, otf2 or folded.",
)
@click.option("--run", metavar="NAME", help="The run, if the store has several.")
@click.option("--where", metavar="CONDITION", help="For a table or folded stacks: a condition, as after WHERE.")
@click.option("--weight", metavar="MEASURE", help="For folded stacks: time (the default), energy, or another amount.")
@click.option("--metric", multiple=True, metavar="NAME", help="For a trace: a series besides power and temperature.")
@ATTRIBUTION
@METER
@reports
def export(store: str, selection: tuple[str, ...], output: str, form: str, **options: Any) -> None:
    """Write a selection or a run in another tool's format.

    For a table, SELECTION is a question, or a shape whose raw rows are wanted: states, samples, messages, profiles,
    series, jobs, steps or logs.

    \b
    hpcperf export site.zarr "SELECT sum(energy) GROUP BY phase, rank" -o energy.nc
    hpcperf export site.zarr states --where "rank < 4" -o states.parquet
    hpcperf export site.zarr --run lulesh -o lulesh.json                    # for Perfetto
    hpcperf export site.zarr --run lulesh -o lulesh/traces.otf2             # for Vampir
    hpcperf export site.zarr --run lulesh --weight energy -o joules.folded  # for flame graphs
    """
    with progress("Exporting"):
        result = hpcperf.export(store, output, " ".join(selection) or None, **options)
    show(result, form)
