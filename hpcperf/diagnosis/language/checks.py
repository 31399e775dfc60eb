"""What a definition must keep to, as far as that can be told before a run is read."""

import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

from hpcperf.diagnosis.language import vocabulary as words
from hpcperf.diagnosis.language.definitions import Definitions, Metric, Property
from hpcperf.diagnosis.patterns import PATTERNS
from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.metrics import QUANTITIES
from hpcperf.query.binding import AGGREGATES, aggregates_in
from hpcperf.query.syntax import Arithmetic, Call, Literal, Logic, Name, Node, Test

PLACEHOLDER = re.compile(r"\{(\w+)(%?)\}")
#: What a text can name, besides keys, metrics and constants.
FINDING_WORDS = ("ranks", "culprits", "nodes", "region", "phase", "waits_in", "delay", *words.OUTCOMES)
#: The aggregates that the agents' sums can answer.
OVER_SUMS = ("sum", "mean", "min", "max", "std", "count", "percentile")
_KEYS = {*words.KEYS, *words.CAUSE_KEYS, *words.ITERATION_KEYS, "device"}
_MEASURES = {*words.MEASURES, *words.ITERATION_MEASURES, *QUANTITIES, "elapsed", "messages", "bytes", "samples", "time"}
_RESERVED = {*words.CONSTANTS, *words.OUTCOMES, *_KEYS}
#: Metrics may use metrics, and each use is written out.
_MOST_TERMS, _DEEPEST = 2000, 12


def folded(name: str) -> str:
    """The language's own names take any letter case."""
    return name.lower() if name.lower() in _RESERVED | _MEASURES else name


def check_name(name: str, is_metric: bool, seen: set[tuple[bool, str]]) -> None:
    if not re.fullmatch(r"[^\W\d]\w*" if is_metric else r"\w[\w .-]*", name):
        raise HpcperfError("a name begins with a letter, and has only letters, digits and underscores.")
    if (is_metric, name) in seen:
        raise HpcperfError("the file has that name twice.")
    if is_metric and name.lower() in _RESERVED:
        raise HpcperfError("that name is taken by the language.")
    seen.add((is_metric, name))


