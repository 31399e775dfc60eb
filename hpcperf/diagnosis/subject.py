"""A run under diagnosis. It answers each aggregate from the agents' sums where it can, and else by a query."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hpcperf.diagnosis import coverage, summary
from hpcperf.diagnosis.blame import Blame
from hpcperf.diagnosis.energy import Power, has_meter, measure_power
from hpcperf.diagnosis.language import vocabulary as words
from hpcperf.diagnosis.language.checks import OVER_SUMS
from hpcperf.diagnosis.language.evaluation import both
from hpcperf.diagnosis.language.tables import Need, Sums, Unavailable, Values
from hpcperf.diagnosis.patterns import Patterns
from hpcperf.diagnosis.replay.exchange import new_exchange
from hpcperf.diagnosis.replay.layout import Layout
from hpcperf.diagnosis.replay.replay import Replay
from hpcperf.model.contexts import CONTEXT_KEYS
from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.notes import merge_notes
from hpcperf.model.shapes import UNATTRIBUTED
from hpcperf.model.times import SECOND, Clock
from hpcperf.query.answer import answer
from hpcperf.query.scope import UNIT_REMEDY, Scope
from hpcperf.query.syntax import Call, Literal, Name, Node, Output, Query, Test, conjuncts
from hpcperf.query.values import decode, select
from hpcperf.query.vocabulary import find_measure
from hpcperf.store.catalog import Catalog


class Undiagnosable(HpcperfError):
    """The run has no times by rank."""


@dataclass
class Options:
    threshold: float = 0.05
    meter: str | None = None
    attribution: str = "auto"
    with_energy: bool = True
    with_critical_path: bool = True
    #: Whether the data begins where the program does, and is no later window of it.
    has_start: bool = True
    #: The nanoseconds of the iterations in earlier windows. This one's are added.
    iterations: dict[int, float] = field(default_factory=dict)


@contextmanager
def examine(catalog: Catalog, name: str, options: Options) -> Iterator["Subject"]:
    run = catalog.run(name)
    if run.has("states") and run.clock == Clock.ORDER:
        raise Undiagnosable(f"The stamps of run {name} have no unit, and give order only. {UNIT_REMEDY}")
    if run.has("states") and len((layout := Layout(run)).ranks):
        with new_exchange(catalog.root, layout.rows) as exchange:
            yield Subject(catalog, name, options, Replay(catalog, run, layout, exchange, options.has_start))
    else:
        yield Subject(catalog, name, options, None)


class Subject:
    def __init__(self, catalog: Catalog, name: str, options: Options, replay: Replay | None) -> None:
        self.run, self.replay, self._options, self._stored = catalog.run(name), replay, options, catalog
        self.patterns = replay.patterns if replay else Patterns()
        self.notes: list[str] = []
        self._answers: dict[Need, Values] = {}
        if replay:
            self.sums, self.run_time = summary.of_trace(replay), replay.run_time / SECOND
            self.sums.lacks |= coverage.unknown_waits(replay)
            quality = (note for part in self.run.parts for note in part.info.notes if not note.metric)
            self.notes += [*replay.clocks.notes, *coverage.gaps(replay, self.sums)]
            self.notes += map(str, merge_notes(note for note in quality if note.level != "skipped"))
        else:
            self.sums = summary.of_profile(self._profile())
            self.run_time = float(pd.Series(self.sums.columns["span"]).groupby(self.sums.columns["rank"]).sum().max())
        if not self.run_time > 0:
            raise Undiagnosable(f"Run {name} takes no time, so there is nothing to diagnose.")
        rank, first = np.unique(decode(self.sums.columns["rank"]), return_index=True)
        nodes, racks = (decode(select(self.sums.columns[key], first)).tolist() for key in ("node", "rack"))
        #: Each rank's node and rack.
        self.places = {one: {"rank": one, "node": node, "rack": rack} for one, node, rack in
                       zip(rank.tolist(), nodes, racks, strict=True)}  # fmt: skip
        self.iterations = summary.of_iterations(self._iteration_spans())
        self._power = self._measure_power()

    def _profile(self) -> pd.DataFrame:
        keys = (*summary.LOCATION_KEYS, *CONTEXT_KEYS)
        try:
            frame = self._ask(Call("sum", (Name("duration"),)), None, keys).rename(columns={"value": "duration"})
        except HpcperfError as refusal:
            raise Undiagnosable(f"Run {self.run.name} has no times by rank to diagnose. {refusal}") from None
        frame = frame.assign(rank=pd.to_numeric(frame["rank"], errors="coerce")).dropna(subset=["rank", "duration"])
        if frame.empty:
            raise Undiagnosable(
                f"Run {self.run.name} has no times by rank to diagnose: they are totals over its ranks."
            )
        self.notes.append("The run has no timeline, so its run time is the largest total of any rank.")
        return frame

    def _iteration_spans(self) -> dict[int, float]:
        spans = self._options.iterations
        for rows in self.replay.survey.iterations if self.replay else ():
            for number, span in zip(rows["iteration"].tolist(), rows["span"].tolist(), strict=True):
                spans[number] = spans.get(number, 0.0) + span
        return spans

    def _measure_power(self) -> Power | None:
        options = self._options
        if not options.with_energy or not (options.meter or has_meter(self._stored)):
            return None
        try:
            power = measure_power(self.catalog, self.run.name, self.sums, options.meter, options.attribution)
        except Unavailable as lack:
            self.sums.lacks["watts"] = str(lack)
            return None
        self.sums.columns["watts"] = power.of(self.sums)
        del self.sums.lacks["watts"]
        self.notes += power.notes
        return power

    @cached_property
    def catalog(self) -> Catalog:
        """With the run's ranks aligned."""
        corrected = self.replay and self.replay.clocks.corrected
        return corrected() if corrected else self._stored

    @cached_property
    def blame(self) -> Blame:
        if self.replay is None or not sum(self.replay.waiting.kept):
            raise Unavailable(self.sums.lacks.get("wait", "no rank waits"))
        blame = Blame(self.replay, self.sums)
        if self._power:
            blame.sums.columns["watts"] = self._power.of(blame.sums)
        return blame

    @property
    def rank_seconds(self) -> float:
        return len(self.places) * self.run_time

    def constant(self, name: str) -> float:
        streams = sum(place.kind == "stream" for place in self.run.locations)
        if name == "streams" and not streams:
            raise Unavailable("the run has no device streams")
        if name == "power_resolution" and not self._power:
            raise Unavailable(self.sums.lacks["watts"])
        return {
            "run_time": self.run_time,
            "ranks": len(self.places),
            "nodes": len({place["node"] for place in self.places.values()}),
            "streams": streams,
            "rank_seconds": self.rank_seconds,
            "threshold": self._options.threshold,
            "power_resolution": self._power.resolution if self._power else np.nan,
        }[name]

    def table_for(self, need: Need) -> Sums | None:
        names = need.mentions
        if words.ITERATION_TIME in names:
            return self.iterations
        if names & set(words.CAUSE_KEYS):
            for name in sorted(names & self.sums.lacks.keys()):
                raise Unavailable(self.sums.lacks[name])
            return self.blame.sums
        return self.sums if names & words.OWN_NAMES or self._is_summed(need) else None

    def _is_summed(self, need: Need) -> bool:
        """Whether the agents' sums give just what a query would."""
        for call in (node for node in need.call.walk() if isinstance(node, Call)):
            is_total = call.function == "sum" and isinstance(call.arguments[0], Name)
            if not (is_total or call.distinct or (call.per and call.function in OVER_SUMS)):
                return False
        is_known = need.mentions <= self.sums.columns.keys() & {*words.KEYS, *words.MEASURES}
        return is_known and (need.where is None or need.where.names() <= set(words.KEYS))

    def require(self, need: Need) -> None:
        if (table := self.table_for(need)) is None:
            self.answer(need)
            return
        table.require(need)
        for name in sorted(need.where.names() & words.MEASURES.keys() if need.where else ()):
            raise Unavailable(f"{need.call} cannot be filtered by {name}")
        for test in conjuncts(need.where):
            if isinstance(test, Test) and test.operator == "=" and str(test.subject) in ("region", "phase", "path"):
                values, wanted = set(decode(self.sums.columns[str(test.subject)])), test.operands[0]
                if isinstance(wanted, Literal) and str(wanted.value) not in values:
                    offer = nearest(str(wanted.value), values).rstrip(".")
                    raise Unavailable(f"the run has no {test.subject} {wanted}. {offer}")

    def answer(self, need: Need) -> Values:
        if need not in self._answers:
            table = self.table_for(need)
            self._answers[need] = self._query(need) if table is None else table.answer(need)
        return self._answers[need]

    def can_ask(self, output: Node) -> bool:
        """Whether the run has every measure that a column of a query names."""
        scope = Scope(self._stored, self._of_run)
        try:
            return all(find_measure(scope, name) for name in output.names() - {"*", *words.KEYS})
        except HpcperfError:
            return False

    @property
    def _of_run(self) -> Node:
        return Test("=", Name("run"), (Literal(self.run.name),))

    def _ask(self, call: Call, where: Node | None, keys: tuple[str, ...]) -> pd.DataFrame:
        query = Query((Output(call, "value"),), where=both(self._of_run, where), group_by=tuple(map(Name, keys)))
        # Aligning the ranks costs a new catalog, which only what crosses clocks needs.
        crosses_clocks = bool(self._stored.series) or bool(query.names() & {"time", "elapsed"})
        catalog = self.catalog if crosses_clocks else self._stored
        frame = answer(catalog, query, self._options.meter, self._options.attribution).to_pandas()
        return frame.set_axis([*keys, *frame.columns[len(keys) :]], axis=1)

    def _query(self, need: Need) -> Values:
        try:
            frame = self._ask(need.call, need.where, need.keys)
        except HpcperfError as refusal:
            raise Unavailable(_reason(str(refusal), need)) from None
        frame = frame[frame["value"].notna()]
        if frame.empty or not pd.api.types.is_numeric_dtype(frame["value"]):
            raise Unavailable(f"{need.call} has no value in the run")
        keys = [[_plain_key(key, value) for value in frame[key].tolist()] for key in need.keys]
        groups = zip(*keys, strict=True) if keys else [()]
        return Values(dict(zip(groups, frame["value"].to_numpy(float).tolist(), strict=True)), np.nan)


def _plain_key(key: str, value: Any) -> Any:
    """A column of ranks turns to text where it has a row for what is unattributed."""
    return int(value) if key in ("rank", "iteration") and value not in UNATTRIBUTED and pd.notna(value) else value


def _reason(refusal: str, need: Need) -> str:
    lacking = ("The data in question has no", "There is no measure", "There is no meter")
    if refusal.startswith(lacking):
        named = [name for name in sorted(need.call.names()) if name in refusal.split(". ")[0]]
        return f"the run has no {named[0] if named else need.call}"
    return refusal[0].lower() + refusal[1:].rstrip(".")
