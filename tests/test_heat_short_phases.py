"""`heat` and `correlate` where the phases are far shorter than the meter's step."""

import numpy as np
import pandas as pd
import pytest
import thermal_worlds as worlds

import hpcperf
from hpcperf import HpcperfError
from hpcperf.analysis import drivers_fit, heat_phases, thermal_response

WATTS = {phase: watts for phase, (_, watts) in worlds.LOOP.items()}
OVER_WRITE = {f"phase {phase}": watts - WATTS["write"] for phase, watts in WATTS.items() if phase != "write"}


def looping(ingest, seed=0, instant=False, **options):
    readings, intervals = worlds.looping_node(np.random.default_rng(seed), "n", instant, **options)
    store = ingest(readings, column="power=power[W]" if instant else worlds.POWER_COLUMN)
    return hpcperf.ingest(store, intervals, format="intervals", run="app", phase="*")


def column(result, key, name):
    return result.to_pandas().set_index(key)[name].dropna().to_dict()


def test_a_meter_on_another_clock_is_refused_or_warned_of(ingest, monkeypatch):
    store = looping(ingest, offset=-4.37)
    with pytest.raises(HpcperfError, match=r"phases explain only .*hpcperf align"):
        hpcperf.heat(store, by="phase")
    for target in ("power", "cpu_temp"):
        assert any("clocks look misaligned" in note for note in hpcperf.correlate(store, target, "phase").notes)
    monkeypatch.setattr(heat_phases, "_LEAST_EXPLAINED", 0)
    assert any("clocks look misaligned" in note for note in hpcperf.heat(store, by="phase").notes)


def test_instant_readings_are_set_against_the_phases_at_their_stamps(ingest):
    store = looping(ingest, instant=True)
    result = hpcperf.heat(store, by="phase")
    assert column(result, "phase", "added_power") == pytest.approx(WATTS, abs=1)
    degrees = {phase: worlds.LOOP_GAIN * watts for phase, watts in WATTS.items()}
    assert column(result, "phase", "degrees") == pytest.approx(degrees, rel=0.06)
    assert not any("misaligned" in note for note in result.notes)
    for step in (None, "3s"):
        result = hpcperf.correlate(store, "power", "phase", step=step)
        assert column(result, "driver", "effect") == pytest.approx(OVER_WRITE, abs=1.5)


def test_aliased_power_gets_a_longer_step_unless_one_is_given(ingest):
    store = looping(ingest, instant=True)
    result, fixed = hpcperf.heat(store), hpcperf.heat(store, step="3s")
    (row,) = result.rows()
    assert row["gain"] == pytest.approx(worlds.LOOP_GAIN, rel=0.04)
    assert row["time_constant"] == pytest.approx(worlds.LOOP_TIME_CONSTANT, rel=0.25)
    assert row["error"] < fixed.rows()[0]["error"]
    assert [any("uses means over" in note for note in one.notes) for one in (result, fixed)] == [True, False]


@pytest.mark.parametrize("seed", range(3))
def test_a_slow_response_to_short_phases_is_found(ingest, seed):
    solve = hpcperf.correlate(looping(ingest, seed), "cpu_temp", "phase").to_pandas().set_index("driver")
    effects = solve["effect"].fillna(0)
    truth = worlds.LOOP_GAIN * OVER_WRITE["phase solve"]
    assert effects["phase solve"] - effects["phase write"] == pytest.approx(truth, rel=0.15)
    assert solve["time_constant"].max() == pytest.approx(worlds.LOOP_TIME_CONSTANT, rel=0.15)


def test_the_first_step_of_a_response_that_was_missed_is_no_effect(ingest, monkeypatch):
    random = np.random.default_rng(0)
    load = random.normal(size=2000)
    slow = worlds.lagged(load - load[0], 40, 0) + 0.002 * random.normal(size=2000)
    store = ingest(worlds.table("n", 1, {"y": slow, "load": load}))
    monkeypatch.setattr(drivers_fit, "fit_model", lambda samples, lagged: thermal_response.fit_model(samples, False))
    result = hpcperf.correlate(store, "y")
    (row,) = result.rows()
    assert pd.isna(row["effect"]) and not row["significant"]
    assert any("No effects are given" in note for note in result.notes)
