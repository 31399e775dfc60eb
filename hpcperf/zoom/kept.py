"""Decoded chunks, kept between pictures, since a pan or a zoom needs mostly what the last one did."""

from collections.abc import Callable, Hashable

import zict

from hpcperf.model.shapes import Array
from hpcperf.store.tables import ChunkReader, Table

_KEPT_BYTES = 512 << 20
_kept: "zict.LRU[Hashable, Array]" = zict.LRU(_KEPT_BYTES, {}, weight=lambda _, values: values.nbytes)


def kept(key: Hashable, read: Callable[[], Array]) -> Array:
    values = _kept.get(key)
    if values is None:
        _kept[key] = values = read()
    return values


def forget() -> None:
    _kept.clear()


class KeepingReader(ChunkReader):
    def blocks(self, table: Table, column: str, first: int, last: int | None = None) -> Array:
        if column not in table.columns:
            return super().blocks(table, column, first, last)
        chunk = int(table.chunk[first])
        # A handle's tables are its own, so a clock that was corrected since is never mixed with the old one.
        key = table, column, chunk
        rows = slice(*(int(row) - chunk * table.chunk_rows for row in (table.start[first], table.stop[last or first])))
        return kept(key, lambda: table.read(column, chunk))[rows]
