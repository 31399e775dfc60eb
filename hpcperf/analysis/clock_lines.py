"""A line for each rank's clock: estimated from pairs of ranks, then moved as little as cause and effect require.

Times and offsets here are floats of nanoseconds, counted from each rank's first stamp.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from hpcperf.analysis.clock_evidence import MESSAGE, PERIODS
from hpcperf.kernels.groups import extreme_rows, group_rows
from hpcperf.model.shapes import Array, Columns, take
from hpcperf.model.statistics import MAD_TO_SIGMA

_FASTEST_DRIFT = 0.01
#: Rounding a drifting clock's stamps can take this many nanoseconds from a gap.
_ROUNDING = 4
_MOST_ROUNDS, _MICROSECOND = 30, 1000.0
_PAIR = ["early", "late"]
#: Which drifts the exits are taken to show: those that outgrow what a collective takes; any that is beyond chance; or
#: even what two collectives suggest, for when no constant offsets will do.
PLAIN, FAINT, SUGGESTED = range(3)
_ENOUGH_PERIODS = 6
#: A transfer is not believed if it takes this many times as long as a collective and its bytes at 100 MB/s together.
_IMPLAUSIBLE, _NANOSECONDS_A_BYTE = 4, 10


class Lines(NamedTuple):
    """By rank: how far its clock is ahead at its first stamp, and how much further at its last."""

    start: Array
    change: Array

    def lead(self, rows: Columns | pd.DataFrame) -> Array:
        """What the clocks add to the gap between each row's two stamps."""
        early, late = (np.asarray(rows[side]) for side in _PAIR)
        drifted = self.change[late] * np.asarray(rows["late_at"]) - self.change[early] * np.asarray(rows["early_at"])
        return np.asarray(self.start[late] - self.start[early] + drifted)


class Estimate(NamedTuple):
    lines: Lines
    error: Array  # of `start`; infinite for a rank that nothing ties to the first
    change_error: Array


def simultaneous_exits(exits: Columns) -> pd.DataFrame:
    """Each rank's exit from a collective against that of its lowest rank, with the shortest stay of any in it."""
    frame = pd.DataFrame(exits).sort_values(["instance", "rank"])
    instances = frame.groupby("instance")
    lowest = instances[["rank", "time", "at"]].transform("first")
    pairs = pd.DataFrame(
        {
            "early": lowest["rank"], "late": frame["rank"], "early_at": lowest["at"], "late_at": frame["at"],
            "gap": (frame["time"] - lowest["time"]).astype(float),
            "cost": instances["stay"].transform("min").fillna(0),
            "period": np.minimum(frame["at"] * PERIODS, PERIODS - 1).astype(int),
        }
    )  # fmt: skip
    return pairs[pairs["early"] != pairs["late"]]


def estimate_lines(exits: pd.DataFrame, bounds: Columns, span: Array, drifts: int) -> Estimate:
    messages = pd.DataFrame(take(bounds, np.flatnonzero(bounds["slot"] % 3 == MESSAGE)))
    still = Lines(np.zeros(len(span)), np.zeros(len(span)))
    slopes = pd.concat([_exit_slopes(exits, span, drifts), _message_slopes(messages, span, still)])
    drifting, change_error = still, np.zeros(len(span))
    if slopes["is_shown"].any():
        rate, rate_error = _solve_network(slopes, len(span))
        is_shown = np.isfinite(rate_error) & (np.abs(rate) > rate_error)
        change = np.where(is_shown, np.clip(rate, -_FASTEST_DRIFT, _FASTEST_DRIFT) * span, 0)
        drifting, change_error = Lines(still.start, np.rint(change)), np.where(is_shown, rate_error * span, 0)
    offsets = pd.concat([_exit_offsets(exits, drifting), _message_offsets(messages, drifting)])
    start, error = _solve_network(offsets, len(span))
    return Estimate(Lines(np.rint(start), drifting.change), error, change_error)


def _exit_offsets(exits: pd.DataFrame, drifting: Lines) -> pd.DataFrame:
    """Ranks do not leave at quite the same time, but within a few times what the collective itself takes."""
    exits = exits.assign(gap=exits["gap"] - drifting.lead(exits))
    exits = exits.assign(deviation=(exits["gap"] - exits.groupby(_PAIR)["gap"].transform("median")).abs())
    pairs = exits.groupby(_PAIR)
    medians = pairs[["gap", "deviation", "cost"]].median()
    scatter = 2.5 * MAD_TO_SIGMA * medians["deviation"] / np.sqrt(pairs.size())
    return pd.DataFrame({"value": medians["gap"], "error": 3 * medians["cost"] + scatter + 1}).reset_index()


def _both_ways(messages: pd.DataFrame, drifting: Lines, keys: list[str]) -> pd.DataFrame:
    """For ranks that send to each other, the least and the most by which `late` can be ahead of `early`."""
    messages = messages.assign(gap=messages["gap"] - drifting.lead(messages))
    tightest = messages.sort_values("gap", kind="stable").drop_duplicates(keys)
    back = tightest.rename(columns={"early": "late", "late": "early", "early_at": "late_at", "late_at": "early_at"})
    pairs = tightest[tightest["early"] < tightest["late"]].merge(back, on=keys, suffixes=("", "_back"))
    return pairs.assign(low=-pairs["gap_back"], high=pairs["gap"])


