"""A log, opened with PyDarshan's backend once it is known to be whole. The C library trusts what it reads."""

import bz2
import struct
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hpcperf.model.extras import require
from hpcperf.model.shapes import Array
from hpcperf.readers.expansion import TOO_EXPANDED, expands_too_much
from hpcperf.readers.part import Part
from hpcperf.readers.source import Source

#: By version: where the header lists the regions of the file, how many it lists, and its size.
_LAYOUTS = {"3.00": (24, 17, 296), "3.41": (32, 65, 1328)} | dict.fromkeys(("3.10", "3.20", "3.21"), (24, 17, 360))
_DECOMPRESSORS: dict[int, Any] = {0: zlib.decompressobj, 1: bz2.BZ2Decompressor}
_STEP_BYTES = 1 << 14
_SEGMENT_FIELDS = {"offset": np.int64, "length": np.int64, "start_time": np.float64, "end_time": np.float64}
#: The library keeps some state for all logs together.
_IN_USE = threading.Lock()


def _check(source: Source, path: Path) -> None:
    """Every region must be a run of whole compressed streams, which have checksums."""
    data = memoryview(path.read_bytes())
    version = bytes(data[:4]).decode("ascii", "replace")
    if version not in _LAYOUTS:
        raise source.error(
            f"it has version {version} of the log format, and hpcperf reads {', '.join(sorted(_LAYOUTS))}."
        )
    listed_at, regions, at = _LAYOUTS[version]
    cut_off = "the log is cut off or damaged. Copy it again."
    if len(data) <= at or data[16] not in (*_DECOMPRESSORS, 2):
        raise source.error(cut_off, "header")
    numbers = struct.unpack_from(f"{'<' if data[8] else '>'}{2 * regions}Q", data, listed_at)
    edges = {
        edge for start, size in zip(numbers[::2], numbers[1::2], strict=True) if size for edge in (start, start + size)
    }
    if not edges:
        raise source.error("it has no records. The job did no I/O that Darshan watches.", "header")
    if max(edges) != len(data):
        raise source.error(cut_off, f"byte {min(len(data), max(edges)):,}")
    expanded = 0
    while data[16] in _DECOMPRESSORS and at < len(data):
        stream = _DECOMPRESSORS[data[16]]()
        while not stream.eof:
            piece = data[at : at + _STEP_BYTES]
            try:
                expanded += len(stream.decompress(piece))
            except (OSError, zlib.error):
                piece = piece[:0]
            if not piece or expands_too_much(len(data), expanded):
                raise source.error(TOO_EXPANDED if piece else cut_off, f"byte {at:,}")
            at += len(piece) - len(stream.unused_data)
        edges.discard(at)
    if edges and data[16] in _DECOMPRESSORS:
        raise source.error(cut_off, "header")


def segment_type(ffi: Any) -> np.dtype[Any]:
    """As the library lays a traced call out. Versions after 3.5 add the thread's id to it."""
    offsets = [ffi.offsetof("segment_info", name) for name in _SEGMENT_FIELDS]
    fields: Any = {"names": list(_SEGMENT_FIELDS), "formats": list(_SEGMENT_FIELDS.values()), "offsets": offsets}
    segment: np.dtype[Any] = np.dtype(fields | {"itemsize": ffi.sizeof("segment_info")})
    return segment


class Log:
    def __init__(self, source: Source, backend: Any, handle: Any) -> None:
        self._source, self._backend, self._handle = source, backend, handle
        self.job: dict[str, Any] = backend.log_get_job(handle)
        if not 0 < self.job["start_time_sec"] <= self.job["end_time_sec"] + 86_400 < 2**32:
            raise source.error("its description of the job is damaged. Copy it again.", "header")
        self.command: str = backend.log_get_exe(handle).strip()
        self.modules: dict[str, dict[str, Any]] = backend.log_get_modules(handle)
        self.names: dict[int, str] = backend.log_get_name_records(handle)

    def _records(self, module: str) -> Iterator[Any]:
        """The library's own loop takes a failure for the end of the records."""
        ffi, library = self._backend.ffi, self._backend.libdutil
        while True:
            pointer = ffi.new("void **")
            status = library.darshan_log_get_record(self._handle["handle"], self.modules[module]["idx"], pointer)
            if status < 0:
                cause = f"its records of version {self.modules[module]['ver']} cannot be read. Update darshan."
                raise self._source.error(cause, f"module {module}")
            if not status:
                return
            try:
                yield ffi.cast(self._backend._structdefs[module], pointer)[0]
            finally:
                library.darshan_free(pointer[0])

    def counters(self, module: str) -> tuple[list[int], list[int], dict[str, Array]]:
        """Each record's file id and rank, and the counters by name."""
        ids, ranks, integers, floats = [], [], bytearray(), bytearray()
        for record in self._records(module):
            ids.append(record.base_rec.id)
            ranks.append(record.base_rec.rank)
            integers += self._backend.ffi.buffer(record.counters)[:]
            floats += self._backend.ffi.buffer(record.fcounters)[:]
        columns: dict[str, Array] = {}
        for names, data, dtype in (
            (self._backend.counter_names(module), integers, np.int64),
            (self._backend.fcounter_names(module), floats, np.float64),
        ):
            columns |= zip(names, np.frombuffer(data, dtype).reshape(len(ids), len(names)).T, strict=True)
        return ids, ranks, columns

    def segments(self, module: str) -> Iterator[tuple[int, int, str, int, Array]]:
        """Each record's file id, rank, host and number of writes, and its writes and then its reads."""
        ffi = self._backend.ffi
        segment = segment_type(ffi)
        for record in self._records(module):
            size = (record.write_count + record.read_count) * segment.itemsize
            segments = np.frombuffer(ffi.buffer(ffi.cast("char *", record + 1), size)[:], segment)
            host = ffi.string(record.hostname).decode("utf-8", "replace")
            yield record.base_rec.id, record.base_rec.rank, host, record.write_count, segments


@contextmanager
def open_log(part: Part) -> Iterator[Log]:
    path = part.plain_file()
    _check(part.source, path)
    with _IN_USE:
        backend = require("darshan.backend.cffi_backend", "darshan")
        handle = backend.log_open(str(path))
        if not handle["handle"]:
            raise part.source.error(
                "the darshan library cannot open it. Convert it with darshan-convert, or update darshan."
            )
        try:
            yield Log(part.source, backend, handle)
        except UnicodeDecodeError:
            raise part.source.error("a name in it is not UTF-8. Convert it with darshan-convert --obfuscate.") from None
        finally:
            backend.log_close(handle)
