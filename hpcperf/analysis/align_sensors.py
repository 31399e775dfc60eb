"""Aligns the clocks of sensors' files with a run's, by the pattern that its phases leave in their readings."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from hpcperf.analysis.clock_match import Match, locate, spacing_for
from hpcperf.analysis.clock_patterns import Channel, channel_of, pattern_of
from hpcperf.analysis.clock_search import FEWEST_READINGS
from hpcperf.model.errors import listing
from hpcperf.model.metrics import Kind
from hpcperf.model.times import SECOND, Clock, format_duration
from hpcperf.parallel import run_all
from hpcperf.query.coverage import kind_rule
from hpcperf.query.meters import is_meter, level_of
from hpcperf.store.catalog import Catalog
from hpcperf.store.corrections import is_sensor
from hpcperf.store.runs import Run, StoredPart
from hpcperf.store.series import Series

T = TypeVar("T")
_MOST_CHANNELS, _MOST_LOCATIONS, _MOST_READINGS, _MOST_CELLS = 6, 64, 4000, 1 << 18
_MOST_OFFSETS = 1 << 25
#: A run of more than `_MOST_READINGS` steps is first tried in this many excerpts, of this many steps.
_EXCERPTS, _EXCERPT_STEPS = 5, 800
#: The meters that follow a program most closely come first.
_LEVELS = ("node", "package", "wall", "supply", "device", "core", "memory", "other")
#: Readings are taken for means, not instants, if that adds this much evidence.
_CLEARLY_BETTER = 1.15
#: Means that are one step behind, give or take this many steps, are taken to be of the step after each stamp.
_ABOUT_A_STEP = 0.25


@dataclass
class Sensor:
    """One clock: that of a file, and of the files that continue its series."""

    name: str
    series: list[Series]
    parts: list[StoredPart]

    @property
    def timebase(self) -> str:
        return self.series[0].timebase


@dataclass
class SensorClock:
    sensor: Sensor
    #: Why it is not accepted; empty if it is.
    problem: str = ""
    #: Whether there was enough data to try.
    was_tried: bool = False
    ahead: int = 0  # nanoseconds, at the run's start
    change: int = 0  # from there to its end
    error: int = 0
    #: The match that is pictured, the run's time at the start of its pattern, and the sensor's at an offset of 0.
    match: Match | None = None
    start: int = 0
    base: int = 0
    notes: list[str] = field(default_factory=list)


def locations_of(run: Run, series: Series, nodes: set[str]) -> list[int]:
    """The traced locations that a series measures. `nodes` are all that the sensors name."""
    covered = set(series.covers or [series.node])
    is_everywhere = covered == {""} or (run.nodes == [""] and len(nodes - {""}) == 1)
    found = [at for at in sorted(run.state_blocks) if is_everywhere or run.locations[at].node in covered]
    if series.device and any(run.locations[at].device == series.device for at in found):
        found = [at for at in found if run.locations[at].device in ("", series.device)]
    return found


def _may_join(series: Series, run: Run) -> bool:
    """A sensor with no wall clock may be this run's, unless it was imported with another."""
    is_free = series.clock == Clock.RELATIVE and series.tracks[0].part.run in (None, run.name)
    return is_free or series.clock == Clock.UTC


def sensors_of(catalog: Catalog, run: Run, among: list[Series] | None = None) -> list[Sensor]:
    """The clocks with series that measure the run's nodes."""
    usable = [
        series
        for series in (catalog.series if among is None else among)
        if all(is_sensor(track.part) for track in series.tracks) and _may_join(series, run)
    ]
    nodes, own = {series.node for series in usable}, {"", *run.nodes}
    is_the_one = run.nodes == [""] and len(nodes - {""}) == 1
    clocks: dict[object, Sensor] = {}
    for series in (one for one in usable if is_the_one or not own.isdisjoint(one.covers or [one.node])):
        files = [track.part.source_ids[0] for track in series.tracks]
        known = list({id(clocks[file]): clocks[file] for file in files if file in clocks}.values())
        sensor = known[0] if known else Sensor("", [], [])
        for other in known[1:]:
            sensor.series += other.series
            clocks |= {file: sensor for file, found in clocks.items() if found is other}
        sensor.series.append(series)
        clocks |= dict.fromkeys(files, sensor)
    sensors = list({id(sensor): sensor for sensor in clocks.values()}.values())
    _name(sensors, run)
    return sorted(sensors, key=lambda sensor: sensor.name)


