from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import hpcperf
from hpcperf.cli.output import print_table, printable, progress, reports, show

if TYPE_CHECKING:
    from hpcperf.model.result import Result

Command = Callable[..., None]

_METER = click.option("--meter", metavar="NAME", help="The meter to use where several measure the same node.")
_SEED = click.option("--seed", default=0, help="Of the random numbers.")
_CONFIDENCE = click.option("--confidence", default="90%", metavar="90%", help="Of the intervals.")
_SWEEP = [
    click.argument("sources", nargs=-1, required=True, metavar="SOURCE..."),
    click.option("--over", multiple=True, metavar="KNOB,...", help="The settings that vary."),
    click.option("--time", metavar="COLUMN", help="The time of a run, perhaps with its unit: 'runtime[ms]'."),
    click.option("--energy", metavar="COLUMN", help="Its energy."),
    click.option("--power", metavar="COLUMN", help="Or its mean power."),
    click.option("--per", multiple=True, metavar="COLUMN,...", help="What tells separate workloads apart."),
    click.option("--where", multiple=True, metavar="COLUMN=VALUE,...", help="Keep only these rows."),
    click.option("--from", "from_", metavar="runs|jobs|steps", help="What of a store to read."),
    _METER,
    click.option("--header", default="", metavar="A,B,...", help="The column names of a table that has none."),
    click.option("--column", multiple=True, metavar="SOURCE=MEANING", help="A column's unit or decimal mark."),
    click.option("--prices", metavar="FILE|PRICE", help="What a machine costs for an hour: a table, or one price."),
    click.option("--energy-price", type=float, metavar="PRICE", help="What a kilowatt-hour costs."),
    click.option("--count", metavar="KNOB", help="The number of machines that are paid for."),
]
#: On a terminal, these say nothing where they are the same in every row.
_QUIET = {"repeats": 1, "extrapolated": False}


def _reads_sweep(command: Command) -> Command:
    for option in reversed(_SWEEP):
        command = option(command)
    return command


def _run(name: str, form: str, *arguments: Any, below: tuple[str, ...] = (), **options: Any) -> None:
    """On a terminal, the details named in `below` follow the rows."""
    if "header" in options:
        options["header"] = options["header"] or ()
    with progress("Tuning"):
        result = getattr(hpcperf.tune, name)(*arguments, **options)
    if form != "table":
        show(result, form)
        return
    for table in [result, *(result.details[detail] for detail in below if detail in result.details)]:
        _print(table)
        click.echo()
    for note in result.notes:
        click.echo(click.style(f"- {printable(note)}", dim=True))


def _print(result: "Result") -> None:
    """To fit a terminal, an interval is one cell, frequencies are in gigahertz, and empty columns are left out."""
    rows, units = result.rows(), dict(result.units)
    kept = [name for name in rows[0] if any(row[name] not in (None, _QUIET.get(name)) for row in rows)] if rows else []
    in_gigahertz = [name for name in kept if units.get(name) == "Hz" and name not in result.keys]
    units |= dict.fromkeys(in_gigahertz, "GHz")
    rows = [row | {name: row[name] / 1e9 for name in in_gigahertz if row[name]} for row in rows]
    print_table([_cells(row, kept, result.keys) for row in rows], units)


def _cells(row: dict[str, Any], names: list[str], keys: list[str]) -> dict[str, Any]:
    cells = {}
    for name in names:
        if name in keys:
            cells[name] = row[name]
        elif (stem := name.removesuffix("_low")) != name:
            low, high = _rounded(row[name]), _rounded(row[f"{stem}_high"])
            cells[f"{stem} range"] = None if low is None else f"{low:,} to {high:,}"
        elif not name.endswith("_high"):
            cells[name] = _rounded(row[name])
    return cells


def _rounded(value: Any) -> Any:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return value
    return round(value) if abs(value) >= 1e4 else float(f"{round(value, 12):.5g}")


@click.group()
def tune() -> None:
    """Model time and energy, and choose a configuration.

    A SOURCE is a table, a cache of Kernel Tuner, or a store with runs or jobs.
    """


@tune.command()
@_reads_sweep
@click.option("--all", is_flag=True, help="List the configurations off the front too.")
@reports
def front(sources: tuple[str, ...], form: str, **options: Any) -> None:
    """The measured Pareto front of time, energy and cost.

    \b
    hpcperf tune front sweep.csv --over cores,frequency --time seconds --power watts --per program
    hpcperf tune front site.zarr --over ReqCPUFreq --per name
    """
    _run("front", form, *sources, **options)


@tune.command()
@_reads_sweep
@click.option("--at", multiple=True, metavar="KNOB=VALUE,...", help="Where to predict; also KNOB=LOW:HIGH:STEP.")
@_CONFIDENCE
@reports
def predict(sources: tuple[str, ...], form: str, **options: Any) -> None:
    """Time, power and energy at settings that were not measured.

    \b
    hpcperf tune predict sweep.csv --over cores,frequency --at cores=12,24 --at frequency=2.1
    """
    _run("predict", form, *sources, **options)


