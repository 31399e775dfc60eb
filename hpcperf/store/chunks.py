"""Zarr v3 arrays, written and read a chunk file at a time.

Going to the files directly spares a query zarr's import and event loop, and makes a lost chunk an error where zarr
would give the fill value. A column of several chunks is sharded, since parallel file systems ration files.
"""

import json
import os
import struct
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
import numpy as np
from numcodecs import VLenUTF8, blosc

from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import Array, missing_value

# Dask supplies the parallelism; Blosc's own pool would take a global lock.
blosc.use_threads = False
TEXT = "string"
_COMPRESSOR, _LEVEL = "lz4", 5
SHARD_CHUNKS = 64
#: A shard ends with the offset and the length of each of its chunks, and the checksum of those.
_INDEX_BYTES = 16 * SHARD_CHUNKS + 4


def chunk_path(array: Path, index: int | tuple[int, ...]) -> Path:
    return array / ".".join(map(str, ("c", *(index if isinstance(index, tuple) else [index]))))


def _checksum(data: bytes) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(4, "little")


def _put_chunk(file: BinaryIO, values: Array, chunk_rows: int) -> None:
    if len(values) < chunk_rows:
        values = np.concatenate([values, np.full(chunk_rows - len(values), missing_value(values.dtype), values.dtype)])
    encoded = VLenUTF8().encode(values) if values.dtype == object else np.ascontiguousarray(values)
    packed = blosc.compress(encoded, _COMPRESSOR.encode(), _LEVEL, blosc.SHUFFLE)
    file.write(packed)
    file.write(_checksum(packed))


def write_chunk(array: Path, index: int | tuple[int, ...], values: Array, chunk_rows: int) -> None:
    with chunk_path(array, index).open("wb") as file:
        _put_chunk(file, values, chunk_rows)


class ColumnWriter:
    """Writes the chunks of a one-dimensional array in order. If there is just one, it is a plain chunk file."""

    def __init__(self, array: Path) -> None:
        array.mkdir()
        self._array, self._chunks = array, 0
        self._extents: list[tuple[int, int]] = []

    def _open_shard(self) -> BinaryIO:
        return chunk_path(self._array, (self._chunks - 1) // SHARD_CHUNKS).open("ab")

    def add(self, values: Array, chunk_rows: int) -> None:
        if len(self._extents) == SHARD_CHUNKS:
            self.finish()
        self._chunks += 1
        with self._open_shard() as file:
            start = file.tell()
            _put_chunk(file, values, chunk_rows)
            self._extents.append((start, file.tell() - start))

    def finish(self) -> None:
        if self._chunks > 1:
            index = np.full((SHARD_CHUNKS, 2), 2**64 - 1, "<u8")  # Zarr's mark of a chunk that is not there
            index[: len(self._extents)] = self._extents
            with self._open_shard() as file:
                file.write(index.tobytes() + _checksum(index.tobytes()))
            self._extents = []


def _remedy(path: Path) -> str:
    if merge := next((folder for folder in path.parents[:4] if folder.name.startswith("merge.")), None):
        return f"It is only a copy: delete {merge}, if that is still there, and open the store again."
    return "Restore it from a copy, or import its source again with --replace."


def _checked(file: BinaryIO, start: int, length: int, size: int) -> bytes:
    """A stretch of a file that ends with its checksum, without that."""
    if start >= 0 and 4 < length <= size - start:
        file.seek(start)
        data = file.read(length - 4)
        if file.read(4) == _checksum(data):
            return data
    raise HpcperfError(f"{file.name}: this chunk of the store is damaged. {_remedy(Path(file.name))}")


def read_chunk(array: Path, index: int | tuple[int, ...], dtype: str, sharded: bool = False) -> Array:
    shard, within = divmod(index, SHARD_CHUNKS) if sharded and isinstance(index, int) else (index, 0)
    path = chunk_path(array, shard)
    try:
        with path.open("rb") as file:
            start, length = 0, (size := os.fstat(file.fileno()).st_size)
            if sharded:
                extents = _checked(file, size - _INDEX_BYTES, _INDEX_BYTES, size)
                start, length = struct.unpack_from("<QQ", extents, 16 * within)
            packed = _checked(file, start, length, size)
    except FileNotFoundError:
        raise HpcperfError(f"{path}: this chunk of the store is missing. {_remedy(path)}") from None
    except OSError as problem:
        raise HpcperfError(
            f"{path}: this chunk of the store cannot be read: {problem.strerror}. {_remedy(path)}"
        ) from None
    # NumPy asks the kernel for huge pages, and `bytes` would not. Blosc's header gives the size.
    encoded = np.empty(int.from_bytes(packed[4:8], "little"), np.uint8)
    blosc.decompress(packed, encoded)
    encoded.flags.writeable = False
    return np.asarray(VLenUTF8().decode(encoded)) if dtype == TEXT else encoded.view(dtype)


def describe_array(
    array: Path, dtype: str, sizes: dict[str, int], chunk: list[int], attributes: dict[str, Any], sharded: bool = False
) -> None:
    """Write the metadata under which any Zarr reader opens the chunks."""
    itemsize = 1 if dtype == TEXT else np.dtype(dtype).itemsize
    fill = "" if dtype == TEXT else "NaN" if dtype.startswith("float") else missing_value(np.dtype(dtype))
    compression = {"cname": _COMPRESSOR, "clevel": _LEVEL, "shuffle": "shuffle", "typesize": itemsize, "blocksize": 0}
    as_bytes, checksum = {"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}
    encoding = {"name": "vlen-utf8", "configuration": {}} if dtype == TEXT else as_bytes
    codecs = [encoding, {"name": "blosc", "configuration": compression}, checksum]
    if sharded:
        shard = {"chunk_shape": chunk, "codecs": codecs, "index_codecs": [as_bytes, checksum], "index_location": "end"}
        codecs, chunk = [{"name": "sharding_indexed", "configuration": shard}], [chunk[0] * SHARD_CHUNKS]
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(sizes.values()),
        "data_type": dtype,
        "dimension_names": list(sizes),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": fill,
        "codecs": codecs,
        "attributes": attributes,
    }
    (array / "zarr.json").write_text(json.dumps(metadata))


def write_whole(array: Path, values: Array, dimension: str, attributes: dict[str, Any] | None = None) -> None:
    """A short array of numbers or texts, as one chunk."""
    array.mkdir()
    write_chunk(array, 0, values, len(values))
    dtype = TEXT if values.dtype == object else values.dtype.name
    describe_array(array, dtype, {dimension: len(values)}, [len(values)], attributes or {})


def describe_group(group: Path, attributes: dict[str, Any] | None = None) -> None:
    group.mkdir(parents=True, exist_ok=True)
    (group / "zarr.json").write_text(group_metadata(attributes))


def new_group(group: Path) -> None:
    """It makes no parents, so a task cannot bring back the directory of an import that has been given up."""
    group.mkdir()
    (group / "zarr.json").write_text(group_metadata())


def group_metadata(attributes: dict[str, Any] | None = None) -> str:
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes or {}})
