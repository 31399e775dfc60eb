"""Evaluates each aggregate on its own shape, and joins the results on their keys."""

from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from hpcperf.model.errors import HpcperfError
from hpcperf.model.jobs import MOMENTS
from hpcperf.model.shapes import MISSING, Array, as_floats
from hpcperf.model.times import SECOND
from hpcperf.query.binding import aggregates_in
from hpcperf.query.calendar import MONTH, follows_calendar
from hpcperf.query.conditions import evaluate
from hpcperf.query.grouped import MOMENT, Grouped, empty, finish, of_values
from hpcperf.query.job_tables import PLACE_KEYS, aggregate_jobs
from hpcperf.query.reduction import Reduction
from hpcperf.query.rows import JOB
from hpcperf.query.scope import Scope
from hpcperf.query.series_aggregates import aggregate_series
from hpcperf.query.syntax import Arithmetic, Call, Duration, Literal, Name, Node
from hpcperf.query.table_aggregates import aggregate_tables, unit_in_tables
from hpcperf.query.units import unit_of, unit_of_formula
from hpcperf.query.values import Column, encode, group_keys, is_unattributed, join_keys
from hpcperf.query.vocabulary import (
    ATTRIBUTED,
    POINT_SHAPES,
    PUE_PARTS,
    RECORD_SHAPES,
    Measure,
    all_measures,
    find_measure,
    has_metric,
    record_columns,
)

_LINEAR = ("sum", "inclusive", "integral", "increase")


@dataclass
class Joined:
    """Keys and aggregates, side by side."""

    size: int
    columns: dict[Node, Array]
    units: dict[Node, str]
    #: The intervals of the aggregates that have them, as in `Grouped`.
    bounds: dict[Node, Array] = field(default_factory=dict)

    def lookup(self, node: Node) -> Column | None:
        if isinstance(node, Arithmetic) and MOMENT in map(self.unit, (node.left, node.right)):
            return self.values(node)
        return encode(self.columns[node]) if node in self.columns else None

    def take(self, rows: Array) -> "Joined":
        columns = {node: values[rows] for node, values in self.columns.items()}
        return Joined(len(rows), columns, self.units, {node: ends[:, rows] for node, ends in self.bounds.items()})

    def interval(self, expression: Node) -> Array | None:
        """Arithmetic keeps an interval if just one of its terms has one. Two would not be independent."""
        uncertain = _uncertain_terms(expression, self.bounds)
        if len(uncertain) != 1:
            return None
        term = uncertain[0]
        ends = [replace(self, columns=self.columns | {term: end}).values(expression) for end in self.bounds[term]]
        low, high, figure = np.minimum(*ends), np.maximum(*ends), self.values(expression)
        return np.where((low <= figure) & (figure <= high), [low, high], np.nan)  # a divisor's may hold zero

    def values(self, expression: Node) -> Array:
        if expression in self.columns:
            return self.columns[expression]
        self.unit(expression)
        if isinstance(expression, Arithmetic) and MOMENT in map(self.unit, (expression.left, expression.right)):
            later, earlier = self.values(expression.left), self.values(expression.right)
            return np.where(is_unattributed(later) | is_unattributed(earlier), np.nan, (later - earlier) / SECOND)
        if (values := evaluate(expression, self.lookup)) is None:
            raise HpcperfError(f"{expression} is neither an aggregate nor a key of GROUP BY.")
        return np.array(np.broadcast_to(values, self.size), object if isinstance(values, str) else None)

    def unit(self, expression: Node) -> str:
        return unit_of(expression, self.units)


def _uncertain_terms(expression: Node, bounds: dict[Node, Array]) -> list[Node]:
    if isinstance(expression, Arithmetic):
        return _uncertain_terms(expression.left, bounds) + _uncertain_terms(expression.right, bounds)
    return [expression] if expression in bounds else []


