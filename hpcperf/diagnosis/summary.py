"""What the agents know of a run: sums by rank and context, under the names that properties use."""

from typing import Any

import numpy as np
import pandas as pd

from hpcperf.diagnosis.language.tables import Sums
from hpcperf.diagnosis.language.vocabulary import ITERATION_TIME, STARTUP_WAIT, WAIT_STATES
from hpcperf.diagnosis.replay.replay import Replay
from hpcperf.diagnosis.roles import path_roles
from hpcperf.kernels import waits as kernel
from hpcperf.kernels.groups import float_sums, group_rows
from hpcperf.model.activity import IO
from hpcperf.model.contexts import CONTEXT_KEYS, ROOT
from hpcperf.model.messages import SEND
from hpcperf.model.shapes import MISSING, NONE, Array, Columns, concatenate
from hpcperf.model.times import SECOND
from hpcperf.query.values import Coded, Column, decode, encode, select
from hpcperf.store.runs import Run

LOCATION_KEYS = ("rank", "node", "rack", "thread", "location_kind")
WAIT_MEASURES = (*WAIT_STATES, "wait", "waits", "uncertain", STARTUP_WAIT, "startup_delay")
_SLOWER = 1.05


def coded(values: Array) -> Coded:
    found = encode(values.astype(object))
    assert isinstance(found, Coded)
    return found


def keys_of(run: Run, location: Array, context: Array, master: int | None) -> dict[str, Column]:
    """`master` is a rank."""
    keys = {key: select(encode(run.location_values[key]), location) for key in LOCATION_KEYS}
    keys |= {key: select(encode(run.context_values(key)), context) for key in CONTEXT_KEYS}
    roles = np.array(["worker" if master is not None else "peer", "master"], object)
    return keys | {"role": Coded((decode(keys["rank"]) == master).astype(np.int32), roles)}


