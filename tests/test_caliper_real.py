"""Files written by Caliper, against the figures that its own tools gave for them."""

from functools import cache

import pytest
from oracles import NONE, expected_in, notes, table, value

import hpcperf

REGIONS = "SELECT sum(calls), inclusive(duration), sum(duration) GROUP BY region"


@pytest.fixture(scope="module")
def load(shared_data, tmp_path_factory):
    @cache
    def load_case(name, folder="caliper"):
        case = shared_data / folder / name
        return hpcperf.ingest(tmp_path_factory.mktemp(name) / "store", case), expected_in(case)

    return load_case


def close_to(figures):
    """The figures have 12 digits."""
    return pytest.approx(figures, rel=1e-11, abs=0)


@pytest.mark.parametrize("name", ["minimd-event-trace", "mpi-event-trace"])
def test_times_of_event_traces(load, name):
    store, expected = load(name)
    found = table(store, REGIONS)
    for region, figures in expected["regions"].items():
        assert found[region] == close_to((figures["calls"], figures["inclusive_s"], figures["exclusive_s"]))
    assert notes(store) == ""


def test_totals_and_messages_of_minimd(load):
    store, expected = load("minimd-event-trace")
    totals = expected["n_completed_intervals"], expected["total_exclusive_s"]
    assert value(store, "SELECT sum(calls), sum(duration)") == close_to(totals)
    assert len(table(store, REGIONS)) == expected["n_region_names"]
    in_mpi = table(store, "SELECT sum(duration) WHERE region LIKE 'MPI%' GROUP BY rank")
    spans = table(store, "SELECT min(time), sum(elapsed) GROUP BY rank")
    start = min(figures["first_offset_ns"] for figures in expected["per_rank"].values())
    for rank, figures in expected["per_rank"].items():
        first, last = ((figures[f"{which}_offset_ns"] - start) / 1e9 for which in ("first", "last"))
        assert (in_mpi[int(rank)], *spans[int(rank)]) == close_to((figures["mpi_s"], first, last - first))
    messages = expected["messages"]
    assert table(store, "SELECT count(*), sum(bytes) FROM messages GROUP BY kind") == {
        kind: (messages[f"{short}_records"], messages[f"{short}_bytes"])
        for kind, short in (("send", "send"), ("receive", "recv"), ("collective", "collective"))
    }


def test_paths_iterations_and_messages_of_an_annotated_program(load):
    store, expected = load("mpi-event-trace")
    assert table(store, "SELECT sum(duration) GROUP BY path") == close_to(expected["exclusive_s_by_path"])
    by_rank = table(store, "SELECT sum(duration) GROUP BY region, rank", keys=2)
    for region, figures in expected["regions"].items():
        assert [by_rank[region, rank] for rank in range(4)] == close_to(figures["exclusive_s_per_rank"])
    by_iteration = table(store, "SELECT sum(duration) WHERE iteration >= 0 GROUP BY iteration")
    assert by_iteration == close_to(dict(enumerate(expected["iteration_s_summed_over_ranks"])))
    matrix = expected["messages"]["bytes_matrix_sender_by_receiver"]
    pairs = {(a, b): size for a, row in enumerate(matrix) for b, size in enumerate(row) if size}
    assert table(store, "SELECT sum(bytes) GROUP BY sender, receiver", keys=2) == pairs
    assert value(store, "SELECT sum(messages)") == expected["messages"]["count"]
    first = store.ask("SELECT min(time) WHERE rank = 0").to_pandas().iloc[0, 0]
    assert first.value == expected["start_time_unix_ns_per_rank"][0] + 426_831  # the offset of the first record


def test_timer_samples(load):
    store, expected = load("sampled")
    found = table(store, "SELECT count(*), sum(duration) FROM samples GROUP BY path")
    by_rank = table(store, "SELECT count(*) FROM samples GROUP BY path, rank", keys=2)
    assert len(found) == len(expected["paths"])
    for path, figures in expected["paths"].items():
        assert found[path or NONE] == close_to((figures["samples"], figures["exclusive_s"]))
        assert [by_rank.get((path or NONE, rank), 0) for rank in (0, 1)] == figures["samples_per_rank"]


