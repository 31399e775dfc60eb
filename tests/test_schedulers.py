"""What the readers of scheduler logs give, row for row. Repeated jobs are dropped later, when a question is asked."""

import datetime as dt
import json
import math
import subprocess
import sys

import dask
import numpy as np
import openpyxl
import pytest

from hpcperf.model.errors import HpcperfError
from hpcperf.model.jobs import MOMENTS
from hpcperf.model.shapes import MISSING, concatenate
from hpcperf.model.times import format_stamp
from hpcperf.readers.formats import recognise
from hpcperf.readers.options import Options
from hpcperf.readers.part import Part
from hpcperf.readers.source import Source


class Log:
    def __init__(self, path, **options):
        source, options = Source(path.name, path), Options(**options)
        self._part = Part(source, options, path.with_name("scratch"))
        for task in recognise(source).plan(source, options):
            task(self._part)
        self.notes = "\n".join(map(str, self._part.notes))
        self._tables = {shape: concatenate(list(table.read(0))) for shape, table in self._part.tables.items()}

    def _column(self, shape, name):
        values = self._tables[shape].get(name, np.full(len(self._tables[shape]["time"]), MISSING)).tolist()
        if (shape, name) in self._part.vocabularies:
            texts = [*self._part.vocabularies[shape, name], None]
            return [texts[code] for code in values]
        shown = format_stamp if name in MOMENTS else lambda value: value
        return [None if value == MISSING or math.isnan(value) else shown(value) for value in values]

    def jobs(self, names, shape="jobs"):
        columns = [self._column(shape, name) for name in names.split()]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))

    def steps(self, names):
        return self.jobs(names, "steps")

    def everything(self):
        return {shape: {name: self._column(shape, name) for name in table} for shape, table in self._tables.items()}


@pytest.fixture
def read(tmp_path):
    def read_log(*lines, **options):
        path = tmp_path / "log"
        path.write_bytes("".join(line + "\n" for line in lines).encode(errors="surrogateescape"))
        return Log(path, **options)

    return read_log


HEADER = "JobID|JobName|User|NodeList|NCPUS|State|Submit|Start|End|Elapsed|TotalCPU|MaxRSS|ConsumedEnergyRaw|ExitCode"
TIMES = "2024-03-13T09:00:00|2024-03-13T10:30:00|2024-03-13T12:00:00"
DUMP = [
    HEADER,
    f"101|mesh fine|ann|n[01-04,07]|1280|COMPLETED|{TIMES}|01:30:00|1-02:00:00||1234567|0:0",
    f"101.batch|batch||n01|256|COMPLETED|{TIMES}|01:30:00|00:05.908|12756K|234567|0:0",
    f"101.0|solver||n[01-04,07]|1280|COMPLETED|{TIMES}|01:30:00|1-01:59:54|1.50G|1200000|0:0",
    f"102_4|café|bob|g1|8|FAILED|{TIMES}|01:30:00|20:00:00||0|2:0",
]
ROWS = [line.split("|") for line in DUMP]


def check_dump(log):
    assert log.jobs("job name user state nodelist nodes cpus") == [
        ("101", "mesh fine", "ann", "COMPLETED", "n[01-04,07]", 5, 1280),
        ("102_4", "café", "bob", "FAILED", "g1", 1, 8),
    ]
    assert log.jobs("start wait elapsed cpu_time max_rss consumed_energy exit_code") == [
        ("2024-03-13T10:30:00Z", 5400, 5400, 93_600, 1.5 * 2**30, 1_234_567, 0),
        ("2024-03-13T10:30:00Z", 5400, 5400, 72_000, None, None, 2),
    ]
    assert log.steps("job step user cpu_time max_rss consumed_energy") == [
        ("101", "batch", "ann", 5.908, 12756 * 1024, 234_567),
        ("101", "0", "ann", 93_594, 1.5 * 2**30, 1_200_000),
    ]
    assert "left out" not in log.notes


def as_csv(separator=",", change=lambda cell: cell):
    cells = [[change(cell) for cell in row] for row in ROWS]
    return [separator.join(f'"{cell}"' if separator in cell or "\n" in cell else cell for cell in row) for row in cells]


