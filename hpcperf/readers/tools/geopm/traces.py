"""GEOPM's traces of one host: signals that were sampled, with the region then running; or its processes' events."""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow.compute as pc

from hpcperf.kernels.stacks import ENTER, LEAVE
from hpcperf.model.contexts import ROOT, Frame
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import MISSING, Array, Location
from hpcperf.model.times import SECOND
from hpcperf.readers.part import Part
from hpcperf.readers.source import Source
from hpcperf.readers.tables import counts
from hpcperf.readers.tables.cells import Cells, Coded, matches, to_numpy
from hpcperf.readers.telemetry.channels import Channels, Reading
from hpcperf.readers.telemetry.lines import NUMBER, Faults, Lines, padded_columns, read_lines
from hpcperf.readers.timelines import Frames, Timeline, make_events
from hpcperf.readers.tools import signatures
from hpcperf.readers.tools.geopm.report import UNMARKED, UNMARKED_HASH, blocks_of, check_version
from hpcperf.readers.tools.start_times import start_at

_TIMES = ("TIME", "TIMESTAMP", "SECONDS")
_COLUMNS = re.compile(rf"(?im)^(?!#)(?=.*[|;\t,])(.*[|;\t,] *)?({'|'.join(_TIMES)}) *([|;\t,].*)?$")
_NO_ROW = rf"(?i)^[|;\t, ]*$|\b({'|'.join(_TIMES)})\b"
_NOT_SIGNALS = re.compile(r"TIME|SECONDS|EPOCH_COUNT|REGION_(HASH|HINT|ID)")
#: A signal's unit and kind, by its name. Power is a slope over the last few samples.
_SIGNALS = {
    r".*(LIMIT|BUDGET|CONTROL|POLICY|ENFORCED|_MAX|_MIN|_AVAIL).*": ("", Kind.INSTANT),
    r".*ENERGY.*": ("J", Kind.COUNTER),
    r".*POWER.*": ("W", Kind.INSTANT),
    r".*TEMPERATURE.*": ("degC", Kind.INSTANT),
    r".*(FREQUENCY|FREQ$).*": ("Hz", Kind.INSTANT),
    r".*(CYCLES|INSTRUCTIONS|CLK_|TIMESTAMP_COUNTER).*": ("count", Kind.COUNTER),
    r".*": ("", Kind.INSTANT),
}
_DOMAINS = {"package": "socket", "gpu": "device", "board_accelerator": "device", "memory": "socket"}
_EPOCH_HASH, _NO_HASH = 0x66C91423, 0
Rows = tuple[dict[str, Cells], Array, Array]


def read(part: Part) -> None:
    header = _header(part.source)
    check_version(part.source, header.get("geopm_version", ""))
    part.is_trace = True
    part.metadata = {
        key: header[name] for name, key in (("profile_name", "profile"), ("agent", "agent")) if name in header
    }
    start_at(part, header.get("start_time", ""))
    faults, regions = Faults(part), _Regions(part)
    reader: _Signals | _Events | None = None
    for columns, time, numbers in _rows(part, faults):
        if not reader:
            has_events = "EVENT" in columns or "PROGRESS" in columns
            reader = (_Events if has_events else _Signals)(part, regions, header.get("node_name", ""), faults)
        reader.add(columns, time, numbers)
    faults.report("a GEOPM trace")
    if reader:
        reader.finish()
    regions.finish()


def _header(source: Source) -> dict[str, str]:
    lines = re.findall(r'(?m)^[ "]*# ?"?(\w+)"? ?: *(.*?)[\s,;|"]*$', source.head().decode("utf-8-sig", "replace"))
    return {key: value.strip('"') for key, value in lines}


