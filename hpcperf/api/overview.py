"""What a store holds, and whether it is whole, as tables."""

import html
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from hpcperf.model.errors import listing
from hpcperf.model.jobs import MOMENTS
from hpcperf.model.notes import merge_notes
from hpcperf.model.result import Result
from hpcperf.model.shapes import MISSING, natural_order
from hpcperf.model.times import SECOND, Clock, format_duration, format_stamp
from hpcperf.model.units import answer_unit
from hpcperf.store.catalog import Catalog
from hpcperf.store.logs import Logs
from hpcperf.store.records import Records
from hpcperf.store.runs import Run, StoredPart
from hpcperf.store.series import Series

_COLUMNS = ["item", "name", "count", "unit", "kind", "start", "end", "details"]
_SHOWN_ROWS = 30
_HEADINGS = {
    "run": "Runs", "node": "Nodes", "metric": "Metrics", "log": "Logs", "source": "Sources", "quality": "Data quality",
}  # fmt: skip


def _range(clock: Clock | None, start: int, end: int) -> dict[str, Any]:
    if clock == Clock.UTC:
        return {"start": format_stamp(start), "end": format_stamp(end)}
    return {"start": start / SECOND, "end": end / SECOND} if clock == Clock.RELATIVE else {}


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1 and not noun.endswith('s'))}"


def _run_row(run: Run) -> dict[str, Any]:
    rows: dict[str, int] = defaultdict(int)
    for part in run.parts:
        for shape, table in part.info.tables.items():
            rows[shape] += table.rows
    rows.pop("contexts", None)
    ranks = len({place.rank for place in run.locations} - {None})
    details = [_counted(ranks, "rank"), _counted(len(run.locations), "location")] * bool(ranks)
    details += [f"{count:,} rows of {shape}" for shape, count in rows.items()]
    details += [f"on {listing(filter(None, run.nodes), 4)}"] * any(run.nodes)
    given = {key for part in run.parts for key in part.segment.manifest.options.get("set", {})}
    details += [f"{key}={run.metadata[key]}" for key in sorted(given | ({"job"} if len(run.jobs) == 1 else set()))]
    clock = {Clock.UTC: "wall clock", Clock.RELATIVE: "relative clock", Clock.ORDER: "order only", None: "profile"}
    row = {
        "item": "run",
        "name": run.name,
        "count": sum(rows.values()),
        "kind": clock[run.clock],
        "details": ", ".join(details),
    }
    return row | _range(run.clock, run.start, run.end)


def _series_row(group: list[Series]) -> dict[str, Any]:
    first, measured = group[0], [series for series in group if series.readings]
    steps = sorted({track.info.step for series in measured for track in series.tracks} - {0})
    details = [
        _counted(len(measured), "series"),
        f"step {' to '.join(dict.fromkeys(map(format_duration, steps[:1] + steps[-1:])))}"
        * bool(steps and first.clock != Clock.ORDER),
    ]
    details += [f"{len(group) - len(measured)} missing"] * (len(group) > len(measured))
    details += [f"measures {first.metric.quantity}"] * bool(first.metric.quantity) + [f"scope {first.metric.scope}"]
    row = {"item": "metric", "name": first.metric.name, "count": sum(series.readings for series in group)}
    row |= {"unit": first.unit, "kind": str(first.metric.kind), "details": ", ".join(filter(None, details))}
    return row | _range(first.clock, min(series.first for series in group), max(series.last for series in group))


def _jobs_row(records: Records) -> dict[str, Any]:
    times = np.concatenate([records.values(name) for name in MOMENTS])
    times = times[times != MISSING]
    row = {
        "item": "log",
        "name": records.shape,
        "count": len(records),
        "details": f"columns: {listing(records.names, 60)}",
    }
    return row | (_range(Clock.UTC, int(times.min()), int(times.max())) if len(times) else {})


def _logs_row(logs: Logs) -> dict[str, Any]:
    count = sum(len(chunk.rows()) if chunk.part.later else chunk.size for chunk in logs.chunks)
    details = f"{_counted(len(logs.nodes), 'node')}; columns: {listing(logs.names, 60)}"
    row = {"item": "log", "name": "logs", "count": count, "details": details}
    return row | (_range(logs.clock, *logs.extent) if logs.extent else {})


def _quality_rows(parts: list[StoredPart]) -> list[dict[str, Any]]:
    return [
        {
            "item": "quality",
            "name": note.level,
            "count": note.count,
            "details": note.text + f" ({note.example})" * bool(note.example),
        }
        for note in merge_notes(note for part in parts for note in part.info.all_notes)
    ]


