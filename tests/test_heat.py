"""`heat` on worlds whose gains and degrees are known."""

import json

import holoviews as hv
import numpy as np
import pandas as pd
import pytest
import thermal_worlds as worlds
from click.testing import CliRunner

import hpcperf
from hpcperf import HpcperfError
from hpcperf.cli import main

NODES, OFFSETS = 24, {"n3": 6.0, "n17": 3.0}


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """Nodes with jobs, two of them hot; and `flat`, which never works."""
    folder, random = tmp_path_factory.mktemp("busy"), np.random.default_rng(3)
    nodes = [worlds.busy_node(random, f"n{n}", n, 600, OFFSETS.get(f"n{n}", 0.0)) for n in range(NODES)]
    readings, jobs = map(pd.concat, zip(*nodes, strict=True))
    idle = {"power": 100 + random.normal(0, 0.5, 600), "cpu_temp (degC)": 32 + random.normal(0, 0.2, 600)}
    racks = "".join(f'[[nodes]]\nhosts = "n[{6 * n}-{6 * n + 5}]"\nrack = "r{n}"\n' for n in range(4))
    (folder / "site.toml").write_text(racks)
    store = hpcperf.ingest(folder / "s.zarr", readings, worlds.table("flat", 10, idle), column=worlds.POWER_COLUMN)
    return hpcperf.ingest(store, worlds.write_jobs(folder / "sacct.txt", jobs), site=folder / "site.toml"), jobs


def phased(ingest, seed, column=worlds.POWER_COLUMN, **options):
    readings, intervals = worlds.phased_node(np.random.default_rng(seed), "n", **options)
    return hpcperf.ingest(ingest(readings, column=column), intervals, format="intervals", run="app", phase="*")


def test_gains_errors_and_hot_nodes(busy):
    result = hpcperf.heat(busy[0])
    table = result.to_pandas().set_index("node")
    assert table.index[table["hot"].eq(True)].tolist() == list(OFFSETS) == table.index[:2].tolist()
    assert table["excess"].tolist() == pytest.approx([OFFSETS.get(node, 0) for node in table.index], abs=0.5)
    assert np.isnan(table.loc["flat", "gain"]) and any("No model for flat" in note for note in result.notes)
    table = table.drop("flat")
    assert table["gain"].tolist() == pytest.approx([worlds.GAIN] * NODES, rel=0.03)
    assert worlds.covers(table, "gain", worlds.GAIN).mean() >= 0.85
    assert table["error"].median() == pytest.approx(np.hypot(0.15, 0.3), rel=0.25)
    assert result.units["gain"] == "degC/W" and len(hv.render(result.plot()).children) == 3


def test_racks_are_means_over_their_nodes(busy):
    table = hpcperf.heat(busy[0], by="rack").to_pandas().set_index("rack")
    assert table["gain"].tolist() == pytest.approx([worlds.GAIN] * 4, rel=0.03)
    assert table.loc["r0", "excess"] - table.loc["r1", "excess"] == pytest.approx(6 / 6, abs=0.15)


@pytest.mark.parametrize("meters", ["on half the nodes", "one for the rack", "one read only the day before"])
def test_a_racks_power_is_a_mean_over_the_nodes_that_its_meters_cover(ingest, write, meters):
    """Four nodes do the same work, and `n2` and `n3` lack either a meter or a thermometer."""
    node = worlds.busy_node(np.random.default_rng(0), "n0", 1, 600)[0]
    site, power = '[[nodes]]\nhosts = "n[0-3]"\nrack = "r"\n', node[["time", "power"]]
    heated = [node.drop(columns="power").assign(node=f"n{n}") for n in range(2 if meters == "one for the rack" else 4)]
    if meters == "one for the rack":
        site += '[[sensors]]\nname = "power"\ncovers = "rack:r"\n'
        metered = power.assign(power=4 * power["power"])
    else:
        other = power if meters == "on half the nodes" else power.assign(time=power["time"] - pd.Timedelta(days=1))
        metered = pd.concat([power.assign(node="n0"), other.assign(node="n1")])
    store = ingest(pd.concat(heated), metered, column=worlds.POWER_COLUMN, site=write("site.toml", site))
    (rack,) = hpcperf.heat(store, by="rack").rows()
    assert (rack["gain"], rack["power"]) == pytest.approx((worlds.GAIN, node["power"].mean()), rel=0.03)


def test_degrees_of_jobs(busy):
    store, jobs = busy
    printed = json.loads(CliRunner().invoke(main, ["heat", str(store.path), "--by", "job", "--json"]).stdout)
    table = pd.DataFrame(printed["rows"])
    truth = table["job"].astype(int).map(jobs.set_index("JobID")["degrees"])
    assert len(table) == len(jobs) and table["degrees"].is_monotonic_decreasing
    assert table["degrees"].tolist() == pytest.approx(truth.tolist(), rel=0.03)
    assert worlds.covers(table, "degrees", truth).mean() >= 0.85


