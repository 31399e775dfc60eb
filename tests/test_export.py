"""Exports, read back by the tools that they are for, or imported again."""

import csv
import gzip
import json
import random
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import hpcperf
from hpcperf import HpcperfError
from hpcperf.cli import main

START = 1_770_000_000
TRACE_FILES = ["run.json", "run.json.gz", "archive/traces.otf2"]
BY_CONTEXT = (
    "SELECT sum(duration), inclusive(duration), sum(calls) GROUP BY node, rank, path, phase, activity, iteration"
)


def same_answers(first, second, question):
    frames = [store.ask(question, attribution="share").to_pandas() for store in (first, second)]
    assert len(frames[0])
    pd.testing.assert_frame_equal(*frames, rtol=1e-9, atol=1e-12, check_dtype=False)


def random_events(rng, rank):
    """Nested calls with recursion, shared edges and no length, in the iterations of a loop."""
    events, now = [], rng.randint(0, 50)

    def call(name, depth, **more):
        nonlocal now
        events.append({"ph": "B", "name": name, "ts": START * 10**6 + 1000 * now, "pid": rank + 50, "tid": 1} | more)
        for iteration in range(3 if name == "main" else rng.randint(0, 3) if depth < 4 else 0):
            now += rng.choice([0, 0, 7, 300])
            if name == "main":
                call(rng.choice(["solve", "halo"]), 2, cat="phase", args={"iteration": iteration})
            else:
                call(rng.choice(["f", "a/b;c", 'say "é"', "MPI_Send"]), depth + 1)
        now += rng.choice([0, 3, 500])
        events.append({"ph": "E", "name": name, "ts": START * 10**6 + 1000 * now, "pid": rank + 50, "tid": 1})

    call("main", 1)
    return {"traceEvents": events, "distributedInfo": {"rank": rank}, "host_name": f"n{rank // 2}"}