def reduction_for(scope: Scope, keys: tuple[Node, ...]) -> Reduction:
    steps = [key.arguments[0] for key in keys if isinstance(key, Call) and key.function == "time"]
    names = [key.text if isinstance(key, Name) else "time" for key in keys]
    if len(steps) + sum(isinstance(key, Name) for key in keys) < len(keys) or names.count("time") > 1:
        raise HpcperfError("GROUP BY and PER take keys, such as phase or rank, and at most one time(...).")
    step = (steps[0].nanoseconds if isinstance(steps[0], Duration) else MONTH) if steps else None
    zone = scope.zone if step and scope.zone and follows_calendar(step, scope.zone) else None
    if zone and zone != "UTC":
        scope.note(f"Bins begin at midnight in {zone}; their times are shown in UTC.")
    return Reduction(tuple(names), scope.where, step, zone=zone)


def join(scope: Scope, calls: list[Call], keys: tuple[Node, ...]) -> Joined:
    results = {call: aggregate(scope, call, keys) for call in dict.fromkeys(calls)}
    # Groups that have no value come last, so that they add rows and fill none.
    pieces = [result.keys for result in results.values()] + [r.also for r in results.values() if r.also]
    sizes = [len(result.values) for result in results.values()] + [len(also[0]) for also in pieces[len(results) :]]
    stacked = [join_keys([piece[index] for piece in pieces]) for index in range(len(keys))]
    groups, first = group_keys(stacked, sum(sizes))
    size = len(first) if keys else 1
    columns: dict[Node, Array] = {key: values[first] for key, values in zip(keys, stacked, strict=True)}
    moments = ("time", *(MOMENTS if scope.catalog.jobs.parts or scope.source == "steps" else ()))
    scope.wall_clocks |= {True for key in keys if str(key) in moments[1:]}
    units: dict[Node, str] = {key: MOMENT for key in keys if str(key) in moments or isinstance(key, Call)}
    bounds: dict[Node, Array] = {}
    for (call, result), rows in zip(results.items(), np.split(groups, np.cumsum(sizes)[:-1]), strict=False):
        absent = 0 if result.counts else np.nan if result.values.dtype.kind == "f" else MISSING
        columns[call], units[call] = np.full(size, absent, result.values.dtype), result.unit
        columns[call][rows] = result.values
        if result.bounds is not None:
            bounds[call] = np.full((2, size), np.nan)
            bounds[call][:, rows] = result.bounds
    return Joined(size, columns, units, bounds)


def measure_of(scope: Scope, argument: Name) -> Measure:
    if argument.text != "*":
        return find_measure(scope, argument.text)
    if scope.source is None and any(run.has("samples") for run in scope.runs()) and not scope.catalog.jobs.parts:
        scope.note("count(*) counts samples.")
        return find_measure(scope, "samples")
    if scope.source not in POINT_SHAPES:
        raise HpcperfError(
            "count(*) needs FROM jobs, steps, logs, samples or messages. Calls are sum(calls), readings count(METRIC)."
        )
    return replace(find_measure(scope, "time"), name=scope.source or "")


def aggregate(scope: Scope, call: Call, keys: tuple[Node, ...]) -> Grouped:
    argument, reduction = call.arguments[0], reduction_for(scope, keys)
    if call.distinct:
        return _distinct(scope, argument, keys)
    if call.per:
        return _nested(scope, call, keys)
    if is_of_jobs(scope, argument, reduction.names):
        scope = replace(scope, source="jobs")
    if scope.source in RECORD_SHAPES:
        return aggregate_jobs(scope, call, reduction)
    if call.function == "rise" and isinstance(argument, Name):
        return _rise(scope, call, keys)
    if isinstance(argument, Name) and argument.text.casefold() == "pue" and not has_metric(scope.catalog, "pue"):
        return _pue(scope, call, keys)
    if not isinstance(argument, Name):
        return _of_formula(scope, call, keys)
    if argument.text == "*" and call.function != "count":
        raise HpcperfError(f"{call}: only count takes *.")
    measure = measure_of(scope, argument)
    return (aggregate_tables if measure.tables else aggregate_series)(scope, call, measure, reduction)


