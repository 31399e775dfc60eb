"""From the places where properties hold to findings: one for each cause, with its ranks, cost and evidence."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from hpcperf.diagnosis.language.definitions import Definitions, Property
from hpcperf.diagnosis.language.evaluation import Frame, Instance, Plan, both
from hpcperf.diagnosis.language.tables import Need, Unavailable
from hpcperf.diagnosis.language.vocabulary import CAUSE, ITERATION_TIME, OWN_NAMES, WAIT_STATES
from hpcperf.diagnosis.search import HOLDS, NOT_CHECKED, Outcome, Search, among
from hpcperf.diagnosis.subject import Subject
from hpcperf.query.syntax import Call, Literal, Name, Node, Output, Query, Test, conjuncts
from hpcperf.query.values import decode

#: A rank is affected if it bears at least this share of what the worst does.
_OF_WORST = 0.05
_DURATION = Call("sum", (Name("duration"),))
_MOST_RANKS_NAMED = 32


@dataclass(eq=False)
class Finding:
    property: Property
    #: Its values of the keys other than the scope's.
    keys: dict[str, Any]
    ranks: list[int]
    severity: float
    confidence: float
    seconds: float = math.nan
    joules: float = math.nan
    culprits: list[int] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)
    #: The metrics that its texts quote, where it is worst.
    values: dict[str, float] = field(default_factory=dict)
    evidence: str = ""
    #: For waits: the calls that they are in, the culprits' delay, and the other waits of the same cause.
    waits_in: list[str] = field(default_factory=list)
    delay: float = math.nan
    knock_on: dict[str, float] = field(default_factory=dict)
    knock_on_joules: float = math.nan
    window: tuple[float, float] = (math.nan, math.nan)
    #: For an objective that is not met although its own condition is not false: why.
    excuse: str = ""
    #: The finding that has the same cause, and reports it.
    part_of: "Finding | None" = None


def _total(instances: list[Instance], name: str) -> float:
    return math.fsum(one.values.get(name, math.nan) for one in instances)


class Collector:
    def __init__(self, definitions: Definitions, subject: Subject, search: Search) -> None:
        self._definitions, self._subject, self._search = definitions, subject, search

    def collect(self) -> list[Finding]:
        findings = []
        for name, outcome in self._search.outcomes.items():
            found, alike = self._definitions.properties[name], defaultdict(list)
            for instance in outcome.instances:
                assert outcome.plan
                if not self._is_refined(name, instance):
                    alike[tuple(instance.keys[key] for key in outcome.plan.frame.by)].append(instance)
            findings += [self._finding(found, outcome.plan, one) for one in alike.values() if outcome.plan]
            if found.is_objective and outcome.status != HOLDS:
                findings += self._unmet(found, outcome)
        return findings

    def _is_refined(self, name: str, instance: Instance) -> bool:
        """Whether a narrower property holds in the same place. A site's own does not hide a built-in one."""
        properties = self._definitions.properties
        children = [
            one
            for one in properties.values()
            if one.refines == name and one.is_built_in >= properties[name].is_built_in
        ]
        narrower = (child for one in children for child in self._search.outcomes[one.name].instances)
        return any(instance.keys.items() <= child.keys.items() for child in narrower)

    def _unmet(self, found: Property, outcome: Outcome) -> list[Finding]:
        """An objective is met only if those that it builds on are, and one that cannot be checked is not met."""
        ranks, level, required = list(self._subject.places), [found.name], []
        while level := [one for name in level for one in self._definitions.properties[name].requires]:
            level = [name for name in dict.fromkeys(level) if name not in required]
            required += level
        statuses = {name: self._search.outcomes[name].status for name in required}
        if missed := [name for name in required if statuses[name] == HOLDS]:
            severity = float(found.severity.value) if isinstance(found.severity, Literal) else 1.0
            how = "is missed" if self._definitions.properties[missed[0]].is_objective else "was found"
            return [Finding(found, {}, ranks, severity, 1.0, excuse=f"is missed, since {missed[0]} {how}")]
        unknown = [f"{name} could not be" for name in required if statuses[name] == NOT_CHECKED]
        if reasons := [outcome.reason] if outcome.status == NOT_CHECKED else unknown:
            return [Finding(found, {}, ranks, math.nan, math.nan, excuse=f"could not be checked, since {reasons[0]}")]
        return []

    def _finding(self, found: Property, plan: Plan, instances: list[Instance]) -> Finding:
        worst = max(instances, key=lambda one: np.nan_to_num(one.values["severity"]))
        is_largest = found.overlaps or found.is_objective
        severity = worst.values["severity"] if is_largest else _total(instances, "severity")
        confidence = np.mean(np.clip([one.values["confidence"] for one in instances], 0, 1))
        finding = Finding(
            found, {key: worst.keys[key] for key in plan.frame.by}, list(self._subject.places),
            float(np.clip(severity, 0, 1)), float(confidence), _total(instances, "seconds"),
            _total(instances, "joules"), values=worst.values,
        )  # fmt: skip
        here = among([worst], plan.frame.by)
        if found.scope != "run":
            held = {one.keys[found.scope] for one in instances}
            finding.ranks = [rank for rank, place in self._subject.places.items() if place[found.scope] in held]
            finding.culprits = finding.ranks
        if CAUSE in finding.keys:
            self._add_cause(finding)
        if found.culprits is not None:
            finding.culprits = self._ranks_where(found, found.culprits, plan, here, finding.ranks)
        if found.scope == "run" and CAUSE not in finding.keys:
            finding.ranks = self._affected(finding, plan, here)
        nodes = (self._subject.places[rank]["node"] for rank in finding.culprits or finding.ranks)
        finding.nodes = list(dict.fromkeys(nodes))
        finding.evidence = str(self._evidence(finding, plan))
        return finding

    def _ranks_where(self, found: Property, test: Node, plan: Plan, here: Node | None, ranks: list[int]) -> list[int]:
        frame = Frame("rank", (), both(plan.frame.where, here))
        try:
            condition = self._search.planner.expand(test, frame, found)
        except Unavailable:
            return []
        verdict = self._search.agents.judge([Plan(found.name, frame, condition)])[0]
        return sorted({one.keys["rank"] for one in verdict.instances} & set(ranks))

    def _affected(self, finding: Finding, plan: Plan, here: Node | None) -> list[int]:
        """The ranks that have the seconds, where those are a plain sum; and else all but the culprits."""
        seconds = plan.values.get("seconds")
        is_plain = isinstance(seconds, Need) and seconds.call.function == "sum" and not seconds.call.per
        if isinstance(seconds, Need) and is_plain and self._subject.table_for(seconds) is self._subject.sums:
            by_rank = self._subject.answer(Need(seconds.call, both(seconds.where, here), ("rank",))).by_group
            return _bearers(pd.Series({rank: value for (rank,), value in by_rank.items()}, dtype=float))
        return sorted(set(finding.ranks) - set(finding.culprits)) or finding.ranks

    def _add_cause(self, finding: Finding) -> None:
        blame = self._subject.blame
        cause = blame.cause(finding.keys[CAUSE])
        rows = blame.sums.take(np.flatnonzero(decode(blame.sums.columns[CAUSE]) == finding.keys[CAUSE]))
        waits = pd.DataFrame({name: decode(column) for name, column in rows.columns.items()})
        counted = (finding.property.seconds or finding.property.severity).names()
        own = [name for name in WAIT_STATES if name in counted] or list(WAIT_STATES)
        waits["own"] = waits[own].sum(axis=1)
        finding.keys |= {"region": cause.region, "phase": cause.phase}
        finding.culprits, finding.delay, finding.window = cause.culprits, cause.delay, cause.window
        finding.ranks = _bearers(waits.groupby("rank")["own"].sum())
        finding.waits_in = _bearers(waits.groupby("region")["own"].sum().sort_values(ascending=False))
        finding.knock_on = {name: waits[name].sum() for name in WAIT_STATES if name not in own and waits[name].any()}
        if "watts" in waits:
            rest = waits[waits["wait"] > waits["own"]]
            finding.knock_on_joules = float(((rest["wait"] - rest["own"]) * rest["watts"]).sum(skipna=False))

    def _evidence(self, finding: Finding, plan: Plan) -> Query:
        """A query that `ask` can answer, so it names none of the language's own measures."""
        found, subject = finding.property, self._subject
        asked = [need for need in plan.needs if not need.mentions & OWN_NAMES and not need.call.distinct]
        outputs = found.evidence or tuple(dict.fromkeys(need.call for need in asked)) or (_DURATION,)
        outputs = tuple(one for one in outputs if not found.evidence or subject.can_ask(one)) or (_DURATION,)
        filters = [term for term in conjuncts(plan.frame.where) if not term.names() & {*OWN_NAMES, *plan.frame.by}]
        tests: list[Node] = [Test("=", Name("run"), (Literal(subject.run.name),)), *filters]
        keys = [key for key in finding.keys if key not in OWN_NAMES]
        if CAUSE in finding.keys:
            regions = dict.fromkeys(map(Literal, [finding.keys["region"], *finding.waits_in]))
            tests, keys = [*tests, Test("IN", Name("region"), tuple(regions))], ["region", "rank"]
        else:
            tests += [Test("=", Name(key), (Literal(finding.keys[key]),)) for key in keys]
            is_by_rank = all(one.names() <= {"duration", "calls", "messages", "bytes", "elapsed"} for one in outputs)
            scope = found.scope if found.scope != "run" else "rank" if is_by_rank else ""
            keys = [scope] if scope else []
            if any(ITERATION_TIME in need.mentions for need in plan.needs):
                outputs, keys = (Call("max", (_DURATION,), (Name("rank"),)),), ["iteration"]
            elif is_by_rank and not finding.keys and not filters and outputs == (_DURATION,):
                keys.append("activity")
            elif any("location_kind" in need.mentions for need in asked):
                tests += [term for term in conjuncts(asked[0].where) if term not in tests]
        if len(subject.places) > _MOST_RANKS_NAMED and "rank" in keys:
            half = _MOST_RANKS_NAMED // 2
            named = sorted({*finding.culprits[:half], *finding.ranks[:half]})
            tests.append(Test("IN", Name("rank"), tuple(map(Literal, named))))
        return Query(tuple(map(Output, outputs)), where=both(*tests), group_by=tuple(map(Name, keys)))


def _bearers(amounts: pd.Series) -> list[Any]:
    return list(amounts.index[(amounts >= _OF_WORST * amounts.max()) & (amounts > 0)].tolist())
