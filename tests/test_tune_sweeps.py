"""Reading sweeps, and their measured fronts."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import hpcperf
from hpcperf import HpcperfError, tune
from hpcperf.cli import main
from hpcperf.tuning.pareto import on_front

CLEAN = "cores,clock[GHz],time[s],energy[J]\n1,2.0,120,6000\n2,2.0,62.5,4000\n2,2.5,50.25,4500\n4,2.5,55,7000\n"


def check_front(rows, expected):
    keys = expected["pareto_keys"]
    assert [[row[key] for key in keys] for row in rows] == expected["pareto_front"]
    for name, mark in {"fastest": "fastest", "least_energy": "least energy", "least_edp": "least EDP"}.items():
        (row,) = (row for row in rows if mark in row["mark"])
        found = {key: row[key] for key in keys} | {"time_s": row["time"], "energy_j": row["energy"]}
        assert found == pytest.approx(expected[name], rel=1e-10)


def expected_in(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("name", ["xeon-sp.csv", "xeon-bt.csv", "xeon-ep.csv", "amd-bt.csv"])
def test_real_core_sweeps(shared_data, name):
    folder = shared_data / "sweeps/npb-cores"
    result = tune.front(folder / name, over="Cores", time="Time[s]", energy="Energy[J]")
    check_front(result.rows(), expected_in(folder)[name])
    assert len(result.details["measured"]) == expected_in(folder)[name]["configurations"]
    assert tune.front(folder / name, over="Cores").rows() == result.rows()


def test_real_power_cap_sweep_through_the_command(shared_data):
    folder = shared_data / "sweeps/gpu-power-cap-zeus"
    flags = "--over batch_size,power_limit --time time_per_epoch --power average_power --per dataset,network,optimizer"
    done = CliRunner().invoke(main, ["tune", "front", str(folder / "summary_power_v100.csv"), *flags.split(), "--json"])
    rows = json.loads(done.stdout)["rows"]
    for name, expected in expected_in(folder)["workloads"].items():
        check_front([row for row in rows if "{dataset}/{network}/{optimizer}".format(**row) == name], expected)


def test_a_folder_and_no_flags_lead_to_the_right_ones(shared_data):
    folder = shared_data / "sweeps/gpu-power-cap-zeus"
    with pytest.raises(HpcperfError, match=r"Perhaps: --over batch_size,power_limit --per dataset,network,optimizer$"):
        tune.front(folder)
    blended = tune.suggest(folder, over="power_limit", measured_only=True, next_runs=0).notes[0]
    assert blended.startswith("Warning") and blended.endswith("--per dataset,network,batch_size,optimizer")


def test_real_kernel_tuner_cache(shared_data):
    folder = shared_data / "sweeps/gpu-clock-kernel-tuner"
    check_front(tune.front(folder).rows(), expected_in(folder))


def test_real_steps_at_two_frequencies(shared_data, ingest):
    folder = shared_data / "jobs/slurm-energy-archer2"
    store = ingest(folder)
    found = {
        (row["folder"], row["ReqCPUFreq"]): row for row in tune.front(store, over="ReqCPUFreq", per="folder").rows()
    }
    expected = {
        (program, frequency): (own["steps"], own["mean_elapsed_s"], own["mean_energy_j"])
        for program in ("castep-al3x3", "cp2k", "onetep")
        for frequency, own in expected_in(folder)[program]["by_requested_frequency"].items()
    }
    assert found.keys() == expected.keys()
    for key, row in found.items():
        assert (row["repeats"], row["time"], row["energy"]) == pytest.approx(expected[key])
    assert any("They differ in folder" in note for note in tune.front(store, over="ReqCPUFreq").notes)
    with pytest.raises(HpcperfError, match="dump of sacct"):
        tune.front(folder / "cp2k/Energy.log", over="ReqCPUFreq")


def test_a_comma_in_a_name_parts_nothing(write):
    path = write("sweep.csv", CLEAN.replace("cores,clock[GHz]", '"block (x, y)","clock, core [GHz]"'))
    expected = [list(row.values()) for row in tune.front(write("clean.csv", CLEAN), over="cores,clock").rows()]
    for over in (["block (x, y)", "clock, core"], "Block (x, y), clock, core [GHz]"):
        assert [list(row.values()) for row in tune.front(path, over=over).rows()] == expected
    flags = ["--over", "clock, core", "--per", "block (x, y)", "--where", "block (x, y)=2,4", "--json"]
    rows = json.loads(CliRunner().invoke(main, ["tune", "front", str(path), *flags]).stdout)["rows"]
    assert [(row["block (x, y)"], row["clock, core"]) for row in rows] == [(2, 2.5), (2, 2), (4, 2.5)]


@pytest.mark.parametrize("objectives", [2, 3])
def test_front_against_the_definition(objectives):
    for seed in range(20):
        rows = np.random.default_rng(seed).integers(0, 6, (40, objectives)).astype(float)
        beaten = [any((other <= row).all() and (other < row).any() for other in rows) for row in rows]
        assert on_front(rows).tolist() == [not one for one in beaten]


def test_repeats_spread_and_correlation():
    random = np.random.default_rng(0)
    runs = pd.DataFrame(
        {"k": np.tile([1, 2, 3, 4], 3), "time": random.uniform(9, 11, 12), "power": random.uniform(1, 9, 12)}
    )
    result = tune.front(runs, over="k", all=True)
    groups = runs.assign(energy=runs["time"] * runs["power"]).groupby("k")[["time", "energy"]]
    found = result.to_pandas().set_index("k").sort_index()
    assert np.allclose(found[["time", "energy"]], groups.mean())
    assert np.allclose(found[["time_std", "energy_std"]], groups.std())
    assert result.details["workloads"].rows()[0]["r"] == pytest.approx(np.corrcoef(groups.mean().T)[0, 1])
    assert tune.front(runs[::-1], over="k", all=True).rows() == result.rows()


@pytest.mark.parametrize(
    "text",
    [
        "Sweep of May\r\n\r\nCORES;Clock (GHz);Time (s);Energy (kJ);\r\n1;2;120;6;\r\n;;;;\r\n2;2,0;62,5;4;\r\n"
        "2;2,5;50,25;4,5;\r\n4;2,5;55;7;\r\nTotal;;287,75;21,5;\r\n",
        "cores\tclock\ttime\tenergy\n1\t2 GHz\t2 min\t6 kJ\n2\t2000MHz\t62.5 s\t4000 J\n2\t2.5GHz\t50250ms\t4.5kJ\n"
        "4\t2.5GHz\t55s\t7kJ\n",
        "cores,clock,time,energy\n,GHz,s,J\n1,2,00:02:00,6000\n2,2,1m2.5s,4000\ncores,clock,time,energy\n"
        "2,2.5,50.25,4500\n4.0,2.5,55,7000\n8,2.5,failed,\n",
    ],
)
def test_other_spellings_give_the_same_front(write, text):
    clean, other = (tune.front(write(name, own), over="cores,clock") for name, own in (("a", CLEAN), ("b", text)))
    pd.testing.assert_frame_equal(other.to_pandas(), clean.to_pandas())
    assert other.units == clean.units


def test_workbook_and_several_files(write, tmp_path):
    path = write("a.csv", CLEAN)
    pd.read_csv(path).to_excel(tmp_path / "b.xlsx", index=False)
    rows = tune.front(path, tmp_path / "b.xlsx", over="cores,clock", per="file").to_pandas()
    first, second = (own.drop(columns="file").reset_index(drop=True) for _, own in rows.groupby("file"))
    pd.testing.assert_frame_equal(first, second)
    assert [row["cores"] for row in tune.front(path, over="cores", where="clock=2500MHz", all=True).rows()] == [2, 4]


def test_slips_in_a_knob_are_reported(write):
    text = CLEAN + "2x,2.5,50,4000\n#REF!,2.5,50,4000\n"
    notes = " ".join(tune.front(write("slips.csv", text), over="cores,clock").notes)
    assert "since '2x' is no number" in notes and "rows with no cores (1; the first is line 7)" in notes


def test_unfinished_cache_with_failures(write):
    entries = [
        {"block": 32, "tile": "a", "time": 2.0, "nvml_energy": 0.5},
        {"block": 64, "tile": "a", "time": 3.0, "nvml_energy": 0.25},
        {"block": 128, "tile": "a", "time": "CompilationFailedConfig"},
    ]
    body = "".join(f'"{entry["block"]},a": {json.dumps(entry)},\n' for entry in entries)
    result = tune.front(write("cache.json", '{"tune_params_keys": ["block", "tile"], "cache": {' + body))
    assert [(row["block"], row["time"], row["energy"]) for row in result.rows()] == [
        (32, 0.002, 0.5),
        (64, 0.003, 0.25),
    ]
    assert any("did not compile or run (1)" in note for note in result.notes)


def test_cost_is_a_third_objective(write):
    runs = pd.DataFrame(
        {"type": ["a", "b", "c"], "nodes": [2, 1, 1], "time": [3600, 7200, 9000], "energy": [3.6e6, 7.2e6, 8e6]}
    )
    prices = write("prices.csv", "Type;Price (EUR/h)\nA;1,50 €\nb;1,00 €\nc;2,00 €\n")
    result = tune.front(runs, over="type,nodes", prices=prices, energy_price=0.25)
    assert [(row["type"], row["cost"]) for row in result.rows()] == [("a", 3.25), ("b", 2.5)]
    assert (result.rows()[1]["mark"], result.units["cost"]) == ("least cost", "EUR")


def test_runs_of_a_store_with_a_meter_that_missed_one(tmp_path, write):
    meter = pd.DataFrame({"time": pd.date_range("2026-01-01", periods=251, freq="s"), "node": "n", "power[W]": 100.0})
    store = hpcperf.ingest(tmp_path / "store", meter)
    for name, start, end in (("3GHz", 0, 40), ("2GHz", 100, 160), ("1GHz", 200, 300)):
        start, end = (pd.Timestamp("2026-01-01") + pd.Timedelta(seconds=one) for one in (start, end))
        trace = write(f"{name}.csv", f"start,end,rank,node,region\n{start},{end},0,n,work\n")
        hpcperf.ingest(store, trace, run=name, format="intervals", set={"frequency": name})
    result = tune.front(store, over="frequency", all=True)
    assert [(row["frequency"], row["time"], row["energy"]) for row in result.rows()] == [(3, 40, 4000), (2, 60, 6000)]
    assert any("cover under 90%" in note for note in result.notes)


def test_jobs_that_failed_are_left_out(ingest, write):
    log = "JobID|JobName|State|NNodes|ElapsedRaw|ConsumedEnergyRaw\n1|a|COMPLETED|1|100|900\n2|a|COMPLETED|2|60|1000\n"
    result = tune.front(ingest(write("sacct.txt", log + "3|a|FAILED|4|1|5\n")), over="nodes", per="name")
    assert [(row["nodes"], row["time"], row["energy"]) for row in result.rows()] == [(2, 60, 1000), (1, 100, 900)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": "core"}, "no column 'core' for --over. Did you mean 'cores'"),
        ({"over": "cores", "energy": "joules"}, "no column 'joules' for --energy"),
        ({}, "name the settings that vary with --over"),
        ({"over": "cores", "energy": "time"}, "no unit of energy"),
        ({"over": "cores", "time": "time[ms]"}, "is in s, and not in ms"),
        ({"over": "cores", "energy": "energy", "power": "energy"}, "not both"),
        ({"over": "cores", "where": "cores=4"}, "Too few points: only cores=4"),
        ({"over": "cores", "where": "cores=3"}, "No row has"),
    ],
)
def test_refusals(write, options, message):
    with pytest.raises(HpcperfError, match=message):
        tune.front(write("sweep.csv", CLEAN), **options)


@pytest.mark.parametrize(
    ("time", "other", "seconds", "joules"),
    [
        ("TimeMs", "power_mW_mean", 2, 1e-3 * 2 * 50_000),
        ("ms", "mJ", 2, 50),
        ("ms_per_step", "energy (mJ/step)", 2, 50),
        ("time_ms", "energy_mj", 2, 50),
        ("TIME_MS", "POWER_MW", 2, 100),
        ("time_min", "energy_MJ", 120_000, 5e10),
    ],
)
def test_units_anywhere_in_a_name(write, time, other, seconds, joules):
    path = write("sweep.csv", f"clock,{time},{other}\n1,2000,50000\n2,3000,90000\n")
    (row,) = tune.front(path, over="clock", time=time, **{"power" if "ow" in other.lower() else "energy": other}).rows()
    assert (row["time"], row["energy"]) == pytest.approx((seconds, joules))


def test_a_minimum_is_no_minute_and_an_efficiency_no_power(write):
    path = write("sweep.csv", "clock,time_min,time_max,GFLOPS/W,gpu_power\n1,2,3,7,50\n2,3,4,1,60\n")
    (row,) = tune.front(path, over="clock", time="time_min").rows()
    assert (row["time"], row["energy"]) == (2, 100)


def test_a_power_that_may_be_milli_or_mega_is_refused(write):
    with pytest.raises(HpcperfError, match="may be in mW or MW"):
        tune.front(write("sweep.csv", "nodes,time,POWER_MW\n1,2,8\n2,1,21\n"), over="nodes")


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("Status", "ok", "OUT_OF_MEMORY"),
        ("exit_code", "0", "137"),
        ("ExitCode", "0:0", "0:9"),
        ("valid", "True", "False"),
    ],
)
def test_a_run_that_broke_off_is_not_the_fastest(write, column, good, bad):
    path = write("sweep.csv", f"cores,time,energy,{column}\n1,10,50,{good}\n2,6,60,{good}\n4,1,2,{bad}\n")
    result = tune.front(path, over="cores")
    assert [row["cores"] for row in result.rows()] == [2, 1]
    assert any(f"failed, by their {column} (1;" in note for note in result.notes)


def test_ties_do_not_depend_on_rounding():
    runs = pd.DataFrame({"setting": [1, 2, 3], "time": [1.1, 3.3, 1.1], "power": [3, 1, 3]})
    marks = {row["setting"]: row["mark"] for row in tune.front(runs, over="setting").rows()}
    assert marks == dict.fromkeys([1, 3], "fastest, least energy, least EDP")


def test_an_energy_that_the_power_contradicts_is_noted(write):
    path = write("sweep.csv", "cores,time[s],energy[J],power[W]\n1,100,10,10\n2,50,8,16\n")
    assert any("energy[J] is 0.01 times" in note for note in tune.front(path, over="cores").notes)


@pytest.mark.parametrize("ending", ["}\n}", ",", "", ',\n"300": {"nvml_pwr_limit": 300, "ti'])
def test_a_cache_that_is_still_open(write, ending):
    entries = (
        f'"{cap}": ' + json.dumps({"nvml_pwr_limit": cap, "time": time, "nvml_power": cap, "energy_per_flop": 1})
        for cap, time in ((100, 30), (200, 20))
    )
    path = write("cache.json", '{"tune_params_keys": ["nvml_pwr_limit"],\n"cache": {\n' + ",\n".join(entries) + ending)
    assert [(row["time"], row["energy"]) for row in tune.front(path).rows()] == [(0.02, 4), (0.03, 3)]