def respelled(spellings):
    return lambda cell: spellings.get(cell, cell)


def stamps_as(*texts):
    return respelled(dict(zip(TIMES.split("|"), texts, strict=True)))


def fixed_width(rows, widths):
    """As sacct prints it: padded to a number of bytes, and cut off with a plus sign."""

    def cell(text, width):
        data = text.encode()
        return data.rjust(width) if len(data) <= width else data[: width - 1] + b"+"

    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    lines = (b"".join(cell(*pair) + b" " for pair in zip(row, widths, strict=True)) for row in rows)
    return [line.decode(errors="surrogateescape") for line in lines]


WIDTHS = [12, 10, 9, 15, 10, 10, 19, 19, 19, 10, 10, 10, 17, 8]
FORMS = {
    "parsable2": DUMP,
    "parsable": [line + "|" for line in DUMP],
    "a delimiter of several bytes": [line.replace("|", "☃") + "☃" for line in DUMP],
    "a delimiter of several characters": [line.replace("|", "|||") for line in DUMP],
    "commas, which sacct does not quote": [line.replace("|", ",") for line in DUMP],
    "fixed width": fixed_width(ROWS, WIDTHS),
    "fixed width, trimmed": [line.rstrip() for line in fixed_width(ROWS, WIDTHS)],
    "under its command": ["$ sacct -P -o JobID,JobName,User", *DUMP],
    "two dumps": [*DUMP[:4], "", HEADER, DUMP[4]],
    "from Windows": ["\ufeff" + "\r\n".join(DUMP) + "\r"],
    "lower case": [HEADER.lower(), *DUMP[1:]],
    "csv": as_csv(),
    "semicolons and decimal commas": as_csv(";", respelled({"101.0": "101,0", "00:05.908": "00:05,908"})),
    "step 0 as a whole number": as_csv(",", respelled({"101.0": "101"})),
    "thousands": as_csv(",", respelled({"1280": "1,280", "1234567": "1,234,567", "1200000": "1.20E+06"})),
    "points for thousands": as_csv(";", respelled({"1280": "1.280"})),
    "full-width digits": as_csv(",", respelled({"1280": "\uff11\uff12\uff18\uff10"})),
    "a line break in a cell": as_csv(",", respelled({"mesh fine": "mesh\nfine"})),
    "month first": as_csv(",", stamps_as("3/13/2024 9:00", "3/13/2024 10:30", "3/13/2024 12:00 PM")),
    "serial dates": as_csv(",", stamps_as("45364.375", "45364.4375", "45364.5")),
    "Unix seconds": as_csv("|", stamps_as("1710320400", "1710325800", "1710331200")),
    "offsets": as_csv("|", stamps_as(*(f"2024-03-13T{time}:00+0100" for time in ("10:00", "11:30", "13:00")))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_dump_gives_the_same_jobs(read, form):
    check_dump(read(*FORMS[form]))


@pytest.mark.parametrize("form", ["parsable", "fixed width", "step 0 as a whole number", "a line break in a cell"])
@pytest.mark.parametrize("size", [1, 150, 300])
def test_batches_change_nothing(read, form, size):
    whole = read(*FORMS[form]).everything()
    with dask.config.set({"hpcperf.batch-bytes": size}):
        assert read(*FORMS[form]).everything() == whole


def test_a_dump_saved_as_a_workbook(tmp_path):
    typed = {stamp: dt.datetime.fromisoformat(stamp) for stamp in TIMES.split("|")}
    typed |= {"01:30:00": dt.timedelta(minutes=90), "20:00:00": dt.time(20), "101": 101, "101.0": 101.0, "1280": 1280}
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append([typed.get(cell, cell or None) for cell in row])
    book.save(tmp_path / "jobs.xlsx")
    check_dump(Log(tmp_path / "jobs.xlsx"))


@pytest.mark.parametrize("lines", [DUMP[1:], FORMS["a delimiter of several bytes"][1:], FORMS["fixed width"][2:]])
def test_a_dump_with_no_header_asks_for_its_format_list(read, lines):
    with pytest.raises(HpcperfError, match=r"log, line 1: .*--header JobID"):
        read(*lines)
    check_dump(read(*lines, header=tuple(HEADER.lower().replace("jobname", "JobName%10").split("|"))))


def test_the_format_list_alone_shows_that_a_file_is_sacct(read):
    assert read("7|60|2", header=("jobid%20", "ElapsedRaw", "nnodes")).jobs("job elapsed nodes") == [("7", 60, 2)]


def test_a_wrong_format_list_is_refused(read):
    with pytest.raises(HpcperfError, match="--header names 3 columns, but rows have 14 cells"):
        read(*DUMP[1:], header=("JobID", "JobName", "User"))
    with pytest.raises(HpcperfError, match=r"line 1: 2 of 2 lines cannot be read.*NNodes is not a number"):
        read("7|00:01:00|2", "8|00:01:00|2", header=("JobID", "NNodes", "Elapsed"))


@pytest.mark.parametrize(
    "lines",
    [
        ["time,jobid,user,account,power", "2024-03-13T09:00:00,7,ann,x,100"],
        ["start,end,rank,region", "0,1,0,solve"],
        ["when,job,state,spent", *["2024-03-13,7,COMPLETED,00:01:00"] * 5],
        [" ".join(["1"] * 18)] * 3,
    ],
)
def test_other_tables_are_not_taken_for_logs(write, lines):
    assert recognise(Source("table", write("table", "\n".join(lines)))).name == "table"


def test_a_delimiter_in_a_name_is_resolved_or_reported(read):
    assert read("JobID|JobName|NNodes|State", "7|mesh|fine|2|COMPLETED").jobs("name nodes") == [("mesh|fine", 2)]
    log = read("JobID|JobName|NNodes|Comment", "7|a|b|2|c", "8|a|2|b|c", "9|a|1|2|c")
    assert log.jobs("name nodes Comment") == [("a|b", 2, "c"), ("a", 2, "b|c")]
    assert "which cell holds it cannot be told (first at line 4 of log)" in log.notes


@pytest.mark.parametrize("size", [1, 1 << 20])
def test_a_row_with_line_breaks_in_its_command_is_joined(read, size):
    lines = "1|sbatch --wrap a", "b", "c|2", "2|cut off", "3|sbatch x|4", "4|sbatch y|8", "5|cut off too"
    with dask.config.set({"hpcperf.batch-bytes": size}):
        log = read("JobID|SubmitLine|NNodes", *lines)
    assert log.jobs("job SubmitLine nodes") == [
        ("1", "sbatch --wrap a b c", 2),
        ("3", "sbatch x", 4),
        ("4", "sbatch y", 8),
    ]
    assert "(2 times; first at line 5 of log)" in log.notes


def test_names_are_taken_as_users_typed_them(read):
    log = read("JobID|JobName|NNodes", '1|"open|1', "2|caf\udce9|1", "3|JobID|1", '4|shut"|1', "5|None|1")
    assert log.jobs("name") == ['"open', "caf?", "JobID", 'shut"', "None"]


def test_words_for_times(read):
    log = read(
        "JobID|State|Start|End|NodeList|NNodes|Timelimit",
        "1|RUNNING|2024-03-13T09:00:00|Unknown|n1|1|UNLIMITED",
        "2|CANCELLED by 0|None|2024-03-13T09:00:00|None assigned|4|1-00:00:00",
    )
    assert log.jobs("state start end elapsed nodelist nodes timelimit") == [
        ("RUNNING", "2024-03-13T09:00:00Z", None, None, "n1", 1, None),
        ("CANCELLED", None, "2024-03-13T09:00:00Z", None, None, 0, 86_400),
    ]
    assert log.jobs("source.State NNodes") == [("RUNNING", 1), ("CANCELLED by 0", 4)]
    assert "read as UTC" in log.notes


def test_ids_and_node_lists(read):
    log = read("JobID|NodeList", "8_[0-9%2]|None assigned", "9+1|login,r2-n[08-10,15],g[9-10],g01", "5_0|r[1-2]n[1-2]")
    assert log.jobs("job nodes") == [("8_[0-9%2]", 0), ("9+1", 8), ("5_0", 4)]


def test_a_jobs_energy_is_never_the_sum_of_its_steps(read):
    log = read(
        "JobID|ConsumedEnergy",
        *("5|60.00K", "5.batch|60.00K", "5.extern|60.00K"),
        *("6|", "6.batch|1K", "6.extern|4.09M", "6.0|3.92M"),
        *("7|", "7.extern|0", "7.0|500"),
        *("8|0", "9|18446744073709551614"),
    )
    assert log.jobs("consumed_energy") == [60_000, 4_090_000, None, None, None]
    assert "ask FROM steps (first at line 9 of log)" in log.notes


def test_allocated_resources(read):
    log = read(
        "JobID|AllocTRES|ConsumedEnergy|TimelimitRaw",
        "1|cpu=8,energy=60123,gres/gpu:a100=2,gres/gpu=2,gres/gpumem=80G,node=1|60.12K|90",
        "2|cpu=2048,gres/gpu:a100=2,gres/gpu:t4=1,node=1K||Partition_Limit",
        "3|cpu=1,node=1||",
    )
    assert log.jobs("cpus nodes gpus consumed_energy timelimit") == [
        (8, 1, 2, 60_123, 5400),
        (2048, 1024, 3, None, None),
        (1, 1, 0, None, None),
    ]


def test_a_stated_elapsed_is_kept_and_the_rest_derived(read):
    suspended = read("JobID|Start|End|Elapsed", "1|2024-03-13T10:00:00|2024-03-13T14:00:00|01:00:00")
    assert suspended.jobs("elapsed end") == [(3600, "2024-03-13T14:00:00Z")]
    log = read("JobID|State|Start|Elapsed", "1|FAILED|2024-03-13T10:00:00|10:00", "2|RUNNING|2024-03-13T10:00:00|10:00")
    assert log.jobs("end") == ["2024-03-13T10:10:00Z", None]


def test_clocks_go_forward(read):
    lines = "JobID|Start|End", "1|2024-03-31T01:30:00|2024-03-31T03:30:00", "2|2024-03-31T02:30:00|Unknown"
    log = read(*lines, tz="Europe/Berlin")
    assert log.jobs("start elapsed") == [("2024-03-31T00:30:00Z", 3600)]
    assert "skip its Start; check --tz (first at line 3 of log)" in log.notes
    unzoned = read("JobID|Start|End|Elapsed", "1|2024-03-31T01:30:00|2024-03-31T03:30:00|01:00:00")
    assert "as when the clocks change; check --tz" in unzoned.notes


@pytest.mark.parametrize(
    ("start", "end", "elapsed", "in_utc", "in_doubt"),
    [
        ("02:40", "02:10", "", ("00:40", "01:10"), False),
        ("01:30", "02:30", "02:00:00", ("23:30", "01:30"), False),
        ("01:30", "02:30", "01:00:00", ("23:30", "00:30"), False),
        ("02:30", "03:30", "01:00:00", ("01:30", "02:30"), False),
        ("02:10", "02:20", "01:10:00", ("00:10", "01:20"), False),
        ("02:10", "02:20", "00:10:00", ("00:10", "00:20"), True),
    ],
)
def test_clocks_go_back(read, start, end, elapsed, in_utc, in_doubt):
    log = read("JobID|Start|End|Elapsed", f"1|2024-10-27T{start}:00|2024-10-27T{end}:00|{elapsed}", tz="Europe/Berlin")
    assert tuple(stamp[11:16] for stamp in log.jobs("start end")[0]) == in_utc
    assert ("nothing settles it" in log.notes) == in_doubt


def test_the_submit_time_settles_the_repeated_hour_for_a_job_and_its_steps(read):
    job = "1|2024-10-27T02:50:00|2024-10-27T02:10:00|2024-10-27T02:20:00|00:10:00"
    step = "1.0|2024-10-27T02:11:00|2024-10-27T02:11:00|2024-10-27T02:20:00|00:09:00"
    log = read("JobID|Submit|Start|End|Elapsed", job, step, tz="Europe/Berlin")
    assert log.jobs("start wait") == [("2024-10-27T01:10:00Z", 1200)]
    assert log.steps("start") == ["2024-10-27T01:11:00Z"]


def test_dates_that_do_not_show_their_order_ask_for_it(read):
    lines = "JobID,Start,NNodes", "1,01/02/2024 10:00,1"
    with pytest.raises(HpcperfError, match=r"line 2: .*--column 'Start=time\[dmy\]'"):
        read(*lines)
    assert read(*lines, column=("Start=time[dmy]",)).jobs("start") == ["2024-02-01T10:00:00Z"]


def test_cells_that_sacct_cut_off(read):
    rows = [
        ["JobID", "JobName", "User", "NodeList", "State", "Elapsed"],
        ["20963999_982", "größenwahn", "ann", "nid[004516,004520]", "OUT_OF_MEMORY", "10-13:27:06"],
        ["20963999_982.batch", "batch", "", "nid004516", "CANCELLED by 0", "00:00:01"],
        ["20963999_1001", "c++", "ann", "n1", "COMPLETED", "00:00:02"],
        ["20963999_1002", "c++", "ann", "n1", "COMPLETED", "00:00:03"],
        ["12345678", "x", "ann", "n1", "COMPLETED", "00:00:04"],
        ["12345678.extern", "extern", "", "n1", "COMPLETED", "00:00:04"],
    ]
    log = read(*fixed_width(rows, [12, 6, 9, 15, 10, 10]))
    assert log.jobs("job name nodelist state elapsed") == [
        ("20963999_982", "grö?+", None, "OUT_OF_MEMORY", None),
        ("20963999_10+#5", "c++", "n1", "COMPLETED", 2),
        ("20963999_10+#6", "c++", "n1", "COMPLETED", 3),
        ("12345678", "x", "n1", "COMPLETED", 4),
    ]
    assert log.steps("job step state") == [("20963999_982", "batch", "CANCELLED"), ("12345678", "extern", "COMPLETED")]
    assert all(remedy in log.notes for remedy in ("JobID%30", "NodeList%40", "Elapsed%40"))


def test_a_spreadsheet_does_not_merge_step_10_with_step_1(read):
    log = read("JobID,User", "7,ann", "7,", *(f"7.{step}," for step in (*range(1, 10), 1, 11)))
    assert log.steps("step") == [str(step) for step in range(12)]


def test_a_requeued_jobs_runs_stay_apart_in_a_dump_with_no_stamps(read):
    log = read("JobID|State|Elapsed", "7|REQUEUED|10:00", "7.batch|CANCELLED|10:00", "7|COMPLETED|20:00")
    assert log.jobs("attempt elapsed") == [(1, 600), (None, 1200)]
    assert log.steps("attempt") == [1]


def test_bad_lines_are_counted_and_a_file_of_them_is_refused(read):
    good = [f"{job}|1|00:01:00|2024-03-13T10:00:00" for job in range(6)]
    bad = ["sacct: error: timeout", "7|two|00:01:00|Unknown", "8|1|soon|Unknown", "9|1|00:01:00|2024-03-1", "x|1||"]
    log = read("JobID|NNodes|Elapsed|End", *good, *bad)
    assert len(log.jobs("job")) == 6
    assert all(f"first at line {line} of log" in log.notes for line in range(8, 13))
    with pytest.raises(HpcperfError, match="log, line 3: 5 of 6 lines cannot be read"):
        read("JobID|NNodes|Elapsed|End", good[0], *bad)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["JobID|NNodes|NCPUS", "1|1|8", "JobID|NCPUS|NNodes", "2|8|1"], "line 3: the columns change here"),
        (["User|NNodes|Elapsed", "ann|1|00:01:00"], "line 1: no column is the JobID"),
        ([HEADER], "holds no jobs"),
    ],
)
def test_dumps_that_cannot_be_counted_are_refused(read, lines, message):
    with pytest.raises(HpcperfError, match=message):
        read(*lines)


