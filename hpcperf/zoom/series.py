"""A metric's series as a subject. An amount, such as an energy counter, is drawn as its rate."""

from dataclasses import dataclass, replace

import numpy as np

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.metrics import COUNTED, Kind
from hpcperf.model.shapes import NONE, Array, natural_order
from hpcperf.model.times import Clock
from hpcperf.model.units import rate_unit
from hpcperf.query.readings import summarise_signals
from hpcperf.query.reduction import Reduction
from hpcperf.query.scope import Scope
from hpcperf.query.signals import Signal
from hpcperf.query.sources import signals_for
from hpcperf.query.vocabulary import Measure
from hpcperf.store.derived import derived_name
from hpcperf.store.runs import Run
from hpcperf.zoom.envelopes import Envelopes
from hpcperf.zoom.kept import Excerpts
from hpcperf.zoom.levels import MOST_BINS

#: Setting a signal up for reading costs about as much as reading this many of its values.
_READINGS_PER_SIGNAL, _QUICK_READINGS = 10_000, 1_500_000


@dataclass
class Readings(Envelopes):
    signals: list[Signal]
    #: How many readings each signal has.
    sizes: Array

    def sums(self, reader: Excerpts, rows: Array, start: int, step: int, bins: int) -> Array:
        edges = start + np.arange(bins + 1) * step
        return np.array(summarise_signals([self.signals[row] for row in rows.tolist()], edges))

    def is_quick_raw(self, rows: Array, start: int, end: int) -> bool:
        part = min((end - start) / (self.end - self.start), 1)
        return bool(np.sum(self.sizes[rows] * part + _READINGS_PER_SIGNAL) <= _QUICK_READINGS)


def unit_of(signal: Signal) -> str:
    unit, metric = signal.series.unit, signal.series.metric
    if unit in ("", "count") and metric.quantity and metric.quantity not in COUNTED:
        return "no unit given"
    return rate_unit(unit) if metric.kind.is_amount else unit


def drawn_signals(scope: Scope, measure: Measure, run: Run | None) -> list[Signal]:
    """The measure's signals on one clock: the run's, else the wall clock, else the only one that there is."""
    if measure.factor:
        raise HpcperfError(f"{measure.name} is worked out for a question, and is no series. Ask for it by time(...).")
    clocks = {series.timebase for series in measure.series if series.clock != Clock.ORDER}
    timebase = run.timebases[0] if run and run.timebases else "UTC" if "UTC" in clocks else min(clocks, default="")
    if not run and timebase != "UTC" and len(clocks) > 1:
        raise HpcperfError(f"The series of {measure.name} are on different clocks. Name a run.")
    if timebase not in clocks:
        raise HpcperfError(
            f"No series of {measure.name} is on {timebase or 'a clock of a known unit'}. "
            "Import it with --start TIME, or run hpcperf align."
        )
    on_clock = replace(measure, series=tuple(series for series in measure.series if series.timebase == timebase))
    found = signals_for(scope, on_clock, Reduction(("node",)), False, False)
    signals = [replace(signal, as_power=True) for signal in found if signal.series.readings]
    if not signals:
        raise HpcperfError(f"{measure.name} has only placeholders, and no readings.")
    if len(units := {unit_of(signal) for signal in signals}) > 1:
        names = listing(sorted({signal.series.metric.name for signal in signals}))
        raise HpcperfError(f"{measure.name} is measured in {listing(sorted(units))}. Name one of {names}.")
    return sorted(signals, key=lambda s: (natural_order(str(s.keys["node"])), natural_order(str(s.series))))


def labels_of(signals: list[Signal]) -> list[str]:
    """Name each signal by what tells it from the others."""
    shared = {key for key, value in signals[0].keys.items() if all(s.keys.get(key) == value for s in signals)}
    labels = []
    for signal in signals:
        keys = signal.keys
        own = [key for key in (*signal.series.labels, "rank", "thread") if key in keys and key not in shared]
        words = [str(keys["node"])] if "node" not in shared and keys["node"] != NONE else []
        words += [f"{key} {keys[key]}" for key in dict.fromkeys(own) if keys.get(key, NONE) != NONE]
        whole = signal.series.metric.name if keys["node"] == NONE else keys["node"]
        labels.append(" ".join(words) or str(whole))
    if len(set(labels)) < len(labels):
        names = [signal.series.metric.name for signal in signals]
        return names if len(set(names)) == len(names) else [f"{a} {b}" for a, b in zip(labels, names, strict=True)]
    return labels


def readings_of(scope: Scope, name: str, signals: list[Signal]) -> Readings:
    series = [one for signal in signals for one in signal.parts + signal.stand_ins]
    start, end = min(signal.extent[0] for signal in signals), max(signal.extent[1] for signal in signals) + 1
    sizes = np.array([sum(one.readings for one in signal.parts) for signal in signals])
    usual = min((track.info.step for one in series for track in one.tracks if track.info.step), default=end - start)
    finest = usual
    # Series that cover little of the whole time would leave the finest levels almost empty.
    while (end - start) // finest > min(2 * int(sizes.mean()) + 1, MOST_BINS):
        finest *= 4
    is_resolved = finest == usual and all(one.periodic and one.metric.kind != Kind.HELD for one in series)
    # Readings that are a whole step apart then lie inside their bins, and not on the edges.
    if all(one.metric.kind == Kind.INSTANT for one in series):
        start -= usual // 2
    subject = "\n".join(["zoom", name, series[0].timebase, *sorted({one.run.name for one in series if one.run})])
    parts = [track.part for one in series for track in one.tracks]
    stored = derived_name(subject, parts, scope.catalog.site)
    return Readings(stored, len(signals), 3, start, end, finest, 4, is_resolved, "float32", signals, sizes)
