"""Temperatures, frequencies, idle states, and the use of CPUs, memory, disks and networks."""

import math
import os
import re
from collections import Counter, defaultdict
from pathlib import Path

from hpcperf.recorder.sensors.base import ABSENT, Reading, Sensor, of_files
from hpcperf.recorder.sysfs import CPUS, cpufreq_policies, numbered, read_bytes, read_number, read_text
from hpcperf.runtime.spool import Channel

_CPU_CHIPS = ("coretemp", "k10temp", "k8temp", "zenpower", "cpu_thermal")
#: Devices in memory, or stacked on others whose traffic they would count again.
_NOT_A_DISK = re.compile(r"(loop|z?ram|dm-|md)\d+|nvme\d+c\d+n\d+")
_SECTOR_BYTES, _SECTORS_READ, _SECTORS_WRITTEN = 512, 2, 6
_INFINIBAND_WORD_BYTES = 4
_MEMORY = re.compile(rb"MemTotal:\s*(\d+) kB.*?MemAvailable:\s*(\d+) kB", re.DOTALL)


def temperatures(root: Path) -> Sensor:
    readings, seen = [], Counter[str]()
    for folder in numbered(root / "class/hwmon", "hwmon*"):
        chip = read_text(folder / "name") or folder.name
        name = "cpu_temp" if chip in _CPU_CHIPS else re.sub(r"\W+", "_", chip) + "_temp"
        for path in numbered(folder, "temp*_input"):
            stem = path.name.removesuffix("_input")
            labels = ("chip", f"{chip}-{seen[chip]}"), ("sensor", read_text(folder / f"{stem}_label") or stem)
            readings.append(Reading(Channel(name, "mdegC", "instant", labels), path))
        seen[chip] += 1
    return of_files("hwmon temperatures", readings)


def frequencies(root: Path) -> Sensor:
    readings = [
        Reading(Channel("cpu_frequency", "Hz", "instant", (("cpu", str(min(cpus))),)), folder / "scaling_cur_freq", 1e3)
        for folder, cpus in cpufreq_policies(root)
    ]
    return of_files("CPU frequency", readings)


def idle_states(root: Path) -> Sensor:
    """The time in each state, summed over the CPUs."""
    files = defaultdict(list)
    for folder in numbered(root / CPUS, "cpu[0-9]*/cpuidle/state[0-9]*"):
        if not math.isnan(read_number(folder / "time")):
            files[read_text(folder / "name") or folder.name].append(str(folder / "time"))
    channels = [Channel("cpu_idle_time", "us", "counter", (("idle_state", state),)) for state in files]

    def read() -> list[float]:
        return [sum(map(read_number, paths)) for paths in files.values()]

    return Sensor("CPU idle states", channels, read, "" if files else ABSENT)


def usage() -> Sensor:
    last, least = _cpu_ticks(), os.cpu_count() or 1  # under a tick for each CPU, the share says nothing

    def read() -> list[float]:
        nonlocal last
        ticks = _cpu_ticks()
        busy, total = ticks[0] - last[0], ticks[1] - last[1]
        last = ticks if total > least else last
        memory = _MEMORY.search(read_bytes("/proc/meminfo", 256))
        return [
            100 * busy / total if total > least else math.nan,
            (int(memory[1]) - int(memory[2])) * 1024 if memory else math.nan,
        ]

    if math.isnan(last[1]):
        return Sensor("CPU and memory use", lacking=ABSENT)
    return Sensor(
        "CPU and memory use", [Channel("cpu_utilization", "%", "mean"), Channel("memory_used", "B", "instant")], read
    )


def _cpu_ticks() -> tuple[float, float]:
    """The busy and the total time of all CPUs. Guests' time is in `user` already."""
    try:
        user, nice, system, idle, waiting, hard, soft, stolen = map(int, read_bytes("/proc/stat", 256).split()[1:9])
    except ValueError:
        return math.nan, math.nan
    busy = user + nice + system + hard + soft
    return busy, busy + idle + waiting + stolen


def disk_folders(root: Path) -> list[Path]:
    return [folder for folder in numbered(root / "block", "*") if not _NOT_A_DISK.fullmatch(folder.name)]


def disks(root: Path) -> Sensor:
    readings = [
        Reading(Channel(name, "B", "counter", (("disk", folder.name),)), folder / "stat", _SECTOR_BYTES, field)
        for folder in disk_folders(root)
        for name, field in (("disk_read", _SECTORS_READ), ("disk_written", _SECTORS_WRITTEN))
    ]
    return of_files("disk use", readings)


def networks(root: Path) -> Sensor:
    """Bridges and bonds repeat the traffic of cards, so they count only where there are no cards, as in a container."""
    folders = [folder for folder in numbered(root / "class/net", "*") if folder.name != "lo"]
    cards = [folder for folder in folders if (folder / "device").exists()] or folders
    readings = [
        Reading(Channel(name, "B", "counter", (("interface", folder.name),)), folder / "statistics" / file)
        for folder in cards
        for name, file in (("network_received", "rx_bytes"), ("network_sent", "tx_bytes"))
    ]
    for port in numbered(root / "class/infiniband", "*/ports/*"):
        labels = (("interface", f"{port.parents[1].name}:{port.name}"),)
        for name, file in (("infiniband_received", "port_rcv_data"), ("infiniband_sent", "port_xmit_data")):
            channel = Channel(name, "B", "counter", labels)
            readings.append(Reading(channel, port / "counters" / file, _INFINIBAND_WORD_BYTES))
    return of_files("network use", readings)
