"""The English that is understood: the heads of questions, and the words for measures and aggregates."""

MEASURE_WORDS = {
    word: measure
    for measure, words in {
        "duration": "time, duration, seconds, runtime, run time, exclusive time, call duration, call time",
        "elapsed": "elapsed, elapsed time, wall time, wall-clock time, job duration, job runtime, job run time",
        "energy": "energy, joules",
        "power": "power, watts, node power",
        "temperature": "temperature, temp",
        "frequency": "frequency, clock frequency",
        "cache_misses": "cache misses, cache-misses, misses",
        "calls": "calls, visits",
        "messages": "messages, sends",
        "bytes": "bytes, data, message size, message volume",
        "samples": "samples",
        "co2": "co2, carbon, carbon dioxide, emissions",
        "cost": "cost, money, energy cost",
        "pue": "pue, power usage effectiveness",
        "cooling_energy": "cooling energy, cooling, cooling overhead, share of cooling",
        "node_hours": "node hours, node-hours",
        "cpu_hours": "cpu hours, cpu-hours, core hours, core-hours",
        "wait": "wait, wait time, queue time",
    }.items()
    for word in words.split(", ")
}
AGGREGATE_WORDS = {
    word: function
    for function, words in {
        "sum": "total, sum",
        "mean": "average, mean, avg",
        "max": "maximum, max, peak, highest, largest, longest",
        "min": "minimum, min, lowest, smallest, shortest",
        "median": "median",
        "std": "standard deviation",
        "increase": "increase, rise, change",
    }.items()
    for word in words.split(", ")
}
JOB_MEASURES = ("node_hours", "cpu_hours", "wait")
STATE_WORDS = {
    "failed": "FAILED",
    "completed": "COMPLETED",
    "timed out": "TIMEOUT",
    "were cancelled": "CANCELLED",
    "cancelled": "CANCELLED",
}
PERIOD_WORDS = {"hourly": "hour", "daily": "day", "weekly": "week", "monthly": "month"}
NUMBER_WORDS = {
    word: n for n, word in enumerate(["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"], 1)
}

_OPENING = r"(?:(?:what(?:'s| is| was| are| were)|show(?: me)?|list|give me|tell me) )?(?:the )?"
_MEASURE = r"(?P<measure>.+?)"
_KEY = r"(?P<key>call paths?|[\w.]+)"
_LIMIT = rf"(?P<limit>\d{{1,9}}|{'|'.join(NUMBER_WORDS)})"
_AGGREGATE = rf"(?P<aggregate>{'|'.join(AGGREGATE_WORDS)})"
_USE = r"(?:use|consume|take|spend|draw|have|incur|cause|need|make|send|get|emit|produce)"
_USED = (
    r"(?:use[sd]?|consume[sd]?|takes?|took|spends?|spent|draws?|drew|has|have|had|incurs?|incurred|cause[sd]?|needs?"
    r"|needed|makes?|made|sends?|sent|gets?|got|shows?|showed|runs?|ran|emits?|emitted)"
)
_HAPPENED = (
    r"(?:occurs?|occurred|happened|(?:was|were|is|are)"
    r"(?: (?:used|consumed|spent|sent|made|drawn|wasted|recorded|taken|counted|there))?)"
)
_RISE = r"(?:increase|rise|change|go up|grow)"
_EXTREME = r"(?P<rank>most|least|fewest|highest|lowest|largest|smallest)"

