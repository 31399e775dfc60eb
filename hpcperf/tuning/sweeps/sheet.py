"""A whole table in memory, whose columns are asked for by name, as amounts or as settings."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.metrics import unit_in_name
from hpcperf.model.shapes import NONE, Array
from hpcperf.model.units import BASE_UNITS, comparable, conversion, dimension_of, find_unit, split_unit
from hpcperf.readers.options import Options
from hpcperf.readers.part import Part
from hpcperf.readers.schedulers.values import durations
from hpcperf.readers.source import Source
from hpcperf.readers.tables import cells as text
from hpcperf.readers.tables import open_table
from hpcperf.readers.tables.names import time_unit_in
from hpcperf.readers.tables.numbers import Numbers, Values
from hpcperf.readers.tables.table import Table, commonest
from hpcperf.tuning.sweeps.headers import milli_or_mega, unit_among_words

MOST_ROWS = 1_000_000
#: Elsewhere these stand for no value, but a run can be made with compression `none` or with turbo `disabled`.
_SETTINGS = {"none", "nil", "disabled"}
_UNSET = (text.PLACEHOLDERS - _SETTINGS) | {NONE, "inf", "-inf", "infinity", "-infinity"}
_UNSET |= {"#ref!", "#value!", "#div/0!", "#name?", "#num!", "#null!"}
#: A setting such as 2d or 1A is a name, though it spells a unit.
_SETTING_DIMENSIONS = ("frequency", "power", "data", "percentage", "voltage")
_SUMMARY = r"(?i)^\s*(grand )?(totals?|sum|summe|gesamt|mean|average|avg)\s*:?\s*$"
_SHELL_TIME = r"^\s*(?P<minutes>\d+)m\s?(?P<seconds>\d+(?:[.,]\d+)?)s\s*$"
_CURRENCY = r"\p{Sc}|\b[A-Z]{3}\b"
#: No computer draws more.
_MOST_WATTS = 1e8


class Sheet:
    def __init__(self, source: Source, options: Options, added: dict[str, str] | None = None) -> None:
        """`added` are columns of one value each, which yield to the table's own."""
        if source.path and not source.path.is_file():
            raise source.error("there is no such file.")
        part = Part(source, options, Path())
        self._table, self.source, self._rule_for = _opened(part), source, part.rule_for
        batches, rows = [], 0
        for batch in self._table.survey():
            batches.append(batch)
            if (rows := rows + len(batch.lines)) > MOST_ROWS:
                raise source.error(f"it has more than the limit of {MOST_ROWS:,} rows.")
        if not rows:
            raise self._table.error("the table has a header but no rows.")
        self.headers = list(self._table.names)
        self._cells = [
            pa.concat_arrays([text.decoded(batch.columns[column]) for batch in batches])
            for column in range(len(self.headers))
        ]
        self._lines = np.concatenate([batch.lines for batch in batches])
        self._numbers = Numbers(self._table, options, range(len(self.headers)))
        texts = [text.as_text(cells) for cells in self._cells]
        #: The rows that are not empty, ruled lines, or the header again.
        self.is_filled: Array = ~np.all([text.matches(cells, r"^[\s=+_:-]*$") for cells in texts], axis=0)
        self.is_filled &= ~np.all([self._repeats_header(*pair) for pair in enumerate(texts)], axis=0)
        self.notes = [str(note) for note in part.notes if note.level != "skipped"]
        misfits = [misfit for batch in batches for misfit in batch.misfits]
        if misfits:
            first = f"{self._table.place(misfits[0].line)}, because {misfits[0].cause}"
            self.notes.append(f"Lines of {source.name} were left out ({len(misfits):,}; the first is {first}).")
        self.is_filled &= self.leaving_out(text.matches(texts[0], _SUMMARY), "that sum up others")
        for name, value in (added or {}).items():
            if not self.candidates(name):
                self.headers.append(name)
                self._cells.append(pa.repeat(value, rows))

    def __len__(self) -> int:
        return len(self._lines)

    def _repeats_header(self, column: int, texts: text.Cells) -> Array:
        names = pc.utf8_lower(pc.utf8_trim(texts, "#% \t\ufeff"))
        return text.to_numpy(pc.equal(names, self.headers[column].lower()))

    def error(self, cause: str, row: int | None = None) -> HpcperfError:
        return self._table.error(cause, None if row is None else int(self._lines[row]))

    def leaving_out(self, rows: Array, which: str) -> Array:
        """Note that the marked rows are left out, and give the others."""
        if len(found := np.flatnonzero(rows & self.is_filled)):
            first = f"; the first is {self._table.place(int(self._lines[found[0]]))}" if self.source.path else ""
            self.notes.append(f"Left out of {self.source.name}: rows {which} ({len(found):,}{first}).")
        return ~rows

    def name(self, column: int) -> str:
        rule = self._rule_for(self.headers[column])
        return rule.name if rule and rule.name != "time" else split_unit(self.headers[column])[0]

    def candidates(self, wanted: str) -> list[int]:
        """The columns of a name: as it is written, or else in any letter case, or else without units."""
        name = split_unit(wanted)[0].casefold()
        tests: tuple[Callable[[int], bool], ...] = (
            lambda column: self.headers[column] == wanted,
            lambda column: _folded(self.headers[column]) == _folded(wanted),
            lambda column: name in (self.name(column).casefold(), split_unit(self.headers[column])[0].casefold()),
        )
        for fits in tests:
            if found := [column for column, header in enumerate(self.headers) if header and fits(column)]:
                return found
        return []

    def find(self, wanted: str, flag: str) -> int:
        return self.one_of(self.candidates(wanted), wanted, flag)

    def one_of(self, found: list[int], wanted: str, flag: str) -> int:
        if not found:
            raise self.error(f"there is no column {wanted!r} for {flag}. {nearest(wanted, filter(None, self.headers))}")
        if len(found) > 1:
            headers = listing(repr(self.headers[column]) for column in found)
            raise self.error(f"several columns could be {wanted}: {headers}. Name one with {flag}.")
        return found[0]

    def unit(self, column: int) -> str:
        """From a rule, the header, or a row of units."""
        header, rule = self.headers[column], self._rule_for(self.headers[column])
        below = find_unit(self._table.units[column]) if column < len(self._table.units) else None
        stated = (rule.unit if rule else "") or split_unit(header)[1] or (below.symbol if below else "")
        is_minimum = header.lower().endswith("min") and self.candidates(f"{header[:-3]}max")
        if is_minimum or milli_or_mega(header):
            return rule.unit if rule else ""
        return stated or unit_in_name(header) or time_unit_in(header)

    def _unit_of(self, column: int, dimension: str, stated: str, watts: Array) -> str:
        """`watts` is the mean power if the column has no prefix, which can tell milli from mega."""
        header, own = self.headers[column], self.unit(column)
        if stated and own and stated != own:
            raise self.error(f"{header!r} is in {own}, and not in {stated}.")
        if unit := stated or own:
            return unit
        if bare := milli_or_mega(header):
            if dimension_of(bare) == dimension and np.any(watts * conversion(f"M{bare}", bare)[0] > _MOST_WATTS):
                self.notes.append(f"{header} was read in m{bare}, since M{bare} would be more than any computer draws.")
                return f"m{bare}"
            raise self.error(
                f"{header!r} may be in m{bare} or M{bare}. State which: --{dimension} '{header}[m{bare}]'."
            )
        unit, base = unit_among_words(header, dimension), BASE_UNITS[dimension]
        if unit not in ("", base, header):
            self.notes.append(f"{header} was read in {unit}; '{header}[UNIT]' states another.")
        if not unit and re.search(r"\[\D.*\]$", header):
            raise self.error(f"the unit of {header!r} is not clear. State it, as in --{dimension} '{header}[{base}]'.")
        return unit

    def amounts(self, column: int, dimension: str, stated: str = "", seconds: Array | float = 1.0) -> Array:
        """A column in seconds, joules or watts, with NaN where it holds no number.

        `stated` is the user's unit, and `seconds` the time in which an energy was used.
        """
        base, header = BASE_UNITS[dimension], self.headers[column]
        values = self._numbers.read(column, self._cells[column])
        unit = self._unit_of(column, dimension, stated, values.floats / np.where(seconds > 0, seconds, np.nan))
        if unit and dimension_of(unit) != dimension:
            raise self.error(f"{header!r} is in {unit}, which is no unit of {dimension}.")
        amounts = _converted(values, unit or base, base)
        is_bare = ~np.isnan(amounts) & (values.units.is_empty() if values.units else True)
        if not unit and is_bare.any():
            beside = (
                {values.units.texts[code] for code in values.units.codes[~np.isnan(amounts)]} if values.units else ()
            )
            if others := set(beside) - {"", base}:
                cause = f"{header!r} has numbers in {listing(sorted(others))} and numbers with no unit."
                raise self.error(
                    f"{cause} State theirs, as in --{dimension} '{header}[{base}]'.", int(is_bare.argmax())
                )
            self.notes.append(f"{header} names no unit, and was read in {base}; '{header}[UNIT]' states another.")
        if dimension == "time" and np.isnan(amounts).any():
            return np.where(np.isnan(amounts), _clock_times(self._cells[column]), amounts)
        return amounts

    def plain_numbers(self, column: int) -> Array:
        """Numbers that may have a currency beside them."""
        cells = self._cells[column]
        if not text.is_number_type(cells):
            cells = pc.replace_substring_regex(text.as_text(cells), _CURRENCY, "")
        values = self._numbers.read(column, cells)
        return np.where(values.units.is_empty(), values.floats, np.nan) if values.units else values.floats

    def texts(self, column: int) -> Array:
        """Each cell as text, or None where it is not set."""
        coded = text.Coded.of(self._cells[column])
        return np.asarray(
            np.array([None if one.lower() in _UNSET else one for one in coded.texts], object)[coded.codes]
        )

    def settings(self, column: int, rows: Array) -> tuple[Array, str]:
        """What the marked rows were run with, and its unit: numbers if all are, or else text. None is not set."""
        texts, unit = self.texts(column)[rows], self.unit(column)
        is_set = np.not_equal(texts, None)  # type: ignore[call-overload]
        if column >= len(self._table.names) or not all(map(text.looks_like_value, set(texts[is_set]))):
            return texts, ""
        values = self._numbers.read(column, self._cells[column].filter(rows))
        if beside := [values.units.texts[code] for code in values.units.codes[is_set]] if values.units else []:
            unit = unit or commonest([one for one in beside if one])
            if unit and dimension_of(unit) not in _SETTING_DIMENSIONS:
                return texts, ""
        numbers = _converted(values, unit, unit)
        if np.isnan(numbers[is_set]).any():
            return texts, ""
        distinct, codes = np.unique(numbers, return_inverse=True)
        return np.array([plain(number) for number in distinct.tolist()], object)[codes], unit


