"""Chooses between a fit and shares for each meter of a question, and says which it chose and why."""

import math
from collections import defaultdict
from typing import NamedTuple
from weakref import WeakKeyDictionary

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.metrics import Kind
from hpcperf.model.result import Result
from hpcperf.model.settings import setting
from hpcperf.query.coverage import kind_rule
from hpcperf.query.fit.balance import Division
from hpcperf.query.fit.fitting import ENOUGH_EXPLAINED, Fit, Unfit, fit_pool
from hpcperf.query.fit.pools import Meter, Pool, pools_of
from hpcperf.query.scope import Scope
from hpcperf.query.signals import Signal
from hpcperf.query.tenancy import Tenancy
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run

RULES = ("auto", "share", "fit")
_ALIGN = "If the meter's clock may be off, `hpcperf align` may help."
_KINDS = {
    Kind.INSTANT: "instant readings",
    Kind.MEAN: "means of the interval that each stamp ends",
    Kind.MEAN_NEXT: "means of the interval that each stamp starts",
}
_MOST_NOTES = 3
_FITTED = "Attributed by a fit of"
#: A catalog is a snapshot, so its fits hold for as long as it lives.
_FITS: "WeakKeyDictionary[Catalog, dict[tuple[object, ...], list[Fit | Unfit]]]" = WeakKeyDictionary()


class Fitted(NamedTuple):
    number: int
    division: Division


class Rule:
    """The fits of one aggregate. With none, everything goes by shares."""

    def __init__(self) -> None:
        self.fits: list[Fit] = []
        self._divisions: dict[tuple[int, Run], list[Fitted]] = {}

    def add(self, fit: Fit, meters: dict[tuple[object, ...], Meter]) -> None:
        """`meters` holds this question's signals by identity. The fit may have been made for an earlier one."""
        for stretch, division in zip(fit.pool.stretches, fit.divisions, strict=True):
            meter = meters[stretch.meter.identity]
            self._divisions.setdefault((id(meter.signal), fit.pool.run), []).append(Fitted(len(self.fits), division))
            for signal in meter.less:
                self._divisions[id(signal), fit.pool.run] = []
        self.fits.append(fit)

    def divisions(self, signal: Signal, runs: list[Run]) -> list[Fitted] | None:
        """None if the signal goes by shares. A negative signal has none: it is inside its meter's."""
        return self._divisions.get((id(signal), runs[0])) if len(runs) == 1 else None


def choose_rule(scope: Scope, signals: list[Signal], wanted: list[Signal], tenancy: Tenancy, measure: str) -> Rule:
    """All `signals` are fitted, and not just those that WHERE wants, so that a filter changes no figure."""
    rule, unfits, is_asked_for = Rule(), [], scope.attribution == "fit"
    of_interest = set(map(id, wanted))
    for pool in pools_of(signals, tenancy, scope.runs()):
        meters = {meter.identity: meter for meter in pool.meters}
        shown = {identity for identity, meter in meters.items() if id(meter.signal) in of_interest}
        for outcome in _outcomes(scope, pool, measure, is_asked_for) if shown else ():
            if shown.isdisjoint(meter.identity for meter in outcome.pool.meters):
                continue
            if isinstance(outcome, Fit):
                rule.add(outcome, meters)
            else:
                unfits.append(outcome)
    if is_asked_for and unfits and not rule.fits:
        remedy = "" if unfits[0].cause == "overlap" else " --attribution share divides the meter by time."
        raise HpcperfError(f"There is no fit of {_subject([unfits[0].pool])}: {unfits[0].reason}.{remedy}")
    _note_fits(scope, rule.fits)
    _note_unfits(scope, unfits)
    return rule


def _outcomes(scope: Scope, pool: Pool, measure: str, is_asked_for: bool) -> list[Fit | Unfit]:
    known = _FITS.setdefault(scope.catalog, {})
    limits = setting("gap-steps"), setting("fit-contexts"), setting("fit-readings")
    key = scope.meter, is_asked_for, pool.run, measure, *limits, *(meter.identity for meter in pool.meters)
    if key not in known:
        known[key] = fit_pool(pool, is_asked_for)
        scope.plan.append(f"fit of {_subject([pool])}")
    return known[key]