def _name(sensors: list[Sensor], run: Run) -> None:
    """After the file that is nearest to the run in time; with its directory if that tells two apart."""
    sources = []
    for sensor in sensors:
        tracks = [track for series in sensor.series for track in series.tracks]
        sensor.parts = list(dict.fromkeys(track.part for track in tracks))
        origins = (origin for track in tracks for origin in track.origins)
        nearest = max(origins, key=lambda o: (min(o.last, run.end) - max(o.first, run.start), o.source.name))
        sources.append(nearest.source)
    names = [Path(source.name).name for source in sources]
    for sensor, source, name in zip(sensors, sources, names, strict=True):
        sensor.name = name if names.count(name) == 1 else source.path or f"{name} {source.sha256[:8]}"


def telling_series(run: Run, series: list[Series], most: int) -> list[tuple[Series, list[int]]]:
    """The best series of each node and device, spread over the nodes, each with a sample of its locations."""
    meters = [one for one in series if is_meter(one)]
    moving = [one for one in meters or series if any(t.info.rises or t.info.falls for t in one.tracks)]
    best: dict[tuple[str, str], list[Series]] = {}
    for one in sorted(
        moving or series, key=lambda s: (_LEVELS.index(level_of(s)), not s.metric.kind.is_amount, str(s))
    ):
        best.setdefault((one.node, one.device), []).append(one)
    chosen = [one for place in sorted(best) for one in best[place][: 1 if meters else most]]
    nodes = {one.node for one in series}
    found = [(one, _spread(locations_of(run, one, nodes), _MOST_LOCATIONS)) for one in _spread(chosen, most)]
    return [(one, locations) for one, locations in found if locations]


