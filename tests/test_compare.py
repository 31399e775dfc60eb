import json

import holoviews as hv
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import hpcperf
from hpcperf.analysis.compare_intervals import differences, summarise
from hpcperf.cli import main

EPOCH = 1_772_445_600
WATTS = 200.0


def trace(seconds_by_rank, start=0.0, node="cn01"):
    """Each rank goes through its phases in turn."""
    rows = []
    for rank, phases in enumerate(seconds_by_rank):
        edges = EPOCH + start + np.cumsum([0, *phases.values()])
        rows += [(*edges[at : at + 2], rank, node, name, name) for at, name in enumerate(phases)]
    return pd.DataFrame(rows, columns=["start", "end", "rank", "node", "region", "phase"])


def meter(start, end, node="cn01", name="power (W)"):
    return pd.DataFrame({"time": EPOCH + np.arange(start, end + 1), "node": node, name: WATTS})


def by_row(result):
    return {tuple(row[key] for key in result.keys): row for row in result.rows()}


def says(result, text):
    return any(text in note for note in result.notes)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two runs of two ranks under a constant meter, then one of four ranks."""
    store = hpcperf.ingest(tmp_path_factory.mktemp("pair") / "store", meter(0, 400))
    hpcperf.ingest(store, trace([{"solve": 40, "halo": 10, "log": 10}, {"solve": 50, "halo": 10}]), run="before")
    hpcperf.ingest(store, trace([{"solve": 20, "halo": 12, "pack": 8}] * 2, 100), run="after")
    hpcperf.ingest(store, trace([{"solve": 25, "halo": 15}] * 4, 200), run="wide")
    return hpcperf.ingest(store, trace([{"solve": 40, "halo": 20}] * 2, 370), run="cut")


def test_time_and_energy_by_context_with_the_largest_change_first(pair):
    result = hpcperf.compare(pair, "before", "after")
    rows = by_row(result)
    assert [row["phase"] for row in result.rows()][::2] == ["solve", "pack", "log", "halo"]
    before, after = rows["solve", "before"], rows["solve", "after"]
    assert (before["duration"], before["duration_rank_min"], before["duration_rank_max"]) == (90, 40, 50)
    assert (after["duration"], after["duration_change"]) == (40, -50)
    assert after["duration_percent"] == pytest.approx(-500 / 9)
    assert (before["energy"], after["energy_change"]) == pytest.approx((90 * WATTS / 2, -50 * WATTS / 2))
    assert before["duration_change"] is after["duration_change_low"] is None
    assert (result.units["energy_change"], result.units["energy_percent"]) == ("J", "%")
    assert [row["energy"] for row in result.details["totals"].rows()] == pytest.approx([60 * WATTS, 40 * WATTS])


def test_a_context_that_one_run_lacks_is_missing_there(pair):
    result = hpcperf.compare(pair, "before", "after")
    rows = by_row(result)
    assert rows["pack", "before"]["duration"] is rows["pack", "after"]["duration_change"] is None
    assert (rows["log", "before"]["duration_rank_min"], rows["log", "after"]["duration"]) == (0, None)
    assert says(result, "Not on every side: log, pack")


def test_unequal_rank_counts_compare_time_per_rank_and_energy_in_total(pair):
    result = hpcperf.compare(pair, "before", "wide")
    row = by_row(result)["solve", "wide"]
    assert (row["duration"], row["duration_change"], row["energy"]) == pytest.approx((25, -20, 25 * WATTS))
    assert says(result, "mean per rank") and says(result, "before: 2, wide: 4")
    assert by_row(hpcperf.compare(pair, "before", "wide", basis="total"))["solve", "wide"]["duration_change"] == 10
    assert by_row(hpcperf.compare(pair, "before", "wide", basis="rank"))["solve", "wide"]["energy"] == 25 * WATTS / 4


def test_a_nodes_time_is_not_divided_by_the_ranks_of_other_nodes(tmp_path):
    store = hpcperf.ingest(tmp_path / "store", trace([{"solve": 40}] * 2), run="one")
    spans = trace([{"solve": 25}] * 4, 100)
    hpcperf.ingest(store, spans.assign(node=np.where(spans["rank"] < 2, "cn01", "cn02")), run="two")
    result = hpcperf.compare(store, "one", "two", by="node")
    assert [by_row(result)["cn01", run]["duration"] for run in ("one", "two")] == [80, 50]
    assert not says(result, "mean per rank")


def test_a_meter_that_stops_early_is_no_saving(pair):
    result = hpcperf.compare(pair, "before", "after", "cut")
    assert by_row(result)["solve", "cut"]["energy"] is None
    assert by_row(result)["solve", "cut"]["duration"] == 80
    assert says(result, "cover only 50 %")
    assert "energy" not in hpcperf.compare(pair, "before", "cut").units
    with pytest.raises(hpcperf.HpcperfError, match="cover only 50 %"):
        hpcperf.compare(pair, "before", "cut", measure="energy")


def test_a_short_gap_in_a_meter_is_no_saving(tmp_path):
    store = hpcperf.ingest(tmp_path / "store", pd.concat([meter(0, 650), meter(670, 1200)]))
    for run, start in (("whole", 0), ("gap", 600)):
        hpcperf.ingest(store, trace([{"solve": 400, "halo": 100}], start), run=run)
    result = hpcperf.compare(store, "whole", "gap")
    assert "energy" not in result.units and says(result, "cover only 96 %")


def test_the_least_rank_of_a_node_is_one_that_is_on_it(tmp_path):
    store = hpcperf.ingest(tmp_path / "store", pd.concat([meter(0, 200), meter(0, 200, "cn02")]))
    ranks = [{"solve": 30, "halo": 10}, {"solve": 35}, {"solve": 20, "halo": 20}, {"solve": 25, "halo": 15}]
    for run, start in (("a", 0), ("b", 100)):
        spans = trace(ranks, start)
        hpcperf.ingest(store, spans.assign(node=np.where(spans["rank"] < 2, "cn01", "cn02")), run=run)
    rows = by_row(hpcperf.compare(store, "a", "b", by="node"))
    assert [rows[node, "a"]["duration_rank_min"] for node in ("cn01", "cn02")] == [35, 40]
    assert rows["cn02", "b"]["energy_rank_min"] == pytest.approx(40 * WATTS / 2)
    rows = by_row(hpcperf.compare(store, "a", "b", by="node,phase"))
    assert [rows[node, "halo", "a"]["duration_rank_min"] for node in ("cn01", "cn02")] == [0, 15]


def test_other_measures_and_keys(pair):
    result = hpcperf.compare(pair, "before", "after", by="phase,rank", measure=["calls", "power", "max(duration)"])
    row = by_row(result)["solve", "1", "before"]
    assert (row["calls"], row["power"], row["max(duration)"]) == (1, WATTS, 50)
    assert by_row(hpcperf.compare(pair, "before", "after", measure="elapsed"))["solve", "before"]["elapsed"] == 50


def test_unmetered_nodes_and_unlike_meters_are_pointed_out(ingest):
    store = ingest(meter(0, 50))
    hpcperf.ingest(store, meter(0, 50, "cn02", "pkg_power (W)"))
    hpcperf.ingest(store, trace([{"solve": 10}]), run="a")
    hpcperf.ingest(store, trace([{"solve": 10}], node="cn02"), run="b")
    hpcperf.ingest(store, trace([{"solve": 10}] * 2, 20, "cn01").assign(node=["cn01", "cn03"]), run="c")
    result = hpcperf.compare(store, "*")
    assert says(result, "node for a; package for b")
    assert by_row(result)["solve", "c"]["energy"] is None


@pytest.fixture(scope="module")
def repeats(tmp_path_factory):
    random, store = np.random.default_rng(0), tmp_path_factory.mktemp("repeats") / "store"
    seconds = {"gcc": random.normal(10, 0.5, 4).round(3), "clang": random.normal(8, 1, 3).round(3)}
    for compiler, values in seconds.items():
        for index, solve in enumerate(values):
            phases = {"solve": solve, "halo": 2} | ({"log": 3} if index == 0 else {})
            hpcperf.ingest(store, trace([phases]), run=f"{compiler}-{index}", set={"compiler": compiler})
    return store, seconds


def test_repeats_give_welchs_interval(repeats):
    store, seconds = repeats
    result = hpcperf.compare(store, "gcc-*", "compiler=clang")
    row = by_row(result)["solve", "compiler=clang"]
    interval = stats.ttest_ind(seconds["clang"], seconds["gcc"], equal_var=False).confidence_interval()
    assert (row["duration_change_low"], row["duration_change_high"]) == pytest.approx(interval, rel=1e-5)
    assert row["duration_std"] == pytest.approx(np.std(seconds["clang"], ddof=1), rel=1e-5)
    assert by_row(result)["log", "gcc-*"]["duration"] == pytest.approx(3 / 4)
    assert says(result, "energy is not compared") and says(result, "Only some repeats of gcc-* have log")
    assert len(hv.render(result.plot()).children) == 2


def test_a_glob_over_values_gives_a_side_to_each_and_a_lone_glob_to_each_run(repeats):
    def sides(*runs):
        return [row["run"] for row in hpcperf.compare(repeats[0], *runs).details["totals"].rows()]

    assert sides("compiler=*") == ["compiler=clang", "compiler=gcc"]
    assert sides("clang-*") == ["clang-0", "clang-1", "clang-2"]


@pytest.mark.parametrize(("sizes", "spreads"), [((5, 5), (5, 5)), ((3, 8), (2, 10)), ((6, 1), (5, 5))])
def test_intervals_cover_the_truth(sizes, spreads):
    random = np.random.default_rng(1)
    samples = [random.normal(mean, s, (4000, n)) for mean, s, n in zip((100, 110), spreads, sizes, strict=True)]
    found = differences(*map(summarise, samples))
    for name in ("change", "percent"):
        assert 0.935 < np.mean((found[f"{name}_low"] <= 10) & (found[f"{name}_high"] >= 10)) < 0.965


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        (["before"], {}, "at least two runs"),
        (["before", "afterr"], {}, "Did you mean 'after'"),
        (["before", "*"], {}, "more than one side"),
        (["before", "size=4"], {}, "no run has the metadata"),
        (["before", "after"], {"by": "regoin"}, "Did you mean 'region'"),
        (["before", "after"], {"by": "run"}, "keys inside a run"),
        (["before", "after"], {"measure": "duraton"}, "Did you mean 'duration'"),
        (["before", "after"], {"measure": "sum(calls) LIMIT 1"}, "neither a measure"),
        (["before", "after"], {"measure": "max(time)"}, "Only numbers"),
        (["before", "after"], {"basis": "node"}, "--basis"),
        (["before", "after"], {"attribution": "best"}, "--attribution"),
        (["before", "after"], {"meter": "wall"}, "no meter 'wall'"),
    ],
)
def test_refusals(pair, runs, options, message):
    with pytest.raises(hpcperf.HpcperfError, match=message):
        hpcperf.compare(pair, *runs, **options)


def test_the_command_prints_what_the_function_gives(pair):
    arguments = ["compare", str(pair.path), "before", "after", "--by", "region"]
    printed = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert printed["rows"] == hpcperf.compare(pair, "before", "after", by="region").rows()
    table = CliRunner().invoke(main, arguments).stdout
    assert "duration [s]" in table and "energy [J]" in table and "-55.56" in table


def test_real_traces_and_profiles(shared_data, ingest):
    cases = {name: shared_data / "otf2" / f"eztrace-{name}" for name in ("balanced", "barrier-imbalance")}
    store = ingest(cases["balanced"], run="balanced")
    hpcperf.ingest(store, cases["barrier-imbalance"], run="barrier-imbalance")
    first = hpcperf.compare(store, *cases).rows()[1]
    barrier = [
        json.loads((case / "expected.json").read_text())["regions"]["MPI_Barrier"]["exclusive_s"]
        for case in cases.values()
    ]
    assert (first["region"], first["duration_change"]) == ("MPI_Barrier", pytest.approx(barrier[1] - barrier[0]))

    for name in ("lulesh-spot", "lulesh-profile-8ranks"):
        hpcperf.ingest(store, shared_data / "caliper" / name, run=name)
    result = hpcperf.compare(store, "lulesh-spot", "lulesh-profile-8ranks", by="path", inclusive=True)
    assert by_row(result)["main", "lulesh-spot"]["duration"] == pytest.approx(0.301407)
    assert says(result, "lulesh-spot: 1, lulesh-profile-8ranks: 8")


def test_energy_is_fitted_as_ask_would(shared_data, ingest):
    case = shared_data / "planted" / "fast-phases-counter"
    store = ingest(*case.glob("rank*.json.gz"), case / "meter.csv", run="fast")
    hpcperf.ingest(store, meter(0, 50, "cn09"))
    hpcperf.ingest(store, trace([{"solve": 30, "halo": 10}] * 4, node="cn09"), run="slow")
    result = hpcperf.compare(store, "fast", "slow")
    truth = json.loads((case / "expected.json").read_text())["joules_by_phase"]
    assert {phase: by_row(result)[phase, "fast"]["energy"] for phase in truth} == pytest.approx(truth, rel=0.03)
    assert says(result, "fitted in fast and shared by time in the other runs")
