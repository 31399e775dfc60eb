"""The Standard Workload Format of the Parallel Workloads Archive: 18 numbers for each job, -1 for unknown."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import SECOND
from hpcperf.readers.part import Part
from hpcperf.readers.schedulers.lines import JobFaults, Lines, columns_of, first_at, line_batches
from hpcperf.readers.schedulers.records import Records, amount, peak, serial, store
from hpcperf.readers.schedulers.values import after, plain_numbers
from hpcperf.readers.tables.cells import Cells, matches, to_numpy

_FIELDS = ["job", "submit_offset", "wait", "elapsed", "cpus", "average_cpu_time", "used_memory", "requested_processors"]
_FIELDS += ["timelimit", "requested_memory", "status", "user", "group", "name", "queue", "partition", "preceding_job"]
_FIELDS += ["think_time"]
_OTHERS = [
    *(amount(name, "s") for name in ("submit_offset", "average_cpu_time", "think_time")),
    *(peak(name, "KiB") for name in ("used_memory", "requested_memory")),  # per processor
    amount("requested_processors"),
    serial("status"),
]
#: By status. 2 to 4 are for the parts of a job that was checkpointed or swapped out.
_STATES = ["FAILED", "COMPLETED", "REQUEUED", "COMPLETED", "FAILED", "CANCELLED"]
_PARTS = (2, 3, 4)


def read(part: Part) -> None:
    faults = JobFaults(part, "Check that this is a log in the Standard Workload Format.")
    header: dict[str, str] = {}
    for lines in line_batches(part.source):
        comments = matches(lines.texts, r"^\s*[;#]")
        for comment in lines.texts.filter(comments).to_pylist():
            if match := re.match(r"\s*;\s*(UnixStartTime|Preemption)\s*:\s*(\S+)", comment):
                stated = header.setdefault(match[1], match[2])
                if stated != match[2]:
                    line = lines.numbers[pc.index(lines.texts, comment).as_py()]
                    raise part.source.error("another log starts here. Import each as its own file.", f"line {line}")
        _add(part, faults, lines.where(~comments), header)
    faults.report()
    if _origin(header) == MISSING:
        part.note(
            "assumed",
            "The log has no UnixStartTime, so its jobs have no dates; add a line such as "
            "'; UnixStartTime: 749458803' at its top",
        )


def _origin(header: dict[str, str]) -> int:
    stated = header.get("UnixStartTime", "")
    return int(stated) * SECOND if re.fullmatch(r"[1-9]\d{7,8}|[1-4]\d{9}", stated) else MISSING


def _add(part: Part, faults: JobFaults, lines: Lines, header: dict[str, str]) -> None:
    rows = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines.texts))
    whole = to_numpy(pc.list_value_length(rows)) == len(_FIELDS)
    faults.drop(lines.numbers[~whole], f"it does not have {len(_FIELDS)} fields")
    if not whole.any():
        return
    cells = dict(zip(_FIELDS, columns_of(rows.filter(whole), len(_FIELDS)), strict=True))
    records = Records(lines.numbers[whole])
    numbers = {name: plain_numbers(column) for name, column in cells.items()}
    unreadable = np.isnan(list(numbers.values())).any(axis=0) | (numbers["job"] < 0)
    kept = faults.keep(np.ones(len(unreadable), bool), unreadable, records.lines, "one of its fields is not a number")
    faults.good += int(kept.sum())
    numbers = {name: np.where(values < 0, np.nan, values) for name, values in numbers.items()}

    def label(name: str) -> Cells:
        return pc.if_else(np.isnan(numbers[name]), "", cells[name])

    records.texts = {name: label(name) for name in ("job", "name", "user", "group", "partition")}
    records.texts["state"] = _states(numbers["status"])
    records.other_texts = {name: label(name) for name in ("queue", "preceding_job")}
    records.other_numbers = {metric: numbers[metric.name] for metric in _OTHERS}
    records.numbers = {name: numbers[name] for name in ("wait", "elapsed", "cpus", "timelimit")}
    records.numbers["cpu_time"] = numbers["average_cpu_time"] * numbers["cpus"]
    submit = after(np.full(len(kept), _origin(header)), numbers["submit_offset"])
    start = after(submit, numbers["wait"])
    records.moments = {"submit": submit, "start": start, "end": after(start, numbers["elapsed"])}

    are_parts = np.isin(numbers["status"], _PARTS)
    if header.get("Preemption", "").lower() == "yes":  # no line sums a job's parts
        records.attempts = np.where(are_parts, records.lines, MISSING)
        store(part, records, kept)
    else:
        parts = records.lines[are_parts & kept]
        text = "Lines for the parts of a job were kept as steps, since its summary line counts their time"
        part.note("assumed", text, len(parts), first_at(part, parts))
        records.texts["step"] = pa.array(records.lines).cast(pa.string())
        store(part, records, kept, are_parts)


def _states(status: Array) -> Cells:
    known = np.isin(status, range(len(_STATES)))
    return pa.array([*_STATES, ""]).take(np.where(known, status, len(_STATES)).astype(np.int64))
