"""Real mpi4py programs under Open MPI, and following them while they run."""

import pickle
import subprocess
import sys
from collections import Counter

import pytest
from recording import HPCPERF, alone, by, mpirun, needs_mpi, record_command, script, wait_until

import hpcperf
from hpcperf.analysis.matching import Matching
from hpcperf.recorder.live import find_live

STENCIL = """
    import mmap, os, sys, time
    import numpy as np
    from mpi4py import MPI
    import hpcperf
    world = MPI.COMM_WORLD
    other = 1 - world.rank
    with hpcperf.region("main"):
        for step in hpcperf.iterations(range(10**6)):
            with hpcperf.phase("touch"), mmap.mmap(-1, 500 * mmap.PAGESIZE) as memory:
                memory.madvise(mmap.MADV_NOHUGEPAGE)
                for page in range(500):
                    memory[page * mmap.PAGESIZE] = 1
            with hpcperf.phase("solve"), hpcperf.region("stencil"):
                time.sleep(0.02 + 0.03 * world.rank)
            with hpcperf.phase("halo"), hpcperf.region("exchange"):
                world.Sendrecv(np.ones(100), other, 3, np.empty(100), other)
                if world.bcast(os.path.exists(sys.argv[0] + ".stop")):
                    break
    if world.rank == 0:
        print(step + 1)
"""


def _in(window, question):
    store = hpcperf.Store.__new__(hpcperf.Store)
    store._catalog, store._kept = window.catalog, {}
    return by(store, question)


@needs_mpi
def test_two_ranks_are_recorded_and_followed_and_their_regions_switched(tmp_path):
    program, path = script(tmp_path, STENCIL), tmp_path / "s.zarr"
    command = record_command(path, program, 2, ["--run", "stencil", "--regions", "off"])
    seconds, calls, sends = Counter(), Counter(), []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as recorder:
        try:
            with find_live(path, wait=60) as live:

                def follow():
                    if window := live.poll():
                        seconds.update(_in(window, "SELECT sum(duration) GROUP BY rank, path"))
                        calls.update(_in(window, "SELECT sum(calls) GROUP BY rank, path"))
                        if window.run.has("messages"):
                            matching = Matching(window.run)
                            assert matching.sends == matching.receives
                            sends.append(matching.sends.total())
                    return live.ended

                wait_until(lambda: follow() or calls[1, "solve"] >= 3)
                assert not calls[1, "solve/stencil"]
                assert not live.records_regions("solve")
                hpcperf.record(path, switch=True, phase="solve")
                wait_until(lambda: follow() or calls[1, "solve/stencil"] >= 3)
                assert live.records_regions("solve")
                assert not live.ended
                program.with_suffix(".py.stop").touch()
                wait_until(follow)
                assert live.wait_until_stored()
        finally:
            program.with_suffix(".py.stop").touch()
        steps = int(recorder.stdout.read())
    assert recorder.returncode == 0
    store = hpcperf.open(path)
    assert seconds == pytest.approx(by(store, "SELECT sum(duration) GROUP BY rank, path"), abs=1e-8)
    assert +calls == by(store, "SELECT sum(calls) GROUP BY rank, path")
    assert not any("exchange" in path for _, path in calls)
    assert 2 * (steps - len(sends)) <= sum(sends) <= 2 * steps
    expected = {(step, rank): 1 for step in range(steps) for rank in (0, 1)}
    assert by(store, "SELECT sum(calls) WHERE region = 'solve' GROUP BY iteration, rank") == expected
    sent = by(store, "SELECT sum(bytes) FROM messages WHERE kind = 'send' GROUP BY rank, peer, phase")
    assert sent == {(0, 1, "halo"): 800 * steps, (1, 0, "halo"): 800 * steps}
    faults = by(store, "SELECT sum(page_faults) GROUP BY phase")
    assert faults["touch"] == pytest.approx(2 * 500 * steps, rel=0.02)
    assert faults["solve"] + faults["halo"] < 0.02 * faults["touch"]


