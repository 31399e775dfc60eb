"""The power daemon: one loop over a Unix socket. It takes needs and phase names from its callers, and nothing else."""

import json
import os
import re
import resource
import selectors
import socket
import stat
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.recorder.power.arbiter import Arbiter, Client
from hpcperf.recorder.power.callers import Caller, Permissions, Processes, caller_of
from hpcperf.recorder.power.devices import FULL, Device
from hpcperf.recorder.power.journal import Journal
from hpcperf.recorder.power.switches import Switch, Switchboard
from hpcperf.runtime.power import MOST_BYTES, RESOURCES, WATCH

_NEEDS = re.compile(rb"[flu-]{%d}" % len(RESOURCES))
_SURVEY_SECONDS, _LONGEST_SLEEP = 1.0, 0.2
_MESSAGES_A_TURN = 256
_MOST_CONNECTIONS, _MOST_OF_A_USER, _SPARE_DESCRIPTORS = 16_384, 2_048, 64
#: The switches that a watcher may leave unread.
_MOST_BACKLOG, _WATCHERS_OF_A_USER = 100_000, 64
_MOST_SAID = 1000


@dataclass(eq=False)
class _Peer:
    connection: socket.socket
    caller: Caller
    born: int
    client: Client | None = None
    #: For a watcher, the switches that its socket has had no room for yet.
    backlog: list[Switch] | None = None


@contextmanager
def listening(path: Path) -> Iterator[socket.socket]:
    """The journal's lock is held, so a socket that is there is a dead daemon's."""
    if os.path.lexists(path):
        if not stat.S_ISSOCK(path.lstat().st_mode):
            raise HpcperfError(f"{path} exists and is no socket. Choose another --socket.")
        path.unlink()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        try:
            server.bind(str(path))
        except OSError as problem:
            raise HpcperfError(f"{path}: {problem.strerror or problem}. Choose another --socket.") from None
        try:
            path.chmod(0o666)  # anyone may connect, and is then checked
            server.listen(socket.SOMAXCONN)
            server.setblocking(False)
            yield server
        finally:
            path.unlink(missing_ok=True)


