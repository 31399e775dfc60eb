"""Whatever stops an import, the store keeps its answers, the import can be run again, and nothing is left behind."""

import errno
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import pytest
from forks import PATIENCE, Fork
from samples import answers, series, trace

import hpcperf
from hpcperf import HpcperfError
from hpcperf.importer import ingest as importing
from hpcperf.importer import merging, parts
from hpcperf.importer.parts import import_batch
from hpcperf.store import workspaces

BY_RUN = "SELECT sum(duration) GROUP BY run"
BEFORE, AFTER = [("old", 10)], [("new", 7), ("old", 10)]


@pytest.fixture
def old(tmp_path, write):
    return hpcperf.ingest(tmp_path / "store", write("old.json", trace(0, ("main", 0, 10)))).path


@pytest.fixture
def new(write):
    return [write(f"{rank}.json", trace(rank, ("main", 20, 3 + rank))) for rank in range(2)]


def files(store):
    return sorted(path.relative_to(store) for path in store.rglob("*"))


def totals(store):
    return answers(hpcperf.open(store), BY_RUN)


def before_each_change(store, action):
    """Call `action` whenever this process is about to change the store. It cannot be undone, so it is for forks."""

    def hook(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if event in ("os.remove", "os.rmdir") or (
            (writes or event in ("os.mkdir", "os.rename")) and str(arguments[0]).startswith(str(store))
        ):
            action(event)

    sys.addaudithook(hook)


def import_with_fault(store, sources, fault, point):
    """Gives the changes that were made, if the import ends by itself."""
    changes = []

    def strike(event):
        changes.append(event)
        if len(changes) == point and fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if len(changes) == point and fault == "interrupt":
            raise KeyboardInterrupt
        if len(changes) >= point > 0 and fault == "full" and event in ("open", "os.mkdir"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before_each_change(store, strike)
    os.fsync = lambda descriptor: None
    with dask.config.set({"scheduler": "sync", "hpcperf.batch-rows": 1}):  # so that it also sorts on disk
        hpcperf.ingest(store, sources, run="new")
    return changes


@pytest.mark.parametrize(
    ("fault", "stride", "is_first"),
    [("kill", 7, False), ("kill", 99, True), ("interrupt", 40, False), ("full", 40, False)],
)
def test_an_import_stopped_at_any_point(old, new, tmp_path, monkeypatch, fault, stride, is_first):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # it is slow, and only a crash of the machine needs it

    def copy(name):
        return tmp_path / name if is_first else shutil.copytree(old, tmp_path / name)

    whole = copy("whole")
    changes = Fork(import_with_fault, whole, new, None, 0).outcome()
    renames = [point for point, event in enumerate(changes, 1) if event == "os.rename"]
    points = {1, 2, 3, *range(1, len(changes), stride), *renames, *(point + 1 for point in renames)}
    before, after = (None, AFTER[:1]) if is_first else (BEFORE, AFTER)
    landed = []
    for point in sorted(points):
        store = copy(f"point-{point}")
        outcome = Fork(import_with_fault, store, new, fault, point).outcome()
        try:
            found = totals(store)
        except HpcperfError as problem:
            assert any(text in str(problem) for text in ("does not exist", "not an hpcperf store", "holds no data"))
            found = None
        assert found in (before, after), point
        landed.append(found == after)
        if fault == "kill":
            assert outcome == -signal.SIGKILL
        elif found == before:
            assert isinstance(outcome, KeyboardInterrupt) if fault == "interrupt" else "Free some space" in str(outcome)
        if fault == "full":
            assert not (store / ".staging").exists(), point
        with dask.config.set({"hpcperf.batch-rows": 1}):
            hpcperf.ingest(store, new, run="new")
        assert totals(store) == after
        assert files(store) == files(whole), point
    assert landed == sorted(landed)
    assert (landed[0], landed[-1]) == (False, True)


def import_and_merge(store, source, point):
    merging._FAN_IN = 2
    return import_with_fault(store, source, point and "kill", point)


def test_an_import_killed_while_it_merges_loses_nothing(write, new, tmp_path):
    for day in range(2):
        hpcperf.ingest(
            tmp_path / "old", write(f"{day}.csv", series("power (W)", *[(10 * day + t, 100) for t in range(10)]))
        )
    whole = shutil.copytree(tmp_path / "old", tmp_path / "whole")
    changes = Fork(import_and_merge, whole, new, 0).outcome()
    assert any(whole.glob("derived/merge.*"))
    renames = [point for point, event in enumerate(changes, 1) if event == "os.rename"]
    # The import's own parts and commit come first, and the cube last.
    for point in {*renames[3:], *range(renames[2] + 1, renames[-2], 9)}:
        store = shutil.copytree(tmp_path / "old", tmp_path / f"point-{point}")
        assert Fork(import_and_merge, store, new, point).outcome() == -signal.SIGKILL
        assert answers(hpcperf.open(store), "SELECT count(power), sum(energy)") == [(20, 1900)]
        assert not hpcperf.check(store).rows()


def import_slowly(store, sources, started):
    """An import on threads that goes on spilling rows until something stops it."""

    def endless(batch, *rest):
        def again(part):
            for _ in itertools.count():
                batch[0].read(part)
                started.touch()

        return import_batch([batch[0]._replace(read=again)], *rest)

    parts.import_batch = endless
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with dask.config.set({"hpcperf.batch-rows": 1}), pytest.raises(KeyboardInterrupt):
        hpcperf.ingest(store, sources, run="new")
    while any(frame.f_code.co_name == "again" for top in sys._current_frames().values() for frame in stack(top)):
        time.sleep(0.01)
    return "stopped"


def stack(frame):
    while frame:
        yield frame
        frame = frame.f_back


def started_import(store, sources, tmp_path):
    fork = Fork(import_slowly, store, sources, tmp_path / "started")
    deadline = time.monotonic() + PATIENCE
    while not (tmp_path / "started").exists():
        assert fork.process.is_alive()
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return fork


def test_ctrl_c_stops_the_threads_and_leaves_nothing(old, new, tmp_path):
    before, fork = files(old), started_import(old, new, tmp_path)
    os.kill(fork.process.pid, signal.SIGINT)
    assert fork.outcome() == "stopped"
    assert files(old) == before


def test_a_live_import_is_spared_however_long_it_is_suspended(old, new, tmp_path):
    fork = started_import(old, new, tmp_path)
    try:
        os.kill(fork.process.pid, signal.SIGSTOP)
        (workspace,) = (old / ".staging").iterdir()
        os.utime(workspace, (0, 0))
        assert answers(hpcperf.ingest(old, new, run="new"), BY_RUN) == AFTER
        assert workspace.exists()
    finally:
        fork.process.kill()
        fork.outcome()
    assert "Nothing changed." in hpcperf.ingest(old, new, run="new").imported.notes
    assert not (old / ".staging").exists()


def test_another_hosts_import_is_spared_until_it_has_been_silent_for_a_day(old, new):
    # No process here has this id, which says nothing about the other host.
    live, dead = (old / ".staging" / f"otherhost-{2**22 + 1}-{name}" for name in ("live", "dead"))
    for folder, hours in ((live, 23), (dead, 25)):
        (folder / "segment").mkdir(parents=True)
        (folder / "turn").touch()
        os.utime(folder, (time.time() - 3600 * hours,) * 2)
    hpcperf.ingest(old, new, run="new")
    assert list((old / ".staging").iterdir()) == [live]


def test_a_workspace_has_a_heartbeat(tmp_path, monkeypatch):
    monkeypatch.setattr(workspaces, "HEARTBEAT_SECONDS", 0.01)
    with workspaces.workspace(tmp_path) as folder:
        os.utime(folder, (0, 0))
        assert any(time.sleep(0.01) or folder.stat().st_mtime for _ in range(100 * PATIENCE))


def test_an_import_whose_workspace_was_taken_for_a_leftover_commits_nothing(old, new, monkeypatch):
    def swept(*arguments):
        written = import_batch(*arguments)
        workspaces._delete(arguments[-1])
        return written

    before = files(old)
    monkeypatch.setattr(parts, "import_batch", swept)
    with pytest.raises(HpcperfError, match="run the command again"):
        hpcperf.ingest(old, new[0])
    assert files(old) == before


def together(monkeypatch, store, *imports):
    """Imports that have all read their sources before any of them commits. Gives their errors."""
    everyone, waited, read = threading.Barrier(len(imports)), set(), importing._read

    def read_and_wait(*arguments):
        parts = read(*arguments)
        if threading.get_ident() not in waited:
            waited.add(threading.get_ident())
            everyone.wait(PATIENCE)
        return parts

    monkeypatch.setattr(importing, "_read", read_and_wait)
    with ThreadPoolExecutor(len(imports)) as pool:
        futures = [pool.submit(hpcperf.ingest, store, paths, **options) for paths, options in imports]
    return [str(future.exception()) for future in futures if future.exception()]


def test_simultaneous_imports_do_not_take_the_same_name(monkeypatch, tmp_path):
    paths = [tmp_path / str(number) / "t.json" for number in range(4)]
    for number, path in enumerate(paths):
        path.parent.mkdir()
        path.write_text(trace(0, ("main", 0, number + 1)))
    assert not together(monkeypatch, tmp_path / "store", *[(path, {}) for path in paths])
    runs, seconds = zip(*totals(tmp_path / "store"), strict=True)
    assert (runs, sorted(seconds)) == (("t", "t-2", "t-3", "t-4"), [1, 2, 3, 4])


def test_simultaneous_imports_into_one_run_do_not_take_the_same_rank(monkeypatch, tmp_path, write):
    paths = [write(f"{n}.json", json.dumps([{"ph": "X", "name": "a", "ts": n, "dur": 10**6}])) for n in range(3)]
    assert not together(monkeypatch, tmp_path / "store", *[(path, {"run": "r"}) for path in paths])
    assert answers(hpcperf.open(tmp_path / "store"), "SELECT sum(duration) GROUP BY rank") == [(0, 1), (1, 1), (2, 1)]


def test_simultaneous_imports_that_conflict_are_not_both_stored(monkeypatch, tmp_path, write):
    paths = [write(f"{n}.json", trace(0, ("main", n, 5))) for n in range(2)]
    (error,) = together(monkeypatch, tmp_path / "store", *[(path, {"run": "r"}) for path in paths])
    assert "both trace rank 0" in error
    assert totals(tmp_path / "store") == [("r", 5)]


def test_simultaneous_imports_that_overlap_store_each_file_once(monkeypatch, tmp_path, write):
    paths = [write(f"{rank}.json", trace(rank, ("main", 0, 2**rank))) for rank in range(3)]
    assert not together(monkeypatch, tmp_path / "store", (paths[:2], {"run": "r"}), (paths[1:], {"run": "r"}))
    assert totals(tmp_path / "store") == [("r", 7)]


def import_only(store, source):
    return hpcperf.ingest(store, source).imported is not None


def test_imports_by_several_processes_into_a_new_store_all_land(tmp_path, write):
    forks = [Fork(import_only, tmp_path / "store", write(f"{n}.json", trace(0, ("a", 0, n + 1)))) for n in range(6)]
    assert [fork.outcome() for fork in forks] == [True] * 6
    assert sorted(seconds for _, seconds in totals(tmp_path / "store")) == [1, 2, 3, 4, 5, 6]
    assert not (tmp_path / "store" / ".staging").exists()


def read_during_a_replacement(store, sources):
    """What a new handle and an old one answer while the import makes its changes."""
    seen, earlier, events = [], hpcperf.open(store), itertools.count()

    def read(event):
        if event == "os.rename" or next(events) % 10 == 0:
            seen.append((totals(store), answers(earlier, BY_RUN), round(float(earlier.cube(step="1s").sum()), 9)))

    with dask.config.set(scheduler="sync"):
        read("to load what reading needs")
        before_each_change(store, read)
        hpcperf.ingest(store, sources, run="old", replace=True)
    return seen


def test_a_reader_during_an_import_sees_all_of_it_or_none(old, new, write):
    seen = Fork(read_during_a_replacement, old, [write("old.json", trace(2, ("main", 20, 1))), *new]).outcome()
    assert [found for found, _ in itertools.groupby(seen)] == [(BEFORE, BEFORE, 10), ([("old", 8)], BEFORE, 10)]


@pytest.fixture
def with_mounts():
    """Runs a shell script with mounts of its own, in which `hpcperf` is the command."""
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], check=False).returncode:
        pytest.skip("this system gives no private mounts")

    def run(script, *arguments):
        script = f'set -eu; hpcperf() {{ "$0" -m hpcperf "$@"; }}\n{script}'
        done = subprocess.run(
            [*private, "bash", "-c", script, sys.executable, *arguments], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


def test_a_full_disk(old, write, tmp_path, with_mounts):
    rng = random.Random(0)
    log = write("m.csv", series("power (W)", *[(n, rng.random()) for n in range(100_000)]))
    (tmp_path / "disk").mkdir()
    script = """
        mount -t tmpfs -o size=600k none "$1"; cd "$1"; cp -r "$2" s
        hpcperf ingest s "$3" || echo "status $?"
        diff -r "$2" s
        mount -o remount,size=50m "$1"
        hpcperf ingest s "$3" >/dev/null
        cp -r s "$4"
    """
    done = with_mounts(script, tmp_path / "disk", old, log, tmp_path / "mended")
    assert done.stdout == "status 2\n"
    assert answers(hpcperf.open(tmp_path / "mended"), "SELECT count(power)") == [(100_000,)]
    assert "No space left on device. Free some space" in done.stderr


def test_a_read_only_store(old, new, with_mounts):
    shutil.rmtree(old / "derived")
    (old / ".staging" / "leftover").mkdir(parents=True)
    reading = (
        "import hpcperf, sys; s = hpcperf.open(sys.argv[1]); s.info()\n"
        f"print(s.ask('{BY_RUN}').to_csv(), float(s.cube().sum()), len(hpcperf.check(s)))"
    )
    script = """
        mount --bind "$1" "$1"; mount -o remount,bind,ro "$1"
        "$0" -c "$3" "$1"
        hpcperf ingest "$1" "$2" || echo "status $?"
    """
    done = with_mounts(script, old, new[0], reading)
    assert done.stdout == "run,sum(duration)\nold,10.0\n 10.0 0\nstatus 2\n"
    assert "Read-only file system" in done.stderr


def flip_a_bit(path, rng):
    data = bytearray(path.read_bytes())
    data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    path.write_bytes(data)


HARMS = {
    "deleted": lambda path, rng: path.unlink(),
    "emptied": lambda path, rng: path.write_bytes(b""),
    "zeroed": lambda path, rng: path.write_bytes(bytes(path.stat().st_size)),
    "flipped": flip_a_bit,
}
QUESTIONS = [
    "SELECT sum(duration), sum(calls), sum(energy) GROUP BY region, job",
    "SELECT job, user, elapsed FROM jobs",
]


@pytest.fixture
def mixed(ingest, write):
    job = "JobID|User|Start|End|NodeList\n7|ann|2026-02-25T06:13:00|2026-02-25T06:14:00|n1\n"
    power = series("node,power (W)", *[(t, "n1", 100 + t) for t in range(11)])
    sources = [write("t.json", trace(0, ("a", 0, 10), ("b", 1, 4))), write("m.csv", power), write("sacct.txt", job)]
    return ingest(sources).path, sources


def everything(path):
    store = hpcperf.open(path)
    return [answers(store, question) for question in QUESTIONS], store.cube(step="1s").values.round(9).tolist()


def test_harm_to_any_file_is_named_or_changes_no_answer(mixed):
    store, rng = mixed[0], random.Random(0)
    expected, refused = everything(store), 0
    every_file = sorted(path for path in store.rglob("*") if path.is_file())
    for path, harm in zip(every_file, itertools.cycle(HARMS), strict=False):
        is_chunk, is_derived = path.name != "zarr.json", path.is_relative_to(store / "derived")
        if is_derived and rng.random() < 0.7:
            continue
        whole = path.read_bytes()
        HARMS[harm if is_chunk or harm != "flipped" else "deleted"](path, rng)
        try:
            assert everything(store) == expected, path
        except HpcperfError as problem:
            assert str(path) in str(problem)
            refused += 1
        faults = [row["problem"].partition(": ")[0] for row in hpcperf.check(store).rows()]
        assert faults == ([] if is_derived else [str(path)])
        path.write_bytes(whole)
    assert refused > 10


def test_check_lists_every_fault_and_replace_mends_them(mixed):
    store, sources = mixed
    expected = everything(store)
    chunks = list(store.glob("segments/**/c.0"))
    for path in chunks:
        path.unlink()
    assert len(hpcperf.check(store)) == len(chunks)
    hpcperf.ingest(store, sources, replace=True)
    assert (len(hpcperf.check(store)), everything(store)) == (0, expected)


def test_no_wrong_bit_in_a_manifest_goes_unnoticed(mixed):
    store, rng = mixed[0], random.Random(0)
    (path,) = store.glob("segments/*/zarr.json")
    whole, (expected,) = path.read_bytes(), hpcperf.open(store)._catalog.segments
    for _ in range(300):
        flip_a_bit(path, rng)
        try:
            assert hpcperf.open(store)._catalog.segments[0].manifest == expected.manifest
        except HpcperfError as problem:
            assert str(path.parent) in str(problem)
        path.write_bytes(whole)
    path.write_text(json.dumps(json.loads(whole), indent=2))
    assert hpcperf.open(store)._catalog.segments[0].manifest == expected.manifest


def test_a_store_of_a_newer_format_is_neither_read_nor_written(old, new):
    (path,) = Path(old).glob("segments/*/zarr.json")
    described = json.loads(path.read_text())
    described["attributes"]["hpcperf"] = {"version": 99, "parts": "laid out in some other way"}
    path.write_text(json.dumps(described))
    before = files(old)
    for action in (lambda: hpcperf.ingest(old, new), lambda: hpcperf.remove(old, run="old")):
        with pytest.raises(HpcperfError, match=r"store format 99.*Upgrade hpcperf"):
            action()
    assert "Upgrade hpcperf" in hpcperf.check(old).rows()[0]["problem"]
    assert files(old) == before
