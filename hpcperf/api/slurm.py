# mypy: disable-error-code="no-untyped-call"
"""A Dask cluster on Slurm, through dask-jobqueue: as jobs of its own, or on the tasks of one `srun`. Both use TLS."""

import json
import logging
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, Security, Status
from distributed.comm.addressing import get_address_host
from distributed.utils import get_ip

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.extras import require

LOOPBACK_DASHBOARD = "127.0.0.1:0"
_LOG = logging.getLogger("hpcperf")
#: How often the queue is asked about jobs that have not yet sent a worker.
_POLL_SECONDS = 10
#: How long the tasks of one srun wait for each other. They start together, but load Python from a busy file system.
_START_SECONDS = 600
_ROLES = ("client", "scheduler", "worker")


def slurm_client(options: dict[str, Any]) -> AbstractContextManager[Client]:
    _jobqueue()
    require("cryptography", "slurm")
    # Work fails if every job has run out of time, where Dask would wait for ever.
    dask.config.update_defaults({"distributed": {"scheduler": {"no-workers-timeout": "2 minutes"}}})
    return _on_tasks(dict(options)) if _tasks_of_srun() > 1 else _as_jobs(dict(options))


def _tasks_of_srun() -> int:
    """How many copies of this process Slurm started. A batch script or a shell is one, whatever SLURM_NTASKS says."""
    environment = os.environ
    is_script = environment.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in environment
    if is_script or "SLURM_PTY_PORT" in environment or "SLURM_PROCID" not in environment:
        return 1
    return int(environment.get("SLURM_STEP_NUM_TASKS") or environment.get("SLURM_NTASKS") or 1)


def _jobqueue() -> Any:
    """Its import makes Ctrl-C exit with status 0, as though the work had been done. That is undone."""
    handler = signal.getsignal(signal.SIGINT)
    require("dask_jobqueue", "slurm")
    module = import_module("dask_jobqueue.slurm")
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, handler)
    return module


def _option(options: dict[str, Any], name: str) -> Any:
    """Take an option of the cluster's from those given, or else from Dask's configuration."""
    return dask.config.get(f"jobqueue.slurm.{name}", override_with=options.pop(name, None))


def _shared_directory(options: dict[str, Any]) -> Path:
    return Path(os.path.expandvars(_option(options, "shared_temp_directory") or ".")).expanduser().absolute()


def _scheduler_options(options: dict[str, Any]) -> dict[str, Any]:
    given = {name.replace("-", "_"): value for name, value in (_option(options, "scheduler_options") or {}).items()}
    address = str(given.get("dashboard_address") or LOOPBACK_DASHBOARD)
    if address.lstrip(":").isdigit():  # to Dask, a port alone means every interface
        address = f"127.0.0.1:{address.lstrip(':')}"
    return given | {"dashboard_address": address, "protocol": "tls://"}


def _configured_security(options: dict[str, Any]) -> Security | None:
    if isinstance(security := options.pop("security", None), Security):
        return security
    return Security(require_encryption=True) if dask.config.get("distributed.comm.tls.ca-file", None) else None


@contextmanager
def _private_directory(parent: Path) -> Iterator[Path]:
    try:
        folder = Path(tempfile.mkdtemp(prefix=".hpcperf-", dir=parent))
    except OSError as problem:
        raise HpcperfError(
            f"The cluster's keys cannot be written in {parent}: {problem.strerror}. Name a directory that all nodes "
            "see as jobqueue.slurm.shared-temp-directory in Dask's configuration."
        ) from None
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _write_keys(folder: Path) -> None:
    made = Security.temporary()
    (folder / "certificate").write_text(made.tls_ca_file)
    (folder / "key").touch(0o600)
    (folder / "key").write_text(made.tls_client_key)


