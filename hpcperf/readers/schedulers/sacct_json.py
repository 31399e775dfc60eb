"""`sacct --json` as the rows that `sacct --parsable2` prints. Its schema changes with each version of Slurm."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from hpcperf.readers.json_stream import JsonStream, open_json
from hpcperf.readers.part import Part
from hpcperf.readers.tables.table import Batch, Misfit, Request, Table

_JOBS_IN_A_BATCH = 1 << 13
_OF_BOTH = {
    "Start": "time.start",
    "End": "time.end",
    "ElapsedRaw": "time.elapsed",
    "Suspended": "time.suspended",
}
_OF_JOBS = _OF_BOTH | {
    "JobIDRaw": "job_id",
    "JobName": "name",
    "Cluster": "cluster",
    "User": "user",
    "Group": "group",
    "Account": "account",
    "Partition": "partition",
    "QOS": "qos",
    "State": "state.current",
    "Reason": "state.reason",
    "Submit": "time.submission",
    "Eligible": "time.eligible",
    "TimelimitRaw": "time.limit",
    "NodeList": "nodes",
    "NNodes": "allocation_nodes",
    "ReqCPUS": "required.CPUs",
    "Priority": "priority",
    "Restarts": "restart_cnt",
    "Reservation": "reservation.name",
    "WCKey": "wckey.wckey",
    "Constraints": "constraints",
    "Container": "container",
    "Licenses": "licenses",
    "FailedNode": "failed_node",
    "Comment": "comment.job",
    "AdminComment": "comment.administrator",
    "SystemComment": "comment.system",
    "Extra": "extra",
    "SubmitLine": "submit_line",
    "WorkDir": "working_directory",
}
_OF_STEPS = _OF_BOTH | {
    "JobName": "step.name",
    "State": "state",
    "Submit": "time.start",  # as sacct prints it
    "NodeList": "nodes.range",
    "NNodes": "nodes.count",
    "NTasks": "tasks.count",
    "ConsumedEnergyRaw": "statistics.energy.consumed",
    "ReqCPUFreqMin": "CPU.requested_frequency.min",
    "ReqCPUFreqMax": "CPU.requested_frequency.max",
}
_CPU_TIMES = {"TotalCPU": "time.total", "UserCPU": "time.user", "SystemCPU": "time.system"}
_WORKED_OUT = ["JobID", "ExitCode", "DerivedExitCode", "AllocTRES", "ReqTRES", "MaxRSS", "TRESUsageInTot", "Flags"]
_NAMES = list(dict.fromkeys([*_WORKED_OUT, *_OF_JOBS, *_OF_STEPS, *_CPU_TIMES]))
#: Slurm's marks for no value and for no limit.
_NO_VALUES = {2**32 - 2, 2**32 - 1, 2**63 - 1, 2**64 - 2, 2**64 - 1}
_NAMED_STEPS = {-5: "batch", -4: "extern", -6: "interactive"}


def open_document(part: Part) -> Table:
    def read(request: Request) -> Iterator[Batch]:
        with open_json(part.source, json.JSONDecoder(strict=False)) as stream:
            jobs = _jobs(stream)
            while (batch := _batch(islice(jobs, _JOBS_IN_A_BATCH))).misfits or len(batch.lines):
                yield batch

    return Table(part.source, list(_NAMES), read, "line {}".format)


def _jobs(stream: JsonStream) -> Iterator[tuple[int, Any]]:
    """The elements of the array `jobs` with their lines, from one document or from several in a row."""
    while stream.peek() == "{":
        for key in stream.members():
            if key == "jobs" and stream.peek() == "[":
                for _ in stream.elements():
                    stream.peek()
                    yield stream.line(), stream.value()
            else:
                stream.value()
    if stream.peek():
        raise stream.error("more follows the end of sacct's JSON. Remove it.")


def _batch(jobs: Iterator[tuple[int, Any]]) -> Batch:
    rows: list[dict[str, str]] = []
    lines: list[int] = []
    misfits = []
    for line, job in jobs:
        if isinstance(job, dict) and isinstance(job.get("time"), dict):
            found = _rows(job)
            rows += found
            lines += [line] * len(found)
        else:
            misfits.append(Misfit(line, "it starts no job of sacct's, which have a member named time"))
    columns = [pa.array([row.get(name, "") for row in rows], pa.string()) for name in _NAMES]
    return Batch(columns, np.array(lines, np.int64), misfits)


def _at(value: Any, path: str) -> Any:
    """A nested member. From 23.02 on, a number that may be unset is an object."""
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, dict) and "number" in value:
        return value["number"] if value.get("set", True) and not value.get("infinite") else None
    return value


def _text(value: Any) -> str:
    """From 23.11 on, a state is a list of the state and its flags."""
    if isinstance(value, list):
        return " ".join(map(_text, value))
    if isinstance(value, int):
        return "" if value < 0 or value in _NO_VALUES else str(value)
    return "" if value is None or isinstance(value, dict) else str(value).encode(errors="replace").decode()


def _members(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _rows(job: dict[str, Any]) -> list[dict[str, str]]:
    row = _row(job, _OF_JOBS)
    row["JobID"], row["Flags"] = _job_id(job), _text(job.get("flags")).replace(" ", ",")
    row["ReqTRES"] = _tres(_at(job, "tres.requested"))
    row["DerivedExitCode"] = _exit_code(job.get("derived_exit_code"))
    rows = [row]
    for step in _members(job.get("steps")):
        rows.append(_row(step, _OF_STEPS) | {"JobID": f"{row['JobID']}.{_step_id(step)}"})
        # Slurm's JSON calls TRESUsageIn "requested". Its memory is in bytes.
        rows[-1]["TRESUsageInTot"] = _tres(_at(step, "tres.requested.total"), memory_unit="")
        peaks = _members(_at(step, "tres.requested.max"))
        rows[-1]["MaxRSS"] = next((_text(_at(peak, "count")) for peak in peaks if _at(peak, "type") == "mem"), "")
    return rows


def _row(record: Any, paths: dict[str, str]) -> dict[str, str]:
    row = {name: _text(_at(record, path)) for name, path in paths.items()}
    row["ExitCode"], row["AllocTRES"] = _exit_code(_at(record, "exit_code")), _tres(_at(record, "tres.allocated"))
    if row["State"].startswith("FAILED") and row["ExitCode"] == "0:0":
        row["ExitCode"] = ""  # 22.05 writes success for a script that exits with 3
    for name, path in _CPU_TIMES.items():
        # 22.05 leaves a job's at 0, where sacct prints the sum of its steps'.
        used = _microseconds(record, path) or sum(_microseconds(s, path) for s in _members(_at(record, "steps")))
        minutes, rest = divmod(used, 60 * 10**6)
        row[name] = f"{minutes}:{rest / 1e6:09.6f}"
    return row


def _microseconds(record: Any, path: str) -> int:
    seconds, rest = _at(record, f"{path}.seconds"), _at(record, f"{path}.microseconds") or 0
    return seconds * 10**6 + rest if isinstance(seconds, int) and isinstance(rest, int) else 0


def _job_id(job: dict[str, Any]) -> str:
    array, task, tasks = (_text(_at(job, f"array.{key}")) for key in ("job_id", "task_id", "task"))
    whole, offset = (_text(_at(job, f"het.{key}")) for key in ("job_id", "job_offset"))
    if array.strip("0") and (task or tasks):
        return f"{array}_{task or f'[{tasks}]'}"
    return f"{whole}+{offset}" if whole.strip("0") and offset else _text(_at(job, "job_id"))


def _step_id(step: Any) -> str:
    """Versions write "12.batch", "batch", a number, or an object that holds one of the last two."""
    written = _at(step, "step.id")
    written = _at(written, "step_id") if isinstance(written, dict) else written
    if isinstance(written, int):
        return _NAMED_STEPS.get((written + 2**31) % 2**32 - 2**31, str(written))
    return _text(written).rpartition(".")[2] or "?"


def _exit_code(outcome: Any) -> str:
    code, signal = (
        _text(_at(outcome, "return_code")),
        _text(_at(outcome, "signal.id") or _at(outcome, "signal.signal_id")),
    )
    return f"{code or 0}:{signal or 0}" if code or signal else ""


def _tres(resources: Any, memory_unit: str = "M") -> str:
    pairs = []
    for resource in _members(resources):
        kind, name, count = (_text(_at(resource, key)) for key in ("type", "name", "count"))
        if count:
            pairs.append(f"{kind}{'/' * bool(name)}{name}={count}{memory_unit * (kind == 'mem')}")
    return ",".join(pairs)
