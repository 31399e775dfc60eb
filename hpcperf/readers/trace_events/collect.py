"""The first pass over a trace-event file: its events, which come in any order, go to sorters by thread."""

import re

import numpy as np
from msgspec import structs

from hpcperf.kernels import json_events as scan
from hpcperf.kernels.groups import group_rows
from hpcperf.kernels.stacks import ANY_NAME, ENTER, LEAVE
from hpcperf.kernels.text import parse_scaled
from hpcperf.model import activity
from hpcperf.model.contexts import Frame
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import MISSING, Array, Columns, take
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
_INACTIVE_CATEGORIES = {"gpu_user_annotation", "cuda_sync"}
#: Of spans with the same start and end, these categories are the outer ones.
_OUTER_CATEGORIES = {"phase": -2, "user_annotation": -1, "gpu_user_annotation": -1}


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
        codes, phases = batch.field(scan.PH)
        is_span, is_begin, is_end, is_counter, is_metadata = (
            np.array([phase == letter for phase in phases])[codes] for letter in "XBECM"
        )
        is_async = np.array([phase in ("b", "e", "S", "F") for phase in phases])[codes]
        self.part.note("dropped", "Async events belong to no thread's stack and were left out", is_async.sum())
        timed = is_span | is_begin | is_end | is_counter
        others = ~(timed | is_metadata | is_async) & (batch.stops[scan.PH] > 0)
        self.part.note("skipped", "Flow, instant and object events were not stored", others.sum())
        arguments = Arguments(batch)
        (pid_codes, pids), (name_codes, names) = batch.field(scan.PID), batch.field(scan.NAME)
        about_process = np.array([name in ("process_name", "process_labels") for name in names])[name_codes]
        for event, text in arguments.texts(("name", "labels"), is_metadata & about_process):
            self.threads.process_names.setdefault(pids[pid_codes[event]], []).append(text)
        category_codes, categories = batch.field(scan.CAT)
        # Kineto wraps the whole capture in one such span, which is not the program's time.
        wrapper = is_span & np.array([category == "Trace" for category in categories])[category_codes]
        wrapper &= (
            np.array([pid == "Spans" for pid in pids])[pid_codes]
            | np.array([name.startswith("PyTorch Profiler") for name in names])[name_codes]
        )
        self.part.note("skipped", "The profiler's span around the whole capture was left out", wrapper.sum())
        time, end, usable = self._times(batch, timed & ~wrapper, is_span)
        for key, events, values in arguments.counters(is_counter & usable):
            self._add_counter(batch, key, events, {"time": time[events], "value": values})
        usable &= ~is_counter
        if not usable.any():
            return
        threads = self._threads(batch, pid_codes, pids)
        columns = {"time": time} | self._frames(
            batch, usable, is_end, threads, (name_codes, names), (category_codes, categories)
        )
        for row in np.flatnonzero(usable & is_span & (columns["iteration"] != MISSING)).tolist():
            if threads[row] not in self.threads.device_threads:
                self.steps.add(pids[pid_codes[row]], time[row], end[row], columns["iteration"][row])
        for name, keys in (("link", LINK_KEYS), ("iteration", ITERATION_KEYS)):
            values = arguments.integers(keys)
            columns[name] = np.where(values == MISSING, columns.get(name, MISSING), values)
        for key, values in arguments.measurements(usable & ~is_end):
            if column := self._measurement(key):
                columns[MEASURED + column] = values
        latest = np.full(len(self.threads.ids), MISSING)
        np.maximum.at(latest, threads[usable], end[usable])
        for thread in np.flatnonzero(latest != MISSING).tolist():
            self.last_times[thread] = max(self.last_times.get(thread, MISSING), int(latest[thread]))
        spans, edges = np.flatnonzero(usable & is_span), np.flatnonzero(usable & ~is_span)
        self.spans.add(threads[spans], take(columns | {"end": end}, spans))
        self.edges.add(threads[edges], take(columns | {"operation": np.where(is_end, LEAVE, ENTER)}, edges))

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

    def _threads(self, batch: Batch, pid_codes: Array, pids: list[str]) -> Array:
        tid_codes, tids = batch.field(scan.TID)
        groups, first = group_rows([pid_codes, tid_codes], len(batch))
        return np.array([self.threads.id(pids[pid_codes[row]], tids[tid_codes[row]]) for row in first])[groups]

    def _frames(
        self, batch: Batch, usable: Array, is_end: Array, threads: Array, names: tuple[Array, list[str]],
        categories: tuple[Array, list[str]],
    ) -> Columns:  # fmt: skip
        """Each event's frame (for an end, its name), its order among equal spans, and the step that it marks."""
        groups, first = group_rows([names[0], categories[0], is_end.astype(np.int32) + 2 * usable], len(batch))
        described = np.zeros((len(first), 4), np.int64)
        for group, row in enumerate(first.tolist()):
            name, category = names[1][names[0][row]], categories[1][categories[0][row]]
            if usable[row] and is_end[row]:
                described[group] = self.frames.name(name) if name else ANY_NAME, 0, MISSING, False
            elif usable[row]:
                kind = category.lower()
                idle = activity.INACTIVE if kind in _INACTIVE_CATEGORIES else ""
                working = activity.activity_of(name) or activity.COMPUTE if kind in DEVICE_CATEGORIES else ""
                region = self.part.region(
                    name or "<unnamed>", phase="phase" in kind.split(","), activity=idle or working
                )
                frame = self.frames.add(Frame("category", category or "(none)", region=False), region)
                step = int(match[1]) if (match := _STEP.fullmatch(name)) else MISSING
                described[group] = frame, _OUTER_CATEGORIES.get(kind, 0), step, kind in DEVICE_CATEGORIES
                self.begun.add(self.frames.name(name))
        frame, order, iteration, on_device = described[groups].T
        self.threads.device_threads.update(np.unique(threads[on_device == 1]).tolist())
        return {"frame": frame, "order": order, "iteration": iteration}

    def _measurement(self, key: str) -> str | None:
        if key not in self._measurements:
            meaning = self.part.meaning(key, "B" if key.lower() == "bytes" else "", Kind.DELTA)
            if len(self._measurements) >= MAX_MEASUREMENTS:
                self.part.note("dropped", f"Only the first {MAX_MEASUREMENTS} numeric keys of args were stored")
                return None
            self._measurements[key] = meaning and self.part.value_column("samples", meaning.metric)
        return self._measurements[key]

    def _add_counter(self, batch: Batch, key: str, events: Array, readings: Columns) -> None:
        fields = [batch.field(field, events) for field in (scan.PID, scan.NAME, scan.ID)]
        groups, first = group_rows([codes for codes, _ in fields], len(events))
        series = []
        for row in first:
            pid, name, instance = (texts[codes[row]] for codes, texts in fields)
            series.append(self._counter(pid, f"{name}[{instance}]" if instance else name, key))
        tracks = np.array([-1 if index is None else index for index in series])[groups]
        self.part.add("series", tracks[tracks >= 0], take(readings, tracks >= 0))

    def _counter(self, pid: str, name: str, key: str) -> int | None:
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