def _opened(part: Part) -> Table:
    try:
        return open_table(part)
    except HpcperfError as refusal:
        if "--format" not in str(refusal):
            raise
        # That remedy is an import's.
        raise part.source.error("this is not a table: no line names the columns of rows of numbers below it.") from None


def plain(number: float) -> Any:
    """A setting as it would be typed, so that 8.0 is 8 and 2200 MHz is exactly 2.2 GHz."""
    if np.isnan(number):
        return None
    rounded = float(f"{number:.14g}")
    return int(rounded) if rounded.is_integer() and abs(rounded) < 2**53 else rounded


def names_in(entries: Iterable[str], known: Iterable[str]) -> list[str]:
    """Names that were given with commas, or one by one. A comma within a known name parts nothing."""
    with_commas, names = {_folded(name)[0] for name in known if "," in name}, []
    for entry in entries:
        pieces = entry.split(",")
        while pieces:
            lengths = range(len(pieces) if with_commas else 1, 1, -1)
            length = next((n for n in lengths if _folded(",".join(pieces[:n]).strip())[0] in with_commas), 1)
            names.append(",".join(pieces[:length]).strip())
            del pieces[:length]
    return list(dict.fromkeys(filter(None, names)))


def _folded(header: str) -> tuple[str, str]:
    name, unit = split_unit(header.lstrip("#"))
    return " ".join(name.casefold().split()), unit


def _converted(values: Values, bare: str, target: str) -> Array:
    """Numbers in the unit `target`, from the unit beside each or else from `bare`. NaN where that cannot be."""
    if not values.units:
        return values.floats * conversion(bare, target)[0]
    units = [unit or bare for unit in values.units.texts]
    factors = np.array([conversion(unit, target)[0] if comparable(unit, target) else np.nan for unit in units])
    return np.asarray(values.floats * factors[values.units.codes])


def _clock_times(cells: text.Cells) -> Array:
    """Seconds, from 1-02:03:04 as schedulers write it or from 2m3.5s as shells do."""
    texts = pc.utf8_trim_whitespace(text.as_text(cells))
    found, parts = text.extract(texts, _SHELL_TIME)
    minutes, seconds = (
        text.to_numpy(pc.utf8_lpad(pc.replace_substring(part, ",", "."), 1, "0").cast(pa.float64()))
        for part in parts.values()
    )
    return np.where(found, 60 * minutes + seconds, np.where(text.matches(texts, ":"), durations(texts), np.nan))
