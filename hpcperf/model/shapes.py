"""The shapes that readers produce. docs/store.md lists their columns."""

import re
from typing import Any, Literal

import numpy as np
import numpy.typing as npt
from msgspec import Struct

from hpcperf.model.metrics import Metric
from hpcperf.model.notes import Note

Array = npt.NDArray[Any]
Columns = dict[str, Array]
Shape = Literal["contexts", "states", "samples", "messages", "profiles", "series", "jobs", "steps", "logs"]

#: "No value" in an int64 column. Float columns use NaN, and int32 codes use -1.
MISSING = -(2**63)
NO_CODE = -1

#: Rows for what cannot be given to any value of a key.
NONE, IDLE, UNTRACED = "(none)", "(idle)", "(untraced)"
#: What stands for those rows in an int64 key.
UNATTRIBUTED = {NONE: MISSING, IDLE: MISSING + 1, UNTRACED: MISSING + 2}

MESSAGE_KINDS = ("send", "receive", "collective")


class Location(Struct, omit_defaults=True):
    """A thread or a device stream. Locations of one `process` that have no rank are given the same one."""

    rank: int | None = None
    thread: str = ""  # empty for "the rank's main thread"
    kind: Literal["thread", "stream"] = "thread"
    node: str = ""
    device: str = ""
    process: str = ""  # empty, with no rank, for totals that are already reduced over ranks


class SeriesInfo(Struct, omit_defaults=True):
    """One metric at one place. The statistics are filled in when its readings are stored."""

    metric: Metric
    node: str = ""
    labels: dict[str, str] = {}
    location: int | None = None  # set if it measures one rank, or one thread (a location that names a thread)
    periodic: bool = True  # if not, it is read at events, and a long step is no gap
    readings: int = 0  # those that hold a value
    step: int = 0  # the median time between stamps, unless the reader knows the interval
    rate: float = 0.0  # a counter's median rise per second
    rises: int = 0
    falls: int = 0
    notes: list[Note] = []  # about these readings alone


def missing_value(dtype: np.dtype[Any]) -> float:
    return np.nan if dtype.kind == "f" else MISSING if dtype.itemsize == 8 else NO_CODE


def is_missing(values: Array) -> Array:
    return np.isnan(values) if values.dtype.kind == "f" else np.asarray(values == missing_value(values.dtype))


def as_floats(values: Array) -> Array:
    return values if values.dtype.kind == "f" else np.where(values == MISSING, np.nan, values)


def take(columns: Columns, rows: Array | slice) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def concatenate(batches: list[Columns], dtypes: dict[str, np.dtype[Any]] | None = None) -> Columns:
    """Join batches of rows. A column that a batch lacks is missing there; integers become floats beside floats."""
    if dtypes is None:
        dtypes = {}
        for batch in batches:
            widen(dtypes, batch)

    def column(batch: Columns, name: str, dtype: np.dtype[Any]) -> Array:
        if name not in batch:
            return np.full(len(next(iter(batch.values()))), missing_value(dtype), dtype)
        return as_floats(batch[name]) if dtype.kind == "f" else batch[name]

    if len(batches) == 1:
        return {name: column(batches[0], name, dtype) for name, dtype in dtypes.items()}
    return {name: np.concatenate([column(b, name, dtype) for b in batches]) for name, dtype in dtypes.items()}


def widen(dtypes: dict[str, np.dtype[Any]], batch: Columns) -> None:
    """Extend a table's column types so that they also hold `batch`."""
    for name, values in batch.items():
        dtypes[name] = np.result_type(dtypes.get(name, values.dtype), values.dtype)


def natural_order(text: str) -> list[tuple[int, int, str]]:
    """A sort key under which node9 comes before node10."""
    parts = re.findall(r"[0-9]{1,30}|[^0-9]+", text)
    return [(0, int(part), part) if "0" <= part[0] <= "9" else (1, 0, part) for part in parts]
