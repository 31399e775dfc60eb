"""Traces every wait back to a delay: a region in which some ranks took longer than those that came to wait for them.

It is one task, since a chain of waits can run through all ranks. Only the sums come back from it.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from hpcperf.diagnosis.replay.clocks import Clocks
from hpcperf.diagnosis.replay.exchange import Exchange
from hpcperf.diagnosis.replay.intervals import time_by_context
from hpcperf.diagnosis.replay.layout import Layout
from hpcperf.diagnosis.replay.replay import Replay
from hpcperf.kernels import causes as kernel
from hpcperf.kernels.groups import extreme_rows, float_sums, group_counts, refine
from hpcperf.kernels.waits import WAIT
from hpcperf.model.contexts import ROOT
from hpcperf.model.shapes import Array, Columns, concatenate
from hpcperf.parallel import run_all
from hpcperf.store.runs import Run

#: How many waits are looked into for the region of their delay: in all, and for the costliest cells each.
_SAMPLES, _CELLS, _FEWEST, _MOST = 2000, 1000, 2, 200


@dataclass
class Causes:
    #: By `cause` and late `rank`: the `context` of the delay, the `kind` of wait that it first leads to, the `delay`
    #: itself, and all the waiting that it causes, as `cost`. Times are in nanoseconds.
    delays: pd.DataFrame
    #: By `cause`, `location`, `context`, `kind` and `flags`: the waits' `span` and `count`, and the `start` and `end`
    #: of the longest.
    symptoms: Columns


@dataclass
class Suspect:
    """The largest excess of work in a run, which is taken to be behind delays in calls whose waits cannot be seen."""

    rank: int
    context: int
    #: Nanoseconds.
    excess: float
    #: By context: whether it is such a call.
    is_hidden: Array


def trace_causes(replay: Replay, suspect: Suspect | None) -> Causes:
    kept, start = np.array(replay.waiting.kept, np.int64), int(replay.first.min())
    trace = partial(_trace, replay.run, replay.layout, replay.clocks, replay.exchange, kept, start, suspect)
    return run_all("causes", [trace])[0]


def _trace(
    run: Run, layout: Layout, clocks: Clocks, exchange: Exchange, counts: Array, start: int, suspect: Suspect | None
) -> Causes:
    waits, places = exchange.rows(WAIT), (layout.bases, counts.copy(), np.cumsum(counts) - counts)
    by_rank = [waits[base:][:count] for base, count in zip(layout.bases, counts, strict=True)]
    cell, cells = _number_cells(by_rank, len(run.tree))
    roots = kernel.trace_roots(waits, places, cell, start)
    cells["cost"], direct, cells["delay"] = kernel.sum_cells(waits, places, cell, roots, len(cells))
    intervals = kernel.sample_delays(waits, places, cell, roots[3], _steps(cells["cost"].to_numpy(), direct), start)
    cells["late_in"] = _late_contexts(run, cells, time_by_context(run, layout, clocks, intervals))
    if suspect:
        is_passed_on = suspect.is_hidden[cells["late_in"].to_numpy()] & (cells["delay"] <= 2 * suspect.excess)
        cells.loc[is_passed_on, ["rank", "late_in"]] = suspect.rank, suspect.context
    cause_of_cell, delays = _group(run, cells)
    symptoms = []
    for rank, own in enumerate(by_rank):
        root, second, share = (column[places[2][rank] :][: len(own)] for column in roots[:3])
        main, split = int(layout.mains[rank]), np.flatnonzero(share)
        symptoms.append(_symptoms(own, cause_of_cell[root], 1 - share, main, len(run.tree)))
        if len(split):
            also = _symptoms(own[split], cause_of_cell[second[split]], share[split], main, len(run.tree))
            symptoms.append(also | {"count": 0 * also["count"]})
    return Causes(delays, concatenate(symptoms))


def _number_cells(by_rank: list[Array], contexts: int) -> tuple[Array, pd.DataFrame]:
    """Each wait's cell, and each cell's late `rank`, and the `context` and `kind` of its waits."""
    local, distinct = [], []
    for waits in by_rank:
        keys = kernel.cell_keys(waits, contexts)
        groups, first = refine(np.zeros(len(keys), np.int32), keys)
        local.append(groups)
        distinct.append(keys[first])
    keys = np.concatenate(distinct)
    numbers, first = refine(np.zeros(len(keys), np.int32), keys)
    own_numbers = np.split(numbers, np.cumsum([len(found) for found in distinct])[:-1])
    cell = np.concatenate([own[groups] for own, groups in zip(own_numbers, local, strict=True)])
    keys = keys[first]
    return cell, pd.DataFrame({"rank": keys // 8 // contexts, "context": keys // 8 % contexts, "kind": keys % 8})


def _steps(cost: Array, direct: Array) -> Array:
    samples = np.clip(_SAMPLES * cost / cost.sum(), _FEWEST, _MOST)
    is_sampled = np.zeros(len(cost), bool)
    is_sampled[np.argsort(-cost, kind="stable")[:_CELLS]] = True
    return np.where(is_sampled & (direct > 0), direct / samples, np.inf)


def _late_contexts(run: Run, cells: pd.DataFrame, excess: pd.DataFrame) -> Array:
    """For each cell, the largest context of the region in which its rank took the most extra time."""
    excess = excess.assign(region=run.context_values("region")[excess["context"].to_numpy()])
    excess["of_region"] = excess.groupby(["slot", "region"])["span"].transform("sum")
    best = excess.sort_values(["of_region", "span"], kind="stable").drop_duplicates("slot", keep="last")
    found = cells.assign(late_in=best.set_index("slot")["context"].reindex(cells.index))
    # A cell that was not sampled is like the costliest one with the same waits.
    usual = found.sort_values("cost", kind="stable").groupby(["context", "kind"])["late_in"].transform("last")
    return np.asarray(found["late_in"].fillna(usual).fillna(ROOT).to_numpy(np.int64))


def _group(run: Run, cells: pd.DataFrame) -> tuple[Array, pd.DataFrame]:
    """Delays in one region that first lead to the same kind of wait are one cause.

    Kinds are numbered so that the more general come later: had a barrier come first, it would have absorbed the delay.
    """
    cells = cells.assign(region=run.context_values("region")[cells["late_in"].to_numpy()])
    delay = [cells["rank"], cells["region"]]
    is_felt = cells["delay"] >= cells["delay"].groupby(delay).transform("max") / 2
    cells["first"] = cells["kind"].where(is_felt).groupby(delay).transform("min").astype(int)
    cells["cause"] = cells.groupby(["region", "first"]).ngroup()
    ordered = cells.assign(delay=cells["delay"].where(cells["kind"] == cells["first"], 0)).sort_values("cost")
    delays = ordered.groupby(["cause", "rank"], as_index=False).agg(
        context=("late_in", "last"), kind=("first", "last"), delay=("delay", "sum"), cost=("cost", "sum")
    )
    return cells["cause"].to_numpy(np.int32), delays


def _symptoms(waits: Array, cause: Array, share: Array, main: int, contexts: int) -> Columns:
    keys, amounts = kernel.symptom_keys(waits, cause, share, contexts)
    groups, first = refine(np.zeros(len(keys), np.int32), keys)
    longest = extreme_rows(groups, amounts, len(first), True)
    cells = {name: waits[longest][name].astype(np.int64) for name in ("context", "kind", "flags", "start", "end")}
    cells |= {"cause": cause[first].astype(np.int64), "location": main + waits["thread"][first].astype(np.int64)}
    return cells | {"span": float_sums(groups, amounts, len(first)), "count": group_counts(groups, len(first))}
