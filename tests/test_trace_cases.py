"""Awkward traces, in every format that can express them."""

import pandas as pd
import pytest
from oracles import COUNTER, SECOND, START, Event, events, notes, table, value
from trace_writers import WRITERS

TIMES = "SELECT sum(duration), inclusive(duration), sum(calls) GROUP BY region"
every_format = pytest.mark.parametrize("form", WRITERS)
formats_with_counters = pytest.mark.parametrize("form", ["otf2", "caliper"])
# Caliper itself refuses to end a region that is not the innermost.
formats_with_free_leaves = pytest.mark.parametrize("form", ["otf2", "json"])


@pytest.fixture
def load(form, tmp_path, ingest):
    def load_threads(*lines, also=(), **options):
        trace = {(0, thread): events(line) if isinstance(line, str) else line for thread, line in enumerate(lines)}
        return ingest(*WRITERS[form](tmp_path, trace), *also, **options)

    return load_threads


def power(watts, seconds):
    time = pd.to_datetime([START + second * SECOND for second in range(seconds + 1)], utc=True)
    return pd.DataFrame({"time": time, "node": "n0", "power [W]": watts})


@every_format
def test_a_region_never_left_is_closed_at_the_last_event(load):
    store = load("B main 0; B io 1; E io 2; B io 9; E io 10")
    assert table(store, TIMES) == {"io": (2, 2, 2), "main": (8, 10, 1)}
    assert "never left" in notes(store) and "'main'" in notes(store)


@every_format
def test_recursion_counts_time_and_joules_once(load):
    store = load("B f 0; B f 2; E f 8; E f 10", also=[power(100, 10)])
    assert table(store, TIMES) == {"f": (10, 10, 2)}
    assert value(store, "SELECT sum(energy), inclusive(energy) WHERE region = 'f'") == pytest.approx((1000, 1000))


@formats_with_counters
def test_recursion_counts_counters_once(load):
    store = load("B f 0 100; B g 1 110; B f 2 130; E f 8 170; E g 9 250; E f 10 410")
    counted = table(store, f"SELECT sum({COUNTER}), inclusive({COUNTER}) GROUP BY region")
    assert counted == {"f": (210, 310), "g": (100, 140)}


@formats_with_counters
def test_a_counter_advances_in_a_call_of_no_length(load):
    store = load("B main 0 0; B tiny 5 10; E tiny 5 17; E main 9 20")
    assert table(store, "SELECT sum(cache_misses) GROUP BY region") == {"main": 13, "tiny": 7}


@every_format
def test_equal_stamps_keep_their_order(load):
    store = load("B outer 0; B a 0; E a 4; B none 4; E none 4; B b 4; E b 10; E outer 10; B next 10; E next 11")
    assert table(store, TIMES.replace("region", "path")) == {
        "outer": (0, 10, 1),
        "outer/a": (4, 4, 1),
        "outer/none": (0, 0, 1),
        "outer/b": (6, 6, 1),
        "next": (1, 1, 1),
    }
    assert notes(store) == ""


@every_format
def test_threads_have_their_own_stacks(load):
    store = load("B a 0; E a 6", "B b 4; B a 5; E a 7; E b 10")
    assert table(store, "SELECT sum(duration) GROUP BY thread, path", keys=2) == {
        (0, "a"): 6,
        (1, "b"): 4,
        (1, "b/a"): 2,
    }
    assert value(store, "SELECT sum(duration), sum(elapsed)") == (12, 10)


@formats_with_free_leaves
def test_of_overlapping_regions_the_later_start_wins(load):
    store = load("B a 0; B b 4; E a 6; E b 10")
    assert table(store, TIMES) == {"a": (4, 6, 1), "b": (6, 6, 1)}
    assert "'a' and 'b'" in notes(store)


@formats_with_free_leaves
def test_a_leave_without_an_enter_is_ignored(load):
    store = load("E a 0; B main 1; E a 2; B a 3; E a 4; E main 5")
    assert table(store, TIMES) == {"a": (1, 1, 1), "main": (3, 4, 1)}
    assert "not open" in notes(store) and "2 times" in notes(store)


@every_format
def test_the_phase_is_the_innermost_marked_one(load):
    store = load("B main 0; B setup 1; B solve 2; B f 3; E f 5; E solve 6; E setup 8; E main 10")
    assert table(store, "SELECT sum(duration) GROUP BY phase") == {"setup": 3, "solve": 4, "(none)": 3}


@every_format
def test_without_marked_phases_the_phase_is_the_activity(load):
    store = load("B main 0; B MPI_Send 1; E MPI_Send 3; B MPI_Barrier 3; E MPI_Barrier 6; E main 10")
    by_phase = table(store, "SELECT sum(duration) GROUP BY phase")
    assert by_phase == {"communication": 2, "compute": 5, "synchronization": 3}


@every_format
def test_the_phase_option_marks_regions(load):
    store = load("B main 0; B step_a 1; B f 2; E f 3; E step_a 4; E main 10", phase=["step_*"])
    assert table(store, "SELECT sum(duration) GROUP BY phase") == {"step_a": 3, "(none)": 7}


@every_format
def test_odd_names_and_single_nanoseconds_survive(load):
    name = 'mix<a,b> k=2\nend\\ "é"'
    store = load([Event(True, name, 1), Event(False, name, 4)])
    assert table(store, TIMES) == {name: (3e-9, 3e-9, 1)}
    assert store.ask("SELECT min(time)").to_pandas().iloc[0, 0].value == START + 1


@every_format
def test_a_deep_stack_is_read(load):
    depth = 300
    line = [Event(True, "f", time * SECOND) for time in range(depth)]
    line += [Event(False, "f", (depth + time) * SECOND) for time in range(depth)]
    assert table(load(line), TIMES) == {"f": (2 * depth - 1, 2 * depth - 1, depth)}
