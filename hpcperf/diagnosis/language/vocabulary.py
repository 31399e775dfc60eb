"""The names that properties can use besides those of the query language."""

from typing import NamedTuple

SCOPES = ("rank", "node", "rack", "run")
#: In the order of the kernels' kinds.
WAIT_STATES = ("late_sender", "late_receiver", "late_broadcast", "early_reduce", "wait_at_nxn", "wait_at_barrier")
STARTUP_WAIT = "startup_wait"
CAUSE = "cause"


class Meaning(NamedTuple):
    unit: str
    description: str


#: What the agents sum up by rank and context.
MEASURES = {
    "duration": Meaning("s", "Exclusive time in regions"),
    "calls": Meaning("count", "Calls of regions"),
    "span": Meaning("s", "All the time of a rank's main thread, in a region or not"),
    "useful": Meaning("s", "The main thread's time outside MPI"),
    "mpi": Meaning("s", "The main thread's time in MPI"),
    "mpi_setup": Meaning("s", "The main thread's time in MPI_Init"),
    "io": Meaning("s", "The main thread's time in input and output"),
    "slowed": Meaning("s", "Useful time in the regions where the rank takes over 5 % longer than the median rank"),
    "openmp_barrier": Meaning("s", "All threads' time in OpenMP barriers"),
    "outside_openmp": Meaning("s", "Useful time outside OpenMP constructs"),
    "sends": Meaning("count", "Point-to-point messages sent"),
    "small_sends": Meaning("count", "Messages of under 1,024 bytes sent"),
    "transfer": Meaning("s", "Time in point-to-point calls that is known to be no waiting"),
    "unchecked": Meaning("s", "Time in MPI calls that can wait, but of which the trace has no message records"),
    "late_sender": Meaning("s", "From entering a receive until the send is entered"),
    "late_receiver": Meaning("s", "From entering a send until the receive is posted, if the send lasts that long"),
    "late_broadcast": Meaning("s", "From entering a broadcast or scatter until its root does"),
    "early_reduce": Meaning("s", "At the root of a reduce or gather, from entering it until the last rank does"),
    "wait_at_nxn": Meaning("s", "From entering an all-to-all collective until the last rank does"),
    "wait_at_barrier": Meaning("s", "From entering a barrier until the last rank does"),
    "wait": Meaning("s", "The six wait states together"),
    "waits": Meaning("count", "Calls that hold one of the six wait states"),
    "inherent": Meaning("s", "The waiting that the design implies: an idle master, a pipeline that fills or drains"),
    "uncertain": Meaning("s", "The waiting that the error of the clocks could account for"),
    STARTUP_WAIT: Meaning("s", "A one-off wait in a rank's first call, which is none of the six wait states"),
    "startup_delay": Meaning("s", "How long other ranks waited for this one at start-up"),
    "watts": Meaning("W", "The power of a rank in a context, to multiply by a time, as in sum(wait * watts)"),
}
KEYS = ("rank", "node", "rack", "thread", "location_kind", "role", "phase", "activity", "region", "path")
#: Waits can also be grouped and filtered by what they come of.
CAUSE_KEYS = (CAUSE, "first_wait", "culprit_role", "culprit_share", "delay_in")
ITERATION_TIME = "iteration_time"
ITERATION_MEASURES = {ITERATION_TIME: Meaning("s", "The longest that any rank spent in an iteration")}
ITERATION_KEYS = ("iteration", "progress")
CONSTANTS = {
    "run_time": Meaning("s", "From the first event to the last, on the aligned clock"),
    "ranks": Meaning("count", "The run's ranks"),
    "nodes": Meaning("count", "The run's nodes"),
    "streams": Meaning("count", "The run's device streams"),
    "rank_seconds": Meaning("s", "Ranks times run time"),
    "threshold": Meaning("", "The severity from which a property is reported: 0.05 unless --threshold gives another"),
    "power_resolution": Meaning("s", "The meter's step, or 0 where a fit gives each context its power"),
}
#: A property's own results, which its other expressions can use.
OUTCOMES = ("seconds", "severity")
#: The names that the query engine does not know.
OWN_NAMES = {*MEASURES, *ITERATION_MEASURES, *CAUSE_KEYS, "role", "progress"} - {"duration", "calls"}
