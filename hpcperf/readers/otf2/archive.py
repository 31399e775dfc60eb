"""What an archive's definitions mean: its clock, ranks, nodes, regions and communicators."""

import re
from collections.abc import Iterable
from pathlib import Path

import _otf2
import numpy as np

from hpcperf.model import activity
from hpcperf.model.shapes import MISSING, Array, Location
from hpcperf.model.times import EARLIEST_UNIX_TIME, LATEST, SECOND
from hpcperf.readers.otf2.definitions import Record, read_definitions
from hpcperf.readers.source import Source

_ACTIVITIES = {
    getattr(_otf2, f"REGION_ROLE_{role}").value: name
    for name, roles in {
        activity.SYNCHRONIZATION: "BARRIER IMPLICIT_BARRIER TASK_WAIT THREAD_WAIT",
        activity.COMMUNICATION: "COLL_ONE2ALL COLL_ALL2ONE COLL_ALL2ALL POINT2POINT DATA_TRANSFER",
        activity.IO: "FILE_IO FILE_IO_METADATA",
        activity.COMPUTE: "TASK TASK_UNTIED KERNEL",  # a task that runs inside a barrier is not waiting
    }.items()
    for role in roles.split()
}
#: Score-P can fill the time between a device's kernels with these.
_IDLE_REGIONS = {"COMPUTE IDLE", "GPU IDLE"}
_STREAM, _RECORDER = _otf2.LOCATION_TYPE_ACCELERATOR_STREAM.value, _otf2.LOCATION_TYPE_METRIC.value


