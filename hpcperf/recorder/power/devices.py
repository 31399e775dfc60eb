"""What the daemon can lower. Each device has one level, such as a highest frequency, and a lower level saves power."""

import math
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

from hpcperf.recorder.sensors.system import disk_folders
from hpcperf.recorder.sysfs import CPUS, cpufreq_policies, numbered, parse_cpus, read_number, read_text
from hpcperf.runtime.spool import Channel

#: Above every level: whatever the node was set to.
FULL = 2**62
_UNKNOWN_LATENCY = 2**32 - 1
_STEP_KHZ = 100_000


class Setting(NamedTuple):
    level: int
    floor: int = 0  # a frequency's lower limit, which must not be above the level


class Device(ABC):
    """Reading and writing raise OSError."""

    #: The factor from a level to the channel's unit.
    scale = 1.0

    def __init__(self, name: str, resource: str, channel: Channel, switch_time: float) -> None:
        self.name, self.resource, self.channel, self.switch_time = name, resource, channel, switch_time
        #: The CPUs whose processes share it; None for all of the node's.
        self.cpus: frozenset[int] | None = None
        self.lowest = self.highest = 0

    @abstractmethod
    def read(self) -> Setting: ...

    @abstractmethod
    def write(self, setting: Setting) -> None: ...

    def is_writable(self) -> bool:
        return True

    def users(self) -> set[int]:
        """The processes that are known to use it, wherever they run."""
        return set()

    def at_least(self, level: float) -> int:
        return min(max(math.ceil(level), self.lowest), self.highest)

    def level_for(self, need: str) -> int:
        """`unused` is the bottom of its range, and `low` the middle."""
        return {"u": self.lowest, "l": self.at_least((self.lowest + self.highest) / 2)}.get(need, FULL)


def _write(path: Path, content: object) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW)
    try:
        os.write(descriptor, f"{content}\n".encode())
    finally:
        os.close(descriptor)


def _whole(path: Path) -> int:
    if not math.isfinite(number := read_number(path)):
        raise OSError(f"{path} holds no number")
    return int(number)


class FrequencyLimits(Device):
    """A pair of limits in kHz. Every governor and driver keeps to them, so none has to be changed."""

    scale = 1e3

    def __init__(
        self, name: str, resource: str, channel: Channel, switch_time: float, upper: Path, lower: Path
    ) -> None:
        super().__init__(name, resource, channel, switch_time)
        self.folder, self._upper, self._lower = upper.parent, upper, lower
        self.steps: list[int] = []

    def span(self, lowest: int, highest: int, listed: list[int]) -> None:
        evenly = range(lowest - lowest % _STEP_KHZ + _STEP_KHZ, highest, _STEP_KHZ)
        self.steps = sorted(set(listed) or {lowest, *evenly, highest})
        self.lowest, self.highest = self.steps[0], self.steps[-1]

    def at_least(self, level: float) -> int:
        return next((step for step in self.steps if step >= level), self.highest)

    def is_writable(self) -> bool:
        return os.access(self._upper, os.W_OK) and os.access(self._lower, os.W_OK)

    def read(self) -> Setting:
        return Setting(_whole(self._upper), _whole(self._lower))

    def write(self, setting: Setting) -> None:
        """In the order in which the lower limit is never above the upper."""
        writes = [(self._upper, setting.level), (self._lower, setting.floor)]
        for path, limit in reversed(writes) if setting.level < read_number(self._lower) else writes:
            _write(path, limit)


class RuntimeSleep(Device):
    """At level 0 the kernel may suspend the device while it is idle, and wakes it when it is used."""

    def __init__(self, name: str, resource: str, control: Path) -> None:
        super().__init__(
            f"{resource}:{name}", resource, Channel(f"{resource}_kept_awake", "", "held", (("unit", name),)), 0.1
        )
        self._control, self.highest = control, 1

    def level_for(self, need: str) -> int:
        return 0 if need == "u" else FULL

    def is_writable(self) -> bool:
        return os.access(self._control, os.W_OK)

    def read(self) -> Setting:
        if (control := read_text(self._control)) not in ("on", "auto"):
            raise OSError(f"{self._control} holds neither on nor auto")
        return Setting(int(control == "on"))

    def write(self, setting: Setting) -> None:
        _write(self._control, "on" if setting.level else "auto")


