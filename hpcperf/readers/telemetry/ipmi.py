"""Logs of `ipmitool sdr`, `sdr elist`, `sensor` and `dcmi power reading`, with a time stamp before each listing."""

import re
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from hpcperf.model.errors import listing
from hpcperf.model.metrics import Kind, quantity_of
from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.units import BASE_UNITS, find_unit
from hpcperf.readers.part import Part
from hpcperf.readers.tables.cells import Coded, distinct
from hpcperf.readers.tables.groups import Key
from hpcperf.readers.telemetry.channels import SKIPPED, Channels, Reading, TrackIndex
from hpcperf.readers.telemetry.lines import LineFaults, Lines, read_lines
from hpcperf.readers.telemetry.stamps import Stamps

_DCMI_POWER = "DCMI Power"
_MEASUREMENT = re.compile(r"(-?\d+(?:\.\d+)?) ([^,]+?)(?:,.*)?")
_NO_READING = ("no reading", "disabled", "na", "ns")
_DCMI_READING = re.compile(r"Instantaneous power reading:\s*(\d+) Watts")
_DCMI_REST = re.compile(r"(Minimum|Maximum|Average|Sampling).* period:|Power reading state is:\s*activated")
_TOOL_ERROR = re.compile(r"(?i)error|could not|unable to|failed|no data available|no response")
_EMBEDDED_STAMP = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\d[T_ ]\d\d:\d\d(:\d\d([.,]\d+)?)?( ?[AP]M\b)?( ?(Z\b|[-+]\d\d(:?\d\d)?\b|[A-Z]{3,5}\b))?"
    r"|(?<![\w.])\d{10}(\d{3}){0,3}(\.\d+)?(?!\w)"
)
_AROUND_STAMP = re.compile(r"(?i)^\W*((time ?stamp|time|date)\b\W*)?|\W*$")
_HOST = re.compile(r"\b[A-Za-z][A-Za-z.-]*\d[\w.-]*")
_NO_STAMP = "no time stamp stands before its listing"
#: No BMC lists this many sensors, so lines that still wait for their stamp can be let go.
_LONGEST_LISTING = 100_000


class _Role(IntEnum):
    SENSOR = 0
    STAMP = 1
    BMC_STAMP = 2
    DCMI_OFF = 3
    NO_NUMBER = 4
    ERROR = 5
    UNKNOWN = 6


class _Line(NamedTuple):
    role: _Role
    text: str = ""  # a sensor's name, or a stamp
    value: float = np.nan
    unit: str | None = None  # None where the line does not show it
    host: str = ""  # a word beside a stamp that may name a node


def _sensor(cells: list[str]) -> _Line | None:
    if len(cells) == 3 and re.fullmatch(r"[a-z]{2,3}", cells[2]):
        written = cells[1]
    elif len(cells) == 5 and re.fullmatch(r"\w\wh", cells[1]):
        written = cells[4]
    elif len(cells) == 10:
        if cells[1] == "na" and cells[2] not in ("discrete", ""):
            return _Line(_Role.SENSOR, cells[0], unit=_unit(cells[2]))
        written = cells[1] if cells[1] == "na" else f"{cells[1]} {cells[2] or 'unspecified'}"
    else:
        return None
    if measured := _MEASUREMENT.fullmatch(written):
        return _Line(_Role.SENSOR, cells[0], float(measured[1]), _unit(measured[2]))
    # A sensor in another state still takes its place among those of its name.
    is_missing = written.lower() in _NO_READING and "discrete" not in cells
    return _Line(_Role.SENSOR, cells[0], unit=None if is_missing else "discrete")


def _unit(written: str) -> str:
    return known.symbol if (known := find_unit(written)) else "" if written == "unspecified" else written


