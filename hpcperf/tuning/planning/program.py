"""What a plan needs to know of a traced run: each rank's work and waits by phase, and the order of the phases."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpcperf.diagnosis.waits import waits_by_phase
from hpcperf.model.activity import COMMUNICATION, COMPUTE, IO, SYNCHRONIZATION
from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import MISSING, NONE, Array
from hpcperf.model.times import SECOND, Clock
from hpcperf.query.answer import answer
from hpcperf.query.syntax import Call, Literal, Name, Output, Query, Test
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run
from hpcperf.store.tables import ChunkReader

MOST_PHASES = 200
#: The kinds of work, as the columns of `Program.work`.
KINDS = (COMPUTE, COMMUNICATION, IO)
_DRAWN_VISITS = 2000
#: Ranks are taken to meet in a phase if one waits there for this share of the run.
_MEETING_WAIT = 1e-4
_LEAST_COVERAGE, _LEAST_OUTSIDE = 0.9, 1e-3
#: The daemon does not switch for a gap between two phases that is shorter than this.
_INSTANT = SECOND // 1000


@dataclass(frozen=True, eq=False)
class Order:
    """The phases as one rank goes through them."""

    #: How often the phase of each row is followed by that of each column.
    changes: Array
    #: The mean seconds of a visit to each.
    visit: Array
    #: The first visits: `phase`, and `start` and `end` in seconds of the run.
    first_visits: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Program:
    """Its arrays are by phase, after any rank. Time in no phase is the phase `(none)`."""

    run: str
    elapsed: float
    nodes: int
    phases: list[str]
    #: Seconds by rank.
    busy: Array
    wait: Array
    #: The share of each of KINDS in the time that is not waiting.
    work: Array
    order: Order
    #: Totals over the run; None where it has no such counter or meter.
    cache_misses: Array | None
    energy: Array | None
    notes: list[str]

    @property
    def seconds(self) -> Array:
        """The mean over ranks."""
        return np.asarray((self.busy + self.wait).mean(axis=0))

    def stages(self) -> Array:
        """Numbers the phases so that those share a number which lead up to the same meeting of the ranks."""
        meets = self.wait.max(axis=0) > _MEETING_WAIT * self.elapsed
        changes, stages = self.order.changes, np.arange(len(self.phases))
        for phase in range(len(stages)):
            path = [phase]
            while not meets[path[-1]] and changes[path[-1]].any():
                if (following := int(changes[path[-1]].argmax())) in path:
                    break
                path.append(following)
            stages[phase] = path[-1] if meets[path[-1]] else phase
        return np.asarray(np.unique(stages, return_inverse=True)[1])


def read_program(catalog: Catalog, run: Run, meter: str | None) -> Program:
    if not run.has("states") or run.clock == Clock.ORDER or run.end <= run.start:
        raise HpcperfError(f"Run {run.name} has no timeline. A plan needs a trace with time stamps and phases.")
    waits, notes = waits_by_phase(catalog, run.name)
    if waits.empty:
        raise HpcperfError(f"Run {run.name} has no ranks with phases, so there is nothing to plan.")
    elapsed = (run.end - run.start) / SECOND
    # A program works outside its regions too, as it starts for one. What holds for every rank is taken for such work.
    outside = elapsed - waits.groupby("rank")["duration"].sum().max()
    outside = outside if outside > _LEAST_OUTSIDE * elapsed else 0.0
    phases = sorted({*waits["phase"], *([NONE] if outside else [])})
    if len(phases) > MOST_PHASES:
        raise HpcperfError(f"Run {run.name} has {len(phases):,} phases, and a plan is limited to {MOST_PHASES}.")
    duration, wait = (
        waits.pivot(index="rank", columns="phase", values=name).reindex(columns=phases).fillna(0).to_numpy(float)
        for name in ("duration", "wait")
    )
    duration = duration + outside * (np.array(phases) == NONE)
    if not run.marks_phases:
        notes = [*notes, "The run marks no phases, so its activities stand in. The daemon needs marked phases."]
    totals = _Totals(catalog, run, meter, phases)
    return Program(
        run=run.name,
        elapsed=elapsed,
        nodes=len(run.nodes) or 1,
        phases=phases,
        busy=duration - wait,
        wait=wait,
        work=totals.work(wait.sum(axis=0) / np.maximum(duration.sum(axis=0), 1e-300), outside * len(duration)),
        order=_order(run, phases, duration.mean(axis=0)),
        cache_misses=totals.cache_misses(),
        energy=totals.energy(),
        notes=[*notes, *totals.notes],
    )


class _Totals:
    def __init__(self, catalog: Catalog, run: Run, meter: str | None, phases: list[str]) -> None:
        self._catalog, self._meter, self._phases = catalog, meter, phases
        self._in_run = Test("=", Name("run"), (Literal(run.name),))
        self.notes: list[str] = []

    def _ask(self, function: str, measure: str, *keys: str) -> pd.DataFrame:
        outputs = (Output(Call(function, (Name(measure),)), "value"),)
        query = Query(outputs, where=self._in_run, group_by=tuple(map(Name, keys)))
        result = answer(self._catalog, query, self._meter, "auto")
        self.notes += [note for note in result.notes if note.startswith(("Meter", "Estimated"))]
        return result.to_pandas().astype({"value": float})

    def _by_phase(self, measure: str) -> Array | None:
        values = self._ask("sum", measure, "phase").groupby("phase")["value"].sum(min_count=1)
        return None if values.isna().all() else np.asarray(values.reindex(self._phases).fillna(0))

    def work(self, waiting: Array, outside: float) -> Array:
        """`waiting` is the share of each phase that is waits, which lie inside its communication.

        `outside` is the seconds in no region, which count as computing.
        """
        rows = self._ask("sum", "duration", "phase", "activity")
        kinds = rows["activity"].map({COMMUNICATION: 1, SYNCHRONIZATION: 1, IO: 2}).fillna(0).to_numpy(int)
        places = pd.Index(self._phases).get_indexer(rows["phase"])
        shares = np.zeros((len(self._phases), len(KINDS)))
        np.add.at(shares, (places[places >= 0], kinds[places >= 0]), rows["value"].to_numpy()[places >= 0])
        shares[np.array(self._phases) == NONE, 0] += outside
        shares[:, 1] = np.maximum(shares[:, 1] - waiting * shares.sum(axis=1), 0)
        shares[shares.sum(axis=1) == 0, 0] = 1
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

    def cache_misses(self) -> Array | None:
        with suppress(HpcperfError):  # the run has no such counter, or several that could be it
            return self._by_phase("cache_misses")
        return None

    def energy(self) -> Array | None:
        try:
            covered = self._ask("coverage", "energy")["value"].min()
        except HpcperfError as lack:
            if self._meter:
                raise
            self.notes += [f"The run's own energy was not used: {lack}"] if "Several" in str(lack) else []
            return None
        if not covered >= _LEAST_COVERAGE:
            self.notes += ["The meters cover too little of the run to be used."] if covered > 0 else []
            return None
        energy = self._by_phase("energy")
        return None if energy is None else energy / covered


def _order(run: Run, phases: list[str], seconds: Array) -> Order:
    """From the first rank's main thread, a block at a time."""
    location = min(place for place in run.state_blocks if run.location_values["rank"][place] != MISSING)
    of_context = pd.Index(phases).get_indexer(run.context_values("phase"))
    none = phases.index(NONE) if NONE in phases else -1
    changes, visits = np.zeros((len(phases), len(phases))), np.zeros(len(phases))
    reader, before, starts, drawn = ChunkReader(), np.array([-1]), list[float](), list[int]()
    for states, block in run.state_blocks[location]:
        current = of_context[states.contexts[reader.blocks(states.table, "context", block)]]
        times = reader.blocks(states.table, "time", block)
        lengths, in_none = np.diff(times, append=states.table.end[block]), np.r_[False, current == none, False]
        is_gap = in_none[1:-1] & ~in_none[:-2] & ~in_none[2:] & (lengths < _INSTANT)
        kept = (current >= 0) & (lengths > 0) & ~is_gap
        current, times = np.r_[before, current[kept]], times[kept]
        entered = np.flatnonzero(current[1:] != current[:-1])
        left, came = current[entered], current[entered + 1]
        np.add.at(changes, (left[left >= 0], came[left >= 0]), 1)
        visits += np.bincount(came, minlength=len(phases))
        before = current[-1:]
        room = _DRAWN_VISITS + 1 - len(drawn)
        drawn += came[:room].tolist()
        starts += ((times[entered[:room]] - run.start) / SECOND).tolist()
    ends = [*starts[1:], (run.end - run.start) / SECOND]
    first = pd.DataFrame({"phase": [phases[phase] for phase in drawn], "start": starts, "end": ends[: len(starts)]})
    # A phase that this rank never enters is taken to be one visit of the others.
    return Order(changes, seconds / np.maximum(visits, 1), first.head(_DRAWN_VISITS))
