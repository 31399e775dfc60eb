"""Merging many small imports makes a store quicker to open, and changes no answer."""

import random
import shutil

import numpy as np
import pandas as pd
import pytest
from oracles import table, value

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


def day_file(folder, day, watts=100):
    times = DAY + pd.to_timedelta(24 * day + np.arange(24), "h")
    path = folder / f"day{day}.csv"
    pd.DataFrame({"time": times, "node": "cn1", "power [W]": watts + day}).to_csv(path, index=False)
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
