"""A question, routed to the query engine or to the analysis that answers it."""

import re
from dataclasses import replace

import numpy as np

from hpcperf.analysis.clock_check import clock_warnings
from hpcperf.api.arguments import one_of
from hpcperf.api.english import analysis_for
from hpcperf.model.result import Result
from hpcperf.query.answer import answer
from hpcperf.query.binding import Binder
from hpcperf.query.english import compile_english
from hpcperf.query.fit.rule import RULES, fitted_runs, rests_on_a_fit
from hpcperf.query.parser import parse, parse_condition
from hpcperf.query.syntax import Call, Query, conjunction
from hpcperf.store.catalog import Catalog

_IN_WINDOWS = (
    "The fit adds up to the meter over the run, and not in each window of time, so a window's contexts need not sum "
    "to what the meter read in it. With --attribution share they do."
)


def ask(
    catalog: Catalog, question: str, attribution: str, meter: str | None, explain: bool, where: str | None
) -> Result:
    attribution = one_of(attribution, RULES, "--attribution")
    notes: list[str] = []
    if re.match(r"\s*select\b", question, re.IGNORECASE):
        query = parse(question)
    elif analysis := analysis_for(catalog, question):
        result = analysis(meter, attribution)
        unheeded = [f"This analysis is not restricted to {where}."] if where else []
        return replace(result, notes=result.notes + unheeded)
    else:
        query, notes = compile_english(catalog, question)
        notes = [f"The question was read as: {query}", *notes]
    if where:
        query = _restricted(query, where)
        notes.append(f"The answer is restricted to {where}.")
    result = answer(catalog, query, meter, attribution)
    plan = [f"Plan: {line}" for line in result.plan.splitlines()] if explain else []
    if rests_on_a_fit(result) and _has_windows(Binder(catalog, []).query(query)):
        result = replace(result, notes=[*result.notes, _IN_WINDOWS])
    if warnings := clock_warnings(catalog, query, fitted_runs(catalog, result, meter, attribution), meter):
        result = _without_intervals(result, query)
    return replace(result, notes=warnings + notes + result.notes + plan)


def _has_windows(bound: Query) -> bool:
    return "time" in bound.names() or any(isinstance(key, Call) and key.function == "time" for key in bound.group_by)


def _without_intervals(result: Result, query: Query) -> Result:
    """No interval allows for a clock that is off. The columns stay, so that the answer keeps its shape."""
    frame, asked = result.to_pandas(), {*result.keys, *(output.title for output in query.outputs)}
    ends = [end for name in frame for end in (f"{name}_low", f"{name}_high") if end in frame and end not in asked]
    if not ends:
        return result
    withheld = "The columns that end in _low and _high are empty, since no interval allows for misaligned clocks."
    notes = [withheld if "_low and _high" in note else note for note in result.notes]
    return replace(result, _frame=frame.assign(**dict.fromkeys(ends, np.nan)), notes=notes)


def _restricted(query: Query, condition: str) -> Query:
    return replace(query, where=conjunction([term for term in (query.where, parse_condition(condition)) if term]))
