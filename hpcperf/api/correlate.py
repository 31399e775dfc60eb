"""`hpcperf.correlate`."""

import datetime as dt
from collections.abc import Iterable
from dataclasses import replace

from hpcperf.analysis import correlation
from hpcperf.analysis.drivers_study import Selection
from hpcperf.api.functions import StorePath, catalog_of
from hpcperf.model.result import Result
from hpcperf.model.times import parse_duration, parse_stamp
from hpcperf.store.catalog import Catalog

Length = str | float | dt.timedelta | None
Moment = str | dt.datetime | None
_FINER_POINTS = {
    "correlate": ("r_within", "p_r", "delay", "time_constant", "n"),
    "heat": ("gain_low", "gain_high", "delay", "error_of_mean"),
}


def selection_of(
    catalog: Catalog, run: str | None, node: str | Iterable[str], since: Moment, until: Moment, step: Length,
    period: Length, meter: str | None,
) -> Selection:  # fmt: skip
    first, last = (None if moment is None else parse_stamp(str(moment), catalog.zone) for moment in (since, until))
    steps, periods = (None if length is None else parse_duration(length) for length in (step, period))
    return Selection(run, (node,) if isinstance(node, str) else tuple(node), first, last, steps, periods, meter)


def correlate(
    store: StorePath,
    target: str,
    *drivers: str | Iterable[str],
    by: str | None = None,
    period: Length = None,
    run: str | None = None,
    node: str | Iterable[str] = (),
    since: Moment = None,
    until: Moment = None,
    step: Length = None,
    meter: str | None = None,
) -> Result:
    """Find what a series, such as a temperature or a power, is associated with.

    Parameters
    ----------
    target
        A metric, or a quantity such as `power`. A counter stands for its rate.
    drivers
        Metrics; `phase` for the share of each phase; `messages`, `bytes` and a run's counters for their rates. By
        default, everything that is measured beside the target.
    by
        `node` or `period`, to analyse each by itself. By default they are pooled, each about its own level.
    period
        The length of a period, such as `1d`. By default, long gaps in the readings part the periods.
    run, node, since, until
        Look only during a run, on some nodes (names, host lists or globs), or within a range of time.
    step
        The step of the common grid. By default the target's.
    meter
        The meter that `power` stands for, where several measure the same node.

    Returns
    -------
    A row for each driver, the strongest first. `details` has `lags`, `fit`, `periods` and `places`.
    """
    catalog = catalog_of(store)
    names = [name for given in drivers for name in ([given] if isinstance(given, str) else given)]
    selection = selection_of(catalog, run, node, since, until, step, period, meter)
    return correlation.correlate(catalog, target, names, by, selection)


def in_brief(result: Result) -> Result:
    """The rows of `correlate` or `heat` as they fit on a screen: the main columns, to four digits."""
    if result.analysis not in ("correlate", "heat"):
        return result
    table = result.to_pandas()
    omitted = [name for name in _FINER_POINTS[result.analysis] if name in table]
    if "excess" in table and table["excess"].isna().all():  # with too few peers, the gain is all there is to show
        omitted = ["excess", "excess_low", "excess_high", "hot"]
    table = table.drop(columns=omitted)
    for name in table.select_dtypes("float").columns.difference(result.keys):
        table[name] = [float(f"{value:.{2 if name in ('p', 'q') else 4}g}") for value in table[name]]
    units = {name: unit for name, unit in result.units.items() if name in table}
    more = [f"The command's --csv and --json also give {', '.join(omitted)}."] if omitted else []
    return replace(result, _frame=table, units=units, notes=result.notes + more)
