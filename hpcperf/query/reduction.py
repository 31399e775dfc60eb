"""The map stage: rows in, statistics by group out.

Rows are first reduced to cells, one for each combination of the integer ids that matter. Names are looked up, and
WHERE is applied, on those few cells.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hpcperf.kernels.groups import expand_ranges, group_rows
from hpcperf.model.contexts import ROOT
from hpcperf.model.errors import HpcperfError
from hpcperf.model.settings import setting
from hpcperf.model.shapes import Array, Columns, is_missing, take
from hpcperf.query.calendar import MONTH, calendar_edges
from hpcperf.query.conditions import TIME, Lookup, moment, truth
from hpcperf.query.enclosures import credited_once, enclosing_keys, enclosures
from hpcperf.query.partials import Partial, merge, regroup, summarise, summarise_ranges, too_many_rows
from hpcperf.query.rows import Rows
from hpcperf.query.syntax import Name, Node, Test
from hpcperf.query.values import Coded, Column, decode, ids_of, select

_NOTHING = merge([])
#: Under `inclusive`, a row that is kept is kept for each context around it. About this many are held at once.
_KEPT_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class Reduction:
    keys: tuple[str, ...]
    where: Node | None = None
    step: int | None = None  # of the key `time`
    #: Besides the count and sum: min, max, squares, span, ends (first and last), values or union.
    statistics: frozenset[str] = frozenset()
    inclusive: bool = False
    #: If set, bins on the wall clock are days, weeks or months of this zone's calendar.
    zone: str | None = None

    @cached_property
    def _named(self) -> tuple[set[str], list[Test]]:
        """Kept, since a run can have thousands of tables, and each asks."""
        nodes = list(self.where.walk()) if self.where else []
        names = set(self.keys) | (self.where.names() if self.where else set())
        return names, [node for node in nodes if isinstance(node, Test)]

    @property
    def names(self) -> set[str]:
        return set(self._named[0])

    def tests(self) -> list[Test]:
        return list(self._named[1])

    def bounds(self, origin: int) -> Array:
        """The times that WHERE compares with, in order."""
        times = [moment(operand, origin) for test in self.tests() if test.subject == TIME for operand in test.operands]
        return np.unique(np.array(times, np.int64))

    def _bins(self, rows: Rows) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
        """The bin of each time, and the start of each bin. With no wall clock, bins count from the origin."""
        assert self.step
        if self.zone and rows.on_wall_clock:
            edges = calendar_edges(self.step, self.zone)
            return lambda time: np.searchsorted(edges, time, "right") - 1, lambda index: edges[index]
        if self.step == MONTH:
            raise HpcperfError("Months need a wall clock. Import the data again with --start TIME --replace.")
        base, step = 0 if rows.on_wall_clock else rows.origin, self.step
        return lambda time: (time - base) // step, lambda index: base + index * step

    def edges(self, rows: Rows, start: int, end: int, most: float) -> Array | None:
        """The times between which WHERE and the bins tell nothing apart. None if over `most` bins lie in the range."""
        bounds = self.bounds(rows.origin)
        # A point that lies on a bound is on another side of `<=` than the points after it.
        edges = np.union1d(bounds, bounds + 1) if rows.end is None else bounds
        if not self.step:
            return edges
        bin_of, start_of = self._bins(rows)
        first, last = bin_of(np.array([start, end])).tolist()
        return None if last - first > most else np.union1d(edges, start_of(np.arange(first, last + 1)))

    def cut(self, rows: Rows) -> Rows:
        """Split spans at every bound and bin edge, so that each lies on one side of all of them."""
        if "time" not in self.names or rows.end is None or not rows.size:
            return rows
        edges = self.bounds(rows.origin)
        starts, ends = rows.ids("time"), rows.end
        before = np.searchsorted(edges, starts, "right")
        rows = _split(rows, before, np.searchsorted(edges, ends, "left") - before, lambda index: edges[index])
        if self.step:
            holds = truth(self.where, lambda node: rows.ids("time") if node == TIME else None, rows.origin, spans=True)
            rows = rows.take(np.flatnonzero(holds > 0)) if np.ndim(holds) and len(holds) == rows.size else rows
            assert rows.end is not None
            bin_of, start_of = self._bins(rows)
            first = bin_of(rows.ids("time")) + 1
            rows = _split(rows, first, bin_of(rows.end - 1) + 1 - first, start_of)
        return rows

    def apply(self, rows: Rows) -> Partial:
        if rows.value is not None and (missing := is_missing(rows.value)).any():
            rows = rows.take(np.flatnonzero(~missing))
        if not rows.size:
            return _NOTHING
        cells, cell_of_row = self._cells(rows)
        statistics = summarise(cell_of_row, cells.size, self._inputs(rows))
        if rows.per_context:
            contexts = cells.ids("context") if "context" in cells.columns else np.full(cells.size, ROOT)
            statistics = rows.per_context(contexts, statistics)
        kept = self._kept(rows)
        if self.inclusive and enclosing_keys(cells, self.names):
            return self._with_nested(cells, statistics, kept, cell_of_row)
        passing, keys = self._passing(cells)
        if not len(passing):
            return _NOTHING
        if kept:
            groups = np.full(cells.size, -1)
            groups[passing] = np.arange(len(passing))
            kept = take(kept | {"group": groups[cell_of_row]}, (groups >= 0)[cell_of_row])
        return regroup(Partial(keys, take(statistics, passing), kept))

    def _cells(self, rows: Rows) -> tuple[Rows, Array]:
        columns: dict[str, Column] = {}
        names = set(self.keys) | ({"context"} if rows.per_context else set())
        for test in self.tests():
            # A test on a time or a measured value is settled row by row, and its truth is one more id.
            if any(
                name in rows.columns and name != "iteration" and not isinstance(rows.columns[name], Coded)
                for name in test.names()
            ):
                holds = truth(test, _lookup(rows), rows.origin, spans=rows.end is not None)
                columns[f"#{test}"] = np.broadcast_to(holds * 2, rows.size).astype(np.int32)
            else:
                names |= test.names()
        columns |= {column: rows.columns[column] for name in sorted(names) if (column := rows.depends_on(name))}
        if "time" in self.keys:
            time = rows.ids("time")
            if self.step:
                bin_of, start_of = self._bins(rows)
                time = start_of(bin_of(time))
            columns["time"] = time if rows.on_wall_clock else time - rows.origin
        cell_of_row, first = group_rows([ids_of(column) for column in columns.values()], rows.size)
        cells = {name: select(column, first) for name, column in columns.items()}
        return replace(rows, size=len(first), columns=cells, value=None, end=None, extras={}), cell_of_row

    def _inputs(self, rows: Rows) -> Columns:
        inputs = dict(rows.extras)
        if rows.value is not None:
            inputs |= dict.fromkeys({"sum"} | self.statistics & {"min", "max"}, rows.value)
            inputs |= {"squares": np.zeros(rows.size)} if "squares" in self.statistics else {}
            inputs |= {"first": rows.value, "last": rows.value} if "ends" in self.statistics else {}
        if self.statistics & {"span", "ends"}:
            inputs |= {"start": rows.ids("time"), "end": rows.ids("time") if rows.end is None else rows.end}
        return inputs

    def _kept(self, rows: Rows) -> Columns:
        if "union" in self.statistics and rows.end is not None:
            return {"time": rows.ids("time"), "until": rows.end}
        if "values" in self.statistics and rows.value is not None:
            identity = (
                {"time": rows.ids("time"), "series": np.full(rows.size, rows.constants["#series"])}
                if "once" in self.statistics
                else {}
            )
            return {"value": rows.value} | identity
        return {}

    def _passing(self, cells: Rows) -> tuple[Array, list[Array]]:
        """The cells that pass WHERE, in order, with their keys."""
        passing = np.flatnonzero(np.broadcast_to(truth(self.where, _lookup(cells), cells.origin), cells.size) == 1)
        return passing, [decode(select(cells.key(key), passing)) for key in self.keys]

    def _with_nested(self, cells: Rows, statistics: Columns, kept: Columns, cell_of_row: Array) -> Partial:
        """Credit each cell to the group of every context around it."""
        order, around, starts, stops = enclosures(cells, self.names)
        passing, keys = self._passing(around)
        if not len(passing):
            return _NOTHING
        keys, starts, stops = credited_once(keys, starts[passing], stops[passing])
        statistics = summarise_ranges(take(statistics, order), starts, stops)
        if not kept:
            return regroup(Partial(keys, statistics))
        places = np.argsort(order)[cell_of_row]
        kept = take(kept, np.argsort(places, kind="stable"))
        edges = np.append(0, np.cumsum(np.bincount(places, minlength=cells.size)))
        counts, partials = edges[stops] - edges[starts], []
        for batch in np.split(np.arange(len(counts)), np.flatnonzero(np.diff(np.cumsum(counts) // _KEPT_AT_ONCE)) + 1):
            groups, rows = expand_ranges(edges[starts[batch]], counts[batch])
            own = Partial([key[batch] for key in keys], take(statistics, batch), take(kept, rows) | {"group": groups})
            partials.append(regroup(own))
        return merge(partials)


def _lookup(rows: Rows) -> Lookup:
    def lookup(node: Node) -> Column | None:
        if isinstance(node, Test):
            return rows.ids(f"#{node}") / 2 if f"#{node}" in rows.columns else None
        return rows.key(node.text) if isinstance(node, Name) else None

    return lookup


def _split(rows: Rows, first: Array, counts: Array, edge_at: Callable[[Array], Array]) -> Rows:
    """Cut each span at `counts` edges, numbered from `first`."""
    counts = np.maximum(counts, 0)
    if not counts.any():
        return rows
    if counts.sum(dtype=float) > 2 * setting("result-rows"):
        raise too_many_rows()
    owners, edge = expand_ranges(first, counts + 1)
    pieces = rows.take(owners)
    assert pieces.end is not None
    inner = np.flatnonzero(edge != first[owners])
    starts = pieces.ids("time")
    starts[inner] = pieces.end[inner - 1] = edge_at(edge[inner] - 1)
    return pieces
