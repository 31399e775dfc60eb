"""`perf script`: a sample for each event, with its call stack, period and data address."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from hpcperf.kernels import perf_lines as scan
from hpcperf.kernels.compiler import read_only
from hpcperf.kernels.stacks import MAX_DEPTH, NESTS_TOO_DEEP, index_tree
from hpcperf.kernels.text import distinct_fields, parse_hexadecimal
from hpcperf.model.contexts import Frame
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import MISSING, Array, Columns, Location, take
from hpcperf.model.times import EARLIEST_UNIX_TIME, Clock
from hpcperf.readers.part import Part
from hpcperf.readers.profiles import Totals
from hpcperf.readers.source import ReadTask, Source
from hpcperf.readers.tools.perf.capture import Capture

#: Events past this many in a piece of the file have no column of their own; `period` holds them all.
_MOST_EVENT_COLUMNS = 32
_TASK = re.compile(
    r"(?P<command>.*?)(?:(?:^| +)(?:(?P<pid>-?\d{1,9})/)?(?P<tid>-?\d{1,9}))?(?:(?:^| +)\[(?P<cpu>-?\d{1,9})\])?"
    r"(?: +[KUHGgMESp]+)?(?: +\d{4}-\d\d-\d\d [\d:.]+)?"
)
#: With no stamp before it, only its padding tells a period from a thread's id.
_UNSTAMPED = re.compile(r"(?P<task>.*?)(?:(?<! )(?=[ \d]{11}) +(?P<period>\d{1,18}))?(?: +(?P<event>\S+):)?")
#: A command alone, or a line that ends with an id, a CPU, a period or an event. perf's warnings are neither.
_UNSTAMPED_SAMPLE = re.compile(rb".{0,14}[^:]|.* ([\d/-]+|\[-?\d+\]|\S+:)")
_LEVEL = re.compile(r"\|LVL ([^|]*)|^([^|]*)\|SNP")
_SEVERAL_EVENTS = "The file holds several events, which `samples` and `period` add up; GROUP BY event parts them"
_NO_PERIODS = "No periods were read, so only samples can be counted; perf script -F +period gives them"
_IDLE = "Samples of the idle task are included; WHERE command != 'swapper' leaves them out"


def plan(source: Source) -> list[ReadTask]:
    capture = Capture.of(source)
    return [partial(_read, capture, start, stop) for start, stop in capture.pieces(source)]


def _read(capture: Capture, start: int, stop: int | None, part: Part) -> None:
    part.is_trace, part.metadata = True, dict(capture.metadata)
    samples, room = _Samples(part, capture), np.empty((3, 0), np.int32)
    with part.source.open() as stream:
        for offset, padded, size in capture.blocks(part.source, stream, start, stop):
            if room.shape[1] <= size:
                room = np.empty((3, 2 * size), np.int32)  # for the most lines that there could be; little is touched
            samples.add(Block(part.source, offset, padded, size, room))
    samples.finish()


class Block:
    """`lines` has an index for each line into `kinds` and `fields`, which describe the distinct ones."""

    def __init__(self, source: Source, offset: int, padded: memoryview, size: int, room: Array) -> None:
        self.offset, self.data = offset, read_only(np.frombuffer(padded, np.uint8))
        words = read_only(np.ndarray((size,), "<i8", self.data, strides=(1,)))
        self.edges, lines, firsts = room
        count, distinct = scan.find_lines(words, size, np.full(1 << 16, -1, np.int32), self.edges, lines, firsts)
        if distinct < 0:
            raise source.error("the text holds zero bytes, so it is damaged.", self.place(count))
        self.lines, self.kinds = lines[:count], np.empty(distinct, np.int8)
        self.fields = np.zeros((distinct, 3, scan.FIELDS), np.int32)
        scan.split_lines(self.data, self.edges, firsts[:distinct], self.kinds, self.fields)

    def spans(self, lines: Array, field: int) -> tuple[Array, Array]:
        return scan.spans_of(self.fields, lines, field)

    def texts(self, lines: Array, field: int) -> tuple[Array, list[bytes]]:
        return distinct_fields(self.data, *self.spans(lines, field))[:2]

    def numbers(self, lines: Array, field: int, decimals: int = 0) -> Array:
        return scan.numbers_of(self.data, self.fields, lines, field, decimals)

    def place(self, position: int) -> str:
        return f"byte {self.offset + int(self.edges[position]):,}"


def _text(raw: bytes) -> str:
    return raw.decode("utf-8", "replace").strip()


class _Stacks:
    """The tree that the kernel grows. Its nodes become the part's contexts, under the same numbers."""

    def __init__(self, part: Part) -> None:
        self._part = part
        self._symbols: dict[bytes, int] = {}
        self._frames: list[Frame] = []
        self._tree, self._nodes = np.zeros((1 << 12, 2), np.int64), 1
        self._slots = index_tree(self._tree, 1)

    def _symbol(self, raw: bytes) -> int:
        if raw not in self._symbols:
            self._symbols[raw] = len(self._frames)
            self._frames.append(self._part.region(_text(raw) or "[unknown]"))
        return self._symbols[raw]

    def fold(self, block: Block, has_symbol: Array) -> tuple[Array, Array]:
        """The block's samples as the kernel's rows, in order, and their contexts."""
        named = np.flatnonzero(has_symbol)
        codes, texts = block.texts(named, scan.SYMBOL)
        symbols = np.full(len(block.kinds), -1)
        known = self._symbols
        symbols[named] = np.array([known[raw] if raw in known else self._symbol(raw) for raw in texts], np.int64)[codes]
        rows = np.empty((len(block.lines), 4), np.int64)
        while True:
            count, self._nodes = scan.fold(
                block.lines, block.kinds, symbols, self._tree, self._slots, self._nodes, rows
            )
            if count >= 0:
                break
            self._tree = np.concatenate([self._tree, self._tree])
            self._slots = index_tree(self._tree, self._nodes)
        rows = rows[:count][::-1]
        if (too_deep := rows[:, scan.DEPTH] > MAX_DEPTH).any():
            raise self._part.source.error(NESTS_TOO_DEEP, block.place(rows[too_deep][0, scan.LINE]))
        return rows, rows[:, scan.NODE].astype(np.int32)

    def finish(self) -> None:
        parents, symbols = self._tree[1 : self._nodes].T.tolist()
        self._part.tree.parents += parents
        self._part.tree.frames += map(self._frames.__getitem__, symbols)


