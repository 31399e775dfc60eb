"""Stored totals, and the folding of states, against slow loops over the events."""

import operator
import random
import shutil

import dask.config
import oracles
import pytest
from oracles import COUNTER, SECOND, Event, inclusive_totals, table, totals
from trace_writers import WRITERS

import hpcperf

TICK = SECOND // 10
SMALL_CHUNKS = {"hpcperf.chunk-rows": 97}


def loops(rng):
    """Many calls in few contexts, some of no length."""
    line, time, count = [], rng.randrange(3), 0
    for iteration in range(40):
        inner = rng.choice(["f", "g"])
        for begins, name in [
            (True, "solve"),
            (True, inner),
            (False, inner),
            (False, "solve"),
            (True, "f"),
            (False, "f"),
        ]:
            line.append(Event(begins, name, time * TICK, count, iteration if begins and name == "solve" else None))
            time, count = time + rng.choice([0, 1, 1, 2]), count + rng.randrange(100)
    return line


@pytest.fixture(scope="module", params=["otf2", "caliper"])
def case(request, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("totals"), random.Random(request.param)
    trace = {(rank, 0): loops(rng) for rank in range(3)}
    with dask.config.set(SMALL_CHUNKS):
        return hpcperf.ingest(folder / "store", WRITERS[request.param](folder, trace)), trace


def is_from_totals(store, question):
    plan = store.ask(question).plan
    return "stored totals" in plan and "read 0 chunks" in plan


def nonzero(answer):
    return {key: amount for key, amount in answer.items() if amount and "(none)" not in str(key)}


@pytest.mark.parametrize("keys", [("phase",), ("region",), ("rank",), ("rank", "path")])
def test_profiles_come_from_the_totals(case, keys):
    store, trace = case
    calls = [call | {"value": 1} for call in oracles.calls(trace)]
    measures = {"duration": oracles.busy_ticks(trace, TICK), "calls": calls, COUNTER: oracles.counter_gains(trace)}
    for measure, rows in measures.items():
        question = f"SELECT sum({measure}) GROUP BY {', '.join(keys)}"
        assert is_from_totals(store, question)
        assert nonzero(table(store, question, len(keys))) == pytest.approx(nonzero(totals(rows, *keys)))


def test_so_do_inclusive_and_elapsed_times(case):
    store, trace = case
    inclusive, elapsed = (
        "SELECT inclusive(duration) WHERE rank = 1 GROUP BY region",
        "SELECT sum(elapsed) GROUP BY rank",
    )
    own = (row for row in oracles.busy_ticks(trace, TICK) if row["rank"] == 1)
    assert table(store, inclusive) == pytest.approx(inclusive_totals(own))
    assert table(store, elapsed) == {rank: (line[-1].time - line[0].time) / SECOND for (rank, _), line in trace.items()}
    assert is_from_totals(store, inclusive) and is_from_totals(store, elapsed)


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(b"damaged")])
def test_the_states_answer_where_the_totals_are_lost(case, tmp_path, harm):
    question = "SELECT sum(duration), sum(calls) GROUP BY path"
    copy = shutil.copytree(case[0].path, tmp_path / "copy")
    for chunk in copy.glob("derived/*/column-*/c.0"):
        harm(chunk)
    assert not is_from_totals(hpcperf.open(copy), question)
    assert table(hpcperf.open(copy), question) == table(case[0], question)


def test_totals_follow_the_sources_of_their_run(tmp_path):
    trace = {(rank, 0): loops(random.Random(rank)) for rank in range(3)}
    files, question = WRITERS["json"](tmp_path, trace), "SELECT sum(duration) GROUP BY rank"
    expected = totals(oracles.busy_ticks(trace, TICK), "rank")
    with dask.config.set(SMALL_CHUNKS):
        store = hpcperf.ingest(tmp_path / "store", files[1:], run="r")
        hpcperf.ingest(store, files[0], run="r")
    assert table(store, question) == pytest.approx(expected) and is_from_totals(store, question)
    hpcperf.remove(store, source=files[1])
    assert table(store, question) == pytest.approx({rank: expected[rank] for rank in (0, 2)})


@pytest.mark.parametrize("seed", range(8))
def test_windows_and_bins_of_folded_states(case, seed):
    store, trace = case
    rng, start = random.Random(seed), oracles.extent(trace)[0]
    low, high, step = rng.randrange(60), rng.randrange(100, 200), rng.choice([3, 7, 50])
    after, before = rng.choice([">", ">="]), rng.choice(["<", "<="])
    where = f"WHERE time {after} {low * 100}ms AND time {before} {high * 100}ms"
    inside = [row for row in oracles.busy_ticks(trace, TICK) if low * TICK <= row["time"] - start < high * TICK]
    found = table(store, f"SELECT sum(duration) {where} GROUP BY iteration, region", 2)
    expected = totals((row for row in inside if row["iteration"] is not None), "iteration", "region")
    assert nonzero(found) == pytest.approx(expected)
    for row in inside:
        row["bin"] = (oracles.START + row["time"]) // (step * TICK)
    binned = nonzero(table(store, f"SELECT sum(duration) {where} GROUP BY time({step * 100}ms)"))
    assert list(binned.values()) == pytest.approx([amount for _, amount in sorted(totals(inside, "bin").items())])

    compare = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
    moments = []  # a call counts in its last nanosecond
    for line in trace.values():
        entered = []
        for event in line:
            if event.begins:
                entered.append(event.time)
            else:
                moments.append(event.time - (event.time > entered.pop()) - start)
    calls = sum(compare[after](moment, low * TICK) and compare[before](moment, high * TICK) for moment in moments)
    assert oracles.value(store, f"SELECT sum(calls) {where}") == calls


def test_a_counter_can_have_another_unit_in_each_import(tmp_path):
    trace = {(rank, 0): loops(random.Random(rank)) for rank in range(2)}
    files, gains = WRITERS["caliper"](tmp_path, trace), totals(oracles.counter_gains(trace), "rank")
    with dask.config.set(SMALL_CHUNKS):
        for path, unit in zip(files, ("kB", "B"), strict=True):
            store = hpcperf.ingest(tmp_path / "store", path, run="r", column=f"{COUNTER}=moved[{unit}]")
    assert table(store, "SELECT sum(moved) GROUP BY rank") == {0: 1000 * gains[0], 1: gains[1]}


def test_samples_have_no_elapsed_time_by_context(ingest, write):
    store = ingest(write("s.csv", "time [s],rank,variable,latency\n1,0,a,5\n2,0,a,7\n"), format="samples")
    with pytest.raises(hpcperf.HpcperfError, match="only samples"):
        store.ask("SELECT sum(elapsed) GROUP BY variable")
