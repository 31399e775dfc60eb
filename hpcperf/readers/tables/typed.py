"""Tables whose columns have types: Parquet files, and pandas and Dask frames."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from hpcperf.model.errors import listing
from hpcperf.model.settings import setting
from hpcperf.readers.expansion import TOO_EXPANDED, expands_too_much
from hpcperf.readers.part import Part
from hpcperf.readers.source import Source
from hpcperf.readers.tables.cells import Cells, tidy
from hpcperf.readers.tables.table import SURVEY_ROWS, Batch, Request, Table


def _table(part: Part, names: list[str], pieces: Callable[[int], Iterable[list[Cells]]]) -> Table:
    if header := list(part.options.header):
        if len(header) != len(names):
            raise part.source.error(f"--header names {len(header)} columns, but the table has {len(names)}.")
        names = header

    def read(request: Request) -> Iterator[Batch]:
        # A wide table gets fewer rows in a batch.
        size = SURVEY_ROWS if request.survey else setting("batch-rows")
        row = 1
        for columns in pieces(max(4 * size // max(len(names), 4), 1)):
            if rows := len(columns[0]) if columns else 0:
                yield Batch(columns, np.arange(row, row + rows), [])
                row += rows

    return Table(part.source, [tidy(name) for name in names], read, "row {}".format)


@contextmanager
def _open_parquet(source: Source) -> Iterator[Any]:
    import pyarrow.parquet

    with source.open() as stream:
        try:
            yield pyarrow.parquet.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 20)
        except (pa.ArrowException, OSError) as problem:
            raise source.error(f"the Parquet file is cut off or cannot be read ({problem}).") from None


def open_parquet(part: Part) -> Table:
    with _open_parquet(part.source) as file:
        fields = list(file.schema_arrow)
        for group in map(file.metadata.row_group, range(file.num_row_groups)):
            columns = [group.column(index) for index in range(group.num_columns)]
            if any(expands_too_much(one.total_compressed_size, one.total_uncompressed_size) for one in columns):
                raise part.source.error(TOO_EXPANDED)
    nested = [field.name for field in fields if pa.types.is_nested(field.type)]
    part.note("dropped", "Columns of lists or records were left out", len(nested), listing(nested))
    kept = [index for index, field in enumerate(fields) if field.name not in nested]

    def pieces(size: int) -> Iterator[list[Cells]]:
        with _open_parquet(part.source) as file:
            for batch in file.iter_batches(size):
                columns = [batch.column(index) for index in kept]
                # Some writers do not mark their text as such.
                yield [cells.cast(pa.string()) if pa.types.is_binary(cells.type) else cells for cells in columns]

    names = [fields[index].name for index in kept]
    return _table(part, ["" if name.startswith("__index_level_") else name for name in names], pieces)


def _columns_of(frame: Any) -> list[tuple[str, Any]]:
    """A frame's columns, after those levels of its index that have a name or hold times."""
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    columns = []
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        timed = isinstance(values, pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex)
        if (timed or name is not None) and str(name) not in names:
            columns.append(("" if name is None else str(name), pd.Series(values)))
    return columns + [(name, frame.iloc[:, index]) for index, name in enumerate(names)]


def _cells(values: Any) -> Cells:
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    elif values.dtype == object or values.dtype.kind == "c" or isinstance(values.dtype, pd.IntervalDtype):
        values = values.astype("string")  # objects may be of several types
    cells = pa.array(values, from_pandas=True)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def open_frame(part: Part) -> Table:
    frame = part.source.frame
    frame = frame.to_frame() if frame.ndim == 1 else frame
    is_dask = hasattr(type(frame), "npartitions")

    def pieces(size: int) -> Iterator[list[Cells]]:
        for index in range(frame.npartitions if is_dask else 1):
            # This is already inside a task, which must not wait for the pool that runs it.
            partition = frame.partitions[index].compute(scheduler="synchronous") if is_dask else frame
            for start in range(0, len(partition), size):
                yield [_cells(values) for _, values in _columns_of(partition.iloc[start : start + size])]

    return _table(part, [name for name, _ in _columns_of(frame._meta if is_dask else frame.iloc[:0])], pieces)
