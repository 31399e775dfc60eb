"""Which jobs held which nodes, when, and with how many cores."""

from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hpcperf.kernels.groups import expand_ranges
from hpcperf.model.errors import HpcperfError
from hpcperf.model.hostlists import MAX_HOSTS, expand_hosts
from hpcperf.model.jobs import CPUS_BY_NODE
from hpcperf.model.shapes import MISSING, NONE, Array, as_floats
from hpcperf.model.times import SECOND
from hpcperf.store.nodes import NodeNames
from hpcperf.store.records import Records


class Holding(NamedTuple):
    """Jobs on some nodes, by start. `job` is the row in the table of jobs."""

    job: Array
    start: Array
    end: Array
    cores: Array

    def take(self, rows: Array) -> "Holding":
        return Holding(*(column[rows] for column in self))

    def between(self, start: int, end: int) -> "Holding":
        held = self.take(np.flatnonzero((self.end > start) & (self.start < end)))
        return held._replace(start=np.maximum(held.start, start), end=np.minimum(held.end, end))


NO_JOBS = Holding(np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


class Allocations:
    def __init__(self, jobs: Records, names: NodeNames) -> None:
        self.start, self.end = jobs.values("start"), jobs.values("end").copy()
        elapsed = as_floats(jobs.values("elapsed"))
        # A job that was running when the log was written is known to have run for its elapsed time.
        running = np.flatnonzero((self.start != MISSING) & (self.end == MISSING) & ~np.isnan(elapsed))
        self.end[running] = self.start[running] + np.rint(elapsed[running] * SECOND).astype(np.int64)
        self.ran = (self.start != MISSING) & (self.end > self.start)
        #: Suspended or requeued: when in its window it used its nodes is not known.
        self.interrupted = self.ran & (elapsed + 2 < (self.end.astype(float) - self.start) / SECOND)
        self._ids, self._members, sizes = _spell_out(jobs.labels("nodelist"), names)
        self.nodes = list(self._ids)
        listed = jobs.values("nodelist") if "nodelist" in jobs.texts else np.zeros(len(jobs), np.int32)
        self._first, self.node_counts = (np.cumsum(sizes) - sizes)[listed], sizes[listed]
        job, member = expand_ranges(self._first, self.node_counts * self.ran)
        cores = (as_floats(jobs.values("cpus")) / np.maximum(self.node_counts, 1))[job]
        _set_stated_cores(jobs, job, member - self._first[job], self.node_counts, cores)
        order = np.lexsort((self.start[job], self._members[member]))
        self._held = Holding(
            job.astype(np.int32), self.start[job], self.end[job], np.where(cores > 0, cores, np.nan)
        ).take(order)
        self._edges = np.searchsorted(self._members[member][order], np.arange(len(self.nodes) + 1))

    def on(self, nodes: Iterable[str]) -> Holding:
        """The jobs on any of the nodes, each once."""
        ranges = [np.arange(*self._edges[self._ids[node] : self._ids[node] + 2]) for node in nodes if node in self._ids]
        if len(ranges) <= 1:
            return self._held.take(ranges[0]) if ranges else NO_JOBS
        held = self._held.take(np.concatenate(ranges))
        held = held.take(np.unique(held.job, return_index=True)[1])
        return held.take(np.argsort(held.start, kind="stable"))

    def memberships(self) -> tuple[Array, Array]:
        """Every job with each of its nodes, as an index into `nodes`."""
        job, member = expand_ranges(self._first, self.node_counts)
        return job, self._members[member]

    def nodes_of(self, job: int) -> list[str]:
        return [self.nodes[node] for node in self._members[self._first[job] :][: self.node_counts[job]]]


def _spell_out(nodelists: Iterable[str], names: NodeNames) -> tuple[dict[str, int], Array, Array]:
    """An id for each node, the ids of every list's nodes one list after another, and the lists' lengths."""
    ids: dict[str, int] = {}
    known: dict[str, int] = {}
    members, sizes = array("i"), []
    for text in nodelists:
        hosts = [] if text == NONE else expand_hosts(text)
        for host in (host for host in hosts if host not in known):
            known[host] = ids.setdefault(names.canonical(host), len(ids))
        if len(ids) > MAX_HOSTS:
            raise HpcperfError(
                f"The jobs name more than {MAX_HOSTS:,} different nodes, the limit, up to {text[:60]!r}. "
                "Take their log out with: hpcperf remove STORE --source PATH"
            )
        members.extend(map(known.__getitem__, hosts))
        sizes.append(len(hosts))
    return ids, np.array(members, np.int32), np.array(sizes)


def _set_stated_cores(jobs: Records, job: Array, position: Array, node_counts: Array, cores: Array) -> None:
    """Where the log gives each node's cores, use them in place of an even spread."""
    if CPUS_BY_NODE not in jobs.texts:
        return
    lists = [[] if text == NONE else [float(n) for n in text.split(",")] for text in jobs.labels(CPUS_BY_NODE)]
    sizes, stated = np.array([len(entry) for entry in lists]), jobs.values(CPUS_BY_NODE)[job]
    fits = sizes[stated] == node_counts[job]
    cores[fits] = np.array([n for entry in lists for n in entry])[((np.cumsum(sizes) - sizes)[stated] + position)[fits]]
