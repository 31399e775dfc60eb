"""Scores a linear and a recurrent model of power on nodes that they did not see, and estimates with the better."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.extras import require
from hpcperf.model.result import Result
from hpcperf.model.shapes import Array
from hpcperf.model.times import SECOND, format_duration
from hpcperf.tuning.sequence.signals import Signals

LINEAR, SEQUENCE = "linear", "sequence"
_FOLDS, _LEAST_BINS, _DRAWN_BINS = 4, 60, 2000
_UNITS = {
    "coverage": "%", "measured_energy": "J", "estimated_energy": "J", "mean_error": "W", "rms_error": "W",
    "relative_error": "%", "energy_error": "%", "measured": "W", "estimated": "W", "elapsed": "s",
}  # fmt: skip


class Estimated(NamedTuple):
    result: Result
    #: `time` (the start of a bin, in nanoseconds), `node` and `watts`.
    readings: pd.DataFrame


def _estimates(signals: Signals, targets: Array, wanted: Array, models: list[str], seed: int) -> dict[str, Array]:
    """Each model's watts on the `wanted` nodes, after it has learnt from `targets`."""
    is_known = ~np.isnan(targets)
    seen = signals.counters[is_known]
    # A counter far outside what was seen is more likely a glitch than a reason for kilowatts.
    low, high, spread = seen.min(axis=0), seen.max(axis=0), seen.std(axis=0)
    held = np.clip(signals.counters, low - spread, high + spread)
    inputs = np.nan_to_num((held - seen.mean(axis=0)) / np.where(spread > 0, spread, np.inf))
    linear = Ridge(alpha=1e-3).fit(inputs[is_known], targets[is_known])
    watts = inputs @ linear.coef_ + linear.intercept_
    estimates = {"mean of the others": np.full(watts[wanted].shape, targets[is_known].mean()), LINEAR: watts[wanted]}
    if SEQUENCE in models:
        from hpcperf.tuning.sequence.network import Network

        estimates[SEQUENCE] = watts[wanted] + Network(inputs, targets - watts, seed).predict(inputs[wanted])
    return {name: np.maximum(values, 0) for name, values in estimates.items()}


def _held_out(signals: Signals, targets: Array, models: list[str], seed: int, notes: list[str]) -> dict[str, Array]:
    """Each measured bin as the models estimate it when its node is left out."""
    is_known = ~np.isnan(targets)
    metered = np.flatnonzero(is_known.any(axis=1))
    folds = np.full(targets.shape, -1)
    if len(metered) > 1:
        folds[metered] = (np.random.default_rng(seed).permutation(len(metered)) % _FOLDS)[:, None]
        notes.append(f"The errors are on nodes that were left out, in {folds.max() + 1} folds of {len(metered)} nodes.")
    else:
        folds[is_known] = np.arange(is_known.sum()) * _FOLDS // is_known.sum()
        notes.append("Only one node has a meter, so stretches of its time were left out. Other nodes may differ more.")
    held_out: dict[str, Array] = {}
    for is_out in (folds == fold for fold in range(folds.max() + 1)):
        nodes = is_out.any(axis=1)
        for name, watts in _estimates(signals, np.where(is_out, np.nan, targets), nodes, models, seed).items():
            held_out.setdefault(name, np.full(targets.shape, np.nan))[is_out] = watts[is_out[nodes]]
    return held_out


def _score(name: str, estimated: Array, targets: Array) -> dict[str, object]:
    errors = (estimated - targets)[~np.isnan(targets).all(axis=1)]
    totals = np.nansum(targets, axis=1)[~np.isnan(targets).all(axis=1)]
    return {
        "model": name,
        "mean_error": np.nanmean(np.abs(errors)),
        "rms_error": np.sqrt(np.nanmean(errors**2)),
        "relative_error": 100 * np.nanmean(np.abs(errors)) / np.nanmean(targets),
        "energy_error": 100 * np.mean(np.abs(np.nansum(errors, axis=1)) / np.maximum(totals, 1e-300)),
    }


def _models(wanted: str, notes: list[str]) -> list[str]:
    if wanted not in ("auto", LINEAR, SEQUENCE):
        raise HpcperfError(f"--model {wanted}: use one of auto, {LINEAR}, {SEQUENCE}.")
    if wanted == LINEAR:
        return [LINEAR]
    try:
        require("autograd", "sequence")
    except HpcperfError as lack:
        if wanted == SEQUENCE:
            raise
        notes.append(f"The sequence model was not tried. {lack}")
        return [LINEAR]
    return [LINEAR, SEQUENCE]


