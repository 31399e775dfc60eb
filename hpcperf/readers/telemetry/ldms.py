"""LDMS's store_csv: a row for each sample of a producer, with the header above or in a file of its own."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import MISSING, Array
from hpcperf.readers.part import Part
from hpcperf.readers.source import Source
from hpcperf.readers.tables.cells import Cells, Coded, are_placeholders, matches, to_numpy
from hpcperf.readers.tables.groups import Key
from hpcperf.readers.telemetry import companions
from hpcperf.readers.telemetry.channels import Channels, Reading, TrackIndex
from hpcperf.readers.telemetry.lines import (
    LONGEST_LINE,
    NUMBER,
    LineFaults,
    Lines,
    csv_cells,
    csv_columns,
    header_runs,
    read_lines,
)
from hpcperf.readers.telemetry.signatures import LDMS_HEADER
from hpcperf.readers.telemetry.stamps import Stamps

_NODES = ("producername", "producer", "compid")
_TIE_BREAKERS = ("instance", "component_id")
_BOOKKEEPING = re.compile(r"Time_usec|DT|DT_usec|job_?id|app_id|.*\.(udata|userdata|[fF]lag)")
#: A set does not say which metrics are running totals. These are, in the samplers of /proc and of InfiniBand.
_COUNTER = re.compile(
    r"(?!.*\.rate)((ib\.)?(port_)?(rx|tx|rcv|xmit)_.*|pg[a-z_]+|pswp(in|out)|(reads|writes)_(comp|merg).*|sect_.*"
    r"|(per_core_)?(user|nice|sys|idle|iowait|irq|softirq|steal|guest|guest_nice)\d*|(read|write)_bytes.*)"
)
_UNITS = {
    "B": re.compile(r"(rx|tx|read|write)_bytes(#.*)?"),
    "KiB": re.compile(
        r"(Mem|Swap)(Total|Free|Available|Cached)|Buffers|Cached|(Ina|A)ctive(\(\w+\))?|Dirty|Shmem|Slab"
    ),
}


def read(part: Part) -> None:
    assert part.source.path
    channels, stamps = Channels(part, "ldms", _TIE_BREAKERS), Stamps(part)
    sources = [part.source]
    if companions.is_ldms_header(part.source.path):
        sources = [Source(str(path), path) for path in companions.of_ldms_file(part.source.path)]
        if not sources:
            raise part.source.error("this is only a header, and the file of its rows is not beside it.", "line 1")
    for source in sources:
        _read_store(part, source, channels, stamps)
    channels.finish()


def _read_store(part: Part, source: Source, channels: Channels, stamps: Stamps) -> None:
    faults, header = LineFaults(part, source), _separate_header(part, source)
    schemas: dict[str, _Schema] = {}
    for block in read_lines(source, faults, ","):
        runs = list(header_runs(block, matches(block.texts, f"^{LDMS_HEADER}"), header))
        for header, rows in runs:
            if not rows.any():
                continue
            if not header:
                cause = "no header names the columns. Put the store's .HEADER file beside this one, or use --header."
                raise source.error(cause, f"line {block.numbers[rows][0]}")
            if header not in schemas:
                schemas[header] = _Schema(header, channels, stamps, faults)
            schemas[header].add(block.where(rows))
    faults.report("from LDMS's store_csv, and that its header is its own")


def _separate_header(part: Part, source: Source) -> str:
    assert source.path
    if not part.options.header and (path := companions.ldms_header(source.path)):
        with Source(str(path), path).open_text() as text:
            return text.readline(LONGEST_LINE).strip()
    return ",".join(part.options.header)


def _reading(column: str) -> Reading:
    name = column.removesuffix(".value")
    unit = next((unit for unit, pattern in _UNITS.items() if pattern.fullmatch(name)), "")
    return Reading(name, unit, Kind.COUNTER if _COUNTER.fullmatch(name) else None)


class _Schema:
    """The rows under one header."""

    def __init__(self, header: str, channels: Channels, stamps: Stamps, faults: LineFaults) -> None:
        self._channels, self._stamps, self._faults = channels, stamps, faults
        self._names = csv_cells(header.removeprefix("#"))
        self._labels: list[int] = []
        self._metrics: list[int] = []
        self._index = TrackIndex(self._tracks_of)

    def _sort_columns(self, columns: list[Cells]) -> None:
        for column, name in list(enumerate(self._names))[1:]:
            cells = columns[column]
            is_text = not matches(cells, NUMBER).any() and not are_placeholders(cells).all()
            is_label = is_text or name.lower() in _NODES + _TIE_BREAKERS
            if self._channels.role_of(name) in ("node", "label") or (is_label and not _BOOKKEEPING.fullmatch(name)):
                self._labels.append(column)
            elif not _BOOKKEEPING.fullmatch(name):
                self._metrics.append(column)

    def _tracks_of(self, texts: Key) -> list[int]:
        labels = {self._names[column]: text for column, text in zip(self._labels, texts, strict=True)}
        node = labels.pop(self._channels.node_label(labels, _NODES), "")
        return [self._channels.track(_reading(self._names[column]), node, labels) for column in self._metrics]

    def _times(self, columns: list[Cells]) -> Array:
        times = self._stamps.unix(columns[0])
        if self._names[1:2] != ["Time_usec"]:
            return times
        # A stamp in seconds has its own fraction. One in whole milliseconds leaves the rest to Time_usec.
        adds = matches(columns[0], r"^\d{13}$") & matches(columns[1], r"^\d{1,6}$") & (times != MISSING)
        return np.asarray(times + to_numpy(pc.if_else(adds, columns[1], "0").cast(pa.int64())) % 1000 * 1000)

    def add(self, lines: Lines) -> None:
        columns, numbers = csv_columns(lines, len(self._names), self._faults)
        times = self._times(columns)
        timed = times != MISSING
        self._faults.drop(numbers[~timed], "its first cell is not a Unix time")
        columns, numbers, times = [cells.filter(timed) for cells in columns], numbers[timed], times[timed]
        if not len(times):
            return
        if not self._labels and not self._metrics:
            self._sort_columns(columns)
        self._faults.good += len(times)
        tracks = self._index.of([Coded.of(columns[column]) for column in self._labels], len(times))
        for column, series in zip(self._metrics, tracks.T, strict=True):
            self._channels.add(series, times, self._faults.floats(columns[column], numbers))
