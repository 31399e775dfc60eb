"""What only OTF2 can express."""

import random

import _otf2
import dask.config
import otf2
import pandas as pd
import pytest
from oracles import COUNTER, SECOND, START, Event, events, notes, table, value
from trace_writers import otf2_archive

from hpcperf import HpcperfError

STREAM = otf2.LocationType.ACCELERATOR_STREAM
PAIRS = "SELECT sum(bytes) GROUP BY sender, receiver"


def communicator(archive, ranks):
    members = [archive.mains[rank] for rank in ranks]
    group = archive.defined.group(str(ranks), otf2.GroupType.COMM_GROUP, otf2.Paradigm.MPI, members=members)
    return archive.defined.comm(str(ranks), group)


def linked_call(archive, location, name, start, end, site):
    out = archive.on(location)
    out.enter(start * SECOND, archive.region(name))
    out.parameter_int(start * SECOND, archive.parameter("callsite id"), site)
    out.leave(end * SECOND, archive.region(name))


def test_peers_on_other_communicators_are_world_ranks(tmp_path, ingest):
    with otf2_archive(tmp_path / "a", 4) as archive:
        odd = communicator(archive, [3, 1])
        alone = archive.defined.group("", otf2.GroupType.COMM_SELF, otf2.Paradigm.MPI, members=[])
        archive.on(archive.mains[1]).mpi_send(1, 0, odd, 7, 100)
        archive.on(archive.mains[3]).mpi_recv(2, 1, odd, 7, 100)
        archive.on(archive.mains[3]).mpi_isend(3, 1, odd, 7, 20, 1)
        archive.on(archive.mains[2]).mpi_send(4, 0, archive.defined.comm("self", alone), 7, 3)
    store = ingest(tmp_path / "a")
    assert table(store, PAIRS, keys=2) == {(1, 3): 100, (3, 1): 20, (2, 2): 3}
    received = "SELECT sum(bytes) FROM messages WHERE kind = 'receive' GROUP BY sender, receiver"
    assert table(store, received, keys=2) == {(1, 3): 100}


def test_matched_receives_are_receives(tmp_path, ingest):
    with otf2_archive(tmp_path / "a", 2) as archive:
        world, out = communicator(archive, [0, 1]), archive.on(archive.mains[1])
        out.mpi_probe(1, 0, world, 7, 1)
        out.mpi_mrecv(2, 1, 64)
        out.mpi_probe(3, 0, world, 7, 2)
        out.mpi_imrecv_request(4, 2, 9)
        out.mpi_imrecv(5, 9, 8)
    question = "SELECT count(*), sum(bytes) FROM messages WHERE kind = 'receive' GROUP BY sender"
    assert table(ingest(tmp_path / "a"), question) == {0: (2, 72)}


@pytest.mark.parametrize("batch_rows", [3, 1000])
def test_matched_receives_in_any_order_with_ids_used_again(tmp_path, ingest, batch_rows):
    rng, probed, posted, expected = random.Random(0), {}, {}, {}
    with otf2_archive(tmp_path / "a", 2) as archive:
        world, out = communicator(archive, [0, 1]), archive.on(archive.mains[1])
        for time in range(400):
            step, message, request = rng.randrange(5), rng.randrange(4), rng.randrange(4)
            if step < 2:
                out.mpi_probe(time, 0, world, time, message)
                probed[message] = time
            elif step == 2:
                out.mpi_imrecv_request(time, message, request)
                posted[request] = probed.pop(message, None)
            elif step == 3:
                out.mpi_imrecv(time, request, time)
                expected[time] = posted.pop(request, None)
            else:
                out.mpi_mrecv(time, message, time)
                expected[time] = probed.pop(message, None)
    with dask.config.set({"hpcperf.batch-rows": batch_rows}):
        store = ingest(tmp_path / "a")
    assert table(store, "SELECT bytes, tag FROM messages WHERE kind = 'receive'") == expected


