"""How each phase's time and power follow the frequency: from a node profile, or from runs at several frequencies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.power import NodeProfile
from hpcperf.model.shapes import NONE, Array
from hpcperf.tuning.planning.program import Program

DRAWS = 400
#: What is assumed where nothing measures it: one timing's or power's relative error, the error of a phase's place
#: between compute and memory, and that of the part of its power which follows the clock.
_NOISE, _MIX_ERROR, _DYNAMIC_ERROR = 0.01, 0.06, 0.08
#: How much a whole run's time and energy are assumed to vary, unless repeats show more.
_RUN_NOISE = 0.003
#: A phase may draw this much more above idle than its patterns do. The rest is of parts that the profile lacks.
_MOST_DYNAMIC = 1.3


@dataclass(frozen=True, eq=False)
class Response:
    """Arrays by draw, phase and frequency. The first draw is the best estimate, and the others its errors."""

    frequencies: Array
    #: The place of the frequency that the run was traced at.
    traced: int
    #: The time of a phase's work, over that in the trace.
    stretch: Array
    #: The watts of a node whose ranks all work, or all wait.
    busy_watts: Array
    wait_watts: Array
    #: By phase, the share of its computing that waits for memory; NaN where that is not how it was found.
    memory_share: Array
    notes: list[str]
    #: By draw, how the next run's time and its energy differ from the traced run's by chance, as factors.
    chance: Array


class _Curves(NamedTuple):
    """A pattern by draw and frequency; and its cache misses in a second at the traced frequency."""

    stretch: Array
    watts: Array
    miss_rate: float


def _drawn(values: pd.Series, frequencies: Array, noise: float, random: np.random.Generator) -> Array:
    """The mean of the repeats at each frequency, and draws of its error."""
    groups = values.groupby(level="frequency")
    errors = random.standard_normal((DRAWS, len(frequencies))) * noise / np.sqrt(groups.count()[frequencies].to_numpy())
    errors[0] = 0
    return np.asarray(groups.mean()[frequencies].to_numpy() * np.exp(errors))


def _noise(values: pd.Series) -> float:
    """The relative spread of repeats, pooled over everything that has some."""
    variances = np.log(values.clip(lower=1e-300)).groupby(level=list(range(values.index.nlevels))).var().dropna()
    return float(np.sqrt(variances.mean())) if len(variances) > 2 else _NOISE


def _errors(shape: tuple[int, ...], size: float, random: np.random.Generator) -> Array:
    return np.concatenate([np.zeros((1, *shape)), random.normal(0, size, (DRAWS - 1, *shape))])


def _chance(spreads: Array, random: np.random.Generator) -> Array:
    """Both runs have their errors, and one that takes longer uses more energy."""
    return np.asarray(np.exp(_errors((1,), np.sqrt(2), random) * np.fmax(spreads, _RUN_NOISE)).T)


def _measured(profile: NodeProfile) -> tuple[pd.DataFrame, Array]:
    rows = pd.DataFrame(
        [
            (one.pattern, one.frequency, one.time, one.power or (one.energy or np.nan) / one.time, one.cache_misses)
            for one in profile.measurements
        ],
        columns=["pattern", "frequency", "time", "power", "cache_misses"],
    ).astype({"frequency": float, "cache_misses": float})
    if rows["frequency"].nunique() < 2:
        raise HpcperfError(
            "Too few points: the node profile has fewer than two frequencies, so the run can only stay as it is. "
            "Characterize a node whose cpufreq can be set."
        )
    if rows["power"].isna().all():
        raise HpcperfError(
            "The node profile has no power, so energy cannot be planned. Characterize a node with a meter."
        )
    rows = rows.dropna(subset=["frequency", "power"]).set_index(["pattern", "frequency"]).sort_index()
    frequencies = rows.loc["compute"].index.unique().to_numpy() if "compute" in rows.index else np.empty(0)
    if len(frequencies) < 2:
        raise HpcperfError(
            "The node profile needs the time and power of the pattern `compute` at two frequencies or more."
        )
    return rows, frequencies


def from_profile(
    program: Program, profile: NodeProfile, traced_at: float | None, bounds: Mapping[str, str],
    random: np.random.Generator,
) -> Response:  # fmt: skip
    rows, frequencies = _measured(profile)
    traced, notes = _traced_place(frequencies, traced_at)
    patterns = {}
    for name, own in rows.groupby(level="pattern"):
        if set(frequencies) <= set(own.index.get_level_values("frequency")):
            times, watts = (_drawn(own[one], frequencies, _noise(rows[one]), random) for one in ("time", "power"))
            at_traced = own.xs(frequencies[traced], level="frequency")
            rate = float((at_traced["cache_misses"] / at_traced["time"]).mean())
            patterns[name] = _Curves(times / times[:, [traced]], watts, rate)
    if lacking := [name for name in ("memory", "communication", "io") if name not in patterns]:
        notes.append(f"The profile lacks {listing(lacking)} at some frequencies, and `compute` stands in.")
    work = program.work.copy()
    mixes = _mixes(profile, patterns)
    shares = _memory_shares(program, mixes, work, bounds, notes)
    drawn = np.clip(shares + _errors(shares.shape, _MIX_ERROR, random), 0, 1)
    others = [patterns.get(name, patterns["compute"]) for name in ("communication", "io")]

    def by_kind(part: Callable[[_Curves], Array]) -> Array:
        """By draw, phase, kind of work and frequency."""
        weights = np.stack([np.interp(drawn, list(mixes), unit) for unit in np.eye(len(mixes))], axis=-1)
        computing = weights @ np.stack([part(curves) for curves in mixes.values()], axis=1)
        return np.stack([computing, *(np.broadcast_to(part(one)[:, None], computing.shape) for one in others)], axis=2)

    times = by_kind(lambda curves: curves.stretch) * work[:, :, None]
    stretch = times.sum(axis=2)
    busy = (by_kind(lambda curves: curves.watts) * times).sum(axis=2) / stretch
    wait = np.broadcast_to(patterns.get("wait", others[0]).watts[:, None], busy.shape)
    idle = _idle_watts(profile, frequencies, patterns)
    static, scale = _calibration(program, busy[0, :, traced], wait[0, :, traced], idle[traced], notes)
    # The error moves power between the part that follows the clock and the rest, and leaves the traced power alone.
    shift = scale * _errors(scale.shape, _DYNAMIC_ERROR, random)

    def calibrated(watts: Array) -> Array:
        dynamic = watts - idle
        return np.asarray(
            idle + static[:, None] + scale[:, None] * dynamic + shift[..., None] * (dynamic - dynamic[..., [traced]])
        )

    chance = _chance(np.zeros(2), random)
    return Response(frequencies, traced, stretch, calibrated(busy), calibrated(wait), shares, notes, chance)


def _traced_place(frequencies: Array, traced_at: float | None) -> tuple[int, list[str]]:
    if traced_at is None:
        assumed = f"The run is taken to have been traced at {frequencies[-1] / 1e9:g} GHz; --frequency says otherwise."
        return len(frequencies) - 1, [assumed]
    place = int(np.abs(frequencies - traced_at).argmin())
    if abs(frequencies[place] / traced_at - 1) > 0.02:
        known = listing((f"{frequency / 1e9:g}" for frequency in frequencies), 16)
        raise HpcperfError(f"The run was traced at {traced_at / 1e9:g} GHz, and the profile has only {known} GHz.")
    return place, []


def _mixes(profile: NodeProfile, patterns: dict[str, _Curves]) -> dict[float, _Curves]:
    """The patterns of compute and memory alone, by their share of memory."""
    shares = {
        one.mix["memory"]: one.pattern
        for one in profile.measurements
        if {name for name, share in one.mix.items() if share} == {"compute", "memory"}
    }
    shares |= {0.0: "compute", 1.0: "memory"}
    return {share: patterns[shares[share]] for share in sorted(shares) if shares[share] in patterns}


def _memory_shares(
    program: Program, mixes: dict[float, _Curves], work: Array, bounds: Mapping[str, str], notes: list[str]
) -> Array:
    """Places each phase among the mixes by its node's rate of cache misses. `bounds` overrule that, and `work` too."""
    rates, shares = np.array([curves.miss_rate for curves in mixes.values()]), np.zeros(len(program.phases))
    if program.cache_misses is not None and len(rates) > 1 and np.all(np.diff(rates) > 0):
        own = program.cache_misses / np.maximum(program.busy.mean(axis=0) * program.nodes, 1e-300)
        shares = np.interp(own, rates, list(mixes))
        notes.append(
            "Each phase is placed between the profile's compute and memory patterns by its rate of cache misses."
        )
    elif len(bounds) < len(program.phases):
        whose = "run has" if program.cache_misses is None else "profile has"
        notes.append(
            f"The {whose} no usable count of cache misses, so computing is taken to slow down as `compute` does. That "
            "keeps the limit but may miss savings: --bound PHASE=memory says that a phase waits for memory."
        )
    for phase, bound in bounds.items():
        place = program.phases.index(phase)
        shares[place] = bound == "memory"
        work[place] = [bound in ("compute", "memory"), bound == "communication", bound == "io"]
    return shares


