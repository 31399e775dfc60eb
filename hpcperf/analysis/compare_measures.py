"""Reads one measure of each side of a comparison, by context and rank, through the query engine."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from hpcperf.analysis.clock_check import misalignments
from hpcperf.analysis.compare_sides import Side, ranks_of
from hpcperf.model.errors import HpcperfError
from hpcperf.model.metrics import Kind
from hpcperf.model.result import Result
from hpcperf.model.shapes import NONE
from hpcperf.model.site import TOPOLOGY_KEYS
from hpcperf.query.answer import answer
from hpcperf.query.binding import aggregates_in
from hpcperf.query.fit.rule import fitted_runs
from hpcperf.query.meters import level_of
from hpcperf.query.parser import parse
from hpcperf.query.reduction import Reduction
from hpcperf.query.roles import choose_it_meters
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Call, Literal, Name, Node, Output, Query, Test
from hpcperf.query.vocabulary import find_measure
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run

#: An amount that was measured over less of a run than this would pass its gaps off as a saving.
LEAST_COVERAGE = 0.995
#: The keys that say where a rank is, and not what it does.
PLACES = {"node", "device", *TOPOLOGY_KEYS}
Context = tuple[str, ...]


@dataclass(frozen=True)
class Compared:
    title: str
    expression: Node
    #: Whether a run's value is the sum of its ranks', so that a rank or repeat that lacks a context adds nothing.
    adds_up: bool
    #: Whether the run's value is also the sum of its contexts'.
    is_exclusive: bool
    #: The series that it sums, whose coverage matters.
    series: Name | None = None


@dataclass
class RunValues:
    """By context. A context that is there with NaN was entered, but not measured."""

    values: dict[Context, float] = field(default_factory=dict)
    lowest: dict[Context, float] = field(default_factory=dict)
    highest: dict[Context, float] = field(default_factory=dict)
    #: Whether a meter was divided among its contexts by a fit.
    is_fitted: bool = False


@dataclass
class SideValues:
    unit: str = ""
    runs: dict[Run, RunValues] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: Why runs have no values.
    refusals: list[str] = field(default_factory=list)


def _among(runs: list[Run]) -> Node:
    return Test("IN", Name("run"), tuple(Literal(run.name) for run in runs))


def _query(expression: Node, runs: list[Run], keys: tuple[str, ...]) -> Query:
    return Query((Output(expression, "#value"),), where=_among(runs), group_by=tuple(map(Name, ("run", *keys))))


def measure_named(catalog: Catalog, runs: list[Run], text: str, inclusive: bool) -> Compared:
    """A measure's name, which stands for the sum of an amount or the mean of a gauge; or aggregates as in a query."""
    scope = Scope(catalog, _among(runs))
    try:
        measure = find_measure(scope, text)
    except HpcperfError:
        if "(" not in text:
            raise
        return _described(scope, text, _parse_aggregates(text))
    metrics = [entry.metric for entry in measure.tables] + [series.metric for series in measure.series]
    is_amount = all(not metric or metric.kind.is_amount or metric.kind == Kind.INCLUSIVE for metric in metrics)
    if measure.metered:
        is_amount = measure.name != "power"
    function = "mean" if not is_amount else "inclusive" if inclusive else "sum"
    return _described(scope, measure.name, Call(function, (Name(text),)))


def _parse_aggregates(text: str) -> Node:
    query = parse(f"SELECT {text}")
    if query != Query((Output(query.outputs[0].expression),)) or not aggregates_in(query):
        raise HpcperfError(f"--measure {text!r} is neither a measure's name nor an aggregate such as max(cpu_temp).")
    return query.outputs[0].expression


def _described(scope: Scope, title: str, expression: Node) -> Compared:
    if isinstance(expression, Call) and expression.function in ("sum", "inclusive"):
        name = expression.arguments[0]
        if isinstance(name, Name) and name.text.casefold() != "elapsed":
            measure = find_measure(scope, name.text)
            is_nested = any(entry.metric and entry.metric.kind == Kind.INCLUSIVE for entry in measure.tables)
            is_exclusive = expression.function == "sum" and not is_nested
            return Compared(title, expression, True, is_exclusive, name if measure.series else None)
    return Compared(title, expression, False, False)


