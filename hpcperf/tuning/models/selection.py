"""Chooses a workload's models by cross-validation, whose errors also set the widths of their intervals."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import Array
from hpcperf.tuning.models.axes import Axes, Points
from hpcperf.tuning.models.forms import FORMS, POWER_LAW, TRENDS, Estimate, Fit, Model
from hpcperf.tuning.models.knees import kneed_forms
from hpcperf.tuning.models.process import Process
from hpcperf.tuning.sweeps.sweep import Workload

AMOUNTS = ("time", "power", "energy")
MOST_CONFIGURATIONS = 2000
_MOST_FOLDS = 24
#: With fewer errors than this, a kind of fold cannot set an interval by itself.
_ENOUGH_ERRORS = 4
#: Folds leave out single configurations, or all that have an end value of a knob; or, by the knob's number, one of
#: its inner values.
_SINGLE, _END = -1, -2
#: No run repeats better than this, even where a table's numbers follow a formula.
_LEAST_WIDTH = 1e-3
#: Cross-validation cannot tell a candidate from the chosen one if its error is less than this many times as large.
_RIVAL = 1.5


class TooFewPoints(HpcperfError):
    """No model can be both fitted and checked."""


class _Checked(NamedTuple):
    """A model, and what it said of the rows of every fold."""

    model: Model
    errors: Array
    spread: Array


class Surrogate:
    """Time and power have a model each, and energy is their product."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.axes = workload, Axes(workload)
        points, measured = self.axes.measured, workload.measured
        needed = max(POWER_LAW.size(points) + 1, 3)
        if len(measured) < needed:
            raise TooFewPoints(
                workload.about(
                    f"Too few points: a model over these knobs needs at least {needed} configurations to be fitted "
                    f"and checked, and {len(measured)} {'was' if len(measured) == 1 else 'were'} measured."
                )
            )
        if len(measured) > MOST_CONFIGURATIONS:
            kept = np.sort(np.random.default_rng(0).permutation(len(measured))[:MOST_CONFIGURATIONS])
            points, measured = points.take(kept), measured.iloc[kept]
        folds = _folds(points)
        self._rows = np.concatenate([rows for _, rows in folds])
        self._kinds = np.concatenate([np.full(len(rows), kind) for kind, rows in folds])
        self._fitted = measured
        # An end value's error says how a model extrapolates, and counts only where there is little else.
        self._is_judged = (self._kinds != _END) & _is_inner(points)[self._rows]
        if len(np.unique(self._rows[self._is_judged])) < _ENOUGH_ERRORS:
            self._is_judged = self._kinds == _SINGLE
        self._tried: dict[str, list[_Checked]] = {}
        self._chosen: dict[str, _Checked] = {}
        self._fits: dict[str, Fit] = {}
        self._rivals: dict[str, list[Fit]] = {}
        for amount in FORMS:
            values = np.log(measured[amount].to_numpy())
            self._tried[amount] = self._try_all(amount, points, values, [rows for _, rows in folds])
            self._chosen[amount] = min(self._tried[amount], key=self._score)
            self._fits[amount] = self._chosen[amount].model.fit(points, values)
            bar = _RIVAL * self._score(self._chosen[amount])
            rivals = (checked for checked in self._tried[amount] if self._score(checked) <= bar)
            self._rivals[amount] = [checked.model.fit(points, values) for checked in rivals]
        time, power = self._chosen.values()
        self._chosen["energy"] = _Checked(
            time.model, time.errors + power.errors, self._joined(time.spread, power.spread)
        )
        self._widths: dict[tuple[str, int, float], float] = {}

    def _joined(self, of_time: Array, of_power: Array) -> Array:
        """Energy's spread: those of time and power, each at the size of its model's errors."""
        time, power = (
            np.mean(np.abs(checked.errors / checked.spread)[self._is_judged]) + 1e-12
            for checked in (self._chosen["time"], self._chosen["power"])
        )
        return np.asarray(np.hypot(time * of_time, power * of_power))

    def _try_all(self, amount: str, points: Points, values: Array, folds: list[Array]) -> list[_Checked]:
        # With one knob, to leave out a value is to leave out a configuration.
        distinct = {fold.tobytes(): fold for fold in folds}

        def checked(models: list[Model]) -> list[_Checked]:
            found = []
            for model in (model for model in models if model.size(points) < len(values)):
                said = dict(zip(distinct, model.held_out(points, values, list(distinct.values())), strict=True))
                mean, spread = np.hstack([said[fold.tobytes()] for fold in folds])
                found.append(_Checked(model, values[self._rows] - mean, spread))
            return found

        trends, forms = checked(list(TRENDS)), checked(list(FORMS[amount]) if self.axes.numeric else [])
        bases = [(POWER_LAW, True), *([(min(forms, key=self._score).model, False)] if forms else [])]
        processes: list[Model] = [Process.tuned(base, is_logarithmic, points, values) for base, is_logarithmic in bases]
        return trends + forms + checked(kneed_forms(amount, points)) + checked(processes)

    def _score(self, checked: _Checked) -> float:
        """Rounded, so that the simpler of two models that both fit exactly is chosen."""
        return round(float(np.abs(checked.errors[self._is_judged]).mean()), 7)

    def _width(self, amount: str, kind: int, confidence: float) -> float:
        """The multiple of a model's spread that holds its errors in such folds with this confidence."""
        if (amount, kind, confidence) in self._widths:
            return self._widths[amount, kind, confidence]
        checked = self._chosen[amount]
        rows = (self._kinds == kind) & (self._is_judged | (kind == _END))
        if rows.sum() < _ENOUGH_ERRORS:
            rows = rows | self._is_judged
        scaled = np.sort(np.abs(checked.errors[rows] / checked.spread[rows]))
        count = len(np.unique(self._rows[rows]))
        by_student = np.sqrt(np.mean(scaled**2)) * stdtrit(max(count - 1, 1), (1 + confidence) / 2)
        # The rank that a new error stays within, whatever their distribution; few errors have no such rank.
        rank = confidence * (count + 1) / count
        width = float(by_student if rank > 1 else np.quantile(scaled, rank))
        # The kernel and the choice of model saw the rows that were left out, so these errors are a little too small.
        chosen_with_all = 3 + len(self.axes.numeric)
        self._widths[amount, kind, confidence] = width * (1 + chosen_with_all / len(self._fitted)) ** 0.5
        return self._widths[amount, kind, confidence]

    def estimates(self, points: Points) -> dict[str, Estimate]:
        time, power = (fit.predict(points) for fit in self._fits.values())
        energy = Estimate(time.mean + power.mean, self._joined(time.spread, power.spread))
        return {"time": time, "power": power, "energy": energy}

    def _doubts(self, points: Points, estimates: dict[str, Estimate]) -> dict[str, Array]:
        """How far the candidates that did nearly as well are from each estimate."""
        time, power = (
            np.max([np.abs(fit.mean(points) - estimates[amount].mean) for fit in rivals], axis=0)
            for amount, rivals in self._rivals.items()
        )
        return {"time": time, "power": power, "energy": np.hypot(time, power)}

    def predict(self, rows: pd.DataFrame, confidence: float) -> pd.DataFrame:
        """The knobs of `rows`, each amount with its interval, and flags. A measured row keeps its measurements."""
        names = [knob.name for knob in self.workload.knobs]
        rows = rows[names].reset_index(drop=True)
        points = self.axes.points(rows)
        known = rows.astype(object).merge(self.workload.measured.astype(dict.fromkeys(names, object)), "left", names)
        is_measured, is_outside = known["time"].notna().to_numpy(), self.axes.is_outside(points)
        is_new = self.axes.is_new_level(points)
        applies = {_SINGLE: ~is_new.any(axis=1), _END: is_outside} | dict(enumerate(is_new.T))
        columns: dict[str, Array] = {}
        estimates = self.estimates(points)
        doubts = self._doubts(points, estimates)
        for amount, estimate in estimates.items():
            widths = np.max([self._width(amount, kind, confidence) * used for kind, used in applies.items()], axis=0)
            factor = np.exp(np.clip(np.maximum(widths * estimate.spread, doubts[amount]), _LEAST_WIDTH, 20))
            value = np.where(is_measured, known[amount], np.exp(np.clip(estimate.mean, -200, 200)))
            columns |= {amount: value, f"{amount}_low": value / factor, f"{amount}_high": value * factor}
        return rows.assign(**columns, measured=is_measured, extrapolated=is_outside & ~is_measured)

    def _median_error(self, checked: _Checked) -> float:
        return float(100 * np.median(np.abs(np.expm1(-checked.errors[self._is_judged]))))

    def scores(self) -> pd.DataFrame:
        """Every candidate's cross-validated errors, in per cent."""
        return pd.DataFrame(
            {
                "amount": amount,
                "model": checked.model.name,
                "mean_error": 100 * self._score(checked),
                "median_error": self._median_error(checked),
                "chosen": checked is self._chosen[amount],
            }
            for amount, tried in self._tried.items()
            for checked in tried
        )

    def validation(self) -> pd.DataFrame:
        """Each measured configuration beside what the chosen models predict for it when it is left out."""
        single = self._kinds == _SINGLE
        rows = self._fitted.iloc[self._rows[single]][[*(knob.name for knob in self.workload.knobs), *AMOUNTS]]
        predicted = {f"{name}_predicted": rows[name] / np.exp(self._chosen[name].errors[single]) for name in AMOUNTS}
        return rows.assign(**predicted).sort_index()

    def summary(self) -> str:
        time, power, energy = (f"{self._median_error(self._chosen[amount]):.1f} %" for amount in AMOUNTS)
        return self.workload.about(
            f"Models: for time, {self._chosen['time'].model.name}; for power, {self._chosen['power'].model.name}. "
            f"Their median error in cross-validation is {time} in time, {power} in power and {energy} in energy."
        )

    def notes(self) -> list[str]:
        notes = []
        if len(self._fitted) < len(self.workload.measured):
            notes.append(f"The models were fitted to {MOST_CONFIGURATIONS:,} of the configurations, drawn at random.")
        if len(self._fitted) < 6:
            notes.append(f"The intervals rest on only {len(self._fitted)} configurations.")
        notes += [
            f"{knob.name} was measured at two values only, so the shape of the curve between them is assumed."
            for knob in self.axes.numeric
            if len(knob.levels) == 2
        ]
        return [self.summary(), *map(self.workload.about, notes)]


def _is_inner(points: Points) -> Array:
    """With one numeric knob, leaving out its first or last value asks for an extrapolation."""
    if points.even.shape[1] != 1:
        return np.ones(len(points.even), bool)
    return np.asarray((points.even[:, 0] > 0) & (points.even[:, 0] < 1))


def _folds(points: Points) -> list[tuple[int, Array]]:
    count = len(points.even)
    # Dealt out in turn, so that the neighbours of a row are in other folds.
    order = np.random.default_rng(0).permutation(count) if points.even.shape[1] > 1 else np.arange(count)
    folds = [(_SINGLE, order[start::_MOST_FOLDS]) for start in range(min(count, _MOST_FOLDS))]
    for column, values in enumerate(points.even.T):
        levels = np.unique(values)
        inner = levels[1:-1]
        groups = [(column, inner[start::_MOST_FOLDS]) for start in range(min(len(inner), _MOST_FOLDS))]
        groups += [(_END, levels[:1]), (_END, levels[-1:])] if len(inner) else []
        folds += [(kind, np.flatnonzero(np.isin(values, group))) for kind, group in groups]
    return folds
