"""One pass over a run's states gives its cube and its totals. Questions that need no more are answered from those."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hpcperf.model.contexts import ROOT
from hpcperf.model.settings import setting
from hpcperf.model.shapes import MISSING, Array, Columns, as_floats, is_missing, missing_value
from hpcperf.query.partials import Partial, merge, regroup
from hpcperf.query.reduction import Reduction
from hpcperf.query.rows import Rows
from hpcperf.query.scope import Scope
from hpcperf.query.states import (
    CALL_LENGTHS,
    CALLS,
    DURATION,
    EXTENT,
    block_locations,
    block_ranges,
    counted_contexts,
    folded,
    needs_only_sums,
    plan_states,
    state_keys,
)
from hpcperf.query.work import Piece, Work, reduce_pieces
from hpcperf.store.runs import Run, RunTable
from hpcperf.store.series import convert
from hpcperf.store.tables import ChunkReader
from hpcperf.store.totals import read_totals

#: Totals are kept if there are this many times fewer of them than of states.
_FEWER = 8
_MOST_TOTALS = 4_000_000
#: Beside a counter's column: the number of states that have a gain.
_COUNT = "#count of "


class Summary(NamedTuple):
    bins: Partial  # by the number of the cube's cell
    totals: Partial  # by location and context


class CubeLayout(NamedTuple):
    """Numbers the cells of a cube by rank, phase and bin."""

    step: int
    start: int  # of the first bin
    shape: tuple[int, int, int]
    rank_of: Array  # by location; -1 for none
    phase_of: Array  # by context

    def cells(self, rows: Rows) -> Array:
        rank, phase = self.rank_of[rows.ids("location")], self.phase_of[rows.ids("context")]
        bins = (rows.ids("time") - self.start) // self.step
        is_inside = (rank >= 0) & (phase >= 0) & (bins >= 0) & (bins < self.shape[2])
        return np.where(is_inside, (rank * self.shape[1] + phase) * self.shape[2] + bins, -1)


def deserves_totals(run: Run) -> bool:
    """A small run is as quick to scan, and so is one that has about as many contexts as states."""
    parts = [part.info for part in run.parts if "states" in part.info.tables]
    rows = sum(part.tables["states"].rows for part in parts)
    most = sum(len(part.locations) * part.tables["contexts"].rows for part in parts if "contexts" in part.tables)
    return rows > setting("chunk-rows") / 4 and most <= min(rows / _FEWER, _MOST_TOTALS, setting("result-rows"))


def summarise_run(run: Run, layout: CubeLayout, with_totals: bool) -> tuple[Array, Array, Columns]:
    """The cube's nanoseconds and calls, and the totals."""
    counted = counted_contexts(run, Reduction(("phase",)))
    pieces = [
        Piece(
            int(entry.table.stop[last] - entry.table.start[first]),
            partial(_summarise, run, entry, first, last, layout, counted, with_totals),
        )
        for entry in run.tables("states")
        for first, last in block_ranges(entry.table, np.arange(len(entry.table.track)))
    ]
    bins, totals = reduce_pieces("cube", pieces, _merged)
    time, calls = np.zeros((2, int(np.prod(layout.shape)) + 1))  # the last is for cell -1
    for name, cells in ((DURATION, time), (CALLS, calls)):
        if name in bins.statistics:
            cells[bins.keys[0]] = bins.statistics[name]
    return time[:-1].reshape(layout.shape), calls[:-1].reshape(layout.shape), _as_columns(totals)


def _merged(summaries: list[Summary]) -> Summary:
    return Summary(merge([summary.bins for summary in summaries]), merge([summary.totals for summary in summaries]))


def _grouped(keys: list[Array], statistics: Columns) -> Partial:
    return regroup(Partial(keys, statistics | {"count": np.ones(len(keys[0]), np.int64)}))


def _summarise(
    run: Run, entry: RunTable, first: int, last: int, layout: CubeLayout, counted: Array, with_totals: bool,
    reader: ChunkReader,
) -> Summary:  # fmt: skip
    by_bin = Reduction(("time",), step=layout.step)
    time, calls = (folded(reader, run, entry, first, last, by_bin, of_calls) for of_calls in (False, True))
    assert time and calls and time.value is not None and calls.value is not None and time.end is not None
    bins = [
        _grouped([layout.cells(time)], {DURATION: time.value * counted[time.ids("context")]}),
        _grouped([layout.cells(calls)], {CALLS: calls.value}),
    ]
    if not with_totals:
        return Summary(merge(bins), merge([]))
    measured = [
        (time.ids("location"), time.ids("context"), {DURATION: time.value, "start": time.ids("time"), "end": time.end})
    ]
    measured.append((calls.ids("location"), calls.ids("context"), {CALLS: calls.value}))
    for name in (name for name, column in entry.table.columns.items() if column.metric):
        gains, context = (reader.blocks(entry.table, column, first, last) for column in (name, "context"))
        rows = np.flatnonzero(~is_missing(gains) & ((context != ROOT) | (gains != 0)))
        amounts = {f"#sum of {name}": gains[rows], _COUNT + name: np.ones(len(rows), np.int64)}
        measured.append((block_locations(entry, first, last)[rows], entry.contexts[context[rows]], amounts))
    totals = []
    for location, context, amounts in measured:
        # Only its states say when a context starts and ends.
        no_span = {"start": np.full(len(context), -(MISSING + 1)), "end": np.full(len(context), MISSING)}
        totals.append(_grouped([location, context], no_span | amounts))
    return Summary(merge(bins), merge(totals))


def _as_columns(totals: Partial) -> Columns:
    if not len(totals):
        return {}
    sums = totals.statistics
    columns = {"#location": totals.keys[0], "#context": totals.keys[1], "#start": sums["start"], "#end": sums["end"]}
    calls = sums.get(CALLS, np.zeros(len(totals), np.int64))
    columns |= {DURATION: sums[DURATION], CALLS: np.where(calls > 0, calls, MISSING)}
    for name in (name.removeprefix(_COUNT) for name in sums if name.startswith(_COUNT)):
        gains = sums[f"#sum of {name}"]
        columns |= {name: np.where(sums[_COUNT + name] > 0, gains, missing_value(gains.dtype))}
    return columns


def plan_run(
    scope: Scope, run: Run, entries: list[RunTable], reduction: Reduction, measure: str, factor: float = 1.0
) -> list[Work]:
    """The work that gives a measure of a run's states: its stored totals where they suffice, and else a scan."""
    is_profile = measure != CALL_LENGTHS and not reduction.names & ({"time"} | state_keys(run))
    amount = DURATION if measure == EXTENT else measure
    names = ["#location", "#context", "#start", "#end", amount]
    # A counter's tables come apart if they have different units, and its totals then mean nothing.
    holding = [entry for entry in run.tables("states") if measure in entry.table.columns]
    totals = (
        is_profile
        and len(holding) <= len(entries)
        and needs_only_sums(reduction)
        and read_totals(scope.catalog, run, names)
    )
    if not totals:
        return plan_states(scope, run, entries, reduction, measure, factor)
    location, context, start, end, value = totals.values()
    rows = Rows(len(value), {"location": location, "context": context, "time": start}, run, end=end)
    rows = replace(rows, value=value if factor == 1 else convert(as_floats(value), factor))
    if measure == DURATION:
        rows = rows.take(np.flatnonzero(counted_contexts(run, reduction)[context]))
    scope.plan.append(f"Run {run.name} has {len(value):,} stored totals, which stand in for its states")
    return [Piece(rows.size, partial(_given, rows))]


def _given(rows: Rows, reader: ChunkReader) -> list[Rows]:
    return [rows]
