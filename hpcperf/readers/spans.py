"""Spans of many locations, in any order, as their states."""

from collections import defaultdict

import numpy as np

from hpcperf.model.shapes import MISSING, Array, Columns, is_missing, take
from hpcperf.readers.launches import Launches
from hpcperf.readers.part import Part
from hpcperf.readers.sorter import Sorter
from hpcperf.readers.timelines import Frames, Timeline


class Spans:
    def __init__(self, part: Part) -> None:
        self.frames = Frames()
        self._part, self._sorter = part, Sorter(part.scratch)
        part.is_trace = True

    def add(self, location: int | Array, spans: Columns) -> None:
        """Spans have a `time`, an `end` and a `frame`; perhaps an `iteration`, a `link` from a launch to its work on a
        stream, and `bytes` that they moved. Of two with the same start and end, the one added first is the outer.
        """
        self._sorter.add(location, spans)

    def replay(self, bytes_column: str = "") -> None:
        """Add the states. Bytes go to a profile that has a row for each span, at its start."""
        part = self._part
        launches: dict[object, Launches] = defaultdict(lambda: Launches(part, self.frames))
        for location in sorted(self._sorter.tracks(), key=lambda track: part.locations[track].kind == "stream"):
            place, timeline = part.locations[location], Timeline(part, self.frames, location)
            for spans in self._sorter.read(location):
                nothing = np.full(len(spans["time"]), MISSING)
                links, time = spans.get("link", nothing), spans["time"]
                if place.kind == "stream":
                    inherited = launches[place.process].inherit(links, time, spans["frame"], nothing)
                    spans["frame"], spans["iteration"] = inherited
                placed = timeline.feed_spans(spans)
                if place.kind == "thread":
                    launches[place.process].record(links, time, placed)
                if bytes_column and (moved := ~is_missing(spans.get("bytes", nothing))).any():
                    part.add("profiles", location, take({"time": time, bytes_column: spans["bytes"]} | placed, moved))
            timeline.close()
