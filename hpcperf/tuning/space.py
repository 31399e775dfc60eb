"""The configurations that a suggestion chooses among."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import Array
from hpcperf.tuning.prices import Prices
from hpcperf.tuning.search.variables import Category, Real, Steps, Variable
from hpcperf.tuning.settings import Between, column_of, product, stepped
from hpcperf.tuning.sweeps.sweep import Knob, Workload

#: Measured values that share no step coarser than this part of their range are taken to lie on no grid.
_FINEST_GRID = 4096


def grid_of(knob: Knob) -> list[Any]:
    """The coarsest even grid that holds the measured values, since cores and clocks come in steps."""
    if not knob.is_numeric or len(knob.levels) < 3:
        return list(knob.levels)
    values = [Fraction(f"{number:.12g}") for number in knob.numbers(knob.levels)]
    scale = math.lcm(*(value.denominator for value in values))
    step = Fraction(math.gcd(*(int((value - values[0]) * scale) for value in values)), scale)
    if not step or (values[-1] - values[0]) / step > _FINEST_GRID:
        return list(knob.levels)
    return stepped(knob, float(values[0]), float(values[-1]), float(step))


class Space:
    """Each dimension is a table of options, or a range of one knob. The knobs of a price list vary together."""

    def __init__(self, workload: Workload, asked: Mapping[str, list[Any] | Between], prices: Prices | None) -> None:
        self._workload, self._asked = workload, asked
        self._ranges: list[tuple[Knob, Between]] = []
        self._tables: list[pd.DataFrame] = []
        self._kinds: list[Variable] = []
        priced = [knob for knob in workload.knobs if prices and knob.name in prices.keys]
        self.fixed = {*asked, *(knob.name for knob in priced)}
        if prices and prices.offers is not None and priced:
            offers = prices.offers[[knob.name for knob in priced]].drop_duplicates()
            for knob in (knob for knob in priced if not knob.is_numeric or len(knob.levels) == 1):
                offers = offers[offers[knob.name].isin(knob.levels)]
            offers = offers[self.holds(offers)]
            if offers.empty:
                raise HpcperfError(
                    workload.about("No offer in the price list is among the configurations in question.")
                )
            self._tables.append(offers.reset_index(drop=True))
            self._kinds.append(Category(len(offers)))
        for knob in (knob for knob in workload.knobs if knob not in priced):
            values = asked.get(knob.name) or grid_of(knob)
            if isinstance(values, Between):
                self._ranges.append((knob, values))
            else:
                ordered = [values[place] for place in knob.numbers(values).argsort()] if knob.is_numeric else values
                self._tables.append(column_of(knob, ordered))
                self._kinds.append(Steps(len(values)) if knob.is_numeric else Category(len(values)))

    @property
    def size(self) -> float:
        return math.inf if self._ranges else math.prod(map(len, self._tables))

    @property
    def variables(self) -> list[Variable]:
        return [*self._kinds, *(Real(*between) for _, between in self._ranges)]

    def everything(self) -> pd.DataFrame:
        return product(self._tables)

    def configurations(self, rows: Array) -> pd.DataFrame:
        """What a search's rows stand for. A range's values get the four digits that someone would type."""
        chosen = [
            table.iloc[rows[:, column].astype(int)].reset_index(drop=True) for column, table in enumerate(self._tables)
        ]
        for column, (knob, between) in enumerate(self._ranges, len(self._tables)):
            rounded = np.clip([float(f"{value:.4g}") for value in rows[:, column]], *between)
            chosen.append(column_of(knob, map(knob.spelled, rounded.tolist())))
        return pd.concat(chosen, axis=1)

    def holds(self, rows: pd.DataFrame) -> Array:
        """Whether each configuration has values that `--at` allows."""
        held = np.ones(len(rows), bool)
        for knob in (knob for knob in self._workload.knobs if knob.name in rows):
            values = self._asked.get(knob.name)
            if isinstance(values, Between):
                numbers = knob.numbers(rows[knob.name])
                held &= (numbers >= values.low) & (numbers <= values.high)
            elif values:
                held &= rows[knob.name].isin(values).to_numpy()
        return held

    def beside(self, choice: Mapping[str, Any]) -> pd.DataFrame:
        """Configurations halfway from a choice to the measured values on each side, one knob at a time."""
        found = []
        for knob in self._workload.knobs:
            if not knob.is_numeric or knob.name in self.fixed:
                continue
            levels, own = knob.numbers(knob.levels), knob.numbers([choice[knob.name]])[0]
            halfway = (own + np.r_[levels[levels < own][-1:], levels[levels > own][:1]]) / 2
            if all(isinstance(level, int) for level in knob.levels):
                halfway = np.setdiff1d(np.floor(halfway), levels)
            found += [{**choice, knob.name: knob.spelled(value)} for value in halfway.tolist()]
        return pd.DataFrame(found, columns=[knob.name for knob in self._workload.knobs], dtype=object)
