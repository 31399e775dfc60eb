"""Writes one table of a part: columns as Zarr arrays, and the index of its blocks."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

from hpcperf.model.settings import setting
from hpcperf.model.shapes import MISSING, NONE, Columns, concatenate, take
from hpcperf.parallel import Behind
from hpcperf.store.chunks import ColumnWriter, describe_array, new_group, write_whole
from hpcperf.store.manifest import BlockIndex, ColumnInfo, TableInfo


def write_table(folder: Path, batches: Iterable[tuple[int, Columns]]) -> TableInfo:
    """Write batches that have the same columns and come by track, each track in time order."""
    table = TableInfo(0, setting("chunk-rows"), {}, BlockIndex())
    pending: list[Columns] = []
    behind, writers = Behind(), {}
    new_group(folder)
    for track, batch in batches:
        if not table.columns:
            table.columns = _describe_columns(batch)
            writers = {name: ColumnWriter(folder / column.array) for name, column in table.columns.items()}
        done, rows = 0, len(next(iter(batch.values())))
        while done < rows:
            size = min(rows - done, table.chunk_rows - table.rows % table.chunk_rows)
            pending.append(take(batch, slice(done, done + size)))
            _index(table, track, pending[-1], size)
            done, table.rows = done + size, table.rows + size
            if table.rows % table.chunk_rows == 0:
                behind.start(partial(_flush, writers, table.chunk_rows, pending))
                pending = []
    behind.wait()
    table.chunk_rows = min(table.chunk_rows, table.rows)
    if pending:
        _flush(writers, table.chunk_rows, pending)
    for name, column in table.columns.items():
        writers[name].finish()
        sizes, attributes = {"row": table.rows}, {"long_name": name}
        describe_array(folder / column.array, column.dtype, sizes, [table.chunk_rows], attributes, table.is_sharded)
    return table


def index_table(batches: Iterable[tuple[int, Columns]], chunk_rows: int) -> tuple[TableInfo, Columns]:
    """The description and the rows of a table that is shorter than a chunk. Nothing is written."""
    table, held = TableInfo(0, chunk_rows, {}, BlockIndex()), []
    for track, batch in batches:
        size = len(next(iter(batch.values())))
        _index(table, track, batch, size)
        table.rows += size
        held.append(batch)
    table.chunk_rows, rows = table.rows, concatenate(held)
    table.columns = _describe_columns(rows)
    return table, rows


def write_labels(folder: Path, column: ColumnInfo, labels: list[str]) -> None:
    """The texts that a column's codes stand for. The last is for code -1, which stands for none."""
    write_whole(folder / f"{column.array}.labels", np.array([*labels, NONE], object), f"{column.array}.code")
    column.is_text = True


def _describe_columns(batch: Columns) -> dict[str, ColumnInfo]:
    columns = {}
    for index, (name, values) in enumerate(batch.items()):
        # A name from a user's file must not choose a path, nor differ from another by case alone.
        safe = re.fullmatch(r"[a-z][a-z0-9_]{0,60}", name) and name != "row"
        columns[name] = ColumnInfo(name if safe else f"column-{index}", values.dtype.name)
    return columns


def _index(table: TableInfo, track: int, rows: Columns, size: int) -> None:
    if "time" not in rows:
        return
    blocks = table.blocks
    continues = bool(blocks.track) and blocks.track[-1] == track and table.rows % table.chunk_rows != 0
    if continues:
        del blocks.stop[-1], blocks.last[-1]
    else:
        blocks.track.append(track)
        blocks.start.append(table.rows)
        blocks.first.append(int(rows["time"][0]))
    blocks.stop.append(table.rows + size)
    blocks.last.append(int(rows["time"][-1]))
    if "iteration" in rows and rows["iteration"].dtype.name == "int64":
        iterations = rows["iteration"][rows["iteration"] != MISSING]
        least, greatest = int(iterations.min(initial=-(MISSING + 1))), int(iterations.max(initial=MISSING))
        blocks.first_iteration.append(min(least, blocks.first_iteration.pop()) if continues else least)
        blocks.last_iteration.append(max(greatest, blocks.last_iteration.pop()) if continues else greatest)


def _flush(writers: dict[str, ColumnWriter], chunk_rows: int, pending: list[Columns]) -> None:
    for name, values in concatenate(pending).items():
        writers[name].add(values, chunk_rows)