@pytest.mark.parametrize("batch_rows", [1, 1000])
def test_kernels_take_the_phase_and_iteration_of_their_own_launch(tmp_path, ingest, batch_rows):
    """One call site launches all of a rank's kernels, to two streams in turn, long before any of them runs."""
    with otf2_archive(tmp_path / "a", 2) as archive:
        for rank, phases in enumerate([("setup", "solve", "solve"), ("solve", "setup", "setup")]):
            streams = [archive.location(rank, f"CUDA[0:{number}]", STREAM) for number in (7, 8)]
            for step, phase in enumerate(phases):
                archive.write(archive.mains[rank], [Event(True, phase, step * SECOND, iteration=step)])
                linked_call(archive, archive.mains[rank], "cudaLaunchKernel", step, step, site=99)
                archive.write(archive.mains[rank], [Event(False, phase, (step + 1) * SECOND)])
                linked_call(archive, streams[step % 2], "kernel", 10 * (step + 1), 11 * (step + 1), site=99)
    with dask.config.set({"hpcperf.batch-rows": batch_rows}):
        store = ingest(tmp_path / "a")
    assert table(store, "SELECT sum(duration) WHERE region = 'kernel' GROUP BY rank, phase, iteration", keys=3) == {
        (0, "setup", 0): 1,
        (0, "solve", 1): 2,
        (0, "solve", 2): 3,
        (1, "solve", 0): 1,
        (1, "setup", 1): 2,
        (1, "setup", 2): 3,
    }
    assert notes(store) == ""


def test_with_kernels_missing_the_latest_launch_is_assumed(tmp_path, ingest):
    with otf2_archive(tmp_path / "a") as archive:
        for step in range(3):
            archive.write(archive.mains[0], [Event(True, "solve", 10 * step * SECOND, iteration=step)])
            linked_call(archive, archive.mains[0], "hipLaunchKernel", 10 * step, 10 * step + 1, site=5)
            archive.write(archive.mains[0], [Event(False, "solve", (10 * step + 9) * SECOND)])
        linked_call(archive, archive.location(0, "HIP[0:0]", STREAM), "kernel", 12, 14, site=5)
    store = ingest(tmp_path / "a")
    assert table(store, "SELECT sum(duration) WHERE region = 'kernel' GROUP BY iteration") == {1: 2}
    assert "several launches" in notes(store)


def test_a_device_is_idle_in_score_ps_idle_region(tmp_path, ingest):
    with otf2_archive(tmp_path / "a") as archive:
        archive.write(archive.mains[0], events("B main 0; E main 10"))
        line = [Event(True, "COMPUTE IDLE", 0), Event(False, "COMPUTE IDLE", 7 * SECOND), *events("B k 7; E k 10")]
        archive.write(archive.location(0, "CUDA[1:7]", STREAM), line)
    time = pd.to_datetime([START, START + 10 * SECOND], utc=True)
    store = ingest(tmp_path / "a", pd.DataFrame({"time": time, "node": "n0", "device": "1", "power [W]": 100}))
    assert table(store, "SELECT sum(energy) GROUP BY region") == pytest.approx({"k": 300, "(idle)": 700})


def test_calling_contexts_give_regions_and_samples(tmp_path, ingest):
    with otf2_archive(tmp_path / "a") as archive:
        defined, out = archive.defined, archive.on(archive.mains[0])
        main = defined.calling_context(archive.region("main"), None, None)
        solve = defined.calling_context(archive.region("solve"), None, main)
        leaf = defined.calling_context(archive.region("dot"), None, solve)
        timer = defined.interrupt_generator("timer", period=1)
        out.calling_context_enter(0, main, 2)
        for second, context in enumerate([main, leaf, leaf, solve], 1):
            out.calling_context_sample(second * SECOND, context, 1, timer)
        out.calling_context_leave(5 * SECOND, main)
    store = ingest(tmp_path / "a")
    by_path = table(store, "SELECT count(*) FROM samples GROUP BY path")
    assert by_path == {"main": 1, "main/solve": 1, "main/solve/dot": 2}
    assert value(store, "SELECT count(*) FROM samples WHERE phase = 'solve'") == 3
    assert table(store, "SELECT sum(duration) GROUP BY region") == {"main": 5}


@pytest.mark.parametrize("batch_rows", [1, 2, 3, 1000])
def test_counters_written_after_their_event(tmp_path, ingest, batch_rows):
    with otf2_archive(tmp_path / "a") as archive:
        for event in events("B main 0 100; B f 1 101; E f 2 111; E main 3 211"):
            archive.write(archive.mains[0], [event._replace(count=None)])
            archive.on(archive.mains[0]).metric(event.time, archive.metric(COUNTER), [event.count])
    with dask.config.set({"hpcperf.batch-rows": batch_rows}):
        store = ingest(tmp_path / "a")
    assert table(store, f"SELECT sum({COUNTER}) GROUP BY region") == {"main": 101, "f": 10}


def test_a_counter_that_is_reset_loses_nothing_else(tmp_path, ingest):
    with otf2_archive(tmp_path / "a") as archive:
        archive.write(archive.mains[0], events("B f 0 500; E f 1 600; B f 2 600; E f 3 7; B f 4 7; E f 5 9"))
    store = ingest(tmp_path / "a")
    assert value(store, f"SELECT sum({COUNTER})") == 102
    assert "counter fell" in notes(store, f"SELECT sum({COUNTER})")