def _keys_in(folder: Path) -> Security:
    certificate, key = str(folder / "certificate"), str(folder / "key")
    files = {f"tls_{role}_cert": certificate for role in _ROLES} | {f"tls_{role}_key": key for role in _ROLES}
    return Security(require_encryption=True, tls_ca_file=certificate, **files)


@contextmanager
def _as_jobs(options: dict[str, Any]) -> Iterator[Client]:
    jobqueue = _jobqueue()
    if not shutil.which("sbatch"):
        raise HpcperfError("--slurm needs sbatch, which is not on the PATH. Run it on a login node.")
    options |= {name: _option(options, name) for name in ("cores", "memory")}
    if not options["cores"] or not options["memory"]:
        raise HpcperfError(
            "--slurm needs the size of a job. Set jobqueue.slurm.cores and jobqueue.slurm.memory in "
            "~/.config/dask/jobqueue.yaml, or DASK_JOBQUEUE__SLURM__CORES=8 and DASK_JOBQUEUE__SLURM__MEMORY=32GB."
        )
    jobs = dask.config.get("hpcperf.slurm-jobs", 1, override_with=options.pop("jobs", None))
    if not isinstance(jobs, int) or jobs < 1:
        raise HpcperfError(f"The number of Slurm jobs is {jobs!r}, and must be a whole number from 1.")
    arguments = ["--dashboard-address", LOOPBACK_DASHBOARD, *(_option(options, "worker_extra_args") or [])]
    scheduler_options, interface = _scheduler_options(options), _option(options, "interface")
    if scheduler_options.get("host") in ("127.0.0.1", "localhost") and not interface:
        arguments = ["--host", "127.0.0.1", *arguments]  # the workers can only be on this machine
    options |= {"scheduler_options": scheduler_options, "interface": interface}
    options |= {"worker_extra_args": arguments, "protocol": "tls://"}
    with _private_directory(_shared_directory(options)) as folder:
        if not (security := _configured_security(options)):
            _write_keys(folder)
            security = _keys_in(folder)
        # Left to Slurm, each job's log would stay in the working directory.
        logs = Path(_option(options, "log_directory") or folder)
        try:
            workers = jobqueue.SLURMCluster(security=security, log_directory=str(logs), **options)
        except (ValueError, TypeError, RuntimeError) as problem:
            raise HpcperfError(f"No cluster starts with these values of jobqueue.slurm: {problem}") from None
        with workers, Client(workers) as client:
            _wait_for_a_worker(client, _submit(workers, jobs), logs)
            yield client


def _submit(workers: Any, jobs: int) -> list[str]:
    """`scale` would submit in the background, where a refusal is only logged."""

    async def submit() -> None:
        while len(workers.worker_spec) < jobs:
            workers.worker_spec.update(workers.new_worker_spec())
        await workers

    try:
        workers.sync(submit)
    except RuntimeError as problem:
        for job in workers.workers.values():
            job.status = Status.failed  # or closing the cluster fails an assertion
        said = str(problem).rpartition("stderr:")[2].strip()
        raise HpcperfError(f"Slurm refused the workers' job. Check jobqueue.slurm against this:\n{said}") from None
    return [job.job_id for job in workers.workers.values()]


def _wait_for_a_worker(client: Client, jobs: list[str], logs: Path) -> None:
    """Jobs may queue for any time. Those that end without a worker are an error."""
    _LOG.info("Waiting for Slurm job %s. Dask's dashboard is at %s", listing(jobs), client.dashboard_link)
    while True:
        with suppress(TimeoutError):
            client.wait_for_workers(1, timeout=_POLL_SECONDS)
            return
        command = ["squeue", "--noheader", "--format=%i", f"--jobs={','.join(jobs)}"]
        queue = subprocess.run(command, capture_output=True, text=True, check=False)
        if not queue.stdout.strip() and (queue.returncode == 0 or "Invalid job id" in queue.stderr):
            said = [
                line for log in logs.glob(f"*-{jobs[0]}.err") for line in log.read_text(errors="replace").split("\n")
            ]
            raise HpcperfError(
                f"Slurm job {listing(jobs)} ended before any worker reached the scheduler at "
                f"{client.scheduler_info()['address']}. Check jobqueue.slurm.interface, and that the nodes see "
                "this Python and jobqueue.slurm.shared-temp-directory. The log ends:\n" + "\n".join(said[-6:]).strip()
            )