def test_further_columns_are_kept_skipped_or_named(read):
    lines = "JobID|QOS|CPUTime|MaxDiskRead|Comment|Laufzeit", "1|high|01:00:00|1.50M|secret|00:02:00"
    log = read(*lines, column=("Comment=skip", "Laufzeit=Elapsed"))
    assert log.jobs("QOS CPUTime MaxDiskRead Comment elapsed") == [("high", 3600, 1.5 * 2**20, None, 120)]


def test_columns_that_a_user_added(read):
    log = read("JobID;User;State;Elapsed;NNodes;Cost;Team", "1;ann;FAILED;10:00;1;12,5;red", "2;bob;FAILED;10:00;1;;7")
    assert log.jobs("Cost Team") == [(12.5, "red"), (None, "7")]


def sacct_json(version):
    """Before 23.02 numbers are bare; from 23.11 on, states are lists."""

    def number(value):
        return value if version < 23 else {"set": value is not None, "infinite": False, "number": value or 0}

    def state(name):
        return name if version < 24 else [name]

    def resources(**counts):
        return [{"type": k.split("_")[0], "name": k.partition("_")[2] or None, "count": n} for k, n in counts.items()]

    step = {
        "step": {"id": {21: -5, 22: {"job_id": 12, "step_id": "batch"}}.get(version, "12.batch"), "name": "batch"},
        "state": state("FAILED"),
        "time": {"start": number(1710325800), "end": number(1710331200), "elapsed": 5400},
        "nodes": {"count": 1, "range": "n1"},
        "statistics": {"energy": {"consumed": number(700)}},
        "tres": {"requested": {"max": resources(cpu=5, mem=4096)}},
    }
    finished = {
        "job_id": 12,
        "name": "a|b",
        "allocation_nodes": 2,
        "nodes": "n[1-2]",
        "array": {"job_id": 10, "task_id": number(0), "task": None},
        "state": {"current": state("FAILED")},
        "exit_code": {"return_code": number(3)},
        "time": {"submission": 1710320400, "start": 1710325800, "end": 1710331200, "elapsed": 5400}
        | {"limit": number(120), "total": {"seconds": 61, "microseconds": 500_000}},
        "tres": {"allocated": resources(cpu=16, energy=1500, gres_gpu=4)},
        "steps": [step],
    }
    pending = finished | {
        "nodes": "None assigned",
        "array": {"job_id": 10, "task_id": number(None), "task": "1-9%2"},
        "state": {"current": state("PENDING")},
        "exit_code": {"return_code": number(None)},
        "time": {"submission": 1710320400, "start": 2**32 - 2, "end": 0, "elapsed": 0, "limit": number(None)},
        "tres": {"allocated": resources(energy=-2)},
        "steps": [],
    }
    component = pending | {"array": {"job_id": 0}, "het": {"job_id": 20, "job_offset": number(1)}}
    return {"meta": {"jobs": []}, "jobs": [finished, pending, component], "errors": []}


