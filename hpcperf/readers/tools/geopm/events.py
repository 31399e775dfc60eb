"""GEOPM's profile trace of a host: its processes' entries into regions, and their exits."""

import numpy as np

from hpcperf.kernels.stacks import ENTER, LEAVE
from hpcperf.model.shapes import MISSING, Array, Location
from hpcperf.readers.part import Part
from hpcperf.readers.tables.cells import Cells, Coded, matches
from hpcperf.readers.telemetry.lines import LineFaults
from hpcperf.readers.timelines import Frames, Timeline, make_events
from hpcperf.readers.tools.geopm.regions import EPOCH_HASH, Regions, hash_in

_SHORT = (
    "GEOPM records no entry or exit of calls shorter than its control loop, so the trace lacks their time and number. "
    "With the report imported, FROM profiles has them"
)


class Events:
    """A process's regions take the number of its latest epoch."""

    def __init__(self, part: Part, regions: Regions, host: str, faults: LineFaults) -> None:
        self._part, self._regions, self._host, self._faults = part, regions, host, faults
        self._frames = Frames()
        self._timelines: dict[str, Timeline] = {}
        self._epochs: dict[str, int] = {}

    def add(self, columns: dict[str, Cells], time: Array, numbers: Array) -> None:
        needed = {"PROCESS", "SIGNAL"} if "EVENT" in columns else {"RANK", "REGION_HASH"}
        if lacking := needed - set(columns):
            raise self._part.source.error(f"the column {min(lacking)} is missing.", "header")
        if "EVENT" in columns:
            owners, hashes = Coded.of(columns["PROCESS"]), Coded.of(columns["SIGNAL"])
            enters, leaves, epochs = (
                matches(columns["EVENT"], f"^{e}$") for e in ("REGION_ENTRY", "REGION_EXIT", "EPOCH_COUNT")
            )
            self._part.note("dropped", _SHORT, matches(columns["EVENT"], "SHORT_REGION$").sum())
        else:  # version 1 marks an entry by a progress of 0, and an exit by 1
            owners, hashes = Coded.of(columns["RANK"]), Coded.of(columns["REGION_HASH"])
            progress = self._faults.floats(columns["PROGRESS"], numbers)
            enters, leaves = progress == 0, progress == 1
            epochs = enters & np.array([hash_in(text) == EPOCH_HASH for text in hashes.texts])[hashes.codes]
        frame = np.full(len(hashes.texts), -1)
        for code in np.unique(hashes.codes[enters | leaves]).tolist():
            frame[code] = self._frames.add(region) if (region := self._regions.frame(hashes.texts[code])) else -1
        frame = frame[hashes.codes]
        for code, owner in enumerate(owners.texts):
            rows = np.flatnonzero(owners.codes == code)
            epoch = self._epochs.get(owner, 0) + np.cumsum(epochs[rows])
            self._epochs[owner] = int(epoch[-1])
            kept = ((enters | leaves) & (frame >= 0))[rows]
            if len(rows := rows[kept]):
                named = np.where(enters[rows], frame[rows], self._frames.names()[frame[rows]])
                iteration = np.where(epoch[kept] > 0, epoch[kept], MISSING)
                events = make_events(time[rows], np.where(enters[rows], ENTER, LEAVE), named, iteration=iteration)
                self._timeline(owner).feed(events)

    def _timeline(self, process: str) -> Timeline:
        if process not in self._timelines:
            location = self._part.add_location(Location(node=self._host, process=process))
            self._timelines[process] = Timeline(self._part, self._frames, location)
        return self._timelines[process]

    def finish(self) -> None:
        for timeline in self._timelines.values():
            timeline.close()
