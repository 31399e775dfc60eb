import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from samples import answers, notes
from skewed import T0, Program, meter_table

import hpcperf
from hpcperf.cli.align import align
from hpcperf.model.errors import HpcperfError

BY_REGION = "SELECT sum(energy) GROUP BY region"
SLOW = Program.random(0, 300, 6)


@pytest.fixture
def meter(write):
    """Write the log of a meter whose clock is ahead."""

    def write_meter(program, ahead, kind="counter", name="meter.csv", drift=0.0, rows=slice(None), **options):
        time, values = program.readings(kind, 0, **options)
        return write(name, meter_table(time + ahead + drift * time, values, kind)[rows].to_csv(index=False))

    return write_meter


@pytest.fixture
def store_of(ingest):
    def make(program, log, start=0.0, options=None, **of_log):
        store = ingest(program.table(start), format="intervals", run="run", **(options or {}))
        return hpcperf.ingest(store, log, **of_log)

    return make


def only_row(store, **options):
    (row,) = hpcperf.align(store, **options).rows()
    return row


def joules(store, question=BY_REGION):
    return {name: value for name, value in answers(store, question, attribution="share") if name[0] != "("}


@pytest.mark.parametrize("case", ["counter", "skewed-gauge"])
def test_planted_meters_from_the_command_line(shared_data, ingest, case):
    folder = shared_data / "planted" / f"fast-phases-{case}"
    expected, question = json.loads((folder / "expected.json").read_text()), "SELECT sum(energy) GROUP BY phase"
    store = ingest(*folder.glob("*.gz"), folder / "meter.csv")
    assert ("look misaligned" in notes(store, question)) == (case != "counter")
    (row,) = json.loads(CliRunner().invoke(align, [str(store.path), "--apply", "--json"]).stdout)["rows"]
    assert (row["clock"], row["accepted"], row["drift"]) == ("meter.csv", True, 0)
    assert abs(row["offset"] - expected["meter_clock_ahead_s"]) <= row["error"] < 0.01
    found = {row["phase"]: row["sum(energy)"] for row in store.refresh().ask(question).rows()}
    assert {name: found[name] for name in expected["joules_by_phase"]} == pytest.approx(
        expected["joules_by_phase"], rel=0.03
    )


@pytest.mark.parametrize("kind", ["counter", "mean", "instant"])
@pytest.mark.parametrize(("typical", "ahead"), [(0.2, -7.31), (8, 112.6)])
def test_phases_shorter_and_longer_than_the_step(store_of, meter, kind, typical, ahead):
    program = Program.random(1, 500, typical)
    store = store_of(program, meter(program, ahead, kind))  # nothing says whether the power is a mean
    assert "look misaligned" in notes(store, BY_REGION)
    row = only_row(store)
    assert row["accepted"] and row["drift"] == 0
    assert abs(row["offset"] - ahead) <= 2 * row["error"] < 0.1


@pytest.mark.parametrize("seed", range(6))
def test_aligned_data_raises_no_alarm(store_of, meter, seed):
    program = Program.random(seed, 200, [0.2, 5][seed % 2])
    store = store_of(program, meter(program, 0, ["counter", "mean", "instant"][seed % 3], noise=10))
    assert "misaligned" not in notes(store, BY_REGION)


@pytest.mark.parametrize(("seconds", "drift"), [(600, 1e-3), (6000, -1e-4)])
def test_drift_is_found_and_corrected(store_of, meter, seconds, drift):
    program = Program.random(2, seconds, 2)
    store = store_of(program, meter(program, 3, drift=drift))
    row = only_row(store, apply=True)
    assert (row["offset"], row["drift"]) == (pytest.approx(3, abs=0.02), pytest.approx(drift, rel=0.05))
    stamps = store.dataset("series")["time"].to_numpy().astype(np.int64)
    assert ((stamps - T0) / 1e9)[40:-40] == pytest.approx(program.readings("counter", 0)[0][40:-40], abs=0.02)


