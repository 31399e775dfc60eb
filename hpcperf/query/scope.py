"""What a question covers: which runs, blocks and stretches of time can matter, and what to tell the user."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from hpcperf.model.activity import ACTIVITIES
from hpcperf.model.errors import HpcperfError
from hpcperf.model.notes import Note, merge_notes
from hpcperf.model.shapes import MISSING, NONE, UNATTRIBUTED, Array
from hpcperf.model.times import Clock
from hpcperf.query.conditions import TIME, truth
from hpcperf.query.reduction import Reduction
from hpcperf.query.syntax import Duration, Literal, Name, Node, Stamp, Test
from hpcperf.query.values import Bounds, Coded, Column, constant
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import LOCATION_KEYS, Run, RunTable, StoredPart
from hpcperf.store.series import Series

UNIT_REMEDY = "Import it again with --replace and --column 'NAME=time[s]' (for intervals, start[s] and end[s])."


@dataclass
class Scope:
    catalog: Catalog
    where: Node | None = None
    source: str | None = None
    meter: str | None = None
    #: The zone whose calendar bins of days follow. With none, every bin is a whole step of Unix time.
    zone: str | None = None
    #: Whether the question groups by metric or sensor, so that a quantity may stand for several metrics.
    by_metric: bool = False
    #: Set inside a Dask task, which must not start a scheduler of its own.
    serial: bool = False
    #: Check the question and find its units, but read nothing.
    plan_only: bool = False
    #: The rule that divides a meter among contexts: `share`, `fit` or `auto`.
    attribution: str = "share"
    notes: list[str] = field(default_factory=list)
    plan: list[str] = field(default_factory=list)
    #: Whether the times in the answer are on the wall clock; both values if the sources differ.
    wall_clocks: set[bool] = field(default_factory=set)
    #: Why sources were left out. If nothing else is left, the first is the error.
    refusals: list[str] = field(default_factory=list)
    _series: dict[Series, None] = field(default_factory=dict)
    _origins: dict[str, int] = field(default_factory=dict)
    _quality: dict[StoredPart, set[str]] = field(default_factory=dict)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def uses(self, part: StoredPart, metric: str = "") -> None:
        self._quality.setdefault(part, set()).update(("", metric))

    def reads(self, series: Series) -> None:
        self._series[series] = None
        for track in series.tracks:
            self.uses(track.part, track.info.metric.name)

    def quality(self) -> list[Note]:
        """What the imports of the data in use dropped, repaired or assumed."""
        own = [note for series in self._series for track in series.tracks for note in track.info.notes]
        return own + [
            note
            for part, metrics in self._quality.items()
            for note in part.info.notes
            if note.level != "skipped" and note.metric in metrics
        ]

    def final_notes(self, *first: str) -> list[str]:
        """An analysis's own notes, then the scope's, and then those of the imports, each once."""
        return list(dict.fromkeys([*first, *self.notes, *map(str, merge_notes(self.quality()))]))

    def may_hold(self, known: Mapping[str, str | int]) -> bool:
        if self.where is None:
            return True

        def lookup(node: Node) -> Column | None:
            return constant(known[node.text], 1) if isinstance(node, Name) and node.text in known else None

        return bool(np.all(truth(self.where, lookup) > 0))

    def run_keys(self, run: Run) -> dict[str, str | int]:
        """The keys that are the same all over a run. Its metadata yields to any other key of the same name."""
        shadowed = run.attributes | set(LOCATION_KEYS) | {"time", "iteration", "phase", "activity", "region", "path"}
        shadowed |= run.column_names
        absent = dict.fromkeys(self.catalog.metadata_only_keys, NONE)
        return {key: value for key, value in (absent | run.metadata | {"run": run.name}).items() if key not in shadowed}

    def runs(self) -> list[Run]:
        return [run for run in self.catalog.runs.values() if self.where is None or self._may_match(run)]

    def _may_match(self, run: Run) -> bool:
        """By its name and metadata, and by whether it has the regions and phases that WHERE asks for."""
        known, columns = self.run_keys(run), run.column_names

        def lookup(node: Node) -> Column | None:
            if (
                isinstance(node, Test)
                and node.operator in ("=", "IN")
                and str(node.subject) in {"region", "phase"} - columns
            ):
                present = {f.value for part in run.parts for f in part.info.frames} | set(UNATTRIBUTED)
                present |= set() if run.marks_phases else set(ACTIVITIES)
                is_absent = all(
                    isinstance(o, Literal) and isinstance(o.value, str) and o.value not in present
                    for o in node.operands
                )
                return np.zeros(1) if is_absent and run.attributes else None
            return constant(known[node.text], 1) if isinstance(node, Name) and node.text in known else None

        return bool(np.all(truth(self.where, lookup) > 0))

    def accepts_clock(self, clock: Clock | None, owner: str, reduction: Reduction) -> bool:
        """Whether the question's use of time makes sense on this clock. If not, the reason is kept."""
        if "time" not in reduction.names:
            return True
        if clock is None:
            self.refusals.append(f"{owner} is a profile with no timeline, so it cannot be filtered or grouped by time.")
        elif clock == Clock.ORDER and (reduction.step or any(test.subject == TIME for test in reduction.tests())):
            self.refusals.append(f"The stamps of {owner} have no unit, and give order only. {UNIT_REMEDY}")
        elif clock != Clock.UTC and _compare_time_with(Stamp, reduction.tests()):
            self.refusals.append(
                f"{owner[0].upper()}{owner[1:]} has no wall clock. Give an offset from its start, such as 2.5s, or "
                "import it again with --start TIME --replace."
            )
        else:
            return True
        return False

    def _has_offsets(self) -> bool:
        return _compare_time_with(Duration, Reduction((), self.where).tests())

    def origin_for(self, timebase: str, run: Run | None) -> int:
        """What offsets count from, for a series: the start of its run, or of the one run on its clock.

        With no such run they count from the first reading on the wall clock, and from 0 on a relative one.
        """
        if run:
            return run.start
        if timebase == "UTC" and timebase not in self._origins and (start := self._start_of_the_job()) is not None:
            self._origins[timebase] = start
        if timebase not in self._origins:
            runs = [other for other in self.runs() if timebase in other.timebases]
            if len(runs) > 1 and self._has_offsets():
                raise HpcperfError(
                    "An offset counts from the start of a run, and several match. Add WHERE run = '...'."
                )
            first = min((s.first for s in self.catalog.series if s.timebase == timebase == "UTC"), default=0)
            self._origins[timebase] = runs[0].start if len(runs) == 1 else first
        return self._origins[timebase]

    def refuse_offsets(self, reason: str) -> None:
        if self._has_offsets():
            raise HpcperfError(reason)

    def _start_of_the_job(self) -> int | None:
        """In a question that filters by jobs and names no run, offsets count from the start of its one job."""
        names = self.where.names() if self.where and self._has_offsets() else set()
        if "run" in names or not (columns := self.job_columns(names)):
            return None
        starts = self.catalog.allocations.start[self.wanted_jobs(columns) & self.catalog.allocations.ran]
        if len(starts) > 1:
            raise HpcperfError("An offset counts from the start of a job, and several match. Add WHERE job = ....")
        return int(starts[0]) if len(starts) else None

    def job_columns(self, names: set[str]) -> dict[str, Column]:
        jobs = self.catalog.jobs
        return {
            name: Coded(jobs.values(name), jobs.labels(name)) if name in jobs.texts else jobs.values(name)
            for name in jobs.names
            if name in names
        }

    def wanted_jobs(self, columns: dict[str, Column]) -> Array:
        """Whether WHERE leaves each job in question."""
        holds = truth(self.where, lambda node: columns.get(node.text) if isinstance(node, Name) else None)
        return np.asarray(np.broadcast_to(holds, len(self.catalog.jobs)) > 0)

    def wanted_blocks(self, run: Run, entry: RunTable) -> Array:
        """The blocks of a table that WHERE does not rule out by their location, times or iterations."""
        if self.where is None:
            return np.arange(len(entry.table.track))
        table, known = entry.table, self.run_keys(run)

        def lookup(node: Node) -> Column | Bounds | None:
            if not isinstance(node, Name):
                return None
            if node == TIME:
                # A call counts just before its end, and so can fall one nanosecond before the block.
                return Bounds(table.first - 1, table.end + 1)
            if node.text == "iteration" and table.iterations:
                return Bounds(*map(np.array, table.iterations))
            if node.text in LOCATION_KEYS and node.text not in table.columns:
                values, locations = run.location_values[node.text], entry.locations[table.track]
                return Coded(locations, values) if values.dtype == object else np.asarray(values[locations])
            return constant(known[node.text], 1) if node.text in known else None

        holds = np.broadcast_to(truth(self.where, lookup, run.start), len(table.track)) > 0
        if table.iterations:  # a block can also hold rows outside every iteration
            outside = truth(
                self.where, lambda n: constant(MISSING, 1) if n == Name("iteration") else lookup(n), run.start
            )
            holds = holds | (outside > 0)
        return np.flatnonzero(holds)

    def windows(self, origin: int, start: int, end: int) -> list[tuple[int, int]]:
        """The stretches of [start, end) that WHERE does not rule out, each a nanosecond wider for `<=` and `=`."""
        bounds = Reduction((), self.where).bounds(origin)
        if not len(bounds):
            return [(start, end)] * (start < end)
        edges = np.unique(np.clip(np.r_[start, bounds, bounds + 1, end], start, end))

        def lookup(node: Node) -> Column | None:
            return edges[:-1] if node == TIME else None

        holds = np.maximum(truth(self.where, lookup, origin), truth(self.where, lookup, origin, spans=True))
        changes = np.diff(np.r_[0, np.broadcast_to(holds > 0, len(edges) - 1), 0])
        return list(zip(edges[changes == 1].tolist(), edges[changes == -1].tolist(), strict=True))


def _compare_time_with(kind: type, tests: list[Test]) -> bool:
    return any(isinstance(operand, kind) for test in tests if test.subject == TIME for operand in test.operands)
