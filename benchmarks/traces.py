"""Large traces for the benchmarks: LAMMPS under EZTrace, and simulated ones in OTF2, Caliper and trace-event JSON."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import numpy as np

#: One iteration of the simulated program, as (enters, region). The outer regions are its phases.
ITERATION = [
    (True, "solve"), (True, "stencil"), (False, "stencil"), (True, "dot"), (False, "dot"), (False, "solve"),
    (True, "exchange"), (True, "MPI_Waitall"), (False, "MPI_Waitall"), (False, "exchange"),
]  # fmt: skip
PHASES = ("solve", "exchange")
_BATCH_ITERATIONS = 100_000


def stamps(rank, iterations):
    """A rank's times in nanoseconds, in batches with a row for each iteration and a column for each of its events."""
    random, now = np.random.default_rng(rank), 0
    for done in range(0, iterations, _BATCH_ITERATIONS):
        count = min(_BATCH_ITERATIONS, iterations - done)
        times = now + np.cumsum(random.integers(200, 20_000, count * len(ITERATION)))
        now = int(times[-1])
        yield times.reshape(count, -1)


def seconds_by_phase(ranks, iterations):
    """The right answer for a simulated trace."""
    totals = dict.fromkeys(PHASES, 0)
    for times in (times for rank in range(ranks) for times in stamps(rank, iterations)):
        for phase in PHASES:
            lengths = times[:, ITERATION.index((False, phase))] - times[:, ITERATION.index((True, phase))]
            totals[phase] += int(lengths.sum())
    return {phase: total / 1e9 for phase, total in totals.items()}


def trace_lammps(folder, steps):
    """The `melt` example on 500 atoms and four ranks, which gives 263 events a step."""
    folder.mkdir()
    listed = subprocess.run(["dpkg", "-L", "lammps-examples"], check=True, capture_output=True, text=True).stdout
    script = Path(next(path for path in listed.split() if path.endswith("examples/melt/in.melt"))).read_text()
    script = re.sub(r"(?m)^run.*", f"run {steps}", script.replace("0 10 0 10 0 10", "0 5 0 5 0 5"))
    (folder / "in.melt").write_text(script)
    mpirun = (
        "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader "
        "--mca mpi_yield_when_idle 1 -np 4 eztrace -t openmpi lmp -in in.melt -log none"
    )
    # mpirun listens on every interface, so it gets a network that has only loopback.
    private = ["unshare", "--map-root-user", "--net", "--uts", "sh", "-c"]
    command = [*private, f"ip link set lo up && hostname localhost && setsid -w {mpirun}"]
    subprocess.run(command, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True, capture_output=True)
    return folder / "lmp_trace" / "eztrace_log.otf2"


def write_otf2(folder, ranks, iterations, functions=0, numbered=False):
    """With `functions`, each call of `stencil` is of one of that many. `numbered` gives iterations their numbers."""
    import _otf2
    import numba
    import otf2

    def c_function(name, *arguments):
        common = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_uint32
        return ctypes.CFUNCTYPE(ctypes.c_int, *common, *arguments)((f"OTF2_EvtWriter_{name}", _otf2.Config.conf.lib))

    enter, leave, parameter = c_function("Enter"), c_function("Leave"), c_function("ParameterInt", ctypes.c_int64)

    @numba.njit
    def write(handle, times, enters, regions, first):
        for row in range(len(times)):
            for event in range(len(enters)):
                if enters[event]:
                    enter(handle, 0, times[row, event], regions[row, event])
                else:
                    leave(handle, 0, times[row, event], regions[row, event])
                if numbered and event == 0:
                    parameter(handle, 0, times[row, event], 0, first + row)

    with otf2.writer.open(str(folder), timer_resolution=10**9) as archive:
        defined, enters = archive.definitions, np.array([enters for enters, _ in ITERATION])
        flags = dict.fromkeys(PHASES, otf2.RegionFlag.PHASE)
        refs = [defined.region(name, region_flags=flags.get(name, otf2.RegionFlag.NONE))._ref for _, name in ITERATION]
        others = np.array([defined.region(f"function{number}")._ref for number in range(functions)])
        defined.parameter("iteration", parameter_type=otf2.ParameterType.INT64)
        machine, threads = defined.system_tree_node("cluster", class_name="machine"), []
        archive._first_timestamp = archive._last_timestamp = archive._realtime_timestamp = 0
        for rank in range(ranks):
            node = defined.system_tree_node(f"cn{rank // 16:04d}", "node", machine)
            threads.append(defined.location("0", group=defined.location_group(str(rank), system_tree_parent=node)))
            events, done = archive.event_writer_from_location(threads[-1]), 0
            for times in stamps(rank, iterations):
                regions = np.tile(refs, (len(times), 1))
                if functions:
                    regions[:, 1] = regions[:, 2] = others[(done + np.arange(len(times))) % functions]
                write(ctypes.cast(events.handle, ctypes.c_void_p).value, times, enters, regions, done)
                done += len(times)
            threads[-1]._number_of_events_written = done * (len(ITERATION) + numbered)
            events.close()  # now, since each open writer holds its events in memory
            events.close = lambda: None
        defined.group("", otf2.GroupType.COMM_LOCATIONS, otf2.Paradigm.MPI, members=threads)
    return folder / "traces.otf2"


