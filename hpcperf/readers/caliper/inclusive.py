"""Exclusive times for profiles that keep only inclusive ones, as Spot's do."""

import numpy as np

from hpcperf.kernels.groups import group_rows
from hpcperf.model.contexts import ROOT, ContextTree
from hpcperf.model.shapes import MISSING, Array, Columns
from hpcperf.readers.part import Part

#: Caliper prints microseconds, so the children of a region can seem to outlast it by some.
_ROUNDING = 100_000


def exclusive_times(part: Part, records: Columns) -> Array:
    """Each record's `duration` less those of the records just below it on the call path."""
    path, others, parents = _split_contexts(part.tree)
    total, own, attributes = records["duration"], path[records["context"]], others[records["context"]]
    place = [records["location"], records["time"]]
    iteration = records.get("iteration", np.zeros_like(total))
    timed = np.flatnonzero(total != MISSING)
    exclusive, above, waiting = total.copy(), parents[own], timed
    # The parent may have no record, or one that lacks an iteration or attribute that was set inside it.
    while len(waiting := waiting[above[waiting] != ROOT]):
        for keys in ([*place, attributes, iteration], [*place, attributes], place):
            holders = _find([key[timed] for key in (*keys, own)], [key[waiting] for key in (*keys, above)])
            found = holders >= 0
            np.subtract.at(exclusive, timed[holders[found]], total[waiting[found]])
            waiting = waiting[~found]
        above[waiting] = parents[above[waiting]]
    part.note("assumed", "The profile holds inclusive times only; exclusive times are those less the children's")
    text = "Regions took less time than their children together, so their exclusive time is negative"
    part.note("assumed", text, int(np.sum(exclusive[timed] < -_ROUNDING)))
    return exclusive


def _split_contexts(tree: ContextTree) -> tuple[Array, Array, Array]:
    """Each context's call path and its other attributes, as ids, and each call path's parent."""
    paths = ContextTree()
    path, others = [ROOT], [ROOT]
    for context, (parent, frame) in enumerate(zip(tree.parents[1:], tree.frames[1:], strict=True), 1):
        path.append(paths.child(path[parent], frame) if frame.region else path[parent])
        others.append(others[parent] if frame.region else context)
    return np.array(path), np.array(others), np.array(paths.parents)


def _find(rows: list[Array], wanted: list[Array]) -> Array:
    """For each wanted key, the first of `rows` that has it, or -1."""
    count = len(rows[0])
    groups, first = group_rows(
        [np.concatenate(pair) for pair in zip(rows, wanted, strict=True)], count + len(wanted[0])
    )
    holder = np.full(len(first), count)
    np.minimum.at(holder, groups[:count], np.arange(count))
    return np.where(holder == count, -1, holder)[groups[count:]]
