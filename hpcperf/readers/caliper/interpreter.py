"""Sorts Caliper's records into shapes: events to states and messages, snapshots to samples, reductions to profiles."""

import re

import numpy as np

from hpcperf.model.metrics import Kind, Metric
from hpcperf.model.shapes import (
    MESSAGE_KINDS,
    MISSING,
    NO_CODE,
    Array,
    Columns,
    Shape,
    as_floats,
    concatenate,
    is_missing,
    take,
)
from hpcperf.model.times import SECOND, Clock
from hpcperf.readers.caliper.columns import Values, is_key, is_reduced
from hpcperf.readers.caliper.inclusive import exclusive_times
from hpcperf.readers.caliper.records import Attribute, Records, RecordSource
from hpcperf.readers.caliper.stacks import Meanings, Stacks, is_iteration
from hpcperf.readers.caliper.threads import Places, ThreadStates, filled
from hpcperf.readers.part import Part

_OFFSETS, _DURATIONS = ("time.offset.ns", "time.offset"), ("time.duration.ns", "time.duration")
#: What an event trace's states and messages already say.
_CONSUMED = re.compile(
    r"time\.(offset|duration|inclusive\.duration|timestamp).*|region\.count|mpi\..*|(cali\.)?event\..*|pthread\.id"
)
#: In a time series a reduction's keys are written beside its results, and repeat from record to record.
_WINDOW_KEYS = ("loop.iterations", "timeseries.starttime", "timeseries.duration")
_STANDARD = {"duration": "ns", "calls": "count", "messages": "count"}


def interpret(part: Part, source: RecordSource) -> None:
    interpreter = _Interpreter(part, source)
    for records in source.batches():
        interpreter.add(records)
    interpreter.finish()


def _any_of(numbers: Columns, names: list[str], count: int) -> Array:
    found = np.zeros(count, bool)
    for name in names:
        found |= ~is_missing(numbers[name]) if name in numbers else False
    return found