@pytest.mark.parametrize("version", [21, 22, 23, 24])
def test_json_of_each_version(read, version):
    with dask.config.set({"hpcperf.batch-bytes": 100}):
        log = read(json.dumps(sacct_json(version), indent=2))
    assert log.jobs("job state start nodes timelimit consumed_energy") == [
        ("10_0", "FAILED", "2024-03-13T10:30:00Z", 2, 7200, 1500),
        ("10_[1-9%2]", "PENDING", None, 0, None, None),
        ("20+1", "PENDING", None, 0, None, None),
    ]
    assert log.jobs("name cpus gpus wait cpu_time exit_code max_rss")[0] == ("a|b", 16, 4, 5400, 61.5, 3, 4096)
    assert log.steps("job step elapsed consumed_energy") == [("10_0", "batch", 5400, 700)]
    assert "UTC" not in log.notes


def test_what_slurm_22_05_leaves_out_of_its_json(read):
    document = sacct_json(22)
    job = document["jobs"][0]
    job["exit_code"], job["time"]["total"] = {"status": "SUCCESS", "return_code": 0}, {"seconds": 0, "microseconds": 0}
    job["steps"][0]["time"]["total"] = {"seconds": 7, "microseconds": 250_000}
    assert read(json.dumps(document)).jobs("state exit_code cpu_time")[0] == ("FAILED", None, 7.25)


