"""A GEOPM report: each host's totals by region. Version 1.0 wrote plain text, and later ones YAML of the same lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from hpcperf.model.contexts import ROOT
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import Columns, Location
from hpcperf.model.units import find_unit
from hpcperf.readers.part import Part
from hpcperf.readers.profiles import Totals, call_path
from hpcperf.readers.source import Source

UNMARKED, UNMARKED_HASH = "unmarked-region", 0x725E8066
_NEWEST_VERSION = 3
_EPOCH, _APPLICATION = "epoch", "application"
_TOTALS = {"Unmarked Totals": UNMARKED, "Epoch Totals": _EPOCH, "Application Totals": _APPLICATION}
_OLD_REGION = re.compile(r"Region (.*) \((0x[0-9a-fA-F]{1,16}|\d{1,20})\):")
_FIGURE = re.compile(r"(.+?)(?: \(([^()]*)\))?: +(-?(?:\d+\.?\d*(?:[eE][-+]?\d+)?|\.?nan))", re.IGNORECASE)
#: Together these cover a host once. Others, such as gpu-core-energy, lie within them.
_METERS = ("package-energy", "dram-energy", "gpu-energy")
#: In early versions, the one figure for all of them.
_ALL_METERS = "energy"
_METADATA = {"GEOPM Version": "geopm_version", "Start Time": "start_time", "Profile": "profile", "Agent": "agent"}
_METADATA |= {"Figure of Merit": "figure_of_merit"}


@dataclass
class Block:
    """A region's figures on one host, or the totals of its epochs or of the whole application."""

    host: str
    name: str
    is_total: bool = False
    hash: int | None = None
    figures: dict[tuple[str, str], float] = field(default_factory=dict)

    def figure(self, name: str) -> float:
        return next((value for (key, _), value in self.figures.items() if key == name), np.nan)


def check_version(source: Source, version: str) -> None:
    if not re.match(rf"v?[0-{_NEWEST_VERSION}]\.", version):
        raise source.error(
            f"it is of GEOPM {version!r}, and hpcperf reads versions up to {_NEWEST_VERSION}.x.", "line 1"
        )


def blocks_of(source: Source, metadata: dict[str, str]) -> Iterator[Block]:
    """By lines and not as YAML, which would take a hash for a number and refuses some that GEOPM has written."""
    host, block, depth = "", None, 0
    with source.open_text() as text:
        for line in text:
            indent, entry = len(line) - len(line.lstrip(" \t-")), line.strip().lstrip("- ")
            key, _, value = (piece.strip().strip('"') for piece in entry.partition(":"))
            if not entry:
                continue
            if block and indent >= depth and key != "region":
                if key == "hash" and re.fullmatch(r"0x[0-9a-fA-F]+|\d+", value):
                    block.hash = int(value, 16 if "x" in value else 10)
                elif figure := _FIGURE.fullmatch(entry):
                    block.figures[figure[1], figure[2] or ""] = float(figure[3].replace(".n", "n"))
                continue
            if block:
                yield block
            block, depth = _opened_by(host, entry, key, value), indent + (key != "region")
            if (key == "Host" and not indent) or (indent == 2 and not value and not block):
                host = value or key
            elif not indent and key in _METADATA:
                metadata[_METADATA[key]] = value
            elif entry.startswith("##### geopm "):
                metadata["geopm_version"] = entry.strip("# ").removeprefix("geopm ")
    if block:
        yield block


def _opened_by(host: str, entry: str, key: str, value: str) -> Block | None:
    if old := _OLD_REGION.fullmatch(entry):
        return Block(host, old[1], old[1] == _EPOCH, int(old[2], 16 if "x" in old[2] else 10))
    if key in _TOTALS:
        return Block(host, _TOTALS[key], _TOTALS[key] != UNMARKED)
    return Block(host, value) if key == "region" else None


