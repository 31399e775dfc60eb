"""Matching against a plain loop over what was written, and against waits that otf2-print's output gave."""

import json
from collections import defaultdict

import dask
import numpy as np
import otf2
import pytest
from trace_writers import otf2_archive

from hpcperf.analysis.align import aligned_view
from hpcperf.analysis.matching import Matching
from hpcperf.model.messages import BARRIER

NO_ROOT = 2**32 - 1
GROUPS = ([0, 1, 2, 3], [1, 3])


def joined(lists):
    return [item for found in lists for item in found]


def write_random_trace(folder, seed):
    """Calls on two threads a rank, with no regard for cause and effect. Gives each record with its call."""
    random, records = np.random.default_rng(seed), []
    with otf2_archive(folder, 4) as archive:
        defined, kind = archive.defined, (otf2.GroupType.COMM_GROUP, otf2.Paradigm.MPI)
        comms = [defined.comm(str(ranks), group=defined.group("", *kind, members=ranks)) for ranks in GROUPS]
        for rank in range(4):
            threads, now = [archive.mains[rank], archive.location(rank, "thread 1")], int(random.integers(1, 900))
            for _ in range(120):
                out, what = archive.on(threads[random.random() < 0.2]), random.choice(["Send", "Recv", "Bcast"])
                comm = int(random.integers(2)) if rank in GROUPS[1] else 0
                peer, tag = int(random.integers(len(GROUPS[comm]))), int(random.integers(2))
                # Calls can follow each other at once, and a record can be at either end of its call.
                enter, leave = now, now + int(random.integers(2, 5))
                time = enter + int(random.integers(2)) if what == "Send" else leave - int(random.integers(2))
                out.enter(enter, archive.region(f"MPI_{what}"))
                if what == "Bcast":
                    peer = 1
                    out.mpi_collective_end(time, otf2.CollectiveOp.BCAST, comms[comm], peer, 8, 8)
                else:
                    (out.mpi_send if what == "Send" else out.mpi_recv)(time, peer, comms[comm], tag, 8)
                out.leave(leave, archive.region(f"MPI_{what}"))
                records.append((what, rank, GROUPS[comm][peer], comm, tag, enter, leave))
                now = leave + int(random.integers(2))
    return folder / "traces.otf2", records


def plain_matches(records):
    sends, receives, collectives = defaultdict(list), defaultdict(list), defaultdict(lambda: defaultdict(list))
    for what, rank, peer, comm, tag, enter, leave in records:
        if what == "Bcast":
            collectives[comm][rank].append((enter, leave))
        elif what == "Send":
            sends[rank, peer, comm, tag].append((rank, enter, leave))
        else:
            receives[peer, rank, comm, tag].append((rank, enter, leave))
    messages = [(*s, *r) for channel in sends for s, r in zip(sends[channel], receives[channel], strict=False)]
    parts = []
    for comm, by_rank in collectives.items():
        for number, calls in enumerate(zip(*by_rank.values(), strict=False)):
            enters = dict(zip(by_rank, (enter for enter, _ in calls), strict=True))
            last = max(sorted(enters), key=enters.get)
            shared = number, enters[last], last, enters[GROUPS[comm][1]]
            parts += [(rank, *call, *shared) for rank, call in zip(by_rank, calls, strict=True)]
    return sorted(messages), sorted(parts)


def rows(*columns):
    return list(zip(*(column.tolist() for column in columns), strict=True))


@pytest.mark.parametrize(("seed", "chunk_rows"), [(0, 1 << 19), (1, 7), (2, 32), (3, 100)])
def test_matches_are_in_order_whatever_the_chunking(tmp_path, ingest, seed, chunk_rows):
    trace, records = write_random_trace(tmp_path / "trace", seed)

    def of_messages(found):
        return rows(*(side[name] for side in found for name in ("rank", "enter", "leave")))

    def of_collectives(found):
        own = (found.parts[name] for name in ("rank", "enter", "leave"))
        return rows(*own, found.number, *found.last_enter, found.root_enter.time)

    with dask.config.set({"hpcperf.chunk-rows": chunk_rows}):
        run = ingest(trace, run="run")._catalog.run("run")
        matching = Matching(run)
        messages, parts = matching.fold_messages(of_messages, joined), matching.fold_collectives(of_collectives, joined)
    zero = run.start - min(record[5] for record in records)
    expected = plain_matches([(*record[:5], record[5] + zero, record[6] + zero) for record in records])
    assert len(expected[0]) > 50 and len(expected[1]) > 50
    assert (sorted(messages), sorted(parts)) == expected


@pytest.mark.parametrize("case", ["late-sender", "barrier-imbalance", "balanced"])
def test_waits_in_an_aligned_view_agree_with_an_independent_script(shared_data, ingest, case):
    folder = shared_data / "otf2" / f"eztrace-{case}"
    expected = json.loads((folder / "expected.json").read_text())["measured_wait"]["aligned_at_barrier_exits"]
    store = ingest(folder / "eztrace_log.otf2", run="run")
    matching = Matching(aligned_view(store._catalog).run("run"))

    def late_sender(found):
        waits = np.minimum(found.sends["enter"], found.receives["time"]) - found.receives["enter"]
        return np.maximum(waits, 0).sum()

    def at_barriers(found):
        waits = np.minimum(found.last_enter.time, found.parts["leave"]) - found.parts["enter"]
        return waits[found.parts["flow"] == BARRIER].sum()

    assert matching.fold_messages(late_sender, sum) / 1e9 == pytest.approx(expected["late_sender_s"], abs=1e-3)
    assert matching.fold_collectives(at_barriers, sum) / 1e9 == pytest.approx(expected["barrier_wait_s"], abs=1e-3)
    assert not store.refresh()._catalog.alignments