def test_json_documents_in_a_row_and_one_cut_off(read):
    text = json.dumps(sacct_json(24))
    assert len(read(text, text).jobs("job")) == 6
    with pytest.raises(HpcperfError, match=r"line \d: the JSON is cut off"):
        read(text[:-100])


@pytest.mark.parametrize("batch_bytes", [50, 1 << 20])
def test_a_bad_job_in_json_is_named_by_its_line(read, batch_bytes):
    document = sacct_json(24)
    document["jobs"].append("no job")
    text = json.dumps(document, indent=2)
    line = text[: text.index('"no job"')].count("\n") + 1
    with dask.config.set({"hpcperf.batch-bytes": batch_bytes}):
        assert f"line {line}" in read(text).notes


def grid_engine(job, start, end, host="n1", failed=0, status=0, pe="NONE", slots=1, task=0, part="NONE", later=None):
    """With the fields that come `later`, stamps are in milliseconds."""
    scale = 1000 if later else 1
    stamps = ":".join(str(round((1_700_000_000 + second) * scale)) for second in (0, start, end))
    head = f"all.q:{host}:staff:ann:run.sh:{job}:sge:0:{stamps}:{failed}:{status}:{end - start}:1:1:2048{':0' * 14}"
    return f"{head}:NONE:dept:{pe}:{slots}:{task}:10.5:0:0:-l h_rt=1:00:00:0.0:{part}:4096:0:0{later or ''}"


