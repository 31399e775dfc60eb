"""`hpcperf ingest` as a whole process, to a committed store with its cube, beside other readers of the same traces.

The Python readers would take an hour over the large traces. They stream, so they get a smaller one of the same kind,
on which their answers are compared with hpcperf's, and the rates are compared.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import harness
import traces

BY_REGION, BY_PHASE = "SELECT sum(duration) GROUP BY region", "SELECT sum(duration) GROUP BY phase"
RANKS = 4


def with_otf2(anchor):
    """Seconds in each MPI function. The reader refuses EZTrace's second group 0, so the first is given another id."""
    import otf2

    register = otf2.registry._RefRegistry._register

    def making_room(registry, definition):
        if definition._ref in registry._elements_by_ref:
            registry._elements_by_ref[-1] = registry._elements_by_ref.pop(definition._ref)
        register(registry, definition)

    otf2.registry._RefRegistry._register = making_room
    entered, ticks = {}, Counter()
    with otf2.reader.open(anchor) as archive:
        for location, event in archive.events:
            if isinstance(event, otf2.events.Enter):
                entered[location] = event.time
            elif isinstance(event, otf2.events.Leave) and event.region.name.startswith("MPI_"):
                ticks[event.region.name] += event.time - entered[location]
        return {name: total / archive.timer_resolution for name, total in ticks.items()}


def with_caliper_reader(*paths):
    import caliperreader

    nanoseconds = Counter()

    def add(record):
        if "phase" in record:
            nanoseconds[record["phase"]] += int(record["time.duration.ns"])

    for path in paths:
        caliperreader.CaliperStreamReader().read(path, add)
    return {phase: total / 1e9 for phase, total in nanoseconds.items()}


def with_json_load(*paths):
    """Only the loading is timed."""
    import time

    start, loaded = time.perf_counter(), []
    for path in paths:
        with Path(path).open() as file:
            loaded.append(json.load(file))
    seconds, totals = time.perf_counter() - start, defaultdict(int)
    for event in (event for trace in loaded for event in trace["traceEvents"] if event.get("cat") == "phase"):
        totals[event["name"]] += round(event["dur"] * 1000)
    return {"seconds": seconds} | {phase: total / 1e9 for phase, total in totals.items()}


PEERS = {peer.__name__: peer for peer in (with_otf2, with_caliper_reader, with_json_load)}


def run_peer(peer, *paths):
    seconds, megabytes, printed = harness.time_process(sys.executable, __file__, "--child", peer.__name__, *paths)
    answer = json.loads(printed)
    return answer.pop("seconds", seconds), megabytes, answer


def require(store, question, expected, peer):
    answer = harness.ask(store, question)[2]
    ours = {key: value for key, value in answer.items() if key in expected}
    harness.require_agreement({"hpcperf": {"answer": ours or answer}, peer: {"answer": expected}})


def best_ingest(repeats, store, *arguments):
    return min(harness.time_ingest(store, *arguments) for _ in range(repeats))


def row(name, events, seconds, megabytes, ours=None):
    rate = events / seconds
    times = "" if ours is None else f"{ours / rate:,.2f}"
    return name, f"{events / 1e6:,.1f}", f"{seconds:.1f}", f"{rate / 1e6:.3g}", times, f"{megabytes:,.0f}"


def count_events(anchor):
    """Enters, leaves and MPI records, as otf2-print lists them."""
    with subprocess.Popen(["otf2-print", anchor], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as listing:
        return sum(bool(re.match(rb"[A-Z_]+ +\d+ +\d+", line)) for line in listing.stdout)


def compare_otf2(folder, scale, repeats):
    store, small_steps = folder / "store", 2000
    small = traces.trace_lammps(folder / "small", small_steps)
    peer_seconds, peer_megabytes, expected = run_peer(with_otf2, small)
    harness.time_ingest(store, small)
    require(store, BY_REGION, expected, "otf2")
    small_events = count_events(small)
    for steps in (round(80_000 * scale), round(320_000 * scale)):
        anchor, events = traces.trace_lammps(folder / str(steps), steps), small_events * steps / small_steps
        rounds = [
            (
                harness.time_ingest(store, anchor),
                harness.time_process("sh", "-c", 'otf2-print --silent "$0" 2>&1', anchor)[:2],
            )
            for _ in range(repeats)
        ]
        ours, printing = (min(measured) for measured in zip(*rounds, strict=True))
        size = harness.disk_megabytes(store) / harness.disk_megabytes(anchor.parent)
        yield row(f"**OTF2, hpcperf** (store {size:.2f} of the archive)", events, *ours)
        yield row("otf2-print --silent", events, *printing, events / ours[0])
    yield row("The otf2 Python reader", small_events, peer_seconds, peer_megabytes, events / ours[0])


def compare_caliper(folder, scale, repeats):
    store, iterations, few = folder / "store", round(1_000_000 * scale), round(25_000 * scale)
    small, large = ([folder / f"{name}{rank}.cali" for rank in range(RANKS)] for name in ("small", "large"))
    for rank in range(RANKS):
        traces.write_caliper(small[rank], rank, few)
        traces.write_caliper(large[rank], rank, iterations)
    *peer, expected = min((run_peer(with_caliper_reader, *small) for _ in range(repeats)), key=lambda run: run[0])
    harness.time_ingest(store, *small)
    require(store, BY_PHASE, expected, "caliper-reader")
    ours, each = best_ingest(repeats, store, *large), RANKS * len(traces.ITERATION)
    require(store, BY_PHASE, traces.seconds_by_phase(RANKS, iterations), "the simulation")
    yield row("**Caliper, hpcperf**", each * iterations, *ours)
    yield row("caliper-reader", each * few, *peer, each * iterations / ours[0])


def compare_json(folder, scale, repeats):
    store, ranks, iterations = folder / "store", 64, round(25_000 * scale)
    layouts = {
        "one file": {folder / "all.json": range(ranks)},
        f"{ranks} files": {folder / f"{rank}.json": [rank] for rank in range(ranks)},
    }
    for layout, files in layouts.items():
        for path, held in files.items():
            traces.write_trace_events(path, held, iterations)
        *peer, expected = run_peer(with_json_load, *files)
        ours, events = best_ingest(repeats, store, *files), ranks * iterations * len(traces.ITERATION) // 2
        require(store, BY_PHASE, expected, "json.load")
        yield row(f"**JSON in {layout}, hpcperf**", events, *ours)
        yield row("json.load", events, *peer, events / ours[0])


COMPARISONS = {"otf2": compare_otf2, "caliper": compare_caliper, "json": compare_json}


def rows(formats, scale, repeats):
    for name in formats:
        with tempfile.TemporaryDirectory() as folder:
            yield from COMPARISONS[name](Path(folder), scale, repeats)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", choices=COMPARISONS, default=list(COMPARISONS))
    parser.add_argument("--scale", type=float, default=1, help="of every trace's length")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(PEERS[options.child[0]](*options.child[1:])))
        return
    header = "", "Events (M)", "Time (s)", "Events/s (M)", "hpcperf's rate over it", "Peak memory (MB)"
    harness.print_rows("Imports", header, rows(options.formats, options.scale, options.repeats))


if __name__ == "__main__":
    main()
