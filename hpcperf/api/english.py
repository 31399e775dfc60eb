"""English questions that an analysis answers, and not a query. As there, every word must be accounted for."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.result import Result
from hpcperf.query.answer import answer
from hpcperf.query.english import MAX_LENGTH, compile_english
from hpcperf.query.english_forms import MEASURE_WORDS
from hpcperf.query.parser import parse
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Literal, Name, Test
from hpcperf.store.catalog import Catalog

if TYPE_CHECKING:
    from hpcperf.analysis.drivers_study import Selection

_WHICH = r"(?:which|what)(?: (?:metrics?|variables?|drivers?|factors?|series))?"
_DRIVES = (
    r"(?:drives?|drove|(?:is|was|are) driving|affects?|affected|influences?|influenced|explains?|determines?|raises?"
    r"|correlates? with|correlated with|(?:is|was|are|were) (?:correlated|associated) with)"
)
_HEATS = r"(?:heats?|heated|warms?|warmed|(?:is|was|are) heating)(?: up)?"
_PART = r"(?:the |my |our |a |each )?(?P<part>[\w.]+(?: \w+)??)(?: up)?"
_MOST = r"(?: (?:the )?most)?"
_ROWS = r"(?P<by>phase|job)s?"
_PLACES = r"(?P<by>node|rack)s?"
_TOO_HOT = (
    r"(?:(?:too |unusually |abnormally )?hot|(?:hotter|warmer) than (?:expected|(?:they|it) should(?: be)?"
    r"|(?:their|its) (?:power|load) explains|the (?:others|rest)))"
)
_COOLING = r"(?:the )?cooling(?: power| plant| load)?"
_DEPENDS = r"(?:depend on|correlate with|vary with|follow)"
_BY_KEY = r"(?: by (?P<key>[\w.]+))?"
_PROGRAM = (
    r"(?P<program>it|(?:my|the|this|our) (?:run|program|code|application)|(?:the )?(?:run )?\S+|run ['\"].+['\"])"
)
_SLOW = r"(?:so |too |this )?(?:slow|slowly|inefficient|long)"
_SHOW = r"(?:(?:what|where|which)(?: is|'s| are| was| were) |find |show(?: me)? |list )?"
_WAITS = r"(?:the |its )?(?:(?:worst|longest|biggest|largest|main) )?(?:mpi )?wait(?:s| states?)?"
_WAIT_MOST = r"wait(?:ing)?(?: (?:the )?(?:most|longest))?"
#: The first that matches counts.
_FORMS = [
    ("diagnose", rf"why (?:is|was) {_PROGRAM} (?:running )?{_SLOW}"),
    ("diagnose", rf"why (?:does|did) {_PROGRAM} (?:run|take) {_SLOW}"),
    ("diagnose", rf"what (?:makes|made) {_PROGRAM} {_SLOW}"),
    ("diagnose", rf"what (?:slows|slowed|is slowing) (?:down )?{_PROGRAM}(?: down)?"),
    ("diagnose", rf"what(?: is|'s| was| went) wrong(?: (?:with|in) {_PROGRAM})?"),
    ("diagnose", rf"(?:what|where)(?: is|'s| are| was| were) the (?:bottleneck|problem)s?(?: (?:of|in) {_PROGRAM})?"),
    ("diagnose", rf"diagnose(?: {_PROGRAM})?"),
    ("waits", rf"{_SHOW}{_WAITS}(?: (?:of|in) {_PROGRAM})?"),
    ("waits", rf"(?:where|why) (?:do|did|are|were) (?:the )?ranks {_WAIT_MOST}(?: in {_PROGRAM})?"),
    ("waits", rf"(?:where|why) (?:does|did) {_PROGRAM} {_WAIT_MOST}"),
    ("waits", rf"who (?:waits|waited|(?:is|was) waiting) (?:for|on) whom?(?: in {_PROGRAM})?"),
    ("waits", rf"(?:which|what) ranks (?:wait|waited|(?:are|were) waiting)(?: in {_PROGRAM})?"),
    ("waits", rf"(?:who|what|which ranks?) (?:causes?|caused) {_WAITS}(?: (?:of|in) {_PROGRAM})?"),
    ("cooling", rf"how does {_COOLING} {_DEPENDS} (?:the )?(?:it )?load(?: and (?:the )?temperature)?"),
    ("cooling", rf"{_WHICH} {_DRIVES} {_COOLING}"),
    ("heat", rf"(?:which|what) {_ROWS} {_HEATS} {_PART}{_MOST}"),
    ("heat", rf"(?:which|what) {_ROWS} (?:raises?|raised|increases?|increased) (?:the )?(?P<part>.+?){_MOST}"),
    ("heat", rf"(?:which|what) {_ROWS} (?:makes?|made) {_PART} (?:the )?hottest"),
    ("heat", rf"(?:which|what) {_ROWS} (?:produces?|produced|generates?|generated|causes?|caused) (?:the )?most heat"),
    ("heat", rf"(?:by )?how (?:much|many degrees) (?:does|did) (?:each|every) {_ROWS} (?:heat|warm)(?: up)? {_PART}"),
    ("heat", rf"how many degrees (?:does|did) (?:each|every) {_ROWS} add"),
    ("heat", rf"(?:show (?:me )?)?(?:the )?(?:degrees|heat) (?:per|by|of each) {_ROWS}"),
    ("heat", rf"(?:which|what) {_PLACES} (?:runs?|ran|(?:is|are|was|were)(?: running)?) {_TOO_HOT}"),
    ("heat", rf"(?:do|does|did|is|are) any {_PLACES} (?:run |running )?{_TOO_HOT}"),
    ("heat", rf"(?:are there|show(?: me)?|list|find)(?: any| the)? hot {_PLACES}"),
    ("heat", rf"(?:which|what) {_PLACES} (?:overheats?|overheated|(?:is|are) overheating)"),
    ("correlate", rf"{_WHICH} {_HEATS} {_PART}{_MOST}"),
    ("correlate", rf"(?:what (?:makes|made)|why (?:is|was|are|were)) {_PART} (?:so )?hot"),
    ("correlate", rf"{_WHICH} {_DRIVES} (?P<target>.+?){_MOST}"),
    ("correlate", r"(?:what are |show (?:me )?|list |find )?(?:the )?(?:main )?drivers (?:of|for) (?P<target>.+)"),
    ("correlate", rf"what does (?P<target>.+?) {_DEPENDS}"),
    ("correlate", r"(?:how )?(?:much )?(?:does|do|did) (?P<drivers>.+?) (?:drive|affect|influence) (?P<target>.+)"),
    ("correlate", rf"(?:how )?(?:much )?(?:does|do|did) (?P<drivers>.+?) (?:heat|warm)(?: up)? {_PART}"),
    ("correlate", rf"(?:how )?(?:does|did) (?P<target>.+?) {_DEPENDS} (?P<drivers>.+)"),
    ("correlate", r"(?:is|was) (?P<target>.+?) (?:(?:correlated|associated) with|related to) (?P<drivers>.+)"),
    ("correlate", r"correlate (?P<target>.+?) (?:with|and|against) (?P<drivers>.+)"),
    ("correlate", r"(?:what is )?(?:the )?correlation (?:between|of) (?P<target>.+?) (?:and|with) (?P<drivers>.+)"),
    ("compare", rf"compare (?P<runs>.+?){_BY_KEY}"),
    ("compare", rf"how (?:does|did) (?P<runs>.+? (?:compare (?:with|to)|differ from) .+?){_BY_KEY}"),
    ("compare", rf"(?:what changed|(?:what is |what's )?(?:the )?difference) between (?P<runs>.+?){_BY_KEY}"),
]  # fmt: skip
#: Their forms name runs themselves, and take no qualifiers.
_NAME_RUNS = ("compare", "diagnose", "waits")
_QUALIFIER = re.compile(
    r" (?:(?:in|during|for|of) run (?P<run>\S+)|(?:on|of|for) (?P<kind>nodes? )?(?P<node>\S+)"
    r"|(?:per|by|on each|for each|in each) (?P<by>node|period))$",
    re.IGNORECASE,
)
_LIST = re.compile(r",? (?:and|with|to|against|versus|vs\.?|compare with|compare to|differ from) |, ", re.IGNORECASE)
_MOST_WAITS = 5
_LONGEST_CALLS = (
    "SELECT sum(duration) AS seconds WHERE activity IN ('communication', 'synchronization'){} "
    "GROUP BY region ORDER BY seconds DESC LIMIT 3"
)
_WHOLE = ("node", "system", "machine", "server", "cluster")
_PART_WORDS = {"cpu": "cpu", "processor": "cpu", "gpu": "gpu", "accelerator": "gpu", "memory": "memory"}
_OTHER_WORDS = {"phases": "phase", "phase": "phase", "message rate": "messages", "cpu frequency": "frequency"}


@dataclass(frozen=True)
class _Reading:
    """A question, as the words that fill a form's slots."""

    command: str
    slots: dict[str, str]
    meter: str | None = None
    attribution: str = "auto"

    def selection(self) -> "Selection":
        from hpcperf.analysis.drivers_study import Selection

        nodes = (self.slots["node"],) if "node" in self.slots else ()
        return Selection(self.slots.get("run"), nodes, meter=self.meter)

    def options(self, *names: str) -> list[str]:
        return [word for name in names if name in self.slots for word in (f"--{name}", self.slots[name])]


