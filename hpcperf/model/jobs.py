"""The columns that every scheduler's log is read into. A source's other columns are kept beside them."""

from hpcperf.model.metrics import Kind, Metric

#: `job` is the id as a user would type it, such as 123 or 123_4; `step` is what follows its dot.
TEXTS = ("job", "step", "cluster", "name", "user", "account", "group", "partition", "state", "nodelist")
#: Unix nanoseconds.
MOMENTS = ("submit", "start", "end")
#: Counts are int64 and the rest float64.
NUMBERS = {
    metric.name: metric
    for metric in (
        Metric("elapsed", "s", Kind.DELTA),
        Metric("wait", "s", Kind.DELTA),
        Metric("cpu_time", "s", Kind.DELTA),
        Metric("timelimit", "s", Kind.DELTA),
        Metric("nodes", "count", Kind.DELTA),
        Metric("cpus", "count", Kind.DELTA),
        Metric("gpus", "count", Kind.DELTA),
        Metric("exit_code", "", Kind.INSTANT),
        Metric("max_rss", "B", Kind.MAX),
        Metric("consumed_energy", "J", Kind.DELTA),  # as the scheduler reports it
    )
}
#: Where the log gives the cores on each node, as PBS does: their numbers in the order of `nodelist`, with commas.
CPUS_BY_NODE = "cpus_by_node"
#: Tells apart the runs of a job that was started more than once under one id and submit time. int64.
ATTEMPT = "attempt"
#: A question may ask for any of these, whether or not a job of the log is in it.
STATES = (
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "BOOT_FAIL"),
    *("DEADLINE", "REQUEUED", "SUSPENDED", "RUNNING", "PENDING"),
)
