"""What the head of an English question measures, and by which aggregate."""

import re
from dataclasses import replace

from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.metrics import words_of
from hpcperf.model.site import TOPOLOGY_KEYS
from hpcperf.model.units import BASE_UNITS, Unit, conversion, find_unit
from hpcperf.query.english_forms import AGGREGATE_WORDS, JOB_MEASURES, MEASURE_WORDS
from hpcperf.query.english_qualifiers import Draft, NotUnderstood
from hpcperf.query.roles import meters_by_role
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import (
    Arithmetic,
    Call,
    Duration,
    Literal,
    Logic,
    Name,
    Node,
    Output,
    Query,
    Test,
    conjunction,
)
from hpcperf.query.vocabulary import ATTRIBUTED, Measure, all_measures, find_measure, values_of
from hpcperf.store.catalog import Catalog

#: The parts of a question's head, by the names of the groups in its pattern.
Slots = dict[str, str]
_INSIDE_JOBS = {"run", "phase", "region", "rank", "iteration"}
_AMOUNTS = ("duration", "elapsed", "calls", "messages", "bytes", "samples", *ATTRIBUTED)
#: The measures whose unit is the same in every store.
_DIMENSIONS = {
    **dict.fromkeys(("energy", "facility_energy", "cooling_energy"), "energy"),
    **dict.fromkeys(("duration", "elapsed", "wait"), "time"),
}


def _call(function: str, name: str) -> Call:
    return Call(function, (Name(name),))


def _in_unit(value: Node, name: str, units: set[Unit]) -> Output:
    if not units:
        return Output(value)
    unit, *others = units
    if others or unit.dimension != _DIMENSIONS.get(name):
        raise NotUnderstood(
            f"{name} is not given in {' and '.join(sorted(one.symbol for one in units))}. Leave out the unit, or "
            "convert in a query, as in: SELECT mean(power) / 1000 AS kW"
        )
    factor = conversion(unit.symbol, BASE_UNITS[unit.dimension])[0]
    return Output(value) if factor == 1 else Output(Arithmetic("/", value, Literal(factor)), unit.symbol)


def _is_on_the_clock(slots: Slots, function: str | None, keys: tuple[Node, ...]) -> bool:
    """The slowest rank, or the average iteration, is so by its wall-clock time and not by a sum over threads."""
    names = set(map(str, keys))
    if "rank" in slots:
        return bool(names & {"iteration", "run", *["rank", "node"] * ("clock" in slots)})
    return function not in (None, "sum") and names == {"iteration"}


def _as_enclosing_path(test: Node) -> Node:
    """Regions "in main" are those that have main anywhere on their path."""
    if not isinstance(test, Test) or test.subject != Name("region") or test.operator != "=":
        return test
    name = re.sub(r"([%_\\])", r"\\\1", str(getattr(test.operands[0], "value", "")))
    patterns = (name, f"{name}/%", f"%/{name}", f"%/{name}/%")
    return Logic("OR", tuple(Test("LIKE", Name("path"), (Literal(pattern),)) for pattern in patterns))


