"""Who is calling, which CPUs they may touch, and which other processes are at work. All of it is the kernel's word."""

import grp
import os
import pwd
import re
import socket
import struct
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hpcperf.model.errors import HpcperfError
from hpcperf.recorder.sysfs import parse_cpus, read_bytes, read_text

_CREDENTIALS = struct.Struct("iII")
_ALLOWED_CPUS = re.compile(rb"Cpus_allowed_list:\s*(\S+)")
_RULE = re.compile(r"(?P<group>@?)(?P<name>[^:@\s]+)(?::(?P<cpus>\d+(-\d+)?(,\d+(-\d+)?)*))?")
_KERNEL_THREAD = 0x00200000
#: A process that uses more of a CPU than this is at work.
_BUSY_SHARE = 0.1


class Caller(NamedTuple):
    pid: int
    uid: int
    gid: int


def caller_of(connection: socket.socket) -> Caller:
    return Caller(*_CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)))


class Permissions:
    """The rules of `--allow`. With none, every user may call."""

    def __init__(self, rules: Iterable[str], every_cpu: frozenset[int]) -> None:
        self._every_cpu = every_cpu
        self._rules = [self._parse(rule) for rule in rules]

    def _parse(self, rule: str) -> tuple[set[int], int | None, frozenset[int]]:
        """The users that a rule names, its group, and their CPUs."""
        if not (match := _RULE.fullmatch(rule.strip())):
            raise HpcperfError(f"--allow {rule!r} is not of the form USER, @GROUP or either with CPUs, as in ada:0-15.")
        name, cpus = match["name"], parse_cpus(match["cpus"]) if match["cpus"] else self._every_cpu
        try:
            if not match["group"]:
                return {int(name) if name.isdecimal() else pwd.getpwnam(name).pw_uid}, None, cpus
            group = grp.getgrgid(int(name)) if name.isdecimal() else grp.getgrnam(name)
        except KeyError:
            raise HpcperfError(f"--allow: there is no {'group' if match['group'] else 'user'} {name!r}.") from None
        members = set()
        for member in group.gr_mem:
            with suppress(KeyError):
                members.add(pwd.getpwnam(member).pw_uid)
        return members, group.gr_gid, cpus

    def cpus_of(self, caller: Caller) -> frozenset[int]:
        if not self._rules:
            return self._every_cpu
        return frozenset().union(
            *(cpus for users, gid, cpus in self._rules if caller.uid in users or caller.gid == gid)
        )


class _Status(NamedTuple):
    state: bytes
    flags: int
    ticks: int
    born: int


class Processes:
    def __init__(self, proc: Path, sysfs: Path) -> None:
        self._proc, self._sysfs = proc, sysfs
        self._seen: dict[int, _Status] = {}
        self._seen_at = 0.0

    def _status(self, pid: int) -> _Status | None:
        # A process chooses its own name, which may hold brackets and spaces.
        fields = read_bytes(f"{self._proc}/{pid}/stat").rpartition(b")")[2].split()
        if len(fields) < 20 or fields[0] == b"Z":
            return None
        return _Status(fields[0], int(fields[6]), int(fields[11]) + int(fields[12]), int(fields[19]))

    def birth(self, pid: int) -> int | None:
        """Tells a process from a later one with its id. None if it has ended."""
        status = self._status(pid)
        return status.born if status else None

    def affinity(self, pid: int) -> frozenset[int]:
        """Where any of its threads may run."""
        try:
            statuses = [read_bytes(str(path), 1 << 16) for path in (self._proc / str(pid)).glob("task/*/status")]
        except OSError:
            return frozenset()
        lists = {match[1] for match in map(_ALLOWED_CPUS.search, statuses) if match}
        return parse_cpus(b",".join(lists).decode())

    def cpuset(self, pid: int) -> frozenset[int]:
        """The CPUs of its cpuset, such as a job's; none if it is in no cpuset but the root."""
        group = read_text(self._proc / str(pid) / "cpuset").strip("/")
        if not group or ".." in group.split("/"):
            return frozenset()
        groups = self._sysfs / "fs/cgroup"
        unified, separate = (
            groups / group / "cpuset.cpus.effective",
            groups / "cpuset" / group / "cpuset.effective_cpus",
        )
        return parse_cpus(read_text(unified) or read_text(separate))

    def busy_cpus(self, others_than: Collection[int], now: float) -> frozenset[int]:
        """Where the processes may run that have been at work since the last call, or are new and running."""
        enough = _BUSY_SHARE * (now - self._seen_at) * os.sysconf("SC_CLK_TCK")
        seen, busy = {}, frozenset[int]()
        for pid in (int(path.name) for path in self._proc.iterdir() if path.name.isdecimal()):
            before = self._seen.get(pid)
            if before and before.flags & _KERNEL_THREAD:
                seen[pid] = before
            elif status := self._status(pid):
                seen[pid] = status
                is_busy = status.ticks - before.ticks > enough if before else status.state == b"R"
                if is_busy and not status.flags & _KERNEL_THREAD and pid not in others_than:
                    busy |= self.affinity(pid)
        self._seen, self._seen_at = seen, now
        return busy

    def forget(self) -> None:
        self._seen = {}
