"""One worker of the energy benchmark. It takes orders on standard input: the units of each kernel to run."""

import json
import os
import socket
import sys
import tempfile
import time
from contextlib import suppress

import numpy as np

from hpcperf.runtime.counters import HARDWARE_EVENTS, PerfCounters

#: The kernels of a mix take this many turns.
_TURNS = 8
_MATRIX_SIDE, _PRODUCTS = 48, 100
_STREAM_ITEMS, _MESSAGE_BYTES, _BLOCK_BYTES = 1 << 18, 1 << 16, 1 << 20


class Kernels:
    """Each method does one unit of work, of about a millisecond."""

    def __init__(self, memory_bytes: int, scratch: str, from_previous: int, to_next: int) -> None:
        random = np.random.default_rng(0)
        self._matrices = random.random((3, _MATRIX_SIDE, _MATRIX_SIDE))
        self._streams = np.ones((max(memory_bytes // (3 * 8 * _STREAM_ITEMS), 1), 3, _STREAM_ITEMS))
        self._next_stream = 0
        self._incoming, self._outgoing = socket.socket(fileno=from_previous), socket.socket(fileno=to_next)
        self._incoming.setblocking(False)
        self._message = memoryview(bytearray(_MESSAGE_BYTES))
        self._block = random.bytes(_BLOCK_BYTES)
        self._file = tempfile.TemporaryFile(dir=scratch, buffering=0)  # noqa: SIM115

    def compute(self) -> None:
        """Products of matrices that fit the first caches."""
        left, right, product = self._matrices
        for _ in range(_PRODUCTS):
            np.dot(left, right, out=product)

    def memory(self) -> None:
        """A sum of two vectors, in turn over several times the last cache."""
        left, right, total = self._streams[self._next_stream]
        np.add(left, right, out=total)
        self._next_stream = (self._next_stream + 1) % len(self._streams)

    def communication(self) -> None:
        """A message round a ring of the workers, which poll for it as MPI does."""
        self._outgoing.sendall(self._message)
        received = 0
        while received < _MESSAGE_BYTES:
            try:
                if not (count := self._incoming.recv_into(self._message[received:])):
                    raise SystemExit(1)
                received += count
            except BlockingIOError:
                os.sched_yield()

    def io(self) -> None:
        """A block to the disk and back."""
        descriptor = self._file.fileno()
        os.pwrite(descriptor, self._block, 0)
        os.fdatasync(descriptor)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.pread(descriptor, _BLOCK_BYTES, 0)

    def wait(self) -> None:
        """Polling for what comes at a fixed time."""
        end = time.perf_counter() + 0.001
        while time.perf_counter() < end:
            pass

    def run(self, units: dict[str, int]) -> None:
        for turn in range(_TURNS):
            for name, count in units.items():
                kernel = getattr(self, name)
                for _ in range(turn, count, _TURNS):
                    kernel()


def main(cpu: str, memory_bytes: str, scratch: str, from_previous: str, to_next: str) -> None:
    os.sched_setaffinity(0, {int(cpu)})
    kernels = Kernels(int(memory_bytes), scratch, int(from_previous), int(to_next))
    counters = PerfCounters(HARDWARE_EVENTS, of_children=False)
    for order in sys.stdin:
        before = counters.read()
        kernels.run(json.loads(order))
        gains = zip(counters.channels, before, counters.read(), strict=True)
        print(json.dumps({channel.name: last - first for channel, first, last in gains}), flush=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, BrokenPipeError):
        main(*sys.argv[1:])
