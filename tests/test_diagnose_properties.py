"""The built-in properties other than wait states: each where it holds, with its size, and where it must not."""

import itertools
import json

import numpy as np
import pandas as pd
import programs
import pytest
from oracles import COUNTER, SECOND, START
from trace_writers import otf2_archive

import hpcperf


def spans(*pieces, repeats=10, tid=0):
    """Events for (name, seconds) in turn, each repeat an iteration. A name of None is a pause."""
    now, events = 0.0, []
    for iteration in range(repeats):
        for name, length in pieces:
            length = length(iteration) if callable(length) else length
            event = {"ph": "X", "name": name, "pid": 0, "tid": tid, "ts": round(now * 1e6), "dur": round(length * 1e6)}
            events += [event | {"args": {"iteration": iteration}}] if name else []
            now += length
    return events


@pytest.fixture
def traced(tmp_path, ingest):
    """A store from each rank's events, with two ranks to a node, and tables of readings."""
    numbers = itertools.count()

    def make(ranks, *readings, **options):
        (folder := tmp_path / f"run-{next(numbers)}").mkdir()
        for rank, events in enumerate(ranks):
            header = {"distributedInfo": {"rank": rank}, "host_name": f"n{rank // 2}", "baseTimeNanoseconds": START}
            (folder / f"{rank}.json").write_text(json.dumps({"traceEvents": events} | header))
        store = ingest(folder, run="r")
        return hpcperf.ingest(store, *readings, **options) if readings else store

    return make


def readings(seconds, nodes, step=0.1, **columns):
    """Each column is a function of the node's number and of the middle of the step that a stamp ends."""
    time = np.round(np.arange(-10 * step, seconds + 10 * step, step), 6)
    stamps = pd.to_datetime(START + np.rint(time * SECOND).astype(np.int64), utc=True)
    return pd.concat(
        pd.DataFrame({"time": stamps, "node": f"n{node}"} | {k: f(node, time - step / 2) for k, f in columns.items()})
        for node in range(nodes)
    )


def found(store, **options):
    """The findings by property, after seeing that `ask` answers their evidence."""
    rows = hpcperf.diagnose(store, **options).rows()
    assert all(len(store.ask(row["evidence"])) for row in rows)
    assert not any("{" in row["finding"] + row["advice"] or "unknown" in row["finding"] for row in rows)
    return {row["property"]: row for row in rows}


def status(store, name):
    return next(
        row["status"] for row in hpcperf.diagnose(store).details["properties"].rows() if row["property"] == name
    )


def uneven(extra, ranks=4, late=(1,)):
    return [
        spans(("pack", 1), ("solve", 1 + extra * (rank in late)), ("MPI_Allreduce", 0.01 + extra * (rank not in late)))
        for rank in range(ranks)
    ]


def test_load_imbalance_is_narrowed_to_its_region_and_accounts_for_the_efficiencies(traced):
    store = traced(uneven(2))
    (row,) = found(store).values()
    assert (row["property"], row["region"], row["culprits"], row["ranks"]) == (
        "load_imbalance",
        "solve",
        [1],
        [0, 2, 3],
    )
    assert (row["seconds"], row["severity"]) == pytest.approx((60, 60 / 160.4))
    result = hpcperf.diagnose(store, all=True)
    pop = result.details["efficiencies"].rows()[0]
    assert (pop["load_balance"], pop["communication_efficiency"]) == pytest.approx((25 / 40, 40 / 40.1))
    assert pop["parallel_efficiency"] == pytest.approx(25 / 40.1)
    (part,) = (row for row in result.rows() if row["part_of"])
    assert (part["property"], part["part_of"], part["seconds"]) == (
        "low_load_balance",
        "load_imbalance",
        pytest.approx(60),
    )


def test_what_a_healthy_run_does_not_need_is_not_computed(traced):
    result = hpcperf.diagnose(traced(uneven(0.05)))
    statuses = {row["property"]: row["status"] for row in result.details["properties"].rows()}
    assert result.rows() == []
    assert [statuses[name] for name in ("load_imbalance", "low_parallel_efficiency")] == ["does not hold"] * 2
    assert [statuses[name] for name in ("serial_phase", "low_load_balance")] == ["not needed"] * 2
    assert [statuses[name] for name in ("late_sender", "gpu_idle", "energy_hot_spot")] == ["not checked"] * 3
    assert statuses["startup_overhead"] == statuses["io_bound"] == statuses["iterations_slow_down"] == "does not hold"


