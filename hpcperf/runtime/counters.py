"""Counters of a process: the kernel's own totals, and perf_event's."""

import ctypes
import errno
import math
import os
import resource
import struct
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hpcperf.runtime.spool import Channel

_SYSCALLS = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "ppc64le": 319}
# From linux/perf_event.h. The attributes are type, size, config, sample_period, sample_type, read_format and flags.
_ATTRIBUTES = struct.Struct("IIQQQQQ16x")
_HARDWARE, _SOFTWARE = 0, 1
_DISABLED, _INHERIT, _EXCLUDE_KERNEL, _EXCLUDE_HV, _ENABLE_ON_EXEC, _INHERIT_THREAD = (
    1 << bit for bit in (0, 1, 5, 6, 12, 35)
)
_WITH_TIMES, _CLOSE_ON_EXEC = 3, 8
_READING = struct.Struct("QQQ")
#: Each thread takes a descriptor for each event, and the program must not run short of them.
_MOST_THREADS = 64


class Event(NamedTuple):
    name: str
    type: int
    config: int
    unit: str = "count"


HARDWARE_EVENTS = (
    Event("cycles", _HARDWARE, 0),
    Event("instructions", _HARDWARE, 1),
    Event("cache_misses", _HARDWARE, 3),
)
SOFTWARE_EVENTS = (Event("cpu_time", _SOFTWARE, 1, "ns"), Event("page_faults", _SOFTWARE, 2))
_USAGE = (
    Channel("cpu_time", "ns", "counter"),
    Channel("page_faults", "count", "counter"),
    Channel("context_switches", "count", "counter"),
)


class ScaledTotal:
    """A counter that shares the hardware runs only part of the time. Each gain is scaled by its own part."""

    def __init__(self) -> None:
        self.was_scaled = False
        self._total, self._last = 0.0, (0, 0, 0)

    def advance(self, count: int, enabled: int, running: int) -> float:
        gain, wanted, ran = count - self._last[0], enabled - self._last[1], running - self._last[2]
        if wanted > 0 and ran <= 0:
            return math.nan
        if 0 < ran < 0.99 * wanted:
            self.was_scaled = True
            self._total += gain * wanted / ran
        else:
            self._total += gain
        self._last = count, enabled, running
        return self._total


class PerfCounters:
    """Those of some events that can be counted, in user space: of this thread, of `others`, and of the threads that
    they start; or of the commands that this thread goes on to start."""

    def __init__(self, events: tuple[Event, ...], of_children: bool, others: Sequence[int] = ()) -> None:
        self.channels: list[Channel] = []
        #: Why each of the others cannot be counted.
        self.absent: dict[str, str] = {}
        self._counters: list[dict[int, ScaledTotal]] = []
        flags = _INHERIT | _EXCLUDE_KERNEL | _EXCLUDE_HV
        flags |= _DISABLED | _ENABLE_ON_EXEC if of_children else _INHERIT_THREAD
        for event in events:
            try:
                self._counters.append({one: ScaledTotal() for one in _open_in_threads(event, flags, others)})
                self.channels.append(Channel(event.name, event.unit, "counter"))
            except OSError as problem:
                is_refused = problem.errno in (errno.EACCES, errno.EPERM)
                self.absent[event.name] = "not permitted (see kernel.perf_event_paranoid)" if is_refused else "absent"

    def read(self) -> list[float]:
        return [sum(map(_read_event, totals, totals.values())) for totals in self._counters]

    def scaled(self) -> list[str]:
        pairs = zip(self.channels, self._counters, strict=True)
        return [channel.name for channel, totals in pairs if any(total.was_scaled for total in totals.values())]

    def close(self) -> None:
        while self._counters:
            for descriptor in self._counters.pop():
                os.close(descriptor)


def _open_in_threads(event: Event, flags: int, others: Sequence[int]) -> list[int]:
    descriptors = [_open_event(event, flags)]
    try:
        for thread in others:
            with suppress(ProcessLookupError):  # it has ended meanwhile
                descriptors.append(_open_event(event, flags, thread))
    except OSError:
        for descriptor in descriptors:
            os.close(descriptor)
        raise
    return descriptors


def _open_event(event: Event, flags: int, thread: int = 0) -> int:
    number = _SYSCALLS.get(os.uname().machine)
    if number is None:
        raise OSError(errno.ENOSYS, "perf_event_open")
    packed = _ATTRIBUTES.pack(event.type, _ATTRIBUTES.size, event.config, 0, 0, _WITH_TIMES, flags)
    attributes = ctypes.create_string_buffer(packed, len(packed))
    task, any_cpu, no_group, closing = map(ctypes.c_long, (thread, -1, -1, _CLOSE_ON_EXEC))
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    descriptor = int(syscall(ctypes.c_long(number), attributes, task, any_cpu, no_group, closing))
    if descriptor >= 0:
        return descriptor
    if ctypes.get_errno() == errno.EINVAL and flags & _INHERIT_THREAD:  # before Linux 5.13, forks are counted too
        return _open_event(event, flags & ~_INHERIT_THREAD, thread)
    raise OSError(ctypes.get_errno(), "perf_event_open")


def _read_event(descriptor: int, total: ScaledTotal) -> float:
    try:
        return total.advance(*_READING.unpack(os.read(descriptor, _READING.size)))
    except (OSError, struct.error):
        return math.nan


class ProcessCounters:
    """This process's counters. The software ones need no permission."""

    def __init__(self, events: tuple[Event, ...] = HARDWARE_EVENTS) -> None:
        # Only later threads inherit a counter, and numerical libraries start theirs as they are imported.
        threads = {int(path.name) for path in Path("/proc/self/task").glob("*")}
        self.lacking = ""
        if len(threads) > _MOST_THREADS:
            events = ()
            self.lacking = f"Not recorded: hardware events of a process that began with over {_MOST_THREADS} threads"
        self.hardware = PerfCounters(events, of_children=False, others=sorted(threads - {threading.get_native_id()}))
        self.channels = [*_USAGE, *self.hardware.channels]

    def read(self) -> list[float]:
        usage = resource.getrusage(resource.RUSAGE_SELF)
        cpu_time = round((usage.ru_utime + usage.ru_stime) * 1e9)
        return [cpu_time, usage.ru_minflt + usage.ru_majflt, usage.ru_nvcsw + usage.ru_nivcsw, *self.hardware.read()]


SCALED_NOTE = "A counter shared the hardware with others, so its gains were scaled up from the time that it ran"