class GpuLimit(Device):
    """A power limit in milliwatts."""

    scale = 1e-3

    def __init__(self, library: Any, handle: Any, index: int) -> None:
        self._library, self._handle = library, handle
        channel = Channel("gpu_power_limit", "W", "held", (("device", str(index)),))
        super().__init__(f"gpu:{self._call('GetUUID')}", "gpu", channel, 0.025)
        self.lowest, self.highest = self._call("GetPowerManagementLimitConstraints")

    def _call(self, function: str, *arguments: int) -> Any:
        try:
            return getattr(self._library, f"nvmlDevice{function}")(self._handle, *arguments)
        except self._library.NVMLError as problem:
            raise OSError(f"NVML: {problem}") from None

    def is_writable(self) -> bool:
        return os.geteuid() == 0

    def users(self) -> set[int]:
        return {process.pid for process in self._call("GetComputeRunningProcesses")}

    def read(self) -> Setting:
        return Setting(self._call("GetPowerManagementLimit"))

    def write(self, setting: Setting) -> None:
        self._call("SetPowerManagementLimit", setting.level)


def cpu_policies(root: Path) -> list[FrequencyLimits]:
    found = []
    for folder, cpus in cpufreq_policies(root):
        latency = read_number(folder / "cpuinfo_transition_latency")
        channel = Channel("cpu_frequency_limit", "Hz", "held", (("cpu", str(min(cpus))),))
        limits = folder / "scaling_max_freq", folder / "scaling_min_freq"
        name = folder.parent.name if folder.name == "cpufreq" else folder.name
        policy = FrequencyLimits(
            f"cpu:{name}", "cpu", channel, latency / 1e9 if 0 < latency < _UNKNOWN_LATENCY else 0, *limits
        )
        policy.cpus = cpus
        listed = [int(word) for word in read_text(folder / "scaling_available_frequencies").split() if word.isdecimal()]
        if _spanned(policy, folder / "cpuinfo_min_freq", folder / "cpuinfo_max_freq", listed):
            found.append(policy)
    return found


def _spanned(device: FrequencyLimits, lowest: Path, highest: Path, listed: list[int]) -> bool:
    try:
        device.read()
        device.span(*((min(listed), max(listed)) if listed else (_whole(lowest), _whole(highest))), listed)
    except OSError:
        return False
    return True


def _uncores(root: Path) -> list[Device]:
    """Intel's uncore holds the last cache and the memory controllers."""
    found: list[Device] = []
    for folder in numbered(root / CPUS, "intel_uncore_frequency/package_*_die_*"):
        channel = Channel("uncore_frequency_limit", "Hz", "held", (("unit", folder.name),))
        limits = folder / "max_freq_khz", folder / "min_freq_khz"
        uncore = FrequencyLimits(f"memory:{folder.name}", "memory", channel, 0.001, *limits)
        if _spanned(uncore, folder / "initial_min_freq_khz", folder / "initial_max_freq_khz", []):
            found.append(uncore)
    return found


def _sleepers(root: Path) -> list[Device]:
    candidates = [("disk", folder) for folder in disk_folders(root)]
    candidates += [("network", folder) for folder in numbered(root / "class/net", "*")]
    found: dict[Path, Device] = {}
    for resource, folder in candidates:
        power = folder / "device/power"
        if read_text(power / "control") in ("on", "auto") and read_text(power / "runtime_status") != "unsupported":
            found.setdefault(power.resolve(), RuntimeSleep(folder.name, resource, power / "control"))
    return list(found.values())


def sysfs_devices(root: Path) -> list[Device]:
    return [*cpu_policies(root), *_uncores(root), *_sleepers(root)]


def gpu_devices(library: Any, handles: dict[int, Any]) -> list[Device]:
    found: list[Device] = []
    for index, handle in handles.items():
        try:
            found.append(GpuLimit(library, handle, index))
        except OSError:  # it has no power management
            continue
    return found


def online_cpus(root: Path) -> frozenset[int]:
    listed = parse_cpus(read_text(root / CPUS / "online"))
    return (
        listed
        or frozenset().union(*(cpus for _, cpus in cpufreq_policies(root)))
        or frozenset(range(os.cpu_count() or 1))
    )
