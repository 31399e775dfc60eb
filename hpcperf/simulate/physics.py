"""From the jobs to the power of nodes, their temperatures, and what the building needs to cool them."""

from dataclasses import dataclass

import numpy as np

from hpcperf.model.shapes import Array
from hpcperf.model.times import DAY, HOUR, MINUTE, SECOND
from hpcperf.simulate.schedule import NODES, RACKS, Job
from hpcperf.simulate.steps import Steps, add

PLANT_STEP = 5 * MINUTE

_IDLE_WATTS = 110.0
#: A CPU settles this far above its rack's inlet for each watt of its node, with this time constant.
_KELVIN_PER_WATT, _TIME_CONSTANT = 0.11, 45 * SECOND
#: A rack's inlet is warmer than the supply air by what recirculates.
_SUPPLY_CELSIUS, _RECIRCULATED_KELVIN_PER_WATT = 19.0, 0.0015
#: The chiller moves this many watts of heat for one of power: fewest in the afternoon, most at night.
_MEAN_COP, _COP_SWING, _WARMEST = 4.5, 1.0, 15 * HOUR
_PUMP_WATTS, _LIGHTING_WATTS, _DISTRIBUTION_LOSS = 150.0, 60.0, 0.05


@dataclass(frozen=True)
class Plant:
    """The building, which changes once in each `PLANT_STEP`. Powers are the means over the step."""

    inlets: dict[str, Steps]
    cooling: Steps
    facility: Steps


def node_power(jobs: list[Job], start: int, end: int) -> dict[str, Steps]:
    idle = Steps.level(start, end, _IDLE_WATTS)
    return {node: add([idle, *(job.power[node] for job in jobs if node in job.power)]) for node in NODES}


def run_plant(power: dict[str, Steps], start: int, end: int) -> Plant:
    edges = np.arange(start, end + 1, PLANT_STEP)
    racks = {
        rack: add(power[node] for node in nodes).integrals(edges) * SECOND / PLANT_STEP for rack, nodes in RACKS.items()
    }
    heat = np.sum(list(racks.values()), axis=0)
    cop = _MEAN_COP - _COP_SWING * np.cos(2 * np.pi * ((edges[:-1] - _WARMEST) % DAY) / DAY)
    cooling = _PUMP_WATTS + heat / cop
    return Plant(
        {rack: Steps(edges, _SUPPLY_CELSIUS + _RECIRCULATED_KELVIN_PER_WATT * watts) for rack, watts in racks.items()},
        Steps(edges, cooling),
        Steps(edges, heat * (1 + _DISTRIBUTION_LOSS) + cooling + _LIGHTING_WATTS),
    )


def cpu_temperature(power: Steps, inlet: Steps, times: Array) -> Array:
    """The exact first-order response: between two changes, the distance to the settled temperature decays."""
    settled = add([inlet, power.scaled(_KELVIN_PER_WATT)])
    at_edges = np.full(len(settled.edges), settled.values[0])
    for index, decay in enumerate(np.exp(-np.diff(settled.edges) / _TIME_CONSTANT)):
        at_edges[index + 1] = settled.values[index] + (at_edges[index] - settled.values[index]) * decay
    piece = np.searchsorted(settled.edges[:-1], times, "right") - 1
    remaining = np.exp(-(times - settled.edges[piece]) / _TIME_CONSTANT)
    return np.asarray(settled.values[piece] + (at_edges[piece] - settled.values[piece]) * remaining)
