"""An energy benchmark: the same work of each pattern at each frequency."""

import math
import os
import re
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.power import BOUNDS, IdlePower, Measurement, NodeProfile
from hpcperf.recorder.power.crew import Crew, Meter
from hpcperf.recorder.power.devices import FrequencyLimits, Setting, cpu_policies
from hpcperf.recorder.power.journal import Journal
from hpcperf.recorder.sysfs import read_number, read_text
from hpcperf.runtime.identity import node_name

_MIXES = (("compute", "memory"), ("compute", "communication"), ("compute", "io"), BOUNDS)
PATTERNS = {"+".join(mix): mix for mix in (*((bound,) for bound in BOUNDS), *_MIXES, ("wait",))}
#: A driver that lists no frequencies is tried at this many.
_MOST_UNLISTED = 8
_SETTLING_SECONDS, _TOLERANCE = 0.02, 0.05


class Options(NamedTuple):
    sysfs: Path
    socket: Path
    scratch: Path
    seconds: float
    repeats: int
    workers: int | None
    frequencies: Sequence[float]  # in hertz; none for all


def characterize(options: Options, progress: Callable[[int, int], None]) -> NodeProfile:
    cpus = sorted(os.sched_getaffinity(0))
    if options.workers is not None and not 1 <= options.workers <= len(cpus):
        raise HpcperfError(f"--workers {options.workers}: this process may use from 1 to {len(cpus)} CPUs.")
    cpus = cpus[: options.workers]
    meter, every_policy = Meter(options.sysfs), cpu_policies(options.sysfs)
    policies = [policy for policy in every_policy if not set(cpus).isdisjoint(policy.cpus or ())]
    model = re.search(r"^model name\s*:\s*(.*)", read_text(Path("/proc/cpuinfo")), re.MULTILINE)
    profile = NodeProfile(node=node_name(), processor=model[1] if model else "", workers=len(cpus), measurements=[])
    if not policies or not all(policy.is_writable() for policy in policies):
        reason = "setting it is not permitted" if policies else "there is no cpufreq"
        profile.notes.append(f"The frequency was not varied: {reason}.")
        policies = []
    with ExitStack() as stack:
        steps: Sequence[int | None] = [None]
        if policies:
            journal = stack.enter_context(Journal(options.socket, options.sysfs, every_policy))
            journal.keep(policies)
            steps = _steps(policies, min(journal.originals[policy.name].level for policy in policies), options)
        bench = _Bench(stack.enter_context(Crew(cpus, options.sysfs, options.scratch)), meter, policies, profile)
        bench.run(steps, options, progress)
    profile.notes += journal.notes if policies else []
    _note_meter(profile, meter)
    return profile


def _steps(policies: list[FrequencyLimits], limit: int, options: Options) -> list[int]:
    """In kHz, from the top: those that all policies have, up to the node's own limit."""
    steps = sorted(set.intersection(*({step for step in one.steps if step <= limit} for one in policies)), reverse=True)
    if not steps:
        raise HpcperfError("These CPUs have no frequency in common. Run on CPUs of one kind, as with taskset.")
    if options.frequencies:
        wanted = {round(hertz / 1e3) for hertz in options.frequencies}
        if absent := sorted(wanted - set(steps)):
            known = listing((f"{step / 1e6:g}" for step in steps), 40)
            raise HpcperfError(f"--frequency: {absent[0] / 1e6:g} GHz cannot be set. The node has (GHz): {known}.")
        return sorted(wanted, reverse=True)
    if len(steps) <= _MOST_UNLISTED or (policies[0].folder / "scaling_available_frequencies").exists():
        return steps
    return [steps[round(index * (len(steps) - 1) / (_MOST_UNLISTED - 1))] for index in range(_MOST_UNLISTED)]


def _note_meter(profile: NodeProfile, meter: Meter) -> None:
    unmeasured = sum(one.energy is None for one in profile.measurements)
    if meter.lacking:
        profile.notes.append(f"Power and energy were not measured: RAPL and Cray's counters are {meter.lacking}.")
    elif unmeasured:
        profile.notes.append(f"{meter.name} did not move, or could not be read, in {unmeasured} measurements.")
    if unmeasured < len(profile.measurements):
        profile.meter = meter.name
        profile.notes.append(f"Meter: {meter.name}. It also counts whatever else ran on the node.")


