"""The notes that say how far an answer from series can be trusted."""

import re

import numpy as np

from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import Array
from hpcperf.model.times import format_duration
from hpcperf.query.partials import Partial
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Name
from hpcperf.query.values import is_unattributed
from hpcperf.store.series import Series

#: The statistic `brief` is the time in spans that are shorter than their meter's step. This is that times the step.
BRIEF_STEPS = "brief steps"


def kind_rule(series: Series, kind: Kind) -> str:
    """The option that declares a series' kind on import."""
    metric = series.metric
    source, name = (*metric.aliases, metric.name)[0], re.sub(r"[\[\]:@=]", "_", metric.name)
    unit = f"[{metric.unit}]" if metric.unit else ""
    return f"--column '{source}={name}{unit}:{kind}'"


def note_series(scope: Scope, series: Series, integrates: bool = True) -> None:
    name = series.metric.name
    scope.reads(series)
    if integrates and series.metric.kind_assumed:
        scope.note(
            f"{name} does not state its kind, and was integrated as instant readings. If each is the mean up to its "
            f"stamp, import it with --replace {kind_rule(series, Kind.MEAN)}; if from its stamp, with :mean_next."
        )
    if not series.unit and series.metric.quantity in ("energy", "power", "temperature", "frequency"):
        scope.note(
            f"{name} states no unit, so its figures are as in the source. --column '{name}={name}[UNIT]' gives it one."
        )
    if series.metric.kind == Kind.COUNTER and not series.wrap and any(track.info.falls for track in series.tracks):
        scope.note(
            f"{name} falls at times, which was taken for a reset, and those steps are not covered. If it wraps, give "
            "its range, as in --column 'SOURCE=energy[J]:counter(1000)' or in a site file."
        )
    if series.overlaps:
        scope.note(
            f"Files whose times overlap hold {name} for the same place. They were read as one series; at a stamp that "
            "two hold, the later import counts."
        )
    if series.is_masked:
        scope.note(f"Readings of {name} that the site file masks were left out.")


def note_coverage(scope: Scope, measure: str, partial: Partial, rows: Array) -> None:
    covered, wanted, brief = (partial.statistics[name] for name in ("covered", "wanted", "brief"))
    total, measure = wanted[rows].sum(), "pue" if measure.startswith("#") else measure
    if total > 0 and (fraction := covered[rows].sum() / total) < 1 - 1e-9:
        by_row = f"; coverage({Name(measure)}) gives it by row" * (len(partial) > 1)
        scope.note(
            f"Coverage of {measure} is {min(100 * fraction, 99.99):.4g} % of the time in question. The rest lies in "
            f"gaps or outside the readings, and is left out{by_row}."
            if fraction > 1e-15
            else f"Coverage of {measure} is 0 %: no readings span that time. If they should, check --tz and --start."
        )
    named = rows & ~np.any([is_unattributed(key) for key in partial.keys], axis=0) if partial.keys else rows
    if np.any(short := named & (brief > wanted / 2)):
        longest = np.max(partial.statistics[BRIEF_STEPS][short] / brief[short])
        step = format_duration(round(float(f"{longest:.4g}")))
        scope.note(
            f"Some contexts are shorter than the step of {measure} ({step}), and so below the meter's resolution. "
            "They get their share of each step by time, which evens out what differs between them."
        )