def test_grid_engine_in_seconds_and_milliseconds(read):
    later = ":NONE:ann@login:8192:0:login:/home/ann:qsub run.sh:60.25"
    log = read("# Version: 8.1.9", grid_engine(1, 10, 70, task=3), grid_engine(2, 10.5, 70.75, status=137, later=later))
    assert log.jobs("job state start elapsed wait max_rss category") == [
        ("1_3", "COMPLETED", "2023-11-14T22:13:30Z", 60, 10, 2048 * 1024, "-l h_rt=1:00:00"),
        ("2", "CANCELLED", "2023-11-14T22:13:30.500Z", 60.25, 10.5, 8192, "-l h_rt=1:00:00"),
    ]


@pytest.mark.parametrize("size", [1, 1 << 20])
def test_grid_engine_counts_a_parallel_job_once_and_keeps_a_rerun_apart(read, size):
    with dask.config.set({"hpcperf.batch-bytes": size}):
        log = read(
            grid_engine(1, 11, 69, "n2", pe="mpi", slots=8, part="1.n2"),
            grid_engine(2, 10, 20, failed=25),
            grid_engine(1, 10, 70, pe="mpi", slots=8),
            grid_engine(2, 30, 90, status=1),
            grid_engine(3, 10, 70, pe="mpi", slots=8),
            grid_engine(4, 10, 70, pe="smp", slots=8)[:-30],
        )
    assert log.jobs("job state nodelist nodes cpus elapsed cpu_time attempt") == [
        ("2", "REQUEUED", "n1", 1, 1, 10, 10.5, 1_700_000_010),
        ("1", "COMPLETED", "n1,n2", 2, 8, 60, 21, 1_700_000_010),
        ("2", "FAILED", "n1", 1, 1, 60, 10.5, 1_700_000_030),
        ("3", "COMPLETED", "n1", None, 8, 60, 10.5, 1_700_000_010),
    ]
    assert log.steps("job step nodelist") == [("1", "1.n2", "n2")]
    assert "no node count (first at line 5 of log)" in log.notes
    assert "accounting record (first at line 6 of log)" in log.notes


