"""Aligns the clocks of a run's ranks with that of its lowest, by their collectives and messages."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpcperf.analysis import clock_lines
from hpcperf.analysis.clock_evidence import Evidence, Extents, Tally, Witness
from hpcperf.analysis.clock_lines import FAINT, PLAIN, SUGGESTED, Estimate, Lines
from hpcperf.analysis.matching import Sampler
from hpcperf.model.errors import listing
from hpcperf.model.shapes import Array, Columns, concatenate
from hpcperf.model.times import SECOND
from hpcperf.store.runs import Run
from hpcperf.store.warps import Warp

_MOST_PASSES = 6
_FEW_COLLECTIVES = 5
#: Gives the run under corrections of its ranks, which act on the times of the uncorrected run.
Corrected = Callable[[list[tuple[int, Warp]]], Run]


@dataclass
class RankClocks:
    extents: Extents
    lines: Lines
    error: Array  # nanoseconds; infinite where the data sets a limit on one side at most
    is_accepted: Array
    #: Empty if the clocks agree as they are, or if no correction helps.
    warps: list[tuple[int, Warp]]
    before: Evidence
    after: Evidence
    notes: list[str]
    #: The pairs of stamps that the estimate rests on: `late`, `late_at`, and the `gap` before and `rest` after it.
    points: pd.DataFrame


def align_ranks(run: Run, corrected: Corrected, sampler: Sampler | None = None) -> RankClocks | str:
    """The clocks, or why there is too little data. With a `sampler`, only its sample of the matches is heard."""

    def witness_under(warps: list[tuple[int, Warp]]) -> Witness:
        return Witness(corrected(warps), sample=sampler(warps) if sampler else None)

    witness = Witness(run, sample=sampler([]) if sampler else None)
    extents, before = witness.extents, witness.hear(with_exits=True)
    left_out = _left_out(witness)
    if not before.both.checked and not sum(len(batch["rank"]) for batch in before.exits):
        reason = f"no message or collective of run {run.name} was recorded by both of its ends"
        return " ".join([f"There is too little data to align the ranks: {reason}.", *left_out])
    no_exits = {name: np.empty(0, np.int64) for name in ("instance", "rank", "time", "at", "stay")}
    exits = clock_lines.simultaneous_exits(concatenate(before.exits or [no_exits]))
    bounds = before.bounds[0] | {"gap": before.bounds[0]["gap"].astype(float)}
    estimate, lines = _fit(exits, bounds, extents.span)
    error = _errors(estimate, lines, bounds, before.both)
    agree = not (before.both.violated or lines.change.any()) and bool(np.all(np.abs(lines.start) <= error))
    after = before
    if not agree:
        estimate, lines, bounds, after = _verified(estimate, lines, exits, bounds, extents, witness_under)
        if _are_few(exits):
            moved = clock_lines.without_slow_exits(lines, bounds, float(exits["cost"].median()))
            is_moved = not np.array_equal(moved.start, lines.start)
            if is_moved and (heard := witness_under(_warps(moved, extents)).hear()).both.depth <= after.both.depth:
                lines, after = moved, heard
        error = _errors(estimate, lines, bounds, after.both)
    helps = after.both.depth <= before.both.depth / 2
    is_accepted = helps & (np.isfinite(error) | (lines.start != 0))
    is_accepted[0] = True
    clocks = RankClocks(
        extents, lines, error, is_accepted, _warps(lines, extents) if helps and not agree else [], before, after, [],
        _points(exits, bounds, lines),
    )  # fmt: skip
    clocks.notes = _notes(run, clocks, exits, helps) + left_out
    return clocks


def _are_few(exits: pd.DataFrame) -> bool:
    return bool(len(exits) and exits.groupby("late").size().max() < _FEW_COLLECTIVES)


def _fit(exits: pd.DataFrame, bounds: Columns, span: Array) -> tuple[Estimate, Lines]:
    """Clocks are given a drift that their pairs do not show only if that does far better than offsets can."""
    estimate = clock_lines.estimate_lines(exits, bounds, span, PLAIN)
    if missed := clock_lines.shortfall(bounds, estimate.lines):
        keener = clock_lines.estimate_lines(exits, bounds, span, FAINT)
        estimate = keener if clock_lines.shortfall(bounds, keener.lines) < missed / 2 else estimate
    spare = float(exits["cost"].median()) / 4 if len(exits) else 0.0
    lines = clock_lines.nearest_causal(estimate.lines, bounds, span, False, spare)
    if missed := clock_lines.shortfall(bounds, lines):
        freer = clock_lines.estimate_lines(exits, bounds, span, SUGGESTED)
        for may_drift in (False, True):
            tilted = clock_lines.nearest_causal(freer.lines, bounds, span, may_drift, spare)
            if (left := clock_lines.shortfall(bounds, tilted)) < missed / 2:
                estimate, lines, missed = freer, tilted, left
            if not missed:
                break
    return estimate, lines


def _verified(
    estimate: Estimate, lines: Lines, exits: pd.DataFrame, bounds: Columns, extents: Extents,
    witness_under: Callable[[list[tuple[int, Warp]]], Witness],
) -> tuple[Estimate, Lines, Columns, Evidence]:  # fmt: skip
    """Check the lines against every message. Which bounds are tightest depends on the lines, so more can turn up."""
    tried: list[tuple[Estimate, Lines, Evidence]] = []
    for _ in range(_MOST_PASSES):
        evidence = witness_under(_warps(lines, extents)).hear()
        found = evidence.bounds[0]
        bounds = concatenate([bounds, found | {"gap": found["gap"] + lines.lead(found)}])
        is_stuck = bool(tried) and evidence.both.depth > 0.8 * tried[-1][2].both.depth
        tried.append((estimate, lines, evidence))
        if not evidence.both.violated or is_stuck:
            break
        estimate, lines = _fit(exits, bounds, extents.span)
        if all(map(np.array_equal, lines, tried[-1][1])):
            break
    estimate, lines, evidence = min(tried, key=lambda attempt: attempt[2].both.depth)
    return estimate, lines, bounds, evidence


def _errors(estimate: Estimate, lines: Lines, bounds: Columns, left: Tally) -> Array:
    moved = np.abs(lines.start - estimate.lines.start)
    tilted = np.abs(lines.change - estimate.lines.change)
    error = np.minimum(estimate.error + moved, clock_lines.room_to_move(bounds, lines))
    error = np.maximum(error + (estimate.change_error + tilted) / 2, left.worst)
    error[0] = 0
    return np.asarray(error)


def _warps(lines: Lines, extents: Extents) -> list[tuple[int, Warp]]:
    rows = zip(extents.ranks, extents.first, extents.span, lines.start, lines.change, strict=True)
    return [
        (int(rank), Warp((int(first), int(first + span)), (int(start), int(start) + int(change))))
        for rank, first, span, start, change in rows
        if start or change
    ]


def _points(exits: pd.DataFrame, bounds: Columns, lines: Lines) -> pd.DataFrame:
    points = exits.assign(kind="exit") if len(exits) else pd.DataFrame(bounds).assign(kind="bound")
    return points.assign(rest=points["gap"] - lines.lead(points))[["kind", "late", "late_at", "gap", "rest"]]


def _left_out(witness: Witness) -> list[str]:
    notes = []
    if witness.doubtful_pairs:
        notes.append(
            f"Messages between {witness.doubtful_pairs:,} pairs of ranks were not used: more were received than sent, "
            "so some sends have no record."
        )
    if witness.doubtful_communicators:
        notes.append(
            f"The collectives of {witness.doubtful_communicators:,} communicators were not used: their ranks recorded "
            "different numbers of them."
        )
    return notes


def _violations(evidence: Evidence) -> str:
    messages, collectives = evidence.messages, evidence.collectives
    found = []
    if messages.checked:
        found.append(f"{messages.violated:,} of {messages.checked:,} messages are received before they are sent")
    if collectives.checked:
        found.append(
            f"{collectives.violated:,} of {collectives.checked:,} exits from a collective come before a rank that it "
            "needs has entered"
        )
    worst = f", by up to {evidence.both.worst / SECOND:.3g} s" if evidence.both.violated else ""
    return ", and ".join(found) + worst


def _notes(run: Run, clocks: RankClocks, exits: pd.DataFrame, helps: bool) -> list[str]:
    ranks = clocks.extents.ranks
    notes = [f"As run {run.name} was recorded, {_violations(clocks.before)}."] if clocks.before.both.checked else []
    if not helps:
        notes.append("No offsets and drifts remove most of that, so none is accepted. A clock may have been stepped.")
    elif clocks.after.both.violated:
        notes.append(
            f"No linear correction was found that removes all of that. With the best, {_violations(clocks.after)}."
        )
    elif not clocks.warps:
        notes.append("Its ranks' clocks agree within their errors, and need no correction.")
    else:
        notes.append("With the corrections, nothing is received before it is sent, nor left before it is entered.")
    is_open = ~np.isfinite(clocks.error)
    if helps and (moved := ranks[is_open & clocks.is_accepted].tolist()):
        notes.append(
            f"Nothing ties rank {listing(moved)} to rank {ranks[0]} both ways, so there is no error: the offset is the "
            "least that puts causes before effects, and the true one may be larger."
        )
    if helps and (unknown := ranks[is_open & ~clocks.is_accepted].tolist()):
        notes.append(
            f"There is too little data for rank {listing(unknown)}: no collective, and no messages both ways, tie it "
            f"to rank {ranks[0]}."
        )
    if clocks.warps and _are_few(exits):
        notes.append(
            f"The offsets rest on fewer than {_FEW_COLLECTIVES} collectives. A rank that was held up as it left them "
            "may look ahead by that long."
        )
    return notes