def test_an_unrelated_signal_and_a_periodic_pattern_are_not_accepted(store_of, meter):
    lengths = [3.0, 1.7, 2.4]
    for program, log, problem in [
        (SLOW, meter(Program.random(9, 300, 6), 0, name="other.csv"), "unrelated"),
        (Program.periodic(200, lengths), meter(Program.periodic(300, lengths), -40), "several places"),
    ]:
        store = store_of(program, log)
        result = hpcperf.align(store, apply=True)
        assert [(row["accepted"], row["offset"]) for row in result.rows()] == [(False, None)]
        assert problem in result.notes[0] and not store._catalog.alignments
        assert "misaligned" not in notes(store, BY_REGION)
        assert len(result.plot()) == 1


def test_what_cannot_be_aligned_says_why(store_of, meter, write):
    time = np.arange(-30.0, 330)
    for program, log, message in [
        (SLOW, meter(SLOW, 0, name="few.csv", step=30), "too little data"),
        (Program.periodic(300, [400]), meter(SLOW, 0), "too little data: the run's phases change too seldom"),
        (SLOW, meter_table(time, 0 * time + 200, "mean"), "power is constant"),
        (SLOW, meter_table(time, 200 * time + 1e4, "counter"), "energy is constant"),
        (SLOW, meter(SLOW, 7200, name="late.csv"), "no overlap in time"),
        (SLOW, meter_table(time, time, "mean").rename(columns={"power [W]": "cpu_temp [C]"}), "only temperatures"),
        (SLOW, meter_table(time, time, "mean", node="n2"), "it was on n1, and there are readings for n2"),
    ]:
        with pytest.raises(HpcperfError, match=message):
            hpcperf.align(store_of(program, log))


def test_a_wider_search_finds_a_wrong_zone_and_is_not_forgotten(store_of, meter):
    store = store_of(SLOW, meter(SLOW, 7200))
    assert only_row(store, search="3h", apply=True)["offset"] == pytest.approx(7200, abs=0.05)
    assert only_row(store, apply=True)["stored"] == pytest.approx(7200, abs=0.05)


def test_apply_once_or_twice_and_undo(store_of, meter):
    store = store_of(SLOW, meter(SLOW, 4.5))
    before, chunks = store.ask(BY_REGION), {path: path.read_bytes() for path in store.path.glob("segments/**/c.*")}
    true = store_of(SLOW, meter(SLOW, 0, name="true.csv"))
    assert hpcperf.align(store).plot().shape == (2, 2) and store.refresh().ask(BY_REGION).rows() == before.rows()
    hpcperf.align(store, apply=True)
    once = joules(store)
    assert once == pytest.approx(joules(true), rel=2e-3)
    assert "meter.csv was corrected by align" in notes(store, "SELECT sum(energy)")
    assert store.series("power", step="10s").values == pytest.approx(true.series("power", step="10s").values, rel=0.01)
    row = only_row(store, apply=True)
    assert (row["offset"], row["stored"]) == (0, pytest.approx(4.5, abs=0.05)) and joules(store) == once
    assert hpcperf.align(store, undo=True).rows() == [{"undone": "run"}]
    assert store.ask(BY_REGION).to_json() == before.to_json()
    assert chunks == {path: path.read_bytes() for path in store.path.glob("segments/**/c.*")}


def test_removing_or_replacing_a_source_takes_its_correction(store_of, meter):
    log = meter(SLOW, 4.5)
    store = store_of(SLOW, log)
    hpcperf.align(store, apply=True)
    corrected = joules(store)
    hpcperf.ingest(store, meter(SLOW, 0), replace=True)
    assert joules(store) == pytest.approx(corrected, rel=2e-3) and "align" not in notes(store, BY_REGION)
    hpcperf.ingest(store, meter(SLOW, 4.5), replace=True)
    first = answers(store, "SELECT count(energy) GROUP BY time(10s)")
    hpcperf.align(store, apply=True)
    assert answers(store, "SELECT count(energy) GROUP BY time(10s)") != first
    hpcperf.remove(store, run="run")
    assert answers(store, "SELECT count(energy) GROUP BY time(10s)") == first


