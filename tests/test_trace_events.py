"""Trace-event JSON, in the shapes that its many producers give it."""

import gzip
import json
from itertools import permutations

import dask.config
import pandas as pd
import pytest
from oracles import SECOND, START, notes, table, value

from hpcperf import HpcperfError

TIMES = "SELECT sum(duration) GROUP BY region"
S = 10**6  # a second, in the format's microseconds


def span(name, start, length, pid=0, tid=0, cat=None, **args):
    event = {"ph": "X", "name": name, "ts": start * S, "dur": length * S, "pid": pid, "tid": tid, "args": args}
    return event | ({"cat": cat} if cat else {})


def edge(phase, name, time, **args):
    return {"ph": phase, "name": name, "ts": time * S, "pid": 0, "tid": 0, "args": args}


def named(pid, name, subject="process_name", tid=0):
    return {"ph": "M", "name": subject, "pid": pid, "tid": tid, "args": {"name": name}}


def device_power(device, seconds):
    time = pd.to_datetime([START, START + seconds * SECOND], utc=True)
    return pd.DataFrame({"time": time, "node": "n0", "device": str(device), "power [W]": 100})


@pytest.fixture
def load(write, ingest):
    def load_events(*events, also=(), **header):
        return ingest(write("trace.json", json.dumps({"traceEvents": events} | header)), *also)

    return load_events


def first_stamp(store, where=""):
    return store.ask(f"SELECT min(time) {where}").to_pandas().iloc[0, 0].value


def test_spans_that_share_edges_nest_in_any_order(load):
    for order in permutations([span("inner", 0, 4), span("tail", 6, 4), span("outer", 0, 10)]):
        by_path = table(load(*order), "SELECT sum(duration) GROUP BY path")
        assert by_path == {"outer": 2, "outer/inner": 4, "outer/tail": 4}


def test_of_overlapping_spans_the_later_start_wins(load):
    store = load(span("a", 0, 6), span("b", 4, 6))
    assert table(store, TIMES) == {"a": 4, "b": 6}
    assert "'a' and 'b'" in notes(store)


def test_recursive_spans(load):
    store = load(span("f", 2, 6), span("f", 0, 10))
    assert value(store, "SELECT inclusive(duration), sum(duration), sum(calls) WHERE region = 'f'") == (10, 10, 2)


@pytest.mark.parametrize("ending", ["", ",", ",\n", ",]", ',{"ph":"X","name":"half","ts":9,"du'])
def test_an_array_may_be_left_open(write, ingest, ending):
    store = ingest(write("open.json", '[{"ph":"X","name":"k","ts":0,"dur":7,"pid":0,"tid":0}' + ending))
    assert table(store, TIMES) == {"k": 7e-6}
    assert ("half-written" in notes(store)) == ("half" in ending)


def test_fractions_of_microseconds_are_exact(write, ingest):
    text = '[{"ph":"X","name":"a","ts":0.1,"dur":0.2},{"ph":"X","name":"b","ts":3e-1,"dur":1.001}]'
    store = ingest(write("fractions.json", text))
    assert table(store, "SELECT min(time), sum(duration) GROUP BY path") == {"a": (0, 2e-7), "b": (2e-7, 1.001e-6)}
    assert store.dataset("states")["time"].values.astype("int64").tolist() == [100, 300, 1301]
    assert notes(store) == ""


def test_unix_time_is_exact_to_the_nanosecond(write, ingest):
    store = ingest(write("unix.json", '[{"ph":"X","name":"a","ts":1700000000123456.789,"dur":0.002}]'))
    assert (first_stamp(store), value(store, "SELECT sum(duration)")) == (1700000000123456789, 2e-9)


def test_files_of_different_origins_share_a_clock(write, ingest):
    headers = ({"baseTimeNanoseconds": START + 2 * rank * SECOND, "distributedInfo": {"rank": rank}} for rank in (0, 1))
    traces = [header | {"traceEvents": [span("a", 5 - 2 * rank, 1)]} for rank, header in enumerate(headers)]
    store = ingest(*(write(f"{rank}.json", json.dumps(trace)) for rank, trace in enumerate(traces)))
    assert first_stamp(store, "WHERE rank = 0") == first_stamp(store, "WHERE rank = 1") == START + 5 * SECOND


def test_odd_events_stop_nothing(write, ingest):
    text = json.dumps([span("a", 0, 1, id=2**64 - 1, correlation=2**64 - 1, shape=[[1], {"]": "}"}]), span("@", 1, 2)])
    text = text.replace("@", r"C:\qt")
    store = ingest(write("odd.json", text))
    assert table(store, TIMES) == {"a": 1, r"C:\qt": 2}
    assert f"invalid escape, and was kept with its backslash (at byte {text.index(chr(92))} " in notes(store)


