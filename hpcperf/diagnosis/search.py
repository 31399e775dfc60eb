"""The search: from general properties to narrower ones and smaller regions, and only where the wider one holds."""

import math
from dataclasses import dataclass, field

from hpcperf.diagnosis.agents import Agents
from hpcperf.diagnosis.language.definitions import Definitions, Property
from hpcperf.diagnosis.language.evaluation import Instance, Plan, Planner, Verdict, both
from hpcperf.diagnosis.language.tables import Unavailable
from hpcperf.diagnosis.language.vocabulary import CAUSE, SCOPES
from hpcperf.diagnosis.subject import Subject
from hpcperf.query.syntax import Literal, Name, Node, Test

HOLDS, ABSENT, NOT_CHECKED, NOT_NEEDED = "holds", "does not hold", "not checked", "not needed"
#: Smaller regions stand for a finding if they hold at least this share of it.
_MOST_OF_IT = 0.5


@dataclass
class Outcome:
    status: str
    reason: str = ""
    instances: list[Instance] = field(default_factory=list)
    plan: Plan | None = None


def among(instances: list[Instance], keys: tuple[str, ...]) -> Node | None:
    """The condition that picks the data with the instances' values of some keys."""
    values = {key: dict.fromkeys(Literal(one.keys[key]) for one in instances) for key in keys}
    return both(*(Test("IN", Name(key), tuple(found)) for key, found in values.items()))


def _severity(instances: list[Instance]) -> float:
    return math.fsum(one.values["severity"] for one in instances if not math.isnan(one.values["severity"]))


class Search:
    def __init__(self, definitions: Definitions, subject: Subject) -> None:
        self._definitions, self._subject = definitions, subject
        self.planner, self.agents = Planner(definitions.metrics, subject), Agents(subject)
        self.outcomes: dict[str, Outcome] = {}

    def run(self) -> dict[str, Outcome]:
        properties = self._definitions.properties.values()
        wave = [one for one in properties if not one.refines]
        while wave:
            self._judge(wave)
            names = {one.name for one in wave}
            wave = [one for one in properties if one.refines in names]
        return {one.name: self.outcomes[one.name] for one in properties}

    def _judge(self, wave: list[Property]) -> None:
        planned: list[tuple[Property, Plan]] = []
        for found in wave:
            start = self._start(found)
            if isinstance(start, Plan):
                planned.append((found, start))
            else:
                self.outcomes[found.name] = start
        for (found, plan), verdict in zip(planned, self.agents.judge([plan for _, plan in planned]), strict=True):
            self.outcomes[found.name] = self._narrowed(found, self._outcome(found, plan, verdict))

    def _start(self, found: Property) -> Plan | Outcome:
        patterns, by, within = set(self._subject.patterns.names), found.by, None
        if found.refines:
            parent = self.outcomes[found.refines]
            if parent.status == NOT_CHECKED:
                return Outcome(NOT_CHECKED, parent.reason)
            if parent.plan is None or parent.status != HOLDS:
                return self._unneeded(found, f"{found.refines} does not hold")
            inherited = tuple(key for key in parent.plan.frame.by if key != CAUSE or key in by)
            by, within = tuple(dict.fromkeys(inherited + by)), among(parent.instances, inherited)
        if patterns & set(found.unless) or (found.patterns and not patterns & set(found.patterns)):
            return Outcome(NOT_NEEDED, "it does not apply to the program's pattern")
        try:
            return self.planner.plan(found, by, within)
        except Unavailable as lack:
            return Outcome(NOT_CHECKED, str(lack))

    def _unneeded(self, found: Property, reason: str) -> Outcome:
        """What could not have been checked must not pass for ruled out by the property above it."""
        lacks = self._subject.sums.lacks
        for name in sorted((found.seconds or found.severity).names() & lacks.keys()):
            return Outcome(NOT_CHECKED, lacks[name])
        return Outcome(NOT_NEEDED, reason)

    def _outcome(self, found: Property, plan: Plan, verdict: Verdict) -> Outcome:
        instances = [one for one in verdict.instances if self._is_inside_parent(found, one)]
        if instances:
            return Outcome(HOLDS, "", instances, plan)
        if verdict.unknown and (not verdict.known or found.is_objective):
            return Outcome(NOT_CHECKED, "its condition has no value" + (" in some places" if verdict.known else ""))
        return Outcome(ABSENT)

    def _is_inside_parent(self, found: Property, instance: Instance) -> bool:
        """A property of a rank or node is refined only on the ranks or nodes where it holds."""
        scope = self._definitions.properties[found.refines].scope if found.refines else "run"
        if scope == "run" or SCOPES.index(found.scope) > SCOPES.index(scope):
            return True
        own = instance.keys[found.scope]
        if found.scope != scope:
            own = next(place[scope] for place in self._subject.places.values() if place[found.scope] == own)
        return any(parent.keys[scope] == own for parent in self.outcomes[found.refines].instances)

    def _narrowed(self, found: Property, outcome: Outcome) -> Outcome:
        for key in found.narrow:
            plan = outcome.plan
            if plan is None or key in plan.frame.by or (key == "phase" and not self._subject.run.marks_phases):
                continue
            try:
                finer = self.planner.plan(found, (*plan.frame.by, key), among(outcome.instances, plan.frame.by))
            except Unavailable:
                continue
            narrower = self._outcome(found, finer, self.agents.judge([finer])[0])
            if narrower.instances and _severity(narrower.instances) >= _MOST_OF_IT * _severity(outcome.instances):
                outcome = narrower
        return outcome
