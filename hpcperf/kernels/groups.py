"""Grouping rows by integer keys, and reducing each group."""

import numpy as np

from hpcperf.kernels.compiler import compiled, read_only
from hpcperf.model.shapes import Array

_SMALL_TABLE = 4096


@compiled
def _slot(group: int, key: int, mask: int) -> int:
    mixed = (np.uint64(key) + np.uint64(group) * np.uint64(0xC2B2AE3D27D4EB4F)) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64((mixed ^ (mixed >> np.uint64(32))) >> np.uint64(1)) & mask  # type: ignore[return-value]


@compiled
def _assign(groups: Array, keys: Array, refined: Array, slots: Array, members: Array, start: int, count: int) -> Array:
    """Fill `refined` from row `start` until done or `members` is full; give the next row and the group count."""
    mask = len(slots) - 1
    row = start
    while row < len(keys) and count < len(members):
        slot = _slot(groups[row], keys[row], mask)
        while slots[slot] >= 0 and (members[slots[slot], 1] != groups[row] or members[slots[slot], 2] != keys[row]):
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            slots[slot] = count
            members[count, 0], members[count, 1], members[count, 2] = row, groups[row], keys[row]
            count += 1
        refined[row] = slots[slot]
        row += 1
    return np.array([row, count])


@compiled
def refine(groups: Array, keys: Array) -> tuple[Array, Array]:
    """Split groups by one more key. Gives each row's new group, and each new group's first row."""
    refined = np.empty(len(keys), np.int32)
    members = np.empty((0, 3), np.int64)
    row = count = len(members)  # for a literal 0, `_assign` would be compiled once more
    while row < len(keys):
        grown = np.empty((max(512, 4 * count), 3), np.int64)
        grown[:count] = members[:count]
        members = grown
        slots = np.full(4 * len(members), -1, np.int32)
        for known in range(count):
            slot = _slot(members[known, 1], members[known, 2], len(slots) - 1)
            while slots[slot] >= 0:
                slot = (slot + 1) & (len(slots) - 1)
            slots[slot] = known
        row, count = _assign(groups, keys, refined, slots, members, row, count)
    return refined, members[:count, 0].copy()


@compiled
def _refine_by_table(groups: Array, count: int, keys: Array) -> tuple[Array, Array]:
    """`refine` with no hashing, where the keys span a range small enough for a table. Otherwise it gives no groups."""
    least = greatest = np.int64(keys[0])
    for row in range(len(keys)):
        least, greatest = min(least, keys[row]), max(greatest, keys[row])
    width = (greatest >> 1) - (least >> 1)  # halved, since the whole could overflow
    if width >= (len(keys) + _SMALL_TABLE) // count:
        return groups[:0], np.empty(0, np.int64)
    width = greatest - least + 1
    table = np.full(width * count, -1, np.int32)
    refined, first, found = np.empty(len(keys), np.int32), np.empty(min(len(table), len(keys)), np.int64), 0
    for row in range(len(keys)):
        slot = np.uint64(groups[row] * width + (keys[row] - least))
        if table[slot] < 0:
            table[slot], first[found] = found, row
            found += 1
        refined[row] = table[slot]
    return refined, first[:found].copy()


@compiled
def group_counts(groups: Array, size: int) -> Array:
    counts = np.zeros(size, np.int64)
    for group in groups:
        counts[group] += 1
    return counts


@compiled
def float_sums(groups: Array, values: Array, size: int) -> Array:
    sums = np.zeros(size, np.float64)
    for row in range(len(groups)):
        sums[groups[row]] += values[row]
    return sums


@compiled
def integer_sums(groups: Array, values: Array, size: int) -> tuple[Array, bool]:
    """Exact sums, and whether they certainly fit in 64 bits."""
    sums = np.zeros(size, np.int64)
    magnitude = 0.0
    for row in range(len(groups)):
        sums[groups[row]] += values[row]
        magnitude += abs(float(values[row]))
    return sums, magnitude < 9e18


@compiled
def extreme_rows(groups: Array, values: Array, size: int, largest: bool) -> Array:
    """The row of each group's least value (the first such) or largest (the last such). No group may be empty."""
    rows = np.full(size, -1, np.int64)
    for row in range(len(groups)):
        best = rows[groups[row]]
        if best < 0 or (values[row] >= values[best] if largest else values[row] < values[best]):
            rows[groups[row]] = row
    return rows


def group_rows(keys: list[Array], rows: int) -> tuple[Array, Array]:
    """Group rows by integer or float keys. Gives each row's group, and each group's first row."""
    groups, first = np.zeros(rows, np.int32), np.zeros(min(rows, 1), np.int64)
    for key in keys if rows else ():
        if key.dtype.kind == "f":
            key = np.where(np.isnan(key), np.nan, key + 0.0).view(np.int64)  # one bit pattern for NaN and for 0
        # Decoded chunks are read-only, and the kernels would be compiled for both kinds.
        key = read_only(np.ascontiguousarray(key, np.int32 if key.itemsize <= 4 else np.int64))
        tabled = _refine_by_table(groups, len(first), key)
        groups, first = tabled if len(tabled[1]) else refine(groups, key)
    return groups, first


def group_sums(groups: Array, values: Array, size: int) -> Array:
    """Sums that stay integers, and so exact, wherever they can."""
    if values.dtype.kind != "f":
        sums, fits = integer_sums(groups, np.ascontiguousarray(values, np.int64), size)
        if fits:
            return sums
    return float_sums(groups, np.ascontiguousarray(values, np.float64), size)


def expand_ranges(starts: Array, counts: Array) -> tuple[Array, Array]:
    """For ranges given by start and length: the range that each element is of, and the element."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts - starts, counts)
