"""Predictions, suggestions and the search."""

import itertools
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from hpcperf import HpcperfError, tune
from hpcperf.cli import main
from hpcperf.tuning.models.axes import Points
from hpcperf.tuning.models.forms import POWER_LAW, Model
from hpcperf.tuning.models.process import Process
from hpcperf.tuning.pareto import on_front
from hpcperf.tuning.search.memetic import search
from hpcperf.tuning.search.variables import Category, Ordering, Real, Steps, alternating_position

KNOBS = ["cores", "clock"]


def machine(cores, clocks, noise=0.0, seed=0):
    """Amdahl's law with a part that no clock hurries, and static and dynamic power."""
    rows = pd.DataFrame(itertools.product(cores, clocks), columns=KNOBS)
    errors = np.random.default_rng(seed).normal(1, noise, (2, len(rows)))
    rows["time"] = 100 * (0.1 + 0.9 / rows["cores"]) * (0.4 + 1.8 / rows["clock"]) * errors[0]
    rows["power"] = (40 + rows["cores"] * (2 + 0.6 * rows["clock"] ** 3)) * errors[1]
    return rows.assign(energy=rows["time"] * rows["power"])


SWEEP = machine([1, 2, 4, 8, 16], [1.0, 1.5, 2.5, 3.0])


def test_physical_forms_are_found_and_extrapolation_is_flagged():
    result = tune.predict(SWEEP, over=KNOBS, at=["cores=3,32", "clock=2"])
    rows, true = result.to_pandas(), machine([3, 32], [2.0])
    assert np.allclose(rows[["time", "power", "energy"]], true[["time", "power", "energy"]], rtol=1e-4)
    assert rows["extrapolated"].tolist() == [False, True]
    chosen = [row["model"] for row in result.details["models"].rows() if row["chosen"]]
    assert chosen == ["a fixed and a scaling part", "static and cubic dynamic power"]


def test_a_corner_that_was_not_measured_is_an_extrapolation():
    runs = SWEEP[SWEEP["cores"] * SWEEP["clock"] <= 16]
    assert tune.predict(runs, over=KNOBS, at="cores=3,16,clock=3").to_pandas()["extrapolated"].tolist() == [False, True]


def test_a_category_borrows_the_shape_of_the_others():
    slow = SWEEP.assign(compiler="slow", time=SWEEP["time"] * 2, energy=SWEEP["energy"] * 2)
    runs = pd.concat([SWEEP.assign(compiler="fast"), slow[slow["cores"] != 4]])
    rows = tune.predict(runs, over=[*KNOBS, "compiler"]).to_pandas()
    assert np.allclose(rows["time"], slow["time"][slow["cores"] == 4], rtol=0.01)


def test_intervals_cover_noisy_runs():
    covered = []
    for seed in range(8):
        rows = tune.predict(
            machine([1, 2, 4, 8, 16], [1, 1.5, 2.5, 3], 0.03, seed), over=KNOBS, at="cores=3:15:3,clock=1.2:2.8:0.4"
        )
        rows, true = rows.to_pandas(), machine(range(3, 16, 3), [1.2, 1.6, 2, 2.4, 2.8], 0.03, 100 + seed)
        covered.append(
            [true[name].between(rows[f"{name}_low"], rows[f"{name}_high"]).mean() for name in ("time", "energy")]
        )
    assert np.all((np.mean(covered, axis=0) >= 0.8) & (np.mean(covered, axis=0) <= 0.98))


def test_inner_settings_left_out_of_real_sweeps(shared_data):
    folder, found = shared_data / "sweeps", []
    for paths, over, per in (
        (folder.glob("npb-cores/*.csv"), ["Cores"], ["file"]),
        (folder.glob("gpu-clock*/*cache*"), ["nvml_gr_clock"], ["file"]),
        (folder.glob("gpu-power*/*.csv"), ["power_limit", "batch_size"], ["dataset", "optimizer"]),
    ):
        for _, rows in tune.front(*paths, over=over, per=per, all=True).to_pandas().groupby(per):
            values = np.unique(rows[over[0]])[1:-1:2]
            kept = rows[~rows[over[0]].isin(values)][[*over, "time", "energy"]]
            predicted = tune.predict(kept, over=over, at={over[0]: values}).to_pandas()
            found.append(predicted.merge(rows, on=over, suffixes=("", "_true")))
    rows = pd.concat(found)
    for name in ("time", "energy"):
        assert (rows[name] / rows[f"{name}_true"] - 1).abs().median() <= 0.05
        assert 0.8 <= rows[f"{name}_true"].between(rows[f"{name}_low"], rows[f"{name}_high"]).mean() <= 0.98


