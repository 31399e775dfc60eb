"""Zarr v3 arrays, written and read a chunk file at a time.

Going to the files directly spares a query zarr's import and event loop, and makes a lost chunk an error where zarr
would give the fill value.
"""

import json
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import VLenUTF8, blosc

from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import Array, missing_value

# Dask supplies the parallelism; Blosc's own pool would take a global lock.
blosc.use_threads = False
TEXT = "string"
_COMPRESSOR, _LEVEL = "lz4", 5


def chunk_path(array: Path, index: int | tuple[int, ...]) -> Path:
    return array / ".".join(map(str, ("c", *(index if isinstance(index, tuple) else [index]))))


def write_chunk(array: Path, index: int | tuple[int, ...], values: Array, chunk_rows: int) -> None:
    if len(values) < chunk_rows:
        values = np.concatenate([values, np.full(chunk_rows - len(values), missing_value(values.dtype), values.dtype)])
    encoded = VLenUTF8().encode(values) if values.dtype == object else np.ascontiguousarray(values)
    packed = blosc.compress(encoded, _COMPRESSOR.encode(), _LEVEL, blosc.SHUFFLE)
    with chunk_path(array, index).open("wb") as file:
        file.write(packed)
        file.write(google_crc32c.value(packed).to_bytes(4, "little"))


def read_chunk(array: Path, index: int | tuple[int, ...], dtype: str) -> Array:
    path = chunk_path(array, index)
    remedy = "Restore it from a copy, or import its source again with --replace."
    try:
        with path.open("rb") as file:
            packed, checksum = file.read(max(path.stat().st_size - 4, 0)), file.read()
    except FileNotFoundError:
        raise HpcperfError(f"{path}: this chunk of the store is missing. {remedy}") from None
    except OSError as problem:
        raise HpcperfError(f"{path}: this chunk of the store cannot be read: {problem.strerror}. {remedy}") from None
    if not packed or google_crc32c.value(packed).to_bytes(4, "little") != checksum:
        raise HpcperfError(f"{path}: this chunk of the store is damaged. {remedy}")
    encoded = blosc.decompress(packed)
    return np.asarray(VLenUTF8().decode(encoded)) if dtype == TEXT else np.frombuffer(encoded, dtype)


def describe_array(
    array: Path, dtype: str, sizes: dict[str, int], chunk: list[int], attributes: dict[str, Any]
) -> None:
    """Write the metadata under which any Zarr reader opens the chunks."""
    itemsize = 1 if dtype == TEXT else np.dtype(dtype).itemsize
    fill = "" if dtype == TEXT else "NaN" if dtype.startswith("float") else missing_value(np.dtype(dtype))
    compression = {"cname": _COMPRESSOR, "clevel": _LEVEL, "shuffle": "shuffle", "typesize": itemsize, "blocksize": 0}
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(sizes.values()),
        "data_type": dtype,
        "dimension_names": list(sizes),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": fill,
        "codecs": [
            {"name": "vlen-utf8", "configuration": {}}
            if dtype == TEXT
            else {"name": "bytes", "configuration": {"endian": "little"}},
            {"name": "blosc", "configuration": compression},
            {"name": "crc32c"},
        ],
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
