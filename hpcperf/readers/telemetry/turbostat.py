"""turbostat's tables: a summary row for each interval, and perhaps a row for each CPU."""

import re
from functools import partial

import numpy as np
import pyarrow.compute as pc

from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import Clock, parse_duration
from hpcperf.readers.part import Part
from hpcperf.readers.tables.cells import Cells, Coded, matches, to_numpy
from hpcperf.readers.tables.groups import Key
from hpcperf.readers.telemetry.channels import SKIPPED, Channels, Reading, TrackIndex
from hpcperf.readers.telemetry.lines import LineFaults, Lines, header_runs, padded_columns, read_lines
from hpcperf.readers.telemetry.signatures import TURBOSTAT_HEADER
from hpcperf.readers.telemetry.stamps import Stamps

_TIME = "Time_Of_Day_Seconds"
_TOPOLOGY = {"Package": "socket", "Die": "die", "L3": "l3", "Node": "numa", "Core": "core", "CPU": "hwthread"}
_NOT_METRICS = {_TIME, "usec", "APIC", "X2APIC", *_TOPOLOGY}
#: Columns come by scope: a CPU's, a core's from the first of these on, and then a package's.
_FIRST_OF_CORE = re.compile(r"CPU%c[3-7]|Mod%c6|Core(Tmp|Thr)|Cor(Watt|_J)")
_FIRST_OF_PACKAGE = re.compile(r"(Pkg|Pk%|PKG_|RAM|GFX|SAM|Sys|SYS%|Totl%|Any%|CPUGFX|CPU%LPI|UncMHz|UMHz).*")
#: The first pattern that fits a column gives its unit and kind.
_MEANINGS = {
    r".*Watt": ("W", Kind.MEAN),
    r".*_J": ("J", Kind.DELTA),
    r".*Tmp": ("degC", Kind.INSTANT),
    r".*_MHz": ("MHz", Kind.MEAN),
    r".*MHz.*": ("MHz", Kind.INSTANT),
    r".*%.*": ("%", Kind.MEAN),
    r"IRQ|SMI|NMI|CoreThr|POLL[-+]?|C\d\w*[-+]?": ("count", Kind.DELTA),
    r".*": ("", Kind.MEAN),
}
_COMMAND_TIME = r"^\d+\.\d+ sec$"
_ENABLE_TIME = f"Record with `turbostat --enable {_TIME}`"


def read(part: Part) -> None:
    log, header = _Log(part), ""
    for block in read_lines(part.source, log.faults, "\t"):
        block = Lines(pc.utf8_ltrim_whitespace(block.texts), block.numbers)
        is_header, is_length = matches(block.texts, TURBOSTAT_HEADER), matches(block.texts, _COMMAND_TIME)
        is_row = matches(block.texts, r"^(-|\d[\d.]*)(\s|$)") & ~is_length
        follows_header, lengths = log.annotated(block, is_header, is_length)
        runs = list(header_runs(block, is_header, header))
        for header, rows in runs:
            if not header:
                part.note("skipped", "Lines above the first header were passed over", rows.sum())
                continue
            # These are not faults of the file: turbostat's warnings and a command's output come here too.
            if len(others := block.numbers[rows & ~is_row & ~is_length]):
                text = "Lines that are no row of turbostat's table were left out"
                part.note("dropped", text, len(others), log.faults.place(others[0]))
            if (kept := rows & is_row).any():
                log.add(header, block.where(kept), follows_header[kept], lengths[kept])
    log.finish()