def _unquoted(words: str) -> str:
    return words.strip().strip("'\"")


def _read(catalog: Catalog, question: str) -> _Reading | None:
    text = whole = " ".join(question.translate(str.maketrans("’‘“”", "''\"\"")).split()).rstrip("?.! ")
    qualifiers: dict[str, str] = {}
    while match := _QUALIFIER.search(text):
        found = {name: _unquoted(match[name]) for name in ("run", "node", "by") if match[name]}
        is_unknown = "node" in found and not match["kind"] and found["node"] not in catalog.machine_nodes
        if is_unknown or found.keys() & qualifiers.keys():
            break
        text, qualifiers = text[: match.start()], qualifiers | found
    for command, pattern in _FORMS:
        if match := re.fullmatch(pattern, whole if command in _NAME_RUNS else text, re.IGNORECASE):
            slots = {name: words for name, words in match.groupdict().items() if words}
            if command in _NAME_RUNS:
                return _Reading(command, slots)
            if "by" not in qualifiers or command == "correlate":
                slots |= qualifiers
                return _Reading(command, slots | ({"by": slots["by"].lower()} if "by" in slots else {}))
    return None


def _temperature(catalog: Catalog, words: str) -> str:
    """The metric that `the gpu` or `the node` stands for, where something is said to heat it."""
    from hpcperf.analysis.heat_sensors import find_temperature

    part = re.sub(r"s$|(^| )temp(erature)?$", "", words.lower())
    if part in ("", *_WHOLE, *_PART_WORDS):
        return find_temperature(Scope(catalog), _PART_WORDS.get(part, "")).name
    name = _metric(catalog, words)
    temperatures = {one.metric.name for one in catalog.series if one.metric.quantity == "temperature"}
    if name not in temperatures:
        raise HpcperfError(f"There is no temperature {words!r}. {nearest(words, temperatures)}")
    return name


