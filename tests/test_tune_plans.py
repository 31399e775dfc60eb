"""Power plans, run on the simulator; estimates of power; and their pictures."""

import sys

import holoviews as hv
import msgspec
import numpy as np
import pandas as pd
import pytest

import hpcperf
from hpcperf import HpcperfError, tune
from hpcperf.model.power import Measurement, NodeProfile, read_plan, read_profile, write
from hpcperf.tuning.planning.forecast import Conditions, Forecast
from hpcperf.tuning.planning.program import Order, Program
from hpcperf.tuning.sequence import network
from hpcperf.views import Pareto, Timeline, Tuning


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nodes")
    nodes = hpcperf.simulate_frequencies(folder, seed=21, iterations=10)
    runs = {gigahertz: nodes.run(gigahertz * 1e9) for gigahertz in (3.0, 2.4, 1.8)}
    for gigahertz, run in runs.items():
        store = hpcperf.ingest(
            folder / "store", run.trace, run.power, run=f"at-{gigahertz}", set=f"frequency={gigahertz}GHz"
        )
    return nodes, runs, store


@pytest.mark.parametrize(("has_profile", "limit"), [(True, 0.03), (True, 0.1), (False, 0.1)])
def test_the_plan_saves_what_it_predicts_within_its_limit(world, tmp_path, has_profile, limit):
    nodes, runs, store = world
    options = {"run": "at-3.0", "profile": nodes.profile} if has_profile else {"run": "at-*"}
    result = tune.plan(store, max_slowdown=limit, output=tmp_path / "plan.json", **options)
    plan, single, governor = (row["predicted_saving"] for row in result.details["strategies"].rows())
    after = nodes.run(plan=tmp_path / "plan.json")
    assert abs(100 * (1 - after.joules / runs[3.0].joules) - plan) <= 2
    assert after.seconds <= (1 + limit) * runs[3.0].seconds
    ends = result.details["strategies"].rows()[0]
    assert ends["predicted_saving_low"] <= 100 * (1 - after.joules / runs[3.0].joules) <= ends["predicted_saving_high"]
    assert plan > max(single, governor)
    assert read_plan(tmp_path / "plan.json").phases == {row["phase"]: row["frequency"] for row in result.rows()}
    assert result.notes[0].startswith("Predicted, not measured")


def test_costly_switches_leave_one_frequency_and_no_slack_leaves_the_run_alone(world):
    nodes, _, store = world
    options = {"run": "at-3.0", "profile": nodes.profile}
    assert tune.plan(store, **options, switch_time="4s", show="strategies").rows()[0]["switches"] == 0
    assert {row["frequency"] for row in tune.plan(store, **options, max_slowdown=0).rows()} == {3e9}


def test_profiles_that_cannot_give_a_plan(world, tmp_path):
    nodes, _, store = world
    profile = read_profile(nodes.profile)
    for change, message in (({"frequency": None}, "fewer than two"), ({"power": None, "energy": None}, "no power")):
        measurements = [msgspec.structs.replace(one, **change) for one in profile.measurements]
        write(NodeProfile(measurements=measurements), tmp_path / "profile.json")
        with pytest.raises(HpcperfError, match=message):
            tune.plan(store, run="at-3.0", profile=tmp_path / "profile.json")
    with pytest.raises(HpcperfError, match="Too few points"):
        tune.plan(store, run="at-3.0")


def test_slack_absorbs_the_work_of_a_rank_that_would_wait():
    """Rank 0 packs for 1 s and then waits for rank 1, which solves for 4 s."""
    busy, wait = np.array([[1.0, 0], [0, 4]]), np.array([[0, 3.0], [0, 0]])
    order = Order(np.array([[0, 1.0], [0, 0]]), np.ones(2), pd.DataFrame())
    forecast = Forecast(Program("run", 4, 1, ["pack", "solve"], busy, wait, np.eye(2, 3), order, None, None, []), 0.5)
    stretch = np.array([[1, 1], [3, 1], [6, 1], [1, 2.0]])
    seconds, joules = forecast.totals(
        Conditions(stretch, np.full((4, 2), 100), np.full((4, 2), 20)), np.array([0, 0, 0, 2])
    )
    assert seconds.tolist() == [4, 4, 6, 9]
    assert joules[:2].tolist() == [2.5 * 100 + 1.5 * 20, 3.5 * 100 + 0.5 * 20]


