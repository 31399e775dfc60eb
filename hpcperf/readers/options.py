"""The options of an import, and the rules of `--column`."""

import re
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.metrics import Kind
from hpcperf.model.times import parse_stamp, parse_zone
from hpcperf.model.units import find_unit, split_unit

_MEANING = re.compile(
    r"(?P<name>[^\[\]:@]+?)\s*(?:\[(?P<unit>[^\]]*)\])?"
    r"(?::(?P<kind>\w+)(?:\((?P<wrap>\d+\.?\d*(?:[eE]\+?\d+)?)\))?)?(?:@(?P<labels>.+))?"
)
_FORM = "SOURCE=NAME[UNIT]:KIND@LABEL:VALUE,... where all after NAME is optional"


class ColumnRule(Struct, frozen=True):
    """What the user says a source column or metric means. `name` is a metric's name or a role such as `time`."""

    text: str
    source: str
    name: str
    unit: str = ""
    kind: Kind | None = None
    wrap: float = 0.0
    labels: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, text: str) -> "ColumnRule":
        source, _, meaning = text.rpartition("=")
        match = _MEANING.fullmatch(meaning.strip())
        pairs = [pair.partition(":") for pair in match["labels"].split(",")] if match and match["labels"] else []
        if not source.strip() or not match or not all(key.strip() and value.strip() for key, _, value in pairs):
            raise HpcperfError(f"--column {text!r} is not of the form {_FORM}.")
        kind = (match["kind"] or "").lower()
        if kind and kind not in list(Kind):
            raise HpcperfError(f"--column {text!r}: {kind!r} is not a kind. {nearest(kind, map(str, Kind))}")
        if match["wrap"] and kind != Kind.COUNTER:
            raise HpcperfError(f"--column {text!r}: only a counter has a range, as in energy[J]:counter(1000).")
        written = (match["unit"] or "").strip()
        unit = known.symbol if (known := find_unit(written)) else written
        labels = tuple((key.strip().lower(), value.strip()) for key, _, value in pairs)
        wrap = float(match["wrap"] or 0)
        return cls(text, source.strip(), match["name"], unit, Kind(kind) if kind else None, wrap, labels)

    def names_exactly(self, header: str) -> bool:
        return self.source.casefold() in (header.strip().casefold(), split_unit(header)[0].casefold())

    def matches_as_glob(self, header: str) -> bool:
        pattern = self.source.casefold()
        return any(fnmatchcase(name.casefold(), pattern) for name in (header.strip(), split_unit(header)[0]))


class Options(Struct, frozen=True, omit_defaults=True):
    """What the user said about the sources of one import. Stored with it, to tell a repeat from a change."""

    run: str | None = None
    format: str | None = None
    tz: str | None = None
    start: str | None = None
    node: str | None = None
    phase: tuple[str, ...] = ()
    header: tuple[str, ...] = ()
    column: tuple[str, ...] = ()
    pattern: str | None = None
    set: dict[str, Any] = {}

    def __post_init__(self) -> None:
        parse_zone(self.zone)
        self.rules()
        if self.start is not None:
            parse_stamp(self.start, self.zone)
        if self.run is not None and (not self.run.strip() or re.fullmatch(r"\(.*\)", self.run)):
            raise HpcperfError(f"{self.run!r} cannot name a run: a name is neither empty nor in parentheses.")

    @property
    def zone(self) -> str:
        return self.tz or "UTC"

    def rules(self) -> list[ColumnRule]:
        return [ColumnRule.parse(text) for text in self.column]

    def is_phase(self, region: str) -> bool:
        """Whether `--phase` names the region: as it stands, as a glob, or as a regular expression."""
        return any(
            region == pattern or fnmatchcase(region, pattern) or _matches_regex(pattern, region)
            for pattern in self.phase
        )


def _matches_regex(pattern: str, region: str) -> bool:
    try:
        return bool(re.fullmatch(pattern, region))
    except re.error:  # a glob such as *solve is no regular expression
        return False
