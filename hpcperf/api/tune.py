"""`hpcperf.tune`: a function for each subcommand. See docs/tuning.md."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpcperf.api.functions import StorePath, ingest, open
from hpcperf.api.handle import Store
from hpcperf.model.errors import HpcperfError
from hpcperf.model.power import read_profile, write
from hpcperf.model.result import Result
from hpcperf.model.times import parse_duration
from hpcperf.readers.options import Options
from hpcperf.store.catalog import Catalog
from hpcperf.store.segments import is_store
from hpcperf.tuning.limits import Amount, amount, fraction, limits_of
from hpcperf.tuning.prices import prices_for
from hpcperf.tuning.settings import Assignments, assignments
from hpcperf.tuning.sweeps.reading import Request, read_sweep
from hpcperf.tuning.sweeps.sheet import names_in
from hpcperf.tuning.sweeps.sweep import Sweep

__all__ = ["estimate", "front", "place", "plan", "predict", "suggest"]

Names = str | Iterable[str]
FilePath = str | os.PathLike[str]
_ESTIMATES = "estimated_power.parquet"


def _store(store: StorePath) -> Store:
    return store if isinstance(store, Store) else open(store)


def _source(given: Any) -> Any:
    """A store's catalog, or else what was given."""
    is_path = isinstance(given, str | os.PathLike)
    return (
        _store(given)._catalog
        if isinstance(given, Store) or (is_path and is_store(Path(given).expanduser()))
        else given
    )


def _texts(given: Names) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _sweep(
    sources: tuple[Any, ...], *, over: Names = (), time: str | None = None, energy: str | None = None,
    power: str | None = None, per: Names = (), where: Assignments = (), from_: str | None = None,
    meter: str | None = None, header: Names = (), column: Names = (),
) -> Sweep:  # fmt: skip
    headers = header.split(",") if isinstance(header, str) else header
    options = Options(header=tuple(name.strip() for name in headers), column=tuple(_texts(column)))
    wanted, shape = assignments(where, "--where"), from_ and from_.lower()
    request = Request(names_in(over), names_in(per), time, energy, power, wanted, shape, meter, options)
    listed = [one for given in sources for one in (given if isinstance(given, list | tuple) else [given])]
    return read_sweep([_source(one) for one in listed], request)


def _confidence(given: str | float) -> float:
    if not 0.5 <= (level := fraction(given, "--confidence")) <= 0.999:
        raise HpcperfError(f"--confidence {given} is not from 50% to 99.9%.")
    return level


def front(
    *sources: Any, all: bool = False, prices: Any = None, energy_price: float | None = None, count: str | None = None,
    **columns: Any,
) -> Result:  # fmt: skip
    """The measured Pareto front of time and energy, and of cost if there are prices, fastest first.

    Parameters
    ----------
    sources
        Tables, data frames and caches of Kernel Tuner; or one store.
    all
        Give every configuration, with a column `pareto`.
    prices
        The price of a machine for an hour, or a table of such prices by the knobs that it has columns for.
    energy_price
        The price of a kilowatt-hour.
    count
        The knob that says how many machines are paid for. By default, one called `nodes` or `instances`.
    columns
        `over`, the knobs; `per`, the columns that tell workloads apart; `time`, and `energy` or `power`, each
        perhaps with a unit as in `runtime[ms]`; and `where`, as `COLUMN=VALUE,...` or a mapping. For a store, `from_`
        (runs, jobs or steps) and `meter`. For a table, `header` and `column` as in `ingest`.

    Returns
    -------
    A row for each configuration on a front. `details` has `measured`, with all of them, and
    `workloads`, with the correlation of time and energy in each.
    """
    from hpcperf.tuning.front import front

    sweep = _sweep(sources, **columns)
    return front(sweep, prices_for(sweep, prices, energy_price, count), all)


def predict(
    *sources: Any, at: Assignments = (), confidence: str | float = 0.9, prices: Any = None,
    energy_price: float | None = None, count: str | None = None, **columns: Any,
) -> Result:  # fmt: skip
    """Time, power and energy at settings that were not measured, with intervals.

    Parameters
    ----------
    at
        `KNOB=VALUE,VALUE,...` or `KNOB=LOW:HIGH:STEP`, several of those, or a mapping. A knob that is not named takes
        each of its measured values. With no `at`, the combinations of those that were not measured.
    confidence
        Of the intervals.
    sources, prices, energy_price, count, columns
        As for `front`.

    Returns
    -------
    A row for each configuration. `details` has `models`, with every candidate's cross-validated error, `validation`,
    with each measurement beside its prediction when it was left out, and `measured`.
    """
    from hpcperf.tuning.predict import predict

    sweep = _sweep(sources, **columns)
    return predict(sweep, at, prices_for(sweep, prices, energy_price, count), _confidence(confidence))