class Measures:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._names = all_measures(catalog) | ({"elapsed", *JOB_MEASURES} if catalog.jobs.parts else set())

    def is_measure(self, name: str) -> bool:
        """Some keys are too, as a job's wait or a sample's latency is."""
        return name in self._names or name in self._catalog.jobs.metrics

    def query(self, slots: Slots, draft: Draft, keys: tuple[Node, ...]) -> Query:
        words, function = slots["measure"], AGGREGATE_WORDS.get(slots.get("aggregate", "").lower())
        first, _, rest = words.partition(" ")
        if not function and first.lower() in AGGREGATE_WORDS and self._named(words) is None:
            function, words = AGGREGATE_WORDS[first.lower()], rest
        unit = find_unit(words) if words.lower() not in MEASURE_WORDS else None
        name = "energy" if unit and unit.dimension == "energy" else self._named(words)
        if name is None:
            raise NotUnderstood(
                f"There is no measure {words!r}. {nearest(words, self._names)}" * (len(words.split()) <= 2)
            )
        named = {name for node in (*keys, *draft.filters) for name in node.names()}
        if draft.whole_facility and named <= {"time"}:
            name = self._of_the_facility(name)
        of_jobs = bool(named & set(self._catalog.jobs.names)) and not named & _INSIDE_JOBS
        if name == "duration" and (of_jobs or _is_on_the_clock(slots, function, keys)):
            name = "elapsed"  # the slowest of these is the longest on the clock
        is_column = name in JOB_MEASURES or (name == "elapsed" and of_jobs) or words.lower().startswith("job ")
        if name == "calls" or (name == "duration" and (function not in (None, "sum") or "percentile" in slots)):
            draft = self._phases_as_regions(draft)
        elif {"region", "path"} & set(map(str, keys)):
            draft = replace(draft, filters=tuple(map(_as_enclosing_path, draft.filters)), encloses=False)
        if function is None and slots.get("rank", "").lower() in ("highest", "lowest") and self._is_sampled(name):
            function = "mean"
        value: Node
        if "percentile" in slots or function == "median":
            rank = slots.get("percentile", "50")
            value = Call("percentile", (Name(name), Literal(float(rank) if "." in rank else int(rank))))
        else:
            value = _call(function or "sum", name) if is_column else self._value(name, function, draft, named, of_jobs)
        if isinstance(value, Call) and value.per == draft.keys:
            keys = tuple(key for key in keys if key not in value.per)
        keys += (Name("sensor"),) * self._is_ambiguous(name)
        output = _in_unit(value, name, {*draft.units, *([unit] if unit and unit.dimension == "energy" else [])})
        return Query((output,), "jobs" if is_column else None, conjunction(list(draft.filters)), keys)

    def _value(self, name: str, function: str | None, draft: Draft, named: set[str], of_jobs: bool) -> Node:
        if name == "elapsed" and not any(run.has("states") for run in self._catalog.runs.values()):
            # A profile has no timeline, but the rank that spent longest there is about as long on the clock.
            return Call("max", (_call("inclusive", "duration"),), per=(Name("rank"),))
        if name == "pue":
            return _call(function or "mean", name)
        if name == "power" and function in (None, "sum", "mean") and "node" not in named:
            # The power of something that spans nodes is their total.
            if named in ({"job"}, {"run"}):
                return Arithmetic("/", _call("sum", "energy"), _call("sum", "elapsed"))
            if named & set(TOPOLOGY_KEYS) or ((draft.whole_system or function == "sum") and named <= {"time"}):
                return Call("sum", (_call("mean", name),), per=(Name("node"),))
        is_of_several = named & set(TOPOLOGY_KEYS) or (draft.whole_system and named <= {"time"})
        if name == "power" and function in ("max", "min") and "node" not in named and is_of_several:
            return self._extreme_total(function, draft)
        if function == "increase":
            return _call("rise" if of_jobs and not self._is_amount(name) else function, name)
        if function in (None, "sum"):
            return _call(self._total(name, draft, function), name)
        if self._needs_a_unit(name, draft):
            # The average of an amount is over the units that the question names.
            if len(draft.keys) != 1:
                raise NotUnderstood(
                    f"{name} is an amount, so its {function} needs a unit, as in: {function} {name} per rank."
                )
            return Call(function or "", (_call(self._total(name, draft, None), name),), per=draft.keys)
        return _call(function or "", name)

    def _of_the_facility(self, name: str) -> str:
        """Where the plant is metered, the facility's energy and power are more than those of its nodes."""
        roles = meters_by_role(self._catalog.series)
        if name not in ("energy", "power") or not (roles["facility"] or roles["cooling"]):
            return name
        if name == "energy":
            return "facility_energy"
        if len(roles["facility"]) == 1 and roles["facility"][0].metric.quantity == "power":
            return roles["facility"][0].metric.name
        raise NotUnderstood("No single meter gives the facility's power. Ask for its energy, or name a meter.")

    def _extreme_total(self, function: str, draft: Draft) -> Node:
        """The peak of several nodes is that of their sum, at the step of the slowest meter."""
        meters = [one for one in meters_by_role(self._catalog.series)["it"] if one.node]
        if len({meter.node for meter in meters}) < 2:
            return _call(function, "power")
        if any("time" in key.names() or isinstance(key, Call) for key in draft.keys):
            raise NotUnderstood(
                f"The {function} of the nodes' total power is given for one range of time. Name one, as in: on "
                "2026-03-02."
            )
        step = Duration(max(1, *(int(meter.step) for meter in meters)))
        total = Call("sum", (_call("mean", "power"),), per=(Name("node"),))
        return Call(function, (total,), per=(Call("time", (step,)),))

    def _phases_as_regions(self, draft: Draft) -> Draft:
        """The calls of a phase are its own, and not those of all the regions in it."""
        regions = values_of(self._catalog, "region") or set()

        def as_region(test: Node) -> Node:
            is_of_phase = isinstance(test, Test) and test.subject == Name("phase")
            if (
                isinstance(test, Test)
                and is_of_phase
                and all(getattr(o, "value", None) in regions for o in test.operands)
            ):
                return replace(test, subject=Name("region"))
            return test

        return replace(draft, filters=tuple(map(as_region, draft.filters)))

    def _is_sampled(self, name: str) -> bool:
        """Whether it is a property of each sample, as a latency is, and not a count of something."""
        tables = () if name in (*_AMOUNTS, "pue", *JOB_MEASURES) else self._measure(name).tables
        return any(entry.shape == "samples" and entry.metric and not entry.metric.quantity for entry in tables)

    def _measure(self, name: str) -> Measure:
        return find_measure(Scope(self._catalog, by_metric=True), name)

    def _is_ambiguous(self, name: str) -> bool:
        """Whether several metrics or sensors measure the quantity, so that each needs a row."""
        if name not in ("temperature", "frequency"):
            return False
        try:
            return len({one.labels.get("sensor") for one in find_measure(Scope(self._catalog), name).series}) > 1
        except HpcperfError:
            return True

    def _needs_a_unit(self, name: str, draft: Draft) -> bool:
        """Whether a mean or a maximum needs a unit. Durations range over calls, and sample values over samples."""
        if name == "duration":
            return any(str(key) not in ("region", "path") for key in draft.keys)
        return self._is_amount(name) and not any(t.column and t.shape != "states" for t in self._measure(name).tables)

    def _is_amount(self, name: str) -> bool:
        if name in _AMOUNTS:
            return True
        measure = self._measure(name)
        metrics = [entry.metric for entry in measure.tables if entry.metric] + [one.metric for one in measure.series]
        return name != "power" and all(metric.kind.is_amount for metric in metrics)

    def _total(self, name: str, draft: Draft, function: str | None) -> str:
        if self._is_amount(name):
            return "inclusive" if draft.encloses and name != "calls" else "sum"
        if function == "sum":
            instead = "its average or its maximum" + ", or for energy" * (name == "power")
            raise NotUnderstood(f"A total of {name} readings means nothing. Ask for {instead}.")
        return "mean"

    def _named(self, words: str) -> str | None:
        plain = re.sub(r"^(the|its) ", "", words.strip(), flags=re.IGNORECASE).strip("'\"").casefold()
        known = {re.sub(r"[ _-]", " ", name.casefold()): name for name in sorted(self._names)}
        for candidate in (plain, re.sub(r" (use|usage|consumption|draw|spent|used)$", "", plain)):
            own = known.get(re.sub(r"[ _-]", " ", candidate)) if candidate != "time" else None
            if name := own or MEASURE_WORDS.get(candidate):
                return name
        # "cpu temperature" is the one metric of that quantity with that word in its name.
        word, _, quantity = plain.partition(" ")
        metrics = (one.metric for one in self._catalog.series if one.metric.quantity == MEASURE_WORDS.get(quantity))
        names = {metric.name for metric in metrics if word in words_of(metric.name).split()}
        return names.pop() if len(names) == 1 else None
