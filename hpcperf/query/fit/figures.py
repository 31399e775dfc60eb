"""The figures of a fit: the energy of each span, and the 95 % interval of each group."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from hpcperf.kernels.intervals import integrate
from hpcperf.model.shapes import Array, Columns
from hpcperf.query.claims import Claim, claimed_spans
from hpcperf.query.coverage import BRIEF_STEPS
from hpcperf.query.fit.balance import Division
from hpcperf.query.fit.fitting import Errors, Fit
from hpcperf.query.partials import Partial, regroup
from hpcperf.query.readings import Measurer, Reading
from hpcperf.query.rows import FIT, Rows
from hpcperf.query.signals import Curve, Signal
from hpcperf.query.values import Column
from hpcperf.store.tables import ChunkReader

#: The number of the fit in rows that a rule of shares divided among contexts. They have no interval.
SHARED = -1
#: The square of half an interval's width, which adds up over independent fits.
MARGIN_SQUARED = "margin squared"
_ERROR = "error "


def scan_fitted(
    signal: Signal, number: int, division: Division, claim: Claim, job_columns: dict[str, Column], reading: Reading,
    start: int, end: int, reader: ChunkReader,
) -> Iterator[Rows]:  # fmt: skip
    """Each span's gain times seconds, whole and by its share. The draws apply once those are summed by context."""
    spans, shares = claimed_spans(reader, signal, claim, job_columns, reading, start, end)
    gain, doubt = (Curve(division.edges, values, values) for values in (division.gain, division.doubt))
    measurer = Measurer(reader, signal, reading, start, end, shares, gain)
    doubter = Measurer(reader, signal, reading, start, end, shares, doubt) if division.doubt.any() else None
    for span, _ in spans:
        rows = measurer.measure(span)
        assert rows.end is not None and rows.value is not None
        starts, ends = rows.ids("time"), rows.end
        if len(shares.left) == 1:
            own = rows.value / claim.share
        else:
            own = integrate(starts, ends, *gain, np.ones(len(gain.left)))[0]
        extras = {"covered": rows.extras["covered"], "wanted": rows.extras["wanted"], "own": own}
        extras |= {"start": starts, "end": ends} | ({"doubt": doubter.amounts(starts, ends)} if doubter else {})
        yield replace(
            rows, extras=extras, constants=rows.constants | {FIT: number}, per_context=partial(_priced, division)
        )


def _priced(division: Division, contexts: Array, sums: Columns) -> Columns:
    terms, own, shared = division.term_of_context[contexts], sums.pop("own"), sums["sum"]
    value = division.draws[terms] * own + division.base * shared
    meter = np.full(len(value), division.meter)
    errors = {
        f"{_ERROR}{index}": own * by_term[terms] - value * by_value - shared * by_share
        for index, (by_term, by_value, by_share) in enumerate(
            zip(division.by_term.T, division.by_value, division.by_share, strict=True)
        )
    }
    return sums | errors | {"sum": value, "min": meter, "max": meter, "brief": np.zeros(len(value))}


def with_margins(found: Partial, fits: list[Fit]) -> Partial:
    """Merge the groups that differ only in their last key, the number of the fit."""
    if not len(found):
        return found
    numbers, statistics = found.keys[-1], found.statistics
    squared = np.where(numbers == SHARED, np.nan, 0.0)
    if len(rows := np.flatnonzero(numbers >= 0)):
        errors = Errors(*np.array([fit.errors for fit in fits])[numbers[rows]].T)
        squared[rows] = errors.quantile**2 * _variance({name: of[rows] for name, of in statistics.items()}, errors)
    squared[statistics["covered"] == 0] = 0.0
    additive = ("count", "sum", "covered", "wanted", "brief", BRIEF_STEPS)
    kept = {name: values for name, values in statistics.items() if name in additive}
    return regroup(Partial(found.keys[:-1], kept | {MARGIN_SQUARED: squared}, chunks=found.chunks))


def _variance(sums: Columns, errors: Errors) -> Array:
    """From the draws, the steps at the run's ends, the noise of the group's readings, and scaling to the meter."""
    of_draws = sum(values**2 for name, values in sums.items() if name.startswith(_ERROR))
    meters = sums["max"] - sums["min"] + 1
    readings = np.maximum((sums["end"] - sums["start"]) / errors.step / errors.memory, 1) * meters
    apart = (errors.meters / meters - 1) / np.maximum(errors.meters - 1, 1)  # 1 for one meter, and 0 for them all
    of_totals = errors.of_all_totals + apart * (errors.of_one_total - errors.of_all_totals)
    relative = errors.of_reading / readings + of_totals
    return np.asarray(of_draws + sums.get("doubt", 0.0) ** 2 + relative * sums["sum"] ** 2)
