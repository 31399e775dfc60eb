"""A sensor is some series that are read together."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from hpcperf.recorder.sysfs import read_number
from hpcperf.runtime.spool import Channel

ABSENT, NOT_PERMITTED = "absent", "not permitted"


class Sensor(NamedTuple):
    title: str
    channels: Sequence[Channel] = ()
    #: A value for each channel; NaN where there is no reading.
    read: Callable[[], Sequence[float]] = tuple
    #: Why it, or a part of it, cannot be read.
    lacking: str = ""
    #: A meter is read at every tick, whatever that costs.
    is_meter: bool = False


class Reading(NamedTuple):
    """A channel that is a word of a file, times a factor."""

    channel: Channel
    path: Path
    factor: float = 1.0
    field: int = 0


def of_files(title: str, readings: list[Reading], is_meter: bool = False) -> Sensor:
    """Of those that can be read now."""
    readable = [one for one in readings if not math.isnan(read_number(one.path, one.field))]
    refused = [one for one in readings if one.path.exists() and not os.access(one.path, os.R_OK)]
    lacking = f"{NOT_PERMITTED} ({refused[0].path} cannot be read)" if refused else "" if readable else ABSENT
    sources = [(str(one.path), one.field, one.factor) for one in readable]

    def read() -> list[float]:
        return [read_number(path, field) * factor for path, field, factor in sources]

    return Sensor(title, [one.channel for one in readable], read, lacking, is_meter)