def read(part: Part) -> None:
    hosts: dict[str, list[Block]] = {}
    for block in blocks_of(part.source, part.metadata):
        hosts.setdefault(block.host, []).append(block)
    check_version(part.source, part.metadata.get("geopm_version", ""))
    totals = Totals(part)
    for host, blocks in hosts.items():
        application = [block for block in blocks if block.is_total and block.name == _APPLICATION]
        if len(application) != 1 or not any(key.startswith("geopmctl") for key, _ in application[0].figures):
            cause = "its Application Totals are missing or repeated. Is the report cut off, or several in one file?"
            raise part.source.error(cause, f"host {host}")
        location = part.add_location(Location(node=host, process=f"node {host}"))
        regions = [block for block in blocks if not block.is_total]
        for block in regions:
            totals.add(location, [call_path(part, [block.name])], _region_columns(totals, block))
        if not regions:  # a program that marks none
            totals.add(location, [call_path(part, [UNMARKED])], _region_columns(totals, application[0]))
        elif rest := _rest(application[0], regions):
            totals.add(location, [ROOT], _figures(totals, rest))
        for block in (block for block in blocks if block.is_total):
            totals.add(location, [ROOT], _overlapping_columns(totals, block))
    part.note(
        "assumed", "A GEOPM report has one row a host, with its ranks' mean runtime and count; each host is one rank"
    )
    text = "energy adds the report's package, DRAM and GPU energy, and goes with sync-runtime and not with `duration`"
    part.note("assumed", text, metric="energy")


def _unit_and_kind(name: str, written: str) -> tuple[str, Kind]:
    """Figures that a user asked for have a signal's name, such as CPU_ENERGY@package-0, and no unit."""
    unit = known.symbol if (known := find_unit(written)) else written
    if not unit and (signal := re.search("ENERGY|POWER|TEMPERATURE|FREQUENCY|^TIME", name)):
        unit = {"ENERGY": "J", "POWER": "W", "TEMPERATURE": "degC", "FREQUENCY": "Hz", "TIME": "s"}[signal[0]]
    is_amount = unit in ("s", "J") or bool(re.search("^count$|CYCLES|INSTRUCTIONS|^PAPI_", name))
    return unit, Kind.EXCLUSIVE if is_amount else Kind.RATIO


def _name(name: str, unit: str) -> str:
    return f"{name}-percent" if unit == "%" else name


def _figures(totals: Totals, block: Block) -> Columns:
    columns: Columns = {}
    for (name, unit), value in block.figures.items():
        symbol, kind = _unit_and_kind(name, unit)
        # GEOPM writes 0 for the mean of a region that no sample fell in.
        is_unsampled = kind == Kind.RATIO and block.figure("sync-runtime") == 0 == value
        columns |= totals.metric(_name(name, unit), np.array([np.nan if is_unsampled else value]), symbol, kind)
    if measured := [block.figure(name) for name in _METERS if not np.isnan(block.figure(name))]:
        columns |= totals.metric("energy", np.array([sum(measured)]), "J")
    return columns


def _region_columns(totals: Totals, block: Block) -> Columns:
    columns = totals.duration(np.array([block.figure("runtime")]), "s") | totals.calls(
        np.array([block.figure("count")])
    )
    return _figures(totals, block) | columns


def _rest(application: Block, regions: list[Block]) -> Block | None:
    """Energy that the application used outside all regions, if it is more than the rounding to six digits."""
    rest = Block(application.host, "")
    for name in (*_METERS, _ALL_METERS):
        whole = application.figure(name)
        if (difference := whole - sum(block.figure(name) for block in regions)) > 1e-5 * whole:
            rest.figures[name, "J"] = difference
    return rest if rest.figures else None


def _overlapping_columns(totals: Totals, block: Block) -> Columns:
    """The epochs and the application cover the regions' time again, so their figures have names of their own."""
    columns: Columns = {}
    for (name, unit), value in block.figures.items():
        columns |= totals.plain(f"{block.name}.{_name(name, unit)}", np.array([value]), *_unit_and_kind(name, unit))
    return columns
