import sys
from typing import Any

import click

import hpcperf
from hpcperf.cli.options import SYSFS, InOrder
from hpcperf.cli.output import prints, show

_SOCKET = click.option("--socket", metavar="PATH", help="The daemon's socket. By default, /run/hpcperf/power.sock.")


@click.group(cls=InOrder)
def power() -> None:
    """Lower a node's clocks by phase, and measure what that saves."""


@power.command()
@_SOCKET
@click.option("--plan", metavar="FILE", help="A plan from `hpcperf tune plan`.")
@click.option(
    "--allow", metavar="USER[:CPUS]", multiple=True, help="Who may call; @GROUP for a group. By default, everyone."
)
@click.option(
    "--min-phase", metavar="DURATION", default="10ms", show_default=True, help="The shortest phase to switch for."
)
@click.option("--dry-run", is_flag=True, help="Decide and record, but change nothing.")
@SYSFS
@click.option("--proc", metavar="DIR", help="A folder that stands for /proc.")
def daemon(**options: Any) -> None:
    """Lower each device of this node while no process needs it.

    It prints each switch as CSV, and restores the original settings when it is stopped. With --sysfs, nothing
    real is touched.
    """
    for note in hpcperf.power.daemon(log=sys.stdout, **options).notes:
        click.echo(f"hpcperf: {note}", err=True)


@power.command()
@click.option("-o", "--output", metavar="FILE", help="Where to write the node profile, for `hpcperf tune plan`.")
@click.option(
    "--seconds",
    metavar="DURATION",
    default="0.5",
    show_default=True,
    help="How long each pattern takes at the highest frequency.",
)
@click.option("--repeats", default=2, show_default=True, metavar="N", help="How often to go through the frequencies.")
@click.option("--workers", type=int, metavar="N", help="How many CPUs work. By default, all that this process may use.")
@click.option(
    "--frequency",
    metavar="F,...",
    multiple=True,
    help="The frequencies to try, such as 1.8GHz,2.4GHz. By default, all.",
)
@click.option("--scratch", metavar="DIR", default=".", show_default=True, help="Where the I/O kernel writes.")
@SYSFS
@_SOCKET
@prints
def characterize(form: str, **options: Any) -> None:
    """Measure this node's time, power and energy at each frequency.

    It runs patterns of compute, memory, communication and I/O, so use a node that does nothing else. Setting
    frequencies, and often reading RAPL, needs root.
    """

    def count(done: int, total: int) -> None:
        if sys.stderr.isatty():
            click.echo(f"Measuring {done + 1} of {total}\r", nl=False, err=True)

    show(hpcperf.power.characterize(progress=count, **options), form)
