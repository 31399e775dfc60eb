"""The accounting logs of Torque, OpenPBS and PBS Professional: `stamp;type;id;key=value key=value ...`."""

import re
from collections import Counter
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.jobs import CPUS_BY_NODE
from hpcperf.model.metrics import Metric
from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import Clock
from hpcperf.readers.part import Part
from hpcperf.readers.schedulers import values
from hpcperf.readers.schedulers.lines import JobFaults, Lines, columns_of, first_at, line_batches
from hpcperf.readers.schedulers.records import Records, amount, peak, serial, store
from hpcperf.readers.schedulers.values import first_known, is_one_of, parse
from hpcperf.readers.sorter import Sorter
from hpcperf.readers.tables.cells import Cells, distinct, matches, to_numpy

_RECORD = r"^\d\d/\d\d/\d{4} [\d:.]+;[A-Za-z];[^;]+;"
#: A value ends where the next key starts, unless it is quoted.
_KEY = r"""(?:^| +)([A-Za-z][\w.-]*=(?:"[^"]*"|'[^']*')?)"""
_TEXTS = {"jobname": "name", "user": "user", "account": "account", "group": "group", "queue": "partition"}
_MOMENTS = {"ctime": "submit", "start": "start", "end": "end"}
_NUMBERS = {
    "cpu_time": "resources_used.cput",
    "timelimit": "Resource_List.walltime",
    "exit_code": "Exit_status",
    "max_rss": "resources_used.mem",
}
_DURATIONS = re.compile(r"(.+\.(\w*walltime|p?cput)|eligible_time)")
_SIZES = re.compile(r".+\.(p?v?mem|file)")
_COUNTS = re.compile(r".+\.(ncpus|ngpus|nodect|mpiprocs|procs)|total_execution_slots|unique_node_count")
_SERIALS = re.compile(r"qtime|etime|session|Exit_status|run_count|.+\.cpupercent")
_MOST_KEYS = 500
#: Exit statuses. Those from 256 on are the signal that ended the job.
_OVER_WALLTIME, _OVER_MEMORY, _KILLED, _TERMINATED = (-11, -29), -27, 265, 271
_CHUNK = re.compile(r"(?P<host>[^/\s]+)(?:/(?P<cores>\d+(?:[-,]\d+)*)(?:\*(?P<count>\d{1,9}))?)?")


def read(part: Part) -> None:
    faults = JobFaults(part, "Check that this is a file of server_priv/accounting.")
    #: By job, its start record and that record's line, until the run ends.
    started: dict[str, tuple[str, int]] = {}
    deleted: set[str] = set()
    for lines in line_batches(part.source):
        lines = lines.where(~matches(lines.texts, "^#"))
        valid = matches(lines.texts, _RECORD)
        faults.drop(lines.numbers[~valid], "it is not an accounting record")
        lines = lines.where(valid)
        _, kinds, ids, attributes = columns_of(pc.split_pattern(lines.texts, ";", max_splits=3), 4)
        # An array's own records span all its tasks, each of which has its own.
        of_job = ~matches(ids, r"\[\]")
        cancelled = _follow(lines, kinds, ids, of_job & is_one_of(kinds, list("SERAD")), started, deleted)
        # Torque's record of a rerun is empty.
        ends = of_job & (is_one_of(kinds, ["E"]) | (is_one_of(kinds, ["R"]) & matches(attributes, r"\bstart=")))
        faults.good += int(np.sum(~ends))
        part.note("skipped", "Records that end no run of a job were passed over", int(np.sum(~ends)))
        _add(part, faults, lines.where(ends), cancelled[ends])
    running = Lines(
        pa.array([text for text, _ in started.values()], pa.string()),
        np.array([line for _, line in started.values()], np.int64),
    )
    faults.good -= len(started)
    _add(part, faults, running, np.zeros(len(started), bool))
    faults.report()
    if "jobs" not in part.tables:  # one quiet day must not stop the import of a year's files
        part.clock, part.tables["jobs"] = Clock.UTC, Sorter(part.scratch)


def _follow(
    lines: Lines, kinds: Cells, ids: Cells, relevant: Array, started: dict[str, tuple[str, int]], deleted: set[str]
) -> Array:
    """Keep track of the jobs that are running, and tell which records end a job that was deleted."""
    cancelled = np.zeros(len(relevant), bool)
    starts: dict[str, int] = {}
    rows = np.flatnonzero(relevant)
    for row, kind, job in zip(rows.tolist(), kinds.take(rows).to_pylist(), ids.take(rows).to_pylist(), strict=True):
        if kind == "S":
            starts[job] = row
        elif kind == "D":
            deleted.add(job)
        else:
            starts.pop(job, None)
            started.pop(job, None)
            cancelled[row] = job in deleted
            deleted.discard(job)
    started |= {job: (lines.texts[row].as_py(), int(lines.numbers[row])) for job, row in starts.items()}
    return cancelled


def _attributes(part: Part, texts: Cells, lines: Array) -> dict[str, Cells]:
    """A column for each key, empty where a record lacks it."""
    pairs = pc.split_pattern(pc.replace_substring_regex(texts, _KEY, "\n\\1"), "\n")
    is_pair = to_numpy(pc.match_substring(pairs.flatten(), "="))
    rows = to_numpy(pc.list_parent_indices(pairs))[is_pair]
    keys, cells = columns_of(pc.split_pattern(pairs.flatten().filter(is_pair), "=", max_splits=1), 2)
    names, codes = distinct(keys)
    if len(names) > _MOST_KEYS:
        cause = f"its records have more than {_MOST_KEYS} keys, the limit. Is this a PBS accounting log?"
        raise part.source.error(cause, f"line {lines[rows[np.argmax(codes >= _MOST_KEYS)]]}")
    places = np.full((len(names), len(texts)), -1, np.int32)
    places[codes, rows] = np.arange(len(rows))
    cells = pc.utf8_trim(cells, "\"' ")
    return {
        name: cells.take(pa.array(place, mask=place < 0)).fill_null("")
        for name, place in zip(names.to_pylist(), places, strict=True)
    }


