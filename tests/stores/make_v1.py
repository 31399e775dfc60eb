"""Made v1.zip: a store of format version 1, and one of each other file that hpcperf saves to read again.

The archive stands for what users hold, so it must never be made again. A later format gets a script and an archive of
its own. All the data is made up. Times are given in seconds from START.
"""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from contextlib import chdir
from datetime import UTC, datetime
from pathlib import Path

import dask
import msgspec
import otf2

import hpcperf
from hpcperf.model import power
from hpcperf.model.recording import Recording
from hpcperf.store.catalog import Catalog
from hpcperf.store.corrections import store_alignments
from hpcperf.store.manifest import Alignment, Ledger, Manifest, Merge, SensorCorrection
from hpcperf.store.segments import description
from hpcperf.store.warps import Warp

START, SECOND = 1_772_445_600, 10**9  # 2026-03-02T10:00:00Z
#: How far the clocks of the solver's rank 1, and of the inlet's sensor, are ahead.
RANK_AHEAD, INLET_AHEAD = 100, 3


def stamp(seconds):
    return datetime.fromtimestamp(START + seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


def meter(number):
    """Ten readings a second apart. The files go on from one another, from -20 s to 79 s, and the last adds 80 s."""
    times = range(10 * number - 20, 10 * number - 10 + (number == 9))
    return lines("time,node,power [W]", *(f"{stamp(t)}Z,cn{n},{100 + 100 * n}" for t in times for n in (1, 2)))


def member(rank):
    """It works for rank + 1 seconds, from 200 s on."""
    event = {"ph": "X", "name": "work", "ts": 200 * 10**6, "dur": (rank + 1) * 10**6, "pid": 1, "tid": 1}
    header = {"distributedInfo": {"rank": rank}, "host_name": "cn3", "baseTimeNanoseconds": START * SECOND}
    return json.dumps(header | {"traceEvents": [event]})


TEXTS = {
    "sacct.txt": lines(
        "JobID|JobName|User|State|Submit|Start|End|NodeList|NCPUS|ConsumedEnergyRaw",
        f"41|solver|u1|COMPLETED|{stamp(-70)}|{stamp(-10)}|{stamp(70)}|cn[1-2]|8|39000",
        f"41.batch|batch||COMPLETED|{stamp(-10)}|{stamp(-10)}|{stamp(70)}|cn1|4|15000",
        f"41.0|solver||COMPLETED|{stamp(0)}|{stamp(0)}|{stamp(60)}|cn[1-2]|8|29000",
        f"42|ensemble|u2|FAILED|{stamp(0)}|{stamp(190)}|{stamp(220)}|cn3|16|",
    ),
    "messages.log": lines(
        f"{stamp(5)}Z cn1 kernel: corrected 2 errors in bank 4",
        f"{stamp(25)}Z cn1 kernel: corrected 7 errors in bank 1",
        f"{stamp(75)}Z cn2 slurmd[88]: température élevée",
    ),
    "loads.csv": lines(
        "time,rank,variable,latency [ns]",
        f"{stamp(1)}Z,0,grid,100",
        f"{stamp(8)}Z,0,ghosts,200",
        f"{stamp(5 + RANK_AHEAD)}Z,1,grid,400",
    ),
    "profile.0.0.0": lines(
        "2 templated_functions_MULTI_TIME",
        "# Name Calls Subrs Excl Incl ProfileCalls #",
        '"main" 1 3 2000000 9000000 0 GROUP="TAU_DEFAULT" ',
        '"dot" 3 0 7000000 7000000 0 GROUP="TAU_DEFAULT" ',
        "0 aggregates",
    ),
    "inlet.csv": lines("time,node,inlet [F]", *(f"{stamp(t + INLET_AHEAD)}Z,cn3,{t - 132}" for t in range(200, 219))),
    "stray.csv": lines("time,node,power [W]", *(f"{stamp(t)}Z,cn9,1000" for t in range(5))),
    "site.toml": lines(
        'timezone = "Europe/Berlin"',
        'energy = {price = 0.36, currency = "EUR"}',
        'nodes = [{hosts = "cn1", rack = "r1", room = "hall"}, {hosts = "cn[2-3]", rack = "r2", room = "hall"}]',
        'sensors = [{name = "inlet", valid = [0, 85.5]}]',
    ),
    **{f"meter{number}.csv": meter(number) for number in range(10)},
    **{f"member{rank}.json": member(rank) for rank in range(16)},
}
PROGRAM = """
import hpcperf
for step in hpcperf.iterations(range(3)):
    with hpcperf.phase("solve"):
        hpcperf.value(residual=2.0**-step)
"""


def write_solver(folder):
    """Six iterations of 10 s in main: solve, for 6 s on rank 0 and 4 s on rank 1, and then halo.

    In halo, rank 0 sends 800 bytes at 6 s, which rank 1 has by 7 s, and both are in a barrier from 9 s. Solving
    misses the cache 1,000 times a second.
    """
    with otf2.writer.open(folder, timer_resolution=SECOND) as writer:
        writer._first_timestamp, writer._last_timestamp, writer._realtime_timestamp = 0, 0, START
        defined = writer.definitions
        machine = defined.system_tree_node("cluster", class_name="machine")
        nodes = [defined.system_tree_node(f"cn{rank + 1}", "node", machine) for rank in (0, 1)]
        groups = [defined.location_group(f"rank {rank}", system_tree_parent=nodes[rank]) for rank in (0, 1)]
        threads = [defined.location("main", group=group) for group in groups]
        defined.group("", otf2.GroupType.COMM_LOCATIONS, otf2.Paradigm.MPI, members=threads)
        everyone = defined.group("world", otf2.GroupType.COMM_GROUP, otf2.Paradigm.MPI, members=[0, 1])
        world = defined.comm("world", group=everyone)
        counter = defined.metric_member(
            "PAPI_L2_TCM", metric_mode=otf2.MetricMode.ACCUMULATED_START, unit="#", value_type=otf2.Type.UINT64
        )
        misses = defined.metric_class((counter,), occurrence=otf2.MetricOccurrence.SYNCHRONOUS_STRICT)
        iteration = defined.parameter("iteration", parameter_type=otf2.ParameterType.INT64)
        for rank, solving in enumerate((6, 4)):
            events = [(0, "enter", "main")]
            for step in range(6):
                if rank == 0:
                    exchange = [(6, "enter", "MPI_Send"), (6, "mpi_send", 1, world, 7, 800), (7, "leave", "MPI_Send")]
                else:
                    exchange = [(4, "enter", "MPI_Recv"), (7, "mpi_recv", 0, world, 7, 800), (7, "leave", "MPI_Recv")]
                own = [
                    (0, "enter", "solve"),
                    (0, "parameter_int", iteration, step),
                    (solving, "leave", "solve"),
                    (solving, "enter", "halo"),
                    *exchange,
                    (9, "enter", "MPI_Barrier"),
                    (10, "mpi_collective_end", otf2.CollectiveOp.BARRIER, world, 2**32 - 1, 0, 0),
                    (10, "leave", "MPI_Barrier"),
                    (10, "leave", "halo"),
                ]
                events += [(10 * step + time, *rest) for time, *rest in own]
            out = writer.event_writer_from_location(threads[rank])
            for time, kind, *details in [*events, (60, "leave", "main")]:
                ticks = (time + RANK_AHEAD * rank) * SECOND
                if kind in ("enter", "leave"):
                    out.metric(ticks, misses, [1000 * (time // 10 * solving + min(time % 10, solving))])
                    flags = otf2.RegionFlag.PHASE if details[0] in ("solve", "halo") else otf2.RegionFlag.NONE
                    details = [defined.region(details[0], region_flags=flags)]
                getattr(out, kind)(ticks, *details)


def make_store(root):
    write_solver("solver")
    for name, text in TEXTS.items():
        Path(name).write_text(text, encoding="utf-8")
    with dask.config.set({"hpcperf.chunk-rows": 16}):  # so that columns are sharded
        hpcperf.ingest(root, "solver", run="solver", set="size=30")
    hpcperf.ingest(root, "loads.csv", run="solver", format="samples")
    hpcperf.align(root, run="solver", apply=True)
    for number in range(10):  # so many that they are merged
        hpcperf.ingest(root, f"meter{number}.csv")
    hpcperf.ingest(root, "member*.json", run="ensemble")  # so many that they are packed
    hpcperf.ingest(root, "profile.0.0.0", run="profiled")
    hpcperf.ingest(root, "sacct.txt", "messages.log", "inlet.csv", "stray.csv")
    hpcperf.remove(root, source="stray.csv")
    hpcperf.ingest(root, site="site.toml")
    # An offset that align estimates for a sensor is no round number, so this one is stated.
    catalog = Catalog.open(root)
    inlet = [part.source_id for part in catalog.parts if part.source.name == "inlet.csv"]
    warp = Warp(tuple((START + t + INLET_AHEAD) * SECOND for t in (200, 216)), (INLET_AHEAD * SECOND,) * 2)
    traces = [part.source_id for part in catalog.run("ensemble").parts]
    correction = SensorCorrection("inlet.csv", inlet, ["cn3"], warp, error=0)
    store_alignments(root, catalog.segments, [Alignment("ensemble", sources=traces, sensors=[correction])])


def forget_where_it_was_made(root, folder):
    for kind, pattern in ((Manifest, "segments/*/zarr.json"), (Merge, "derived/merge.*/zarr.json")):
        for path in root.glob(pattern):
            described = json.dumps(json.loads(path.read_text())["attributes"]["hpcperf"]).replace(str(folder), "/data")
            path.write_text(description(msgspec.json.decode(described, type=kind)))


def make_recording(folder):
    folder.mkdir()
    (folder / "marked.json").write_bytes(msgspec.json.encode(Recording(run="marked", program="marked")))
    (folder / ".node-cn4-0").touch()  # so that no sampler reads this machine's sensors
    variables = {"HPCPERF_SPOOL": str(folder), "SLURMD_NODENAME": "cn4"}
    subprocess.run([sys.executable, "-c", PROGRAM], env=os.environ | variables, check=True)


def fields_of(kind, path=""):
    """Every name in a description with its default, if it has one, and every word that a name can hold."""
    if isinstance(kind, msgspec.inspect.StructType):
        for field in kind.fields:
            default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
            own = f"{path}.{field.encode_name}"
            yield own if field.required else f"{own} = {msgspec.json.encode(default).decode()}"
            yield from fields_of(field.type, own)
    elif isinstance(kind, msgspec.inspect.EnumType | msgspec.inspect.LiteralType):
        yield from (f"{path} can be {word}" for word in getattr(kind, "values", None) or kind.cls)
    else:
        inner = [getattr(kind, name, ()) for name in ("types", "item_types", "item_type", "key_type", "value_type")]
        for entry in inner:
            for one in entry if isinstance(entry, tuple) else [entry]:
                yield from fields_of(one, path)


def all_fields():
    kinds = {"manifest": Manifest, "ledger": Ledger, "merge": Merge, "recording": Recording}
    kinds |= {"plan": power.Plan, "profile": power.NodeProfile}
    return {line for name, kind in kinds.items() for line in fields_of(msgspec.inspect.type_info(kind), name)}


def main(archive):
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        out = Path("out").resolve()
        make_store(out / "site.zarr")
        forget_where_it_was_made(out / "site.zarr", out.parent)
        make_recording(out / "recording")
        power.write(power.Plan(phases={"solve": 2.4e9, "halo": 1.2e9}, durations={"halo": 4}), out / "plan.json")
        timing = power.Measurement(pattern="compute", mix={"compute": 1}, frequency=2.4e9, time=0.5, power=180)
        power.write(power.NodeProfile(measurements=[timing], idle=[power.IdlePower(power=60)]), out / "profile.json")
        (out / "fields.txt").write_text(lines(*sorted(all_fields())))
        with zipfile.ZipFile(archive, "x", zipfile.ZIP_DEFLATED, compresslevel=9) as packed:
            for path in sorted(out.rglob("[!.]*")):
                if path.is_file():
                    packed.write(path, path.relative_to(out))


if __name__ == "__main__":
    main(Path(__file__).resolve().with_name("v1.zip"))
