"""One tool's samples, with the phases of another tool's trace of the same run."""

import json

import pytest
from samples import answers
from tool_writers import perf_sample

import hpcperf

MITOS = "source,line,instruction,bytes,ip,variable,buffer_size,dims,xidx,yidx,zidx,"
MITOS += "pid,tid,time,addr,cpu,latency,data_src\n"


def trace(write, rank, pid):
    """From 100 s: solve and then halo, a second each, in two iterations. Rank 1 starts with halo."""
    names = ["solve", "halo"][:: 1 - 2 * rank] * 2
    events = [
        {"ph": "X", "name": name, "cat": "phase", "ts": (100 + n) * 10**6, "dur": 10**6, "pid": pid, "tid": pid}
        | {"args": {"iteration": n // 2}}
        for n, name in enumerate(names)
    ]
    return write(f"rank{rank}.json", json.dumps({"traceEvents": events, "distributedInfo": {"rank": rank}}))


@pytest.mark.parametrize("with_pids", [False, True])
@pytest.mark.parametrize("together", [False, True])
def test_perf_samples_keep_their_stacks_and_get_phases(ingest, write, with_pids, together):
    samples = [(100.5, 900, 1), (100.5, 800, 2), (102.5, 900, 4), (103.0, 900, 8), (104.5, 900, 16), (101.0, 33, 32)]
    text = "".join(
        perf_sample(
            int(t * 1e6), ["main", "dot"], pid=pid if with_pids else None, tid=pid, period=period, event="cache-misses"
        )
        for t, pid, period in samples
    )
    traces, sampled = [trace(write, 0, 900), trace(write, 1, 800)], write("perf.txt", text)
    store = ingest(*traces, *([sampled] if together else []), run="app")
    store = hpcperf.ingest(store, sampled, run="app") if not together else store
    assert answers(store, "SELECT sum(cache_misses) GROUP BY rank, phase, iteration, path") == [
        (0, "halo", 1, "main/dot", 8),
        (0, "solve", 0, "main/dot", 1),
        (0, "solve", 1, "main/dot", 4),
        (0, "(none)", "(none)", "main/dot", 16),
        (1, "halo", 0, "main/dot", 2),
        (2, "(none)", "(none)", "main/dot", 32),
    ]
    assert answers(store, "how many cache misses occurred during phase solve") == [(5,)]
    assert answers(store, "SELECT inclusive(cache_misses) WHERE phase = 'halo' AND region = 'main'") == [(10,)]
    assert answers(store, "SELECT sum(duration)") == [(8,)]


def test_files_of_samples_with_no_ids_in_common_go_to_the_ranks_in_order(ingest, write):
    spans = write("spans.csv", "start (s),end (s),rank,phase\n0,5,0,solve\n0,5,1,halo\n")
    files = [write(f"perf.{n}.txt", perf_sample(10**6 * time, ["f"], tid=4000 - n)) for n, time in ((0, 1), (1, 2))]
    answer = ingest(spans, *files).ask("SELECT count(*) AS n GROUP BY rank, phase")
    assert [tuple(row.values()) for row in answer.rows()] == [(0, "solve", 1), (1, "halo", 1)]
    assert any("order of their files" in note for note in answer.notes)
    late = ingest(spans, write("late.txt", perf_sample(10**9, ["f"]))).ask("SELECT count(*) GROUP BY phase")
    assert any("their clocks differ" in note for note in late.notes)


def test_mitos_samples_by_phase_and_iteration(ingest, write):
    loads = [("a", 900, 100.5, 50), ("b", 900, 102.5, 70), ("a", 900, 102.6, 60), ("??", 800, 103.5, 500)]
    lines = (
        f"??,??,mov,8,4198400,{name},80,1,3,0,0,{pid},{pid},{int(t * 1e9)},{2**63 + 8},1,{cycles},2\n"
        for name, pid, t, cycles in loads
    )
    store = ingest(trace(write, 0, 900), trace(write, 1, 800), write("samples.csv", MITOS + "".join(lines)))
    assert answers(store, "which variable had the most latency in iteration 1") == [("b", 70)]
    assert answers(store, "SELECT sum(latency) GROUP BY rank, phase") == [(0, "solve", 180), (1, "solve", 500)]


def test_memaxes_stamps_join_a_trace_once_they_have_a_unit(ingest, write):
    header = "variable,source,line,time,latency,dataSource,cpu,node\n"
    samples = write(
        "samples.out", header + f"m_x,a.cc,7,{100_500_000_001:x},9,20,4,1\nm_y,??,0,{101_500_000_001:x},5,64,4,0\n"
    )
    with pytest.raises(hpcperf.HpcperfError, match="unit"):
        ingest(trace(write, 0, 900), samples).ask("SELECT sum(latency) GROUP BY phase")
    store = ingest(trace(write, 0, 900), samples, column="time=time[ns]")
    assert answers(store, "SELECT sum(latency) GROUP BY phase, variable") == [("halo", "m_y", 5), ("solve", "m_x", 9)]
