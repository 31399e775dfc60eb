"""Darshan's counters as a profile by file, and its extended trace (DXT) as states and samples.

The modules are layers that see the same bytes. The lowest count; the others, where a question names `module`.
"""

import heapq
import re

import numpy as np

from hpcperf.model.activity import IO
from hpcperf.model.contexts import ROOT, Frame
from hpcperf.model.shapes import MISSING, Array, Columns, Location, Shape, missing_value
from hpcperf.model.times import SECOND, Clock, format_stamp
from hpcperf.readers.part import Part
from hpcperf.readers.profiles import Totals
from hpcperf.readers.spans import Spans
from hpcperf.readers.tools.darshan.log import Log, open_log

_COUNTED = ("POSIX", "STDIO", "DFS", "MPI-IO", "H5F", "H5D", "PNETCDF_FILE", "PNETCDF_VAR", "DAOS")
#: The upper layer comes first, since its calls enclose the lower one's.
_TRACED = {"DXT_MPIIO": "MPI-IO", "DXT_POSIX": "POSIX"}
#: Counters that are no amounts: settings, stamps, extremes and the commonest sizes.
_NO_AMOUNT = re.compile(
    r"MODE|ALIGNMENT|TIMESTAMP|MAX_|FASTEST|SLOWEST|VARIANCE|STRIDE|ACCESS\d|RENAMED_FROM|USE_|CHUNK_SIZE|DATASPACE"
    r"|DATATYPE_SIZE|NDIMS|NPOINTS|IS_RECORD|OBJ_OTYPE|CELL_SIZE"
)
_CALLS = {
    "read": re.compile(r"(?!.*(SEQ|CONSEC)_)[A-Z0-9]+_(\w+_)?READS"),
    "write": re.compile(r"(?!.*(SEQ|CONSEC)_)[A-Z0-9]+_(\w+_)?WRITES"),
    "metadata": re.compile(r"\w+_(OPENS|SEEKS|STATS|SYNCS|FSYNCS|FDSYNCS|FLUSHES)"),
}
_OPERATIONS = {"read": "READ", "write": "WRITE", "metadata": "META"}


def read(part: Part) -> None:
    with open_log(part) as log:
        job = _Job(part, log)
        for module, info in log.modules.items():
            if info["partial_flag"]:
                part.note("dropped", f"Darshan ran out of memory for {module}, so its figures are too low")
            if module in _COUNTED:
                job.add_counters(module)
            elif module not in _TRACED:
                part.note("skipped", f"The module {module} is not read")
        job.add_segments()


