"""Threads, local processes and a running scheduler give the same answers, also when a worker dies."""

import json
import os
import pickle
import pty
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import dask
import distributed
import pytest
from click.testing import CliRunner
from cluster_work import all_answers, exposure, simulate
from samples import answers, series, trace

import hpcperf
from hpcperf import HpcperfError, parallel
from hpcperf.cli import main
from hpcperf.importer import parts as importing
from hpcperf.importer.parts import import_batch
from hpcperf.model.settings import setting

PATIENCE = 300
WORKERS_PATH = {"PYTHONPATH": str(Path(__file__).parent)}


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module")
def scheduler_file(tmp_path_factory):
    """A scheduler and two workers, started as a user would start them."""
    path = tmp_path_factory.mktemp("scheduler") / "scheduler.json"
    common = ["--scheduler-file", path, "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *role, *common], env=os.environ | WORKERS_PATH, cwd=path.parent)
        for role in (["scheduler", "--port", "0"], ["worker", "--nworkers", "2", "--nthreads", "1"])
    ]
    try:
        wait_for(lambda: path.exists() and path.read_text().endswith("}"))
        yield path
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait(PATIENCE)


@pytest.fixture
def client(scheduler_file):
    with hpcperf.cluster(scheduler_file) as connected:
        connected.wait_for_workers(2, timeout=PATIENCE)
        yield connected


