"""Aggregates over what a run recorded in its states, samples, messages and profiles."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from hpcperf.model.contexts import CONTEXT_KEYS
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import Array
from hpcperf.model.times import SECOND, Clock
from hpcperf.model.units import answer_unit, conversion
from hpcperf.query import states
from hpcperf.query.grouped import MOMENT, STATISTICS, Grouped, empty, finish, of_values, union_lengths
from hpcperf.query.partials import Partial
from hpcperf.query.points import BEYOND_SENDS, ONE, ROW, plan_points, point_keys
from hpcperf.query.reduction import Reduction
from hpcperf.query.scope import UNIT_REMEDY, Scope
from hpcperf.query.syntax import Call, Name, Node, Test, conjuncts
from hpcperf.query.totals import plan_run
from hpcperf.query.vocabulary import InTable, Measure, context_keys, run_keys
from hpcperf.query.work import Work, execute
from hpcperf.store.runs import LOCATION_KEYS, Run, RunTable

_SUMS = ("sum", "inclusive")


def aggregate_tables(
    scope: Scope, call: Call, measure: Measure, reduction: Reduction, formula: Node | None = None
) -> Grouped:
    """`formula` is arithmetic over the columns of the measure's table, to aggregate in its place."""
    name, function = measure.name, call.function
    is_own = formula is None and all(
        entry.column is None or name in ("duration", "calls", "messages") for entry in measure.tables
    )
    _check_function(call, measure, is_own)
    if is_own and name in ("elapsed", "time"):
        return _extent(scope, call, measure, reduction)
    is_time, is_count = is_own and name == "duration", is_own and name != "duration"
    statistics = frozenset(STATISTICS.get(function, ()))
    reduction = replace(
        reduction, statistics=statistics, inclusive=function == "inclusive" and not _is_inclusive(measure)
    )
    # Over traces, and for anything but a sum, `duration` is the length of each call.
    scan = states.CALLS if is_count else states.DURATION if function in _SUMS else states.CALL_LENGTHS
    if is_time and function not in _SUMS:
        scope.note(f"{call} ranges over calls, each from its enter to its leave, nested calls included.")
    of_calls = is_own and name in ("calls", "duration") and scan != states.DURATION
    if of_calls and "phase" in reduction.names and not reduction.names & {"region", "path"}:
        scope.note("A phase's calls are those of every region in it. For the phase's own, name it as the region.")
    pieces: list[Work] = []
    traced: dict[tuple[Run, str, float], list[RunTable]] = defaultdict(list)
    for found, entry in tables_in_scope(
        scope, measure, reduction, {"duration"} if scan != states.DURATION and is_own else set()
    ):
        if found.shape != "states":
            value = formula or (Name(found.column) if found.column else ONE)
            pieces += plan_points(scope, found.run, entry, reduction, value, raw=is_time)
        elif found.column and found.metric:
            unit = (entry.table.columns[found.column].metric or found.metric).unit
            if answer_unit(unit) != answer_unit(found.metric.unit):
                raise HpcperfError(
                    f"{name} has different units in run {found.run.name} ({unit!r} and {found.metric.unit!r}). "
                    "Import its sources again with --replace and one --column for it."
                )
            factor = conversion(unit, answer_unit(unit))[0]
            traced[found.run, found.column, factor].append(entry)
        elif is_time and entry.table.clock == Clock.ORDER:
            raise HpcperfError(
                f"The stamps of {entry.part.source.name} have no unit, so they give no duration. {UNIT_REMEDY}"
            )
        else:
            traced[found.run, scan, 1.0].append(entry)
    for (run, scanned, factor), entries in traced.items():
        pieces += plan_run(scope, run, entries, reduction, scanned, factor)
    partial = execute(
        scope, f"{call} over {listing(sorted({entry.shape for entry in measure.tables}))}", pieces, reduction
    )
    counts = is_count or function == "count"
    unit = "count" if counts else "s" if is_time else "" if formula else unit_in_tables(measure)
    counts = counts or (name == "bytes" and function in _SUMS and all(t.shape == "messages" for t in measure.tables))
    if not len(partial):
        return empty(len(reduction.keys), unit, counts)
    if function in _SUMS and not is_own and formula is None:
        _check_sum(call, measure, reduction, partial)
    values = finish(replace(call, function="sum") if is_count and function == "count" else call, partial)
    return Grouped(partial.keys, values / SECOND if is_time and not counts else values, unit, counts)


