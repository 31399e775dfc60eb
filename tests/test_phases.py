import json

import dask
import holoviews as hv
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.signal import periodogram

import hpcperf
from hpcperf.cli import main

EPOCH = 1_772_445_600
#: Watts and GB/s. Only the bandwidth tells `solve` from `copy`.
LEVELS = {"setup": (120, 5), "solve": (300, 20), "copy": (300, 90), "wait": (180, 5)}
PROGRAM = [("setup", 50), *[("solve", 30), ("copy", 12), ("wait", 8)] * 10, ("setup", 40)]
NAMES = {name: f"detected-{number}" for number, name in enumerate(LEVELS, 1)}
TRUTH = [name for name, seconds in PROGRAM for _ in range(seconds)]
GAINS = {"cn01": 1.0, "cn02": 1.12, "cn03": 0.9}
BY_PHASE = "SELECT sum(duration), sum(energy) GROUP BY phase"
JOBS = """JobID|User|State|Start|End|NCPUS|NodeList
7|ada|COMPLETED|2026-03-02T10:00:00|2026-03-02T10:09:50|8|cn[01-02]
8|bob|COMPLETED|2026-03-02T10:00:00|2026-03-02T10:09:50|4|cn02
"""
MEANS = "power=power[W]:mean", "mem_bw=mem_bw[GB/s]:mean"


def readings(start=EPOCH):
    """Each is the mean of the second that it ends. The nodes' hardware differs."""
    random, levels = np.random.default_rng(0), np.array([LEVELS[name] for name in TRUTH])
    frames = []
    for node, gain in GAINS.items():
        power, bandwidth = (levels * [gain, 1] + random.normal(size=levels.shape) * [3, 1]).T
        time = start + 1 + np.arange(len(TRUTH))
        frames.append(pd.DataFrame({"time": time, "node": node, "power": power, "mem_bw": bandwidth}))
    return pd.concat(frames, ignore_index=True)


def one_node(values, name="power (W)"):
    return pd.DataFrame({"time": EPOCH + np.arange(len(values)), "node": "cn01", name: values})


def table(store, question):
    return {key: tuple(values) for key, *values in (row.values() for row in store.ask(question).rows())}


def says(result, text):
    return any(text in note for note in result.notes)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return hpcperf.ingest(tmp_path_factory.mktemp("planted") / "store", readings(), column=MEANS)


def test_planted_phases_have_one_name_on_unequal_nodes(planted):
    result = hpcperf.phases(planted)
    segments = result.details["segments"].to_pandas()
    for _, own in segments.groupby("node"):
        assert list(zip(own["phase"], own["duration"], strict=True)) == [(NAMES[n], s) for n, s in PROGRAM]
        assert own["iteration"].iloc[1:-1].tolist() == np.repeat(range(10), 3).tolist()
    kinds = result.to_pandas().set_index("phase")
    gain = np.mean(list(GAINS.values()))
    assert kinds[["power", "mem_bw"]].to_numpy() == pytest.approx(np.array([*LEVELS.values()]) * [gain, 1], abs=0.7)
    assert kinds.loc["detected-2", ["period", "iterations", "nodes", "occurrences"]].tolist() == [50, 10, 3, 30]
    assert says(result, "detected, not measured") and says(result, "10 iterations, with a period of 50 s")
    assert len(result.plot()) == 5 and hv.render(result.plot())


def test_options_narrow_the_search(planted):
    assert len(hpcperf.phases(planted, metric="power")) == 3
    assert len(hpcperf.phases(planted, kinds=2)) == 2
    assert len(hpcperf.phases(planted, metric="power", min_change="90%")) == 0
    assert [row["node"] for row in hpcperf.phases(planted, node="cn[02-03]", show="loops").rows()] == ["cn02", "cn03"]
    assert hpcperf.phases(planted, step="2s", show="loops").rows()[0]["period"] == 50


def test_chunks_and_workers_change_nothing(planted, ingest):
    with dask.config.set({"hpcperf.chunk-rows": 97, "scheduler": "sync"}):
        chunked = hpcperf.phases(ingest(readings(), column=MEANS), show="segments")
    pd.testing.assert_frame_equal(chunked.to_pandas(), hpcperf.phases(planted, show="segments").to_pandas())


