"""Answers and comparisons under a meter whose clock is a little off, or whose kind is not stated."""

import numpy as np
import pytest
from fit_worlds import PHASES, SECOND, load, make_world
from programs import repeated

import hpcperf

BY_PHASE = "SELECT sum(energy) AS joules GROUP BY phase"
WORLD = make_world(np.random.default_rng(0), 300)


def metered(folder, kind, ahead=0.0):
    return load(folder / "store", WORLD, WORLD.meter(np.random.default_rng(1), kind, ahead=ahead, lag=0.3))


def says(result, text):
    return any(text in note for note in result.notes)


def has_intervals(result):
    return [row["joules_low"] is not None and row["joules_high"] is not None for row in result.rows()]


@pytest.mark.parametrize(
    ("kind", "ahead"), [("instant", 0.03), ("instant", -0.02), ("counter", 0.06), ("mean", 0.09), ("mean_next", 0.06)]
)
def test_an_offset_that_spoils_a_fit_comes_first_and_leaves_no_intervals(tmp_path, kind, ahead):
    store = metered(tmp_path, kind, ahead)
    result = store.ask(BY_PHASE)
    assert "look misaligned" in result.notes[0] and says(result, "Attributed by a fit")
    assert float(result.notes[0].split("about ")[1].split()[0]) == pytest.approx(abs(ahead), abs=0.01)
    assert not any(has_intervals(result)) and not says(result, "95 % intervals")
    hpcperf.align(store, apply=True)
    result = store.refresh().ask(BY_PHASE)
    assert all(has_intervals(result)) and not says(result, "misaligned")
    found = {row["phase"]: row["joules"] for row in result.rows() if row["phase"] in PHASES}
    assert found == pytest.approx(WORLD.truth("region"), rel=0.05)


def test_an_offset_that_prevents_a_fit_is_named(tmp_path):
    result = metered(tmp_path, "instant", -0.09).ask(BY_PHASE)
    assert "look misaligned" in result.notes[0] and says(result, "Shares were used")


def test_a_small_offset_does_not_matter_to_shares_and_a_users_columns_are_kept(tmp_path):
    store = metered(tmp_path, "counter", 0.06)
    result = store.ask("SELECT sum(energy) AS e, sum(duration) AS t, min(duration) AS t_low GROUP BY phase")
    assert result.rows()[0]["e_low"] is None and result.rows()[0]["t_low"] > 0
    assert not says(store.ask(BY_PHASE, attribution="share"), "misaligned")


@pytest.mark.parametrize("kind", ["instant", "counter", "mean", "mean_next"])
def test_an_aligned_meter_raises_no_alarm_and_has_no_offset(tmp_path, kind):
    store = metered(tmp_path, kind)
    result, aligned = store.ask(BY_PHASE), hpcperf.align(store)
    assert all(has_intervals(result)) and not says(result, "misaligned")
    assert aligned.rows()[0]["offset"] == pytest.approx(0, abs=0.01)
    assert says(aligned, "fits best as means over the step after") == (kind == "mean_next")


def test_means_on_another_clock_may_be_one_step_out(tmp_path):
    store = metered(tmp_path, "mean_next", 4.0)
    aligned = hpcperf.align(store)
    assert aligned.rows()[0]["offset"] == pytest.approx(3, abs=0.01)
    for result in (aligned, store.ask(BY_PHASE)):
        assert says(result, "1 s later than that") and says(result, "--column 'power=power[W]:mean_next'")


def test_a_stated_mean_that_is_one_step_behind_is_misaligned(tmp_path):
    meter = WORLD.meter(np.random.default_rng(1), "mean", ahead=-1.0)
    store = load(tmp_path / "store", WORLD, meter, column="power=power[W]:mean")
    assert "look misaligned" in store.ask(BY_PHASE).notes[0]
    assert hpcperf.align(store).rows()[0]["offset"] == pytest.approx(-1, abs=0.01)


def test_a_fit_says_that_it_need_not_add_up_in_a_window(tmp_path):
    store, caveat = metered(tmp_path, "instant"), "not in each window"
    window = "SELECT sum(energy) WHERE time >= 10s AND time < 20s"
    assert says(store.ask(f"{window} GROUP BY phase"), caveat)
    assert says(store.ask("SELECT sum(energy) GROUP BY phase, time(1min)"), caveat)
    whole, shared = store.ask(window), store.ask(f"{window} GROUP BY phase", attribution="share")
    assert not any(says(result, caveat) for result in (whole, shared, store.ask(BY_PHASE)))
    assert shared.to_pandas()["sum(energy)"].sum() == pytest.approx(whole.rows()[0]["sum(energy)"])


@pytest.mark.parametrize("ahead", [4.4, 0.06])
def test_compare_withholds_the_energy_of_a_misaligned_run(tmp_path, ahead):
    for number, (run, offset) in enumerate([("a", 0), ("b", 0), ("far", ahead)]):
        world = make_world(np.random.default_rng(number), 200)
        meter = world.meter(np.random.default_rng(number), ahead=offset)
        world.spans[["start", "end"]] += 2000 * number * SECOND
        store = load(tmp_path / "store", world, meter.assign(time=meter.time + 2000 * number * SECOND), run)

    def with_energy(result):
        return {row["run"] for row in result.rows() if row.get("energy") is not None}

    result = hpcperf.compare(store, "a", "b", "far")
    assert "look misaligned" in result.notes[0] and "run far" in result.notes[0]
    assert with_energy(result) == {"a", "b"} and says(result, "energy by context is withheld")
    pair = hpcperf.compare(store, "a", "far")
    assert "look misaligned" in pair.notes[0] and not with_energy(pair) and "duration" in pair.units
    assert with_energy(hpcperf.compare(store, "a", "far", by="node")) == {"a", "far"}
    hpcperf.align(store, apply=True)
    assert with_energy(hpcperf.compare(store, "a", "far")) == {"a", "far"}


def test_skewed_ranks_are_not_mentioned_where_only_jobs_or_meters_are_read(tmp_path, write, ingest):
    program = repeated(2, lambda program: (program.all_work(10), program.collective("Barrier")))
    store = ingest(program.write(tmp_path / "trace", [0, 40]), run="skewed")
    jobs = write("sacct", "JobID|User|Start|End|NodeList\n1|ada|2026-03-02T10:00:00|2026-03-02T10:01:00|cn1\n")
    power = write("power.csv", "time,node,power (W)\n2026-03-02T10:00:00,cn1,100\n2026-03-02T10:01:00,cn1,100\n")
    store = hpcperf.ingest(store, jobs, power)
    assert says(store.ask("SELECT sum(elapsed)"), "misaligned")
    assert says(store.ask("SELECT sum(duration) GROUP BY time(1s)"), "misaligned")
    for question in ("SELECT sum(elapsed) GROUP BY user", "SELECT max(power) WHERE time >= '2026-03-02'"):
        assert not says(store.ask(question), "misaligned")