def _spread(things: list[T], most: int) -> list[T]:
    return things if len(things) <= most else [things[index * len(things) // most] for index in range(most)]


def read_channel(
    run: Run, series: Series, locations: list[int], window: tuple[int, int], ahead: tuple[int, int], cells: int
) -> Channel:
    """The run's pattern in a window, and the readings that it could lie in if the sensor is so far ahead."""
    (start, end), (least, most) = window, ahead
    stride = (end - start) // (series.step * _MOST_READINGS) + 1
    pattern = pattern_of(run, locations, start, end, cells)
    return channel_of(series, pattern, start + least, start + least, end + most, stride)


def best_match(channels: list[Channel], reach: float, may_drift: bool = True) -> tuple[Match, bool]:
    """The match at an offset from 0 to `reach`, and whether its instant readings could as well be means."""
    match = locate(channels, 0, reach, may_drift)
    if not any(channel.is_kind_assumed for channel in channels):
        return match, False
    means = [channel.as_means() if channel.is_kind_assumed else channel for channel in channels]
    other = locate(means, 0, reach, may_drift)
    return (other, False) if _is_better(other, match) else (match, not _is_better(match, other))


def _is_better(one: Match, other: Match) -> bool:
    return 1 - one.explained < (1 - other.explained) / _CLEARLY_BETTER


def _are_presumed_means(match: Match) -> bool:
    return all(channel.is_kind_assumed and channel.width for channel in match.channels)


def step_to_add(match: Match, ahead: float) -> int:
    """Means of the step after each stamp look just like means of the step before, on a clock that is a step behind.

    Where the clock is about that far behind, this is the step, and otherwise 0. Both are in nanoseconds.
    """
    step = match.channels[0].series.step
    return step if _are_presumed_means(match) and abs(ahead + step) <= _ABOUT_A_STEP * step else 0


def step_doubt(match: Match) -> list[str]:
    if not _are_presumed_means(match):
        return []
    series = match.channels[0].series
    return [
        f"If each reading of {series.metric.name} is the mean of the step after its stamp, and not of the one before, "
        f"the clock reads {series.step / SECOND:.3g} s later than that. The readings cannot tell; "
        f"{kind_rule(series, Kind.MEAN)} or {kind_rule(series, Kind.MEAN_NEXT)} says which on import."
    ]


def align_sensor(run: Run, sensor: Sensor, search: int) -> SensorClock:
    """`search` is how far apart the clocks may be, if they have the same zero."""
    # Heat arrives late, and its lag would be taken for the clock's.
    series = [one for one in sensor.series if one.metric.quantity != "temperature"]
    if not series:
        return SensorClock(sensor, "it has only temperatures, whose lag cannot be told from a clock's offset")
    first, last = min(one.first for one in series), max(one.last for one in series)
    ahead = first - run.end, last - run.start
    if [sensor.timebase] == run.timebases:
        if ahead[0] > search or ahead[1] < -search:
            apart = format_duration(round(max(ahead[0], -ahead[1]), -9))
            return SensorClock(sensor, f"it has no overlap in time with the run, being {apart} away. {_remedy(search)}")
        ahead = max(ahead[0], -search), min(ahead[1], search)
    lasting = [
        one for one in series if one.readings >= FEWEST_READINGS and FEWEST_READINGS * one.step <= run.end - run.start
    ]
    if not lasting:
        return SensorClock(sensor, _PROBLEMS["few readings"])
    chosen = telling_series(run, lasting, _MOST_CHANNELS)
    if not chosen:
        return SensorClock(sensor, "there is too little data: the run has no trace on the nodes that it measures")
    step = min(one.step for one, _ in chosen)
    is_long = run.end - run.start > _MOST_READINGS * step
    from_excerpts = _from_excerpts(run, sensor, chosen, ahead, step) if is_long else None
    clock = from_excerpts or _in_window(run, sensor, chosen, (run.start, run.end), ahead)
    return _with_kind_of_means(clock)


def _with_kind_of_means(clock: SensorClock) -> SensorClock:
    if clock.problem or not clock.match or not _are_presumed_means(clock.match):
        return clock
    series = clock.match.channels[0].series
    if step := step_to_add(clock.match, clock.ahead):
        note = (
            f"{series.metric.name} fits best as means over the step after each stamp, which look the same as means "
            f"over the step before on a clock {step / SECOND:.3g} s behind. {kind_rule(series, Kind.MEAN_NEXT)} states "
            "that on import."
        )
        return replace(clock, ahead=clock.ahead + step, base=clock.base + step, notes=[*clock.notes, note])
    note = f"{series.metric.name} fits best as means over the step before each stamp."
    return replace(clock, notes=[*clock.notes, note, *step_doubt(clock.match)])


def _remedy(search: int) -> str:
    return f"Offsets of up to {format_duration(search)} were tried; check --tz, or give a longer --search"


_PROBLEMS = {
    "few readings": f"there is too little data: fewer than {FEWEST_READINGS} of its readings fall within the run",
    "few changes": "there is too little data: the run's phases change too seldom to leave a pattern",
}


def _in_window(
    run: Run, sensor: Sensor, chosen: list[tuple[Series, list[int]]], window: tuple[int, int], ahead: tuple[int, int]
) -> SensorClock:
    length, reach = window[1] - window[0], (ahead[1] - ahead[0]) / SECOND
    cells = int(np.clip(1000 * length // min(one.step for one, _ in chosen), 1000, _MOST_CELLS))
    channels = run_all("patterns", [partial(read_channel, run, *pair, window, ahead, cells) for pair in chosen])
    if not any(len(channel.value) for channel in channels):
        return SensorClock(sensor, "it has no overlap in time with the run, which falls in a gap of its readings")
    channels = [channel for channel in channels if len(channel.value) >= FEWEST_READINGS]
    if not channels:
        return SensorClock(sensor, _PROBLEMS["few readings"])
    names = listing(dict.fromkeys(channel.series.metric.name for channel in channels), 3)
    channels = [channel for channel in channels if np.ptp(channel.value) > 1e-7 * np.abs(channel.value).max()]
    if not channels:
        return SensorClock(sensor, f"{names} is constant around the run, or rises at a constant rate")
    if reach / (spacing := spacing_for(channels)[0]) > _MOST_OFFSETS:
        most = format_duration(round(_MOST_OFFSETS * spacing) * SECOND)
        return SensorClock(sensor, f"at most {most} can be searched for this run. Give a rough --start on import")
    match, is_kind_open = best_match(channels, reach)
    if match.verdict in _PROBLEMS:
        return SensorClock(sensor, _PROBLEMS[match.verdict])
    base = window[0] + ahead[0]
    clock = SensorClock(sensor, was_tried=True, match=match, start=window[0], base=base)
    offset, change = match.placing
    clock.ahead, clock.change = ahead[0] + round((offset - change / 2) * SECOND), round(change * SECOND)
    clock.error = round(match.start_error * SECOND)
    if match.verdict == "unrelated":
        clock.problem = f"{names} follows the run's phases no better than an unrelated signal could"
    elif match.verdict == "ambiguous":
        apart = abs(match.rival - offset)
        clock.problem = f"the run's pattern fits in several places, such as two that are {apart:.4g} s apart"
    else:
        clock.notes = [f"The run's phases explain {match.explained:.0%} of the variance of {names} in {sensor.name}."]
        clock.notes += _kind_notes(match.channels[0], is_kind_open, names)
    return clock


def _kind_notes(channel: Channel, is_kind_open: bool, names: str) -> list[str]:
    if is_kind_open:
        return [
            f"{names} was taken for instant readings. If each is the mean of the step before it, the offset is "
            f"{channel.series.step / 2 / SECOND:.3g} s less; --column says which on import."
        ]
    return [f"{names} fits best as instant readings."] if channel.is_kind_assumed and not channel.width else []


def _from_excerpts(
    run: Run, sensor: Sensor, chosen: list[tuple[Series, list[int]]], ahead: tuple[int, int], step: int
) -> SensorClock | None:
    """A line through the offsets of short stretches, in which no drift can blur the pattern. None if most fail."""
    length, whole, found = _EXCERPT_STEPS * step, run.end - run.start, list[SensorClock]()
    for number in range(_EXCERPTS):
        start = run.start + number * (whole - length) // (_EXCERPTS - 1)
        if not (clock := _in_window(run, sensor, chosen, (start, start + length), ahead)).problem:
            found.append(clock)
        if number + 1 - len(found) > _EXCERPTS // 2:
            return None
    first = found[0]
    at = np.array([(clock.start + length // 2 - run.start) / whole for clock in found])
    offsets = np.array([clock.ahead + clock.change // 2 - first.ahead for clock in found], float)
    errors = np.array([clock.match.error * SECOND for clock in found if clock.match])
    line, covariance = np.polyfit(at, offsets, 1, w=1 / errors, cov="unscaled")
    missed = np.abs(offsets - np.polyval(line, at))
    if np.any(missed > 3 * errors + step):
        problem = f"its offset changes by {np.ptp(offsets) / SECOND:.3g} s in the run, and not at a steady rate"
        return replace(first, problem=problem, notes=[])
    change_error, error = np.sqrt(np.diag(covariance)) * max(1, float(np.max(missed / errors)))
    change, offset = line
    if abs(change) <= 2 * change_error:
        change, offset = 0, np.average(offsets, weights=errors**-2.0)
        error = np.sum(errors**-2.0) ** -0.5 * max(1, float(np.max(np.abs(offsets - offset) / errors)))
    error = max(error, errors.min())  # stamps that keep in step with the phases mislead every excerpt alike
    notes = [*first.notes, f"{sensor.name} was matched in {len(found)} of {_EXCERPTS} excerpts of the run."]
    return replace(first, ahead=first.ahead + round(offset), change=round(change), error=round(error), notes=notes)
