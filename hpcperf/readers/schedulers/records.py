"""A batch of jobs or steps from any scheduler: derives the columns that follow from the rest, and stores them."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from msgspec import structs

from hpcperf.model.errors import HpcperfError
from hpcperf.model.hostlists import LARGE_LIST, MAX_HOSTS, MAX_JOB_NODES, TooManyHosts, count_hosts, expand_hosts
from hpcperf.model.jobs import ATTEMPT, MOMENTS, NUMBERS, TEXTS
from hpcperf.model.metrics import Kind, Metric
from hpcperf.model.shapes import MISSING, Array, Columns, Shape
from hpcperf.model.times import SECOND, Clock
from hpcperf.readers.part import Part
from hpcperf.readers.schedulers.lines import first_at
from hpcperf.readers.schedulers.values import first_known, seconds_between
from hpcperf.readers.tables.cells import Cells, distinct, matches

_STANDARD = {*TEXTS, *MOMENTS, *NUMBERS, ATTEMPT, "energy"}


@dataclass
class Records:
    """Texts are empty, numbers NaN and moments MISSING where there is no value."""

    lines: Array
    texts: dict[str, Cells] = field(default_factory=dict)
    moments: Columns = field(default_factory=dict)
    numbers: Columns = field(default_factory=dict)
    #: The source's further columns, under their own names.
    other_texts: dict[str, Cells] = field(default_factory=dict)
    other_numbers: dict[Metric, Array] = field(default_factory=dict)
    attempts: Array | None = None

    def number(self, name: str) -> Array:
        return self.numbers.get(name, np.full(len(self.lines), np.nan))

    def moment(self, name: str) -> Array:
        return self.moments.get(name, np.full(len(self.lines), MISSING))

    def mark_attempts(self, rows: Array) -> None:
        """Keep these runs from being taken for older copies of another run of their job."""
        marked = rows & (self.moment("start") != MISSING)
        if marked.any():
            self.attempts = np.where(marked, self.moments["start"] // SECOND, MISSING)


@lru_cache(1 << 14)
def _host_count(text: str) -> float:
    try:
        return count_hosts(text) or np.nan
    except TooManyHosts:
        return np.inf
    except HpcperfError:
        return -1


def host_counts(nodelists: Cells) -> Array:
    """NaN for an empty list, -1 for a text that is no host list, and infinity for one past the limit."""
    texts, codes = distinct(nodelists)
    counts, others = np.ones(len(texts)), ~matches(texts, r"^[\w.-]+$")
    counts[others] = [_host_count(text) for text in texts.filter(others).to_pylist()]
    return np.asarray(counts[codes])


class HostBudget:
    """Refuses a log whose host lists, each a few characters, could not be spelled out when a question needs them."""

    #: Only large lists are spelled out here, and only this many names in all, so that real logs lose no time.
    _MOST_SPELLED = MAX_HOSTS

    def __init__(self, part: Part) -> None:
        self._part, self._job_nodes, self._spelled = part, 0.0, 0
        self._hosts: set[str] = set()

    def spend(self, nodelists: Cells, counts: Array, lines: Array) -> None:
        totals = self._job_nodes + np.cumsum(np.where(np.isfinite(counts) & (counts > 0), counts, 0))
        self._job_nodes = totals.max(initial=self._job_nodes)
        if self._job_nodes > MAX_JOB_NODES:
            cause = f"its jobs' nodes add up to more than {MAX_JOB_NODES:,}, the limit. Import a shorter period."
            raise self._part.source.error(cause, f"line {lines[np.argmax(totals > MAX_JOB_NODES)]}")
        for row in np.flatnonzero(counts >= LARGE_LIST).tolist():
            if self._spelled > self._MOST_SPELLED and np.isfinite(counts[row]):
                continue
            try:
                hosts = expand_hosts(nodelists[row].as_py())
            except TooManyHosts as problem:
                raise self._part.source.error(f"{problem} Is the line damaged?", f"line {lines[row]}") from None
            self._hosts.update(hosts)
            self._spelled += len(hosts)
            if len(self._hosts) > MAX_HOSTS:
                cause = f"its jobs name more than {MAX_HOSTS:,} different nodes, the limit. Is the file damaged?"
                raise self._part.source.error(cause, f"line {lines[row]}")


def derive_times(part: Part, records: Records, kept: Array) -> None:
    """Add `elapsed` where it is not stated, and `wait`."""
    moments, numbers = records.moments, records.numbers
    for name, earlier, later in (("elapsed", "start", "end"), ("wait", "submit", "start")):
        if earlier in moments and later in moments:
            seconds = seconds_between(moments[earlier], moments[later])
            backwards = records.lines[kept & (seconds < 0)]
            text = f"A job's {later} is before its {earlier}, so its {name} was not worked out from them"
            part.note("dropped", text, len(backwards), first_at(part, backwards))
            numbers[name] = first_known(records.number(name), np.where(seconds < 0, np.nan, seconds))


def store(part: Part, records: Records, kept: Array, are_steps: Array | None = None) -> None:
    part.clock = Clock.UTC
    derive_times(part, records, kept)
    if are_steps is None:
        _store(part, "jobs", records, np.flatnonzero(kept))
    else:
        _store(part, "jobs", records, np.flatnonzero(kept & ~are_steps))
        records.numbers.pop("wait", None)  # only jobs queue
        _store(part, "steps", records, np.flatnonzero(kept & are_steps))


def _store(part: Part, shape: Shape, records: Records, rows: Array) -> None:
    if not len(rows):
        return
    # The sorter keeps rows of one time together, so a long log must not have just one. It means nothing else.
    columns: Columns = {"time": np.full(len(rows), records.lines[rows].max() >> 16, np.int64)}
    for name, cells in records.texts.items():
        if name != "step" or shape == "steps":
            columns |= _labels(part, shape, name, cells.take(rows))
    for name, moments in records.moments.items():
        columns[name] = moments[rows]
    if records.attempts is not None:
        columns[part.value_column(shape, serial(ATTEMPT))] = records.attempts[rows]
    for name, values in records.numbers.items():
        columns[part.value_column(shape, NUMBERS[name])] = _typed(NUMBERS[name], values[rows])
    for name, cells in records.other_texts.items():
        if own_name := _own_name(part, name):
            columns |= _labels(part, shape, own_name, cells.take(rows))
    for metric, values in records.other_numbers.items():
        if own_name := _own_name(part, metric.name):
            columns[part.value_column(shape, structs.replace(metric, name=own_name))] = _typed(metric, values[rows])
    part.add(shape, 0, columns)


def _own_name(part: Part, name: str) -> str:
    """What a further column is stored as, after `--column`; empty if it is skipped."""
    if (rule := part.rule_for(name)) and rule.name.lower() != "label":
        name = "" if rule.name.lower() == "skip" else rule.name
    return f"source.{name}" if name.lower() in _STANDARD else name


def _labels(part: Part, shape: Shape, name: str, cells: Cells) -> Columns:
    texts, codes = distinct(cells)
    return part.label_column(shape, name, [text or None for text in texts.to_pylist()], codes)


def _typed(metric: Metric, values: Array) -> Array:
    if metric.unit != "count" and (metric.unit or metric.kind != Kind.INSTANT):
        return values
    known = np.abs(values) < 2.0**63
    return np.where(known, np.rint(np.where(known, values, 0)).astype(np.int64), MISSING)


def amount(name: str, unit: str = "count") -> Metric:
    return Metric(name, unit, Kind.DELTA)


def peak(name: str, unit: str = "B") -> Metric:
    return Metric(name, unit, Kind.MAX)


def serial(name: str) -> Metric:
    """A whole number that names, ranks or dates something."""
    return Metric(name, "", Kind.INSTANT)
