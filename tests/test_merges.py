"""Merging many small imports makes a store quicker to open, and changes no answer."""

import random
import shutil

import numpy as np
import pandas as pd
import pytest
from oracles import table, value
from skewed import Program, meter_table

import hpcperf
from hpcperf import HpcperfError
from hpcperf.importer import merging
from hpcperf.store import merges

DAY = pd.Timestamp("2026-03-01", tz="UTC")
QUESTIONS = [
    "SELECT sum(energy), mean(power), max(power), count(power), coverage(power) GROUP BY node, time(1d)",
    "SELECT mean(inlet), increase(inlet), percentile(inlet, 90) GROUP BY node",
    "SELECT sum(packets) GROUP BY node, time(12h)",
    "SELECT sum(energy) WHERE time >= '2026-03-03T05:30' AND time < '2026-03-07T00:10'",
]


def day_file(folder, day, watts=100, nodes=("cn1",), hours=range(24)):
    times = DAY + pd.to_timedelta(24 * day + np.array(hours), "h")
    path = folder / f"day{day}.csv"
    frames = [pd.DataFrame({"time": times, "node": node, "power [W]": watts + day}) for node in nodes]
    pd.concat(frames).to_csv(path, index=False)
    return path


def awkward_day(folder, day, rng):
    """Days that overlap, disagree, change their step and unit, lack a node, or hold a single reading."""
    step = rng.choice([60, 60, 60, 60, 30])
    minutes = 1440 * day + np.arange(rng.choice([0, 0, -360]), 1440 + rng.choice([0, 1, -800]), step)
    minutes = minutes[: rng.choice([1, *[len(minutes)] * 7])]
    unit, scale = rng.choice([("W", 1), ("W", 1), ("W", 1), ("kW", 1000)])
    frames = [
        pd.DataFrame(
            {
                "time": DAY + pd.to_timedelta(minutes, "min"),
                "node": node,
                f"power [{unit}]": (200 + minutes % 97 + rng.choice([0, 0, 0, 5])) / scale,
                "inlet [C]": np.where(minutes % 7, 20 + minutes % 11, np.nan) if len(minutes) > 1 else 20,
                "packets_total": minutes + 1000,
            }
        )
        for node in rng.choice([["cn1", "cn2"], ["CN1", "cn2", "cn3"], ["cn2"], ["other"]])
    ]
    pd.concat(frames).to_csv(folder / f"day{day}.csv", index=False)
    return folder / f"day{day}.csv"


def merges_of(store):
    return sorted(store.path.glob("derived/merge.*"))


def unmerged(store, tmp_path):
    copy = shutil.copytree(store.path, tmp_path / "unmerged", ignore=shutil.ignore_patterns("derived"))
    return hpcperf.open(copy)


def one_by_one(tmp_path, files, **options):
    for path in files:
        store = hpcperf.ingest(tmp_path / "store", path, **options)
    assert merges_of(store)
    return store


@pytest.fixture
def days(tmp_path):
    for day in range(10):
        store = hpcperf.ingest(tmp_path / "store", day_file(tmp_path, day))
    return store