def pbs(kind, job, start=None, end=None, more=""):
    times = "".join(f" {key}={1_700_000_000 + at}" for key, at in (("start", start), ("end", end)) if at is not None)
    return f"11/14/2023 22:13:20;{kind};{job};user=ann ctime=1700000000{times} {more}"


@pytest.mark.parametrize("size", [1, 1 << 20])
def test_pbs_gives_a_row_for_each_run(read, size):
    with dask.config.set({"hpcperf.batch-bytes": size}):
        log = read(
            "11/14/2023 22:13:20;Q;1.srv;queue=batch",
            *(pbs("S", "1.srv", 10), pbs("R", "1.srv", 10, 20), pbs("S", "1.srv", 30)),
            pbs("S", "2.srv", 40),
            pbs("E", "1.srv", 30, 90, "Exit_status=0"),
            "11/14/2023 22:13:20;D;3[1].srv;requestor=ann@login",
            *(pbs("E", "3[1].srv", 10, 15, "Exit_status=143"), pbs("E", "3[].srv", 10, 15, "Exit_status=0")),
            pbs("E", "4.srv", 0, 61, "Exit_status=271 Resource_List.walltime=00:01:00"),
            "11/14/2023 22:13:20;L;license;floating license hour:0 day:0",
            pbs("E", "5.srv", 10),
        )
    assert log.jobs("job state elapsed attempt") == [
        ("1.srv", "REQUEUED", 10, 1_700_000_010),
        ("1.srv", "COMPLETED", 60, None),
        ("3[1].srv", "CANCELLED", 5, None),
        ("4.srv", "TIMEOUT", 61, None),
        ("2.srv", "RUNNING", None, None),
    ]
    assert "it has no end, as when it is cut off (first at line 12 of log)" in log.notes


