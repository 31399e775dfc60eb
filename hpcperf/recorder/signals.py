"""Running a command so that it gets each signal once, whether that was sent to `record` alone or to them both."""

import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from hpcperf.recorder.sysfs import read_bytes

_FORWARDED = (
    signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM,
)  # fmt: skip
_PENDING = re.compile(rb"ShdPnd:\s*([0-9a-f]+)")
#: A scheduler signals a job's processes one after the other.
_SPREAD_SECONDS = 0.05


class _Witness:
    """Tells which signals went to the whole process group, as a terminal's, mpirun's and Slurm's do.

    A signal does not say that, so an idle process of the group blocks them all, and those that it gets stay pending.
    """

    def __init__(self) -> None:
        self._pending: set[int] = set()
        self._process = _start_idler()

    def saw(self, number: int) -> bool:
        time.sleep(_SPREAD_SECONDS)
        if self._process and _pending_in(self._process.pid):
            used, self._process = self._process, _start_idler()
            self._pending |= _pending_in(used.pid)
            _end(used)
        was_seen = number in self._pending
        self._pending.discard(number)
        return was_seen

    def close(self) -> None:
        if self._process:
            _end(self._process)


def _start_idler() -> "subprocess.Popen[bytes] | None":
    """It waits on a pipe, and so ends with this process."""
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
    try:
        return subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    except OSError:
        return None
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def _end(idler: "subprocess.Popen[bytes]") -> None:
    with idler:
        idler.kill()


def _pending_in(pid: int) -> set[int]:
    found = _PENDING.search(read_bytes(f"/proc/{pid}/status", 1 << 16))
    mask = int(found[1], 16) if found else 0
    return {number for number in _FORWARDED if mask & (1 << (number - 1))}


def run_command(command: Sequence[str], variables: dict[str, str]) -> int:
    """Its exit status, or minus the signal that ended it. It inherits every stream, which launchers rely on."""
    early: list[int] = []
    children: list[subprocess.Popen[bytes]] = []

    def forward(number: int, frame: object) -> None:
        went_to_group = witness.saw(number)
        if not children:
            early.append(number)
            return
        with suppress(ProcessLookupError):
            if not went_to_group or os.getpgid(children[0].pid) != os.getpgrp():
                children[0].send_signal(number)

    with closing(_Witness()) as witness, _handling(forward):
        children.append(subprocess.Popen(command, env=variables, close_fds=False))
        for number in early:
            children[0].send_signal(number)
        return children[0].wait()


@contextmanager
def _handling(handler: "signal._HANDLER") -> Iterator[None]:
    """A signal that is ignored, as under nohup, stays ignored for the command too."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in _FORWARDED if is_main and signal.getsignal(number) not in (signal.SIG_IGN, None)]
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)
