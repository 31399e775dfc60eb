"""A selection, as it applies to one store: its ranks as nodes, its nodes as ranks, and its time on each clock."""

from typing import Any

import pandas as pd

import hpcperf
from hpcperf.api.outline import MetricOutline, RunOutline, outline_of
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.views.charts.time_axis import TimeRange
from hpcperf.views.selection import Selection


class NothingToShow(HpcperfError):
    """The store lacks what a view draws. `command` is an example of importing it."""

    def __init__(self, reason: str, command: str) -> None:
        super().__init__(reason)
        self.command = command


class Chosen:
    """Made for one picture. Whatever part of the selection cannot apply to it is said in `notes`."""

    def __init__(self, store: hpcperf.Store, selection: Selection) -> None:
        self._store, self._selection = store, selection
        self.notes: list[str] = []

    def note(self, *notes: str) -> None:
        self.notes += [note for note in dict.fromkeys(notes) if note not in self.notes]

    def run(self) -> RunOutline:
        if not self._store.runs:
            raise NothingToShow(
                "This store holds no run yet. Import a trace or a profile: OTF2, Caliper or trace-event JSON.",
                "hpcperf ingest STORE traces.otf2 --run NAME",
            )
        return outline_of(self._store).run(self._selection.run or self._store.runs[0])

    def ranks(self) -> list[int]:
        """The run's ranks that are chosen, as such or by their nodes; none if that is all of them."""
        run, ranks, nodes = self.run(), set(self._selection.ranks), set(self._selection.nodes)
        if not (ranks or nodes):
            return []
        if not run.ranks:
            self.note(f"Run {run.name} has no ranks, so the chosen ranks and nodes do not filter it.")
            return []
        chosen = [r for r, node in run.ranks.items() if (not ranks or r in ranks) and (not nodes or node in nodes)]
        if not chosen:
            where = f", on {listing(sorted(set(run.ranks.values())), 4)}" if any(run.ranks.values()) else ""
            raise NothingToShow(
                f"None of the chosen ranks or nodes is in run {run.name}, which has {len(run.ranks):,} ranks{where}.",
                "Clear the selection, or choose another run.",
            )
        return sorted(chosen) if len(chosen) < len(run.ranks) else []

    def nodes(self) -> list[str]:
        """The nodes that are chosen, as such or by their ranks; none if that is all of them."""
        if self._selection.ranks and self._store.runs:
            placed = self.run().ranks
            if nodes := sorted({placed[rank] for rank in self.ranks() or placed} - {""}):
                return nodes
        if self._selection.ranks:
            self.note("The chosen ranks are on no known node, so they do not filter this.")
        return list(self._selection.nodes)

    def time(self, on_wall_clock: bool) -> TimeRange | None:
        """The chosen time as stamps, or as seconds for data that has no wall clock."""
        time: Any = self._selection.time
        if time and on_wall_clock and not isinstance(time[0], pd.Timestamp) and self._store.runs:
            start = self.run().start
            if isinstance(start, pd.Timestamp):
                time = tuple(start + pd.Timedelta(round(seconds * 1e9)) for seconds in time)
        if time and isinstance(time[0], pd.Timestamp) != on_wall_clock:
            self.note("The chosen time is on another clock than this data, and does not filter it.")
            return None
        return (time[0], time[1]) if time else None

    def time_in_run(self) -> TimeRange | None:
        run = self.run()
        if self._selection.time and not run.is_timed:
            self.note(f"Run {run.name} has no times, so the chosen time does not filter it.")
            return None
        return self.time(isinstance(run.start, pd.Timestamp))

    def metrics(self) -> tuple[str | None, dict[str, MetricOutline]]:
        """The machine's metrics; or a run, with its own, if those are on a clock of its own."""
        outline = outline_of(self._store)
        if self._store.runs and (run := self.run()).metrics and not isinstance(run.start, pd.Timestamp):
            return run.name, run.metrics
        return None, outline.metrics
