"""Input past each limit of docs/limits.md is refused, under a cap on memory and on processor time."""

import bz2
import gzip
import io
import itertools
import json
import lzma
import random
import re
import zipfile

import dask
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from forks import Fork, cap
from oracles import Event
from samples import T0, answers, series, trace
from trace_writers import CaliFile, otf2_archive

import hpcperf
from hpcperf import HpcperfError
from hpcperf.importer import hashes
from hpcperf.readers.formats import RECOGNISED
from hpcperf.readers.source import HEAD_BYTES

MIB = 1 << 20
MEMORY, PROCESSOR_SECONDS = 1024 * MIB, 20
SACCT = "JobID|Start|End|State|NodeList\n"
#: How a file of each format starts.
OPENINGS = {
    "series": "time,power\n1772000000,",
    "sacct": SACCT + "1|",
    "pbs": "03/02/2026 10:00:00;E;1.host;user=",
    "gridengine": "all.q:node:",
    "swf": "; Version: 2.2\n1 0 ",
    "influx": "power,host=n1 value=1 1772000000000000000\npower,host=",
    "turbostat": "Time_Of_Day_Seconds\tCPU\tPkgWatt\n",
    "prometheus": '{"status":"success","data":{"resultType":"matrix","result":[{"metric":{"a":"',
    "caliper": "__rec=node,id=12,attr=8,data=",
    "caliper-json-split": '{"data":[["',
    "trace-event": '{"traceEvents":[{"ph":"X","name":"',
}


def capped_import(path, options, question):
    hashes._file_digest = lambda path, start: b""  # or a file of 16 GB would be hashed before it is read
    cap(MEMORY, PROCESSOR_SECONDS)
    # An answer of the default 10,000,000 rows needs more memory than this by itself.
    with dask.config.set({"scheduler": "sync", "hpcperf.result-rows": 1_000_000}):
        store = hpcperf.ingest(path.with_name("store"), path, **options)
        return answers(store, question) if question else None


def refusal(path, question=None, **options):
    outcome = Fork(capped_import, path, options, question).outcome()
    assert isinstance(outcome, HpcperfError), repr(outcome)
    assert "limit" in str(outcome).replace(str(path.parent), "")
    assert len(str(outcome)) < 600
    assert question or not path.with_name("store").exists()
    return str(outcome)


@pytest.mark.parametrize("form", OPENINGS)
def test_a_line_or_value_without_end(tmp_path, form):
    path = tmp_path / "endless"
    with path.open("wb") as file:
        file.write(
            OPENINGS[form].encode() + b"1" * (300 * MIB if form == "prometheus" else MIB)
        )  # its parser stops at a NUL
        file.truncate(16 << 30)  # a hole, which takes no room and reads as NULs
    assert "longer than" in refusal(path, format=form)


def recognise_repetitions():
    cap(MEMORY, PROCESSOR_SECONDS)
    openings = ["", "{", "[", '{"a":{', "__rec=", "a | ", "a,b=", "#", "JobID|", "; Version: 2\n1 "]
    pieces = [
        "\n",
        " ",
        "\t",
        "1",
        "111 ",
        "a",
        "a ",
        "a,",
        "a=",
        "a|",
        ":",
        "|",
        '"',
        "\\",
        "{",
        '"metric":{',
        "PkgWatt\t",
    ]
    for opening, piece in itertools.product(openings, pieces):
        head = (opening + piece * HEAD_BYTES)[: HEAD_BYTES - 1].encode() + b"!"
        for entry in RECOGNISED:
            entry.recognises(head)
    return "done"


def test_no_repetition_stalls_the_telling_of_formats():
    assert Fork(recognise_repetitions).outcome() == "done"


def nested_otf2(folder, depth):
    with otf2_archive(folder / "a") as archive:
        archive.write(
            archive.mains[0],
            [Event(begins, "f", n + depth * (not begins)) for begins in (True, False) for n in range(depth)],
        )
    return folder / "a"


def nested_json(folder, depth):
    (folder / "t.json").write_text(trace(0, *[("f", n, 2 * (depth - n)) for n in range(depth)]))
    return folder / "t.json"


def nested_table(folder, depth):
    rows = "".join(f"{T0 + n},{T0 + 2 * depth - n},0,f\n" for n in range(depth))
    (folder / "t.csv").write_text("start,end,rank,region\n" + rows)
    return folder / "t.csv"