def estimate(signals: Signals, model: str, seed: int) -> Estimated:
    notes = [*signals.notes, f"Counters, in bins of {format_duration(signals.step)}: {listing(signals.names, 16)}."]
    models = _models(model, notes)
    has_counters = np.asarray(~np.isnan(signals.counters).any(axis=-1))
    targets = np.where(has_counters & (signals.covered > 0.999), signals.power, np.nan)
    count, needed = int(np.sum(~np.isnan(targets))), max(_LEAST_BINS, 10 * len(signals.names))
    if count < needed:
        raise HpcperfError(
            f"Too few points: {count} bins have both a meter's reading and every counter ({listing(signals.names)}), "
            f"and at least {needed} are needed. Try a shorter --step or fewer counters with --metric."
        )
    held_out = _held_out(signals, targets, models, seed, notes)
    scores = pd.DataFrame(_score(name, watts, targets) for name, watts in held_out.items()).set_index("model")
    chosen = scores["mean_error"][models].idxmin() if model == "auto" else model
    everywhere = np.ones(len(signals.nodes), bool)
    watts = np.where(has_counters, _estimates(signals, targets, everywhere, [chosen], seed)[chosen], np.nan)
    # Nodes differ in what they draw for the same work, and a node's own meter shows by how much.
    offsets = pd.DataFrame(targets - watts).mean(axis=1).fillna(0).to_numpy()
    watts = np.maximum(watts + offsets[:, None], 0)
    errors = ", ".join(f"{name} {row.mean_error:.3g} W ({row.relative_error:.1f} %)" for name, row in scores.iterrows())
    notes.append(f"Mean absolute error: {errors}. The estimates are the {chosen} model's.")
    if scores["mean_error"][chosen] > 0.95 * scores["mean_error"].iloc[0]:
        notes.append("The counters say little about the power: the mean of the other nodes does about as well.")
    if lacking := [node for node, own in zip(signals.nodes, has_counters, strict=True) if not own.any()]:
        notes.append(f"There is no estimate for nodes that lack a counter: {listing(lacking)}.")
    notes.append("estimated_energy is an estimate, of the time that no meter covers. measured_energy is the rest.")
    details = {
        "models": _result(scores.assign(chosen=scores.index == chosen).reset_index(), ["model"]),
        "example": _example(signals, held_out[chosen], targets),
    }
    table = _by_node(signals, watts, pd.DataFrame(np.abs(held_out[chosen] - targets)).mean(axis=1))
    nodes, bins = np.nonzero(~np.isnan(watts))
    readings = {
        "time": signals.times[bins],
        "node": np.array(signals.nodes, object)[nodes],
        "watts": watts[nodes, bins],
    }
    result = Result(table, _units(table), notes, ["node"], analysis="estimate", details=details)
    return Estimated(result, pd.DataFrame(readings))


def _by_node(signals: Signals, watts: Array, errors: pd.Series) -> pd.DataFrame:
    seconds, covered = signals.step / SECOND, signals.covered
    is_present = (covered > 0) | ~np.isnan(watts)
    missed = np.maximum(signals.counted - covered, 0).round(9)
    return pd.DataFrame(
        {
            "node": signals.nodes,
            "coverage": 100 * covered.sum(axis=1) / np.maximum((covered + missed * is_present).sum(axis=1), 1e-300),
            "measured_energy": seconds * pd.DataFrame(signals.power * covered).sum(axis=1, min_count=1),
            "estimated_energy": seconds * pd.DataFrame(watts * missed).sum(axis=1, min_count=1),
            "mean_error": errors,
        }
    )


def _example(signals: Signals, held_out: Array, targets: Array) -> Result:
    """The start of the node whose error is the median one."""
    errors = pd.DataFrame(np.abs(held_out - targets)).mean(axis=1).dropna().sort_values()
    node = errors.index[len(errors) // 2]
    bins = np.flatnonzero(~np.isnan(targets[node]))[0] + np.arange(_DRAWN_BINS)
    bins = bins[bins < len(signals.times)]
    columns = {"node": signals.nodes[node], "elapsed": (signals.times[bins] - signals.times[0]) / SECOND}
    return _result(pd.DataFrame(columns | {"measured": targets[node, bins], "estimated": held_out[node, bins]}), [])


def _units(frame: pd.DataFrame) -> dict[str, str]:
    return {name: _UNITS[name] for name in frame if name in _UNITS}


def _result(frame: pd.DataFrame, keys: list[str]) -> Result:
    return Result(frame, _units(frame), keys=keys)
