"""`hpcperf.correlate`."""

import datetime as dt

from hpcperf.analysis import correlation
from hpcperf.analysis.drivers_study import Selection
from hpcperf.api.arguments import Length, Names, nanoseconds, texts
from hpcperf.api.handle import StorePath, catalog_of
from hpcperf.model.result import Result
from hpcperf.model.times import parse_stamp
from hpcperf.store.catalog import Catalog

Moment = str | dt.datetime | None


def selection_of(
    catalog: Catalog, run: str | None, node: Names, since: Moment, until: Moment, step: Length | None,
    period: Length | None, meter: str | None,
) -> Selection:  # fmt: skip
    first, last = (None if moment is None else parse_stamp(str(moment), catalog.zone) for moment in (since, until))
    steps = None if step is None else nanoseconds(step, "--step")
    periods = None if period is None else nanoseconds(period, "--period")
    return Selection(run, tuple(texts(node)), first, last, steps, periods, meter)


def correlate(
    store: StorePath,
    target: str,
    *drivers: Names,
    by: str | None = None,
    period: Length | None = None,
    run: str | None = None,
    node: Names = (),
    since: Moment = None,
    until: Moment = None,
    step: Length | None = None,
    meter: str | None = None,
) -> Result:
    """Find what a series, such as a temperature or a power, is associated with.

    Parameters
    ----------
    store
        The store's directory, or a handle on it.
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
    Result
        A row for each driver, the strongest first. `details` has `lags`, `fit`, `periods` and `places`.
    """
    catalog = catalog_of(store)
    names = [name for given in drivers for name in texts(given)]
    selection = selection_of(catalog, run, node, since, until, step, period, meter)
    return correlation.correlate(catalog, target, names, by, selection)