def nested_profile(folder, depth):
    """A record for each of the deepest calls."""
    file = CaliFile()
    file.define("time.duration", "double", file.SUMMED)
    file.record([("region", "f")] * depth, {"time.duration": 1})
    deepest, rest = re.fullmatch(r"__rec=ctx,ref=(\d+)(.*)", file.lines[-1]).groups()
    file.lines += [f"__rec=ctx,ref={int(deepest) - n}{rest}" for n in range(1, depth - 10_000)]
    return file.save(folder / "p.cali")


def nested_json_split(folder, depth):
    nodes = [{"label": "f"}] + [{"label": "f", "parent": n} for n in range(depth - 1)]
    described = {"columns": ["time.duration", "path"], "column_metadata": [{"is_value": True}, {"is_value": False}]}
    rows = [[1, n] for n in range(min(depth - 1, 10_000), depth)]
    (folder / "p.json").write_text(json.dumps({"data": rows, **described, "nodes": nodes}))
    return folder / "p.json"


def nested_samples(folder, depth):
    with otf2_archive(folder / "a") as archive:
        context, region = None, archive.region("f")
        timer = archive.defined.interrupt_generator("timer", period=1)
        for n in range(depth):
            context = archive.defined.calling_context(region, None, context)
            if n >= min(depth - 1, 10_000):
                archive.on(archive.mains[0]).calling_context_sample(n, context, 1, timer)
    return folder / "a"


NESTINGS = [nested_otf2, nested_json, nested_table, nested_profile, nested_json_split, nested_samples]


@pytest.mark.parametrize("write", NESTINGS)
def test_regions_that_nest_too_deep(tmp_path, write):
    options = {"format": "intervals"} if write is nested_table else {}
    assert "10,000 deep" in refusal(write(tmp_path, 30_000), **options)


@pytest.mark.parametrize(
    ("write", "seconds"), [(nested_json, 20_000), (nested_profile, 1e-6), (nested_json_split, 1e-6)]
)
def test_regions_that_nest_as_deep_as_may_be(tmp_path, write, seconds):
    question = "SELECT sum(duration) GROUP BY region"
    assert Fork(capped_import, write(tmp_path, 10_000), {}, question).outcome() == [("f", seconds)]


@pytest.mark.parametrize("form", ["prometheus", "caliper-json-split", "sacct", "clustercockpit", "powerapi"])
def test_json_that_nests_too_deep(write, form):
    opening = {"sacct": '{"jobs":[{"a":', "clustercockpit": '{"flops":', "powerapi": '{"timestamp":'}
    opening["caliper-json-split"] = '{"nodes":'
    text = opening.get(form) or OPENINGS[form].removesuffix('"')
    assert "nest" in refusal(write("deep.json", text + "[" * MIB + "]" * MIB + "]}]}"), format=form)


def test_a_site_file_that_nests_too_deep(write):
    site = write("site.toml", "a = " + "[" * 100_000 + "]" * 100_000)
    assert "nest" in refusal(write("m.csv", series("power (W)", (0, 1))), site=site)


@pytest.mark.parametrize(
    "hosts",
    ["n[0-999999999999]", "r[1-9999]n[1-9999]c[1-9999]", "n" * 50_000 + "[1-999999]"],
    ids=lambda hosts: hosts[:30],
)
def test_a_host_list_that_expands_too_far(write, hosts):
    log = write("sacct.txt", SACCT + f"1|2026-03-02T10:00:00|2026-03-02T11:00:00|COMPLETED|{hosts}\n")
    assert "hosts" in refusal(
        write("m.csv", series("power (W)", (0, 1))), site=write("site.toml", f'[[nodes]]\nhosts = "{hosts}"')
    )
    assert "line 2" in refusal(log)


@pytest.mark.parametrize(
    ("hosts", "count"), [("r{}n[1-600000]", 200), ("r[1-900]n[{}-3000]", 900), ("n[1-9000]", 30_000)]
)
def test_host_lists_that_expand_too_far_together(write, hosts, count):
    jobs = range(2000, 2000 + count)
    rows = (f"{job}|2026-03-02T10:00:00|2026-03-02T11:00:00|COMPLETED|{hosts.format(job)}\n" for job in jobs)
    assert "nodes" in refusal(write("sacct.txt", SACCT + "".join(rows)))


