"""Numbers as people write them: decimal commas, thousands separators, brackets for a minus, a unit beside them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.units import find_unit, split_unit
from hpcperf.readers.options import Options
from hpcperf.readers.tables import cells as text
from hpcperf.readers.tables.cells import Cells, Coded, to_numpy
from hpcperf.readers.tables.names import as_meaning
from hpcperf.readers.tables.table import Batch, Table

POINT, COMMA = ".", ","
_NUMBER = (
    r"^(?P<open>\(?)(?P<sign>[-+]?) ?(?P<digits>\d[\d.,' ]*\d|\d+[.,]?|[.,]\d+)(?P<exponent>(?:[eE][-+]?\d{1,3})?)"
    r"(?P<minus>-?)(?P<close>\)?) *(?P<unit>(?:[\pL%°][^.,:]{0,15})?)$"
)
_WITH_POINT = r"^(\d*|[1-9]\d{0,2}((,\d{3})+|([' ]\d{3})+)|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?$"
_WITH_COMMA = r"^(\d*|[1-9]\d{0,2}((\.\d{3})+|([' ]\d{3})+))(,\d*)?$"
_PLAIN_FRACTION = re.compile(r"(?m)^ *-?(\d+\.(\d\d?|\d{4,})|(0|\d{4,})\.\d+) *$")
_TWO_POINTS = re.compile(r"\.\d+\.")
_SIGNS = {"−": "-", "–": "-", "’": "'"}


class Spelling:
    """Texts taken apart as numbers, before it is known which mark is the decimal one."""

    def __init__(self, texts: Cells) -> None:
        if text.matches(texts, r"[^\x00-\x7f]").any():
            texts = pc.utf8_normalize(texts, "NFKC")
            for odd, plain in _SIGNS.items():
                texts = pc.replace_substring(texts, odd, plain)
        found, self._parts = text.extract(pc.utf8_trim_whitespace(texts), _NUMBER)
        self.units = self._parts["unit"]
        digits = self._parts["digits"]
        bracketed, closed, trailing, exponent = (
            to_numpy(pc.not_equal(self._parts[name], "")) for name in ("open", "close", "minus", "exponent")
        )
        self._negative = bracketed | trailing | to_numpy(pc.equal(self._parts["sign"], "-"))
        found = found & (bracketed == closed)
        point, comma = (to_numpy(pc.match_substring(digits, mark)) for mark in (POINT, COMMA))
        # A number with an exponent has no thousands.
        self._by_point = found & text.matches(digits, _WITH_POINT) & ~(exponent & comma)
        self._by_comma = found & text.matches(digits, _WITH_COMMA) & ~(exponent & point)
        self.valid = self._by_point | self._by_comma
        #: By mark: the numbers that prove it to be the decimal one, and those like 1,234 that hold it either way.
        self.proves = {POINT: self._by_point & ~self._by_comma & ~exponent, COMMA: self._by_comma & ~self._by_point}
        self.doubtful = {POINT: self._by_point & self._by_comma & point, COMMA: self._by_point & self._by_comma & comma}

    def plain(self, decimal: dict[str, bool]) -> Cells:
        """Each number as a program writes it, or null. `decimal` says how to take a mark that is in doubt."""
        by_point = self._by_point.copy()
        for mark, is_decimal in decimal.items():
            by_point[self.doubtful[mark]] = is_decimal == (mark == POINT)
        digits = self._parts["digits"]
        from_comma = pc.replace_substring(pc.replace_substring_regex(digits, "[.' ]", ""), COMMA, POINT)
        digits = pc.if_else(by_point, pc.replace_substring_regex(digits, "[,' ]", ""), from_comma)
        joined = pc.binary_join_element_wise(pc.if_else(self._negative, "-", ""), digits, self._parts["exponent"], "")
        return pc.if_else(self.valid, joined, None)


def unit_symbol(written: str) -> str:
    known = find_unit(written) if written != "k" else None  # 1.5k is not in kelvins
    return known.symbol if known else written


def units_of_numbers(sample: list[str]) -> list[str]:
    """The unit, perhaps empty, beside each text that is a number."""
    if text.try_cast(pa.array(sample, pa.string()), pa.float64()) is not None:
        return [""] * len(sample)
    spelling = Spelling(pa.array(sample, pa.string()))
    units = zip(sample, map(unit_symbol, spelling.units.to_pylist()), spelling.valid, strict=True)
    # An unknown unit has to stand apart: 12 CFM is a number, but 12ab is a name.
    return [unit for cell, unit, valid in units if valid and (not unit or find_unit(unit) or cell.endswith(f" {unit}"))]


class Values(NamedTuple):
    floats: Array
    unreadable: Array | None = None  # cells that are neither numbers nor placeholders
    units: Coded | None = None
    exact: Cells = None  # the same numbers, as integers or text, where a float may round them

    def take(self, rows: slice) -> "Values":
        return Values(self.floats[rows], exact=None if self.exact is None else self.exact[rows])

    def as_integers(self, floats: Array) -> Array | None:
        """`floats`, which are these values or their conversions, as int64 if they are all whole."""
        absent = np.isnan(floats)
        known = np.where(absent, 0, floats)
        if np.any(known != np.rint(known)) or np.any(np.abs(known) >= 2.0**63):
            return None
        integers = np.where(absent, MISSING, known.astype(np.int64))
        large = np.flatnonzero((np.abs(known) >= 2.0**53) & (floats == self.floats))
        if len(large) and self.exact is not None:
            texts = text.as_text(self.exact.take(large))
            plain = text.matches(texts, r"^-?\d+$")
            integers[large[plain]] = to_numpy(texts.filter(plain).cast(pa.int64()))
        return integers


@dataclass
class _Evidence:
    proven: dict[int, set[str]]
    doubtful: dict[int, dict[str, tuple[int, str]]]  # by column and mark, the first line and its text
    time_column: int | None

    def mark(self, column: int) -> str | None:
        """The decimal mark that the column proves, or else the one that the other columns agree on."""
        marks = self.proven[column] or self._proven_anywhere
        return next(iter(marks)) if len(marks) == 1 else None

    @cached_property
    def _proven_anywhere(self) -> set[str]:
        # Tools write their stamps with a point whatever the locale of their readings.
        return set().union(*(m - {POINT} if column == self.time_column else m for column, m in self.proven.items()))


class Numbers:
    """Reads the number columns of one table. Only a number such as 1,234 depends on the cells around it."""

    def __init__(self, table: Table, options: Options, columns: Iterable[int]) -> None:
        self._table, self._columns = table, list(columns)
        stated = [value.lower() for rule in options.rules() for key, value in rule.labels if key == "decimal"]
        if stated and stated[-1] not in ("point", "comma"):
            raise table.error(f"@decimal:{stated[-1]} is neither @decimal:point nor @decimal:comma.")
        self._stated = {"point": POINT, "comma": COMMA}[stated[-1]] if stated else None

    def read(self, column: int, cells: Cells) -> Values:
        cells = text.decoded(cells)
        if not text.is_number_type(cells):
            cells = text.as_text(cells)
            floats = self._read_plain(column, cells)
            if floats is None:
                return self._read_spelled(column, cells)
        else:
            # Widening 0.1 as a float32 would give 0.10000000149.
            narrow = pa.types.is_float32(cells.type) or pa.types.is_decimal(cells.type)
            floats = to_numpy((cells.cast(pa.string()) if narrow else cells).cast(pa.float64(), safe=False))
        infinite = np.isinf(floats)
        if infinite.any():
            return Values(np.where(infinite, np.nan, floats), infinite, exact=cells)
        return Values(floats, exact=cells)

    def _read_plain(self, column: int, texts: Cells) -> Array | None:
        """The quick way, for a batch of bare numbers and placeholders."""
        mark = self.presumed_mark(column)
        if mark != POINT and pc.any(pc.match_substring(texts, POINT)).as_py():
            return None
        if mark == COMMA:
            texts = pc.replace_substring(texts, COMMA, POINT)
        floats = text.try_cast(texts, pa.float64())
        if floats is None:
            present = pc.if_else(text.are_placeholders(texts), None, pc.utf8_trim_whitespace(texts))
            floats = text.try_cast(present, pa.float64())
        return None if floats is None else to_numpy(floats)

    def _read_spelled(self, column: int, cells: Cells) -> Values:
        texts, codes = text.distinct(cells)
        plain, units = self.spell_plainly(column, texts)
        floats = to_numpy(plain.cast(pa.float64()))
        floats = np.where(np.isinf(floats), np.nan, floats)
        unreadable = np.isnan(floats) & ~text.are_placeholders(texts)
        written, unit_codes = text.distinct(pc.if_else(np.isnan(floats), "", units))
        symbols = [unit_symbol(unit) for unit in written.to_pylist()]
        coded = Coded(symbols, unit_codes[codes]) if any(symbols) else None
        return Values(floats[codes], unreadable[codes], coded, plain.take(codes))

    def spell_plainly(self, column: int, texts: Cells) -> tuple[Cells, Cells]:
        """Each text as a program would write its number, or null, and the unit beside it."""
        spelling = Spelling(texts)
        presumed = self.presumed_mark(column)
        if presumed and not self._stated and spelling.proves[COMMA if presumed == POINT else POINT].any():
            self._check_presumption(column, presumed)
        doubted = [mark for mark, doubtful in spelling.doubtful.items() if doubtful.any()]
        return spelling.plain({mark: self._is_decimal(column, mark) for mark in doubted}), spelling.units

    def presumed_mark(self, column: int) -> str | None:
        """The decimal mark to go by without reading ahead. Semicolons are the sign of a locale with decimal commas."""
        return self._stated or self._in_head.mark(column) or (None if self._table.separator == ";" else POINT)

    def _is_decimal(self, column: int, mark: str) -> bool:
        known = self._stated or self._in_head.mark(column)
        if not known and mark == self.presumed_mark(column):
            return True
        known = known or self._in_file.mark(column)
        if not known:
            self._refuse(column, mark)
        return known == mark

    def _check_presumption(self, column: int, presumed: str) -> None:
        """The column holds the other decimal mark too, so numbers in doubt cannot be left to the first rows."""
        for mark in self._in_file.doubtful[column]:
            if mark == presumed or self._in_head.mark(column):
                self._refuse(column, mark)

    def _refuse(self, column: int, mark: str) -> None:
        line, cell = self._in_file.doubtful[column][mark]
        name = split_unit(self._table.names[column])[0]
        meaning = "time" if column == self._table.time_column else as_meaning(name)
        cause = f"the file does not show whether the {mark!r} of {cell!r} marks decimals or thousands."
        remedy = f"Name the decimal mark with --column '{name}={meaning}@decimal:comma' or @decimal:point."
        raise self._table.error(f"{cause} {remedy}", line)

    @cached_property
    def _in_head(self) -> _Evidence:
        head, unsettled = self._table.head, []
        proven: dict[int, set[str]] = {column: set() for column in self._columns}
        # Most columns show their mark at a glance, and a table may have thousands.
        for column in self._text_columns:
            joined = "\n".join(head.columns[column].to_pylist())
            if COMMA not in joined and _PLAIN_FRACTION.search(joined) and not _TWO_POINTS.search(joined):
                proven[column].add(POINT)
            elif COMMA in joined or POINT in joined:
                unsettled.append(column)
        return self._gather([head], unsettled, proven)

    @cached_property
    def _in_file(self) -> _Evidence:
        return self._gather(self._table.survey(), self._text_columns, {column: set() for column in self._columns})

    @cached_property
    def _text_columns(self) -> list[int]:
        first = next(self._table.survey(), None)
        return [column for column in self._columns if first and not text.is_number_type(first.columns[column])]

    def _gather(self, batches: Iterable[Batch], columns: list[int], proven: dict[int, set[str]]) -> _Evidence:
        doubts: dict[int, dict[str, tuple[int, str]]] = {column: {} for column in self._columns}
        for batch in batches:
            for column in columns:
                texts, codes = text.distinct(text.as_text(batch.columns[column]))
                spelling = Spelling(texts)
                proven[column] |= {mark for mark, proves in spelling.proves.items() if proves.any()}
                for mark, doubtful in spelling.doubtful.items():
                    for row in np.flatnonzero(doubtful[codes])[:1].tolist():
                        doubts[column].setdefault(mark, (int(batch.lines[row]), texts[int(codes[row])].as_py().strip()))
        return _Evidence(proven, doubts, self._table.time_column)
