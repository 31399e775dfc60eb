"""What to tell a user whose flags may not fit their sweep."""

import shlex
from collections import Counter
from collections.abc import Iterable

import pandas as pd

from hpcperf.model.errors import listing
from hpcperf.tuning.sweeps.outcomes import likely_outcomes
from hpcperf.tuning.sweeps.sheet import Sheet
from hpcperf.tuning.sweeps.sweep import Knob, prefixed_number

#: Repeats of one configuration seldom spread by more than this share of their time.
_SPREAD_OF_REPEATS = 0.15


def _flag(flag: str, names: Iterable[str]) -> str:
    return f"{flag} {shlex.quote(','.join(names))}"


def _repeats_its_values(values: pd.Series) -> bool:
    return bool(1 < values.nunique() <= len(values) / 2)


def likely_flags(sheet: Sheet) -> str:
    """A sentence, or nothing. Columns that repeat their values are settings: numbers vary, and names are workloads."""
    over, per, outcomes = list[str](), list[str](), likely_outcomes(sheet)
    for column, header in enumerate(sheet.headers):
        values = pd.Series(sheet.texts(column)[sheet.is_filled]).dropna()
        if header and column not in outcomes and _repeats_its_values(values):
            is_numeric = all(prefixed_number(value) is not None for value in values.unique())
            (over if is_numeric else per).append(sheet.name(column))
    return f" Perhaps: {_flag('--over', over)} {_flag('--per', per) if per else ''}".rstrip() if over else ""


def about_names(key: Knob) -> list[str]:
    """One slip in typing turns a column of numbers into names, or one name into two."""
    notes, odd = [], [level for level in key.levels if prefixed_number(level) is None]
    if len(odd) <= len(key.levels) / 2:
        notes.append(f"The values of {key.name} are taken for names, since {listing(map(repr, odd), 3)} is no number.")
    spellings = Counter(level.casefold() for level in key.levels)
    if alike := [repr(level) for level in key.levels if spellings[level.casefold()] > 1]:
        notes.append(f"Values of {key.name} that differ only in letter case were kept apart: {listing(alike)}.")
    return notes


def about_repeats(runs: pd.DataFrame, others: pd.DataFrame, keys: list[str]) -> tuple[list[str], list[str]]:
    """Warnings and notes. Rows of one configuration that differ in a column of few values may be of other workloads."""
    configuration = runs.groupby(keys, sort=False).ngroup()
    if not configuration.duplicated().any():
        return [], []
    notes = ["Repeats of a configuration were averaged; time_std and energy_std are their standard deviations."]
    times = runs["time"].groupby(configuration)
    if not (spread := (times.std() / times.mean()).max()) > _SPREAD_OF_REPEATS:
        return [], notes
    warning = f"Warning: the times of what was taken for repeats spread by up to {spread:.0%}."
    differing = [
        str(name)
        for name, values in others.items()
        if name and _repeats_its_values(values) and values.groupby(configuration).nunique().max() > 1
    ]
    if differing:
        return [
            f"{warning} They differ in {listing(differing)}. To keep them apart: {_flag('--per', differing)}"
        ], notes
    return [f"{warning} If they are of different workloads or settings, name that column with --per or --over."], notes
