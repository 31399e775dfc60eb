import shutil
import sys
import textwrap
from typing import TYPE_CHECKING, Any

import click

import hpcperf
from hpcperf.cli.output import print_table, printable, progress, reports, show

if TYPE_CHECKING:
    from hpcperf.model.result import Result

_WIDEST, _LONGEST_NAME = 120, 48


@click.command()
@click.argument("store")
@click.option("--run", metavar="NAME", help="By default, every run in the store.")
@click.option("--properties", multiple=True, metavar="FILE", help="A site's own properties and objectives.")
@click.option("--threshold", default="5%", metavar="SEVERITY", help="Report what costs more than this; 5% by default.")
@click.option(
    "--fail-above",
    metavar="SEVERITY",
    help="Exit with status 1 if a finding is above this, or an objective is not met.",
)
@click.option("--all", is_flag=True, help="Also list the findings that others account for.")
@click.option("--follow", is_flag=True, help="Watch a run that is being recorded, and report as findings come and go.")
@click.option("--json-ld", metavar="FILE", help="Also write the findings and the definitions as JSON-LD.")
@click.option("--meter", metavar="NAME", help="The meter that joules come from.")
@click.option("--attribution", type=click.Choice(["auto", "share", "fit"]), default="auto", help="As for ask.")
@reports
def diagnose(store: str, form: str, follow: bool, **options: Any) -> None:
    """Say what is wrong with a run, who causes it, and what it costs.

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
        show_findings(result, form)
    if any(row.get("fails") for row in result.rows()):
        sys.exit(1)


def show_findings(result: "Result", form: str) -> None:
    """A table has no room for sentences, so they come below it."""
    if form != "table":
        show(result, form)
        return
    from hpcperf.diagnosis.wording import rank_ranges

    rows = result.rows()
    keys = ["run"] if len(result.details["efficiencies"]) > 1 else []
    brief = [
        {"": number}
        | {name: row[name] for name in (*keys, "property")}
        | {"region": row["region"] and row["region"][:_LONGEST_NAME]}
        | {name: rank_ranges(row[name], 3) for name in ("ranks", "culprits")}
        | {name: row[name] and float(f"{row[name]:.4g}") for name in ("seconds", "joules")}
        | {name: row[name] and round(row[name], 3) for name in ("severity", "confidence")}
        | {name: row[name] for name in ("part_of", "fails") if name in row}
        for number, row in enumerate(rows, 1)
    ]
    print_table(brief, result.units)
    for number, row in enumerate(rows, 1):
        click.echo()
        _paragraph(f"{number}. ", row["finding"])
        _paragraph("   Advice: ", row["advice"])
        _paragraph("   Accounts for: ", ", ".join(row["also"]))
        if row["evidence"]:
            click.echo(f"   Evidence: {printable(row['evidence'])}")
    click.echo("\n" if rows else "No findings.\n", nl=False)
    for note in result.notes:
        click.echo(click.style(f"- {printable(note)}", dim=True))


def _paragraph(lead: str, text: str) -> None:
    if text:
        width = min(shutil.get_terminal_size().columns, _WIDEST) if sys.stdout.isatty() else sys.maxsize
        click.echo(textwrap.fill(printable(text), width, initial_indent=lead, subsequent_indent="   "))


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
        for note in changes.notes:
            click.echo(click.style(f"- {printable(note)}", dim=True), err=self._form == "csv")

    def finish(self, result: "Result") -> None:
        """The diagnosis of the whole run comes last."""
        if self._form == "csv" and self._has_header:
            from hpcperf.diagnosis.follow import as_final

            self.show(as_final(result))
        else:
            show_findings(result, self._form)
