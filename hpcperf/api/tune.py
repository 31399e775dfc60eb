"""`hpcperf.tune`: a function for each subcommand. See docs/tuning.md."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpcperf.api.arguments import (
    Assignments,
    FilePath,
    Length,
    Names,
    header_names,
    nanoseconds,
    one_of,
    root_of,
    spread,
    texts,
)
from hpcperf.api.arguments import assignments as as_texts
from hpcperf.api.functions import ingest
from hpcperf.api.handle import Store, StorePath, catalog_of, handle_of
from hpcperf.model.errors import HpcperfError
from hpcperf.model.fractions import fraction
from hpcperf.model.power import read_profile, write
from hpcperf.model.result import Result
from hpcperf.readers.options import Options
from hpcperf.store.catalog import Catalog
from hpcperf.store.segments import is_store
from hpcperf.tuning.limits import Amount, amount, limits_of
from hpcperf.tuning.prices import prices_for
from hpcperf.tuning.settings import assignments
from hpcperf.tuning.sweeps.reading import Request, read_sweep
from hpcperf.tuning.sweeps.sweep import Sweep

_ESTIMATES = "estimated_power.parquet"


def _source(given: Any) -> Any:
    """A store's catalog, or else what was given."""
    is_a_store = isinstance(given, Store) or (isinstance(given, str | os.PathLike) and is_store(root_of(given)))
    return catalog_of(given) if is_a_store else given


def _sweep(
    sources: tuple[Any, ...], over: Names, per: Names, time: str | None, energy: str | None, power: str | None,
    where: Assignments, from_: str | None, meter: str | None, header: Names, column: Assignments,
) -> Sweep:  # fmt: skip
    options = Options(header=header_names(header), column=as_texts(column))
    wanted, shape = assignments(where, "--where"), from_ and from_.lower()
    request = Request(texts(over), texts(per), time, energy, power, wanted, shape, meter, options)
    return read_sweep([_source(one) for one in spread(sources)], request)


def _confidence(given: str | float) -> float:
    if not 0.5 <= (level := fraction(given, "--confidence")) <= 0.999:
        raise HpcperfError(f"--confidence {given} is not from 50% to 99.9%.")
    return level


def front(
    *sources: Any, over: Names = (), per: Names = (), time: str | None = None, energy: str | None = None,
    power: str | None = None, where: Assignments = (), from_: str | None = None, meter: str | None = None,
    header: Names = (), column: Assignments = (), prices: Any = None, energy_price: float | None = None,
    count: str | None = None, all: bool = False,
) -> Result:  # fmt: skip
    """The measured Pareto front of time and energy, and of cost if there are prices, fastest first.

    Parameters
    ----------
    sources
        Tables, data frames and caches of Kernel Tuner; or one store.
    over
        The knobs: the columns of the settings that vary.
    per
        The columns that tell separate workloads apart.
    time, energy, power
        The columns of a run's time, and of its energy or else its mean power, each perhaps with a unit as in
        `runtime[ms]`. By default, those whose names or units say so.
    where
        Keep only these rows: `COLUMN=VALUE,...` or a mapping.
    from_, meter
        For a store: whether to read its `runs`, `jobs` or `steps`, and the meter where it has several.
    header, column
        For a table, as in `ingest`.
    prices
        The price of a machine for an hour, or a table of such prices by the knobs that it has columns for.
    energy_price
        The price of a kilowatt-hour.
    count
        The knob that says how many machines are paid for. By default, one called `nodes` or `instances`.
    all
        Give every configuration, with a column `pareto`.

    Returns
    -------
    Result
        A row for each configuration on a front. `details` has `measured`, with all of them, and `workloads`, with the
        correlation of time and energy in each.
    """
    from hpcperf.tuning.front import front

    sweep = _sweep(sources, over, per, time, energy, power, where, from_, meter, header, column)
    return front(sweep, prices_for(sweep, prices, energy_price, count), all)


