"""Totals without a timeline. Every profile reader shares these columns."""

from collections.abc import Iterable

import numpy as np
from msgspec import structs

from hpcperf.kernels.stacks import MAX_DEPTH, NESTS_TOO_DEEP
from hpcperf.model.contexts import ROOT
from hpcperf.model.metrics import Kind, Metric, quantity_of, stand_in
from hpcperf.model.shapes import Array, Columns, Shape
from hpcperf.model.times import nanoseconds_per
from hpcperf.readers.part import Part


def call_path(part: Part, regions: Iterable[str]) -> int:
    """The context of a path of regions, outermost first."""
    frames = [part.region(name) for name in regions]
    if len(frames) > MAX_DEPTH:
        raise part.source.error(NESTS_TOO_DEEP)
    return part.tree.descend(ROOT, frames)


class Totals:
    """Names and declares the columns of a table of totals. Each method gives columns for `add`.

    With `only_by`, a column takes the place of the plain one in questions that name that key, or `inclusive`.
    """

    def __init__(self, part: Part, shape: Shape = "profiles") -> None:
        self._part, self._shape = part, shape
        self._metrics: dict[tuple[str, str, Kind], Metric | None] = {}

    def duration(self, values: Array, unit: str, only_by: str = "") -> Columns:
        """Exclusive time. It stays a float, since a profile's times are finer than a nanosecond."""
        nanoseconds = np.asarray(values, np.float64) * nanoseconds_per(unit)
        return self._declared(Metric("duration", "ns", Kind.EXCLUSIVE), nanoseconds, only_by)

    def calls(self, values: Array, only_by: str = "") -> Columns:
        return self._declared(Metric("calls", "count", Kind.EXCLUSIVE), values, only_by)

    def metric(
        self, name: str, values: Array, unit: str = "", kind: Kind = Kind.EXCLUSIVE, only_by: str = "", alias: str = ""
    ) -> Columns:
        """One of the source's metrics, after the user's rules."""
        if (name, unit, kind) not in self._metrics:
            meaning = self._part.meaning(name, unit, kind)
            metric = meaning.metric if meaning else None
            if metric and alias not in ("", name):
                quantity = metric.quantity or quantity_of(alias, metric.unit)
                metric = structs.replace(metric, aliases=(*metric.aliases, alias), quantity=quantity)
            self._metrics[name, unit, kind] = metric
        metric = self._metrics[name, unit, kind]
        return self._declared(metric, values, only_by) if metric else {}

    def plain(self, name: str, values: Array, unit: str, kind: Kind = Kind.EXCLUSIVE) -> Columns:
        """A metric that is not meant where a question names its quantity."""
        return self._declared(Metric(name, unit, kind), values, "")

    def _declared(self, metric: Metric, values: Array, only_by: str) -> Columns:
        if only_by:
            metric = Metric(stand_in(only_by, self._part.key_column(metric.name)), metric.unit, metric.kind)
        return {self._part.value_column(self._shape, metric): np.asarray(values)}

    def add(self, location: int | Array, contexts: Iterable[int] | Array, columns: Columns) -> None:
        context = np.asarray(contexts, np.int32)
        self._part.is_trace = True
        self._part.add(self._shape, location, {"time": np.zeros(len(context), np.int64), "context": context, **columns})