def tables_in_scope(
    scope: Scope, measure: Measure, reduction: Reduction, also: set[str]
) -> list[tuple[InTable, RunTable]]:
    """The tables to read, once it is clear that they have the question's keys and a clock that fits it."""
    chosen, available, refusals = [], also | {ROW}, len(scope.refusals)
    for found in measure.tables:
        run = found.run
        available |= run_keys(run) | context_keys(run) | {"time"}
        for entry in run.tables(found.shape):
            table = entry.table
            available |= point_keys(table) if found.shape != "states" else set()
            clock = table.clock if entry.part.is_timed(found.shape) else None
            if (found.column and found.column not in table.columns) or not scope.accepts_clock(
                clock, f"run {run.name}", reduction
            ):
                continue
            if "time" in reduction.names and run.timebases != [entry.part.timebase]:
                raise HpcperfError(
                    f"The sources of run {run.name} are on different clocks. Anchor them with --start TIME --replace."
                )
            chosen.append((found, entry))
            scope.uses(entry.part, found.metric.name if found.metric else "")
            scope.wall_clocks |= {clock == Clock.UTC} if "time" in reduction.keys or measure.name == "time" else set()
            _note_rules(scope, found, reduction)
    if lacking := sorted(reduction.names - available):
        raise HpcperfError(
            f"{measure.name} has no key {lacking[0]!r}. Its keys are: {listing(sorted(available - {ROW}), 30)}."
        )
    if not chosen and len(scope.refusals) > refusals:
        raise HpcperfError(scope.refusals[refusals])
    if (
        "time" in reduction.keys
        and not reduction.step
        and measure.name != "time"
        and any(f.shape == "states" for f, _ in chosen)
    ):
        raise HpcperfError("Grouping by time needs the length of a bin, as in GROUP BY time(1s).")
    return chosen


def _note_rules(scope: Scope, found: InTable, reduction: Reduction) -> None:
    if "phase" in reduction.names and not found.run.marks_phases and found.run.attributes:
        scope.note(f"Run {found.run.name} marks no phases, so its phases are its activities (--phase marks some).")
    if found.shape == "messages" and not reduction.names & BEYOND_SENDS:
        scope.note(
            "Messages are point-to-point sends; a question that names `kind` also covers receives and collectives."
        )
    if found.shape == "profiles" and "time" in reduction.names:
        scope.note("A window of a profile counts whole, at its start.")
    if "rank" in reduction.names and found.run.has_reduced_totals:
        scope.note(f"Run {found.run.name} holds totals that were already reduced over ranks; their rank is (none).")


def unit_in_tables(measure: Measure) -> str:
    units = {
        answer_unit(entry.metric.unit) if entry.metric else "B" * ("bytes" in measure.name) for entry in measure.tables
    }
    if len(units) > 1:
        raise HpcperfError(
            f"{measure.name} has different units in different runs ({listing(sorted(map(repr, units)))}). Name one run."
        )
    return units.pop()


def _is_inclusive(measure: Measure) -> bool:
    return any(entry.metric and entry.metric.kind == Kind.INCLUSIVE for entry in measure.tables)


def _check_function(call: Call, measure: Measure, is_own: bool) -> None:
    name, function = measure.name, call.function
    per_rank = f"Name the unit to range over, as in {function}(sum({Name(name)}) PER rank)."
    over_states = any(entry.shape == "states" for entry in measure.tables)
    if function in ("integral", "coverage", "baseline", "rise"):
        raise HpcperfError(f"{call}: {name} is not a series over time. Use sum({Name(name)}).")
    if is_own and name == "time":
        if function not in ("min", "max"):
            raise HpcperfError(f"{call}: time is a key, and takes only min and max. The time spent is sum(duration).")
    elif function in _SUMS or (is_own and name == "elapsed" and function in ("mean", "min", "max", "std")):
        return
    elif is_own and name == "duration":
        if not all(entry.shape == "states" for entry in measure.tables):
            raise HpcperfError(f"{call} ranges over calls, and a profile or samples hold only totals. {per_rank}")
    elif (is_own and function != "count") or (over_states and not is_own) or name == "elapsed":
        raise HpcperfError(f"{call}: {name} is an amount, with no rows of its own to range over. {per_rank}")