def predict(
    *sources: Any, over: Names = (), per: Names = (), time: str | None = None, energy: str | None = None,
    power: str | None = None, where: Assignments = (), from_: str | None = None, meter: str | None = None,
    header: Names = (), column: Assignments = (), prices: Any = None, energy_price: float | None = None,
    count: str | None = None, at: Assignments = (), confidence: str | float = "90%",
) -> Result:  # fmt: skip
    """Time, power and energy at settings that were not measured, with intervals.

    Parameters
    ----------
    at
        `KNOB=VALUE,VALUE,...` or `KNOB=LOW:HIGH:STEP`, several of those, or a mapping. A knob that is not named takes
        each of its measured values. With no `at`, the combinations of those that were not measured.
    confidence
        The share of runs that an interval is to hold.
    sources, over, per, time, energy, power, where, from_, meter, header, column, prices, energy_price, count
        As for `front`.

    Returns
    -------
    Result
        A row for each configuration. `details` has `models`, with every candidate's cross-validated error,
        `validation`, with each measurement beside its prediction when it was left out, and `measured`.
    """
    from hpcperf.tuning.predict import predict

    sweep = _sweep(sources, over, per, time, energy, power, where, from_, meter, header, column)
    return predict(sweep, at, prices_for(sweep, prices, energy_price, count), _confidence(confidence))


def suggest(
    *sources: Any, over: Names = (), per: Names = (), time: str | None = None, energy: str | None = None,
    power: str | None = None, where: Assignments = (), from_: str | None = None, meter: str | None = None,
    header: Names = (), column: Assignments = (), prices: Any = None, energy_price: float | None = None,
    count: str | None = None, minimize: str | None = None, max_slowdown: Amount = None, deadline: Amount = None,
    max_power: Amount = None, budget: Amount = None, baseline: Assignments = (), at: Assignments = (),
    measured_only: bool = False, extrapolate: bool = False, next_runs: int = 3, show: str = "choice",
    confidence: str | float = "90%", evaluations: int = 10_000, seed: int = 0,
) -> Result:  # fmt: skip
    """The best configuration of each workload within limits, and the runs that are most worth measuring next.

    Parameters
    ----------
    minimize
        `energy`, `time`, `edp` or `cost`. By default `cost` if `prices` are given, and else `energy`.
    max_slowdown, deadline, max_power, budget
        The limits, such as `5%`, `2h`, `250W` (of the mean power), and money or an energy such as `2kWh`.
    baseline
        The measured configuration that slowdown and saving are against, as `KNOB=VALUE`. By default, the fastest.
    at
        The values that knobs may take, as for `predict`, or `KNOB=LOW:HIGH` for any in a range.
    measured_only, extrapolate
        Choose among measured configurations only; or also among those beyond what was measured.
    next_runs
        How many runs to name.
    show
        The rows to give: the `choice`, the `front` within the limits, or the runs to measure `next`.
    confidence
        As for `predict`.
    evaluations, seed
        How many configurations to try, and the seed of that search, where there are too many to compare them all.
    sources, over, per, time, energy, power, where, from_, meter, header, column, prices, energy_price, count
        As for `front`.

    Returns
    -------
    Result
        A row for each workload. `details` has `front`, `next`, `baseline`, and those of `predict`.
    """
    from hpcperf.tuning.suggest import Wishes, suggest

    sweep = _sweep(sources, over, per, time, energy, power, where, from_, meter, header, column)
    priced = prices_for(sweep, prices, energy_price, count)
    limits = limits_of(max_slowdown, deadline, max_power, budget, priced is not None)
    goal = (minimize or ("energy" if prices is None else "cost")).lower()
    level = _confidence(confidence)
    wishes = Wishes(goal, limits, priced, level, measured_only, extrapolate, next_runs, evaluations, seed)
    return suggest(sweep, wishes, at, baseline, show.lower())


def place(
    source: Any, *, run: str | None = None, ranks_per_node: int | None = None, output: FilePath | None = None,
    evaluations: int = 5000, seed: int = 0,
) -> Result:  # fmt: skip
    """A node for each rank, so that few bytes cross the network.

    Parameters
    ----------
    source
        A store with a trace, or a table or data frame of `sender`, `receiver` and `bytes`.
    run
        The traced run, if the store has several.
    ranks_per_node
        Place the ranks on nodes of this size, and not on those that they ran on.
    output
        Write each rank's node on a line, as `SLURM_HOSTFILE` wants it.
    evaluations, seed
        How many placements to try, and the seed of that search.

    Returns
    -------
    Result
        A row for each rank, with its node.
    """
    from hpcperf.tuning import placement

    if isinstance(_source(source), Catalog):
        store = handle_of(source)
        traffic = placement.traffic_of_run(store._catalog, store._run(run))
    else:
        traffic = placement.traffic_of_table(source)
    result = placement.place(traffic, ranks_per_node, evaluations, seed)
    if output:
        Path(output).expanduser().write_text("".join(f"{row['node']}\n" for row in result.rows()), encoding="utf-8")
    return result


