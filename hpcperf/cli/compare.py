from typing import TYPE_CHECKING, Any

import click

import hpcperf
from hpcperf.cli.output import print_table, printable, progress, reports, show

if TYPE_CHECKING:
    from hpcperf.model.result import Result

#: What follows a measure's name in its columns, and the heading of each on a terminal.
_HEADINGS = {
    "_change": "change", "_change_low": "low", "_change_high": "high", "_percent": "%", "_percent_low": "% low",
    "_percent_high": "% high", "_std": "std", "_rank_min": "rank min", "_rank_max": "rank max",
}  # fmt: skip


@click.command()
@click.argument("store")
@click.argument("runs", nargs=-1, required=True, metavar="RUN RUN...")
@click.option("--by", multiple=True, metavar="KEY", help="phase, region, path or another key; several with commas.")
@click.option("--measure", multiple=True, metavar="NAME", help="What to compare, in place of duration and energy.")
@click.option("--basis", default="auto", metavar="auto|total|rank", help="Totals over ranks, or the mean per rank.")
@click.option("--inclusive", is_flag=True, help="Count what is nested in a context too.")
@click.option("--attribution", default="auto", metavar="auto|share|fit", help="The rule that divides a meter.")
@click.option("--meter", metavar="NAME", help="The meter to use where several measure the same node.")
@reports
def compare(store: str, runs: tuple[str, ...], form: str, **options: Any) -> None:
    """Compare runs by context, each against the first.

    A RUN is a name, or stands for repeats: a glob, or KEY=VALUE of their metadata.

    \b
    hpcperf compare site.zarr before after --by region
    hpcperf compare site.zarr 'gcc-*' 'clang-*' --measure duration --measure cache_misses
    hpcperf compare site.zarr 'frequency=*'
    """
    with progress("Comparing"):
        result = hpcperf.compare(store, *runs, **options)
    if form != "table":
        show(result, form)
        return
    rows = result.rows()
    for described in result.details["measures"].rows():
        _print_measure(result, rows, described["measure"])
        click.echo()
    for note in result.notes:
        click.echo(click.style(f"- {printable(note)}", dim=True))


def _print_measure(result: "Result", rows: list[dict[str, Any]], title: str) -> None:
    """All the columns would not fit a terminal, so each measure has a table, without its empty columns."""
    headings = {title: title} | {title + suffix: heading for suffix, heading in _HEADINGS.items()}
    filled = [name for name in headings if any(row[name] is not None for row in rows)]
    shown = [
        {key: row[key] for key in result.keys} | {headings[name]: _rounded(row[name], name == title) for name in filled}
        for row in rows
    ]
    print_table(shown, {title: result.units[title]})


def _rounded(value: float | None, is_main: bool) -> float | None:
    return value if value is None or is_main else float(f"{value:.4g}")
