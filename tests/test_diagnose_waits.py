"""Wait states, their causes and the patterns, on simulated programs whose waits are known."""

import itertools

import dask
import numpy as np
import otf2
import programs
import pytest
from programs import Program
from trace_writers import otf2_archive

import hpcperf
from hpcperf.diagnosis.language.vocabulary import WAIT_STATES
from hpcperf.diagnosis.patterns import recognise
from hpcperf.diagnosis.waits import waits_by_phase


@pytest.fixture
def stored(tmp_path, ingest):
    numbers = itertools.count()
    return lambda program, ahead=None: ingest(program.write(tmp_path / f"trace-{next(numbers)}", ahead), run="r")


def statuses(result):
    return {row["property"]: row["status"] for row in result.details["properties"].rows()}


def patterns(result):
    return result.details["efficiencies"].rows()[0]["patterns"]


CASES = {
    "late_sender": (lambda late: programs.pairs(late), 0, "pack", [1]),
    "late_receiver": (lambda late: programs.pairs(late, is_large=True), 1, "pack", [0]),
    "late_broadcast": (lambda late: programs.in_steps("Bcast", late, root=1), 1, "stencil", [0, 2, 3]),
    "early_reduce": (lambda late: programs.in_steps("Reduce", late, root=0), 2, "stencil", [0]),
    "wait_at_nxn": (lambda late: programs.in_steps("Allreduce", late), 3, "stencil", [0, 1, 2]),
    "wait_at_barrier": (lambda late: programs.in_steps("Barrier", late), 0, "stencil", [1, 2, 3]),
}


@pytest.mark.parametrize("state", WAIT_STATES)
def test_a_late_rank_is_one_finding_of_the_right_size_on_skewed_clocks(stored, state):
    make, culprit, region, waiters = CASES[state]
    program = make({culprit: 12})
    store = stored(program, ahead=[0, 35, -20, 7])
    result = hpcperf.diagnose(store)
    (row,) = result.rows()
    assert (row["property"], row["region"], row["culprits"], row["ranks"]) == (state, region, [culprit], waiters)
    assert row["seconds"] == pytest.approx(program.waited(state), rel=1e-3)
    assert row["delay"] == pytest.approx(20 * 0.012, rel=1e-2)
    run_time = (max(program.now) - 10**9) / 1e9
    assert row["severity"] == pytest.approx(program.waited(state) / len(program.ranks) / run_time, rel=1e-3)
    assert 0.9 < row["confidence"] < 1 and row["joules"] is None and "load_imbalance" in row["also"]
    assert {one["region"] for one in store.ask(row["evidence"]).rows()} == {region, *row["waits_in"]}
    path = result.details["critical_path"].to_pandas().set_index(["rank", "region"])["seconds"]
    assert path[culprit, region] == pytest.approx(20 * 0.022, rel=1e-3)
    assert path.sum() == pytest.approx(run_time, rel=1e-3)
    assert not store.is_stale and not store._catalog.alignments


@pytest.mark.parametrize("state", WAIT_STATES)
def test_the_same_program_in_balance_has_no_finding(stored, state):
    assert hpcperf.diagnose(stored(CASES[state][0](None), ahead=[0, 35, -20, 7])).rows() == []


def random_program(seed):
    """Messages are received in another order than they are sent in, and some collectives are of a part of the ranks."""
    random = np.random.default_rng(seed)
    program = Program(int(random.integers(3, 7)))
    program.collective("Barrier")
    for _ in range(60):
        for rank in program.ranks:
            program.work(rank, random.uniform(0.1, 3), str(random.choice(["a", "b"])))
        one, other, third = random.permutation(program.ranks)[:3].tolist()
        kind = random.integers(9)
        if kind == 0:
            for tag in (1, 2):
                program.send(one, other, tag)
                program.work(one, random.uniform(0, 2))
            for tag in (2, 1):
                program.receive(other, one, tag)
        elif kind == 1:
            program.hand_over(one, other, random.choice([None, 1.0]))
        elif kind == 2:
            program.post(third)
            program.send(one, third)
            program.send(other, third)
            program.wait_for_all(third, [one, other])
        elif kind == 3:
            program.collective(str(random.choice(["Bcast", "Reduce"])), one)
        elif kind == 6:
            program.send_and_wait(one, other)
        elif kind > 6:
            program.exchange(one, other, iter(random.exponential(2, 8)))
        else:
            program.collective(str(random.choice(["Barrier", "Allreduce"])), ranks=sorted([one, other]) * int(kind - 4))
    return program


