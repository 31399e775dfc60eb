"""The site file: where nodes stand, what sensors measure and cover, and what energy costs. See docs/site.md."""

import re
import tomllib
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, structs

from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.hostlists import expand_hosts
from hpcperf.model.metrics import Kind, Metric
from hpcperf.model.shapes import SeriesInfo
from hpcperf.model.times import parse_duration, parse_zone
from hpcperf.model.units import dimension_of, find_unit

TOPOLOGY_KEYS = ("rack", "room", "cooling_loop")
_MEASURES = re.compile(r"\s*(?P<quantity>\w+)\s*(?:\[(?P<unit>[^\]]*)\])?\s*(?::\s*(?P<kind>\w+))?\s*")
_SERIES_KINDS = (Kind.INSTANT, Kind.MEAN, Kind.MEAN_NEXT, Kind.HELD, Kind.COUNTER, Kind.DELTA)


@lru_cache(maxsize=4096)
def _hosts(pattern: str) -> frozenset[str]:
    return frozenset(expand_hosts(pattern.casefold()))


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def names_host(pattern: str, node: str) -> bool:
    """Whether a host list or glob names a node, with or without its domain."""
    names = node.casefold(), node.casefold().split(".")[0]
    if is_glob(pattern):
        return any(fnmatchcase(name, glob.strip()) for name in names for glob in pattern.casefold().split(","))
    return not _hosts(pattern).isdisjoint(names)


class Nodes(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    hosts: str
    rack: str | int | None = None
    room: str | int | None = None
    cooling_loop: str | int | None = None


class Sensor(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    name: str
    node: str | None = None
    labels: dict[str, str | int] = {}
    measures: str | None = None
    range: Annotated[float, Meta(gt=0, le=1e300)] | None = None
    covers: str | None = None
    role: Literal["it", "cooling", "facility", "none"] | None = None
    mask: tuple[Annotated[float, Meta(ge=-1e300, le=1e300)], ...] = ()
    valid: tuple[Annotated[float, Meta(ge=-1e300)], Annotated[float, Meta(le=1e300)]] | None = None
    stuck: str | None = None

    def describes(self, series: SeriesInfo) -> bool:
        names = [name.casefold() for name in (series.metric.name, series.labels.get("sensor", series.metric.name))]
        return (
            any(name == self.name.casefold() or fnmatchcase(name, self.name.casefold()) for name in names)
            and (self.node is None or names_host(self.node, series.node))
            and all(series.labels.get(key.lower()) == str(value) for key, value in self.labels.items())
        )

    def applied_to(self, metric: Metric) -> Metric:
        if self.measures and (match := _MEASURES.fullmatch(self.measures)):
            written = (match["unit"] or "").strip()
            unit = known.symbol if (known := find_unit(written)) else written or metric.unit
            quantity = match["quantity"].lower()
            usual = Kind.COUNTER if quantity == "energy" else Kind.INSTANT
            kind = (
                Kind(match["kind"].lower()) if match["kind"] else metric.kind if quantity == metric.quantity else usual
            )
            is_unstated = not match["kind"] and (metric.kind_assumed or quantity != metric.quantity)
            is_assumed = is_unstated and quantity == "power"
            metric = structs.replace(metric, quantity=quantity, unit=unit, kind=kind, kind_assumed=is_assumed)
        return structs.replace(metric, wrap=self.range) if self.range else metric


class Energy(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    price: Annotated[float, Meta(ge=-1e12, le=1e12)] | str | None = None
    currency: str = ""
    carbon: Annotated[float, Meta(ge=0, le=1e12)] | str | None = None


class Site(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    timezone: str | None = None
    energy: Energy = Energy()
    nodes: tuple[Nodes, ...] = ()
    sensors: tuple[Sensor, ...] = ()

    def place_of(self, node: str) -> dict[str, str]:
        """A node's rack, room and cooling loop, as far as they are given."""
        return {
            key: str(value)
            for entry in self.nodes
            if node and names_host(entry.hosts, node)
            for key in TOPOLOGY_KEYS
            if (value := getattr(entry, key)) is not None
        }

    def places(self, key: str) -> set[str]:
        return {str(getattr(entry, key)) for entry in self.nodes if getattr(entry, key) is not None}

    def sensor_for(self, series: SeriesInfo) -> Sensor:
        """All that the site says about a series. A later entry overrides an earlier one, key by key."""
        merged = Sensor(series.metric.name)
        for sensor in (sensor for sensor in self.sensors if sensor.describes(series)):
            merged = structs.replace(merged, **{k: v for k, v in structs.asdict(sensor).items() if v not in (None, ())})
        return merged


def read_site(path: Path) -> Site:
    try:
        site = msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), Site)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as problem:
        raise HpcperfError(f"{path}: this is not TOML: {problem}.") from None
    except RecursionError:
        raise HpcperfError(f"{path}: its values nest deeper than Python's recursion limit.") from None
    except msgspec.ValidationError as problem:
        unknown = re.search(r"unknown field `(.*?)`", str(problem))
        fields = (field for kind in (Site, Energy, Nodes, Sensor) for field in kind.__struct_fields__)
        raise HpcperfError(f"{path}: {problem}. {nearest(unknown[1], fields) if unknown else ''}".rstrip()) from None
    try:
        _check(site)
    except HpcperfError as problem:
        raise HpcperfError(f"{path}: {problem}") from None
    return site


def _check(site: Site) -> None:
    parse_zone(site.timezone or "UTC")
    for entry in site.nodes:
        names_host(entry.hosts, "")
    for sensor in site.sensors:
        try:
            _check_sensor(site, sensor)
        except HpcperfError as problem:
            raise HpcperfError(f"sensor {sensor.name!r}: {problem}") from None


def _check_sensor(site: Site, sensor: Sensor) -> None:
    names_host(sensor.node or "", "")
    parse_duration(sensor.stuck or "0s")
    if sensor.valid and sensor.valid[0] > sensor.valid[1]:
        raise HpcperfError("`valid` is the least reading and then the greatest.")
    if sensor.measures:
        match = _MEASURES.fullmatch(sensor.measures)
        if not match or (match["kind"] or Kind.INSTANT).lower() not in _SERIES_KINDS:
            raise HpcperfError(f"`measures` is QUANTITY[UNIT]:KIND, with a kind of {', '.join(_SERIES_KINDS)}.")
        metric = sensor.applied_to(Metric(""))
        if metric.quantity in ("power", "energy", "temperature") and match["unit"]:  # noqa: SIM102
            if dimension_of(metric.unit) != metric.quantity:
                raise HpcperfError(f"{match['unit']!r} is not a unit of {metric.quantity}.")
    level, _, name = (sensor.covers or "site").partition(":")
    if level == "nodes" and name:
        names_host(name, "")
    elif level in TOPOLOGY_KEYS and name not in site.places(level):
        raise HpcperfError(f"no [[nodes]] entry has the {level} {name!r}. {nearest(name, site.places(level))}")
    elif level not in TOPOLOGY_KEYS and (level, name) != ("site", ""):
        raise HpcperfError("`covers` is site, rack:NAME, room:NAME, cooling_loop:NAME or nodes:HOSTLIST.")
