"""Diagnose a large MPI trace, beside one query that scans all of it; and time a finding of `diagnose --follow`.

Each round, every rank computes in two regions, exchanges halos with both neighbours, and joins an allreduce: 19 events.
Work varies from round to round, so nearly every call waits; one rank is slow in `stencil`; and each clock is off by up
to 50 ms and drifts. So the diagnosis has to align, match, trace the causes and walk the critical path.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import harness
import numpy as np
from align_scale import true_clocks

EVENTS_PER_ROUND, RANKS_PER_PART, RANKS_PER_NODE, CULPRIT = 19, 16, 32, 5
CALLS = ("stencil", "residual", "MPI_Send", "MPI_Send", "MPI_Recv", "MPI_Recv", "MPI_Allreduce")
#: Of the calls that have a record: its kind, and the side of its peer.
KINDS, SIDES = np.array([0, 0, 1, 1, 2]), np.array([1, -1, -1, 1, 0])
#: In nanoseconds. No rank but the culprit ever takes STENCIL + JITTER, so the culprit sets the pace.
STENCIL, JITTER, EXTRA, RESIDUAL, CALL = 500_000, 40_000, 300_000, 200_000, 2000
ROUND = STENCIL + JITTER + EXTRA + RESIDUAL + 5 * CALL
SCAN = "SELECT max(duration) GROUP BY region"


def computing(rank, rounds):
    if rank == CULPRIT:
        return np.full(rounds, STENCIL + JITTER + EXTRA)
    return STENCIL + np.random.default_rng(rank).integers(0, JITTER, rounds)


def edges_of(rank, ranks, rounds):
    """From the start of each round: when each call is entered, and when the last is left."""
    left, own, right = (computing((rank + side) % ranks, rounds) + RESIDUAL for side in (-1, 0, 1))
    from_left = np.maximum(own + 2 * CALL, left) + CALL
    from_right = np.maximum(from_left, right + CALL) + CALL
    edges = [0 * own, own - RESIDUAL, own, own + CALL, own + 2 * CALL, from_left, from_right, 0 * own + ROUND]
    return np.column_stack(edges)


def fill(own_ranks, ranks, rounds, part):
    """As a reader would, since writing 100 M events to a file first would take most of the time."""
    from hpcperf.model.shapes import MESSAGE_KINDS, MISSING, Location
    from hpcperf.model.times import Clock
    from hpcperf.readers.timelines import Frames, Timeline

    part.is_trace, part.clock, frames = True, Clock.RELATIVE, Frames()
    ahead, drift = true_clocks(ranks)
    frame = np.tile([frames.add(part.region(name)) for name in CALLS], rounds)
    kind, same = np.tile(KINDS, rounds), np.zeros(len(KINDS) * rounds, np.int64)
    for rank in own_ranks:
        location = part.add_location(Location(rank=rank, thread="0", node=f"n{rank // RANKS_PER_NODE}"))
        true = ROUND * np.arange(rounds)[:, None] + edges_of(rank, ranks, rounds)
        edges = 10**9 + np.rint(true + ahead[rank] * 1e9 + drift[rank] * true).astype(np.int64)
        timeline = Timeline(part, frames, location)
        placed = timeline.feed_spans({"time": edges[:, :-1].ravel(), "end": edges[:, 1:].ravel(), "frame": frame})
        timeline.close()
        columns = {"time": np.where(KINDS == 0, edges[:, 2:-1] + 100, edges[:, 3:] - 100).ravel()}
        columns |= {"context": placed["context"].reshape(rounds, -1)[:, 2:].ravel()}
        columns |= part.label_column("messages", "kind", MESSAGE_KINDS, kind)
        columns |= part.label_column("messages", "operation", ["allreduce"], np.where(kind == 2, 0, -1))
        columns |= {"peer": np.where(kind == 2, MISSING, (rank + np.tile(SIDES, rounds)) % ranks)}
        part.add("messages", location, columns | {"bytes": same + 4096, "tag": same, "communicator": same})


def prepare(folder, ranks, rounds):
    import hpcperf
    from hpcperf.readers.source import Format

    groups = [range(first, min(first + RANKS_PER_PART, ranks)) for first in range(0, ranks, RANKS_PER_PART)]
    made = Format("made", lambda head: True, lambda source, options: [partial(fill, g, ranks, rounds) for g in groups])
    with mock.patch("hpcperf.importer.inputs.recognise", lambda source: made):
        hpcperf.ingest(folder, __file__, run="run")


def true_waiting(ranks, rounds):
    """Every rank waits whenever it is not at work or in the cost of a call."""
    return sum(int((computing(CULPRIT, rounds) - computing(rank, rounds)).sum()) for rank in range(ranks)) / 1e9


def diagnosing(folder):
    import hpcperf

    result = hpcperf.diagnose(folder)
    waits = result.details["ranks"].to_pandas()[["late_sender", "wait_at_nxn"]].sum().sum()
    return {"waits": waits, "findings": [[row["region"], row["culprits"]] for row in result.rows()]}


def scanning(folder):
    import hpcperf

    return len(hpcperf.open(folder).ask(SCAN))


def scale(options):
    rounds = options.events // EVENTS_PER_ROUND // options.ranks
    print("\n| Ranks | Events | Scan (s) | Diagnose (s) | In scans | Peak memory (MB) | Waits off by |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for ranks in (options.ranks // 4, options.ranks):
        with tempfile.TemporaryDirectory() as folder:
            prepare(Path(folder), ranks, rounds)
            scan, found = (harness.run_child(__file__, "--child", step, folder) for step in ("scan", "diagnose"))
        if found["answer"]["findings"] != [["stencil", [CULPRIT]]]:
            sys.exit(f"the findings are wrong: {found['answer']['findings']}")
        error = abs(found["answer"]["waits"] / true_waiting(ranks, rounds) - 1)
        print(
            f"| {ranks:,} | {ranks * rounds * EVENTS_PER_ROUND / 1e6:.0f} M | {scan['best']:.2f} | {found['best']:.2f} "
            f"| {found['best'] / scan['best']:.1f} | {found['megabytes']:,.0f} | {100 * error:.2f} % |",
            flush=True,
        )


PROGRAM = """
import sys, time
from mpi4py import MPI
import hpcperf
world = MPI.COMM_WORLD
for step in hpcperf.iterations(range(500)):
    if step == 400 and world.rank == 1:
        open(sys.argv[0] + ".began", "w").write(repr(time.time()))
    with hpcperf.phase("solve"):
        time.sleep(0.08 if step >= 400 and world.rank == 1 else 0.02)
    world.allreduce(1)
"""


def latency():
    """A recorded program is balanced for 8 s. From the start of its first slow step until the finding is printed."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from recording import HPCPERF, record_command, script

    with tempfile.TemporaryDirectory() as folder:
        program, store = script(Path(folder), PROGRAM), Path(folder) / "store"
        follow = [*HPCPERF, "diagnose", store, "--follow", "--json"]
        with (
            subprocess.Popen(record_command(store, program, 2), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
            subprocess.Popen(follow, stdout=subprocess.PIPE, text=True) as follower,
        ):
            arrivals = [(time.time(), json.loads(line)["rows"]) for line in follower.stdout]
        began = float(Path(f"{program}.began").read_text())
    seen = next(at for at, rows in arrivals if at > began and any(row["culprits"] == [1] for row in rows))
    print(f"\n| Following | Seconds |\n|---|--:|\n| From the first slow step to its finding | {seen - began:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000_000)
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--only", choices=["scale", "latency"])
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        harness.report(partial({"scan": scanning, "diagnose": diagnosing}[options.child[0]], options.child[1]), 3)
        return
    if options.only != "latency":
        scale(options)
    if options.only != "scale":
        latency()


if __name__ == "__main__":
    main()
