"""Estimates how far the clocks of a run's ranks and sensors are from its reference clock. See docs/clocks.md."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from msgspec import structs

from hpcperf.analysis.align_ranks import RankClocks, align_ranks
from hpcperf.analysis.align_sensors import SensorClock, align_sensor, sensors_of
from hpcperf.analysis.matching import Sampler
from hpcperf.model.errors import listing
from hpcperf.model.times import SECOND, Clock, format_stamp
from hpcperf.store.catalog import Catalog
from hpcperf.store.corrections import can_follow, is_sensor, moves_with_run
from hpcperf.store.manifest import Alignment, SensorCorrection, SourceId
from hpcperf.store.runs import Run, StoredPart
from hpcperf.store.warps import NO_WARP, Warp

DEFAULT_SEARCH = 900 * SECOND


@dataclass
class RunClocks:
    """What was found for one run, always from the times as imported."""

    alignment: Alignment
    #: The run that the sensors were laid over: its ranks are corrected, and nothing else.
    run: Run
    ranks: RankClocks | None = None
    sensors: list[SensorClock] = field(default_factory=list)
    #: Why some clock could not be tried at all.
    lacks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def aligned_view(catalog: Catalog, runs: Iterable[str] | None = None, sensors: bool = True) -> Catalog:
    """The catalog with the accepted corrections of some runs in force, in memory only. Stored ones stay as they are."""
    missing = [name for name in (catalog.runs if runs is None else runs) if name not in catalog.alignments]
    return with_clocks(catalog, estimate_clocks(catalog, missing, DEFAULT_SEARCH if sensors else None))


def with_clocks(catalog: Catalog, found: list[RunClocks]) -> Catalog:
    return catalog.with_alignments(_replaced(catalog.alignments, [clocks.alignment for clocks in found]))


def _replaced(alignments: dict[str, Alignment], newer: list[Alignment]) -> dict[str, Alignment]:
    kept = {run: one for run, one in alignments.items() if all(run != new.run for new in newer)}
    return kept | {new.run: new for new in newer if new.ranks or new.sensors}


def estimate_clocks(catalog: Catalog, names: list[str], search: int | None) -> list[RunClocks]:
    """`search` is the largest offset of a sensor to try; with None, only ranks are aligned."""
    imported = catalog.with_alignments({})
    others = {run: alignment for run, alignment in catalog.alignments.items() if run not in names}
    found: dict[str, RunClocks] = {}
    # Runs with a wall clock of their own correct the sensors, which then place the others.
    for name in sorted(names, key=lambda name: _has_assumed_start(imported.run(name))):
        reach = search and max(search, _stored_reach(catalog.alignments.get(name)))
        found[name] = _RunAligner(imported, name, others).align(reach)
        others = _replaced(others, [found[name].alignment])
    return [found[name] for name in names]


def estimate_rank_clocks(catalog: Catalog, name: str, sampler: Sampler) -> RunClocks:
    """For a run with no stored correction, from a sample of its matches."""
    return _RunAligner(catalog.with_alignments({}), name, {}, sampler).align(None)


def _stored_reach(alignment: Alignment | None) -> int:
    """A correction that a wider search found must not be lost to a later, narrower one."""
    if alignment is None or alignment.clock != Clock.UTC:
        return 0
    shared = [sensor.warp.ahead[0] for sensor in alignment.sensors if not sensor.moves_with_run]
    return 2 * max((abs(ahead + (alignment.anchor or 0)) for ahead in shared), default=0)


def _as_imported(part: StoredPart) -> tuple[Clock, int]:
    """A part's clock before a job gave it a start, and what that added to its times."""
    info = next(info for info in part.segment.manifest.parts if info.name == part.info.name)
    return info.clock, part.info.shift - info.shift


def _traces(run: Run) -> list[StoredPart]:
    return [part for part in run.parts if "states" in part.info.tables or "messages" in part.info.tables]


def _has_assumed_start(run: Run) -> bool:
    """Whether it has no wall clock, or only one from --start or from its job."""
    return any(part.info.clock != Clock.UTC or part.info.shift for part in _traces(run))


def _sources(parts: Iterable[StoredPart]) -> list[SourceId]:
    return sorted({source for part in parts for source in part.source_ids})


