"""Durations, sizes and counts as schedulers write them. Each distinct text is read once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import LATEST, SECOND
from hpcperf.readers.tables.cells import PLACEHOLDERS, Cells, distinct, extract, matches, to_numpy, try_cast

_NO_VALUE = pa.array(sorted(PLACEHOLDERS | {"unlimited", "partition_limit", "invalid", "none assigned"}))
_DURATION = r"^(?:(?P<days>\d+)(?:-| days?,? ))?(?:(?P<hours>\d+):)?(?P<minutes>\d+):(?P<seconds>[0-5]\d(?:[.,]\d+)?)$"
_SCALED = r"^(?P<number>\d+\.?\d*(?:[eE][-+]?\d{1,3})?) ?(?P<prefix>[kKmMgGtTpPeE]?)(?P<word>(?:i?[bB]|w|J)?)$"
_PREFIXES = pa.array(["", *"kmgtpe"])


class Parsed(NamedTuple):
    values: Array
    bad: Array  # cells that hold neither a value nor a word for none


def are_blank(texts: Cells) -> Array:
    return to_numpy(pc.is_in(pc.utf8_lower(texts), _NO_VALUE))


def parse(cells: Cells, read: Callable[[Cells], Array]) -> Parsed:
    texts, codes = distinct(cells)
    values = read(texts)
    return Parsed(values[codes], (np.isnan(values) & ~are_blank(texts))[codes])


def per_distinct(cells: Cells, change: Callable[[Cells], Cells]) -> Cells:
    texts, codes = distinct(cells)
    return change(texts).take(codes)


def plain_numbers(texts: Cells) -> Array:
    numbers = try_cast(texts, pa.float64())
    if numbers is None:
        numbers = pc.if_else(matches(texts, r"^-?\d+\.?\d*([eE][-+]?\d{1,3})?$"), texts, None).cast(pa.float64())
    values = to_numpy(numbers)
    return np.where(np.isfinite(values), values, np.nan)


def durations(texts: Cells, bare: int = 1) -> Array:
    """Seconds, from [DD-][HH:]MM:SS[.mmm] or 90 s, or from a bare number of `bare` seconds each."""
    found, parts = extract(texts, _DURATION)
    days, hours, minutes, seconds = (
        to_numpy(pc.utf8_lpad(pc.replace_substring(cells, ",", "."), 1, "0").cast(pa.float64()))
        for cells in parts.values()
    )
    # With days but no hours, the text is more likely cut off than short.
    found = found & ~(matches(parts["days"], ".") & ~matches(parts["hours"], "."))
    whole = plain_numbers(pc.if_else(matches(texts, r"^\d+(\.0+)?$"), texts, None)) * bare
    in_seconds = plain_numbers(extract(texts, r"^(?P<number>\d\S*) ?s$")[1]["number"])
    return np.where(found, ((days * 24 + hours) * 60 + minutes) * 60 + seconds, first_known(whole, in_seconds))


def scaled(texts: Cells, base: int = 1024) -> Array:
    """Numbers such as 12756K, 1.19M or 664kb. PBS also counts in words of eight bytes."""
    _, parts = extract(texts, _SCALED)
    powers = to_numpy(pc.index_in(pc.utf8_lower(parts["prefix"]), _PREFIXES))
    values = plain_numbers(parts["number"]) * float(base) ** powers
    return np.asarray(np.rint(values * np.where(matches(parts["word"], "w"), 8, 1)))


def from_unix(counts: Array, per_second: int | Array = 1) -> Array:
    """Unix nanoseconds from whole seconds or finer counts. Schedulers write 0 for a time that never came."""
    known = (counts > 0) & (counts / per_second < LATEST // SECOND)
    return np.where(known, np.where(known, counts, 0).astype(np.int64) * (SECOND // per_second), MISSING)


def seconds_between(earlier: Array, later: Array) -> Array:
    return np.where((earlier == MISSING) | (later == MISSING), np.nan, (later - earlier) / SECOND)


def after(moments: Array, seconds: Array) -> Array:
    known = (moments != MISSING) & (np.abs(seconds) < 2**31)
    return np.where(known, moments + np.rint(np.where(known, seconds, 0) * 1e6).astype(np.int64) * 1000, MISSING)


def first_known(*choices: Array) -> Array:
    values = choices[0]
    for other in choices[1:]:
        values = np.where(np.isnan(values), other, values)
    return values


def is_one_of(texts: Cells, choices: list[str]) -> Array:
    return to_numpy(pc.is_in(texts, pa.array(choices, pa.string())))