@pytest.mark.parametrize("seed", range(2))
def test_every_ranks_waits_are_exact_however_the_trace_is_chunked(stored, seed):
    program, rows = random_program(seed), []
    for chunk_rows in (1 << 19, 16):
        with dask.config.set({"hpcperf.chunk-rows": chunk_rows, "hpcperf.batch-rows": chunk_rows}):
            result = hpcperf.diagnose(stored(program), threshold=0.01, all=True)
        rows.append(result.rows())
        for row in result.details["ranks"].rows():
            for state in WAIT_STATES:
                assert row[state] == pytest.approx(program.waits[state, row["rank"]] / 1e9, abs=1e-10)
    assert rows[0] == rows[1] and rows[0]


def test_calls_that_are_named_as_tau_names_them_have_the_same_waits(stored):
    program = Program(2)
    enter, leave = program.enter, program.leave
    program.enter = lambda rank, name: enter(rank, f"{name}()  ")
    program.leave = lambda rank, name: leave(rank, f"{name}()  ")
    program.collective("Barrier")
    for _ in range(5):
        program.all_work(10, late={1: 30})
        program.send_and_wait(0, 1)
        program.collective("Barrier")
    sender, _ = hpcperf.diagnose(stored(program)).details["ranks"].rows()
    assert sender["late_receiver"] == pytest.approx(program.waited("late_receiver"), rel=1e-6)


def test_the_causes_add_up_to_all_waiting(stored):
    program = random_program(7)
    rows = hpcperf.diagnose(stored(program), threshold=0).rows()
    found = sum(row["seconds"] + row["knock_on"] for row in rows if row["property"] in WAIT_STATES)
    assert found == pytest.approx(program.waited(), rel=1e-6)


def test_a_delay_that_spreads_is_one_finding_named_after_its_first_wait(stored):
    program = programs.pairs({2: 30}, ranks=6, then="Barrier")
    (row,) = hpcperf.diagnose(stored(program)).rows()
    assert (row["property"], row["culprits"], row["ranks"]) == ("late_sender", [2], [3])
    assert (row["seconds"], row["knock_on"]) == pytest.approx((0.6, 2.4), rel=1e-3)


def test_an_imbalance_that_is_folded_into_a_milder_wait_still_fails_the_gate(stored):
    (row,) = hpcperf.diagnose(stored(programs.pairs({2: 30}, ranks=4)), fail_above=0.3).rows()
    assert (row["property"], row["fails"]) == ("late_sender", True) and row["severity"] < 0.3


def test_two_causes_are_two_findings(stored):
    def step(program):
        program.all_work(10, "assemble", {1: 20})
        program.collective("Allreduce")
        program.all_work(10, "smooth", {3: 10})
        program.collective("Allreduce")

    rows = hpcperf.diagnose(stored(programs.repeated(4, step))).rows()
    assert [(row["region"], row["culprits"]) for row in rows] == [("assemble", [1]), ("smooth", [3])]
    assert [row["seconds"] for row in rows] == pytest.approx([1.2, 0.6])


def test_two_delays_in_one_wait_share_it(stored):
    def step(program):
        program.work(0, 20, "read")
        program.send(0, 1)
        program.receive(1, 0)
        program.work(1, 30, "convert")
        program.send(1, 2)
        program.receive(2, 1)
        program.collective("Barrier")

    rows = hpcperf.diagnose(stored(programs.repeated(3, step))).rows()
    late_senders = {row["region"]: (row["culprits"], round(row["seconds"], 2)) for row in rows if row["waits_in"]}
    assert late_senders == {"read": ([0], 0.8), "convert": ([1], 0.6)}


