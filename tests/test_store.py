"""Imports land whole or not at all, can be undone, and open in plain xarray."""

import gzip
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
import xarray as xr
from samples import T0, answers, series, trace

import hpcperf
from hpcperf import HpcperfError

TOTAL = "SELECT sum(duration)"


def contents(store):
    return {path: path.is_file() and path.read_bytes() for path in store.path.rglob("*")}


@pytest.fixture
def run(write):
    return write("run.json", trace(0, ("main", 0, 10), ("solve", 1, 4, {"cat": "phase"})))


def meter(write, name, seconds, watts):
    return write(name, series("node,power (W)", *[(t, "n1", watts) for t in seconds]))


def test_importing_twice_changes_nothing_and_says_so(ingest, run):
    store = ingest(run)
    before = contents(store)
    for again in (run, shutil.copy(run, run.with_name("copy.json"))):
        assert "Nothing changed." in hpcperf.ingest(store, again).imported.notes
    assert contents(store) == before


def test_other_options_need_replace(ingest, run):
    store = ingest(run)
    with pytest.raises(HpcperfError, match=r"another --phase.*--replace"):
        hpcperf.ingest(store, run, phase="main")
    hpcperf.ingest(store, run, phase="main", replace=True)
    assert answers(store, f"{TOTAL} GROUP BY run, phase") == [("run", "main", 6), ("run", "solve", 4)]


def test_naming_a_run_adds_to_it(ingest, run, write):
    store = ingest(run, run="x")
    hpcperf.ingest(store, write("more.json", trace(1, ("other", 0, 1), ("main", 1, 2))), run="x")
    assert answers(store, f"{TOTAL} GROUP BY region") == [("main", 8), ("other", 1), ("solve", 4)]
    with pytest.raises(HpcperfError, match="both trace rank 0"):
        hpcperf.ingest(store, write("again.json", trace(0, ("main", 0, 3))), run="x")


def test_remove_undoes_an_import_and_a_handle_is_a_snapshot(ingest, run, write):
    power = meter(write, "m.csv", range(11), 100)
    store = ingest(run, power)
    hpcperf.remove(store.path, source=power)
    assert answers(store, "SELECT sum(energy)") == [(1000,)]
    with pytest.raises(HpcperfError, match="no meter"):
        store.refresh().ask("SELECT sum(energy)")
    hpcperf.remove(store, run="run")
    assert store.runs == []
    hpcperf.ingest(store, run, power)
    assert answers(store, "SELECT sum(duration), sum(energy)") == [(10, 1000)]


def test_a_log_that_has_grown_counts_once_and_the_later_import_wins(ingest, write):
    store = ingest(meter(write, "m.csv", range(5), 100))
    hpcperf.ingest(store, meter(write, "m.csv", range(3, 11), 200))
    assert answers(store, "SELECT sum(energy), count(power)") == [(200 + 150 + 1400, 11)]


@pytest.mark.parametrize("offset", [0, 0.5])
def test_two_sensors_of_one_name_are_not_merged(ingest, write, offset):
    logs = [
        write(f"{w}.csv", series("power (W)", *[(t + offset * (w > 100), w) for t in range(9)])) for w in (100, 200)
    ]
    with pytest.raises(HpcperfError, match="--node"):
        ingest(*logs)
    store = hpcperf.ingest(ingest(logs[0], node="a"), logs[1], node="b")
    assert answers(store, "SELECT sum(energy)") == [(2400,)]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: b"",
        lambda text: text[:-30],
        lambda text: gzip.compress(text)[:-20],
        lambda text: b"\x89PNG\r\n\x1a\n\0\0",
    ],
    ids=["empty", "cut off", "cut gzip", "foreign"],
)
def test_a_bad_file_leaves_the_store_as_it_was(ingest, run, write, tmp_path, damage):
    bad = tmp_path / "bad.json"
    bad.write_bytes(damage(run.read_bytes()))
    store = ingest(run)
    before = contents(store)
    for target in (store.path, tmp_path / "new" / "store"):
        with pytest.raises(HpcperfError, match=r"bad\.json, byte \d"):
            hpcperf.ingest(target, meter(write, "m.csv", range(3), 1), bad)
    assert contents(store) == before
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"phase": "slove"}, "Did you mean 'solve'"),
        ({"column": "nothing=power[W]"}, "no column or metric"),
        ({"column": "x=y[W]:gauge"}, "not a kind"),
        ({"tz": "Europe/Berln"}, "Europe/Berlin"),
        ({"format": "otf3"}, "otf2"),
        ({"start": "yesterday"}, "not a time"),
        ({"set": "size"}, "KEY=VALUE"),
    ],
)
def test_wrong_options_are_refused(ingest, run, options, message):
    with pytest.raises(HpcperfError, match=message):
        ingest(run, **options)