@pytest.mark.parametrize(
    ("form", "compress"),
    [("series", gzip.compress), ("sacct", bz2.compress), ("caliper", lzma.compress), ("trace-event", gzip.compress)],
)
def test_a_file_that_expands_too_far(tmp_path, compress, form):
    opening = {
        "series": series("power (W)", (0, 1)), "sacct": SACCT, "caliper": "__rec=node,id=12,attr=8,data=a\n",
        "trace-event": '{"traceEvents":[',
    }[form]  # fmt: skip
    (tmp_path / "packed").write_bytes(compress(opening.encode()) + compress(b"\n" * (8 * MIB)) * 1000)
    assert "expands" in refusal(tmp_path / "packed", format=form)


def test_ordinary_data_earns_no_credit_for_what_follows(tmp_path):
    ordinary = b'{"note":"' + random.Random(0).randbytes(8 * MIB).hex().encode() + b'","traceEvents":['
    (tmp_path / "packed").write_bytes(gzip.compress(ordinary, 1) + gzip.compress(b" " * (8 * MIB)) * 200)
    assert "expands" in refusal(tmp_path / "packed", format="trace-event")


def test_a_stretch_that_expands_far_but_within_the_limit_is_read(tmp_path, ingest):
    text = trace(0, ("a", 0, 1), ("b", 1, 2)).replace("}, {", "}," + " " * (40 * MIB) + "{")
    (tmp_path / "packed").write_bytes(gzip.compress(text.encode()))
    assert answers(ingest(tmp_path / "packed"), "SELECT sum(duration) GROUP BY region") == [("a", 1), ("b", 2)]


def workbook(path, part, old, pieces):
    """A workbook of one reading, with `pieces` put before `old` in one part of the archive."""
    book, plain = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["time", "power (W)"])
    book.active.append([T0, 1])
    book.save(plain)
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            before, found, after = source.read(name).partition(old)
            with target.open(name, "w") as file:
                for piece in (before, *(pieces if part in name else ()), found, after):
                    file.write(piece)
    return path


def test_a_workbook_that_expands_too_far(tmp_path):
    assert "expands" in refusal(workbook(tmp_path / "b.xlsx", "sheet1", b"</sheetData>", [b" " * MIB] * 200))


def test_a_workbook_with_a_row_far_below_the_others(tmp_path):
    row = b'<row r="2000000000"><c r="A2000000000"><v>1</v></c></row>'
    assert "rows" in refusal(workbook(tmp_path / "b.xlsx", "sheet1", b"</sheetData>", [row]))


def test_a_parquet_file_that_expands_too_far(tmp_path):
    table = pa.table({"time": [T0], "node": ["n" * (128 * MIB)], "power": [1.0]})
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet", compression="zstd", write_statistics=False)
    assert "expands" in refusal(tmp_path / "t.parquet")


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_a_compressed_file_that_is_read_from_its_end(tmp_path, ingest, suffix):
    frame, plain = pd.DataFrame({"time": [T0, T0 + 2], "power (W)": [50, 50]}), io.BytesIO()
    (frame.to_parquet if suffix == "parquet" else frame.to_excel)(plain, index=False)
    (tmp_path / "packed").write_bytes(gzip.compress(plain.getvalue()))
    assert answers(ingest(tmp_path / "packed"), "SELECT sum(energy)") == [(100,)]


@pytest.mark.parametrize(
    "question",
    [
        "SELECT sum(duration) GROUP BY time(1ns)",
        "SELECT sum(duration) GROUP BY time(10ms), rank",
        "SELECT sum(energy) GROUP BY time(1us)",
        "SELECT sum(energy) GROUP BY time(1us), region",
        "SELECT mean(power) GROUP BY time(50ms), node",
        "SELECT " + "-(" * 10_000 + "sum(duration)" + ")" * 10_000,
        "SELECT sum(duration)" + " + 1" * 20_000,
        "SELECT sum(duration) WHERE " + "NOT " * 10_000 + "rank = 0",
        "how much " * 100_000,
    ],
    ids=lambda question: question[:50],
)
def test_a_question_or_an_answer_that_is_too_large(tmp_path, question):
    (folder := tmp_path / "data").mkdir()
    for rank in range(8):
        (folder / f"{rank}.json").write_text(trace(rank, ("a", 0, 9000), host=f"n{rank}"))
    readings = [(time, f"n{rank}", 100) for time in range(0, 9001, 1000) for rank in range(8)]
    (folder / "m.csv").write_text(series("node,power (W)", *readings))
    refusal(folder, question)
