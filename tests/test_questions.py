"""The query language and its English, on a run small enough to work out by hand."""

import json

import dask
import numpy as np
import pandas as pd
import pytest
from samples import T0, answers, notes, series, trace

import hpcperf
from hpcperf import HpcperfError
from hpcperf.query.parser import parse


def phase(iteration):
    return {"cat": "phase", "args": {"iteration": iteration}}


@pytest.fixture(scope="module", params=[1 << 19, 3], ids=["one chunk", "tiny chunks"])
def store(request, tmp_path_factory):
    """Each rank: main for 10 s, with solve and then halo twice. Rank 1 solves 1 s longer, on a hotter node."""
    folder = tmp_path_factory.mktemp("questions")
    for rank in (0, 1):
        spans = [("main", 0, 10)]
        for step in (0, 1):
            start, solving = 1 + 4 * step, 2 + rank
            spans += [("solve", start, solving, phase(step)), ("halo", start + solving, 4 - solving, phase(step))]
            spans += [("MPI_Send", start + solving, 0.5)]
        (folder / f"r{rank}.json").write_text(trace(rank, *spans, host=f"n{rank}"))
    rows = [(t, f"n{n}", 100 * (n + 1), 40 + t * (n + 1)) for t in range(-2, 13) for n in (0, 1)]
    (folder / "m.csv").write_text(series("node,power (W),temp (C)", *rows))
    samples = pd.DataFrame(
        {
            "time": pd.to_datetime([T0 + t for t in (0, 1, 2, 3, 3, 6)], unit="s"),
            "rank": [0, 0, 0, 0, 1, 1],
            "latency": [1, 2, 4, 8, 16, 32],
            "variable": list("ababab"),
        }
    )
    with dask.config.set({"hpcperf.chunk-rows": request.param}):
        made = hpcperf.ingest(folder / "store", folder, run="demo", set={"size": 30})
        yield hpcperf.ingest(made, samples, format="samples", run="demo")


