"""A fit keeps the rules of every answer: it adds up to the meter, and no filter or chunking changes a figure."""

import gzip
import json

import dask
import numpy as np
import pandas as pd
import pytest
from fit_worlds import PHASES, SECOND, START, World, load, make_world, timeline

import hpcperf

KEYS = ["phase", "region", "path", "rank", "thread", "iteration", "node", "device", "run", "job", "rack", "time(7s)"]
SITE = """
[energy]
price = "tariff"
[[nodes]]
hosts = "cn[0-1]"
rack = "r1"
[[nodes]]
hosts = "cn2"
rack = "r2"
"""


def stamp(seconds):
    return f"{pd.Timestamp(START + seconds * SECOND):%Y-%m-%dT%H:%M:%S}"


def joules(store, keys, where="", measure="sum(energy)", rule="fit"):
    question = f"SELECT {measure} AS joules {where and 'WHERE ' + where} {keys and 'GROUP BY ' + keys}"
    frame = store.ask(question, attribution=rule).to_pandas()
    names = [name for name in frame if not name.startswith("joules")]
    return frame.astype(dict.fromkeys(names, str)).set_index(names) if names else frame


def busy_machine(folder):
    """Run a, with threads, in job 1 on three nodes. Run b, in job 2, shares cn0 for a time. Meters have a gap."""
    random = np.random.default_rng(3)
    first, second = make_world(random, 90, nodes=3), make_world(random, 40, nodes=1, ranks=1)
    worker = timeline(random, 90).assign(rank=0, node="cn0", thread=1)
    first.spans = pd.concat([first.spans, worker[worker.region != "solve"]], ignore_index=True)
    second.spans[["start", "end"]] += 30 * SECOND + 1234
    both = World(pd.concat([first.spans, second.spans.assign(rank=99)]), first.idle)
    meter = both.meter(random, lag=0.3)
    meter = meter[(meter.node != "cn1") | ~meter.time.between(START + 50 * SECOND, START + 65 * SECOND)]
    (folder / "site.toml").write_text(SITE)
    (folder / "sacct.txt").write_text(
        "JobID|User|State|Start|End|NodeList|NCPUS\n"
        f"1|ada|COMPLETED|{stamp(-5)}|{stamp(95)}|cn[0-2]|24\n2|bob|COMPLETED|{stamp(28)}|{stamp(72)}|cn0|4\n"
    )
    tariff = pd.DataFrame({"time": START + np.arange(-60, 200, 13) * SECOND, "tariff": random.uniform(1e5, 9e5, 20)})
    path = folder / "store"
    for name, job, world in (("a", 1, first), ("b", 2, second)):
        hpcperf.ingest(path, world.trace(), format="intervals", run=name, phase=list(PHASES), set={"job": job})
    hpcperf.ingest(path, tariff)
    return hpcperf.ingest(path, meter, folder / "sacct.txt", site=folder / "site.toml")


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return busy_machine(tmp_path_factory.mktemp("machine"))


@pytest.mark.parametrize("key", KEYS)
def test_every_grouping_adds_up_to_the_meter(machine, key):
    found = joules(machine, f"{key}, activity")
    assert found.joules.sum() == pytest.approx(joules(machine, "", rule="share").joules[0], rel=1e-9)
    known = found.dropna()
    assert len(known) > len(found) / 2
    assert np.all((known.joules_low >= 0) & (known.joules_low <= known.joules) & (known.joules <= known.joules_high))


@pytest.mark.parametrize("measure", ["sum(energy)", "sum(cost)"])
def test_jobs_runs_and_nodes_get_what_they_get_by_shares(machine, measure):
    fitted = joules(machine, "job, run, node, phase", measure=measure).joules.groupby(["job", "run", "node"]).sum()
    shared = joules(machine, "job, run, node", measure=measure, rule="share").joules
    assert fitted.to_dict() == pytest.approx(shared.to_dict(), rel=1e-9)


@pytest.mark.parametrize(
    ("key", "value"),
    [("rank", "1"), ("node", "'cn1'"), ("rack", "'r1'"), ("run", "'b'"), ("job", "'1'"), ("iteration", "7"),
     ("region", "'halo'"), ("thread", "'1'"), ("user", "'bob'")],
)  # fmt: skip
def test_a_filter_changes_no_figure_and_no_interval(machine, key, value):
    keys = ", ".join(dict.fromkeys([key, "run", "phase"]))
    filtered = joules(hpcperf.open(machine.path), keys, f"{key} = {value}")
    assert len(filtered)
    pd.testing.assert_frame_equal(filtered, joules(machine, keys).loc[filtered.index], rtol=1e-9)


