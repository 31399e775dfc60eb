"""From a store and the options of `tune plan`, to a plan."""

from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.power import BOUNDS, NodeProfile
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run
from hpcperf.tuning.limits import hertz
from hpcperf.tuning.planning.planner import Planned, Planner
from hpcperf.tuning.planning.program import Program, read_program
from hpcperf.tuning.planning.response import Response, from_profile, from_runs
from hpcperf.tuning.settings import Assignments, assignments

#: For where neither the profile nor the user says what a switch takes.
_SWITCH_SECONDS = 5e-4


def plan(
    catalog: Catalog, names: list[str], profile: NodeProfile | None, limit: float, over: str, frequency: Any,
    bound: Assignments, switch_time: float | None, meter: str | None,
) -> Planned:  # fmt: skip
    runs, random = _named(catalog, names), np.random.default_rng(0)
    if profile:
        if len(runs) > 1:
            raise HpcperfError(f"Name the run to plan with --run. The store has: {listing(run.name for run in runs)}.")
        program = read_program(catalog, runs[0], meter)
        traced_at = _frequency_of(runs[0], over) if frequency is None else hertz(frequency, "--frequency")
        response = from_profile(program, profile, traced_at, _bounds(program, bound), random)
        switch_time = profile.switch_time if switch_time is None else switch_time
    elif frequency is not None or assignments(bound, "--bound"):
        raise HpcperfError("--frequency and --bound go with --profile. Runs at several frequencies show both.")
    else:
        program, response = _of_runs(catalog, runs, over, meter, random)
    if switch_time is None:
        assumed = "The time of a switch is assumed; --switch-time gives it."
        switch_time, response = _SWITCH_SECONDS, replace(response, notes=[*response.notes, assumed])
    return Planner(program, response, switch_time).plan(limit)


def _named(catalog: Catalog, names: list[str]) -> list[Run]:
    if not catalog.runs:
        raise HpcperfError(f"{catalog.root} holds no run. A plan needs a trace: import one, or use hpcperf record.")
    runs: list[Run] = []
    for name in names:
        matches = [run for known, run in catalog.runs.items() if fnmatchcase(known, name)]
        runs += matches if matches and name not in catalog.runs else [catalog.run(name)]
    return list(dict.fromkeys(runs)) or list(catalog.runs.values())


def _frequency_of(run: Run, over: str) -> float | None:
    stated = next((value for key, value in run.metadata.items() if key.casefold() == over.casefold()), None)
    return None if stated is None else hertz(stated, f"Run {run.name}: {over} =")


def _bounds(program: Program, given: Assignments) -> dict[str, str]:
    bounds = {phase: str(values[-1]).lower() for phase, values in assignments(given, "--bound").items()}
    for phase, bound in bounds.items():
        if phase not in program.phases:
            raise HpcperfError(f"--bound: run {program.run} has no phase {phase!r}. {nearest(phase, program.phases)}")
        if bound not in BOUNDS:
            raise HpcperfError(f"--bound {phase}={bound}: use one of {listing(BOUNDS)}.")
    return bounds


def _of_runs(
    catalog: Catalog, runs: list[Run], over: str, meter: str | None, random: np.random.Generator
) -> tuple[Program, Response]:
    stated = [(frequency, run) for run in runs if (frequency := _frequency_of(run, over))]
    if len({frequency for frequency, _ in stated}) < 2:
        raise HpcperfError(
            f"Too few points: the runs have fewer than two values of the metadata {over!r}, so the run can only stay "
            "as it is. Give a node profile with --profile (from hpcperf power characterize), or import runs at "
            f"several frequencies, each with --set {over}=2.0GHz or the like."
        )
    programs = [(frequency, read_program(catalog, run, meter)) for frequency, run in stated]
    traced = max(programs, key=lambda entry: entry[0])[1]
    response = from_runs(traced, programs, random)
    if others := [run.name for run in runs if not _frequency_of(run, over)]:
        response = replace(response, notes=[*response.notes, f"Runs with no {over} were left out: {listing(others)}."])
    return traced, response
