"""What a program did, as series: the share of each phase, the rate of messages, and its own counters and gauges."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from hpcperf.analysis.drivers import Input, Place
from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import NONE, UNATTRIBUTED, Array, as_floats
from hpcperf.model.times import SECOND, Clock, format_duration
from hpcperf.model.units import rate_unit
from hpcperf.query.aggregates import join
from hpcperf.query.scope import Scope
from hpcperf.query.signals import Curve
from hpcperf.query.syntax import Call, Duration, Literal, Name, Node, Test, conjunction
from hpcperf.store.runs import Run

PHASE = "phase"
#: A run's bins do not begin where a meter's cells do, so they are up to this many times finer.
_FINEST = 16
_WANTED_CELLS, MOST_CELLS = 2_000_000, 20_000_000


@dataclass
class Trace:
    """One variable of one run, on one node."""

    run: Run
    node: str
    curve: Curve


@dataclass
class ProgramVariable:
    name: str
    unit: str
    #: Whether it is an amount's rate, which adds up over nodes, and not a share or a gauge.
    is_rate: bool = False
    #: The phase that it is the share of, if any.
    phase: str = ""
    traces: dict[str, list[Trace]] = field(default_factory=lambda: defaultdict(list))

    def traces_at(self, place: Place) -> list[Trace]:
        nodes = [*place.nodes, NONE] if place.nodes else list(self.traces)
        return [t for node in nodes for t in self.traces.get(node, []) if t.run.timebases == [place.timebase]]

    def at(self, place: Place) -> Input:
        found = self.traces_at(place)
        curves = [trace.curve for trace in found]
        if self.phase and (spread := len({trace.node for trace in found})) > 1:
            curves = [Curve(curve.edges, curve.left / spread, curve.right / spread) for curve in curves]
        return Input(adds=self.is_rate or bool(self.phase), curves=tuple(curves))


def runs_at(runs: list[Run], place: Place, is_only_node: bool) -> list[Run]:
    """The runs with a timeline on a place's clock and nodes. One that names no node is on the only one."""
    return [
        run
        for run in runs
        if run.timebases == [place.timebase] and (run.has("states") or run.has("samples"))
        if not place.nodes or set(run.nodes) & set(place.nodes) or (is_only_node and not any(run.nodes))
    ]


def program_measures(run: Run) -> dict[str, bool]:
    """The names of what a run recorded over time, and whether each is an amount."""
    measures = {PHASE: True} if run.has("states") else {}
    measures |= {"messages": True, "bytes": True} if run.has("messages") else {}
    for part in run.parts:
        for shape in ("states", "samples"):
            columns = part.info.tables[shape].columns.values() if shape in part.info.tables else ()
            measures |= {one.metric.name: one.metric.kind.is_amount for one in columns if one.metric}
    return measures


def main_threads(run: Run) -> list[int]:
    """The locations whose phase is their rank's."""
    threads = [place for place in run.locations if place.kind == "thread"] or run.locations
    names = {place.thread or NONE for place in {one.rank: one for one in reversed(threads)}.values()}
    return [
        at
        for at, place in enumerate(run.locations)
        if place.kind == threads[0].kind and (place.thread or NONE) in names
    ]


def _on_main_threads(run: Run) -> tuple[Node | None, Counter[str]]:
    """The condition for the main threads, and how many each node has."""
    threads = [run.locations[at] for at in main_threads(run)]
    tests: list[Node] = [
        Test("IN", Name("thread"), tuple(map(Literal, sorted({place.thread or NONE for place in threads})))),
        Test("=", Name("location_kind"), (Literal(threads[0].kind),)),
    ]
    return conjunction(tests), Counter(place.node or NONE for place in threads)


def _bin_length(runs: list[Run], step: int) -> int:
    cells = sum(len(run.nodes) * len(set(run.context_values(PHASE))) * ((run.end - run.start) / step) for run in runs)
    if cells > MOST_CELLS:
        raise HpcperfError(
            f"At a step of {format_duration(step)}, the runs' phases make {cells:,.0f} cells; the limit is "
            f"{MOST_CELLS:,}. Give a longer --step, or one --run."
        )
    finer = next((ratio for ratio in (_FINEST, 8, 4, 2) if cells * ratio <= _WANTED_CELLS), 1)
    return max(step // finer, 1)


def _binned(scope: Scope, run: Run, measure: str, is_amount: bool, length: int) -> tuple[dict[str, Array], Array, str]:
    """By phase, or under the measure's name: an array by node and bin. Also the bins' edges, and the unit."""
    where: list[Node] = [Test("=", Name("run"), (Literal(run.name),))]
    threads, counts = _on_main_threads(run)
    where += [threads] if measure == PHASE and threads else []
    call = Call("sum" if is_amount else "mean", (Name("duration" if measure == PHASE else measure),))
    time = Call("time", (Duration(length),))
    keys = (Name("node"), time, Name(PHASE)) if measure == PHASE else (Name("node"), time)
    table = join(replace(scope, where=conjunction(where), notes=[]), [call], keys)
    origin = 0 if run.clock == Clock.UTC else run.start
    first, last = (run.start - origin) // length, (max(run.end - 1, run.start) - origin) // length
    edges = np.clip(origin + np.arange(first, last + 2) * length, run.start, run.end)
    nodes = [node or NONE for node in run.nodes]
    index = {node: row for row, node in enumerate(nodes)}
    rows = np.array([index[node] for node in table.columns[Name("node")].tolist()], int)
    bins, values = np.clip(table.columns[time] // length, first, last) - first, as_floats(table.columns[call])
    if is_amount:
        values = np.nan_to_num(values) * SECOND / np.diff(edges)[bins]
    if measure == PHASE:
        values = values / np.array([max(counts[node], 1) for node in nodes])[rows]
    names = table.columns[Name(PHASE)] if measure == PHASE else np.full(table.size, measure, object)
    arrays = {}
    for name in sorted(set(names.tolist()) - set(UNATTRIBUTED)):
        arrays[name], own = np.full((len(nodes), last - first + 1), 0.0 if is_amount else np.nan), names == name
        arrays[name][rows[own], bins[own]] = values[own]
    return arrays, edges, table.units[call]


def program_variables(scope: Scope, runs: list[Run], measures: list[str], step: int) -> list[ProgramVariable]:
    """`phase` gives one variable for each phase."""
    length = _bin_length(runs, step)
    found: dict[str, ProgramVariable] = {}
    for run in (run for run in runs if run.end > run.start):
        recorded = program_measures(run)
        for measure in (measure for measure in measures if measure in recorded):
            is_amount = recorded[measure]
            # A gauge's samples are sparse, and a finer bin would mostly hold none.
            arrays, edges, unit = _binned(scope, run, measure, is_amount, length if is_amount else step)
            for name, values in arrays.items():
                if measure == PHASE:
                    blank = ProgramVariable(f"{PHASE} {name}", "share", phase=name)
                else:
                    blank = ProgramVariable(name, rate_unit(unit) if is_amount else unit, is_amount)
                variable = found.setdefault(blank.name, blank)
                for node, row in zip(run.nodes, values, strict=True):
                    variable.traces[node or NONE].append(Trace(run, node or NONE, Curve(edges, row, row)))
    return list(found.values())
