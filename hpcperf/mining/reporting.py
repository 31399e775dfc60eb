"""What the analyses share: the condition that chooses their rows, and the form of their results."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import SECOND, Clock
from hpcperf.query.binding import Binder
from hpcperf.query.parser import parse
from hpcperf.query.scope import Scope
from hpcperf.store.catalog import Catalog

#: The chance that an analysis of healthy data reports anything of one kind.
FALSE_ALARMS = 0.01


def scope_of(catalog: Catalog, source: str, where: str | None) -> Scope:
    scope = Scope(catalog, source=source, zone=catalog.zone)
    if where and (catalog.logs if source == "logs" else catalog.jobs).parts:
        bare = parse(f"SELECT count(*) FROM {source}")
        query = parse(f"{bare} WHERE {where}")
        if replace(query, where=None) != bare:
            raise HpcperfError(f"--where {where!r} is more than a condition. Give just what would follow WHERE.")
        scope.where = Binder(catalog, scope.notes).query(query).where
    return scope


def stamps(times: Any, clock: Clock = Clock.UTC) -> Any:
    """Nanoseconds as a result's column: UTC, or seconds where there is no wall clock."""
    values: Array = np.asarray(times, np.int64)
    if clock == Clock.UTC:
        return pd.DatetimeIndex(values.view("M8[ns]"), tz="UTC")
    return np.where(values == MISSING, np.nan, values / SECOND)


def figure(value: float, unit: str = "") -> str:
    """A number for a sentence, in a unit of its own size."""
    larger = {
        "s": ((86_400, "d"), (3600, "h"), (60, "min")),
        "B": ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")),
        "W": ((1e3, "kW"),),
    }
    size, name = next((entry for entry in larger.get(unit, ()) if abs(value) >= entry[0]), (1, unit))
    number = f"{value / size:,.0f}" if 999.5 <= abs(value / size) < 1e9 else f"{value / size:.3g}"
    return number if name in ("", "count") else f"{number} {name}"
