"""From the arrays of an answer to a data frame: order, types, and the rows for what is unattributed."""

import re
from typing import Any

import numpy as np
import pandas as pd

from hpcperf.model.shapes import MISSING, NONE, UNATTRIBUTED, Array, natural_order
from hpcperf.model.times import SECOND
from hpcperf.query.aggregates import Joined
from hpcperf.query.grouped import MOMENT
from hpcperf.query.syntax import Call, Name, Node, Output
from hpcperf.query.values import is_unattributed

#: These are names even where they look like numbers.
_NAMES = {
    "run",
    "node",
    "phase",
    "region",
    "path",
    "sensor",
    "metric",
    "job",
    "user",
    "name",
    "step",
    "rack",
    "room",
    "cooling_loop",
}
_LABELS = {sentinel: label for label, sentinel in UNATTRIBUTED.items()}


def sort_key(values: Array, descending: bool) -> list[Array]:
    """Criteria for `np.lexsort`, most significant first. What is missing comes last in either direction."""
    last = is_unattributed(values)
    if values.dtype == object:
        codes, distinct = pd.factorize(values)
        if all(text.isdecimal() and text[0] != "0" for text in distinct[~is_unattributed(distinct)]):
            # Plain numbers, as most job ids are, sort by length and then by text, which is far quicker.
            texts = distinct.astype(str)
            order = np.lexsort((texts, np.strings.str_len(texts))).tolist()
        else:
            order = sorted(range(len(distinct)), key=lambda code: natural_order(distinct[code]))
        values = np.argsort(order)[codes] if order else codes
    elif values.dtype.kind == "f":
        # Ties must not be broken by the last bits of a sum, which depend on how the data was chunked.
        mantissa, exponent = np.frexp(np.nan_to_num(values))
        values = np.ldexp(np.round(mantissa, 12), exponent)
    return [last, (-values if values.dtype.kind == "f" else ~values) if descending else values]


def _key_column(name: str, values: Array) -> Any:
    if values.dtype == object:
        codes, distinct = pd.factorize(values)
        texts = [text for text in distinct if text not in UNATTRIBUTED]
        if name in _NAMES or not texts or not all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", str(text)) for text in texts):
            return values
        values = np.array([UNATTRIBUTED.get(text) or int(text) for text in distinct])[codes]
    if values.dtype.kind == "f" or not (absent := is_unattributed(values)).any():
        return values
    mixed = values.astype(object)
    mixed[absent] = [_LABELS[sentinel] for sentinel in values[absent].tolist()]
    return mixed


def _value_column(values: Array) -> Any:
    if values.dtype.kind == "i" and np.any(values == MISSING):
        return pd.arrays.IntegerArray(values, values == MISSING)
    return np.where(values == NONE, None, values) if values.dtype == object else values  # type: ignore[call-overload]


def _time_column(values: Array, on_wall_clock: bool) -> Any:
    absent = is_unattributed(values)
    if not on_wall_clock:
        return np.where(absent, np.nan, values / SECOND)
    return pd.DatetimeIndex(np.where(absent, MISSING, values).astype(np.int64).view("datetime64[ns]"), tz="UTC")


def to_frame(
    table: Joined, outputs: list[Output], keys: tuple[Node, ...], on_wall_clock: bool
) -> tuple[pd.DataFrame, dict[str, str], list[str]]:
    """The frame, the units of its columns, and which of them are keys. Intervals come after all else."""
    columns: dict[str, Any] = {}
    intervals = {}
    units, key_columns = {}, []
    for output in outputs:
        expression = output.expression
        is_bin = isinstance(expression, Call) and expression.function == "time"
        title = output.alias or ("time" if is_bin else output.title)
        if title in columns and (is_bin or isinstance(expression, Name)):
            continue
        title = next(name for n in range(1, len(columns) + 2) if (name := title + f"_{n}" * (n > 1)) not in columns)
        values, unit = table.values(expression), table.unit(expression)
        if expression in keys:
            key_columns.append(title)
        if unit == MOMENT:
            columns[title], unit = _time_column(values, on_wall_clock), "" if on_wall_clock else "s"
        elif expression in keys:
            columns[title] = _key_column(str(expression), values)
        else:
            columns[title] = _value_column(values)
        if unit or expression not in keys:
            units[title] = unit
        if (interval := table.interval(expression)) is not None:
            intervals[title] = interval
    for title, interval in intervals.items():
        for name, ends in zip((f"{title}_low", f"{title}_high"), interval, strict=True):
            if name not in columns:
                columns[name], units[name] = ends, units[title]
    return pd.DataFrame(columns), units, key_columns
