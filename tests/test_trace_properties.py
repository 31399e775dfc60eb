"""Random traces against the slow loops of `oracles`, in every format and under odd chunking."""

import json
import random
from collections import namedtuple

import dask.config
import numpy as np
import oracles
import pandas as pd
import pytest
from oracles import COUNTER, IDLE, NONE, PHASES, SECOND, START, Event, inclusive_totals, table, totals, value
from trace_writers import WRITERS

import hpcperf

TICK = SECOND // 10
TICKS, METER_STEP = 120, 7
Case = namedtuple("Case", "store trace samples shares")
# Format, seed, meter, rows in a chunk or batch, bytes in a batch, workers.
CASES = [
    ("otf2", 1, "power", 1 << 19, 1 << 23, 1),
    ("otf2", 2, "energy", 7, 64, 3),
    ("otf2", 3, "power", 23, 64, 2),
    ("caliper", 1, "energy", 1 << 19, 1 << 23, 2),
    ("caliper", 4, "power", 9, 150, 3),
    ("caliper", 5, "energy", 31, 1000, 1),
    ("json", 1, "power", 1 << 19, 1 << 23, 3),
    ("json", 6, "energy", 8, 100, 2),
    ("json", 7, "power", 29, 2000, 4),
]


def random_thread(rng, first, last):
    line, stack, time, count = [], [], first, rng.randrange(10**12)
    while time < last or stack:
        if stack and (time >= last or len(stack) == 4 or rng.random() < 0.45):
            line.append(Event(False, stack.pop(), time * TICK, count))
        else:
            stack.append(rng.choice([*PHASES, "f", "g", "step"]))
            line.append(Event(True, stack[-1], time * TICK, count, rng.randrange(4) if stack[-1] == "step" else None))
        time, count = min(time + rng.choice([0, 0, 1, 2, 5, 9]), last), count + rng.randrange(1000)
    return line


def random_trace(rng):
    places = [(rank, thread) for rank in range(3) for thread in range(rng.randint(1, 2))]
    return {place: random_thread(rng, rng.randrange(20) * any(place), TICKS - rng.randrange(20)) for place in places}


def stamps(times):
    return pd.to_datetime(START + np.asarray(times), utc=True)


