"""The first pass over a trace-event file: its events, which come in any order, go to sorters by thread."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from hpcperf.kernels import json_events as scan
from hpcperf.kernels.groups import group_rows
from hpcperf.kernels.stacks import ANY_NAME, ENTER, LEAVE
from hpcperf.kernels.text import parse_scaled
from hpcperf.model import activity
from hpcperf.model.contexts import Frame
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import MISSING, Array, Columns, is_missing, take
from hpcperf.readers.exported import DERIVED, chain_in
from hpcperf.readers.exported_rows import ROWS
from hpcperf.readers.part import Part
from hpcperf.readers.sorter import Sorter
from hpcperf.readers.timelines import Frames
from hpcperf.readers.trace_events.arguments import ITERATION_KEYS, LINK_KEYS, Arguments
from hpcperf.readers.trace_events.steps import Steps
from hpcperf.readers.trace_events.stream import Batch
from hpcperf.readers.trace_events.threads import DEVICE_CATEGORIES, Threads

MAX_MEASUREMENTS = 256
#: Marks the columns of the span sorter that hold a number from `args`.
MEASURED = "args."
_LATEST = 2**62
_STEP = re.compile(r"ProfilerStep#(\d{1,18})")
_ASYNC_PHASES, _TIMELESS_PHASES = "beSF", "stfiInTpNODRcvV()="
_INACTIVE_CATEGORIES = {"gpu_user_annotation", "cuda_sync"}
#: Of spans with the same start and end, these categories are the outer ones.
_OUTER_CATEGORIES = {"phase": -2, "user_annotation": -1, "gpu_user_annotation": -1}


@dataclass(frozen=True)
class Texts:
    """One text field of a batch's events."""

    codes: Array
    distinct: list[str]

    def __getitem__(self, event: int) -> str:
        return str(self.distinct[self.codes[event]])

    def matching(self, wanted: Callable[[str], bool]) -> Array:
        outcomes = np.array([wanted(text) for text in self.distinct], bool)
        return (
            outcomes.take(self.codes)
            if 0 < outcomes.sum() < len(outcomes)
            else np.full(len(self.codes), outcomes.any())
        )

    def among(self, *texts: str) -> Array:
        return self.matching(texts.__contains__)


