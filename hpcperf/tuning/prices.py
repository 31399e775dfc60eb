"""What a run costs: the hours of its machines, and its energy."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.metrics import words_of
from hpcperf.model.shapes import Array
from hpcperf.model.units import JOULES_PER_KWH
from hpcperf.readers.options import Options
from hpcperf.tuning.sweeps.reading import source_of
from hpcperf.tuning.sweeps.sheet import Sheet
from hpcperf.tuning.sweeps.sweep import Knob, Sweep

_PRICE = re.compile(r"\b(price|cost|rate|usd|eur|gbp|chf|hourly|preis)\b")
_PERIODS = {"s|sec|second": 1, "min|minute": 60, "d|day|daily": 86400, "month|monthly|mo|year|yearly|yr|kwh": 0}
_COUNTS = ("nodes", "nnodes", "instances", "machines")


@dataclass(frozen=True, eq=False)
class Prices:
    #: The cheapest offer for each combination of `keys`: its `#price` for a second, and its name as `offer`.
    offers: pd.DataFrame | None
    keys: list[str]
    #: The knob that says how many machines are paid for.
    count: Knob | None
    per_kwh: float

    def cost(self, rows: pd.DataFrame, time: Any, energy: Any) -> Array:
        """NaN for a configuration that has no price."""
        rate = self._matched(rows)["#price"].to_numpy() if self.offers is not None else 0.0
        machines = self.count.numbers(rows[self.count.name]) if self.count else 1.0
        return np.asarray(rate * machines * np.asarray(time) + self.per_kwh * np.asarray(energy) / JOULES_PER_KWH)

    def priced(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.assign(cost=self.cost(rows, rows["time"], rows["energy"]))
        if self.offers is not None and "offer" in self.offers:
            rows["offer"] = self._matched(rows)["offer"].to_numpy()
        return rows

    def _matched(self, rows: pd.DataFrame) -> pd.DataFrame:
        assert self.offers is not None
        if not self.keys:
            return self.offers.iloc[np.zeros(len(rows), int)]
        return rows[self.keys].astype(object).merge(self.offers, how="left", on=self.keys)


def prices_for(sweep: Sweep, table: Any, energy_price: float | None, count: str | None) -> Prices | None:
    """`table` is a price list, or one price for an hour. Adds to the sweep's notes how cost is worked out."""
    per_kwh = sweep.energy_price if energy_price is None and table is None else energy_price
    if per_kwh is not None and not 0 <= per_kwh < math.inf:
        raise HpcperfError(f"--energy-price {per_kwh} is not a price of a kilowatt-hour.")
    if table is None:
        if count:
            raise HpcperfError("--count says how many machines are paid for, and needs --prices.")
        if per_kwh is not None:
            sweep.notes.append(f"Cost is the energy at {per_kwh:g} for a kilowatt-hour.")
        return None if per_kwh is None else Prices(None, [], None, per_kwh)
    if isinstance(table, int | float) or re.fullmatch(r"\d+\.?\d*|\.\d+", table if isinstance(table, str) else ""):
        table = pd.DataFrame({"price": [float(table)]})
    offers, keys = _offers(sweep, Sheet(source_of(table), Options()))
    usual = (knob for knob in sweep.per + sweep.knobs if knob.name.casefold() in _COUNTS and knob.name not in keys)
    counted = sweep.key_named(count, "--count") if count else next(usual, None)
    if counted and not counted.is_numeric:
        raise HpcperfError(f"--count: {counted.name} does not hold numbers.")
    machines = f"times {counted.name}" if counted else "of one machine (--count names a number of them)"
    energy = f", plus the energy at {per_kwh:g} for a kilowatt-hour" if per_kwh else ""
    sweep.notes.append(f"Cost is the time at the price {machines}{energy}, with no least charge.")
    return Prices(offers, keys, counted, per_kwh or 0.0)


def _offers(sweep: Sweep, sheet: Sheet) -> tuple[pd.DataFrame, list[str]]:
    knobs = {sheet.find(knob.name, "--prices"): knob for knob in sweep.per + sweep.knobs if sheet.candidates(knob.name)}
    others = [column for column, header in enumerate(sheet.headers) if header and column not in knobs]
    column, seconds = _price_column(sheet, others)
    prices = sheet.plain_numbers(column)
    kept = sheet.is_filled & sheet.leaving_out(~(prices >= 0), "with no price")
    for key, knob in knobs.items():
        kept &= sheet.leaving_out(pd.isna(sheet.texts(key)), f"with no {knob.name}")
    if not kept.any():
        raise sheet.error(f"no row has a price in {sheet.headers[column]!r}.")
    if not knobs and kept.sum() > 1:
        raise sheet.error(f"no column says what a price is for. It needs one of {listing(sweep.keys)}.")
    offers = pd.DataFrame({"#price": prices[kept] / seconds})
    for key, knob in knobs.items():
        offers[knob.name] = pd.Series(_as_values(knob, *sheet.settings(key, kept)), dtype=object)
    names = (sheet.settings(other, kept)[0] for other in others if other != column)
    if (name := next((values for values in names if all(isinstance(one, str) for one in values)), None)) is not None:
        offers["offer"] = name
    keys = [knob.name for knob in knobs.values()]
    if unknown := offers[keys].isna().any(axis=1).sum():
        sweep.notes.append(f"Offers for what was never measured cannot be compared, and were left out ({unknown:,}).")
    if unknown == len(offers):
        raise sheet.error(f"no price is for a {' and '.join(keys)} that was measured.")
    offers = offers.dropna(subset=keys).sort_values([name for name in ("#price", "offer") if name in offers])
    if keys and offers.duplicated(keys).any():
        sweep.notes.append(f"Of several prices for the same {' and '.join(keys)}, the lowest counts.")
    sweep.notes += sheet.notes
    if currency := re.search(r"USD|EUR|GBP|CHF|[$€£]", sheet.headers[column].upper()):
        sweep.currency = currency[0]
    return offers.drop_duplicates(keys or None).reset_index(drop=True), keys


def _price_column(sheet: Sheet, columns: list[int]) -> tuple[int, int]:
    """The column of prices, and the seconds that a price is for."""
    found = [column for column in columns if _PRICE.search(words_of(sheet.headers[column]))]
    found = [column for column in found if sheet.headers[column].casefold() == "price"] or found
    if len(found) != 1:
        headers = listing(repr(sheet.headers[column]) for column in found or columns)
        raise sheet.error(f"which column holds the price for an hour is not clear, of {headers}. Call it 'price'.")
    words = words_of(sheet.headers[found[0]])
    seconds = next((length for names, length in _PERIODS.items() if re.search(rf"\b({names})\b", words)), 3600)
    if not seconds:
        raise sheet.error(f"{sheet.headers[found[0]]!r} is not a price for a second, a minute, an hour or a day.")
    return found[0], seconds


def _as_values(knob: Knob, values: Array, unit: str) -> list[Any]:
    """None for a name that was never measured."""
    if knob.is_numeric:
        return [knob.value(f"{value} {unit}" if unit and knob.unit else value, "--prices") for value in values]
    known = {level.casefold(): level for level in knob.levels}
    return [known.get(str(value).casefold()) for value in values]
