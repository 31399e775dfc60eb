"""Archives written by Score-P and EZTrace, against the figures that other tools gave for them."""

from collections import Counter, defaultdict
from fractions import Fraction
from functools import cache, partial

import otf2
import pytest
from oracles import expected_in, notes, table, value

import hpcperf

EZTRACE = ["eztrace-balanced", "eztrace-barrier-imbalance", "eztrace-lammps", "eztrace-late-sender"]
SCORE_P = ["mi300-power", "partdiff-mpi-openmp-gpl", "ping-pong-papi", "stencil4d-32ranks"]
REGIONS = "SELECT sum(calls), inclusive(duration), sum(duration) GROUP BY region"
HEAVY_KERNEL = "heavy_kernel(float*, float const*)"


@pytest.fixture(scope="module")
def load(shared_data, tmp_path_factory):
    @cache
    def load_case(name, *column):
        case = shared_data / "otf2" / name
        return hpcperf.ingest(tmp_path_factory.mktemp(name) / "store", case, column=column), expected_in(case)

    return load_case


def exactly(figures):
    return pytest.approx(figures, rel=1e-12, abs=0)


def collectives(store):
    found = table(store, "SELECT count(*) FROM messages GROUP BY kind, operation", keys=2)
    return {operation.upper(): count for (kind, operation), count in found.items() if kind == "collective"}


@pytest.mark.parametrize("name", EZTRACE)
def test_eztrace_times(load, name):
    store, expected = load(name)
    found, by_rank = table(store, REGIONS), table(store, "SELECT sum(duration) GROUP BY region, rank", keys=2)
    assert set(found) == set(expected["regions"])
    for region, figures in expected["regions"].items():
        assert found[region] == exactly((figures["calls"], figures["inclusive_s"], figures["exclusive_s"]))
        per_rank = [by_rank.get((region, rank), 0) for rank in range(expected["ranks"])]
        assert per_rank == exactly(figures["exclusive_s_per_rank"])
    span = expected["last_timestamp"] - expected["first_timestamp"]
    assert value(store, "SELECT sum(elapsed)") == exactly(span / 1e9)
    assert "overlap without nesting" in notes(store)


@pytest.mark.parametrize("name", EZTRACE)
def test_eztrace_messages(load, name):
    store, expected = load(name)
    messages, ranks = expected["messages"], range(expected["ranks"])
    counts, sizes = messages["count_matrix_sender_by_receiver"], messages["bytes_matrix_sender_by_receiver"]
    pairs = {(a, b): (counts[a][b], sizes[a][b]) for a in ranks for b in ranks if counts[a][b]}
    assert table(store, "SELECT sum(messages), sum(bytes) GROUP BY sender, receiver", keys=2) == pairs
    kinds = Counter(table(store, "SELECT count(*) FROM messages GROUP BY kind"))
    assert (kinds["send"], kinds["receive"]) == (messages["count"], messages["receive_records"])
    assert collectives(store) == expected["collective_end_records"]


def read_with_bindings(anchor):
    """Every event, with its exact seconds from the archive's global offset."""
    with otf2.reader.open(str(anchor)) as reader:
        clock = reader.definitions.clock_properties
        return [
            (location, event, Fraction(event.time - clock.global_offset, clock.timer_resolution))
            for location, event in reader.events
        ]


def stack_times(stamped):
    """Inclusive and exclusive seconds by region, and the seconds from the first event to the last."""
    inclusive, exclusive, stacks = Counter(), Counter(), defaultdict(list)
    for location, event, time in stamped:
        stack = stacks[location]
        if isinstance(event, otf2.events.Enter):
            stack.append((event.region.name, time))
        elif isinstance(event, otf2.events.Leave):
            depth = max(depth for depth, (name, _) in enumerate(stack) if name == event.region.name)
            name, entered = stack.pop(depth)
            exclusive[name] += time - entered
            if stack:
                exclusive[stack[-1][0]] -= time - entered
            if name not in dict(stack):
                inclusive[name] += time - entered
    times = [time for _, _, time in stamped]
    return inclusive, exclusive, max(times) - min(times)


@pytest.mark.parametrize("name", SCORE_P)
def test_score_p_times(load, shared_data, name):
    """The given figures are in timer ticks and ours in nanoseconds, so one oracle has to reproduce both."""
    store, expected = load(name)
    stamped = read_with_bindings(shared_data / "otf2" / name / expected["entry"])
    inclusive, exclusive, span = stack_times(stamped)
    to_12_digits = partial(pytest.approx, rel=5e-12, abs=0)
    assert span == to_12_digits(expected["first_to_last_event_s"])
    if "total_exclusive_s" in expected:
        assert exclusive.total() == to_12_digits(expected["total_exclusive_s"])
    for region, figures in expected["regions"].items():
        given = to_12_digits((figures["inclusive_s"], figures["exclusive_s"]))
        assert (inclusive[region], exclusive[region]) == given

    inclusive, exclusive, span = stack_times([(location, event, round(time, 9)) for location, event, time in stamped])
    found = table(store, REGIONS)
    for region, figures in expected["regions"].items():
        assert found[region] == exactly((figures["calls"], float(inclusive[region]), float(exclusive[region])))
    assert value(store, "SELECT sum(elapsed)") == exactly(float(span))
    assert list(table(store, "SELECT sum(duration) GROUP BY node")) == expected["hosts"]
    assert list(table(store, "SELECT sum(duration) GROUP BY rank")) == list(range(expected["n_processes"]))
    assert value(store, "SELECT sum(calls)") == expected["events"]["Enter"]
    if "total_exclusive_s" in expected:
        assert value(store, "SELECT sum(duration)") == exactly(float(exclusive.total()))
        assert len(found) == expected["n_region_names"]


