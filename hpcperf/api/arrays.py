"""The store as lazy xarray: grids of a measure, and the raw shapes."""

import uuid
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from hpcperf.api.arguments import Length, nanoseconds
from hpcperf.model.contexts import CONTEXT_KEYS
from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.jobs import MOMENTS
from hpcperf.model.shapes import MISSING, NONE, Array, Shape, as_floats, missing_value
from hpcperf.model.times import Clock, format_duration
from hpcperf.model.units import answer_unit
from hpcperf.parallel import task_graph
from hpcperf.query.aggregates import aggregate
from hpcperf.query.cube import Grid, time_coordinate
from hpcperf.query.log_tables import LogTable, Opener
from hpcperf.query.scope import Scope
from hpcperf.query.states import block_locations, block_ranges, states_at, unplaced
from hpcperf.store.catalog import Catalog
from hpcperf.store.records import Records
from hpcperf.store.runs import LOCATION_KEYS, Run, RunTable
from hpcperf.store.series import Series
from hpcperf.store.tables import ChunkReader

MAX_BINS = 50_000_000
_CHUNK_CELLS, _DEFAULT_BINS = 1 << 20, 2000
_RUN_SHAPES: tuple[Shape, ...] = ("states", "samples", "messages", "profiles")


def _lazy(tasks: list[Callable[[], Array]], chunks: tuple[tuple[int, ...], ...], dtype: Any) -> Any:
    """An array whose chunks follow each other along its last dimension."""
    name = f"hpcperf-{uuid.uuid4().hex}"
    graph = task_graph([(name, *[0] * (len(chunks) - 1), index) for index in range(len(tasks))], tasks)
    return da.Array(graph, name, chunks, meta=np.empty([0] * len(chunks), dtype))