def test_a_counter_is_searched_as_a_rate_and_a_gap_is_in_no_phase(ingest):
    random = np.random.default_rng(0)
    joules = np.cumsum(np.append(0, np.repeat([100, 250, 100], 100) + random.normal(size=300)))
    result = hpcperf.phases(ingest(one_node(joules, "energy (J)").drop(range(131, 160))), show="segments")
    found = [(row["phase"], row["duration"], round(row["power"])) for row in result.rows()]
    assert found == [
        ("detected-1", 100, 100),
        ("detected-2", 30, 250),
        ("detected-2", 40, 250),
        ("detected-1", 100, 100),
    ]
    assert says(result, "10 % of the time lies in gaps")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.full(100, 200.0), "are constant"),
        (np.random.default_rng(0).normal(200, 10, 500), "noise and drift"),
        (np.random.default_rng(0).normal(200, 10, 100).repeat(10), "repeats each value for up to 10 steps"),
        (np.linspace(10, 40, 900).round(), "noise and drift"),
    ],
)
def test_no_phases_is_an_answer_that_says_why(ingest, values, message):
    store = ingest(one_node(values))
    result = hpcperf.phases(store, apply=True)
    assert (len(result), store.runs) == (0, []) and says(result, message)
    assert hv.render(result.plot())


def test_stored_phases_answer_questions_and_can_be_removed(ingest):
    frame = readings()
    store = ingest(frame, column=MEANS)
    total = store.ask("SELECT sum(energy)").rows()
    for _ in range(2):  # the second replaces the first
        result = hpcperf.phases(store, apply=True)
    truth = frame.groupby(np.tile([NAMES[name] for name in TRUTH], 3))["power"].agg(["size", "sum"])
    assert table(store, BY_PHASE) == {name: pytest.approx(row) for name, *row in truth.itertuples()}
    assert table(store, "SELECT sum(duration) GROUP BY iteration")[9] == (150,)
    assert says(store.ask(BY_PHASE), "not measured") and store.ask("SELECT sum(energy)").rows() == total
    assert says(result, "remove STORE --run detected-cn01-cn03")
    with pytest.raises(hpcperf.HpcperfError, match="detected before"):
        hpcperf.phases(store, node="cn02", apply=True)
    hpcperf.remove(store, run="detected-cn01-cn03")
    assert store.runs == [] and store.ask("SELECT sum(energy)").rows() == total


def test_the_phases_of_jobs_divide_their_energy_and_change_none(ingest, write):
    store = ingest(readings(), column=MEANS)
    hpcperf.ingest(store, write("sacct.txt", JOBS))
    by_job = table(store, "SELECT sum(energy) GROUP BY job")
    with pytest.raises(hpcperf.HpcperfError, match="--job ID"):
        hpcperf.phases(store, node="cn01", apply=True)
    for job in ("7", "8"):
        assert says(hpcperf.phases(store, job=job, apply=True), "Other jobs shared these nodes")
    assert table(store, "SELECT sum(energy) GROUP BY job") == {job: pytest.approx(j) for job, j in by_job.items()}
    for job in ("7", "8"):
        phases = table(store, f"SELECT sum(energy) WHERE job = {job} GROUP BY phase")
        assert list(phases) == list(NAMES.values()) and np.sum(list(phases.values())) == pytest.approx(by_job[job][0])


@pytest.mark.parametrize("start", [EPOCH, 0])
def test_a_run_of_readings_alone_gets_the_phases_itself(ingest, start):
    store = ingest(readings(start), column=[*MEANS, "time=time[s]"], run="app")
    question = "SELECT sum(energy), mean(mem_bw) WHERE run = 'app'"
    before = store.ask(question).rows()[0]
    assert says(hpcperf.phases(store, apply=True), "--source app.phases")
    assert store.runs == ["app"] and store.ask(question).rows()[0] == pytest.approx(before)
    assert table(store, BY_PHASE)["detected-2"][0] == 900
    hpcperf.remove(store, source="app.phases")
    assert store.ask(question).rows()[0] == before


@pytest.mark.parametrize("meters", [["power.draw (W)"], ["gpu0_power (W)", "gpu1_power (W)", "pkg_power (W)"]])
def test_the_energy_of_devices_goes_to_the_phases_too(ingest, meters):
    watts = np.repeat([50.0, 250.0], 100)
    store = ingest(one_node(watts, meters[0]).assign(**dict.fromkeys(meters[1:], watts)))
    hpcperf.phases(store, apply=True)
    joules = {phase: values[0] for phase, values in table(store, "SELECT sum(energy) GROUP BY phase").items()}
    expected = {"detected-1": 5000 * len(meters), "detected-2": 25_000 * len(meters)}
    assert joules == pytest.approx(expected, rel=0.01)