def metered_run(folder, seed, kind="instant"):
    rng, folder = random.Random(seed), folder / f"input-{seed}"
    folder.mkdir()
    for rank in (0, 1, 3):
        (folder / f"{rank}.json").write_text(json.dumps(random_events(rng, rank)))
    lines, total = ["time,node,meter,cpu_temp (°C)"], 0
    for step in range(-20, 400):
        total += rng.randint(10, 50)
        for node in ("n0", "n1", "elsewhere") if not 12 < step < 26 else ():
            reading = total if kind == "counter" else rng.randint(90, 300)
            lines.append(f"{START + step / 10 + 0.013},{node},{reading},{rng.randint(40, 70)}")
    (folder / "meters.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    meaning = f"meter=energy[J]:{kind}" if kind in ("counter", "delta") else f"meter=power[W]:{kind}"
    return hpcperf.ingest(folder / "store", *sorted(folder.glob("*.*")), run="app", column=meaning)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return metered_run(tmp_path_factory.mktemp("run"), 0)


@pytest.mark.parametrize(("seed", "kind"), [(0, "instant"), (1, "mean"), (2, "counter"), (3, "delta")])
@pytest.mark.parametrize("name", TRACE_FILES[1:])
def test_a_trace_imports_again_with_the_same_answers(tmp_path, ingest, seed, kind, name):
    original = metered_run(tmp_path, seed, kind)
    hpcperf.export(original, tmp_path / name)
    again = ingest(tmp_path / name, run="app")
    same_answers(original, again, BY_CONTEXT)
    same_answers(original, again, "SELECT min(time), max(time), max(duration)")
    same_answers(original, again, "SELECT sum(energy) WHERE run = 'app' GROUP BY rank, phase")
    same_answers(original, again, "SELECT mean(temperature), mean(power) WHERE run = 'app' GROUP BY node")


@pytest.mark.parametrize(
    ("case", "questions"),
    [
        ("otf2/ping-pong-papi", ["SELECT sum(PAPI_TOT_CYC) WHERE region IS NOT NULL GROUP BY rank, path"]),
        ("otf2/mi300-power", []),
        ("caliper/minimd-event-trace/md_1r_100s.cali", []),
        ("chrome-trace/kineto-base-time", []),
        ("nsight/saxpy-sqlite", []),
        ("geopm/signal-trace-2nodes", ["SELECT sum(energy), mean(temperature), mean(frequency) GROUP BY node, region"]),
    ],
)
@pytest.mark.parametrize("name", TRACE_FILES[::2])
def test_real_traces_import_again(shared_data, tmp_path, ingest, case, questions, name):
    original = ingest(shared_data / case, run="app")
    hpcperf.export(original, tmp_path / name)
    again = ingest(tmp_path / name, run="app")
    calls = "" if "geopm" in case else ", sum(calls)"
    keys = "node, rank, location_kind, device, path" + (", phase, activity, thread" if name.endswith("json") else "")
    for question in [f"SELECT sum(duration){calls} GROUP BY {keys}", *questions]:
        same_answers(original, again, question)


@pytest.mark.parametrize(
    ("case", "question"),
    [
        (
            "otf2/partdiff-mpi-openmp-gpl",
            "count(*), sum(bytes) FROM messages GROUP BY kind, peer, tag, operation",
        ),
        ("otf2/ping-pong-papi", "sum(messages), sum(bytes) GROUP BY sender, receiver"),
        ("chrome-trace/kineto-2ranks", "count(*), sum(bytes), max(time) FROM samples GROUP BY thread, category"),
        ("nsight/saxpy-sqlite", "sum(bytes) GROUP BY device"),
        ("darshan/dxt", "sum(bytes_read), sum(duration) FROM profiles GROUP BY module, file"),
    ],
)
def test_a_traces_messages_samples_and_totals_import_again(shared_data, tmp_path, ingest, case, question):
    if "darshan" in case:
        pytest.importorskip("darshan")
    original = ingest(shared_data / case, run="app")
    hpcperf.export(original, tmp_path / "run.json")
    same_answers(original, ingest(tmp_path / "run.json", run="app"), f"SELECT {question}, rank, path")


def test_waits_are_the_same_after_a_round_trip(shared_data, tmp_path, ingest):
    original = ingest(shared_data / "otf2/eztrace-late-sender", run="app")
    hpcperf.export(original, tmp_path / "run.json")
    before, after = (hpcperf.diagnose(store).rows() for store in (original, ingest(tmp_path / "run.json", run="app")))
    assert before[0]["property"] == "late_sender"
    assert (before[0]["finding"], before[0]["seconds"]) == (after[0]["finding"], after[0]["seconds"])


def test_no_file_is_lost_silently(tmp_path, store):
    source = store.path.parent / "0.json"
    before = source.read_bytes()
    with pytest.raises(HpcperfError, match="imported from"):
        hpcperf.export(store, source)
    assert source.read_bytes() == before
    said = [" ".join(hpcperf.export(store, tmp_path / "run.folded").notes) for _ in range(2)]
    assert ["was replaced" in notes for notes in said] == [False, True]


def test_overlapping_regions_and_attributes_survive(tmp_path, ingest, write):
    text = "start (s),end (s),rank,region,phase,solver\n0,6,0,a,p,cg\n4,10,0,b,p,cg\n11,12,0,a,q,x=1&y\n"
    original = ingest(write("spans.csv", text))
    hpcperf.export(original, tmp_path / "run.json")
    question = "SELECT sum(duration), sum(calls), max(duration) GROUP BY path, phase, solver"
    same_answers(original, ingest(tmp_path / "run.json"), question)
    notes = " ".join(hpcperf.export(original, tmp_path / "run.otf2").notes)
    assert "were split" in notes and "phase, solver" in notes


def test_perfetto_gets_counter_tracks_of_power(tmp_path):
    hpcperf.export(metered_run(tmp_path, 1, "counter"), tmp_path / "run.json")
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    tracks = {(event["pid"], event["name"]) for event in events if event["ph"] == "C"}
    assert sorted(name for _, name in tracks) == sorted(["cpu_temp [degC]", "energy [J]", "power of energy [W]"] * 2)
    watts = [value for event in events if event["name"].startswith("power") for value in event["args"].values()]
    assert all(99.9 < value < 500.1 for value in watts if value is not None)


def test_messages_reach_the_archive_and_otf2_print_accepts_it(shared_data, tmp_path, ingest, store):
    for number, original in enumerate([ingest(shared_data / "otf2/partdiff-mpi-openmp-gpl"), store]):
        anchor = hpcperf.export(original, tmp_path / str(number), format="otf2").rows()[0]["file"]
        if not number:
            question = "SELECT count(*), sum(bytes) FROM messages GROUP BY rank, kind, operation, peer, tag, region"
            same_answers(original, ingest(anchor), question)
        if not shutil.which("otf2-print"):
            pytest.skip("otf2-print is not installed")
        done = subprocess.run(["otf2-print", "-Werror", "-A", anchor], capture_output=True, text=True, timeout=300)
        assert (done.returncode, done.stderr) == (0, "")
        assert "INVALID" not in done.stdout
    assert '"power"' in done.stdout and "METRIC " in done.stdout
    with pytest.raises(HpcperfError, match="does not replace"):
        hpcperf.export(store, anchor)


@pytest.mark.parametrize(("weight", "measure"), [("time", "duration"), ("energy", "energy")])
def test_folded_stacks(store, tmp_path, weight, measure):
    hpcperf.export(store, tmp_path / "stacks.folded", weight=weight, where="rank < 2", attribution="share")
    lines = [line.rpartition(" ") for line in (tmp_path / "stacks.folded").read_text().splitlines()]
    question = f"SELECT sum({measure}) AS weight WHERE run = 'app' AND rank < 2 GROUP BY path"
    expected = {
        row["path"]: round(row["weight"] * 1e6)
        for row in store.ask(question, attribution="share").rows()
        if row["weight"]
    }
    assert any("a/b:c" in stack.split(";") for stack, _, _ in lines)
    assert {stack.replace(";", "/").replace(":", ";"): int(count) for stack, _, count in lines} == expected


def test_a_graph_frame_agrees_with_hatchet(store):
    pytest.importorskip("hatchet")
    graph = hpcperf.export(store, format="hatchet", metric="energy")
    table = graph.dataframe
    by_name = table.groupby("name")["time"].sum().drop("(none)").to_dict()
    assert by_name == pytest.approx(
        {r["region"]: r["t"] for r in store.ask("SELECT sum(duration) AS t GROUP BY region").rows()}
    )
    ours = table["time (inc)"].copy()
    graph.update_inclusive_columns()
    np.testing.assert_allclose(graph.dataframe["time (inc)"], ours)
    assert "solve" in graph.tree(metric_column="energy (inc)") or "halo" in graph.tree()


def read_table(path):
    if path.suffix == ".nc":
        pytest.importorskip("h5netcdf")
        with xr.open_dataset(path, engine="h5netcdf", decode_timedelta=False) as dataset:
            return dataset.to_dataframe().reset_index()
    return pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)


