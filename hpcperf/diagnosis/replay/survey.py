"""The leaves' first pass: each reads its own ranks once, sums them up, and files their message records for peers."""

from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from hpcperf.analysis.matching_records import UNEVEN, RecordReader, Stretch, flow_of, kind_codes, rows_in
from hpcperf.diagnosis.replay.exchange import Exchange
from hpcperf.diagnosis.replay.layout import Layout
from hpcperf.diagnosis.replay.requests import RequestCalls
from hpcperf.diagnosis.roles import path_roles
from hpcperf.kernels.compiler import read_only
from hpcperf.kernels.groups import extreme_rows, float_sums, group_counts, group_rows, refine
from hpcperf.kernels.waits import IS_UNEVEN, add_states, classify, file_records
from hpcperf.model.messages import OTHER, RECEIVE, SEND
from hpcperf.model.shapes import MISSING, Array, Columns, concatenate, take
from hpcperf.parallel import map_reduce
from hpcperf.store.runs import Run, RunTable
from hpcperf.store.tables import ChunkReader, Table

#: One chunk of every column of the states and of the messages.
_KEPT_BYTES = 64 << 20
_NUMBERS = ("peer", "communicator", "tag", "bytes", "bytes_received")


@dataclass
class Survey:
    #: By `location` and `context`: `span` in nanoseconds, `calls`, `records`, `sends` and `small_sends`.
    cells: list[Columns] = field(default_factory=list)
    #: Rows of (rank, first stamp, start of its work, last stamp, records, most bytes in a record), by rank.
    extents: list[tuple[int, ...]] = field(default_factory=list)
    #: Rows of (rank, kind, peer or communicator, first row in the exchange, rows), in each rank's order.
    segments: list[Array] = field(default_factory=list)
    #: Each `iteration`, and the longest `span` that any rank spent in it.
    iterations: list[Columns] = field(default_factory=list)
    #: Non-blocking sends of which it is not known what call completes them.
    open_sends: int = 0


def survey(run: Run, layout: Layout, exchange: Exchange) -> Survey:
    surveyor = _Surveyor(run, layout, exchange)
    return map_reduce("survey", [partial(surveyor.survey, leaf) for leaf in layout.leaves], _merge)


def _merge(found: list[Survey]) -> Survey:
    iterations = [batch for one in found for batch in one.iterations]
    if len(iterations) > 1:
        rows = concatenate(iterations)
        groups, first = group_rows([rows["iteration"]], len(rows["span"]))
        iterations = [take(rows, extreme_rows(groups, rows["span"], len(first), True))]
    return Survey(
        [batch for one in found for batch in one.cells],
        [row for one in found for row in one.extents],
        [batch for one in found for batch in one.segments],
        iterations,
        sum(one.open_sends for one in found),
    )


def _cells(location: int, contexts: Array, totals: Array, names: tuple[str, ...]) -> Columns:
    used = np.flatnonzero(totals.any(axis=1))
    cells = {"location": np.full(len(used), location, np.int64), "context": contexts[used].astype(np.int64)}
    return cells | dict(zip(names, totals[used].T, strict=True))


def _operation_keys(table: Table) -> Array:
    labels = list(table.labels("operation")) if "operation" in table.columns else []
    keys = [flow_of(label) | (IS_UNEVEN if UNEVEN.fullmatch(label) else 0) for label in labels]
    return np.array(keys or [OTHER], np.int32)


class _Surveyor:
    def __init__(self, run: Run, layout: Layout, exchange: Exchange) -> None:
        self._run, self._layout, self._exchange = run, layout, exchange
        self._records = RecordReader(run)
        self._roles = path_roles(run.context_values("path"))

    def survey(self, ranks: range) -> Survey:
        leaf = _Leaf(self._run, self._records, self._roles)
        for rank in ranks:
            leaf.read_rank(rank, self._layout, self._exchange)
        found = _merge([leaf.found])
        found.cells = [concatenate(found.cells)]
        found.segments = [np.concatenate(found.segments)] if found.segments else []
        return found