QUERIES = {
    "SELECT sum(duration)": [(20,)],
    "select SUM(Duration) group by PHASE": [("halo", 6), ("solve", 10), ("(none)", 4)],
    "SELECT inclusive(duration), sum(duration), sum(calls) WHERE region = 'halo'": [(6, 4, 4)],
    "SELECT inclusive(duration) WHERE region IN ('main', 'halo')": [(20,)],
    "SELECT inclusive(duration) WHERE region = 'main' GROUP BY phase": [("halo", 6), ("solve", 10), ("(none)", 4)],
    "SELECT sum(duration) GROUP BY activity": [("communication", 2), ("compute", 18)],
    "SELECT sum(duration) WHERE path LIKE 'main/%/MPI\\_S_nd' GROUP BY path": [("main/halo/MPI_Send", 2)],
    "SELECT sum(duration) WHERE NOT (phase = 'solve' OR rank = 1)": [(6,)],
    "SELECT sum(duration) WHERE iteration != 0 GROUP BY iteration": [(1, 8), ("(none)", 4)],
    "SELECT sum(duration) WHERE iteration NOT BETWEEN 1 AND 5 AND iteration IS NOT NULL": [(8,)],
    "SELECT sum(duration) WHERE time BETWEEN 2.5s AND 3500ms GROUP BY phase": [("halo", 0.5), ("solve", 1.5)],
    "SELECT sum(duration) WHERE time < 2s OR time >= 9s OR rank = 1": [(13,)],
    "SELECT sum(duration) WHERE time >= '2026-02-25T07:13:28+01:00'": [(4,)],
    "SELECT sum(duration) WHERE phase = 'solve' GROUP BY time(5s)": [
        ("2026-02-25T06:13:20Z", 5),
        ("2026-02-25T06:13:25Z", 5),
    ],
    "SELECT mean(duration), min(duration), max(duration), count(duration) WHERE region = 'solve'": [(2.5, 2, 3, 4)],
    "SELECT std(duration), percentile(duration, 50) WHERE region = 'solve'": [pytest.approx((3**-0.5, 2.5))],
    "SELECT count(duration) WHERE duration > 2.5s": [(4,)],
    "SELECT sum(elapsed) GROUP BY phase": [("halo", 4), ("solve", 6), ("(none)", 2)],
    "SELECT sum(elapsed), min(time) GROUP BY size": [(30, 10, "2026-02-25T06:13:20Z")],
    "SELECT max(sum(duration) PER rank) / mean(sum(duration) PER rank) WHERE phase = 'solve'": [(1.2,)],
    "SELECT sum(energy), sum(energy) / sum(duration) GROUP BY phase": [
        ("halo", 800, pytest.approx(800 / 6)),
        ("solve", 1600, 160),
        ("(idle)", 1200, None),
        ("(none)", 600, 150),
    ],
    "SELECT sum(energy) AS joules GROUP BY phase ORDER BY joules DESC LIMIT 2": [("solve", 1600), ("halo", 800)],
    "SELECT sum(duration) AS t GROUP BY region HAVING t > 2 AND region != 'main' ORDER BY 1": [
        ("halo", 4),
        ("solve", 10),
    ],
    "SELECT sum(energy / 100), mean(temp - 40) WHERE node = 'N0' AND run = 'demo'": [(10, 5)],
    "SELECT mean(power), sum(mean(power) PER node), integral(power)": [(150, 300, 4200)],
    "SELECT increase(temp), max(temp), count(temp), rise(temp) WHERE run = 'demo'": [(15, 60, 22, 9)],
    "SELECT increase(temp) WHERE phase = 'solve' GROUP BY node": [("n0", 4), ("n1", 12)],
    "SELECT count(temp) WHERE temp >= 60": [(3,)],
    "SELECT sum(latency) GROUP BY phase, iteration": [
        ("halo", 0, 8),
        ("solve", 0, 22),
        ("solve", 1, 32),
        ("(none)", "(none)", 1),
    ],
    "SELECT count(*), mean(latency * 2) FROM samples WHERE latency > 1 AND variable = 'a'": [(2, 20)],
    "SELECT latency, region FROM samples WHERE rank = 0 ORDER BY latency DESC LIMIT 2": [(8, "MPI_Send"), (4, "solve")],
    "SELECT count(DISTINCT rank), count(DISTINCT phase)": [(2, 2)],
    "how much energy did each phase use?": [("halo", 800), ("solve", 1600), ("(idle)", 1200), ("(none)", 600)],
    "Which phase used the most energy": [("solve", 1600)],
    "top 2 regions by time on rank 1": [("solve", 6), ("main", 2)],
    "how much did the temperature increase during run demo": [(15,)],
    "average power per node between 06:13 and 06:14": [("n0", 100), ("n1", 200)],
    "how much latency occurred during phase solve in iteration 0": [(22,)],
    "how long did halo take": [(4,)],
    "how many times was mpi_send called on ranks 0 and 1": [(4,)],
    "energy by rank between 1 and 3 s": [(0, 200), (1, 400)],
    "which variable had the most latency in iteration 0": [("a", 20)],
    "how much energy was used in the first 5 seconds": [(1500,)],
    "how many times was halo called": [(4,)],
    "how long does halo take on average": [(1.5,)],
    "average iteration time": [(4,)],
    "top 2 regions by time in phase halo": [("halo", 4), ("MPI_Send", 2)],
    "top 2 regions by time in MPI_Send": [("MPI_Send", 2)],
    "how much time was spent in MPI": [(2,)],
    "how much energy did halo and solve use": [(2400,)],
    "which variable has the highest latency": [("b", 14)],
    "SELECT mean(temp) WHERE temp > 60": [(63,)],
    "SELECT max(time) - min(time), count(*)": [(10, 6)],
    "average energy per iteration": [(1200,)],
    "energy daily": [("2026-02-25T00:00:00Z", 4200)],
    "the longest latency": [(32,)],
    "energy by node in kJ": [("n0", 1.4), ("n1", 2.8)],
    "top 1 phases by energy in kWh": [("solve", pytest.approx(1600 / 3.6e6))],
    "energy in joules": [(4200,)],
    "how long did halo take in milliseconds": [(pytest.approx(4000),)],
    "where was the time spent in phase halo": [("halo", 4), ("MPI_Send", 2)],
    "peak power": [(200,)],
    "peak power of the machine": [(300,)],
    "energy of the facility": [(4200,)],
}


@pytest.mark.parametrize(("question", "expected"), QUERIES.items(), ids=list(QUERIES))
def test_answers(store, question, expected):
    assert answers(store, question) == expected


@pytest.mark.parametrize("question", QUERIES)
def test_the_query_that_is_shown_gives_the_same_answer(store, question):
    result = store.ask(question)
    assert str(parse(result.query)) == result.query
    assert store.ask(result.query).rows() == result.rows()


