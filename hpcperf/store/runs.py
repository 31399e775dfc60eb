"""A run: the parts that were imported under one name, joined through their small tables."""

import hashlib
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
from msgspec import structs

from hpcperf.model.activity import INACTIVE
from hpcperf.model.contexts import ContextTree
from hpcperf.model.shapes import MISSING, NONE, Array, Location, Shape, natural_order
from hpcperf.model.site import TOPOLOGY_KEYS, Site
from hpcperf.model.times import Clock
from hpcperf.store.manifest import PartInfo, SourceId, SourceInfo
from hpcperf.store.segments import Segment
from hpcperf.store.tables import Table
from hpcperf.store.warps import Warp

LOCATION_KEYS = ("node", "rank", "thread", "location_kind", "device", *TOPOLOGY_KEYS)


@dataclass(eq=False)
class StoredPart:
    segment: Segment
    info: PartInfo
    #: The corrections of clocks that are in force, by track. They act on stored times, before the shift.
    location_warps: dict[int, Warp] = field(default_factory=dict)
    series_warps: dict[int, Warp] = field(default_factory=dict)
    #: The run whose clock an alignment has put it on, if it was imported with none.
    joined_run: str | None = None

    @property
    def run(self) -> str | None:
        return self.joined_run or self.segment.manifest.run

    @property
    def source_id(self) -> SourceId:
        return self.segment.name, self.info.source

    @property
    def source_ids(self) -> tuple[SourceId, ...]:
        """A merged part has several."""
        return self.segment.covers or (self.source_id,)

    @property
    def sources(self) -> list[SourceInfo]:
        return self.segment.manifest.sources if self.segment.covers else [self.source]

    @cached_property
    def identity(self) -> tuple[str, str, int, str]:
        """Equal for two parts if and only if they read the same, corrections included. It can be sorted, too."""
        corrections = self.location_warps, self.series_warps, self.joined_run
        digest = hashlib.sha256(msgspec.json.encode([*corrections, self.info.clock])).hexdigest()[:16]
        return self.segment.name, self.info.name, self.info.shift, digest if any(corrections) else ""

    @property
    def source(self) -> SourceInfo:
        return self.segment.manifest.sources[self.info.source]

    @property
    def timebase(self) -> str:
        """Times can be compared if and only if they have the same timebase."""
        if self.info.clock == Clock.UTC:
            return "UTC"
        owner = f"run {self.run}" if self.run else self.source.path or self.source.sha256
        return f"the {self.info.clock} clock of {owner}"

    @cached_property
    def tables(self) -> dict[Shape, Table]:
        folder: Path = self.segment.folder / self.info.group
        return {shape: Table(folder, self.info, shape, self._warps(shape)) for shape in self.info.tables}

    def _warps(self, shape: Shape) -> dict[int, Warp]:
        if shape == "series":
            return self.series_warps
        return self.location_warps if self.location_warps and self.is_timed(shape) else {}

    def is_timed(self, shape: Shape) -> bool:
        """A profile has times only if it is cut into windows of the wall clock."""
        if shape == "profiles":
            return bool(self.info.tables[shape].blocks.last[-1])
        return shape in ("states", "samples", "messages", "series")


@dataclass(eq=False)
class RunTable:
    """A table, with the maps from its part's ids to the run's."""

    part: StoredPart
    table: Table
    locations: Array  # by track
    contexts: Array

    @cached_property
    def keeps_ids(self) -> bool:
        """Whether the part's context ids are the run's."""
        return bool(np.array_equal(self.contexts, np.arange(len(self.contexts))))


