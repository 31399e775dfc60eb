from typing import Any

import click

import hpcperf
from hpcperf.cli.options import ATTRIBUTION, METER
from hpcperf.cli.output import progress, reports, show


@click.command()
@click.argument("store")
@click.argument("question", nargs=-1, required=True)
@click.option("--where", metavar="CONDITION", help="Also restrict the question to this, as after WHERE: 'rank < 4'.")
@ATTRIBUTION
@METER
@click.option("--explain", is_flag=True, help="Also show the plan and the chunks read.")
@reports
def ask(store: str, question: tuple[str, ...], form: str, **options: Any) -> None:
    """Answer a question, in English or as a query.

    \b
    hpcperf ask site.zarr "which phase used the most energy"
    hpcperf ask site.zarr "what heats the gpu"
    hpcperf ask site.zarr "SELECT sum(duration), sum(calls) GROUP BY region"
    """
    with progress("Answering"):
        result = hpcperf.open(store).ask(" ".join(question), **options)
    show(result, form)