def is_of_jobs(scope: Scope, measure: Node, keys: set[str]) -> bool:
    """Whether a measure with no FROM is a column of the job log. `elapsed` is, if the question is about jobs alone."""
    catalog, names = scope.catalog, {name.casefold() for name in measure.names()}
    if scope.source or not catalog.jobs.parts or not names:
        return False
    columns = {name.casefold() for name in record_columns(catalog.jobs)} - set(ATTRIBUTED)
    is_about_jobs = not catalog.runs or (keys & set(catalog.jobs.names) and keys <= {"time", *catalog.jobs.names})
    elsewhere = {name.casefold() for name in all_measures(catalog)} - ({"elapsed"} if is_about_jobs else set())
    return names <= columns and not names & elsewhere


def _distinct(scope: Scope, key: Node, keys: tuple[Node, ...]) -> Grouped:
    """The values of a key that have jobs, time or readings, whichever the question is about."""
    catalog, named = scope.catalog, reduction_for(scope, (*keys, key)).names
    of_jobs = catalog.jobs.parts and named <= {*catalog.jobs.names, *PLACE_KEYS}
    inner: Node = Call("count", (Name("*"),))
    if not scope.source and of_jobs and (named & set(catalog.jobs.names) or not catalog.series):
        scope = replace(scope, source="jobs")
    elif not scope.source:
        metrics = sorted({series.metric.name for series in catalog.series if named <= {*series.keys(), "time"}})
        counts: list[Node] = [Call("count", (Name(metric),)) for metric in metrics]
        if any(run.has("states") or run.has("profiles") for run in catalog.runs.values()) and (
            not counts or named - {*PLACE_KEYS, "time"}
        ):
            counts = [Call("sum", (Name("duration"),))]
        inner = reduce(lambda a, b: Arithmetic("+", a, b), counts or [Call("sum", (Name("samples"),))])
    return _nested(scope, Call("count", (inner,), per=(key,)), keys)


def _nested(scope: Scope, call: Call, keys: tuple[Node, ...]) -> Grouped:
    if call.function not in ("sum", "mean", "min", "max", "std", "count", "percentile"):
        raise HpcperfError(f"{call}: PER goes with sum, mean, min, max, std, count or percentile.")
    inner_keys = tuple(dict.fromkeys((*keys, *call.per)))
    inner = join(scope, aggregates_in(call.arguments[0]), inner_keys)
    if call.function != "sum":
        real = ~np.any([is_unattributed(inner.columns[key]) for key in call.per], axis=0)
        if not real.all():
            scope.note(f"{call} leaves out what belongs to no {' or '.join(map(str, call.per))}.")
        inner = inner.take(np.flatnonzero(real))
    values = inner.values(call.arguments[0])
    values = as_floats(values) if values.dtype.kind == "i" and np.any(values == MISSING) else values
    partial = of_values([inner.columns[key] for key in keys], values)
    counts = call.function == "count"
    unit = "count" if counts else inner.unit(call.arguments[0])
    return (
        Grouped(partial.keys, finish(call, partial), unit, counts) if len(partial) else empty(len(keys), unit, counts)
    )


def _between_aggregates(scope: Scope, expression: Node, keys: tuple[Node, ...]) -> Grouped:
    joined = join(scope, aggregates_in(expression), keys)
    values, unit = joined.values(expression), joined.unit(expression)
    return Grouped([joined.columns[key] for key in keys], values, unit, bounds=joined.interval(expression))


def _pue(scope: Scope, call: Call, keys: tuple[Node, ...]) -> Grouped:
    """The facility's energy over the IT energy, for the time in which both are measured."""
    if call.function == "coverage":
        return aggregate(scope, Call("coverage", (Name(PUE_PARTS[1]),)), keys)
    if call.function != "mean":
        raise HpcperfError(
            f"{call}: PUE is a ratio of energies. Ask for mean(pue), or for {call.function}(mean(pue) PER time(1h))."
        )
    return _between_aggregates(scope, Arithmetic("/", *(Call("sum", (Name(part),)) for part in PUE_PARTS)), keys)


