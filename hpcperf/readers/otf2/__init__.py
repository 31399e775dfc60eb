"""OTF2 archives, as Score-P and EZTrace write them."""

from functools import partial
from pathlib import Path

from hpcperf.readers.options import Options
from hpcperf.readers.source import Format, ReadTask, Source

#: Locations are packed into tasks, so that thousands of ranks make few files. These are bytes of events.
_SMALLEST_TASK, _LARGEST_TASK, _TASKS = 16 << 20, 256 << 20, 64


def _members(anchor: Path) -> list[Path]:
    folder = anchor.with_suffix("")
    files = [anchor.with_suffix(".def"), *(sorted(folder.iterdir()) if folder.is_dir() else [])]
    return [path for path in files if path.is_file()]


def _plan(source: Source, options: Options) -> list[ReadTask]:
    from hpcperf.readers.otf2.archive import Archive
    from hpcperf.readers.otf2.locations import read_locations

    archive = Archive(source)
    groups: list[list[int]] = []
    total = sum(map(archive.event_bytes, archive.locations))
    size = task_bytes = min(max(total // _TASKS, _SMALLEST_TASK), _LARGEST_TASK)
    for together in archive.location_groups():
        if size >= task_bytes:
            groups.append([])
            size = 0
        groups[-1] += together
        size += sum(archive.event_bytes(location) for location in together)
    return [partial(read_locations, archive, group) for group in groups]


OTF2 = Format("otf2", lambda head: head[2:7] == b"OTF2\0", _plan, _members)