def test_low_communication_efficiency(traced):
    (row,) = found(traced([spans(("solve", 1), ("MPI_Alltoall", 1))] * 2)).values()
    assert (row["property"], row["seconds"], row["severity"]) == ("low_communication_efficiency", 20, 0.5)


def test_low_parallel_efficiency_where_neither_factor_is_low(traced):
    store = traced([spans(("solve", 0.85), ("MPI_Wait", 0.15)), spans(("solve", 0.6), ("MPI_Wait", 0.4))])
    row = found(store, threshold=0.2)["low_parallel_efficiency"]
    assert row["seconds"] == pytest.approx(5.5) and status(store, "low_communication_efficiency") == "does not hold"


def test_mpi_init_is_start_up_and_not_poor_communication(traced):
    (row,) = found(traced([spans(("MPI_Init", 3), ("solve", 1), repeats=1)] * 2)).values()
    assert (row["property"], row["seconds"]) == ("startup_overhead", 6)


def test_a_serial_phase(traced):
    ranks = [spans(("mesh" if rank == 0 else "MPI_Bcast", 1), ("solve", 2)) for rank in range(4)]
    (row,) = found(traced(ranks)).values()
    assert (row["property"], row["region"], row["culprits"], row["seconds"]) == ("serial_phase", "mesh", [0], 30)
    assert status(traced(uneven(2)), "serial_phase") == "does not hold"


def test_a_phase_that_is_bound_by_io(traced):
    (row,) = found(traced([spans(("solve", 3), ("H5Dwrite", 1))] * 2)).values()
    assert (row["property"], row["region"], row["seconds"], row["severity"]) == ("io_bound", "H5Dwrite", 20, 0.25)
    assert not found(traced([spans(("solve", 3), ("H5Dwrite", 0.1))] * 2))


@pytest.mark.parametrize("size", [8, 65536])
def test_many_small_messages(tmp_path, ingest, size):
    def step(program):
        program.all_work(0.005)
        for rank in (0, 1):
            program.send(rank, 1 - rank, size=size)
        for rank in (0, 1):
            program.receive(rank, 1 - rank)

    rows = found(ingest(programs.repeated(2, step, 500).write(tmp_path / "t")))
    assert list(rows) == ["many_small_messages" if size == 8 else "low_communication_efficiency"]
    assert next(iter(rows.values()))["seconds"] == pytest.approx(1000 * 1.5 * programs.CALL / 1e9, rel=0.01)


def threaded(loops, serial=0.01):
    barrier = "!$omp implicit barrier @a.c:9"
    return [
        event
        for tid, loop in enumerate(loops)
        for event in spans(
            ("setup" if tid == 0 else None, serial), ("!$omp for @a.c:5", loop), (barrier, max(loops) - loop + 0.01),
            tid=tid,
        )
    ]  # fmt: skip


def test_threads_that_wait_at_an_openmp_barrier(traced):
    (row,) = found(traced([threaded([2, 2, 2, 2]), threaded([1, 1, 2, 1])])).values()
    assert (row["property"], row["ranks"]) == ("openmp_barrier_imbalance", [1]) and "a.c:9" in row["region"]
    assert (row["seconds"], row["severity"]) == pytest.approx((30, 30 / 4 / 40.4))
    assert not found(traced([threaded([2, 2, 2, 1.99])]))


def test_a_thread_that_works_alone(traced):
    (row,) = found(traced([threaded([1, 1, 1, 1], serial=1)])).values()
    assert (row["property"], row["region"], row["seconds"]) == ("openmp_serial_phase", "setup", pytest.approx(30))


@pytest.mark.parametrize("pause", [1, 0.1])
def test_a_gpu_is_idle_when_none_of_its_streams_is_busy(traced, pause):
    streams = [spans((None, pause), ("gemm", 1), tid=7), spans((None, pause + 0.5), ("copy_kernel", 0.5), tid=8)]
    kernels = [event | {"cat": "kernel", "args": {"device": 0}} for stream in streams for event in stream]
    rows = found(traced([spans(("step", 1 + pause)) + kernels]))
    assert {name: round(row["seconds"], 6) for name, row in rows.items()} == ({"gpu_idle": 10} if pause == 1 else {})


def test_a_region_that_is_bound_by_memory(tmp_path, ingest):
    with otf2_archive(tmp_path / "t") as archive:
        out, time, totals = archive.on(archive.mains[0]), 0, np.zeros(2, int)
        counters = [archive.metric(COUNTER), archive.metric("PAPI_TOT_INS")]
        for name, seconds, misses in [("gather", 3, 4000), ("gemm", 5, 100)] * 2:
            for edge, gains in ((out.enter, 0), (out.leave, np.array([misses, 100_000]))):
                time, totals = time + (seconds * SECOND if edge == out.leave else 0), totals + gains
                for counter, total in zip(counters, totals.tolist(), strict=True):
                    out.metric(time, counter, [total])
                edge(time, archive.region(name))
    (row,) = found(ingest(tmp_path / "t")).values()
    assert (row["property"], row["region"], row["seconds"], row["confidence"]) == ("memory_bound", "gather", 6, 0.875)


