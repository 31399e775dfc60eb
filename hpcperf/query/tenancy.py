"""Where a signal can be attributed: the nodes that it covers, and the runs and jobs on them."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.times import Clock
from hpcperf.query.scope import Scope
from hpcperf.query.signals import Signal
from hpcperf.store.allocations import NO_JOBS, Holding
from hpcperf.store.runs import Run
from hpcperf.store.series import Series


class Place(NamedTuple):
    """Nodes that get a fraction of a signal together, with each run's locations there, and the jobs."""

    fraction: float
    runs: dict[Run, list[int]]
    jobs: Holding


@dataclass
class Tenancy:
    scope: Scope
    signals: list[Signal]
    measure: str
    is_amount: bool
    by_run: bool
    by_job: bool

    def __post_init__(self) -> None:
        catalog = self.scope.catalog
        self._nodes = {node for signal in self.signals if not signal.series.run for node in signal.nodes} - {""}
        self._by_node: dict[Run, dict[str, list[int]]] = {}
        for run in catalog.runs.values() if self.by_run else ():
            places: dict[str, list[int]] = {node: [] for node in run.nodes}
            for location, place in enumerate(run.locations):
                places[place.node].append(location)
            self._by_node[run] = places

    def places(self, signal: Signal) -> list[Place]:
        """An amount that covers several nodes is split equally among them. A gauge is the same for them all."""
        series, nodes = signal.series, signal.nodes
        groups = [(node,) for node in nodes] if self.is_amount else [nodes]
        return [Place(1 / len(groups), self._runs(series, group), self._jobs(series, group)) for group in groups]

    def _runs(self, series: Series, nodes: tuple[str, ...]) -> dict[Run, list[int]]:
        found = {}
        for run, places in self._by_node.items():
            if run.timebases != [series.timebase] or series.run not in (None, run):
                continue
            if series.location is not None:
                own = run.locations[series.location]
                ranks = [index for index, place in enumerate(run.locations) if place.rank == own.rank]
                found[run] = [series.location] if series.metric.scope == "thread" else ranks
            elif nodes == ("",) or (list(places) == [""] and (series.run or len(self._nodes) == 1)):
                found[run] = list(range(len(run.locations)))
            elif any(node in places for node in nodes):
                found[run] = [location for node in nodes for location in places.get(node, ())]
        return found

    def _jobs(self, series: Series, nodes: tuple[str, ...]) -> Holding:
        catalog = self.scope.catalog
        # What a trace recorded about itself is its own run's.
        if not catalog.jobs.parts or series.clock != Clock.UTC or (series.run and self.by_run):
            return NO_JOBS
        allocations = catalog.allocations
        if nodes != ("",):
            return allocations.on(nodes)
        if self.is_amount and len(allocations.nodes) > 1:
            if self.by_job:
                raise HpcperfError(
                    f"{series.metric.name} names no node, so it is not known which jobs it measures. Import it again "
                    "with "
                    "--node NAME --replace, or say what it covers in a site file (--site)."
                )
            return NO_JOBS
        if self.by_job:
            self.scope.note(f"{series.metric.name} names no node, and was taken to apply to every job.")
        return allocations.on(allocations.nodes)

    def unmetered_nodes(self) -> list[str]:
        """The nodes of jobs that no signal is of."""
        is_everywhere = any(signal.nodes == ("",) for signal in self.signals)
        metered = {node for signal in self.signals for node in signal.nodes}
        return [] if is_everywhere else [node for node in self.scope.catalog.allocations.nodes if node not in metered]

    def check_jobs(self) -> None:
        if not any(signal.series.clock == Clock.UTC for signal in self.signals):
            raise HpcperfError(
                f"{self.measure} has no wall clock, so it cannot be joined to jobs. Import it again with --start TIME "
                "--replace."
            )
        nodes = self.scope.catalog.allocations.nodes
        if not nodes:
            raise HpcperfError(
                f"The job log does not say which nodes each job had, so {self.measure} cannot be joined to it."
            )
        if (
            self._nodes
            and self._nodes.isdisjoint(nodes)
            and all(signal.series.node or signal.series.covers for signal in self.signals)
        ):
            self.scope.note(
                f"No job ran on a node with {self.measure}: jobs name {listing(nodes, 3)}, and the readings "
                f"{listing(sorted(self._nodes), 3)}."
            )

    def check_runs(self) -> None:
        """Say which of the runs in question no signal reaches, and why. If that is all of them, refuse."""
        scope, measure = self.scope, self.measure
        reached: dict[Run, set[str]] = defaultdict(set)
        for signal in self.signals:
            for run in self._runs(signal.series, nodes := signal.nodes):
                reached[run].update(nodes)
        runs = scope.runs()
        if self.is_amount:
            _refuse_outdated_phases(runs, list(reached))
        reasons = [self._reason(run) for run in runs if run not in reached]
        if len(reasons) == len(runs) and (reasons or not scope.catalog.runs):
            raise HpcperfError(reasons[0] if reasons else f"The store holds no run to attribute {measure} to.")
        for reason in reasons[:3]:
            scope.note(f"Left out: {reason}")
        for run in (run for run in runs if run in reached):
            self._note_assumptions(run, set(self._by_node[run]), reached[run])
            if len(run.jobs) > 1 and self.is_amount:
                ids = listing(scope.catalog.jobs.text("job", job) for job in run.jobs)
                raise HpcperfError(
                    f"Run {run.name} shared its nodes with other jobs, and could be any of {ids}. Import it again with "
                    "--set job=ID --replace."
                )

    def _note_assumptions(self, run: Run, nodes: set[str], metered: set[str]) -> None:
        if nodes == {""} and metered != {""}:
            self.scope.note(f"Run {run.name} names no node, and was taken to be on {listing(metered - {''})}.")
        elif metered == {""} and nodes != {""}:
            self.scope.note(
                f"The source of {self.measure} names no node, and was taken to cover all of run {run.name}."
            )
        elif nodes - metered and "" not in metered:
            self.scope.note(
                f"Run {run.name} is partial: there is no {self.measure} for {listing(sorted(nodes - metered))}."
            )

    def _reason(self, run: Run) -> str:
        measure = self.measure
        timebases = sorted({signal.series.timebase for signal in self.signals if signal.series.run in (None, run)})
        if run.clock is None:
            return f"Run {run.name} is a profile with no timeline, so {measure} cannot be attributed to it."
        if not timebases:
            return f"Run {run.name} recorded no {measure}."
        if run.clock != Clock.UTC and timebases == ["UTC"]:
            return (
                f"Run {run.name} has no wall clock, so it needs an anchor to be joined to {measure}. Import it again "
                "with --replace and either --start TIME or --set job=ID. Or let hpcperf align STORE --apply find it."
            )
        if len(run.timebases) > 1 or run.timebases[0] not in timebases:
            return (
                f"Run {run.name} is on {listing(run.timebases)} and {measure} on {listing(timebases)}, so they need an "
                "anchor. Import whichever has no wall clock again with --replace and --start TIME, or --set job=ID. "
                "Or let hpcperf align STORE --apply find the run in the readings."
            )
        if run.nodes == [""]:
            return (
                f"Run {run.name} names no node, and there is {measure} for {listing(sorted(self._nodes))}. Import it "
                "again with --node NAME --replace."
            )
        return (
            f"Run {run.name} was on {listing(run.nodes)}, and there is {measure} only for "
            f"{listing(sorted(self._nodes))}. If they are the same, import one again with --node NAME --replace."
        )


def _refuse_outdated_phases(asked: list[Run], reached: list[Run]) -> None:
    """Detected phases are not stored beside another run, but one can come later, and they would take from its share."""
    for detected in reached:
        if not (sources := [part.source.name for part in detected.parts if part.info.is_detected]):
            continue
        # Phases that were added to an imported run leave its share as it was, unless a trace has joined that run.
        for other in reached if detected.name.startswith("detected") else [detected]:
            is_apart = len(detected.jobs) == len(other.jobs) == 1 and detected.jobs != other.jobs
            shared = min(other.end, detected.end) - max(other.start, detected.start)
            is_meanwhile = other.timebases == detected.timebases and shared > 0
            is_here = "" in detected.nodes or bool({"", *detected.nodes} & set(other.nodes))
            is_asked = detected in asked or other in asked
            if is_meanwhile and is_here and is_asked and not (is_apart or other.is_detected):
                raise HpcperfError(
                    f"Run {other.name} is on the nodes and in the time of phases that were detected before, which "
                    f"would take from its share. Remove them with: hpcperf remove STORE --source {sources[0]}"
                )
