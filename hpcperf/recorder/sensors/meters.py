"""Energy: RAPL through powercap, Cray's pm_counters, and NVIDIA GPUs."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hpcperf.recorder.gpus import open_gpus
from hpcperf.recorder.sensors.base import Reading, Sensor, of_files
from hpcperf.recorder.sysfs import numbered, read_bytes, read_number, read_text
from hpcperf.runtime.spool import Channel

_ZONE = re.compile(r"(?P<control>.*rapl.*?):(?P<zone>[0-9a-f]+)(?P<inner>:[0-9a-f]+)?")
_PACKAGE = re.compile(r"package-(?P<socket>\d+)(?:-die-(?P<die>\d+))?")
_CRAY_TRIES = 3


def rapl(root: Path) -> Sensor:
    """The class lists every zone, and each zone its inner ones again. Labels keep nested domains from being added."""
    patterns = ("*:*", "*rapl/*:*", "*:*/*:*:*", "*rapl/*:*/*:*:*")
    zones = {path.name: path for pattern in patterns for path in numbered(root / "class/powercap", pattern)}
    readings = []
    for name, folder in zones.items():
        if not (match := _ZONE.fullmatch(name)):
            continue
        domain = read_text(folder / "name") or name
        package = _PACKAGE.fullmatch(read_text(zones.get(f"{match['control']}:{match['zone']}", folder) / "name"))
        labels = {"domain": "package" if _PACKAGE.fullmatch(domain) else domain}
        labels |= {key: number for key, number in package.groupdict().items() if number} if package else {}
        labels |= {} if package or domain == "psys" else {"socket": match["zone"]}
        wrap = read_number(folder / "max_energy_range_uj")
        metric = "rapl_mmio_energy" if "mmio" in match["control"] else "rapl_energy"
        channel = Channel(metric, "uJ", "counter", tuple(labels.items()), wrap if wrap > 0 else 0.0)
        readings.append(Reading(channel, folder / "energy_uj"))
    # Some servers list the one platform domain under each package.
    distinct = {one.channel[:4]: one for one in reversed(readings)}
    return of_files("RAPL energy", list(reversed(distinct.values())), is_meter=True)


def cray(root: Path) -> Sensor:
    folder = root / "cray/pm_counters"
    files = {"energy": "node_energy", "cpu_energy": "cpu_energy", "memory_energy": "memory_energy"}
    readings = [Reading(Channel(name, "J", "counter"), folder / file) for file, name in files.items()]
    for path in numbered(folder, "accel[0-9]*_energy") or numbered(folder, "accel_energy"):
        device = path.name.removeprefix("accel").removesuffix("_energy") or "0"
        readings.append(Reading(Channel("accel_energy", "J", "counter", (("device", device),)), path))
    sensor, freshness = of_files("Cray pm_counters", readings, is_meter=True), str(folder / "freshness")

    def read() -> Sequence[float]:
        """The files are of one moment only if `freshness` stood still meanwhile."""
        for _ in range(_CRAY_TRIES):
            before, values = read_bytes(freshness), sensor.read()
            if read_bytes(freshness) == before:
                return values
        return [math.nan] * len(sensor.channels)

    return sensor._replace(read=read)


def nvml() -> list[Sensor]:
    """The GPUs' meters, and their other readings."""
    library, handles, lacking = open_gpus()
    if not handles:
        return [Sensor("NVIDIA GPUs", lacking=lacking)]

    def probes(name: str, unit: str, kind: str, query: Callable[[Any], float]) -> dict[Channel, Callable[[], float]]:
        found = {
            Channel(name, unit, kind, (("device", str(index)),)): partial(_ask, library, query, handle)
            for index, handle in handles.items()
        }
        return {channel: probe for channel, probe in found.items() if not math.isnan(probe())}

    # The energy counter needs Volta or later.
    meters = probes("gpu_energy", "mJ", "counter", library.nvmlDeviceGetTotalEnergyConsumption)
    meters |= probes("gpu_power", "mW", "instant", library.nvmlDeviceGetPowerUsage)
    gauges = probes(
        "gpu_temp", "degC", "instant", lambda gpu: library.nvmlDeviceGetTemperature(gpu, library.NVML_TEMPERATURE_GPU)
    )
    gauges |= probes(
        "gpu_clock", "Hz", "instant", lambda gpu: library.nvmlDeviceGetClockInfo(gpu, library.NVML_CLOCK_SM) * 1e6
    )
    gauges |= probes("gpu_utilization", "%", "instant", lambda gpu: library.nvmlDeviceGetUtilizationRates(gpu).gpu)
    energy = _of_probes("GPU energy", meters, is_meter=True)
    return [energy._replace(lacking=energy.lacking or lacking), _of_probes("GPU temperature, clock and use", gauges)]


def _ask(library: Any, query: Callable[[Any], float], handle: Any) -> float:
    try:
        return float(query(handle))
    except library.NVMLError:
        return math.nan


def _of_probes(title: str, probes: dict[Channel, Callable[[], float]], is_meter: bool = False) -> Sensor:
    lacking = "" if probes else "not supported"
    return Sensor(title, list(probes), lambda: [probe() for probe in probes.values()], lacking, is_meter)