def _metric(catalog: Catalog, words: str) -> str:
    """A metric's name, however it is spaced; a word for a measure; or else the words, for the analysis to refuse."""
    words = _unquoted(re.sub(r"^(the|its|our|my) ", "", words, flags=re.IGNORECASE))
    plain = re.sub(r"[ _-]+", " ", words.casefold())
    names = {re.sub(r"[ _-]+", " ", one.metric.name.casefold()): one.metric.name for one in catalog.series}
    for candidate in (plain, re.sub(r" (use|usage|consumption|draw)$", "", plain)):
        if name := names.get(candidate):
            return name
        match = re.fullmatch(r"(?:(\w+) )?temp(?:erature)?(?: of the (\w+))?", candidate)
        if match and (part := match[1] or match[2] or "node") in (*_WHOLE, *_PART_WORDS):
            return _temperature(catalog, part)
        if name := _OTHER_WORDS.get(candidate) or MEASURE_WORDS.get(candidate):
            return name
    return words


def _correlate(catalog: Catalog, reading: _Reading) -> tuple[list[str], Result]:
    from hpcperf.analysis.correlation import correlate

    slots = reading.slots
    target = _temperature(catalog, slots["part"]) if "part" in slots else _metric(catalog, slots["target"])
    drivers = [_metric(catalog, words) for words in _LIST.split(slots["drivers"])] if "drivers" in slots else []
    result = correlate(catalog, target, drivers, slots.get("by"), reading.selection())
    return ["correlate", "STORE", target, *drivers, *reading.options("by", "run", "node")], result


