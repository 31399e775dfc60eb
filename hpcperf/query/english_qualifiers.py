"""The qualifiers of an English question: "during phase solve", "per node", "between 10:00 and 11:00"."""

import datetime as dt
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from hpcperf.model.decorations import regions_meant
from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.shapes import IDLE, NONE
from hpcperf.model.times import parse_duration
from hpcperf.model.units import BASE_UNITS, Unit, find_unit
from hpcperf.query.binding import Binder
from hpcperf.query.english_forms import STATE_WORDS
from hpcperf.query.syntax import Call, Duration, Literal, Logic, Name, Node, Test
from hpcperf.query.vocabulary import all_keys, values_of
from hpcperf.store.catalog import Catalog

_MOMENT = (
    r"(?:\d{4}-\d\d-\d\d(?:[ T]\d\d?:\d\d[\d:.]*(?:Z|[-+]\d\d:\d\d)?)?"
    r"|\d\d?:\d\d(?::[\d.]+)?|\d+\.?\d* ?[a-zµ]{1,12}\b|0)"
)
_LENGTH = r"(?:\d+\.?\d* ?[a-zµ]+|second|minute|hour|day|week)"
_PLACE = r"(?:during|in|inside|within|on|for|of|at|by|from)"
_NOTHING = r"(?:in total|overall|altogether|in all|and|were there|was there|are there|there were|please)"
#: The keys that a bare name is looked for in, in this order.
_BARE_NAMES = ("activity", "phase", "region", "run", "node", "user", "rack")


class NotUnderstood(Exception):
    """This reading of the question does not work out. `problem` is set if it nearly did, but for a name."""

    def __init__(self, problem: str = "") -> None:
        self.problem = problem


@dataclass(frozen=True)
class Draft:
    filters: tuple[Node, ...] = ()
    keys: tuple[Node, ...] = ()
    #: Whether it names a region or phase, and so means what is nested in it too.
    encloses: bool = False
    notes: tuple[str, ...] = ()
    whole_system: bool = False
    #: Whether that means the cooling plant too.
    whole_facility: bool = False
    #: What the answer is wanted in.
    units: tuple[Unit, ...] = ()

    def joined(self, other: "Draft") -> "Draft":
        return Draft(
            self.filters + other.filters,
            self.keys + other.keys,
            self.encloses or other.encloses,
            self.notes + other.notes,
            self.whole_system or other.whole_system,
            self.whole_facility or other.whole_facility,
            self.units + other.units,
        )