def write_caliper(path, rank, iterations):
    """Records as the services event, timer and trace write them, with offsets, durations and the iteration."""
    lines = []

    def node(attribute, data, parent=None):
        parent = "" if parent is None else f",parent={parent}"
        lines.append(f"__rec=node,id={len(lines) + 12},attr={attribute},data={data}{parent}")
        return len(lines) + 11

    def attribute(name, kind, properties):
        return node(8, name, node(10, properties, kind))

    integer, unsigned, text = 1, 2, 3
    in_nanoseconds = node(attribute("attribute.unit", text, 0), "nsec", unsigned)
    numbers = [attribute(name, integer, 1) for name in ("iteration#main", "mpi.rank")]
    numbers += [attribute("time.offset.ns", in_nanoseconds, 1), attribute("time.duration.ns", in_nanoseconds, 2049)]
    nested = {kind: attribute(kind, text, 256) for kind in ("phase", "region")}
    marks = {
        (enters, kind): attribute(f"event.{'begin' if enters else 'end'}#{kind}", text, 0)
        for enters in (True, False)
        for kind in nested
    }
    heads, stack = [], [None]
    for enters, name in ITERATION:
        kind = "phase" if name in PHASES else "region"
        refs = "=".join(str(ref) for ref in (node(marks[enters, kind], name), stack[-1]) if ref)
        heads.append(f"__rec=ctx,ref={refs},attr={'='.join(map(str, numbers))},data=")
        stack = [*stack, node(nested[kind], name, stack[-1])] if enters else stack[:-1]
    channel = node(attribute("cali.channel", text, 512), "default")
    with path.open("w") as file:
        file.write("\n".join(lines) + "\n")
        event = before = 0
        for times in stamps(rank, iterations):
            for now in times.ravel().tolist():
                file.write(f"{heads[event % len(heads)]}{event // len(heads)}={rank}={now}={now - before}\n")
                event, before = event + 1, now
        file.write(f"__rec=globals,ref={channel}\n")


def write_trace_events(path, ranks, iterations):
    """Complete events with two arguments, each written when it ends, as PyTorch's profiler does."""
    calls = [(name, ITERATION.index((True, name)), end) for end, (enters, name) in enumerate(ITERATION) if not enters]
    with path.open("w") as file:
        file.write('{"traceEvents": [\n{"ph": "M", "name": "process_sort_index", "pid": 0, "args": {"sort_index": 0}}')
        for rank in ranks:
            file.write(f',\n{{"ph": "M", "name": "process_name", "pid": {rank}, "args": {{"name": "rank {rank}"}}}}')
            number = 0
            for row in (row for times in stamps(rank, iterations) for row in times.tolist()):
                for name, start, end in calls:
                    number += 1
                    file.write(
                        f',\n{{"ph": "X", "cat": "{"phase" if name in PHASES else "cpu_op"}", "name": "{name}", '
                        f'"pid": {rank}, "tid": {rank}, "ts": {row[start] / 1000:.3f}, '
                        f'"dur": {(row[end] - row[start]) / 1000:.3f}, '
                        f'"args": {{"External id": {number}, "Ev Idx": {number - 1}}}}}'
                    )
        file.write("\n]}\n")
