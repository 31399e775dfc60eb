"""Trace-event JSON, as Chrome, the PyTorch profiler and rocprofiler write it."""

import re

from hpcperf.readers.part import Part
from hpcperf.readers.source import Format


def _recognises(head: bytes) -> bool:
    text = head.decode("utf-8-sig", "replace").lstrip()
    return text[:1] in ("{", "[") and bool(re.search(r'"(traceEvents|ph|deviceProperties)"\s*:', text))


def _read(part: Part) -> None:
    from hpcperf.readers.trace_events.trace import read_trace

    read_trace(part)


TRACE_EVENTS = Format("trace-event", _recognises, lambda source, options: [_read])