class Archive:
    def __init__(self, source: Source) -> None:
        assert source.path is not None
        self.folder = source.path.with_suffix("")
        found = read_definitions(source)
        self._groups = found["Group"]  # a list, since EZTrace gives two groups one id
        self._domains = {(record["ref"], record["domain"]) for record in found["SystemTreeNodeDomain"]}
        #: Definitions by type and id.
        self.defined = {
            kind: {record["ref"]: record for record in records if "ref" in record} for kind, records in found.items()
        }
        clock = found["ClockProperties"][-1]
        self._ticks_per_second, self._first_tick = clock["ticks_per_second"], clock["global_offset"]
        #: Unix time of time 0, or 0 if the archive has no wall clock.
        self.origin: int = clock["realtime"] if EARLIEST_UNIX_TIME < clock["realtime"] < LATEST else 0
        offset = self._first_tick * SECOND // self._ticks_per_second
        if not self.origin and EARLIEST_UNIX_TIME < offset < 4 * 10**18 and self._ticks_per_second in (10**6, 10**9):
            self.origin = offset  # the timer is gettimeofday or CLOCK_REALTIME
        self._members = {
            group["paradigm"]: group["members"]
            for group in self._groups
            if group["type"] == _otf2.GROUP_TYPE_COMM_LOCATIONS.value
        }
        self._ranks = self._rank_processes()
        self.locations = self._place_locations()

    def text(self, ref: int) -> str:
        return str(self.defined["String"].get(ref, {}).get("text") or "")

    def nanoseconds(self, ticks: Array) -> Array:
        """Times from the archive's global offset, to the nearest nanosecond."""
        elapsed = (ticks.view(np.uint64) - np.uint64(self._first_tick)).view(np.int64)
        if SECOND % self._ticks_per_second == 0:
            return np.asarray(elapsed * (SECOND // self._ticks_per_second))
        seconds, rest = np.divmod(elapsed, self._ticks_per_second)
        return np.asarray(seconds * SECOND + np.rint(rest * (SECOND / self._ticks_per_second)).astype(np.int64))

    def event_file(self, location: int) -> Path:
        return self.folder / f"{location}.evt"

    def event_bytes(self, location: int) -> int:
        return path.stat().st_size if (path := self.event_file(location)).is_file() else 0

    def has_events(self, location: int) -> bool:
        return bool(self.defined["Location"][location]["events"]) or self.event_file(location).exists()

    def is_recorder(self, location: int) -> bool:
        return bool(self.defined["Location"][location]["type"] == _RECORDER)

    def location_groups(self) -> list[list[int]]:
        """Locations that one task must read together: a stream needs the launches of its rank's threads."""
        groups = []
        for refs in self.by_rank(self.locations):
            has_streams = any(self.locations[ref].kind == "stream" for ref in refs)
            groups += [refs] if has_streams else [[ref] for ref in refs]
        return groups

    def by_rank(self, refs: Iterable[int]) -> list[list[int]]:
        ranks: dict[int | None, list[int]] = {}
        for ref in refs:
            ranks.setdefault(self.locations[ref].rank, []).append(ref)
        return list(ranks.values())

    def region(self, record: Record) -> tuple[str, bool, str]:
        """A region's name, whether it is a phase, and its activity if its role tells."""
        is_phase = bool(record["flags"] & _otf2.REGION_FLAG_PHASE.value)
        name = self.text(record["name"])
        return name, is_phase, activity.INACTIVE if name in _IDLE_REGIONS else _ACTIVITIES.get(record["role"], "")

    def host(self, node: int) -> str:
        """The host that a node of the system tree is, or is part of."""
        chain = self._ancestors(node)
        for record in chain:
            is_shared_memory = (record["ref"], _otf2.SYSTEM_TREE_DOMAIN_SHARED_MEMORY.value) in self._domains
            if is_shared_memory or self.text(record["class"]).lower() in ("node", "host", "hostname", "compute node"):
                return self.text(record["name"])
        # EZTrace's only tree node is the program, with the same text as name and class.
        is_host = len(chain) > 1 and chain[0]["name"] != chain[0]["class"]
        return self.text(chain[0]["name"]) if is_host else ""

    def device(self, node: int) -> str:
        for record in self._ancestors(node):
            if (record["ref"], _otf2.SYSTEM_TREE_DOMAIN_ACCELERATOR_DEVICE.value) in self._domains:
                name = self.text(record["name"])
                return match[0] if (match := re.search(r"\d+$", name)) else name
        return ""

    def process_place(self, group: int) -> Location:
        record = self.defined["LocationGroup"].get(group, {})
        node = record.get("parent", -1)
        return Location(self._ranks.get(self._process(group)), node=self.host(node), device=self.device(node))

    def world_ranks(self, communicator: int, own_rank: int | None) -> Array:
        """The run's rank for each rank of a communicator; for an inter-communicator, of its remote group."""
        sides = self.defined["InterComm"].get(communicator)
        refs = [sides["first"], sides["second"]] if sides else [self.defined["Comm"].get(communicator, {}).get("group")]
        candidates = [self._group_ranks(ref, own_rank) for ref in refs]
        remote = [ranks for ranks in candidates if own_rank not in ranks] if sides else candidates
        return np.array((remote or candidates)[0], np.int64)

    def _group_ranks(self, ref: int | None, own_rank: int | None) -> list[int]:
        group: Record = self.defined["Group"].get(ref, {})
        if group.get("type") == _otf2.GROUP_TYPE_COMM_SELF.value:
            return [MISSING if own_rank is None else own_rank]
        locations = self._members.get(group.get("paradigm"), [])
        is_global = not group or group["flags"] & _otf2.GROUP_FLAG_GLOBAL_MEMBERS.value
        if not is_global and group["type"] == _otf2.GROUP_TYPE_COMM_GROUP.value:
            locations = [locations[index] if index < len(locations) else -1 for index in group["members"]]
        ranks = (self.locations[ref].rank if ref in self.locations else None for ref in locations)
        return [MISSING if rank is None else rank for rank in ranks]

    def _ancestors(self, node: int) -> list[Record]:
        nodes = self.defined["SystemTreeNode"]
        chain: list[Record] = []
        while node in nodes and len(chain) <= len(nodes):
            chain.append(nodes[node])
            node = nodes[node]["parent"]
        return chain

    def _process(self, group: int) -> int:
        """The location group of the process that a group is, or that created it."""
        creator = self.defined["LocationGroup"].get(group, {}).get("creator", group)
        return int(creator if creator in self.defined["LocationGroup"] else group)

    def _rank_processes(self) -> dict[int, int]:
        """A process's rank is its position in MPI's group of locations. The others follow, by id."""
        locations = self.defined["Location"]
        listed = self._members.get(_otf2.PARADIGM_MPI.value) or self._members.get(_otf2.PARADIGM_SHMEM.value, [])
        ranks: dict[int, int] = {}
        for rank, ref in enumerate(listed):
            if ref in locations:
                ranks.setdefault(self._process(locations[ref]["group"]), rank)
        working = {self._process(record["group"]) for record in locations.values() if record["type"] != _RECORDER}
        return ranks | {process: len(listed) + n for n, process in enumerate(sorted(working - set(ranks)))}

    def _place_locations(self) -> dict[int, Location]:
        places: dict[int, Location] = {}
        threads: dict[int | None, int] = {}
        names: set[tuple[int | None, str]] = set()
        for ref, record in sorted(self.defined["Location"].items()):
            place = places[ref] = self.process_place(record["group"])
            if record["type"] == _STREAM:
                name = self.text(record["name"])
                place.kind, place.thread = "stream", name if name and (place.rank, name) not in names else str(ref)
                names.add((place.rank, name))
                # Before OTF2 3.0 only the name tells the device, as in CUDA[1:7].
                place.device = place.device or (match[1] if (match := re.search(r"\[(\d+)[:\]]", name)) else "")
            elif record["type"] != _RECORDER:
                threads[place.rank] = threads.get(place.rank, -1) + 1
                place.thread = str(threads[place.rank])
        return places
