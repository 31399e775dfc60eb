import os
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import hpcperf
from hpcperf.cli.options import SYSFS, choice
from hpcperf.cli.output import prints, show
from hpcperf.cli.tables import printable

_ON_OFF = choice("on", "off")


def _print_include(context: click.Context, parameter: click.Parameter, is_given: bool) -> None:
    if is_given:
        click.echo(Path(hpcperf.__file__).parent / "runtime")
        context.exit()


@click.command()
@click.argument("store")
@click.argument("command", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
@click.option("--run", metavar="NAME", help="The run's name. By default, the program's.")
@SYSFS
@click.option("--interval", metavar="DURATION", default="100ms", show_default=True, help="The time between readings.")
@click.option("--regions", type=_ON_OFF, default="on", show_default=True, help="Whether regions start switched on.")
@click.option("--power-socket", metavar="PATH", help="The power daemon's socket. By default, $HPCPERF_POWER_SOCKET.")
@click.option("--set", metavar="KEY=VALUE", multiple=True, help="Metadata of the run.")
@click.option("--switch", type=_ON_OFF, help="With no command: switch the regions of a run that is being recorded.")
@click.option("--phase", metavar="NAME", help="Switch only the regions inside this phase.")
@click.option(
    "--include-dir",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_include,
    help="Print the folder of hpcperf.h and hpcperf.f90, and exit.",
)
@prints
def record(
    store: str, command: tuple[str, ...], regions: str, switch: str | None, phase: str | None, form: str, **options: Any
) -> None:
    """Run a command, and record it with no tracing tool.

    Its phases, MPI calls and counters and its nodes' meters become a run. The command's output, signals and exit status
    pass through, and the report goes to standard error.

    \b
    hpcperf record site.zarr -- mpirun -np 4 python app.py
    """
    from hpcperf.api.record import run_recorded

    if switch or phase:
        on = None if switch is None else switch == "on"
        show(hpcperf.record(store, command, run=options["run"], switch=on, phase=phase), form)
        return
    outcome = run_recorded(store, command, regions=regions == "on", **options)
    with suppress(OSError):  # a closed pipe must not change the command's status
        if form != "table" and (outcome.run or outcome.notes):
            show(outcome.result(), form)
        else:
            stored = [f"stored the run {outcome.run!r} in {store}."] if outcome.run else []
            for line in stored + outcome.notes:
                click.echo(f"hpcperf: {printable(line)}", err=True)
    if outcome.status < 0:
        _die_of(-outcome.status)
    sys.exit(outcome.status)


def _die_of(number: int) -> None:
    """End as the command did, so that a shell or a launcher sees the same."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # SIGKILL has no handler
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    sys.exit(128 + number)
