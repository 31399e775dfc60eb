"""Where a run's pattern lies in a sensor's readings, how closely that is known, and whether to believe it.

A candidate is judged by a linear fit of each channel's readings to the pattern, and its evidence is the logarithm of
the likelihood ratio of that fit to a constant. An offset is in seconds, at the middle of the pattern.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from hpcperf.analysis.clock_patterns import Channel
from hpcperf.analysis.clock_search import FEWEST_READINGS, Peak, Scores, highest_peaks, score_offsets
from hpcperf.kernels.patterns import unexplained
from hpcperf.model.shapes import Array

Verdict = Literal["accepted", "ambiguous", "unrelated", "few changes", "few readings"]
FASTEST_DRIFT = 2e-3
_CANDIDATES = 10
_FALSE_MATCH = 1e-3
#: The share of a channel's variance that no fit is believed to remove.
_FLOOR = 1e-4
#: Evidence this far below the best rules a candidate out; and a drift must add as much.
_DECISIVE = 12.0
#: A rival with this share of the best candidate's evidence makes the match ambiguous.
_RIVALRY = 0.7
#: So many of the best-fitted readings are left out of the test, since a few jumps can coincide by chance.
_COINCIDENCES = 3
#: The fit must travel this many of its standard deviations, which two levels do in five changes.
_LEAST_TRAVEL = 10


class Placing(NamedTuple):
    offset: float
    change: float = 0.0  # of the offset, from the pattern's start to its end

    def run_time(self, time: Array, length: float) -> Array:
        return (time - self.offset + self.change / 2) / (1 + self.change / length)


_UNMOVED = Placing(0.0)


@dataclass
class Match:
    verdict: Verdict
    channels: list[Channel]
    scores: Scores | None = None
    placing: Placing = _UNMOVED
    error: float = np.nan  # half a 95 % interval of the offset at the middle
    start_error: float = np.nan
    evidence: float = 0.0
    explained: float = 0.0
    #: The offset of the closest rival, if there is one.
    rival: float = np.nan
    #: How long the pattern stays about the same.
    memory: float = np.nan


def fitted(channel: Channel, placing: Placing, carry: float = 0.0) -> tuple[Array, Array]:
    """The readings about their mean and the fit to them, both whitened by `carry`."""
    times = (placing.run_time(times, channel.pattern.length) for times in (channel.start, channel.end))
    table = np.column_stack([channel.pattern.between(*times), channel.value])
    table = table[1:] - carry * table[:-1] if carry else table
    table -= table.mean(axis=0)
    features, values = table[:, :-1], table[:, -1]
    features = features[:, features.std(axis=0) > 1e-6]
    return values, features @ np.linalg.lstsq(features, values, rcond=1e-4)[0]


class _Judge:
    """Weighs placings near one offset, all on the same readings."""

    def __init__(self, channels: list[Channel], offset: float, reach: float, carries: list[float]) -> None:
        length = channels[0].pattern.length
        margin = min(reach, length / 8)
        inside = (channel.within(offset + margin, offset + length - margin) for channel in channels)
        self.used = [
            (replace(channel, value=(channel.value - channel.value.mean()) / channel.value.std()), carry)
            for channel, carry in zip(inside, carries, strict=True)
            if len(channel.value) >= FEWEST_READINGS / 2 and np.ptp(channel.value) > 0
        ]
        self.readings = sum(len(channel.value) for channel, _ in self.used)

    def evidence(self, offsets: Array, changes: Array) -> Array:
        total = np.zeros(len(offsets))
        for channel, carry in self.used:
            cell, values = channel.pattern.cell, channel.value
            rates = 1 / (1 + changes / channel.pattern.length)
            shifts = (changes / 2 - offsets) * rates / cell
            times = channel.start / cell, channel.end / cell
            left = unexplained(channel.pattern.totals, *times, values, shifts, rates, carry)
            whole = np.var(values[1:] - carry * values[:-1]) * (len(values) - 1)
            total += _evidence(len(values), left, whole)
        return total


def _evidence(readings: int, left: Array | float, whole: float) -> Array:
    return np.asarray(-readings / 2 * np.log(left / max(whole, 1e-300) * (1 - _FLOOR) + _FLOOR))


class _Found(NamedTuple):
    placing: Placing
    evidence: float
    readings: int
    error: float
    start_error: float
    change_error: float


def _zoom(
    judge: _Judge, around: Placing, reach: Placing, points: int, finest: float, inflation: float = 1.0, rounds: int = 8
) -> _Found:
    """Close in on the likely placings with grids, and summarise the last one as a posterior under a flat prior."""
    low, high = np.subtract(around, reach), np.add(around, reach)
    for _ in range(rounds):
        sizes = np.where(high > low, points, 1)
        grid = np.array(np.meshgrid(*map(np.linspace, low, high, sizes))).reshape(2, -1)
        evidence = judge.evidence(*grid)
        relative = (evidence - evidence.max()) / inflation
        likely, cell = grid[:, relative > -_DECISIVE], (high - low) / np.maximum(sizes - 1, 1)
        is_resolved = (np.ptp(likely, axis=1) >= (high - low) / 3) | (cell <= finest)
        if is_resolved.all():
            break
        low, high = np.maximum(likely.min(axis=1) - 1.5 * cell, low), np.minimum(likely.max(axis=1) + 1.5 * cell, high)
        points = min(points, 15 if reach.change else 31)
    weights = np.exp(relative)
    mean = grid @ weights / weights.sum()
    offsets, changes = grid - mean[:, None]
    errors = (
        _reach_of_most(np.abs(values), weights) + step / 2
        for values, step in ((offsets, cell[0]), (offsets - changes / 2, cell[0]), (changes, cell[1]))
    )
    return _Found(Placing(*mean.tolist()), float(evidence.max()), judge.readings, *errors)


def _reach_of_most(distances: Array, weights: Array) -> float:
    """The distance within which 95 % of the weight lies. NumPy's weighted quantile takes longer than the fits."""
    order = np.argsort(distances)
    return float(distances[order[np.searchsorted(np.cumsum(weights[order]), 0.95 * weights.sum())]])


