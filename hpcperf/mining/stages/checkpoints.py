"""A workflow's checkpoint lines: each one's task, stage and logged numbers."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import MISSING, NONE, Array, as_floats
from hpcperf.model.units import answer_unit, conversion, find_unit
from hpcperf.query.log_rows import ChunkLines
from hpcperf.query.log_tables import LogTable
from hpcperf.query.points import ROW
from hpcperf.query.scope import Scope
from hpcperf.readers.logs.patterns import Pattern
from hpcperf.readers.tables.cells import Cells, extract, matches, to_numpy

TASK_NAMES, STAGE_NAMES = ("task", "task_id", "taskid"), ("stage", "checkpoint", "phase", "step")
STARTS, ENDS = 1, -1
#: Feature columns have this before their names, so that none can be taken for the task or the time.
FEATURE = "#"
_MOST_KEYS = 64
_STARTS = "start(?:s|ed|ing)?|begin(?:s|ning)?|began|enter(?:s|ed|ing)?"
_ENDS = "end(?:s|ed|ing)?|finish(?:es|ed)?|done|completed?|stop(?:s|ped)?|leav(?:e|ing)|exit(?:s|ed|ing)?"
_STATE = r"(?:event|status|state)="
_BEFORE_WORD = rf"(?:^|[^\w=/.-]|{_STATE}|\b(?:stage|step|phase)[_.-])"
_STARTING = rf"(?i)(?:{_BEFORE_WORD}(?:{_STARTS})|{_STATE}running)\b"
_ENDING = rf"(?i)(?:{_BEFORE_WORD}(?:{_ENDS})|{_STATE}(?:success|succeeded|failed))\b"
#: JSON and prose, as `key=value`.
_AS_PAIRS = {
    r'"([\w.]+)": ?"([^"\s]*)"': r" \1=\2 ",
    r'"([\w.]+)": ?("[^"]*"|[-\w.+]+)': r" \1=\2 ",
    r"\b([A-Za-z]+) of (\d[\d.]*) ?([kKMGT]i?B|B)\b": r"\1=\2\3",
    r"\b(?:with|of|has|and) (\d+) ([a-z]{2,}s)\b": r"\2=\1",
}
_AMOUNT = r"(?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?) ?(?P<unit>[A-Za-z]*)"
_NO_CHECKPOINTS = (
    "No log line names a task, so there are no stages. Give --pattern the groups `task` and `stage`, log them as "
    "task=7 stage=read, or say where they are with --task, --stage or --checkpoint."
)


@dataclass(frozen=True)
class Marking:
    """Where lines state their task and stage: in the first of these columns, groups or keys that they have."""

    task: tuple[str, ...] = TASK_NAMES
    stage: tuple[str, ...] = STAGE_NAMES
    pattern: Pattern | None = None


@dataclass
class Checkpoints:
    """In order of task and time, with `task`, `stage`, `event`, `time`, `node` and the features."""

    frame: pd.DataFrame
    units: dict[str, str]


def _stated(names: tuple[str, ...], columns: list[str], lines: ChunkLines, groups: dict[str, Cells]) -> Array:
    """Each line's value, or "" for none."""
    found = np.full(len(lines), "", object)
    for name in names:
        if name in groups:
            found = np.where(found == "", to_numpy(groups[name]), found)
        elif name in columns:
            values = pd.Series(lines.values(name))
            values = values.mask(values == (NONE if values.dtype.kind not in "if" else MISSING)).convert_dtypes()
            found = np.where(found == "", values.astype("string").fillna("").to_numpy(object), found)
    if any(name in groups for name in names) or not np.any(found == ""):
        return found
    keys, messages = "|".join(map(re.escape, names)), groups["#message"]
    key, value = rf"(?i)(?:^|[\s,;(\[])(?:{keys})", r"""(?:"(?P<quoted>[^"]+)"|'?(?P<bare>[^\s,;:=)\]']+)(?:[^=]|$))"""
    spellings = (
        rf"{key} ?[=:] ?{value}",
        rf"(?i)(?:^|\s)(?P<quoted>)(?P<bare>\pL[\w.-]*) (?:{keys}) (?:started|ended|finished|completed|done)\b",
        rf"{key} +#?{value}",
        rf"{key}[-_#](?P<quoted>)(?P<bare>\d+)\b",
    )
    for pattern in spellings:
        rows = np.flatnonzero(found == "")
        parts = extract(messages.take(rows), pattern)[1]
        found[rows] = to_numpy(pc.if_else(pc.equal(parts["quoted"], ""), parts["bare"], parts["quoted"]))
    return found


def _amounts(texts: Cells) -> tuple[Array, Array]:
    """Numbers such as 12 or 3.5MB in the units of answers, and those units. NaN for other texts."""
    parts = extract(texts, rf"^{_AMOUNT}[.]?$")[1]
    numbers = to_numpy(pc.if_else(pc.equal(parts["number"], ""), None, parts["number"]).cast(pa.float64()))
    codes, written = pd.factorize(to_numpy(parts["unit"]))
    units = [known.symbol if (known := find_unit(unit)) else None if unit else "" for unit in written]
    factors = np.array([np.nan if unit is None else conversion(unit, answer_unit(unit))[0] for unit in units])
    return numbers * factors[codes], np.array([answer_unit(unit or "") for unit in units], object)[codes]


