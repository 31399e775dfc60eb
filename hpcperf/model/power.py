"""The node profile that `power characterize` writes, and the plan that `tune plan` writes for the power daemon.

Both are JSON, in hertz, seconds, watts and joules. What was not measured is null.
"""

import os
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from hpcperf.model.errors import HpcperfError
from hpcperf.model.versions import decode_saved

#: The pure patterns of a profile. Its other patterns are mixes of these.
BOUNDS = ("compute", "memory", "communication", "io")

Hertz = Annotated[float, Meta(ge=1e7, le=1e11)]
Positive = Annotated[float, Meta(gt=0)]
NotNegative = Annotated[float, Meta(ge=0)]


class Measurement(Struct, kw_only=True):
    """One timing of a pattern. A pattern does the same work at every frequency, and each repeat is listed."""

    pattern: str
    #: The share of each of BOUNDS in the pattern's time at the highest frequency.
    mix: dict[str, float] = {}
    frequency: Hertz | None = None  # None where it could not be set
    time: Positive
    power: NotNegative | None = None  # of the whole meter, with `workers` CPUs busy
    energy: NotNegative | None = None
    instructions: NotNegative | None = None  # these two are summed over the workers
    cache_misses: NotNegative | None = None


class IdlePower(Struct, kw_only=True):
    frequency: Hertz | None = None
    power: NotNegative


class NodeProfile(Struct, kw_only=True, tag_field="format", tag="hpcperf-node-profile-1"):
    node: str = ""
    processor: str = ""
    workers: int = 1
    meter: str = ""  # empty if there was none
    switch_time: NotNegative | None = None  # of one change of frequency
    measurements: list[Measurement]
    idle: list[IdlePower] = []
    notes: list[str] = []


class Plan(Struct, kw_only=True, tag_field="format", tag="hpcperf-plan-1"):
    """A CPU frequency for each phase, by its name."""

    phases: dict[str, Hertz]
    default: Hertz | None = None  # for the time in no listed phase; None leaves the node's own setting
    #: The mean length of one visit to each phase. The daemon times a phase that is not listed before it switches.
    durations: dict[str, NotNegative] = {}
    run: str = ""
    max_slowdown: float | None = None  # these three are fractions
    predicted_slowdown: float | None = None
    predicted_saving: float | None = None
    notes: list[str] = []


_File = TypeVar("_File", NodeProfile, Plan)


def read_profile(path: str | os.PathLike[str]) -> NodeProfile:
    return _read(Path(path), NodeProfile, "a node profile, as `hpcperf power characterize -o FILE` writes")


def read_plan(path: str | os.PathLike[str]) -> Plan:
    return _read(Path(path), Plan, "a plan, as `hpcperf tune plan` writes")


def _read(path: Path, kind: type[_File], described: str) -> _File:
    try:
        return decode_saved(path, path.expanduser().read_text(encoding="utf-8-sig"), kind)
    except OSError as problem:
        raise HpcperfError(f"{path}: cannot be read: {problem.strerror}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as problem:
        raise HpcperfError(f"{path}: is not {described} (UTF-8 JSON, frequencies in hertz): {problem}.") from None


def write(content: NodeProfile | Plan, path: str | os.PathLike[str]) -> None:
    Path(path).expanduser().write_bytes(msgspec.json.format(msgspec.json.encode(content)) + b"\n")
