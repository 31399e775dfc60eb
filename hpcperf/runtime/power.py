"""Telling the power daemon what a thread needs now. It never waits, and a daemon that fails is simply left."""

import socket
from collections.abc import Mapping
from time import monotonic

from hpcperf.runtime.spool import warn

RESOURCES = ("cpu", "memory", "network", "disk", "gpu")
#: A message is one of these letters for each resource, then the name of the phase. hpcperf.h sends the same.
LEVELS = {"full": "f", "low": "l", "unused": "u"}
UNDECLARED = "-" * len(RESOURCES)
MOST_BYTES = 256
#: Sent in place of needs by a recorder, which is then told of every switch.
WATCH = b"?watch"
_RETRY_SECONDS = 1.0


def declared(needs: str, levels: Mapping[str, str | None]) -> str:
    """`needs`, with the letters of the resources that are given replaced."""
    letters = list(needs)
    for resource, level in levels.items():
        if level is not None:
            if (letter := LEVELS.get(str(level).lower())) is None:
                raise ValueError(f"needs({resource}={level!r}): a need is 'full', 'low' or 'unused'.")
            letters[RESOURCES.index(resource)] = letter
    return "".join(letters)


def connect(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        connection.setblocking(False)
        connection.connect(path)
    except OSError:
        connection.close()
        raise
    return connection


class PowerClient:
    """One thread's connection. When it closes, for whatever reason, the daemon forgets what the thread declared."""

    _has_warned = False

    def __init__(self, path: str) -> None:
        self._path = path
        self._connection: socket.socket | None = None
        self._retry = 0.0
        self.tell(UNDECLARED, "")

    def tell(self, needs: str, phase: str) -> None:
        if monotonic() < self._retry:
            return
        try:
            self._send(needs + phase)
        except OSError as problem:
            self._retry = monotonic() + _RETRY_SECONDS
            self._start_over()
            if not PowerClient._has_warned and not isinstance(problem, BlockingIOError):
                PowerClient._has_warned = True
                reason = problem.strerror or problem
                warn(f"the power daemon at {self._path} is away or refuses this user ({reason}). The program goes on.")

    def _send(self, message: str) -> None:
        self._connection = self._connection or connect(self._path)
        self._connection.send(message.encode()[:MOST_BYTES], socket.MSG_NOSIGNAL)

    def _start_over(self) -> None:
        """A daemon that has fallen behind, or is new, must know that this thread needs everything while it is quiet."""
        stale, self._connection = self._connection, None
        try:
            self._send(UNDECLARED)
        except OSError:
            self.close()
        if stale:
            stale.close()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    __del__ = close