def _heat(catalog: Catalog, reading: _Reading) -> tuple[list[str], Result]:
    from hpcperf.analysis.heat import heat

    options = reading.options("by", "run", "node")
    if reading.command == "cooling":
        return ["heat", "STORE", "--cooling", *options], heat(catalog, cooling=True, selection=reading.selection())
    temperature = _temperature(catalog, reading.slots.get("part", "node"))
    result = heat(catalog, reading.slots["by"], temperature=temperature, selection=reading.selection())
    return ["heat", "STORE", *options, "--temperature", temperature], result


def _compare(catalog: Catalog, reading: _Reading) -> tuple[list[str], Result]:
    from hpcperf.analysis.compare import compare

    names = _LIST.split(reading.slots["runs"])
    runs = [_unquoted(re.sub(r"^(the )?runs? ", "", name, flags=re.IGNORECASE)) for name in names]
    by = [reading.slots["key"]] if "key" in reading.slots else []
    result = compare(catalog, runs, by=by, attribution=reading.attribution, meter=reading.meter)
    return ["compare", "STORE", *runs, *(["--by", *by] if by else [])], result


def _diagnose(catalog: Catalog, reading: _Reading) -> tuple[list[str], Result]:
    from hpcperf.api.diagnose import diagnose_runs
    from hpcperf.diagnosis.language.reading import read_definitions
    from hpcperf.diagnosis.subject import Options

    words = reading.slots.get("program", "it")
    is_any = words not in catalog.runs and re.fullmatch(r"it|\w+ (run|program|code|application)", words, re.IGNORECASE)
    run = None if is_any else _unquoted(re.sub(r"^(the )?(run )?", "", words, flags=re.IGNORECASE))
    options, command = Options(meter=reading.meter, attribution=reading.attribution), ["diagnose", "STORE"]
    command += ["--run", run] if run else []
    if reading.command == "diagnose":
        return command, diagnose_runs(catalog, run, read_definitions(), options)
    result = diagnose_runs(catalog, run, read_definitions(), replace(options, threshold=0))
    return [*command, "--threshold", "0"], _only_waits(catalog, run, result)


def _only_waits(catalog: Catalog, run: str | None, diagnosis: Result) -> Result:
    """A tracer may hide the worst wait, so the calls that take longest are named too."""
    from hpcperf.diagnosis.language.vocabulary import STARTUP_WAIT, WAIT_STATES

    found = diagnosis.to_pandas()
    is_wait = found["property"].isin([*WAIT_STATES, STARTUP_WAIT]) | found["waits_in"].astype(bool)
    waits = found[is_wait].sort_values("seconds", ascending=False, kind="stable")
    notes = [f"These are the longest waits among its findings ({min(len(waits), _MOST_WAITS)} of {len(waits):,})."]
    of_run = f" AND {Test('=', Name('run'), (Literal(run),))}" if run else ""
    calls = answer(catalog, parse(_LONGEST_CALLS.format(of_run)), None, "auto").rows()
    if calls:
        longest = ", ".join(f"{call['region']} ({call['seconds']:.3g} s)" for call in calls)
        notes.append(f"Waiting or not, the calls that communicate or synchronise longest are {longest}.")
    return replace(diagnosis, _frame=waits[:_MOST_WAITS].reset_index(drop=True), notes=notes + diagnosis.notes)


def _answer(catalog: Catalog, reading: _Reading, meter: str | None, attribution: str) -> Result:
    analyse = {"correlate": _correlate, "compare": _compare, "diagnose": _diagnose, "waits": _diagnose}
    words, result = analyse.get(reading.command, _heat)(catalog, replace(reading, meter=meter, attribution=attribution))
    words += ["--meter", meter] if meter else []
    words += ["--attribution", attribution] if attribution != "auto" and reading.command in _NAME_RUNS else []
    return replace(result, notes=[f"The question was read as: {shlex.join(['hpcperf', *words])}", *result.notes])


def analysis_for(catalog: Catalog, question: str) -> Callable[[str | None, str], Result] | None:
    """A function of the meter and the rule; None if no analysis has a form for the question, or a query answers it."""
    if len(question) > MAX_LENGTH or not (reading := _read(catalog, question)):
        return None
    if reading.command == "waits" and bool(catalog.runs) != bool(catalog.jobs.parts):  # jobs wait too, in the queue
        return partial(_answer, catalog, reading) if catalog.runs else None
    try:
        compile_english(catalog, question)
    except HpcperfError:
        return partial(_answer, catalog, reading)
    return None