#: Each head's pattern, and the slots that it fills by itself. The first that leads to a whole reading counts.
HEADS: list[tuple[str, dict[str, str]]] = [
    (rf"(?:by )?how much (?:did|does|has) {_MEASURE} {_RISE}d?", {"aggregate": "increase"}),
    (rf"(?:by )?how much (?:did|does) {_MEASURE} of (?P<subject>.+?) {_RISE}", {"aggregate": "increase"}),
    (rf"{_OPENING}{_MEASURE} (?P<aggregate>increase|rise|change)", {}),
    (rf"{_OPENING}(?P<aggregate>increase|rise|change) (?:in|of) {_MEASURE}", {}),
    (r"how many times (?:was|were|is) (?P<subject>.+?) (?:called|entered|executed|run)", {"measure": "calls"}),
    (r"how often (?:was|were|is) (?P<subject>.+?) (?:called|entered|executed|run)", {"measure": "calls"}),
    (
        r"how many calls (?:were made |were there )?(?:to|of) (?P<subject>.+?)(?: were (?:made|there))?",
        {"measure": "calls"},
    ),
    (r"how (?:many|much) (?P<measure>bytes|messages|data) did rank (?P<receiver>\d+) receive", {}),
    (r"how (?:many bytes were|much data was) read", {"measure": "bytes_read"}),
    (r"how (?:many bytes were|much data was) written", {"measure": "bytes_written"}),
    (r"how (?:many bytes|much data) did (?P<subject>.+?) read", {"measure": "bytes_read"}),
    (r"how (?:many bytes|much data) did (?P<subject>.+?) write", {"measure": "bytes_written"}),
    (rf"{_OPENING}(?P<aggregate>largest|smallest) message", {"measure": "bytes"}),
    (rf"{_OPENING}(?:slowest|longest) call (?:to|of) (?P<subject>.+?)", {"measure": "duration", "aggregate": "max"}),
    (rf"{_OPENING}{_AGGREGATE} (?P<each>iteration) (?P<measure>time|duration)", {}),
    (r"how long (?:did|does) (?P<subject>.+?) take on average", {"measure": "duration", "aggregate": "mean"}),
    (
        rf"(?:which|what) {_KEY} (?:heated|warmed) up (?:the )?(?P<rank>most|least)",
        {"measure": "temperature", "aggregate": "increase"},
    ),
    (rf"(?:which|what) {_KEY} {_USED} the {_EXTREME} {_MEASURE} (?P<aggregate>increase|rise)", {}),
    (r"how many (?P<key>jobs) (?P<running>ran|were running)", {"count": "1"}),
    (rf"(?:which|what) jobs (?P<state>{'|'.join(STATE_WORDS)})", {"list": "1"}),
    (r"(?:which|what) jobs (?P<running>ran|were running)", {"list": "1"}),
    (r"how many (?P<key>nodes|ranks|threads) (?:did|does) (?P<subject>.+?) (?:use|have|run on)", {"count": "1"}),
    (r"how long (?:did|does) (?P<subject>.+?) wait in the queue", {"measure": "wait"}),
    (rf"{_OPENING}(?P<subject>.+?)'s {_MEASURE}", {}),
    (rf"who {_USED} the {_EXTREME} {_MEASURE}", {"key": "user"}),
    (rf"how many (?P<key>jobs) (?P<state>{'|'.join(STATE_WORDS)})", {"count": "1"}),
    (r"how many (?P<key>jobs) (?:did|does) (?P<subject>.+?) (?:run|submit|have)", {"count": "1"}),
    (r"(?:how much|what) (?:did|does) (?P<subject>.+?) cost", {"measure": "cost"}),
    (rf"(?:which|what) (?:{_LIMIT} )?{_KEY} costs? the (?P<rank>most|least)", {"measure": "cost"}),
    (
        r"how many (?P<key>ranks|threads|nodes|iterations|regions|phases|runs|jobs|users)"
        r"(?: (?:were|are) there| ran| started)?",
        {"count": "1"},
    ),
    (rf"how (?:much|many) {_MEASURE} (?:did|does|do) (?P<subject>.+?) {_USE}", {}),
    (rf"how (?:much|many) {_MEASURE}(?: {_HAPPENED})?", {}),
    (
        r"how long (?:did|does) (?:each|every|a) call (?:to|of) (?P<subject>.+?) take(?: on average)?",
        {"measure": "duration", "aggregate": "mean"},
    ),
    (r"how long (?:did|does) (?P<subject>.+?) (?:take|run|last)", {"measure": "elapsed"}),
    (r"how long (?:did|does) (?P<subject>.+?) spend", {"measure": "duration"}),
    (r"how hot (?:did|does) (?P<subject>.+?) get", {"measure": "temperature", "aggregate": "max"}),
    (rf"where (?:did|does|do) {_MEASURE} go", {"key": "region", "rank": "most", "limit": "10"}),
    (rf"where (?:is|was) {_MEASURE} spent", {"key": "region", "rank": "most", "limit": "10"}),
    (rf"(?:which|what) (?:{_LIMIT} )?{_KEY} {_USED} the {_EXTREME} {_MEASURE}", {}),
    (
        rf"(?:which|what) (?:{_LIMIT} )?{_KEY} (?:takes?|took|runs?|ran) (?:the )?(?P<rank>longest|shortest)",
        {"measure": "duration"},
    ),
    (
        rf"(?:which|what) (?:{_LIMIT} )?{_KEY} (?:is|was|are|were) (?:the )?(?P<rank>slowest|fastest)",
        {"measure": "duration", "clock": "1"},
    ),
    (
        rf"(?:which|what) (?:{_LIMIT} )?{_KEY} (?:is|was|are|were|ran|got) (?:the )?(?P<rank>hottest|coolest|coldest)",
        {"measure": "temperature"},
    ),
    (
        rf"(?:which|what) (?:{_LIMIT} )?{_KEY} (?:is|was|are|were) called (?:the )?(?P<rank>most|least)(?: often)?",
        {"measure": "calls"},
    ),
    (rf"{_OPENING}(?P<rank>top|bottom) (?:{_LIMIT} )?{_KEY} by {_MEASURE}", {}),
    (rf"{_OPENING}(?:{_LIMIT} )?(?P<rank>slowest|fastest|longest) {_KEY}", {"measure": "duration", "clock": "1"}),
    (rf"{_OPENING}(?:{_LIMIT} )?(?P<rank>hottest|coolest|coldest) {_KEY}", {"measure": "temperature"}),
    (rf"{_OPENING}(?P<percentile>\d{{1,2}}(?:\.\d+)?)(?:st|nd|rd|th) percentile (?:of )?{_MEASURE}", {}),
    (rf"{_OPENING}{_AGGREGATE} (?:of |number of )?{_MEASURE}(?: (?:used|consumed|spent|sent))?", {}),
    (rf"{_OPENING}(?:number of |breakdown of )?{_MEASURE}(?: (?:used|consumed|spent|sent))?", {}),
]

