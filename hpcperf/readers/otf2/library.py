"""Opening an archive with libotf2, and turning its failures into messages."""

import ctypes
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import _otf2
import numpy as np

from hpcperf.kernels.otf2_callbacks import end_of_records
from hpcperf.readers.source import Source

LIBRARY = _otf2.Config.conf.lib
#: Every OTF2 buffer file ends with its END_OF_FILE and END_OF_BUFFER marks.
_END_MARKS = b"\x02\x01"
_CHUNK_HEADER_BYTES = 18
#: The magic word, sizes and counts, three texts, and from the anchor's version 2 on the number of properties.
_ANCHOR = re.compile(rb"..OTF2\0(\x01|.{39}([^\0]*\0){3}(?P<count>.{4})).*\x02\x01", re.DOTALL)

# Left alone, the library prints its call stack on standard error. The error code is the handler's fifth argument.
_SILENT = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4, ctypes.c_int)(lambda *arguments: arguments[4])
LIBRARY.OTF2_Error_RegisterCallback(_SILENT, None)


def c_function(name: str, *arguments: Any) -> Any:
    """Our own handle on a C function: the Python bindings reset the argument types of theirs at every call."""
    return ctypes.CFUNCTYPE(ctypes.c_int, *arguments)((name, LIBRARY))


def check_anchor(source: Source) -> None:
    """libotf2 trusts the anchor's count of properties, and takes minutes over a damaged one."""
    assert source.path is not None
    if source.path.suffix != ".otf2":
        raise source.error("an OTF2 archive is opened by its uncompressed anchor file, whose name ends in .otf2.")
    head = source.head()
    match = _ANCHOR.match(head)
    if not match or int.from_bytes(match["count"] or b"", _byte_order(head)) > len(head):
        raise source.error("it is cut off, damaged or not OTF2. Copy the archive again.", "anchor file")


def require_whole(source: Source, reader: Any, path: Path, place: str) -> int:
    """libotf2 reads on past the end of a cut file, through whatever its buffer holds, so look before it does.

    Gives the number of the last event, from the header of the last chunk. EZTrace's definitions miscount them.
    """
    if not path.is_file():
        raise source.error("this file of the archive is missing. Copy the whole directory.", place)
    size, holds_events = path.stat().st_size, path.suffix == ".evt"
    chunk_bytes = _otf2.Reader_GetChunkSize(reader)[0 if holds_events else 1]
    with path.open("rb") as file:
        file.seek(max(size - 1, 0) // chunk_bytes * chunk_bytes)
        header, records = file.read(_CHUNK_HEADER_BYTES), file.read()
    end = end_of_records(np.frombuffer(records, np.uint8), holds_events, _byte_order(header) == "little")
    if records[end:] != _END_MARKS:
        cause = "the file is cut off or damaged. Copy it again, or check that the traced run finished."
        raise source.error(cause, f"{place}, byte {size - max(len(records) - end, 0):,}")
    return min(int.from_bytes(header[-8:], _byte_order(header)), size)


def _byte_order(header: bytes) -> Literal["little", "big"]:
    return "little" if header[1:2] == b"\x42" else "big"


@contextmanager
def explained(source: Source, place: str) -> Iterator[None]:
    try:
        yield
    except _otf2.Error as problem:
        raise source.error(f"the OTF2 library cannot read it: {problem.description}.", place) from None


@contextmanager
def open_reader(source: Source) -> Iterator[Any]:
    with explained(source, "anchor file"):
        reader = _otf2.Reader_Open(str(source.path))
    try:
        _otf2.Reader_SetSerialCollectiveCallbacks(reader)
        yield reader
    finally:
        _otf2.Reader_Close(reader)
