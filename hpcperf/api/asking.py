"""A question, routed to the query engine or to the analysis that answers it."""

import re
from dataclasses import replace

from hpcperf.analysis.clock_check import clock_warnings
from hpcperf.api.english import analysis_for
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.result import Result
from hpcperf.query.answer import answer
from hpcperf.query.english import compile_english
from hpcperf.query.fit.rule import RULES
from hpcperf.query.parser import parse
from hpcperf.query.syntax import Query, conjunction
from hpcperf.store.catalog import Catalog


def ask(
    catalog: Catalog, question: str, attribution: str, meter: str | None, explain: bool, within: str | None = None
) -> Result:
    if attribution not in RULES:
        raise HpcperfError(f"--attribution {attribution}: there is no such rule. Use one of {listing(RULES)}.")
    notes: list[str] = []
    if re.match(r"\s*select\b", question, re.IGNORECASE):
        query = parse(question)
    elif analysis := analysis_for(catalog, question):
        result = analysis()
        unheeded = [f"This analysis is not restricted to {within}."] if within else []
        return replace(result, notes=result.notes + unheeded)
    else:
        query, notes = compile_english(catalog, question)
        notes = [f"The question was read as: {query}", *notes]
    if within:
        query = _restricted(query, within)
        notes.append(f"The answer is restricted to {within}.")
    result = answer(catalog, query, meter, attribution)
    plan = [f"Plan: {line}" for line in result.plan.splitlines()] if explain else []
    return replace(result, notes=notes + result.notes + clock_warnings(catalog, query) + plan)


def _restricted(query: Query, condition: str) -> Query:
    bare, parsed = parse("SELECT count(*)"), parse(f"SELECT count(*) WHERE {condition}")
    if parsed.where is None or replace(parsed, where=None) != bare:
        raise HpcperfError(f"{condition!r} is more than a condition. Give just what would follow WHERE.")
    return replace(query, where=conjunction([term for term in (query.where, parsed.where) if term]))