def _idle_watts(profile: NodeProfile, frequencies: Array, patterns: dict[str, _Curves]) -> Array:
    least = min(float(curves.watts[0].min()) for curves in patterns.values())
    if not profile.idle:
        return np.full(len(frequencies), 0.9 * least)
    idle = pd.Series([one.power for one in profile.idle], [one.frequency or frequencies[-1] for one in profile.idle])
    means = idle.groupby(level=0).mean()
    return np.asarray(np.interp(frequencies, means.index, means))


def _calibration(program: Program, busy: Array, wait: Array, idle: float, notes: list[str]) -> tuple[Array, Array]:
    """For each phase, watts to add and a factor on those above idle, so that the traced run has its measured energy."""
    if program.energy is None:
        notes.append("The run has no meter, so its nodes are taken to draw what the profile's did with every CPU busy.")
        return np.zeros(len(busy)), np.ones(len(busy))
    seconds = np.maximum(program.seconds, 1e-300)
    expected = (program.busy.mean(axis=0) * busy + program.wait.mean(axis=0) * wait) / seconds - idle
    measured = program.energy / program.nodes / seconds - idle
    scale = np.clip(measured / np.maximum(expected, 1e-9), 0, _MOST_DYNAMIC)
    static = measured - scale * expected
    if abs(static @ seconds) > 0.1 * program.energy.sum() / program.nodes:
        notes.append(
            "The run's meter and the profile's disagree by more than its load explains, and may cover different "
            "parts. The difference is taken not to follow the clock."
        )
    return static, scale