#: One of each form, with the names of the demo. They are offered when a question is not understood.
#: Answered by an analysis, and not by a query.
ANALYSIS_EXAMPLES = ["what drives cpu_temp", "which phase heats the node most", "which nodes run hot"]
EXAMPLES = [
    "how many cache misses occurred during phase solve",
    "how many cache misses did each rank have",
    "how much energy did each phase use",
    "how much energy did run stencil use",
    "how much energy was used between 10:00 and 10:01",
    "how much time was spent in MPI_Allreduce",
    "how much time did rank 3 spend in halo",
    "how much did the temperature increase during run stencil",
    "how long did run stencil take",
    "how long did each iteration take",
    "how long did rank 0 spend in communication",
    "how long does a call to MPI_Send take on average",
    "how many times was MPI_Send called",
    "how many calls to MPI_Send on rank 1",
    "how many messages did rank 0 send",
    "how many bytes were sent per rank",
    "how many ranks were there",
    "how hot did node cn01 get",
    "where did the time go",
    "which phase used the most energy",
    "which rank had the fewest cache misses",
    "which node had the highest peak power",
    "which region took the longest",
    "which iteration was the slowest",
    "which node was the hottest",
    "which region was called most often",
    "top 5 regions by time on rank 3",
    "bottom 3 ranks by energy",
    "3 slowest iterations",
    "hottest node",
    "average power per node between 10:00 and 11:00",
    "average energy per iteration",
    "maximum temperature on node cn02",
    "95th percentile of the duration of MPI_Allreduce",
    "total energy per node",
    "temperature rise per node during run stencil",
    "energy by phase and rank",
    "power every 10 seconds",
    "how much energy did each user use",
    "how much did the temperature of the system increase for job 1007",
    "how much did job 1007 cost",
    "which user used the most node hours",
    "how many jobs failed",
    "average power per rack",
    "what was the PUE per day",
]
