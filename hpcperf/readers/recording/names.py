"""The descriptions in a spool file, which say what the numbers in its events and readings stand for."""

import re

import msgspec
from msgspec import Struct

from hpcperf.model.contexts import CONTEXT_KEYS, Frame
from hpcperf.model.metrics import Kind
from hpcperf.model.notes import Level
from hpcperf.readers.part import Part

#: Questions give these words a meaning already.
_KEYS = {*CONTEXT_KEYS, "run", "node", "rank", "thread", "iteration", "time", "device", "location", "context", "call"}
_MEASURES = {"energy", "power", "duration", "elapsed", "calls", "messages", "bytes"}
_MPI_CALL = re.compile(r"MPI_[A-Z][a-z_]+")


def free_name(name: str, part: Part) -> str:
    """The name of an attribute or a value, which must not be taken for a key or a measure: a system's `energy`, say."""
    if name.casefold() not in _KEYS | _MEASURES:
        return name
    part.note("repaired", f"The program's {name} is called {name}_, since questions use that word", metric=f"{name}_")
    return f"{name}_"


class FrameName(Struct, tag="frame"):
    number: int
    key: tuple[str, bool]  # the name, and whether it is a phase's

    @property
    def is_mpi_call(self) -> bool:
        return not self.key[1] and bool(_MPI_CALL.fullmatch(self.key[0]))


class Attributes(Struct, tag="attributes"):
    number: int
    key: list[tuple[str, str]]

    def frames(self, part: Part) -> list[Frame]:
        return [Frame(free_name(name, part), text, region=False) for name, text in self.key]


class ValueName(Struct, tag="value"):
    number: int
    key: str


class Channel(Struct):
    name: str
    unit: str
    kind: Kind
    labels: list[tuple[str, str]] = []
    wrap: float = 0.0


class SeriesGroup(Struct, tag="series"):
    group: int
    periodic: bool
    channels: list[Channel]


class Remark(Struct, tag="note"):
    level: Level
    text: str
    example: str = ""
    metric: str = ""


class Variable(Struct, tag="variable"):
    number: int
    name: str
    low: int
    high: int
    time: int


class Freed(Struct, tag="freed"):
    number: int
    time: int


Description = FrameName | Attributes | ValueName | SeriesGroup | Remark | Variable | Freed
_DECODER = msgspec.json.Decoder(Description)


def decode(payload: bytes) -> Description:
    """A C program's names need not be UTF-8."""
    described: Description = _DECODER.decode(payload.decode(errors="replace"))
    return described


class Names:
    def __init__(self) -> None:
        self.frames: dict[int, FrameName] = {}
        self.attributes: dict[int, list[Frame]] = {0: []}
        self.values: dict[int, str] = {}
