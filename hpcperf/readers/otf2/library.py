"""Opening an archive with libotf2, and turning its failures into messages."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import _otf2

from hpcperf.readers.source import Source

LIBRARY = _otf2.Config.conf.lib
#: Every OTF2 buffer file ends with its END_OF_FILE and END_OF_BUFFER marks.
_END_MARKS = b"\x02\x01"

# Left alone, the library prints its call stack on standard error. The error code is the handler's fifth argument.
_SILENT = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4, ctypes.c_int)(lambda *arguments: arguments[4])
LIBRARY.OTF2_Error_RegisterCallback(_SILENT, None)


def require_whole(source: Source, path: Path) -> None:
    """libotf2 reads on past the end of a cut file, through whatever its buffer holds, so look before it does."""
    if not path.is_file():
        raise source.error("this file of the archive is missing. Copy the whole directory.", path.name)
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(size - 2, 0))
        if file.read() != _END_MARKS:
            place = f"{path.parent.name}/{path.name}, byte {size:,}"
            raise source.error("the file is cut off. Copy it again, or check that the traced run finished.", place)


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