def test_files_without_ranks_are_numbered(write, ingest):
    store = ingest(*(write(f"{n}.json", json.dumps([span("a", 0, n, pid=7)])) for n in (2, 1)))
    assert table(store, "SELECT sum(duration) GROUP BY rank") == {0: 1, 1: 2}
    assert "state no rank" in notes(store)


def test_numbers_may_be_strings(load):
    store = load(span("a", 0, 0, bytes="64") | {"ts": "1000000", "dur": "2.5e6", "pid": "0"}, span("b", 2, 1))
    assert table(store, "SELECT sum(duration) GROUP BY path") == {"a": 1.5, "a/b": 1}
    assert value(store, "SELECT sum(bytes) FROM samples") == 64


@pytest.mark.parametrize("size", [1, 1000])
def test_begins_and_ends_nest_with_spans(load, size):
    events = [span("leaf", 3, 1), edge("B", "mid", 2), edge("E", "", 6), span("top", 1, 8), edge("B", "main", 0)]
    with dask.config.set({"hpcperf.batch-rows": size, "hpcperf.batch-bytes": size}):
        store = load(*events, span("late", 9, 3))
    assert table(store, "SELECT sum(duration) GROUP BY path") == {
        "main": 1,
        "main/top": 4,
        "main/top/mid": 3,
        "main/top/mid/leaf": 1,
        "main/late": 3,
    }
    assert "never left" in notes(store)


def test_what_is_left_out_is_counted(load):
    unusable = [span("b", 1, -1), span("c", 1, 1) | {"ts": None}, span("d", 1, 1) | {"ph": "Z"}]
    store = load(span("a", 0, 5), *unusable, edge("b", "request", 1), edge("e", "request", 2), edge("i", "mark", 3))
    assert table(store, TIMES) == {"a": 5}
    assert all(words in notes(store) for words in ('negative "dur", were dropped (2 times', "Async", '"ph"'))


def test_counters_hold_their_values_and_meters_give_joules(load):
    queue = [edge("C", "queue", time, value=length) for time, length in ((0, 1), (8, 6), (10, 6))]
    meter = [edge("C", "power [W]", time, value=100 + 10 * time) for time in range(11)]
    store = load(span("a", 0, 4), span("b", 4, 6), *queue, *meter)
    assert value(store, "SELECT mean(queue)") == pytest.approx(2)
    assert table(store, "SELECT sum(energy) GROUP BY region") == pytest.approx({"a": 480, "b": 1020})