REFUSALS = {
    "SELECT sum(duraton)": "Did you mean 'duration'",
    "SELECT sum(duration) GROUP BY phse": "Did you mean 'phase'",
    "SELECT sum(duration) WHERE phase = 'slove'": "Did you mean 'solve'",
    "SELECT sum(duration) WHERE rank = 7": "There are: 0, 1",
    "SELECT total(duration)": "no aggregate 'total'",
    "SELECT sum(duration) GROUP BY variable": "duration has no key 'variable'",
    "SELECT sum(power)": "sum of readings",
    "SELECT mean(energy)": "PER node",
    "SELECT rank, sum(duration)": "GROUP BY",
    "SELECT sum(duration) WHERE sum(calls) > 1": "HAVING",
    "SELECT sum(duration) WHERE time > 5": "no unit",
    "SELECT sum(duration) WHERE rank": "not a condition",
    "SELECT sum(duration) + sum(energy)": "mixes s and J",
    "SELECT sum(duration) GROUP BY time": r"time\(1s\)",
    "SELECT sum(duration) GROUP BY time(1ns)": "limit",
    "SELECT max(sum(duration))": "PER",
    "SELECT mean(power * temp)": "between aggregates",
    "SELECT percentile(duration, 101)": "0 to 100",
    "SELECT sum(duration) GROUP rank": "character 28",
    "SELECT sum(duration": "ends too early",
    "SELECT " + "-" * 500 + "sum(duration)": "nests deeper",
    "SELECT count(*) FROM jobs": "holds no jobs",
    "how many cache misses occurred during phase solve": "has no cache_misses",
    "how much energy was used during phase slove": "Did you mean 'solve'",
    "which phase did not use the most energy": "not understood",
    "how much energy was used outside phase solve": "not understood",
    "how much energy did each phase use in hours": "energy is not given in h",
    "how many kWh did each phase use in MJ": "not given in MJ and kWh",
    "how many ranks were there in kWh": "not understood|no measure",
    "average power in kW": "/ 1000 AS kW",
    "peak power of the machine per day": "one range of time",
    "why is the sky blue": "nearest forms",
    "": "nearest forms",
}


@pytest.mark.parametrize(("question", "message"), REFUSALS.items(), ids=[question[:60] for question in REFUSALS])
def test_refusals_name_the_cause(store, question, message):
    with pytest.raises(HpcperfError, match=message):
        store.ask(question)


UNITS = {
    "sum(duration) / 4": "s",
    "0.5 * sum(energy) / 1024": "J",
    "-sum(duration / 4)": "s",
    "sum(energy) / (sum(duration) / 2)": "W",
    "(max(temp) + min(temp)) / 2": "degC",
    "100 * sum(duration) / sum(elapsed)": "",
    "4 / sum(duration)": "",
    # These convert, so the old unit would be a wrong label.
    "sum(energy) / 3.6e6": "",
    "sum(energy) * 0.28 / (3600 * 1000)": "",
    "sum(energy) / 60 / 60": "",
    "sum(duration) * 1000": "",
    "sum(duration) / 60": "",
    "sum(calls) / 1e6": "",
    "mean(temp) * 9 / 5 + 32": "",
    "mean(temp) + 273.15": "",
}


def test_a_constant_keeps_the_unit_unless_it_converts(store):
    result = store.ask("SELECT " + ", ".join(f'{expression} AS "{expression}"' for expression in UNITS))
    assert result.units == UNITS
    assert result.rows()[0]["sum(duration) / 4"] == 5


def test_arithmetic_within_rows_has_a_unit(ingest, write):
    jobs = write("sacct.txt", "JobID|Start|End|NodeList\n7|2026-02-25T06:13:00|2026-02-25T06:14:00|n[1-3]\n")
    store = ingest(write("s.csv", series("rank,latency [ms]", (0, 0, 8))), format="samples")
    hpcperf.ingest(store, jobs)
    for question, value, unit in [
        ("mean(latency / 4) AS x FROM samples", 0.002, "s"),
        ("count(latency / 4) AS x FROM samples", 1, "count"),
        ("elapsed / 4 AS x FROM jobs", 15, "s"),
        ("sum((end - start) / 4) AS x FROM jobs", 15, "s"),
        ("sum(elapsed * nodes / 3600) AS x FROM jobs", 0.05, ""),
    ]:
        result = store.ask(f"SELECT {question}")
        assert (result.rows(), result.units) == ([{"x": pytest.approx(value)}], {"x": unit}), question


def test_the_longest_wait_is_not_that_of_the_longest_job(ingest, write):
    times = {1: ("00:00", "00:01", "09:00"), 2: ("00:00", "02:00", "02:30")}
    jobs = [f"{job}|" + "|".join(f"2026-03-01T{time}:00" for time in own) for job, own in times.items()]
    store = ingest(write("sacct.txt", "\n".join(["JobID|Submit|Start|End", *jobs, ""])))
    assert answers(store, "what is the longest wait") == [(7200,)]
    assert answers(store, "what is the longest job") == [("1", 9 * 3600 - 60)]


def test_a_copy_is_no_kernel(ingest, write):
    def on_stream(category):
        return {"cat": category, "pid": 0, "tid": 7, "args": {"device": 0, "stream": 7}}

    spans = [("main", 0, 20), ("Memcpy HtoD", 1, 9, on_stream("gpu_memcpy")), ("saxpy", 11, 2, on_stream("kernel"))]
    store = ingest(write("t.json", trace(0, *spans)), run="gpu")
    assert answers(store, "which kernel took the most time") == [("saxpy", 2)]
    hpcperf.ingest(store, write("cpu.csv", "start (s),end (s),rank,region\n0,30,0,main\n"), run="cpu")
    assert answers(store, "top 3 kernels by time in run gpu") == [("saxpy", 2)]