def test_a_directory_that_is_no_store_is_left_alone(run, tmp_path):
    with pytest.raises(HpcperfError, match="not an hpcperf store"):
        hpcperf.ingest(tmp_path, run)
    assert list(tmp_path.iterdir()) == [run]


def test_simultaneous_imports_all_land_once(tmp_path, write):
    logs = [meter(write, f"{day}.csv", range(10 * day, 10 * day + 10), 100) for day in range(3)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda log: hpcperf.ingest(tmp_path / "store", log), logs * 2))
    assert len(list((tmp_path / "store" / "segments").glob("*/"))) == 3
    assert answers(hpcperf.open(tmp_path / "store"), "SELECT sum(energy)") == [(2900,)]


def test_plain_xarray_opens_every_group(ingest, run, write):
    with dask.config.set({"hpcperf.chunk-rows": 3}):
        store = ingest(run)
        hpcperf.ingest(store, write("s.csv", f"time,rank,variable,a/b\n{T0},0,µ,1.5\n"), format="samples", run="run")
    groups = [
        path.parent for path in store.path.rglob("zarr.json") if json.loads(path.read_text())["node_type"] == "group"
    ]
    opened = {group.name: xr.open_zarr(group, consolidated=False).load() for group in groups}
    assert np.unique(opened["states"]["time"] - T0 * 10**9).tolist() == [0, 10**9, 5 * 10**9, 10**10]
    assert opened["samples"]["variable.labels"].values[opened["samples"]["variable"]].tolist() == ["µ"]
    assert opened["step-1000000000"]["sum"].sel(rank=0, phase="solve").sum() == pytest.approx(4)
    assert opened["step-1000000000"]["node"].values.tolist() == ["n1"]
    assert opened["step-1000000000"]["time"][0] == np.datetime64(T0, "s")


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_a_lost_chunk_is_an_error_that_names_it(ingest, run, harm):
    store = ingest(run)
    assert len(hpcperf.check(store)) == 0
    harm(next(store.path.glob("segments/*/*/states/time/c.0")))
    with pytest.raises(HpcperfError, match=r"states/time/c\.0"):
        store.ask(TOTAL)
    assert len(hpcperf.check(store)) == 1
    assert answers(hpcperf.ingest(store, run, replace=True), TOTAL) == [(10,)]


def test_a_newer_format_is_refused(ingest, run):
    manifest = next(ingest(run).path.glob("segments/*/zarr.json"))
    manifest.write_text(manifest.read_text().replace('"version": 1', '"version": 99'))
    with pytest.raises(HpcperfError, match="Upgrade"):
        hpcperf.open(manifest.parents[2])


def test_info_lists_what_the_store_holds(ingest, write):
    cut_off = write("t.json", '[{"ph":"B","name":"a","ts":0},{"ph":"X","name":"b","ts":1,"dur":1}]')
    rows = {
        (row["item"], row["name"]): row for row in ingest(cut_off, meter(write, "m.csv", range(3), 1)).info().rows()
    }
    assert rows["run", "t"]["end"] == 2e-6
    assert (rows["metric", "power"]["count"], rows["metric", "power"]["start"]) == (3, "2026-02-25T06:13:20Z")
    assert rows["quality", "repaired"]["count"] == 1
    assert ("node", "n1") in rows


def test_a_power_log_that_came_with_one_run_serves_the_next(ingest, run, write):
    power = meter(write, "m.csv", range(31), 100)
    store = ingest(run, power, run="a")
    hpcperf.ingest(store, write("b.json", trace(0, ("main", 20, 5))), power, run="b")
    assert "m.csv" in hpcperf.remove(store, run="a").notes[0]
    assert answers(store, "SELECT sum(energy) GROUP BY run") == [("b", 500), ("(idle)", 2500)]


def test_start_moves_the_sources_of_a_run_together(ingest, write):
    spans = write("t.csv", "start (s),end (s),rank,region\n100,110,0,a\n110,120,0,b\n")
    power = write("m.csv", "time (s),energy (J)\n95,0\n110,150\n125,450\n")
    options = {"run": "r", "start": "2026-03-02 10:00"}
    for store in (ingest(spans, power, **options), hpcperf.ingest(ingest(spans, **options), power, **options)):
        assert answers(store, "SELECT sum(energy) WHERE region IS NOT NULL GROUP BY region") == [("a", 100), ("b", 200)]