def test_a_correction_holds_for_the_files_that_continue_a_log(store_of, meter):
    store = store_of(SLOW, meter(SLOW, -4.5, name="monday.csv", rows=slice(250)))
    hpcperf.align(store, apply=True)
    hpcperf.ingest(store, meter(SLOW, -4.5, name="tuesday.csv", rows=slice(250, None)))
    assert joules(store) == pytest.approx(joules(store_of(SLOW, meter(SLOW, 0))), rel=2e-3)
    assert only_row(store)["clock"] == "monday.csv"


def test_each_run_keeps_its_own_correction_of_one_meter(ingest):
    programs, logs = [SLOW, Program.random(5, 300, 6)], []
    store = ingest(SLOW.table(0), format="intervals", run="a")
    hpcperf.ingest(store, programs[1].table(2000), format="intervals", run="b")
    for program, start, ahead in zip(programs, (0, 2000), (4, 9), strict=True):
        time, values = program.readings("mean", 0)
        logs.append(meter_table(time + start + ahead, values, "mean"))
    hpcperf.ingest(store, pd.concat(logs), column="power=power[W]:mean")
    assert [row["offset"] for row in hpcperf.align(store, apply=True).rows()] == pytest.approx([4, 9], abs=0.05)
    assert [row["offset"] for row in hpcperf.align(store).rows()] == [0, 0]
    hpcperf.align(store, run="a", undo=True)
    assert [row["offset"] for row in hpcperf.align(store).rows()] == pytest.approx([-5, 0], abs=0.05)


@pytest.mark.parametrize("start", [None, "2026-02-25T06:12:00"])
def test_a_run_with_no_wall_clock_is_anchored(store_of, meter, start):
    log = meter(SLOW, 0, margin=5000)
    store = store_of(SLOW, log, None, {"start": start})
    assert only_row(store, apply=True)["offset"] == pytest.approx(80 if start else T0 / 1e9, abs=0.05)
    assert abs(store.dataset("states")["time"].values[0].astype(np.int64) - T0) < 0.05e9
    assert joules(store) == pytest.approx(joules(store_of(SLOW, log)), rel=2e-3)
    assert only_row(store)["offset"] == 0 and "was put on the clock of meter.csv" in notes(store, BY_REGION)
    assert store.cube("duration", step="10s")["time"].dtype.kind == "M"
    hpcperf.remove(store, source=log)
    assert "align" not in notes(store, "SELECT sum(duration)")


def test_a_run_that_its_job_has_placed_is_moved_within_the_job(store_of, meter, write):
    log = meter(SLOW, 0, margin=2000)
    store = store_of(SLOW, log, None, {"set": "job=7"})
    jobs = "JobID|User|Start|End|NodeList|State\n7|ada|2026-02-25T05:53:20|2026-02-25T06:30:00|n1|COMPLETED\n"
    hpcperf.ingest(store, write("sacct.txt", jobs))
    by_job = answers(store, "SELECT sum(energy) GROUP BY job")
    assert only_row(store, apply=True)["offset"] == pytest.approx(1200, abs=0.05)
    assert joules(store) == pytest.approx(joules(store_of(SLOW, log)), rel=2e-3)
    assert dict(answers(store, "SELECT sum(energy) GROUP BY job")) == pytest.approx(dict(by_job))


@pytest.mark.parametrize(("start", "run"), [(0.0, None), (0.0, "run"), (None, None), (None, "run")])
def test_a_sensor_with_no_wall_clock_takes_the_runs(store_of, meter, write, start, run):
    time, values = SLOW.readings("counter", 0)
    log = pd.DataFrame({"time [s]": time + 41.5, "node": "n1", "energy [J]": values})
    store = store_of(SLOW, write("relative.csv", log.to_csv(index=False)), start, run=run)
    assert only_row(store, apply=True)["offset"] == pytest.approx(41.5 - (0 if start is None else T0 / 1e9), abs=0.05)
    assert joules(store) == pytest.approx(joules(store_of(SLOW, meter(SLOW, 0))), rel=2e-3)
    assert only_row(store)["offset"] == 0


def test_a_failure_of_the_check_does_not_fail_the_question(store_of, meter, monkeypatch):
    store = store_of(SLOW, meter(SLOW, 4.5))
    monkeypatch.setattr("hpcperf.analysis.clock_check.best_match", lambda *_, **__: 1 / 0)
    assert len(answers(store, BY_REGION)) == 5