def test_a_directory_of_daily_pbs_logs(ingest, write):
    write("20231114", pbs("S", 1, 0))
    write("20231115", "11/15/2023 10:00:00;Q;2;queue=batch")
    folder = write("20231116", pbs("E", 1, 0, 180_000, "Exit_status=0")).parent
    jobs = ingest(folder).ask("SELECT count(*) AS jobs, sum(elapsed) AS seconds FROM jobs").to_pandas()
    assert jobs[["jobs", "seconds"]].values.tolist() == [[1, 180_000]]


def test_pbs_hosts_and_values(read):
    more = 'exec_host=a/0+b/0-3,8+a/1+c/0*13 account="x user=y" resources_used.mem=2mb exec_gpus=a-gpu/0+a-gpu/1'
    assert read(pbs("E", 1, 0, 1, more)).jobs("nodelist cpus_by_node nodes cpus gpus user account max_rss") == [
        ("a,b,c", "2,5,13", 3, 20, 2, "ann", "x user=y", 2 * 2**20)
    ]


def swf(job, submit, wait, run, status):
    return f"{job} {submit} {wait} {run} 4 2.5 -1 4 600 -1 {status} 7 1 -1 2 -1 -1 -1"


def test_swf(read):
    log = read("; UnixStartTime: 1700000000", swf(1, 0, 10, 60.5, 1), swf(2, 5, -1, -1, 5), "3 5 0")
    assert log.jobs("job user state submit end cpus cpu_time timelimit queue") == [
        ("1", "7", "COMPLETED", "2023-11-14T22:13:20Z", "2023-11-14T22:14:30.500Z", 4, 10, 600, "2"),
        ("2", "7", "CANCELLED", "2023-11-14T22:13:25Z", None, 4, 10, 600, "2"),
    ]
    assert "18 fields (first at line 4 of log)" in log.notes
    undated = read(swf(1, 30, 10, 60, 0))
    assert undated.jobs("submit submit_offset wait elapsed state") == [(None, 30, 10, 60, "FAILED")]
    assert "no UnixStartTime" in undated.notes


def test_swf_counts_the_parts_of_a_job_once(read):
    parts = swf(1, 0, 0, 40, 2), swf(1, -1, 5, 20, 3)
    summed = read("; Version: 2.2", "; Preemption: Double", swf(1, 0, 0, 60, 1), *parts)
    assert (summed.jobs("elapsed"), summed.steps("elapsed")) == ([60], [40, 20])
    assert read("; Version: 2.2", "; Preemption: Yes", *parts).jobs("elapsed attempt") == [(40, 3), (20, 4)]


def test_telling_the_formats_apart_loads_nothing_heavy():
    code = "import sys, hpcperf.readers.schedulers; print({'pandas', 'pyarrow'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