@tune.command()
@_reads_sweep
@click.option("--minimize", "--minimise", metavar="energy|time|edp|cost", help="By default energy; cost with --prices.")
@click.option("--max-slowdown", metavar="5%", help="Against the fastest measured configuration, or --baseline.")
@click.option("--deadline", metavar="TIME", help="The longest that a run may take, such as 2h.")
@click.option("--power-cap", "--max-power", metavar="POWER", help="The most mean power, such as 250W.")
@click.option("--budget", metavar="AMOUNT", help="The most that a run may cost; or its most energy, such as 2kWh.")
@click.option("--baseline", multiple=True, metavar="KNOB=VALUE", help="What slowdown and saving are against.")
@click.option("--at", multiple=True, metavar="KNOB=VALUE,...", help="The values allowed; also KNOB=LOW:HIGH[:STEP].")
@click.option("--measured-only", is_flag=True, help="Choose among measured configurations, with no model.")
@click.option("--extrapolate", is_flag=True, help="Allow configurations beyond what was measured.")
@click.option("--next-runs", default=3, metavar="N", help="How many runs to name for measuring next.")
@click.option("--table", default="choice", metavar="choice|front|next", help="The rows to print.")
@_CONFIDENCE
@click.option("--evaluations", default=10_000, metavar="N", help="Of the search, in a space too large to enumerate.")
@_SEED
@reports
def suggest(sources: tuple[str, ...], form: str, **options: Any) -> None:
    """The best configuration within limits, and what to measure next.

    To place ranks on nodes, see `tune place`.

    \b
    hpcperf tune suggest sweep.csv --over cores,frequency --max-slowdown 5%
    hpcperf tune suggest runs.csv --over instance,nodes --prices prices.csv --deadline 2h
    """
    _run("suggest", form, *sources, **options)


@tune.command()
@click.argument("source")
@click.option("--run", metavar="NAME", help="The traced run, where SOURCE is a store.")
@click.option("--ranks-per-node", type=int, metavar="N", help="In place of the nodes that the ranks ran on.")
@click.option("-o", "--output", metavar="FILE", help="Write each rank's node on a line, for SLURM_HOSTFILE.")
@click.option("--evaluations", default=5000, metavar="N", help="How many placements to try.")
@_SEED
@reports
def place(source: str, form: str, **options: Any) -> None:
    """Place ranks on nodes so that few bytes cross the network.

    SOURCE is a store with a trace, or a table of sender, receiver and bytes.
    """
    _run("place", form, source, **options)


@tune.command()
@click.argument("store")
@click.option("--run", multiple=True, metavar="NAME", help="The traced run; or, with no profile, runs or a glob.")
@click.option("--profile", metavar="FILE", help="A node profile from `hpcperf power characterize`.")
@click.option("--max-slowdown", default="5%", metavar="5%", help="Against the run as it was traced.")
@click.option("--over", default="frequency", metavar="KEY", help="The runs' metadata that holds their frequency.")
@click.option("--frequency", metavar="2.4GHz", help="The frequency that the run was traced at.")
@click.option("--bound", multiple=True, metavar="PHASE=KIND", help="compute, memory, communication or io.")
@click.option("--switch-time", metavar="TIME", help="What a change of frequency takes, such as 100us.")
@_METER
@click.option("-o", "--output", metavar="FILE", help="Write the plan, for `hpcperf power daemon --plan`.")
@click.option("--table", default="phases", metavar="phases|strategies", help="The rows to print.")
@reports
def plan(store: str, form: str, **options: Any) -> None:
    """A frequency for each phase, for the least energy within a slowdown limit.

    \b
    hpcperf tune plan site.zarr --run lulesh --profile node.json --max-slowdown 3% -o plan.json
    hpcperf tune plan site.zarr --run 'lulesh-*'    # runs imported with --set frequency=...
    """
    _run("plan", form, store, below=("strategies",) if options["table"] == "phases" else (), **options)


@tune.command()
@click.argument("store")
@click.option("--run", metavar="NAME", help="Keep to a run's nodes and time.")
@click.option("--counters", multiple=True, metavar="METRIC,...", help="What to estimate from.")
@click.option("--step", metavar="TIME", help="The length of a bin, such as 1min.")
@_METER
@click.option("--model", default="auto", metavar="auto|linear|sequence", help="By default, the one that does better.")
@_SEED
@click.option("--apply", is_flag=True, help="Store the estimates, as the series estimated_power.")
@reports
def estimate(store: str, form: str, **options: Any) -> None:
    """Estimate power from counters, for nodes with no meter and for gaps."""
    _run("estimate", form, store, below=("models",), **options)
