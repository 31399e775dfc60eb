import shlex

import click

import hpcperf
from hpcperf.cli.output import progress, show
from hpcperf.cli.serve import announce
from hpcperf.cli.tables import printable


@click.command()
@click.argument("folder", metavar="[DIR]", default="hpcperf-demo")
@click.option("--no-serve", is_flag=True, help="Print the answers and stop.")
def demo(folder: str, no_serve: bool) -> None:
    """See hpcperf at work, with no data or network.

    It imports a simulated machine and a real LAMMPS trace into DIR/demo.zarr, answers some questions, and serves the
    store. DIR is hpcperf-demo by default.
    """
    with progress("Making the demo (the first run also compiles)"):
        store, answers = hpcperf.demo(folder)
    click.echo(
        "SIMULATED: run 'stencil', the jobs, and all power and temperatures.\n"
        "REAL: run 'lammps', a trace of LAMMPS on four ranks."
    )
    for question, result in answers.items():
        click.secho(f"\n{question[0].upper()}{question[1:]}?", bold=True)
        show(result)
    click.echo(f'\nAsk your own: hpcperf ask {printable(shlex.quote(str(store.path)))} "top 3 phases by cache misses"')
    if not no_serve:
        click.echo()
        hpcperf.serve(store, ready=announce)
