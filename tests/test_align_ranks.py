import json

import dask
import numpy as np
import otf2
import pytest
from samples import answers, notes
from skewed import write_mpi_trace
from trace_writers import CaliFile, otf2_archive

import hpcperf
from hpcperf.model.errors import HpcperfError

AHEAD = np.array([0, 0.03, -0.02, 1e5, 0])
DRIFT = np.array([0, 4e-4, 0, -3e-4, 0])
ELAPSED = "SELECT sum(elapsed) GROUP BY region"


def column(result, name):
    return np.array([row[name] for row in result.rows()], float)


def flight_times(store):
    """Each receive's stamp less its send's, from the raw rows."""
    rows = store.dataset("messages").to_dataframe()
    sends = rows[rows["kind"] == "send"].assign(sender=lambda f: f["rank"], receiver=lambda f: f["peer"])
    receives = rows[rows["kind"] == "receive"].assign(sender=lambda f: f["peer"], receiver=lambda f: f["rank"])
    channel = ["sender", "receiver", "tag"]
    sends, receives = (f.assign(n=f.groupby(channel).cumcount()).set_index([*channel, "n"]) for f in (sends, receives))
    return (receives["time"] - sends["time"]).to_numpy().astype(np.int64)


def test_a_send_that_is_stamped_after_its_message_arrived_is_no_violation(tmp_path, ingest):
    """Caliper stamps a send when the call is over. Here each takes 5 ms, and its message is there after 2 ms."""
    for rank, (call, peer, done) in enumerate([("MPI_Send", "mpi.msg.dst", 5), ("MPI_Recv", "mpi.msg.src", 2)]):
        file = CaliFile()
        file.define("time.offset.ns", "uint", file.VALUE, unit="nsec")
        file.define("region", properties=file.NESTED)
        for start in range(0, 200, 10):
            begin, end = ({"mpi.rank": rank, "time.offset.ns": (start + ms) * 10**6} for ms in (0, done))
            file.record([("event.begin#region", call)], begin)
            file.record([("region", call)], end | {peer: 1 - rank, "mpi.msg.size": 8, "mpi.msg.tag": 0, "mpi.comm": 0})
            file.record([("region", call), ("event.end#region", call)], end)
        file.save(tmp_path / f"{rank}.cali", {"starttime.sec": 1_700_000_000})
    store = ingest(tmp_path / "*.cali")
    assert flight_times(store).tolist() == [-3 * 10**6] * 20
    assert "misaligned" not in notes(store, ELAPSED)


@pytest.mark.parametrize("case", ["balanced", "barrier-imbalance", "late-sender", "lammps"])
def test_eztrace_offsets_are_within_a_millisecond(shared_data, ingest, case):
    folder = shared_data / "otf2" / f"eztrace-{case}"
    clock = json.loads((folder / "expected.json").read_text())["clock"]
    result = hpcperf.align(ingest(folder / "eztrace_log.otf2"))
    true = clock.get("rank_clock_minus_rank0_clock_s")
    assert column(result, "offset") == pytest.approx(true or clock["offset_estimated_from_barrier_exits_s"], abs=1e-3)
    assert column(result, "accepted").all() and not column(result, "drift").any()
    if true:
        assert np.all(np.abs(column(result, "offset") - true) <= column(result, "error") + 1e-6)
        assert not clock["receives_before_their_send"] or "20 of 40 messages" in result.notes[0]


@pytest.mark.parametrize("case", ["stencil4d-32ranks", "ping-pong-papi", "partdiff-mpi-openmp-gpl"])
def test_ranks_that_score_p_has_aligned_are_left_alone(shared_data, ingest, case):
    store = ingest(shared_data / "otf2" / case / "traces.otf2")
    assert "misaligned" not in notes(store, ELAPSED)
    result = hpcperf.align(store, apply=True)
    assert np.abs(column(result, "offset")).max() < 1e-5
    assert result.notes[-1] == "There is nothing to store."


@pytest.mark.parametrize("patterns", [("allreduce",), ("ring", "allreduce"), ("ring", "back")])
@pytest.mark.parametrize("drift", [0 * DRIFT, DRIFT])
def test_offsets_and_drifts_are_found_and_order_is_restored(tmp_path, ingest, patterns, drift):
    trace, messages = write_mpi_trace(tmp_path / "trace", 1, AHEAD, 80, drift, patterns)
    store = ingest(trace)
    assert "look misaligned" in notes(store, ELAPSED)
    assert "misaligned" not in notes(store, "SELECT sum(duration) GROUP BY region")
    result = hpcperf.align(store, apply=True)
    assert column(result, "offset") == pytest.approx(AHEAD, abs=3e-5)
    assert column(result, "drift") == pytest.approx(drift, abs=4e-5 * drift.any())
    assert "nothing is received before it is sent" in result.notes[1]
    if messages:
        flights = flight_times(store)
        assert flights.min() >= 0 and len(flights) == len(messages)
        assert flights.mean() == pytest.approx(1e9 * np.mean([m[3] - m[2] for m in messages]), abs=100)
    assert "misaligned" not in notes(store, ELAPSED) and "corrected by align" in notes(store, ELAPSED)


