"""What the first release stored opens, whole. Each value is worked out by hand from the inputs in stores/make_v1.py."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from pytest import approx
from samples import answers, notes
from stores.make_v1 import START, TEXTS, all_fields

import hpcperf
from hpcperf import HpcperfError
from hpcperf.model.power import read_plan, read_profile
from hpcperf.store import derived

SOLVER = "WHERE run = 'solver'"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("v1")
    with zipfile.ZipFile(Path(__file__).with_name("stores") / "v1.zip") as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "copy")


@pytest.fixture(scope="module", params=["as stored", "without derived data"])
def store(request, saved, tmp_path_factory):
    if request.param == "as stored":
        return hpcperf.open(saved / "site.zarr")
    bare = tmp_path_factory.mktemp("bare") / "site.zarr"
    return hpcperf.open(shutil.copytree(saved / "site.zarr", bare, ignore=shutil.ignore_patterns("derived")))


ANSWERS = {
    "contexts": (
        f"SELECT sum(duration), inclusive(duration), sum(calls) {SOLVER} AND path LIKE 'main/%' GROUP BY path",
        [
            ("main/halo", 6 * (2 + 2), 6 * (4 + 6), 12),
            ("main/halo/MPI_Barrier", 12, 12, 12),
            ("main/halo/MPI_Recv", 6 * 3, 6 * 3, 6),
            ("main/halo/MPI_Send", 6, 6, 6),
            ("main/solve", 6 * (6 + 4), 6 * (6 + 4), 12),
        ],
    ),
    "states": (
        f"SELECT sum(duration), max(duration), sum(cache_misses) {SOLVER} AND region = 'solve' GROUP BY rank, node",
        [(0, "cn1", 36, 6, 36_000), (1, "cn2", 24, 4, 24_000)],
    ),
    "iterations": (f"SELECT sum(duration) {SOLVER} AND phase = 'solve' AND iteration >= 4", [(2 * (6 + 4),)]),
    "packed states": (
        "SELECT sum(duration), count(DISTINCT rank), max(duration) WHERE run = 'ensemble'",
        [(16 * 17 / 2, 16, 16)],
    ),
    "metadata": ("SELECT sum(duration) WHERE size = 30", [(120,)]),
    "samples": (
        "SELECT sum(latency) GROUP BY phase, variable",
        [("halo", "ghosts", 200e-9), ("halo", "grid", 400e-9), ("solve", "grid", 100e-9)],
    ),
    "series": (
        "SELECT mean(power), count(power), sum(energy) GROUP BY node",
        [("cn1", 200, 101, 200 * 100), ("cn2", 300, 101, 300 * 100)],
    ),
    "messages": ("SELECT sum(messages), sum(bytes) GROUP BY sender, receiver, tag", [(0, 1, 7, 6, 6 * 800)]),
    "collectives": ("SELECT count(*) FROM messages WHERE kind = 'collective' GROUP BY operation", [("barrier", 12)]),
    "profiles": (
        "SELECT sum(calls), sum(duration), inclusive(duration) WHERE run = 'profiled' GROUP BY region",
        [("dot", 3, 7, 7), ("main", 1, 2, 9)],
    ),
    "jobs": (
        "SELECT job, user, state, start, elapsed, wait, nodes, cpus, consumed_energy FROM jobs",
        [
            ("41", "u1", "COMPLETED", "2026-03-02T09:59:50Z", 80, 60, 2, 8, 39_000),
            ("42", "u2", "FAILED", "2026-03-02T10:03:10Z", 30, 190, 1, 16, None),
        ],
    ),
    "steps": (
        "SELECT job, step, user, elapsed, nodelist, consumed_energy FROM steps ORDER BY elapsed",
        [("41", "0", "u1", 60, "cn[1-2]", 29_000), ("41", "batch", "u1", 80, "cn1", 15_000)],
    ),
    "logs": (
        "SELECT line, time, node, program, message FROM logs WHERE line >= 2",
        [
            (2, "2026-03-02T10:00:25Z", "cn1", "kernel", "corrected 7 errors in bank 1"),
            (3, "2026-03-02T10:01:15Z", "cn2", "slurmd", "température élevée"),
        ],
    ),
    "templates": (
        "SELECT count(*) FROM logs WHERE job = 41 GROUP BY template",
        [("corrected <*> errors in bank <*>", 2)],
    ),
    "topology": (
        "SELECT sum(energy) WHERE job = 41 GROUP BY room, rack",
        [("hall", "r1", 16_000), ("hall", "r2", 24_000)],
    ),
    "the site's price and zone": (
        "SELECT sum(cost) WHERE time >= '2026-03-02 11:00:00' AND time < '2026-03-02 11:01:00'",
        [(500 * 60 / 3.6e6 * 0.36,)],
    ),
    # Rank 1's stamps are 100 s ahead, and would miss both its job and its meter.
    "a rank's clock": (
        f"SELECT min(time), max(time) {SOLVER} AND rank = 1",
        [("2026-03-02T10:00:00Z", "2026-03-02T10:01:00Z")],
    ),
    # 68 °F, stamped 10:03:23, and a degree more each second. The site file masks the last reading, of 86 °F.
    "a sensor's clock": ("SELECT min(inlet), count(inlet) WHERE time < '2026-03-02T10:03:22Z'", [(20, 2)]),
    "a masked reading": ("SELECT max(inlet), count(inlet)", [((85 - 32) / 1.8, 18)]),
    "all of them joined": (
        "SELECT sum(energy) WHERE job = 41 GROUP BY phase",
        [("halo", 6 * (4 * 200 + 6 * 300)), ("solve", 6 * (6 * 200 + 4 * 300)), ("(untraced)", 20 * 500)],
    ),
    "a removal": ("SELECT max(power), count(DISTINCT run)", [(300, 3)]),
}


@pytest.mark.parametrize(("question", "expected"), ANSWERS.values(), ids=list(ANSWERS))
def test_answers(store, question, expected):
    def closely(cell):
        return approx(cell, rel=1e-9, abs=0) if isinstance(cell, int | float) else cell

    assert answers(store, question) == [tuple(map(closely, row)) for row in expected]


def test_it_is_whole_and_keeps_its_notes(store):
    assert not hpcperf.check(store).rows()
    assert "corrected by align, by up to 100 s" in notes(store, f"SELECT sum(duration) {SOLVER}")
    assert "UTC" in notes(store, "SELECT count(*) FROM jobs")


def test_arrays(store):
    cube = store.cube("duration", step="10s", run="solver")
    np.testing.assert_allclose(cube.sel(phase="solve").transpose("rank", "time"), [[6] * 6, [4] * 6])
    assert store.cube("duration", step="1min", run="ensemble").sum() == approx(16 * 17 / 2)
    assert store.series("power", step="10s").mean("time").values.tolist() == approx([200, 300])
    assert store.dataset("messages", run="solver").sizes["row"] == 6 + 6 + 12


def test_plain_xarray_opens_it(saved):
    described = {path.parent: json.loads(path.read_text()) for path in (saved / "site.zarr").rglob("zarr.json")}
    groups = [folder for folder, node in described.items() if node["node_type"] == "group"]
    opened = {folder: xr.open_zarr(folder, consolidated=False, chunks=None).load() for folder in groups}
    shapes = {"contexts", "states", "samples", "series", "messages", "profiles", "jobs", "steps", "logs"}
    assert shapes <= {folder.name for folder in groups}
    (samples,) = (folder for folder in groups if folder.name == "samples")
    assert opened[samples.parents[1]].attrs["hpcperf"]["version"] == 1
    assert (opened[samples]["time"].values - START * 10**9).tolist() == [10**9, 8 * 10**9, 105 * 10**9]
    assert opened[samples]["variable.labels"].values[opened[samples]["variable"]].tolist() == ["grid", "ghosts", "grid"]


def test_it_knows_its_sources_and_takes_more(copy, write):
    store = hpcperf.ingest(copy / "site.zarr", write("meter3.csv", TEXTS["meter3.csv"]))
    assert "Nothing changed." in store.imported.notes
    grown = TEXTS["messages.log"] + "2026-03-02T10:02:00Z cn1 kernel: corrected 1 errors in bank 9\n"
    hpcperf.ingest(store, write("messages.log", grown))
    assert [count for _, count in answers(store, "SELECT count(*) FROM logs GROUP BY template")] == [3, 1]
    hpcperf.remove(store, source="/data/meter0.csv")
    hpcperf.remove(store, run="ensemble")
    assert (store.runs, answers(store, "SELECT sum(energy)")) == (["profiled", "solver"], [(500 * 90,)])


def test_its_ledger_notices_a_loss(copy):
    shutil.rmtree(next(copy.glob("site.zarr/segments/*/*/profiles")).parents[1])
    with pytest.raises(HpcperfError, match="has been deleted, and held run profiled"):
        hpcperf.open(copy / "site.zarr")


def test_what_was_derived_in_another_way_is_not_read(copy, monkeypatch):
    def unwanted(*arguments):
        raise AssertionError

    monkeypatch.setattr(derived.Pyramid, "read", unwanted)
    monkeypatch.setattr(derived, "DERIVED_VERSION", 0)
    assert hpcperf.open(copy / "site.zarr").cube("duration", step="1min", run="ensemble").sum() == approx(16 * 17 / 2)


def test_no_field_is_renamed_and_no_default_changed(saved):
    """A default is not written, so another would change what old files mean."""
    assert set((saved / "fields.txt").read_text().splitlines()) <= all_fields()


def test_a_recording_that_was_never_imported(saved, ingest):
    store = ingest(saved / "recording")
    question = "SELECT sum(calls), mean(residual) WHERE phase = 'solve' GROUP BY run, node, iteration"
    assert answers(store, question) == [("marked", "cn4", step, 1, 2.0**-step) for step in range(3)]


def test_a_plan_and_a_node_profile(saved):
    plan, profile = read_plan(saved / "plan.json"), read_profile(saved / "profile.json")
    assert (plan.phases, plan.durations) == ({"solve": 2.4e9, "halo": 1.2e9}, {"halo": 4})
    assert [(one.frequency, one.time, one.power) for one in profile.measurements] == [(2.4e9, 0.5, 180)]


@pytest.mark.parametrize(
    ("file", "old", "new", "read"),
    [
        ("plan.json", b"plan-1", b"plan-2", read_plan),
        ("profile.json", b"profile-1", b"profile-2", read_profile),
        ("site.zarr/zarr.json", b'"version": 1', b'"version": 2', lambda path: hpcperf.open(path.parent)),
        ("recording/*.json", b"recording-1", b"recording-2", lambda path: hpcperf.ingest(path.parent / "s", path)),
        ("recording/*.spool", b"HPCSPL01", b"HPCSPL02", lambda path: hpcperf.ingest(path.parent / "s", path)),
        (
            "recording/*.spool",
            b"HPCSPL01",
            b"HPCSPL02",
            lambda path: hpcperf.ingest(path.parents[1] / "s", path.parent),
        ),
    ],
    ids=["plan", "node profile", "ledger", "recording", "spool", "spool in a recording"],
)
def test_a_newer_format_is_refused(copy, file, old, new, read):
    (path,) = copy.glob(file)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(HpcperfError, match=r"format 2, and this hpcperf reads up to 1\. Upgrade hpcperf"):
        read(path)
