"""What phases are looked for in: a run, a job or some nodes, and the signals of each node."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.metrics import COUNTED, words_of
from hpcperf.model.shapes import NONE, natural_order
from hpcperf.model.site import names_host
from hpcperf.model.times import Clock, format_duration, format_stamp
from hpcperf.model.units import rate_unit
from hpcperf.query.coverage import note_series
from hpcperf.query.meters import is_meter
from hpcperf.query.reduction import Reduction
from hpcperf.query.scope import UNIT_REMEDY, Scope
from hpcperf.query.signals import Signal
from hpcperf.query.sources import signals_for
from hpcperf.query.vocabulary import Measure, find_measure
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run
from hpcperf.store.series import Series

_MOST_METRICS = 8
#: Gauges that follow a program at once. Temperatures lag behind it, and levels such as the memory in use build up.
_ACTIVITY = re.compile(r"flop|\b(bw|bandwidth|throughput|rate|ipc|cpi|util\w*|busy|cpu usage|cpu user)\b")
_LEVEL = re.compile(r"\b(used|free|size|capacity|total|limit)\b")


@dataclass(frozen=True)
class Subject:
    """With no window, each node's readings are taken whole."""

    title: str
    nodes: list[str]
    series: list[Series]
    window: tuple[int, int] | None = None
    run: Run | None = None
    job: int | None = None
    #: Whether --node left out some of a run's or job's nodes.
    is_partial: bool = False

    @property
    def timebase(self) -> str:
        return self.series[0].timebase

    @property
    def origin(self) -> int:
        """What times count from, where there is no wall clock."""
        return self.run.start if self.run else 0


@dataclass(frozen=True)
class Channel:
    """One metric: a rate for an amount, and the mean of a node's sensors for a gauge."""

    name: str
    unit: str
    adds_up: bool
    signals: dict[str, list[Signal]]
    step: int


def node_of(series: Series) -> str:
    return str(series.keys()["node"])


def choose_subject(catalog: Catalog, run: str | None, job: str | None, nodes: Sequence[str]) -> Subject:
    if run is not None and job is not None:
        raise HpcperfError("Give --run or --job, not both.")
    if not any(series.readings for series in catalog.series):
        raise HpcperfError("The store holds no readings over time to find phases in. Import a power log or counters.")
    if run is None and job is None and not nodes:
        run, job = _only_one(catalog)
    if run is not None:
        subject = _of_run(catalog, catalog.run(run))
    elif job is not None:
        subject = _of_job(catalog, job)
    else:
        subject = Subject("the unnamed node", [], [series for series in catalog.series if not series.covers])
    return _on_nodes(catalog, subject, nodes)


def _only_one(catalog: Catalog) -> tuple[str | None, str | None]:
    runs = [name for name, run in catalog.runs.items() if not run.is_detected]
    if len(runs) == 1 and len(catalog.jobs) <= 1:
        return runs[0], None
    if not runs and len(catalog.jobs) <= 1:
        return None, catalog.jobs.text("job", 0) if len(catalog.jobs) else None
    held = f"{len(catalog.jobs):,} jobs, and the runs: {listing(runs) or 'none'}"
    raise HpcperfError(f"Say where to look, with --run NAME, --job ID or --node NAME. The store has {held}.")


def _of_run(catalog: Catalog, run: Run) -> Subject:
    if run.clock is None:
        raise HpcperfError(f"Run {run.name} is a profile with no timeline, so no phases can be found in it.")
    series = [one for one in catalog.series if one.run in (None, run) and not one.covers]
    if series and not (series := [one for one in series if one.timebase in run.timebases]):
        raise HpcperfError(
            f"No readings are on the clock of run {run.name}. Anchor whichever has no wall clock, by importing it "
            "again with --replace and --start TIME, or with hpcperf align."
        )
    return Subject(f"run {run.name}", [node for node in run.nodes if node], series, (run.start, run.end), run)


def _of_job(catalog: Catalog, job: str) -> Subject:
    jobs = catalog.jobs
    ids = jobs.labels("job")[jobs.values("job")] if jobs.parts else np.empty(0, object)
    if not np.any(ids == job):
        raise HpcperfError(f"There is no job {job!r}. {nearest(job, ids[:10_000].tolist())}")
    held = catalog.allocations
    rows = np.flatnonzero((ids == job) & held.ran).tolist()
    if len(rows) != 1:
        problem = f"stands for {len(rows)} jobs or attempts. Name their nodes with --node" if rows else "never ran"
        raise HpcperfError(f"Job {job} {problem}.")
    if not (nodes := held.nodes_of(rows[0])):
        raise HpcperfError(f"The log does not say which nodes job {job} had. Name them with --node, without --job.")
    series = [one for one in catalog.series if one.clock == Clock.UTC and not one.covers]
    return Subject(f"job {job}", nodes, series, (int(held.start[rows[0]]), int(held.end[rows[0]])), job=rows[0])


