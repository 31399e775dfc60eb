"""A location's events in batches. libotf2 applies the id mappings and clock offsets."""

import ctypes
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import _otf2
import numpy as np

from hpcperf.kernels.otf2_callbacks import KIND, METRIC, PARAMETER, WIDTH, callback_address
from hpcperf.model.settings import setting
from hpcperf.model.shapes import Array
from hpcperf.readers.otf2.archive import Archive
from hpcperf.readers.otf2.library import c_function, explained, open_reader, require_whole
from hpcperf.readers.source import Source

#: It comes with the call's real record.
_UNWANTED = {"MpiCollectiveBegin"}
_EVENTS = [
    match[1]
    for name in dir(_otf2)
    if (match := re.fullmatch(r"EvtReaderCallbacks_Set(\w+)Callback", name)) and match[1] not in _UNWANTED
]
#: Small enough to stay in the cache.
_BATCH_ROWS = 1 << 16
_MAX_TRAILING_ROWS = 512
_COMPILING = threading.Lock()
_POINTER = ctypes.c_void_p
_REGISTER = c_function("OTF2_Reader_RegisterEvtCallbacks", *[_POINTER] * 4)
_READ = c_function("OTF2_Reader_ReadLocalEvents", _POINTER, _POINTER, ctypes.c_uint64, _POINTER)


class EventFiles:
    def __init__(self, source: Source, archive: Archive, reader: Any, callbacks: Any) -> None:
        self._source, self._archive, self._reader, self._callbacks = source, archive, reader, callbacks
        self._buffer = np.empty((min(setting("batch-rows"), _BATCH_ROWS) + _MAX_TRAILING_ROWS + 259, WIDTH), np.int64)

    def batches(self, location: int) -> Iterator[Array]:
        """A location's rows (see `otf2_callbacks`). A batch is valid until the next is asked for.

        Parameters, and some writers' counters, follow their event, so a batch's last event waits for the next batch.
        """
        source, reader, buffer = self._source, self._reader, self._buffer
        path = self._archive.event_file(location)
        place = f"{path.parent.name}/{path.name}"
        stated, size = require_whole(source, reader, path, place), path.stat().st_size
        self._read_mappings(location, path.with_suffix(".def"))
        with explained(source, place):
            events = _otf2.errcheck_not_null(_otf2.Reader_GetEvtReader(reader, location))
            _otf2.HandleErrorCode(_otf2.ErrorCode(_REGISTER(reader, events, self._callbacks, buffer.ctypes.data)))
        status, total, count = _otf2.ERROR_INTERRUPTED_BY_CALLBACK, 0, ctypes.c_uint64()
        held = 0
        while status == _otf2.ERROR_INTERRUPTED_BY_CALLBACK and total <= size:
            buffer[0, :2] = 1 + held, len(buffer) - _MAX_TRAILING_ROWS + held
            status = _otf2.ErrorCode(_READ(reader, events, size + 1 - total, ctypes.byref(count)))
            total += count.value
            if status != _otf2.ERROR_INTERRUPTED_BY_CALLBACK:
                with explained(source, f"{place}, event {total + 1:,}"):
                    _otf2.HandleErrorCode(status)
            rows = buffer[1 : buffer[0, 0]]
            held = _last_event_rows(rows) if status == _otf2.ERROR_INTERRUPTED_BY_CALLBACK else 0
            if len(rows) > held:
                yield rows[: len(rows) - held]
            rows[:held] = rows[len(rows) - held :]
        if not stated <= total <= size:
            cause = f"the file is damaged: it says that it holds {stated:,} events. Copy it again."
            raise source.error(cause, f"{place}, event {total:,}")
        _otf2.Reader_CloseEvtReader(reader, events)

    def _read_mappings(self, location: int, path: Path) -> None:
        """Without its mappings and offsets a location's events would get other regions' names, and wrong times."""
        source, reader, place = self._source, self._reader, f"{path.parent.name}/{path.name}"
        if path.exists() or any(path.parent.glob("*.def")) or b"Score-P" in source.head():
            require_whole(source, reader, path, place)
            with explained(source, place):
                definitions = _otf2.errcheck_not_null(_otf2.Reader_GetDefReader(reader, location))
                _otf2.Reader_ReadAllLocalDefinitions(reader, definitions)
                _otf2.Reader_CloseDefReader(reader, definitions)


def _last_event_rows(rows: Array) -> int:
    kinds = rows[-_MAX_TRAILING_ROWS:, KIND]
    events = np.flatnonzero((kinds != PARAMETER) & (kinds != METRIC))
    return len(kinds) - int(events[-1]) if len(events) else 0


@contextmanager
def open_events(source: Source, archive: Archive, locations: list[int]) -> Iterator[EventFiles]:
    callbacks = _otf2.EvtReaderCallbacks_New()
    try:
        with _COMPILING:
            for event in _EVENTS:
                register = c_function(f"OTF2_EvtReaderCallbacks_Set{event}Callback", _POINTER, _POINTER)
                register(callbacks, callback_address(event))
        with open_reader(source) as reader:
            with explained(source, archive.folder.name):
                for location in locations:
                    _otf2.Reader_SelectLocation(reader, location)
                _otf2.Reader_OpenDefFiles(reader)
                _otf2.Reader_OpenEvtFiles(reader)
            yield EventFiles(source, archive, reader, callbacks)
    finally:
        _otf2.EvtReaderCallbacks_Delete(callbacks)