def _numeric(key: str, cells: Cells) -> tuple[Metric, values.Parsed] | None:
    if _DURATIONS.fullmatch(key):
        return amount(key, "s"), parse(cells, values.durations)
    if _SIZES.fullmatch(key):
        return peak(key), parse(cells, values.scaled)
    if _COUNTS.fullmatch(key):
        return amount(key), parse(cells, values.plain_numbers)
    return (serial(key), parse(cells, values.plain_numbers)) if _SERIALS.fullmatch(key) else None


def _add(part: Part, faults: JobFaults, lines: Lines, cancelled: Array) -> None:
    if not len(lines.numbers):
        return
    _, kinds, ids, attributes = columns_of(pc.split_pattern(lines.texts, ";", max_splits=3), 4)
    cells = _attributes(part, attributes, lines.numbers)
    records, kept = Records(lines.numbers, {"job": ids}), np.ones(len(ids), bool)
    nothing, running = pa.repeat("", len(ids)), is_one_of(kinds, ["S"])
    for key, standard in _MOMENTS.items():
        written = cells.pop(key, nothing)
        valid = matches(written, r"^(0|\d{9,10})?$")
        kept = faults.keep(kept, ~valid, lines.numbers, f"its {key} is not a Unix time")
        records.moments[standard] = values.from_unix(values.plain_numbers(written))
    unended = ~running & (records.moments["end"] == MISSING)
    kept = faults.keep(kept, unended, lines.numbers, "it has no end, as when it is cut off")
    faults.good += int(kept.sum())

    numbers: dict[str, Array] = {}
    for key, column in cells.items():
        if key in _TEXTS:
            records.texts[_TEXTS[key]] = column
        elif found := _numeric(key, column):
            metric, (numbers[key], bad) = found
            records.other_numbers[metric], unread = numbers[key], lines.numbers[bad & kept]
            text = f"A value of {key} is not a number, and was read as missing"
            part.note("dropped", text, len(unread), first_at(part, unread), metric=key)
        else:
            records.other_texts[key] = column
    records.numbers = {standard: numbers[key] for standard, key in _NUMBERS.items() if key in numbers}
    _add_resources(records, cells, numbers)
    records.texts["state"] = _states(records, kinds, cancelled)
    records.mark_attempts(is_one_of(kinds, ["R"]))
    store(part, records, kept)


def _add_resources(records: Records, cells: dict[str, Cells], numbers: dict[str, Array]) -> None:
    unknown = np.full(len(records.lines), np.nan)
    texts, codes = distinct(cells.get("exec_host", pa.repeat("", len(unknown))))
    nodelists, cores, nodes, cpus = zip(*map(_hosts, texts.to_pylist()), strict=True)
    records.texts["nodelist"], records.texts[CPUS_BY_NODE] = (
        pa.array(nodelists).take(codes),
        pa.array(cores).take(codes),
    )
    records.numbers["nodes"] = np.array(nodes)[codes]
    records.numbers["cpus"] = first_known(np.array(cpus)[codes], numbers.get("Resource_List.ncpus", unknown))
    gpus = numbers.get("Resource_List.ngpus", unknown)
    if "exec_gpus" in cells:
        texts, codes = distinct(cells["exec_gpus"])
        gpus = first_known(np.array([_hosts(text)[3] for text in texts.to_pylist()])[codes], gpus)
    records.numbers["gpus"] = gpus


@lru_cache(1 << 10)
def _hosts(exec_host: str) -> tuple[str, str, float, float]:
    """The host list, the cores on each host, and the numbers of hosts and cores, from n1/0+n1/1, n1/0-3,8 or n1/0*4."""
    cores: Counter[str] = Counter()
    for chunk in exec_host.split("+"):
        if not (match := _CHUNK.fullmatch(chunk)):
            return "", "", np.nan, np.nan
        ranges = [piece.split("-") for piece in (match["cores"] or "").split(",") if piece]
        cores[match["host"]] += int(match["count"] or sum(int(ends[-1]) - int(ends[0]) + 1 for ends in ranges))
    counted = min(cores.values()) > 0
    # Brackets or commas in a name would be read as a host list's.
    nodelist = "" if re.search(r"[][,]", "".join(cores)) else ",".join(cores)
    by_node = ",".join(map(str, cores.values())) if counted and nodelist else ""
    return nodelist, by_node, float(len(cores)), cores.total() if counted else np.nan


def _states(records: Records, kinds: Cells, cancelled: Array) -> Cells:
    status = records.number("exit_code")
    out_of_time = values.seconds_between(records.moment("start"), records.moment("end")) >= records.number("timelimit")
    conditions = {
        "RUNNING": is_one_of(kinds, ["S"]),
        "REQUEUED": is_one_of(kinds, ["R"]),
        "TIMEOUT": np.isin(status, _OVER_WALLTIME) | (np.isin(status, (_KILLED, _TERMINATED)) & out_of_time),
        "OUT_OF_MEMORY": status == _OVER_MEMORY,
        "CANCELLED": cancelled | (status == _TERMINATED),
        "COMPLETED": status == 0,
        "FAILED": ~np.isnan(status),
        "": np.ones(len(status), bool),
    }
    return pa.array(list(conditions)).take(np.argmax(list(conditions.values()), axis=0))
