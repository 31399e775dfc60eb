"""`correlate` on planted worlds, against SciPy and pandas, and on what it must refuse."""

import itertools
import json
from functools import partial

import dask
import numpy as np
import pandas as pd
import pytest
import thermal_worlds as worlds
from click.testing import CliRunner
from scipy import stats

import hpcperf
from hpcperf import HpcperfError
from hpcperf.analysis import drivers_fit
from hpcperf.cli import main


def by_driver(result):
    return result.to_pandas().set_index("driver")


def noted(result, *words):
    return any(all(word in note for word in words) for note in result.notes)


def require_planted(table):
    assert set(table.index[table["significant"]]) == set(table.index[:2]) == set(worlds.EFFECTS)
    for name, effect in worlds.EFFECTS.items():
        assert table.loc[name, "effect"] == pytest.approx(effect, rel=0.1)


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.mark.parametrize(
    ("rows", "time_constant", "delay"), [(300, 3, 0), (1440, 9, 2), (2500, 40, 30), (800, 0, 12), (800, 0, 0)]
)
def test_planted_drivers_are_found_with_their_effects(ingest, random, rows, time_constant, delay):
    store = ingest(worlds.planted(random, "n", rows, time_constant, delay))
    table = by_driver(hpcperf.correlate(store, "cpu_temp"))
    require_planted(table)
    assert table.loc["mem_bw", "time_constant"] == pytest.approx(5 * time_constant, rel=0.1, abs=2.5)
    assert table.loc["mem_bw", "delay"] == pytest.approx(5 * delay, abs=5)
    assert table.loc["mem_bw", "unit"] == "degC/(GB/s)"


def test_gaps_jitter_and_a_slower_driver_leave_the_effects(ingest, random):
    data = worlds.planted(random, "n", 2000, others=1).drop(index=[*range(300, 360), *range(900, 1200), 1500])
    data["time"] += pd.to_timedelta(random.integers(-300, 300, len(data)), "ms")
    slower = data[["time", "node", "aux0"]][::12]
    require_planted(by_driver(hpcperf.correlate(ingest(data.drop(columns="aux0"), slower), "cpu_temp")))


def test_a_driver_that_is_read_seldom_is_named_with_a_step(ingest, random):
    data = worlds.planted(random, "n", others=0)
    store = ingest(data.drop(columns="mem_bw (GB/s)"), data[["time", "node", "mem_bw (GB/s)"]][::6])
    assert noted(hpcperf.correlate(store, "cpu_temp"), "mem_bw (every 30s)", "--step 1min")
    assert not noted(hpcperf.correlate(store, "cpu_temp", step="30s"), "Read less often")


def test_each_driver_can_have_its_own_delay(ingest, random):
    fast, slow = (worlds.autoregressive(random, 1500, 0.8) for _ in range(2))
    y = 2 * fast + 3 * worlds.lagged(slow, 6, 40) + 0.2 * random.normal(size=1500)
    table = by_driver(hpcperf.correlate(ingest(worlds.table("n", 1, {"y": y, "fast": fast, "slow": slow})), "y"))
    assert table.loc[["fast", "slow"], "effect"].tolist() == pytest.approx([2, 3], rel=0.03)
    assert table.loc[["fast", "slow"], "delay"].tolist() == pytest.approx([0, 40], abs=1)
    assert table.loc["fast", "lag"] == 0
    assert 40 <= table.loc["slow", "lag"] <= 46


def test_correlations_equal_scipys_over_nodes_and_holes(ingest, random):
    data = worlds.many(worlds.planted, 3, rows=300, others=1)
    data["aux0"] = data["aux0"].round(-1) + 30 * (data["node"] == "n1")
    data.loc[random.random(len(data)) < 0.05, "cpu_temp (degC)"] = np.nan
    table = by_driver(hpcperf.correlate(ingest(data), "cpu_temp"))
    data = data.dropna().rename(columns=lambda name: name.split()[0])
    about_levels = (
        data[[*table.index, "cpu_temp"]] - data.groupby("node")[[*table.index, "cpu_temp"]].transform("mean").values
    )
    for name, row in table.iterrows():
        assert row["n"] == len(data)
        assert row["r"] == pytest.approx(stats.pearsonr(data[name], data["cpu_temp"])[0], abs=1e-9)
        assert row["spearman"] == pytest.approx(stats.spearmanr(data[name], data["cpu_temp"])[0], abs=1e-9)
        assert row["r_within"] == pytest.approx(about_levels[name].corr(about_levels["cpu_temp"]), abs=1e-9)


