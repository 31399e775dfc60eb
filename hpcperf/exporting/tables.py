"""A selection as Parquet, CSV or NetCDF, written a batch at a time. Each writer gives the number of rows."""

import json
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from hpcperf.exporting.rows import Selection
from hpcperf.model.extras import require
from hpcperf.model.result import FORMULA, Result
from hpcperf.model.shapes import MISSING

#: An answer whose keys span more cells than this is written to NetCDF as rows, and not as a grid.
_MOST_CELLS = 10_000_000
_SINCE_1970 = "nanoseconds since 1970-01-01"


def of_answer(answer: Result) -> Selection:
    table = pa.Table.from_pandas(_uniform(answer.to_pandas()), preserve_index=False).replace_schema_metadata(None)
    return Selection(table.schema, answer.units, iter([table]))


def _uniform(frame: pd.DataFrame) -> pd.DataFrame:
    """A key that has numbers and a row such as (idle) becomes text."""
    mixed = [name for name, column in frame.items() if column.dtype == object]
    frame.attrs = {}
    return frame.astype(dict.fromkeys(mixed, "string"))


def write_parquet(path: Path, selection: Selection, notes: list[str]) -> int:
    fields = [
        field.with_metadata({"units": unit}) if (unit := selection.units.get(field.name)) else field
        for field in selection.schema
    ]
    rows = 0
    with pyarrow.parquet.ParquetWriter(path, pa.schema(fields), compression="zstd") as writer:
        for batch in selection.batches:
            writer.write_table(batch.cast(writer.schema))
            rows += len(batch)
        writer.add_key_value_metadata({"hpcperf": json.dumps({"units": selection.units, "notes": notes})})
    return rows


def write_csv(file: BinaryIO, selection: Selection) -> int:
    """Times are ISO 8601, and text that a spreadsheet would run as a formula starts with an apostrophe."""
    empty = _for_csv(selection.schema.empty_table())
    rows = 0
    with pyarrow.csv.CSVWriter(file, empty.schema) as writer:
        for batch in selection.batches:
            writer.write_table(_for_csv(batch))
            rows += len(batch)
    return rows


def _for_csv(table: pa.Table) -> pa.Table:
    def inert(texts: Any) -> Any:
        return pc.replace_substring_regex(texts, f"^({FORMULA})", r"'\1")

    def plain(column: Any) -> Any:
        if pa.types.is_timestamp(column.type):
            return pc.strftime(column, "%Y-%m-%dT%H:%M:%SZ")
        return inert(column) if pa.types.is_string(column.type) or pa.types.is_large_string(column.type) else column

    return pa.table([plain(column) for column in table.columns], inert(pa.array(table.column_names)).to_pylist())


def _variable_names(columns: list[str]) -> dict[str, str]:
    """NetCDF names hold no slash, and start with a letter or a digit. The column's own is kept as `long_name`."""
    names: dict[str, str] = {}
    for column in columns:
        name = re.sub(r"^\W|[/\x00-\x1f]", "_", column).strip() or "_"
        while name == "row" or name in names.values():
            name += "_"
        names[column] = name
    return names


def write_netcdf(path: Path, selection: Selection, notes: list[str]) -> int:
    """A variable for each column, along the dimension `row`."""
    text_type = require("h5py", "netcdf").string_dtype()
    names, rows = _variable_names(selection.schema.names), 0
    with require("h5netcdf", "netcdf").File(path, "w") as file:
        file.dimensions["row"] = None
        for field in selection.schema:
            is_time, is_integer = pa.types.is_timestamp(field.type), pa.types.is_integer(field.type)
            dtype = np.int64 if is_time or is_integer else np.float64 if pa.types.is_floating(field.type) else text_type
            options = {"fillvalue": MISSING} if is_integer else {}
            variable = file.create_variable(names[field.name], ("row",), dtype, chunks=(1 << 12,), **options)
            variable.attrs["long_name"] = field.name
            if unit := _SINCE_1970 if is_time else selection.units.get(field.name):
                variable.attrs["units"] = unit
        for batch in filter(len, selection.batches):
            file.resize_dimension("row", rows + len(batch))
            for name, column in zip(batch.column_names, batch.columns, strict=True):
                file.variables[names[name]][rows:] = _filled(column)
            rows += len(batch)
        file.attrs["notes"] = "\n".join(notes)
    return rows


def _filled(column: Any) -> Any:
    if pa.types.is_timestamp(column.type) or pa.types.is_integer(column.type):
        return column.cast(pa.int64()).fill_null(MISSING).to_numpy()
    return (column if pa.types.is_floating(column.type) else column.cast(pa.string()).fill_null("")).to_numpy()


def write_answer_as_netcdf(path: Path, answer: Result, notes: list[str]) -> int:
    """With a dimension for each key, where that is no great waste."""
    frame = _uniform(answer.to_pandas())
    cells = math.prod(frame[key].nunique(dropna=False) for key in answer.keys)
    if not answer.keys or not 0 < cells <= _MOST_CELLS or frame.duplicated(answer.keys).any():
        return write_netcdf(path, of_answer(answer), notes)
    require("h5netcdf", "netcdf")
    require("h5py", "netcdf")
    frame = frame.astype({name: object for name, column in frame.items() if pd.api.types.is_string_dtype(column)})
    names = _variable_names(list(frame.columns))
    dataset = replace(answer, _frame=frame).to_xarray()
    for name in names:
        dataset[name].attrs["long_name"] = name
    dataset = dataset.rename({old: new for old, new in names.items() if old != new})
    times = [name for name, variable in dataset.variables.items() if variable.dtype.kind == "M"]
    for moment in times:
        dataset[moment].attrs.pop("units", None)  # the encoding states them
    encoding = {name: {"units": _SINCE_1970, "dtype": "int64"} for name in times}
    dataset.assign_attrs(notes="\n".join(notes)).to_netcdf(path, engine="h5netcdf", encoding=encoding)
    return len(frame)
