"""One analysis of a target's drivers over some stretches: the table, and what it could not tell."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from hpcperf.analysis.correlation_pairs import (
    Pairs,
    Ranker,
    counts,
    describe,
    means,
    pearson,
    pooled,
    sign_flip_p,
    spreads,
)
from hpcperf.analysis.drivers import Variable
from hpcperf.analysis.drivers_effects import UNKNOWN, independent_columns
from hpcperf.analysis.drivers_fit import Fit, fit_drivers, hold_out, read_pilot
from hpcperf.analysis.drivers_frames import FEWEST_ROWS, Frame, Stretch, equal_parts, read_frames
from hpcperf.analysis.drivers_study import Study, per
from hpcperf.analysis.thermal_response import Response, inverse
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.shapes import Array

FALSE_DISCOVERY_RATE = 0.05
#: With millions of rows, any flaw of the model is significant. A driver must also move the target by this much.
LEAST_STRENGTH = 0.01
#: The quantiles that stand for all ranks, where there are too many readings to rank.
_RANKS = 256
#: A driver is determined by others if they leave less than the first share of its variance, and nearly so under the
#: second.
_DETERMINED, _NEARLY_DETERMINED = 1e-4, 0.02
_CHECKED_PARTS = 4
#: A driver that nobody named must have this share of the target's rows, or it would take the rest from the others.
_NEEDED_SHARE = 0.5
#: A phase must have this share of the time to be the one against which the others are measured.
_REFERENCE_SHARE = 0.05
#: A fit with this share of the mean's error on the held-out time predicts nothing.
_NO_BETTER = 0.97


class Choice(NamedTuple):
    """Drivers, by their numbers in the study."""

    fitted: list[int]
    #: The phase that is left out since the shares add up to a whole.
    reference: int | None
    #: Those that are left out as collinear, with the ones that determine each.
    determined: dict[int, list[int]]


@dataclass
class Findings:
    table: pd.DataFrame
    pairs: Pairs
    fit: Fit | None
    choice: Choice
    part_cuts: Array
    notes: list[str]


def _unusable(study: Study, total: Array) -> dict[str, list[int]]:
    """The drivers that give no number at all, by the reason."""
    count, (spread, of_target) = counts(total), spreads(total)
    name = study.target.name
    reasons = {
        f"No overlap in time with {name}": count == 0,
        f"Too little data, under {FEWEST_ROWS} steps beside {name}": count < FEWEST_ROWS,
        "Constant": spread == 0,
        f"Known only while {name} is constant": of_target == 0,
    }
    first = np.select(list(reasons.values()), range(len(reasons)), -1)
    return {
        reason: drivers for index, reason in enumerate(reasons) if (drivers := np.flatnonzero(first == index).tolist())
    }


def _is_copy(study: Study, driver: int, within: Array) -> bool:
    variable, (spread, of_target) = study.drivers[driver], spreads(within)
    if not isinstance(variable, Variable) or not pearson(within)[driver] > 0.9999:
        return False
    is_same_quantity = bool(variable.quantity) and variable.quantity == study.target.quantity
    return is_same_quantity or abs(spread[driver] / of_target[driver] - 1) < 1e-3


def _reference_phase(study: Study, drivers: list[int], pairs: Pairs) -> int | None:
    """If the phases fill the time, the one to measure the rest against: of the long ones, that with the lowest r."""
    within = pooled(pairs.stretches, within=True)
    r, share = pearson(within), means(within)
    phases = [index for index in drivers if getattr(study.drivers[index], "phase", "")]
    if len(phases) < 2:
        return None
    reference = min(phases, key=lambda index: (share[index] < _REFERENCE_SHARE, r[index]))
    of_sum = pairs.gram[np.ix_(phases, phases)].sum()
    return reference if of_sum < _REFERENCE_SHARE * pairs.gram[reference, reference] else None


def _choose(study: Study, pairs: Pairs, usable: list[int], needed: float, notes: list[str]) -> Choice:
    within, names, target = pooled(pairs.stretches, within=True), [one.name for one in study.drivers], study.target.name
    is_level = spreads(within)[0] == 0
    reasons = {
        "Constant within each place and stretch of time": [index for index in usable if is_level[index]],
        f"Known together with {target} and the other drivers for too little of the time": [
            index for index in usable if not is_level[index] and pairs.gram[index, index] == 0
        ],
        f"A copy of {target}": [index for index in usable if needed and _is_copy(study, index, within)],
    }
    for reason, drivers in reasons.items():
        if drivers:
            notes.append(f"{reason}, and so given no effect: {listing(names[index] for index in drivers)}.")
            usable = [index for index in usable if index not in drivers]
    reference = _reference_phase(study, usable, pairs)
    if reference is not None:
        notes.append(f"The phases' shares add up to a whole, so a phase's effect is in place of {names[reference]}.")
    # Of drivers that determine each other the last is left out, and a phase says more than the counters in it.
    order = sorted(usable, key=lambda index: getattr(study.drivers[index], "phase", None) == "")
    kept, determined = independent_columns(pairs.gram, [index for index in order if index != reference], _DETERMINED)
    for index, others in determined.items():
        those = "whose effect stands for both" if len(others) == 1 else "whose effects include its own"
        notes.append(f"{names[index]} is collinear with {listing(names[one] for one in others)}, {those}.")
    if kept:
        gram = pairs.gram[np.ix_(kept, kept)]
        own = 1 / (np.diagonal(inverse(gram)) * np.diagonal(gram))
        if close := [names[index] for index, share in zip(kept, own, strict=True) if share < _NEARLY_DETERMINED]:
            notes.append(f"Nearly collinear, and so hard to tell apart: {listing(close)}.")
    return Choice(sorted(kept), reference, determined)


def _table(study: Study, pairs: Pairs, usable: list[int], fitted: list[int], fit: Fit | None) -> pd.DataFrame:
    total, within = pooled(pairs.stretches), pooled(pairs.stretches, within=True)
    (spread, of_target), (lags, curves) = spreads(within), pairs.lag_curves()
    r, spearman, r_within, rows = pearson(total), pearson(pairs.ranked), pearson(within), []
    for index, driver in enumerate(study.drivers):
        row = {"driver": driver.name, "unit": per(study.target.unit, driver.unit), "n": int(counts(total)[index])}
        estimate = fit.effects.of(fitted.index(index)) if fit and index in fitted else UNKNOWN
        if index in usable:
            row |= {"r": r[index], "spearman": spearman[index]}
        if index in usable and spread[index] * of_target[index] > 0:
            row |= {"r_within": r_within[index], "p_r": sign_flip_p(pairs.spectrum[:, index])}
            row |= {"lag": lags[np.argmax(np.abs(curves[:, index]))] * study.seconds}
        if fit and not np.isnan(estimate.value):
            row |= {"effect": estimate.value, "effect_low": estimate.low, "effect_high": estimate.high, "p": estimate.p}
            row |= {"strength": abs(estimate.value) * spread[index] / of_target[index]}
            row["time_constant"], row["delay"] = fit.response(fitted.index(index), study.seconds)
        rows.append(row)
    columns = "driver r spearman r_within p_r lag effect effect_low effect_high unit strength p q significant"
    table = pd.DataFrame(rows, columns=[*columns.split(), "delay", "time_constant", "n"])
    tested = table["p"].notna()
    if tested.any():
        table.loc[tested, "q"] = stats.false_discovery_control(table["p"][tested], method="by")
    table["significant"] = (table["q"] <= FALSE_DISCOVERY_RATE) & (table["strength"] >= LEAST_STRENGTH)
    table.loc[~table["significant"], ["delay", "time_constant"]] = np.nan
    order = np.lexsort((-table["r"].abs().fillna(-1), -table["strength"].where(table["significant"], 0)))
    return table.iloc[order]


def examine(study: Study, stretches: list[Stretch], are_named: bool) -> Findings:
    """The table is indexed by the drivers' numbers in the study, strongest first."""
    needed, names = 0.0 if are_named else _NEEDED_SHARE, [driver.name for driver in study.drivers]
    pilot = read_pilot(stretches)
    some = [frame.stretch for frame in pilot]
    is_sampled = len(some) < len(stretches)
    cuts = equal_parts(stretches, _CHECKED_PARTS)
    pairs = describe(stretches, Ranker.of(pilot, _RANKS if is_sampled else None), cuts, needed)
    total = pooled(pairs.stretches)
    if np.any(counts(total) >= FEWEST_ROWS) and not spreads(pooled(pairs.stretches, within=True))[1].any():
        raise HpcperfError(
            f"{study.target.name} is constant in the time in question, so nothing can be said to drive it."
        )
    unusable = _unusable(study, total)
    notes = [f"{reason}: {listing(names[index] for index in drivers)}." for reason, drivers in unusable.items()]
    usable = [index for index in range(len(names)) if not any(index in drivers for drivers in unusable.values())]
    if not usable:
        raise HpcperfError(f"No driver of {study.target.name} can be used. {' '.join(notes)}")
    choice = _choose(study, pairs, usable, needed, notes)
    fitted = choice.fitted
    if is_sampled:
        notes.append(f"Spearman's ranks and the response come from {len(some)} of the {len(stretches):,} stretches.")
        pilot += _lacking(pairs, stretches, some, fitted)
    fit = fit_drivers(pilot, fitted, needed, stretches) if fitted else None
    if fitted and not fit:
        notes.append(f"There is too little data in which all {len(fitted)} drivers are known to fit them. Name fewer.")
    absent = counts(pairs.stretches) <= needed * counts(pairs.stretches).max(axis=1, keepdims=True)
    if fit and (partly := [names[index] for index in fitted if absent[:, index].any()]):
        notes.append(f"Lacking at some places or times, and not held fixed there: {listing(partly)}.")
    if fit and pairs.target_rows[1] < 0.9 * pairs.target_rows[0]:
        share = 100 * pairs.target_rows[1] / pairs.target_rows[0]
        notes.append(f"Effects rest on the {share:.0f} % of the target's readings at which the drivers are all known.")
    table = _table(study, pairs, usable, fitted, fit)
    if fit and table["significant"].any() and _is_only_a_first_step(fit):
        notes.append(
            f"No effects are given: {study.target.name} moves with {listing(table['driver'][table['significant']])} "
            "from one step to the next, but no response was found that predicts it better than its mean, so where it "
            "would settle is not known. Try a longer --step, or more of the time."
        )
        fit, table = None, _table(study, pairs, usable, fitted, None)
    return Findings(table, pairs, fit, choice, cuts, notes)


def _is_only_a_first_step(fit: Fit) -> bool:
    """Whether a slow response may have been taken for noise, so that the effects are only its beginning."""
    if any(response != Response() for response in fit.model.responses) or not fit.model.wanders:
        return False
    trial = hold_out(fit)
    return trial is not None and trial.error > _NO_BETTER * trial.error_of_mean


def _lacking(pairs: Pairs, stretches: list[Stretch], some: list[Stretch], fitted: list[int]) -> list[Frame]:
    """Where nothing moves at the sampled places, the response has to be found at one where something does."""
    related = np.nan_to_num(pearson(pairs.stretches))[:, fitted] != 0
    sampled = [index for index, stretch in enumerate(stretches) if any(stretch is other for other in some)]
    if related[sampled].any() or not related.any():
        return []
    return list(read_frames([stretches[int(np.argmax(related.sum(axis=1)))]]))
