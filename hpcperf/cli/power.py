import sys
from typing import Any

import click

import hpcperf
from hpcperf.cli.output import prints, show

_SOCKET = click.option("--socket", metavar="PATH", help="The daemon's socket.  [default: /run/hpcperf/power.sock]")
_SYSFS = click.option("--sysfs", metavar="DIR", help="A folder that stands for /sys. Nothing real is then touched.")


@click.group()
def power() -> None:
    """Lower a node's clocks in the phases that do not need them, and measure what that saves."""


@power.command()
@_SOCKET
@click.option("--plan", metavar="FILE", help="A plan from `hpcperf tune plan`.")
@click.option(
    "--allow", metavar="USER[:CPUS]", multiple=True, help="Who may call; @GROUP for a group.  [default: everyone]"
)
@click.option(
    "--min-phase", metavar="TIME", default="10ms", show_default=True, help="The shortest phase to switch for."
)
@click.option("--dry-run", is_flag=True, help="Decide and record, but change nothing.")
@_SYSFS
@click.option("--proc", metavar="DIR", help="A folder that stands for /proc.")
def daemon(**options: Any) -> None:
    """Lower each device of this node while no process that shares it needs it.

    It prints each switch as CSV, and restores the original settings when it is stopped.
    """
    for note in hpcperf.power.daemon(log=sys.stdout, **options).notes:
        click.echo(f"hpcperf: {note}", err=True)


@power.command()
@click.option("-o", "--output", metavar="FILE", help="Where to write the node profile, for `hpcperf tune plan`.")
@click.option("--seconds", metavar="TIME", default="0.5", show_default=True, help="Of a pattern, at the top frequency.")
@click.option("--repeats", type=int, default=2, show_default=True)
@click.option("--workers", type=int, help="How many CPUs work.  [default: all that this process may use]")
@click.option("--frequency", metavar="F,...", multiple=True, help="Such as 1.8GHz,2.4GHz.  [default: all]")
@click.option("--scratch", metavar="DIR", default=".", show_default=True, help="Where the I/O kernel writes.")
@_SYSFS
@_SOCKET
@prints
def characterize(form: str, **options: Any) -> None:
    """Measure time, power and energy of compute, memory, communication and I/O at each frequency.

    Run it on a node that does nothing else. Setting frequencies, and often reading RAPL, needs root.
    """

    def count(done: int, total: int) -> None:
        if sys.stderr.isatty():
            click.echo(f"Measuring {done + 1} of {total}\r", nl=False, err=True)

    show(hpcperf.power.characterize(progress=count, **options), form)
