"""The jobs in question, and a few numbers for each."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from hpcperf.kernels.strings import digests_of, factorize_texts
from hpcperf.mining.telemetry import usage_by_job
from hpcperf.model.shapes import MISSING, NONE, Array, as_floats
from hpcperf.query.conditions import truth
from hpcperf.query.job_tables import JobTable
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Name, Node
from hpcperf.query.values import Column

FAILURES = ("FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "DEADLINE")
_UNFINISHED = ("RUNNING", "PENDING", "SUSPENDED", "CONFIGURING", "COMPLETING")
#: The columns whose sum is a job's I/O, in each scheduler's log.
_IO_COLUMNS = (("io",), ("AveDiskRead", "AveDiskWrite"), ("MaxDiskRead", "MaxDiskWrite"))


@dataclass(frozen=True)
class Feature:
    name: str
    unit: str
    #: For each job; NaN where it is not known.
    values: Array
    #: If set, the feature is compared by its logarithm, and differences below this do not count.
    floor: float | None = None

    def scaled(self, rows: Array | slice) -> Array:
        values = self.values[rows].astype(float)
        return values if self.floor is None else np.log(np.maximum(values, 0) + self.floor)


class Jobs:
    """Columns are read for the chosen jobs, and not kept, since there may be millions."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self._table, self.records = scope, JobTable(scope), scope.catalog.jobs
        self.rows = np.arange(len(self.records), dtype=np.int32)
        if scope.where:
            starts = self.stored("start")
            holds = truth(scope.where, self._lookup, int(starts.min(initial=2**62, where=starts != MISSING)))
            self.rows = self.rows[np.broadcast_to(holds, len(self.rows)) == 1]

    def _lookup(self, node: Node) -> Column | None:
        return self._table.column(self._table.resolve(node.text)) if isinstance(node, Name) else None

    def __len__(self) -> int:
        return len(self.rows)

    def keep_finished(self) -> int:
        """Keep those that ran and have ended, and say how many others there were."""
        elapsed, size = self.numbers("elapsed"), len(self)
        has_run = (elapsed > 0) | ((elapsed == 0) & (self.stored("start") != MISSING) & (self.numbers("nodes") != 0))
        self.rows = self.rows[has_run & ~self.has_state(_UNFINISHED)]
        return size - len(self)

    def stored(self, name: str) -> Array:
        values = self.records.values(name)[self.rows]
        self.records.forget(name)
        return np.asarray(values)

    def numbers(self, name: str) -> Array:
        return np.full(len(self), np.nan) if name in self.records.texts else as_floats(self.stored(name))

    def texts(self, name: str) -> tuple[Array, Any]:
        """Codes, and an Arrow array of their texts, which ends with (none)."""
        labels = self.records.arrow_labels(name)
        codes = self.records.values(name)[self.rows] if name in self.records.texts else np.zeros(len(self), np.int32)
        return codes % np.int32(len(labels)), labels

    def categories(self, name: str) -> pd.Categorical:
        codes, labels = self.texts(name)
        return pd.Categorical.from_codes(codes, labels.to_pandas())

    def has_state(self, states: Collection[str]) -> Array:
        codes, labels = self.texts("state")
        return np.asarray(np.isin(labels.to_numpy(zero_copy_only=False), list(states))[codes])

    @property
    def has_outcomes(self) -> bool:
        return not self.has_state([NONE]).all()

    def names_without_numbers(self) -> Array:
        """Codes under which run_17 and run_18 are the same."""
        codes, labels = self.texts("name")
        self.records.forget("name")
        plain = pc.replace_substring_regex(labels, r"\d+", "#")
        return np.asarray(factorize_texts(plain)[0][codes])

    def energy(self) -> Array:
        inner = replace(self.scope, where=None)
        return as_floats(np.asarray(JobTable(inner).column("energy")))[self.rows]

    @cached_property
    def lots(self) -> Array:
        """A random number for each job, which the order of files and rows does not change."""
        codes, labels = self.texts("job")
        return np.asarray(digests_of(labels)[codes] ^ self.stored("start"))

    def sample(self, among: Array, most: int, seed: int) -> Array:
        """At most that many of some jobs, in random order."""
        lots = pd.util.hash_array(self.lots[among] + seed)
        chosen = np.argpartition(lots, most)[:most] if len(lots) > most else np.arange(len(lots))
        return np.asarray(among[chosen[np.argsort(lots[chosen], kind="stable")]])

    def io(self) -> Array:
        """Slurm counts I/O by step."""
        steps = self.scope.catalog.steps
        for names in _IO_COLUMNS:
            own = [self.numbers(name) for name in names if name in self.records.metrics]
            if own and not np.isnan(own[0]).all():
                return np.asarray(np.sum(own, axis=0))
            if all(name in steps.metrics for name in names):
                amounts = np.sum([as_floats(steps.values(name)) for name in names], axis=0)
                if names[0].startswith("Ave") and "NTasks" in steps.metrics:
                    amounts = amounts * np.fmax(as_floats(steps.values("NTasks")), 1)
                codes, ids = self.texts("job")
                owners = pc.index_in(steps.arrow_labels("job"), ids).fill_null(-1).to_numpy()[steps.values("job")]
                return np.asarray(pd.Series(amounts).groupby(owners).sum(min_count=1).reindex(codes).to_numpy())
        return np.full(len(self), np.nan)


def job_features(jobs: Jobs) -> list[Feature]:
    """Those that any job has."""
    features: list[Feature] = []

    def add(name: str, unit: str, values: Array, floor: float | None = None) -> None:
        if np.isfinite(values).any():
            features.append(
                Feature(name, unit, np.where(np.isfinite(values), values, np.nan).astype(np.float32), floor)
            )

    elapsed, cpus = jobs.numbers("elapsed"), jobs.numbers("cpus")
    with np.errstate(all="ignore"):
        add("wait", "s", jobs.numbers("wait"), 10)
        add("elapsed", "s", elapsed, 1)
        add("cpus", "count", cpus, 0.1)
        add("nodes", "count", jobs.numbers("nodes"), 0.1)
        add("gpus", "count", jobs.numbers("gpus"), 1)
        add("cpu_efficiency", "", jobs.numbers("cpu_time") / (elapsed * cpus))
        add("max_rss", "B", jobs.numbers("max_rss"), 1e6)
        add("io", "B", jobs.io(), 1e6)
        measured = usage_by_job(jobs.scope, by_node=False)
        if not any(usage.name == "power" for usage in measured):
            add("power", "W", jobs.numbers("consumed_energy") / (elapsed * jobs.numbers("nodes")))
    for usage in (usage for usage in measured if usage.name not in (feature.name for feature in features)):
        values = usage.values.reindex(jobs.rows).to_numpy()
        # Rates of traffic or arithmetic differ by factors, and temperatures and powers do not.
        is_wide = usage.values.min() >= 0 and usage.values.quantile(0.9) > 10 * usage.values.quantile(0.1)
        add(usage.name, usage.unit, values, usage.values.quantile(0.9) / 1000 if is_wide else None)
    return features


def commonest(codes: Array, labels: Any) -> tuple[str, float]:
    """The commonest text that is not (none), and its share."""
    counts = np.bincount(codes, minlength=len(labels))[:-1]
    if not counts.any():
        return NONE, 0.0
    tied = labels.take(np.flatnonzero(counts == counts.max()))
    return pc.min(tied).as_py(), counts.max() / len(codes)
