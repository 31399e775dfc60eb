"""`hpcperf.compare`."""

from hpcperf.analysis import compare as analysis
from hpcperf.api.arguments import Names, texts
from hpcperf.api.handle import StorePath, catalog_of
from hpcperf.model.result import Result


def compare(
    store: StorePath,
    *runs: Names,
    by: Names = (),
    measure: Names = (),
    basis: str = "auto",
    inclusive: bool = False,
    attribution: str = "auto",
    meter: str | None = None,
) -> Result:
    """Compare runs by context, each against the first, with the largest change first.

    Parameters
    ----------
    store
        The store's directory, or a handle on it.
    runs
        Each is a run's name, or stands for repeats: a glob of names, or `KEY=VALUE` of their metadata. `KEY=*` gives
        a side to each value. A glob or `KEY=VALUE` that stands alone sets its runs against each other.
    by
        The keys of a context, such as `phase`, `region` or `path`. By default `phase` if every run marks phases, and
        else `region`.
    measure
        Measures' names, or aggregates as in a query. By default `duration` and `energy`. The first sets the order.
    basis
        `total` over ranks, or the mean per `rank`. `auto` takes totals, except for time where rank counts differ.
    inclusive
        Count what is nested in a context too.
    attribution, meter
        As for `Store.ask`.

    Returns
    -------
    Result
        A row for each context and side. A measure `m` has the columns `m`, `m_change` and `m_percent`, the last two
        with `_low` and `_high`; `m_std` over repeats; and `m_rank_min` and `m_rank_max`. `details["totals"]` has whole
        runs.
    """
    return analysis.compare(
        catalog_of(store),
        [name for given in runs for name in texts(given)],
        by=[key.strip() for given in texts(by) for key in given.split(",")],
        measures=texts(measure),
        basis=basis,
        inclusive=inclusive,
        attribution=attribution,
        meter=meter,
    )
