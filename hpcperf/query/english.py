"""Compiles an English question to a query. Every word must be accounted for, or the question is refused.

A question is a head, which says what to measure, followed by qualifiers, which filter and group.
"""

import difflib
import re

from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.site import TOPOLOGY_KEYS
from hpcperf.query.english_forms import (
    AGGREGATE_WORDS,
    EXAMPLES,
    HEADS,
    JOB_MEASURES,
    MEASURE_WORDS,
    NUMBER_WORDS,
    STATE_WORDS,
)
from hpcperf.query.english_qualifiers import Draft, NotUnderstood, Qualifiers
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Call, Literal, Name, Order, Output, Query, Test, conjunction
from hpcperf.query.vocabulary import ATTRIBUTED, all_measures, find_measure
from hpcperf.store.catalog import Catalog

MAX_LENGTH = 1000


class Compiler:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self._qualifiers, self._measures = catalog, Qualifiers(catalog), all_measures(catalog)
        self._measures |= {"elapsed", *JOB_MEASURES} if self.catalog.jobs.parts else set()

    def compile(self, question: str) -> tuple[Query, list[str]]:
        text = " ".join(
            question.replace("’", "'").replace("‘", "'").replace("“", '"').replace("”", '"').split()
        ).rstrip("?.! ")
        if len(text) > MAX_LENGTH:
            raise HpcperfError(f"The question is longer than the limit of {MAX_LENGTH:,} characters.")
        for pattern, defaults in HEADS:
            # A measure's name can hold spaces, so try the head on every run of leading words, longest first.
            for cut in reversed([match.end() for match in re.finditer(r"\S+", text)][:24]):
                if match := re.fullmatch(pattern, text[:cut], re.IGNORECASE):
                    try:
                        return self._query(defaults | {k: v for k, v in match.groupdict().items() if v}, text[cut:])
                    except NotUnderstood as refusal:
                        self._qualifiers.problems += [refusal.problem] * bool(refusal.problem)
        forms = sorted(EXAMPLES, key=lambda form: -difflib.SequenceMatcher(None, text.lower(), form).ratio())[:3]
        if self._qualifiers.problems:
            raise HpcperfError(self._qualifiers.problems[0])
        listed = "".join(f"\n  {form}" for form in forms)
        raise HpcperfError(
            f"The question was not understood. The nearest forms are:{listed}\nor a query, such as SELECT "
            "sum(duration) GROUP BY phase"
        )

    def _query(self, slots: dict[str, str], rest: str) -> tuple[Query, list[str]]:
        key = self._qualifiers.key(slots["key"]) if "key" in slots else None
        subject = f" in {slots['subject']}" if "subject" in slots else ""
        draft = self._qualifiers.read(f"{subject}{slots.get('more', '')}{rest}".strip())
        if draft is None:
            raise NotUnderstood
        where, notes = conjunction(list(draft.filters)), list(draft.notes)
        if "count" in slots and key == "job":
            state = (
                [Test("=", Name("state"), (Literal(STATE_WORDS[slots["state"].lower()]),))] if "state" in slots else []
            )
            return Query(
                (Output(Call("count", (Name("*"),))),), "jobs", conjunction([*draft.filters, *state]), draft.keys
            ), notes
        if "count" in slots and key:
            return Query((Output(Call("count", (Name(key),), distinct=True)),), None, where, draft.keys), notes
        keys = tuple(dict.fromkeys([Name(key), *draft.keys])) if key else draft.keys
        named = {name for node in (*keys, *draft.filters) for name in node.names()}
        if slots["measure"] == "duration" and key in ("iteration", "job", "run"):
            slots = slots | {"measure": "elapsed"}  # the slowest of these is the longest on the clock
        value = self._value(slots, draft, named)
        source = "jobs" if self._is_of_jobs(value, named) else None
        keys += (Name("metric"),) * (not source and self._is_ambiguous(value))
        if value.per == draft.keys:
            keys = tuple(key for key in keys if key not in value.per)
        order: tuple[Order, ...] = ()
        limit = None
        if "rank" in slots:
            count = slots.get("limit", "5" if slots["key"].lower().endswith("s") else "1").lower()
            limit = NUMBER_WORDS.get(count) or int(count)
            if len(set(keys) - {Name("metric")}) > 1:
                raise NotUnderstood(
                    "A ranking goes by one key. Ask for it within one value of the other, or write a query."
                )
            order = (
                Order(
                    value,
                    descending=not re.match(
                        r"least|fewest|lowest|smallest|shortest|bottom|fastest|cool|cold", slots["rank"].lower()
                    ),
                ),
            )
        return Query((Output(value),), source, where, keys, None, order, limit), notes

    def _value(self, slots: dict[str, str], draft: Draft, named: set[str]) -> Call:
        words, function = slots["measure"], AGGREGATE_WORDS.get(slots.get("aggregate", "").lower())
        if self._measure_named(words) is None and not function and (match := re.fullmatch(r"(\w+) (.+)", words)):
            function, words = (
                (AGGREGATE_WORDS[match[1].lower()], match[2]) if match[1].lower() in AGGREGATE_WORDS else (None, words)
            )
        name = self._measure_named(words)
        if name is None:
            is_near = len(words.split()) <= 2
            raise NotUnderstood(f"There is no measure {words!r}. {nearest(words, self._measures)}" * is_near)
        if "percentile" in slots or function == "median":
            return Call(
                "percentile",
                (
                    Name(name),
                    Literal(
                        float(slots["percentile"])
                        if "." in slots.get("percentile", "")
                        else int(slots.get("percentile", 50))
                    ),
                ),
            )
        of_jobs = named & set(self.catalog.jobs.names) and not named & {"run", "phase", "region", "rank", "iteration"}
        if name in JOB_MEASURES or (of_jobs and name in ("elapsed", "duration")):
            return Call(function or "sum", (Name("elapsed" if name == "duration" else name),))
        if name == "elapsed" and not any(run.has("states") for run in self.catalog.runs.values()):
            name = "duration"
        if name == "power" and function in (None, "sum", "mean") and named & set(TOPOLOGY_KEYS) and "node" not in named:
            return Call("sum", (Call("mean", (Name(name),)),), per=(Name("node"),))  # a rack's power is its nodes'
        if name == "pue":
            return Call(function or "mean", (Name(name),))
        if function == "increase" and of_jobs and not self._is_amount(name):
            return Call("rise", (Name(name),))
        if function in (None, "sum"):
            function = self._total(name, draft, function)
        elif function != "increase" and self._has_no_rows(name, draft):
            # The average of an amount is over the units that the question names.
            if len(draft.keys) != 1:
                raise NotUnderstood(
                    f"{name} is an amount, so its {function} needs a unit, as in: {function} {name} per rank."
                )
            return Call(function, (Call(self._total(name, draft, None), (Name(name),)),), per=draft.keys)
        return Call(function, (Name(name),))

    def _is_of_jobs(self, value: Call, named: set[str]) -> bool:
        """Whether the measure is a column of the job log. A job's elapsed time is one, and a run's is not."""
        inside_runs = named & {"run", "phase", "region", "rank", "iteration"}
        is_elapsed = value.names() == {"elapsed"} and named & set(self.catalog.jobs.names) and not inside_runs
        return bool(value.names() & set(JOB_MEASURES) or is_elapsed)

    def _is_ambiguous(self, value: Call) -> bool:
        """Whether several metrics measure the quantity, so that each needs a row."""
        if value.per or not value.names() & {"temperature", "frequency"}:
            return False
        try:
            find_measure(Scope(self.catalog), value.names().pop())
        except HpcperfError:
            return True
        return False

    def _has_no_rows(self, name: str, draft: Draft) -> bool:
        """Whether a mean or a maximum needs a unit. Durations range over calls, and sample values over samples."""
        if name == "duration":
            return any(str(key) not in ("region", "path") for key in draft.keys)
        tables = find_measure(Scope(self.catalog, by_metric=True), name).tables
        return self._is_amount(name) and not any(entry.column and entry.shape != "states" for entry in tables)

    def _is_amount(self, name: str) -> bool:
        if name in ("duration", "elapsed", "calls", "messages", "bytes", "samples", *ATTRIBUTED):
            return True
        measure = find_measure(Scope(self.catalog, by_metric=True), name)
        metrics = [entry.metric for entry in measure.tables if entry.metric] + [one.metric for one in measure.series]
        return name != "power" and all(metric.kind.is_amount for metric in metrics)

    def _total(self, name: str, draft: Draft, function: str | None) -> str:
        if self._is_amount(name):
            return "inclusive" if draft.encloses and name != "calls" else "sum"
        if function == "sum":
            raise NotUnderstood(
                f"A total of {name} readings means nothing. Ask for its average or its "
                f"maximum{', or for energy' * (name == 'power')}."
            )
        return "mean"

    def _measure_named(self, words: str) -> str | None:
        plain = re.sub(r"^(the|its) ", "", words.strip(), flags=re.IGNORECASE).strip("'\"")
        folded = re.sub(r" (use|usage|consumption|draw|spent|used)$| of the (system|machine)$", "", plain.casefold())
        for candidate in dict.fromkeys((plain.casefold(), folded)):
            if candidate == "elapsed":
                return candidate
            if candidate in MEASURE_WORDS and (
                candidate == "time" or candidate not in map(str.casefold, self._measures)
            ):
                return MEASURE_WORDS[candidate]
            for known in sorted(self._measures):
                if re.sub(r"[ _-]", " ", known.casefold()) == re.sub(r"[ _-]", " ", candidate):
                    return known
        return None
