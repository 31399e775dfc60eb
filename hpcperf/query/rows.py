"""Rows on their way to being grouped, and the value of any key for them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from hpcperf.model.contexts import CONTEXT_KEYS
from hpcperf.model.jobs import MOMENTS
from hpcperf.model.shapes import IDLE, NONE, UNATTRIBUTED, Array, Columns
from hpcperf.query.values import Coded, Column, constant, select
from hpcperf.store.runs import LOCATION_KEYS, Run

#: The column that holds a row of the table of jobs.
JOB = "#job"
#: The key that holds the number of the fit that divided a meter.
FIT = "#fit"
_INTEGER_KEYS = ("rank", "iteration", JOB, FIT, *MOMENTS)


@dataclass
class Rows:
    """`columns` may hold `location` and `context` (ids in `run`), `time`, and any column that the query names."""

    size: int
    columns: dict[str, Column]
    run: Run | None = None
    #: Keys that have one value in all rows, such as a series' labels.
    constants: dict[str, str | int] = field(default_factory=dict)
    #: What offsets in the query count from, and whether the times are Unix times.
    origin: int = 0
    on_wall_clock: bool = False
    #: The value of the keys that these rows have no value for.
    unowned: str = NONE
    value: Array | None = None
    end: Array | None = None  # if the rows are spans of time
    #: Further amounts to add up by group, such as the seconds that readings cover.
    extras: dict[str, Array] = field(default_factory=dict)

    #: The columns of the table of jobs that the question names.
    job_columns: dict[str, Column] = field(default_factory=dict)
    #: Rewrites the sums of each context's rows, given the contexts. There are far fewer of those sums than rows.
    per_context: Callable[[Array, Columns], Columns] | None = None

    def take(self, rows: Array) -> "Rows":
        return replace(
            self,
            size=len(rows),
            columns={name: select(column, rows) for name, column in self.columns.items()},
            value=None if self.value is None else self.value[rows],
            end=None if self.end is None else self.end[rows],
            extras={name: values[rows] for name, values in self.extras.items()},
        )

    def ids(self, name: str) -> Array:
        column = self.columns[name]
        assert not isinstance(column, Coded)
        return column

    def depends_on(self, key: str) -> str | None:
        """The column from which a key's value follows; None if it is the same in all rows."""
        if key in self.columns:
            return key
        if key in self.job_columns and key not in self.constants:
            return JOB
        if key in self.constants or self.run is None:
            return None
        if key in LOCATION_KEYS:
            return "location" if "location" in self.columns else None
        is_contextual = key in CONTEXT_KEYS or key in self.run.attributes
        return "context" if is_contextual and "context" in self.columns else None

    def key(self, key: str) -> Column:
        column = self.depends_on(key)
        if column == key:
            return self.columns[key]
        if column == JOB:
            return select(self.job_columns[key], self.ids(JOB))
        if column and self.run:
            values = self.run.location_values[key] if column == "location" else self.run.context_values(key)
            return Coded(self.ids(column), values) if values.dtype == object else np.asarray(values[self.ids(column)])
        if key in self.constants:
            return constant(self.constants[key], self.size)
        if self.run and (key == "run" or (key in self.run.metadata and key not in self.run.attributes)):
            return constant(self.run.name if key == "run" else self.run.metadata[key], self.size)
        label = NONE if key == "device" and self.unowned == IDLE else self.unowned
        return constant(UNATTRIBUTED[label] if key in _INTEGER_KEYS else label, self.size)