def test_ranks_that_are_equally_late_are_all_blamed(stored):
    (row,) = hpcperf.diagnose(stored(programs.in_steps("Barrier", {1: 30, 4: 30.2}, ranks=6))).rows()
    assert row["culprits"] == [1, 4]


def test_a_rank_that_is_late_for_something_else_in_the_same_region_is_not_blamed(stored):
    def step(program):
        program.all_work(5, late={1: 30})
        program.collective("Allreduce")
        program.all_work(5, late={3: 20})
        program.collective("Barrier")

    rows = hpcperf.diagnose(stored(programs.repeated(4, step))).rows()
    assert [(row["property"], row["culprits"]) for row in rows] == [("wait_at_nxn", [1]), ("wait_at_barrier", [3])]


@pytest.mark.parametrize(("is_recorded", "posts"), [(True, True), (False, False), (False, True)])
def test_a_non_blocking_send_waits_where_it_is_completed_or_is_not_checked(stored, is_recorded, posts):
    def step(program):
        program.all_work(10, "pack", {1: 30})
        if posts:
            program.post(0)
        program.send_and_wait(0, 1, is_recorded)

    program = programs.repeated(2, step)
    result = hpcperf.diagnose(stored(program, ahead=[0, 40]))
    (row,) = result.rows()
    is_hidden = posts and not is_recorded
    assert any("late_receiver in 20 non-blocking sends" in note for note in result.notes) == is_hidden
    assert (row["property"], row["culprits"]) == ("load_imbalance" if is_hidden else "late_receiver", [1])
    assert row["seconds"] == pytest.approx(program.waited(), rel=1e-3)


@pytest.mark.parametrize("late", [0, 2])
@pytest.mark.parametrize("call", ["Send", "Bcast", "Reduce"])
def test_a_rank_that_was_held_up_in_the_only_barrier_does_not_shift_the_waits(stored, call, late):
    program = Program(3)
    program.collective("Barrier", held={late: 8})
    for _ in range(20):
        program.all_work(10, late={late: 30})
        if call == "Send":
            program.send(late, 1, size=8)
            program.receive(1, late)
        else:
            program.collective(call, late if call == "Bcast" else 1)
    store = stored(program, ahead=[0, 35, -20])
    assert hpcperf.diagnose(store).rows()[0]["seconds"] == pytest.approx(program.waited(), rel=1e-3)
    hpcperf.align(store, apply=True)
    assert hpcperf.diagnose(store.path).rows()[0]["seconds"] == pytest.approx(program.waited(), rel=1e-3)


def test_the_long_transfer_of_a_large_message_is_not_taken_for_an_offset(stored):
    def step(program):
        program.all_work(10, late={0: 30})
        program.send(0, 1, size=2**23)
        program.receive(1, 0, size=2**23, transfer=8)

    program = programs.repeated(2, step)
    rows = hpcperf.diagnose(stored(program, ahead=[0, 35])).rows()
    assert rows[0]["seconds"] == pytest.approx(program.waited(), rel=1e-3)


def test_a_delay_that_wanders_is_said_to(stored):
    turns = itertools.cycle(range(4))

    def step(program):
        program.all_work(10, late={next(turns): 10})
        program.collective("Allreduce")

    result = hpcperf.diagnose(stored(programs.repeated(4, step)))
    (row,) = result.rows()
    assert (row["culprits"], row["seconds"]) == ([0, 1, 2, 3], pytest.approx(0.6)) and "wandering_delay" in row["also"]
    assert statuses(result)["load_imbalance"] == statuses(result)["slow_transfer"] == "does not hold"


def test_a_delay_inside_mpi_is_said_to_be(stored):
    def step(program):
        program.all_work(10)
        program.work(1, 10, "MPI_Pack")
        program.collective("Allreduce")

    result = hpcperf.diagnose(stored(programs.repeated(4, step)))
    assert result.rows()[0]["region"] == "MPI_Pack" and "slow_transfer" in result.rows()[0]["also"]
    assert statuses(result)["wandering_delay"] == "does not hold"