def test_the_process_leaves_out_as_a_refit_would():
    random = np.random.default_rng(0)
    inputs = random.random((20, 2))
    points, values = Points(inputs, inputs, inputs, inputs[:, :0]), np.sin(5 * inputs).sum(axis=1)
    process, folds = Process.tuned(POWER_LAW, True, points, values), [np.array([0]), np.array([3, 7, 11])]
    for quick, slow in zip(
        process.held_out(points, values, folds), Model.held_out(process, points, values, folds), strict=True
    ):
        assert np.allclose(quick, slow, atol=1e-6)


@pytest.mark.parametrize(
    ("limits", "allowed"),
    [
        ({"max_slowdown": "20%"}, f"time <= 1.2 * {SWEEP['time'].min()}"),
        ({"deadline": "0.5min", "max_power": "0.15kW"}, "time <= 30 and power <= 150"),
        ({"budget": "3.1kJ", "minimize": "time"}, "energy <= 3100"),
        ({"max_slowdown": 0.1, "baseline": "cores=4,clock=2.5"}, "time <= 1.1 * 36.4"),
    ],
)
def test_the_choice_is_the_true_optimum(limits, allowed):
    everything = machine(range(1, 17), [1, 1.5, 2, 2.5, 3]).query(allowed)
    best = everything.loc[everything[limits.get("minimize", "energy")].idxmin()]
    (choice,) = tune.suggest(SWEEP, over=KNOBS, **limits).rows()
    assert [choice[name] for name in KNOBS] == best[KNOBS].tolist()


def test_a_range_is_searched_and_the_next_runs_are_new():
    result = tune.suggest(SWEEP, over=KNOBS, at="clock=1.0:2.9", deadline=25, evaluations=1000)
    best = machine(range(1, 17), np.linspace(1, 2.9, 400)).query("time <= 25")["energy"].min()
    assert result.rows()[0]["energy"] == pytest.approx(best, rel=0.005)
    assert result.details["next"].rows()[0]["energy"] == pytest.approx(best, rel=0.005)
    assert result.details["next"].to_pandas().merge(SWEEP, on=KNOBS).empty


def test_instance_types_that_were_not_measured_are_predicted(write):
    prices = write("prices.csv", "type,cores,price\nsmall,3,0.2\nlarge,12,0.9\nlarge-spot,12,0.6\nhuge,64,0.1\n")
    options = {"over": KNOBS, "where": "clock=3", "prices": prices}
    choices = [tune.suggest(SWEEP, **options, **limits).rows()[0] for limits in ({}, {"deadline": 30})]
    assert [row["offer"] for row in choices] == ["small", "large-spot"]
    assert choices[1]["cost"] == pytest.approx(17.5 * 0.6 / 3600, rel=1e-3)


def test_limits_that_nothing_meets_name_the_nearest_choice(tmp_path):
    SWEEP.to_csv(tmp_path / "sweep.csv", index=False)
    done = CliRunner().invoke(
        main, ["tune", "suggest", str(tmp_path / "sweep.csv"), "--over", "cores,clock", "--deadline", "10s"]
    )
    assert done.exit_code == 2
    assert "The nearest feasible choice is cores=16, clock=3: 15.625 s" in done.stderr