def _rows(part: Part, faults: Faults) -> Iterator[Rows]:
    """The columns by their names, and each row's time and line. A spreadsheet may have changed the separator."""
    header = _COLUMNS.search(part.source.head().decode("utf-8-sig", "replace").replace('"', "").replace("\r", "\n"))
    if not header:
        raise part.source.error("no line names the columns, with TIME among them. Is the trace cut off?", "header")
    separator = next(mark for mark in "|;\t," if mark in header[0])
    names = [re.sub(r"\s+", "_", name.strip()) for name in header[0].split(separator)]
    names = [name if "-" in name else name.upper() for name in names]
    for lines in read_lines(part.source, faults, separator):
        texts = pc.replace_substring(lines.texts, '"', "")
        texts = texts if separator == "," else pc.replace_substring(texts, ",", ".")
        lines = Lines(texts, lines.numbers).where(matches(texts, rf"^[^#].*\{separator}") & ~matches(texts, _NO_ROW))
        if len(lines.numbers):
            cells = pc.split_pattern(lines.texts, separator)
            columns = dict(zip(names, map(pc.utf8_trim_whitespace, padded_columns(cells, len(names))), strict=True))
            stamps = next(columns[name] for name in _TIMES if name in columns)
            good = (to_numpy(pc.list_value_length(cells)) == len(names)) & matches(stamps, NUMBER)
            time = np.full(len(good), MISSING)
            time[good] = counts.scale(stamps.filter(good), SECOND) if good.any() else 0
            good &= time != MISSING
            faults.keep(lines, good, "its cells do not fit the header")
            faults.good += int(good.sum())
            if good.any():
                yield {name: column.filter(good) for name, column in columns.items()}, time[good], lines.numbers[good]


class _Regions:
    """Only a report has the regions' names. A hash is of the name, so any report beside the trace can tell it."""

    def __init__(self, part: Part) -> None:
        assert part.source.path is not None
        self._part, self._names, self._unnamed = part, {UNMARKED_HASH: UNMARKED}, set[str]()
        for path in sorted(part.source.path.parent.iterdir()):
            if re.search(r"report|\.ya?ml", path.name, re.IGNORECASE) and path.is_file():
                report = Source(path.name, path)
                with suppress(HpcperfError):
                    if signatures.GEOPM_REPORT.search(report.head().removeprefix(b"\xef\xbb\xbf")):
                        self._names |= {block.hash: block.name for block in blocks_of(report, {}) if block.hash}

    def frame(self, text: str) -> Frame | None:
        """None where the host's ranks were in no one region."""
        number = _hash(text)
        if number in (_NO_HASH, _EPOCH_HASH):
            return None
        if number not in self._names:
            self._unnamed.add(f"{number:#010x}")
        return self._part.region(self._names.get(number, f"{number:#010x}"))

    def finish(self) -> None:
        text = "Regions are named by their hashes, since no report beside the trace has their names"
        self._part.note("assumed", text, len(self._unnamed), listing(sorted(self._unnamed), 2))


def _hash(text: str) -> int:
    return (
        int(text, 16 if "x" in text else 10) & 0xFFFFFFFF
        if re.fullmatch(r"0x[0-9a-fA-F]{1,16}|\d{1,20}", text)
        else _NO_HASH
    )


def _epochs(counted: Array) -> Array:
    """The count is -1 or 0 before the first epoch, by version."""
    return np.where(np.abs(counted) < 2**53, counted, -1).astype(np.int64)