@pytest.mark.parametrize("name", ["rows.parquet", "rows.csv", "rows.csv.gz", "rows.nc"])
def test_tables(store, tmp_path, name):
    if name.endswith(".nc"):
        pytest.importorskip("h5netcdf")
    path, where = tmp_path / name, "rank = 1 AND time >= 0.5s AND time < 2s"
    hpcperf.export(store, path, "states", where=where)
    expected = (
        store.ask(f"SELECT sum(duration) AS t, sum(calls) AS n WHERE {where} GROUP BY path")
        .to_pandas()
        .set_index("path")
    )
    states = read_table(path)
    assert states.groupby("path")["duration"].sum().to_dict() == pytest.approx(expected["t"].to_dict())
    assert states["call"].count() == expected["n"].sum()
    assert pd.to_datetime(states["start"], utc=True).min() >= pd.Timestamp(START + 0.5, unit="s", tz="UTC")

    question = "SELECT sum(energy) / 2 AS joules GROUP BY rank, phase"
    hpcperf.export(store, path, question)
    found = read_table(path).dropna(subset="joules")
    wanted = {(str(row["rank"]), row["phase"]): row["joules"] for row in store.ask(question).rows()}
    assert dict(zip(zip(found["rank"].astype(str), found["phase"]), found["joules"])) == pytest.approx(wanted)  # noqa: B905

    hpcperf.export(store, path, "series", where="metric = 'power' AND node = 'n1'")
    source = pd.read_csv(store.path.parent / "meters.csv").query("node == 'n1'")
    assert read_table(path)["value"].tolist() == source["meter"].tolist()


