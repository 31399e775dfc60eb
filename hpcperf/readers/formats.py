"""The formats that hpcperf reads, and telling them apart by content."""

from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.readers import schedulers, tables, telemetry
from hpcperf.readers.caliper import CALIPER, CALIPER_JSON
from hpcperf.readers.otf2 import OTF2
from hpcperf.readers.source import Format, Source
from hpcperf.readers.trace_events import TRACE_EVENTS

_TABLE = schedulers.unless_sacct(tables.TABLE)
TRACE_FORMATS = [OTF2, CALIPER, CALIPER_JSON, TRACE_EVENTS]
#: Tried in this order. A plain table can look like anything, so it comes last.
RECOGNISED = [*TRACE_FORMATS, *telemetry.FORMATS, *schedulers.FORMATS, _TABLE]
TABLE_FORMATS = [tables.SERIES, tables.INTERVALS, tables.SAMPLES, _TABLE]
_BY_NAME = {entry.name: entry for entry in RECOGNISED + TABLE_FORMATS}
_OTHER_NAMES = {
    "cali": "caliper",
    "json-split": "caliper-json-split",
    "chrome": "trace-event",
    "chrome-trace": "trace-event",
    "slurm": "sacct",
    "sge": "gridengine",
    "torque": "pbs",
    "csv": "table",
    "tsv": "table",
    "parquet": "table",
    "xlsx": "table",
}


def format_named(name: str) -> Format:
    folded = name.strip().lower().replace("_", "-")
    if found := _BY_NAME.get(_OTHER_NAMES.get(folded, folded)):
        return found
    raise HpcperfError(f"{name!r} is not a format. {nearest(name, _BY_NAME)}")


def recognise(source: Source) -> Format | None:
    if source.path is None:
        return _TABLE
    head = source.head()
    return next((entry for entry in RECOGNISED if head.strip() and entry.recognises(head)), None)


def unrecognised(source: Source) -> HpcperfError:
    head = source.head()
    if not head.strip():
        return source.error("the file is empty. Check that the tool that wrote it finished.", "byte 0")
    names = ", ".join(entry.name for entry in RECOGNISED)
    return source.error(
        f"it starts with {repr(head[:24])[1:]}, which is none of the formats that hpcperf reads ({names}). "
        "If it is one of them, name it with --format.",
        "byte 0",
    )