class _Signals:
    def __init__(self, part: Part, regions: _Regions, host: str, faults: Faults) -> None:
        self._part, self._regions, self._host, self._faults = part, regions, host, faults
        self._channels = Channels(part, "geopm")
        self._location: int | None = None
        self._last_state = np.full(2, MISSING)
        self._end, self._before_epochs = MISSING, MISSING

    def add(self, columns: dict[str, Cells], time: Array, numbers: Array) -> None:
        for name, cells in columns.items():
            if name and not _NOT_SIGNALS.fullmatch(name.partition("-")[0]) and not matches(cells[:1], "^0x")[0]:
                self._channels.add(self._track(name), time, self._faults.floats(cells, numbers))
        if "REGION_HASH" in columns:
            self._add_states(columns, time, numbers)

    def _track(self, column: str) -> int:
        named = re.fullmatch(r"(.+)-([a-z_]+)-(\d+)", column)
        name, labels = (named[1], {_DOMAINS.get(named[2], named[2]): named[3]}) if named else (column, {})
        unit, kind = next(meaning for pattern, meaning in _SIGNALS.items() if re.fullmatch(pattern, name))
        track = self._channels.track(Reading(name, unit, kind), self._host, labels)
        if track >= 0:  # the controller samples when it can, and a counter loses nothing meanwhile
            self._part.series[track].periodic = False
        return track

    def _add_states(self, columns: dict[str, Cells], time: Array, numbers: Array) -> None:
        """A sample's region lasts until the next, as in GEOPM's own totals."""
        part, hashes = self._part, Coded.of(columns["REGION_HASH"])
        frames = map(self._regions.frame, hashes.texts)
        context = np.array([part.tree.child(ROOT, frame) if frame else ROOT for frame in frames], np.int32)[
            hashes.codes
        ]
        iteration = np.full(len(time), MISSING)
        if "EPOCH_COUNT" in columns:
            epochs = _epochs(self._faults.floats(columns["EPOCH_COUNT"], numbers))
            if self._before_epochs == MISSING:
                self._before_epochs = min(int(epochs[0]), 0)
            iteration = np.where(epochs > self._before_epochs, epochs, MISSING)
        states = np.array([context, iteration])
        changes = np.any(states != np.column_stack([self._last_state, states[:, :-1]]), axis=0)
        self._last_state, self._end = states[:, -1], max(self._end, int(time.max()))
        if self._location is None:
            self._location = part.add_location(Location(node=self._host, process=f"node {self._host}"))
        part.add(
            "states",
            self._location,
            {"time": time[changes], "context": context[changes], "iteration": iteration[changes]},
        )

    def finish(self) -> None:
        if self._location is not None:
            self._part.add(
                "states", self._location, {"time": np.array([self._end]), "context": np.array([ROOT], np.int32)}
            )
            self._part.note("assumed", "Regions were sampled for each host as a whole, which is one rank")


class _Events:
    """A process's regions take the number of its latest epoch."""

    def __init__(self, part: Part, regions: _Regions, host: str, faults: Faults) -> None:
        self._part, self._regions, self._host, self._faults = part, regions, host, faults
        self._frames = Frames()
        self._timelines: dict[str, Timeline] = {}
        self._epochs: dict[str, int] = {}

    def add(self, columns: dict[str, Cells], time: Array, numbers: Array) -> None:
        needed = {"PROCESS", "SIGNAL"} if "EVENT" in columns else {"RANK", "REGION_HASH"}
        if lacking := needed - set(columns):
            raise self._part.source.error(f"the column {min(lacking)} is missing.", "header")
        if "EVENT" in columns:
            owners, hashes = Coded.of(columns["PROCESS"]), Coded.of(columns["SIGNAL"])
            enters, leaves, epochs = (
                matches(columns["EVENT"], f"^{e}$") for e in ("REGION_ENTRY", "REGION_EXIT", "EPOCH_COUNT")
            )
        else:  # version 1 marks an entry by a progress of 0, and an exit by 1
            owners, hashes = Coded.of(columns["RANK"]), Coded.of(columns["REGION_HASH"])
            progress = self._faults.floats(columns["PROGRESS"], numbers)
            enters, leaves = progress == 0, progress == 1
            epochs = enters & np.array([_hash(text) == _EPOCH_HASH for text in hashes.texts])[hashes.codes]
        frame = np.full(len(hashes.texts), -1)
        for code in np.unique(hashes.codes[enters | leaves]).tolist():
            frame[code] = self._frames.add(region) if (region := self._regions.frame(hashes.texts[code])) else -1
        frame = frame[hashes.codes]
        for code, owner in enumerate(owners.texts):
            rows = np.flatnonzero(owners.codes == code)
            epoch = self._epochs.get(owner, 0) + np.cumsum(epochs[rows])
            self._epochs[owner] = int(epoch[-1])
            kept = ((enters | leaves) & (frame >= 0))[rows]
            if len(rows := rows[kept]):
                named = np.where(enters[rows], frame[rows], self._frames.names()[frame[rows]])
                iteration = np.where(epoch[kept] > 0, epoch[kept], MISSING)
                events = make_events(time[rows], np.where(enters[rows], ENTER, LEAVE), named, iteration=iteration)
                self._timeline(owner).feed(events)

    def _timeline(self, process: str) -> Timeline:
        if process not in self._timelines:
            location = self._part.add_location(Location(node=self._host, process=process))
            self._timelines[process] = Timeline(self._part, self._frames, location)
        return self._timelines[process]

    def finish(self) -> None:
        for timeline in self._timelines.values():
            timeline.close()
