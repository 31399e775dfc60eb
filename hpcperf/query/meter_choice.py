"""Chooses the meters that measure each node's energy once: nested meters are never added. See docs/meters.md."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, TypeVar

from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import NONE, natural_order
from hpcperf.model.times import Clock
from hpcperf.query.meters import PLAIN_WORD, WHOLE, is_estimate, label_words, level_of, traits_of
from hpcperf.query.scope import Scope
from hpcperf.store.series import Series

Key = TypeVar("Key", bound=Hashable)

#: Each of these sets covers a node's host side once. The first whose first level the node has is used.
_CHOICES = (("node",), ("wall",), ("supply",), ("package", "memory"), ("other",), ("core", "memory"), ("memory",))
_ENCLOSING = ("node", "wall", "supply")
#: RAPL's view of the platform leaves out whatever the vendor did not wire to it.
_SECOND_BEST = re.compile(r"\b(mmio|psys|output)\b|^sys (watt|j)$")
#: Labels that say who took the reading. Series that differ in one are copies.
_COLLECTOR_LABELS = re.compile(r"(prometheus_)?(job|replica)|prometheus|instance|source")
#: The usual rate of a counter that is read faster than it ticks is next to nothing, and says nothing.
_STANDING_STILL = 1e-200


class NodeMeters(NamedTuple):
    host: list[Series]
    devices: list[Series]
    #: Whether the host's meters include the devices.
    encloses: bool


def _grouped(meters: Iterable[Series], key: Callable[[Series], Key]) -> dict[Key, list[Series]]:
    groups: dict[Key, list[Series]] = defaultdict(list)
    for series in meters:
        groups[key(series)].append(series)
    return dict(groups)


def _named(series: Series, pattern: str) -> bool:
    sources = [Path(origin.source.name) for track in series.tracks for origin in track.origins]
    names = [series.metric.name, *series.metric.aliases, *series.labels.values(), level_of(series)]
    names += [name for source in sources for name in (str(source), source.name, source.stem)]
    wanted = pattern.casefold()
    return any(name == wanted or fnmatchcase(name, wanted) for name in map(str.casefold, names))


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
    places = ("node", "device", "rank", "thread")
    absent = {key: NONE for series in meters for key in series.keys() if key not in places}  # noqa: SIM118
    own = {s: absent | {key: value for key, value in s.keys().items() if key not in places} for s in meters}
    meters = [s for s in meters if scope.may_hold(own[s] | (scope.run_keys(s.run) if s.run else {}))]
    # Only a run's clock is known to be of another time than the site's meters.
    of_runs = {timebase for run in scope.catalog.runs.values() for timebase in run.timebases} - {"UTC"}
    groups = _grouped(
        _divided_by(meters, set(keys) - {"sensor", *places}),
        lambda s: (*(own[s].get(key) for key in keys), s.timebase if s.timebase in of_runs else ""),
    )
    choices = [
        choice for group in groups.values() for node in _by_node(group) for choice in _choose(scope, node, prefer)
    ]
    _describe(scope, meters, choices)
    return choices


def _divided_by(meters: list[Series], keys: set[str]) -> list[Series]:
    """Grouped by socket, the whole node's meter would stand beside the sockets as (none), and count them again."""
    kept = []
    for found in _grouped(meters, lambda series: series.node).values():
        dividing = [series for series in found if keys & series.labels.keys()]
        needed = {key for series in dividing for key in keys & series.labels.keys()}
        # A device lies outside the sockets, but not outside a program's share.
        devices_stay = not any(traits_of(series).is_share for series in dividing)
        kept += [series for series in found if needed <= series.keys().keys() or (series.device and devices_stay)]
    return kept


def _by_node(meters: list[Series]) -> list[list[Series]]:
    nodes = _grouped(meters, lambda series: series.node)
    # A meter that names no node may cover them all.
    return [found for node, found in nodes.items() if node or len(nodes) == 1 or all(series.run for series in found)]


def _is_live(series: Series) -> bool:
    """Collectors report a counter that the hardware lacks as one that never moves."""
    return series.readings > 0 and (series.metric.kind != Kind.COUNTER or any(t.info.rises for t in series.tracks))


def _choose(scope: Scope, meters: list[Series], prefer: str) -> list[NodeMeters]:
    if all(series.run for series in meters) and len(runs := _grouped(meters, lambda series: series.run)) > 1:
        ordered = sorted(runs, key=lambda run: run.name if run else "")
        return [choice for run in ordered for choice in _choose(scope, runs[run], prefer)]
    for preferred in (
        lambda s: not is_estimate(s),
        lambda s: not traits_of(s).is_share,
        lambda s: s.clock == Clock.UTC,
    ):
        if any(preferred(series) and series.readings for series in meters):
            meters = list(filter(preferred, meters))
    levels = _grouped(meters, level_of)
    measured = {level_of(s) for s in meters if _is_live(s)} or {level_of(s) for s in meters if s.readings}
    choice = next((choice for choice in _CHOICES if choice[0] in measured), ())
    encloses = any(level in _ENCLOSING for level in choice)
    host = [series for level in choice if level != "other" for series in _once(levels.get(level, []), prefer)]
    if "other" in choice or (scope.meter and not encloses):
        host += _of_unknown_reach(scope, levels.get("other", []), prefer)
    devices = _grouped(levels.get("device", []), lambda series: series.device)
    if any(series.device and series.readings for found in devices.values() for series in found):
        devices.pop("", None)  # their total
    of_devices = [series for found in devices.values() for series in _once(found, prefer)]
    if not host and not of_devices:
        host = meters[:1]  # it has no readings, and the answer says so
    if encloses:
        _check_enclosure(scope, host, _once(levels.get("package", []), prefer))
    return [
        NodeMeters([s for s in host if s.timebase == base], [s for s in of_devices if s.timebase == base], encloses)
        for base in dict.fromkeys(series.timebase for series in host + of_devices)
    ]


