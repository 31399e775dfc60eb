"""The spool files of `hpcperf record`: a recording's folder, or one file of it."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hpcperf.model.recording import RECORDING_FORMAT, SPOOL_FORMAT
from hpcperf.readers.options import Options
from hpcperf.readers.source import Format, ReadTask, Source

if TYPE_CHECKING:
    from hpcperf.readers.recording.files import SpoolFile

_TASK_BYTES = 16 << 20


def _recognises(head: bytes) -> bool:
    return head.startswith(SPOOL_FORMAT) or (head.startswith(b"{") and RECORDING_FORMAT.encode() in head[:64])


def _members(path: Path) -> list[Path]:
    return [] if path.suffix == ".spool" else sorted(path.parent.glob("*.spool"))


def _plan(source: Source, options: Options) -> list[ReadTask]:
    from hpcperf.readers.recording.files import Roster, read_recording
    from hpcperf.readers.recording.reader import read_files

    assert source.path is not None
    roster = Roster()
    files = roster.admit(_members(source.path) or [source.path])
    if not files:
        raise source.error(
            "there is no whole, uncompressed spool file in or beside it. Keep a recording's folder whole."
        )
    groups: list[list[SpoolFile]] = []
    size = _TASK_BYTES
    for file in files:
        if size >= _TASK_BYTES:
            groups.append([])
            size = 0
        groups[-1].append(file)
        size += file.path.stat().st_size
    recording, cast = read_recording(source.path), roster.cast()
    return [partial(read_files, recording, cast, group, group is groups[0]) for group in groups]


SPOOL = Format("spool", _recognises, _plan, _members)