def test_a_range_of_time_is_the_sum_of_its_bins(machine):
    bins = joules(machine, "phase, time(5s)", "run = 'a'").joules.reset_index()
    inside = bins[bins.time.between(str(pd.Timestamp(stamp(20), tz="UTC")), str(pd.Timestamp(stamp(39), tz="UTC")))]
    found = joules(hpcperf.open(machine.path), "phase", "run = 'a' AND time BETWEEN 20s AND 40s").joules
    assert found.to_dict() == pytest.approx(inside.groupby("phase").joules.sum().to_dict(), rel=1e-9)


def test_chunking_changes_nothing(machine, tmp_path):
    with dask.config.set({"hpcperf.chunk-rows": 37}):
        found = joules(busy_machine(tmp_path), "run, phase, node")
    pd.testing.assert_frame_equal(found, joules(machine, "run, phase, node"), rtol=1e-9)


def test_a_counter_adds_up_at_every_reading(tmp_path):
    random = np.random.default_rng(0)
    world = make_world(random, 60.5)
    store = load(tmp_path / "store", world, world.meter(random))
    found = joules(store, "node, time(1s), phase").joules.groupby(["node", "time"]).sum()
    assert found.to_dict() == pytest.approx(joules(store, "node, time(1s)").joules.to_dict(), rel=1e-9)


def test_arithmetic_on_one_figure_keeps_its_interval(machine):
    question = (
        "SELECT sum(energy) AS e, sum(duration) AS t, sum(energy) / sum(duration) AS w, 1 / sum(energy) AS r, "
        "sum(energy) - sum(energy) AS z WHERE run = 'a' AND phase = 'halo'"
    )
    (row,) = machine.ask(question, attribution="fit").rows()
    assert list(row) == ["e", "t", "w", "r", "z", "e_low", "e_high", "w_low", "w_high", "r_low", "r_high"]
    assert (row["w_low"], row["r_low"]) == pytest.approx((row["e_low"] / row["t"], 1 / row["e_high"]))


def test_inclusive_holds_what_is_nested(tmp_path):
    random = np.random.default_rng(1)
    world = make_world(random, 200)
    meter, truth = world.meter(random, noise=0.3), world.truth("region")
    ends = world.spans.groupby(["rank", "node", "thread"]).agg(start=("start", "min"), end=("end", "max"))
    world.spans = pd.concat([ends.reset_index().assign(region="main", iteration=0), world.spans])
    found = joules(load(tmp_path / "store", world, meter), "region", "region IS NOT NULL", "inclusive(energy)").joules
    assert found.to_dict() == pytest.approx(truth | {"main": sum(truth.values())}, rel=0.02)


def test_threads_get_their_own_draw_and_share_their_ranks_base(tmp_path):
    random = np.random.default_rng(2)
    world = make_world(random, 300, nodes=1, ranks=1)
    worker = timeline(random, 300, {"solve": (0.3, 0.0), "pack": (0.2, 25.0)}).assign(rank=0, node="cn0", thread=1)
    worker = worker[worker.region == "pack"]
    world.spans = pd.concat([world.spans, worker], ignore_index=True)
    found = joules(load(tmp_path / "store", world, world.meter(random, noise=0.3)), "region").joules
    seconds = (worker.end - worker.start).sum() / SECOND
    assert found["pack"] == pytest.approx((25 + world.idle["cn0"] / 2) * seconds, rel=0.03)


def _events(spans, **fields):
    return [
        {"ph": "X", "name": span.region, "ts": (span.start - START) / 1e3, "dur": (span.end - span.start) / 1e3}
        | fields
        for span in spans.itertuples()
    ]


