"""For `inclusive`: the cells inside each context.

In depth-first order those are one range of cells, so memory does not grow with the depth of the tree.
"""

from typing import NamedTuple

import numpy as np

from hpcperf.kernels.intervals import union_starts
from hpcperf.model.contexts import ROOT
from hpcperf.model.shapes import NONE, Array
from hpcperf.query.rows import Rows
from hpcperf.query.values import Coded, decode, group_keys, ids_of

_OF_REGIONS = {"region", "path"}


class Enclosures(NamedTuple):
    #: The cells, in the order that the ranges count in.
    order: Array
    #: A row for each range, with the keys' values in the context that encloses it.
    rows: Rows
    starts: Array
    stops: Array


def enclosing_keys(cells: Rows, names: set[str]) -> list[str]:
    """The names that also take the values of the contexts around a cell's. An activity is only the innermost."""
    innermost = {"activity"} if cells.run and cells.run.marks_phases else {"activity", "phase"}
    return sorted(name for name in names - innermost if cells.depends_on(name) == "context")


def enclosures(cells: Rows, names: set[str]) -> Enclosures:
    """A range for each context that sets one of a question's `names`, among cells that are alike in the others."""
    run, leaves, keys = cells.run, cells.ids("context"), enclosing_keys(cells, names)
    assert run is not None
    setters = ["region"] if _OF_REGIONS & set(keys) else keys
    always_set = _OF_REGIONS if setters == ["region"] else set(keys) if len(keys) == 1 else set()
    alike = [ids_of(column) for name, column in cells.columns.items() if name != "context"]
    alike += [decode(cells.key(name)) for name in sorted(names - always_set) if cells.depends_on(name) == "context"]
    first, beyond = run.subtrees
    base = group_keys(alike, cells.size)[0].astype(np.int64) * len(first)
    order = np.argsort(base + first[leaves], kind="stable")
    base, leaves = base[order], leaves[order]
    places = base + first[leaves]
    before = np.append(-1, places[:-1])
    sets = np.any([run.context_defines(key) for key in setters], axis=0)
    found, cell, context = [], np.arange(cells.size), leaves
    while len(cell):
        # A context that also encloses the cell before has been found from there, and so have those around it.
        is_new = base[cell] + first[context] > before[cell]
        found.append(np.array([cell, context])[:, is_new & sets[context]])
        goes_on = is_new & (context != ROOT)
        cell, context = cell[goes_on], run.parents[context[goes_on]]
    starts, contexts = np.concatenate(found, axis=1)
    stops = np.searchsorted(places, base[starts] + beyond[contexts])
    depths = np.cumsum(np.bincount(starts, minlength=cells.size + 1) - np.bincount(stops, minlength=cells.size + 1))
    outside = np.flatnonzero(depths[:-1] == 0)
    starts, stops = np.append(starts, outside), np.append(stops, outside + 1)
    contexts = np.append(contexts, leaves[outside])
    rows = cells.take(order[starts])
    for key in keys:
        values = run.context_values(key)
        # A key that is set only further in, as a phase is inside main, keeps the cell's own value.
        is_further_in = False if key in always_set else values[contexts] == NONE
        rows.columns[key] = Coded(np.where(is_further_in, leaves[starts], contexts), values)
    return Enclosures(order, rows, starts, stops)


def credited_once(keys: list[Array], starts: Array, stops: Array) -> tuple[list[Array], Array, Array]:
    """Join the ranges of each group, so that recursion counts once. They come by their starts."""
    groups = group_keys(keys, len(starts))[0]
    order = np.lexsort((starts, groups))
    rows, stops = union_starts(groups[order], starts[order], stops[order])
    by_start = np.argsort(starts[order[rows]], kind="stable")
    chosen = order[rows[by_start]]
    return [key[chosen] for key in keys], starts[chosen], stops[by_start]