class _Matcher:
    def __init__(self, channels: list[Channel], spacing: float, memory: float) -> None:
        self.channels, self.spacing, self.memory = channels, spacing, memory
        self.length, self.cell = channels[0].pattern.length, channels[0].pattern.cell
        self.carries = [0.0] * len(channels)
        #: By how much the residuals' remaining autocorrelation overstates the evidence.
        self.inflation = 1.0

    def weigh(self, peak: Peak, change: float = 0.0, rounds: int = 2) -> _Found:
        reach = peak.reach + 2 * self.spacing
        judge = _Judge(self.channels, peak.offset, 0 if rounds <= 2 else reach, self.carries)
        points = int(np.clip(4 * reach / self.spacing, 15, 61)) | 1
        return _zoom(judge, Placing(peak.offset, change), Placing(reach), points, self.cell / 4, self.inflation, rounds)

    def learn_residuals(self, placing: Placing) -> None:
        inflations = [1.0]
        for index, channel in enumerate(self._inside(placing)):
            if len(channel.value) >= FEWEST_READINGS / 2 and np.ptp(channel.value) > 0:
                residuals = np.subtract(*fitted(channel, placing))
                carry = residuals[1:] @ residuals[:-1] / max(residuals @ residuals, 1e-300)
                self.carries[index] = float(np.clip(carry, -0.6, 0.99))
                residuals = np.subtract(*fitted(channel, placing, self.carries[index]))
                size = int(np.clip(2 * self.memory / channel.step, 1, max(len(residuals) // 12, 1)))
                sums = np.convolve(residuals, np.ones(size), "valid")
                inflations.append(float(sums.var() / max(size * residuals.var(), 1e-300)))
        self.inflation = max(float(np.mean(inflations[1:] or inflations)), 1.0)

    def _inside(self, placing: Placing) -> list[Channel]:
        return [channel.within(placing.offset, placing.offset + self.length) for channel in self.channels]

    def with_drift(self, steady: _Found) -> _Found:
        most = min(FASTEST_DRIFT * self.length, 30 * self.spacing)
        reach = Placing(most / 2 + 2 * steady.error + self.spacing, most)
        judge = _Judge(self.channels, steady.placing.offset, reach.offset + most / 2, self.carries)
        points = int(np.clip(most / self.spacing, 15, 31)) | 1
        found = _zoom(judge, steady.placing, reach, points, self.cell / 2, self.inflation)
        without = _zoom(judge, steady.placing, Placing(steady.error + self.cell), 15, self.cell / 2, self.inflation)
        is_clear = abs(found.placing.change) > max(2 * found.change_error, 4 * self.cell)
        return found if is_clear and (found.evidence - without.evidence) / self.inflation > _DECISIVE else steady

    def test(self, placing: Placing, trials: float) -> tuple[Verdict, float]:
        """Whether the fit is beyond chance, and the share of the variance that it explains.

        Channels can be copies of each other, so their evidence is averaged, not added.
        """
        evidence, travels, explained, features = [], [], [], 1
        for channel, carry in zip(self._inside(placing), self.carries, strict=True):
            if len(channel.value) < FEWEST_READINGS / 2 or np.ptp(channel.value) == 0:
                continue
            values, fit = fitted(channel, placing)
            explained.append(fit.var() / values.var())
            travels.append(np.abs(np.diff(fit)).sum() / max(fit.std(), 1e-300))
            values, fit = fitted(channel, placing, carry)
            kept = np.argsort(values**2 - (values - fit) ** 2)[:-_COINCIDENCES]
            evidence.append(_evidence(len(kept), np.sum((values - fit)[kept] ** 2), np.sum(values[kept] ** 2)))
            features = max(features, channel.pattern.totals.shape[1])
        if not evidence:
            return "few readings", 0.0
        # Laurent and Massart's bound on the tail of chi-squared.
        surprise = np.log(trials / _FALSE_MATCH)
        needed = features / 2 + np.sqrt(features * surprise) + surprise
        if np.mean(evidence) / self.inflation < needed:
            return "unrelated", float(np.mean(explained))
        return "accepted" if max(travels) >= _LEAST_TRAVEL else "few changes", float(np.mean(explained))


def spacing_for(channels: list[Channel]) -> tuple[float, float]:
    """The distance between the offsets to try, and how long the pattern stays the same for these sensors."""
    memory = min(channel.pattern.memory(channel.width) for channel in channels)
    finest = max(channels[0].pattern.cell, min(channel.step for channel in channels) / 100)
    return max(min(memory / 4, channels[0].pattern.length / 400), finest), memory


def locate(channels: list[Channel], low: float, high: float, may_drift: bool = True) -> Match:
    """The best offset from `low` to `high`."""
    spacing, memory = spacing_for(channels)
    if not np.isfinite(memory):
        return Match("few changes", channels)
    scores = score_offsets(channels, low, high, spacing)
    peaks = highest_peaks(scores, _CANDIDATES)
    if not peaks:
        return Match("few readings", channels)
    is_repetitive = len(peaks) == _CANDIDATES and peaks[-1].score > 0.85 * peaks[0].score
    peaks = [peak for peak in peaks if peak.score > peaks[0].score / 5]
    matcher = _Matcher(channels, spacing, memory)
    # The residuals that the first ranking leaves can change the ranking.
    matcher.learn_residuals(max((matcher.weigh(peak) for peak in peaks), key=lambda found: found.evidence).placing)
    rough, top = max(((matcher.weigh(peak), peak) for peak in peaks), key=lambda pair: pair[0].evidence)
    matcher.learn_residuals(rough.placing)
    best = matcher.weigh(top, rounds=8)
    if may_drift and (drifting := matcher.with_drift(best)) is not best:
        matcher.learn_residuals(drifting.placing)
        best = matcher.with_drift(best)
    verdict, explained = matcher.test(best.placing, len(scores.values) * (30 if best.placing.change else 1))
    own = matcher.weigh(Peak(best.placing.offset, 0, 0), best.placing.change)
    others = (matcher.weigh(peak, best.placing.change) for peak in peaks if peak is not top)
    apart = (found for found in others if abs(found.placing.offset - best.placing.offset) > best.error + 3 * spacing)
    rival = max(
        (found for found in apart if _rivals(found, own, matcher.inflation)), key=lambda f: f.evidence, default=None
    )
    if verdict == "accepted" and (rival or is_repetitive):
        verdict = "ambiguous"
    elsewhere = rival.placing.offset if rival else peaks[1].offset if is_repetitive else np.nan
    errors = best.error + matcher.cell / 2, best.start_error + matcher.cell / 2
    return Match(verdict, channels, scores, best.placing, *errors, own.evidence, explained, elsewhere, memory)


def _rivals(other: _Found, best: _Found, inflation: float) -> bool:
    """It is nearly as good; or as good by the reading, where the sensor's log leaves it fewer."""
    if other.evidence > min(_RIVALRY * best.evidence, best.evidence - _DECISIVE * inflation):
        return True
    return other.readings > best.readings / 2 and other.evidence / other.readings > 0.9 * best.evidence / best.readings
