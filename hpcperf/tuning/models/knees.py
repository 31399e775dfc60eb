"""Physical forms with a knee. Each is fitted with the knee in several places, and those fits are averaged by how well
they fit, so that a knee which the measurements do not place shows as a wider interval."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hpcperf.model.shapes import Array
from hpcperf.tuning.models.axes import Points
from hpcperf.tuning.models.forms import POWER_LAW, Estimate, Fit, Model, Physical

#: With more measurements a Gaussian process follows a knee as well, and with more knobs there are too many to try.
_MOST_ROWS, _MOST_KNOBS = 40, 2
_PLACES = 16
#: With so few rows, a fit that is closer than this is so by chance.
_LEAST_ERROR = 0.003
#: The fits' disagreement widens an interval where it is more than this, and than what they leave unexplained.
_USUAL_ERROR = 0.02


class Kneed(Model):
    @abstractmethod
    def fits(self, points: Points, values: Array) -> Iterator[Fit]:
        """One for each place of the knee."""

    def fit(self, points: Points, values: Array) -> "_Averaged":
        fits = list(self.fits(points, values))
        freedom = max(len(values) - self.size(points) + 1, 1)
        squares = np.array([np.sum((values - fit.mean(points)) ** 2) for fit in fits])
        variances = squares / freedom + _LEAST_ERROR**2
        chances = (variances / variances.min()) ** (-(freedom + 1) / 2)
        chances /= chances.sum()
        return _Averaged(fits, chances, float(chances @ variances), POWER_LAW.fit(points, values))


@dataclass(frozen=True, eq=False)
class _Averaged(Fit):
    fits: list[Fit]
    chances: Array
    variance: float
    trend: Fit

    def predict(self, points: Points) -> Estimate:
        each = np.array([fit.mean(points) for fit in self.fits])
        mean = self.chances @ each
        between = self.chances @ (each - mean) ** 2
        return Estimate(
            mean, np.sqrt(self.trend.predict(points).spread ** 2 + between / (self.variance + _USUAL_ERROR**2))
        )


class Roofline(Kneed):
    """Time falls with several knobs together, until something else, such as memory, sets it."""

    name = "scaling down to a floor"

    def size(self, points: Points) -> int:
        return POWER_LAW.size(points) + 2

    def fits(self, points: Points, values: Array) -> Iterator[Fit]:
        order, scaling = np.argsort(values, kind="stable"), Physical(self.name, (-1,))
        most = max(len(values) - POWER_LAW.size(points), 1)
        for count in np.unique(np.linspace(1, most, _PLACES).round().astype(int)):
            level, others = order[:count], order[count:]
            yield _Bounded(scaling.fit(points.take(others), values[others]), float(values[level].mean()), np.inf)


@dataclass(frozen=True, eq=False)
class _Bounded(Fit):
    base: Fit
    floor: float
    ceiling: float

    def predict(self, points: Points) -> Estimate:
        return Estimate(self.mean(points), self.base.predict(points).spread)

    def mean(self, points: Points) -> Array:
        return np.asarray(np.clip(self.base.mean(points), self.floor, self.ceiling))


@dataclass(frozen=True)
class _AtKnee(Physical):
    column: int
    knee: float


class _Capped(_AtKnee):
    """Above the knee the knob does nothing: a cap no longer binds, or a power limit holds the clock down."""

    def design(self, points: Points) -> Array:
        ratios = points.ratios.copy()
        ratios[:, self.column] = np.minimum(ratios[:, self.column], self.knee)
        return super().design(points._replace(ratios=ratios))


class _AboveFloor(_AtKnee):
    """Dynamic power is the clock times the square of a voltage that rises only above the knee."""

    def design(self, points: Points) -> Array:
        clock = points.ratios[:, [self.column]]
        above = np.maximum(clock - self.knee, 0)
        rising = clock * above * (1 + above)
        return np.hstack([super().design(points), rising, rising * np.delete(points.ratios, self.column, axis=1)])


@dataclass(frozen=True)
class InOneKnob(Kneed):
    name: str
    form: type[_AtKnee]
    exponents: tuple[int, ...]

    def size(self, points: Points) -> int:
        return POWER_LAW.size(points) + 2

    def fits(self, points: Points, values: Array) -> Iterator[Fit]:
        for column, ratios in enumerate(points.ratios.T):
            for knee in np.linspace(ratios.min(), ratios.max(), _PLACES // points.ratios.shape[1] + 1)[1:]:
                yield self.form(self.name, self.exponents, column, knee).fit(points, values)


class Throttled(Kneed):
    """A GPU over all its clocks: a voltage floor at the lower ones, and a power limit at the highest."""

    name = "dynamic power with a voltage floor and a limit"

    def size(self, points: Points) -> int:
        return POWER_LAW.size(points) + 3

    def fits(self, points: Points, values: Array) -> Iterator[Fit]:
        order = np.argsort(-points.ratios[:, 0], kind="stable")
        for count in np.unique(np.linspace(1, max(len(values) // 3, 1), 3).round().astype(int)):
            level, others = order[:count], order[count:]
            for fit in _VOLTAGE_FLOOR.fits(points.take(others), values[others]):
                yield _Bounded(fit, -np.inf, float(values[level].mean()))


_VOLTAGE_FLOOR = InOneKnob("dynamic power with a voltage floor", _AboveFloor, (1,))


def kneed_forms(amount: str, points: Points) -> list[Model]:
    rows, knobs = points.ratios.shape
    if not 0 < knobs <= _MOST_KNOBS or rows > _MOST_ROWS:
        return []
    if amount == "time":
        return [InOneKnob("scaling that levels off", _Capped, (-1, -3)), *([Roofline()] if knobs > 1 else [])]
    return [
        InOneKnob("dynamic power that levels off", _Capped, (1, 3)),
        _VOLTAGE_FLOOR,
        *([Throttled()] if knobs == 1 else []),
    ]