class Collector:
    def __init__(self, part: Part) -> None:
        self.part = part
        self.frames, self.threads, self.steps = Frames(), Threads(), Steps()
        self.spans = Sorter(part.scratch)  # X events
        self.edges = Sorter(part.scratch)  # B and E events
        self.begun: set[int] = set()
        self.last_times: dict[int, int] = {}
        self.earliest = _LATEST
        #: By (pid, name): a counter belongs to its process.
        self.counters: dict[tuple[str, str], int | None] = {}
        self._measurements: dict[str, str | None] = {}

    def add(self, batch: Batch) -> None:
        phases, pids, tids, names, categories = (
            Texts(*batch.field(field)) for field in (scan.PH, scan.PID, scan.TID, scan.NAME, scan.CAT)
        )
        is_span, is_begin, is_end, is_counter = (phases.among(letter) for letter in "XBEC")
        arguments = Arguments(batch)
        self._note_unread(batch, phases, categories.among(ROWS))
        for event, text in arguments.texts(("name", "labels"), phases.among("M") & names.among(*Threads.METADATA)):
            self.threads.describe(pids[event], tids[event], names[event], text)
        summaries = self._summaries(is_span, pids, names, categories, arguments)
        time, end, usable = self._times(batch, (is_span | is_begin | is_end | is_counter) & ~summaries, is_span)
        for key, events, values in arguments.counters(is_counter & usable):
            self._add_counter(batch, key, events, {"time": time[events], "value": values})
        usable &= ~is_counter
        if not usable.any():
            return
        threads = self._threads(pids, tids, categories)
        on_device = categories.matching(lambda category: category.lower() in DEVICE_CATEGORIES)
        self.threads.with_device_work.update(np.unique(threads[usable & ~is_end & on_device]).tolist())
        self.threads.with_other_work.update(np.unique(threads[usable & ~is_end & ~on_device]).tolist())
        columns = {"time": time} | self._frames(usable, is_end, names, categories)
        for row in np.flatnonzero(usable & is_span & ~on_device & (columns["iteration"] != MISSING)).tolist():
            self.steps.add(pids[row], time[row], end[row], columns["iteration"][row])
        columns |= self._numbers(arguments, usable, is_end, columns["iteration"])
        latest = np.full(len(self.threads.ids), MISSING)
        np.maximum.at(latest, threads[usable], end[usable])
        for thread in np.flatnonzero(latest != MISSING).tolist():
            self.last_times[thread] = max(self.last_times.get(thread, MISSING), int(latest[thread]))
        spans, edges = np.flatnonzero(usable & is_span), np.flatnonzero(usable & ~is_span)
        self.spans.add(threads[spans], take(columns | {"end": end}, spans))
        self.edges.add(threads[edges], take(columns | {"operation": np.where(is_end, LEAVE, ENTER)}, edges))

    def _note_unread(self, batch: Batch, phases: Texts, is_row: Array) -> None:
        is_async, is_timeless = phases.among(*_ASYNC_PHASES), phases.among(*_TIMELESS_PHASES)
        unknown = ~(is_async | is_timeless | phases.among(*"XBECM")) & (batch.stops[scan.TS] > 0)
        self.part.note("dropped", "Async events belong to no thread's stack and were left out", is_async.sum())
        self.part.note("skipped", "Flow, instant and object events were not stored", is_timeless[~is_row].sum())
        if unknown.any():
            place = f"first at {batch.place(int(unknown.argmax()))} of {self.part.source.name}"
            self.part.note("dropped", 'Events whose "ph" is missing or not read were left out', unknown.sum(), place)

    def _summaries(self, is_span: Array, pids: Texts, names: Texts, categories: Texts, arguments: Arguments) -> Array:
        """Spans that are not the program's time: Kineto's around the whole capture, and clang's totals."""
        by_kineto = pids.among("Spans", "Traces") | names.matching(lambda name: name.startswith("PyTorch Profiler"))
        wrappers = is_span & categories.among("Trace") & by_kineto
        totals = is_span & names.matching(lambda name: name.startswith("Total ")) & arguments.has("avg ms")
        self.part.note("skipped", "The profiler's span around the whole capture was left out", wrappers.sum())
        self.part.note("dropped", "clang's 'Total' spans repeat the time of the others and were left out", totals.sum())
        return np.asarray(wrappers | totals)

    def _numbers(self, arguments: Arguments, usable: Array, is_end: Array, steps: Array) -> Columns:
        """Each event's link, iteration and measurements."""
        iteration = arguments.integers(ITERATION_KEYS)
        columns = {"link": arguments.integers(LINK_KEYS), "iteration": np.where(iteration == MISSING, steps, iteration)}
        for key, values in arguments.measurements(usable & ~is_end):
            if column := self._measurement(key):
                columns[MEASURED + column] = values
        for key, values in arguments.measurements(usable & is_end) if is_end.any() else ():
            problem = "Numbers in the args of E events were left out"
            self.part.note("dropped", problem, np.sum(~is_missing(values)), metric=key)
        return columns

    def _times(self, batch: Batch, timed: Array, is_span: Array) -> tuple[Array, Array, Array]:
        """Starts and ends in nanoseconds, and which events have them. The file's are decimal microseconds."""
        start, start_fraction = parse_scaled(batch.data, batch.starts[scan.TS], batch.stops[scan.TS], 3)
        length, length_fraction = parse_scaled(batch.data, batch.starts[scan.DUR], batch.stops[scan.DUR], 3)
        bad = timed & (
            (start == MISSING) | (np.abs(start) > _LATEST) | (is_span & ((length < 0) | (length >= _LATEST)))
        )
        if bad.any():
            problem = 'Events with no usable "ts", or with a missing or negative "dur", were dropped'
            place = f"first at {batch.place(int(bad.argmax()))} of {self.part.source.name}"
            self.part.note("dropped", problem, bad.sum(), place)
        usable = timed & ~bad
        time = start + (start_fraction >= 0.5)
        end = np.where(
            is_span, start + length + np.floor(start_fraction + length_fraction + 0.5).astype(np.int64), time
        )
        self.earliest = min(self.earliest, int(time[usable].min(initial=_LATEST)))
        return time, end, usable

    def _threads(self, pids: Texts, tids: Texts, categories: Texts) -> Array:
        # Kineto draws a wait for a stream over that stream's kernels, whose time it must not take.
        waits = categories.among("cuda_sync")
        groups, first = group_rows([pids.codes, tids.codes, waits.astype(np.int32)], len(waits))
        return np.array([self.threads.id(pids[row], tids[row] + " sync" * int(waits[row])) for row in first])[groups]

    def _frames(self, usable: Array, is_end: Array, names: Texts, categories: Texts) -> Columns:
        """Each event's frame (for an end, its name), its order among equal spans, and the step that it marks."""
        groups, first = group_rows([names.codes, categories.codes, is_end.astype(np.int32) + 2 * usable], len(usable))
        described = np.zeros((len(first), 3), np.int64)
        for group, row in enumerate(first.tolist()):
            name, category = names[row], categories[row]
            if usable[row] and is_end[row]:
                described[group] = self.frames.name(name) if name else ANY_NAME, 0, MISSING
            elif usable[row]:
                step = int(match[1]) if (match := _STEP.fullmatch(name)) else MISSING
                described[group] = self._frame(name, category), _OUTER_CATEGORIES.get(category.lower(), 0), step
                self.begun.add(self.frames.name(name))
        frame, order, iteration = described[groups].T
        return {"frame": frame, "order": order, "iteration": iteration}

    def _frame(self, name: str, category: str) -> int:
        if chain := chain_in(self.part, name, category):
            return self.frames.add(*chain)
        kind, doing = category.lower(), ""
        if kind in _INACTIVE_CATEGORIES:
            doing = activity.INACTIVE
        elif kind in DEVICE_CATEGORIES:
            doing = activity.activity_of(name) or activity.COMPUTE
        region = self.part.region(name or "<unnamed>", phase="phase" in kind.split(","), activity=doing)
        return self.frames.add(Frame("category", category or "(none)", region=False), region)

    def _measurement(self, key: str) -> str | None:
        if key not in self._measurements:
            meaning = self.part.meaning(key, "B" if key.lower() == "bytes" else "", Kind.DELTA)
            if len(self._measurements) >= MAX_MEASUREMENTS:
                self.part.note("dropped", f"Only the first {MAX_MEASUREMENTS} numeric keys of args were stored")
                return None
            self._measurements[key] = meaning and self.part.value_column("samples", meaning.metric)
        return self._measurements[key]

    def _add_counter(self, batch: Batch, key: str, events: Array, readings: Columns) -> None:
        fields = [Texts(*batch.field(field, events)) for field in (scan.PID, scan.NAME, scan.ID)]
        groups, first = group_rows([field.codes for field in fields], len(events))
        series = []
        for row in first:
            pid, name, instance = (field[row] for field in fields)
            series.append(self._counter(pid, f"{name}[{instance}]" if instance else name, key))
        tracks = np.array([-1 if index is None else index for index in series])[groups]
        self.part.add("series", tracks[tracks >= 0], take(readings, tracks >= 0))

    def _counter(self, pid: str, name: str, key: str) -> int | None:
        if key == DERIVED:
            return None
        is_plain = not name or key.lower() in ("value", "", name.lower())
        full_name = (name or key) if is_plain else f"{name}.{key}"
        if (pid, full_name) not in self.counters:
            meaning, rule = self.part.meaning(full_name), self.part.rule_for(full_name)
            if meaning:
                # The format shows a counter as steps. Only a sensor's readings are samples of something smooth.
                is_held = (
                    not meaning.metric.quantity and meaning.metric.kind == Kind.INSTANT and not (rule and rule.kind)
                )
                aliases = meaning.metric.aliases + (() if is_plain else (name, key))
                metric = structs.replace(
                    meaning.metric, kind=Kind.HELD if is_held else meaning.metric.kind, aliases=aliases
                )
                meaning = meaning._replace(metric=metric)
            self.counters[pid, full_name] = meaning and self.part.add_series(meaning)
        return self.counters[pid, full_name]
