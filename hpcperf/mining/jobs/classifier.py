"""Whether failures can be foreseen: models are trained on earlier jobs, and scored on later ones beside baselines."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from hpcperf.mining.jobs.features import FAILURES, Jobs
from hpcperf.mining.jobs.foresight import known_at_submission
from hpcperf.model.errors import HpcperfError
from hpcperf.model.result import Result
from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import SECOND, format_stamp
from hpcperf.parallel import run_all

_EARLIER = 0.7
_MOST_TRAINED, _MOST_IN_SVM, _MOST_TESTED = 40_000, 5000, 20_000
_FEWEST_OF_A_CLASS, _ENOUGH_OF_A_CLASS = 3, 10
MAJORITY, HISTORY = "majority baseline", "user baseline"


class Foresight(NamedTuple):
    scores: Result
    predictors: Result


class _Forecast(NamedTuple):
    """By job: a number that is higher for a likelier failure, and whether one is foretold."""

    risks: Array
    verdicts: Array
    importances: Array | None = None


def _svm(known: Array, failed: Array, asked: Array, seed: int) -> _Forecast:
    """Its time grows with the square of the jobs, so it learns from fewer, of both kinds."""
    rows = np.concatenate([np.flatnonzero(failed == outcome)[: _MOST_IN_SVM // 2] for outcome in (False, True)])
    model = SVC(class_weight="balanced", random_state=seed).fit(known[rows], failed[rows])
    risks = model.decision_function(asked)
    return _Forecast(risks, risks > 0)


def _forest(known: Array, failed: Array, asked: Array, seed: int) -> _Forecast:
    model = RandomForestClassifier(
        min_samples_leaf=max(3, len(known) // 2000), class_weight="balanced", random_state=seed
    ).fit(known, failed)
    risks = model.predict_proba(asked)[:, 1]
    return _Forecast(risks, risks > 0.5, model.feature_importances_)


def _scores(name: str, forecast: _Forecast, failed: Array) -> dict[str, Any]:
    verdicts = forecast.verdicts
    return {
        "model": name,
        "accuracy": metrics.accuracy_score(failed, verdicts),
        "balanced_accuracy": metrics.balanced_accuracy_score(failed, verdicts),
        "precision": metrics.precision_score(failed, verdicts, zero_division=np.nan),
        "recall": metrics.recall_score(failed, verdicts),
        "f1": metrics.f1_score(failed, verdicts),
        "roc_auc": metrics.roc_auc_score(failed, forecast.risks),
    }


def _require_both(failed: Array, which: str) -> None:
    failures = int(failed.sum())
    counts = f"of the {len(failed):,} {which}, {failures:,} failed and {len(failed) - failures:,} completed"
    if failures in (0, len(failed)) and len(failed):
        raise HpcperfError(f"There is a single class, so no classifier can be trained and tested: {counts}.")
    if min(failures, len(failed) - failures) < _FEWEST_OF_A_CLASS:
        raise HpcperfError(
            f"There are too few jobs for a classifier, which needs {_FEWEST_OF_A_CLASS} of each class: {counts}."
        )


def _split(submits: Array, ends: Array, judged: Array, failed: Array) -> tuple[Array, Array, int]:
    """The jobs that had ended by some moment, and those that were submitted from then on.

    Of the moments with enough of each class on each side, it is the one that divides the jobs most nearly as wanted.
    What was then waiting or running is on neither side.
    """
    moments = np.unique(np.sort(submits[judged])[:: max(len(judged) // 10_000, 1)])
    classes = judged[failed[judged]], judged[~failed[judged]]
    earlier = np.array([np.searchsorted(np.sort(ends[rows]), moments) for rows in classes])
    later = np.array([len(rows) - np.searchsorted(np.sort(submits[rows]), moments) for rows in classes])
    balance = np.minimum(earlier.sum(axis=0) / _EARLIER, later.sum(axis=0) / (1 - _EARLIER))
    scarcest = np.minimum(np.minimum(earlier, later).min(axis=0), _ENOUGH_OF_A_CLASS)
    cut = int(moments[np.lexsort((balance, scarcest))[-1]])
    return judged[ends[judged] < cut], judged[submits[judged] >= cut], cut


def classify_failures(jobs: Jobs, seed: int) -> Foresight:
    if not jobs.has_outcomes:
        raise HpcperfError("The log gives no job's state, so there is no classifier. For sacct, add State to --format.")
    failed, starts, ends = jobs.has_state(FAILURES), jobs.stored("start"), jobs.stored("end")
    submits = jobs.stored("submit")
    submits, is_judged = np.where(submits == MISSING, starts, submits), failed | jobs.has_state(["COMPLETED"])
    del starts
    _require_both(failed[is_judged], "jobs that ran to an outcome")
    judged = np.flatnonzero(is_judged & (submits != MISSING) & (ends >= submits)).astype(np.int32)
    if not len(judged):
        raise HpcperfError("A classifier is tested on later jobs, and the log has no times. Add Submit and End to it.")
    earlier, later, cut = _split(submits, ends, judged, failed)
    moment = format_stamp(cut // SECOND * SECOND)
    _require_both(failed[earlier], f"jobs that ended before {moment}")
    _require_both(failed[later], f"jobs that were submitted from {moment} on")
    trained, tested = (
        _with_both_classes(jobs, rows, failed, most, seed)
        for rows, most in ((earlier, _MOST_TRAINED), (later, _MOST_TESTED))
    )
    size, rows = len(trained), np.concatenate([trained, tested])
    features = known_at_submission(jobs, rows, size, submits, ends, judged, failed)
    record = features["user's failure rate"].to_numpy()[size:]
    features = features.loc[:, features[:size].nunique() > 1]
    if features.empty:
        raise HpcperfError("The earlier jobs are alike in all that is known at submission, so there is no classifier.")
    features = features.fillna(features[:size].median())
    values = np.clip(StandardScaler().fit(features[:size]).transform(features), -5, 5)
    tasks = [partial(model, values[:size], failed[trained], values[size:], seed) for model in (_svm, _forest)]
    svm, forest = run_all("classifiers", tasks)
    usual = failed[trained].mean()
    forecasts = {
        MAJORITY: _Forecast(np.zeros(len(tested)), np.full(len(tested), usual > 0.5)),
        HISTORY: _Forecast(record, record > usual),
        "SVM": svm,
        "random forest": forest,
    }
    note = (
        f"The models learned from {size:,} jobs that ended before {moment} ({usual:.0%} failed), and were tested on "
        f"{len(tested):,} submitted from then on ({failed[tested].mean():.0%} failed), with only what is known at "
        "submission. Cancelled and requeued jobs are in neither class."
    )
    scores = pd.DataFrame([_scores(name, forecast, failed[tested]) for name, forecast in forecasts.items()])
    predictors = pd.DataFrame({"feature": features.columns, "importance": forest.importances})
    predictors = predictors.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
    return Foresight(Result(scores, notes=[note], keys=["model"]), Result(predictors, keys=["feature"]))


def _with_both_classes(jobs: Jobs, rows: Array, failed: Array, most: int, seed: int) -> Array:
    """A sample of each class in proportion, so that rare failures are not lost by chance."""
    classes = [rows[failed[rows] == outcome] for outcome in (False, True)]
    sizes = [max(round(most * len(own) / len(rows)), _FEWEST_OF_A_CLASS) for own in classes]
    return np.concatenate([jobs.sample(own, size, seed) for own, size in zip(classes, sizes, strict=True)])
