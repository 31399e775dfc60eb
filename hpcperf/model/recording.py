"""What `record` says about a recording, in the JSON file beside its spool files."""

from msgspec import Struct

RECORDING_FORMAT = "hpcperf-recording-1"


class Recording(Struct, kw_only=True, tag_field="format", tag=RECORDING_FORMAT):
    run: str
    program: str  # names the one region of a program that marks none
    interval: float = 0.1
    sysfs: str = "/sys"
    power_socket: str = ""
    metadata: dict[str, str] = {}