def test_many_small_causes_are_reported_together(stored):
    regions = itertools.cycle("abcdefghij")

    def step(program):
        region = next(regions)
        program.all_work(10, region, {ord(region) % 4: 2})
        program.collective("Allreduce")

    (row,) = hpcperf.diagnose(stored(programs.repeated(4, step))).rows()
    assert (row["property"], row["seconds"]) == ("waiting", pytest.approx(0.12))


@pytest.mark.parametrize("how", ["begins late", "sets up"])
def test_a_wait_at_start_up_is_labelled_and_fails_no_gate(stored, how):
    program = Program(4)
    if how == "begins late":
        program.now[2] += 50 * programs.MS
    else:
        program.all_work(1, "setup", {2: 50})
    program.collective("Barrier" if how == "begins late" else "Bcast", None if how == "begins late" else 2)
    for _ in range(100):
        program.all_work(10)
        program.collective("Barrier")
    (row,) = hpcperf.diagnose(stored(program), fail_above=0.01).rows()
    assert (row["property"], row["culprits"], row["fails"]) == ("startup_wait", [2], False)
    assert row["seconds"] == pytest.approx(0.15)


def test_the_first_of_many_like_waits_is_not_start_up(stored):
    program = Program(2)
    for _ in range(5):
        program.all_work(10, late={1: 30})
        program.collective("Barrier")
    (row,) = hpcperf.diagnose(stored(program)).rows()
    assert (row["property"], row["seconds"]) == ("wait_at_barrier", pytest.approx(0.15))


def test_a_pipeline_is_blamed_on_its_slow_stage_and_not_on_those_that_pass_the_wait_on(stored):
    program = programs.pipeline({1: 20})
    result = hpcperf.diagnose(stored(program))
    (row,) = result.rows()
    assert (patterns(result), row["culprits"], row["region"]) == (["pipeline"], [1], "stage")
    assert row["seconds"] == pytest.approx(program.waited(), rel=1e-3) and "slowest stage" in row["advice"]


def test_a_pipeline_that_only_fills_is_healthy(stored):
    program = programs.pipeline(items=20)
    assert program.waited() > 0.05 * 5 * 0.24
    assert hpcperf.diagnose(stored(program)).rows() == []


def test_a_halo_exchange_passes_a_delay_on_to_all_ranks(stored):
    program = programs.halo({4: 10})
    result = hpcperf.diagnose(stored(program))
    (row,) = result.rows()
    assert (patterns(result), row["culprits"], row["region"]) == (["halo_exchange"], [4], "stencil")
    assert row["ranks"] == [0, 1, 2, 3, 5] and "halo" in row["advice"]
    assert row["seconds"] == pytest.approx(program.waited(), rel=1e-3)
    assert hpcperf.diagnose(stored(programs.halo())).rows() == []


def test_receives_with_no_record_are_not_checked_and_the_imbalance_is_still_found(stored):
    result = hpcperf.diagnose(stored(programs.halo({4: 10}, records_receives=False)))
    (row,) = result.rows()
    assert (row["property"], row["region"], row["culprits"]) == ("load_imbalance", "stencil", [4])
    assert row["seconds"] == pytest.approx(5 * 20 * 0.01)
    assert statuses(result)["late_sender"] == statuses(result)["late_receiver"] == "not checked"
    assert any("240 of 240 messages" in note for note in result.notes) and not len(result.details["critical_path"])


def test_a_rank_that_passes_on_a_wait_with_no_record_is_not_blamed(stored):
    def step(program):
        program.all_work(10, "stencil", {2: 30})
        for rank in program.ranks:
            program.post(rank)
            program.send(rank, (rank + 1) % 4)
        for rank in program.ranks:
            program.receive(rank, (rank - 1) % 4, is_recorded=False, transfer=rank == 3)
        program.collective("Allreduce")

    program = programs.repeated(4, step)
    (row,) = hpcperf.diagnose(stored(program)).rows()
    assert (row["property"], row["region"], row["culprits"]) == ("wait_at_nxn", "stencil", [2])
    assert row["seconds"] == pytest.approx(program.waited("wait_at_nxn"))