@pytest.mark.parametrize(
    ("case", "shape", "column", "total"),
    [
        ("memory-samples/memaxes-lulesh", "samples", "latency", "sum(latency)"),
        ("perf-script/forks", None, "duration", "sum(duration)"),
        ("tau/cpi-4ranks", None, "duration", "sum(duration)"),
        ("otf2/ping-pong-papi", "messages", "bytes", "2 * sum(bytes)"),
        ("otf2/ping-pong-papi", "states", "PAPI_TOT_CYC", "sum(PAPI_TOT_CYC) WHERE region IS NOT NULL"),
    ],
)
def test_raw_rows_of_real_files(shared_data, ingest, tmp_path, case, shape, column, total):
    store = ingest(shared_data / case)
    hpcperf.export(store, tmp_path / "rows.parquet", shape)
    assert pd.read_parquet(tmp_path / "rows.parquet")[column].sum() == pytest.approx(
        store.ask(f"SELECT {total}").to_pandas().iat[0, 0]
    )


def test_times_and_missing_values_in_a_netcdf_grid(ingest, write, tmp_path):
    jobs = "JobID|State|Start|End|NCPUS\n1|COMPLETED|2026-03-02T10:00:00|2026-03-02T11:00:00|4\n"
    store = ingest(write("jobs.txt", jobs + "2|RUNNING|2026-03-02T10:00:00|Unknown|\n"))
    pytest.importorskip("h5netcdf")
    hpcperf.export(store, tmp_path / "jobs.nc", "SELECT max(end) AS last, max(cpus) AS n FROM jobs GROUP BY job")
    found = read_table(tmp_path / "jobs.nc")
    assert found["last"].tolist() == [pd.Timestamp("2026-03-02T11:00:00"), pd.NaT]
    np.testing.assert_array_equal(found["n"], [4, np.nan])


def test_text_that_starts_like_a_formula_stays_text(ingest, write, tmp_path):
    store = ingest(write("spans.csv", "start (s),end (s),region\n0,1,=1+2\n1,2,@a\n2,3,plain\n"))
    for selection in ("states", 'SELECT -1 * sum(duration) AS "=x" GROUP BY region'):
        hpcperf.export(store, tmp_path / "rows.csv", selection)
        rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
        assert sorted(row["region"] for row in rows) == ["'=1+2", "'@a", "plain"]
    assert rows[0]["'=x"] == "-1"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.xyz", {}, "give a format"),
        ("out.json", {"where": "rank = 0"}, "takes no where"),
        ("out.json", {"metric": "fan"}, "no series 'fan'"),
        ("out.csv", {"selection": "state"}, "Did you mean 'states'"),
        ("out.csv", {"selection": "samples"}, "has no samples"),
        ("out.csv", {"selection": "states", "where": "rank = 0 GROUP BY phase"}, "more than a condition"),
        ("out.folded", {"run": "ap"}, "'app'"),
        ("out.folded", {"weight": "temperature"}, "temperature"),
    ],
)
def test_a_refusal_leaves_the_old_file(store, tmp_path, name, options, message):
    (tmp_path / name).write_text("old")
    with pytest.raises(HpcperfError, match=message):
        hpcperf.export(store, tmp_path / name, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_profile_makes_no_trace(shared_data, ingest, tmp_path):
    with pytest.raises(HpcperfError, match="no timeline"):
        hpcperf.export(ingest(shared_data / "tau/cpi-4ranks"), tmp_path / "run.json")


def test_the_command(store, tmp_path):
    done = CliRunner().invoke(main, ["export", str(store.path), "-o", str(tmp_path / "run.json.gz"), "--json"])
    (row,) = json.loads(done.stdout)["rows"]
    assert row["records"] == len(json.loads(gzip.decompress((tmp_path / "run.json.gz").read_bytes()))["traceEvents"])
