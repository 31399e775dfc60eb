"""Handing a store's data to other tools."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from hpcperf.api.arguments import FilePath, Names, texts
from hpcperf.api.handle import Store, StorePath, handle_of
from hpcperf.exporting import files, formats
from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.notes import merge_notes
from hpcperf.model.result import Result
from hpcperf.model.shapes import Shape
from hpcperf.query.binding import Binder
from hpcperf.query.parser import parse_condition
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Call, Literal, Name, Output, Query, Test, conjunction
from hpcperf.query.vocabulary import RECORD_SHAPES
from hpcperf.store.runs import Run

_RUN_SHAPES: tuple[Shape, ...] = ("states", "profiles", "samples", "messages")
_WEIGHTS = {"time": "duration", "seconds": "duration", "joules": "energy"}
#: The options that each kind of format takes, besides `run`.
_OPTIONS = dict.fromkeys(formats.TABLES, ("selection", "where", "attribution", "meter")) | {
    "trace-event": ("metric",),
    "otf2": ("metric",),
    "folded": ("where", "weight", "attribution", "meter"),
    "hatchet": ("where", "metric", "attribution", "meter"),
}


def export(
    store: StorePath,
    output: FilePath | None = None,
    selection: str | None = None,
    *,
    format: str | None = None,
    run: str | None = None,
    where: str | None = None,
    weight: str | None = None,
    metric: Names = (),
    attribution: str = "auto",
    meter: str | None = None,
) -> Any:
    """Write a selection or a run in another tool's format, or give a run as a Hatchet GraphFrame.

    Parameters
    ----------
    store
        The store's directory, or a handle on it.
    output
        The file to write. A CSV, JSON or folded file whose name ends in `.gz` is compressed.
    selection
        For a table: a question, or a shape whose raw rows are wanted (`states`, `samples`, `messages`, `profiles`,
        `series`, `jobs`, `steps` or `logs`). By default, the run's own rows.
    format
        `parquet`, `csv`, `netcdf`, `trace-event`, `otf2`, `folded` or `hatchet`. By default, the output's ending tells.
    run
        The run, if the store has several.
    where
        A condition, as after WHERE.
    weight
        What folded stacks are weighted by: `time`, `energy`, or any other amount.
    metric
        For a trace, series to add to those of power and temperature. For Hatchet, amounts to add to time and calls.
    attribution, meter
        As for `Store.ask`.

    Returns
    -------
    Result or GraphFrame
        A `Result` with the file, its size, and notes on what was left out; for `hatchet`, the GraphFrame.
    """
    handle = handle_of(store)
    path = Path(output).expanduser() if output else None
    form, metrics = formats.format_for(path, format), texts(metric)
    given = {"selection": selection, "where": where, "weight": weight, "metric": metrics}
    for name, value in (given | {"attribution": attribution != "auto", "meter": meter}).items():
        if value and name not in _OPTIONS[form]:
            raise HpcperfError(f"The format {form} takes no {name}. It takes: {listing(['run', *_OPTIONS[form]])}.")
    job = _Export(handle, run, where, attribution, meter)
    if form == "hatchet":
        if path:
            raise HpcperfError('A GraphFrame is no file. In Python: hpcperf.export(store, format="hatchet").')
        return job.graph_frame(metrics)
    if path is None:
        raise HpcperfError('Name the file to write, as in hpcperf.export(store, "run.json").')
    _protect_data(handle, path)
    if path.suffix.lower() == ".gz" and form not in ("csv", "trace-event", "folded"):
        raise HpcperfError(f"Tools do not read {form} that gzip has compressed. Leave out .gz.")
    path = files.anchor_for(path) if form == "otf2" else path
    if path.is_file():
        job.notes.append(f"{path} existed, and was replaced.")
    with files.staged(path) as draft:
        if form in formats.TABLES:
            records = job.table(draft, form, selection)
        else:
            records = job.folded(draft, weight) if form == "folded" else job.trace(draft, form, metrics)
        size = sum(file.stat().st_size for file in draft.parent.rglob("*") if file.is_file())
    written = pd.DataFrame({"file": [str(path)], "format": [form], "records": [records], "size": [size]})
    return Result(written, {"records": "count", "size": "B"}, list(dict.fromkeys(job.notes)))


def _protect_data(store: Store, output: Path) -> None:
    if output.resolve().is_relative_to(store.path.resolve()):
        raise HpcperfError(f"{output} is inside the store. Name a file outside it.")
    if output.exists() and any(source.path == str(output.resolve()) for _, _, source in store._catalog.sources):
        raise HpcperfError(f"{output} is a file that the store was imported from. Name another, or remove it first.")


class _Export:
    def __init__(self, store: Store, run: str | None, where: str | None, attribution: str, meter: str | None) -> None:
        self._store, self._catalog, self._run_name = store, store._catalog, run
        self._attribution, self._meter = attribution, meter
        self._condition = parse_condition(where) if where else None
        self.notes: list[str] = []

    def _run(self) -> Run:
        if self._run_name is None and len(self._store.runs) != 1:
            raise HpcperfError(f"Name a run with --run; the store has {listing(self._store.runs) or 'none'}.")
        return self._store._run(self._run_name)

    def _ask(self, question: str, run: str | None) -> Result:
        terms = [Test("=", Name("run"), (Literal(run),)) if run else None, self._condition]
        within = conjunction([term for term in terms if term])
        answer = self._store.ask(
            question, attribution=self._attribution, meter=self._meter, where=str(within) if within else None
        )
        self.notes += answer.notes
        return answer

    def _by_path(self, measures: dict[str, str], *keys: str) -> Result:
        outputs = tuple(Output(Call("sum", (Name(measure),)), title) for title, measure in measures.items())
        return self._ask(str(Query(outputs, group_by=tuple(map(Name, ("path", *keys))))), self._run().name)

    def _has(self, column: str, of_states: str) -> bool:
        tables = (item for part in self._run().parts for item in part.info.tables.items())
        return any((of_states if shape == "states" else column) in table.columns for shape, table in tables)

    def folded(self, path: Path, weight: str | None) -> int:
        from hpcperf.exporting.stacks import write_folded

        weight = weight or ("time" if self._has("duration", "time") else "samples")
        measure = _WEIGHTS.get(weight.lower(), weight)
        totals = self._by_path({"weight": measure})
        with files.open_text(path) as file:
            lines = write_folded(file, self._run(), totals, self.notes)
        if not lines:
            raise HpcperfError(" ".join([f"No path has any {measure}, so there is nothing to write.", *totals.notes]))
        return lines

    def graph_frame(self, metrics: list[str]) -> Any:
        from hpcperf.exporting.stacks import graph_frame

        measures = {"time": "duration"} if self._has("duration", "time") else {"samples": "samples"}
        measures |= {"calls": "calls"} if self._has("calls", "call") else {}
        return graph_frame(self._run(), self._by_path(measures | {name: name for name in metrics}, "rank"))

    def trace(self, path: Path, form: str, metrics: list[str]) -> int:
        from hpcperf.exporting.gauges import gauges_of
        from hpcperf.exporting.trace_events import write_trace_events
        from hpcperf.exporting.trace_rows import is_carried

        run = self._run()
        gauges = gauges_of(self._catalog, run, metrics, self.notes)
        for entry in (entry for shape in _RUN_SHAPES if shape != "states" for entry in run.tables(shape)):
            if not (entry.table.shape == "messages" if form == "otf2" else is_carried(entry)):
                whose = "The run's" if form == "otf2" else "Other tools'"
                self.notes.append(f"{whose} {entry.table.shape} are not in this format; export them as a table.")
        if form == "otf2":
            from hpcperf.exporting.otf2_archive import write_archive

            return write_archive(path, run, gauges, self.notes)
        with files.open_text(path) as file:
            return write_trace_events(file, run, gauges, self.notes)

    def table(self, path: Path, form: str, selection: str | None) -> int:
        from hpcperf.exporting import tables

        shape = selection.strip().lower() if selection else self._usual_shape()
        if shape in (*_RUN_SHAPES, "series"):
            rows = self._rows(shape)
        else:
            if shape.isidentifier() and shape not in RECORD_SHAPES:
                shapes = (*_RUN_SHAPES, "series", *RECORD_SHAPES)
                raise HpcperfError(f"{selection!r} is neither a shape nor a question. {nearest(shape, shapes)}")
            question = f"SELECT * FROM {shape}" if shape in RECORD_SHAPES else selection or ""
            answer = self._ask(question, self._run().name if self._run_name else None)
            if form == "netcdf":
                return tables.write_answer_as_netcdf(path, answer, self.notes)
            rows = tables.of_answer(answer)
        if form != "csv":
            return (tables.write_parquet if form == "parquet" else tables.write_netcdf)(path, rows, self.notes)
        with files.open_bytes(path) as file:
            return tables.write_csv(file, rows)

    def _usual_shape(self) -> str:
        if not self._store.runs:
            return "series" if self._catalog.series else "jobs" if self._catalog.jobs.parts else "logs"
        shape = next((shape for shape in _RUN_SHAPES if self._run().has(shape)), "series")
        self.notes.append(f"These are the run's {shape}. A question, or another shape's name, selects something else.")
        return shape

    def _rows(self, shape: str) -> Any:
        from hpcperf.exporting.rows import rows_of_run, rows_of_series

        scope = Scope(self._catalog, zone=self._catalog.zone, notes=self.notes)
        scope.where = Binder(self._catalog, self.notes).query(Query((), where=self._condition)).where
        if shape == "series":
            selected = rows_of_series(scope, self._run() if self._run_name else None)
        else:
            run = scope.runs()[0] if self._run_name is None and len(scope.runs()) == 1 else self._run()
            selected = rows_of_run(scope, run, next(known for known in _RUN_SHAPES if known == shape))

        def with_notes() -> Any:
            yield from selected.batches
            self.notes += map(str, merge_notes(scope.quality()))

        return replace(selected, batches=with_notes())