def rests_on_a_fit(result: Result) -> bool:
    return any(note.startswith(_FITTED) for note in result.notes)


def fitted_runs(catalog: Catalog, result: Result, meter: str | None, attribution: str) -> set[Run]:
    """The runs that an answer under these options fitted, or tried to and explained too little of."""
    if not rests_on_a_fit(result) and not any(note.endswith(_ALIGN) for note in result.notes):
        return set()
    made = (found for key, found in list(_FITS.get(catalog, {}).items()) if key[:2] == (meter, attribution == "fit"))
    return {one.pool.run for found in made for one in found if isinstance(one, Fit) or one.cause == "unexplained"}


def _subject(pools: list[Pool]) -> str:
    runs = list(dict.fromkeys(pool.run.name for pool in pools))
    meters = dict.fromkeys(str(meter) for pool in pools for meter in pool.meters)
    return f"run{'s' * (len(runs) > 1)} {listing(runs, 3)} to {listing(meters, 2)}"


def _note_fits(scope: Scope, fits: list[Fit]) -> None:
    if not fits:
        return
    least, most = (f"{100 * pick(fit.explained for fit in fits):.1f}" for pick in (min, max))
    why = ", since contexts are short beside the meter's step" if scope.attribution == "auto" else ""
    scope.note(
        f"{_FITTED} {_subject([fit.pool for fit in fits])}{why}. A context gets its own draw and its "
        f"share of the base. The fit explains {least if least == most else f'{least} to {most}'} % of the variance "
        f"of {sum(fit.readings for fit in fits):,} readings."
    )
    if weak := [fit for fit in fits if fit.explained < ENOUGH_EXPLAINED]:
        lacks_intervals = any(math.isnan(fit.errors.quantile) for fit in weak)
        finding = "next to nothing, so it gives no intervals" if lacks_intervals else "little"
        scope.note(
            f"The fit of {_subject([fit.pool for fit in weak])} explains {finding}. Unless contexts draw much the "
            f"same, its figures may be far off. {_ALIGN}"
        )
    for fit in fits:
        _note_kind(scope, fit)
    for describe in (_confusion, _pooling):
        for text in list(dict.fromkeys(filter(None, map(describe, fits))))[:_MOST_NOTES]:
            scope.note(text)


def _note_kind(scope: Scope, fit: Fit) -> None:
    series = fit.pool.stretches[0].meter.signal.series
    if fit.kind:
        scope.note(
            f"The fit finds the readings of {series.metric.name} to be {_KINDS[fit.kind]}, and divides them so. "
            f"{kind_rule(series, fit.kind)} states that on import."
        )


def _confusion(fit: Fit) -> str:
    groups = [[fit.terms.name(term) for term in group] for group in fit.confused]
    findings = [f"{listing(group[:-1])} and {group[-1]}" for group in groups if len(group) > 1]
    if alone := [group[0] for group in groups if len(group) == 1]:
        findings.append(f"{listing(alone)} and the rest")
    if not findings:
        return ""
    return (
        f"In run {fit.pool.run.name}, these cannot be told apart: {'; '.join(findings)}. The readings see them in "
        "fixed proportions or too seldom, so they are divided mostly by time, and their intervals are wide."
    )


def _pooling(fit: Fit) -> str:
    if not fit.terms.pooled:
        return ""
    return (
        f"Run {fit.pool.run.name} has too many contexts to fit each. The {fit.terms.pooled:,} regions with the least "
        f"time, {100 * fit.terms.pooled_time:.1f} % of all, were pooled by phase: they are taken to draw the same, "
        "and their intervals do not allow for differences between them."
    )


def _note_unfits(scope: Scope, unfits: list[Unfit]) -> None:
    by_cause: dict[str, list[Unfit]] = defaultdict(list)
    for unfit in unfits:
        by_cause[unfit.cause].append(unfit)
    for cause, (first, *others) in by_cause.items():
        likewise = f" Likewise for {_subject([unfit.pool for unfit in others])}." if others else ""
        hint = f" {_ALIGN}" if cause == "unexplained" else ""
        scope.note(
            f"Shares were used, since there is no fit of {_subject([first.pool])}: {first.reason}.{likewise}{hint}"
        )