def test_two_points_are_too_few_to_predict_but_enough_to_choose():
    runs = machine([4], [2.0, 3.0])
    with pytest.raises(HpcperfError, match="Too few points"):
        tune.predict(runs, over="clock", at="clock=2.5")
    assert [tune.suggest(runs, over="clock", max_slowdown=limit).rows()[0]["clock"] for limit in ("5%", "30%")] == [
        3,
        2,
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_slowdown": 5}, "write a percentage"),
        ({"deadline": "5W"}, "write an amount"),
        ({"budget": 3}, "needs --prices"),
        ({"at": "threads=2"}, "not among --over"),
        ({"at": "cores=0"}, "above 0 only"),
        ({"at": "cores=64"}, "--extrapolate allows"),
        ({"baseline": "cores=3"}, "was not measured"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(HpcperfError, match=message):
        tune.suggest(SWEEP, over=KNOBS, **options)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymoo", None)
    assert len(tune.suggest(SWEEP, over=KNOBS)) == 1
    with pytest.raises(HpcperfError, match=r"pip install .*\[search\]"):
        tune.suggest(SWEEP, over=KNOBS, at="clock=1.1:2.9")


def schaffer(rows):
    return np.column_stack([rows[:, 0] ** 2, (rows[:, 0] - 2) ** 2, np.zeros(len(rows))])


def zdt1(rows):
    g = 1 + 9 * rows[:, 1:].mean(axis=1)
    return np.column_stack([rows[:, 0], g * (1 - np.sqrt(rows[:, 0] / g)), np.zeros(len(rows))])


@pytest.mark.parametrize(
    ("problem", "variables", "corner", "known"),
    [(schaffer, [Real(-1000, 1000)], 4, 40 / 3), (zdt1, [Real(0, 1)] * 30, 1, 2 / 3)],
)
def test_the_search_reaches_the_known_hypervolume(problem, variables, corner, known):
    scores = search(problem, variables, 10_000, seed=11).scores[:, :2]
    assert len(scores) == 10_000
    front = np.unique(scores[on_front(scores) & (scores < corner).all(axis=1)], axis=0)
    assert 0.99 * known <= np.diff(front[:, 0], append=corner) @ (corner - front[:, 1]) <= known


def test_mixed_variables_stay_valid_and_meet_a_limit():
    def evaluate(rows):
        error = (
            (rows[:, 0] - 0.3) ** 2
            + np.abs(rows[:, 1] - 17)
            + (rows[:, 2] != 3)
            + np.abs(rows[:, 3:] - range(5)).sum(1)
        )
        return np.column_stack([error, error, np.maximum(rows[:, 1] - 12, 0)])

    found = search(evaluate, [Real(0, 1), Steps(40), Category(6), Ordering(5)], 2500)
    assert np.all(np.sort(found.rows[:, 3:], axis=1) == range(5))
    assert set(found.rows[:, 2]) == set(range(6))
    assert found.rows[np.lexsort(found.scores.T)[0]] == pytest.approx([0.3, 12, 3, 0, 1, 2, 3, 4], abs=0.01)


def test_alternating_position_crossover():
    first, second = np.arange(1, 9), np.array([3, 7, 5, 1, 6, 8, 2, 4])
    assert alternating_position(first, second).tolist() == [1, 3, 2, 7, 5, 4, 6, 8]
    assert alternating_position(second, first).tolist() == [3, 1, 7, 2, 5, 4, 6, 8]


def test_placement_equals_brute_force(tmp_path):
    pairs = list(itertools.permutations(range(8), 2))
    messages = pd.DataFrame(pairs, columns=["sender", "receiver"]).assign(
        bytes=np.random.default_rng(0).integers(0, 99, 56)
    )

    def crossing(nodes):
        return sum(
            size for (one, other), size in zip(pairs, messages["bytes"], strict=True) if nodes[one] != nodes[other]
        )

    result = tune.place(messages, ranks_per_node=3, evaluations=400, output=tmp_path / "hosts")
    hosts = (tmp_path / "hosts").read_text().split()
    assert sorted(hosts) == sorted(row["node_before"] for row in result.rows())
    assert crossing(hosts) == min(map(crossing, set(itertools.permutations(hosts))))


@pytest.mark.parametrize(
    ("time", "power"),
    [
        pytest.param(lambda x: 1 / x, lambda x: 30 + 70 * x * (1 + np.maximum(x - 0.6, 0)) ** 2, id="voltage floor"),
        pytest.param(lambda x: 1 + 1 / np.minimum(x, 0.65), lambda x: 300 * np.minimum(x, 0.65), id="cap"),
    ],
)
def test_a_knee_is_followed(time, power):
    knob, between = np.linspace(0.2, 1, 7), np.array([0.4, 0.55, 0.7, 0.9])
    runs = pd.DataFrame({"knob": knob, "time": time(knob), "power": power(knob)})
    rows = tune.predict(runs, over="knob", at={"knob": between}).to_pandas()
    assert np.allclose(rows["time"], time(between), rtol=0.01)
    assert np.allclose(rows["power"], power(between), rtol=0.01)


@pytest.mark.filterwarnings("error")
def test_many_workloads_share_one_note_on_their_models():
    runs = pd.DataFrame(
        [(name, cores, work / cores + 2, 50 + 9 * cores) for name, work in zip("abc", (60, 90, 200), strict=True)
         for cores in (1, 2, 4, 6, 8, 12, 16)],
        columns=["program", "cores", "time", "power"],
    )  # fmt: skip
    result = tune.suggest(runs, over="cores", per="program")
    (note,) = (note for note in result.notes if "cross-validation" in note)
    chosen = result.details["models"].to_pandas().query("chosen and amount == 'time'")
    assert f"at most {chosen['median_error'].max():.1f} % in time" in note
