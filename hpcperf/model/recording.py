"""What `record` says about a recording, in the JSON file beside its spool files."""

from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from hpcperf.model.versions import check_version
from hpcperf.runtime.spool import MAGIC

#: How these formats are told, whatever their version.
RECORDING_FORMAT, SPOOL_FORMAT = "hpcperf-recording-", MAGIC[:-2]


class Recording(Struct, kw_only=True, tag_field="format", tag=f"{RECORDING_FORMAT}1"):
    run: str
    program: str  # names the one region of a program that marks none
    interval: float = 0.1
    sysfs: str = "/sys"
    power_socket: str = ""
    metadata: dict[str, str] = {}


def check_spool_version(path: Path) -> None:
    """A program may have been built with the hpcperf.h of a later hpcperf than the one that records it."""
    with suppress(FileNotFoundError), path.open("rb") as file:  # a live recording's may have been imported just now
        family, version = file.read(len(SPOOL_FORMAT)), file.read(2)
        if family == SPOOL_FORMAT and version.isdigit():
            check_version(path, "spool", int(version), int(MAGIC[-2:]))
