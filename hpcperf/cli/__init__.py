"""The `hpcperf` command. Nothing heavy is imported until a command runs, so that help is quick."""

import io
import sys
from typing import Any

import click

from hpcperf.cli.align import align
from hpcperf.cli.ask import ask
from hpcperf.cli.check import check
from hpcperf.cli.compare import compare
from hpcperf.cli.correlate import correlate
from hpcperf.cli.demo import demo
from hpcperf.cli.diagnose import diagnose
from hpcperf.cli.export import export
from hpcperf.cli.heat import heat
from hpcperf.cli.info import info
from hpcperf.cli.ingest import ingest
from hpcperf.cli.mine import mine
from hpcperf.cli.options import InOrder
from hpcperf.cli.phases import phases
from hpcperf.cli.power import power
from hpcperf.cli.record import record
from hpcperf.cli.remove import remove
from hpcperf.cli.report import report
from hpcperf.cli.serve import serve
from hpcperf.cli.tables import printable
from hpcperf.cli.tune import tune
from hpcperf.model.errors import HpcperfError


class _Commands(InOrder):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (HpcperfError, OSError) as problem:
            lines = str(problem).split("\n")
            click.echo("hpcperf: " + "\n".join(map(printable, lines)), err=True)
            sys.exit(2)


@click.group(
    cls=_Commands,
    commands=[
        *(demo, ingest, record, info, check, remove, export),
        *(ask, serve, report),
        *(diagnose, compare, align, correlate, heat, phases, mine, tune, power),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="hpcperf")
def main() -> None:
    """Where the time, the cache misses, the joules and the degrees went.

    Import traces and sensor logs into a store, then ask it questions. To see it work, run `hpcperf demo`.

    \b
    hpcperf ingest site.zarr traces.otf2 power.csv
    hpcperf ask site.zarr "which phase used the most energy"
    hpcperf serve site.zarr
    """
