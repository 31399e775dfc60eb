"""Columns as queries hold them: numbers in arrays, and text as codes into a list of values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hpcperf.kernels.groups import group_rows
from hpcperf.model.shapes import NONE, UNATTRIBUTED, Array

_LAST_SENTINEL = max(UNATTRIBUTED.values())


class Coded(NamedTuple):
    codes: Array
    values: Array  # of objects; code -1 is the last

    def decode(self) -> Array:
        return np.asarray(self.values[self.codes])

    def test(self, holds: Callable[[Any], bool]) -> Array:
        """Apply a test to each value that occurs, and spread its outcome over the rows."""
        groups, first = group_rows([self.codes], len(self.codes))
        return np.array([holds(value) for value in self.values[self.codes[first]]], bool)[groups]


class Bounds(NamedTuple):
    """All that is known of a column before it is read: each block's least and greatest value."""

    low: Array
    high: Array


Column = Array | Coded


def constant(value: str | int, rows: int) -> Column:
    if isinstance(value, str):
        return Coded(np.zeros(rows, np.int32), np.array([value], object))
    return np.full(rows, value)


def select(column: Column, rows: Array | slice) -> Column:
    return Coded(column.codes[rows], column.values) if isinstance(column, Coded) else column[rows]


def ids_of(column: Column) -> Array:
    """What rows are grouped by before any text is looked up."""
    return column.codes if isinstance(column, Coded) else column


def decode(column: Column) -> Array:
    return column.decode() if isinstance(column, Coded) else column


def encode(values: Array) -> Column:
    if values.dtype != object:
        return values
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return Coded(codes, distinct)


def is_unattributed(values: Array) -> Array:
    """Which keys stand for (none), (idle) or (untraced), or are missing numbers."""
    if values.dtype == object:
        return np.asarray(pd.Index(values, object).isin(list(UNATTRIBUTED)))
    return np.isnan(values) if values.dtype.kind == "f" else np.asarray(values <= _LAST_SENTINEL)


def as_numbers(column: Column) -> Array:
    """Floats, with NaN for whatever is no number."""
    if isinstance(column, Coded):
        return np.asarray(pd.to_numeric(column.values, errors="coerce"), float)[column.codes]
    return column if column.dtype.kind == "f" else np.where(is_unattributed(column), np.nan, column)


def join_keys(pieces: list[Array]) -> Array:
    """Concatenate one key's values. Where text meets integers, an unattributed row is the same row in both."""
    kinds = {piece.dtype.kind for piece in pieces if len(piece)}
    if "O" not in kinds:
        return np.concatenate([as_numbers(p) if "f" in kinds else p.astype(np.int64, copy=False) for p in pieces])
    return np.concatenate([piece if piece.dtype == object else _as_text_key(piece) for piece in pieces])


def _as_text_key(numbers: Array) -> Array:
    key = numbers.astype(str).astype(object)
    for label, sentinel in UNATTRIBUTED.items():
        key[numbers == sentinel] = label
    key[key == "nan"] = NONE
    return key


def group_keys(keys: list[Array], rows: int) -> tuple[Array, Array]:
    """Each row's group and each group's first row, for keys of any type."""
    return group_rows([pd.factorize(key)[0] if key.dtype == object else key for key in keys], rows)
