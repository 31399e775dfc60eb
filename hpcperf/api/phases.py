"""`hpcperf.phases`."""

import datetime as dt
from collections.abc import Iterable

from hpcperf.analysis.phase_store import refuse_conflicts, store_phases
from hpcperf.analysis.phase_subject import choose_subject
from hpcperf.analysis.phase_tables import check_table, present
from hpcperf.analysis.phases import detect
from hpcperf.api.functions import StorePath, open
from hpcperf.api.handle import Store
from hpcperf.model.result import Result
from hpcperf.model.times import parse_duration


def phases(
    store: StorePath,
    *,
    run: str | None = None,
    job: str | int | None = None,
    node: str | Iterable[str] = (),
    metric: str | Iterable[str] = (),
    meter: str | None = None,
    step: str | float | dt.timedelta | None = None,
    min_change: float = 2.0,
    kinds: int = 12,
    show: str = "kinds",
    apply: bool = False,
) -> Result:
    """Find the phases of a program that marks none, from abrupt changes in its nodes' power and counters.

    Parameters
    ----------
    run, job
        Where to look. Neither is needed in a store with just one, or with none.
    node
        Names, globs or host lists. Without a run or job, all their readings are searched.
    metric
        The metrics to search together. By default power, and the counters and rates that are read about as often.
    meter
        The meter to use where several measure the same node.
    step
        Average the readings over this long first. By default the step of the slowest metric.
    min_change
        The smallest change that matters, in percent of a metric's mean.
    kinds
        The most kinds of phase. Beyond that, the most alike are merged.
    show
        The rows: `kinds` of phase, or each node's `segments`, `loops` or `cycles`. All four are in `details`.
    apply
        Store the phases, so that questions can group by `phase` and `iteration`. `remove` undoes that.
    """
    check_table(show)
    handle = store if isinstance(store, Store) else open(store)
    catalog = handle._catalog
    nodes, metrics = ([given] if isinstance(given, str) else list(given) for given in (node, metric))
    subject = choose_subject(catalog, run, None if job is None else str(job), nodes)
    if apply:
        refuse_conflicts(catalog, subject)
    length = None if step is None else parse_duration(step)
    detection = detect(catalog, subject, metrics, meter, length, min_change / 100, kinds)
    if not apply:
        return present(detection, show, [])
    notes = store_phases(catalog, detection)
    handle.refresh()
    return present(detection, show, notes)