class _Leaf:
    def __init__(self, run: Run, records: RecordReader, roles: dict[str, Array]) -> None:
        self._run, self._records, self._roles = run, records, roles
        self._reader = ChunkReader(_KEPT_BYTES)
        self._meanings = cache(lambda entry: (kind_codes(entry.table), entry.contexts, _operation_keys(entry.table)))
        #: For each location of the rank at hand.
        self._requests: dict[int, RequestCalls] = {}
        self._ends_send = records.completes & roles["starts_send"].any()
        self._most_bytes = MISSING
        self.found = Survey()

    def read_rank(self, rank: int, layout: Layout, exchange: Exchange) -> None:
        locations, base = layout.locations[rank], int(layout.bases[rank])
        self._requests, self._most_bytes = {}, MISSING
        began = [self._read_states(location, is_main=location == locations[0]) for location in locations]
        filed = 0
        for stretch in layout.stretches[rank]:
            calls, offers, segments = self._file(stretch, locations[0], filed)
            exchange.write(base + filed, calls)
            exchange.write(base + filed, offers)
            segments[:, 0] = rank
            segments[:, 3] += base + filed
            self.found.segments.append(segments)
            filed += len(calls)
        blocks = [found for location in locations for found in self._run.state_blocks[location]]
        first = min(int(entry.table.first[block]) for entry, block in blocks)
        last = max(int(entry.table.last[block]) for entry, block in blocks)
        self.found.extents.append((rank, first, began[0], last, filed, self._most_bytes))

    def _read_states(self, location: int, is_main: bool) -> int:
        """Gives the time at which the location began its work, which is after MPI_Init."""
        blocks = self._run.state_blocks[location]
        began, posts, completions, iterations = int(blocks[0][0].table.first[blocks[0][1]]), [], [], []
        for entry, block in blocks:
            table, end = entry.table, int(entry.table.end[block])
            time, context, call = (self._column(table, name, block) for name in ("time", "context", "call"))
            totals = np.zeros((len(entry.contexts), 2), np.int64)
            add_states(time, context, call, end, totals)
            self.found.cells.append(_cells(location, entry.contexts, totals, ("span", "calls")))
            is_used = totals.any(axis=1)
            if (is_init := self._roles["init"][entry.contexts] & is_used).any():
                after = int(np.flatnonzero(is_init[context])[-1]) + 1
                began = int(time[after]) if after < len(time) else end
            if (is_post := self._roles["posts"][entry.contexts] & is_used).any():
                posts.append(time[is_post[context]])
            if (ends_send := self._ends_send[entry.contexts] & is_used).any():
                rows = np.flatnonzero(ends_send[context] & (call != MISSING))
                leave = np.append(time, end)[rows + 1]
                completions.append(
                    {"enter": leave - call[rows], "leave": leave, "context": entry.contexts[context[rows]]}
                )
            if is_main and "iteration" in table.columns:
                numbers = self._column(table, "iteration", block)
                starts = np.append(0, np.flatnonzero(numbers[1:] != numbers[:-1]) + 1)
                iterations.append({"iteration": numbers[starts], "span": np.diff(time[starts], append=end)})
        self._requests[location] = RequestCalls.of(posts, completions)
        if iterations:
            self._add_iterations(concatenate(iterations))
        return began

    def _add_iterations(self, rows: Columns) -> None:
        rows = take(rows, np.flatnonzero(rows["iteration"] != MISSING))
        groups, first = group_rows([rows["iteration"]], len(rows["span"]))
        spans = float_sums(groups, rows["span"].astype(float), len(first))
        self.found.iterations.append({"iteration": rows["iteration"][first], "span": spans})

    def _column(self, table: Table, name: str, block: int) -> Array:
        return read_only(self._reader.blocks(table, name, block))

    def _file(self, stretch: Stretch, main: int, first_call: int) -> tuple[Array, Array, Array]:
        batches = [self._read_records(stretch, entry, block, main) for entry, block in stretch.blocks]
        rows = concatenate(batches)
        if len(batches) > 1 and np.any(rows["thread"][1:] != rows["thread"][:-1]):
            rows = take(rows, np.lexsort((rows["thread"], rows["time"])))
        channel, first = refine(rows["kind"], rows["other"])
        counts = group_counts(channel, len(first))
        starts = np.cumsum(counts) - counts
        segments = np.column_stack([first, rows["kind"][first], rows["other"][first], starts, counts])
        times = read_only(rows["time"]), rows["enter"], rows["leave"], rows["offered"]
        calls, offers = file_records(channel, starts, times, (rows["context"], rows["thread"], rows["key"]), first_call)
        return calls, offers, segments

    def _read_records(self, stretch: Stretch, entry: RunTable, block: int, main: int) -> Columns:
        table, location = entry.table, int(entry.locations[entry.table.track[block]])
        span = rows_in(self._reader, stretch, table, block)

        def column(name: str, dtype: type[np.integer]) -> Array:
            if name not in table.columns:
                return read_only(np.full(span.stop - span.start, MISSING if dtype is np.int64 else -1, dtype))
            return read_only(self._reader.blocks(table, name, block)[span].astype(dtype, copy=False))

        time, totals = column("time", np.int64), np.zeros((len(self._records.completes), 3), np.int64)
        codes = column("kind", np.int32), column("context", np.int32), column("operation", np.int32)
        peer, communicator, tag, sent, received = (column(name, np.int64) for name in _NUMBERS)
        self._most_bytes = int(max(sent.max(initial=self._most_bytes), received.max(initial=MISSING)))
        kind, context, other, key = classify(
            codes, (peer, communicator, tag, sent, received), self._meanings(entry), self._records.completes, totals
        )
        self.found.cells.append(_cells(location, np.arange(len(totals)), totals, ("records", "sends", "small_sends")))
        rows = self._records.calls(self._reader, location, time, context, kind == SEND)
        rows |= {"time": time, "kind": kind, "context": context, "other": other, "key": key}
        rows["thread"] = np.full(len(time), max(location - main, 0), np.int32)
        rows["offered"] = rows["enter"]
        if self._records.completes.any() or self._roles["starts_send"].any():
            self._follow_requests(location, rows, column("pending", np.int64))
        return rows

    def _follow_requests(self, location: int, rows: Columns, pending: Array) -> None:
        """A non-blocking receive is offered when it is posted, and a non-blocking send waits where it is completed."""
        calls, kind, context = self._requests.get(location, RequestCalls()), rows["kind"], rows["context"]
        records = {"time": rows["time"], "enter": rows["enter"], "pending": pending}
        receives = np.flatnonzero((kind == RECEIVE) & self._records.completes[context])
        rows["offered"] = rows["enter"].copy()
        rows["offered"][receives] = calls.posted(take(records, receives))
        sends = np.flatnonzero((kind == SEND) & self._roles["starts_send"][context])
        is_found, completions = calls.completed(take(records, sends))
        self.found.open_sends += int(np.sum(~is_found))
        if is_found.any():
            for name, values in completions.items():
                rows[name][sends[is_found]] = values
            counts = np.bincount(completions["context"])
            self.found.cells.append(_cells(location, np.arange(len(counts)), counts[:, None], ("records",)))