def test_effects_agree_with_statsmodels(ingest, random):
    from statsmodels.regression.linear_model import GLSAR
    from statsmodels.stats.multitest import multipletests

    x = np.array([worlds.autoregressive(random, 3000, 0.9) for _ in range(3)])
    y = np.array([1.0, 0.1, 0.0]) @ x + worlds.autoregressive(random, 3000, 0.8)
    table = by_driver(hpcperf.correlate(ingest(worlds.table("n", 1, {"y": y, "a": x[0], "b": x[1], "c": x[2]})), "y"))
    table, oracle = table.sort_index(), GLSAR(y, np.c_[x.T, np.ones(3000)], 8).iterative_fit(8)
    assert table["effect"].tolist() == pytest.approx(oracle.params[:3], abs=2e-3)
    assert (table["effect_high"] - table["effect"]).tolist() == pytest.approx(1.96 * oracle.bse[:3], rel=0.35)
    assert table["q"].tolist() == pytest.approx(multipletests(table["p"], method="fdr_by")[1])


def test_unrelated_slow_pairs_are_seldom_significant(ingest):
    kinds = itertools.islice(itertools.cycle(worlds.SLOW), 84)
    data = pd.concat(worlds.unrelated(np.random.default_rng(n), f"n{n}", kind, 300) for n, kind in enumerate(kinds))
    table = hpcperf.correlate(ingest(data), "y", by="node").to_pandas()
    assert np.mean([stats.pearsonr(node["x"], node["y"]).pvalue < 0.05 for _, node in data.groupby("node")]) > 0.5
    by_chance = stats.binom.ppf(0.95, len(table), 0.05)  # benchmarks/calibration.py has enough pairs to tell 8 %
    assert table["significant"].sum() <= by_chance
    assert (table["p_r"] < 0.05).sum() <= by_chance


def test_intervals_cover_the_truth(ingest):
    store = ingest(worlds.many(worlds.planted, 30, rows=400, noise=0.4, kept=0.8, others=2))
    table = hpcperf.correlate(store, "cpu_temp", by="node").to_pandas()
    assert 0.9 <= worlds.covers(table, "effect", table["driver"].map(worlds.EFFECTS).fillna(0)).mean() <= 0.99


def test_copies_of_a_node_are_no_new_evidence(ingest, random):
    one = worlds.planted(random, "n", rows=400, others=0)
    alone, copied = (
        by_driver(hpcperf.correlate(ingest(pd.concat(one.assign(node=f"n{n}") for n in range(count))), "cpu_temp"))
        for count in (1, 9)
    )
    assert (copied["effect_high"] - copied["effect"]).tolist() == pytest.approx(
        (alone["effect_high"] - alone["effect"]).tolist(), rel=0.1
    )


def test_chunks_workers_and_sampling_change_nothing(ingest, monkeypatch):
    data = worlds.many(worlds.planted, 40, rows=200, others=1)
    whole = by_driver(hpcperf.correlate(ingest(data), "cpu_temp"))
    with dask.config.set({"hpcperf.chunk-rows": 150, "scheduler": "synchronous"}):
        store = ingest(data[::-1])
        pd.testing.assert_frame_equal(by_driver(hpcperf.correlate(store, "cpu_temp")), whole, rtol=1e-7)
    monkeypatch.setattr(drivers_fit, "_PILOT_ROWS", 1000)
    sampled = by_driver(hpcperf.correlate(store, "cpu_temp"))
    require_planted(sampled)
    assert sampled["r"].tolist() == pytest.approx(whole["r"].tolist())
    assert sampled["spearman"].tolist() == pytest.approx(whole["spearman"].tolist(), abs=0.01)
    assert ((sampled["effect"] - whole["effect"]).abs() < whole["effect_high"] - whole["effect"]).all()