def suggest(
    *sources: Any, minimize: str | None = None, max_slowdown: Amount = None, deadline: Amount = None,
    power_cap: Amount = None, budget: Amount = None, baseline: Assignments = (), at: Assignments = (),
    measured_only: bool = False, extrapolate: bool = False, next_runs: int = 3, table: str = "choice",
    confidence: str | float = 0.9, evaluations: int = 10_000, seed: int = 0, prices: Any = None,
    energy_price: float | None = None, count: str | None = None, **columns: Any,
) -> Result:  # fmt: skip
    """The best configuration of each workload within limits, and the runs that are most worth measuring next.

    Parameters
    ----------
    minimize
        `energy`, `time`, `edp` or `cost`. By default `cost` if `prices` are given, and else `energy`.
    max_slowdown, deadline, power_cap, budget
        Such as `5%`, `2h`, `250W` (of the mean power), and money or an energy such as `2kWh`.
    baseline
        The measured configuration that slowdown and saving are against, as `KNOB=VALUE`. By default, the fastest.
    at
        The values that knobs may take, as for `predict`, or `KNOB=LOW:HIGH` for any in a range.
    measured_only, extrapolate
        Choose among measured configurations only; or also among those beyond what was measured.
    next_runs
        How many runs to name.
    table
        The rows to give: the `choice`, the `front` within the limits, or the runs to measure `next`.
    evaluations, seed
        Of the search, where there are too many configurations to compare them all.
    sources, confidence, prices, energy_price, count, columns
        As for `predict`.

    Returns
    -------
    A row for each workload. `details` has `front`, `next`, `baseline`, and those of `predict`.
    """
    from hpcperf.tuning.suggest import Wishes, suggest

    sweep = _sweep(sources, **columns)
    priced = prices_for(sweep, prices, energy_price, count)
    limits = limits_of(max_slowdown, deadline, power_cap, budget, priced is not None)
    goal = (minimize or ("energy" if prices is None else "cost")).lower()
    level = _confidence(confidence)
    wishes = Wishes(goal, limits, priced, level, measured_only, extrapolate, next_runs, evaluations, seed)
    return suggest(sweep, wishes, at, baseline, table)


def place(
    source: Any, *, run: str | None = None, ranks_per_node: int | None = None, output: FilePath | None = None,
    evaluations: int = 5000, seed: int = 0,
) -> Result:  # fmt: skip
    """A node for each rank, so that few bytes cross the network.

    Parameters
    ----------
    source
        A store with a traced `run`, or a table or data frame of `sender`, `receiver` and `bytes`.
    ranks_per_node
        Place the ranks on nodes of this size, and not on those that they ran on.
    output
        Write each rank's node on a line, as `SLURM_HOSTFILE` wants it.
    """
    from hpcperf.tuning import placement

    if isinstance(_source(source), Catalog):
        store = _store(source)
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
    meter: str | None = None, output: FilePath | None = None, table: str = "phases",
) -> Result:  # fmt: skip
    """A CPU frequency for each phase, for the least predicted energy within a slowdown limit.

    Parameters
    ----------
    run, profile
        The traced run, and a node profile from `power characterize`. With no profile, `run` names runs of one program
        at several frequencies, perhaps by a glob; by default, all that state one.
    over
        The runs' metadata that holds their frequency.
    frequency
        The one that the run was traced at. By default its metadata's, or else the profile's highest.
    bound
        `PHASE=compute|memory|communication|io`, for a phase whose counters do not show that.
    switch_time
        What a change of frequency takes, in place of the profile's.
    output
        Write the plan there, for `hpcperf power daemon --plan`.
    table
        The rows to give: the `phases`, or the `strategies`: the plan, the best single frequency and a governor.

    Returns
    -------
    A row for each phase. `details` has `phases`, `strategies` and `timeline`.
    """
    from hpcperf.api.outline import phase_colors
    from hpcperf.tuning.planning.inputs import plan

    if table not in ("phases", "strategies"):
        raise HpcperfError(f"--table {table}: use phases or strategies.")
    catalog, limit = _store(store)._catalog, fraction(max_slowdown, "--max-slowdown")
    seconds = None if switch_time is None else amount(switch_time, "time", "--switch-time")
    node = read_profile(profile) if profile else None
    result, planned = plan(catalog, _texts(run), node, limit, over, frequency, bound, seconds, meter)
    notes = result.notes
    if output:
        write(planned, output)
        notes = [*notes, f"To apply the plan: hpcperf power daemon --plan {output}"]
    return replace(
        result.details[table],
        notes=notes,
        analysis=result.analysis,
        details=result.details,
        colors=phase_colors(catalog),
    )


def estimate(
    store: StorePath, *, run: str | None = None, counters: Names = (), step: str | float | None = None,
    meter: str | None = None, model: str = "auto", seed: int = 0, apply: bool = False,
) -> Result:  # fmt: skip
    """Estimate power from counters, for nodes with no meter and for a meter's gaps.

    Parameters
    ----------
    run
        Keep to a run's nodes and time.
    counters
        The metrics to estimate from. By default, what most nodes have, apart from power, energy and temperature.
    step
        The length of a bin. By default, the slower of the meters' and the counters' steps.
    model
        `linear`, `sequence`, or `auto` for the one that does better on nodes that it did not see.
    apply
        Store the estimates as the series `estimated_power`, in place of earlier ones.

    Returns
    -------
    A row for each node. `details` has `models`, with their errors, and `example`.
    """
    from hpcperf.query.meters import ESTIMATE
    from hpcperf.tuning.sequence.estimate import estimate
    from hpcperf.tuning.sequence.signals import read_signals

    handle, length = _store(store), None if step is None else parse_duration(step)
    if length == 0 or seed < 0:
        raise HpcperfError("--step must be above 0, and --seed at least 0.")
    signals = read_signals(handle._catalog, handle._run(run) if run else None, names_in(counters), length, meter)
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
