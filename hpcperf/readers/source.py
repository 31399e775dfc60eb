"""What an import reads from: a file, plain or compressed, or a data frame."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO

import fsspec

from hpcperf.model.errors import HpcperfError
from hpcperf.readers.expansion import Decompressed
from hpcperf.readers.options import Options

if TYPE_CHECKING:
    from hpcperf.readers.part import Part

HEAD_BYTES = 1 << 16
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "xz"}


@dataclass(frozen=True, eq=False)
class Source:
    name: str  # as the user gave it, for messages
    path: Path | None = None
    frame: Any = None  # a pandas or Dask frame, in place of a file

    def error(self, cause: str, place: str = "") -> HpcperfError:
        return HpcperfError(f"{self.name}{', ' if place else ''}{place}: {cause}")

    @contextmanager
    def open_text(self, errors: str = "replace") -> Iterator[TextIO]:
        with self.open() as stream, io.TextIOWrapper(stream, encoding="utf-8-sig", errors=errors) as text:
            yield text

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The file's bytes, decompressed."""
        assert self.path is not None
        try:
            raw = self.path.open("rb")
        except (FileNotFoundError, PermissionError) as problem:
            raise self.error(f"cannot be read: {problem.strerror}.") from None
        with raw:
            magic = raw.peek(8)
            if name := next((name for start, name in _COMPRESSIONS.items() if magic.startswith(start)), None):
                stream = fsspec.compression.compr[name](raw, mode="rb")
                yield io.BufferedReader(Decompressed(stream, raw, name, self.error))
            else:
                yield raw

    def is_compressed(self) -> bool:
        with self.open() as stream:
            return isinstance(getattr(stream, "raw", None), Decompressed)

    def head(self) -> bytes:
        with self.open() as stream:
            return stream.read(HEAD_BYTES)


#: Reads some or all of a source into a part. Tasks run in parallel, perhaps on other machines.
ReadTask = Callable[["Part"], None]


@dataclass(frozen=True)
class Format:
    name: str
    #: Tells the format from a file's first bytes.
    recognises: Callable[[bytes], bool]
    plan: Callable[[Source, Options], list[ReadTask]]
    #: The files besides `Source.path` that belong to it, as an archive's belong to its anchor.
    members: Callable[[Path], list[Path]] = lambda path: []
    #: Whether a profile accounts for all of its threads' time, so that two of one thread would count it twice.
    is_whole_profile: bool = False