class _RunAligner:
    def __init__(
        self, imported: Catalog, name: str, others: dict[str, Alignment], sampler: Sampler | None = None
    ) -> None:
        self._imported, self._name, self._others, self._sampler = imported, name, others, sampler
        self._run = imported.run(name)
        traces = _traces(self._run)
        clock, self._moved = _as_imported(traces[0]) if traces else (Clock.UTC, 0)
        self._alignment = Alignment(name, clock, _sources(traces))

    def align(self, search: int | None) -> RunClocks:
        run, clocks = self._run, RunClocks(self._alignment, self._run)
        if not run.has("states"):
            clocks.lacks.append(f"Run {run.name} has no trace, so there is too little data to align it.")
        elif run.clock == Clock.ORDER:
            clocks.lacks.append(f"The stamps of run {run.name} have no unit, and give order only.")
        elif len(run.timebases) > 1:
            clocks.lacks.append(f"Run {run.name} is on {listing(run.timebases)}. Import it again with --start.")
        else:
            self._align_ranks(clocks)
            if search is not None:
                self._align_sensors(clocks, search)
        return clocks

    def _view(self, ranks: list[tuple[int, Warp]]) -> Catalog:
        alignment = structs.replace(self._alignment, ranks=self._as_stored(ranks))
        return self._imported.with_alignments({self._name: alignment} if ranks else {})

    def _corrected(self, ranks: list[tuple[int, Warp]]) -> Run:
        return self._view(ranks).run(self._name)

    def _as_stored(self, ranks: list[tuple[int, Warp]]) -> list[tuple[int, Warp]]:
        return [(rank, warp.moved(reading=-self._moved)) for rank, warp in ranks]

    def _align_ranks(self, clocks: RunClocks) -> None:
        run = self._run
        if len({place.rank for place in run.locations}) < 2:
            return
        if not run.has("messages"):
            clocks.lacks.append(
                f"Run {run.name} recorded no messages or collectives: too little data to align its ranks."
            )
        elif isinstance(found := align_ranks(run, self._corrected, self._sampler), str):
            clocks.lacks.append(found)
        else:
            clocks.ranks, self._alignment.ranks = found, self._as_stored(found.warps)
            clocks.notes += found.notes

    def _align_sensors(self, clocks: RunClocks, search: int) -> None:
        view = self._view(clocks.ranks.warps if clocks.ranks else [])
        run = clocks.run = view.run(self._name)
        if len(run.jobs) == 1 and self._alignment.clock == Clock.RELATIVE:
            search += int(view.allocations.end[run.jobs[0]] - view.allocations.start[run.jobs[0]])
        clocks.sensors = [align_sensor(run, sensor, search) for sensor in sensors_of(view, run)]
        if not clocks.sensors:
            clocks.lacks.append(_no_sensor(view, run))
        accepted = sorted((clock for clock in clocks.sensors if not clock.problem), key=lambda clock: clock.error)
        anchors = [clock for clock in accepted if not self._moves_along(clock)] if _has_assumed_start(run) else []
        if anchors:
            self._anchor(clocks, anchors[0])
            accepted.sort(key=lambda clock: clock is not anchors[0])
        for clock in accepted:
            correction = self._correction(run, clock)
            if rival := self._contradicted(correction):
                clock.problem = f"that contradicts its stored correction for run {rival}. Undo that one first"
            else:
                self._alignment.sensors.append(correction)
        if anchors and anchors[0].problem:
            self._alignment.anchor, self._alignment.sensors = None, []

    def _moves_along(self, clock: SensorClock) -> bool:
        part = clock.sensor.parts[0]
        imported = StoredPart(part.segment, structs.replace(part.info, clock=_as_imported(part)[0]))
        return imported.info.clock == Clock.RELATIVE or moves_with_run(imported, self._name, self._alignment.clock)

    def _anchor(self, clocks: RunClocks, clock: SensorClock) -> None:
        """The run moves, and the sensor stays where other runs' corrections have put it."""
        track, start = clock.sensor.series[0].tracks[0], clocks.run.start
        corrected = self._imported.with_alignments(self._others)
        warps = part_like(corrected, track.part).series_warps
        read = start + clock.ahead - track.part.info.shift
        placed = warps.get(int(track.table.track[track.blocks[0]]), NO_WARP).at(read) + track.part.info.shift
        self._alignment.anchor = placed - (start - _as_imported(_traces(clocks.run)[0])[1])
        clocks.notes.append(
            f"Run {self._name} has no wall clock of its own, so it is the run that moves: by {clock.sensor.name}, it "
            f"began at {format_stamp(placed)}."
        )

    def _correction(self, run: Run, clock: SensorClock) -> SensorCorrection:
        moves_along, ahead = self._moves_along(clock), clock.ahead
        is_same_zero = [clock.sensor.timebase] == run.timebases and (moves_along or self._alignment.anchor is None)
        if is_same_zero and not clock.change and abs(ahead) <= clock.error:
            ahead = 0
        read = [run.start + ahead, run.end + ahead + clock.change]
        read = [time - _as_imported(clock.sensor.parts[0])[1] for time in read]
        moved = (0 if moves_along else self._alignment.anchor or 0) - _as_imported(_traces(run)[0])[1]
        warp = Warp(tuple(read), (read[0] - run.start - moved, read[1] - run.end - moved))
        return SensorCorrection(
            clock.sensor.name, _sources(clock.sensor.parts), run.nodes, warp, clock.error, moves_along
        )

    def _contradicted(self, correction: SensorCorrection) -> str | None:
        """Another run on these nodes for which the same clock was given a correction that cannot hold with this one."""
        for run, other in ((one.run, other) for one in self._others.values() for other in one.sensors):
            if set(other.sources).isdisjoint(correction.sources):
                continue
            if other.moves_with_run or correction.moves_with_run:
                return run
            read = np.array(correction.warp.times)
            apart = np.abs(other.warp.corrected(read) - correction.warp.corrected(read)).max()
            share_nodes = "" in (*other.nodes, *correction.nodes) or not set(other.nodes).isdisjoint(correction.nodes)
            if (
                share_nodes
                and apart > 3 * (other.error + correction.error)
                and not can_follow(other.warp, correction.warp)
            ):
                return run
        return None


def part_like(catalog: Catalog, part: StoredPart) -> StoredPart:
    """The same part in another view of the store."""
    return next(other for other in catalog.parts if other.identity[:2] == part.identity[:2])


def _no_sensor(catalog: Catalog, run: Run) -> str:
    nodes = sorted({one.node for part in catalog.parts if is_sensor(part) for one in part.info.series} - {""})
    if not nodes:
        return f"There is no sensor's file to align with run {run.name}."
    place = "names no node" if run.nodes == [""] else f"was on {listing(run.nodes, 4)}"
    return (
        f"No sensor measures run {run.name}: it {place}, and there are readings for {listing(nodes, 4)}. To say which "
        "node it was on, import it again with --node NAME --replace."
    )