def test_a_busy_master_is_the_bottleneck(stored):
    program = programs.master_worker(dispatch=10)
    result = hpcperf.diagnose(stored(program))
    (row,) = result.rows()
    assert (patterns(result), row["culprits"], row["region"]) == (["master_worker"], [0], "dispatch")
    assert row["seconds"] == pytest.approx(program.waited(), rel=1e-2)
    assert "master is the bottleneck" in row["finding"] and row["also"] == ["master_bottleneck"]


def test_one_slow_rank_does_not_make_its_node_slow(stored):
    def step(program):
        program.all_work(10, late={3: 60})
        program.collective("Barrier")

    result = hpcperf.diagnose(stored(programs.repeated(6, step)))
    assert result.rows()[0]["culprits"] == [3] and statuses(result)["slow_node"] == "does not hold"


def test_an_idle_master_is_no_finding(stored):
    program = programs.master_worker(dispatch=0.1)
    assert program.waits["late_sender", 0] > 0.3e9
    assert hpcperf.diagnose(stored(program)).rows() == []


def test_each_thread_of_a_rank_has_its_own_waits(tmp_path, ingest):
    """Rank 1 receives on two threads at once, each its own tag, and rank 0 sends 3 s and 5 s into each round."""
    with otf2_archive(tmp_path / "t", 2) as archive:
        group = archive.defined.group("world", otf2.GroupType.COMM_GROUP, otf2.Paradigm.MPI, members=[0, 1])
        world = archive.defined.comm("world", group=group)
        sender, receivers = archive.mains[0], [archive.mains[1], archive.location(1, "thread 1")]
        archive.on(sender).enter(0, archive.region("main"))
        for start, tag in itertools.product(range(0, 100, 10), (0, 1)):
            sent = (start + 3 + 2 * tag) * 10**9
            for location, name, enter, record, peer in (
                (sender, "MPI_Send", sent, "mpi_send", 1),
                (receivers[tag], "MPI_Recv", start * 10**9, "mpi_recv", 0),
            ):
                out = archive.on(location)
                out.enter(enter, archive.region(name))
                getattr(out, record)(sent + 10 + 10 * (1 - peer), peer, world, tag, 8)
                out.leave(sent + 30, archive.region(name))
    result = hpcperf.diagnose(ingest(tmp_path / "t"))
    assert result.details["ranks"].rows()[1]["late_sender"] == 80
    assert (result.rows()[0]["seconds"], result.rows()[0]["culprits"]) == (80, [0])


def grid(side):
    cells = [(x, y) for x in range(side) for y in range(side)]
    return [
        (i, j) for i, a in enumerate(cells) for j, b in enumerate(cells) if abs(a[0] - b[0]) + abs(a[1] - b[1]) == 1
    ]


@pytest.mark.parametrize(
    ("ranks", "edges", "collectives", "expected"),
    [
        (16, grid(4), 0, ["halo_exchange"]),
        (16, grid(4), 9, ["halo_exchange", "bulk_synchronous"]),
        (3, [(0, 1), (1, 0), (1, 2), (2, 1)], 0, ["halo_exchange"]),
        (16, [(i, j) for i, j in grid(4) if i < j], 1, ["pipeline"]),
        (6, [edge for i in range(5) for edge in ((5, i), (i, 5))], 0, ["master_worker"]),
        (6, [(i, 0) for i in range(1, 6)], 0, []),
        (6, list(itertools.permutations(range(6), 2)), 0, []),
        (4, [(0, 1), (2, 3)], 2, []),
        (4, [(0, 1), (1, 0), (2, 3), (3, 2)], 3, ["bulk_synchronous"]),
    ],
)
def test_patterns(ranks, edges, collectives, expected):
    sender, receiver = np.array(edges).T
    assert list(recognise(ranks, sender, receiver, np.full(len(edges), 50), collectives).names) == expected


def test_waits_by_phase(stored):
    program = programs.in_steps("Allreduce", {3: 12})
    frame, _ = waits_by_phase(stored(program, ahead=[0, 5, 9, 2])._catalog, "r")
    waits = frame.set_index(["rank", "phase"])["wait"]
    assert waits[0, "communication"] == pytest.approx(0.24, rel=1e-3) and waits[0, "compute"] == 0
