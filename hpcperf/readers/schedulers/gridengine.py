"""Grid Engine's accounting file, as accounting(5) describes it: a record of colon-separated fields for each run."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.shapes import MISSING, Array
from hpcperf.readers.part import Part
from hpcperf.readers.schedulers.lines import JobFaults, Lines, columns_of, first_at, line_batches
from hpcperf.readers.schedulers.records import Records, amount, peak, serial, store
from hpcperf.readers.schedulers.values import first_known, from_unix, plain_numbers
from hpcperf.readers.tables.cells import Cells, extract, matches, to_numpy

_FIELDS = re.findall(
    r"\w+",
    """qname hostname group owner job_name job_number account priority submission_time start_time end_time failed
    exit_status ru_wallclock ru_utime ru_stime ru_maxrss ru_ixrss ru_ismrss ru_idrss ru_isrss ru_minflt ru_majflt
    ru_nswap ru_inblock ru_oublock ru_msgsnd ru_msgrcv ru_nsignals ru_nvcsw ru_nivcsw project department granted_pe
    slots task_number cpu mem io""",
)
#: The category is a list of qsub's options, and may hold colons.
_TAIL = r"^(?P<category>.*?):(?P<iow>[\d.]+):(?P<pe_taskid>NONE|\d+\.[^:]+):(?P<maxvmem>[\d.]+)(?P<later>(?::.*)?)$"
#: Each version adds to these.
_LATER_FIELDS = ["arid", "ar_submission_time", "job_class", "qdel_info", "maxrss", "maxpss", "submit_host", "cwd"]
_LATER_FIELDS += ["submit_cmd", "wallclock", "ioops", "bound_cores"]
_TEXTS = {"qname": "partition", "group": "group", "owner": "user", "job_name": "name", "account": "account"}
_OTHER_TEXTS = ["hostname", "project", "department", "granted_pe", "category", "job_class", "qdel_info"]
_OTHER_TEXTS += ["submit_host", "cwd", "submit_cmd", "bound_cores"]
_MOMENTS = {"submission_time": "submit", "start_time": "start", "end_time": "end"}
_ESSENTIAL = ["job_number", *_MOMENTS, "failed", "exit_status", "ru_wallclock", "slots", "task_number"]
_METRICS = [
    *map(serial, ["job_number", "task_number", "priority", "failed", "exit_status", "arid", "ar_submission_time"]),
    *(amount(name, "s") for name in ("ru_wallclock", "ru_utime", "ru_stime", "cpu", "iow", "wallclock")),
    *map(amount, [*_FIELDS[_FIELDS.index("ru_ixrss") : _FIELDS.index("project")], "slots", "ioops"]),
    *map(peak, ["maxvmem", "maxrss", "maxpss"]),
    peak("ru_maxrss", "KiB"),
    amount("mem", "GiB s"),
    amount("io", "GiB"),
]
#: Codes of the field `failed`.
_RESCHEDULED, _OVER_LIMIT = (24, 25), (37, 44)
#: Unix seconds stay below this, and Unix milliseconds passed it in 1973.
_MILLISECONDS = 1e11
_SHARED_MEMORY = r"(?i)smp|openmp|(^|[^a-z])omp|thread|shm|shared|serial|single"


@dataclass
class _Tasks:
    """What the records of a parallel job's tasks add to the job's own, which comes after them."""

    hosts: dict[str, None] = field(default_factory=dict)
    cpu_time: float = 0.0


def read(part: Part) -> None:
    faults = JobFaults(part, "Check that this is Grid Engine's accounting file, and not the output of qacct.")
    open_jobs: dict[str, _Tasks] = {}
    for lines in line_batches(part.source):
        # accounting(5) ignores lines of one character.
        lines = lines.where(~matches(lines.texts, r"^(#|.$)"))
        cells, numbers = _split(lines, faults)
        if len(numbers):
            _add(part, faults, cells, numbers, open_jobs)
    faults.report()


def _split(lines: Lines, faults: JobFaults) -> tuple[dict[str, Cells], Array]:
    rows = pc.split_pattern(lines.texts, ":", max_splits=len(_FIELDS))
    whole = to_numpy(pc.list_value_length(rows)) > len(_FIELDS)
    *columns, tails = columns_of(rows.filter(whole), len(_FIELDS) + 1)
    found, tail = extract(tails, _TAIL)
    later = pc.split_pattern(tail.pop("later"), ":")
    cells = dict(zip(_FIELDS, columns, strict=True)) | tail
    lengths, firsts = to_numpy(pc.list_value_length(later)), to_numpy(later.offsets)[:-1]
    for place, name in enumerate(_LATER_FIELDS[: lengths.max(initial=1) - 1], 1):
        cells[name] = later.values.take(pa.array(firsts + place, mask=lengths <= place)).fill_null("")
    short = np.union1d(lines.numbers[~whole], lines.numbers[whole][~found])
    faults.drop(short, "it does not have the fields of an accounting record")
    return {name: column.filter(found) for name, column in cells.items()}, lines.numbers[whole][found]


def _add(part: Part, faults: JobFaults, cells: dict[str, Cells], lines: Array, open_jobs: dict[str, _Tasks]) -> None:
    numeric = {*_MOMENTS, *(metric.name for metric in _METRICS)}
    numbers = {name: plain_numbers(column) for name, column in cells.items() if name in numeric}
    kept = np.ones(len(lines), bool)
    for name in _ESSENTIAL:
        kept = faults.keep(kept, np.isnan(numbers[name]), lines, f"its {name} is not a number")
    whole = np.all([numbers[name] % 1 == 0 for name in ("job_number", "slots", "task_number")], axis=0)
    kept = faults.keep(kept, ~whole, lines, "its fields are not in their places")
    faults.good += int(kept.sum())

    records = Records(lines, other_numbers={m: numbers[m.name] for m in _METRICS if m.name in numbers})
    records.other_texts = {name: _without_none(cells[name]) for name in _OTHER_TEXTS if name in cells}
    task = pc.binary_join_element_wise(cells["job_number"], cells["task_number"], "_")
    records.texts = {
        "job": pc.if_else(numbers["task_number"] > 0, task, cells["job_number"]),
        "step": _without_none(cells["pe_taskid"]),
        **{standard: _without_none(cells[name]) for name, standard in _TEXTS.items()},
        "state": _states(numbers, records.other_texts.get("qdel_info")),
    }
    for name, standard in _MOMENTS.items():
        records.moments[standard] = from_unix(numbers[name], np.where(numbers[name] > _MILLISECONDS, 1000, 1))
    ran = records.moments["start"] != MISSING
    resident = first_known(numbers.get("maxrss", np.full(len(lines), np.nan)), numbers["ru_maxrss"] * 1024)
    records.numbers = {
        "elapsed": np.where(numbers["ru_wallclock"] < 0, np.nan, numbers["ru_wallclock"]),
        "cpu_time": numbers["cpu"].copy(),
        "cpus": numbers["slots"],
        "exit_code": np.where(ran, numbers["exit_status"], np.nan),
        "max_rss": np.where(resident > 0, resident, np.nan),
    }
    are_tasks = to_numpy(pc.not_equal(records.texts["step"], ""))
    records.texts["nodelist"] = pc.if_else(ran, cells["hostname"], "")
    may_span = (numbers["slots"] > 1) & ~matches(cells["granted_pe"], _SHARED_MEMORY) & ~are_tasks
    records.numbers["nodes"] = np.where(ran, np.where(may_span, np.nan, 1), 0)
    _join_tasks(records, kept, are_tasks, open_jobs)
    unknown = lines[kept & np.isnan(records.numbers["nodes"])]
    text = "A parallel job's record names only its first host, so its nodelist may be short and it has no node count"
    part.note("assumed", text, len(unknown), first_at(part, unknown))
    # A job that is run again keeps its number and its submit time.
    records.mark_attempts(ran)
    store(part, records, kept, are_tasks)


def _without_none(cells: Cells) -> Cells:
    return pc.if_else(pc.equal(cells, "NONE"), "", cells)


def _states(numbers: dict[str, Array], deleted_by: Cells | None) -> Cells:
    failed = numbers["failed"]
    conditions = {
        "REQUEUED": np.isin(failed, _RESCHEDULED),
        "COMPLETED": (failed == 0) & (numbers["exit_status"] == 0),
        "TIMEOUT": np.isin(failed, _OVER_LIMIT),
        "CANCELLED": np.zeros(len(failed), bool) if deleted_by is None else matches(deleted_by, "."),
        "FAILED": np.ones(len(failed), bool),
    }
    return pa.array(list(conditions)).take(np.argmax(list(conditions.values()), axis=0))


def _join_tasks(records: Records, kept: Array, are_tasks: Array, open_jobs: dict[str, _Tasks]) -> None:
    """Give a parallel job the hosts and the CPU time of its tasks."""
    jobs, nodelists = records.texts["job"], records.texts["nodelist"]
    with_tasks = pa.concat_arrays([jobs.filter(are_tasks), pa.array(list(open_jobs), pa.string())])
    involved = kept & to_numpy(pc.is_in(jobs, with_tasks))
    if not involved.any():
        return
    hosts, cpu_times = nodelists.filter(involved).to_pylist(), records.numbers["cpu_time"]
    for index, (row, job) in enumerate(zip(np.flatnonzero(involved), jobs.filter(involved).to_pylist(), strict=True)):
        if are_tasks[row]:
            tasks = open_jobs.setdefault(job, _Tasks())
            tasks.hosts[hosts[index]] = None
            tasks.cpu_time += cpu_times[row]
        elif job in open_jobs:
            tasks = open_jobs.pop(job)
            names = list(filter(None, {hosts[index]: None} | tasks.hosts))
            hosts[index], records.numbers["nodes"][row] = ",".join(names), len(names)
            cpu_times[row] += tasks.cpu_time
    records.texts["nodelist"] = pc.replace_with_mask(nodelists, involved, hosts)
