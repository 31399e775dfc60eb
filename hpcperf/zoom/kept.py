"""What is kept between pictures, since a pan or a zoom needs mostly what the last one did."""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np
import zict

from hpcperf.model.shapes import MISSING, Array
from hpcperf.store.tables import ChunkReader, Table

_KEPT_BYTES, _PIECE_ROWS = 512 << 20, 1 << 15
_kept: "zict.LRU[Hashable, Array]" = zict.LRU(_KEPT_BYTES, {}, weight=lambda _, values: values.nbytes)


def kept(key: Hashable, read: Callable[[], Array]) -> Array:
    values = _kept.get(key)
    if values is None:
        _kept[key] = values = read()
    return values


def forget() -> None:
    _kept.clear()


class Excerpts:
    """Reads parts of blocks, for one task."""

    def __init__(self) -> None:
        # Room for one location's chunks, whose memory the next then gets. Fresh pages cost more than decoding does.
        self._reader = ChunkReader(5 << 20)

    def rows(self, table: Table, column: str, block: int, span: slice) -> Array:
        return self._reader.blocks(table, column, block)[span]

    def rows_before(self, table: Table, block: int, time: int) -> int:
        return int(np.searchsorted(self._reader.blocks(table, "time", block), time))


class KeptExcerpts(Excerpts):
    """Keeps the pieces around what it reads. Whole chunks of every location would not fit."""

    def rows(self, table: Table, column: str, block: int, span: slice) -> Array:
        if column not in table.columns or span.stop <= span.start:
            return np.full(max(span.stop - span.start, 0), MISSING)
        pieces = range(span.start // _PIECE_ROWS, (span.stop - 1) // _PIECE_ROWS + 1)
        # A handle's tables are its own, so a clock that was corrected since is never mixed with the old one.
        if any((table, column, block, piece) not in _kept for piece in pieces):
            for neighbour in (max(pieces.start - 1, 0), pieces.stop):
                self._piece(table, column, block, neighbour)
        parts = [self._piece(table, column, block, piece) for piece in pieces]
        offset = pieces.start * _PIECE_ROWS
        return (parts[0] if len(parts) == 1 else np.concatenate(parts))[span.start - offset : span.stop - offset]

    def rows_before(self, table: Table, block: int, time: int) -> int:
        marks = kept((table, block), partial(self._copy, table, "time", block, slice(None, None, _PIECE_ROWS)))
        first = max(int(np.searchsorted(marks, time)) - 1, 0) * _PIECE_ROWS
        size = int(table.stop[block] - table.start[block])
        return first + int(
            np.searchsorted(self.rows(table, "time", block, slice(first, min(first + _PIECE_ROWS, size))), time)
        )

    def _piece(self, table: Table, column: str, block: int, piece: int) -> Array:
        rows = slice(piece * _PIECE_ROWS, (piece + 1) * _PIECE_ROWS)
        return kept((table, column, block, piece), partial(self._copy, table, column, block, rows))

    def _copy(self, table: Table, column: str, block: int, rows: slice) -> Array:
        return self._reader.blocks(table, column, block)[rows].copy()
