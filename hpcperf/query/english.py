"""Compiles an English question to a query. Every word must be accounted for, or the question is refused.

A question is a head, which says what to measure, followed by qualifiers, which filter and group.
"""

import difflib
import re
from dataclasses import replace

from hpcperf.model.errors import HpcperfError
from hpcperf.query.english_forms import ANALYSIS_EXAMPLES, EXAMPLES, HEADS, NUMBER_WORDS, PERIOD_WORDS, STATE_WORDS
from hpcperf.query.english_measures import Measures, Slots
from hpcperf.query.english_qualifiers import Draft, NotUnderstood, Qualifiers
from hpcperf.query.syntax import Call, Literal, Logic, Name, Node, Order, Output, Query, Test, conjunction
from hpcperf.store.catalog import Catalog

MAX_LENGTH = 1000
_LONGEST_HEAD = 24  # words
_ASCENDING = re.compile(r"least|fewest|lowest|smallest|shortest|bottom|fastest|cool|cold", re.IGNORECASE)
_JOB_COUNT = Call("count", (Name("*"),))
#: After these, "daily" is what something is called.
_BEFORE_A_NAME = "phase|region|run|job|in|during|user|partition|account|name"


def _plain(question: str) -> str:
    """One spelling of quotes, spaces and times of day, and a period's adjective as a qualifier."""
    text = " ".join(question.translate(str.maketrans("’‘“”", "''\"\"")).split()).rstrip("?.! ")
    text = re.sub(
        r"\b(1[0-2]|0?[1-9])(:\d\d)? ?([ap])\.?m\b",
        lambda match: f"{int(match[1]) % 12 + 12 * (match[3].lower() == 'p'):02d}{match[2] or ':00'}",
        text,
        flags=re.IGNORECASE,
    )
    period = re.search(rf"(?:^|(?<= ))({'|'.join(PERIOD_WORDS)})(?: (?=\w)|$)", text, re.IGNORECASE)
    if period and not re.search(rf"\b({_BEFORE_A_NAME}) $", text[: period.start()], re.IGNORECASE):
        return f"{(text[: period.start()] + text[period.end() :]).rstrip()} per {PERIOD_WORDS[period[1].lower()]}"
    return text


def compile_english(catalog: Catalog, question: str) -> tuple[Query, list[str]]:
    """The query, and notes on how the question was read."""
    if len(question) > MAX_LENGTH:
        raise HpcperfError(f"The question is longer than the limit of {MAX_LENGTH:,} characters.")
    text, qualifiers, measures = _plain(question), Qualifiers(catalog), Measures(catalog)
    for pattern, defaults in HEADS:
        # A measure's name can hold spaces, so try the head on every run of leading words, longest first.
        for cut in reversed([match.end() for match in re.finditer(r"\S+", text)][:_LONGEST_HEAD]):
            if match := re.fullmatch(pattern, text[:cut], re.IGNORECASE):
                slots = defaults | {name: words for name, words in match.groupdict().items() if words}
                try:
                    key = Name(qualifiers.key(slots["key"])) if "key" in slots else None
                    if key and slots.get("rank", "").lower() == "longest" and measures.is_measure(key.text):
                        continue  # the longest wait is the largest of them, and not that of the longest job
                    subject = f" in {slots['subject']}" if "subject" in slots else ""
                    subject += f" for receiver {slots['receiver']}" if "receiver" in slots else ""
                    subject += f" per {slots['each']}" if "each" in slots else ""
                    if draft := qualifiers.read(subject + text[cut:]):
                        if slots.get("key", "").lower().startswith("kernel"):
                            draft = qualifiers.kernels().joined(draft)
                        return _query(measures, slots, key, draft), list(draft.notes)
                except NotUnderstood as refusal:
                    qualifiers.problems += [refusal.problem] * bool(refusal.problem)
    if qualifiers.problems:
        raise HpcperfError(qualifiers.problems[0])
    forms = sorted(
        [*EXAMPLES, *ANALYSIS_EXAMPLES], key=lambda form: -difflib.SequenceMatcher(None, text.lower(), form).ratio()
    )[:3]
    listed = "".join(f"\n  {form}" for form in forms)
    raise HpcperfError(
        f"The question was not understood. The nearest forms are:{listed}\n"
        "or a query, such as SELECT sum(duration) GROUP BY phase"
    )


def _query(measures: Measures, slots: Slots, key: Name | None, draft: Draft) -> Query:
    if "state" in slots:
        draft = replace(
            draft, filters=(*draft.filters, Test("=", Name("state"), (Literal(STATE_WORDS[slots["state"].lower()]),)))
        )
    if "running" in slots:
        draft = replace(
            draft, filters=(Logic("NOT", (Test("IS NULL", Name("start")),)), *map(_while_running, draft.filters))
        )
    where = conjunction(list(draft.filters))
    if draft.units and slots.get("measure", "jobs").lower() == "jobs":  # a list or a count has no unit
        raise NotUnderstood
    if "list" in slots:
        if draft.keys:
            raise NotUnderstood
        return Query(
            tuple(Output(Name(name)) for name in ("job", "name", "user", "state", "start", "elapsed")), "jobs", where
        )
    if "count" in slots and key:
        if key == Name("job"):
            return Query((Output(_JOB_COUNT),), "jobs", where, draft.keys)
        return Query((Output(Call("count", (key,), distinct=True)),), None, where, draft.keys)
    keys = tuple(dict.fromkeys([key, *draft.keys])) if key else draft.keys
    if slots["measure"].lower() == "jobs":
        query = Query((Output(_JOB_COUNT),), "jobs", where, keys)
    else:
        query = measures.query(slots, draft, keys)
    if "rank" not in slots:
        return query
    if len(set(query.group_by) - {Name("sensor")}) > 1:
        raise NotUnderstood("A ranking goes by one key. Ask for it within one value of the other, or write a query.")
    count = slots.get("limit", "5" if slots["key"].lower().endswith("s") else "1").lower()
    order = Order(query.outputs[0].expression, descending=not _ASCENDING.match(slots["rank"]))
    return replace(query, order_by=(order,), limit=NUMBER_WORDS.get(count) or int(count))


def _while_running(condition: Node) -> Node:
    """A job ran in a range of time if it overlaps the range, whenever it began."""
    if not isinstance(condition, Test) or condition.subject != Name("time"):
        return condition
    if condition.operator == "<":
        return replace(condition, subject=Name("start"))
    return Logic("OR", (Test(">", Name("end"), condition.operands), Test("IS NULL", Name("end"))))
