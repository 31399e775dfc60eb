"""What drives a series. See docs/correlation.md."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from hpcperf.analysis.correlation_findings import FALSE_DISCOVERY_RATE, Findings, examine
from hpcperf.analysis.correlation_signs import check_signs, first_time, moments
from hpcperf.analysis.drivers import Place, Variable, all_variables, find_variable, measures_the_same, stem_of
from hpcperf.analysis.drivers_doubts import misaligned_clocks, slow_drivers
from hpcperf.analysis.drivers_fit import HELD_OUT, Trial, hold_out
from hpcperf.analysis.drivers_frames import Stretch, joined
from hpcperf.analysis.drivers_moments import match_readings
from hpcperf.analysis.drivers_program import PHASE, program_measures
from hpcperf.analysis.drivers_study import Selection, Study, plan_study, runs_of
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.result import Result
from hpcperf.model.times import format_duration
from hpcperf.parallel import run_all
from hpcperf.query.scope import Scope
from hpcperf.query.vocabulary import find_measure
from hpcperf.store.catalog import Catalog

ASSOCIATIONS = "These are associations in the data, and do not show that a driver causes the change."
#: Runs that nobody named are drivers if they fill this share of the target's time.
_NOTABLE_RUNS = 0.1
_UNITS = {"lag": "s", "delay": "s", "time_constant": "s"}


def _named(
    scope: Scope, target: Variable, names: Sequence[str], parts: tuple[str, ...]
) -> tuple[list[Variable], list[str]]:
    """The series, and the measures of runs, that the names stand for."""
    recorded = {measure for run in scope.runs() for measure in program_measures(run)}
    series: dict[str, Variable] = {}
    program = []
    for name in names:
        is_series = any(one.metric.name.casefold() == name.casefold() for one in scope.catalog.series)
        if name.casefold() in (PHASE, "phases") and not is_series:
            program.append(PHASE)
            continue
        try:
            tables = find_measure(scope, name).tables
        except HpcperfError:
            tables = ()  # it may yet be the name of several racks' sensors
        if measures := {one.metric.name if one.metric else name.casefold() for one in tables} & recorded:
            program += sorted(measures)
            continue
        variable = find_variable(scope, name, parts)
        if variable.series == target.series:
            raise HpcperfError(f"{name} is the target itself. Name other drivers, or none to try them all.")
        if measures_the_same(target, variable):
            scope.note(
                f"{variable.name} measures much the same as {target.name}, and hides the other drivers' effects."
            )
        series[variable.name] = variable
    return list(series.values()), list(dict.fromkeys(program))


def _all_series(scope: Scope, target: Variable, places: list[Place], parts: tuple[str, ...]) -> list[Variable]:
    own = set(target.series)
    others = [one for one in all_variables(scope, parts) if not own & set(one.series)]
    same = [one for one in others if measures_the_same(target, one)]
    elsewhere = [one for one in others if one not in same and not any(map(one.at, places))]
    of_means = {stem for stem, statistic in map(stem_of, others) if statistic not in ("min", "max", "std")}
    extremes = [
        one for one in others if one not in same and stem_of(one)[0] in of_means and stem_of(one)[1] in ("min", "max")
    ]
    if extremes:
        scope.note(f"Left out, as the extremes of other drivers: {listing(one.name for one in extremes)}.")
    if same:
        scope.note(f"Left out, as other measures of {target.name} itself: {listing(one.name for one in same)}.")
    if elsewhere:
        scope.note(f"Left out, as on other nodes or another clock: {listing(one.name for one in elsewhere)}.")
    return [one for one in others if one not in same + elsewhere + extremes]


def _plan(scope: Scope, name: str, drivers: Sequence[str], selection: Selection) -> Study:
    target = find_variable(scope, name)
    places = selection.among(target.places())
    parts = tuple(sorted({key for place in places for key in place.parts}))
    if drivers:
        series, program = _named(scope, target, drivers, parts)
        return plan_study(
            scope, target, places, series, selection, needs_all=True, program=program, within_runs=bool(program)
        )
    series, runs = _all_series(scope, target, places, parts), runs_of(scope, places)
    program = list(dict.fromkeys(measure for found in runs for run in found for measure in program_measures(run)))
    if not series and not program:
        raise HpcperfError(
            f"Nothing else is measured where and when {target.name} is, so it has no drivers. {' '.join(scope.notes)}"
        )
    traced = sum(end - start for found in runs for start, end in joined([(run.start, run.end) for run in found], 0))
    measured = sum(end - start for start, end in (place.target.extent for place in places))
    within_runs = bool(program) and bool(selection.run or not series)
    if program and not within_runs and traced < _NOTABLE_RUNS * measured:
        some = next(run.name for found in runs for run in found)
        scope.note(f"Traced runs fill little of the time, so their phases are left out. --run {some} looks inside one.")
        program = []
    elif program and not within_runs:
        scope.note("Outside the traced runs, their phases' shares and their rates are zero.")
    return plan_study(
        scope, target, places, series, selection, needs_all=False, program=program, within_runs=within_runs
    )


def trial_result(study: Study, trial: Trial) -> Result:
    """The table from which a fit is drawn against the measurement."""
    table = pd.DataFrame(
        {
            "time": moments(study, trial.times),
            "measured": trial.measured,
            "predicted": trial.predicted,
            "held_out": trial.is_held_out,
        }
    )
    units = dict.fromkeys(("measured", "predicted"), study.target.unit) | ({} if study.on_wall_clock else {"time": "s"})
    return Result(table, units, [study.target.name], ["time"])


def _lag_result(study: Study, findings: Findings) -> Result:
    lags, curves = findings.pairs.lag_curves()
    shown = findings.table[findings.table["lag"].notna()]
    table = pd.DataFrame(
        {
            "driver": np.repeat(shown["driver"].to_numpy(), len(lags)),
            "lag": np.tile(lags * study.seconds, len(shown)),
            "r": curves[:, shown.index].T.ravel(),
        }
    )
    return Result(table, {"lag": "s"}, keys=["driver", "lag"])


def _method(study: Study) -> str:
    count = len(study.by_place())
    places = f", at {count:,} places" if count > 1 else ""
    return (
        f"Target: {study.target.name}, every {format_duration(study.step)}{places}. An effect is its settled change "
        "for one unit of a driver with the others held fixed, with a 95 % interval. p is the effect's, and p_r that of "
        f"r_within; both allow for autocorrelation. Significant needs a false-discovery q of {FALSE_DISCOVERY_RATE} or "
        "less."
    )


def _doubts(scope: Scope, study: Study) -> list[str]:
    return misaligned_clocks(scope.catalog, study) + slow_drivers(study)


def pooled_result(scope: Scope, study: Study, are_named: bool) -> Result:
    findings = examine(study, study.stretches, are_named)
    details, warnings = check_signs(study, findings)
    details["lags"], notes = _lag_result(study, findings), findings.notes
    if findings.fit and not findings.fit.has_settled:
        notes.append("The response is as slow as the data is long, so the settled effects are extrapolated.")
    if findings.fit and (trial := hold_out(findings.fit)):
        details["fit"] = trial_result(study, trial)
        unit = f" {study.target.unit}".rstrip()
        notes.append(
            f"Fitted without the last {100 * HELD_OUT:.0f} % of the time, the model misses that part by "
            f"{trial.error:.3g}{unit} (root mean square), and the earlier mean by {trial.error_of_mean:.3g}{unit}."
        )
        if trial.error < 1e-3 * trial.error_of_mean:
            notes.append(f"The drivers give {study.target.name} almost exactly. It may be worked out from them.")
    table = findings.table.reset_index(drop=True)
    notes = scope.final_notes(*warnings, *_doubts(scope, study), ASSOCIATIONS, _method(study), *notes)
    return Result(table, _units(table), notes, ["driver"], analysis="correlate", details=details)


def _units(table: pd.DataFrame) -> dict[str, str]:
    units = set(table["unit"])
    return _UNITS | (dict.fromkeys(("effect", "effect_low", "effect_high"), units.pop()) if len(units) == 1 else {})


def _examine_group(study: Study, stretches: list[Stretch], are_named: bool) -> tuple[pd.DataFrame | None, list[str]]:
    try:
        findings = examine(study, stretches, are_named)
    except HpcperfError as refusal:
        return None, [str(refusal)]
    return findings.table, findings.notes


def _grouped_result(scope: Scope, study: Study, are_named: bool, by: str) -> Result:
    groups = list(study.by_place().values()) if by == "node" else study.by_period()
    labels = list(study.by_place()) if by == "node" else list(moments(study, list(map(first_time, groups))))
    if by == "period" and len(groups) == 1:
        scope.note("The readings have no long gap, so there is one period. --period LENGTH cuts them into more.")
    outcomes = run_all("correlate", [partial(_examine_group, study, group, are_named) for group in groups])
    owners: dict[str, list[object]] = {}
    for label, (_, notes) in zip(labels, outcomes, strict=True):
        for note in notes:
            owners.setdefault(note, []).append(label)
    notes = [note if len(some) == len(labels) else f"{listing(some, 4)}: {note}" for note, some in owners.items()]
    tables = [
        table.assign(**{by: label}) for label, (table, _) in zip(labels, outcomes, strict=True) if table is not None
    ]
    if not tables:
        raise HpcperfError(f"No {by} can be analysed by itself. {notes[0]}")
    table = pd.concat(tables, ignore_index=True)
    table.insert(0, by, table.pop(by))
    within = f"False discoveries are controlled within each {by}."
    notes = scope.final_notes(*_doubts(scope, study), ASSOCIATIONS, _method(study), within, *notes)
    return Result(table, _units(table), notes, [by, "driver"], analysis="correlate")


def correlate(
    catalog: Catalog,
    target: str,
    drivers: Sequence[str] = (),
    by: str | None = None,
    selection: Selection | None = None,
) -> Result:
    """One row for each driver, the strongest first. With none named, all that are measured beside the target."""
    if by not in (None, "node", "period"):
        raise HpcperfError(f"--by {by}: use node or period.")
    selection = selection or Selection()
    scope = selection.scope(catalog)
    study = match_readings(scope, _plan(scope, target, drivers, selection), may_shift=False)
    return _grouped_result(scope, study, bool(drivers), by) if by else pooled_result(scope, study, bool(drivers))
