"""TAU's `profile.RANK.CONTEXT.THREAD` files. Each holds one metric of one thread."""

import html
import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcperf.model.contexts import ROOT
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import Columns, Location
from hpcperf.readers.part import Part
from hpcperf.readers.profiles import Totals, call_path

_NUMBER = r"(-?(?:\d+\.?\d*(?:[eE][-+]?\d{1,3})?|nan|NAN|inf|INF))"
_TIMER = re.compile(rf'"(.*)" +(\d{{1,18}}) +\S+ +{_NUMBER} +{_NUMBER}(?: +[^G ]\S*){{0,2}}(?: +GROUP="([^"]*)"?)? *')
_EVENT = re.compile(rf'"(.*)" +{_NUMBER} +{_NUMBER} +{_NUMBER} +{_NUMBER} +\S+ *')
#: TAU's clocks, which count microseconds, the best for `duration` first.
_CLOCKS = ["TIME", "GET_TIME_OF_DAY", "CLOCK_GET_TIME", "LINUX_TIMERS", "P_WALL_CLOCK_TIME", "CRAY_TIMERS"]
_CLOCKS += ["BGL_TIMERS", "BGP_TIMERS", "BGQ_TIMERS", "TAU_MPI_WTIME", "TAUGPU_TIME", "CPU_TIME", "P_VIRTUAL_TIME"]
#: Rows that divide the time of other rows once more.
_REPEATS = re.compile(r"\[(CONTEXT|INTERMEDIATE|SUMMARY|UNWIND|SAMPLE|CALLSITE)\]")
_THROTTLED = "[THROTTLED]"
_METADATA = {"Executable": "executable", "Command Line": "command_line", "TAU Version": "tau_version"}
CallPath = tuple[str, ...]


class _Timer(NamedTuple):
    calls: int
    exclusive: float
    inclusive: float


def read(part: Part) -> None:
    with part.source.open_text() as text:
        lines = _Lines(part, enumerate(text, 1))
        heading = lines.next(r"(\d{1,9}) templated_functions(?:_MULTI_(.+?)|(_hw_counters))? *", "its first line")
        facts = lines.next(r"#.*", "the names of the columns")[0]
        timers = [lines.next(_TIMER, "a timer") for _ in range(int(heading[1]))]
        lines.next(r"\d+ aggregates *", "the line `0 aggregates`")
        events = lines.events()
    metadata = {key: html.unescape(value) for key, value in re.findall("<name>([^<]*)</name><value>([^<]*)<", facts)}
    part.metadata = {key: metadata[name] for name, key in _METADATA.items() if name in metadata}
    metric = heading[2] or ("counter" if heading[3] else "TIME")
    thread = _Thread(part, metric, _place(part, metadata))
    thread.add_timers(timers)
    if thread.is_first and events:
        thread.add_events(events)


class _Lines:
    def __init__(self, part: Part, lines: Iterator[tuple[int, str]]) -> None:
        self._source = part.source
        self._lines = ((number, line.strip()) for number, line in lines if line.strip())

    def next(self, pattern: str | re.Pattern[str], what: str) -> re.Match[str]:
        number, line = next(self._lines, (0, ""))
        if not number:
            raise self._source.error(f"the profile is cut off before {what}. Copy it again.", "end of file")
        if not (found := re.fullmatch(pattern, line)):
            raise self._source.error(f"{line[:40]!r} is not {what}. Is the profile damaged?", f"line {number}")
        return found

    def events(self) -> list[re.Match[str]]:
        number, line = next(self._lines, (0, "0 userevents"))
        if not (count := re.fullmatch(r"(\d{1,9}) userevents", line)):
            raise self._source.error(f"{line[:40]!r} is not the number of user events.", f"line {number}")
        if int(count[1]):
            self.next(r"#.*", "the names of the user events' columns")
        return [self.next(_EVENT, "a user event") for _ in range(int(count[1]))]


def _place(part: Part, metadata: dict[str, str]) -> Location:
    assert part.source.path is not None
    named = re.search(r"\.(\d{1,9}|-1)\.\d+\.(\d+)(\.\w*[a-z]\w*)?$", part.source.path.name)
    rank = max(int(named[1]), 0) if named else None  # -1 is a program that was linked with MPI and never started it
    return Location(rank, named[2] if named else "", node=metadata.get("Hostname", ""), process="0")


def _is_first_metric(path: Path) -> bool:
    """With several metrics, each has a directory that repeats the calls. Those of one count: the best clock's."""
    if not path.parent.name.startswith("MULTI__"):
        return True
    folders = [folder for folder in path.parent.parent.glob("MULTI__*") if (folder / path.name).is_file()]
    names = sorted(folder.name.removeprefix("MULTI__") for folder in folders)
    return next((clock for clock in _CLOCKS if clock in names), names[0]) == path.parent.name.removeprefix("MULTI__")