@pytest.mark.parametrize(
    ("folder", "name", "time", "seconds"),
    [
        ("caliper", "lulesh-profile-8ranks", "sum#sum#time.duration", 1),
        ("caliper", "rajaperf-topdown", "sum#sum#time.duration.ns", 1e-9),
        ("caliper-json-split", "cpi-samples", "sum#time.duration", 1e-6),
        ("caliper-json-split", "lulesh-8ranks", "time", 1),
    ],
)
def test_profiles(load, folder, name, time, seconds):
    store, expected = load(name, folder)
    by_path = table(store, "SELECT sum(duration) GROUP BY path")
    for path, figures in expected["by_path"].items():
        assert by_path[path or NONE] == close_to(figures[time] * seconds)
    assert value(store, "SELECT sum(duration)") == close_to(expected["totals"][time] * seconds)
    for metric in set(expected["totals"]) - {time}:
        assert value(store, f'SELECT sum("{metric}")') == expected["totals"][metric]
    for metric in set(next(iter(expected["by_path"].values()))) - {time, "inclusive#sum#time.duration.ns"}:
        found = table(store, f'SELECT {"mean" if "topdown" in metric else "sum"}("{metric}") GROUP BY path')
        assert {path: found.get(path or NONE) or 0 for path in expected["by_path"]} == close_to(
            {path: figures[metric] for path, figures in expected["by_path"].items()}
        )
    ranks = expected.get("n_ranks") or len(expected["ranks_in_records"]) or 1
    assert list(table(store, "SELECT sum(duration) GROUP BY rank")) == list(range(ranks))


def test_messages_of_a_profile(load):
    store, expected = load("lulesh-profile-8ranks")
    assert value(store, "SELECT sum(messages)") == expected["totals"]["sum#mpicount.send"]


def test_fractions_are_not_summed(load):
    with pytest.raises(hpcperf.HpcperfError, match="topdown"):
        load("rajaperf-topdown")[0].ask('SELECT sum("any#topdown.retiring")')


def test_spot_keeps_inclusive_times(load):
    store, expected = load("lulesh-spot")
    reduced = ", ".join(f'max("{each}#inclusive#sum#time.duration")' for each in ("avg", "min", "max"))
    found = table(store, f"SELECT {reduced}, inclusive(duration) GROUP BY path")
    for path, figures in expected["by_path"].items():
        wanted = tuple(figures[f"{each}#inclusive#sum#time.duration"] for each in ("avg", "min", "max", "sum"))
        assert found[path] == close_to(wanted)
    assert len(set(found) - {NONE}) == expected["n_paths"]


def test_a_time_series_of_profiles(load):
    store, expected = load("lulesh-timeseries")
    found = table(store, "SELECT sum(duration) GROUP BY region")
    for region, figures in expected["regions"].items():
        assert found[region] == close_to(figures["exclusive_s"])
    assert value(store, "SELECT sum(duration)") == close_to(expected["total_exclusive_s"])
    windows = expected["n_windows"], expected["total_window_duration_s"], expected["loop_iterations_in_windows"]
    assert value(store, "SELECT count(*), sum(timeseries.duration), sum(loop.iterations) FROM samples") == close_to(
        windows
    )
    stamps = store.ask("SELECT min(time), max(time) FROM samples").to_pandas().iloc[0]
    assert [stamp.value // 1000 for stamp in stamps] == [
        round(expected[f"{which}_window_start_unix_s"] * 1e6) for which in ("first", "last")
    ]
    for gauge, figures in expected["window_gauges"].items():
        assert value(store, f'SELECT min("{gauge}"), max("{gauge}")') == (figures["min"], figures["max"])


def test_readings_without_times_keep_their_order(load):
    store, expected = load("lulesh-variorum-power")
    for name, values in ({"path": expected["path"]} | expected["columns"]).items():
        column = "iteration" if name.startswith("iteration#") else name
        assert [row[column] for row in store.ask(f'SELECT "{column}" FROM samples').rows()] == values
    with pytest.raises(hpcperf.HpcperfError):
        store.ask("SELECT sum(energy)")