@pytest.mark.parametrize("seed", range(4))
def test_merging_changes_no_answer(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(merging, "_FAN_IN", 3)
    rng = random.Random(seed)
    for day in range(11):
        path = awkward_day(tmp_path, day, rng)
        store = hpcperf.ingest(tmp_path / "store", path, column="packets_total=packets:counter")
    plain = unmerged(store, tmp_path)
    assert len(store._catalog.parts) < len(plain._catalog.parts) == 11
    for question in QUESTIONS:
        merged, expected = store.ask(question), plain.ask(question)
        pd.testing.assert_frame_equal(merged.to_pandas(), expected.to_pandas(), rtol=1e-9)
        assert sorted(merged.notes) == sorted(expected.notes)
    assert store.info().rows() == plain.info().rows()
    assert store.dataset("series").sizes == plain.dataset("series").sizes
    assert not hpcperf.check(store).rows()


def test_eight_days_are_read_as_one(days):
    assert len(merges_of(days)) == 1
    result = days.ask("SELECT max(power) GROUP BY time(1d)")
    assert [row["max(power)"] for row in result.rows()] == [100 + day for day in range(10)]
    assert "read 3 of 3 chunks" in result.plan


def test_a_merged_day_is_still_a_source_of_its_own(days, tmp_path):
    by_day, before = "SELECT max(power) GROUP BY time(1d)", hpcperf.open(days.path)
    assert "Nothing changed." in hpcperf.ingest(days, tmp_path / "day2.csv").imported.notes
    assert days.ask("SELECT max(power) AS most", meter="day2.csv").rows() == [{"most": 109}]
    hpcperf.remove(days, source=tmp_path / "day0.csv")
    hpcperf.ingest(days, day_file(tmp_path, 4, watts=500), replace=True)
    expected = [101, 102, 103, 504, 105, 106, 107, 108, 109]
    assert list(table(days, by_day).values()) == expected
    hpcperf.ingest(days, day_file(tmp_path, 10))
    assert list(table(days, by_day).values()) == [*expected, 110]
    assert len(days._catalog.parts) == 2
    assert list(table(before, by_day).values()) == [100 + day for day in range(10)]


def test_a_replaced_merge_is_deleted_after_a_while(tmp_path, monkeypatch):
    monkeypatch.setattr(merging, "_FAN_IN", 2)
    for day in range(5):
        store = hpcperf.ingest(tmp_path / "store", day_file(tmp_path, day))
    assert len(merges_of(store)) == 3
    monkeypatch.setattr(merges, "_GRACE", 0)
    merges.delete_replaced(store.path)
    assert len(merges_of(store)) == 1
    assert value(store, "SELECT count(power)") == 5 * 24


def test_a_damaged_merge_loses_nothing(days):
    (merge,) = merges_of(days)
    next(merge.glob("*/series/value/c.0")).unlink()
    with pytest.raises(HpcperfError, match=f"only a copy: delete {merge}"):
        days.ask("SELECT count(power)")
    assert len(hpcperf.check(days).rows()) == 1
    (merge / "zarr.json").write_text("{")
    assert value(days.refresh(), "SELECT count(power)") == 10 * 24


def test_a_meter_named_by_its_file_is_only_what_that_file_holds(tmp_path):
    files = [day_file(tmp_path, day, nodes=["cn1"] if day == 2 else ["cn1", "cn2"]) for day in range(9)]
    store = one_by_one(tmp_path, files)
    question = "SELECT sum(energy)"
    assert (
        store.ask(question, meter="day2.csv").rows() == unmerged(store, tmp_path).ask(question, meter="day2.csv").rows()
    )
    assert store.ask(question, meter="day2.csv").rows() != store.ask(question, meter="day3.csv").rows()


def test_missing_days_can_be_filled_in_later(tmp_path):
    store = one_by_one(tmp_path, [day_file(tmp_path, day) for day in range(11) if day not in (3, 6)])
    hpcperf.ingest(store, day_file(tmp_path, 3, hours=[*range(24), *range(72, 96)]))
    result = store.ask("SELECT count(power) AS readings")
    assert result.rows() == [{"readings": 11 * 24}]


def test_a_merged_file_can_be_written_anew(days, tmp_path):
    hpcperf.ingest(days, day_file(tmp_path, 1, hours=np.arange(23) + 0.5))
    assert value(days, "SELECT count(power)") == 10 * 24 + 23


def test_gaps_between_files_do_not_count_as_steps(tmp_path):
    hours = [np.arange(3) / 6] * 5 + [np.arange(3) * 8] * 4 + [[0, 8]]
    store = one_by_one(tmp_path, [day_file(tmp_path, day, hours=own) for day, own in enumerate(hours)])
    assert value(store, "SELECT sum(energy)") == pytest.approx(value(unmerged(store, tmp_path), "SELECT sum(energy)"))


def test_a_later_domain_parts_nodes_that_were_merged_as_one(tmp_path):
    names = ["cn1", *["cn1.a.org"] * 8, "cn1.b.org"]
    store = one_by_one(tmp_path, [day_file(tmp_path, day, nodes=[name]) for day, name in enumerate(names)])
    assert table(store, "SELECT count(power) GROUP BY node") == {"cn1": 24, "cn1.a.org": 8 * 24, "cn1.b.org": 24}


def test_a_new_zone_is_told_about_merged_files(days, write):
    imported = hpcperf.ingest(days, site=write("site.toml", 'timezone = "Europe/Berlin"')).imported
    assert any("day0.csv" in note and "read in UTC" in note for note in imported.notes)


def test_a_merged_meter_is_aligned_as_its_files_are(tmp_path):
    program = Program.random(0, 300, 6)
    times, joules = program.readings("counter", 0)
    hpcperf.ingest(tmp_path / "store", program.table(0), format="intervals", run="run")
    meter = meter_table(times + 4.5, joules, "counter")
    for number, rows in enumerate(np.array_split(np.arange(len(meter)), 10)):
        meter.iloc[rows].to_csv(tmp_path / f"m{number}.csv", index=False)
    store = one_by_one(tmp_path, [tmp_path / f"m{number}.csv" for number in range(10)])
    plain, question = unmerged(store, tmp_path), "SELECT sum(energy) GROUP BY region"
    (found,), (expected,) = (
        [r for r in hpcperf.align(one, apply=True).rows() if ".csv" in r["clock"]] for one in (store, plain)
    )
    assert found["offset"] == pytest.approx(4.5, abs=0.1)
    assert found == pytest.approx(expected)
    assert table(store.refresh(), question) == pytest.approx(table(plain.refresh(), question))
