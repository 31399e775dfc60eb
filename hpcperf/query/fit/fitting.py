"""Fits a pool, or says why its readings do not support that."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from hpcperf.model.metrics import Kind
from hpcperf.model.settings import setting
from hpcperf.model.shapes import Array
from hpcperf.model.times import SECOND, Clock, format_duration
from hpcperf.query.fit.balance import Division, Model, Weighed, division_of, weigh
from hpcperf.query.fit.observations import idle_watts, kinds_of, moments, over_windows
from hpcperf.query.fit.pools import Pool, Stretch
from hpcperf.query.fit.regression import Estimate, Evidence, confused_terms, estimate, f_test, robust_root
from hpcperf.query.fit.terms import Terms, terms_of
from hpcperf.store.tables import ChunkReader

#: The readings that a fit needs beyond its unknowns: when it is asked for, and when `auto` chooses it.
_FEWEST_SPARE, _ENOUGH_SPARE = 3, 20
#: `auto` fits where contexts change within this many steps on average, and the fit explains this much.
_SHORT_STEPS, ENOUGH_EXPLAINED = 3, 0.5
#: A meter whose clock is far off can be explained this well, by the slow rhythms of a program.
_NEXT_TO_NOTHING = 0.15
_SIGNIFICANT = 1e-4
_CONSTANT = 1e-6
_LEAST_BASE = 1e-4
#: A kind replaces the assumed one if it makes the readings this many times as likely.
_CLEARLY_LIKELIER = 1e3
_MOST_BATCHES = 64
#: An excess of this many standard errors is no accident of sampling: the meter keeps step with the program.
_SYSTEMATIC = 3.0

Cause = Literal["untimed", "overlap", "limit", "long", "few", "constant", "same mix", "unexplained"]


class Unfit(NamedTuple):
    pool: Pool
    cause: Cause
    reason: str


class Errors(NamedTuple):
    """What a figure's interval needs besides the errors of the draws. Variances are relative to a figure's square."""

    quantile: float
    step: int
    meters: int
    of_reading: float
    #: How many readings in a row have, in effect, the same noise.
    memory: float
    #: From scaling the estimate to the meter's total: for one meter, and for all together.
    of_one_total: float
    of_all_totals: float


@dataclass(frozen=True)
class Fit:
    pool: Pool
    terms: Terms
    divisions: list[Division]
    errors: Errors
    readings: int
    explained: float
    #: For a meter of no stated kind, what the readings show it to be; None if they do not.
    kind: Kind | None
    confused: list[list[int]]


class _Solution(NamedTuple):
    pool: Pool
    evidence: Evidence
    solved: Estimate
    models: dict[Stretch, Model]
    kind: Kind | None


def fit_pool(pool: Pool, is_asked_for: bool) -> list[Fit | Unfit]:
    """One outcome for the pool, or one for each of its meters if their readings differ.

    One pass over the states gives the sums that the draws are solved from, and another weighs the model against
    each reading.
    """
    expected = sum(stretch.metered // stretch.step for stretch in pool.stretches)
    if unfit := _unfit_by_index(pool, expected, is_asked_for):
        return [unfit]
    terms = terms_of(pool, min(setting("fit-contexts"), max(expected // 4, 3)))
    kinds = kinds_of(pool.stretches[0].meter)
    found = over_windows("fit", pool.run, terms, dict.fromkeys(pool.stretches, partial(moments, kinds)))
    sums = {stretch: np.sum(windows, axis=0) for stretch, windows in found.items()}
    unfits, solutions = [], []
    for part in _alike(pool, kinds, sums):
        evidence, kind, is_clear = _likeliest(part, kinds, sums)
        if unfit := _unfit_by_readings(part, evidence, is_asked_for):
            unfits.append(unfit)
        else:
            solved = estimate(evidence, terms.phases, _idle(part, evidence))
            models = _models(part, kind, evidence, solved)
            solutions.append(_Solution(part, evidence, solved, models, kind if is_clear else None))
    reducers = {stretch: partial(weigh, model) for one in solutions for stretch, model in one.models.items()}
    weighed = over_windows("balance", pool.run, terms, reducers)
    return [*(_finished(solution, terms, weighed) for solution in solutions), *unfits]


def _unfit_by_index(pool: Pool, expected: int, is_asked_for: bool) -> Unfit | None:
    """What can be told without reading a state, so that `auto` costs nothing where it plainly shares."""
    if not pool.run.has("states") or pool.run.clock == Clock.ORDER:
        return Unfit(pool, "untimed", "the run does not record how long it was in each context")
    if not any(stretch.metered for stretch in pool.stretches):
        return Unfit(pool, "overlap", "no reading overlaps the run in time; check --tz and --start")
    if expected > setting("fit-readings"):
        limit = f"the limit of {setting('fit-readings'):,} (the setting hpcperf.fit-readings)"
        return Unfit(pool, "limit", f"its {expected:,} readings are past {limit}")
    if is_asked_for:
        return None
    blocks = [
        (entry.table, block)
        for location in {location for stretch in pool.stretches for location in stretch.locations}
        for entry, block in pool.run.state_blocks.get(location, [])
    ]
    states = sum(int(table.stop[block] - table.start[block]) for table, block in blocks)
    length = sum(int(table.end[block] - table.first[block]) for table, block in blocks) / max(states, 1)
    if not pool.stretches[0].meter.signal.series.periodic:
        return Unfit(pool, "long", "the meter was read at the run's own events")
    if length > _SHORT_STEPS * pool.step:
        resolved = f"which readings every {format_duration(pool.step)} resolve"
        return Unfit(pool, "long", f"contexts change every {length / SECOND:.3g} s on average, {resolved}")
    return _too_few(pool, expected, _ENOUGH_SPARE + 2) if expected < _ENOUGH_SPARE else None


def _too_few(pool: Pool, readings: int, needed: int) -> Unfit:
    lie = "reading lies" if readings == 1 else "readings lie"
    return Unfit(pool, "few", f"there is too little data: {readings} {lie} in the run, and it takes at least {needed}")


def _unfit_by_readings(pool: Pool, evidence: Evidence, is_asked_for: bool) -> Unfit | None:
    spare = _FEWEST_SPARE if is_asked_for else _ENOUGH_SPARE
    if evidence.freedom < spare:
        return _too_few(pool, evidence.readings, max(evidence.readings - evidence.freedom, 2) + spare)
    if evidence.spread <= _CONSTANT * abs(evidence.mean_watts):
        return Unfit(pool, "constant", f"the meter is constant at {evidence.mean_watts:.6g} W during the run")
    if evidence.mean_watts <= 0:
        return Unfit(pool, "constant", "the meter, less any finer meters inside it, reads no power above zero")
    if is_asked_for:
        return None
    if not evidence.rank:
        return Unfit(pool, "same mix", "every reading sees the same mix of contexts, so they cannot be told apart")
    if evidence.explained < ENOUGH_EXPLAINED or evidence.chance > _SIGNIFICANT:
        return Unfit(
            pool, "unexplained", f"contexts explain only {100 * evidence.explained:.0f} % of the meter's variance"
        )
    return None


def _likeliest(pool: Pool, kinds: tuple[Kind, ...], sums: dict[Stretch, Array]) -> tuple[Evidence, Kind, bool]:
    """The kind that leaves the least unexplained, and whether it was one of several and clearly the best."""
    stacked = np.array([sums[stretch] for stretch in pool.stretches])
    candidates = [Evidence(stacked[:, index]) for index in range(len(kinds))]
    unlikelihood = np.array([one.readings / 2 * np.log(one.noise or 1.0) for one in candidates])
    best, *others = np.argsort(unlikelihood, kind="stable").tolist()
    is_beaten = unlikelihood - unlikelihood[best] > np.log(_CLEARLY_LIKELIER)
    is_beaten &= candidates[best].explained >= _NEXT_TO_NOTHING
    is_clear = bool(others) and bool(is_beaten[others].all())
    best = best if is_beaten[0] else 0
    return candidates[best], kinds[best], is_clear


def _alike(pool: Pool, kinds: tuple[Kind, ...], sums: dict[Stretch, Array]) -> list[Pool]:
    """Nodes are fitted together, which is more exact, unless the readings show that they differ."""
    meters: dict[int, list[Stretch]] = {}
    for stretch in pool.stretches:
        meters.setdefault(id(stretch.meter), []).append(stretch)
    if len(meters) == 1:
        return [pool]
    parts = [Pool(pool.run, found) for found in meters.values()]
    together, apart = _likeliest(pool, kinds, sums)[0], [_likeliest(part, kinds, sums)[0] for part in parts]
    misfit, freedom = sum(one.misfit for one in apart), sum(one.freedom for one in apart)
    if freedom < _ENOUGH_SPARE * len(parts):
        return [pool]
    noise = max(misfit / freedom, min(one.noise for one in apart))
    chance = f_test(together.misfit - misfit, together.freedom - freedom, noise, freedom)
    return parts if chance < _SIGNIFICANT else [pool]


def _idle(pool: Pool, evidence: Evidence) -> float:
    """What the meters read around a run that has them to itself.

    It matters only where threads or streams divide a share: else a span gets the same whatever part of it is base.
    """
    is_divided = any(len(claim.busy) > 1 for stretch in pool.stretches for claim in stretch.claims)
    if not is_divided or not all(np.isclose(stretch.fraction, 1) for stretch in pool.stretches):
        return np.nan
    return float(evidence.counts @ idle_watts(pool, ChunkReader()) / evidence.readings)


def _models(pool: Pool, kind: Kind, evidence: Evidence, solved: Estimate) -> dict[Stretch, Model]:
    """Batches are of time and span the nodes, since what a model misses, it tends to miss on all of them at once."""
    start, end = min(stretch.start for stretch in pool.stretches), max(stretch.end for stretch in pool.stretches)
    count = int(np.clip(np.sqrt(evidence.readings / len(pool.meters)), 1, _MOST_BATCHES))
    batches = np.array([start + (end - start) * batch // count for batch in range(1, count)], np.int64)
    return {
        stretch: Model(kind, solved.draws, base, max(base, _LEAST_BASE * evidence.mean_watts), occupancy, batches)
        for stretch, base, occupancy in zip(pool.stretches, solved.bases.tolist(), solved.occupancy, strict=True)
    }


def _finished(solution: _Solution, terms: Terms, weighed: dict[Stretch, list[Weighed]]) -> Fit:
    pool, evidence, solved, models, kind = solution
    windows = [window for stretch in pool.stretches for window in weighed[stretch]]
    seconds = np.sum([window.seconds for window in windows], axis=0)
    root = robust_root(evidence, solved, np.sum([window.scores for window in windows], axis=0))
    numbers = {id(meter): number for number, meter in enumerate(pool.meters)}
    divisions = [
        division_of(weighed[stretch], models[stretch], terms.of_context, root, numbers[id(stretch.meter)])
        for stretch in pool.stretches
    ]
    errors, confused = _errors(pool, evidence, weighed), confused_terms(solved, np.abs(seconds[:-1]))
    return Fit(pool, terms, divisions, errors, evidence.readings, evidence.explained, kind, confused)


def _errors(pool: Pool, evidence: Evidence, weighed: dict[Stretch, list[Weighed]]) -> Errors:
    from scipy.special import stdtrit

    by_stretch = [np.sum([(one.excess, one.residuals) for one in weighed[at]], axis=0) for at in pool.stretches]
    excess, residuals = np.swapaxes(by_stretch, 0, 1)  # each by stretch and batch
    memory = max(float(np.sum(residuals**2)) / (evidence.readings * evidence.noise), 1.0)
    steps = np.array([stretch.step for stretch in pool.stretches]) / SECOND
    shares, meters = excess / (evidence.mean_watts * float(evidence.counts @ steps)), len(pool.meters)
    of_all, of_one = float(np.sum(shares.sum(axis=0) ** 2)), float(np.sum(shares**2)) * meters
    if shares.sum() ** 2 > _SYSTEMATIC**2 * of_all:
        of_all = float(shares.sum() ** 2)
    quantile, of_reading = float(stdtrit(evidence.freedom, 0.975)), evidence.noise / evidence.mean_watts**2
    if evidence.rank and evidence.freedom >= _ENOUGH_SPARE and evidence.explained < _NEXT_TO_NOTHING:
        quantile = np.nan  # a meter on another clock looks just like this, and no interval allows for that
    return Errors(quantile, pool.step, meters, of_reading, memory, max(of_one, of_all), of_all)
