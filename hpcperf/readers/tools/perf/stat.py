"""`perf stat -I`, as a table, with `-x` or with `-j`. Each count is of the interval that its stamp ends."""

import re

import numpy as np
import pyarrow.compute as pc
from msgspec import structs

from hpcperf.model.errors import listing
from hpcperf.model.metrics import Kind, quantity_of
from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import SECOND
from hpcperf.model.units import find_unit
from hpcperf.readers.part import Part
from hpcperf.readers.tables import counts
from hpcperf.readers.tables.cells import Cells, Coded, extract, matches
from hpcperf.readers.tables.groups import Key
from hpcperf.readers.telemetry.channels import Channels, Reading, TrackIndex
from hpcperf.readers.telemetry.lines import LineFaults, Lines, read_lines
from hpcperf.readers.tools.start_times import start_at

_STAMP = r"^\s*\d+[.,]\d{6,9}"
#: A further metric of the event above has a line of its own, with no count.
_FURTHER_METRIC = rf"{_STAMP}[^\w<]*((CPU|[SN])[\w-]+[^\w<]+(\d+)?)?( +#|[^\w ]{{4}})"
_PLACE = r"(?:(?P<cpu>CPU\d+)|(?P<group>S\d+(?:-[A-Z]+\d+)*|N\d+){s}\d+|(?P<task>\S.*?-\d+))"
_TABLE_ROW = (
    rf"^\s*(?P<time>\d+[.,]\d+) +(?:{_PLACE.format(s=' +')} +)?"
    r"(?P<count>\d(?:[\d.,'’\x{a0}\x{202f}]| \d\d\d)*|<not \w+>) (?:(?P<unit>\S+) +| *)"
    r"(?P<event>[^\s#(\[]\S*(?: \[[a-z]\w*\])?)"
    r"(?: \(msec\))?(?: +(?P<cgroup>[^\s#(\[]\S*))?"
    r"(?: *#.*?)?(?: *\(\+-.*?\))?(?: *[(\[] ?(?P<running>[\d.,]+)%[)\]])?\s*$"
)
_JSON_KEYS = {
    "time": "interval", "count": "counter-value", "unit": "unit", "event": "event", "running": "pcnt-running",
    "cpu": "cpu", "group": "(?:socket|die|core|node|cache|cluster)", "task": "thread", "cgroup": "cgroup",
}  # fmt: skip
_GROUPS = {"S": "socket", "D": "die", "C": "core", "N": "numa", "CLS": "cluster", "L": "cache_level", "ID": "cache"}
#: Events that perf reads as they stand, and not as what they gained.
_SNAPSHOTS = re.compile(r"llc_occupancy|thermal_margin")
_STAMPS_JUDGED = 1000
_SERIES_KEYS = ("event", "unit", "cpu", "group", "task", "cgroup")


def _separated_row(separator: str, has_times_running: bool) -> str:
    s, cell = " " if separator == " " else f" *{re.escape(separator)} *", f"[^{re.escape(separator[0])}]"
    running = rf"{s}\d+{s}(?P<running>\d+(?:[.,]\d\d)?)" if has_times_running else "(?P<running>)"
    return (
        rf"^\s*(?P<time>\d+[.,]\d+){s}(?:{_PLACE.format(s=s)}{s})?(?P<count>\d+(?:[.,]\d+)?|<not \w+>){s}"
        rf"(?P<unit>(?:[\pL%]{cell}*)?){s}(?P<event>[\w.-]+/[^/]*/{cell}*|{cell}+)"
        rf"(?:{s}(?P<cgroup>{cell}*?))??(?:{s}[\d.,]+%)?{running}(?:{s}.*)?$"
    )


def read(part: Part) -> None:
    log = _Log(part)
    for lines in read_lines(part.source, log.faults):
        log.add(lines)
    log.finish()


