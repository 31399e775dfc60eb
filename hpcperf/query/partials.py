"""Reductions that merge: statistics by group, which tasks produce and Dask combines."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpcperf.kernels.groups import extreme_rows, group_counts, group_sums
from hpcperf.kernels.intervals import union_starts
from hpcperf.model.errors import HpcperfError
from hpcperf.model.settings import setting
from hpcperf.model.shapes import Array, Columns, take
from hpcperf.query.values import group_keys, join_keys

#: For statistics that pick a row: the statistic that decides which, and whether the largest wins.
_PICKED = {
    "min": ("min", False),
    "max": ("max", True),
    "start": ("start", False),
    "end": ("end", True),
    "first": ("start", False),
    "last": ("end", True),
}


@dataclass
class Partial:
    """One row a group. Every statistic that is not picked, and is not `squares`, is a sum."""

    keys: list[Array]
    statistics: Columns
    #: Raw values with their `group`, for what has no mergeable summary: percentiles and unions of time.
    kept: Columns = field(default_factory=dict)
    chunks: set[tuple[Path, int]] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.statistics["count"]) if self.statistics else 0


def summarise(groups: Array, size: int, inputs: Columns) -> Columns:
    """Statistics by group, from those of smaller groups or from raw rows (which have no `count`)."""
    statistics = {"count": group_counts(groups, size)} if "count" not in inputs else {}
    for name, values in inputs.items():
        if name in _PICKED:
            by, largest = _PICKED[name]
            statistics[name] = values[extreme_rows(groups, np.ascontiguousarray(inputs[by]), size, largest)]
        else:
            statistics[name] = group_sums(groups, values, size)
    if "squares" in inputs:
        # Squared deviations from each group's own mean stay accurate where a sum of squares would not.
        counts = inputs.get("count", 1)
        shifts = inputs["sum"] / counts - (statistics["sum"] / statistics["count"])[groups]
        statistics["squares"] = statistics["squares"] + group_sums(groups, counts * shifts**2, size)
    return statistics


def summarise_ranges(statistics: Columns, starts: Array, stops: Array) -> Columns:
    """Sums and extremes over ranges of rows, which may overlap. They must be sorted by their starts to be quick."""
    edges, ranged = np.column_stack([starts, stops]).ravel(), {}
    for name, values in statistics.items():
        padded = np.append(values, values[:1])  # a range may stop at the end
        if name in _PICKED:
            ranged[name] = (np.maximum if _PICKED[name][1] else np.minimum).reduceat(padded, edges)[::2]
        else:
            exact = group_sums(np.zeros(len(values), np.int32), values, 1).dtype
            ranged[name] = np.add.reduceat(padded, edges, dtype=exact)[::2]
    return ranged


def regroup(partial: Partial) -> Partial:
    """Merge the rows that have the same keys."""
    groups, first = group_keys(partial.keys, len(partial))
    if len(first) > setting("result-rows"):
        raise too_many_rows()
    kept = partial.kept and partial.kept | {"group": groups[partial.kept["group"]]}
    if "until" in kept:
        kept = take(kept, np.lexsort((kept["time"], kept["group"])))
        rows, ends = union_starts(kept["group"], kept["time"], kept["until"])
        kept = take(kept, rows) | {"until": ends}
    if kept and len(kept["group"]) > setting("kept-values"):
        raise HpcperfError(
            f"An exact percentile or elapsed time over more than {setting('kept-values'):,} values is past the limit. "
            "Narrow it with WHERE, or raise the setting hpcperf.kept-values."
        )
    statistics = summarise(groups, len(first), partial.statistics)
    return Partial([key[first] for key in partial.keys], statistics, kept, partial.chunks)


def merge(partials: list[Partial]) -> Partial:
    chunks = {chunk for partial in partials for chunk in partial.chunks}
    partials = [partial for partial in partials if len(partial)]
    if not partials:
        return Partial([], {}, {}, chunks)
    offsets = np.cumsum([0, *map(len, partials)])
    kept = [
        p.kept | {"group": p.kept["group"] + offset} for p, offset in zip(partials, offsets, strict=False) if p.kept
    ]
    return regroup(
        Partial(
            [join_keys(list(pieces)) for pieces in zip(*(partial.keys for partial in partials), strict=True)],
            _stacked(partials),
            {name: np.concatenate([entry[name] for entry in kept]) for name in (kept[0] if kept else ())},
            chunks,
        )
    )


def _stacked(partials: list[Partial]) -> Columns:
    """A statistic that only some groups keep, as those of a fit do, is zero in the others."""
    dtypes = {name: values.dtype for partial in partials for name, values in partial.statistics.items()}
    return {
        name: np.concatenate(
            [p.statistics[name] if name in p.statistics else np.zeros(len(p), dtype) for p in partials]
        )
        for name, dtype in dtypes.items()
    }


def too_many_rows() -> HpcperfError:
    return HpcperfError(
        f"The answer would have more than {setting('result-rows'):,} rows, the limit. Narrow it with WHERE, or group "
        "it more coarsely."
    )