def _message_offsets(messages: pd.DataFrame, drifting: Lines) -> pd.DataFrame:
    """The middle of what the messages allow; but clocks that they allow to agree are taken to."""
    pairs = _both_ways(messages, drifting, _PAIR)
    low, high = pairs["low"], pairs["high"]
    may_agree = (low <= 0) & (high >= 0) & (not drifting.change.any())
    value = np.where(may_agree, 0, (low + high) / 2)
    return pairs[_PAIR].assign(value=value, error=np.maximum(np.abs(high - value), np.abs(value - low)) + 1)


def _exit_slopes(exits: pd.DataFrame, span: Array, drifts: int) -> pd.DataFrame:
    ordered = exits.sort_values(["gap", "late_at"])
    periods = ordered.groupby([*_PAIR, "period"])
    medians = ordered[periods.cumcount() == periods["gap"].transform("size") // 2]
    is_sure = (medians.groupby(_PAIR)["gap"].transform("size") >= _ENOUGH_PERIODS) & (drifts != PLAIN)
    slopes = _robust_slopes(medians.assign(doubt=medians["cost"].mask(is_sure, 0)), span)
    is_enough = (slopes["points"] >= _ENOUGH_PERIODS) | (drifts == SUGGESTED)
    return slopes.assign(is_shown=is_enough & (slopes["value"].abs() > slopes["error"]))


def _message_slopes(messages: pd.DataFrame, span: Array, still: Lines) -> pd.DataFrame:
    """A wait that grows looks like a drift, so messages show one only where no constant offset suits them all."""
    periods = _both_ways(messages, still, [*_PAIR, "period"])
    middles = periods.assign(
        gap=(periods["low"] + periods["high"]) / 2,
        late_at=(periods["late_at"] + periods["late_at_back"]) / 2,
        doubt=np.maximum(periods["high"] - periods["low"], 0) / 2,
    )
    overall = _both_ways(messages, still, _PAIR)
    overall = overall[_PAIR].assign(is_shown=overall["low"] > overall["high"])
    return _robust_slopes(middles, span).merge(overall, on=_PAIR)


def _robust_slopes(points: pd.DataFrame, span: Array) -> pd.DataFrame:
    """Theil and Sen's slope of `gap` over time for each pair of ranks, from at most one point a period."""
    points = points[points.groupby(_PAIR)["gap"].transform("size") >= 2]
    pairs = points.groupby(_PAIR)
    found = pairs["doubt"].median().reset_index()
    time, gap = np.full((2, len(found), PERIODS), np.nan)
    cells = pairs.ngroup().to_numpy(int), points["period"].to_numpy(int)
    time[cells], gap[cells] = points["late_at"] * span[points["late"].to_numpy(int)], points["gap"]
    earlier, later = np.triu_indices(PERIODS, 1)
    slope = _row_medians((gap[:, later] - gap[:, earlier]) / np.maximum(time[:, later] - time[:, earlier], 1))
    residuals = gap - slope[:, None] * time
    scatter = MAD_TO_SIGMA * _row_medians(np.abs(residuals - _row_medians(residuals)[:, None]))
    count = np.sum(~np.isnan(time), axis=1)
    spread = np.sqrt(np.nansum((time - (np.nansum(time, axis=1) / count)[:, None]) ** 2, axis=1)) + 1
    # The scatter of few points is itself uncertain, and a run has many pairs to find a slope in by chance.
    factor = 4 + 16 / np.maximum(count - 2, 1)
    length = np.nanmax(time, axis=1, initial=0) - np.nanmin(time, axis=1, initial=np.inf) + 1
    error = factor * scatter / spread + (found["doubt"].to_numpy() + 1) / length
    return found[_PAIR].assign(value=slope, error=error, points=count)


def _row_medians(values: Array) -> Array:
    return np.asarray(np.nanmedian(values, axis=1)) if len(values) else np.empty(0)


def _solve_network(pairs: pd.DataFrame, ranks: int) -> tuple[Array, Array]:
    """Each rank's value from differences between pairs, by weighted least squares; and its error along the best path.

    The lowest rank of each connected group stays at 0.
    """
    early, late = (pairs[side].to_numpy(int) for side in _PAIR)
    value, error = pairs["value"].to_numpy(float), pairs["error"].to_numpy(float)
    graph = _shortest_edges(early, late, error, ranks)
    _, groups = csgraph.connected_components(graph, directed=False)
    free = np.setdiff1d(np.arange(ranks), np.unique(groups, return_index=True)[1])
    solution = np.zeros(ranks)
    if len(free):
        weights = 1 / np.clip(error / np.median(error), 1e-3, 1e3) ** 2
        design = (_indicators(late, ranks) - _indicators(early, ranks))[:, free]
        weighted = design.T.multiply(weights).tocsr()
        solver = splu((weighted @ design).tocsc())
        for _ in range(3):  # offsets of days must come out to the nanosecond
            solution[free] += solver.solve(weighted @ (value - design @ solution[free]))
    return solution, csgraph.dijkstra(graph, directed=False, indices=0)


def _indicators(rank: Array, ranks: int, values: Array | float = 1.0) -> sparse.csr_array:
    entries = np.broadcast_to(values, rank.shape)
    return sparse.csr_array((entries, (np.arange(len(rank)), rank)), shape=(len(rank), ranks))


def _shortest_edges(early: Array, late: Array, length: Array, ranks: int) -> sparse.csr_array:
    groups, first = group_rows([early, late], len(early))
    rows = extreme_rows(groups, length, len(first), False)
    ends = early[rows].astype(np.int32), late[rows].astype(np.int32)
    return sparse.csr_array((length[rows], ends), shape=(ranks, ranks))


def room_to_move(bounds: Columns, lines: Lines) -> Array:
    """The most by which each rank's offset could differ, either way, with every cause still before its effect."""
    slack = np.maximum(bounds["gap"] - lines.lead(bounds), 0) + 1
    graph = _shortest_edges(bounds["early"], bounds["late"], slack, len(lines.start))
    return np.asarray(np.maximum(csgraph.dijkstra(graph, indices=0), csgraph.dijkstra(graph.T, indices=0)))


def without_slow_exits(lines: Lines, bounds: Columns, cost: float) -> Lines:
    """Move later the ranks that were held up as they left the few collectives that the lines rest on.

    Such a rank's events seem too early. So all that it sends seems to be under way for far longer than a collective
    `cost`s, even to ranks that are waiting for it. It is moved until its quickest transfer takes that cost.
    """
    early, start = bounds["early"], lines.start.copy()
    slack = bounds["gap"] - lines.lead(bounds)
    room = np.full(len(start), np.inf)
    np.minimum.at(room, early, slack)
    is_slow = room[early] > _IMPLAUSIBLE * (cost + _NANOSECONDS_A_BYTE * bounds["bytes"])
    shown = np.flatnonzero(is_slow & (bounds["stay"] > 2 * slack) & (slack < 2 * room[early]))
    _, first = group_rows([early[shown], bounds["period"][shown]], len(shown))
    is_held = np.bincount(early[shown][first], minlength=len(start)) >= _ENOUGH_PERIODS
    start[is_held] -= np.rint(room[is_held] - cost)
    return Lines(start - start[0], lines.change)


def shortfall(bounds: Columns, lines: Lines) -> float:
    return float(np.maximum(lines.lead(bounds) - bounds["gap"], 0).sum())


def nearest_causal(estimate: Lines, bounds: Columns, span: Array, may_drift: bool, spare: float) -> Lines:
    """The nearest lines that meet the bounds, or else that break them least. Bounds join as they are found broken.

    A bound that was broken is cleared by `spare` where that is cheap, since others like it have not been seen yet.
    """
    margin = _ROUNDING if may_drift or estimate.change.any() else 0
    lines, is_active = estimate, np.zeros(len(bounds["gap"]), bool)
    for _ in range(_MOST_ROUNDS):
        slack = bounds["gap"] - lines.lead(bounds) - margin / 2
        broken = np.flatnonzero((slack < 0) & ~is_active)
        if not len(broken):
            break
        for side in _PAIR:
            groups, first = group_rows([bounds[side][broken], bounds["period"][broken] // 4], len(broken))
            is_active[broken[extreme_rows(groups, slack[broken], len(first), False)]] = True
        active = take(bounds, np.flatnonzero(is_active))
        lines = _moved(estimate, active, margin, spare, span * _FASTEST_DRIFT * may_drift)
    return lines


def _moved(estimate: Lines, bounds: Columns, margin: int, spare: float, most_change: Array) -> Lines:
    """A linear programme. Each rank can move later or earlier and tilt either way, and each bound can give way."""
    ranks, count = len(estimate.start), len(bounds["gap"])
    early, late = bounds["early"], bounds["late"]
    move = _indicators(late, ranks) - _indicators(early, ranks)
    tilt = _indicators(late, ranks, bounds["late_at"] - 0.5) - _indicators(early, ranks, bounds["early_at"] - 0.5)
    limits = np.concatenate([np.full(2 * ranks, np.inf), most_change, most_change, np.repeat([spare, np.inf], count)])
    limits[: 4 * ranks : ranks] = 0  # the first rank is the reference
    solved = linprog(
        np.concatenate([np.ones(4 * ranks), np.repeat([2.0, 100.0 * ranks], count)]),
        sparse.hstack([move, -move, tilt, -tilt, -sparse.eye_array(count), -sparse.eye_array(count)]),
        (bounds["gap"] - estimate.lead(bounds) - margin - spare) / _MICROSECOND,
        bounds=np.column_stack([np.zeros(len(limits)), limits / _MICROSECOND]),
    )
    if not solved.success:  # the violations that remain are counted and reported
        return estimate
    ahead, behind, faster, slower = solved.x[: 4 * ranks].reshape(4, ranks) * _MICROSECOND
    change = np.rint(faster - slower)
    return Lines(np.rint(estimate.start + ahead - behind - change / 2), estimate.change + change)
