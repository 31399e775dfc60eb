import click

import hpcperf
from hpcperf.cli.output import progress, reports, show


@click.command()
@click.argument("store")
@click.argument("question", nargs=-1, required=True)
@click.option(
    "--attribution",
    default="auto",
    metavar="auto|share|fit",
    help="How a meter is divided among contexts: by time, by a fit of each one's power, or (auto) by a fit where "
    "the data supports one.",
)
@click.option("--meter", metavar="NAME", help="The meter to use where several measure the same node.")
@click.option("--explain", is_flag=True, help="Also show the plan and the chunks read.")
@reports
def ask(store: str, question: tuple[str, ...], attribution: str, meter: str | None, explain: bool, form: str) -> None:
    """Answer a question, in English or as a query.

    \b
    hpcperf ask site.zarr "which phase used the most energy"
    hpcperf ask site.zarr "SELECT sum(duration), sum(calls) GROUP BY region"
    """
    with progress("Answering"):
        result = hpcperf.open(store).ask(" ".join(question), attribution=attribution, meter=meter, explain=explain)
    show(result, form)