def grid_array(grid: Grid, step: Length | None) -> xr.DataArray:
    shape = [len(values) for values in grid.coordinates.values()]
    length = grid.step_for(_DEFAULT_BINS * int(np.prod(shape))) if step is None else nanoseconds(step, "step")
    if length <= 0 or grid.length(length) > MAX_BINS:
        raise HpcperfError(
            f"A step of {step} gives more than {MAX_BINS:,} bins of time, the limit. Choose a longer one."
        )
    first, stop = grid.bins(length)
    # Planning alone finds the unit, and raises now what computing would raise later.
    scope = Scope(grid.catalog, grid.window(length, first, stop), plan_only=True)
    unit = aggregate(scope, grid.call(grid.function), grid.keys(length)).unit
    edges = [*range(first, stop, max(_CHUNK_CELLS // max(int(np.prod(shape)), 1), 1)), stop]
    tasks = [partial(grid.values, length, low, high) for low, high in pairwise(edges)]
    data = _lazy(list(tasks), (*((size,) for size in shape), tuple(np.diff(edges).tolist())), float)
    coordinates: dict[str, Any] = grid.coordinates | {"time": time_coordinate(grid, length)}
    if "rank" in coordinates:
        coordinates["node"] = "rank", grid.rank_nodes()
    attributes = {"units": unit, "aggregate": grid.function, "step": format_duration(length), "notes": scope.notes}
    array = xr.DataArray(data, coordinates, [*grid.coordinates, "time"], grid.measure, attributes)
    array["time"].attrs = {} if grid.on_wall_clock else {"units": "s"}
    return array


def shape_dataset(catalog: Catalog, shape: str, run: Run | None) -> xr.Dataset:
    if shape == "series":
        every = catalog.unmerged().series
        return _series_dataset([one for one in every if not (run and one.run) or one.run.name == run.name])
    if shape == "logs":
        return _logs_dataset(catalog)
    if shape in ("jobs", "steps"):
        return _records_dataset(catalog.jobs if shape == "jobs" else catalog.steps)
    if shape not in (*_RUN_SHAPES, "contexts") or run is None:
        shapes = (*_RUN_SHAPES, "contexts", "series", "jobs", "steps", "logs")
        raise HpcperfError(f"There is no shape {shape!r}. {nearest(shape, shapes)}")
    contexts = {
        key: ("context_id", run.context_values(key))
        for key in (*CONTEXT_KEYS, *sorted(run.attributes - set(CONTEXT_KEYS)))
    }
    if shape == "contexts":
        frames = run.tree.frames
        own = {
            "parent": run.parents,
            "attribute": np.array([f.attribute for f in frames], object),
            "value": np.array([f.value for f in frames], object),
        }
        variables = contexts | {name: ("context_id", values) for name, values in own.items()}
        return (
            xr.Dataset(variables, {"context_id": np.arange(len(frames))}, {"run": run.name})
            .rename(context_id="context")
            .chunk()
        )
    tables = [entry for known in _RUN_SHAPES if known == shape for entry in run.tables(known)]
    if not tables:
        held = listing(known for known in _RUN_SHAPES if run.has(known))
        raise HpcperfError(f"Run {run.name} has no {shape}. It has: {held or 'series only'}.")
    return _table_dataset(run, tables)


def _logs_dataset(catalog: Catalog) -> xr.Dataset:
    """Each part's lines are in order of time."""
    table, logs = LogTable(Scope(catalog, source="logs")), catalog.logs
    chunks, openers = zip(*table.openers(set(logs.names)), strict=True)
    sizes = tuple(len(chunk.rows()) if chunk.part.later else chunk.size for chunk in chunks)
    dtypes = {"line": "int64", "time": "datetime64[ns]" if logs.clock == Clock.UTC else "int64"}
    variables = {}
    for name in logs.names:
        dtype = "object" if name in logs.texts else dtypes.get(name, "float64")
        tasks: list[Callable[[], Array]] = [partial(_read_lines, opener, name, dtype) for opener in openers]
        variables[name] = (
            "row",
            _lazy(tasks, (sizes,), dtype),
            {"units": table.unit(name)} if name in logs.metrics else {},
        )
    return xr.Dataset(variables)


def _read_lines(opener: Opener, name: str, dtype: str) -> Array:
    values = opener().values(name)
    return as_floats(values) if dtype == "float64" else values.astype(dtype)


def _records_dataset(records: Records) -> xr.Dataset:
    if not records.parts:
        raise HpcperfError(f"The store holds no {records.shape}.")
    variables = {}
    for name in records.names:
        dtype = object if name in records.texts else "datetime64[ns]" if name in MOMENTS else float
        units = {"units": answer_unit(records.metrics[name].unit)} if name in records.metrics else {}
        variables[name] = "row", _lazy([partial(_read_records, records, name)], ((len(records),),), dtype), units
    return xr.Dataset(variables)


def _read_records(records: Records, name: str) -> Array:
    values = records.values(name)
    if name in records.texts:
        return np.asarray(records.labels(name)[values])
    return values.view("datetime64[ns]") if name in MOMENTS else as_floats(values)


def _table_dataset(run: Run, tables: list[RunTable]) -> xr.Dataset:
    pieces = [
        (entry, *span) for entry in tables for span in block_ranges(entry.table, np.arange(len(entry.table.track)))
    ]
    chunks = (tuple(int(entry.table.stop[last] - entry.table.start[first]) for entry, first, last in pieces),)
    columns = {name: info for entry in tables for name, info in entry.table.columns.items()}
    placed = all("context" in entry.table.columns or [entry.part.timebase] == run.timebases for entry in tables)
    derived = [
        "location",
        *LOCATION_KEYS[:3],
        *(("context", "iteration", "phase", "region") if placed and len(run.tree) > 1 else ()),
    ]
    on_wall_clock = all(entry.table.clock == Clock.UTC for entry in tables)
    variables = {}
    for name in dict.fromkeys([*derived, *columns]):
        info = columns.get(name)
        kinds = {entry.table.columns[name].dtype for entry in tables if name in entry.table.columns}
        is_text = info.is_text if info else name in ("node", "thread", "phase", "region")
        dtype = np.dtype(
            object
            if is_text
            else "datetime64[ns]"
            if name == "time" and on_wall_clock
            else float
            if "float64" in kinds
            else np.int64
        )
        tasks: list[Callable[[], Array]] = [
            partial(_read_column, run, entry, first, last, name, dtype) for entry, first, last in pieces
        ]
        attributes: dict[str, Any] = (
            {"units": info.metric.unit, "kind": str(info.metric.kind)} if info and info.metric else {}
        )
        attributes |= {"units": "ns"} if name == "call" or (name == "time" and not on_wall_clock) else {}
        variables[name] = "row", _lazy(tasks, chunks, dtype), attributes
    attributes = {"run": run.name, "missing_integer": MISSING} | ({} if on_wall_clock else {"start": run.start})
    return xr.Dataset(variables, attrs=attributes)


def _read_column(run: Run, entry: RunTable, first: int, last: int, name: str, dtype: np.dtype[Any]) -> Array:
    reader, table = ChunkReader(), entry.table
    locations = block_locations(entry, first, last)
    if info := table.columns.get(name):
        values = reader.blocks(table, name, first, last)
        if info.is_text:
            return np.asarray(table.labels(name)[values])
        values = entry.contexts[values] if name == "context" else as_floats(values) if dtype.kind == "f" else values
        return np.asarray(values.astype(dtype))
    if name == "location":
        return locations.astype(dtype)
    if name in LOCATION_KEYS:
        return np.asarray(run.location_values[name][locations])
    if name in CONTEXT_KEYS:
        return np.asarray(
            run.context_values(name)[_read_column(run, entry, first, last, "context", np.dtype(np.int64))]
        )
    if name in ("context", "iteration") and "context" not in table.columns:
        time, states = reader.blocks(table, "time", first, last), unplaced(len(locations), {name})[name]
        for block in range(first, last + 1):
            span = slice(table.start[block] - table.start[first], table.stop[block] - table.start[first])
            states_at(reader, run, int(locations[span.start]), time[span], {name: states[span]})
        return states.astype(dtype)
    return np.full(len(locations), NONE if dtype.kind == "O" else missing_value(dtype), dtype)


def _series_dataset(series: list[Series]) -> xr.Dataset:
    """Readings as they were imported, each with the keys, unit and kind of its series."""
    if not series:
        raise HpcperfError("The store holds no series.")
    blocks = [
        (index, track.table, block)
        for index, one in enumerate(series)
        for track in one.tracks
        for block in track.blocks.tolist()
    ]
    sizes = tuple(int(table.stop[block] - table.start[block]) for _, table, block in blocks)
    time = "datetime64[ns]" if all(one.clock == Clock.UTC for one in series) else "int64"
    variables: dict[str, Any] = {
        name: (
            "row",
            _lazy([partial(_read_readings, table, block, name, dtype) for _, table, block in blocks], (sizes,), dtype),
        )
        for name, dtype in (("time", time), ("value", "float64"))
    }
    described = [one.keys() | {"unit": one.metric.unit, "kind": str(one.metric.kind)} for one in series]
    for key in dict.fromkeys(key for entry in described for key in entry if key not in variables):
        values = (described[index].get(key, NONE) for index, _, _ in blocks)
        tasks: list[Callable[[], Array]] = [
            partial(np.full, size, value, object) for size, value in zip(sizes, values, strict=True)
        ]
        variables[key] = "row", _lazy(tasks, (sizes,), object)
    return xr.Dataset(variables)


def _read_readings(table: Any, block: int, name: str, dtype: str) -> Array:
    return ChunkReader().blocks(table, name, block).astype(dtype)
