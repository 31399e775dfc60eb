"""The energy benchmark's workers, and the meter that is read while they work."""

import json
import math
import os
import select
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self, cast

from hpcperf.model.errors import HpcperfError
from hpcperf.recorder.sensors import meters
from hpcperf.recorder.sysfs import CPUS, numbered, read_text

_POLL_SECONDS = 0.1
_LEAST_BYTES, _MOST_BYTES, _CACHES = 48 << 20, 256 << 20, 4


class Meter:
    """The counters that cover the node once: Cray's, or else RAPL's packages and memory, or else its platform."""

    def __init__(self, root: Path) -> None:
        cray, rapl = meters.cray(root), meters.rapl(root)
        domains = [dict(one.labels)["domain"] if one.name == "rapl_energy" else "" for one in rapl.channels]
        wanted = ("package", "dram") if "package" in domains else ("psys",)
        self._sensor, self._joules = cray, 1.0
        self._columns = [index for index, one in enumerate(cray.channels) if one.name == "node_energy"]
        self.name = "Cray node energy"
        if not self._columns:
            self._sensor, self._joules = rapl, 1e-6
            self._columns = [index for index, domain in enumerate(domains) if domain in wanted]
            self.name = (
                "RAPL " + " and ".join(domain for domain in wanted if domain in domains) if self._columns else ""
            )
        self.lacking = "" if self._columns else rapl.lacking or "absent"
        self._last: list[float] = []
        self._total = 0.0

    def start(self) -> None:
        self._last, self._total = [math.nan] * len(self._columns), 0.0
        self.poll()
        if any(map(math.isnan, self._last)):
            self._total = math.nan

    def poll(self) -> bool:
        """Called often enough that no counter wraps twice between calls. Says whether all were read."""
        values = self._sensor.read()
        for position, column in enumerate(self._columns):
            gain, wrap = values[column] - self._last[position], self._sensor.channels[column].wrap
            if not math.isnan(gain):
                self._total += gain if gain >= 0 else gain + wrap if wrap else math.nan
            if not math.isnan(values[column]):
                self._last[position] = values[column]
        return not any(math.isnan(values[column]) for column in self._columns)

    def stop(self) -> float | None:
        """The joules since `start`. A counter that did not move has measured nothing."""
        return self._total * self._joules if self.poll() and self._total > 0 else None


def _memory_bytes(root: Path, workers: int) -> int:
    """For each worker, so that together they take several times the last-level caches."""
    caches = {}
    for folder in numbered(root / CPUS, "cpu[0-9]*/cache/index3"):
        if (size := read_text(folder / "size").removesuffix("K")).isdecimal():
            caches[read_text(folder / "shared_cpu_list")] = int(size) << 10
    return min(max(_CACHES * sum(caches.values()) // workers, _LEAST_BYTES), _MOST_BYTES)


class Crew:
    """One process on each of some CPUs, in a ring."""

    def __init__(self, cpus: Sequence[int], root: Path, scratch: Path) -> None:
        self._cpus, self._memory, self._scratch = cpus, _memory_bytes(root, len(cpus)), scratch
        self._workers: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        ring = [socket.socketpair() for _ in self._cpus]
        variables = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        for index, cpu in enumerate(self._cpus):
            ends = ring[index - 1][1].fileno(), ring[index][0].fileno()
            arguments = map(str, (cpu, self._memory, self._scratch, *ends))
            command = [sys.executable, "-P", "-m", "hpcperf.recorder.power.workloads", *arguments]
            pipe = subprocess.PIPE
            self._workers.append(
                subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0, pass_fds=ends, env=variables)
            )
        for pair in ring:
            for end in pair:
                end.close()
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers:
            worker.kill()
            with suppress(OSError):
                worker.communicate()

    def run(self, units: dict[str, int], meanwhile: Callable[[], object] = bool) -> tuple[float, dict[str, float]]:
        """The seconds until all have done the work, and what they counted."""
        poller, waiting = select.poll(), {}
        start, counts = time.perf_counter(), Counter[str]()
        for worker in self._workers:
            orders, answers = cast(IO[bytes], worker.stdin), cast(IO[bytes], worker.stdout)
            with suppress(BrokenPipeError):
                orders.write(json.dumps(units).encode() + b"\n")
            waiting[answers.fileno()] = answers
            poller.register(answers, select.POLLIN)
        while waiting:
            if not (ready := poller.poll(_POLL_SECONDS * 1000)):
                meanwhile()
            for descriptor, _ in ready:
                poller.unregister(descriptor)
                if not (answer := waiting.pop(descriptor).readline()):
                    raise HpcperfError(
                        f"A worker of the benchmark has ended. Has {self._scratch} room, and the node memory?"
                    )
                counts.update(json.loads(answer))
        return time.perf_counter() - start, {name: count for name, count in counts.items() if not math.isnan(count)}
