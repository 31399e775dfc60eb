"""Caliper's `.cali` stream and its json-split output: event traces, samples, time series and profiles."""

import re

from hpcperf.readers.part import Part
from hpcperf.readers.source import Format


def _read_stream(part: Part) -> None:
    from hpcperf.readers.caliper.interpreter import interpret
    from hpcperf.readers.caliper.stream import CaliStream

    interpret(part, CaliStream(part.source))


def _read_json(part: Part) -> None:
    from hpcperf.readers.caliper.interpreter import interpret
    from hpcperf.readers.caliper.json_split import JsonSplit

    interpret(part, JsonSplit(part.source))


def _is_json_split(head: bytes) -> bool:
    text = head.decode("utf-8-sig", "replace")
    marks = r'\s*\{\s*"data"\s*:\s*\[\s*[\[\]]|\s*\{.*"column_metadata"\s*:'
    return bool(re.match(marks, text, re.DOTALL)) and '"traceEvents"' not in text


def _is_stream(head: bytes) -> bool:
    return head.decode("utf-8-sig", "replace").lstrip().startswith("__rec=")


CALIPER = Format("caliper", _is_stream, lambda source, options: [_read_stream])
CALIPER_JSON = Format("caliper-json-split", _is_json_split, lambda source, options: [_read_json])
