"""Streams the events of a trace-event file in batches, and keeps what stands around their array."""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from hpcperf.kernels import json_events as scan
from hpcperf.kernels.text import distinct_fields
from hpcperf.model.errors import HpcperfError
from hpcperf.model.settings import setting
from hpcperf.model.shapes import Array
from hpcperf.readers.part import Part

MAX_VALUE_BYTES = 256 << 20
#: Larger members beside the events (stack frames, system traces) hold nothing that is read.
_MAX_METADATA_BYTES = 1 << 20
_BARE_EVENT = re.compile(rb'\{([^\[{}]*"ph"|\s*"(name|cat|pid|tid|ts|dur|args)")\s*:')
_ESCAPE = re.compile(r'\\(u[0-9a-fA-F]{4}|["\\/bfnrt])?')


@dataclass
class Batch:
    part: Part
    data: Array
    offset: int  # of `data` in the file
    starts: Array  # by field, then event
    stops: Array
    args: Array

    def __len__(self) -> int:
        return int(self.starts.shape[1])

    def place(self, event: int) -> str:
        return f"byte {self.offset + self.starts[scan.WHOLE, event]:,}"

    def texts(self, starts: Array, stops: Array) -> tuple[Array, list[str]]:
        """Each field's code, and the text of each code."""
        codes, fields, first = distinct_fields(self.data, starts, stops)
        return codes, [
            self._unescape(field, start) for field, start in zip(fields, starts[first].tolist(), strict=True)
        ]

    def field(self, field: int, events: Array | slice = slice(None)) -> tuple[Array, list[str]]:
        return self.texts(self.starts[field, events], self.stops[field, events])

    def _unescape(self, field: bytes, start: int) -> str:
        text = field.decode("utf-8", "replace")
        if "\\" not in text:
            return text
        if invalid := next((match for match in _ESCAPE.finditer(text) if not match[1]), None):
            place = f"at byte {self.offset + start + len(text[: invalid.start()].encode()):,}"
            problem = "A name has an invalid escape, and was kept with its backslash"
            self.part.note("repaired", problem, example=f"{place} of {self.part.source.name}")
            text = _ESCAPE.sub(lambda match: match[0] if match[1] else "\\\\", text)
        try:
            return str(json.loads(f'"{text}"', strict=False)).encode("utf-8", "replace").decode()
        except json.JSONDecodeError:  # it holds a quote, and so was no string
            cause = f"this is not trace-event JSON: unexpected {repr(field[:12])[1:]}."
            raise self.part.source.error(cause, f"byte {self.offset + start:,}") from None


class EventStream:
    def __init__(self, part: Part, file: BinaryIO) -> None:
        #: The members of the enclosing object; whole only after the last batch.
        self.header: dict[str, Any] = {}
        self._part, self._file = part, file
        self._size = setting("batch-bytes")
        self._data, self._offset, self._at = np.empty(0, np.uint8), 0, 0
        self._read_more()

    def _read_more(self) -> bool:
        rest = self._data[self._at :]
        if len(rest) > MAX_VALUE_BYTES:
            raise self._error(f"one value is longer than the limit of {MAX_VALUE_BYTES >> 20} MiB.", self._at)
        more = self._file.read(max(self._size, min(len(rest), MAX_VALUE_BYTES - len(rest)), 4096 * (not self._offset)))
        self._data = np.concatenate([rest, np.frombuffer(more, np.uint8)])
        self._offset, self._at = self._offset + self._at, 0
        return bool(more)

    def _error(self, cause: str, at: int) -> HpcperfError:
        return self._part.source.error(cause, f"byte {self._offset + at:,}")

    def _cut_off(self) -> HpcperfError:
        return self._error("the JSON is cut off. Copy the file again, or check that the run finished.", len(self._data))

    def _invalid(self, at: int) -> HpcperfError:
        return self._error(
            f"this is not trace-event JSON: unexpected {repr(self._data[at : at + 12].tobytes())[1:]}.", at
        )

    def batches(self) -> Iterator[Batch]:
        head = self._data[:4096].tobytes()
        text = head.removeprefix(codecs.BOM_UTF8).lstrip()
        self._at = len(head) - len(text)
        if text.startswith(b"["):
            self._at += 1
            yield from self._array(may_stay_open=True)
        elif not text.startswith(b"{"):
            raise self._invalid(self._at)
        elif _BARE_EVENT.match(text) and b'"traceEvents"' not in text:  # one event a line, with no array around them
            yield from self._array(may_stay_open=True)
        else:
            self._at += 1
            yield from self._object()
        while not self._data[self._at :].tobytes().strip(b" \t\r\n,;\0"):
            self._at = len(self._data)
            if not self._read_more():
                return
        raise self._error("more follows the end of the trace. Import joined traces as separate files.", self._at)

    def _object(self) -> Iterator[Batch]:
        has_events = False
        while True:
            start, stop, value = scan.next_member(self._data, self._at)
            if start == scan.INVALID:
                raise self._invalid(value)
            if start == 0:
                if not has_events:
                    raise self._error('this JSON object has no "traceEvents" array.', value)
                self._at = value
                return
            key = self._data[start:stop].tobytes().decode("utf-8", "replace") if start > 0 else ""
            if key == "traceEvents" and self._data[value] == ord("["):
                self._at, has_events = value + 1, True
                yield from self._array(may_stay_open=False)
            elif start > 0 and (end := scan.skip_value(self._data, value)) > 0:
                self._keep(key, value, end)
            elif not self._read_more():
                raise self._cut_off()

    def _keep(self, key: str, start: int, stop: int) -> None:
        self._at = stop
        if stop - start <= _MAX_METADATA_BYTES:
            try:
                self.header[key] = json.loads(self._data[start:stop].tobytes(), strict=False)
            except (ValueError, RecursionError):
                if key in ("distributedInfo", "baseTimeNanoseconds"):
                    raise self._invalid(start) from None
                place = f"{key!r} at byte {self._offset + start:,}"
                self._part.note("dropped", "Metadata that is not valid JSON was left out", example=place)

    def _array(self, may_stay_open: bool) -> Iterator[Batch]:
        """The format lets a bare array lack its end, so that the trace of a crashed program is still read."""
        capacity = max(self._size // 128, 16)
        starts, stops, args = scan.new_outputs(capacity)
        while True:
            status, self._at, events, used = scan.scan_events(self._data, self._at, starts, stops, args)
            if status == scan.INVALID:
                raise self._invalid(self._at)
            if events:
                yield Batch(self._part, self._data, self._offset, starts[:, :events], stops[:, :events], args[:used])
            elif status == scan.OUTPUT_FULL:
                args = np.empty((4 * len(args), args.shape[1]), np.int64)
            if status == scan.ARRAY_ENDED:
                self._at += 1
                return
            if status == scan.NEEDS_MORE and not self._read_more():
                if not may_stay_open:
                    raise self._cut_off()
                self._drop_last_event()
                return

    def _drop_last_event(self) -> None:
        rest = self._data[self._at :].tobytes()
        if len(re.findall(rb'[{,]\s*"ph"\s*:', rest)) > 1:
            raise self._error("this event never ends, though others follow it. A bracket is missing.", self._at)
        if rest:
            place = f"at byte {self._offset + self._at:,} of {self._part.source.name}"
            self._part.note("dropped", "The file ends in a half-written event, which was dropped", example=place)
        self._at = len(self._data)
