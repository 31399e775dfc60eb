"""A finding in words."""

import math
import re

from hpcperf.diagnosis.findings import Finding
from hpcperf.diagnosis.language.checks import PLACEHOLDER
from hpcperf.diagnosis.language.definitions import Definitions
from hpcperf.diagnosis.language.evaluation import terms_of
from hpcperf.model.errors import listing
from hpcperf.model.ranks import rank_ranges
from hpcperf.model.shapes import NONE
from hpcperf.query.syntax import Logic


def _ranks(ranks: list[int]) -> str:
    return f"rank {ranks[0]}" if len(ranks) == 1 else f"ranks {rank_ranges(ranks)}" if ranks else "no one rank"


def number(value: float) -> str:
    return "unknown" if math.isnan(value) else f"{value:,.0f}" if 999.5 <= abs(value) < 1e15 else f"{value:.3g}"


def _fill(text: str, finding: Finding) -> str:
    place = finding.keys.get("region", NONE)
    place = finding.keys.get("phase", NONE) if place == NONE and "region" not in finding.keys else place
    nowhere = "code outside every region" if "region" in finding.keys else "the run as a whole"
    texts = {key: str(value) for key, value in finding.keys.items()} | {
        "ranks": _ranks(finding.ranks),
        "culprits": _ranks(finding.culprits),
        "nodes": ("node " if len(finding.nodes) == 1 else "nodes ") + listing(finding.nodes, 4),
        "region": nowhere if place == NONE else listing([place]),
        "waits_in": listing(finding.waits_in, 3),
    }
    numbers = finding.values | {"seconds": finding.seconds, "severity": finding.severity, "delay": finding.delay}

    def filled(match: re.Match[str]) -> str:
        if match[1] in texts:
            found = texts[match[1]]
            starts_sentence = match[1] in ("ranks", "culprits", "nodes") and text[: match.start()][-2:] in ("", ". ")
            return found[0].upper() + found[1:] if starts_sentence else found
        value = numbers.get(match[1], math.nan)
        return f"{100 * value:.0f} %" if match[2] and not math.isnan(value) else number(value)

    return PLACEHOLDER.sub(filled, text)


def _says(definitions: Definitions, finding: Finding) -> str:
    found = finding.property
    if finding.excuse:
        return f"The objective {found.name} {finding.excuse}."
    if found.says:
        return _fill(found.says, finding)
    terms = dict.fromkeys(map(str, terms_of(found.condition, definitions.metrics)))
    values = ", ".join(f"{term} is {number(finding.values.get(term, math.nan))}" for term in terms)
    where = "".join(f" in {key} {value}" for key, value in finding.keys.items())
    where += "" if found.scope == "run" else f" on {_ranks(finding.ranks)}"
    if found.is_objective and isinstance(found.condition, Logic):
        claim = f"The objective {found.condition.terms[0]} is missed{where}"
    else:
        claim = f"{found.name} holds{where}, since {found.condition}"
    return f"{claim}: {values}." if values else f"{claim}."


def sentence(definitions: Definitions, finding: Finding, parts: list[Finding]) -> str:
    """`parts` are the findings that were folded into it."""
    texts = [_says(definitions, finding)]
    knock_on = {name: seconds for name, seconds in finding.knock_on.items() if seconds >= 0.01 * finding.seconds}
    if knock_on:
        more = " and ".join(f"{number(seconds)} s of {name}" for name, seconds in knock_on.items())
        texts.append(f"The same delay goes on to cause {more}.")
    return " ".join(texts + [_says(definitions, part) for part in parts if part.property.explains])


def advice(finding: Finding, parts: list[Finding], patterns: tuple[str, ...]) -> str:
    def own(one: Finding) -> str:
        fitting = (one.property.advice_in[name] for name in patterns if name in one.property.advice_in)
        return _fill(next(fitting, one.property.advice), one)

    # What names the culprits' trouble says more than the wait that comes of it.
    deeper = [own(part) for part in parts if part.property.explains and part.culprits]
    further = [own(part) for part in parts if part.property.explains and not part.culprits]
    return " ".join(dict.fromkeys([*(deeper or [own(finding)]), *further]))