class _Bench:
    def __init__(self, crew: Crew, meter: Meter, policies: list[FrequencyLimits], profile: NodeProfile) -> None:
        self._crew, self._meter, self._policies, self._profile = crew, meter, policies, profile
        self._switch_times: list[float] = []

    def run(self, steps: Sequence[int | None], options: Options, progress: Callable[[int, int], None]) -> None:
        self._pin(steps[0])
        rates = {kernel: self._rate(kernel, options.seconds / 4) for kernel in (*BOUNDS, "wait")}
        missed: dict[int, float] = {}
        # Repeats are whole sweeps, every other one upwards, so that a node's warming is not taken for frequency.
        sweeps = [step for repeat in range(options.repeats) for step in (reversed(steps) if repeat % 2 else steps)]
        for step in sweeps:
            self._pin(step)
            for pattern, mix in PATTERNS.items():
                progress(len(self._profile.measurements), len(sweeps) * len(PATTERNS))
                units = {kernel: max(round(rates[kernel] * options.seconds / len(mix)), 1) for kernel in mix}
                shares = {kernel: count / rates[kernel] for kernel, count in units.items() if kernel in BOUNDS}
                found = self._measure(pattern, step, units)
                if step and pattern == "compute" and abs(found - step) > _TOLERANCE * step:
                    missed[step] = found
                self._profile.measurements[-1].mix = {
                    kernel: part / sum(shares.values()) for kernel, part in shares.items()
                }
            self._idle(step, options.seconds)
        if self._switch_times:
            stated = max(policy.switch_time for policy in self._policies)
            self._profile.switch_time = statistics.median(self._switch_times) + stated
        if missed:
            pairs = listing(f"{found / 1e6:.3g} for {step / 1e6:g}" for step, found in sorted(missed.items()))
            self._profile.notes.append(f"Under load the CPUs reported other frequencies than were set (GHz): {pairs}.")

    def _pin(self, step: int | None) -> None:
        if step is not None:
            for policy in self._policies:
                start = time.perf_counter()
                policy.write(Setting(step, step))
                self._switch_times.append(time.perf_counter() - start)
            time.sleep(_SETTLING_SECONDS)

    def _rate(self, kernel: str, seconds: float) -> float:
        """Units a second, with all workers at it."""
        self._crew.run({kernel: 1})
        count = 2
        while (elapsed := self._crew.run({kernel: count})[0]) < seconds:
            count = max(2 * count, min(math.ceil(1.2 * count * seconds / elapsed), 100 * count))
        return count / elapsed

    def _measure(self, pattern: str, step: int | None, units: dict[str, int]) -> float:
        """Gives the frequency that the first CPU reported meanwhile, in kHz, or NaN."""
        reported: list[float] = []

        def meanwhile() -> None:
            self._meter.poll()
            reported.extend(read_number(policy.folder / "scaling_cur_freq") for policy in self._policies[:1])

        self._meter.start()
        seconds, counts = self._crew.run(units, meanwhile)
        joules = self._meter.stop()
        self._profile.measurements.append(
            Measurement(
                pattern=pattern,
                frequency=step and step * 1e3,
                time=seconds,
                power=joules and joules / seconds,
                energy=joules,
                instructions=counts.get("instructions"),
                cache_misses=counts.get("cache_misses"),
            )
        )
        return statistics.median(reported or [math.nan])

    def _idle(self, step: int | None, seconds: float) -> None:
        if self._meter.lacking:
            return
        start = time.perf_counter()
        self._meter.start()
        while (left := start + seconds - time.perf_counter()) > 0:
            time.sleep(min(left, 0.1))
            self._meter.poll()
        if joules := self._meter.stop():
            self._profile.idle.append(
                IdlePower(frequency=step and step * 1e3, power=joules / (time.perf_counter() - start))
            )