class Checker:
    def __init__(
        self, definitions: Definitions, store_names: set[str] | None, at: Callable[[str], AbstractContextManager[None]]
    ) -> None:
        """`at` gives a refusal the place of a field."""
        self._definitions, self._at = definitions, at
        self._store_names, self._allows_any = store_names or set(), store_names is None

    def metric(self, metric: Metric) -> None:
        with self._at("value"):
            if not metric.alternatives:
                raise HpcperfError("it is empty.")
            for value in metric.alternatives:
                self._value(value, set(), (), metric.where)
                self._count_terms(value, (metric.name,))
        with self._at("where"):
            self._filter(metric.where)

    def property(self, found: Property) -> None:
        self._links(found)
        for key in ("by", "narrow"):
            with self._at(key):
                for name in getattr(found, key):
                    self._require(name, _KEYS, "key")
        with self._at("where"):
            self._filter(found.where)
        keys = (*found.by, *found.narrow)
        plain = {*keys, *words.SCOPES[words.SCOPES.index(found.scope) : -1]}
        with_seconds = plain | ({"seconds"} if found.seconds else set())
        for key, allowed in (
            ("seconds", plain), ("severity", with_seconds), ("confidence", with_seconds | {"severity"}),
            ("joules", with_seconds | {"severity"}),
        ):  # fmt: skip
            if (node := getattr(found, key)) is not None:
                with self._at(key):
                    self._value(node, allowed, keys, found.where)
        with self._at("condition"):
            self._condition(found.condition, with_seconds | {"severity"}, keys, found.where)
        if found.culprits is not None:
            with self._at("culprits"):
                self._condition(found.culprits, {*plain, *words.SCOPES[:-1]}, keys, found.where)
        with self._at("evidence"):
            for node in found.evidence:
                if not aggregates_in(node) or node.names() & words.OWN_NAMES:
                    raise HpcperfError("it lists aggregates that `hpcperf ask` can answer, such as sum(duration).")
        self._texts(found)

    def _links(self, found: Property) -> None:
        known = self._definitions.properties
        for key in ("refines", "requires", "explained_by", "explains"):
            given = getattr(found, key)
            with self._at(key):
                for name in filter(None, [given] if isinstance(given, str) else given):
                    if name not in known:
                        raise HpcperfError(f"there is no property or objective {name!r}. {nearest(name, known)}")
        with self._at("requires" if found.is_objective else "refines"):
            level = {found.name}
            for _ in range(_DEEPEST):
                level = {one for name in level & known.keys() for one in (known[name].refines, *known[name].requires)}
                if found.name in level:
                    raise HpcperfError("that leads in a circle back to itself.")
            if level - {""}:
                raise HpcperfError(f"that leads in a circle, or through more than {_DEEPEST} others.")
        for key in ("patterns", "unless", "advice_in"):
            with self._at(key):
                for name in getattr(found, key):
                    if name not in PATTERNS:
                        raise HpcperfError(f"there is no pattern {name!r}. The patterns are {listing(PATTERNS)}.")

    def _texts(self, found: Property) -> None:
        known = {*FINDING_WORDS, *words.CONSTANTS, *self._definitions.metrics, *found.by, *found.narrow}
        texts = [("says", found.says), ("advice", found.advice), *(("advice_in", t) for t in found.advice_in.values())]
        for key, text in texts:
            with self._at(key):
                for name, _ in PLACEHOLDER.findall(text):
                    if name not in known:
                        raise HpcperfError(f"{{{name}}} is no metric and no part of a finding. {nearest(name, known)}")

    def _require(self, name: str, known: set[str], noun: str) -> None:
        if folded(name) not in known and name.casefold() not in self._store_names and not self._allows_any:
            raise HpcperfError(
                f"there is no {noun} {name!r}. {nearest(name, known | self._store_names)} If only some stores have it, "
                "list it under `optional`."
            )

    def _filter(self, where: Node | None) -> None:
        if where is None:
            return
        if aggregates_in(where):
            raise HpcperfError("it picks the data by its keys, and takes no aggregate. Put that in the condition.")
        for test in _tests(where):
            for name in sorted(test.names()):
                self._require(name, _KEYS | _MEASURES, "key")

    def _condition(self, node: Node, plain: set[str], keys: tuple[str, ...], where: Node | None) -> None:
        for test in _tests(node):
            for side in (test.subject, *test.operands):
                if not isinstance(side, Literal):
                    self._value(side, plain, keys, where)
                elif isinstance(side.value, str) and not isinstance(test.subject, Name):
                    raise HpcperfError(f"{test} compares a number with a text.")

    def _value(self, node: Node, plain: set[str], keys: tuple[str, ...], where: Node | None) -> None:
        """`plain` are the names that may stand outside an aggregate, besides metrics and constants."""
        if isinstance(node, Logic | Test) or (isinstance(node, Literal) and isinstance(node.value, str)):
            raise HpcperfError(f"a number is needed where it has {node}.")
        if isinstance(node, Arithmetic):
            self._value(node.left, plain, keys, where)
            self._value(node.right, plain, keys, where)
        elif isinstance(node, Call):
            self._aggregate(node, {*keys, *map(folded, where.names() if where else ())})
        elif isinstance(node, Name) and node.text not in self._definitions.metrics:
            name, known = folded(node.text), {*plain, *words.CONSTANTS, *self._definitions.metrics}
            if name in words.OUTCOMES and name not in plain:
                raise HpcperfError(f"{name} has no value here.")
            if name not in known and (name in _MEASURES or name.casefold() in self._store_names - _KEYS):
                raise HpcperfError(f"{node} has to be in an aggregate, such as sum({node}) or mean({node}).")
            if name not in known:
                raise HpcperfError(f"there is no metric {node.text!r}. {nearest(node.text, known)}")

    def _aggregate(self, call: Call, keys: set[str]) -> None:
        calls = [node for node in call.walk() if isinstance(node, Call)]
        for inner in calls:
            if inner.function not in (*AGGREGATES, "time"):
                raise HpcperfError(f"there is no aggregate {inner.function!r}. {nearest(inner.function, AGGREGATES)}")
            _check_arguments(inner)
        for name in sorted(call.names() - {"*"}):
            if name in self._definitions.metrics and folded(name) not in _MEASURES:
                raise HpcperfError(f"{name} is a metric, which is aggregated already. Write it by itself.")
            self._require(name, _MEASURES | _KEYS, "measure")
        names = {*map(folded, call.names()), *keys}
        if not names & words.OWN_NAMES:
            return
        own = min(names & words.OWN_NAMES)
        is_of_iterations = words.ITERATION_TIME in names
        known = {words.ITERATION_TIME, *words.ITERATION_KEYS} if is_of_iterations else {*words.MEASURES, *_KEYS}
        if foreign := sorted(names - known - {"*"} | (set() if is_of_iterations else names & {"iteration", "device"})):
            raise HpcperfError(f"{own} is not known by, and cannot share an aggregate with, {listing(foreign)}.")
        for inner in calls:
            if inner.function not in OVER_SUMS:
                raise HpcperfError(f"{own} takes {listing(OVER_SUMS)}, and not {inner.function}.")
            if not (is_of_iterations or inner.per or inner.distinct or inner.function == "sum"):
                raise HpcperfError(f"say what {inner} ranges over, as in max(sum({inner.arguments[0]}) PER rank).")

    def _count_terms(self, node: Node, using: tuple[str, ...]) -> int:
        count = 1
        if isinstance(node, Name) and (metric := self._definitions.metrics.get(node.text)):
            if node.text in using or len(using) > _DEEPEST:
                raise HpcperfError(f"its metrics lead in a circle, or too deep: {' uses '.join([*using, node.text])}.")
            count += sum(self._count_terms(value, (*using, node.text)) for value in metric.alternatives)
        elif not isinstance(node, Call):
            for child in node.children():
                count += self._count_terms(child, using)
                if count > _MOST_TERMS:
                    break
        if count > _MOST_TERMS:
            raise HpcperfError(f"with its metrics written out, it has more than {_MOST_TERMS:,} terms.")
        return count


def _tests(node: Node) -> Iterable[Test]:
    if isinstance(node, Logic):
        return [test for term in node.terms for test in _tests(term)]
    if not isinstance(node, Test):
        raise HpcperfError(f"{node} is not a condition. Compare it with something, as in {node} > 0.")
    return [node]


def _check_arguments(call: Call) -> None:
    if call.function == "percentile":
        level = call.arguments[-1]
        is_number = isinstance(level, Literal) and not isinstance(level.value, str) and 0 <= level.value <= 100
        if len(call.arguments) != 2 or not is_number:
            raise HpcperfError("percentile takes a measure and a number from 0 to 100, as in percentile(x, 90).")
    elif len(call.arguments) != 1:
        raise HpcperfError(f"{call.function} takes one measure.")
    if bool(call.per) != bool(aggregates_in(call.arguments[0])):
        raise HpcperfError(f"{call}: an aggregate of an aggregate goes with PER, as in max(sum(duration) PER rank).")