def _classify(text: str) -> _Line:
    if sensor := _sensor([cell.strip() for cell in text.split("|")]):
        return sensor
    text = text.strip()
    if power := _DCMI_READING.match(text):
        return _Line(_Role.SENSOR, _DCMI_POWER, float(power[1]), "W")
    if text.startswith("IPMI timestamp:"):
        return _Line(_Role.BMC_STAMP, text.partition(":")[2].partition("Sampling")[0].strip())
    if re.match(r"Power reading state is:\s*deactivated", text):
        return _Line(_Role.DCMI_OFF)
    if _DCMI_REST.match(text) or not re.search(r"\w", text):
        return _Line(_Role.NO_NUMBER)
    if stamp := _EMBEDDED_STAMP.search(text):
        return _Line(_Role.STAMP, stamp[0], host=" ".join(_HOST.findall(text.replace(stamp[0], " "))))
    if _TOOL_ERROR.search(text):
        return _Line(_Role.ERROR)
    return _Line(_Role.STAMP, _AROUND_STAMP.sub("", text)) if re.search(r"\d:\d\d", text) else _Line(_Role.UNKNOWN)


def _classified(lines: Lines) -> pd.DataFrame:
    """A log repeats few lines many times, so each is parsed once."""
    texts, codes = distinct(lines.texts)
    parsed = pd.DataFrame(map(_classify, texts.to_pylist()), columns=_Line._fields).fillna({"unit": "?"})
    return parsed.take(codes).assign(number=lines.numbers)


def read(part: Part) -> None:
    log = _Log(part)
    held = None
    for block in read_lines(part.source, log.faults):
        lines = pd.concat([held, _classified(block)], ignore_index=True)
        # The last listing may go on in the next block.
        is_stamp = lines["role"] == _Role.STAMP
        opens = np.flatnonzero(is_stamp if is_stamp.any() else lines["text"] == _DCMI_POWER)
        last = int(opens[-1]) if len(opens) else 0
        last = last if len(lines) - last < _LONGEST_LISTING else len(lines)
        log.add(lines[:last])
        held = lines[last:]
    if held is not None:
        log.add(held)
    log.finish()