def _rise(scope: Scope, call: Call, keys: tuple[Node, ...]) -> Grouped:
    """The mean during a job or run less the mean before it, for each sensor; and then the mean of those."""
    named = {name for node in (*keys, scope.where) if node for name in node.names()}
    is_of_run = not scope.catalog.jobs.parts or "run" in named
    measure = find_measure(scope, call.arguments[0].names().pop())
    labels = {"node"} if measure.metered else set().union(*(series.keys() for series in measure.series))
    per = (*map(Name, sorted(labels - {"rank", "thread"})), Name("run" if is_of_run else JOB))
    difference = Arithmetic("-", Call("mean", call.arguments), Call("baseline", call.arguments))
    inner = join(scope, aggregates_in(difference), tuple(dict.fromkeys((*keys, *per))))
    inner = inner.take(np.flatnonzero(~is_unattributed(inner.columns[per[-1]])))
    scope.note(
        f"{call} is the mean during each {'run' if is_of_run else 'job'} less its baseline, averaged over the sensors."
    )
    partial, unit = of_values([inner.columns[key] for key in keys], inner.values(difference)), inner.unit(difference)
    grouped = (
        Grouped(partial.keys, finish(replace(call, function="mean"), partial), unit)
        if len(partial)
        else empty(len(keys), unit)
    )
    return replace(grouped, also=[inner.columns[key] for key in keys])


def _of_formula(scope: Scope, call: Call, keys: tuple[Node, ...]) -> Grouped:
    """Columns of one table combine row by row. Other measures have no rows in common, so the aggregate moves inside."""
    formula = call.arguments[0]
    measures = {name: find_measure(scope, name) for name in sorted(formula.names())}
    if not measures:
        raise HpcperfError(f"{call} names no measure.")
    places = {tuple((entry.run, entry.shape, entry.column is None) for entry in m.tables) for m in measures.values()}
    some = next(iter(measures.values()))
    if len(places) == 1 and some.tables and all(entry.shape != "states" and entry.column for entry in some.tables):

        def to_columns(node: Node) -> Node:
            return (
                Name(measures[node.text].tables[0].column or "") if isinstance(node, Name) else node.mapped(to_columns)
            )

        unit = unit_of_formula(formula, {Name(name): unit_in_tables(measure) for name, measure in measures.items()})
        grouped = aggregate_tables(
            scope, call, replace(some, name=str(formula)), reduction_for(scope, keys), to_columns(formula)
        )
        return replace(grouped, unit=grouped.unit or unit)
    return _between_aggregates(scope, _moved_inside(call, formula), keys)


def _moved_inside(call: Call, formula: Node) -> Node:
    """Rewrite f(a + b) as f(a) + f(b), and f(2 * a) as 2 * f(a), wherever that is an identity."""
    if isinstance(formula, Name):
        return replace(call, arguments=(formula, *call.arguments[1:]))
    if isinstance(formula, Arithmetic) and call.function != "count":
        left, right, function = formula.left, formula.right, call.function
        constant = next((side for side in (right, left) if not side.names()), None)
        adds, keeps_order = formula.operator in "+-", not (formula.operator == "-" and constant is left)
        if constant is None:
            holds = adds and function in (*_LINEAR, "mean")
        elif adds:
            holds = function == "mean" or (keeps_order and function in ("min", "max", "percentile", "first", "last"))
        else:
            positive = isinstance(constant, Literal) and not isinstance(constant.value, str) and constant.value > 0
            holds = (formula.operator == "*" or constant is right) and (positive or function in (*_LINEAR, "mean"))
        if holds:
            return Arithmetic(formula.operator, *(_moved_inside(call, s) if s.names() else s for s in (left, right)))
    raise HpcperfError(
        f"{call} cannot be worked out row by row, since its terms are not columns of one table. Do the arithmetic "
        "between aggregates, as in sum(a) / sum(b), or within bins, as in max(mean(a) * mean(b) PER time(1min))."
    )
