"""What columns are usually called."""

import re
import unicodedata

from hpcperf.model.metrics import unit_in_name, words_of
from hpcperf.model.units import dimension_of, split_unit


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


#: The keys of the names that each role goes by, the most telling first.
ROLE_NAMES = {
    "time": _names(
        "timestamp datetime time ts stamp epoch unixtime unixtimestamp epochtime unix sampletime localtime timeofday t "
        "zeitstempel zeit uhrzeit heure hora date day datum fecha elapsed elapsedtime seconds secs sec"
    ),
    "date": _names("date day datum fecha"),
    "start": _names("start starttime begin begintime tstart timestart started startts starttimestamp enter from t0"),
    "end": _names("end endtime stop stoptime tend timeend ended endts endtimestamp finish finished leave to t1"),
    "duration": _names("duration dur elapsed elapsedtime length"),
    "node": _names("node hostname host nodename nodeid computenode producername server machine knoten"),
    "rank": _names("rank mpirank rankid"),
    "process": _names("pid process processid proc"),
    "thread": _names("thread threadid tid ompthread"),
    "region": _names("region regionname function functionname routine kernel kernelname name event task"),
    "phase": _names("phase phasename"),
    "iteration": _names("iteration iter timestep step"),
    "metric": _names("metric metricname field counter quantity parameter measurement name sensor sensorname variable"),
    "value": _names("value val reading metricvalue"),
}
DEVICE_INDEXES = _names("gpu index gpuindex gpuid device deviceid deviceindex")
#: Columns that say which thing was measured, even where they hold numbers.
INDEXES = DEVICE_INDEXES + _names("socket socketid cpu cpuid core coreid package numa channel outlet port rack line")
#: Of those, the ones that can as well be a load.
INDEXES_OR_LOADS = _names("gpu cpu core package socket rack outlet line")
IDENTITIES = INDEXES + _names("sensor sensorname sensorid meter meterid uuid gpuuuid pcibusid serial cluster room pdu")
STATUS = re.compile(r"status|state|health|mode|comment|note|remark|message|quality|flag|alarm|reason|job|user|phase")

_LAST_WORDS = {"min": "min", "seconds": "s", "secs": "s", "sec": "s"}
_QUALIFIERS = re.compile(r"\b(utc|gmt|local|iso|8601)\b")
_BRACKETS = re.compile(r"\(.*\)|\[.*\]")


def plain_header(text: str) -> str:
    """A header on one line, with ordinary brackets for the full-width ones."""
    return re.sub(r"[\uff01-\uff5e]", lambda wide: unicodedata.normalize("NFKC", wide[0]), " ".join(text.split()))


def time_unit_in(header: str) -> str:
    name, unit = split_unit(header)
    unit = unit or unit_in_name(name) or _LAST_WORDS.get(words_of(name).rpartition(" ")[2], "")
    return unit if dimension_of(unit) == "time" else ""


def key_of(header: str) -> str:
    """A name without its case, punctuation, zone or unit of time: `Start time (ms)` gives `starttime`."""
    name = _BRACKETS.sub("", header)
    words = _QUALIFIERS.sub("", words_of(name)).split()
    return "".join(words[:-1] if len(words) > 1 and time_unit_in(name) else words)


def label_name(header: str) -> str:
    return "device" if key_of(header) in DEVICE_INDEXES else header.lower()


def column_named(headers: list[str], columns: list[int], keys: tuple[str, ...]) -> int | None:
    """Of some columns, the one with the most telling name."""
    found = {key_of(headers[column]): column for column in reversed(columns)}
    return next((found[key] for key in keys if key in found), None)


def as_meaning(name: str) -> str:
    """A metric's name as it can stand on the right of a `--column` rule."""
    return re.sub(r"[\[\]:@=]", "_", name)
