"""Many texts as one array of UTF-8 bytes with their offsets, which is how Arrow holds them."""

from typing import Any

import numpy as np
import pyarrow as pa

from hpcperf.kernels.compiler import compiled, in_place
from hpcperf.model.shapes import Array

#: Arrow's hash table takes some 200 bytes for each distinct text. Sorting their digests takes a fifth of that.
_MOST_HASHED = 200_000


def buffers_of(texts: Any) -> tuple[Array, Array]:
    """Text i is `data[offsets[i] : offsets[i + 1]]`. Both are read-only, so that kernels are compiled once."""
    texts = texts.cast(pa.large_string())
    _, offsets, data = texts.buffers()
    buffers = np.frombuffer(offsets, np.int64)[texts.offset :][: len(texts) + 1], np.frombuffer(data or b"", np.uint8)
    for buffer in buffers:
        buffer.flags.writeable = False
    return buffers


def from_buffers(offsets: Array, data: Array) -> Any:
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


@in_place
def _put_uint32(out: Array, at: int, length: int) -> None:
    for byte in range(4):
        out[at + byte] = (length >> (8 * byte)) & 0xFF


@in_place
def _get_uint32(data: Array, at: int) -> int:
    length = 0
    for byte in range(4):
        length |= int(data[at + byte]) << (8 * byte)
    return length


@compiled
def to_vlen(offsets: Array, data: Array, count: int) -> Array:
    """Zarr's vlen-utf8: the count, and each text after its length. Empty texts fill it up to `count`."""
    out = np.zeros(4 + 4 * count + offsets[-1] - offsets[0], np.uint8)
    _put_uint32(out, 0, count)
    at = 4
    for row in range(len(offsets) - 1):
        text = data[offsets[row] : offsets[row + 1]]
        _put_uint32(out, at, len(text))
        place = out[at + 4 : at + 4 + len(text)]
        for index in range(len(text)):
            place[index] = text[index]
        at += 4 + len(text)
    return out


@compiled
def from_vlen(encoded: Array) -> tuple[Array, Array]:
    count = _get_uint32(encoded, 0)
    offsets, data = np.zeros(count + 1, np.int64), np.empty(len(encoded) - 4 - 4 * count, np.uint8)
    at = 4
    for row in range(count):
        length = _get_uint32(encoded, at)
        text, place = encoded[at + 4 : at + 4 + length], data[offsets[row] : offsets[row] + length]
        for index in range(length):
            place[index] = text[index]
        offsets[row + 1] = offsets[row] + length
        at += 4 + length
    return offsets, data


@compiled
def digests(data: Array, starts: Array, ends: Array) -> Array:
    """A 64-bit hash of each piece of `data`: multiply and shift, four bytes at a time."""
    hashes = np.empty(len(starts), np.uint64)
    for row in range(len(hashes)):
        text, state = data[starts[row] : ends[row]], np.uint64(0xCBF29CE484222325)
        whole = len(text) - len(text) % 4
        for at in range(0, whole, 4):
            state = (state ^ np.uint64(_get_uint32(text, at))) * np.uint64(0x9E3779B97F4A7C15)
            state ^= state >> np.uint64(29)
        for byte in text[whole:]:
            state = (state ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        hashes[row] = state
    return hashes.view(np.int64)


def digests_of(texts: Any) -> Array:
    offsets, data = buffers_of(texts)
    return digests(data, offsets[:-1].copy(), offsets[1:].copy())


def factorize_texts(texts: Any) -> tuple[Array, Any]:
    """Each text's code, and the distinct texts in order of their first appearance."""
    if len(texts) > _MOST_HASHED:
        first, inverse = np.unique(digests_of(texts), return_index=True, return_inverse=True)[1:]
        is_first = np.zeros(len(texts), bool)
        is_first[first] = True
        codes, repeats = (np.cumsum(is_first, dtype=np.int32) - 1)[first][inverse], np.flatnonzero(~is_first)
        distinct = texts.filter(is_first)
        if distinct.take(codes[repeats]).equals(texts.take(repeats)):  # or else two have one digest
            return codes, distinct
    coded = texts.dictionary_encode()
    return coded.indices.to_numpy(), coded.dictionary