def test_gzip_and_one_event_a_line(tmp_path, ingest):
    lines = (json.dumps(event, sort_keys=True) for event in (span("a", 0, 3, size=1), span("b", 1, 1)))
    (tmp_path / "lines.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    assert table(ingest(tmp_path / "lines.gz"), TIMES) == {"a": 2, "b": 1}


def test_a_missing_bracket_does_not_pass_for_a_cut(write, ingest):
    text = json.dumps([span("a", 0, 1), span("b", 1, 1, shape=[[[1]]]), span("c", 2, 1)]).replace("]]]", "")
    with pytest.raises(HpcperfError, match=r"bad\.json, byte \d+"):
        ingest(write("bad.json", text))


@pytest.mark.parametrize(("launch", "kernel", "stream"), [("cuda_runtime", "kernel", 7), ("Runtime", "Kernel", "s 7")])
def test_kineto_kernels_take_the_phase_and_step_of_their_launch(load, launch, kernel, stream):
    host = [span("ProfilerStep#3", 0, 2, 90, 90), span("ProfilerStep#4", 2, 8, 90, 90)]
    host += [span("setup", 0, 2, 90, 90, "phase"), span("solve", 2, 8, 90, 90, "phase")]
    host += [span("cudaLaunchKernel", 1 + 2 * link, 1, "90", "90", launch, correlation=link) for link in (0, 1)]
    device = [span("k", 5, 1, 0, stream, kernel, correlation=0), span("k", 6, 3, 0, stream, kernel, correlation=1)]
    wrapper = span("Net (0)", 0, 20, "Traces", "Net", "Trace")
    store = load(*device, *host, wrapper, baseTimeNanoseconds=START, also=[device_power(0, 10)])
    on_device = table(store, "SELECT sum(duration), sum(energy) WHERE region = 'k' GROUP BY phase, iteration", keys=2)
    assert on_device == {("setup", 3): (1, pytest.approx(100)), ("solve", 4): (3, pytest.approx(300))}
    assert table(store, "SELECT sum(elapsed) GROUP BY rank") == {0: 10}


def test_kinetos_waits_and_annotations_take_nothing_from_kernels(load):
    device = [span("k", 2, 4, 0, 7, "kernel"), span("Stream Sync", 3, 5, 0, 7, "cuda_sync")]
    device += [span("forward", 1, 8, 0, 7, "gpu_user_annotation")]
    store = load(span("main", 0, 10, 90, 90), *device, baseTimeNanoseconds=START, also=[device_power(0, 10)])
    assert table(store, TIMES)["k"] == 4
    assert table(store, "SELECT sum(energy) GROUP BY region") == pytest.approx({"k": 400, "(idle)": 600})


def test_kineto_in_a_container_shares_a_pid_with_a_gpu(load):
    labels = [named(1, label, "process_labels") for label in ("CPU", "GPU 1")]
    overhead = span("Activity Buffer Request", 0, 1, -1, 0, "overhead")
    store = load(*labels, span("mm", 0, 2, 1, 1, "cpu_op"), span("k", 1, 3, 1, 7, "kernel"), overhead)
    by_kind = table(store, "SELECT sum(duration) GROUP BY rank, location_kind, device", keys=3)
    assert by_kind == {(0, "stream", 1): 3, (0, "thread", "(none)"): 3}


def test_a_thread_with_some_kernel_events_is_no_stream(load):
    store = load(span("main", 0, 5), span("stencil", 1, 2, cat="kernel"))
    assert table(store, "SELECT sum(duration) GROUP BY location_kind") == {"thread": 5}


def test_the_autograd_profiler(load):
    store = load(span("mm", 0, 2, "CPU functions", 1), span("mm", 1, 3, "CUDA functions", 2))
    assert table(store, "SELECT sum(duration) GROUP BY rank, device", keys=2) == {(0, 2): 3, (0, "(none)"): 2}


def test_rocprofs_lanes_are_one_rank(load):
    lanes = {0: "Markers and Ranges", 1: "COPY", 2: "CPU HIP API", 3: "CPU HSA API", 7: "GPU1"}
    work = [span(name, 0, 1, pid, 41, BeginNs="5") | {"ts": "0", "dur": "1000000"} for pid, name in lanes.items()]
    store = load({}, *(named(pid, name) for pid, name in lanes.items()), *work)
    by_kind = table(store, "SELECT sum(duration) GROUP BY rank, location_kind", keys=2)
    assert by_kind == {(0, "stream"): 2, (0, "thread"): 3}
    assert table(store, "SELECT sum(duration) WHERE device = 1 GROUP BY region") == {"GPU1": 1}


def test_tensorflow_1_counts_a_kernel_once(load):
    task = "/job:localhost/replica:0/task:0"
    lanes = [f"{task}/device:CPU:0", f"{task}/device:GPU:0", "/device:GPU:0/stream:14", "/device:GPU:0/stream:all"]
    work = [span("MatMul", 0, 1, pid, cat="Op") for pid in range(4)]
    store = load(*(named(pid, f"{name} Compute") for pid, name in enumerate(lanes)), *work)
    by_kind = table(store, "SELECT sum(duration) GROUP BY rank, location_kind", keys=2)
    assert by_kind == {(0, "stream"): 1, (0, "thread"): 2}
    assert "stream:all" in notes(store)


def test_tensorflow_2s_summary_lines_get_no_energy(load):
    names = [named(1, "/device:GPU:0"), named(701, "/host:CPU")]
    names += [named(1, "Stream #14(Compute)", "thread_name", 14), named(1, "Steps", "thread_name", 99)]
    work = [span("train", 0, 10, 701), span("k", 2, 4, 1, 14), span("1", 0, 10, 1, 99)]
    store = load(*names, *work, baseTimeNanoseconds=START, also=[device_power(0, 10)])
    assert table(store, "SELECT sum(energy) GROUP BY region") == pytest.approx({"k": 400, "(idle)": 600})


def test_clangs_totals_are_not_time(load):
    total = span("Total Frontend", 0, 2, tid=1, **{"count": 1, "avg ms": 2000})
    store = load(span("Frontend", 1, 2), span("ExecuteCompiler", 0, 5), total, beginningOfTime=START // 1000)
    assert table(store, TIMES) == {"ExecuteCompiler": 3, "Frontend": 2}
    assert first_stamp(store) == START


def test_viztracers_origin(load):
    store = load(span("f (a.py:1)", 3, 1, cat="FEE"), viztracer_metadata={"baseTimeNanoseconds": START})
    assert first_stamp(store) == START + 3 * SECOND


def test_dftracer_names_its_host_and_writes_no_commas(write, ingest):
    events = [named(5, "node17", "HH"), span("read", 0, 2, 5, 5, "POSIX", hhash="2a70", ret=4096)]
    store = ingest(write("a.pfw", "[\n" + "\n".join(map(json.dumps, events)) + "\n"))
    assert table(store, "SELECT sum(duration), sum(ret) GROUP BY node, activity", keys=2) == {
        ("node17", "io"): (2, 4096)
    }


def test_perfflowaspects_counters_are_named_after_functions(load):
    usage = [edge("C", "foo", 0, cpu_usage=80.5, memory_usage=12244), edge("C", "foo", 2, cpu_usage=0, memory_usage=0)]
    store = load(*usage, span("foo", 0, 2, cat="/src/a.cpp"), otherData={"hostname": "login1"})
    assert table(store, "SELECT sum(duration), max(foo.memory_usage) GROUP BY node") == {"login1": (2, 12244)}