def executed(client):
    return list(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_threads_processes_and_a_running_scheduler_agree(scheduler_file, tmp_path):
    machine = simulate(tmp_path / "machine")
    expected = all_answers(machine, tmp_path / "threads")
    with hpcperf.cluster("local", n_workers=1, threads_per_worker=3) as client:
        assert all_answers(machine, tmp_path / "local") == expected
        assert exposure(client) == {"protocols": ["tls"], "hosts": ["127.0.0.1"]}
        assert sum(executed(client)) > 100
    with hpcperf.cluster(json.loads(scheduler_file.read_text())["address"]) as client:
        client.wait_for_workers(2, timeout=PATIENCE)
        assert all_answers(machine, tmp_path / "running") == expected
        assert min(executed(client)) > 5
    assert dask.base.get_scheduler() is None


def test_commands_take_a_scheduler_and_relative_paths(scheduler_file, write, tmp_path, monkeypatch):
    write("m.csv", series("power (W)", (0, 50), (2, 50)))
    monkeypatch.chdir(tmp_path)
    with distributed.Client(scheduler_file=scheduler_file, set_as_default=False) as observer:
        observer.wait_for_workers(2, timeout=PATIENCE)
        for arguments in (["ingest", "s", "m.csv"], ["check", "s"], ["ask", "s", "total energy", "--csv"]):
            before = sum(executed(observer))
            done = command(*arguments, "--scheduler", scheduler_file)
            assert done.exit_code == 0
            assert sum(executed(observer)) > before
    assert done.stdout == "sum(energy)\n100.0\n"


def test_every_command_that_computes_has_the_flags():
    commands = {
        f"{name} {inner}".strip(): command
        for name, found in main.commands.items()
        for inner, command in getattr(found, "commands", {"": found}).items()
    }
    lacking = {name for name, command in commands.items() if "slurm" not in {one.name for one in command.params}}
    assert lacking == {"demo", "info", "remove", "record", "power daemon", "power characterize"}


def test_settings_reach_the_workers_and_do_not_stay(client):
    read = [partial(setting, "gap-steps")] * 4
    with dask.config.set({"hpcperf.gap-steps": 3}):
        assert parallel.run_all("read", read) == [3] * 4
    assert parallel.run_all("read", read) == [10] * 4


def test_settings_reach_the_chunks_of_a_lazy_array(client, ingest, write):
    store = ingest(write("m.csv", series("node,power (W)", *[(t, "n1", 50) for t in (0, 1, 2, 3, 9, 10)])))
    with dask.config.set({"hpcperf.gap-steps": 3}):
        assert int(store.series("power", step="1s").isnull().sum()) >= 5


def test_an_error_on_a_worker_is_the_same_error(client, ingest, write):
    with pytest.raises(HpcperfError, match=r"cut\.json, byte \d+: the JSON is cut off"):
        ingest(write("cut.json", trace(0, ("a", 0, 1))[:-9]))
    store = ingest(write("t.json", trace(0, ("a", 0, 1))))
    next(store.path.glob("segments/*/*/states/time/c.0")).unlink()
    with parallel.watching(lambda done, total: None), pytest.raises(HpcperfError, match=r"states/time/c\.0"):
        store.ask("SELECT sum(duration)")


def test_a_task_that_runs_tasks_does_not_wait_for_its_own_thread(client):
    inner = partial(parallel.map_reduce, "inner", [partial(int, 1)] * 3, sum)
    assert parallel.run_all("outer", [inner] * 4) == [3] * 4


def test_tasks_do_not_each_carry_the_catalog(ingest, write):
    regions = [(f"region number {n}", n, 1) for n in range(4000)]
    graphs = []

    def recording(graph, keys):
        graphs.append(graph)
        return dask.get(graph, keys)

    with dask.config.set({"hpcperf.chunk-rows": 32}):
        store = ingest(write("t.json", trace(0, *regions)))
        with dask.config.set(scheduler=recording):
            assert answers(store, "SELECT sum(duration)") == [(4000,)]
    *tasks, shared = sorted(len(pickle.dumps(node)) for node in max(graphs, key=len).values())
    assert len(tasks) > 30
    assert shared > 100_000 > 100 * max(tasks)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_progress_counts_every_task(request, on_cluster):
    if on_cluster:
        request.getfixturevalue("client")
    seen = []
    with parallel.watching(lambda *counts: seen.append(counts)):
        assert parallel.map_reduce("count", [partial(int, n) for n in range(20)], sum) == 190
    assert seen == [(done, 24) for done in range(25)]


def test_a_terminal_shows_progress_on_a_cluster(scheduler_file, ingest, write):
    store = ingest(write("t.json", trace(0, ("a", 0, 1))))
    screen, terminal = pty.openpty()
    arguments = [sys.executable, "-m", "hpcperf", "check", store.path, "--scheduler", scheduler_file]
    shown = b""
    with subprocess.Popen(arguments, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        with suppress(OSError):  # the end of a terminal's output is an error
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    assert process.returncode == 0
    assert b"Checking" in shown
    assert b"100%" in shown


def import_then_die_once(mark, *arguments):
    written = import_batch(*arguments)
    with suppress(FileExistsError):
        mark.touch(exist_ok=False)
        os.kill(os.getpid(), signal.SIGKILL)
    return written


def die(*arguments):
    os.kill(os.getpid(), signal.SIGKILL)


def test_an_import_survives_a_killed_worker(client, ingest, write, tmp_path, monkeypatch):
    files = [write(f"{rank}.json", trace(rank, ("a", 0, rank + 1))) for rank in range(4)]
    monkeypatch.setattr(importing, "import_batch", partial(import_then_die_once, tmp_path / "died"))
    store = ingest(files)
    assert (tmp_path / "died").exists()
    assert answers(store, "SELECT sum(duration) GROUP BY rank") == [(rank, rank + 1) for rank in range(4)]
    assert len(list(store.path.glob("segments/*/*/"))) == 4
    assert not (store.path / ".staging").exists()


def test_a_task_that_kills_every_worker_is_an_error_and_changes_nothing(ingest, write, monkeypatch):
    store, more = ingest(write("a.json", trace(0, ("a", 0, 1)))), write("b.json", trace(0, ("b", 0, 2)))
    monkeypatch.setattr(importing, "import_batch", die)
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        hpcperf.cluster("local", n_workers=1, threads_per_worker=1, silence_logs=50),
        pytest.raises(HpcperfError, match=r"died.*memory"),
    ):
        hpcperf.ingest(store, more)
    assert not (store.path / ".staging").exists()
    monkeypatch.undo()
    assert answers(hpcperf.ingest(store, more), "SELECT sum(duration) GROUP BY run") == [("a", 1), ("b", 2)]


def test_work_does_not_wait_for_ever_on_a_cluster_that_has_lost_its_workers():
    with (
        dask.config.set({"distributed.scheduler.no-workers-timeout": "100ms"}),
        hpcperf.cluster("local", n_workers=0),
        pytest.raises(HpcperfError, match="lost all its workers"),
    ):
        parallel.run_all("orphan", [list])


def test_work_that_is_cancelled_from_outside_is_an_error():
    with hpcperf.cluster("local", n_workers=0) as client:

        def cancel():
            wait_for(lambda: client.cluster.scheduler.tasks)
            client.cancel([distributed.Future(key, client) for key in list(client.futures)])

        threading.Thread(target=cancel).start()
        with pytest.raises(HpcperfError, match="cancelled the work"):
            parallel.run_all("orphan", [list])


def test_a_worker_that_cannot_see_the_store_says_so(ingest, write, tmp_path, monkeypatch):
    monkeypatch.setattr(importing, "import_batch", lambda *given: import_batch(*given[:-1], tmp_path / "unmounted"))
    with pytest.raises(HpcperfError, match="file system that all workers share"):
        ingest(write("t.json", trace(0, ("a", 0, 1))))
    assert not (tmp_path / "unmounted").exists()


def test_another_version_on_the_cluster_is_refused(scheduler_file, monkeypatch):
    monkeypatch.setattr("hpcperf.api.cluster.version", lambda name: "99")
    with pytest.raises(HpcperfError, match="this is hpcperf 99"), hpcperf.cluster(scheduler_file):
        pass


def test_a_wrong_scheduler_is_status_2(write, tmp_path):
    with socket.socket() as unanswered, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        unanswered.bind(("127.0.0.1", 0))
        port = unanswered.getsockname()[1]
        for flags, message in [
            (["--scheduler", f"127.0.0.1:{port}"], "Cannot connect"),
            (["--scheduler", f"tls://127.0.0.1:{port}"], "distributed.comm.tls"),
            (["--scheduler", tmp_path / "absent.json"], "no file and no address"),
            (["--scheduler", write("other.json", "{}")], "--scheduler-file"),
            (["--scheduler", "local", "--slurm"], "not both"),
        ]:
            done = command("ask", tmp_path, "total energy", *flags)
            assert (done.exit_code, done.stdout) == (2, "")
            assert message in done.stderr
            assert dask.base.get_scheduler() is None


@pytest.mark.parametrize("module", ["dask_jobqueue", "cryptography"])
def test_a_missing_extra_is_named(monkeypatch, tmp_path, module):
    monkeypatch.setitem(sys.modules, module, None)
    done = command("ask", tmp_path, "total energy", "--slurm")
    assert done.exit_code == 2
    assert "pip install '.[slurm]'" in done.stderr
