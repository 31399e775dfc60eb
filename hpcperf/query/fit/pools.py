"""What one fit is about: a run, the meters of one kind on its nodes, and the stretches of time between changes."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hpcperf.model.shapes import natural_order
from hpcperf.query.claims import Claim, claims_on
from hpcperf.query.signals import Signal
from hpcperf.query.sources import SERIES
from hpcperf.query.tenancy import Place, Tenancy
from hpcperf.store.runs import Run


class Meter(NamedTuple):
    """A signal, and the negative signals that take finer meters out of it."""

    signal: Signal
    less: tuple[Signal, ...]

    @property
    def identity(self) -> tuple[object, ...]:
        """The same in every question that reads this meter."""
        return tuple(
            (one.series, one.nodes, one.device, *one.stand_ins, *one.within) for one in (self.signal, *self.less)
        )

    def __str__(self) -> str:
        return str(self.signal.series)


@dataclass(eq=False)
class Stretch:
    """A time in which a run has the same claims on a meter. Each has a base draw of its own."""

    meter: Meter
    claims: list[Claim]
    start: int
    end: int

    @property
    def fraction(self) -> float:
        """The run's share of the meter, which no fit changes."""
        return sum(claim.share for claim in self.claims)

    @property
    def locations(self) -> list[int]:
        return [location for claim in self.claims for _, location in claim.busy]

    @property
    def step(self) -> int:
        """The usual time between readings. A site may have logged faster for the run than before it."""
        series = self.meter.signal.series
        steps = [track.info.step for track in series.tracks if track.first < self.end and track.last > self.start]
        return max(min(filter(None, steps), default=series.step), 1)

    @property
    def metered(self) -> int:
        """The time within the extent of the readings."""
        first, last = self.meter.signal.extent
        return max(min(last, self.end) - max(first, self.start), 0)


class Pool(NamedTuple):
    """Stretches in which a context is taken to draw the same."""

    run: Run
    stretches: list[Stretch]

    @property
    def meters(self) -> list[Meter]:
        return list({id(stretch.meter): stretch.meter for stretch in self.stretches}.values())

    @property
    def step(self) -> int:
        return max(stretch.step for stretch in self.stretches)


def pools_of(signals: list[Signal], tenancy: Tenancy, runs: list[Run]) -> list[Pool]:
    """WHERE can drop a meter for its labels or its rack, so only meters that agree in those are fitted together."""
    found: dict[tuple[object, ...], Pool] = {}
    for meter in sorted(_meters(signals), key=lambda meter: natural_order(str(meter))):
        series, places = meter.signal.series, tenancy.places(meter.signal)
        labels = {key: value for key, value in (series.labels | series.place).items() if key != "device"}
        family = (series.metric.name, series.metric.kind, series.metric.kind_assumed, bool(meter.signal.device))
        for run in (run for run in runs if any(run in place.runs for place in places)):
            if stretches := _stretches(meter, places, run):
                found.setdefault((run, *family, *sorted(labels.items())), Pool(run, [])).stretches.extend(stretches)
    return list(found.values())


def _meters(signals: list[Signal]) -> list[Meter]:
    """What is taken out of a meter has that meter's keys, and counts only within it."""
    alike: dict[tuple[object, ...], list[Signal]] = defaultdict(list)
    for signal in signals:
        keys = sorted((key, str(value)) for key, value in signal.keys.items() if key != SERIES)
        alike[signal.nodes, signal.device, signal.series.timebase, *keys].append(signal)
    meters = []
    for group in alike.values():
        less = tuple(signal for signal in group if signal.within and not signal.device)
        added = [signal for signal in group if signal.series.readings and (signal.device or not signal.within)]
        meters += [Meter(signal, () if index else less) for index, signal in enumerate(added)]
    return meters


def _stretches(meter: Meter, places: list[Place], run: Run) -> list[Stretch]:
    places = [place for place in places if run in place.runs]
    times = [run.start, run.end]
    for place in places:
        held = place.jobs.between(run.start, run.end)
        times += [*held.start, *held.end, *(time for other in place.runs for time in (other.start, other.end))]
    stretches = []
    for start, end in pairwise(np.unique(np.clip(times, run.start, run.end)).tolist()):
        claims = []
        for place in places:
            active = {other: found for other, found in place.runs.items() if other.start <= start < other.end}
            claims += [
                Claim(claim.share * place.fraction, claim.busy, claim.rest)
                for claim in claims_on(active, place.jobs.between(start, end), meter.signal.device, True, True)
                if claim.runs == [run]
            ]
        if claims:
            stretches.append(Stretch(meter, claims, start, end))
    return stretches if any(stretch.locations for stretch in stretches) else []
