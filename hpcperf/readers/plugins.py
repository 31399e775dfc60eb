"""Readers from other packages. They register under the entry points `hpcperf.readers`; see docs/extending.md."""

import sys
import warnings
from collections.abc import Iterable
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, BinaryIO, Protocol

from hpcperf.model.errors import HpcperfError
from hpcperf.readers.options import Options
from hpcperf.readers.part import Part
from hpcperf.readers.source import Format, ReadTask, Source

if TYPE_CHECKING:
    import pandas as pd

GROUP = "hpcperf.readers"


class Reader(Protocol):
    """What an entry point of the group `hpcperf.readers` names: a module or an object with these two functions.

    The entry point's name is the format's, as `--format` takes it.
    """

    def recognises(self, head: bytes) -> bool:
        """Whether a file that starts with these bytes, up to 64 KiB of them, is of this format."""

    def read(self, file: BinaryIO) -> Iterable[tuple[str, "pd.DataFrame"]]:
        """The file's content as data frames, each with the name of its layout. A `ValueError` refuses the file."""


def formats() -> list[Format]:
    return _installed(tuple(sys.path))


@cache
def _installed(search_path: tuple[str, ...]) -> list[Format]:
    """Finding them reads every package's metadata, so it is done once for a search path."""
    return [
        Format(entry.name.lower().replace("_", "-"), partial(_recognises, entry), partial(_plan, entry))
        for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name)
    ]


def _recognises(entry: EntryPoint, head: bytes) -> bool:
    try:
        return bool(entry.load().recognises(head))
    except Exception as problem:  # one broken package must not stop the import of every table
        warnings.warn(f"The reader {entry.name} ({entry.value}) was passed over: {problem!r}", stacklevel=1)
        return False


def _plan(entry: EntryPoint, source: Source, options: Options) -> list[ReadTask]:
    return [partial(_read, entry.name, entry.value)]


def _read(name: str, target: str, part: Part) -> None:
    from hpcperf.readers.tables.frames import Layouts

    layouts = Layouts(part)
    with part.source.open() as file, layouts:
        try:
            for layout, frame in EntryPoint(name, target, GROUP).load().read(file):
                layouts.add(layout, frame)
        except (HpcperfError, OSError):
            raise
        except Exception as problem:
            cause = str(problem) if type(problem) is ValueError else repr(problem)
            raise part.source.error(f"the reader {name} ({target}) could not read it: {cause}") from None
    layouts.finish()
