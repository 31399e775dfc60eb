"""The fields of each layout's lines."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.kernels import log_lines as scan
from hpcperf.model.shapes import Array
from hpcperf.readers.logs import layouts
from hpcperf.readers.logs.lines import Lines
from hpcperf.readers.logs.patterns import Pattern, match_headers
from hpcperf.readers.tables.cells import Cells, distinct, extract, matches

_LEVELS = ("emerg", "alert", "crit", "err", "warning", "notice", "info", "debug")
_FACILITIES = (
    *("kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp"),
    *("ntp", "audit", "alert", "clock", *(f"local{number}" for number in range(8))),
)
_TIME_OF_DAY = r"^(\d\d?:\d\d|\d{6}$)"
_SLURM_LEVEL = r"^(?:\[[\w.+]+\] )?(?:sched: )?(?P<level>fatal|error|warning|verbose|debug\d?):"
_SLURM_JOB = r"(?i)(?:^\[|\bjob(?:_?id)?[= ]|\bStepId=)(?P<job>\d+(?:[_+]\d+)?)(?:\b|_[*\[])"
_SLURM_NODE = (
    r"(?:\b[Nn]odes?[ =]|\bNodeList=|\bStarted JobId=\S+ in \S+ on )(?P<node>[A-Za-z][\w.-]*\d[\w-]*)(?:[\s:]|$)"
)


class Fields(NamedTuple):
    """Which lines begin an entry, and their fields as texts, which are empty for none; a pid may be integers."""

    matched: Array
    groups: dict[str, Cells]


Splitter = Callable[[Lines], Fields]


def _or_else(first: Fields, lines: Lines, split: Splitter) -> Fields:
    """Try another way on the lines that did not match."""
    rest = ~first.matched & (lines.ends > lines.starts)
    if not rest.any() or not (second := split(lines.take(rest))).matched.any():
        return first
    matched, groups = first.matched.copy(), {}
    matched[rest] = second.matched
    for name in first.groups | second.groups:
        own, other = (
            fields.groups.get(name, pa.nulls(len(fields.matched))).cast(pa.large_string()).fill_null("")
            for fields in (first, second)
        )
        groups[name] = pc.replace_with_mask(own, rest, other)
    return Fields(matched, groups)


def _searched(pattern: Pattern, lines: Lines) -> Fields:
    texts = lines.cut()
    matched, groups = pattern.search(texts)
    return Fields(matched & (lines.ends > lines.starts), {"message": texts} | groups)


def _matched(pattern: Pattern, lines: Lines) -> Fields:
    if (headers := pattern.match_headers(lines.cut())) is None:
        return _searched(pattern, lines)
    matched, groups, lengths = headers
    fields = Fields(matched & (lines.ends > lines.starts), groups | {"message": lines.cut(lines.starts + lengths)})
    return _or_else(fields, lines, partial(_searched, pattern))


def by_pattern(pattern: Pattern, lines: Lines) -> Fields:
    """A group `date` completes a `time` that is only a time of day."""
    matched, groups = _matched(pattern, lines)
    if "date" in groups and "time" in groups:
        dates, times = (groups[name].cast(pa.string()) for name in ("date", "time"))
        groups["time"] = pc.if_else(matches(times, _TIME_OF_DAY), pc.binary_join_element_wise(dates, times, " "), times)
    return Fields(matched, groups)


def _named_priorities(priorities: Cells, has_facility: bool = True) -> dict[str, Cells]:
    texts, codes = distinct(priorities)
    numbers = [int(text) if text.isdecimal() and len(text) < 4 else None for text in map(str, texts.to_pylist())]
    if not any(number is not None for number in numbers):
        return {}
    names = {"level": ["" if n is None else _LEVELS[n % 8] for n in numbers]}
    if has_facility:
        names["facility"] = ["" if n is None or n // 8 >= len(_FACILITIES) else _FACILITIES[n // 8] for n in numbers]
    return {name: pa.array(values).take(codes) for name, values in names.items()}


def _bsd_syslog(lines: Lines) -> Fields:
    """Most logs are of this form, and a kernel reads it four times as fast as a pattern."""
    matched, found = scan.split_syslog(*lines)
    columns = {"time": scan.TIME, "node": scan.NODE, "program": scan.PROGRAM}
    groups = {
        name: lines.cut(lines.starts + found[:, at], lines.starts + found[:, at + 1]) for name, at in columns.items()
    }
    priorities, groups["pid"] = (pa.array(found[:, at], mask=found[:, at] < 0) for at in (scan.PRIORITY, scan.PID))
    groups["message"] = lines.cut(lines.starts + found[:, scan.MESSAGE])
    return Fields(matched, _named_priorities(priorities) | groups)


def _ietf_syslog(lines: Lines) -> Fields:
    matched, groups, lengths = match_headers(lines.cut(), layouts.IETF_SYSLOG)
    groups = {name: pc.if_else(pc.equal(cells, "-"), "", cells) for name, cells in groups.items()}
    groups["message"] = lines.cut(lines.starts + lengths)
    return Fields(matched, _named_priorities(groups.pop("priority")) | groups)


def syslog(lines: Lines) -> Fields:
    """A collector's file can hold both forms."""
    return _or_else(_bsd_syslog(lines), lines, _ietf_syslog)


def slurm(names_nodes: bool, lines: Lines) -> Fields:
    """The controller's lines are of the node that they name, if that is just one."""
    matched, groups, lengths = match_headers(lines.cut(), layouts.SLURM)
    groups["message"] = lines.cut(lines.starts + lengths)
    for pattern in (_SLURM_LEVEL, _SLURM_JOB, *([_SLURM_NODE] if names_nodes else [])):
        groups |= extract(groups["message"], pattern)[1]
    return Fields(matched, groups)


#: The journal writes a field that is no text as a list of bytes, and one that is repeated as a list of those.
_Value = str | int | list[Any] | None


class _Entry(msgspec.Struct):
    time: _Value = msgspec.field(default=None, name="__REALTIME_TIMESTAMP")
    node: _Value = msgspec.field(default=None, name="_HOSTNAME")
    message: _Value = msgspec.field(default=None, name="MESSAGE")
    program: _Value = msgspec.field(default=None, name="SYSLOG_IDENTIFIER")
    command: _Value = msgspec.field(default=None, name="_COMM")
    pid: _Value = msgspec.field(default=None, name="_PID")
    priority: _Value = msgspec.field(default=None, name="PRIORITY")
    unit: _Value = msgspec.field(default=None, name="_SYSTEMD_UNIT")


def _text_of(value: Any) -> str:
    if not isinstance(value, list):
        return "" if value is None else str(value)
    if all(isinstance(byte, int) and 0 <= byte < 256 for byte in value):
        return bytes(value).decode(errors="replace")
    return _text_of(value[0])


def journald(lines: Lines) -> Fields:
    decoder, entries = msgspec.json.Decoder(_Entry), []
    for line in lines.cut().to_pylist():
        try:
            entries.append(decoder.decode(line.lstrip("\x1e")))
        except (msgspec.MsgspecError, RecursionError):
            entries.append(_Entry())
    groups = {
        name: pa.array([_text_of(getattr(e, name)) for e in entries], pa.string()) for name in _Entry.__struct_fields__
    }
    groups["program"] = pc.if_else(pc.equal(groups["program"], ""), groups.pop("command"), groups["program"])
    matched = np.array([entry.time is not None for entry in entries], bool)
    return Fields(matched, _named_priorities(groups.pop("priority"), has_facility=False) | groups)