class _Log:
    def __init__(self, part: Part) -> None:
        self._part, self.faults, self._stamps = part, LineFaults(part), Stamps(part)
        self._channels = Channels(part, "ipmi", ["occurrence"])
        self._index = TrackIndex(self._track)
        #: By name and occurrence. A line with no reading shows no unit.
        self._units: dict[tuple[str, int], str] = {}
        self._hosts: set[str] = set()
        self._has_stamps = self._bmc_clock = False

    def _track(self, key: Key) -> int:
        name, occurrence, unit = key
        if unit in ("?", "discrete"):
            return SKIPPED
        kind = None if quantity_of(name, unit) == "energy" else Kind.INSTANT
        return self._channels.track(Reading(name, unit, kind), labels={"occurrence": occurrence})

    def _times(self, lines: pd.DataFrame) -> tuple[Array, Array]:
        """Each line's listing, and each listing's time."""
        roles = lines["role"].to_numpy()
        self._has_stamps |= bool(np.any(roles == _Role.STAMP))
        self._bmc_clock = not self._has_stamps and (self._bmc_clock or bool(np.any(roles == _Role.BMC_STAMP)))
        is_stamp = roles == (_Role.BMC_STAMP if self._bmc_clock else _Role.STAMP)
        stamps = self._stamps.read(pa.array(lines["text"][is_stamp].tolist(), pa.string()))
        self.faults.drop(lines["number"].to_numpy()[is_stamp][stamps == MISSING], "it is not a time that can be read")
        self.faults.good += int(np.sum(stamps != MISSING))
        # DCMI prints the BMC's clock after the reading.
        listings = np.cumsum((lines["text"] == _DCMI_POWER).to_numpy() if self._bmc_clock else is_stamp)
        times = np.full(len(lines) + 1, MISSING)
        times[listings[is_stamp]] = stamps
        return listings, times

    def _require_one_host(self, lines: pd.DataFrame) -> None:
        for host, number in lines[lines["host"] != ""].drop_duplicates("host")[["host", "number"]].to_numpy():
            self._hosts.add(host)
            if len(self._hosts) > 1:
                cause = f"the stamps name several nodes ({listing(sorted(self._hosts))}), whose sensors would be mixed."
                raise self._part.source.error(f"{cause} Import a file for each, with --node.", f"line {number}")

    def add(self, lines: pd.DataFrame) -> None:
        self._require_one_host(lines)
        listings, times = self._times(lines)
        roles, numbers = lines["role"].to_numpy(), lines["number"].to_numpy()
        self.faults.drop(numbers[roles == _Role.UNKNOWN], "it is neither a sensor nor a time stamp")
        if len(errors := numbers[roles == _Role.ERROR]):
            self._part.note(
                "dropped", "ipmitool's error messages were left out", len(errors), self.faults.place(errors[0])
            )
        is_off = (lines["text"] == _DCMI_POWER) & np.isin(listings, listings[roles == _Role.DCMI_OFF])
        lines = lines.assign(listing=listings, time=times[listings], value=lines["value"].mask(is_off))
        sensors = _numbered(lines[roles == _Role.SENSOR])
        stamped = (sensors["time"] != MISSING) & sensors["is_first_listing"]
        self.faults.drop(sensors["number"][~stamped].to_numpy(), _NO_STAMP)
        self.faults.good += int(stamped.sum())
        if stamped.any():
            self._add_sensors(sensors[stamped])

    def _add_sensors(self, sensors: pd.DataFrame) -> None:
        sensor_codes, found = pd.MultiIndex.from_frame(sensors[["text", "occurrence"]]).factorize()
        shown = sensors[~sensors["unit"].isin(["?", "discrete"])].drop_duplicates(["text", "occurrence"])
        self._units |= {(name, nth): unit for name, nth, unit in shown[["text", "occurrence", "unit"]].to_numpy()}
        usual = np.array([self._units.get(key, _presumed_unit(key[0])) for key in found], object)
        units = np.where(sensors["unit"] == "?", usual[sensor_codes], sensors["unit"])
        columns = [pd.factorize(np.asarray(cells)) for cells in (sensors["text"], sensors["occurrence"], units)]
        tracks = self._index.of([Coded(list(map(str, texts)), codes) for codes, texts in columns], len(sensors))
        text = "Lines of sensors that give a state or nothing, and never a number, were left out"
        self._part.note("skipped", text, np.isin(units, ["?", "discrete"]).sum())
        self._channels.add(tracks, sensors["time"].to_numpy(), sensors["value"].to_numpy(float))

    def finish(self) -> None:
        if not self._has_stamps and not self._bmc_clock:
            remedy = "Log it with a stamp on a line before each listing, as in: date +%s.%N; ipmitool sdr"
            raise self._part.source.error(f"ipmitool's output has no time stamps. {remedy}", "line 1")
        self.faults.report("ipmitool's output, with a time stamp on a line before each listing")
        if self._bmc_clock:
            self._part.note("assumed", "The log has no stamps of its own, so the BMC's clock was used")
        self._channels.finish()


def _presumed_unit(name: str) -> str:
    quantity = quantity_of(name, "")
    return BASE_UNITS[quantity] if quantity in ("power", "temperature") else "?"


def _numbered(sensors: pd.DataFrame) -> pd.DataFrame:
    """Number the sensors of one name in a listing. Where every name repeats, it is the listing that does."""
    by_name = sensors.groupby(["listing", "text"], sort=False)["number"]
    sensors = sensors.assign(occurrence=by_name.cumcount() + 1, repeats=by_name.transform("size"))
    by_listing = sensors.groupby("listing", sort=False)
    has_several_names = by_listing["number"].transform("size") > by_listing["repeats"].transform("max")
    listings = by_listing["repeats"].transform("min").where(has_several_names, 1)
    is_first = sensors["occurrence"] <= sensors["repeats"] // listings
    return sensors.assign(is_first_listing=is_first & ((sensors["text"] != _DCMI_POWER) | (sensors["occurrence"] == 1)))
