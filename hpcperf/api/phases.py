"""`hpcperf.phases`."""

from hpcperf.analysis.phase_store import refuse_conflicts, store_phases
from hpcperf.analysis.phase_subject import choose_subject
from hpcperf.analysis.phase_tables import check_table, present
from hpcperf.analysis.phases import detect
from hpcperf.api.arguments import Length, Names, nanoseconds, texts
from hpcperf.api.handle import StorePath, handle_of
from hpcperf.model.fractions import fraction
from hpcperf.model.result import Result


def phases(
    store: StorePath,
    *,
    run: str | None = None,
    job: str | int | None = None,
    node: Names = (),
    metric: Names = (),
    meter: str | None = None,
    step: Length | None = None,
    min_change: str | float = "2%",
    kinds: int = 12,
    show: str = "kinds",
    apply: bool = False,
) -> Result:
    """Find the phases of a program that marks none, from abrupt changes in its nodes' power and counters.

    Parameters
    ----------
    store
        The store's directory, or a handle on it.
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
        The smallest change that matters, as a share of a metric's mean: `"2%"` or `0.02`.
    kinds
        The most kinds of phase. Beyond that, the most alike are merged.
    show
        The rows: `kinds` of phase, or each node's `segments`, `loops` or `cycles`. All four are in `details`.
    apply
        Store the phases, so that questions can group by `phase` and `iteration`. `remove` undoes that.

    Returns
    -------
    Result
        A row for each kind of phase, unless `show` asks for others.
    """
    check_table(show)
    handle = handle_of(store)
    catalog = handle._catalog
    subject = choose_subject(catalog, run, None if job is None else str(job), texts(node))
    if apply:
        refuse_conflicts(catalog, subject)
    length = None if step is None else nanoseconds(step, "--step")
    detection = detect(catalog, subject, texts(metric), meter, length, fraction(min_change, "--min-change"), kinds)
    if not apply:
        return present(detection, show, [])
    notes = store_phases(catalog, detection)
    handle.refresh()
    return present(detection, show, notes)