@contextmanager
def _on_tasks(options: dict[str, Any]) -> Iterator[Client]:
    """Task 0 is the scheduler, task 1 goes on as the client, and the others work. All but task 1 exit here."""
    if _tasks_of_srun() < 3:
        raise HpcperfError("Under srun, --slurm needs three tasks or more: a scheduler, a client and a worker.")
    jobqueue = _jobqueue()
    task = int(os.environ["SLURM_PROCID"])
    step = "-".join(os.environ.get(f"SLURM_{name}", "0") for name in ("JOB_ID", "RESTART_COUNT", "STEP_ID"))
    folder = _shared_directory(options) / f".hpcperf-{step}"
    security = _configured_security(options)
    scheduler_options, interface = _scheduler_options(options), _option(options, "interface")
    if "host" not in scheduler_options:
        scheduler_options.setdefault("interface", interface)
    worker_options = {
        "nthreads": int(os.environ.get("SLURM_CPUS_PER_TASK", 1)),
        "interface": interface,
        "dashboard_address": LOOPBACK_DASHBOARD,
        "local_directory": _option(options, "local_directory"),
        "death_timeout": _START_SECONDS,
    } | options.pop("worker_options", {})
    if task == 0:
        with _private_directory(folder.parent) as made:
            _write_keys(made)
            made.rename(folder)
    else:
        address = _wait_for_scheduler(folder)
        if not worker_options["interface"]:  # listen where the scheduler is reached, and not on every interface
            worker_options.setdefault("host", get_ip(get_address_host(address)))
    security = security or _keys_in(folder)
    if task != 1:
        _serve_quietly()
    try:
        runner = jobqueue.SLURMRunner(
            scheduler_file=str(folder / "scheduler.json").replace("{", "{{").replace("}", "}}"),
            scheduler_options=scheduler_options | {"security": security},
            worker_options=worker_options | {"security": security},
            **options,
        )
    finally:
        if task == 0:
            shutil.rmtree(folder, ignore_errors=True)
    if task != 1:
        raise SystemExit(0)
    runner.scheduler_comm = None  # the runner's own connection, with which it would stop the cluster, knows no TLS
    with runner:
        client = Client(runner.scheduler_address, security=security)
        try:
            # A worker that came after the end would hold the allocation while it looked for its scheduler.
            client.wait_for_workers(_tasks_of_srun() - 2, timeout=_START_SECONDS)
            yield client
        finally:
            client.shutdown()


def _wait_for_scheduler(folder: Path) -> str:
    deadline = time.monotonic() + _START_SECONDS
    described = folder / "scheduler.json"
    while not (described.exists() and described.read_text().rstrip().endswith("}")):
        if time.monotonic() > deadline:
            raise HpcperfError(
                f"Task 0 did not start a scheduler in {folder} within {_START_SECONDS} s. Name a directory that all "
                "nodes see as jobqueue.slurm.shared-temp-directory in Dask's configuration."
            )
        time.sleep(0.2)
    if folder.stat().st_uid != os.getuid():
        raise HpcperfError(f"{folder} is another user's, so its scheduler is not trusted. Run from another directory.")
    return str(json.loads(described.read_text())["address"])


def _serve_quietly() -> None:
    """The runner ends a scheduler or a worker by sending itself SIGINT, which is not the user's Ctrl-C."""

    def leave(*_: object) -> None:
        raise SystemExit(0)

    signal.signal(signal.SIGINT, leave)
    logging.getLogger("distributed").setLevel(logging.WARNING)
