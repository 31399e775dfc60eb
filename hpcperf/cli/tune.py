from typing import Any

import click

import hpcperf
from hpcperf.cli.options import METER, SEED, InOrder, choice, shows, together
from hpcperf.cli.output import progress, reports, show

_CONFIDENCE = click.option(
    "--confidence", default="90%", show_default=True, metavar="SHARE", help="The share of runs that an interval holds."
)
_SWEEP = together(
    click.argument("sources", nargs=-1, required=True, metavar="SOURCE..."),
    click.option("--over", multiple=True, metavar="KNOB,...", help="The columns of the settings that vary."),
    click.option("--per", multiple=True, metavar="COLUMN,...", help="The columns that tell separate workloads apart."),
    click.option(
        "--time",
        metavar="COLUMN",
        help="The time of a run, perhaps with its unit: 'runtime[ms]'. By default, the column whose name says so.",
    ),
    click.option("--energy", metavar="COLUMN", help="The energy of a run, likewise."),
    click.option("--power", metavar="COLUMN", help="The mean power of a run, in place of its energy."),
    click.option("--where", multiple=True, metavar="COLUMN=VALUE,...", help="Keep only these rows."),
    click.option("--from", "from_", type=choice("runs", "jobs", "steps"), help="What of a store to read."),
    METER,
    click.option("--header", metavar="A,B,...", help="The column names of a table that has none."),
    click.option("--column", multiple=True, metavar="SOURCE=MEANING", help="A column's unit or decimal mark."),
    click.option("--prices", metavar="FILE|PRICE", help="What a machine costs for an hour: a table, or one price."),
    click.option("--energy-price", type=float, metavar="PRICE", help="What a kilowatt-hour costs."),
    click.option("--count", metavar="KNOB", help="The knob that says how many machines are paid for."),
)


def _run(name: str, form: str, *arguments: Any, **options: Any) -> None:
    with progress("Tuning"):
        result = getattr(hpcperf.tune, name)(*arguments, **options)
    show(result, form)


@click.group(cls=InOrder)
def tune() -> None:
    """Model time and energy, and choose a configuration.

    A SOURCE is a table, a cache of Kernel Tuner, or a store with runs or jobs.
    """


@tune.command()
@_SWEEP
@click.option("--all", is_flag=True, help="List the configurations off the front too.")
@reports
def front(sources: tuple[str, ...], form: str, **options: Any) -> None:
    """List the measured Pareto front of time, energy and cost.

    \b
    hpcperf tune front sweep.csv --over cores,frequency --time seconds --power watts --per program
    hpcperf tune front site.zarr --over ReqCPUFreq --per name
    """
    _run("front", form, *sources, **options)


@tune.command()
@_SWEEP
@click.option("--at", multiple=True, metavar="KNOB=VALUE,...", help="Where to predict; also KNOB=LOW:HIGH:STEP.")
@_CONFIDENCE
@reports
def predict(sources: tuple[str, ...], form: str, **options: Any) -> None:
    """Predict time, power and energy at unmeasured settings.

    \b
    hpcperf tune predict sweep.csv --over cores,frequency --at cores=12,24 --at frequency=2.1
    """
    _run("predict", form, *sources, **options)


@tune.command()
@_SWEEP
@click.option(
    "--minimize",
    type=choice("energy", "time", "edp", "cost"),
    help="The goal; edp is energy times time. By default energy, or cost with --prices.",
)
@click.option(
    "--max-slowdown", metavar="SHARE", help="The most extra time, such as 5%, over the fastest measured or --baseline."
)
@click.option("--deadline", metavar="DURATION", help="The longest that a run may take, such as 2h.")
@click.option("--max-power", metavar="POWER", help="The most mean power that a run may draw, such as 250W.")
@click.option("--budget", metavar="AMOUNT", help="The most that a run may cost; or its most energy, such as 2kWh.")
@click.option("--baseline", multiple=True, metavar="KNOB=VALUE", help="What slowdown and saving are against.")
@click.option("--at", multiple=True, metavar="KNOB=VALUE,...", help="The values allowed; also KNOB=LOW:HIGH[:STEP].")
@click.option("--measured-only", is_flag=True, help="Choose among measured configurations, with no model.")
@click.option("--extrapolate", is_flag=True, help="Allow configurations beyond what was measured.")
@click.option(
    "--next-runs", default=3, show_default=True, metavar="N", help="How many runs to name for measuring next."
)
@shows("choice", "front", "next")
@_CONFIDENCE
@click.option(
    "--evaluations",
    default=10_000,
    show_default=True,
    metavar="N",
    help="How many configurations to try, where they are too many to compare them all.",
)
@SEED
@reports
def suggest(sources: tuple[str, ...], form: str, **options: Any) -> None:
    """Choose the best configuration within limits.

    It also names the runs that are most worth measuring next.

    \b
    hpcperf tune suggest sweep.csv --over cores,frequency --max-slowdown 5%
    hpcperf tune suggest runs.csv --over instance,nodes --prices prices.csv --deadline 2h
    """
    _run("suggest", form, *sources, **options)


@tune.command()
@click.argument("source")
@click.option("--run", metavar="NAME", help="The traced run, where SOURCE is a store.")
@click.option("--ranks-per-node", type=int, metavar="N", help="Use nodes of this size, and not those of the run.")
@click.option("-o", "--output", metavar="FILE", help="Write each rank's node on a line, for SLURM_HOSTFILE.")
@click.option("--evaluations", default=5000, show_default=True, metavar="N", help="How many placements to try.")
@SEED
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
@click.option(
    "--max-slowdown",
    default="5%",
    show_default=True,
    metavar="SHARE",
    help="The most extra time, over the run as it was traced.",
)
@click.option(
    "--over",
    default="frequency",
    show_default=True,
    metavar="KEY",
    help="The runs' metadata that holds their frequency.",
)
@click.option("--frequency", metavar="F", help="The frequency that the run was traced at, such as 2.4GHz.")
@click.option(
    "--bound",
    multiple=True,
    metavar="PHASE=KIND",
    help="What bounds a phase, where its counters do not show it: compute, memory, communication or io.",
)
@click.option("--switch-time", metavar="DURATION", help="What a change of frequency takes, such as 100us.")
@METER
@click.option("-o", "--output", metavar="FILE", help="Write the plan, for `hpcperf power daemon --plan`.")
@shows("phases", "strategies")
@reports
def plan(store: str, form: str, **options: Any) -> None:
    """Plan a CPU frequency for each phase of a run.

    The plan has the least predicted energy within a limit on the slowdown.

    \b
    hpcperf tune plan site.zarr --run lulesh --profile node.json --max-slowdown 3% -o plan.json
    hpcperf tune plan site.zarr --run 'lulesh-*'    # runs imported with --set frequency=...
    """
    _run("plan", form, store, **options)


@tune.command()
@click.argument("store")
@click.option("--run", metavar="NAME", help="Keep to a run's nodes and time.")
@click.option(
    "--metric",
    multiple=True,
    metavar="NAME,...",
    help="The counters to estimate from. By default, what most nodes have.",
)
@click.option("--step", metavar="DURATION", help="The length of a bin, such as 1min. By default, the readings' step.")
@METER
@click.option(
    "--model",
    type=choice("auto", "linear", "sequence"),
    default="auto",
    show_default=True,
    help="The model; auto takes the one that does better on nodes that it did not see.",
)
@SEED
@click.option("--apply", is_flag=True, help="Store the estimates, as the series estimated_power.")
@reports
def estimate(store: str, form: str, **options: Any) -> None:
    """Estimate power from counters, where a meter is missing."""
    _run("estimate", form, store, **options)