def from_runs(traced: Program, runs: list[tuple[float, Program]], random: np.random.Generator) -> Response:
    """Each phase's own measurements. `runs` are with their frequencies, and include the traced one."""
    frequencies = np.unique([frequency for frequency, _ in runs])
    place = int(np.searchsorted(frequencies, next(frequency for frequency, run in runs if run is traced)))
    rows: list[tuple[str, float, float, float]] = []
    for frequency, run in runs:
        if run.energy is None:
            raise HpcperfError(f"Run {run.run} has no meter that covers it. Import its power log, or give --profile.")
        if {*run.phases, NONE} != {*traced.phases, NONE} or len(run.busy) != len(traced.busy):
            raise HpcperfError(
                f"Run {run.run} has other phases or ranks than {traced.run}. Name the runs of one program with --run."
            )
        for phase in traced.phases:
            # Time in no phase may be too little to show in some of the runs.
            rows.append((phase, frequency, *_time_and_power(run if phase in run.phases else traced, phase)))
    table = pd.DataFrame(rows, columns=["phase", "frequency", "time", "power"]).set_index(["phase", "frequency"])
    times, watts = (
        np.stack(
            [_drawn(own, frequencies, _scatter(own, frequencies), random) for _, own in table[name].groupby("phase")], 1
        )
        for name in ("time", "power")
    )
    notes = [f"Each phase's time and power are from {len(runs)} runs at {len(frequencies)} frequencies."]
    unknown = np.full(len(traced.phases), np.nan)
    totals = pd.DataFrame(
        [(run.elapsed, np.asarray(run.energy).sum()) for _, run in runs], [frequency for frequency, _ in runs]
    )
    chance = _chance(np.sqrt(np.log(totals).groupby(level=0).var().mean().to_numpy()), random)
    return Response(frequencies, place, times / times[..., [place]], watts, watts, unknown, notes, chance)


def _time_and_power(run: Program, phase: str) -> tuple[float, float]:
    place = run.phases.index(phase)
    joules = np.nan if run.energy is None else run.energy[place]
    return max(run.busy[:, place].sum(), 1e-12), joules / run.nodes / max(run.seconds[place], 1e-12)


def _scatter(values: pd.Series, frequencies: Array) -> float:
    """One run's relative error: from repeats, or else around a smooth curve through the frequencies."""
    if len(values) - len(frequencies) > 2:
        return _noise(values)
    if len(frequencies) < 5:
        return _NOISE
    logs, positions = np.log(values.clip(lower=1e-300)), np.log(values.index.get_level_values("frequency") / 1e9)
    residuals = logs - np.polyval(np.polyfit(positions, logs, 2), positions)
    # So few residuals can be small by chance.
    return max(float(np.sqrt(np.sum(residuals**2) / (len(values) - 3))), _NOISE)
