"""Running a command under the recorder. Whatever goes wrong here, the command still runs."""

import itertools
import os
import shlex
import shutil
import subprocess
import threading
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from hpcperf.model.errors import HpcperfError
from hpcperf.model.recording import Recording
from hpcperf.recorder import launch
from hpcperf.recorder.folders import SPOOLS, STORED, SpoolFolder, folders_of, wait_for
from hpcperf.recorder.sampler import Sampler, begin, node_sampler, sample_until
from hpcperf.recorder.sensors.base import Sensor
from hpcperf.runtime import spool
from hpcperf.runtime.counters import HARDWARE_EVENTS, SCALED_NOTE, SOFTWARE_EVENTS, PerfCounters
from hpcperf.runtime.identity import node_name
from hpcperf.runtime.spool import SpoolWriter

#: How long other nodes' samplers, other tasks and followers are waited for.
_PATIENCE_SECONDS = 10


def describe(command: Sequence[str], run: str | None, interval: float, sysfs: Path, power_socket: str) -> Recording:
    program = launch.program_of(command)
    metadata = {"command": spool.storable(shlex.join(command))}
    metadata |= {"slurm_job_id": job} if (job := os.environ.get("SLURM_JOB_ID")) else {}
    if os.environ.get("SLURM_JOB_NUM_NODES", "1") == "1":
        metadata["monotonic_origin"] = str(time.time_ns() - time.monotonic_ns())
    return Recording(
        run=run or program, program=program, interval=interval, sysfs=str(sysfs.absolute()),
        power_socket=power_socket, metadata=metadata,
    )  # fmt: skip


def free_name(root: Path, wanted: str, own_folder: str) -> str:
    """Two executions never share a run."""
    from hpcperf.store.catalog import Catalog

    taken = set(Catalog.open(root).runs)
    for folder in folders_of(root):
        with suppress(OSError, ValueError):
            taken |= {folder.recording().run} if folder.path.name != own_folder and folder.is_live() else set()
    candidates = itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2)))
    return next(name for name in candidates if name not in taken)


def _make_store(root: Path) -> None:
    from hpcperf.store.chunks import describe_group
    from hpcperf.store.segments import SEGMENTS, STAGING, is_store

    # Other tasks of the job may be making it just now.
    if root.exists() and not {path.name for path in root.iterdir()} <= {SEGMENTS, STAGING} and not is_store(root):
        raise HpcperfError(f"{root} exists and is not an hpcperf store")
    for group in (root / SEGMENTS, root):
        if not (group / "zarr.json").exists():
            describe_group(group)


class Recorder:
    """The samplers that one `record` runs, from before its command starts until it has ended."""

    def __init__(self, root: Path, command: Sequence[str], recording: Recording, regions: bool) -> None:
        self.task = launch.own_task()
        name = self.task.launch or f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:8]}"
        _make_store(root)
        if not (root / SPOOLS / name).exists():
            recording = structs.replace(recording, run=free_name(root, recording.run, name))
        self.folder = SpoolFolder.create(root.absolute(), name, recording, regions)
        self.recording = self.folder.recording()
        self._node = node_name()
        self._stops: list[tuple[threading.Event, threading.Thread]] = []
        is_elsewhere = launch.runs_elsewhere(command)
        self._node_sampler = None if is_elsewhere else node_sampler(self.folder.path, self.recording)
        writer = SpoolWriter(
            self.folder.path / f"command-{self._node}-{self.task.rank}.spool", self._node, self.task.rank
        )
        self._step = launch.start_samplers(command, self.folder.path) if self.task.size == 1 else None
        if self._step:
            nodes = int(os.environ["SLURM_JOB_NUM_NODES"])
            wait_for(lambda: len(self.folder.headers("node")) >= nodes or self._has_step_ended(), _PATIENCE_SECONDS)
        # The tasks of srun are no descendants of it, so its counters would say nothing of them.
        is_remote = is_elsewhere or launch.launcher_of(command) == "srun"
        events = () if is_remote else HARDWARE_EVENTS + SOFTWARE_EVENTS
        if is_remote:
            lacking = "counters" if self._step or not is_elsewhere else "counters and nodes"
            writer.note(
                "skipped", f"Not recorded: the {lacking} of tasks with no annotation. `srun hpcperf record` gets them"
            )
        self._counters = PerfCounters(events, of_children=True)
        self._command_sampler = Sampler(writer, self._counter_sensors(), self.recording.interval)
        # A task's counters end with it, while the node's sampler goes on for the other tasks.
        samplers = [one for one in (self._command_sampler, self._node_sampler) if one]
        for together in [samplers[::-1]] if self.task.size == 1 else [[one] for one in samplers]:
            self._start(together)

    def _has_step_ended(self) -> bool:
        return self._step is None or self._step.poll() is not None

    def _counter_sensors(self) -> list[Sensor]:
        reasons: dict[str, list[str]] = {}
        for event, reason in self._counters.absent.items():
            reasons.setdefault(reason, []).append(event)
        lacking = [Sensor(f"perf_event's {', '.join(events)}", lacking=reason) for reason, events in reasons.items()]
        return [Sensor("perf_event", self._counters.channels, self._counters.read, is_meter=True), *lacking]

    def _start(self, samplers: list[Sampler]) -> None:
        begin(samplers)
        stop = threading.Event()
        thread = threading.Thread(target=sample_until, args=(stop, samplers, self.recording.interval), daemon=True)
        thread.start()
        self._stops.append((stop, thread))

    def finish(self) -> bool:
        """End the sampling, and say whether this task is the one to import the recording."""
        for name in self._counters.scaled():
            self._command_sampler.writer.note("assumed", SCALED_NOTE, metric=name)
        for number, (stop, thread) in enumerate(self._stops):
            if number:
                self._wait_for_tasks(self._node)
            stop.set()
            thread.join(_PATIENCE_SECONDS)
        self._counters.close()
        if self.task.rank:
            return False
        self._wait_for_tasks()
        wait_for(lambda: not any(header.is_alive for header in self.folder.headers("node")), 3 * spool.WRITE_SECONDS)
        if self._step:
            self._end_step(self._step)
        return True

    def _wait_for_tasks(self, node: str | None = None) -> None:
        if self.task.size == 1:
            return
        wait_for(lambda: len(list(self.folder.path.glob("command-*"))) >= self.task.size, _PATIENCE_SECONDS)
        while any(header.is_alive for header in self.folder.headers(f"command-{node}" if node else "command")):
            time.sleep(spool.WRITE_SECONDS / 2)

    def _end_step(self, step: "subprocess.Popen[bytes]") -> None:
        if not wait_for(self._has_step_ended, _PATIENCE_SECONDS):
            step.terminate()

    def discard(self) -> None:
        """Delete the folder, once those who follow it have read to its end."""
        self.folder.mark(STORED)
        wait_for(lambda: not self.folder.followers(), _PATIENCE_SECONDS)
        shutil.rmtree(self.folder.path, ignore_errors=True)
        with suppress(OSError):
            self.folder.path.parent.rmdir()