class _Interpreter:
    def __init__(self, part: Part, source: RecordSource) -> None:
        self._part, self._source = part, source
        self._stacks, self._values, self._places = Stacks(part, source), Values(part, source), Places(part)
        self._threads: dict[int, ThreadStates] = {}
        self._inclusive: list[Columns] = []
        self._records = self._elapsed = 0
        self._has_offsets = False
        part.is_trace = True

    def _attribute(self, name: str) -> Attribute:
        return self._source.attributes.get(name, Attribute(name))

    def add(self, records: Records) -> None:
        meanings = self._stacks.resolve(records)
        numbers, count = records.numbers, len(records)
        reduced = _any_of(numbers, [name for name in numbers if is_reduced(name)], count)
        stamped = _any_of(numbers, [*_OFFSETS, "timeseries.duration"], count)
        has_events = any(name.startswith("event.") for name in self._source.attributes)
        if has_events and not stamped.any():
            stamped = _any_of(numbers, list(_DURATIONS), count)
        # json-split does not tell snapshots from totals, and is nearly always totals.
        is_json = any(attribute.type == "number" for attribute in self._source.attributes.values())
        in_profile = reduced | (~stamped if is_json or has_events else False)
        for rows, add in ((in_profile, self._add_profile), (~in_profile, self._add_snapshots)):
            if rows.any():
                chosen = slice(None) if rows.all() else np.flatnonzero(rows)
                present = {n: values for n, values in take(numbers, chosen).items() if not is_missing(values).all()}
                add(present, Meanings(*(column[chosen] for column in meanings)))
        self._records += count

    def _placed(self, numbers: Columns, meanings: Meanings) -> Columns:
        """Context and iteration. In nested loops the iteration is the outermost's, whose attribute is defined first."""
        columns = {"context": meanings.context}
        for name, attribute in reversed(self._source.attributes.items()):
            if is_iteration(attribute) and name in numbers and numbers[name].dtype.kind == "i":
                columns["iteration"] = np.where(
                    numbers[name] == MISSING, columns.get("iteration", MISSING), numbers[name]
                )
        return columns

    def _columns(self, shape: Shape, numbers: Columns) -> Columns:
        """Every attribute as a column: a metric, or a key."""
        columns: Columns = {}
        for name, values in numbers.items():
            attribute = self._attribute(name)
            is_repeated = shape == "profiles" and name in _WINDOW_KEYS
            if name in ("mpi.rank", "iteration") or name.startswith(("event.", "cali.event.")):
                continue
            if is_key(attribute) or is_repeated:
                columns[self._part.key_column(name)] = values
            elif (metric := self._values.metric(attribute, shape == "profiles")) and metric.name not in _STANDARD:
                columns[self._part.value_column(shape, metric)] = values
        return columns

    def _standard(self, shape: Shape, numbers: Columns) -> tuple[Columns, Array | None]:
        columns, inclusive = self._values.standard([self._attribute(n) for n in numbers], numbers, shape == "profiles")
        for name in [*columns, *["duration"] * (inclusive is not None)]:
            self._part.value_column(shape, Metric(name, _STANDARD[name], Kind.EXCLUSIVE))
        return columns, inclusive

    def _window_starts(self, numbers: Columns) -> Array:
        self._part.clock = Clock.UTC
        seconds = np.clip(np.nan_to_num(as_floats(numbers["timeseries.starttime"])), 0, 2**32)
        return np.asarray(np.rint(seconds * 1e6).astype(np.int64) * 1000)

    def _add_profile(self, numbers: Columns, meanings: Meanings) -> None:
        count = len(meanings.context)
        time = self._window_starts(numbers) if "timeseries.starttime" in numbers else np.zeros(count, np.int64)
        standard, inclusive = self._standard("profiles", numbers)
        standard = {name: np.where(meanings.is_repeat, MISSING, values) for name, values in standard.items()}
        columns = {"time": time} | self._placed(numbers, meanings) | self._columns("profiles", numbers) | standard
        location = self._places.of(numbers, count, None)
        if inclusive is None:
            self._part.add("profiles", location, columns)
        else:
            ends_other = _any_of(numbers, [name for name in numbers if name.startswith("event.")], count)
            totals = np.where(meanings.is_repeat | meanings.ends_other | ends_other, MISSING, inclusive)
            self._inclusive.append(columns | {"location": location, "duration": totals})

    def _times(self, numbers: Columns) -> Array | None:
        for name in _OFFSETS:
            if name in numbers:
                self._has_offsets = True
                time = filled(self._values.nanoseconds(self._attribute(name), numbers[name]), self._elapsed or MISSING)
                self._elapsed = int(time[-1])
                return np.asarray(np.maximum(time, 0))
        if "timeseries.starttime" in numbers:
            return self._window_starts(numbers)
        for name in _DURATIONS:
            if name in numbers:
                lengths = self._values.nanoseconds(self._attribute(name), numbers[name])
                time = self._elapsed + np.cumsum(np.maximum(lengths, 0))
                self._elapsed = int(time[-1])
                return np.asarray(time)
        return None

    def _add_snapshots(self, numbers: Columns, meanings: Meanings) -> None:
        count = len(meanings.context)
        time = self._times(numbers)
        if time is None:
            self._part.clock, time = Clock.ORDER, self._records + np.arange(count)
        location, placed = self._places.of(numbers, count, time), self._placed(numbers, meanings)
        self._add_messages(numbers, location, {"time": time} | placed)
        is_event_trace = any(name.startswith("event.") for name in self._source.attributes)
        if not is_event_trace or "timeseries.duration" in numbers or self._part.clock == Clock.ORDER:
            others = {name: values for name, values in numbers.items() if name not in _OFFSETS}
            columns = self._columns("samples", others) | self._standard("samples", others)[0]
            self._part.add("samples", location, {"time": time} | placed | columns)
            return
        own = {name: values for name, values in numbers.items() if not _CONSUMED.fullmatch(name)}
        sampled = {name: own.pop(name) for name in list(own) if not self._belongs_to_state(name)}
        if (rows := _any_of(sampled, list(sampled), count)).any():
            self._part.add(
                "samples", location[rows], take({"time": time} | placed | self._columns("samples", sampled), rows)
            )
        states = placed | self._columns("states", own)
        order = np.argsort(location, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(location[order])) + 1):
            track = int(location[rows[0]])
            thread = self._threads.setdefault(track, ThreadStates(self._part, track))
            thread.add(time[rows], meanings.event[rows], meanings.entered[rows], take(states, rows))

    def _belongs_to_state(self, name: str) -> bool:
        """Keys, and counts since the snapshot before, describe a state. Addresses and gauges describe an instant."""
        attribute = self._attribute(name)
        if is_key(attribute):
            return attribute.type != "addr"
        metric = self._values.metric(attribute, False)
        return bool(metric and metric.kind == Kind.DELTA and (attribute.aggregatable or metric.quantity))

    def _add_messages(self, numbers: Columns, location: Array, placed: Columns) -> None:
        marks = [_any_of(numbers, [name], len(location)) for name in ("mpi.msg.dst", "mpi.msg.src", "mpi.coll.type")]
        rows = np.flatnonzero(marks[0] | marks[1] | marks[2])
        if not len(rows):
            return

        def field(name: str) -> Array:
            return numbers[name][rows].astype(np.int64) if name in numbers else np.full(len(rows), MISSING)

        kind = np.select([mark[rows] for mark in marks], [0, 1, 2])
        peer = np.choose(kind, [field("mpi.msg.dst"), field("mpi.msg.src"), field("mpi.coll.root")])
        # Ranks of other communicators cannot be translated: Caliper does not write their members as text.
        foreign = field("mpi.comm.is_world") == 0
        self._part.note(
            "dropped", "The peers of messages outside MPI_COMM_WORLD are not known", np.sum(foreign & (kind < 2))
        )
        contexts, codes = np.unique(placed["context"][rows], return_inverse=True)
        calls = [self._part.tree.frames[context].value.lower().removeprefix("mpi_") for context in contexts.tolist()]
        columns = take(placed, rows) | self._part.label_column("messages", "kind", MESSAGE_KINDS, kind)
        columns |= self._part.label_column("messages", "operation", calls, np.where(kind == 2, codes, NO_CODE))
        # Each rank numbers its other communicators by itself, so their ids say nothing between ranks.
        columns["communicator"] = np.where(foreign, MISSING, field("mpi.comm"))
        columns |= {"peer": np.where(foreign | (peer < 0), MISSING, peer), "bytes": field("mpi.msg.size")}
        self._part.stamps_sends_late = True
        self._part.add("messages", location[rows], columns | {"tag": field("mpi.msg.tag")})

    def _add_exclusive(self) -> None:
        columns = concatenate(self._inclusive)
        columns["duration"] = exclusive_times(self._part, columns)
        self._part.add("profiles", columns.pop("location"), columns)

    def _finish_locations(self, described: dict[str, str]) -> None:
        part = self._part
        ranks = {place.rank for place in part.locations} - {None}
        is_parallel = described.get("mpi.world.size", described.get("jobsize", "1")) != "1" or len(ranks) > 1
        for place in part.locations:
            if place.rank is None and described.get("mpi.rank", "").isdecimal():
                place.rank = int(described["mpi.rank"])
            elif place.rank is None and is_parallel and set(part.tables) == {"profiles"}:
                place.process = place.thread = ""  # already reduced over ranks
            elif place.rank is None and len(ranks) == 1 and set(part.tables) == {"profiles"}:
                place.rank = next(iter(ranks))
        hosts = self._stacks.hosts | {described[name] for name in ("hostname", "env.hostname") if name in described}
        # The globals of a file that holds several ranks are those of rank 0.
        is_one_rank = len({place.rank for place in part.locations}) == 1 and part.locations[0].process
        if len(hosts) == 1 and is_one_rank:
            for place in part.locations:
                place.node = next(iter(hosts))

    def finish(self) -> None:
        part, described = self._part, self._source.globals
        for thread in self._threads.values():
            thread.close()
        if self._inclusive:
            self._add_exclusive()
        self._finish_locations(described)
        start = "{} {}".format(*(described.get(name, "0") for name in ("starttime.sec", "starttime.nsec")))
        if self._has_offsets and part.clock != Clock.UTC and (match := re.fullmatch(r"([1-4]\d{9}) (\d{1,9})", start)):
            part.clock, part.origin = Clock.UTC, int(match[1]) * SECOND + int(match[2])
        if not self._source.is_complete:
            text = "A file lacks the globals with which Caliper ends it, and may be cut off"
            part.note("assumed", text, example=part.source.name)
        part.metadata = {
            key: value for key, value in described.items() if not key.startswith(("starttime.", "mpi.rank"))
        }
