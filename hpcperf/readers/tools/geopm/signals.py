"""GEOPM's samples of a host: a series for each signal, and the region that was then running."""

import re

import numpy as np

from hpcperf.model.contexts import ROOT
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import MISSING, Array, Location
from hpcperf.readers.part import Part
from hpcperf.readers.tables.cells import Cells, Coded, matches
from hpcperf.readers.telemetry.channels import Channels, Reading
from hpcperf.readers.telemetry.lines import LineFaults
from hpcperf.readers.tools.geopm.regions import Regions

_NOT_SIGNALS = re.compile(r"TIME|SECONDS|EPOCH_COUNT|REGION_(HASH|HINT|ID)")
#: A signal's unit and kind, by its name. Power is a slope over the last few samples.
_SIGNALS = {
    r".*(LIMIT|BUDGET|CONTROL|POLICY|ENFORCED|_MAX|_MIN|_AVAIL).*": ("", Kind.INSTANT),
    r".*ENERGY.*": ("J", Kind.COUNTER),
    r".*POWER.*": ("W", Kind.INSTANT),
    r".*TEMPERATURE.*": ("degC", Kind.INSTANT),
    r".*(FREQUENCY|FREQ$).*": ("Hz", Kind.INSTANT),
    r".*(CYCLES|INSTRUCTIONS|CLK_|TIMESTAMP_COUNTER).*": ("count", Kind.COUNTER),
    r".*": ("", Kind.INSTANT),
}
_DOMAINS = {"package": "socket", "gpu": "device", "board_accelerator": "device", "memory": "socket"}


class Signals:
    def __init__(self, part: Part, regions: Regions, host: str, faults: LineFaults) -> None:
        self._part, self._regions, self._host, self._faults = part, regions, host, faults
        self._channels = Channels(part, "geopm")
        self._location: int | None = None
        self._last_state = np.full(2, MISSING)
        self._end, self._before_epochs = MISSING, MISSING

    def add(self, columns: dict[str, Cells], time: Array, numbers: Array) -> None:
        for name, cells in columns.items():
            if name and not _NOT_SIGNALS.fullmatch(name.partition("-")[0]) and not matches(cells[:1], "^0x")[0]:
                self._channels.add(self._track(name), time, self._faults.floats(cells, numbers))
        if "REGION_HASH" in columns:
            self._add_states(columns, time, numbers)

    def _track(self, column: str) -> int:
        named = re.fullmatch(r"(.+)-([a-z_]+)-(\d+)", column)
        name, labels = (named[1], {_DOMAINS.get(named[2], named[2]): named[3]}) if named else (column, {})
        unit, kind = next(meaning for pattern, meaning in _SIGNALS.items() if re.fullmatch(pattern, name))
        track = self._channels.track(Reading(name, unit, kind), self._host, labels)
        if track >= 0:  # the controller samples when it can, and a counter loses nothing meanwhile
            self._part.series[track].periodic = False
        return track

    def _add_states(self, columns: dict[str, Cells], time: Array, numbers: Array) -> None:
        """A sample's region lasts until the next, as in GEOPM's own totals."""
        part, hashes = self._part, Coded.of(columns["REGION_HASH"])
        frames = map(self._regions.frame, hashes.texts)
        context = np.array([part.tree.child(ROOT, frame) if frame else ROOT for frame in frames], np.int32)[
            hashes.codes
        ]
        iteration = np.full(len(time), MISSING)
        if "EPOCH_COUNT" in columns:
            counted = self._faults.floats(columns["EPOCH_COUNT"], numbers)
            epochs = np.where(np.abs(counted) < 2**53, counted, MISSING).astype(np.int64)
            # The count is -1 or 0 before the first epoch, by version.
            if self._before_epochs == MISSING and len(known := epochs[epochs != MISSING]):
                self._before_epochs = min(int(known[0]), 0)
            iteration = np.where(epochs > self._before_epochs, epochs, MISSING)
        states = np.array([context, iteration])
        changes = np.any(states != np.column_stack([self._last_state, states[:, :-1]]), axis=0)
        self._last_state, self._end = states[:, -1], max(self._end, int(time.max()))
        if self._location is None:
            self._location = part.add_location(Location(node=self._host, process=f"node {self._host}"))
        part.add(
            "states",
            self._location,
            {"time": time[changes], "context": context[changes], "iteration": iteration[changes]},
        )

    def finish(self) -> None:
        if self._location is not None:
            self._part.add(
                "states", self._location, {"time": np.array([self._end]), "context": np.array([ROOT], np.int32)}
            )
            self._part.note("assumed", "Regions were sampled for each host as a whole, which is one rank")