class _Log:
    def __init__(self, part: Part) -> None:
        self._part, self.faults, self._channels = part, LineFaults(part), Channels(part, "turbostat")
        rules = [rule for rule in part.options.rules() if (rule.source.lower(), rule.name) == ("interval", "time")]
        part.rules_used.update(rule.text for rule in rules)
        self._interval = parse_duration(rules[-1].unit) if rules else 0
        self._stamps = None if rules else Stamps(part)
        self._indexes: dict[tuple[str, bool], TrackIndex] = {}
        self._latest = MISSING
        self._intervals = self._commands = 0
        self._after_header, self._announced, self._command_length = False, 0, 0

    def annotated(self, block: Lines, is_header: Array, is_length: Array) -> tuple[Array, Array]:
        """Whether each line follows a header; and how long the command ran, if its table is of a command."""
        follows_header = np.append(self._after_header, is_header[:-1])
        self._after_header = bool(is_header[-1])
        lengths = np.full(len(is_header), self._command_length)
        if is_length.any() or self._announced or self._command_length:
            for row in np.flatnonzero(is_length | is_header).tolist():
                if is_length[row]:
                    self._announced = parse_duration(block.texts[row].as_py())
                else:
                    lengths[row:] = self._command_length = self._announced
                    self._announced = 0
        return follows_header, lengths

    def add(self, header: str, lines: Lines, follows_header: Array, lengths: Array) -> None:
        names = header.split()
        rows = pc.split_pattern(lines.texts, "\t") if "\t" in header else pc.ascii_split_whitespace(lines.texts)
        cells = padded_columns(rows, len(names) + 1)
        columns = {name: pc.utf8_trim_whitespace(column) for name, column in zip(names, cells, strict=False)}
        places = [name for name in names if name in _TOPOLOGY]
        good = ~matches(cells[-1], r"\S")
        for name in places:
            good &= matches(columns[name], r"^(-|\d+)$")
        self.faults.drop(lines.numbers[~good], "its cells do not fit the header")
        times = self._stamps.unix(columns[_TIME]) if self._stamps and _TIME in columns else None
        if times is not None:
            self.faults.drop(lines.numbers[good & (times == MISSING)], f"its {_TIME} is not a Unix time")
            good &= times != MISSING
            times = np.where(good, times, MISSING)
        self.faults.good += int(good.sum())
        is_summary = good & self._are_summaries(columns, places, times, follows_header, lengths, lines.numbers)
        if times is None:
            times = self._counted_times(is_summary, lengths, lines.numbers)
        self._intervals += int(np.sum(is_summary & (lengths == 0)))
        if not places:
            text = "Rows of single CPUs were left out, since no column says which CPU"
            self._part.note("skipped", text, int(np.sum(good & ~is_summary)))
            good = is_summary
        for of_command in (False, True):
            if (rows := good & ((lengths > 0) == of_command)).any():
                chosen = {name: column.filter(rows) for name, column in columns.items()}
                self._add_rows(header, chosen, lines.numbers[rows], times[rows], lengths[rows])

    def _are_summaries(
        self, columns: dict[str, Cells], places: list[str], times: Array | None, follows_header: Array, lengths: Array,
        numbers: Array,
    ) -> Array:  # fmt: skip
        if places:
            return matches(columns[places[0]], "^-$")
        if times is not None:
            # Without --Summary, CPUs' rows follow unnamed. They were read no later than their summary's stamp.
            latest = np.maximum.accumulate(np.append(self._latest, times))
            self._latest = int(latest[-1])
            return np.asarray(follows_header | (times > latest[:-1]))
        is_short = to_numpy(list(columns.values())[-1].is_null())
        header_repeats = self._intervals + np.cumsum(follows_header) > 1
        if np.any(unclear := (is_short | (header_repeats & follows_header & ~follows_header.all())) & (lengths == 0)):
            cause = "the rows of CPUs cannot be told from the summaries."
            raise self._part.source.error(f"{cause} {_ENABLE_TIME}, or with --Summary.", f"line {numbers[unclear][0]}")
        return np.asarray(follows_header | (lengths == 0))

    def _counted_times(self, is_summary: Array, lengths: Array, numbers: Array) -> Array:
        self._part.clock = Clock.RELATIVE
        self._commands += int(np.sum(is_summary & (lengths > 0)))
        if lengths.all() and self._commands == 1 and not self._intervals:
            return lengths
        if not self._interval or lengths.any():
            remedy = "give the interval, as in --column 'interval=time[5s]', with --start for when turbostat began"
            cause = f"the table has no time column. {_ENABLE_TIME}{'' if lengths.any() else f'; or {remedy}'}."
            raise self._part.source.error(cause, f"line {numbers[0]}")
        return np.asarray((self._intervals + np.cumsum(is_summary)) * self._interval)

    def _add_rows(self, header: str, columns: dict[str, Cells], numbers: Array, times: Array, lengths: Array) -> None:
        of_command = bool(lengths[0])
        if (header, of_command) not in self._indexes:
            self._indexes[header, of_command] = TrackIndex(partial(self._tracks, list(columns), of_command))
        places = [Coded.of(cells) for name, cells in columns.items() if name in _TOPOLOGY]
        tracks = self._indexes[header, of_command].of(places, len(times))
        for name, series in zip((name for name in columns if name not in _NOT_METRICS), tracks.T, strict=True):
            rows = matches(columns[name], ".")
            values = self.faults.floats(columns[name].filter(rows), numbers[rows])
            series, ends = series[rows], times[rows]
            if of_command:  # one reading has no step to tell its length, so both ends are marked
                is_amount = _reading(name, False).kind == Kind.DELTA
                self._channels.add(series, ends - lengths[rows], values * 0 if is_amount else values)
                values = values if is_amount else values * np.nan
            self._channels.add(series, ends, values)

    def _tracks(self, names: list[str], of_command: bool, place: Key) -> list[int]:
        where = dict(zip((_TOPOLOGY[name] for name in names if name in _TOPOLOGY), place, strict=True))
        tracks, scope = [], "hwthread"
        for name in names:
            if _FIRST_OF_PACKAGE.fullmatch(name):
                scope = "socket"
            elif scope == "hwthread" and _FIRST_OF_CORE.fullmatch(name):
                scope = "core"
            if name not in _NOT_METRICS:
                labels = {} if place[:1] in ((), ("-",)) else _labels(where, "" if name.startswith("Sys") else scope)
                tracks.append(
                    SKIPPED if labels is None else self._channels.track(_reading(name, of_command), "", labels)
                )
                if of_command and tracks[-1] != SKIPPED:
                    self._part.series[tracks[-1]].periodic = False
        return tracks

    def finish(self) -> None:
        self.faults.report("turbostat's output")
        if self._intervals == 1:
            cause = "it holds one interval, whose length cannot be told. Record at least two."
            raise self._part.source.error(cause, "end of file")
        if self._interval:
            self._part.note("assumed", "The table has no stamps, so each row was taken to last the given interval")


def _labels(where: dict[str, str], scope: str) -> dict[str, str] | None:
    """A row's labels for a column of some scope. None if the table does not show which one of them it is."""
    if scope not in where or not {"socket", "hwthread"} & set(where):
        return None
    if scope == "socket":
        return {scope: where[scope]}
    where = {key: value for key, value in where.items() if key != "l3"}
    return {key: value for key, value in where.items() if key != "hwthread" or scope == key or "socket" not in where}


def _reading(name: str, of_command: bool) -> Reading:
    unit, kind = next(meaning for pattern, meaning in _MEANINGS.items() if re.fullmatch(pattern, name))
    if of_command:
        kind = Kind.COUNTER if kind == Kind.DELTA else Kind.HELD
    return Reading(name, unit, kind)
