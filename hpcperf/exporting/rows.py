"""A shape's rows that meet a condition, in batches of bounded size, with the units of answers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.shapes import MISSING, NONE, Array, Shape, as_floats, is_missing
from hpcperf.model.times import SECOND, Clock
from hpcperf.model.units import answer_unit, conversion
from hpcperf.query.conditions import truth
from hpcperf.query.points import BEYOND_SENDS, plan_points, point_keys
from hpcperf.query.reduction import Reduction
from hpcperf.query.rows import Rows
from hpcperf.query.scope import Scope
from hpcperf.query.states import block_locations, block_ranges, counted_contexts, state_ends, state_keys
from hpcperf.query.syntax import Name
from hpcperf.query.values import Coded, Column
from hpcperf.query.vocabulary import context_keys, run_keys
from hpcperf.store.runs import Run, RunTable
from hpcperf.store.series import Series, convert
from hpcperf.store.tables import ChunkReader

_PLACES = ("node", "rank", "thread", "location_kind", "device")


@dataclass
class Selection:
    schema: pa.Schema
    units: dict[str, str]
    batches: Iterator[pa.Table]


def _time_type(clock: Clock | None) -> Any:
    return pa.timestamp("ns", "UTC") if clock == Clock.UTC else pa.int64() if clock == Clock.ORDER else pa.float64()


def _array(column: Column, kind: Any, origin: int | None = None) -> Any:
    """With an `origin`, the column holds times; those with no wall clock become seconds from it."""
    if isinstance(column, Coded):
        texts = pa.array([None if value == NONE else str(value) for value in column.values], pa.string())
        return texts.take(column.codes % len(texts)).cast(kind)
    if origin is not None and pa.types.is_floating(kind):
        return pa.array((column - origin) / SECOND)
    return pa.array(column, mask=is_missing(column)).cast(kind, safe=False)


def _batch(scope: Scope, rows: Rows, schema: pa.Schema) -> pa.Table:
    holds = truth(
        scope.where,
        lambda n: rows.key(n.text) if isinstance(n, Name) else None,
        rows.origin,
        spans=rows.end is not None,
    )
    rows = rows.take(np.flatnonzero(np.broadcast_to(holds, rows.size) == 1))
    columns = [
        _array(rows.key(field.name), field.type, rows.origin if field.name in ("time", "start", "end") else None)
        if rows.depends_on(field.name) or field.name in rows.constants or field.name == "run"
        else pa.nulls(rows.size, field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def _check(scope: Scope, shape: str, keys: set[str], clocks: set[Clock | None], owner: str) -> None:
    if lacking := sorted(Reduction((), scope.where).names - keys):
        raise HpcperfError(f"{shape} have no key {lacking[0]!r}. Their keys are: {listing(sorted(keys), 30)}.")
    if len(clocks - {None}) > 1:
        raise HpcperfError(f"The {shape} are on different kinds of clock. Choose some with --run or --where.")
    for clock in clocks:
        if not scope.accepts_clock(clock, owner, Reduction((), scope.where)):
            raise HpcperfError(scope.refusals[-1])


def rows_of_run(scope: Scope, run: Run, shape: Shape) -> Selection:
    if not (tables := run.tables(shape)):
        held = [
            name for name in ("states", "samples", "messages", "profiles") if any(name in p.tables for p in run.parts)
        ]
        raise HpcperfError(f"Run {run.name} has no {shape}. It has: {listing(held) or 'series only'}.")
    clocks = {entry.table.clock if entry.part.is_timed(shape) else None for entry in tables}
    own = {name for entry in tables for name in point_keys(entry.table)} - {"call"}
    _check(scope, shape, own | run_keys(run) | context_keys(run), clocks, f"run {run.name}")
    clock = next(iter(clocks - {None}), None)
    types = {name: _time_type(clock) for name in (["start", "end"] if shape == "states" else ["time"] if clock else [])}
    units = dict.fromkeys(types if clock == Clock.RELATIVE else (), "s")
    types |= dict.fromkeys(["run", *_PLACES], pa.string()) | {"rank": pa.int64()}
    is_joined = run.has("states") and all([entry.part.timebase] == run.timebases for entry in tables)
    if is_joined or all("context" in entry.table.columns for entry in tables):
        types |= dict.fromkeys(
            ["phase", "activity", "region", "path", *sorted(run.attributes - {"region"})], pa.string()
        )
        types |= dict.fromkeys(sorted(state_keys(run)) if is_joined else [], pa.int64())
    if shape == "states":
        types |= {"duration": pa.float64(), "call": pa.float64()}
        units |= {"duration": "s", "call": "s"}
    for name in sorted(own - {"time", "sender", "receiver"}):
        infos = [entry.table.columns[name] for entry in tables if name in entry.table.columns]
        metrics = [info.metric for info in infos if info.metric]
        is_whole = all(info.dtype == "int64" for info in infos) and all(m.unit == answer_unit(m.unit) for m in metrics)
        is_text = not infos or any(info.is_text for info in infos)
        types[name] = pa.string() if is_text else pa.int64() if is_whole else pa.float64()
        units |= {name: answer_unit(metrics[0].unit)} if metrics else {}
    schema = pa.schema(types.items())
    scan = _states if shape == "states" else _points
    names = tuple(name for name in types if name not in ("start", "end") and (shape != "states" or name not in units))
    for entry in tables:
        scope.uses(entry.part)
    found = (rows for entry in tables for rows in scan(scope, run, entry, names))
    return Selection(schema, units, (_batch(scope, rows, schema) for rows in found))


def _points(scope: Scope, run: Run, entry: RunTable, names: tuple[str, ...]) -> Iterator[Rows]:
    beyond = tuple(BEYOND_SENDS) if entry.table.shape == "messages" else ()
    timed = tuple(name for name in names if name != "time" or entry.part.is_timed(entry.table.shape))
    reader = ChunkReader()
    for piece in plan_points(scope, run, entry, Reduction((*timed, *beyond), scope.where), None):
        yield from piece.scan(reader)


def _states(scope: Scope, run: Run, entry: RunTable, names: tuple[str, ...]) -> Iterator[Rows]:
    """A state that a bound on the time cuts keeps its part of each counter, and its call only if its end is kept."""
    reader, table, reduction = ChunkReader(), entry.table, Reduction(names, scope.where)
    counted = counted_contexts(run, reduction)
    for first, last in block_ranges(table, scope.wanted_blocks(run, entry)):
        stored = {name: reader.blocks(table, name, first, last) for name in {*table.columns, "call", *state_keys(run)}}
        end = state_ends(table, first, last, stored["time"])
        stored |= {"context": entry.contexts[stored["context"]], "location": block_locations(entry, first, last)}
        rows = Rows(len(end), dict(stored), run, origin=run.start, end=end, extras={"from": stored["time"], "to": end})
        rows = reduction.cut(rows.take(np.flatnonzero(counted[stored["context"]])))
        assert rows.end is not None
        length, whole = rows.end - rows.ids("time"), rows.extras["to"] - rows.extras["from"]
        columns: dict[str, Column] = {"start": rows.ids("time"), "end": rows.end, "duration": length / SECOND}
        columns["call"] = as_floats(np.where(rows.end == rows.extras["to"], rows.ids("call"), MISSING)) / SECOND
        for name, metric in ((name, info.metric) for name, info in table.columns.items() if info.metric):
            gains = convert(as_floats(rows.ids(name)), *conversion(metric.unit, answer_unit(metric.unit)))
            columns[name] = gains * np.where(length == whole, 1, length / np.maximum(whole, 1))
        yield replace(rows, columns=rows.columns | columns)


def rows_of_series(scope: Scope, run: Run | None) -> Selection:
    """A row for each reading. With a run, those of its own series, and of its nodes' while it lasted."""
    chosen = [series for series in scope.catalog.series if _is_of(series, run) and scope.may_hold(series.keys())]
    if not chosen:
        raise HpcperfError("No series of the store matches.")
    keys = list(dict.fromkeys(["metric", "node", *(key for series in chosen for key in series.keys())]))  # noqa: SIM118
    keys += ["run"] if any(series.run for series in chosen) else []
    _check(scope, "series", {"time", *keys}, {series.clock for series in chosen}, "the series")
    types = {"time": _time_type(chosen[0].clock)} | dict.fromkeys(keys, pa.string())
    schema = pa.schema((types | {"value": pa.float64(), "unit": pa.string(), "kind": pa.string()}).items())
    found = (rows for series in chosen for rows in _readings(scope, series, run))
    units = {"time": "s"} if chosen[0].clock == Clock.RELATIVE else {}
    return Selection(schema, units, (_batch(scope, rows, schema) for rows in found))


def _is_of(series: Series, run: Run | None) -> bool:
    if run is None or series.run:
        return run in (None, series.run)
    return series.node in run.nodes and series.timebase in run.timebases


def _readings(scope: Scope, series: Series, run: Run | None) -> Iterator[Rows]:
    scope.reads(series)
    reader, origin = ChunkReader(), scope.origin_for(series.timebase, series.run or run)
    start, end = (run.start, run.end + 1) if run and not series.run else (series.first, series.last + 1)
    keys = series.keys() | {"unit": series.unit, "kind": str(series.metric.kind)}
    keys |= {"run": series.run.name} if series.run else {}
    block_starts: Array = np.concatenate([track.table.first[track.blocks] for track in series.tracks])
    for low, high in scope.windows(origin, start, end):
        edges = np.unique(np.clip(np.r_[low, block_starts, high], low, high)).tolist()
        for first, stop in pairwise(edges):
            time, value, _ = series.read(reader, first, stop)
            kept = slice(*np.searchsorted(time, [first, stop]))
            yield Rows(len(time[kept]), {"time": time[kept], "value": value[kept]}, constants=keys, origin=origin)
