"""Diagnoses a run while it is recorded: each new window by itself, with findings tracked from one to the next."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from hpcperf.diagnosis.diagnose import COLUMNS, Row, as_result, diagnose_run
from hpcperf.diagnosis.language.definitions import Definitions
from hpcperf.diagnosis.language.reading import read_definitions
from hpcperf.diagnosis.subject import Options, Undiagnosable
from hpcperf.model.result import Result
from hpcperf.model.shapes import NONE
from hpcperf.model.times import SECOND
from hpcperf.recorder.live import LiveRun, Window, find_live
from hpcperf.store.catalog import Catalog
from hpcperf.store.segments import is_store

APPEARED, REFINED, CLEARED, FINAL = "appeared", "refined", "cleared", "final"
_POLL_SECONDS = 1.0
#: How long a recording may take to begin: where there is no store yet, and where there is.
_PATIENCE, _SHORT_PATIENCE = 30.0, 5.0
#: A finding clears when it has not held for this long, or for twice as long as it ever paused.
_QUIET = 5 * SECOND
#: One window is enough for a finding of this many times the threshold, if it is long enough to tell. Others need two.
_PLAIN, _LONG_ENOUGH = 4, SECOND // 2
_MOST_ITERATIONS = 100_000


@dataclass
class _Watched:
    row: Row
    last_seen: int
    longest_pause: int
    is_reported: bool = False


def _is_finer(row: Row, earlier: Row) -> bool:
    """Whether it names a region inside the phase that was all that the earlier one could name."""
    return bool(earlier["region"] == earlier["phase"] == row["phase"] != row["region"])


class Tracker:
    """Turns the findings of successive windows into changes."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._watched: dict[tuple[Any, ...], _Watched] = {}

    def update(self, rows: Iterable[Row], start: int, end: int) -> list[tuple[str, Row]]:
        changes = []
        by_key: dict[tuple[Any, ...], Row] = {}
        for row in rows:  # the most severe comes first
            by_key.setdefault((row["property"], row["phase"] or row["region"]), row)
        for key, row in by_key.items():
            is_plain = row["severity"] >= _PLAIN * self._threshold and end - start >= _LONG_ENOUGH
            known = self._watched.get(key)
            watched = self._watched[key] = known or _Watched(row, end, end - start)
            if not watched.is_reported and (known or is_plain):
                changes.append((APPEARED, row))
                watched.is_reported, watched.row = True, row
            elif watched.is_reported and _is_finer(row, watched.row):
                changes.append((REFINED, row))
                watched.row = row
            watched.longest_pause, watched.last_seen = max(watched.longest_pause, end - watched.last_seen), end
        for key, watched in list(self._watched.items()):
            if end - watched.last_seen > max(_QUIET, 2 * watched.longest_pause):
                del self._watched[key]
                changes += [(CLEARED, watched.row)] if watched.is_reported else []
        return changes

    @property
    def suspect_phases(self) -> set[str]:
        phases = {watched.row["phase"] for watched in self._watched.values() if watched.is_reported}
        return phases - {None, NONE}


def _as_changes(changes: list[tuple[str, Row]], notes: list[str], moment: int) -> Result:
    rows = [row | {"time": pd.Timestamp(moment, tz="UTC"), "event": event} for event, row in changes]
    return as_result(rows, notes, first=("time", "event"))


def as_final(result: Result) -> Result:
    """The diagnosis of the whole run, with the columns that changes have."""
    rows = result.to_pandas()[list(COLUMNS)].to_dict("records")
    return _as_changes([(FINAL, row) for row in rows], result.notes, time.time_ns())


class _Follower:
    def __init__(self, live: LiveRun, definitions: Definitions, options: Options) -> None:
        self._live, self._definitions = live, definitions
        self._options = replace(options, iterations={}, with_critical_path=False)
        self._tracker, self._switched_on = Tracker(options.threshold), set[str]()

    def take(self, window: Window) -> Result | None:
        try:
            found = diagnose_run(window.catalog, window.run.name, self._definitions, self._options)
        except Undiagnosable:  # it is a window in which nothing happens
            return None
        self._options.has_start &= not window.run.has("messages")
        for number in list(self._options.iterations)[_MOST_ITERATIONS // 2 : -_MOST_ITERATIONS // 2]:
            del self._options.iterations[number]
        # What happens once, at start-up, is left to the diagnosis of the whole run, as is what cannot be checked.
        rows = [
            row | {"start": None, "end": None}
            for row in found.rows
            if not row["part_of"] and row["severity"] > 0 and self._definitions.properties[row["property"]].gates
        ]
        changes = self._tracker.update(rows, min(window.start, window.run.start), window.end)
        notes = self._steer()
        return _as_changes(changes, notes, time.time_ns()) if changes or notes else None

    def _steer(self) -> list[str]:
        """Regions are recorded inside a phase for as long as it is under suspicion."""
        suspects, notes = self._tracker.suspect_phases, []
        for phase in sorted(suspects - self._switched_on):
            if not self._live.records_regions(phase):
                self._live.switch_regions(True, phase)
                self._switched_on.add(phase)
                notes.append(f"Asked the recorder for the regions inside phase {phase}.")
        for phase in sorted(self._switched_on - suspects):
            self._live.switch_regions(False, phase)
            self._switched_on.remove(phase)
            notes.append(f"Switched the regions inside phase {phase} off again.")
        return notes


def follow_run(
    root: Path, run: str | None, paths: list[Path], options: Options, report: Callable[[Result], None]
) -> str | None:
    """Reports changes until the recording ends, and gives the run's name; None if nothing is being recorded."""
    # What a recording will hold is not known yet, so names are checked when the run is stored.
    definitions = read_definitions(paths, None)
    patience = _PATIENCE if not is_store(root) else 0.0 if run in Catalog.open(root).runs else _SHORT_PATIENCE
    live = find_live(root, run, patience)
    if live is None:
        return None
    with live:
        follower = _Follower(live, definitions, options)
        while not live.ended:
            began = time.monotonic()
            if (window := live.poll()) and (changes := follower.take(window)) is not None:
                report(changes)
            time.sleep(0 if live.ended else max(_POLL_SECONDS - (time.monotonic() - began), 0))
        live.wait_until_stored()
    return live.name
