"""OTF2 archives, as Score-P and EZTrace write them."""

from functools import partial
from pathlib import Path

from hpcperf.readers.options import Options
from hpcperf.readers.source import Format, ReadTask, Source

#: Locations are packed into tasks up to this many bytes of events, so that thousands of small ranks make few files.
_TASK_BYTES = 16 << 20


def _members(anchor: Path) -> list[Path]:
    folder = anchor.with_suffix("")
    files = [anchor.with_suffix(".def"), *(sorted(folder.iterdir()) if folder.is_dir() else [])]
    return [path for path in files if path.is_file()]


def _plan(source: Source, options: Options) -> list[ReadTask]:
    from hpcperf.readers.otf2.archive import Archive
    from hpcperf.readers.otf2.locations import read_locations

    archive = Archive(source)
    groups: list[list[int]] = []
    size = _TASK_BYTES
    for together in archive.location_groups():
        if size >= _TASK_BYTES:
            groups.append([])
            size = 0
        groups[-1] += together
        size += sum(archive.event_bytes(location) for location in together)
    return [partial(read_locations, archive, group) for group in groups]


OTF2 = Format("otf2", lambda head: head[2:7] == b"OTF2\0", _plan, _members)