def _logged_numbers(messages: Cells) -> dict[str, tuple[Array, Array]]:
    """The `key=number` pairs of the messages."""
    messages = pc.replace_substring_regex(messages, r"([A-Za-z_]): +(\d)", r"\1=\2")
    messages = pc.replace_substring_regex(messages, r"(\d) ([kKMGT]i?B|B)\b", r"\1\2")
    words = pc.split_pattern_regex(messages, r"[\s,;()\[\]]+")
    is_pair, parts = extract(words.flatten(), r"^(?P<key>[A-Za-z_][\w.]*)=(?P<value>[-+.\d].*)$")
    owners = to_numpy(pc.list_parent_indices(words))[is_pair]
    (numbers, units), keys = _amounts(parts["value"].filter(is_pair)), pc.utf8_lower(parts["key"].filter(is_pair))
    codes, names = pd.factorize(to_numpy(keys))
    found = {}
    for code in np.argsort(-np.bincount(codes), kind="stable")[:_MOST_KEYS]:
        own, values = (codes == code) & ~np.isnan(numbers), np.full(len(messages), np.nan)
        values[owners[own]] = numbers[own]
        found[names[code]] = values, units[own]
    return found


def _read(marking: Marking, columns: list[str], numeric: list[str], lines: ChunkLines) -> Checkpoints:
    groups = {"#message": lines.messages()}

    def keep(rows: Array) -> None:
        lines.keep(np.flatnonzero(rows))
        groups.update({name: cells.filter(rows) for name, cells in groups.items()})

    if marking.pattern:
        matched, found = marking.pattern.search(groups["#message"])
        groups |= found
        keep(matched)
    for pattern, replacement in _AS_PAIRS.items():
        groups["#message"] = pc.replace_substring_regex(groups["#message"], pattern, replacement)
    tasks = _stated(marking.task, columns, lines, groups)
    keep(is_checkpoint := (tasks != "") & (lines.values("time") != MISSING))
    events = pa.array(_stated(("event",), columns, lines, groups), pa.large_string())
    events = pc.if_else(pc.equal(events, ""), groups["#message"], events)
    frame: dict[str, Any] = {
        "task": tasks[is_checkpoint],
        "stage": _stated(marking.stage, columns, lines, groups),
        "event": np.where(matches(events, _ENDING), ENDS, STARTS * matches(events, _STARTING)).astype(np.int8),
        "template": lines.coded("template").codes,
        **{name: lines.values(own) for name, own in (("time", "time"), ("node", "node"), ("place", ROW))},
    }
    numbers = _logged_numbers(groups.pop("#message")) | {name: _amounts(cells) for name, cells in groups.items()}
    frame |= {FEATURE + name: values for name, (values, _) in numbers.items()}
    frame |= {FEATURE + name: as_floats(lines.values(name)) for name in numeric}
    units = {name: max(set(own), default="") for name, (_, own) in numbers.items()}
    return Checkpoints(pd.DataFrame(frame).astype(dict.fromkeys(("task", "stage", "node"), "string[pyarrow]")), units)


def _split_marks(frame: pd.DataFrame) -> None:
    """Checkpoints such as `read_start` and `read_end` bound one stage."""
    names = pd.Series(frame["stage"].unique(), dtype=object)
    starts, ends = (names.str.extract(rf"(?i)^(.+)[_.:-](?:{words})$")[0] for words in (_STARTS, _ENDS))
    for stems, others, event in ((starts, ends, STARTS), (ends, starts, ENDS)):
        is_paired = stems.notna() & stems.isin(others)
        own = frame["stage"].isin(names[is_paired])
        frame.loc[own, "event"] = event
        frame.loc[own, "stage"] = frame.loc[own, "stage"].map(dict(zip(names, stems, strict=True)))


def read_checkpoints(scope: Scope, marking: Marking) -> Checkpoints:
    table, logs = LogTable(scope), scope.catalog.logs
    numeric = [name for name in logs.names if name in logs.metrics and name not in logs.texts]
    pieces = table.map({"template", "time"}, partial(_read, marking, logs.names, numeric))
    if not sum(len(piece.frame) for piece in pieces):
        if marking.task != TASK_NAMES:
            raise HpcperfError(f"No log line with a time has a column or a key {marking.task[0]!r}.")
        raise HpcperfError("No message matches --checkpoint and names a task." if marking.pattern else _NO_CHECKPOINTS)
    frame = pd.concat([piece.frame for piece in pieces], ignore_index=True).sort_values(["task", "time", "place"])
    if (frame["stage"] == "").all():
        if marking.stage != STAGE_NAMES:
            raise HpcperfError(f"No line of a task has a column or a key {marking.stage[0]!r}.")
        scope.note("No line names a stage, so each template is a checkpoint. --stage names a column or key that does.")
        frame["stage"] = logs.templates.texts[frame["template"]]
    _split_marks(frame)
    units = {name: unit for piece in pieces for name, unit in piece.units.items() if unit}
    units |= {name: table.unit(name) for name in numeric}
    named = [FEATURE + name for name in (*marking.task, *marking.stage)]
    return Checkpoints(frame.drop(columns=["template", "place", *named], errors="ignore").reset_index(drop=True), units)
