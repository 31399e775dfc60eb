"""The formats that hpcperf reads, and telling them apart by content."""

from itertools import chain

from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.readers import plugins, schedulers, tables, telemetry, tools
from hpcperf.readers.caliper import CALIPER, CALIPER_JSON
from hpcperf.readers.logs import LOG
from hpcperf.readers.otf2 import OTF2
from hpcperf.readers.recording import SPOOL
from hpcperf.readers.source import Format, Source
from hpcperf.readers.tools.signatures import CONVERSIONS
from hpcperf.readers.trace_events import TRACE_EVENTS

_TABLE = schedulers.unless_sacct(tables.TABLE)
TRACE_FORMATS = [SPOOL, OTF2, CALIPER, CALIPER_JSON, TRACE_EVENTS, *tools.OF_PROGRAMS]
#: Tried in this order. Other packages' formats come between the two, since a log or a table can look like anything.
_SPECIFIC = [*TRACE_FORMATS, tools.PERF_STAT, *telemetry.FORMATS, *schedulers.FORMATS]
_GENERAL = [LOG, _TABLE]
RECOGNISED = [*_SPECIFIC, *_GENERAL]
TABLE_FORMATS = [tables.SERIES, tables.INTERVALS, tables.SAMPLES, _TABLE]
_BY_NAME = {entry.name: entry for entry in RECOGNISED + TABLE_FORMATS}
_OTHER_NAMES = {
    "cali": "caliper",
    "json-split": "caliper-json-split",
    "chrome": "trace-event",
    "chrome-trace": "trace-event",
    "cubex": "cube",
    "memaxes": "memory-samples",
    "mitos": "memory-samples",
    "nsys": "nsight",
    "slurm": "sacct",
    "logs": "log",
    "syslog": "log",
    "journald": "log",
    "sge": "gridengine",
    "torque": "pbs",
    "csv": "table",
    "tsv": "table",
    "parquet": "table",
    "xlsx": "table",
}


#: A tool with several kinds of file. Their content tells which one is meant.
_FAMILIES = {
    "geopm": ("geopm-report", "geopm-trace"),
    "hpctoolkit": ("hpctoolkit", "hpctoolkit-xml"),
    "nsight": ("nsight", "nvtx", "nsight-gpu"),
    "perf": ("perf-script", "perf-stat"),
}


def format_named(name: str) -> Format:
    folded = name.strip().lower().replace("_", "-")
    known = {entry.name: entry for entry in plugins.formats()} | _BY_NAME
    folded = _OTHER_NAMES.get(folded, folded)
    if found := known.get(_FAMILIES.get(folded, [folded])[0]):
        return found
    raise HpcperfError(f"{name!r} is not a format. {nearest(name, known)}")


def are_of_one_tool(first: Format, second: Format) -> bool:
    return any({first.name, second.name} <= set(family) for family in _FAMILIES.values())


def is_whole_profile(format_name: str) -> bool:
    return format_name in _BY_NAME and _BY_NAME[format_name].is_whole_profile


def recognise(source: Source) -> Format | None:
    if source.path is None:
        return _TABLE
    head = source.head()
    if not head.strip() or head.startswith(tuple(CONVERSIONS)):
        return None
    return next((entry for entry in chain(_SPECIFIC, plugins.formats(), _GENERAL) if entry.recognises(head)), None)


def unrecognised(source: Source) -> HpcperfError:
    head = source.head()
    if not head.strip():
        return source.error("the file is empty. Check that the tool that wrote it finished.", "byte 0")
    for start, remedy in CONVERSIONS.items():
        if head.startswith(start):
            return source.error(f"it is {remedy}", "byte 0")
    names = ", ".join(entry.name for entry in RECOGNISED)
    return source.error(
        f"it starts with {repr(head[:24])[1:]}, which is none of the formats that hpcperf reads ({names}). "
        "If it is one of them, name it with --format; for a text log of another layout, give --pattern.",
        "byte 0",
    )