def test_a_counter_is_its_rate_and_a_rack_sensor_reaches_its_nodes(ingest, write, random):
    inlets = {rack: 20 + worlds.autoregressive(random, 600, 0.9) for rack in ("r1", "r2")}
    nodes = []
    for node, rack in (("a1", "r1"), ("a2", "r1"), ("b1", "r2")):
        rate = 50 + 10 * worlds.autoregressive(random, 600, 0.9)
        y = 0.3 * rate + 2 * inlets[rack] + 0.05 * random.normal(size=600)
        nodes.append(worlds.table(node, 10, {"y": y, "reads": 10 * rate.cumsum()}))
    site = "".join(
        f'[[nodes]]\nhosts = "{hosts}"\nrack = "{rack}"\n[[sensors]]\nname = "{rack}_inlet"\ncovers = "rack:{rack}"\n'
        'measures = "temperature[degC]:mean"\n'
        for hosts, rack in (("a[1-2]", "r1"), ("b1", "r2"))
    )
    store = ingest(pd.concat(nodes), column=["y=y:mean", "reads=reads:counter"])
    racks = worlds.table("", 10, {f"{rack}_inlet": values for rack, values in inlets.items()}).drop(columns="node")
    store = hpcperf.ingest(store, racks, site=write("site.toml", site))
    assert by_driver(hpcperf.correlate(store, "y"))["effect"].to_dict() == pytest.approx(
        {"reads": 0.3, "inlet": 2}, 0.01
    )


def test_devices_are_paired_with_their_own_series(ingest, random):
    loads = [100 + 30 * worlds.autoregressive(random, 400, 0.9) for _ in range(2)]
    columns = {f"t{n}": 30 + 0.2 * load + 0.1 * random.normal(size=400) for n, load in enumerate(loads)}
    meanings = [f"t{n}=gpu_temp[degC]@device:{n}" for n in range(2)] + [f"u{n}=util@device:{n}" for n in range(2)]
    store = ingest(worlds.table("n", 1, columns | {"u0": loads[0], "u1": loads[1]}), column=meanings)
    table = hpcperf.correlate(store, "gpu_temp", by="node").to_pandas()
    assert table["node"].tolist() == ["n device 0", "n device 1"]
    assert table["effect"].tolist() == pytest.approx([0.2, 0.2], rel=0.01)


def test_phases_are_drivers_against_the_lowest(ingest, random):
    readings, intervals = worlds.phased_node(random, "n")
    store = hpcperf.ingest(
        ingest(readings, column=worlds.POWER_COLUMN), intervals, format="intervals", run="a", phase="*"
    )
    result = hpcperf.correlate(store, "power", "phase")
    effects = by_driver(result)["effect"]
    assert noted(result, "in place of phase write")
    assert effects.dropna().to_dict() == pytest.approx({"phase solve": 180, "phase halo": 70}, rel=0.01)
    effects = by_driver(hpcperf.correlate(store, "power"))["effect"]  # idle time around the run sets the level
    assert effects["phase write"] == pytest.approx(40, rel=0.02)


def test_collinear_drivers_and_copies_of_the_target_are_named(ingest, random):
    load, other = (worlds.autoregressive(random, 300, 0.9) for _ in range(2))
    power = 200 + 20 * load + random.normal(size=300)
    columns = {"power (W)": power, "energy (J)": power.cumsum(), "load": load, "load_percent": 100 * load}
    result = hpcperf.correlate(
        ingest(worlds.table("n", 1, columns | {"other": other, "twin": power, "flat": 3.0})), "power"
    )
    table = by_driver(result)
    assert table.loc["load", "effect"] == pytest.approx(20, rel=0.02)
    assert table.loc[["load_percent", "twin", "flat"], "effect"].isna().all()
    assert np.isnan(table.loc["flat", "r"]) and "energy" not in table.index
    for words in (
        ("load_percent is collinear with load",),
        ("A copy", "twin"),
        ("Constant", "flat"),
        ("itself", "energy"),
    ):
        assert noted(result, *words)


def test_periods_years_apart_warn_of_a_turned_sign_and_need_no_grid_between(ingest, random):
    x = random.normal(size=400) + np.repeat([0, 10], 200)
    data = worlds.table("n", 0.001, {"x": x, "y": -x + np.repeat([0, 30], 200) + 0.3 * random.normal(size=400)})
    data.loc[200:, "time"] += pd.Timedelta(days=3000)
    result = hpcperf.correlate(store := ingest(data), "y")
    (row,) = result.rows()
    assert result.notes[0].startswith("Warning") and row["r"] > 0.9
    assert row["effect"] == pytest.approx(-1, abs=0.05)
    each = [stats.pearsonr(part["x"], part["y"])[0] for part in (data[:200], data[200:])]
    assert result.details["periods"].to_pandas()["r"].tolist() == pytest.approx(each)
    assert hpcperf.correlate(store, "y", by="period").to_pandas()["r"].tolist() == pytest.approx(each)


