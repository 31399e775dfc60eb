"""A location's events in batches. libotf2 applies the id mappings and clock offsets."""

import ctypes
import re
import threading
from collections.abc import Iterator
from typing import Any

import _otf2
import numpy as np

from hpcperf.kernels.otf2_callbacks import WIDTH, callback_address
from hpcperf.model.settings import setting
from hpcperf.model.shapes import Array
from hpcperf.readers.otf2.archive import Archive
from hpcperf.readers.otf2.library import LIBRARY, explained, open_reader, require_whole
from hpcperf.readers.source import Source

# With no callback of their own, the library reports these as Enter and Leave, or they precede a call's real record.
_UNWANTED = {"CallingContextEnter", "CallingContextLeave", "MpiCollectiveBegin", "MpiIrecvRequest", "MpiIsendComplete"}
_EVENTS = [
    match[1]
    for name in dir(_otf2)
    if (match := re.fullmatch(r"EvtReaderCallbacks_Set(\w+)Callback", name)) and match[1] not in _UNWANTED
]
_COMPILING = threading.Lock()


def _function(name: str, *arguments: Any) -> Any:
    """Our own handle on a C function: the Python bindings reset the argument types of theirs at every call."""
    return ctypes.CFUNCTYPE(ctypes.c_int, *arguments)((name, LIBRARY))


_POINTER = ctypes.c_void_p
_REGISTER = _function("OTF2_Reader_RegisterEvtCallbacks", *[_POINTER] * 4)
_READ = _function("OTF2_Reader_ReadAllLocalEvents", *[_POINTER] * 3)


def read_events(source: Source, archive: Archive, locations: list[int]) -> Iterator[tuple[int, Iterator[Array]]]:
    """Each location with its batches of rows (see `otf2_callbacks`). A batch is valid until the next is asked for."""
    buffer = np.empty((min(setting("batch-rows"), 1 << 17) + 259, WIDTH), np.int64)
    callbacks = _otf2.EvtReaderCallbacks_New()
    with _COMPILING:
        for event in _EVENTS:
            _function(f"OTF2_EvtReaderCallbacks_Set{event}Callback", _POINTER, _POINTER)(
                callbacks, callback_address(event)
            )
    try:
        with open_reader(source) as reader:
            with explained(source, archive.folder.name):
                for location in locations:
                    _otf2.Reader_SelectLocation(reader, location)
                _otf2.Reader_OpenDefFiles(reader)
                _otf2.Reader_OpenEvtFiles(reader)
            for location in locations:
                if archive.event_file(location).exists() or archive.defined["Location"][location]["events"]:
                    yield location, _batches(source, archive, reader, callbacks, location, buffer)
    finally:
        _otf2.EvtReaderCallbacks_Delete(callbacks)


def _batches(
    source: Source, archive: Archive, reader: Any, callbacks: Any, location: int, buffer: Array
) -> Iterator[Array]:
    path = archive.event_file(location)
    require_whole(source, path)
    local = path.with_suffix(".def")
    # Without its mappings and offsets a location's events would get other regions' names.
    if local.exists() or any(archive.folder.glob("*.def")):
        require_whole(source, local)
        with explained(source, f"{archive.folder.name}/{local.name}"):
            definitions = _otf2.errcheck_not_null(_otf2.Reader_GetDefReader(reader, location))
            _otf2.Reader_ReadAllLocalDefinitions(reader, definitions)
            _otf2.Reader_CloseDefReader(reader, definitions)
    place = f"{archive.folder.name}/{path.name}"
    with explained(source, place):
        events = _otf2.errcheck_not_null(_otf2.Reader_GetEvtReader(reader, location))
        _otf2.HandleErrorCode(_otf2.ErrorCode(_REGISTER(reader, events, callbacks, buffer.ctypes.data)))
    status, total, count = _otf2.ERROR_INTERRUPTED_BY_CALLBACK, 0, ctypes.c_uint64()
    while status == _otf2.ERROR_INTERRUPTED_BY_CALLBACK:
        buffer[0, :2] = 1, len(buffer)
        status = _otf2.ErrorCode(_READ(reader, events, ctypes.byref(count)))
        total += count.value
        if total > path.stat().st_size:
            raise source.error("the file is damaged: it yields more events than it has bytes.", place)
        if status != _otf2.ERROR_INTERRUPTED_BY_CALLBACK:
            with explained(source, f"{place}, event {total + 1:,}"):
                _otf2.HandleErrorCode(status)
        yield buffer[1 : buffer[0, 0]]
    _otf2.Reader_CloseEvtReader(reader, events)