def random_meters(rng, meter):
    """Readings from before the run until after it, and the joules that they imply for each node and tick."""
    frames, joules = [], {}
    read_at = np.arange(-2, TICKS // METER_STEP + 3) * METER_STEP * TICK
    edges = np.arange(read_at[0], read_at[-1] + 1, TICK)
    for node in ("n0", "n1"):
        readings = np.array([rng.uniform(100, 400) for _ in read_at])
        if meter == "power":
            watts = np.interp(edges, read_at, readings)
            amounts = (watts[:-1] + watts[1:]) / 2 * TICK / SECOND
        else:
            readings = readings.cumsum()
            amounts = np.diff(np.interp(edges, read_at, readings))
        joules |= {(node, int(time)): amount for time, amount in zip(edges, amounts, strict=False)}
        column = "power [W]" if meter == "power" else "energy [J]"
        frames.append(pd.DataFrame({"time": stamps(read_at), "node": node, column: readings}))
    return pd.concat(frames), joules


def random_samples(rng, trace):
    # Half of them fall on the edge of a tick, where states change.
    times = [rng.randrange(*oracles.extent(trace), TICK) + rng.choice([0, rng.randrange(TICK)]) for _ in range(150)]
    return [{"time": time, "rank": rng.randrange(3), "value": rng.randrange(500)} for time in times]


def name_of(case):
    return "-".join(map(str, case))


@pytest.fixture(scope="module", params=CASES, ids=name_of)
def case(request, tmp_path_factory):
    form, seed, meter, rows, size, workers = request.param
    rng, folder = random.Random(seed), tmp_path_factory.mktemp("random")
    trace = random_trace(rng)
    (readings, joules), samples = random_meters(rng, meter), random_samples(rng, trace)
    paths = WRITERS[form](folder, trace)
    rng.shuffle(paths)
    frame = pd.DataFrame(samples).rename(columns={"value": "latency"})
    sizes = {"hpcperf.chunk-rows": rows, "hpcperf.batch-rows": rows, "hpcperf.batch-bytes": size}
    with dask.config.set(sizes | {"num_workers": workers}):
        hpcperf.ingest(folder / "store", *paths, run="random")
        hpcperf.ingest(folder / "store", frame.assign(time=stamps(frame["time"])), format="samples", run="random")
        store = hpcperf.ingest(folder / "store", readings)
        yield Case(store, trace, samples, list(oracles.energy_shares(trace, joules)))


def agree(store, question, expected, keys=1):
    """Rows of nothing may be there or not, and an iteration of (none) is missing."""

    def present(rows):
        return {None if key == NONE else key: amount for key, amount in rows.items() if amount}

    assert present(table(store, question, keys)) == pytest.approx(present(expected), rel=1e-9)


def binned(rows, ticks):
    return [row | {"bin": pd.Timestamp(START + row["time"] // (ticks * TICK) * ticks * TICK, tz="UTC")} for row in rows]


def by_bin(store, question):
    return {(pd.Timestamp(time), key): amount for (time, key), amount in table(store, question, 2).items() if amount}


def test_exclusive_times(case):
    ticks = list(oracles.busy_ticks(case.trace, TICK))
    for key in ("phase", "iteration", "path"):
        agree(case.store, f"SELECT sum(duration) GROUP BY {key}", totals(ticks, key))
    agree(case.store, "SELECT sum(duration) GROUP BY rank, region", totals(ticks, "rank", "region"), 2)


def test_exclusive_times_add_up_to_the_inclusive_ones(case):
    by_path = table(case.store, "SELECT sum(duration), inclusive(duration) GROUP BY path")
    for path, (_, inclusive) in by_path.items():
        below = [own for other, (own, _) in by_path.items() if f"{other}/".startswith(f"{path}/")]
        assert (inclusive or 0) == pytest.approx(sum(filter(None, below)), rel=1e-9)
    ticks = oracles.busy_ticks(case.trace, TICK)
    agree(case.store, "SELECT inclusive(duration) GROUP BY region", inclusive_totals(ticks))


def test_calls_and_their_lengths(case):
    calls = list(oracles.calls(case.trace))
    agree(case.store, "SELECT sum(calls) GROUP BY path", totals([call | {"value": 1} for call in calls], "path"))
    agree(case.store, "SELECT mean(duration) * sum(calls) GROUP BY region", totals(calls, "region"))


# Trace events have no counters that are read at each enter and leave. They are last, so the other stores are shared.
@pytest.mark.parametrize(
    "case", [case for case in CASES if case[0] != "json"], indirect=True, scope="module", ids=name_of
)
def test_counters(case):
    gains = list(oracles.counter_gains(case.trace))
    for key in ("path", "rank", "iteration"):
        agree(case.store, f"SELECT sum({COUNTER}) GROUP BY {key}", totals(gains, key))
    inclusive = inclusive_totals(gains) | {NONE: totals(gains, "region").get(NONE)}
    agree(case.store, f"SELECT inclusive({COUNTER}) GROUP BY region", inclusive)


def test_samples_get_the_state_in_force(case):
    placed = [sample | oracles.state_at(case.trace[sample["rank"], 0], sample["time"]) for sample in case.samples]
    for key in ("phase", "iteration", "path"):
        agree(case.store, f"SELECT sum(latency) GROUP BY {key}", totals(placed, key))


def test_energy_follows_the_share_rule(case):
    for key in ("phase", "rank", "region"):
        agree(case.store, f"SELECT sum(energy) GROUP BY {key}", totals(case.shares, key))
    inclusive = table(case.store, "SELECT inclusive(energy) GROUP BY region")
    attributed = {region: joules for region, joules in inclusive.items() if region not in (NONE, IDLE)}
    assert attributed == pytest.approx(inclusive_totals(case.shares), rel=1e-9)


def test_attributed_and_unattributed_energy_is_what_was_measured(case):
    measured = pytest.approx(sum(share["value"] for share in case.shares), rel=1e-9)
    assert value(case.store, "SELECT sum(energy)") == measured
    assert sum(filter(None, table(case.store, "SELECT sum(energy) GROUP BY iteration, path", 2).values())) == measured


def test_a_filter_changes_no_share(case):
    kept = [share for share in case.shares if share["rank"] == 1 and share["phase"] == "solve"]
    agree(case.store, "SELECT sum(energy) WHERE rank = 1 AND phase = 'solve' GROUP BY region", totals(kept, "region"))


@pytest.mark.parametrize("seed", range(4))
def test_spans_in_any_order(write, ingest, seed):
    rng = random.Random(seed)
    trace, spans, stack = {(0, 0): random_thread(rng, 0, TICKS)}, [], []
    for event in trace[0, 0]:
        if event.begins:
            stack.append({"ph": "X", "name": event.name, "ts": event.time // 1000})
            spans.append(stack[-1])
        else:
            span = stack.pop()
            span["dur"] = event.time // 1000 - span["ts"]
    # Only the order of the file tells how spans of the same start and end nest.
    places = {(span["ts"], span["dur"]): rng.random() for span in spans}
    spans.sort(key=lambda span: places[span["ts"], span["dur"]])
    with dask.config.set({"hpcperf.batch-rows": 3 + 5 * seed, "hpcperf.batch-bytes": 200}):
        store = ingest(write("spans.json", json.dumps(spans)))
    agree(store, "SELECT sum(duration) GROUP BY path", totals(oracles.busy_ticks(trace, TICK), "path"))


def test_time_ranges_clip(case):
    for measure, rows in (("duration", oracles.busy_ticks(case.trace, TICK)), ("energy", case.shares)):
        kept = [row for row in rows if 23 * TICK <= row["time"] < 81 * TICK]
        question = f"SELECT sum({measure}) WHERE time >= 2.3s AND time < 8.1s GROUP BY region"
        agree(case.store, question, totals(kept, "region"))


def test_time_bins_cut(case):
    for measure, rows in (("duration", oracles.busy_ticks(case.trace, TICK)), ("energy", case.shares)):
        found = by_bin(case.store, f"SELECT sum({measure}) GROUP BY time(2s), phase")
        assert found == pytest.approx(totals(binned(rows, 20), "bin", "phase"), rel=1e-9)
