"""Chooses the meters that measure each node's energy once: nested meters are never added."""

import re
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.metrics import words_of
from hpcperf.model.units import dimension_of
from hpcperf.query.scope import Scope
from hpcperf.store.series import Series

#: What a meter covers, told from the words of its name and labels. The first that matches counts.
_LEVELS = {
    "device": r"\b(gpu|device|accel|accelerator|nvml|rocm|draw)\b",
    "core": r"\b(cores?|cor|pp|uncore|gfx)\b",
    "memory": r"\b(dram|ram|mem|memory|dimm)\b",
    "package": r"\b(package|pkg|socket|cpu|rapl|processor)\b",
    "wall": r"\b(wall|pdu|outlet|psu|ps|mains)\b",
    "node": r"\b(node|system|sys|platform|psys|total|host|bmc|ipmi|dcmi|board|server|consumption)\b",
}
_PLAIN_WORDS = (
    r"\b(power|pwr|energy|joules?|watts?|[umk]?[wj]h?|count(er)?|avg|average|mean|input|mmio|value|reading)\b"
)
#: Each of these sets covers a node's host side once. The first that the node has meters for is used.
_CHOICES = (("node",), ("wall",), ("package", "memory"), ("other",), ("core",))
PLACES = ("node", "device")


class NodeMeters(NamedTuple):
    host: list[Series]
    devices: list[Series]
    #: Whether the host's meters include the devices.
    encloses: bool


def is_meter(series: Series) -> bool:
    return dimension_of(series.unit) == series.metric.quantity in ("energy", "power") and (
        series.metric.kind.is_amount == (series.metric.quantity == "energy")
    )


def _description(series: Series) -> str:
    labels = (f"{key} {value}" if value.isdecimal() else value for key, value in series.labels.items())
    return re.sub(r"(\d+)", r" \1 ", words_of(" ".join([series.metric.name, *series.metric.aliases[:1], *labels])))


def level_of(series: Series) -> str:
    if series.device:
        return "device"
    words = _description(series)
    plain = not re.sub(_PLAIN_WORDS, "", words).strip() and not series.labels
    return next(
        (level for level, pattern in _LEVELS.items() if re.search(pattern, words)), "node" if plain else "other"
    )


def _identity(series: Series) -> tuple[object, ...]:
    """What two meters of the same thing have in common, as a socket's energy counter and its power reading do."""
    level = level_of(series)
    if level == "device":
        return level, series.device, series.run
    words = _description(series).split()
    return level, *(word for word in words if word.isdecimal() or level == "other"), series.run


def _named(series: Series, pattern: str) -> bool:
    sources = [Path(track.part.source.name) for track in series.tracks]
    names = [series.metric.name, *series.metric.aliases, *series.labels.values(), level_of(series)]
    names += [name for source in sources for name in (str(source), source.name, source.stem)]
    return any(
        name.casefold() == pattern.casefold() or fnmatchcase(name.casefold(), pattern.casefold()) for name in names
    )


def named_meters(meters: list[Series], wanted: str) -> list[Series]:
    """The meters that `--meter` names: by metric, label, level or file; several with commas or a glob."""
    chosen = []
    for pattern in [wanted] if any(_named(series, wanted) for series in meters) else map(str.strip, wanted.split(",")):
        if not (found := [series for series in meters if _named(series, pattern)]):
            names = (name for series in meters for name in (series.metric.name, *series.labels.values()))
            raise HpcperfError(f"--meter: there is no meter {pattern!r}. {nearest(pattern, names)}")
        chosen += found
    return list(dict.fromkeys(chosen))


def choose_meters(scope: Scope, meters: list[Series], keys: tuple[str, ...], prefer: str) -> list[NodeMeters]:
    """One choice for each node; and for each group, where the question groups by something that tells meters apart."""
    meters = named_meters(meters, scope.meter) if scope.meter else meters
    labels = {key for series in meters for key in series.keys()} - set(PLACES)  # noqa: SIM118
    groups: dict[tuple[object, ...], list[Series]] = defaultdict(list)
    for series in meters:
        own = dict.fromkeys(labels, "(none)") | {key: v for key, v in series.keys().items() if key not in PLACES}
        own.pop("rank", None), own.pop("thread", None)
        if scope.may_hold(own | (scope.run_keys(series.run) if series.run else {})):
            groups[tuple(own.get(key) for key in keys), series.timebase].append(series)
    choices = [
        choice for group in groups.values() for node in _by_node(group) for choice in _choose(scope, node, prefer)
    ]
    _describe(scope, [series for group in groups.values() for series in group], choices)
    return choices


