"""The text that a site would collect: the scheduler's log, the sensors' tables and the site file."""

import itertools
from collections.abc import Iterable

import numpy as np

from hpcperf.model.shapes import Array
from hpcperf.model.times import SECOND
from hpcperf.simulate.physics import Plant, cpu_temperature
from hpcperf.simulate.schedule import RACKS, Job
from hpcperf.simulate.steps import Steps

_SACCT_HEADER = (
    "JobID|JobName|User|Partition|State|ExitCode|Submit|Start|End|Elapsed|NNodes|NCPUS|NodeList|ConsumedEnergyRaw"
)
#: Uniform, so that the error of an energy has a bound.
_METER_NOISE_WATTS = 0.5
_CPU_NOISE_KELVIN, _INLET_NOISE_KELVIN = 0.2, 0.05

_SITE = """\
# A simulated site.
timezone = "UTC"

[energy]
price = 0.28
currency = "EUR"
carbon = 380

[[sensors]]
name = "power"
measures = "power[W]:instant"

[[sensors]]
name = "cooling_power"
measures = "power[kW]:mean"
role = "cooling"
covers = "cooling_loop:A"

[[sensors]]
name = "facility_power"
measures = "power[kW]:mean"
role = "facility"
covers = "site"
"""
_RACK = """
[[sensors]]
name = "{rack}_inlet_temp"
measures = "temperature[degC]:mean"
covers = "rack:{rack}"

[[nodes]]
hosts = "{hosts}"
rack = "{rack}"
room = "hall"
cooling_loop = "A"
"""


def site_file() -> str:
    return _SITE + "".join(_RACK.format(rack=rack, hosts=_host_list(nodes)) for rack, nodes in RACKS.items())


def sacct_dump(energies: dict[Job, dict[str, float]]) -> str:
    """As `sacct -P` prints it: each job, its batch script on its first node, and its one `srun`."""
    lines = [_SACCT_HEADER]
    for job, by_node in energies.items():
        submit, start, end = _stamps(np.array([job.submit, job.start, job.end]), "s")
        minutes, seconds = divmod((job.end - job.start) // SECOND, 60)
        elapsed = f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
        outcome = "FAILED|1:0" if job.failed else "COMPLETED|0:0"
        for identity, submitted, nodes in (
            (f"{job.id}|{job.name}|{job.user}|batch", submit, list(by_node)),
            (f"{job.id}.batch|batch||", start, list(by_node)[:1]),
            (f"{job.id}.0|{job.name}||", start, list(by_node)),
        ):
            joules = sum(by_node[node] for node in nodes)
            used = f"{len(nodes)}|{len(nodes) * job.cores}|{_host_list(nodes)}|{joules:.0f}"
            lines.append(f"{identity}|{outcome}|{submitted}|{start}|{end}|{elapsed}|{used}")
    return _text(lines)


def node_table(power: dict[str, Steps], plant: Plant, times: dict[str, Array], random: np.random.Generator) -> str:
    """Each node's power and CPU temperature at the given times."""
    rows: list[str] = []
    unit = "ms" if any(np.any(read % SECOND) for read in times.values()) else "s"
    for rack, nodes in RACKS.items():
        for node in nodes:
            watts = power[node].at(times[node])
            watts += random.uniform(-_METER_NOISE_WATTS, _METER_NOISE_WATTS, len(watts))
            degrees = cpu_temperature(power[node], plant.inlets[rack], times[node])
            degrees += random.normal(0, _CPU_NOISE_KELVIN, len(degrees))
            readings = zip(_stamps(times[node], unit), watts.tolist(), degrees.tolist(), strict=True)
            rows += (f"{stamp}Z,{node},{drawn:.1f},{celsius:.1f}" for stamp, drawn, celsius in readings)
    return _text(["time,node,power (W),cpu_temp (°C)", *sorted(rows)])


def building_table(plant: Plant, random: np.random.Generator) -> str:
    """A building-management export. Each row holds the means over the step that its stamp ends."""
    columns = {"Timestamp": [stamp.replace("T", " ") for stamp in _stamps(plant.cooling.edges[1:], "s")]}
    for rack, inlet in plant.inlets.items():
        degrees = inlet.values + random.normal(0, _INLET_NOISE_KELVIN, len(inlet.values))
        columns[f"{rack}_inlet_temp (°C)"] = [f"{value:.1f}" for value in degrees]
    for name, watts in (("cooling_power", plant.cooling), ("facility_power", plant.facility)):
        columns[f"{name} (kW)"] = [f"{value / 1000:.3f}" for value in watts.values]
    return _text(map(",".join, [columns, *zip(*columns.values(), strict=True)]))


def _stamps(times: Array, unit: str) -> list[str]:
    return list(times.astype("datetime64[ns]").astype(f"datetime64[{unit}]").astype(str).tolist())


def _host_list(nodes: Iterable[str]) -> str:
    """Slurm's short form, such as `cn[01-03,07]`."""
    numbers = [int(node.removeprefix("cn")) for node in nodes]
    if len(numbers) == 1:
        return f"cn{numbers[0]:02}"
    ranges = []
    for _, neighbours in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in neighbours)
        ranges.append(f"{first:02}-{rest[-1]:02}" if rest else f"{first:02}")
    return f"cn[{','.join(ranges)}]"


def _text(lines: Iterable[str]) -> str:
    return "\n".join(lines) + "\n"