class _Job:
    def __init__(self, part: Part, log: Log) -> None:
        self._part, self._log, self._totals = part, log, Totals(part)
        self._locations: dict[tuple[int, int], int] = {}
        start, end = (log.job[f"{edge}_time_sec"] * SECOND + log.job[f"{edge}_time_nsec"] for edge in ("start", "end"))
        self._start, part.clock = start, Clock.UTC
        part.metadata = {
            "job_id": str(log.job["jobid"]),
            "processes": str(log.job["nprocs"]),
            "command_line": log.command,
        }
        part.metadata |= {"job_start": format_stamp(start), "job_end": format_stamp(end)}
        self._lowest = {"POSIX", "STDIO", "DFS"} | (set() if {"POSIX", "DFS"} & set(log.modules) else {"MPI-IO"})
        present = {_TRACED.get(module, module) for module in log.modules}
        self._upper = [module for module in _COUNTED if module in present - self._lowest]
        if self._upper:
            text = f"{', '.join(self._upper)} saw the same I/O as lower layers, and counts only where `module` is named"
            part.note("assumed", text)

    def _location(self, rank: int, lane: int = 0) -> int:
        """Rank -1 is a record that all ranks share."""
        if (rank, lane) not in self._locations:
            self._locations[rank, lane] = self._part.add_location(
                Location(rank, str(lane)) if rank >= 0 else Location()
            )
        return self._locations[rank, lane]

    def _frames(self, module: str, operation: str) -> list[Frame]:
        return [Frame("module", module, region=False), self._part.region(f"{module} {operation}", activity=IO)]

    def _files(self, shape: Shape, ids: list[int], codes: Array) -> Columns:
        return self._part.label_column(shape, "file", [self._log.names.get(file, str(file)) for file in ids], codes)

    def add_counters(self, module: str) -> None:
        """Each record has a row for its reads, one for its writes, and one for the rest."""
        ids, ranks, counters = self._log.counters(module)
        counters = {name: self._known(name, values) for name, values in counters.items() if not _NO_AMOUNT.search(name)}
        locations, totals = np.array([self._location(rank) for rank in ranks], np.int32), self._totals
        for operation, word in _OPERATIONS.items():
            own = {name: values for name, values in counters.items() if _operation_of(name) == operation}
            columns = self._files("profiles", ids, np.arange(len(ids)))
            for name, values in own.items():
                columns |= totals.metric(
                    name, values, "s" if name.endswith("_TIME") else "B" if "_BYTES_" in name else "count"
                )
            calls = [np.maximum(values, 0) for name, values in own.items() if _CALLS[operation].fullmatch(name)]
            times = [values for name, values in own.items() if name.endswith(f"_F_{word}_TIME")]
            moved = next((values for name, values in own.items() if re.search("_BYTES_(READ|WRITTEN)$", name)), None)
            for only_by in self._ways(module):
                columns |= totals.calls(np.sum(calls, axis=0), only_by) if calls else {}
                columns |= totals.duration(times[0], "s", only_by) if times else {}
                columns |= {} if moved is None else _bytes(totals, operation, moved, only_by)
            if operation == "metadata":
                columns |= totals.plain("records", np.ones(len(ids), np.int64), "count")
            context = self._part.tree.descend(ROOT, self._frames(module, operation))
            totals.add(locations, [context] * len(ids), columns)

    def _known(self, counter: str, values: Array) -> Array:
        """Darshan writes -1 for what it did not monitor. Some versions also wrote times below zero, by a fault."""
        impossible = np.sum((values < 0) & (values != -1))
        self._part.note("dropped", "Counters below zero are missing", impossible, f"such as {counter}")
        return np.where(values < 0, missing_value(values.dtype), values)

    def _ways(self, module: str) -> list[str]:
        if not self._upper:
            return [""]
        return ["", "module"] if module in self._lowest else ["module"]

    def add_segments(self) -> None:
        spans, totals = Spans(self._part), Totals(self._part, "samples")
        for name, module in _TRACED.items():
            by_rank: dict[int, list[tuple[int, str, int, Array]]] = {}
            for file, rank, host, writes, segments in self._log.segments(name) if name in self._log.modules else ():
                by_rank.setdefault(rank, []).append((file, host, writes, segments))
            for rank, records in sorted(by_rank.items()):
                self._add_rank(spans, totals, module, rank, records)
        if "samples" in self._part.tables:
            spans.replay()
            text = "Time and calls are those of the traced reads and writes; FROM profiles gives the counters' instead"
            self._part.note("assumed", text)

    def _add_rank(
        self, spans: Spans, totals: Totals, module: str, rank: int, records: list[tuple[int, str, int, Array]]
    ) -> None:
        files, hosts, writes, pieces = zip(*records, strict=True)
        segments = np.concatenate(pieces)
        is_write = np.concatenate([np.arange(len(piece)) < count for piece, count in zip(pieces, writes, strict=True)])
        seconds = segments["start_time"], segments["end_time"]
        start, end = (self._start + np.rint(edge * SECOND).astype(np.int64) for edge in seconds)
        lanes = _lanes(start, end)
        places = np.array([self._location(rank, lane) for lane in range(int(lanes.max(initial=0)) + 1)], np.int32)
        for place in places:
            self._part.locations[place].node = hosts[0]
        if len(places) > 1:
            self._part.note("assumed", "DXT names no threads, so calls that overlap were put on threads 1, 2 and so on")
        chains = [self._frames(module, operation) for operation in ("read", "write")]
        frames = np.array([spans.frames.add(*chain) for chain in chains])[is_write.astype(int)]
        spans.add(places[lanes], {"time": start, "end": end, "frame": frames})
        contexts = np.array([self._part.tree.descend(ROOT, chain) for chain in chains], np.int32)
        columns = {"time": start, "context": contexts[is_write.astype(int)], "offset": segments["offset"].copy()}
        columns |= self._files("samples", list(files), np.repeat(np.arange(len(files)), list(map(len, pieces))))
        for only_by in self._ways(module):
            columns |= totals.duration(seconds[1] - seconds[0], "s", only_by)
            for operation, own in (("read", ~is_write), ("write", is_write)):
                columns |= _bytes(totals, operation, np.where(own, segments["length"], MISSING), only_by)
            columns |= totals.metric("bytes", segments["length"].copy(), "B", only_by=only_by)
        self._part.add("samples", places[lanes], columns)


def _operation_of(counter: str) -> str:
    return "read" if "READ" in counter else "write" if "WRIT" in counter else "metadata"


def _bytes(totals: Totals, operation: str, moved: Array, only_by: str) -> Columns:
    name = "bytes_read" if operation == "read" else "bytes_written"
    return totals.metric("bytes", moved, "B", only_by=only_by) | totals.metric(name, moved, "B", only_by=only_by)


def _lanes(start: Array, end: Array) -> Array:
    """For each span the lowest lane that is free when it starts."""
    lanes, order = np.zeros(len(start), np.int64), np.lexsort((end, start))
    if np.all(start[order][1:] >= end[order][:-1]):
        return lanes
    busy: list[tuple[int, int]] = []
    free: list[int] = []
    for span, begins, ends in zip(order.tolist(), start[order].tolist(), end[order].tolist(), strict=True):
        while busy and busy[0][0] <= begins:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lanes[span] = lane = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (ends, lane))
    return lanes
