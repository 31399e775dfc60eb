"""Schedulers' accounting logs (Slurm, Grid Engine, PBS, SWF) as jobs and steps. See docs/schedulers.md."""

import re
from dataclasses import replace
from functools import partial
from importlib import import_module

from hpcperf.readers.options import Options
from hpcperf.readers.part import Part
from hpcperf.readers.schedulers import sacct_header
from hpcperf.readers.source import Format, ReadTask, Source

_GRID_ENGINE_RECORD = re.compile(rb"(?:[^:]*:){5}\d+:[^:]*:-?\d+:(?:\d+:){3}(?:[^:]*:){28}")
_PBS_RECORD = re.compile(rb"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d(?:\.\d+)?;[A-Za-z];[^;]+;(?:$|[\w.]+=|[A-Za-z ]+[: ])")
_SWF_RECORD = re.compile(rb"\s*\d+(?:\s+-?\d++\.?\d*+){17}\s*$")
_SWF_HEADER = re.compile(rb"(?m)^;\s*(?:Version|Computer|UnixStartTime|Max(?:Jobs|Records|Procs|Nodes))\s*:")


def _mostly(record: re.Pattern[bytes], head: bytes) -> bool:
    lines = [line for line in head.removeprefix(b"\xef\xbb\xbf").splitlines() if line.strip()[:1] not in b"#;"][:20]
    return bool(lines) and 2 * sum(bool(record.match(line)) for line in lines) >= len(lines)


def _is_swf(head: bytes) -> bool:
    # A table of 18 numbers is SWF only with its header, or with no names and the -1 that stands for unknown.
    bare = _SWF_RECORD.match(head.partition(b"\n")[0]) and head.count(b" -1") > head.count(b"\n")
    return bool(bare or _SWF_HEADER.search(head)) and _mostly(_SWF_RECORD, head)


def _read(module: str, part: Part) -> None:
    import_module(f"{__name__}.{module}").read(part)


def _plan(module: str, source: Source, options: Options) -> list[ReadTask]:
    return [partial(_read, module)]


SACCT = Format("sacct", sacct_header.recognises, partial(_plan, "sacct"))
FORMATS = [
    Format("gridengine", partial(_mostly, _GRID_ENGINE_RECORD), partial(_plan, "gridengine")),
    Format("pbs", partial(_mostly, _PBS_RECORD), partial(_plan, "pbs")),
    Format("swf", _is_swf, partial(_plan, "swf")),
    SACCT,
]


def _read_workbook(otherwise: list[ReadTask], part: Part) -> None:
    from hpcperf.readers.schedulers.sacct_workbook import holds_sacct

    for read in SACCT.plan(part.source, part.options) if holds_sacct(part) else otherwise:
        read(part)


def unless_sacct(table: Format) -> Format:
    """The plain table, unless `--header` or a workbook's header, which no first bytes show, is sacct's."""

    def plan(source: Source, options: Options) -> list[ReadTask]:
        if source.path and sacct_header.are_sacct_names(options.header, abbreviated=True):
            return SACCT.plan(source, options)
        if source.path and source.head().startswith(sacct_header.ZIP):
            return [partial(_read_workbook, table.plan(source, options))]
        return table.plan(source, options)

    return replace(table, plan=plan)