def _check_sum(call: Call, measure: Measure, reduction: Reduction, partial: Partial) -> None:
    """A sum of one record is that record. Beyond that, only amounts add up."""
    kinds = {entry.metric.kind for entry in measure.tables if entry.metric} - {Kind.DELTA, Kind.EXCLUSIVE}
    fixed = {
        str(test.subject) for test in conjuncts(reduction.where) if isinstance(test, Test) and test.operator == "="
    }
    if (
        not kinds
        or partial.statistics["count"].max() == 1
        or (kinds == {Kind.INCLUSIVE} and "path" in fixed | set(reduction.keys))
    ):
        return
    name = Name(measure.name)
    reasons = {
        Kind.INCLUSIVE: "it includes what is nested, which a sum over paths would count again. Add GROUP BY path",
        Kind.COUNTER: f"it is a running total. Use increase({name}) by rank, or import it as a series",
    }
    kind = min(kinds)
    reason = reasons.get(kind, f"it is of the kind {kind}, and a sum of those means nothing. Use mean, min or max")
    raise HpcperfError(f"{call} is refused: {reason}.")


def _extent(scope: Scope, call: Call, measure: Measure, reduction: Reduction) -> Grouped:
    """Wall-clock time: from first to last event, or, by context, the time when any location was in the context."""
    placing = {"time", *LOCATION_KEYS}.union(*(run_keys(entry.run) - entry.run.attributes for entry in measure.tables))
    by_context = bool(reduction.names - placing or reduction.names & set(CONTEXT_KEYS))
    is_union = measure.name == "elapsed" and (by_context or "time" in reduction.names)
    per_run = replace(reduction, keys=(*reduction.keys, "run"), inclusive=call.function == "inclusive")
    per_run = replace(per_run, statistics=frozenset({"union" if is_union else "span"}))
    pieces: list[Work] = []
    traced: dict[Run, list[RunTable]] = defaultdict(list)
    for found, entry in tables_in_scope(scope, measure, reduction, set()):
        if entry.table.clock == Clock.ORDER:
            raise HpcperfError(
                f"The stamps of {entry.part.source.name} have no unit, so they give no time. {UNIT_REMEDY}"
            )
        if len(found.run.timebases) > 1:
            raise HpcperfError(
                f"The traces of run {found.run.name} are on different clocks. Anchor them with --start TIME --replace."
            )
        if found.shape == "states":
            traced[found.run].append(entry)
        elif is_union:
            raise HpcperfError(
                f"{call}: run {found.run.name} has only samples, which give no wall-clock time by context or in a "
                "window. Ask for sum(duration) or count(*) FROM samples."
            )
        elif entry.part.is_timed(found.shape):
            pieces += plan_points(scope, found.run, entry, per_run, None)
    for run, entries in traced.items():
        pieces += plan_run(scope, run, entries, per_run, states.DURATION if by_context else states.EXTENT)
    partial = execute(scope, f"{call}, as a {'union of spans' if is_union else 'first and last time'}", pieces, per_run)
    unit = "s" if measure.name == "elapsed" else MOMENT
    if not len(partial):
        return empty(len(reduction.keys), unit)
    values: Array
    if unit == MOMENT:
        origins = {name: 0 if run.clock == Clock.UTC else run.start for name, run in scope.catalog.runs.items()}
        values = partial.statistics["start" if call.function == "min" else "end"] - np.array(
            [origins[n] for n in partial.keys[-1]]
        )
    else:
        values = union_lengths(partial) if is_union else partial.statistics["end"] - partial.statistics["start"]
    over_runs = of_values(partial.keys[:-1], values)
    values = finish(call, over_runs)
    return Grouped(over_runs.keys, values if unit == MOMENT else values / SECOND, unit)
