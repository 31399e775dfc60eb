"""Each rank's power in each context, by the same rule as `ask` divides a meter's energy."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpcperf.analysis.align import aligned_view
from hpcperf.analysis.clock_check import misalignments
from hpcperf.diagnosis.language.tables import Sums, Unavailable
from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import Array
from hpcperf.model.times import SECOND
from hpcperf.query.answer import answer
from hpcperf.query.fit.rule import fitted_runs, rests_on_a_fit
from hpcperf.query.meters import is_meter
from hpcperf.query.syntax import Call, Literal, Name, Output, Query, Test
from hpcperf.query.values import decode
from hpcperf.store.catalog import Catalog

_KEYS = ("rank", "location_kind", "phase", "path")


def has_meter(catalog: Catalog) -> bool:
    return any(map(is_meter, catalog.series))


def _index(sums: Sums) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([decode(sums.columns[key]).astype(str) for key in _KEYS])


@dataclass
class Power:
    watts: pd.Series
    #: Seconds: contexts that are shorter than this are not told apart.
    resolution: float
    notes: list[str]

    def of(self, sums: Sums) -> Array:
        return np.asarray(self.watts.reindex(_index(sums)).to_numpy(float))


def measure_power(catalog: Catalog, run: str, sums: Sums, meter: str | None, attribution: str) -> Power:
    """`catalog` has the ranks aligned."""
    outputs = (Output(Call("sum", (Name("energy"),)), "joules"),)
    query = Query(outputs, where=Test("=", Name("run"), (Literal(run),)), group_by=tuple(map(Name, _KEYS)))
    notes = []
    try:
        result = answer(catalog, query, meter, attribution)
        doubts = misalignments(catalog, query, fitted_runs(catalog, result, meter, attribution), meter, 1)
        if any(doubt.is_of_sensor for doubt in doubts):
            stored = {name: found for name, found in catalog.alignments.items() if name != run}
            catalog = aligned_view(catalog.with_alignments(stored), [run])
            result = answer(catalog, query, meter, attribution)
            is_aligned = run in catalog.alignments and catalog.alignments[run].sensors
            warnings = [doubt.warning for doubt in doubts if doubt.is_of_sensor]
            notes += ["The meter's clock was off, and was aligned first."] if is_aligned else warnings
    except HpcperfError as refusal:
        if meter:
            raise
        raise Unavailable(str(refusal).rstrip(".")) from None
    frame = result.to_pandas()
    joules = pd.Series(frame["joules"].to_numpy(float), pd.MultiIndex.from_frame(frame[list(_KEYS)].astype(str)))
    seconds = pd.Series(decode(sums.columns["seconds"]), _index(sums)).groupby(level=list(range(len(_KEYS)))).sum()
    watts = joules.reindex(seconds.index) / seconds.where(seconds > 0)
    if watts.isna().all():
        raise Unavailable("no meter covers the run")
    nodes = set(catalog.run(run).nodes)
    meters = [one for one in catalog.series if is_meter(one)]
    steps = [one.step for one in meters if one.node in nodes] or [one.step for one in meters]
    notes += [note for note in result.notes if "_low and _high" not in note]
    return Power(watts, 0.0 if rests_on_a_fit(result) else min(steps) / SECOND, notes)
