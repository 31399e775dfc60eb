"""HPCToolkit's metrics. They are read as inclusive values of functions, since its exclusive ones overlap."""

import re

import numpy as np

from hpcperf.model.contexts import ROOT
from hpcperf.model.shapes import Array, Columns, take
from hpcperf.model.units import split_unit
from hpcperf.readers.part import Part
from hpcperf.readers.profiles import Totals

_CLOCK = re.compile(r"(CPUTIME|REALTIME|WALLCLOCK) \((sec|usec|us)\)")


class Profiles:
    def __init__(self, part: Part, metrics: list[str]) -> None:
        """The part's tree must be whole."""
        self._part, self._totals, self._metrics = part, Totals(part), metrics
        self._parents = np.array(part.tree.parents)
        self._clock = next(filter(_CLOCK.fullmatch, metrics), None)
        if self._clock:
            part.note("assumed", f"Time is estimated from the samples of {self._clock}", metric="duration")

    def add(self, location: int, metrics: Array, contexts: Array, inclusive: Array) -> None:
        """Add one thread's values, each with the index of its metric and the context of its function."""
        used, rows = np.unique(np.concatenate([contexts, self._parents[contexts]]), return_inverse=True)
        own, above = rows[: len(contexts)], rows[len(contexts) :]
        columns: Columns = {}
        has_value = np.zeros(len(used), bool)
        for metric in np.unique(metrics).tolist():
            chosen = metrics == metric
            whole = np.bincount(own[chosen], inclusive[chosen], len(used))
            values = whole - np.bincount(above[chosen], inclusive[chosen], len(used))
            values[np.abs(values) <= 1e-12 * np.abs(whole)] = 0  # what rounding leaves of a difference
            has_value |= whole != 0
            name, unit = split_unit(self._metrics[metric])
            columns |= self._totals.metric(name, values, unit)
            columns |= self._totals.duration(values, unit) if self._metrics[metric] == self._clock else {}
        kept = has_value & (used != ROOT)
        self._totals.add(location, used[kept], take(columns, kept))