def _on_nodes(catalog: Catalog, subject: Subject, patterns: Sequence[str]) -> Subject:
    """Narrow the series down to the subject's nodes and time."""
    series = [one for one in subject.series if one.readings]
    metered = sorted(set(map(node_of, series)) - {NONE}, key=natural_order)
    nodes = sorted(subject.nodes, key=natural_order) or metered
    if patterns:
        chosen = set()
        for pattern in patterns:
            spelt = catalog.nodes.canonical(pattern)
            if not (matches := [node for node in nodes if node == spelt or names_host(pattern, node)]):
                raise HpcperfError(f"--node: {subject.title} has no node {pattern!r}. {nearest(pattern, nodes)}")
            chosen.update(matches)
        subject = replace(subject, is_partial=len(chosen) < len(nodes))
        nodes = [node for node in nodes if node in chosen]
    elif subject.run and not subject.nodes and len(metered) > 1:
        raise HpcperfError(f"Run {subject.run.name} names no node. Name it with --node: {listing(metered)}.")
    if not subject.window and nodes:
        subject = replace(subject, title=f"node{'s' if len(nodes) > 1 else ''} {listing(nodes, 3)}")
    # Beside readings of nodes, one that names no node is the room's.
    wanted = set(nodes) if metered else {NONE}
    if not (series := [one for one in series if node_of(one) in wanted]):
        raise HpcperfError(f"There are no readings of the nodes of {subject.title} ({listing(nodes) or 'unnamed'}).")
    if subject.window:
        series = _meanwhile(subject, series, *subject.window)
    if len(timebases := sorted({one.timebase for one in series})) > 1:
        raise HpcperfError(f"The readings are on several clocks: {listing(timebases)}. Name a run with --run.")
    if series[0].clock == Clock.ORDER:
        raise HpcperfError(f"The stamps of the readings have no unit, so they give no durations. {UNIT_REMEDY}")
    return replace(subject, nodes=nodes if metered else [NONE], series=series)


def _meanwhile(subject: Subject, series: list[Series], start: int, end: int) -> list[Series]:
    if found := [one for one in series if one.first <= end and one.last >= start]:
        return found
    first, last = min(one.first for one in series), max(one.last for one in series)
    spell = format_stamp if series[0].clock == Clock.UTC else format_duration
    raise HpcperfError(
        f"There is no overlap in time: {subject.title} lasts from {spell(start)} to {spell(end)}, and the readings "
        f"from {spell(first)} to {spell(last)}. If they should overlap, check --tz and --start."
    )


def choose_channels(scope: Scope, subject: Subject, names: Sequence[str]) -> list[Channel]:
    """The named metrics; or else power, and the counters and rates that are read about as often."""
    if names:
        channels = [_channel(scope, subject, _measure(scope, subject, name)) for name in names]
        return list({channel.name: channel for channel in channels}.values())
    by_name: dict[str, list[Series]] = defaultdict(list)
    for series in subject.series:
        by_name["" if is_meter(series) else series.metric.name].append(series)
    meters = by_name.pop("", [])
    active = sorted((name for name, found in by_name.items() if _shows_activity(found[0])), key=natural_order)
    if not meters:  # a power of unknown unit still shows where it changes
        active[:0] = sorted(name for name, found in by_name.items() if found[0].metric.quantity == "power")
    if not active and not meters:
        active = sorted((name for name, found in by_name.items() if found[0].metric.quantity != "temperature"))
    measures = [Measure("power", series=tuple(meters), metered=True)] if meters else []
    measures += [Measure(name, series=tuple(by_name[name])) for name in active]
    if not measures:
        raise HpcperfError(f"There is no power or counter for {subject.title}. --metric can name {listing(by_name)}.")
    longest = 2 * _usual_step(measures[0].series, subject)
    kept = [measure for measure in measures if _usual_step(measure.series, subject) <= longest]
    channels = [_channel(scope, subject, measure) for measure in kept[:_MOST_METRICS]]
    if unused := sorted(set(by_name) - {channel.name for channel in channels}, key=natural_order):
        scope.note(f"Not used: {listing(unused)}. --metric chooses others.")
    return channels


def _shows_activity(series: Series) -> bool:
    metric = series.metric
    words = words_of(metric.name)
    if metric.kind.is_amount or metric.quantity in COUNTED:
        return True
    return (
        not metric.quantity and bool(series.unit.endswith("/s") or _ACTIVITY.search(words)) and not _LEVEL.search(words)
    )


def _measure(scope: Scope, subject: Subject, name: str) -> Measure:
    measure = find_measure(scope, "power" if name.casefold() == "energy" else name)
    if measure.tables or measure.factor:
        raise HpcperfError(f"--metric {name}: phases are found in a sensor's readings over time, and this is none.")
    own = set(subject.series)
    if not (series := tuple(one for one in measure.series if one in own)):
        known = sorted({one.metric.name for one in subject.series})
        raise HpcperfError(f"There are no readings of {name} for {subject.title}. It has: {listing(known, 16)}.")
    return replace(measure, series=series)


def _channel(scope: Scope, subject: Subject, measure: Measure) -> Channel:
    signals: dict[str, list[Signal]] = defaultdict(list)
    for signal in signals_for(scope, measure, Reduction(("node",)), False, False):
        signals[node_of(signal.series)].append(signal)
    used = [series for found in signals.values() for signal in found for series in signal.parts]
    for series in used:
        note_series(scope, series)
    step = _usual_step(used, subject)
    if measure.metered:
        return Channel("power", "W", True, dict(signals), step)
    if len({(series.unit, series.metric.kind.is_amount) for series in used}) > 1:
        raise HpcperfError(f"{measure.name} was imported with different units or kinds. Set one with --column.")
    unit, is_amount = used[0].unit, used[0].metric.kind.is_amount
    return Channel(measure.name, rate_unit(unit) if is_amount else unit, is_amount, dict(signals), step)


def _usual_step(series: Sequence[Series], subject: Subject) -> int:
    """The step that holds for most of the time in question: a sensor may be read more often during one job."""
    seconds: Counter[int] = Counter()
    for one in series:
        for track in one.tracks:
            start, end = subject.window or (track.first, track.last)
            step = track.info.step or one.step
            seconds[step] += min(max(min(track.last, end) - max(track.first, start), 0), step * track.info.readings)
    return max(sorted(seconds), key=seconds.__getitem__, default=0)
