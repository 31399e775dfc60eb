"""The SQLite export of Nsight Systems: NVTX ranges, API calls, the work of GPUs, and CPU samples."""

import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any

import numpy as np

from hpcperf.kernels.stacks import OPEN_ENDED
from hpcperf.model import activity
from hpcperf.model.contexts import Frame
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import MISSING, Array, Location
from hpcperf.model.times import EARLIEST_UNIX_TIME, LATEST, Clock
from hpcperf.readers.part import Part
from hpcperf.readers.profiles import call_path
from hpcperf.readers.source import ReadTask, Source
from hpcperf.readers.spans import Spans
from hpcperf.readers.tools.nsight import STEP

_NEWEST_SCHEMA = 3
_BATCH_ROWS = 1 << 16
#: NVTX's event types: ranges by push and pop or by start and end, also from text files; and a thread's name.
_RANGES, _THREAD_NAME = "59, 60, 70, 71", 39
_CALLS = {"OSRT_API": "os", "CUBLAS_EVENTS": "cublas", "CUDNN_EVENTS": "cudnn"}
_MPI_TABLES = ("MPI_P2P_EVENTS", "MPI_COLLECTIVES_EVENTS", "MPI_START_WAIT_EVENTS", "MPI_OTHER_EVENTS")
#: CUPTI's kinds of copy, and the three that Nsight adds for unified memory.
_COPIES = ["", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"]
_COPIES += ["HtoD (unified)", "DtoH (unified)", "DtoD (unified)"]
_STEP = re.compile(STEP, re.IGNORECASE)
_UNREAD = re.compile(r"(OPENMP|OPENGL|VULKAN|DX12|UCP|CUPTI_ACTIVITY_KIND_OPENACC)_.*|GPU_METRICS")


def plan(source: Source) -> list[ReadTask]:
    """The samples are a part of their own, since their stacks are not the trace's regions."""
    return [partial(_read, _add_trace), partial(_read, _add_samples)]


def _read(add: Callable[[Part, "_Database"], None], part: Part) -> None:
    address = f"{part.plain_file().absolute().as_uri()}?immutable=1"
    try:
        with closing(sqlite3.connect(address, uri=True)) as connection:
            add(part, _Database(part, connection))
    except (sqlite3.Error, TypeError, OverflowError) as problem:
        cause = f"the database is cut off, damaged or of an unknown layout ({problem}). Export it again with nsys."
        raise part.source.error(cause) from None


class _Database:
    def __init__(self, part: Part, connection: sqlite3.Connection) -> None:
        self._part, self._connection = part, connection
        connection.text_factory = lambda raw: raw.decode("utf-8", "replace")
        self.tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        self._check_version()
        self.strings: dict[int, str] = dict(connection.execute("SELECT id, value FROM StringIds"))
        self._node = dict(self.rows("TARGET_INFO_SYSTEM_ENV", "name, value")).get("Hostname") or ""
        self._ranks = self._find_ranks()
        self._locations: dict[tuple[int, ...], int] = {}
        part.is_trace = True
        for (start,) in self.rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs"):
            if EARLIEST_UNIX_TIME < start < LATEST // 2:
                part.origin, part.clock = start, Clock.UTC

    def _check_version(self) -> None:
        facts = dict([*self.rows("EXPORT_META_DATA", "name, value"), *self.rows("META_DATA_EXPORT", "name, value")])
        version = str(facts.get("EXPORT_SCHEMA_VERSION", "1"))
        major = str(facts.get("EXPORT_SCHEMA_VERSION_MAJOR", "1"))
        if not all(re.match(rf"[0-{_NEWEST_SCHEMA}](\.|$)", text) for text in (version, major)):
            stated = version if version.startswith(major) or major in "0123" else major
            cause = f"its schema has version {stated}, and hpcperf reads those up to {_NEWEST_SCHEMA}.x."
            raise self._part.source.error(f"{cause} Export it with an older nsys, or update hpcperf.")
        if "EXPORT_PRODUCT_VERSION" in facts:
            self._part.metadata["nsight_version"] = str(facts["EXPORT_PRODUCT_VERSION"])

    def rows(self, table: str, columns: str, rest: str = "") -> Iterator[Any]:
        """Nothing, if the table is absent: an export has only those that it needs."""
        return self.query(f"SELECT {columns} FROM {table} {rest}") if table in self.tables else iter(())

    def query(self, text: str) -> Iterator[Any]:
        return self._connection.execute(text)

    def column(self, table: str, *names: str) -> str:
        """The first of some columns that this version's table has."""
        present = {row[1] for row in self.query(f"PRAGMA table_info({table})")}
        return next((name for name in names if name in present), "NULL")

    def _find_ranks(self) -> dict[int, int]:
        names = [(thread, self.strings.get(name)) for thread, name in self.rows("ThreadNames", "globalTid, nameId")]
        names += self.rows("NVTX_EVENTS", "globalTid, text", f"WHERE eventType = {_THREAD_NAME}")
        named = ((thread, re.search(r"MPI Rank (\d{1,9})\b", name or "")) for thread, name in names)
        ranks = [(thread, int(found[1])) for thread, found in named if found]
        return {thread >> 24: int(rank) for thread, rank in [*ranks, *self.rows("MPI_RANKS", "globalTid, rank")]}

    def location(self, global_id: int, device: int = MISSING, stream: int = MISSING) -> int:
        """A global id has the thread in its lowest 24 bits, and the process in the next."""
        if (global_id, device, stream) not in self._locations:
            process = global_id >> 24
            # A rank's main thread is the first that it lists, and has its process's id.
            if (main := process << 24 | process & 0xFFFFFF) != global_id or device != MISSING:
                self.location(main)
            place = Location(self._ranks.get(process), node=self._node, process=str(process & 0xFFFFFF))
            if device == MISSING:
                place.thread = str(global_id & 0xFFFFFF)
            else:
                place.kind, place.device, place.thread = "stream", str(device), str(stream)
            self._locations[global_id, device, stream] = self._part.add_location(place)
        return self._locations[global_id, device, stream]


def _host_spans(database: _Database) -> Iterator[tuple[str, Iterator[Any]]]:
    """By category, outer ones first: the thread, start, end, name or its id, and link of each range or call."""
    name = f"coalesce(text, {database.column('NVTX_EVENTS', 'textId')})"
    ranges = f"WHERE eventType IN ({_RANGES}) AND globalTid IS NOT NULL"
    yield "nvtx", database.rows("NVTX_EVENTS", f"globalTid, start, end, {name}, NULL", ranges)
    # A call has a row for each of its requests.
    if tables := [table for table in _MPI_TABLES if table in database.tables]:
        selections = (f"SELECT DISTINCT globalTid, start, end, textId, NULL FROM {table}" for table in tables)
        yield "mpi", database.query(" UNION ".join(selections))
    # A call that has a backtrace is listed twice, as cudaMalloc and within that as cudaMalloc_v3020.
    versioned = "value GLOB '*_v[0-9][0-9][0-9][0-9]*'"
    plain_name = f"CASE WHEN {versioned} THEN rtrim(value, '0123456789') ELSE value || '_v' END"
    same_call = f"globalTid, CASE WHEN correlationId THEN correlationId ELSE -1 - calls.rowid END, {plain_name}"
    yield "cuda", (
        row[:5]
        for row in database.rows(
            "CUPTI_ACTIVITY_KIND_RUNTIME", "globalTid, start, end, nameId, correlationId, max(end - start)",
            f"AS calls LEFT JOIN StringIds ON StringIds.id = nameId GROUP BY {same_call}",
        )
    )  # fmt: skip
    for table, category in _CALLS.items():
        yield category, database.rows(table, "globalTid, start, end, nameId, NULL")


def _device_spans(database: _Database) -> Iterator[tuple[str, Iterator[Any]]]:
    """As `_host_spans`, and then the bytes, the device and the stream."""
    kernel = database.column("CUPTI_ACTIVITY_KIND_KERNEL", "shortName", "demangledName")
    copies = " ".join(f"WHEN {kind} THEN 'Memcpy {name}'" for kind, name in enumerate(_COPIES) if name)
    for table, category, name, size in (
        ("GRAPH_TRACE", "graph", "'CUDA graph ' || graphId", "NULL"),
        ("KERNEL", "kernel", kernel, "NULL"),
        ("MEMCPY", "gpu_memcpy", f"CASE copyKind {copies} ELSE 'Memcpy' END", "bytes"),
        ("MEMSET", "gpu_memset", "'Memset'", "bytes"),
    ):
        columns = f"globalPid, start, end, {name}, correlationId, {size}, deviceId, streamId"
        yield category, database.rows(f"CUPTI_ACTIVITY_KIND_{table}", columns)


def _add_trace(part: Part, database: _Database) -> None:
    spans = Spans(part)
    for category, rows in chain(_host_spans(database), _device_spans(database)):
        _add_spans(part, database, spans, category, rows)
    moved = part.meaning("bytes", "B", Kind.EXCLUSIVE)
    spans.replay(part.value_column("profiles", moved.metric) if moved else "")
    unread = [name for name in sorted(database.tables) if _UNREAD.fullmatch(name) and name.isidentifier()]
    if unread := [name for name in unread if next(database.rows(name, "1", "LIMIT 1"), None)]:
        part.note("dropped", "Some kinds of event are not read", len(unread), ", ".join(unread[:4]))


def _add_spans(part: Part, database: _Database, spans: Spans, category: str, rows: Iterator[Any]) -> None:
    described: dict[object, tuple[int, int]] = {}

    def describe(name: object, on_device: bool) -> tuple[int, int]:
        text = str(database.strings.get(name, "") if isinstance(name, int) else name or "") or "<unnamed>"
        doing = activity.activity_of(text) or activity.COMPUTE if on_device else ""
        frame = spans.frames.add(Frame("category", category, region=False), part.region(text, activity=doing))
        step = _STEP.fullmatch(text) if category == "nvtx" else None
        return described.setdefault(name, (frame, int(step[1]) if step else MISSING))

    while batch := list(islice(rows, _BATCH_ROWS)):
        owner, start, end, names, link, *of_device = zip(*batch, strict=True)
        frame, step = np.array([described.get(name) or describe(name, bool(of_device)) for name in names]).T
        columns = {"time": np.array(start, np.int64), "end": _integers(end, OPEN_ENDED), "frame": frame}
        columns |= {"link": _integers(link, MISSING), "iteration": step}
        if of_device:
            columns["bytes"] = _integers(of_device[0], MISSING)
        locations = [
            database.location(*place) for place in zip(_integers(owner, 0).tolist(), *of_device[1:], strict=True)
        ]
        spans.add(np.array(locations, np.int32), columns)


def _integers(values: tuple[int | None, ...], absent: int) -> Array:
    return np.array([absent if value is None else value for value in values], np.int64)


def _add_samples(part: Part, database: _Database) -> None:
    if not {"COMPOSITE_EVENTS", "SAMPLING_CALLCHAINS"} <= database.tables:
        return
    # Stacks are also taken at context switches, which stand for no cycles.
    is_timed = "cpuCycles IS NOT 0" if database.column("COMPOSITE_EVENTS", "cpuCycles") != "NULL" else "1"
    rows = database.query(
        "SELECT events.id, globalTid, start, symbol FROM COMPOSITE_EVENTS AS events LEFT JOIN SAMPLING_CALLCHAINS "
        f"AS chains ON chains.id = events.id WHERE {is_timed} ORDER BY events.id, stackDepth DESC"
    )
    contexts: dict[tuple[int, ...], int] = {}

    def sample(thread: int, time: int, frames: Iterator[Any]) -> tuple[int, int, int]:
        stack = tuple(frame[3] for frame in frames if frame[3] is not None)
        if stack not in contexts:
            contexts[stack] = call_path(part, (str(database.strings.get(symbol, "[unknown]")) for symbol in stack))
        return database.location(thread or 0), time, contexts[stack]

    samples = (sample(thread, time, frames) for (_, thread, time), frames in groupby(rows, itemgetter(0, 1, 2)))
    while batch := list(islice(samples, _BATCH_ROWS)):
        location, time, context = np.array(batch, np.int64).T
        part.add("samples", location, {"time": time.copy(), "context": context.astype(np.int32)})