@dataclass(frozen=True)
class Reader:
    catalog: Catalog
    by: tuple[str, ...]
    meter: str | None
    attribution: str
    #: What was found wrong with the clocks, in all that has been read.
    clock_warnings: list[str] = field(default_factory=list)

    def read(self, measure: Compared, side: Side) -> SideValues:
        """One question for all the repeats; or, if that is refused, one for each, so that the others still count."""
        found = SideValues()
        try:
            self._add(found, measure, side.runs)
        except HpcperfError as refusal:
            if len(side.runs) == 1:
                return SideValues(refusals=[str(refusal)])
            found = SideValues()
            for run in side.runs:
                try:
                    self._add(found, measure, [run])
                except HpcperfError as own:
                    found.refusals.append(str(own))
        return found

    def meter_levels(self, runs: list[Run]) -> dict[Run, str]:
        """What each run's meters cover, such as `package + memory`."""
        scope = Scope(self.catalog, _among(runs), meter=self.meter)
        choices = choose_it_meters(scope, find_measure(scope, "energy"), Reduction(("run",)), True)
        levels: dict[tuple[Run | None, str], set[str]] = defaultdict(set)
        for choice in choices:
            for series in choice.host + ([] if choice.encloses else choice.devices):
                for node in series.covers or (series.node,):
                    levels[series.run, node].add(level_of(series))
        found = {}
        for run in runs:
            places = ((owner, node) for owner in (None, run) for node in ("", *run.nodes))
            found[run] = " + ".join(sorted(set().union(*(levels.get(place, ()) for place in places))))
        return found

    def _ask(self, expression: Node, runs: list[Run], keys: tuple[str, ...]) -> Result:
        return answer(self.catalog, _query(expression, runs, keys), self.meter, self.attribution)

    def _misaligned(self, measure: Compared, runs: list[Run], result: Result) -> set[Run]:
        """Warns of any clock that is off, and gives the runs in which a sensor's readings go to the wrong contexts."""
        fitted = fitted_runs(self.catalog, result, self.meter, self.attribution)
        found = misalignments(self.catalog, _query(measure.expression, runs, self.by), fitted, self.meter, len(runs))
        self.clock_warnings.extend(one.warning for one in found)
        return {one.run for one in found if one.is_of_sensor and not PLACES.issuperset(self.by)}

    def _add(self, found: SideValues, measure: Compared, runs: list[Run]) -> None:
        if measure.series and not (runs := self._covered(found, measure.series, runs)):
            return
        keys = self.by if "rank" in self.by else (*self.by, "rank")
        by_rank = self._ask(measure.expression, runs, keys)
        whole = by_rank if measure.adds_up else self._ask(measure.expression, runs, self.by)
        found.unit = whole.units["#value"]
        found.notes += [note for note in whole.notes if "_low and _high" not in note]  # of columns that are not shown
        of_ranks, of_runs = (dict(list(_numbers(result).groupby("run"))) for result in (by_rank, whole))
        misaligned = self._misaligned(measure, runs, whole)
        for run in runs:
            if run in misaligned:
                found.refusals.append(
                    f"A sensor's clock is off in run {run.name}, so its {measure.title} by context is withheld. "
                    "`hpcperf align STORE --apply` corrects that."
                )
                continue
            if run.name not in of_runs or of_runs[run.name]["#value"].isna().all():
                found.refusals.append(f"Run {run.name} has no {measure.title}.")
                continue
            rows = of_runs[run.name].dropna(subset="#value")
            own = found.runs[run] = RunValues(_by_context(self._contexts(of_runs[run.name]).sum(min_count=1)))
            own.is_fitted = "#value_low" in rows and bool(np.any(rows["#value_low"] != rows["#value_high"]))
            if "rank" not in self.by and run.name in of_ranks:
                self._add_spread(own, of_ranks[run.name], ranks_of(run), measure.adds_up)

    def _contexts(self, rows: pd.DataFrame) -> "pd.api.typing.SeriesGroupBy":
        """The engine spells a key as the store does, so its columns are taken by position."""
        return rows["#value"].groupby([rows.iloc[:, 1 + index].astype(str) for index in range(len(self.by))])

    def _add_spread(self, own: RunValues, rows: pd.DataFrame, ranks: list[int], adds_up: bool) -> None:
        rows = rows[rows["rank"].isin(ranks)]
        groups = self._contexts(rows)
        lowest, highest = groups.min(), groups.max()
        if adds_up:  # a rank that never enters a context spends nothing in it
            lowest = lowest.where(groups.size() == self._ranks_in_place(rows, ranks), lowest.clip(upper=0))
        own.lowest, own.highest = _by_context(lowest), _by_context(highest)

    def _ranks_in_place(self, rows: pd.DataFrame, ranks: list[int]) -> "pd.Series | int":
        """How many ranks could have entered each context: under a key such as `node`, only those that are there."""
        places = [rows.iloc[:, 1 + index].astype(str) for index, key in enumerate(self.by) if key in PLACES]
        if not places:
            return len(ranks)
        return self._contexts(rows.assign(**{"#value": rows["rank"].groupby(places).transform("nunique")})).max()

    def _covered(self, found: SideValues, name: Name, runs: list[Run]) -> list[Run]:
        """The runs that the series covers, on all their nodes and for nearly all their time."""
        result = self._ask(Call("coverage", (name,)), runs, ("node",))
        rows, kept = _numbers(result), []
        for run in runs:
            own = rows[rows["run"] == run.name]
            nodes = len(own) if NONE in set(own["node"]) else max(len(own), len(run.nodes))
            coverage = own["#value"].sum() / max(nodes, 1)
            if coverage >= LEAST_COVERAGE:
                kept.append(run)
            elif own.empty:
                reasons = (note.removeprefix("Left out: ") for note in result.notes if f"Run {run.name} " in note)
                found.refusals.append(next(reasons, f"Run {run.name} has no {name.text}."))
            else:
                found.refusals.append(
                    f"Readings of {name.text} cover only {100 * coverage:.4g} % of the nodes and time of run "
                    f"{run.name}, and a comparison needs {100 * LEAST_COVERAGE:g} %."
                )
        return kept


def _numbers(result: Result) -> pd.DataFrame:
    rows = result.to_pandas()
    if not pd.api.types.is_numeric_dtype(rows["#value"]) and len(rows):
        raise HpcperfError("Only numbers can be compared, and the measure gives times or text.")
    return rows.assign(**{"#value": rows["#value"].to_numpy(float, na_value=np.nan)})


def _by_context(values: pd.Series) -> dict[Context, float]:
    return {key if isinstance(key, tuple) else (key,): value for key, value in values.items()}