def test_chunking_does_not_change_the_estimate_and_calls_keep_to_their_stamps(tmp_path, ingest):
    trace, _ = write_mpi_trace(tmp_path / "trace", 2, AHEAD, 40, DRIFT)
    whole = hpcperf.align(ingest(trace)).rows()
    with dask.config.set({"hpcperf.chunk-rows": 37}):
        store = ingest(trace)
        recorded = store.dataset("states").to_dataframe()
        assert hpcperf.align(store, apply=True).rows() == [row | {"stored": row["offset"]} for row in whole]
    states = store.dataset("states").to_dataframe()
    assert np.any(states["call"] != recorded["call"])
    for _, own in states.groupby("rank"):
        lengths, calls = np.diff(own["time"].to_numpy().astype(np.int64)), own["call"].to_numpy()[:-1]
        assert lengths.min() >= 0
        assert np.array_equal(calls[calls >= 0], lengths[calls >= 0])


def test_violations_that_no_line_removes_are_counted(tmp_path, ingest):
    trace, _ = write_mpi_trace(tmp_path / "trace", 3, AHEAD[:3], 60, None, ("ring", "back"), bent=5e-4)
    store = ingest(trace)
    result = hpcperf.align(store, apply=True)
    flights = flight_times(store)
    assert np.sum(flights < 0) > 0
    assert f"With the best, {np.sum(flights < 0)} of {len(flights)} messages are received before" in result.notes[1]
    assert column(result, "error")[1] >= -flights.min() / 1e9


def write_messages(folder, *events):
    """Events are (rank, call, seconds), and each has a message record for the other rank."""
    with otf2_archive(folder, 2) as archive:
        group = archive.defined.group("world", otf2.GroupType.COMM_GROUP, otf2.Paradigm.MPI, members=[0, 1])
        world = archive.defined.comm("world", group=group)
        for rank, call, seconds in events:
            out, time, region = archive.on(archive.mains[rank]), round(seconds * 1e9), archive.region(f"MPI_{call}")
            out.enter(time - 1000, region)
            (out.mpi_send if call == "Send" else out.mpi_recv)(time, 1 - rank, world, 0, 8)
            out.leave(time + 100, region)
    return folder / "traces.otf2"


def test_one_message_gives_the_least_offset_that_puts_it_in_order(tmp_path, ingest):
    store = ingest(write_messages(tmp_path / "trace", (0, "Send", 10.0), (1, "Recv", 9.99)))
    result = hpcperf.align(store, apply=True)
    assert [result.rows()[1][name] for name in ("offset", "error", "accepted")] == [-0.01, None, True]
    assert flight_times(store).tolist() == [0]


def test_messages_one_way_that_are_in_order_give_no_number(tmp_path, ingest):
    result = hpcperf.align(ingest(write_messages(tmp_path / "trace", (0, "Send", 10.0), (1, "Recv", 10.5))))
    assert [result.rows()[1][name] for name in ("offset", "accepted")] == [None, False]
    assert "too little data for rank 1" in " ".join(result.notes)


def test_sends_with_no_record_raise_no_false_violation(tmp_path, ingest):
    store = ingest(write_messages(tmp_path / "trace", (1, "Recv", 1.0), (0, "Send", 2.0), (1, "Recv", 2.1)))
    with pytest.raises(HpcperfError, match=r"too little data.*some sends have no record"):
        hpcperf.align(store)
    assert "misaligned" not in notes(store, ELAPSED)


def test_samples_that_come_later_take_their_ranks_correction(tmp_path, ingest, write):
    trace, _ = write_mpi_trace(tmp_path / "trace", 4, AHEAD[:3], 10)
    store = ingest(trace, run="run")
    work = store.dataset("states").to_dataframe().query("region == 'MPI_Send'")
    samples = work.assign(time=work["time"].astype("int64") + 1000, latency=1)[["time", "rank", "latency"]]
    hpcperf.align(store, apply=True)
    hpcperf.ingest(store, write("samples.csv", samples.to_csv(index=False)), format="samples", run="run")
    assert answers(store, "SELECT sum(latency) GROUP BY region") == [("MPI_Send", 30)]
