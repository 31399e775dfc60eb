from typing import Any

import click

import hpcperf
from hpcperf.cli.output import progress, reports, show


@click.command()
@click.argument("store")
@click.argument("paths", metavar="PATH...", nargs=-1)
@click.option("--run", metavar="NAME", help="The run that the traces are of; an existing name adds to that run.")
@click.option(
    "--format",
    metavar="NAME",
    help="The format, if the content does not tell it. Tables: series, intervals, samples. Text logs: log.",
)
@click.option("--tz", metavar="ZONE", help="The zone of stamps that name none. By default, UTC.")
@click.option("--start", metavar="TIME", help="When a source with no wall clock, or a log with no year, began.")
@click.option("--node", metavar="NAME", help="The node of sources that name none.")
@click.option(
    "--phase", metavar="PATTERN", multiple=True, help="Regions that are phases, as a glob or regular expression."
)
@click.option("--header", metavar="A,B,...", help="The column names of a table that has none.")
@click.option(
    "--column",
    metavar="SOURCE=MEANING",
    multiple=True,
    help="What a column or metric is: time[UNIT], node, rank, label, skip, or NAME[UNIT]:KIND@LABEL:VALUE.",
)
@click.option(
    "--pattern",
    metavar="REGEX",
    help="The layout of a text log's lines, with the groups time, node and message. Other groups become columns.",
)
@click.option("--site", metavar="FILE", help="The site file: racks, what sensors cover, prices. Needs no PATH.")
@click.option("--set", metavar="KEY=VALUE", multiple=True, help="Metadata of the run.")
@click.option("--replace", is_flag=True, help="Supersede what was imported from the same files.")
@reports
def ingest(store: str, paths: tuple[str, ...], form: str, **options: Any) -> None:
    """Import traces, profiles, readings, jobs and logs into a store.

    STORE is a directory, which is made if need be. A PATH is a file, a directory or a glob, plain or compressed, and
    its format is told from its content.

    \b
    hpcperf ingest site.zarr scorep-run/traces.otf2 power.csv --run lulesh
    hpcperf ingest site.zarr sacct.txt --tz Europe/Berlin
    hpcperf ingest site.zarr meter.csv --column 'P1=power[kW]' --node cn01
    """
    with progress("Importing"):
        imported = hpcperf.ingest(store, *paths, **options).imported
    assert imported is not None
    show(imported, form)
