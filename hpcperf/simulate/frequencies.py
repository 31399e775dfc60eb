"""Two nodes whose frequency can be set: their profile, and the stencil's run at a frequency or under a plan."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from hpcperf.model.errors import HpcperfError
from hpcperf.model.power import IdlePower, Measurement, NodeProfile, read_plan
from hpcperf.model.times import HOUR, SECOND, format_stamp
from hpcperf.simulate import clocks
from hpcperf.simulate.clocks import FREQUENCIES, IDLE_WATTS, TOP, ClockedRank, Task
from hpcperf.simulate.delivery import deliver
from hpcperf.simulate.machine import RUN_START, TRACE, require_whole, trace_files
from hpcperf.simulate.stencil import PHASES, RANK_NODES, Rank, run_stencil
from hpcperf.simulate.steps import Steps, add

_WORKERS, _REPEATS, _READING = 2, 3, SECOND // 50
_TIMING_NOISE, _METER_NOISE = 0.005, 0.01
_PATTERNS = {
    "compute": ({"compute": 1.0}, Task()),
    "memory": ({"memory": 1.0}, Task(memory=0.92)),
    "compute+memory": ({"compute": 0.5, "memory": 0.5}, Task(memory=0.46)),
    "communication": ({"communication": 1.0}, Task(outside=0.7, intensity=0.7, polling=0.6)),
    "io": ({"io": 1.0}, Task(outside=0.85, intensity=0.7, polling=0.05)),
    "wait": ({}, clocks.WAITING),
}


@dataclass(frozen=True)
class SimulatedRun:
    trace: Path
    #: Each node's energy counter, 50 times a second.
    power: Path
    #: The truth: from the first event to the last, and of both nodes.
    seconds: float
    joules: float


class Nodes:
    """What `simulate_frequencies` gives. The seed decides what bounds each phase, and no file says so."""

    def __init__(self, folder: Path, seed: int, iterations: int) -> None:
        self._folder, self._seed, self._iterations, self._runs = folder, seed, iterations, 0
        random = np.random.default_rng([seed, 0])
        self._tasks = {
            phase: Task(random.uniform(*shares), 0, random.uniform(0.8, 1.1), 0, random.uniform(0.92, 1.08))
            for phase, shares in {
                "setup": (0, 0.5),
                "solve": (0.5, 0.9),
                "halo": (0.4, 0.9),
                "reduce": (0, 0.15),
            }.items()
        } | {"write": clocks.WRITING}
        longer = {"setup": 1, "solve": 1, "halo": random.uniform(1, 4), "reduce": random.uniform(1, 6), "write": 1}
        self._lengths = {
            phase: (longer[phase] * random.uniform(0.9, 1.1, len(RANK_NODES))).tolist() for phase in PHASES
        }
        #: The node profile, as `hpcperf power characterize` would write it.
        self.profile = folder / "profile.json"
        deliver({self.profile.name: msgspec.json.encode(_profile(random))}, folder)

    def run(self, frequency: float = TOP, *, plan: str | os.PathLike[str] | None = None) -> SimulatedRun:
        """Run the stencil at a frequency in hertz, or under a plan. Each run starts later, and has its own jitter."""
        if plan is None and frequency not in FREQUENCIES:
            raise HpcperfError(f"The nodes run at 1.2e9 to {TOP:g} Hz in steps of 2e8, and not at {frequency:g}.")
        frequency_of = _following(plan) if plan else lambda phase: frequency
        self._runs += 1
        random, start = np.random.default_rng([self._seed, self._runs]), RUN_START + 24 * HOUR * (self._runs - 1)
        ranks = run_stencil(
            start, self._iterations, random, partial(ClockedRank, self._tasks, self._lengths, frequency_of)
        )
        end = max(rank.now for rank in ranks)
        power = {node: _node_power(ranks, node, start, end) for node in dict.fromkeys(RANK_NODES)}
        folder = self._folder / f"run-{self._runs}"
        deliver(trace_files(ranks) | {"power.csv": _counters(power, start, end, random).encode()}, folder)
        joules = sum(float(steps.integrals(np.array([start, end]))[0]) for steps in power.values())
        return SimulatedRun(folder / TRACE, folder / "power.csv", (end - start) / SECOND, joules)


def simulate_frequencies(folder: str | os.PathLike[str], *, seed: int = 0, iterations: int = 20) -> Nodes:
    """Two nodes on which to try a power plan. Writes their `profile`; each `run` writes a trace and its power."""
    require_whole("seed", seed, 0, 2**64 - 1)
    require_whole("iterations", iterations, 1, 1000)
    return Nodes(Path(folder).expanduser(), seed, iterations)


def _following(path: str | os.PathLike[str]) -> Callable[[str], float]:
    plan = read_plan(path)

    def frequency_of(phase: str) -> float:
        wanted = plan.phases.get(phase, plan.default) or TOP
        return next((frequency for frequency in FREQUENCIES if frequency >= wanted), TOP)

    return frequency_of


def _profile(random: np.random.Generator) -> NodeProfile:
    measurements = []
    for name, (mix, task) in _PATTERNS.items():
        for frequency in np.repeat(FREQUENCIES, _REPEATS).tolist():
            load, time = task.load(frequency), task.stretch(frequency) * random.normal(1, _TIMING_NOISE)
            power = (IDLE_WATTS + _WORKERS * load.watts) * random.normal(1, _METER_NOISE)
            counts = {
                "instructions": _WORKERS * load.instructions * time,
                "cache_misses": _WORKERS * load.misses * time,
            }
            measurements.append(
                Measurement(
                    pattern=name, mix=mix, frequency=frequency, time=time, power=power, energy=power * time, **counts
                )
            )
    return NodeProfile(
        node=RANK_NODES[0], processor="simulated", workers=_WORKERS, meter="energy", switch_time=clocks.SWITCH_SECONDS,
        measurements=measurements, idle=[IdlePower(frequency=frequency, power=IDLE_WATTS) for frequency in FREQUENCIES],
    )  # fmt: skip


def _node_power(ranks: list[Rank], node: str, start: int, end: int) -> Steps:
    idle = Steps.level(start - SECOND, end + SECOND, IDLE_WATTS)
    return add([idle, *(rank.power() for rank in ranks if rank.node == node)])


def _counters(power: dict[str, Steps], start: int, end: int, random: np.random.Generator) -> str:
    times, lines = np.arange(start - _READING, end + 2 * _READING, _READING), ["time,node,energy[J]"]
    for node, steps in power.items():
        joules = np.cumsum(np.r_[0, steps.integrals(times) * random.normal(1, _METER_NOISE, len(times) - 1)])
        lines += (
            f"{format_stamp(time)},{node},{total:.3f}" for time, total in zip(times.tolist(), joules, strict=True)
        )
    return "\n".join(lines) + "\n"