def plan(
    store: StorePath, *, run: Names = (), profile: FilePath | None = None, max_slowdown: str | float = "5%",
    over: str = "frequency", frequency: Amount = None, bound: Assignments = (), switch_time: Amount = None,
    meter: str | None = None, output: FilePath | None = None, show: str = "phases",
) -> Result:  # fmt: skip
    """A CPU frequency for each phase, for the least predicted energy within a slowdown limit.

    Parameters
    ----------
    store
        The store's directory, or a handle on it.
    run, profile
        The traced run, and a node profile from `power characterize`. With no profile, `run` names runs of one program
        at several frequencies, perhaps by a glob; by default, all that state one.
    max_slowdown
        The limit, against the run as it was traced: `"5%"` or `0.05`.
    over
        The runs' metadata that holds their frequency.
    frequency
        The one that the run was traced at. By default its metadata's, or else the profile's highest.
    bound
        `PHASE=compute|memory|communication|io`, for a phase whose counters do not show that.
    switch_time
        What a change of frequency takes, in place of the profile's.
    meter
        The meter to use where several measure the same node.
    output
        Write the plan there, for `hpcperf power daemon --plan`.
    show
        The rows to give: the `phases`, or the `strategies`: the plan, the best single frequency and a governor.

    Returns
    -------
    Result
        A row for each phase. `details` has `phases`, `strategies` and `timeline`.
    """
    from hpcperf.api.outline import phase_colors
    from hpcperf.tuning.planning.inputs import plan

    table = one_of(show, ("phases", "strategies"), "--show")
    catalog, limit = catalog_of(store), fraction(max_slowdown, "--max-slowdown")
    seconds = None if switch_time is None else amount(switch_time, "time", "--switch-time")
    node = read_profile(profile) if profile else None
    result, planned = plan(catalog, texts(run), node, limit, over, frequency, bound, seconds, meter)
    notes = result.notes
    if output:
        write(planned, output)
        notes = [*notes, f"To apply the plan: hpcperf power daemon --plan {output}"]
    return replace(
        result.details[table],
        notes=notes,
        analysis=result.analysis,
        details=result.details,
        _colors=phase_colors(catalog),
    )


def estimate(
    store: StorePath, *, run: str | None = None, metric: Names = (), step: Length | None = None,
    meter: str | None = None, model: str = "auto", seed: int = 0, apply: bool = False,
) -> Result:  # fmt: skip
    """Estimate power from counters, for nodes with no meter and for a meter's gaps.

    Parameters
    ----------
    store
        The store's directory, or a handle on it.
    run
        Keep to a run's nodes and time.
    metric
        The counters to estimate from. By default, what most nodes have, apart from power, energy and temperature.
    step
        The length of a bin. By default, the slower of the meters' and the counters' steps.
    meter
        The meter to learn from, where several measure the same node.
    model
        `linear`, `sequence`, or `auto` for the one that does better on nodes that it did not see.
    seed
        The seed of the models' random numbers.
    apply
        Store the estimates as the series `estimated_power`, in place of earlier ones.

    Returns
    -------
    Result
        A row for each node. `details` has `models`, with their errors, and `example`.
    """
    from hpcperf.query.meters import ESTIMATE
    from hpcperf.tuning.sequence.estimate import estimate
    from hpcperf.tuning.sequence.signals import read_signals

    handle, length = handle_of(store), None if step is None else nanoseconds(step, "--step")
    if length == 0 or seed < 0:
        raise HpcperfError("--step must be above 0, and --seed at least 0.")
    signals = read_signals(handle._catalog, handle._run(run) if run else None, texts(metric), length, meter)
    if apply and not signals.on_wall_clock:
        raise HpcperfError("Estimates are stored on the wall clock. Import the data again with --start TIME --replace.")
    result, readings = estimate(signals, model.lower(), seed)
    if not apply:
        return replace(result, notes=[*result.notes, "Nothing was stored; --apply stores the estimates."])
    # As a file of one name, so that an import replaces the last one and `remove --source` undoes it.
    path = handle.path / _ESTIMATES
    try:
        readings.assign(time=readings["time"].astype("datetime64[ns]").dt.tz_localize("UTC")).to_parquet(path)
        meaning = f"watts=estimated_power[W]:mean_next@{':'.join(ESTIMATE)}"
        ingest(handle, path, format="series", column=meaning, replace=True)
    finally:
        path.unlink(missing_ok=True)
    stored = (
        "Stored as estimated_power, which energy and power leave out unless --meter names it. "
        f"To undo this: hpcperf remove {handle.path} --source {path}"
    )
    return replace(result, notes=[*result.notes, stored])