def _family(series: Series) -> tuple[object, ...]:
    """What peers have in common, as a node's two sockets or its two power supplies do."""
    traits = traits_of(series)
    # A BMC that lists the node's power twice has not two nodes.
    repeated = ("occurrence",) * (traits.level == "node")
    collectors = sorted(
        pair for pair in series.labels.items() if _COLLECTOR_LABELS.fullmatch(pair[0]) or pair[0] in repeated
    )
    return traits.words, series.metric.quantity, series.metric.kind, *sorted(series.labels), *collectors


def _once(meters: list[Series], prefer: str) -> list[Series]:
    """Of meters that cover the same thing, the best family."""
    # A site's own meter runs through every run, so it goes before a copy that a trace recorded.
    if any(series.readings and not series.run for series in meters):
        meters = [series for series in meters if not series.run]

    def rank(family: list[Series]) -> tuple[object, ...]:
        series, words = family[0], traits_of(family[0]).words
        is_whole = any(WHOLE.fullmatch(value.lower()) for value in series.labels.values())
        return (
            not any(map(_is_live, family)),
            not any(member.readings for member in family),
            bool(_SECOND_BEST.search(" ".join(words))),
            words.count("#") - is_whole,
            series.metric.quantity != prefer,
            len(series.labels),
            len(words),
            str(_family(series)),
        )

    runs = _grouped(meters, lambda series: series.run).values()
    return [series for found in runs for series in min(_grouped(found, _family).values(), key=rank)]


def _of_unknown_reach(scope: Scope, meters: list[Series], prefer: str) -> list[Series]:
    """Such meters are added only if they are plainly peers, or if the user names them all."""
    things = _grouped(
        meters, lambda s: tuple(w for w in traits_of(s).words if w != "#" and not PLAIN_WORD.fullmatch(w))
    )
    things = {words: found for words, found in things.items() if any(series.readings for series in found)} or things
    if len(things) > 1 and not scope.meter:
        names = listing(sorted({_title(series) for series in meters}), 12)
        raise HpcperfError(
            f"Several meters could be meant, and one may include another: {names}. Name one in the question, or "
            "choose with --meter NAME (several, with commas, are added)."
        )
    return [series for found in things.values() for series in _once(found, prefer)]


def _check_enclosure(scope: Scope, whole: list[Series], packages: list[Series]) -> None:
    """Only a counter's usual rate is known before it is read."""
    outer, inner = (sum(series.rate for series in found) for found in (whole, packages))
    if _STANDING_STILL < outer < inner and len({series.run for series in whole + packages}) == 1:
        scope.note(
            f"{listing(_titles(whole))} usually reads less than {listing(_titles(packages))}, which it should "
            "include, so one of them is wrong. --meter chooses another."
        )


def _title(series: Series) -> str:
    labels = [
        f"{key} {value}" if value.isdecimal() else value
        for key, value in series.labels.items()
        if key != "device" and value != series.metric.name and (key == "target" or label_words(key, value))
    ]
    return series.metric.name + (f" ({', '.join(labels)})" if labels else "")


def _titles(meters: Iterable[Series]) -> list[str]:
    """Many series of one metric go by its name, and their RAPL domains."""
    metrics = _grouped(meters, lambda series: series.metric.name)
    titles = {name: list(dict.fromkeys(map(_title, found))) for name, found in metrics.items()}
    for name, found in metrics.items():
        if len(titles[name]) > 3:
            domains = sorted({series.labels.get("domain", "") for series in found})
            titles[name] = [f"{name} ({', '.join(domains) if all(domains) else 'several'})"]
    return [title for found in titles.values() for title in found]


def _describe(scope: Scope, meters: list[Series], choices: list[NodeMeters]) -> None:
    used = {series for choice in choices for series in choice.host + choice.devices}
    if titles := _titles(series for series in meters if series in used):
        scope.note(f"Meter{'s' * (len(titles) > 1)}: {listing(titles)}.")
    _describe_estimates(scope, used)
    unused = sorted((series for series in meters if series not in used), key=lambda series: traits_of(series).is_share)
    nodes = {series.node for series in used}
    if others := _titles(series for series in unused if series.node in nodes or _title(series) not in titles):
        scope.note(f"Not added, since they may measure the same energy: {listing(others)}. --meter chooses another.")


def _describe_estimates(scope: Scope, used: set[Series]) -> None:
    if nodes := sorted({series.node for series in used if is_estimate(series)}, key=natural_order):
        scope.note(f"Estimated by a model, and not measured: the power of {listing(nodes)}.")
    elif not scope.meter and (names := {s.metric.name for s in scope.catalog.series if is_estimate(s)}):
        scope.note(f"Only measurements count here. --meter {min(names)} gives the estimates.")