def test_a_ranking_says_what_it_leaves_out(store):
    assert "leaves out" in notes(store, "which phase used the least energy")


def test_a_filter_skips_chunks(ingest, write):
    files = [write(f"{r}.json", trace(r, *[("k", t, 1, phase(t)) for t in range(99)])) for r in range(2)]
    with dask.config.set({"hpcperf.chunk-rows": 10}):
        store = ingest(*files)
    for where, chunks, seconds in [
        ("time >= 0s", 20, 198),
        ("rank = 1 AND time >= 0s", 10, 99),
        ("time < 5s", 2, 10),
        ("iteration = 42", 2, 2),
    ]:
        result = store.ask(f"SELECT sum(duration) AS t WHERE {where}", explain=True)
        assert result.rows() == [{"t": seconds}]
        assert any(f"read {chunks} of 20 chunks of states" in note for note in result.notes)


def test_runs_never_blend_unasked(ingest, write):
    store = ingest(write("a.json", trace(0, ("k", 0, 1))), run="a", set={"config": "x"})
    hpcperf.ingest(store, write("b.json", trace(0, ("k", 0, 3), ("only", 3, 1))), run="b", set={"config": "x"})
    assert answers(store, "SELECT sum(duration) WHERE region = 'k'") == [("a", 1), ("b", 3)]
    assert answers(store, "SELECT sum(duration) WHERE region = 'only'") == [(1,)]
    assert answers(store, "SELECT mean(sum(duration) PER run) GROUP BY config") == [("x", 2.5)]


def test_a_result_converts(store):
    result = store.ask("SELECT sum(duration) AS seconds WHERE phase IS NOT NULL GROUP BY rank, phase")
    assert result.units == {"seconds": "s"}
    assert result.to_pandas()["seconds"].tolist() == [4, 4, 2, 6]
    assert result.to_xarray()["seconds"].sel(rank=1, phase="solve") == 6
    assert json.loads(result.to_json()).keys() == {"rows", "units", "notes"}
    np.testing.assert_array_equal(result.plot().dimension_values("value"), [6, 2, 4, 4])


def test_names_stay_text(ingest, write):
    result = ingest(write("t.json", trace(0, ("=cmd|<script>", 0, 1)))).ask("SELECT sum(duration) GROUP BY region")
    assert result.to_csv().splitlines()[1] == "'=cmd|<script>,1.0"
    assert "<script>" not in result._repr_html_()


def test_a_metric_that_is_named_as_the_quantity_goes_before_the_others(ingest, write):
    events = (("cache-misses:u", 10), ("LLC-load-misses", 1))
    log = write("perf.csv", "".join(f"{t}.000000001,{n},,{name},9,100.00,,\n" for t in (1, 2) for name, n in events))
    assert answers(ingest(log), "SELECT sum(cache_misses)") == [(20,)]


@pytest.mark.parametrize("store", [3], ids=["tiny chunks"], indirect=True)
def test_a_distributed_client_gives_the_same_answers(store):
    from distributed import Client

    questions = [
        "SELECT sum(energy), sum(latency), inclusive(duration) GROUP BY region",
        "SELECT percentile(duration, 90)",
    ]
    expected = [answers(store, question) for question in questions]
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        assert [answers(store, question) for question in questions] == expected
        assert store.cube(step="250ms").sum().compute() == 20
        copy = hpcperf.ingest(store.path.parent / ".copy", store.path.parent / "r0.json")
        assert answers(copy, "SELECT sum(duration)") == [(10,)]


def test_the_peak_of_the_machine_is_that_of_the_sum(ingest, write):
    watts = {"n0": [100, 500, 100, 300, 100], "n1": [100, 100, 400, 350, 100]}
    rows = [(40 + 60 * n, node, value) for node, values in watts.items() for n, value in enumerate(values)]
    store = ingest(write("p.csv", series("node,power", *rows)), column="power=power[W]:mean")
    assert answers(store, "what was the peak power of the machine") == [(650,)]


def test_the_facility_is_more_than_its_nodes(ingest, write):
    nodes = write("n.csv", series("node,power (W)", *[(t, node, 100) for t in range(11) for node in ("n0", "n1")]))
    store = ingest(nodes, write("f.csv", series("facility_power (W)", *[(t, 300) for t in range(11)])))
    for place, watts in (("machine", 200), ("facility", 300)):
        assert answers(store, f"how much energy did the {place} use") == [(10 * watts,)]
        assert answers(store, f"average power of the {place}") == [(watts,)]
        assert answers(store, f"peak power of the {place}") == [(watts,)]