class _Log:
    def __init__(self, part: Part) -> None:
        self._part, self.faults, self._channels = part, LineFaults(part), Channels(part, "perf")
        self._index = TrackIndex(self._track)
        self._row = ""
        self._last = MISSING
        self._first_stamps: Array = np.empty(0, np.int64)
        self._clocks_have_decimals = False
        self._least_running: dict[str, float] = {}
        self._uncounted: dict[str, int] = {}
        self._unsupported: set[str] = set()

    def add(self, lines: Lines) -> None:
        for line in lines.where(matches(lines.texts, r"^\W*# started on ")).texts.to_pylist()[:1]:
            self._start(line.partition("started on ")[2].strip('",;\t '))
        is_json = matches(lines.texts, r'^\s*\{.*"interval"')
        texts = pc.if_else(is_json, lines.texts, pc.replace_substring(lines.texts, '"', ""))
        is_stamped = matches(texts, _STAMP) & ~matches(texts, r" seconds (time elapsed|user|sys)")
        is_row = np.where(is_json, matches(texts, '"counter-value"') | ~matches(texts, r"\}\s*$"), is_stamped)
        is_other = ~is_json & ~is_stamped & ~matches(texts, r"^\W*#")
        self._part.note("skipped", "Lines that are of no interval, such as a summary, were left out", is_other.sum())
        if is_row.any():
            lines = Lines(texts, lines.numbers).where(is_row)
            good, fields = _json_fields(lines.texts) if is_json.any() else extract(lines.texts, self._pattern(lines))
            self.faults.drop(
                lines.numbers[~good & ~matches(lines.texts, _FURTHER_METRIC)], "it is no count of an event"
            )
            if good.any():
                self._add_counts({name: cells.filter(good) for name, cells in fields.items()}, lines.numbers[good])

    def _start(self, stamp: str) -> None:
        if not self._part.origin:
            start_at(self._part, stamp)

    def _pattern(self, lines: Lines) -> str:
        if not self._row:
            first = lines.texts[0].as_py()
            separator = re.match(rf"{_STAMP}([^\w<]*)", first)
            assert separator
            mark = separator[1].strip(" ") or " "
            is_table = mark == " " and "  " in first.strip() and not re.search(r" \d+ \d+[.,]\d\d( |$)", first)
            self._row = _TABLE_ROW if is_table else _separated_row(mark, True)
            if not is_table and not matches(lines.texts[:8], self._row).any():
                self._row = _separated_row(mark, False)
        return self._row

    def _add_counts(self, fields: dict[str, Cells], numbers: Array) -> None:
        time = counts.scale(pc.replace_substring(fields["time"], ",", "."), SECOND)
        if (falls := np.diff(np.maximum(time, 0), prepend=max(self._last, 0)) < 0).any():
            cause = "time starts again, as where several runs of perf stat were appended. Give each its own file."
            raise self._part.source.error(cause, f"line {numbers[falls][0]}")
        self._first_stamps, self._last = np.union1d(self._first_stamps, time)[:_STAMPS_JUDGED], int(time[-1])
        self.faults.good += len(time)
        events, is_counted = Coded.of(fields["event"]), matches(fields["count"], r"^\d")
        supported = ~matches(fields["count"], "supported")
        values = self.faults.floats(
            _plain(pc.if_else(is_counted, fields["count"], ""), self._row == _TABLE_ROW), numbers
        )
        running = self.faults.floats(_plain(fields["running"], False), numbers)
        for code, text in enumerate(events.texts):
            own, event = events.codes == code, text.partition(" [")[0]
            if event.startswith(("task-clock", "cpu-clock")):
                self._clocks_have_decimals |= bool(np.any(values[own] % 1 > 0))
            least = float(np.fmin.reduce(running[own & is_counted], initial=100.0))
            self._least_running[event] = min(self._least_running.get(event, 100.0), least)
            self._uncounted[event] = self._uncounted.get(event, 0) + int(np.sum(own & supported & ~is_counted))
            self._unsupported |= set() if supported[own].any() else {event}
        keys = [Coded.of(fields[key].filter(supported)) for key in _SERIES_KEYS]
        if supported.any():
            self._channels.add(self._index.of(keys, int(supported.sum())), time[supported], values[supported])

    def _track(self, key: Key) -> int:
        event, unit, cpu, group, task, cgroup = key
        event, _, pmu = event.removesuffix("]").partition(" [")  # as --no-merge writes it
        labels = {"cpu": cpu.removeprefix("CPU"), "task": task, "cgroup": cgroup, "pmu": pmu}
        labels |= {_GROUPS.get(level, level.lower()): n for level, n in re.findall(r"([A-Z]+)(\d+)", group)}
        if event.startswith("power/"):
            labels.pop("core", None)  # one core reads the meter of its whole package
        plain = re.sub(r":[ukhpPDSGHIWe]+$|(?<=/)[ukhpPDSGH]+$", "", event)
        plain = re.sub(r"^cpu(?:_core|_atom)?/([\w.-]+)(?::\w+)?/$", r"\1", plain)
        if not unit and plain in ("task-clock", "cpu-clock"):  # old versions state none, and count milliseconds
            unit = "msec" if self._clocks_have_decimals else "ns"
        symbol = known.symbol if (known := find_unit(unit)) else unit or "count"
        is_gauge = _SNAPSHOTS.search(event) or quantity_of("", symbol) in ("power", "temperature")
        alias = plain if plain != event else ""
        return self._channels.track(Reading(event, symbol, Kind.INSTANT if is_gauge else Kind.DELTA, alias), "", labels)

    def finish(self) -> None:
        part = self._part
        self.faults.report("the output of perf stat -I")
        if not len(self._first_stamps):
            raise part.source.error("it has no counts of intervals. Record with perf stat -I 1000.", "end of file")
        if not part.series and self._unsupported:
            raise part.source.error(f"the machine supported none of its events ({listing(sorted(self._unsupported))}).")
        if self._unsupported:
            part.note("dropped", f"The machine did not support {listing(sorted(self._unsupported))}")
        for name, event in {(s.metric.name, name) for s in part.series for name in (s.metric.name, *s.metric.aliases)}:
            if self._least_running.get(event, 100.0) < 100:
                text = f"{event} shared a counter with other events, so its counts are perf's estimates"
                part.note(
                    "assumed", text, 1, f"counted as little as {self._least_running[event]:g} % of the time", name
                )
            part.note(
                "dropped",
                f"Intervals in which {event} was not counted are missing",
                self._uncounted.get(event, 0),
                metric=name,
            )
        part.notes.sort(key=lambda note: note.metric)
        # A series' own readings would mislead: a task that sleeps has few. The program's end cuts the last step short.
        steps = np.diff(self._first_stamps, prepend=0)
        for series in part.series:
            series.step = int(np.median(steps[:-1] if len(steps) > 1 else steps))
        if len(self._first_stamps) == 1:
            self._mark_only_interval()

    def _mark_only_interval(self) -> None:
        """One reading has no step to tell its length, so it becomes a running total from zero."""
        for track, series in enumerate(self._part.series):
            if series.metric.kind == Kind.DELTA and self._last > 0:
                series.metric = structs.replace(series.metric, kind=Kind.COUNTER)
                self._channels.add(track, np.zeros(1, np.int64), np.zeros(1))


def _json_fields(texts: Cells) -> tuple[Array, dict[str, Cells]]:
    """By pattern, since some versions and locales make perf write JSON that is not valid."""
    fields = {}
    for name, key in _JSON_KEYS.items():
        found = extract(texts, rf'"{key}"\s*:\s*(?:"(?P<text>[^"]*)"|(?P<number>\d+(?:[.,]\d+)?))')[1]
        fields[name] = pc.binary_join_element_wise(found["text"], found["number"], "")
    is_whole = matches(texts, r"\}\s*$") & matches(fields["time"], r"^\d+([.,]\d+)?$") & matches(fields["event"], ".")
    return is_whole, fields


def _plain(numbers: Cells, has_thousands: bool) -> Cells:
    """Numbers with a decimal point. In a table they have 0, 2 or 6 decimals, and any other mark parts thousands."""
    if not has_thousands:
        return pc.replace_substring(numbers, ",", ".")
    marked = pc.replace_substring_regex(numbers, r"[.,](\d\d|\d{6})$", r"#\1")
    return pc.replace_substring(pc.replace_substring_regex(marked, r"[^\d#]", ""), "#", ".")