def test_kernels_are_fitted_to_their_device_and_the_host_to_the_rest(tmp_path):
    random = np.random.default_rng(4)
    host = make_world(random, nodes=1, ranks=1)
    kernels = timeline(random, 300, {"gemm": (0.1, 300.0), "gap": (0.1, 0.0), "copy": (0.08, 80.0)})
    gpu = World(kernels.assign(rank=0, node="cn0", thread=7), {"cn0": 50.0})
    events = _events(host.spans, pid=1, tid=1, cat="phase")
    events += _events(kernels[kernels.region != "gap"], pid=0, tid=7, cat="kernel", args={"device": 0, "stream": 7})
    trace = {"distributedInfo": {"rank": 0}, "host_name": "cn0", "baseTimeNanoseconds": START, "traceEvents": events}
    (tmp_path / "trace.json.gz").write_bytes(gzip.compress(json.dumps(trace).encode()))
    meter, device = host.meter(random, noise=0.3), gpu.meter(random, noise=0.3)["energy (J)"]
    meter = meter.assign(**{"energy (J)": meter["energy (J)"] + device, "gpu (J)": device})
    hpcperf.ingest(tmp_path / "store", tmp_path / "trace.json.gz", run="run")
    store = hpcperf.ingest(tmp_path / "store", meter, column="gpu=gpu_energy[J]:counter@device:0")
    found = joules(store, "region", rule="auto").joules
    truth = host.truth("region") | gpu.truth("region")
    assert found.drop("(idle)").to_dict() == pytest.approx({k: v for k, v in truth.items() if k != "gap"}, rel=0.02)
    assert found.sum() == pytest.approx(joules(store, "").joules[0], rel=1e-9)


def test_a_racks_meter_is_fitted_to_all_its_nodes(tmp_path):
    random = np.random.default_rng(6)
    world = make_world(random)
    world.idle["cn1"] = world.idle["cn0"]
    meter = world.meter(random, noise=0.2).groupby("time", as_index=False)["energy (J)"].sum()
    (tmp_path / "site.toml").write_text('[[sensors]]\nname = "energy"\ncovers = "nodes:cn[0-1]"\n')
    found = joules(load(tmp_path / "store", world, meter, site=tmp_path / "site.toml"), "phase", rule="auto").joules
    assert found.drop("(idle)").to_dict() == pytest.approx(world.truth("region"), rel=0.02)


def test_a_handle_fits_once(machine):
    store, question = hpcperf.open(machine.path), "SELECT sum(energy) WHERE run = 'a' GROUP BY "
    assert "fit of run a" in store.ask(question + "phase").plan
    again = store.ask(question + "rank")
    assert "fit of run a" not in again.plan and "fitted to contexts" in again.plan


def test_a_condition_restricts_a_question(machine):
    question = "SELECT sum(energy) WHERE run = 'a' {} GROUP BY phase"
    expected = machine.ask(question.format("AND (rank = 1 OR rank = 2)")).rows()
    assert machine.ask(question.format(""), where="rank = 1 OR rank = 2").rows() == expected
    with pytest.raises(hpcperf.HpcperfError, match="more than a condition"):
        machine.ask(question.format(""), where="rank = 1 GROUP BY node")


def test_a_cluster_gives_the_same(machine):
    from distributed import Client

    expected = joules(machine, "run, phase")
    with Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None, protocol="inproc://"):
        pd.testing.assert_frame_equal(joules(hpcperf.open(machine.path), "run, phase"), expected)


@pytest.mark.parametrize("seed", range(6))
def test_awkward_meters_add_up_whatever_the_chunks(tmp_path, seed):
    """Of each kind, with uneven stamps, missed readings and a gap, and ending before the run does."""
    random = np.random.default_rng(seed)
    kind = ("counter", "delta", "instant", "mean", "mean_next", "held")[seed]
    world = make_world(random, 50, nodes=1, phases={"solve": (0.05, 60.0), "halo": (0.02, 20.0)})
    meter = world.meter(random, {"delta": "mean", "held": "instant"}.get(kind, kind), lag=random.random())
    meter = meter.set_axis(["time", "node", "value"], axis=1)
    meter["time"] += random.integers(0, SECOND // 5, len(meter))
    seconds = (meter.time - START) / SECOND
    meter = meter[(random.random(len(meter)) > 0.1) & ~seconds.between(15, 28) & (seconds < 46)]
    column = f"reading={'energy[J]' if kind in ('counter', 'delta') else 'power[W]'}:{kind}"
    answers = []
    for rows in (11, 1 << 19):
        with dask.config.set({"hpcperf.chunk-rows": rows}):
            store = load(tmp_path / str(rows), world, meter.rename(columns={"value": "reading"}), column=column)
            answers.append(joules(store, "phase, time(10s)"))
    pd.testing.assert_frame_equal(*answers, rtol=1e-9)
    assert answers[0].joules.sum() == pytest.approx(joules(store, "").joules[0], rel=1e-9)
    assert answers[0].joules.min() > 0