@pytest.mark.parametrize(
    ("target", "drivers", "options", "message"),
    [
        ("flat", ["x"], {}, "flat is constant"),
        ("y", ["flat"], {}, "Constant: flat"),
        ("y", ["later"], {}, "do not overlap in time"),
        ("y", ["brief"], {}, "too little data"),
        ("y", ["far"], {}, "not measured where"),
        ("y", [], {"since": "2030-01-01"}, "no overlap in time"),
        ("y", [], {"step": "30s"}, "too little data"),
        ("y", [], {"step": "1ms"}, "finer than the readings"),
        ("y", ["y"], {}, "the target itself"),
        ("y", ["xx"], {}, "no measure 'xx'"),
        ("y", ["phase"], {}, "No traced run"),
        ("y", [], {"by": "user"}, "use node or period"),
        ("y", [], {"node": "m*"}, "no readings of the target"),
    ],
)
def test_refusals_say_which(ingest, random, target, drivers, options, message):
    data = worlds.table("n", 1, {"y": random.normal(size=100), "x": random.normal(size=100), "flat": 0.1})
    later = data[["node"]].assign(time=data["time"] + pd.Timedelta(days=1), later=data["x"])
    store = ingest(
        data, later, worlds.table("n", 1, {"brief": np.arange(9.0)}), worlds.table("o", 1, {"far": data["x"]})
    )
    with pytest.raises(HpcperfError, match=message):
        hpcperf.correlate(store, target, *drivers, **options)


def test_the_command_prints_the_fixed_columns_and_the_result_plots(shared_data, ingest):
    import holoviews as hv

    store = ingest(shared_data / "planted/heat-drivers/node.csv")
    printed = json.loads(CliRunner().invoke(main, ["correlate", str(store.path), "cpu_temp", "--json"]).stdout)
    assert {"driver", "r", "p", "lag", "effect", "effect_low", "effect_high", "significant"} <= printed["rows"][
        0
    ].keys()
    require_planted(pd.DataFrame(printed["rows"]).set_index("driver"))
    assert any("associations" in note for note in printed["notes"])
    assert len(hv.render(hpcperf.correlate(store, "cpu_temp").plot()).children) == 3


def test_memory_traffic_leads_the_drivers_of_emmys_power(shared_data, ingest):
    folder = shared_data / "clustercockpit/emmy-archive"
    table = by_driver(hpcperf.correlate(ingest(folder), "power"))
    assert table.index[0] == "mem_bw" and table["significant"].iloc[0]
    for name, r in json.loads((folder / "expected.json").read_text())["pearson_power_vs"].items():
        assert table.loc[name, "r"] == pytest.approx(r, abs=1e-6)


def test_the_esif_excerpts_raise_the_warning(shared_data, ingest):
    store = ingest(*sorted((shared_data / "facility/esif-hourly-excerpts").glob("*.csv")))
    for drivers in ((), ("temp_c",)):
        result = hpcperf.correlate(store, "total_kw", *drivers)
        assert noted(result, "Warning", "temp_c (r = +0.93 pooled, but -0.50 and -0.15 apart)")
        assert not by_driver(result).loc["temp_c", "significant"]


def test_power_heats_the_biohpc_gpu(shared_data, ingest):
    first = (
        ingest(shared_data / "telemetry/gpu-hourly-biohpc/cbsugpu09_usage_stats.txt")
        .ask("what heats the gpu")
        .rows()[0]
    )
    assert (first["driver"], first["significant"]) == ("powerave", True)
    assert first["r"] == pytest.approx(0.9630182613777, abs=1e-3)


def test_a_meter_that_does_not_exist_is_refused(ingest):
    times = pd.date_range("2026-01-01", periods=60, freq="s")
    watts = np.random.default_rng(0).uniform(100, 200, len(times))
    store = ingest(pd.DataFrame({"time": times, "node": "n1", "power [W]": watts, "cpu_temp [C]": watts / 3}))
    for analyse in (partial(hpcperf.correlate, store, "cpu_temp"), partial(hpcperf.heat, store)):
        with pytest.raises(HpcperfError, match="there is no meter 'wall'"):
            analyse(meter="wall")
