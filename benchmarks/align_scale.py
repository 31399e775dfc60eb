"""Match and align a large MPI trace: the time, the peak memory and the worst offset.

Each round, every rank computes, sends to and receives from both neighbours, and joins an allreduce: 17 events.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import harness
import numpy as np

EVENTS_PER_ROUND, ROUND, RANKS_PER_PART = 17, 1_000_000, 16
#: The calls of a round, each with its record's kind, the side of its peer, and its enter in nanoseconds.
CALLS = [("MPI_Send", 0, 1, 800_000), ("MPI_Send", 0, -1, 810_000), ("MPI_Recv", 1, -1, 830_000),
         ("MPI_Recv", 1, 1, 860_000), ("MPI_Allreduce", 2, 0, 900_000)]  # fmt: skip


def true_clocks(ranks):
    random = np.random.default_rng(0)
    return np.append(0, random.uniform(-0.05, 0.05, ranks - 1)), np.append(0, random.uniform(-2e-5, 2e-5, ranks - 1))


def fill(own_ranks, ranks, rounds, part):
    """As a reader would, since writing 100 M events through the OTF2 bindings takes half an hour."""
    from hpcperf.model.shapes import MESSAGE_KINDS, MISSING, Location
    from hpcperf.model.times import Clock
    from hpcperf.readers.timelines import Frames, Timeline

    part.is_trace, part.clock, frames = True, Clock.RELATIVE, Frames()
    ahead, drift = true_clocks(ranks)
    names, kinds, sides, enters = map(np.array, zip(*CALLS, strict=True))
    for rank in own_ranks:
        random, location = np.random.default_rng(rank), part.add_location(Location(rank=rank, thread="0"))
        starts = 10**9 + ROUND * np.arange(rounds)[:, None]
        enter = starts + enters + random.integers(0, 4000, (rounds, 5))
        leave = starts + enters + 9000 + random.integers(0, 900, (rounds, 5))
        record = np.where(kinds == 0, enter + 100, leave - 100)
        true = np.column_stack([starts, enter]), np.column_stack([starts + 790_000, leave]), record
        time, end, record = (np.rint(t + ahead[rank] * 1e9 + drift[rank] * (t - 10**9)).astype(np.int64) for t in true)
        frame = np.tile([frames.add(part.region(name)) for name in ("work", *names.tolist())], rounds)
        timeline = Timeline(part, frames, location)
        placed = timeline.feed_spans({"time": time.ravel(), "end": end.ravel(), "frame": frame})
        timeline.close()
        kind, same = np.tile(kinds, rounds), np.zeros(5 * rounds, np.int64)
        columns = {"time": record.ravel(), "context": placed["context"].reshape(rounds, 6)[:, 1:].ravel()}
        columns |= part.label_column("messages", "kind", MESSAGE_KINDS, kind)
        columns |= part.label_column("messages", "operation", ["allreduce"], np.where(kind == 2, 0, -1))
        columns |= {"peer": np.where(kind == 2, MISSING, (rank + np.tile(sides, rounds)) % ranks)}
        part.add("messages", location, columns | {"bytes": same + 8, "tag": same, "communicator": same})


def prepare(folder, events, ranks):
    import hpcperf
    from hpcperf.readers.source import Format

    rounds, each = events // EVENTS_PER_ROUND // ranks, max(min(RANKS_PER_PART, ranks // 8), 1)
    parts = [partial(fill, range(first, min(first + each, ranks)), ranks, rounds) for first in range(0, ranks, each)]
    made = Format("made", lambda head: True, lambda source, options: parts)
    with mock.patch("hpcperf.importer.inputs.recognise", lambda source: made):
        hpcperf.ingest(folder, __file__, run="run")


def matching(folder):
    import hpcperf
    from hpcperf.analysis.matching import Matching

    found = Matching(hpcperf.open(folder)._catalog.run("run"))
    messages = found.fold_messages(lambda matched: len(matched.sends["time"]), sum)
    return f"{messages:,} messages, {found.fold_collectives(lambda parts: len(parts.number), sum):,} parts"


def aligning(folder):
    import hpcperf

    result = hpcperf.align(folder)
    offsets = result.to_pandas()["offset"].to_numpy()
    return f"worst offset {np.abs(offsets - true_clocks(len(offsets))[0]).max() * 1e6:.1f} µs off. {result.notes[1]}"


def asking(folder, check):
    import hpcperf
    from hpcperf.analysis.clock_check import clock_warnings
    from hpcperf.query.answer import answer
    from hpcperf.query.parser import parse

    catalog, query = hpcperf.open(folder)._catalog, parse("SELECT sum(elapsed) GROUP BY region")
    return f"{len(clock_warnings(catalog, query))} warning" if check else f"{len(answer(catalog, query))} rows"


STEPS = {
    "Match everything": matching,
    "Align": aligning,
    "A question about elapsed time": partial(asking, check=False),
    "Its check of the clocks": partial(asking, check=True),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000_000)
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        harness.report(partial(STEPS[options.child[0]], Path(options.child[1])), options.repeats)
        return
    print(f"\n{options.events:,} events of {options.ranks:,} ranks\n")
    print("| | Best (s) | Peak memory (MB) | Result |\n|---|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder), options.events, options.ranks)
        for name in STEPS:
            found = harness.run_child(__file__, "--child", name, folder, "--repeats", options.repeats)
            print(f"| {name} | {found['best']:.2f} | {found['megabytes']:,.0f} | {found['answer']} |", flush=True)


if __name__ == "__main__":
    main()