def wait_measures(replay: Replay, cells: Columns) -> Columns:
    """For cells of waits, which have a `location`, `kind`, `flags`, `span` and `count`."""
    seconds, is_state = cells["span"] / SECOND, cells["kind"] != kernel.STARTUP_WAIT
    measures = {name: np.where(cells["kind"] == kind, seconds, 0) for kind, name in enumerate(WAIT_STATES)}
    wait, count = np.where(is_state, seconds, 0), np.where(is_state, cells["count"], 0).astype(float)
    rank = np.searchsorted(replay.layout.ranks, replay.run.location_values["rank"][cells["location"]])
    errors = replay.clocks.error / SECOND
    error = errors[rank] + np.sort(errors)[len(errors) // 2]
    # Where nothing ties the clocks, the waits are as likely wrong as right.
    uncertain = np.where(np.isfinite(error), np.minimum(wait, count * np.nan_to_num(error, posinf=0)), wait / 2)
    if replay.clocks.is_frail:
        uncertain = np.maximum(uncertain, wait * _unexplained(replay, cells))
    measures |= {"wait": wait, "waits": count, STARTUP_WAIT: seconds - wait, "uncertain": uncertain}
    return measures | {"inherent": np.where(cells["flags"] & kernel.INHERENT, wait, 0)}


def _unexplained(replay: Replay, cells: Columns) -> Array:
    """The share of each cell's calls that is no wait. With a clock that is off, it could be more of the wait."""
    keys = ["location", "context"]
    in_calls, in_waits = (
        pd.DataFrame(concatenate(batches)).clip(lower=0).groupby(keys)["span"].sum()
        for batches in (replay.survey.cells, replay.waiting.cells)
    )
    shares = (1 - in_waits / in_calls).reindex(pd.MultiIndex.from_arrays([cells[key] for key in keys]))
    return np.asarray(shares.fillna(0).clip(0, 1).to_numpy())


def master_of(replay: Replay) -> int | None:
    return None if replay.patterns.master is None else int(replay.layout.ranks[replay.patterns.master])


def of_trace(replay: Replay) -> Sums:
    run, layout = replay.run, replay.layout
    batches = list(replay.survey.cells)
    for cells in replay.waiting.cells:
        batches.append({name: cells[name] for name in ("location", "context")} | wait_measures(replay, cells))
    if replay.waiting.late_starters:
        rank, length = np.array(replay.waiting.late_starters, np.int64).T
        batches.append({"location": layout.mains[rank], "context": 0 * rank + ROOT, "startup_delay": length / SECOND})
    rows = concatenate(batches)
    location, context = rows.pop("location"), rows.pop("context")
    groups, first = group_rows([location, context], len(location))
    order = np.lexsort((context[first], location[first]))
    totals = {name: np.zeros(len(first)) for name in (*WAIT_MEASURES, "inherent", "records", "sends", "small_sends")}
    for name, values in rows.items():
        known = np.where(values == MISSING, 0.0, np.nan_to_num(values))
        totals[name] = float_sums(groups, known, len(first))[order]
    location, context = location[first][order], context[first][order]
    keys = keys_of(run, location, context, master_of(replay))
    sums = _derive(keys, totals.pop("span") / SECOND, np.isin(location, layout.mains), totals)
    if not replay.channels.total(SEND):
        sums.lacks |= dict.fromkeys(("sends", "small_sends"), "the trace records no sends")
    return sums


def of_profile(frame: pd.DataFrame) -> Sums:
    """From a table of `duration` by every key."""
    keys: dict[str, Column] = {key: coded(frame[key].to_numpy()) for key in (*LOCATION_KEYS[1:], *CONTEXT_KEYS)}
    keys |= {"rank": frame["rank"].to_numpy(np.int64), "role": coded(np.full(len(frame), "peer"))}
    main = frame.sort_values("location_kind", ascending=False, kind="stable").groupby("rank")["thread"].first()
    is_main = (frame["thread"] == frame["rank"].map(main)).to_numpy()
    nothing: Columns = {name: np.zeros(len(frame)) for name in ("records", "wait", STARTUP_WAIT, "inherent")}
    sums = _derive(keys, frame["duration"].to_numpy(float), is_main, nothing)
    sums.lacks |= dict.fromkeys((*WAIT_MEASURES, "sends", "small_sends"), "the run has no timeline")
    return sums


def _is(column: Column, value: Any) -> Array:
    assert isinstance(column, Coded)
    return np.asarray((column.values == value)[column.codes])


def _derive(keys: dict[str, Column], seconds: Array, is_main: Array, measures: Columns) -> Sums:
    paths = keys["path"]
    assert isinstance(paths, Coded)
    role = {name: has[paths.codes] for name, has in path_roles(paths.values).items()}
    is_thread = _is(keys["location_kind"], "thread")
    span = np.where(is_main, seconds, 0)
    useful = np.where(role["mpi"], 0, span)
    is_unchecked = role["can_wait"] & (measures.pop("records") == 0)
    transfer = np.maximum(seconds - measures["wait"] - measures[STARTUP_WAIT], 0)
    measures |= {
        "seconds": seconds,
        "duration": np.where(_is(keys["region"], NONE), 0, seconds),
        "span": span,
        "useful": useful,
        "mpi": span - useful,
        "mpi_setup": np.where(role["init"], span, 0),
        "io": np.where(_is(keys["activity"], IO), span, 0),
        "slowed": _slowed(keys, useful),
        "openmp_barrier": np.where(role["openmp_barrier"] & is_thread, seconds, 0),
        "outside_openmp": np.where(role["openmp"], 0, useful),
        "transfer": np.where(role["point_to_point"] & ~is_unchecked, transfer, 0),
        "unchecked": np.where(is_unchecked, seconds, 0),
    }
    lacks = {"watts": "there is no meter"}
    if not measures["mpi"].any():
        lacks |= dict.fromkeys(("mpi", "mpi_setup"), "the run has no MPI calls")
    if not role["openmp"].any():
        lacks |= dict.fromkeys(("openmp_barrier", "outside_openmp"), "the run has no OpenMP regions")
    return Sums(len(seconds), keys | measures, lacks)


def _slowed(keys: dict[str, Column], useful: Array) -> Array:
    regions = keys["region"]
    assert isinstance(regions, Coded)
    working = np.flatnonzero(useful)
    groups, first = group_rows([regions.codes[working], decode(keys["rank"])[working]], len(working))
    totals = pd.Series(float_sums(groups, useful[working], len(first)))
    is_slow = totals > _SLOWER * totals.groupby(regions.codes[working][first]).transform("median")
    slowed = np.zeros(len(useful))
    slowed[working] = np.where(is_slow.to_numpy()[groups], useful[working], 0)
    return slowed


def of_iterations(spans: dict[int, float]) -> Sums:
    """From each iteration's nanoseconds."""
    numbers = sorted(spans)
    columns: dict[str, Column] = {
        "iteration": np.array(numbers, np.int64),
        "progress": np.arange(len(numbers)) / max(len(numbers), 1),
        ITERATION_TIME: np.array([spans[number] for number in numbers], float) / SECOND,
    }
    return Sums(len(numbers), columns, {} if numbers else {ITERATION_TIME: "the run marks no iterations"})
