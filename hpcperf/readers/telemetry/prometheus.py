"""The JSON of Prometheus's queries: the API's response, its result list, or a map of names to either."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.settings import setting
from hpcperf.model.shapes import MISSING
from hpcperf.readers.json_stream import JsonStream, open_json
from hpcperf.readers.part import Part
from hpcperf.readers.telemetry.channels import Channels, without_port
from hpcperf.readers.telemetry.exporters import known_reading, with_device
from hpcperf.readers.telemetry.lines import LineFaults, padded_columns
from hpcperf.readers.telemetry.stamps import Stamps

_NODES = ("hostname", "node", "nodename", "node_name", "host", "exported_instance", "instance")
_ENDINGS = {"values": re.compile(r"[\[\]]\s*\]"), "value": re.compile(r"\]")}
_ENVELOPE = ("data", "result")
_REMARKS = ("warnings", "infos", "stats")
_DEEPEST = 8
_PUNCTUATION = str.maketrans("", "", '[" \t\r\n')
#: What a result is called that has lost its name, as that of `sum(...)` or `rate(...)` has.
_UNNAMED = "value"


def read(part: Part) -> None:
    with open_json(part.source) as stream:
        results = _Results(part, stream)
        while stream.peek():  # several responses may have been appended to one file
            results.walk(_UNNAMED, 0)
        results.finish()


class _Results:
    def __init__(self, part: Part, stream: JsonStream) -> None:
        self._part, self._stream = part, stream
        self._channels, self._stamps = Channels(part, "prometheus", ["instance"]), Stamps(part)
        self._faults = LineFaults(part, record="sample")
        self._tracks: list[int] = []
        self._texts: list[str] = []
        self._held = self._samples_read = 0
        self._most_held = setting("batch-bytes")

    def walk(self, name: str, depth: int) -> None:
        """Read the series anywhere in the next value. `name` is the key that they stand under."""
        stream = self._stream
        if stream.peek() == "[" and depth < _DEEPEST:
            for _ in stream.elements():
                self.walk(name, depth + 1)
        elif stream.peek() == "{" and depth < _DEEPEST:
            self._object(name, depth)
        else:
            stream.value()

    def _object(self, name: str, depth: int) -> None:
        stream = self._stream
        labels: Any = None
        samples = ""
        for key in stream.members():
            if key == "metric" and stream.peek() == "{":
                labels = stream.value()
            elif key in _ENDINGS and stream.peek() == "[":
                samples = stream.text_through(_ENDINGS[key])
            elif key == "error" and stream.peek() == '"':
                raise stream.error(f"this is a failed query's response: {stream.value()[:200]!r}.")
            elif key in ("histogram", "histograms"):
                stream.value()
                self._part.note("dropped", "Series of native histograms were left out")
            elif key in _REMARKS:
                if (remarks := stream.value()) and key == "warnings":
                    self._part.note("assumed", "Prometheus warned of its answer", example=str(remarks)[:200])
            else:
                self.walk(name if key in _ENVELOPE else key, depth + 1)
        if samples and labels is not None:
            self._add(name, {key: str(value) for key, value in labels.items()}, samples)

    def _add(self, name: str, labels: dict[str, str], samples: str) -> None:
        name = labels.pop("__name__", "") or _name_of_query(name)
        source = self._channels.node_label(labels, _NODES)
        node = without_port(labels.get(source, ""))
        # `instance` stays until it is known whether two exporters on one node report the same metric.
        labels = {
            key: value
            for key, value in labels.items()
            if key == "instance" or not (key.lower() in (*_NODES, source.lower()) and without_port(value) == node)
        }
        self._tracks.append(self._channels.track(known_reading(name), node, with_device(name, labels)))
        self._texts.append(samples.translate(_PUNCTUATION).rstrip("]"))
        self._held += len(samples)
        if self._held > self._most_held:
            self._flush()

    def _flush(self) -> None:
        filled = [row for row, text in enumerate(self._texts) if text]
        samples = pc.split_pattern(pa.array([self._texts[row] for row in filled], pa.string()), "],")
        tracks = np.array(self._tracks, np.int32)[filled][pc.list_parent_indices(samples).to_numpy()]
        stamps, values = padded_columns(pc.split_pattern(samples.flatten(), ",", max_splits=1), 2)
        numbers = self._samples_read + 1 + np.arange(len(tracks))
        times = self._stamps.unix(stamps)
        self._faults.drop(numbers[times == MISSING], "it does not start with a Unix time")
        self._faults.good += int(np.sum(times != MISSING))
        self._channels.add(tracks, times, self._faults.floats(values, numbers))
        self._tracks, self._texts, self._held, self._samples_read = [], [], 0, self._samples_read + len(tracks)

    def finish(self) -> None:
        self._flush()
        self._faults.report("the result of a Prometheus query")
        self._channels.finish()


def _name_of_query(query: str) -> str:
    """A plain selector's metric. Any other query stays as it is written, and so states no unit."""
    selector = re.fullmatch(r"([\w:]+)\{[^{}]*\}", query)
    return selector[1] if selector else query