def _by_node(meters: list[Series]) -> list[list[Series]]:
    nodes: dict[str, list[Series]] = defaultdict(list)
    for series in meters:
        nodes[series.node].append(series)
    # A meter that names no node may cover them all.
    return [found for node, found in nodes.items() if node or len(nodes) == 1 or all(series.run for series in found)]


def _choose(scope: Scope, meters: list[Series], prefer: str) -> list[NodeMeters]:
    if all(series.run for series in meters) and len(runs := {series.run for series in meters}) > 1:
        return [
            choice
            for run in sorted(runs, key=lambda run: run.name if run else "")
            for choice in _choose(scope, [s for s in meters if s.run is run], prefer)
        ]
    alike: dict[tuple[object, ...], list[Series]] = defaultdict(list)
    # A site's own meter runs through every run, so it goes before a copy that a trace recorded.
    external = {_identity(series)[:-1] for series in meters if not series.run}
    for series in meters:
        if not series.run or _identity(series)[:-1] not in external:
            alike[_identity(series)].append(series)
    levels: dict[str, list[Series]] = defaultdict(list)
    for identity, found in alike.items():
        levels[str(identity[0])] += _one_reading_of(found, prefer)
    measured = {level for level, found in levels.items() if any(series.readings for series in found)}
    choice = next((choice for choice in _CHOICES if measured & set(choice)), ())
    host = [series for level in choice for series in _whole_or_parts(levels[level])]
    if choice == ("other",) and not scope.meter:
        host = _one_kind(host, prefer)
    if scope.meter and choice != ("other",) and choice[:1] not in (("node",), ("wall",)):
        host += levels["other"]
    if not choice and not levels["device"]:
        host = meters[:1]  # it has no readings, and the answer says so
    return [NodeMeters(host, _whole_or_parts(levels["device"]), choice in (("node",), ("wall",)))]


def _one_reading_of(alike: list[Series], prefer: str) -> list[Series]:
    """Of the meters of one thing, those of the best metric. Its series that differ in a label are shares of it."""

    def rank(series: Series) -> tuple[object, ...]:
        words = _description(series)
        return not series.readings, "mmio" in words, series.metric.quantity != prefer, len(words), series.metric.name

    best = min(alike, key=rank)
    same = [s for s in alike if s.metric.name == best.metric.name and s.metric.kind == best.metric.kind]
    # Two labels that each say what they cover (psys and node, or package and its MMIO copy) name one thing twice.
    covering = "|".join([*_LEVELS.values(), r"\bmmio\b"])
    spelled = {
        key
        for s in same
        for key, value in s.labels.items()
        if re.search(covering, re.sub(r"\d+", " ", words_of(value)))
    }
    return [s for s in same if all(s.labels.get(key) == best.labels.get(key) for key in spelled)]


def _whole_or_parts(meters: list[Series]) -> list[Series]:
    """A meter with no number, beside numbered ones of its level, is their total."""
    numbered = [series for series in meters if len(_identity(series)) > 2 and _identity(series)[1] != ""]
    if meters and level_of(meters[0]) == "other":
        return meters
    wholes = [series for series in meters if series not in numbered and series.readings]
    return (numbered or meters) if meters and level_of(meters[0]) == "device" else wholes or meters


def _one_kind(meters: list[Series], prefer: str) -> list[Series]:
    """Meters of unknown reach are added only if they are plainly peers: one name, apart from a number or a label."""
    families: dict[str, list[Series]] = defaultdict(list)
    for series in meters:
        name = series.labels.get("sensor", series.metric.name) if series.metric.aliases else series.metric.name
        families[re.sub(rf"{_PLAIN_WORDS}|\d+|\s", "", words_of(name))].append(series)
    if len(families) > 1:
        names = listing(sorted({series.metric.name for series in meters}), 12)
        raise HpcperfError(
            f"Several meters could be meant, and one may include another: {names}. Name one in the question, or "
            "choose with --meter NAME (several, with commas, are added)."
        )
    return [series for series in meters if series.metric.quantity == prefer] or meters


def _title(series: Series) -> str:
    labels = [value for key, value in series.labels.items() if key != "device" and value != series.metric.name]
    return series.metric.name + (f" ({', '.join(labels)})" if labels else "")


def _describe(scope: Scope, meters: list[Series], choices: list[NodeMeters]) -> None:
    used = {series for choice in choices for series in choice.host + choice.devices}
    titles = list(dict.fromkeys(_title(series) for series in meters if series in used))
    if titles:
        scope.note(f"Meter{'s' * (len(titles) > 1)}: {listing(titles)}.")
    others = [title for title in dict.fromkeys(map(_title, meters)) if title not in titles]
    if others:
        scope.note(f"Not added, since they may measure the same energy: {listing(others)}. --meter chooses another.")
