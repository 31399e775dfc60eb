"""Labels that fill several chunks, as Arrow arrays. They never all become Python strings, which are twice the size."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hpcperf.kernels.strings import buffers_of, from_buffers, from_vlen, to_vlen
from hpcperf.model.shapes import NONE, Array
from hpcperf.store.chunks import TEXT, describe_array, read_chunk, write_chunk
from hpcperf.store.manifest import LABEL_CHUNK, ColumnInfo


def write_many_labels(folder: Path, column: ColumnInfo, spooled: Iterable[Any], rest: list[str]) -> None:
    """The texts of a column's codes, in order. The last that is written is for code -1, which stands for none."""
    array = folder / f"{column.array}.labels"
    array.mkdir()

    def write(texts: Any, length: int) -> None:
        encoded = to_vlen(*buffers_of(texts), length)
        write_chunk(array, column.label_count // LABEL_CHUNK, encoded, len(encoded))
        column.label_count += len(texts)

    pending: list[Any] = []
    count = 0
    for texts in chain(spooled, [pa.array([*rest, NONE], pa.large_string())]):
        while count + len(texts) > LABEL_CHUNK:
            write(pa.concat_arrays([*pending, texts[: LABEL_CHUNK - count]]), LABEL_CHUNK)
            pending, count, texts = [], 0, texts[LABEL_CHUNK - count :]
        pending.append(texts)
        count += len(texts)
    length = min(column.label_count + count, LABEL_CHUNK)
    write(pa.concat_arrays(pending), length)
    describe_array(array, TEXT, {f"{column.array}.code": column.label_count}, [length], {})
    column.is_text = True


def _read(folder: Path, column: ColumnInfo, chunk: int) -> Any:
    texts = from_buffers(*from_vlen(read_chunk(folder / f"{column.array}.labels", chunk, "uint8")))
    return texts[: column.label_count - chunk * LABEL_CHUNK] if column.label_count else texts


def read_labels(folder: Path, column: ColumnInfo) -> Any:
    """All of a text column's labels, however they were written."""
    return pa.concat_arrays([_read(folder, column, chunk) for chunk in range(column.label_chunks)])[column.own_labels]


def labels_at(folder: Path, column: ColumnInfo, codes: Array) -> Any:
    """The texts of some codes, none of them -1. Only the chunks that hold them are read, one at a time."""
    chunks = codes // LABEL_CHUNK if column.label_count else np.zeros(len(codes), np.int32)
    order = np.argsort(chunks, kind="stable")
    pieces = [pa.array([], pa.large_string())]
    for rows in np.split(order, np.flatnonzero(np.diff(chunks[order])) + 1) if len(codes) else ():
        chunk = int(chunks[rows[0]])
        pieces.append(_read(folder, column, chunk).take(codes[rows] - chunk * LABEL_CHUNK))
    texts = pa.concat_arrays(pieces)
    return texts if np.all(order[1:] > order[:-1]) else texts.take(np.argsort(order))