class Qualifiers:
    """Reads qualifiers against the names in a store."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        #: What was wrong with the readings that nearly worked.
        self.problems: list[str] = []
        self._has_streams = any(place.kind == "stream" for run in catalog.runs.values() for place in run.locations)
        self._keys = all_keys(catalog)
        self._values: dict[str, set[str] | None] = {}
        self._readings: dict[str, Draft | None] = {}

    def key(self, word: str) -> str:
        folded = word.casefold().replace(" ", "_")
        synonyms = {"process": "rank", "kernel": "region", "step": "iteration", "call_path": "path"}
        for candidate in (folded.removesuffix("s"), folded, folded.removesuffix("es"), re.sub("ies$", "y", folded)):
            for name in (candidate, synonyms.get(candidate, candidate)):
                try:
                    if (key := Binder(self.catalog, []).key(name)) in self._keys and key != "time":
                        return key
                except HpcperfError:
                    continue
        raise NotUnderstood

    def read(self, text: str) -> Draft | None:
        """The first reading that accounts for all of `text`, trying the longest first qualifier first."""
        text = text.strip(" ,")
        if not text:
            return Draft()
        if text not in self._readings:
            self._readings[text] = None
            for cut in reversed([match.end() for match in re.finditer(r"\S+", text)]):
                try:
                    first = self._qualifier(text[:cut].rstrip(","))
                except NotUnderstood as refusal:
                    if refusal.problem and self.read(text[cut:]):
                        self.problems.append(refusal.problem)
                    continue
                if rest := self.read(text[cut:]):
                    self._readings[text] = first.joined(rest)
                    break
        return self._readings[text]

    def _qualifier(self, text: str) -> Draft:
        def time(operator: str, moment: str) -> Node:
            is_offset = re.fullmatch(r"[\d.]+ ?[a-zµ]+", moment, re.IGNORECASE)
            return Test(
                operator, Name("time"), (_duration(moment) if is_offset else Literal(0 if moment == "0" else moment),)
            )

        def between(low: str, high: str, day: str | None) -> Draft:
            unit = re.search(r" ?[a-zµ]+$", high)
            low = low + unit[0] if unit and re.fullmatch(r"[\d.]+", low) else low
            day = day or (low[:10] if re.match(r"\d{4}-.*:", low) and re.fullmatch(r"[\d:.]+", high) else None)
            if day and re.match(r"\d\d?:", high):
                low = f"{day} {low}" if re.match(r"\d\d?:", low) else low
                is_overnight = re.sub(r"^\d:", r"0\g<0>", high) <= re.sub(r"^\d:", r"0\g<0>", low[11:])
                high = f"{_next_day(day)[:10] if is_overnight else day} {high}"
            return Draft((time(">=", low), time("<", high)))

        forms: dict[str, Callable[..., Draft]] = {
            _NOTHING: Draft,
            rf"(?:between|from) ({_MOMENT}|[\d.]+) (?:and|to|until) ({_MOMENT})(?: on (\d{{4}}-\d\d-\d\d))?": between,
            rf"since ({_MOMENT})": lambda at: Draft((time(">=", at),)),
            rf"after ({_MOMENT})": lambda at: Draft((time(">", at),)),
            r"(?:per|every|each|by|for each) month": lambda: Draft(keys=(Call("time", (Literal("month"),)),)),
            r"to rank (\d{1,9})": lambda rank: self._equals("receiver", [int(rank)]),
            rf"(?:before|until) ({_MOMENT})": lambda at: Draft((time("<", at),)),
            rf"(?:in|during) the first ({_LENGTH})": lambda length: Draft(
                (Test("<", Name("time"), (_duration(length),)),)
            ),
            r"at (\d\d?:\d\d)(:\d\d)?(?: on (\d{4}-\d\d-\d\d))?": lambda at, seconds, day: between(
                at + (seconds or ":00"), f"{at}{seconds or ':00'}.000000001", day
            ),
            r"(?:in|during) ([a-z]{3,9} \d{4})": lambda month: between(*_month(month), None),
            r"(?:while )?idle": self._idle,
            r"on (\d{4}-\d\d-\d\d)": lambda day: between(f"{day} 00:00", _next_day(day), None),
            rf"(?:per|every|each|by|for each) ({_LENGTH})": lambda length: Draft(
                keys=(Call("time", (_duration(length),)),)
            ),
            rf"(?:per|by|(?:{_PLACE} )?(?:each|every)) (.+)": self._grouping,
            rf"({_PLACE}) (.+)": self._filter,
        }
        problem = ""
        for pattern, read in forms.items():
            if match := re.fullmatch(pattern, text, re.IGNORECASE):
                try:
                    return read(*match.groups())
                except NotUnderstood as refusal:
                    problem = problem or refusal.problem
        raise NotUnderstood(problem)

    def _grouping(self, words: str) -> Draft:
        return Draft(keys=tuple(Name(self.key(word)) for word in re.split(r",? and (?:per |by )?|, ", words)))

    def _filter(self, place: str, words: str) -> Draft:
        words = re.sub(r"^(the|this) ", "", words, flags=re.IGNORECASE)
        if words.lower() in ("run", "program", "application", "trace") and len(self.catalog.runs) == 1:
            return Draft((Test("=", Name("run"), (Literal(next(iter(self.catalog.runs))),)),))
        if words.lower() in ("workload", "job"):
            return self._the_workload(prefers_runs=words.lower() == "workload" or not self.catalog.jobs.parts)
        if words.lower() in ("gpu", "gpus") and self._has_streams:
            return self._equals("location_kind", ["stream"])
        if match := re.fullmatch(r"an? (iteration|phase|rank|node|job)", words, re.IGNORECASE):
            return self._grouping(match[1])
        if words.lower() in ("system", "machine", "cluster", "facility", "site"):
            return Draft(whole_system=True, whole_facility=words.lower() in ("facility", "site"))
        if words.lower() == "idle nodes":
            return self._idle()
        if (state := STATE_WORDS.get(words.lower().removesuffix(" jobs"))) and words.lower().endswith(" jobs"):
            return Draft((Test("=", Name("state"), (Literal(state),)),))
        if match := re.fullmatch(r"(?:each|every) (.+)", words, re.IGNORECASE):
            return self._grouping(match[1])
        named = [(key, value) for key in _BARE_NAMES if (value := self._known(key, words)) is not None]
        inside = [key for key, _ in named if key in ("activity", "phase", "region")]
        if "activity" in inside and "region" in inside:  # a region called compute is that region
            named = [entry for entry in named if entry[0] == "region" or entry[0] not in inside]
        if len(named) - max(len(inside) - 1, 0) > 1:
            raise NotUnderstood(
                f"{words!r} names a {named[0][0]} and a {named[-1][0]}. Say which, as in: {named[0][0]} {words}."
            )
        if named:
            return self._equals(named[0][0], [named[0][1]])
        if words.upper() == "MPI":
            return Draft((Test("LIKE", Name("region"), (Literal("MPI\\_%"),)),), encloses=True)
        for kind in ("phase", "region") if re.search(r",| and ", words) else ():
            values = [self._known(kind, word) for word in re.split(r",? and |, ?", words)]
            if None not in values:
                return self._equals(kind, [value for value in values if value is not None])
        first, _, after = words.partition(" ")
        before, _, last = words.rpartition(" ")
        for word, value in ((first, after), (last, before)):
            if value and (key := self._key_or_none(word)):
                return self._keyed(key, value)
        if place.lower() == "in" and len(words) > 1 and (unit := find_unit(words)) and unit.dimension in BASE_UNITS:
            return Draft(units=(unit,))
        everything = {value for key in _BARE_NAMES for value in self._values_of(key) or ()}
        raise NotUnderstood(
            f"There is no phase, region, run or node {words!r}. {nearest(words, everything)}" * (" " not in words)
        )

    def kernels(self) -> Draft:
        """What ran on a device's streams. Where the trace tells copies from kernels, those are left out."""
        if not self._has_streams:
            return Draft()
        draft = self._equals("location_kind", ["stream"])
        if "kernel" not in (self._values_of("category") or ()):
            return draft
        categories = ["kernel"] + [NONE] * any("category" not in run.attributes for run in self.catalog.runs.values())
        return draft.joined(self._equals("category", [*categories]))

    def _idle(self) -> Draft:
        return Draft((Test("=", Name("job" if self.catalog.jobs.parts else "run"), (Literal(IDLE),)),))

    def _the_workload(self, prefers_runs: bool) -> Draft:
        """ "This workload" is the store's one run or one job. Of several jobs, each gets its row."""
        if prefers_runs and len(self.catalog.runs) == 1:
            return Draft((Test("=", Name("run"), (Literal(next(iter(self.catalog.runs))),)),))
        if len(self.catalog.jobs) == 1:
            return Draft((Test("=", Name("job"), (Literal(self.catalog.jobs.text("job", 0)),)),))
        if not self.catalog.runs and not self.catalog.jobs.parts:
            raise NotUnderstood("The store holds no run and no job. Import a trace or a scheduler's log.")
        key = "run" if prefers_runs and self.catalog.runs else "job"
        return Draft(keys=(Name(key),), notes=(f"The store holds several {key}s, so there is a row for each.",))

    def _key_or_none(self, word: str) -> str | None:
        try:
            return self.key(word)
        except NotUnderstood:
            return None

    def _keyed(self, key: str, words: str) -> Draft:
        if (value := self._known(key, words)) is not None:
            return self._equals(key, [value])
        if match := re.fullmatch(r"(\d{1,18}) ?(?:to|through|-) ?(\d{1,18})", words):
            return Draft(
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
        if key == "job" and any(job.startswith(f"{words}_") for job in self._values_of(key) or ()):
            return self._equals(key, [words])
        if key == "job" and (value := self._known("name", words)) is not None:
            return replace(self._equals("name", [value]), keys=(Name("job"),))
        if key == "phase" and (value := self._known("region", words)) is not None:
            return replace(
                self._equals("region", [value]),
                notes=(f"{value} is a region and not a marked phase, so the answer is for the region.",),
            )
        raise NotUnderstood(
            f"There is no {key} {words!r}. {nearest(words, (self._values_of(key) or set()) - {'(none)'})}"
            * (len(words.split()) < 3)
        )

    def _equals(self, key: str, values: list[str | int]) -> Draft:
        test = Test("=" if len(values) == 1 else "IN", Name(key), tuple(map(Literal, values)))
        return Draft((test,), encloses=key in ("region", "path", "phase"))

    def _values_of(self, key: str) -> set[str] | None:
        if key not in self._values:
            self._values[key] = values_of(self.catalog, key)
        return self._values[key]

    def _known(self, key: str, words: str) -> str | int | None:
        """The value of `key` that the words name: exactly, or else in just one way apart from case or decoration."""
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
        if not matches and key in ("region", "phase"):
            matches = regions_meant(text, known or ())
        return matches[0] if len(matches) == 1 else None


def _duration(words: str) -> Duration:
    try:
        return Duration(parse_duration(words.lower() if words[0].isdigit() else f"1 {words.lower()}"))
    except HpcperfError:
        raise NotUnderstood from None


def _month(words: str) -> tuple[str, str]:
    try:
        first = dt.datetime.strptime(words, "%b %Y" if len(words) == 8 else "%B %Y").date()
    except ValueError:
        raise NotUnderstood from None
    return f"{first} 00:00", f"{(first + dt.timedelta(days=31)).replace(day=1)} 00:00"


def _next_day(day: str) -> str:
    try:
        return f"{dt.date.fromisoformat(day) + dt.timedelta(days=1)} 00:00"
    except ValueError:
        raise NotUnderstood(f"{day} is not a date.") from None
