"""Writes the stencil's events as an OTF2 archive, laid out as Score-P does it."""

import hashlib
import sys
from pathlib import Path
from typing import Any

import _otf2
import otf2

from hpcperf.model.times import SECOND
from hpcperf.simulate.stencil import HALO_BYTES, PHASES, RESIDUAL_BYTES, Rank

_COUNTERS = {"PAPI_L3_TCM": "Level 3 cache misses", "PAPI_TOT_INS": "Instructions completed"}
_ROLES = {"MPI_Send": "POINT2POINT", "MPI_Recv": "POINT2POINT", "MPI_Allreduce": "COLL_ALL2ALL", "timestep": "LOOP"}
_TAG = 1


def write_trace(anchor: Path, ranks: list[Rank]) -> None:
    start = ranks[0].events[0].time
    with otf2.writer.open(str(anchor.parent), archive_name=anchor.stem, timer_resolution=SECOND) as archive:
        _otf2.Archive_SetCreator(archive.handle, "hpcperf's simulator")
        defined = _Definitions(archive.definitions, ranks)
        for rank, location in zip(ranks, defined.locations, strict=True):
            _write_events(archive.event_writer_from_location(location), defined, rank, start)
        # The package stamps an archive with the time of writing, and has no public way to give another.
        archive._realtime_timestamp = start // SECOND
    _derive_trace_id(anchor)


class _Definitions:
    def __init__(self, registry: Any, ranks: list[Rank]) -> None:
        machine = registry.system_tree_node("simulated", class_name="machine")
        nodes = {
            name: registry.system_tree_node(name, class_name="node", parent=machine)
            for name in dict.fromkeys(rank.node for rank in ranks)
        }
        processes = [
            registry.location_group(f"MPI Rank {rank.number}", system_tree_parent=nodes[rank.node]) for rank in ranks
        ]
        self.locations = [registry.location("Master thread", group=process) for process in processes]
        mpi = {"paradigm": otf2.Paradigm.MPI, "members": self.locations}
        registry.group("MPI locations", group_type=otf2.GroupType.COMM_LOCATIONS, **mpi)
        everyone = registry.group("MPI_COMM_WORLD", group_type=otf2.GroupType.COMM_GROUP, **mpi)
        self.world = registry.comm("MPI_COMM_WORLD", group=everyone)
        self.regions = {
            name: registry.region(
                name,
                region_role=getattr(otf2.RegionRole, _ROLES.get(name, "FUNCTION")),
                paradigm=otf2.Paradigm.MPI if name.startswith("MPI_") else otf2.Paradigm.USER,
                region_flags=otf2.RegionFlag.PHASE if name in PHASES else otf2.RegionFlag.NONE,
            )
            for name in dict.fromkeys(event.region for event in ranks[0].events)
        }
        self.iteration = registry.parameter("iteration", parameter_type=otf2.ParameterType.INT64)
        members = [
            registry.metric_member(
                name,
                description=description,
                metric_type=otf2.MetricType.PAPI,
                metric_mode=otf2.MetricMode.ACCUMULATED_START,
                value_type=otf2.Type.UINT64,
                unit="#",
            )
            for name, description in _COUNTERS.items()
        ]
        self.counters = registry.metric_class(
            members, occurrence=otf2.MetricOccurrence.SYNCHRONOUS_STRICT, recorder_kind=otf2.RecorderKind.CPU
        )


def _write_events(writer: Any, defined: _Definitions, rank: Rank, start: int) -> None:
    for event in rank.events:
        tick = event.time - start
        match event.kind:
            case "enter" | "leave":
                writer.metric(tick, defined.counters, [event.misses, event.instructions])
                (writer.enter if event.kind == "enter" else writer.leave)(tick, defined.regions[event.region])
            case "iteration":
                writer.parameter_int(tick, defined.iteration, event.number)
            case "send":
                writer.mpi_send(tick, event.number, defined.world, _TAG, HALO_BYTES)
            case "receive":
                writer.mpi_recv(tick, event.number, defined.world, _TAG, HALO_BYTES)
            case "collective begin":
                writer.mpi_collective_begin(tick)
            case "collective end":
                operation, root = otf2.CollectiveOp.ALLREDUCE, otf2.CollectiveRoot.NONE.value
                writer.mpi_collective_end(tick, operation, defined.world, root, RESIDUAL_BYTES, RESIDUAL_BYTES)


def _derive_trace_id(anchor: Path) -> None:
    """OTF2 draws an archive's id at random. One that follows from the events makes the files repeatable."""
    reader = _otf2.Reader_Open(str(anchor))
    drawn = _otf2.Reader_GetTraceId(reader).to_bytes(8, sys.byteorder)
    _otf2.Reader_Close(reader)
    events = b"".join(path.read_bytes() for path in sorted(anchor.with_suffix("").glob("*.evt")))
    anchor.write_bytes(anchor.read_bytes().replace(drawn, hashlib.sha256(events).digest()[:8]))
