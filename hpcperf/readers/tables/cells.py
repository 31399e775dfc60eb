"""Cells as text: what they look like, and a column's distinct values."""

import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.shapes import Array

#: A pyarrow array. The library has no type annotations.
Cells = Any

PLACEHOLDERS = frozenset(
    {"", "-", "--", "---", "–", "\u2014", "?", ".", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "none"}
    | {"nil", "\\n", "#n/a", "#nv", "missing", "undefined", "unknown", "no reading", "no data", "disabled"}
    | {"[n/a]", "[not supported]", "not supported", "[not available]", "not available", "[unknown error]"}
    | {"[insufficient permissions]", "[gpu is lost]", "[gpu requires reset]", "<not counted>", "<not supported>"}
)
_VALUE = re.compile(r"([-+−(]|[$€£] ?)?[.,]?\d|.{0,24}\d:\d\d|[^\W\d]{3,9}\.? \d{1,2},? \d{4}$")
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00\ufeff\u200b]")


def tidy(text: str) -> str:
    """A name without the padding, colour codes and spelling of accents that differ between systems."""
    if not (text.isascii() and text.isprintable()):
        text = " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", text)).split())
    return text.strip()


def is_placeholder(text: str) -> bool:
    return text.strip().lower() in PLACEHOLDERS


def are_placeholders(texts: Cells) -> Array:
    folded = pc.utf8_lower(pc.utf8_trim_whitespace(texts)).fill_null("")
    return to_numpy(pc.is_in(folded, pa.array(sorted(PLACEHOLDERS))))


def looks_like_value(text: str) -> bool:
    """Whether a cell starts as a number or a stamp does, and a name does not."""
    return bool(_VALUE.match(text.strip()))


def to_numpy(cells: Cells) -> Array:
    return np.asarray(cells.to_numpy(zero_copy_only=False))


def matches(texts: Cells, pattern: str) -> Array:
    return to_numpy(pc.match_substring_regex(texts, pattern).fill_null(False))


def extract(texts: Cells, pattern: str) -> tuple[Array, dict[str, Cells]]:
    """Which texts match, and each named group. Groups are empty where there is no match."""
    found = pc.extract_regex(texts, pattern)
    groups = {field.name: group.fill_null("") for field, group in zip(found.type, found.flatten(), strict=True)}
    return to_numpy(found.is_valid()), groups


def try_cast(cells: Cells, target: Any) -> Cells | None:
    try:
        # A cast that fails is slow to give up, so a few cells go first.
        cells[:16].cast(target)
        return cells.cast(target)
    except pa.ArrowInvalid:
        return None


def decoded(cells: Cells) -> Cells:
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def is_number_type(cells: Cells) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type))


def as_text(cells: Cells) -> Cells:
    """Any column as text, with no nulls. Stamps that have a zone are written in UTC."""
    cells = decoded(cells)
    if pa.types.is_timestamp(cells.type) and cells.type.tz:
        cells = pc.binary_join_element_wise(cells.cast(pa.timestamp(cells.type.unit)).cast(pa.string()), "Z", "")
    elif pa.types.is_duration(cells.type):
        cells = pc.binary_join_element_wise(cells.cast(pa.int64()).cast(pa.string()), cells.type.unit, " ")
    return cells.cast(pa.string()).fill_null("")


def distinct(cells: Cells) -> tuple[Cells, Array]:
    """A column's distinct values, and each row's index into them."""
    if not pa.types.is_dictionary(cells.type) or cells.null_count:
        cells = pc.dictionary_encode(decoded(cells), null_encoding="encode")
    return cells.dictionary, to_numpy(cells.indices)


class Coded(NamedTuple):
    """A text column as a list of texts, which may repeat, and each row's index into it."""

    texts: list[str]
    codes: Array

    @classmethod
    def of(cls, cells: Cells) -> "Coded":
        values, codes = distinct(cells)
        # A spreadsheet or a data frame turns the index 3 into 3.0.
        texts = pc.replace_substring_regex(as_text(values), r"^\s*(\d+)[.,]0\s*$", r"\1")
        return cls([tidy(text) for text in texts.to_pylist()], codes)

    def take(self, rows: Array | slice) -> "Coded":
        return Coded(self.texts, self.codes[rows])

    def is_empty(self) -> Array:
        return np.asarray(np.array([not text for text in self.texts], bool)[self.codes])
