"""The single states, messages and jobs that overlap a window, as long as they are few."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hpcperf.api.windows import Window, time_base
from hpcperf.model.contexts import CONTEXT_KEYS, ROOT
from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.moments import TimeBase
from hpcperf.model.shapes import Array, Columns, as_floats, concatenate
from hpcperf.model.times import EARLIEST, LATEST, SECOND
from hpcperf.model.units import answer_unit, conversion
from hpcperf.parallel import run_all
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run
from hpcperf.store.tables import Table
from hpcperf.zoom.kept import KeptExcerpts
from hpcperf.zoom.messages import MessageIndex
from hpcperf.zoom.states import estimated_states, require_timeline, states_in

#: Makes something once for a handle's snapshot.
Once = Callable[[Hashable, Callable[[], Any]], Any]
_SHAPES = ("states", "messages", "jobs")
#: How far an estimate from the index may be over the limit before the rows are not even counted.
_SLACK = 20
_STRETCHES_PER_TASK = 16


def events(
    catalog: Catalog, shape: str, run: Run | None, window: Window, limit: int, once: Once
) -> pd.DataFrame | None:
    if shape not in _SHAPES:
        raise HpcperfError(f"There are no events of the shape {shape!r}. {nearest(shape, _SHAPES)}")
    if run is None:
        return _jobs(once("job nodes", partial(_job_nodes, catalog)), window, limit)
    require_timeline(run)
    start, end = window.span(time_base(run), run.start, run.end)
    if shape == "messages":
        index = once(("messages", run), partial(MessageIndex, run))
        found = index.between(start, end, run.location_values["rank"][window.locations(run)], limit)
        if found is None:
            return None
        times = {edge: time_base(run).column(found[edge]) for edge in ("start", "end")}
        lengths = {"bytes": as_floats(found["bytes"]), "duration": (found["end"] - found["start"]) / SECOND}
        return pd.DataFrame(found | times | lengths)
    return _states(run, window.locations(run), start, end, limit)


class _Stretch(NamedTuple):
    """The chosen `rows` of a `span` of a block, and the columns that are known of them."""

    table: Table
    block: int
    span: slice
    rows: Array
    known: Columns


def _completed(stretches: list[_Stretch], names: tuple[str, ...]) -> Columns:
    reader = KeptExcerpts()
    return concatenate(
        [
            known | {name: reader.rows(table, name, block, span)[rows] for name in names}
            for table, block, span, rows, known in stretches
        ]
    )


def _states(run: Run, locations: Array, start: int, end: int, limit: int) -> pd.DataFrame | None:
    if estimated_states(run, locations, start, end) > max(_SLACK * limit, 200_000):
        return None
    tables = [entry.table for entry in run.tables("states")]
    counters = {name: info.metric for table in tables for name, info in table.columns.items() if info.metric}
    reader, stretches, size = KeptExcerpts(), [], 0
    for location in locations.tolist():
        for entry, block, span, time, last_end in states_in(reader, run, location, start, end):
            context, ends = (
                entry.contexts[reader.rows(entry.table, "context", block, span)],
                np.append(time[1:], last_end),
            )
            rows = np.flatnonzero((context != ROOT) & (ends > np.maximum(time, start)))
            if (size := size + len(rows)) > limit:
                return None
            known = {
                "location": np.full(len(rows), location),
                "start": time[rows],
                "end": ends[rows],
                "context": context[rows],
            }
            stretches.append(_Stretch(entry.table, block, span, rows, known))
    further = ("iteration", "call", *counters)
    names = ("location", "start", "end", "context", *further)
    tasks = [
        partial(_completed, stretches[at : at + _STRETCHES_PER_TASK], further)
        for at in range(0, len(stretches), _STRETCHES_PER_TASK)
    ]
    batches = [{name: np.empty(0, np.int64) for name in names}, *run_all("states", tasks)]
    found, base = concatenate(batches), time_base(run)
    columns = {"location": found["location"], "start": base.column(found["start"]), "end": base.column(found["end"])}
    keys = (*CONTEXT_KEYS, *sorted(run.attributes - set(CONTEXT_KEYS) - set(names)))
    columns |= {key: run.context_values(key)[found["context"]] for key in keys}
    columns["iteration"] = as_floats(found["iteration"])
    columns |= {"duration": (found["end"] - found["start"]) / SECOND, "call": as_floats(found["call"]) / SECOND}
    units = {"duration": "s", "call": "s"}
    for name, metric in counters.items():
        units[metric.name] = answer_unit(metric.unit)
        columns[metric.name] = as_floats(found[name]) * conversion(metric.unit, units[metric.name])[0]
    frame = pd.DataFrame(columns)
    frame.attrs["units"] = units
    return frame


def _job_nodes(catalog: Catalog) -> pd.DataFrame:
    jobs = catalog.jobs
    if not jobs.parts:
        raise HpcperfError("The store holds no jobs. Import a scheduler's log, such as the output of sacct -P.")
    held = catalog.allocations
    job, node = held.memberships()
    job, node = job[held.ran[job]], node[held.ran[job]]
    columns: dict[str, Any] = {"node": pd.Categorical.from_codes(node, pd.Index(held.nodes, object))}
    for name in (name for name in ("job", "name", "user", "state") if name in jobs.texts):
        labels = jobs.labels(name)
        columns[name] = pd.Categorical.from_codes(jobs.values(name)[job] % len(labels), pd.Index(labels, object))
    return pd.DataFrame(columns | {"start": held.start[job].view("M8[ns]"), "end": held.end[job].view("M8[ns]")})


def _jobs(every: pd.DataFrame, window: Window, limit: int) -> pd.DataFrame | None:
    start, end = window.span(TimeBase(0, True), EARLIEST, LATEST)
    overlaps = (every["end"].to_numpy().view(np.int64) > start) & (every["start"].to_numpy().view(np.int64) < end)
    if len(window.nodes):
        overlaps &= every["node"].isin([window.nodes] if isinstance(window.nodes, str) else window.nodes).to_numpy()
    return every[overlaps] if overlaps.sum() <= limit else None