def describe(catalog: Catalog) -> Result:
    rows = [_run_row(run) for run in catalog.runs.values()]
    metrics: dict[str, set[str]] = defaultdict(set)
    groups: dict[tuple[str, ...], list[Series]] = defaultdict(list)
    for series in catalog.series:
        groups[series.metric.name.casefold(), series.unit, series.metric.kind, series.timebase].append(series)
        metrics[series.node] |= {series.metric.name} if series.readings else set()
    for node in sorted(catalog.nodes.all(), key=natural_order):
        runs = [f"{key} {value}" for key, value in catalog.place_of(node).items()]
        runs += [f"run {run.name}" for run in catalog.runs.values() if node in run.nodes]
        rows.append({"item": "node", "name": node, "details": listing(runs + sorted(metrics[node]), 6)})
    rows += [_series_row(groups[key]) for key in sorted(groups)]
    recorded = {
        (run.name, shape, column.metric.name): column.metric
        for run in catalog.runs.values()
        for part in run.parts
        for shape, table in part.info.tables.items()
        for column in table.columns.values()
        if column.metric
    }
    for (run_name, shape, name), metric in recorded.items():
        details = [f"in the {shape} of run {run_name}", *(f"also called {alias}" for alias in metric.aliases)]
        details += [f"measures {metric.quantity}"] * bool(metric.quantity)
        rows.append(
            {
                "item": "metric",
                "name": name,
                "unit": answer_unit(metric.unit),
                "kind": str(metric.kind),
                "details": ", ".join(details),
            }
        )
    rows += [_jobs_row(records) for records in (catalog.jobs, catalog.steps) if records.parts]
    rows += [_logs_row(catalog.logs)] if catalog.logs.parts else []
    for segment, _, source in catalog.sources:
        run = f", in run {segment.manifest.run}" * bool(segment.manifest.run)
        rows.append(
            {
                "item": "source",
                "name": source.path or source.name,
                "kind": source.format,
                "details": f"imported {format_stamp(segment.manifest.created // SECOND * SECOND)}{run}",
            }
        )
    return Result(_frame(rows + _quality_rows(catalog.parts), _COLUMNS), notes=["The store is empty."] * (not rows))


def describe_as_html(catalog: Catalog) -> str:
    """For a notebook: a table that folds away for each kind of item."""
    frame, sections = describe(catalog).to_pandas(), []
    for item, rows in frame.groupby("item", sort=False):
        rows = rows.drop(columns="item").dropna(axis=1, how="all")
        rows = rows.astype(object).where(rows.notna(), "")
        table = rows.to_html(index=False, max_rows=_SHOWN_ROWS, border=0, justify="left")
        is_open = " open" if item in ("run", "metric", "log") and len(rows) <= _SHOWN_ROWS else ""
        sections.append(
            f"<details{is_open}><summary>{_HEADINGS.get(item, item)} ({len(rows):,})</summary>{table}</details>"
        )
    body = "".join(sections) or "<p>It is empty. Import traces or logs with <code>hpcperf.ingest</code>.</p>"
    return f"<div><p><b>hpcperf store</b> {html.escape(str(catalog.root))}</p>{body}</div>"


def describe_import(catalog: Catalog, segment: str | None, notes: list[str]) -> Result:
    """One row for each source of a segment, with the rows that it gave to each shape."""
    parts = [part for part in catalog.parts if part.segment.name == segment]
    rows: dict[int, dict[str, Any]] = {}
    for part in parts:
        row = rows.setdefault(
            part.info.source,
            {"source": part.source.name, "format": part.source.format, "run": part.segment.manifest.run},
        )
        for shape, table in part.info.tables.items():
            row[shape] = row.get(shape, 0) + table.rows
    shapes = [
        shape
        for shape in ("states", "samples", "messages", "profiles", "series", "jobs", "steps", "logs")
        if any(shape in row for row in rows.values())
    ]
    quality = [
        str(note) for note in merge_notes(n for part in parts for n in part.info.all_notes if n.level != "skipped")
    ]
    return Result(
        _frame(list(rows.values()), ["source", "format", "run", *shapes]),
        dict.fromkeys(shapes, "rows"),
        notes + quality,
    )


def _frame(rows: list[dict[str, Any]], columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame([[row.get(name) for name in columns] for row in rows], columns=columns, dtype=object)