def test_jobs_that_share_a_node_split_its_degrees_by_cores(ingest, tmp_path):
    readings, jobs = worlds.busy_node(np.random.default_rng(0), "n", 1)
    both = pd.concat([jobs, jobs[:1].assign(JobID=999, NCPUS=24)])
    store = hpcperf.ingest(
        ingest(readings, column=worlds.POWER_COLUMN), worlds.write_jobs(tmp_path / "sacct.txt", both)
    )
    degrees = {int(row["job"]): row["degrees"] for row in hpcperf.heat(store, by="job").rows()}
    assert [degrees[101], degrees[999]] == pytest.approx(jobs["degrees"][0] * np.array([0.25, 0.75]), rel=0.03)


@pytest.mark.parametrize("column", [worlds.POWER_COLUMN, "power=power[W]:instant"])
@pytest.mark.parametrize("longest", [12.0, 0.9])
def test_degrees_of_phases_longer_and_shorter_than_the_meters_step(ingest, longest, column):
    result = hpcperf.heat(phased(ingest, 1, column, longest=longest), run="app")
    truth = {phase: worlds.GAIN * (watts - worlds.IDLE_WATTS) for phase, watts in worlds.PHASE_WATTS.items()}
    assert [row["phase"] for row in result.rows()] == list(truth)
    assert {row["phase"]: row["degrees"] for row in result.rows()} == pytest.approx(truth, rel=0.04)


def test_with_no_meter_phases_are_set_against_the_coolest(ingest):
    result = hpcperf.heat(phased(ingest, 2, "power=skip", longest=30.0), by="phase")
    assert [row["degrees"] for row in result.rows()] == pytest.approx([18, 7, 0], rel=0.08)
    assert any("over those of phase write" in note for note in result.notes)
    assert len(hv.render(result.plot()).children) == 2


def test_the_simulated_machine(tmp_path):
    """Its CPUs settle 0.11 K over the inlet for each watt, in 45 s; its nodes idle at 110 W."""
    machine = hpcperf.simulate_machine(tmp_path / "machine", seed=4, days=1, iterations=20)
    store = hpcperf.ingest(tmp_path / "s.zarr", machine.trace, run="stencil")
    store = hpcperf.ingest(store, machine.nodes, machine.building, machine.jobs, site=machine.site)
    nodes = hpcperf.heat(store).to_pandas()
    assert nodes["gain"].dropna().tolist() == pytest.approx([0.11] * nodes["gain"].count(), rel=0.02)
    assert not nodes["hot"].any()
    first = store.ask("which phase heats the node most").rows()[0]
    watts = 2 * machine.truth.joules_by_phase["solve"] / machine.truth.seconds_by_phase["solve"]
    assert (first["phase"], first["degrees"]) == ("solve", pytest.approx(0.11 * (watts - 110), rel=0.04))


def test_cooling_follows_the_load_and_the_weather(ingest):
    random = np.random.default_rng(5)
    load, weather = (level + spread * worlds.autoregressive(random, 500, 0.9) for level, spread in ((900, 90), (12, 5)))
    cooling = 20 + worlds.lagged(0.2 * load + 3 * weather, 2, 0) + random.normal(size=500)
    columns = {"it_kw": load, "chiller_kw": cooling, "outdoor_temp (degC)": weather}
    result = hpcperf.heat(ingest(worlds.table("", 600, columns).drop(columns="node")))
    assert {row["driver"]: row["effect"] for row in result.rows()} == pytest.approx(
        {"it_load": 0.2, "outdoor_temp": 3000}, rel=0.03
    )


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"power (W)": "varies"}, {}, "no temperature"),
        ({"cpu_temp": "varies"}, {}, "needs the power"),
        ({"cpu_temp": "varies", "power (W)": "level"}, {}, "power is constant"),
        ({"cpu_temp": "level", "power (W)": "varies"}, {}, "temperature is constant"),
        ({"cpu_temp": "varies", "power (W)": "varies"}, {}, "does not clearly follow"),
        ({"cpu_temp": "varies", "power (W)": "varies"}, {"until": "2026-02-01 00:00:12"}, "too little data"),
        ({"cpu_temp": "varies", "power (W)": "varies"}, {"by": "job"}, "no jobs"),
        ({"cpu_temp": "varies", "power (W)": "varies"}, {"by": "rack"}, "No rack"),
        ({"cpu_temp": "varies", "power (W)": "varies"}, {"by": "phase"}, "No traced run"),
        ({"cpu_temp": "varies", "power (W)": "varies"}, {"cooling": True}, "measure the cooling"),
        ({"cpu1_temp": "varies", "cpu2_temp": "varies"}, {}, "Several temperatures"),
    ],
)
def test_refusals_say_which(ingest, columns, options, message):
    random = np.random.default_rng(0)
    values = {
        name: 50 + random.normal(size=200) if kind == "varies" else np.full(200, 50.0) for name, kind in columns.items()
    }
    with pytest.raises(HpcperfError, match=message):
        hpcperf.heat(ingest(worlds.table("n", 1, values)), **options)
