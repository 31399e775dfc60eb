"""Chooses the configuration that is best within limits, among those measured and those that the models predict."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.extras import require
from hpcperf.model.result import Result
from hpcperf.model.shapes import Array
from hpcperf.tuning.front import against
from hpcperf.tuning.limits import Limit, overshoots
from hpcperf.tuning.models.selection import AMOUNTS, Surrogate, TooFewPoints
from hpcperf.tuning.next_runs import expected_gain, spread_out
from hpcperf.tuning.pareto import on_front
from hpcperf.tuning.predict import Outcome, for_each, with_costs
from hpcperf.tuning.prices import Prices
from hpcperf.tuning.settings import Assignments, Between, asked_of, assignments, check_known
from hpcperf.tuning.space import Space
from hpcperf.tuning.sweeps.sweep import Sweep, Workload

GOALS = ("energy", "time", "edp", "cost")
TABLES = ("choice", "front", "next")
MOST_ENUMERATED, MOST_EVALUATIONS = 50_000, 1_000_000


@dataclass(frozen=True)
class Wishes:
    goal: str
    limits: list[Limit]
    prices: Prices | None
    confidence: float = 0.9
    measured_only: bool = False
    extrapolate: bool = False
    next_runs: int = 3
    evaluations: int = 10_000
    seed: int = 0


def suggest(sweep: Sweep, wishes: Wishes, at: Assignments, baseline: Assignments, table: str) -> Result:
    if wishes.goal not in GOALS:
        raise HpcperfError(f"--minimize {wishes.goal}: use one of {listing(GOALS)}.")
    if table not in TABLES:
        raise HpcperfError(f"--show {table}: use one of {listing(TABLES)}.")
    if wishes.goal == "cost" and not wishes.prices:
        raise HpcperfError("--minimize cost needs --prices or --energy-price.")
    if not 100 <= wishes.evaluations <= MOST_EVALUATIONS or wishes.seed < 0 or wishes.next_runs < 0:
        raise HpcperfError(f"--evaluations is from 100 to {MOST_EVALUATIONS:,}, and --seed and --next-runs from 0.")
    workloads, asked = asked_of(sweep, at)
    reference = {}
    for name, values in assignments(baseline, "--baseline").items():
        knob = sweep.key_named(name, "--baseline")
        reference[knob.name] = [knob.value(value, "--baseline") for value in values]
    within = f" within {' and '.join(limit.text for limit in wishes.limits)}" if wishes.limits else ""
    notes = [
        f"The choice has the least {wishes.goal.replace('edp', 'energy times time')}{within}. Slowdown and saving are "
        f"against {'the baseline' if reference else 'the fastest measured configuration'}."
    ]
    result = for_each(sweep, workloads, partial(_suggested, wishes, asked, reference), wishes.prices, notes)
    if table == "choice":
        return result
    if table not in result.details:
        raise HpcperfError(
            "No run to measure next can be named: that needs models, and settings that were not measured."
        )
    return replace(result.details[table], notes=result.notes, analysis=result.analysis, details=result.details)


def _suggested(
    wishes: Wishes, asked: Mapping[str, list[Any] | Between], reference: dict[str, list[Any]], workload: Workload
) -> Outcome:
    if len(workload.measured) < 2:
        only = workload.describe(workload.measured.iloc[0])
        raise HpcperfError(workload.about(f"Too few points: only {only} was measured, so that is the only choice."))
    check_known(workload, asked)
    chooser = _Chooser(wishes, workload, Space(workload, asked, wishes.prices), _baseline(workload, reference))
    return chooser.choose()


def _baseline(workload: Workload, reference: dict[str, list[Any]]) -> pd.Series:
    rows = workload.labelled(workload.measured)
    for name, values in reference.items():
        rows = rows[rows[name].isin(values)]
    if rows.empty:
        raise HpcperfError(workload.about("--baseline names a configuration that was not measured."))
    return rows.sort_values(["time", "energy"]).iloc[0]


class _Chooser:
    """A prediction is judged by the upper ends of its intervals, so that noise alone cannot make it win."""

    def __init__(self, wishes: Wishes, workload: Workload, space: Space, baseline: pd.Series) -> None:
        self._wishes, self._workload, self._space, self._baseline = wishes, workload, space, baseline
        self._names = [knob.name for knob in workload.knobs]
        self._objectives = ["time", "energy", *(["cost"] if wishes.prices else [])]
        self._notes: list[str] = []
        self._routine: list[str] = []
        self._surrogate: Surrogate | None = None
        try:
            self._surrogate = None if wishes.measured_only else Surrogate(workload)
        except TooFewPoints as lack:
            self._notes.append(f"{lack} The choice is among those.")

    def _note(self, text: str, is_routine: bool = False) -> None:
        self._notes.append(self._workload.about(text))
        self._routine += self._notes[-1:] * is_routine

    def _described(self, configurations: pd.DataFrame) -> pd.DataFrame:
        if self._surrogate:
            rows = self._surrogate.predict(configurations, self._wishes.confidence)
        else:
            ends = {
                f"{name}{end}": np.nan if end else configurations[name]
                for name in AMOUNTS
                for end in ("", "_low", "_high")
            }
            rows = configurations[self._names].assign(**ends, measured=True, extrapolated=False)
        rows = with_costs(rows, self._workload, self._wishes.prices)
        return rows.assign(edp=rows["time"] * rows["energy"], edp_high=rows["time_high"] * rows["energy_high"])

    def _judged(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The values that count, and `excess`, which is above 0 where a limit is missed."""
        names = [*AMOUNTS, "edp", *self._objectives[2:]]
        judged = pd.DataFrame({name: rows[name].where(rows["measured"], rows[f"{name}_high"]) for name in names})
        judged["excess"] = overshoots(self._wishes.limits, judged, self._baseline).max(axis=0, initial=0)
        is_barred = rows["extrapolated"] & (not self._wishes.extrapolate)
        judged.loc[is_barred | judged[self._objectives].isna().any(axis=1), "excess"] = np.inf
        return judged

    def _candidates(self) -> pd.DataFrame:
        measured = self._workload.measured[self._space.holds(self._workload.measured)]
        if not self._surrogate:
            return self._described(measured.reset_index(drop=True))
        if self._space.size <= MOST_ENUMERATED:
            modelled = self._space.everything()
            self._note(f"All {len(modelled):,} configurations in question were compared.", is_routine=True)
        else:
            modelled = self._searched()
        both = pd.concat([measured[self._names].astype(object), modelled[self._names]], ignore_index=True)
        return self._described(both.drop_duplicates())

    def _searched(self) -> pd.DataFrame:
        require("pymoo", "search")
        from hpcperf.tuning.search.memetic import search

        def evaluate(rows: Array) -> Array:
            judged = self._judged(self._described(self._space.configurations(rows)))
            scores: Array = judged[[*self._objectives, "excess"]].to_numpy(float)
            return np.nan_to_num(scores, nan=1e30, posinf=1e30)

        found = search(evaluate, self._space.variables, self._wishes.evaluations, self._wishes.seed)
        self._note(f"There are too many configurations to compare them all, and {len(found.rows):,} were searched.")
        return self._space.configurations(found.rows)

    def choose(self) -> Outcome:
        rows = self._candidates()
        judged, goal = self._judged(rows), self._wishes.goal
        judged = judged.sort_values(list(dict.fromkeys([goal, "energy", "time"])), kind="stable")
        feasible = judged[judged["excess"] <= 0]
        if feasible.empty:
            raise HpcperfError(self._workload.about(self._refusal(rows, judged)))
        front = feasible.index[on_front(feasible[self._objectives].to_numpy(float))]
        choice = rows.loc[feasible.index[0]]
        measured = rows.loc[feasible.index].query("measured")
        if not choice["measured"]:
            self._note_prediction(measured)
        if self._wishes.prices and (unpriced := int((rows["cost"].isna() & rows["measured"]).sum())):
            self._note(f"Measured configurations that have no price were left out ({unpriced:,}).")
        tables = {"rows": rows.loc[feasible.index[:1]], "front": rows.loc[front].sort_values("time")}
        if self._surrogate:
            best = None if measured.empty else float(measured[goal].iloc[0])
            tables |= self._next_runs(self._surrogate, rows, choice, best)
        tables = {
            name: against(table, self._baseline).drop(columns=["edp", "edp_high"]) for name, table in tables.items()
        }
        tables["baseline"] = self._baseline[[*self._names, *AMOUNTS]].to_frame().T
        if self._surrogate:
            tables |= {"models": self._surrogate.scores(), "validation": self._surrogate.validation()}
            self._notes += self._surrogate.notes()
            self._routine.append(self._surrogate.summary())
        return Outcome(tables, self._notes, self._routine)

    def _note_prediction(self, measured: pd.DataFrame) -> None:
        other = "No measured configuration in question meets the limits."
        if len(measured):
            other = f"The best that was measured is {self._summary(measured.iloc[0])}."
        confidence = f"{100 * self._wishes.confidence:g} %"
        self._note(f"The choice is a prediction, and holds at the upper ends of its {confidence} intervals. {other}")

    def _summary(self, row: pd.Series) -> str:
        figures = f"{row['time']:.6g} s ({100 * (row['time'] / self._baseline['time'] - 1):+z.1f} %), "
        figures += f"{row['energy']:.6g} J, {row['power']:.5g} W"
        figures += f", cost {row['cost']:.5g}" if self._wishes.prices else ""
        return f"{self._workload.describe(row)}: {figures}{'' if row['measured'] else ', predicted'}"

    def _refusal(self, rows: pd.DataFrame, judged: pd.DataFrame) -> str:
        if not np.isfinite(judged["excess"]).any():
            if rows["extrapolated"].any() and not self._wishes.extrapolate:
                return "The configurations in question lie beyond what was measured. --extrapolate allows that."
            return (
                "No configuration in question was both measured and priced."
                if len(rows)
                else ("No configuration that --at allows was measured.")
            )
        closest = judged["excess"].idxmin()
        limits = self._wishes.limits
        missed = overshoots(limits, judged.loc[[closest]], self._baseline)[:, 0]
        misses = (
            f"{limit.text} by {100 * np.expm1(excess):.2f} % in {limit.column}"
            for limit, excess in zip(limits, missed, strict=True)
            if excess > 0
        )
        return (
            f"No configuration meets {' and '.join(limit.text for limit in limits)}. The nearest feasible choice is "
            f"{self._summary(rows.loc[closest])}. It misses {' and '.join(misses)}."
        )

    def _next_runs(
        self, surrogate: Surrogate, rows: pd.DataFrame, choice: pd.Series, best: float | None
    ) -> dict[str, pd.DataFrame]:
        wishes, unmeasured = self._wishes, rows[~rows["measured"]].dropna(subset=self._objectives)
        # Numbers beyond the measured ones may be impossible to run, such as more threads than there are cores.
        if surrogate.axes.numeric and not wishes.extrapolate:
            unmeasured = unmeasured[~unmeasured["extrapolated"]]
        if unmeasured.empty and len(halfway := self._space.beside(choice[self._names].to_dict())):
            unmeasured = self._described(halfway).query("not measured and not extrapolated")
        if not wishes.next_runs:
            return {}
        if unmeasured.empty:
            self._note(
                "Nothing within the measured range is left to measure. Repeats of the choice would tell the most."
            )
            return {}
        gain = expected_gain(unmeasured, wishes.goal, best, wishes.limits, self._baseline, wishes.confidence)
        chosen = spread_out(unmeasured.assign(gain=100 * gain), surrogate.axes, wishes.next_runs)
        # Beside the first, a run that cannot be expected to gain anything is not worth naming.
        chosen = chosen[(chosen["gain"] > 1e-3) | (np.arange(len(chosen)) == 0)]
        what = f"expected gain in {wishes.goal}" if best else "chance of meeting the limits"
        runs = "; ".join(f"{self._workload.describe(row)} ({row['gain']:.2f} %)" for _, row in chosen.iterrows())
        if chosen["gain"].max() < 0.005:
            self._note(f"No run that is left to measure has any {what}.", is_routine=True)
        else:
            self._note(f"Most useful to measure next, with the {what}: {runs}.", is_routine=True)
        return {"next": chosen}