def test_a_plugins_meter_covers_its_node(tmp_path, ingest):
    with otf2_archive(tmp_path / "a", 2) as archive:
        archive.write(archive.mains[0], events("B solve 0; E solve 10"))
        archive.write(archive.mains[1], events("B solve 0; E solve 6; B wait 6; E wait 10"))
        recorder = archive.location(0, "", otf2.LocationType.METRIC)
        milliwatts = archive.metric("blade", "W", "ABSOLUTE_POINT", "ASYNCHRONOUS", exponent=-3)
        meter = archive.defined.metric_instance(milliwatts, recorder, scope=archive.nodes[0])
        for second in range(11):
            archive.on(recorder).metric(second * SECOND, meter, [200_000])
    by_region = table(ingest(tmp_path / "a"), "SELECT sum(energy) GROUP BY region")
    assert by_region == pytest.approx({"solve": 1600, "wait": 400})


def test_a_task_that_runs_in_a_barrier_is_computing(tmp_path, ingest):
    with otf2_archive(tmp_path / "a") as archive:
        barrier = archive.defined.region("!$omp barrier @a.c:9", region_role=otf2.RegionRole.BARRIER)
        task = archive.defined.region("!$omp task @a.c:4", region_role=otf2.RegionRole.TASK)
        out = archive.on(archive.location(0, "OMP thread 1"))
        out.enter(0, barrier)
        out.thread_task_switch(SECOND, communicator(archive, [0]), 0, 1)
        out.enter(SECOND, task)
        out.leave(4 * SECOND, task)
        out.leave(5 * SECOND, barrier)
    store = ingest(tmp_path / "a")
    assert table(store, "SELECT sum(duration) GROUP BY activity") == {"compute": 3, "synchronization": 2}
    assert "OpenMP tasks" in notes(store)


def test_a_name_that_is_not_utf_8(tmp_path, ingest):
    with otf2_archive(tmp_path / "a") as archive:
        archive.write(archive.mains[0], events("B caf@ 0; E caf@ 1"))
    definitions = tmp_path / "a" / "traces.def"
    definitions.write_bytes(definitions.read_bytes().replace(b"caf@", "café".encode("latin-1")))
    assert table(ingest(tmp_path / "a"), "SELECT sum(duration) GROUP BY region") == {"caf\ufffd": 1}


def test_long_names_and_undefined_requests_are_no_damage(tmp_path, ingest):
    name = "kernel<" + "float, " * 100 + ">"
    with otf2_archive(tmp_path / "a") as archive:
        archive.write(archive.mains[0], [Event(True, name, 0)])
        archive.on(archive.mains[0]).mpi_irecv_request(1, 2**64 - 1)
        archive.on(archive.mains[0]).mpi_isend_complete(1, 2**64 - 1)
        archive.write(archive.mains[0], [Event(False, name, SECOND)])
    assert table(ingest(tmp_path / "a"), "SELECT sum(duration) GROUP BY region") == {name: 1}


def test_only_eztrace_may_lose_the_definition_of_a_region(tmp_path, ingest):
    for name in ("EZTrace finalize", "f"):
        with otf2_archive(tmp_path / name) as archive:
            archive.write(archive.mains[0], [Event(True, name, 0), Event(False, name, SECOND)])
            _otf2.EvtWriter_Enter(archive.on(archive.mains[0]).handle, None, SECOND, 77)
            _otf2.EvtWriter_Leave(archive.on(archive.mains[0]).handle, None, 3 * SECOND, 77)
    assert table(ingest(tmp_path / "EZTrace finalize"), "SELECT sum(duration) GROUP BY region")["region 77"] == 2
    with pytest.raises(HpcperfError, match="Region 77, which is not defined"):
        ingest(tmp_path / "f")


def test_a_location_without_events(tmp_path, ingest):
    with otf2_archive(tmp_path / "a", 2) as archive:
        archive.on(archive.mains[0])
        archive.write(archive.mains[1], events("B f 0; E f 1"))
    assert table(ingest(tmp_path / "a"), "SELECT sum(duration) GROUP BY rank") == {1: 1}


def test_an_event_file_of_several_chunks(tmp_path, ingest):
    with otf2_archive(tmp_path / "a", chunk_size_events=256 * 1024) as archive:
        out, region = archive.on(archive.mains[0]), archive.region("f")
        for call in range(12_000):
            out.enter(3 * call, region)
            out.leave(3 * call + 2, region)
    assert (tmp_path / "a" / "traces" / "0.evt").stat().st_size > 256 * 1024
    assert value(ingest(tmp_path / "a"), "SELECT sum(calls), sum(duration)") == (12_000, 24e-6)
