"""What sites' monitoring writes, read as series. See docs/telemetry.md."""

import re
from functools import partial
from importlib import import_module

from hpcperf.readers.options import Options
from hpcperf.readers.part import Part
from hpcperf.readers.source import Format, ReadTask, Source
from hpcperf.readers.telemetry import companions, signatures


def _read(module: str, part: Part) -> None:
    import_module(f"{__name__}.{module}").read(part)  # late, since the readers load pyarrow and pandas


def _plan(module: str, source: Source, options: Options) -> list[ReadTask]:
    return [partial(_read, module)]


def _matches(signature: re.Pattern[str], head: bytes) -> bool:
    return bool(signature.search(head.decode("utf-8-sig", "replace")))


def _format(name: str, signature: re.Pattern[str], members: companions.Finder = companions.none) -> Format:
    return Format(name, partial(_matches, signature), partial(_plan, name), members)


FORMATS = [
    _format("clustercockpit", signatures.CLUSTERCOCKPIT, companions.of_job),
    _format("prometheus", signatures.PROMETHEUS),
    _format("powerapi", signatures.POWERAPI),
    _format("ldms", signatures.LDMS, companions.of_ldms_file),
    _format("turbostat", signatures.TURBOSTAT),
    _format("ipmi", signatures.IPMI),
    _format("influx", signatures.INFLUX),
]
