"""From a property's expressions to numbers. The root agent writes them out, and any agent can then evaluate them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from hpcperf.diagnosis.language.checks import PLACEHOLDER, folded
from hpcperf.diagnosis.language.definitions import Metric, Property, Scope
from hpcperf.diagnosis.language.tables import Group, Need, Unavailable, Values
from hpcperf.diagnosis.language.vocabulary import CONSTANTS, OUTCOMES, SCOPES
from hpcperf.model.shapes import Array
from hpcperf.query.conditions import evaluate, truth
from hpcperf.query.parser import parse_expression
from hpcperf.query.syntax import Arithmetic, Call, Literal, Name, Node, conjunction
from hpcperf.query.values import Column, encode

_MEAN_POWER = parse_expression("sum(span * watts) / sum(span)")


class Data(Protocol):
    """Both raise `Unavailable`."""

    def constant(self, name: str) -> float: ...

    def require(self, need: Need) -> None: ...


@dataclass(frozen=True)
class Frame:
    """What an aggregate is grouped and filtered by, where it stands."""

    scope: Scope
    by: tuple[str, ...]
    where: Node | None

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*(() if self.scope == "run" else [self.scope]), *self.by]))


@dataclass
class Plan:
    """A property at one set of keys, with metrics and constants written out, and aggregates as `Need`s."""

    name: str
    frame: Frame
    condition: Node
    #: Its seconds, severity, confidence and joules, and what its texts quote.
    values: dict[str, Node] = field(default_factory=dict)

    @property
    def needs(self) -> list[Need]:
        nodes = (node for tree in (self.condition, *self.values.values()) for node in tree.walk())
        return list(dict.fromkeys(node for node in nodes if isinstance(node, Need)))


@dataclass
class Instance:
    """A property where it holds."""

    keys: dict[str, Any]
    values: dict[str, float]


@dataclass
class Verdict:
    instances: list[Instance] = field(default_factory=list)
    #: In how many groups the condition could be told, and in how many not.
    known: int = 0
    unknown: int = 0


def _folded(node: Node) -> Any:
    return Name(folded(node.text)) if isinstance(node, Name) else node.mapped(_folded)


def both(*conditions: Node | None) -> Node | None:
    return conjunction([_folded(one) for one in conditions if one is not None])


class Planner:
    def __init__(self, metrics: Mapping[str, Metric], data: Data) -> None:
        self._metrics, self._data = metrics, data

    def plan(self, found: Property, by: tuple[str, ...], within: Node | None) -> Plan:
        frame = Frame(found.scope, by, both(found.where, within))
        plan = Plan(found.name, frame, self.expand(found.condition, frame, found))
        for name in ("seconds", "severity", "confidence"):
            if (node := getattr(found, name)) is not None:
                plan.values[name] = self.expand(node, frame, found)
        joules = found.joules or (Arithmetic("*", Name("seconds"), _MEAN_POWER) if found.seconds else None)
        quoted = {name for text in (found.says, found.advice, *found.advice_in.values()) for name, _ in
                  PLACEHOLDER.findall(text)} & {*self._metrics, *CONSTANTS}  # fmt: skip
        extras = {name: Name(name) for name in sorted(quoted)} | ({"joules": joules} if joules else {})
        if not found.says:
            extras |= {str(node): node for node in terms_of(found.condition, self._metrics)}
        for name, node in extras.items():
            with suppress(Unavailable):
                plan.values[name] = self.expand(node, frame, found)
        return plan

    def expand(self, node: Node, frame: Frame, found: Property) -> Any:
        if isinstance(node, Call):
            need = Need(_folded(node), frame.where, frame.keys)
            self._data.require(need)
            return need
        if not isinstance(node, Name):
            return node.mapped(lambda child: self.expand(child, frame, found))
        if node.text in self._metrics:
            return self._metric(self._metrics[node.text], frame, found)
        if (name := folded(node.text)) in OUTCOMES:
            return self.expand(getattr(found, name), frame, found)
        return Literal(self._data.constant(name)) if name in CONSTANTS else Name(name)

    def _metric(self, metric: Metric, frame: Frame, found: Property) -> Any:
        if metric.scope and SCOPES.index(metric.scope) < SCOPES.index(frame.scope):
            raise Unavailable(f"{metric.name} has a value for each {metric.scope}, and none for a {frame.scope}")
        own = (
            Frame(metric.scope or "run", (), None)
            if metric.whole
            else replace(frame, scope=metric.scope or frame.scope)
        )
        own, lacks = replace(own, where=both(own.where, metric.where)), []
        for value in metric.alternatives:
            try:
                return self.expand(value, own, found)
            except Unavailable as lack:
                lacks.append(lack)
        raise lacks[0]


def terms_of(node: Node, metrics: Mapping[str, Metric]) -> list[Node]:
    """The aggregates and metrics that an expression is made of."""
    if isinstance(node, Call) or (isinstance(node, Name) and node.text in metrics):
        return [node]
    return [term for child in node.children() for term in terms_of(child, metrics)]


def judge(
    plan: Plan, answer: Callable[[Need], Values], places: Mapping[Any, Mapping[str, Any]] | None = None
) -> Verdict:
    """`places` are the ranks, nodes or racks to judge, each with its node and rack."""
    keys, answers = plan.frame.keys, {need: answer(need) for need in plan.needs}
    groups: list[Group] = [()]
    if keys:
        found = {group: None for need, values in answers.items() if need.keys == keys for group in values.by_group}
        groups = list(found) if found or len(keys) > 1 or places is None else [(place,) for place in places]
        groups = [group for group in groups if places is None or group[0] in places]
    if not groups:
        return Verdict(known=1)
    rows = [(dict(places[group[0]]) if places else {}) | dict(zip(keys, group, strict=True)) for group in groups]
    columns: dict[Node, Column] = {}
    for need, (by_group, otherwise) in answers.items():
        columns[need] = np.array([by_group.get(tuple(row[key] for key in need.keys), otherwise) for row in rows], float)

    def lookup(node: Node) -> Column | None:
        if isinstance(node, Name):
            values = [row.get(node.text) for row in rows]
            return encode(np.array(values, float if all(isinstance(one, int) for one in values) else object))
        if isinstance(node, Literal) and not isinstance(node.value, str):
            return np.full(len(rows), float(node.value))
        return columns.get(node) if isinstance(node, Need) else None

    holds: Array = np.broadcast_to(truth(plan.condition, lookup), len(rows))
    unknown = int(np.sum((holds > 0) & (holds < 1)))
    verdict = Verdict(known=len(rows) - unknown, unknown=unknown)
    if np.any(holds == 1):
        values = {name: np.broadcast_to(evaluate(node, lookup), len(rows)) for name, node in plan.values.items()}
        for row in np.flatnonzero(holds == 1).tolist():
            own = {name: float(column[row]) for name, column in values.items()}
            verdict.instances.append(Instance(dict(zip(keys, groups[row], strict=True)), own))
    return verdict
