"""Finishing a reduction: from statistics by group to one value a group."""

from dataclasses import dataclass

import numpy as np

from hpcperf.kernels.groups import group_rows, group_sums
from hpcperf.model.shapes import Array
from hpcperf.query.partials import Partial, regroup, summarise
from hpcperf.query.syntax import Call, Literal

#: The unit of values that are points in time, in nanoseconds.
MOMENT = "#moment"
#: What each aggregate needs besides the count and the sum.
STATISTICS = {"min": {"min"}, "max": {"max"}, "std": {"squares"}, "percentile": {"values"},
              "first": {"ends"}, "last": {"ends"}, "increase": {"ends"}}  # fmt: skip


@dataclass
class Grouped:
    keys: list[Array]
    values: Array  # NaN where there is nothing to say
    unit: str = ""
    #: Whether a group that it lacks had none of it, as with calls, and is not just unmeasured.
    counts: bool = False
    #: The keys of further groups, which exist but have no value.
    also: list[Array] | None = None
    #: For the figures of a fit, two rows: the low and the high end of each one's 95 % interval.
    bounds: Array | None = None


def empty(keys: int, unit: str = "", counts: bool = False) -> Grouped:
    return Grouped([np.empty(0, np.int64)] * keys, np.empty(0, np.int64 if counts else float), unit, counts)


def finish(call: Call, partial: Partial) -> Array:
    """An aggregate over rows that all weigh the same."""
    statistics, function = partial.statistics, call.function
    if function == "mean":
        return np.asarray(statistics["sum"] / statistics["count"])
    if function == "std":
        return np.sqrt(statistics["squares"] / np.where(statistics["count"] > 1, statistics["count"] - 1, np.nan))
    if function == "increase":
        return np.asarray(statistics["last"] - statistics["first"])
    if function == "percentile":
        rank = call.arguments[1]
        assert isinstance(rank, Literal)
        return _percentiles(partial.kept["group"], partial.kept["value"], len(partial), float(rank.value))
    return statistics["sum" if function == "inclusive" else function]


def _percentiles(groups: Array, values: Array, size: int, rank: float) -> Array:
    """Exact, and linear between the two nearest values, as NumPy's are."""
    counts = np.bincount(groups, minlength=size)
    if size <= 64:
        return np.array([np.percentile(values[groups == group] if size > 1 else values, rank) for group in range(size)])
    ordered, starts = values[np.lexsort((values, groups))], np.cumsum(counts) - counts
    position = (counts - 1) * (rank / 100)
    below, above = (ordered[starts + rounded.astype(np.int64)] for rounded in (np.floor(position), np.ceil(position)))
    return np.asarray(below + (above - below) * (position - np.floor(position)))


def of_values(keys: list[Array], values: Array) -> Partial:
    """Group values that are already in memory, with every statistic. Missing ones are left out."""
    present = np.flatnonzero(~np.isnan(values)) if values.dtype.kind == "f" else np.arange(len(values))
    values, rows = values[present], np.arange(len(present))
    statistics = dict.fromkeys(("sum", "min", "max"), values) | {
        "count": np.ones(len(rows), np.int64),
        "squares": np.zeros(len(rows)),
    }
    return regroup(Partial([key[present] for key in keys], statistics, {"group": rows, "value": values}))


def counted_once(partial: Partial) -> Partial:
    """A node's reading falls in a context of each of its ranks. Within a group it is still one reading."""
    kept = partial.kept
    rows = group_rows([kept["group"], kept["series"], kept["time"]], len(kept["group"]))[1]
    groups, values = kept["group"][rows], kept["value"][rows]
    statistics = summarise(groups, len(partial), {"sum": values, "squares": np.zeros(len(rows))})
    return Partial(partial.keys, statistics, {"group": groups, "value": values})


def union_lengths(partial: Partial) -> Array:
    return group_sums(partial.kept["group"], partial.kept["until"] - partial.kept["time"], len(partial))