def test_many_phases_are_searched_and_short_ones_are_not_switched_for(ingest, tmp_path, monkeypatch):
    monkeypatch.setattr("hpcperf.tuning.planning.planner._EVALUATIONS", 500)
    lengths = {f"p{number}": 1.0 for number in range(14)} | {"blink": 0.009}
    names = [
        name for phase in lengths for name in ((phase, "blink") if phase in ("p0", "p2", "p4", "p6") else (phase,))
    ]
    ends = np.cumsum([lengths[name] for name in names])
    trace = pd.DataFrame({"start[s]": np.r_[0, ends[:-1]], "end[s]": ends, "rank": 0, "region": names})
    measurements = [
        Measurement(
            pattern=pattern, frequency=clock * 1e9, time=3 / clock if pattern == "compute" else 1, power=50 * clock
        )
        for pattern in ("compute", "memory")
        for clock in (1, 2, 3, 1, 2, 3)
    ]
    write(NodeProfile(measurements=measurements, switch_time=1e-4), tmp_path / "profile.json")
    waiting = {f"p{number}": "memory" for number in range(1, 14, 2)} | {"blink": "memory"}
    store = ingest(trace, format="intervals", phase="*")
    result = tune.plan(store, profile=tmp_path / "profile.json", bound=waiting, max_slowdown="12%")
    planned = {row["phase"]: row["frequency"] for row in result.rows()}
    assert planned == {name: 1e9 if name in waiting and name != "blink" else 3e9 for name in lengths}


def nodes_with_lagging_power(random):
    """Power follows the load of the bins on both sides, which a model of one bin cannot see."""
    load = random.random((6, 400))
    power = 100 + 30 * load + 40 * np.roll(load, 1, axis=1) + 30 * np.roll(load, -1, axis=1)
    times = pd.date_range("2026-01-01", periods=400, freq="min")
    rows = pd.DataFrame({"time": np.tile(times, 6), "node": np.repeat(list("abcdef"), 400), "load": load.ravel()})
    return rows.assign(power=power.ravel())


MEANINGS = {"load": "load:mean_next", "power": "power[W]:mean_next"}


def test_the_sequence_model_wins_where_time_matters_and_its_estimates_stay_apart(ingest, monkeypatch):
    monkeypatch.setattr(network, "_UPDATES", 60)
    monkeypatch.setattr("hpcperf.tuning.sequence.estimate._FOLDS", 2)
    rows = nodes_with_lagging_power(np.random.default_rng(0))
    is_hidden = (rows["node"] == "f") | rows.index.isin(range(100, 200))
    store = ingest(rows.drop(columns="power"), rows[~is_hidden].drop(columns="load"), column=MEANINGS)
    before = store.ask("SELECT sum(energy)").rows()
    result = tune.estimate(store, apply=True)
    models = result.details["models"].to_pandas().set_index("model")
    assert models["chosen"]["sequence"] and models["mean_error"]["sequence"] < 0.5 * models["mean_error"]["linear"]
    nodes, hidden = result.to_pandas().set_index("node"), 60 * rows[is_hidden].groupby("node")["power"].sum()
    assert np.allclose(nodes["estimated_energy"][["a", "f"]], hidden, rtol=0.02)
    assert nodes["coverage"].tolist() == pytest.approx([75, 100, 100, 100, 100, 0])
    assert store.ask("SELECT sum(energy)").rows() == before
    both = store.ask("SELECT sum(energy) AS energy", meter="power,estimated_power")
    assert both.rows()[0]["energy"] == pytest.approx(before[0]["sum(energy)"] + nodes["estimated_energy"]["f"])
    assert "Estimated by a model, and not measured: the power of f." in both.notes
    hv.render(result.plot())