class _Thread:
    def __init__(self, part: Part, metric: str, place: Location) -> None:
        assert part.source.path is not None
        self._part, self._metric, self._totals = part, metric, Totals(part)
        self._location = part.add_location(place)
        self.is_first = _is_first_metric(part.source.path)
        self._is_time = self.is_first and metric in _CLOCKS

    def add_timers(self, rows: list[re.Match[str]]) -> None:
        timers: dict[CallPath, _Timer] = {}
        sampled: Counter[str] = Counter()
        throttled = self._throttled(rows)
        for row in rows:
            path = tuple(throttled.get(name, name) for name in map(str.strip, row[1].split(" => ")))
            if _REPEATS.search(row[1]) or "TAU_PARAM" in (row[5] or ""):
                sampled.update({path[0]: float(row[3])} if len(path) == 1 and path[0].startswith("[SAMPLE]") else {})
                self._part.note("skipped", "Rows by sample, call site or parameter are not part of `duration`")
            else:  # names that differ in their padding alone are one region
                calls, exclusive, inclusive = timers.get(path, (0, 0.0, 0.0))
                timers[path] = _Timer(calls + int(row[2]), exclusive + float(row[3]), inclusive + float(row[4]))
        flat = {path: timer for path, timer in timers.items() if len(path) == 1}
        tree = _call_tree(timers)
        if not tree and len(flat) < len(timers):
            text = "The call paths are cut short, so only the flat profile was read; raise TAU_CALLPATH_DEPTH"
            self._part.note("dropped", text)
        if chosen := tree or flat:
            counts, own, whole = zip(*chosen.values(), strict=True)
            columns = self._values(own) | ({} if tree else self._values(whole, "inclusive"))
            columns |= self._totals.calls(np.array(counts)) if self.is_first else {}
            self._totals.add(self._location, [call_path(self._part, path) for path in chosen], columns)
        if sampled and self._is_time:
            times = self._totals.plain("sampled_duration", np.array(list(sampled.values())), "us")
            self._totals.add(self._location, [call_path(self._part, [name]) for name in sampled], times)

    def _throttled(self, rows: list[re.Match[str]]) -> dict[str, str]:
        """TAU renames a timer when it turns it off, but the call paths that it has by then keep the old name."""
        flat = {row[1].strip() for row in rows if " => " not in row[1]}
        renamed = {name.removesuffix(_THROTTLED).strip(): name for name in sorted(flat) if name.endswith(_THROTTLED)}
        text = f"TAU stopped timing the regions marked {_THROTTLED}, so their later calls count as their callers' time"
        self._part.note("dropped", text, len(renamed) * self.is_first)
        return {old: new for old, new in renamed.items() if old not in flat}

    def _values(self, values: tuple[float, ...], only_by: str = "") -> Columns:
        if self._is_time:
            return self._totals.duration(np.array(values), "us", only_by)
        unit = "us" if self._metric in _CLOCKS else ""
        return self._totals.metric(self._metric, np.array(values), unit, only_by=only_by)

    def add_events(self, rows: list[re.Match[str]]) -> None:
        count, most, least, mean = np.array([row.groups()[1:] for row in rows], float).T
        occurred, plain = count > 0, self._totals.plain
        columns = self._part.label_column("profiles", "event", [row[1].strip() for row in rows], np.arange(len(rows)))
        columns |= plain("event_count", count, "count") | plain("event_total", np.where(occurred, count * mean, 0), "")
        columns |= plain("event_min", np.where(occurred, least, np.nan), "", Kind.MIN)
        columns |= plain("event_max", np.where(occurred, most, np.nan), "", Kind.MAX)
        self._totals.add(self._location, [ROOT] * len(rows), columns)


def _call_tree(timers: dict[CallPath, _Timer]) -> dict[CallPath, _Timer]:
    """The rows by call path, if they are whole. A flat row repeats its paths; what is left over is a root's."""
    called: Counter[str] = Counter()
    spent: dict[str, float] = {}
    tree = {path: timer for path, timer in timers.items() if len(path) > 1}
    for path, timer in tree.items():
        called[path[-1]] += timer.calls
        spent[path[-1]] = spent.get(path[-1], 0.0) + timer.exclusive
    for (name, *callees), timer in timers.items():
        if not callees and timer.calls > called[name]:
            tree[name,] = _Timer(timer.calls - called[name], timer.exclusive - spent.get(name, 0.0), timer.inclusive)
    if any(path[:-1] not in tree or path[-1:] not in timers for path in tree if len(path) > 1):
        return {}
    exclusive: Counter[str] = Counter()
    inclusive: Counter[str] = Counter()
    for path, timer in tree.items():
        exclusive.update({path[-1]: timer.exclusive})
        inclusive.update(dict.fromkeys(path, timer.exclusive))
    stated = ((path[0], timer) for path, timer in timers.items() if len(path) == 1)
    agrees = all(
        math.isclose(found, wanted, rel_tol=1e-6, abs_tol=1e-3)
        for name, timer in stated
        for found, wanted in ((exclusive[name], timer.exclusive), (inclusive[name], timer.inclusive))
    )
    return tree if agrees else {}