def slow_on(ranks, factor=1.5):
    def of(rank):
        own = factor if rank in ranks else 1
        return spans(("pack", own), ("solve", own), ("MPI_Allreduce", 0.01 + 2 * (factor - own)))

    return [of(rank) for rank in range(8)]


def test_a_slow_node_is_slow_on_all_its_ranks_and_in_all_regions(traced):
    (row,) = found(traced(slow_on({2, 3}))).values()
    assert (row["property"], row["culprits"], row["seconds"]) == ("slow_node", [2, 3], pytest.approx(20))
    assert "n1" in row["finding"] and "load_imbalance" in row["also"]
    assert status(traced(slow_on({2})), "slow_node") == "does not hold"
    assert status(traced(uneven(1, 8, late=(2, 3))), "slow_node") == "does not hold"


@pytest.mark.parametrize(("degrees", "gigahertz"), [(95, 2), (60, 2), (95, 3)])
def test_throttling_needs_both_heat_and_a_low_clock(traced, degrees, gigahertz):
    columns = {
        "cpu_temp [degC]": lambda node, time: 0 * time + (degrees if node == 1 else 55),
        "cpu_freq [GHz]": lambda node, time: 0 * time + (gigahertz if node == 1 else 3),
    }
    rows = found(traced(slow_on({2, 3}), readings(31, 4, step=1, **columns)))
    assert list(rows) == ["thermal_throttling" if (degrees, gigahertz) == (95, 2) else "slow_node"]
    assert [(row["culprits"], round(row["seconds"], 6)) for row in rows.values()] == [([2, 3], 20)]


def test_iterations_that_slow_down(traced):
    (row,) = found(traced([spans(("solve", lambda step: 1 if step < 20 else 2), repeats=40)] * 2)).values()
    assert (row["property"], row["seconds"], row["severity"]) == ("iterations_slow_down", 40, pytest.approx(1 / 3))
    for length in (lambda step: 2 if step < 5 else 1, lambda step: 1 + step % 3, lambda step: 9 if step == 39 else 1):
        assert not found(traced([spans(("solve", length), repeats=40)]))


def metered(traced, pieces, watts):
    """Both ranks of one node do the same; `watts` is the node's power in each piece."""
    edges = np.cumsum([length for _, length in pieces])
    power = {"power [W]": lambda node, time: np.array(watts, float)[np.searchsorted(edges, time % edges[-1])]}
    return traced([spans(*pieces)] * 2, readings(10 * edges[-1], 1, **power), column="power [W]=power[W]:mean")


@pytest.mark.parametrize("watts", [200, 120])
def test_waiting_at_full_power(traced, watts):
    rows = found(metered(traced, [("solve", 5), ("MPI_Wait", 1)], [200, watts]))
    sizes = {name: (row["seconds"], round(row["joules"], 3)) for name, row in rows.items()}
    assert sizes == ({"waiting_at_full_power": (20, 2000)} if watts == 200 else {})


@pytest.mark.parametrize("watts", [300, 110])
def test_an_energy_hot_spot(traced, watts):
    rows = found(metered(traced, [("solve", 4), ("fft", 1)], [100, watts]))
    sizes = {name: (row["region"], round(row["joules"], 3)) for name, row in rows.items()}
    assert sizes == ({"energy_hot_spot": ("fft", 3000)} if watts == 300 else {})


def test_a_wait_costs_the_joules_that_ask_gives_its_call(tmp_path, ingest):
    program = programs.pairs({0: 300}, ranks=4, then="Barrier")
    meter = readings(9, 2, step=0.01, **{"power [W]": lambda node, time: 0 * time + 100 * (node + 1)})
    store = hpcperf.ingest(ingest(program.write(tmp_path / "t"), run="r"), meter)
    (row,) = found(store).values()
    assert (row["joules"], row["knock_on_joules"]) == pytest.approx((6 * 50, 12 * 100), rel=1e-3)
    (asked,) = store.ask("SELECT sum(energy) AS joules WHERE region = 'MPI_Recv'").rows()
    assert row["joules"] == pytest.approx(asked["joules"], rel=1e-3) and "waiting_at_full_power" in row["also"]
