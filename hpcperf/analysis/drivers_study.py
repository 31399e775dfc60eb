"""What an analysis of drivers covers: its variables, places, step, periods and stretches."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import pairwise

import numpy as np

from hpcperf.analysis.drivers import Input, Place, Variable
from hpcperf.analysis.drivers_frames import (
    FEWEST_ROWS,
    Coverage,
    Stretch,
    Window,
    choose_step,
    joined,
    stretches_of,
    survey,
)
from hpcperf.analysis.drivers_program import ProgramVariable, program_variables, runs_at
from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.hostlists import expand_hosts
from hpcperf.model.site import is_glob
from hpcperf.model.times import SECOND, format_stamp
from hpcperf.query.coverage import note_series
from hpcperf.query.meter_choice import named_meters
from hpcperf.query.meters import is_estimate, is_meter
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Literal, Name, Test
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run

Driver = Variable | ProgramVariable

MOST_DRIVERS = 100
_ALWAYS: Window = (-(2**62), 2**62)
#: A gap parts two periods if it is this long, in steps and as a share of the time that has readings.
_PERIOD_GAP_STEPS, _PERIOD_GAP_SHARE = 100, 0.05
_MOST_FOUND_PERIODS, _MOST_PERIODS = 12, 1000


@dataclass(frozen=True)
class Selection:
    """The options that say where, when and how finely to look."""

    run: str | None = None
    nodes: tuple[str, ...] = ()
    since: int | None = None
    until: int | None = None
    step: int | None = None
    period: int | None = None
    meter: str | None = None

    def scope(self, catalog: Catalog) -> Scope:
        where = Test("=", Name("run"), (Literal(catalog.run(self.run).name),)) if self.run else None
        if self.meter:  # a wrong name is refused even if no variable turns out to need it
            named_meters([one for one in catalog.series if is_meter(one) or is_estimate(one)], self.meter)
        return Scope(catalog, where, meter=self.meter)

    def among(self, places: list[Place]) -> list[Place]:
        """The places on the chosen nodes, which are given as names, host lists or globs."""
        names = {node for place in places for node in place.nodes}
        chosen: set[str] = set()
        for pattern in self.nodes:
            hosts = [pattern] if is_glob(pattern) else expand_hosts(pattern)
            exact = {host.casefold() for host in hosts}
            found = {
                node
                for node in names
                if {node.casefold(), node.casefold().partition(".")[0]} & exact
                or (is_glob(pattern) and fnmatchcase(node.casefold(), pattern.casefold()))
            }
            if not found:
                raise HpcperfError(f"--node: {pattern!r} has no readings of the target. {nearest(pattern, names)}")
            chosen |= found
        return [place for place in places if not self.nodes or chosen & set(place.nodes)]


@dataclass(frozen=True)
class Study:
    target: Variable
    drivers: list[Driver]
    stretches: list[Stretch]
    step: int
    #: The times at which one period ends and the next begins.
    cuts: list[int]

    @property
    def seconds(self) -> float:
        return self.step / SECOND

    @property
    def on_wall_clock(self) -> bool:
        return self.stretches[0].place.timebase == "UTC"

    def by_place(self) -> dict[str, list[Stretch]]:
        found: dict[str, list[Stretch]] = {}
        for stretch in self.stretches:
            found.setdefault(stretch.place.name, []).append(stretch)
        return found

    def by_period(self) -> list[list[Stretch]]:
        found: dict[int, list[Stretch]] = {}
        for stretch in self.stretches:
            index = int(np.searchsorted(self.cuts, stretch.start + self.step // 2, "right"))
            found.setdefault(index, []).append(stretch)
        return [found[index] for index in sorted(found)]


def _span(window: Window, timebase: str) -> str:
    return " to ".join(format_stamp(time) if timebase == "UTC" else f"{time / SECOND:g} s" for time in window)


def _clipped(windows: list[Window], limit: Window) -> list[Window]:
    cut = [(max(start, limit[0]), min(end, limit[1])) for start, end in windows]
    return [(start, end) for start, end in cut if start < end]


def _require_overlap(target: Variable, driver: Variable, places: list[Place], inputs: list[Input]) -> None:
    found = [(place, source) for place, source in zip(places, inputs, strict=True) if source]
    if any(_clipped([place.target.extent], source.extent) for place, source in found):
        return
    if found:
        place, source = found[0]
        raise HpcperfError(
            f"{driver.name} and {target.name} do not overlap in time: on {place.name}, the one has readings from "
            f"{_span(source.extent, place.timebase)}, and the other from {_span(place.target.extent, place.timebase)}. "
            "If they should, check --tz and --start."
        )
    if not {series.timebase for series in driver.series} & {place.timebase for place in places}:
        raise HpcperfError(
            f"{driver.name} and {target.name} are on different clocks, so they do not overlap in time. Anchor them "
            "with --start TIME --replace, or with `hpcperf align`."
        )
    raise HpcperfError(
        f"{driver.name} is not measured where {target.name} is ({listing((place.name for place in places), 4)}). "
        "A site file can say which nodes a sensor covers."
    )


def runs_of(scope: Scope, places: list[Place]) -> list[list[Run]]:
    """For each place, the traced runs that were there while its target was measured."""
    is_only_node, runs = len({place.nodes for place in places}) == 1, scope.runs()
    return [
        [run for run in runs_at(runs, place, is_only_node) if _clipped([(run.start, run.end)], place.target.extent)]
        for place in places
    ]


def _limits(
    scope: Scope, place: Place, selection: Selection, needed: list[Input], runs: list[Run] | None
) -> list[Window]:
    windows = [_ALWAYS] if runs is None else joined([(run.start, run.end) for run in runs], 0)
    if selection.run and runs is None:
        run = scope.catalog.run(selection.run)
        is_there = not (place.nodes and any(run.nodes)) or set(run.nodes) & set(place.nodes)
        windows = [(run.start, run.end)] if is_there and place.timebase in run.timebases else []
    since = _ALWAYS[0] if selection.since is None else selection.since
    windows = _clipped(windows, (since, _ALWAYS[1] if selection.until is None else selection.until - 1))
    for source in needed:
        windows = _clipped(windows, source.extent)
    return windows


def _period_cuts(coverages: list[Coverage], step: int, period: int | None) -> list[int]:
    """Whole multiples of `period`; or, with none, the middles of the longest gaps that all places share."""
    windows = joined([window for coverage in coverages for window in coverage.windows], _PERIOD_GAP_STEPS * step)
    if period:
        if sum((end - start) // period for start, end in windows) > _MOST_PERIODS or period < FEWEST_ROWS * step // 2:
            raise HpcperfError(
                f"--period is too short: there may be {_MOST_PERIODS:,} periods, of at least {FEWEST_ROWS // 2} steps."
            )
        return sorted({n * period for start, end in windows for n in range(start // period, end // period + 1)})
    shortest = _PERIOD_GAP_SHARE * sum(end - start for start, end in windows)
    gaps = sorted(((after - before, (before + after) // 2) for (_, before), (after, _) in pairwise(windows)))
    return sorted(middle for length, middle in gaps[1 - _MOST_FOUND_PERIODS :] if length >= shortest)


def plan_study(
    scope: Scope, target: Variable, places: list[Place], series: list[Variable], selection: Selection, *,
    needs_all: bool, program: list[str] | None = None, within_runs: bool = False,
) -> Study:  # fmt: skip
    """With `needs_all`, only time that all the series reach counts. `program` names runs' measures to add."""
    inputs = [[variable.at(place) for place in places] for variable in series]
    for variable, found in zip(series, inputs, strict=True) if needs_all else ():
        _require_overlap(target, variable, places, found)
    runs = runs_of(scope, places) if program else [[] for _ in places]
    if program and not any(runs):
        raise HpcperfError(
            f"No traced run overlaps {target.name} in time and place, so {listing(program)} cannot be set against it. "
            "A run with no wall clock needs --start TIME --replace, or `hpcperf align`."
        )
    limits = []
    for index, place in enumerate(places):
        present = [found[index] for found in inputs if found[index]]
        windows = _limits(scope, place, selection, present if needs_all else [], runs[index] if within_runs else None)
        limits.append(windows if present or runs[index] else [])
    if not any(_clipped(windows, place.target.extent) for place, windows in zip(places, limits, strict=True)):
        chosen = selection.run or selection.since is not None or selection.until is not None
        raise HpcperfError(
            f"There is no overlap in time between {target.name} and "
            + ("the chosen run or range." if chosen else "all of its drivers together. Name fewer.")
        )
    coverages = survey(places, limits)
    step = choose_step(scope, target.name, coverages, selection.step)
    every_run = list(dict.fromkeys(run for found in runs for run in found))
    traced = program_variables(scope, every_run, program, step) if program else []
    if len(series) + len(traced) > MOST_DRIVERS:
        raise HpcperfError(f"There are {len(series) + len(traced)} drivers; the limit is {MOST_DRIVERS}. Name some.")
    cuts = _period_cuts(coverages, step, selection.period)
    stretches = []
    for index, (place, coverage) in enumerate(zip(places, coverages, strict=True)):
        sources = [found[index] for found in inputs] + [one.at(place) if runs[index] else Input() for one in traced]
        if within_runs or selection.run:  # a cell that reaches outside the run would hold less than a whole share
            inner = [(start + step, end - step) for start, end in joined(coverage.windows, step)]
            coverage = coverage._replace(windows=inner)
        stretches += stretches_of(replace(place, drivers=tuple(sources)), coverage, step, cuts)
    if (rows := sum(stretch.length for stretch in stretches)) < FEWEST_ROWS:
        readings = sum((end - start) // step + 1 for one in coverages for start, end in one.windows)
        raise HpcperfError(
            f"There is too little data: {target.name} has {rows or readings} steps beside its drivers, and "
            f"{FEWEST_ROWS} are needed, in unbroken stretches."
        )
    for one in (one for variable in (target, *series) for one in variable.series):
        note_series(scope, one)
    return Study(target, [*series, *traced], stretches, step, cuts)


def per(target: str, driver: str) -> str:
    """The unit of an effect."""
    if not driver:
        return target
    return f"{target or '1'}/{f'({driver})' if '/' in driver else driver}"