@pytest.mark.parametrize("name", SCORE_P[1:])
def test_score_p_messages(load, name):
    store, expected = load(name)
    messages = expected["messages"]
    kinds = table(store, "SELECT count(*), sum(bytes) FROM messages GROUP BY kind")
    assert kinds["send"] == (messages["sends"], messages["sent_bytes"])
    assert kinds["receive"] == (messages["receives"], messages["received_bytes"])
    assert collectives(store) == expected["collective_end_records"]
    if "collective" in kinds:
        moved = value(store, "SELECT sum(bytes), sum(bytes_received) FROM messages WHERE kind = 'collective'")
        assert moved == (messages["collective_sent_bytes"], messages["collective_received_bytes"])
    if "sent_bytes_by_pair" in expected:
        pairs = table(store, "SELECT sum(bytes) GROUP BY sender, receiver", keys=2)
        named = {f"MPI Rank {sender} -> MPI Rank {receiver}": size for (sender, receiver), size in pairs.items()}
        assert named == expected["sent_bytes_by_pair"]


def test_unbalanced_regions_and_pauses_are_noted(load):
    store, expected = load("stencil4d-32ranks")
    entered = {region: counts["Enter"] for region, counts in expected["enter_leave_counts"].items()}
    assert table(store, "SELECT sum(calls) GROUP BY region") == entered
    assert "TRACER_WallTime_InLoop" in notes(store) and "switched off" in notes(store)


def test_papi_counters(load):
    store, expected = load("ping-pong-papi")
    for counter, regions in expected["counters"].items():
        found = table(store, f"SELECT inclusive({counter}), sum({counter}) GROUP BY region")
        assert found == {region: (counts["inclusive"], counts["exclusive"]) for region, counts in regions.items()}


def test_cache_misses_of_a_phase_in_english(load, shared_data, ingest):
    store, expected = load("ping-pong-papi")
    misses = {region: counts["inclusive"] for region, counts in expected["counters"]["PAPI_L2_TCM"].items()}
    in_mpi = sum(count for region, count in misses.items() if region.startswith("MPI_"))
    assert value(store, "how many cache misses occurred during phase communication") == in_mpi
    marked = ingest(shared_data / "otf2" / "ping-pong-papi", phase=["MPI_Init"])
    assert value(marked, "How many cache misses occurred during phase MPI_Init?") == misses["MPI_Init"]


def test_sampled_metrics(load):
    store, expected = load("mi300-power")
    for name, figures in expected["sampled_metrics"].items():
        question = "SELECT " + ", ".join(f'{each}("{name}")' for each in ("count", "first", "last", "min", "max"))
        assert value(store, question) == tuple(figures[key] for key in ("n", "first", "last", "min", "max")), name


def test_each_kernel_gets_the_energy_of_its_device(load):
    store, expected = load("mi300-power", "*energy_count*=energy[uJ]:counter")
    whole = {int(name[-1]): figures["counter_J"] for name, figures in expected["energy_whole_run"].items()}
    assert table(store, "SELECT sum(energy) GROUP BY device") == pytest.approx(whole, rel=1e-9)
    found = table(store, "SELECT sum(energy) GROUP BY region, device", keys=2)
    for device, (kernel, figures) in enumerate(expected["energy_per_gpu_kernel"].items()):
        joules = figures["counter_J"][f"device={device}"]
        assert found.pop((kernel, device)) == pytest.approx(joules, rel=1e-9)
        whole[device] -= joules
    assert found == pytest.approx({("(idle)", device): joules for device, joules in whole.items()}, rel=1e-8)


def test_one_exact_rule_names_the_meter(load):
    store, _ = load("mi300-power", "A2rocm_smi:::energy_count:device=0=energy[uJ]:counter@device:0")
    joules = value(store, f"SELECT sum(energy) WHERE region = '{HEAVY_KERNEL}'")
    assert joules == pytest.approx(1842.4957234, rel=1e-9)


def test_power_integrates_to_the_expected_joules(load):
    store, expected = load("mi300-power", "*current_socket_power*=socket[uW]")
    whole = {int(name[-1]): figures["power_trapezoid_J"] for name, figures in expected["energy_whole_run"].items()}
    assert table(store, "SELECT integral(socket) GROUP BY device") == pytest.approx(whole, rel=1e-9)
