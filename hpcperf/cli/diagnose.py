import sys
from typing import TYPE_CHECKING, Any

import click

import hpcperf
from hpcperf.cli.options import ATTRIBUTION, METER, shows
from hpcperf.cli.output import print_notes, progress, reports, show
from hpcperf.cli.tables import printable

if TYPE_CHECKING:
    from hpcperf.model.result import Result


@click.command()
@click.argument("store")
@click.option("--run", metavar="NAME", help="The run to diagnose. By default, each one.")
@click.option("--properties", multiple=True, metavar="FILE", help="A site's own properties and objectives.")
@click.option(
    "--threshold",
    default="5%",
    show_default=True,
    metavar="SHARE",
    help="Report what costs more than this share of the run's rank-seconds.",
)
@click.option(
    "--fail-above",
    metavar="SHARE",
    help="Exit with status 1 if a finding costs more than this, such as 10%, or an objective is not met.",
)
@click.option("--all", is_flag=True, help="Also list the findings that others account for.")
@shows("findings", "properties", "efficiencies", "ranks", "critical_path")
@click.option("--follow", is_flag=True, help="Watch a run that is being recorded, and report as findings come and go.")
@click.option("--json-ld", metavar="FILE", help="Also write the findings and the definitions as JSON-LD.")
@ATTRIBUTION
@METER
@reports
def diagnose(store: str, form: str, follow: bool, **options: Any) -> None:
    """Say what is wrong with a run, who causes it and what it costs.

    \b
    hpcperf diagnose site.zarr --run lulesh
    hpcperf diagnose site.zarr --properties ours.toml --fail-above 10%
    hpcperf diagnose site.zarr --follow
    """
    if follow:
        changes = _Changes(form)
        result = hpcperf.diagnose(store, follow=changes.show, **options)
        changes.finish(result)
    else:
        with progress("Diagnosing"):
            result = hpcperf.diagnose(store, **options)
        show(result, form)
    if any(row.get("fails") for row in result.rows()):
        sys.exit(1)


class _Changes:
    """Prints each change at once: as a line, as rows under one CSV header, or as a JSON document on a line."""

    def __init__(self, form: str) -> None:
        self._form, self._has_header = form, False

    def show(self, changes: "Result") -> None:
        if self._form == "json":
            click.echo(changes.to_json())
            return
        if self._form == "csv" and len(changes):
            text = changes.to_csv()
            click.echo(text.partition("\n")[2] if self._has_header else text, nl=False)
            self._has_header = True
        for row in changes.rows() if self._form == "table" else ():
            told = row["finding"] if row["event"] != "cleared" else f"in {row['region'] or 'the run'}"
            click.echo(printable(f"{row['time'][11:19]} UTC  {row['event']}  {row['property']}: {told}"))
        print_notes(changes.notes, apart=self._form == "csv")

    def finish(self, result: "Result") -> None:
        """The diagnosis of the whole run comes last."""
        if self._form == "csv" and self._has_header:
            from hpcperf.diagnosis.follow import as_final

            self.show(as_final(result))
        else:
            show(result, self._form)