class Run:
    def __init__(self, name: str, parts: list[StoredPart], site: Site) -> None:
        self.name, self._site = name, site
        #: The rows of the jobs that it may have run in. It is linked if there is just one.
        self.jobs: list[int] = []
        #: A meter imported beside the traces shares their clock, but does not set the run's extent.
        self.parts = [part for part in parts if part.info.is_trace] or parts
        self.metadata: dict[str, str] = {}
        for part in reversed(parts):
            self.metadata |= part.info.metadata
        for part in parts:
            self.metadata |= part.segment.manifest.options.get("set", {})
        self.locations, self.location_ids = _join_locations(parts)
        self.nodes = sorted(
            {location.node for location in self.locations}
            or {series.node for part in self.parts for series in part.info.series}
        )
        timed = [(part, table) for part in self.parts for shape, table in part.tables.items() if part.is_timed(shape)]
        traced = [part for part, table in timed if table.shape == "states"] or [part for part, _ in timed]
        self.timebases = sorted({part.timebase for part in traced})
        self.clock = traced[0].info.clock if traced else None
        extent = [table for part, table in timed if part.timebase in self.timebases]
        self.start = min((int(table.first.min()) for table in extent), default=0)
        self.end = max((int(table.last.max()) for table in extent), default=0)
        self._values: dict[str, Array] = {}
        self._setters: dict[str, Array] = {}

    @cached_property
    def _joined_trees(self) -> tuple[ContextTree, dict[StoredPart, Array]]:
        tree, ids = ContextTree(), {}
        grafted: dict[tuple[object, ...], Array] = {}
        for part in self.parts:
            if info := part.info.tables.get("contexts"):
                # In a pack, the ranks that have the same tree share its rows.
                key = (
                    part.segment,
                    part.info.group,
                    info.offset,
                    info.rows,
                    tuple(part.info.frames if part.info.pack else ()),
                )
                if key not in grafted:
                    table = part.tables["contexts"]
                    frames = [part.info.frames[frame] for frame in table.read_all("frame").tolist()]
                    grafted[key] = tree.graft(table.read_all("parent").tolist(), frames)
                ids[part] = grafted[key]
        return tree, ids

    @property
    def tree(self) -> ContextTree:
        return self._joined_trees[0]

    @cached_property
    def attributes(self) -> set[str]:
        return {frame.attribute for part in self.parts for frame in part.info.frames} - {""}

    @cached_property
    def parents(self) -> Array:
        return np.array(self.tree.parents, np.int32)

    @cached_property
    def subtrees(self) -> tuple[Array, Array]:
        return self.tree.subtrees()

    @cached_property
    def is_detected(self) -> bool:
        """Whether it holds nothing but phases that were detected from sensors."""
        return all(part.info.is_detected for part in self.parts)

    @cached_property
    def has_reduced_totals(self) -> bool:
        return any(place.rank is None for place in self.locations)

    @cached_property
    def column_names(self) -> set[str]:
        return {name for part in self.parts for table in part.info.tables.values() for name in table.columns}

    @cached_property
    def state_keys(self) -> frozenset[str]:
        """The integer columns of its states that are keys."""
        tables = (part.info.tables["states"] for part in self.parts if "states" in part.info.tables)
        keys = {name for table in tables for name, column in table.columns.items() if not column.metric}
        return frozenset(keys - {"time", "context", "call"} | {"iteration"})

    def has(self, shape: Shape) -> bool:
        return any(shape in part.info.tables for part in self.parts)

    def tables(self, shape: Shape) -> list[RunTable]:
        root_only = np.zeros(1, np.int32)
        return [
            RunTable(part, part.tables[shape], self.location_ids[part], self._joined_trees[1].get(part, root_only))
            for part in self.parts
            if shape in part.tables
        ]

    @cached_property
    def state_blocks(self) -> dict[int, list[tuple[RunTable, int]]]:
        """Each location's blocks of states, in time order."""
        blocks: dict[int, list[tuple[RunTable, int]]] = {}
        for states in self.tables("states"):
            for block, location in enumerate(states.locations[states.table.track].tolist()):
                blocks.setdefault(location, []).append((states, block))
        for found in blocks.values():
            found.sort(key=lambda entry: (entry[0].table.first[entry[1]], entry[0].table.end[entry[1]]))
        return blocks

    def blocks_between(self, location: int, start: int, end: int) -> list[tuple[RunTable, int]]:
        """A location's blocks of states that are in force at some time in [start, end)."""
        blocks = self.state_blocks.get(location, [])
        low = bisect_right(blocks, start, key=lambda entry: entry[0].table.end[entry[1]])
        return blocks[low : bisect_left(blocks, end, key=lambda entry: entry[0].table.first[entry[1]])]

    def context_values(self, key: str) -> Array:
        if key not in self._values:
            self._values[key] = self.tree.values(key)
        return self._values[key]

    def context_defines(self, key: str) -> Array:
        if key not in self._setters:
            self._setters[key] = self.tree.defines(key)
        return self._setters[key]

    @cached_property
    def is_busy(self) -> Array:
        """Whether a location that is in each context is at work in a region."""
        activity = self.context_values("activity")
        return np.asarray((activity != NONE) & (activity != INACTIVE))

    @cached_property
    def marks_phases(self) -> bool:
        return any(frame.phase for part in self.parts for frame in part.info.frames)

    @cached_property
    def location_values(self) -> dict[str, Array]:
        places = self.locations
        topology = {node: self._site.place_of(node) for node in self.nodes}
        return {
            **{key: np.array([topology[p.node].get(key, NONE) for p in places], object) for key in TOPOLOGY_KEYS},
            "rank": np.array([MISSING if place.rank is None else place.rank for place in places], np.int64),
            "node": np.array([place.node or NONE for place in places], object),
            "thread": np.array([place.thread or NONE for place in places], object),
            "location_kind": np.array([place.kind for place in places], object),
            "device": np.array([place.device or NONE for place in places], object),
        }


def _join_locations(parts: list[StoredPart]) -> tuple[list[Location], dict[StoredPart, Array]]:
    """One list for the run, by rank, each rank's main thread first. That is the first that a trace lists."""
    traced_first = sorted(parts, key=lambda part: "states" not in part.info.tables)
    main_threads: dict[int | None, str] = {}
    nodes: dict[int | None, str] = {}
    for part in traced_first:
        for place in part.info.locations:
            if place.kind == "thread" and place.thread:
                main_threads.setdefault(place.rank, place.thread)
            if place.node:
                nodes.setdefault(place.rank, place.node)

    def identity(place: Location) -> tuple[int | None, str, str, str]:
        unnamed = main_threads.get(place.rank, "" if place.rank is None else "0")
        return place.rank, place.kind, place.device, place.thread or unnamed

    def order(place: Location) -> tuple[object, ...]:
        secondary = place.thread != main_threads.get(place.rank)
        return place.rank or 0, place.kind != "thread", secondary, place.device, natural_order(place.thread)

    joined: dict[tuple[int | None, str, str, str], Location] = {}
    for part in traced_first:
        for place in part.info.locations:
            key = identity(place)
            joined.setdefault(key, structs.replace(place, thread=key[3], node=place.node or nodes.get(place.rank, "")))
    locations = sorted(joined.values(), key=order)
    index = {identity(place): position for position, place in enumerate(locations)}
    return locations, {
        part: np.array([index[identity(place)] for place in part.info.locations], np.int32) for part in parts
    }
