"""Compiles an English question to a query. Every word must be accounted for, or the question is refused.

A question is a head, which says what to measure, followed by qualifiers, which filter and group.
"""

import datetime as dt
import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.site import TOPOLOGY_KEYS
from hpcperf.model.times import parse_duration
from hpcperf.query.binding import Binder
from hpcperf.query.english_forms import (
    AGGREGATE_WORDS,
    EXAMPLES,
    HEADS,
    JOB_MEASURES,
    MEASURE_WORDS,
    NUMBER_WORDS,
    STATE_WORDS,
)
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Call, Duration, Literal, Logic, Name, Node, Order, Output, Query, Test, conjunction
from hpcperf.query.vocabulary import ATTRIBUTED, all_keys, all_measures, find_measure, values_of
from hpcperf.store.catalog import Catalog

MAX_LENGTH = 1000
_MOMENT = r"(?:\d{4}-\d\d-\d\d(?:[ T]\d\d?:\d\d[\d:.]*(?:Z|[-+]\d\d:\d\d)?)?|\d\d?:\d\d(?::[\d.]+)?|\d+\.?\d* ?[a-zµ]{1,12}\b|0)"
_LENGTH = r"(?:\d+\.?\d* ?[a-zµ]+|second|minute|hour|day)"
_PLACE = r"(?:during|in|inside|within|on|for|of|at|by|from)"
_NOTHING = r"(?:in total|overall|altogether|in all|and|were there|was there|are there|there were|please)"
#: The keys that a bare name is looked for in, in this order.
_BARE_NAMES = ("activity", "phase", "region", "run", "node", "user", "rack")


class _NotUnderstood(Exception):
    """This reading of the question does not work out. `problem` is set if it nearly did, but for a name."""

    def __init__(self, problem: str = "") -> None:
        self.problem = problem


@dataclass(frozen=True)
class _Draft:
    filters: tuple[Node, ...] = ()
    keys: tuple[Node, ...] = ()
    #: Whether it names a region or phase, and so means what is nested in it too.
    encloses: bool = False
    notes: tuple[str, ...] = ()


