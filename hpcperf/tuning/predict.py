"""Time, power and energy at settings that were not measured."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from hpcperf.model.errors import HpcperfError
from hpcperf.model.result import Result
from hpcperf.parallel import run_all
from hpcperf.tuning.front import correlation, rated
from hpcperf.tuning.models.selection import Surrogate
from hpcperf.tuning.prices import Prices
from hpcperf.tuning.settings import MOST_SETTINGS, Assignments, Between, asked_of, check_known, column_of, product
from hpcperf.tuning.sweeps.sweep import Sweep, Workload

#: With more workloads than this, one note sums up their models.
_MOST_DESCRIBED = 2


class Outcome(NamedTuple):
    """What an analysis found of one workload."""

    #: By name, without the workload's own columns. The answer is `rows`, and the others are its details.
    tables: dict[str, pd.DataFrame]
    notes: list[str]
    #: Those of the notes that every workload has in some form, and that the details hold too.
    routine: Collection[str] = ()


def _attempt(analyse: Callable[[Workload], Outcome], workload: Workload) -> Outcome | HpcperfError:
    try:
        return analyse(workload)
    except HpcperfError as refusal:
        return refusal


def for_each(
    sweep: Sweep, workloads: list[Workload], analyse: Callable[[Workload], Outcome], prices: Prices | None,
    notes: list[str],
) -> Result:  # fmt: skip
    """A workload that is refused becomes a note, as long as another has an answer."""
    outcomes = run_all("tune", [partial(_attempt, analyse, workload) for workload in workloads])
    tables: dict[str, list[pd.DataFrame]] = {}
    notes, is_brief = [*sweep.notes, *notes], len(workloads) > _MOST_DESCRIBED
    for workload, outcome in zip(workloads, outcomes, strict=True):
        if isinstance(outcome, HpcperfError):
            notes.append(f"No answer for {outcome}")
            continue
        notes += [note for note in outcome.notes if not (is_brief and note in outcome.routine)]
        tables.setdefault("measured", []).append(rated(workload, prices, []))
        tables.setdefault("workloads", []).append(workload.labelled(correlation(workload, [])))
        for name, table in outcome.tables.items():
            tables.setdefault(name, []).append(workload.labelled(table))
    if not tables:
        raise HpcperfError("\n".join(map(str, outcomes[:8])))
    if is_brief and "models" in tables:
        errors = pd.concat(tables["models"]).query("chosen").groupby("amount")["median_error"].max()
        notes.append(
            f"The models' median error in cross-validation is at most {errors['time']:.1f} % in time and "
            f"{errors['power']:.1f} % in power, over the workloads."
            + " --show next names the runs that are most useful to measure next."
            * ("next" in tables)
        )
    rows = tables.pop("rows")
    details = {name: sweep.result(pieces) for name, pieces in tables.items()}
    return sweep.result(rows, notes, analysis="tune", details=details)


def predict(sweep: Sweep, at: Assignments, prices: Prices | None, confidence: float) -> Result:
    workloads, asked = asked_of(sweep, at)
    for name, values in asked.items():
        if isinstance(values, Between):
            raise HpcperfError(f"--at {name}: a prediction needs a step, as in {values.low:g}:{values.high:g}:STEP.")
    notes = [
        f"These are predictions, with {100 * confidence:g} % intervals for one run. A row that is `measured` holds its "
        "measurements."
    ]
    return for_each(sweep, workloads, partial(_predicted, asked, prices, confidence), prices, notes)


def _predicted(asked: Mapping[str, Any], prices: Prices | None, confidence: float, workload: Workload) -> Outcome:
    check_known(workload, asked)
    surrogate = Surrogate(workload)
    columns = [column_of(knob, asked.get(knob.name, knob.levels)) for knob in workload.knobs]
    if (count := math.prod(map(len, columns))) > MOST_SETTINGS:
        raise HpcperfError(
            workload.about(f"{count:,} configurations are over the limit of {MOST_SETTINGS:,}. Narrow them with --at.")
        )
    rows, notes = surrogate.predict(product(columns), confidence), surrogate.notes()
    if not asked and not rows["measured"].all():
        rows = rows[~rows["measured"]]
    elif not asked:
        knob = workload.knobs[0].name
        notes.append(workload.about(f"Every combination was measured. Ask about others with --at {knob}=VALUE,..."))
    if outside := int(rows["extrapolated"].sum()):
        text = f"Extrapolated beyond what was measured: {outside:,} of {len(rows):,} rows, which may be far off."
        notes.append(workload.about(text))
    rows = with_costs(rows, workload, prices)
    tables = {"rows": rows, "models": surrogate.scores(), "validation": surrogate.validation()}
    return Outcome(tables, notes, [surrogate.summary()])


def with_costs(rows: pd.DataFrame, workload: Workload, prices: Prices | None) -> pd.DataFrame:
    if not prices:
        return rows
    labelled = prices.priced(workload.labelled(rows))
    for end in ("low", "high"):
        labelled[f"cost_{end}"] = prices.cost(labelled, rows[f"time_{end}"], rows[f"energy_{end}"])
    return labelled.drop(columns=list(workload.identity))