class _Task(NamedTuple):
    """What a sample's line starts with. The event and the period are known here only if it has no stamp."""

    location: int
    cpu: int
    command: str
    event: str = ""
    period: int = MISSING


class _Samples:
    def __init__(self, part: Part, capture: Capture) -> None:
        self._part, self._capture = part, capture
        self._stacks, self._totals = _Stacks(part), Totals(part, "samples")
        self._locations: dict[tuple[str, str], int] = {}
        self._tasks: dict[bytes, _Task] = {}
        self._events: dict[str, None] = {}
        self._has_idle = False
        self._good, self._bad, self._first_bad, self._earliest = 0, 0, "", MISSING

    def add(self, block: Block) -> None:
        if not self._capture.has_stamps:
            self._find_unstamped_samples(block)
        self._count_bad_lines(block)
        # Where the stack follows, a symbol on the sample's own line is that of its data address.
        follows = block.fields[:, 2, scan.SYMBOL]
        is_located = (block.kinds == scan.SAMPLE) & (follows > int(self._capture.has_stacks))
        rows, contexts = self._stacks.fold(block, (block.kinds == scan.FRAME) | is_located)
        lines = block.lines[rows[:, scan.LINE]].astype(np.int64)
        if not len(lines):
            return
        codes, texts = block.texts(lines, scan.TASK)
        locations, cpus, commands, names, periods = zip(*map(self._task, texts), strict=True)
        if self._capture.has_stamps:
            time, period = block.numbers(lines, scan.TIME, 9), block.numbers(lines, scan.PERIOD)
            event_codes, events = block.texts(lines, scan.EVENT)
            names = tuple(map(_text, events))
        else:
            time = block.offset + block.edges[rows[:, scan.LINE]].astype(np.int64)
            period, event_codes = np.array(periods, np.int64)[codes], codes
        columns = {"time": time, "context": contexts} | self._part.label_column("samples", "command", commands, codes)
        if max(cpus) >= 0:
            columns["cpu"] = np.array(cpus)[codes]
        is_record = np.array([name.startswith("PERF_RECORD_") for name in names])
        columns |= self._periods(period, event_codes, [None if n.startswith("PERF_RECORD_") else n for n in names])
        columns |= self._data(block, lines, is_located[lines] & (follows[lines] == 1))
        leaves = rows[:, scan.LEAF]
        columns |= self._label(block, np.maximum(leaves, 0), scan.MODULE, "module", _module, leaves >= 0)
        lost = np.array(["LOST" in name for name in names]) & is_record
        self._part.note("dropped", "perf reports that it lost samples", np.sum(lost[event_codes]))
        kept = ~is_record[event_codes] & (time != MISSING)
        self._good += int(kept.sum())
        self._has_idle |= bool(np.any((np.array(commands) == "swapper")[codes] & kept))
        if kept.any() and self._earliest == MISSING:
            self._earliest = int(time[kept][0])
        rows_kept = slice(None) if kept.all() else kept
        self._part.add("samples", np.array(locations, np.int32)[codes][rows_kept], take(columns, rows_kept))

    def _find_unstamped_samples(self, block: Block) -> None:
        self._tasks.clear()  # each period makes another
        others = np.flatnonzero(block.kinds == scan.OTHER)
        codes, texts = block.texts(others, scan.TASK)
        is_sample = np.array([bool(_UNSTAMPED_SAMPLE.fullmatch(raw[:256])) for raw in texts], bool)
        block.kinds[others[is_sample[codes]]] = scan.SAMPLE

    def _count_bad_lines(self, block: Block) -> None:
        if (block.kinds == scan.OTHER).any():
            bad = np.flatnonzero(block.kinds[block.lines] == scan.OTHER)
            self._bad, self._first_bad = self._bad + len(bad), self._first_bad or block.place(bad[0])

    def _task(self, raw: bytes) -> _Task:
        if raw not in self._tasks:
            text, event, period = _text(raw[:256]), "", MISSING
            if not self._capture.has_stamps and (whole := _UNSTAMPED.fullmatch(text)):
                text, event, period = whole["task"], whole["event"] or "", int(whole["period"] or MISSING)
            task = _TASK.fullmatch(text)
            assert task
            key = task["pid"] or "?", task["tid"] or ""
            if key not in self._locations:
                self._locations[key] = self._part.add_location(
                    Location(None, key[1], node=self._capture.node, process=key[0])
                )
            cpu = int(task["cpu"] or -1)
            self._tasks[raw] = _Task(self._locations[key], cpu if cpu >= 0 else MISSING, task["command"], event, period)
        return self._tasks[raw]

    def _periods(self, period: Array, codes: Array, events: list[str | None]) -> Columns:
        """Each event's periods are a metric of its name, and those of the clock are time."""
        columns = self._part.label_column("samples", "event", [event or None for event in events], codes)
        self._events |= dict.fromkeys(filter(None, events))
        if np.all(period == MISSING):
            return columns
        columns |= self._totals.plain("period", period, "", Kind.DELTA)
        for event in set(events) & set(list(self._events)[:_MOST_EVENT_COLUMNS]):
            assert event
            own = np.where(np.array([name == event for name in events])[codes], period, MISSING)
            name = re.sub(
                r"^(?:cpu/([\w.-]+)[,/].*|([\w.-]+)/[\w=,.-]*(?:period|freq|call-graph)=.*|([\w.-]+):[ukhpPSDGH]+)$",
                r"\1\2\3",
                event,
            )
            is_clock = name in ("cpu-clock", "task-clock")
            columns |= self._totals.metric(event, own, "ns" if is_clock else "count", Kind.DELTA, alias=name)
            if name == self._capture.clock_event:
                earlier = columns.get("duration", own)
                columns |= self._totals.plain("duration", np.maximum(own, earlier), "ns")
        return columns

    def _data(self, block: Block, lines: Array, is_instruction: Array) -> Columns:
        """What `perf record -d` and `perf mem` add: the address, the level that served it, and the latency."""
        columns = self._label(block, lines, scan.SOURCE, "level", _level)
        starts, stops = block.spans(lines, scan.ADDRESS)
        if (present := (stops > starts) & ~is_instruction).any():
            address = parse_hexadecimal(block.data, starts, stops)
            columns["address"] = np.where(present & (address != 0), address, MISSING)
        if np.any((weight := block.numbers(lines, scan.WEIGHT)) > 0):
            columns |= self._totals.metric(
                "latency", np.where(weight > 0, weight, MISSING), "", Kind.DELTA, alias="weight"
            )
        return columns

    def _label(
        self,
        block: Block,
        lines: Array,
        field: int,
        name: str,
        read: Callable[[bytes], str],
        rows: Array | bool = True,
    ) -> Columns:
        codes, texts = block.texts(lines, field)
        labels = [read(raw) or None for raw in texts]
        return self._part.label_column("samples", name, labels, np.where(rows, codes, -1)) if any(labels) else {}

    def finish(self) -> None:
        part = self._part
        self._stacks.finish()
        if not (self._good or self._capture.has_stamps or self._capture.has_stacks):
            raise part.source.error("it has no sample with a time or a call stack. Run perf script with -F +time.")
        if self._bad > self._good:
            cause = f"{self._bad:,} lines are no sample or frame. Check that the file is the output of perf script."
            raise part.source.error(cause, self._first_bad)
        text = "Lines that are no sample or frame were left out, with the frames below them"
        part.note("dropped", text, self._bad, f"first at {self._first_bad} of {part.source.name}")
        part.note("assumed", _SEVERAL_EVENTS, len(self._events) > 1)
        part.note("assumed", _IDLE, self._has_idle)
        if self._good and ("samples", "period") not in part.metrics:
            part.note("assumed", _NO_PERIODS)
        if ("samples", "duration") in part.metrics:
            part.note(
                "assumed", f"Time is estimated from the samples of {self._capture.clock_event}", metric="duration"
            )
        if not self._capture.has_stamps:
            part.clock = Clock.ORDER
        elif self._earliest >= EARLIEST_UNIX_TIME:
            part.clock = Clock.UTC
        elif self._capture.origin:
            part.clock, part.origin = Clock.UTC, self._capture.origin


def _module(raw: bytes) -> str:
    """perf writes `(inlined)` in place of an inlined function's file."""
    return "" if raw == b"inlined" else _text(raw)


def _level(raw: bytes) -> str:
    found = _LEVEL.search(_text(raw))
    level = (found[1] or found[2] or "").strip() if found else ""
    return "" if level in ("N/A", "N/A or N/A") else level.removesuffix(" or N/A")
