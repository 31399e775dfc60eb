"""What profilers and samplers write. A reader, and its library, is loaded only when its format is met."""

import re
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

from hpcperf.readers.options import Options
from hpcperf.readers.source import Format, ReadTask, Source
from hpcperf.readers.tools import signatures


def _plan(module: str, source: Source, options: Options) -> list[ReadTask]:
    """A module has `read(part)`; or `plan(source)`, if several tasks can share a source."""
    reader = import_module(f"{__name__}.{module}")
    return list(reader.plan(source)) if hasattr(reader, "plan") else [reader.read]


def _matches(signature: re.Pattern[bytes], head: bytes) -> bool:
    return bool(signature.search(head.removeprefix(b"\xef\xbb\xbf")))


def _format(
    name: str,
    signature: re.Pattern[bytes],
    module: str,
    members: Callable[[Path], list[Path]] = lambda path: [],
    *,
    is_whole_profile: bool = False,
) -> Format:
    return Format(name, partial(_matches, signature), partial(_plan, module), members, is_whole_profile)


def _database_files(path: Path) -> list[Path]:
    if path.name.startswith("experiment.xml"):
        return sorted(path.parent.glob("*.metric-db"))
    others = [path.with_name(name) for name in ("profile.db", "cct.db", "trace.db")]
    return [other for other in others if path.name == "meta.db" and other.is_file()]


#: These hold a program's regions or samples.
OF_PROGRAMS = [
    _format("cube", signatures.CUBE, "cube", is_whole_profile=True),
    _format("darshan", signatures.DARSHAN, "darshan.records"),
    _format("hpctoolkit", signatures.HPCTOOLKIT, "hpctoolkit.database", _database_files, is_whole_profile=True),
    _format(
        "hpctoolkit-xml", signatures.HPCTOOLKIT_XML, "hpctoolkit.experiment", _database_files, is_whole_profile=True
    ),
    _format("nsight", signatures.NSIGHT, "nsight.database"),
    _format("nvtx", signatures.NVTX, "nsight.ranges"),
    _format("nsight-gpu", signatures.NSIGHT_GPU, "nsight.gpu_work"),
    _format("tau", signatures.TAU, "tau", is_whole_profile=True),
    _format("geopm-report", signatures.GEOPM_REPORT, "geopm.report", is_whole_profile=True),
    _format("geopm-trace", signatures.GEOPM_TRACE, "geopm.traces"),
    _format("memory-samples", signatures.MEMORY_SAMPLES, "memory"),
    _format("perf-script", signatures.PERF_SCRIPT, "perf.script"),
]
PERF_STAT = _format("perf-stat", signatures.PERF_STAT, "perf.stat")