class Daemon:
    def __init__(
        self, devices: Sequence[Device], journal: Journal, arbiter: Arbiter, permissions: Permissions,
        processes: Processes, *, minds_others: bool, dry_run: bool, log: Callable[[Switch], None],
        say: Callable[[str], None],
    ) -> None:  # fmt: skip
        """With `minds_others`, processes that are at work and have declared nothing keep their devices up."""
        self._devices, self._arbiter, self._permissions, self._processes = devices, arbiter, permissions, processes
        self._minds_others, self._dry_run, self._log, self._say = minds_others, dry_run, log, say
        self.switchboard = Switchboard(devices, journal, self._announce, say)
        self._selector = selectors.DefaultSelector()
        self._peers: set[_Peer] = set()
        self._watchers: set[_Peer] = set()
        self._of_user = Counter[int]()
        self._said: set[str] = set()
        self._next_survey = 0.0
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        descriptors = max(soft, min(hard, _MOST_CONNECTIONS))
        resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, hard))
        self._room = descriptors - _SPARE_DESCRIPTORS

    def serve(self, server: socket.socket, stop: threading.Event) -> None:
        self._selector.register(server, selectors.EVENT_READ)
        for switch in self.switchboard.present():
            self._log(switch)
        try:
            while not stop.is_set():
                sleep = min(self._arbiter.next_due() - time.monotonic(), _LONGEST_SLEEP)
                for key, _ in self._selector.select(max(sleep, 0)):
                    if key.data is None:
                        self._accept(server)
                    elif key.data in self._peers:
                        self._receive(key.data)
                now = time.monotonic()
                if now >= self._next_survey:
                    self._survey(now)
                self.switchboard.apply(self._arbiter.decide(now), now)
                for watcher in list(self._watchers):
                    self._send(watcher)
        finally:
            self.switchboard.apply(dict.fromkeys(self._devices, FULL), time.monotonic())
            for peer in list(self._peers):
                self._send(peer)
                self._drop(peer)
            self._selector.close()

    def _say_once(self, text: str) -> None:
        """So that a caller who keeps trying cannot fill the log."""
        if text not in self._said and len(self._said) < _MOST_SAID:
            self._said.add(text)
            self._say(text)

    def _accept(self, server: socket.socket) -> None:
        try:
            connection, _ = server.accept()
        except OSError:
            return
        caller = caller_of(connection)
        born = self._processes.birth(caller.pid)
        if refusal := self._refusal(caller, born):
            self._say_once(f"Refused user {caller.uid}: {refusal}.")
            connection.close()
            return
        connection.setblocking(False)
        peer = _Peer(connection, caller, born or 0)
        self._peers.add(peer)
        self._of_user[caller.uid] += 1
        self._selector.register(connection, selectors.EVENT_READ, peer)

    def _refusal(self, caller: Caller, born: int | None) -> str:
        if not self._permissions.cpus_of(caller):
            return "no --allow names them"
        if born is None:
            return "the calling process has ended, or cannot be seen from here"
        if len(self._peers) >= self._room or self._of_user[caller.uid] >= min(_MOST_OF_A_USER, self._room // 2):
            return "too many connections"
        return ""

    def _drop(self, peer: _Peer) -> None:
        if peer in self._peers:
            self._peers.remove(peer)
            self._watchers.discard(peer)
            self._of_user[peer.caller.uid] -= 1
            self._selector.unregister(peer.connection)
            peer.connection.close()
            if peer.client:
                self._arbiter.remove(peer.client)

    def _receive(self, peer: _Peer) -> None:
        for _ in range(_MESSAGES_A_TURN):
            try:
                message = peer.connection.recv(MOST_BYTES)
            except BlockingIOError:
                return
            except OSError:
                message = b""
            if message == WATCH and not peer.client and peer.backlog is None:
                if sum(other.caller.uid == peer.caller.uid for other in self._watchers) >= _WATCHERS_OF_A_USER:
                    self._drop(peer)
                    return
                peer.backlog = self.switchboard.present()
                self._watchers.add(peer)
            elif peer.backlog is None and (needs := _NEEDS.match(message)):
                state = needs[0].decode(), message[needs.end() :].decode(errors="replace")
                self._arbiter.tell(peer.client or self._enrol(peer), state, time.monotonic())
            else:
                if message:
                    self._say_once(f"Dropped a connection of user {peer.caller.uid}: it sent what is no need.")
                self._drop(peer)
                return

    def _cpus(self, caller: Caller) -> tuple[frozenset[int], frozenset[int]]:
        """Where a process runs, and what it may touch: that and the rest of its job's cpuset, within `--allow`."""
        affinity = self._processes.affinity(caller.pid)
        return affinity, (affinity | self._processes.cpuset(caller.pid)) & self._permissions.cpus_of(caller)

    def _enrol(self, peer: _Peer) -> Client:
        if not any(other.client for other in self._peers):
            self._next_survey = 0.0  # nothing is lowered before the node has been looked at
        peer.client = Client(*self._cpus(peer.caller), since=time.monotonic())
        self._arbiter.place(peer.client)
        return peer.client

    def _survey(self, now: float) -> None:
        """Look again at what no message tells: who has ended or moved, and who else is at work."""
        self._next_survey = now + _SURVEY_SECONDS
        self.switchboard.settle(now)
        places: dict[Caller, tuple[frozenset[int], frozenset[int]]] = {}
        for peer in list(self._peers):
            if self._processes.birth(peer.caller.pid) != peer.born:  # a fork has kept its connection open
                self._drop(peer)
            elif client := peer.client:
                cpus = places[peer.caller] = places.get(peer.caller) or self._cpus(peer.caller)
                if cpus != (client.runs_on, client.may_touch):
                    client.runs_on, client.may_touch = cpus
                    self._arbiter.place(client)
                if names := [device.name for device in self._arbiter.out_of_reach(client)]:
                    self._say_once(f"User {peer.caller.uid} may not touch all the CPUs that share {listing(names)}.")
        if not places:
            self._processes.forget()
            return
        declared = {caller.pid for caller in places} | {os.getpid()}
        busy = self._processes.busy_cpus(declared, now) if self._minds_others else frozenset()
        self._arbiter.block(
            {one for one in self._devices if busy & self._arbiter.cpus_of(one) or _has_others(one, declared)}
        )

    def _announce(self, switches: list[Switch]) -> None:
        for switch in switches:
            self._log(switch)
        for watcher in self._watchers:
            if watcher.backlog is not None:
                watcher.backlog += switches

    def _send(self, watcher: _Peer) -> None:
        prefix = "dry_run_" if self._dry_run else ""
        while watcher.backlog:
            batch = watcher.backlog[:_MESSAGES_A_TURN]
            rows = [
                (stamp, prefix + one.channel.name, one.channel.unit, one.channel.labels, value)
                for stamp, one, value in batch
            ]
            try:
                watcher.connection.send(json.dumps(rows).encode(), socket.MSG_NOSIGNAL)
            except OSError as problem:
                if not isinstance(problem, BlockingIOError) or len(watcher.backlog) > _MOST_BACKLOG:
                    self._drop(watcher)
                return
            del watcher.backlog[: len(batch)]


def _has_others(device: Device, declared: set[int]) -> bool:
    with suppress(OSError):
        return not device.users() <= declared
    return True