def test_nothing_is_stored_over_a_traced_run(ingest):
    store = ingest(readings(), column=MEANS)
    spans = pd.DataFrame({"start": [EPOCH + 20], "end": [EPOCH + 400], "region": "main", "node": "cn01"})
    hpcperf.ingest(store, spans, run="traced")
    assert len(hpcperf.phases(store)) == 4
    for options, message in ({"run": "traced"}, "is traced"), ({"node": "cn*"}, "would lose a share"):
        with pytest.raises(hpcperf.HpcperfError, match=message):
            hpcperf.phases(store, apply=True, **options)
    before = table(store, "SELECT sum(energy) GROUP BY run")["traced"]
    hpcperf.phases(store, node="cn02", apply=True)
    assert table(store, "SELECT sum(energy) GROUP BY run")["traced"] == before


@pytest.mark.parametrize("run", [None, "app"])
def test_a_trace_that_comes_later_loses_no_share_silently(ingest, run):
    store = ingest(readings(), column=MEANS, run=run)
    hpcperf.phases(store, apply=True)
    spans = pd.DataFrame({"start": [EPOCH + 20], "end": [EPOCH + 400], "region": "main", "node": "cn01", "rank": 7})
    hpcperf.ingest(store, spans, run="app")
    question = "SELECT sum(energy) WHERE run = 'app' GROUP BY region"
    with pytest.raises(hpcperf.HpcperfError, match="detected before") as refusal:
        store.ask(question)
    hpcperf.remove(store, source=str(refusal.value).split()[-1])
    assert list(table(store, question)) == ["main"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"node": "cn09"}, "no node 'cn09'"),
        ({"job": 3}, "no job '3'"),
        ({"run": "a", "job": 3}, "not both"),
        ({"metric": "mem_bww"}, "Did you mean 'mem_bw'"),
        ({"step": "10ms"}, "shorter than the step"),
        ({"step": "5min"}, "Too little data"),
        ({"min_change": 0}, "--min-change"),
        ({"kinds": 1}, "--kinds"),
        ({"show": "all"}, "--show"),
    ],
)
def test_refusals(planted, options, message):
    with pytest.raises(hpcperf.HpcperfError, match=message):
        hpcperf.phases(planted, **options)


def test_readings_of_another_time_or_of_no_clock(ingest, write):
    store = hpcperf.ingest(ingest(readings(EPOCH + 86_400), column=MEANS), write("sacct.txt", JOBS))
    with pytest.raises(hpcperf.HpcperfError, match="no overlap in time"):
        hpcperf.phases(store, job=7)
    store = ingest(readings(0), column=[*MEANS, "time=time[s]"])
    assert hpcperf.phases(store, show="segments").rows()[1]["start"] == 50
    with pytest.raises(hpcperf.HpcperfError, match="no wall clock"):
        hpcperf.phases(store, apply=True)


def test_the_command_prints_what_the_function_gives(planted):
    printed = CliRunner().invoke(main, ["phases", str(planted.path), "--node", "cn01", "--show", "segments", "--json"])
    assert json.loads(printed.stdout)["rows"] == hpcperf.phases(planted, node="cn01", show="segments").rows()


def test_the_simulated_stencil_shows_its_iterations(tmp_path):
    machine = hpcperf.simulate_machine(tmp_path / "machine", days=1, iterations=25)
    store = hpcperf.ingest(tmp_path / "store", machine.nodes, machine.jobs)
    assert [row["iterations"] for row in hpcperf.phases(store, job=1007, show="loops").rows()] == [25, 25]


def test_real_meters_show_the_kernels_that_the_trace_measured(shared_data, ingest):
    case = shared_data / "otf2" / "mi300-power"
    store = ingest(case, column="*energy_count*=energy[uJ]:counter")
    starts = hpcperf.phases(store, metric="power", show="segments").to_pandas()["start"]
    for kernel in json.loads((case / "expected.json").read_text())["energy_per_gpu_kernel"].values():
        assert np.abs(starts - kernel["start_s"]).min() < 0.02


def test_a_real_job_has_one_level_and_cycles_that_a_periodogram_confirms(shared_data, ingest):
    store = ingest(shared_data / "clustercockpit/emmy-archive/emmy")
    result = hpcperf.phases(store, metric=["power", "flops_any"])
    assert result.rows()[0]["share"] > 0.99 and result.rows()[0]["nodes"] == 32
    periods = result.details["cycles"].to_pandas().query("metric == 'flops_any'").set_index("node")["period"]
    flops = store.series("flops_any", step="1min").to_pandas().T.interpolate().dropna()
    frequencies, power = periodogram(flops, 1 / 60, axis=0)
    assert dict(periods) == pytest.approx(
        dict(zip(flops, 1 / frequencies[power.argmax(axis=0)], strict=True)), rel=0.05
    )