def test_a_front_says_which_energies_are_estimates(ingest, write):
    rows = nodes_with_lagging_power(np.random.default_rng(1)).query("node < 'd'")
    start, end = (f"{rows['time'].iloc[row]:%Y-%m-%dT%H:%M:%S}" for row in (10, 50))
    jobs = "".join(f"{job}|{start}|{end}|{node}|COMPLETED|{job}G\n" for job, node in enumerate("abc", 1))
    store = ingest(rows.drop(columns="power"), rows.query("node < 'c'").drop(columns="load"), column=MEANINGS)
    store = hpcperf.ingest(store, write("sacct.txt", f"JobID|Start|End|NodeList|State|ReqCPUFreq\n{jobs}"))
    tune.estimate(store, model="linear", apply=True)
    assert len(tune.front(store, over="ReqCPUFreq", all=True)) == 2
    mixed = tune.front(store, over="ReqCPUFreq", all=True, meter="power,estimated_power")
    assert len(mixed) == 3 and "Estimated by a model, and not measured: the power of c." in mixed.notes


def test_the_linear_model_is_scored_on_other_nodes(ingest, monkeypatch):
    monkeypatch.setitem(sys.modules, "autograd", None)
    rows = nodes_with_lagging_power(np.random.default_rng(1)).query("node < 'c'")
    store = ingest(rows.assign(power=100 + 50 * rows["load"] + 7 * (rows["node"] == "a")), column=MEANINGS)
    result = tune.estimate(store)
    assert [row["mean_error"] for row in result.rows()] == pytest.approx([7, 7], abs=0.01)
    assert any("[sequence]" in note for note in result.notes)
    with pytest.raises(HpcperfError, match="pip install"):
        tune.estimate(store, model="sequence")
    with pytest.raises(HpcperfError, match="Too few points"):
        tune.estimate(store, step="1h")


def test_the_slider_chooses_as_suggest_does(world):
    _, runs, store = world
    view = Tuning(store, over="frequency")
    assert view.pareto.result.details["measured"].to_pandas()["energy"].tolist() == pytest.approx(
        [run.joules for run in runs.values()], rel=1e-3
    )
    for limit in (0, 60):
        view.pareto.max_slowdown = limit / 100
        (choice,) = tune.suggest(store, over="frequency", max_slowdown=f"{limit}%").rows()
        assert view.pareto.choice["energy"] == choice["energy"]
    fastest = Pareto(tune.front(store, over="frequency"), max_slowdown=0)
    assert fastest.choice["configuration"] == "frequency=3.0 GHz"
    assert "Type the settings" in Tuning(store).problem


def test_the_plan_is_drawn(world):
    nodes, _, store = world
    result = tune.plan(store, run="at-3.0", profile=nodes.profile)
    lane = Timeline(store, run="at-3.0", plan=result, lanes=[])._shown.lanes["planned frequency"]
    planned = result.to_pandas()
    assert np.nanmean(lane.mean) == pytest.approx(
        np.average(planned["frequency"] / 1e9, weights=planned["time"]), rel=0.01
    )
    for drawn in (result, tune.place(store, run="at-3.0"), tune.predict(store, over="frequency", at="frequency=2")):
        assert hv.render(drawn.plot())


def test_time_outside_the_phases_saves_nothing(ingest, tmp_path):
    """Half of the run is in no region, and the other half could draw a third of the power for free."""
    trace = pd.DataFrame({"start[s]": [0, 3], "end[s]": [1, 4], "rank": 0, "region": "copy"})
    measurements = [
        Measurement(
            pattern=pattern, frequency=clock * 1e9, time=3 / clock if pattern == "compute" else 1, power=50 * clock
        )
        for pattern in ("compute", "memory")
        for clock in (1, 3, 1, 3)
    ]
    write(NodeProfile(measurements=measurements, switch_time=0), tmp_path / "profile.json")
    options = {"profile": tmp_path / "profile.json", "bound": "copy=memory", "max_slowdown": "20%"}
    result = tune.plan(ingest(trace, format="intervals", phase="copy"), **options, show="strategies")
    assert result.rows()[0]["predicted_saving"] == pytest.approx(100 / 3)
