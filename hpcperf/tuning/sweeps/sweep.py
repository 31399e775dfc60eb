"""A sweep: what was measured of each configuration of each workload, with its repeats averaged."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.result import Result
from hpcperf.model.shapes import Array, natural_order
from hpcperf.model.units import comparable, conversion, find_unit, split_unit
from hpcperf.tuning.sweeps.sheet import plain

_MEASURED = {"time": "s", "energy": "J", "power": "W", "edp": "J s"}
_ENDINGS = ("", "_std", "_low", "_high", "_predicted")
UNITS = {name + ending: unit for name, unit in _MEASURED.items() for ending in _ENDINGS} | {
    "slowdown": "%", "saving": "%", "repeats": "count", "gain": "%",
}  # fmt: skip
#: The columns that answers add. A knob of one of these names gains a prefix.
RESERVED = {*UNITS, "cost", "pareto", "mark", "measured", "extrapolated", "offer"}
_NUMBER = re.compile(r"\s*(?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*(?P<unit>\S*)\s*")
_PREFIXES = {"K": 1e3, "k": 1e3, "M": 1e6, "G": 1e9}


def prefixed_number(text: Any) -> float | None:
    """A number such as 2.25G, which is how Slurm writes a frequency."""
    match = _NUMBER.fullmatch(str(text))
    if not match or match["unit"] not in ("", *_PREFIXES):
        return None
    return float(match["number"]) * _PREFIXES.get(match["unit"], 1.0)


def order_of(value: Any) -> tuple[Any, ...]:
    number = prefixed_number(value)
    return (1, natural_order(value)) if number is None else (0, number)


@dataclass(frozen=True)
class Knob:
    """A setting of a run, or a column that tells workloads apart."""

    name: str
    unit: str = ""
    #: Its measured values, in order: all numbers, or all text.
    levels: tuple[Any, ...] = ()

    @cached_property
    def is_numeric(self) -> bool:
        return all(prefixed_number(level) is not None for level in self.levels)

    @property
    def is_text(self) -> bool:
        return isinstance(self.levels[0], str)

    def numbers(self, values: Iterable[Any]) -> Array:
        if self.is_text:
            return np.array([prefixed_number(value) for value in values], float)
        return np.asarray(values, float)

    def spelled(self, number: float) -> Any:
        """A number as the source would write it."""
        if not self.is_text:
            return plain(number)
        known = {prefixed_number(level): level for level in self.levels}
        prefix = self.levels[-1].strip()[-1].strip("0123456789.")
        return known.get(plain(number), f"{plain(number / _PREFIXES.get(prefix, 1.0))}{prefix}")

    def value(self, typed: Any, flag: str) -> Any:
        """What a user typed, as a value of this knob."""
        if not self.is_numeric:
            wanted = str(typed).strip()
            alike = [level for level in self.levels if level.casefold() == wanted.casefold()]
            words = [level for level in self.levels if prefixed_number(level) is None]
            if wanted not in self.levels and prefixed_number(wanted) is not None and len(words) < len(self.levels):
                numbers = ",".join(level for level in self.levels if level not in words)
                raise HpcperfError(
                    f"{flag}: {self.name} {wanted} was never measured, and {words[0]!r} makes its values names. "
                    f"To predict between its numbers, add --where {self.name}={numbers}."
                )
            if wanted not in self.levels and len(alike) != 1:
                raise HpcperfError(f"{flag}: {self.name} {wanted!r} was never measured. {nearest(wanted, self.levels)}")
            return wanted if wanted in self.levels else alike[0]
        match = _NUMBER.fullmatch(str(typed))
        unit = find_unit(match["unit"]) if match else None
        if match and unit and self.unit and comparable(unit.symbol, self.unit):
            return self.spelled(float(match["number"]) * conversion(unit.symbol, self.unit)[0])
        if (number := prefixed_number(typed)) is None or (match and match["unit"] and not self.is_text):
            raise HpcperfError(f"{flag}: {typed!r} is not a value of {self.name}, such as {self.levels[-1]}.")
        return self.spelled(number)


@dataclass(frozen=True, eq=False)
class Workload:
    #: Its values of the `--per` columns.
    identity: dict[str, Any]
    knobs: list[Knob]
    #: A row for each configuration: the knobs, time, energy and power, the spreads, and the number of repeats.
    measured: pd.DataFrame

    def about(self, sentence: str) -> str:
        """A note or a message, with the workload in front if there are several."""
        return f"{', '.join(map(str, self.identity.values()))}: {sentence}" if self.identity else sentence

    def labelled(self, rows: pd.DataFrame) -> pd.DataFrame:
        labels = pd.DataFrame(self.identity, index=rows.index)
        return pd.concat([labels, rows], axis=1)

    def describe(self, row: Mapping[str, Any]) -> str:
        return ", ".join(f"{knob.name}={_shown(row[knob.name])}" for knob in self.knobs)


def _shown(value: Any) -> Any:
    return value if isinstance(value, str) else plain(float(value))


@dataclass(eq=False)
class Sweep:
    per: list[Knob]
    knobs: list[Knob]
    #: As `Workload.measured`, with the `--per` columns too.
    measured: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    #: From a store's site file: the price of a kilowatt-hour, and its currency.
    energy_price: float | None = None
    currency: str = ""

    @property
    def keys(self) -> list[str]:
        return [knob.name for knob in self.per + self.knobs]

    def workloads(self) -> Iterator[Workload]:
        names = [knob.name for knob in self.per]
        groups = self.measured.groupby(names, sort=False) if names else [((), self.measured)]
        for values, rows in groups:
            knobs = [knob_of(knob.name, knob.unit, rows[knob.name]) for knob in self.knobs]
            measured = rows.drop(columns=names).reset_index(drop=True)
            yield Workload(dict(zip(names, map(_shown, values), strict=True)), knobs, measured)

    def key_named(self, name: str, flag: str) -> Knob:
        known = {knob.name: knob for knob in self.per + self.knobs}
        bare = split_unit(name)[0].casefold()
        alike = (knob for key, knob in known.items() if key.casefold() in (bare, f"source.{bare}"))
        if not (found := known.get(name) or next(alike, None)):
            raise HpcperfError(f"{flag}: {name!r} is not among --over and --per. {nearest(name, known)}")
        return found

    def result(self, pieces: Sequence[pd.DataFrame], notes: Sequence[str] = (), **options: Any) -> Result:
        frame = pd.concat(pieces, ignore_index=True).infer_objects()
        units = UNITS | {knob.name: knob.unit for knob in self.per + self.knobs if knob.unit} | {"cost": self.currency}
        units = {name: units[name] for name in frame if name in units}
        return Result(frame, units, list(dict.fromkeys(notes)), [key for key in self.keys if key in frame], **options)


def knob_of(name: str, unit: str, values: pd.Series) -> Knob:
    return Knob(name, unit, tuple(sorted(values.drop_duplicates().tolist(), key=order_of)))


def averaged(runs: pd.DataFrame, keys: Sequence[Knob]) -> pd.DataFrame:
    """One row for each configuration. `runs` may give the `time_std` and `repeats` that lie behind a row."""
    names = [key.name for key in keys]
    places = [runs[key.name].map({level: place for place, level in enumerate(key.levels)}) for key in keys]
    # In one order whatever the source's, so that the sums have the same last digits.
    runs = runs.iloc[np.lexsort([runs["energy"], runs["time"], *places[::-1]])]
    groups = runs.groupby(names, sort=False)
    means = groups[["time", "energy"]].mean()
    means["power"] = means["energy"] / means["time"]
    # So that 1.1 s at 3 W ties with 3.3 s at 1 W.
    means = means.map(lambda mean: float(f"{mean:.14g}"))
    means["time_std"] = groups["time"].std().fillna(groups["time_std"].first())
    means["energy_std"] = groups["energy"].std()
    means["repeats"] = groups["repeats"].sum()
    return means.reset_index().infer_objects()
