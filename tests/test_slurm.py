"""Through a real Slurm, which `.ci/slurm` starts. They use no other, so they never spend a site's allocation."""

import json
import os
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from cluster_work import all_answers, simulate
from samples import answers, series

TESTS = Path(__file__).parent
INSIDE = [TESTS.parent / ".ci" / "slurm", "run"]
HPCPERF = [sys.executable, "-m", "hpcperf"]
PATIENCE = 600


class Slurm:
    """Runs commands in a directory of the test's own, with jobs of a name of their own."""

    def __init__(self, folder):
        self.folder, self.name = folder / "work", f"test-{os.getpid()}-{time.time_ns()}"
        self.folder.mkdir()
        jobs = {"name": self.name, "cores": 1, "memory": "4GB", "scheduler-options": {"host": "127.0.0.1"}}
        jobs |= {"death-timeout": PATIENCE, "walltime": "00:20:00"}
        (folder / "dask.yaml").write_text(json.dumps({"jobqueue": {"slurm": jobs}}))
        own = {"DASK_CONFIG": str(folder / "dask.yaml"), "PYTHONPATH": str(TESTS), "TZ": "UTC"}
        self.environment = {key: value for key, value in os.environ.items() if not key.startswith("SLURM_")} | own

    def start(self, *arguments, **settings):
        return subprocess.Popen(
            [*INSIDE, *map(str, arguments)], cwd=self.folder, env=self.environment | settings, text=True,
            stdout=subprocess.PIPE, stderr=subprocess.PIPE,
        )  # fmt: skip

    def run(self, *arguments, status=0, **settings):
        """Standard output, or standard error if it is expected to fail."""
        with self.start(*arguments, **settings) as process:
            try:
                output, errors = process.communicate(timeout=PATIENCE)
            finally:
                process.kill()
        assert process.returncode == status, errors
        return errors if status else output

    def srun(self, tasks):
        return ["srun", "--ntasks", tasks, "--job-name", self.name, "--kill-on-bad-exit"]

    def wait_for(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.5)

    def queued(self):
        return self.run("squeue", "--noheader", "--name", self.name)


@pytest.fixture
def slurm(tmp_path):
    probe = subprocess.run([*INSIDE, "sinfo"], capture_output=True, text=True, check=False)
    if probe.returncode:
        pytest.skip(f"no test Slurm answers ({probe.stderr.strip()})")
    made = Slurm(tmp_path)
    yield made
    made.run("scancel", "--name", made.name)


def test_jobs_and_the_tasks_of_an_srun_agree_with_threads(slurm, tmp_path):
    machine = simulate(tmp_path / "machine")
    expected = all_answers(machine, tmp_path / "threads")
    for name, launcher in (("jobs", []), ("tasks", slurm.srun(4))):
        output = tmp_path / f"{name}.json"
        slurm.run(*launcher, sys.executable, TESTS / "cluster_work.py", machine, tmp_path / name, output)
        found = json.loads(output.read_text())
        assert found["answers"] == expected
        assert found["executed"] > 100
        assert found["exposure"] == {"protocols": ["tls"], "hosts": ["127.0.0.1"]}
        slurm.wait_for(lambda: not slurm.queued())
        assert not list(slurm.folder.iterdir())


def test_commands_run_through_slurm_and_its_accounting_is_imported(slurm, write, ingest, tmp_path):
    log, store = write("m.csv", series("power (W)", (0, 50), (2, 50))), tmp_path / "s"
    began = datetime.now(UTC).replace(microsecond=0)
    # In a batch script SLURM_NTASKS is set, but there is one process, which must not wait for others.
    script = " ".join(map(str, [*HPCPERF, "ingest", store, log, "--slurm"]))
    batch = ["sbatch", "--ntasks=3", "--job-name", slurm.name, "--output", tmp_path / "batch.log", "--wrap", script]
    slurm.run(*batch, DASK_HPCPERF__SLURM_JOBS="2")
    slurm.wait_for(lambda: not slurm.queued())
    assert store.exists(), (tmp_path / "batch.log").read_text()
    assert (
        slurm.run(*slurm.srun(3), *HPCPERF, "ask", store, "total energy", "--csv", "--slurm") == "sum(energy)\n100.0\n"
    )

    sacct = ["sacct", "--name", slurm.name, "--starttime", f"{began:%Y-%m-%dT%H:%M:%S}"]

    def stated():
        listed = slurm.run(*sacct, "-XnP", "--format=JobID,State,AllocCPUS,ElapsedRaw,End")
        return [line.split("|") for line in listed.splitlines()]

    slurm.wait_for(lambda: len(stated()) == 4 and all(job[-1] != "Unknown" for job in stated()))
    expected = [(job, state.split()[0], int(cpus), int(elapsed), "node1") for job, state, cpus, elapsed, _ in stated()]
    assert [(state, cpus) for _, state, cpus, _, _ in expected] == [
        ("COMPLETED", 3), ("CANCELLED", 1), ("CANCELLED", 1), ("COMPLETED", 3)
    ]  # fmt: skip
    fields = "--format=JobID,JobName%40,User,State%20,AllocCPUS,Submit,Start,End,Elapsed,NodeList"
    for flags in (["--parsable2", "--format=ALL"], [fields], ["--json"]):
        jobs = ingest(write("sacct.txt", slurm.run(*sacct, *flags)))
        # This sacct's --json ignores the filters.
        found = answers(jobs, f"SELECT job, state, cpus, elapsed, nodelist FROM jobs WHERE name = '{slurm.name}'")
        assert sorted((str(job), *rest) for job, *rest in found) == sorted(expected)


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("CORES", "None", "jobqueue.slurm.cores"),
        ("QUEUE", "absent", "invalid partition"),
        ("PYTHON", "/absent/python", "/absent/python: No such file"),
    ],
)
def test_a_cluster_that_cannot_start_is_explained(slurm, setting, value, message):
    settings = {f"DASK_JOBQUEUE__SLURM__{setting}": value}
    errors = slurm.run(*HPCPERF, "check", "s", "--slurm", status=2, **settings)
    assert message in errors
    assert "Traceback" not in errors
    assert not list(slurm.folder.iterdir())


def test_two_tasks_are_too_few(slurm):
    inherited = {"SLURM_PROCID": "0", "SLURM_NTASKS": "2", "SLURM_JOB_ID": "1", "SLURM_STEP_ID": "0"}
    assert "three tasks" in slurm.run(*HPCPERF, "check", "s", "--slurm", status=2, **inherited)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command_fails_and_cancels_its_jobs(slurm, number):
    held = {"DASK_JOBQUEUE__SLURM__JOB_EXTRA_DIRECTIVES": "['--hold']"}
    with slurm.start("env", "--default-signal=INT", *HPCPERF, "check", "s", "--slurm", **held) as process:
        try:
            assert any("Waiting for Slurm job" in line for line in process.stderr)
            assert slurm.queued()
            process.send_signal(number)
            assert "Traceback" not in process.communicate(timeout=PATIENCE)[1]
        finally:
            process.kill()
    assert process.returncode in (1, 128 + number)
    assert not slurm.queued()
    assert not list(slurm.folder.iterdir())
