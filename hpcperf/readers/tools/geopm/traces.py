"""The header and rows of GEOPM's traces, which hold either a host's signals or its processes' events."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import SECOND
from hpcperf.readers.part import Part
from hpcperf.readers.source import HEAD_BYTES
from hpcperf.readers.tables import counts
from hpcperf.readers.tables.cells import Cells, matches, to_numpy
from hpcperf.readers.telemetry.lines import NUMBER, LineFaults, Lines, padded_columns, read_lines
from hpcperf.readers.tools.geopm.events import Events
from hpcperf.readers.tools.geopm.regions import Regions
from hpcperf.readers.tools.geopm.report import check_version
from hpcperf.readers.tools.geopm.signals import Signals
from hpcperf.readers.tools.start_times import start_at

_TIMES = ("TIME", "TIMESTAMP", "SECONDS")
_COLUMNS = re.compile(rf"(?im)^(?!#)(?=.*[|;\t,])(.*[|;\t,] *)?({'|'.join(_TIMES)}) *([|;\t,].*)?$")
_NO_ROW = rf"(?i)^[|;\t, ]*$|\b({'|'.join(_TIMES)})\b"
Rows = tuple[dict[str, Cells], Array, Array]


def read(part: Part) -> None:
    with part.source.open_text() as text:
        head = text.read(HEAD_BYTES)
    header = _header(head)
    check_version(part.source, header.get("geopm_version", ""))
    part.is_trace = True
    part.metadata = {
        key: header[name] for name, key in (("profile_name", "profile"), ("agent", "agent")) if name in header
    }
    start_at(part, header.get("start_time", ""))
    faults, regions = LineFaults(part), Regions(part)
    reader: Signals | Events | None = None
    for columns, time, numbers in _rows(part, head, faults):
        if not reader:
            has_events = "EVENT" in columns or "PROGRESS" in columns
            reader = (Events if has_events else Signals)(part, regions, header.get("node_name", ""), faults)
        reader.add(columns, time, numbers)
    faults.report("a GEOPM trace")
    if reader:
        reader.finish()
    regions.finish()


def _header(head: str) -> dict[str, str]:
    lines = re.findall(r'(?m)^[ "]*# ?"?(\w+)"? ?: *(.*?)[\s,;|"]*$', head)
    return {key: value.strip('"') for key, value in lines}


def _rows(part: Part, head: str, faults: LineFaults) -> Iterator[Rows]:
    """The columns by their names, and each row's time and line. A spreadsheet may have changed the separator."""
    header = _COLUMNS.search(head.replace('"', ""))
    if not header:
        raise part.source.error("no line names the columns, with TIME among them. Is the trace cut off?", "header")
    separator = next(mark for mark in "|;\t," if mark in header[0])
    names = [re.sub(r"\s+", "_", name.strip()) for name in header[0].split(separator)]
    names = [signal.upper() + dash + place.lower() for signal, dash, place in (name.partition("-") for name in names)]
    for lines in read_lines(part.source, faults, separator):
        texts = pc.replace_substring(lines.texts, '"', "")
        texts = texts if separator == "," else pc.replace_substring(texts, ",", ".")
        lines = Lines(texts, lines.numbers).where(matches(texts, rf"^[^#].*\{separator}") & ~matches(texts, _NO_ROW))
        if len(lines.numbers):
            cells = pc.split_pattern(lines.texts, separator)
            columns = dict(zip(names, map(pc.utf8_trim_whitespace, padded_columns(cells, len(names))), strict=True))
            stamps = next(columns[name] for name in _TIMES if name in columns)
            good = (to_numpy(pc.list_value_length(cells)) == len(names)) & matches(stamps, NUMBER)
            time = np.full(len(good), MISSING)
            time[good] = counts.scale(stamps.filter(good), SECOND) if good.any() else 0
            good &= time != MISSING
            faults.keep(lines, good, "its cells do not fit the header")
            faults.good += int(good.sum())
            if good.any():
                yield {name: column.filter(good) for name, column in columns.items()}, time[good], lines.numbers[good]