@dataclass
class Compiler:
    catalog: Catalog
    _values: dict[str, set[str] | None] = field(default_factory=dict)
    _problems: list[str] = field(default_factory=list)
    _readings: dict[str, _Draft | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._keys, self._measures = all_keys(self.catalog), all_measures(self.catalog)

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
                    except _NotUnderstood as refusal:
                        self._problems += [refusal.problem] * bool(refusal.problem)
        forms = sorted(EXAMPLES, key=lambda form: -difflib.SequenceMatcher(None, text.lower(), form).ratio())[:3]
        if self._problems:
            raise HpcperfError(self._problems[0])
        listed = "".join(f"\n  {form}" for form in forms)
        raise HpcperfError(
            f"The question was not understood. The nearest forms are:{listed}\nor a query, such as SELECT sum(duration) GROUP BY phase"
        )

    def _query(self, slots: dict[str, str], rest: str) -> tuple[Query, list[str]]:
        key = self._key(slots["key"]) if "key" in slots else None
        subject = f" in {slots['subject']}" if "subject" in slots else ""
        draft = self._qualifiers(f"{subject}{slots.get('more', '')}{rest}".strip())
        if draft is None:
            raise _NotUnderstood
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
                raise _NotUnderstood(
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

    def _value(self, slots: dict[str, str], draft: _Draft, named: set[str]) -> Call:
        words, function = slots["measure"], AGGREGATE_WORDS.get(slots.get("aggregate", "").lower())
        if self._measure_named(words) is None and not function and (match := re.fullmatch(r"(\w+) (.+)", words)):
            function, words = (
                (AGGREGATE_WORDS[match[1].lower()], match[2]) if match[1].lower() in AGGREGATE_WORDS else (None, words)
            )
        name = self._measure_named(words)
        if name is None:
            is_near = len(words.split()) <= 2
            raise _NotUnderstood(f"There is no measure {words!r}. {nearest(words, self._measures)}" * is_near)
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
        if name == "elapsed" and "elapsed" not in self._measures:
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
                raise _NotUnderstood(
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

    def _has_no_rows(self, name: str, draft: _Draft) -> bool:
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

    def _total(self, name: str, draft: _Draft, function: str | None) -> str:
        if self._is_amount(name):
            return "inclusive" if draft.encloses and name != "calls" else "sum"
        if function == "sum":
            raise _NotUnderstood(
                f"A total of {name} readings means nothing. Ask for its average or its maximum{', or for energy' * (name == 'power')}."
            )
        return "mean"

    def _measure_named(self, words: str) -> str | None:
        plain = re.sub(r"^(the|its) ", "", words.strip(), flags=re.IGNORECASE).strip("'\"")
        folded = re.sub(r" (use|usage|consumption|draw|spent|used)$| of the (system|machine)$", "", plain.casefold())
        for candidate in dict.fromkeys((plain.casefold(), folded)):
            if candidate in MEASURE_WORDS and (
                candidate == "time" or candidate not in map(str.casefold, self._measures)
            ):
                return MEASURE_WORDS[candidate]
            for known in sorted(self._measures):
                if re.sub(r"[ _-]", " ", known.casefold()) == re.sub(r"[ _-]", " ", candidate):
                    return known
        return None

    def _key(self, word: str) -> str:
        folded = word.casefold().replace(" ", "_")
        synonyms = {"process": "rank", "kernel": "region", "step": "iteration", "call_path": "path"}
        for candidate in (folded, folded.removesuffix("s"), folded.removesuffix("es"), re.sub("ies$", "y", folded)):
            for name in (candidate, synonyms.get(candidate, candidate)):
                try:
                    if (key := Binder(self.catalog, []).key(name)) in self._keys and key != "time":
                        return key
                except HpcperfError:
                    continue
        raise _NotUnderstood

    def _qualifiers(self, text: str) -> _Draft | None:
        """The first reading that accounts for all of `text`."""
        text = text.strip(" ,")
        if not text:
            return _Draft()
        if text not in self._readings:
            self._readings[text] = None
            for cut in (match.end() for match in re.finditer(r"\S+", text)):
                try:
                    first = self._qualifier(text[:cut].rstrip(","))
                except _NotUnderstood as refusal:
                    if refusal.problem and self._qualifiers(text[cut:]):
                        self._problems.append(refusal.problem)
                    continue
                if rest := self._qualifiers(text[cut:]):
                    joined = first.filters + rest.filters, first.keys + rest.keys
                    self._readings[text] = _Draft(*joined, first.encloses or rest.encloses, first.notes + rest.notes)
                    break
        return self._readings[text]

    def _qualifier(self, text: str) -> _Draft:
        def time(operator: str, moment: str) -> Node:
            is_offset = re.fullmatch(r"[\d.]+ ?[a-zµ]+", moment, re.IGNORECASE)
            return Test(
                operator, Name("time"), (_duration(moment) if is_offset else Literal(0 if moment == "0" else moment),)
            )

        def between(low: str, high: str, day: str | None) -> _Draft:
            unit = re.search(r" ?[a-zµ]+$", high)
            low = low + unit[0] if unit and re.fullmatch(r"[\d.]+", low) else low
            day = day or (low[:10] if re.match(r"\d{4}-.*:", low) and re.fullmatch(r"[\d:.]+", high) else None)
            low, high = (f"{day} {at}" if day and re.match(r"\d\d?:", at) else at for at in (low, high))
            return _Draft((time(">=", low), time("<", high)))

        forms: dict[str, Callable[..., _Draft]] = {
            _NOTHING: _Draft,
            rf"(?:between|from) ({_MOMENT}|[\d.]+) (?:and|to|until) ({_MOMENT})(?: on (\d{{4}}-\d\d-\d\d))?": between,
            rf"(?:after|since) ({_MOMENT})": lambda at: _Draft((time(">=", at),)),
            rf"(?:before|until) ({_MOMENT})": lambda at: _Draft((time("<", at),)),
            rf"(?:in|during) the first ({_LENGTH})": lambda length: _Draft(
                (Test("<", Name("time"), (_duration(length),)),)
            ),
            r"on (\d{4}-\d\d-\d\d)": lambda day: between(f"{day} 00:00", _next_day(day), None),
            rf"(?:per|every|each|by|for each) ({_LENGTH})": lambda length: _Draft(
                keys=(Call("time", (_duration(length),)),)
            ),
            rf"(?:per|by|(?:{_PLACE} )?(?:each|every)) (.+)": self._grouping,
            rf"{_PLACE} (.+)": self._filter,
        }
        problem = ""
        for pattern, read in forms.items():
            if match := re.fullmatch(pattern, text, re.IGNORECASE):
                try:
                    return read(*match.groups())
                except _NotUnderstood as refusal:
                    problem = problem or refusal.problem
        raise _NotUnderstood(problem)

    def _grouping(self, words: str) -> _Draft:
        return _Draft(keys=tuple(Name(self._key(word)) for word in re.split(r",? and (?:per |by )?|, ", words)))

    def _filter(self, words: str) -> _Draft:
        words = re.sub(r"^(the|this) ", "", words, flags=re.IGNORECASE)
        if words.lower() in ("run", "program", "application", "trace") and len(self.catalog.runs) == 1:
            return _Draft((Test("=", Name("run"), (Literal(next(iter(self.catalog.runs))),)),))
        if words.lower() in ("workload", "job"):
            return self._the_workload()
        if words.lower() in ("system", "machine", "cluster", "facility", "site"):
            return _Draft()
        if match := re.fullmatch(r"(?:each|every) (.+)", words, re.IGNORECASE):
            return self._grouping(match[1])
        named = [(key, value) for key in _BARE_NAMES if (value := self._known(key, words)) is not None]
        inside = [key for key, _ in named if key in ("activity", "phase", "region")]
        if "activity" in inside and "region" in inside:  # a region called compute is that region
            named = [entry for entry in named if entry[0] == "region" or entry[0] not in inside]
        if len(named) - max(len(inside) - 1, 0) > 1:
            raise _NotUnderstood(
                f"{words!r} names a {named[0][0]} and a {named[-1][0]}. Say which, as in: {named[0][0]} {words}."
            )
        if named:
            return self._equals(named[0][0], [named[0][1]])
        first, _, after = words.partition(" ")
        before, _, last = words.rpartition(" ")
        for word, value in ((first, after), (last, before)):
            if value and (key := self._key_or_none(word)):
                return self._keyed(key, value)
        everything = {value for key in _BARE_NAMES for value in self._values_of(key) or ()}
        raise _NotUnderstood(
            f"There is no phase, region, run or node {words!r}. {nearest(words, everything)}" * (" " not in words)
        )

    def _the_workload(self) -> _Draft:
        """ "This workload" is the store's one run or one job. Of several jobs, each gets its row."""
        if len(self.catalog.runs) == 1:
            return _Draft((Test("=", Name("run"), (Literal(next(iter(self.catalog.runs))),)),))
        if len(self.catalog.jobs) == 1:
            return _Draft((Test("=", Name("job"), (Literal(self.catalog.jobs.text("job", 0)),)),))
        if not self.catalog.runs and not self.catalog.jobs.parts:
            raise _NotUnderstood("The store holds no run and no job. Import a trace or a scheduler's log.")
        key = "run" if self.catalog.runs else "job"
        return _Draft(keys=(Name(key),), notes=(f"The store holds several {key}s, so there is a row for each.",))

    def _key_or_none(self, word: str) -> str | None:
        try:
            return self._key(word)
        except _NotUnderstood:
            return None

    def _keyed(self, key: str, words: str) -> _Draft:
        if (value := self._known(key, words)) is not None:
            return self._equals(key, [value])
        if match := re.fullmatch(r"(\d{1,18}) ?(?:to|through|-) ?(\d{1,18})", words):
            return _Draft(
                (
                    Logic(
                        "AND",
                        tuple(
                            Test(op, Name(key), (Literal(int(n)),))
                            for op, n in zip((">=", "<="), match.groups(), strict=True)
                        ),
                    ),
                )
            )
        values = [self._known(key, word) for word in re.split(r",? and |, ?", words)]
        if None not in values:
            return self._equals(key, [value for value in values if value is not None])
        if key == "phase" and (value := self._known("region", words)) is not None:
            return replace(
                self._equals("region", [value]),
                notes=(f"{value} is a region and not a marked phase, so the answer is for the region.",),
            )
        raise _NotUnderstood(
            f"There is no {key} {words!r}. {nearest(words, (self._values_of(key) or set()) - {'(none)'})}"
            * (len(words.split()) < 3)
        )

    def _equals(self, key: str, values: list[str | int]) -> _Draft:
        test = Test("=" if len(values) == 1 else "IN", Name(key), tuple(map(Literal, values)))
        return _Draft((test,), encloses=key in ("region", "path", "phase"))

    def _values_of(self, key: str) -> set[str] | None:
        if key not in self._values:
            self._values[key] = values_of(self.catalog, key)
        return self._values[key]

    def _known(self, key: str, words: str) -> str | int | None:
        """The value of `key` that the words name: exactly, or else in just one way apart from letter case."""
        known = self._values_of(key)
        text = words[1:-1] if len(words) > 1 and words[0] == words[-1] in "'\"" else words
        text = self.catalog.nodes.canonical(text) if key == "node" else text
        if (
            re.fullmatch(r"0|[1-9]\d{0,17}", text)
            and key not in (*_BARE_NAMES, "job")
            and (known is None or text in known)
        ):
            return int(text)
        matches = [text] if text in (known or ()) else [v for v in known or () if v.casefold() == text.casefold()]
        return matches[0] if len(matches) == 1 else None


def _duration(words: str) -> Duration:
    try:
        return Duration(parse_duration(words.lower() if words[0].isdigit() else f"1 {words.lower()}"))
    except HpcperfError:
        raise _NotUnderstood from None


def _next_day(day: str) -> str:
    try:
        return f"{dt.date.fromisoformat(day) + dt.timedelta(days=1)} 00:00"
    except ValueError:
        raise _NotUnderstood(f"{day} is not a date.") from None