CALLS = """
    import glob, os, pickle, time
    import numpy as np
    from mpi4py import MPI
    world = MPI.COMM_WORLD
    rank, other = world.rank, 1 - world.rank
    assert isinstance(world, MPI.Intracomm) and isinstance(MPI.REQUEST_NULL, MPI.Request)
    assert pickle.loads(pickle.dumps(world)) is world
    data, space = np.arange(10.0), np.zeros(50)
    if rank == 0:
        world.Send(data, 1, 1)
        world.Ssend([data, 4, MPI.DOUBLE], dest=1, tag=2)
        world.send("x" * 100, 1, tag=3)
        world.isend("x" * 100, 1, tag=4).wait()
        world.Send([data, (3, 1), "d"], 1, tag=5)
        world.Send(b"abc", MPI.PROC_NULL)
        world.Send(data, 1, 6)
    else:
        status = MPI.Status()
        world.Recv(space, status=status)
        assert (status.source, status.tag, space[9]) == (0, 1, 9)
        world.Recv(space, 0, 2)
        assert world.recv(source=0, tag=3) == "x" * 100
        request = world.irecv(source=MPI.ANY_SOURCE, tag=4)
        while not (outcome := request.test())[0]: pass
        assert outcome[1] == "x" * 100
        requests = [MPI.REQUEST_NULL, world.Irecv(space, 0, 5)]
        assert MPI.Request.Waitany(requests) == 1 and MPI.Request.Waitany(requests) == MPI.UNDEFINED
        world.Mprobe(0, 6).Recv(space)
        cancelled = world.Irecv(space, 0, 99); cancelled.Cancel(); cancelled.Wait()
    requests = [world.Recv_init(space, other, 7), world.Send_init(data, other, 7)]
    for _ in range(2):
        MPI.Prequest.Startall(requests)
        MPI.Request.Waitall(requests)
    MPI.Request.Waitall(requests)
    requests = [world.isend((rank,), other, 8), world.irecv(None, other, 8)]
    assert MPI.Request.waitall(requests) == [None, (other,)]
    requests = [world.Isend(data, other, 9), world.Irecv(space, other, 9)]
    while MPI.Request.Waitsome(requests) is not None: pass
    backwards = world.Split(0, -rank)
    backwards.Sendrecv_replace(data.copy(), 1 - backwards.rank, 10)
    backwards.Bcast(data, root=0)
    ring = world.Dup().Create_cart([2], [True])
    assert isinstance(ring, MPI.Cartcomm) and ring.sendrecv(rank, ring.Shift(0, 1)[1], 11) == other
    assert world.Split(MPI.UNDEFINED) == MPI.COMM_NULL
    world.Allreduce(MPI.IN_PLACE, data)
    world.Gather(data, [space, 10, MPI.DOUBLE] if rank == 0 else None)
    assert world.allgather(rank) == [0, 1]
    world.Ibarrier().Wait()
    world.barrier()
    backwards.Free()
    try: world.Send(data, 5)
    except MPI.Exception: pass
    else: assert False
    while not any(os.path.getsize(path) > 500 for path in glob.glob(os.environ["HPCPERF_SPOOL"] + "/node-localhost-*")):
        time.sleep(0.05)
"""


@needs_mpi
def test_every_kind_of_call_has_its_peer_and_size_on_a_node_that_starts_its_own_sampler(tmp_path):
    """The ranks have another host name than `record`, and the program has no annotation."""
    command = alone([*mpirun(2), sys.executable, script(tmp_path, CALLS)])
    result = hpcperf.record(tmp_path / "s.zarr", command, run="calls")
    assert result.rows()[0]["status"] == 0
    assert not any("described" in note for note in result.notes)
    store = hpcperf.open(tmp_path / "s.zarr")
    text, pair, number = (len(pickle.dumps(thing, pickle.HIGHEST_PROTOCOL)) for thing in ("x" * 100, (0,), 0))
    one_way, both_ways = {1: 80, 2: 32, 3: text, 4: text, 5: 24, 6: 80}, {7: 160, 8: pair, 9: 80, 10: 80, 11: number}
    sent = {(0, 1, tag): size for tag, size in (one_way | both_ways).items()}
    sent |= {(1, 0, tag): size for tag, size in both_ways.items()}
    assert by(store, "SELECT sum(bytes) FROM messages WHERE kind = 'send' GROUP BY rank, peer, tag") == sent
    assert by(store, "SELECT sum(bytes) FROM messages WHERE kind = 'receive' GROUP BY peer, rank, tag") == sent
    rows = store.ask(
        "SELECT rank, operation, peer, bytes, bytes_received FROM messages WHERE kind = 'collective'"
    ).rows()
    assert {(row["rank"], row["operation"]): (row["bytes"], row["bytes_received"]) for row in rows} == {
        **{(0, "bcast"): (0, 80), (1, "bcast"): (80, 0), (0, "gather"): (80, 160), (1, "gather"): (80, 0)},
        **{(rank, "allreduce"): (80, 80) for rank in (0, 1)},
        **{(rank, "allgather"): (number, 2 * number) for rank in (0, 1)},
        **{(rank, "barrier"): (0, 0) for rank in (0, 1)},
    }
    assert {row["peer"] for row in rows if row["operation"] == "bcast"} == {1}
    matching = Matching(store._catalog.run("calls"))
    assert matching.fold_messages(lambda matched: len(matched.sends["time"]), sum) == 6 + 2 * 6
    assert sorted(sorted(ranks.items()) for ranks in matching.members.values()) == [[(0, 1), (1, 1)], [(0, 4), (1, 4)]]
    assert by(store, "SELECT sum(calls) WHERE region = 'MPI_Test' GROUP BY rank") == {1: 1}
    assert set(by(store, "SELECT sum(duration) GROUP BY activity")) == {"compute", "communication", "synchronization"}
    assert "localhost" in by(store, "SELECT max(memory_used) GROUP BY node")


@needs_mpi
def test_tasks_that_each_run_record_make_one_run_with_one_sampler(tmp_path):
    path, listed = tmp_path / "s.zarr", tmp_path / "listed"
    work = f'sleep 1; ls "$HPCPERF_SPOOL" > {listed}$OMPI_COMM_WORLD_RANK'
    command = [*mpirun(2), *HPCPERF, "record", path, "--run", "both", "--", "sh", "-c", work]
    subprocess.run(alone(command), check=True, timeout=120)
    names = {name for rank in "01" for name in listed.with_name(f"listed{rank}").read_text().split()}
    assert names == {"both.json", "command-localhost-0.spool", "command-localhost-1.spool", "node-localhost-0.spool"}
    assert by(hpcperf.open(path), "SELECT sum(calls) GROUP BY run, rank") == {("both", 0): 1, ("both", 1): 1}
    assert not (path / ".spool").exists()
