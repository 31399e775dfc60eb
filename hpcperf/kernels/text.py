"""Numbers and repeated strings in a buffer of bytes. A field is given by its start and stop."""

import numpy as np

from hpcperf.kernels.compiler import compiled, in_place, read_only
from hpcperf.model.shapes import MISSING, Array

_LARGEST = 2**63 - 1
_MIXER = 0x2545F4914F6CDD1D


@in_place
def parse_decimal(data: Array, start: int, stop: int) -> tuple[bool, int, int, float]:
    """Read a decimal as (mantissa + fraction) × 10^exponent; the fraction holds what a mantissa has no room for."""
    at, mantissa, exponent, digits, fraction, weight = start, 0, 0, 0, 0.0, 1.0
    negative = at < stop and data[at] == 45
    if at < stop and (data[at] == 45 or data[at] == 43):
        at += 1
    after_point = False
    while at < stop:
        digit = np.int64(data[at]) - 48
        if 0 <= digit <= 9:
            digits += 1
            if weight == 1.0 and mantissa <= (_LARGEST - digit) // 10:
                mantissa = mantissa * 10 + digit  # type: ignore[assignment]
                exponent -= after_point
            else:
                weight /= 10
                fraction += float(digit) * weight
                exponent += not after_point
        elif data[at] == 46 and not after_point:
            after_point = True
        else:
            break
        at += 1
    if digits and at + 1 < stop and data[at] | 32 == 101:
        sign, power = -1 if data[at + 1] == 45 else 1, 0
        at += 2 if (data[at + 1] == 45 or data[at + 1] == 43) and at + 2 < stop else 1
        while at < stop and 48 <= data[at] <= 57:
            power = min(power * 10 + data[at] - 48, 10_000)
            at += 1
        exponent += sign * power
    return digits > 0 and at == stop, -mantissa if negative else mantissa, exponent, -fraction if negative else fraction


@compiled
def parse_scaled(data: Array, starts: Array, stops: Array, shift: int) -> tuple[Array, Array]:
    """Each field × 10^shift, exactly, as a whole part and a fraction. MISSING if it is no number or too large."""
    wholes, fractions = np.full(len(starts), MISSING, np.int64), np.zeros(len(starts))
    for field in range(len(starts)):
        valid, mantissa, exponent, rest = parse_decimal(data, starts[field], stops[field])
        exponent += shift
        if not valid or (exponent > 0 and mantissa and (exponent > 18 or abs(mantissa) > _LARGEST // 10**exponent)):
            continue
        if exponent >= 0:
            wholes[field], fractions[field] = mantissa * 10 ** min(exponent, 18), rest
        elif exponent < -18:
            wholes[field], fractions[field] = 0, mantissa * 10.0**exponent
        else:
            divisor = 10**-exponent
            wholes[field], fractions[field] = mantissa // divisor, (mantissa % divisor + rest) / divisor
    return wholes, fractions


@compiled
def parse_floats(data: Array, starts: Array, stops: Array) -> Array:
    values = np.full(len(starts), np.nan)
    for field in range(len(starts)):
        valid, mantissa, exponent, _ = parse_decimal(data, starts[field], stops[field])
        if valid and exponent < 290:
            values[field] = mantissa * 10.0**exponent if exponent >= 0 else mantissa / 10.0 ** min(-exponent, 308)
    return values


@compiled
def parse_hexadecimal(data: Array, starts: Array, stops: Array) -> Array:
    values = np.zeros(len(starts), np.int64)
    for field in range(len(starts)):
        for at in range(starts[field], stops[field]):
            letter = data[at] | 32
            if 48 <= letter <= 57 or 97 <= letter <= 102:
                values[field] = values[field] << 4 | (letter - 48 if letter <= 57 else letter - 87)
    return values


@in_place
def _code_fields(words: Array, starts: Array, stops: Array, slots: Array, codes: Array, first: Array) -> int:
    """`words[i]` is the eight bytes from byte i on. Gives the number of codes, or -1 if `slots` has too little room."""
    count, mask = 0, len(slots) - 1
    for field in range(len(starts)):
        start, stop = starts[field], stops[field]
        mixed, tail = stop - start, start
        while tail + 8 <= stop:
            mixed = (mixed ^ words[np.uint64(tail)]) * _MIXER
            mixed, tail = mixed ^ (mixed >> 32), tail + 8
        in_tail = ~(-1 << 8 * (stop - tail))
        mixed = (mixed ^ (words[np.uint64(tail)] & in_tail)) * _MIXER
        slot = ((mixed ^ (mixed >> 32)) * _MIXER >> 32) & mask
        while slots[slot] >= 0:
            shift = starts[first[slots[slot]]] - start
            if stops[first[slots[slot]]] - shift == stop:
                difference, at = (words[np.uint64(tail)] ^ words[np.uint64(tail + shift)]) & in_tail, start
                while at < tail:
                    difference, at = difference | (words[np.uint64(at)] ^ words[np.uint64(at + shift)]), at + 8
                if not difference:
                    break
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            if 2 * count > mask:
                return -1
            slots[slot], first[count] = count, field
            count += 1
        codes[field] = slots[slot]
    return count


def _distinct_fields(data: Array, starts: Array, stops: Array) -> tuple[Array, Array]:
    if stops.max(initial=0) + 8 > len(data):
        data = np.concatenate([data, np.zeros(8, np.uint8)])
    words = read_only(np.ndarray((len(data) - 7,), "<i8", np.ascontiguousarray(data), strides=(1,)))
    codes, first = np.empty(len(starts), np.int32), np.empty(len(starts), np.int64)
    # A table that stays in the cache nearly always suffices.
    for size in (1 << 12, 1 << (2 * len(starts)).bit_length()):
        if (count := _code_fields(words, starts, stops, np.full(size, -1, np.int32), codes, first)) >= 0:
            break
    return codes, first[:count]


def distinct_fields(data: Array, starts: Array, stops: Array) -> tuple[Array, list[bytes], Array]:
    """Each field's code, the bytes that each code stands for, and the first field of each code."""
    starts, stops = np.ascontiguousarray(starts), np.maximum(starts, stops)
    codes, first = _distinct_fields(data, starts, stops)
    spans = zip(starts[first].tolist(), stops[first].tolist(), strict=True)
    return codes, [data[start:stop].tobytes() for start, stop in spans], first
