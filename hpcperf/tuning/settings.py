"""The values that a user asks about, as in `--at cores=4,8 --at clock=900:1400:100`."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hpcperf.model.errors import HpcperfError
from hpcperf.tuning.sweeps.sweep import Knob, Sweep, Workload

Assignments = str | Iterable[str] | Mapping[str, Any]
MOST_SETTINGS = 1_000_000


class Between(NamedTuple):
    """Any value in a range."""

    low: float
    high: float


def assignments(given: Assignments, flag: str) -> dict[str, list[Any]]:
    """From `a=1,2`, `a=1,2,b=3`, several of those, or a mapping."""
    if isinstance(given, Mapping):
        return {name: _listed(values) for name, values in given.items()}
    found: dict[str, list[Any]] = {}
    for entry in [given] if isinstance(given, str) else given:
        values = None
        for item in re.findall(r"^[^=]*=[^,]*|[^,]+", entry) or [entry]:  # the first name may hold commas
            name, equals, value = item.partition("=")
            if equals and name.strip():
                values = found.setdefault(name.strip(), [])
            if values is None or (equals and not value.strip()):
                raise HpcperfError(f"{flag} {entry!r} is not of the form NAME=VALUE,VALUE,...")
            if item.strip():
                values.append((value if equals else item).strip())
    return found


def _listed(values: Any) -> list[Any]:
    if isinstance(values, str):
        return [value.strip() for value in values.split(",")]
    return list(values) if isinstance(values, Iterable) else [values]


def asked_of(sweep: Sweep, at: Assignments) -> tuple[list[Workload], dict[str, list[Any] | Between]]:
    """The workloads that `--at` leaves, and the values that it gives each knob."""
    asked = {}
    for name, typed in assignments(at, "--at").items():
        knob = sweep.key_named(name, "--at")
        asked[knob.name] = _values(knob, typed)
    workloads = list(sweep.workloads())
    for key in sweep.per:
        if (wanted := asked.pop(key.name, None)) is not None:
            workloads = [workload for workload in workloads if workload.identity[key.name] in wanted]
    if not workloads:
        raise HpcperfError("--at: no workload has those values of the --per columns.")
    return workloads, asked


def _values(knob: Knob, typed: list[Any]) -> list[Any] | Between:
    values: list[Any] = []
    for entry in typed:
        parts = re.split(r":|\.\.", entry) if knob.is_numeric and isinstance(entry, str) else [entry]
        ends = [knob.value(part, "--at") for part in parts]
        if len(ends) == 1:
            values += ends
            continue
        low, high, *step = knob.numbers(ends).tolist()
        if not low < high or len(step) > 1 or (step and step[0] <= 0) or (not step and len(typed) > 1):
            raise HpcperfError(f"--at {knob.name}={entry}: write a range as LOW:HIGH:STEP, or as LOW:HIGH alone.")
        if not step and not all(isinstance(level, int) for level in (*knob.levels, *ends)):
            _require_positive(knob, low)
            return Between(low, high)
        values += stepped(knob, low, high, step[0] if step else 1)
    if not values:
        raise HpcperfError(f"--at gives {knob.name} no value.")
    if knob.is_numeric:
        _require_positive(knob, knob.numbers(values).min())
    return list(dict.fromkeys(values))


def _require_positive(knob: Knob, lowest: float) -> None:
    if lowest <= 0 < knob.numbers(knob.levels)[0]:
        raise HpcperfError(f"--at: {knob.name} was measured above 0 only, and its models have no value at {lowest:g}.")


def stepped(knob: Knob, low: float, high: float, step: float) -> list[Any]:
    count = math.floor((high - low) / step + 1e-9) + 1
    if count > MOST_SETTINGS:
        raise HpcperfError(
            f"--at gives {knob.name} more than the limit of {MOST_SETTINGS:,} values. Use a larger step."
        )
    return [knob.spelled(value) for value in (low + step * np.arange(count)).tolist()]


def check_known(workload: Workload, asked: Mapping[str, list[Any] | Between]) -> None:
    """A model knows nothing of a category that it never saw, or of a knob that never moved."""
    for knob in workload.knobs:
        values = asked.get(knob.name, [])
        if (not knob.is_numeric or len(knob.levels) == 1) and (new := [v for v in values if v not in knob.levels]):
            measured = ", ".join(map(str, knob.levels[:8]))
            raise HpcperfError(
                workload.about(
                    f"Too few points: {knob.name} was measured only at {measured}, which says nothing of {new[0]}."
                )
            )


def product(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Every combination of one row from each table."""
    rows = pd.DataFrame(index=[0])
    for table in tables:
        rows = rows.merge(table, how="cross")
    return rows


def column_of(knob: Knob, values: Iterable[Any]) -> pd.DataFrame:
    return pd.DataFrame({knob.name: pd.Series(list(values), dtype=object)})
