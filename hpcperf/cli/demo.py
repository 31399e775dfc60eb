import click

import hpcperf
from hpcperf.cli.output import printable, progress, show


@click.command()
@click.argument("folder", metavar="[DIR]", default="hpcperf-demo")
@click.option("--no-serve", is_flag=True, help="Print the answers and stop; the demo starts no server either way.")
def demo(folder: str, no_serve: bool) -> None:
    """Import a simulated machine and a real LAMMPS trace, and answer some questions. Needs no data or network."""
    with progress("Making the demo (the first run also compiles)"):
        store, answers = hpcperf.demo(folder)
    click.echo(
        "Run 'stencil' and the nodes' power and temperature are SIMULATED. "
        "Run 'lammps' is a real trace of LAMMPS on four ranks."
    )
    for question, result in answers.items():
        click.secho(f"\n{question}?", bold=True)
        show(result, "table")
    click.echo(f'\nAsk your own: hpcperf ask {printable(str(store.path))} "top 3 phases by cache misses"')
