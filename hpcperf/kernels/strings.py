"""Many texts as one array of UTF-8 bytes with their offsets, which is how Arrow holds them."""

from typing import Any

import numpy as np
import pyarrow as pa

from hpcperf.kernels.compiler import compiled, inlined
from hpcperf.kernels.memory import copy_bytes, word_at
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


@inlined
def _put_uint32(out: Array, at: int, length: int) -> None:
    for byte in range(4):
        out[at + byte] = (length >> (8 * byte)) & 0xFF


@inlined
def _get_uint32(data: Array, at: int) -> int:
    length = 0
    for byte in range(4):
        length |= int(data[at + byte]) << (8 * byte)
    return length


@compiled
def to_vlen(offsets: Array, data: Array, count: int) -> Array:
    """Zarr's vlen-utf8: the count, and each text after its length. Empty texts fill it up to `count`."""
    out = np.empty(4 + 4 * count + offsets[-1] - offsets[0], np.uint8)
    _put_uint32(out, 0, count)
    at = 4
    for row in range(len(offsets) - 1):
        length = offsets[row + 1] - offsets[row]
        _put_uint32(out, at, length)
        copy_bytes(out, at + 4, data, offsets[row], length)
        at += 4 + length
    out[at:] = 0
    return out


@compiled
def from_vlen(encoded: Array) -> tuple[Array, Array]:
    count = _get_uint32(encoded, 0)
    offsets, data = np.zeros(count + 1, np.int64), np.empty(len(encoded) - 4 - 4 * count, np.uint8)
    at = 4
    for row in range(count):
        length = _get_uint32(encoded, at)
        copy_bytes(data, offsets[row], encoded, at + 4, length)
        offsets[row + 1] = offsets[row] + length
        at += 4 + length
    return offsets, data


@inlined
def _mixed(state: np.uint64, word: np.uint64) -> np.uint64:
    """Two rounds, or a change in a word's last byte could be undone by one in the next word."""
    state = (state ^ word) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return state ^ (state >> np.uint64(29))


@compiled
def digests(data: Array, starts: Array, ends: Array) -> Array:
    """A 64-bit hash of each piece of `data`: multiply and shift, eight bytes at a time."""
    hashes = np.empty(len(starts), np.uint64)
    for row in range(len(hashes)):
        start, end, last = starts[row], ends[row], np.uint64(0)
        state = _mixed(np.uint64(0xCBF29CE484222325), np.uint64(end - start))
        for at in range(start, end - 8, 8):
            state = _mixed(state, word_at(data, at))
        if end - start >= 8:
            last = word_at(data, end - 8)
        else:
            for at in range(start, end):
                last = last << np.uint64(8) | np.uint64(data[at])
        hashes[row] = _mixed(state, last)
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
