"""Traces written by the PyTorch profiler, against figures computed from them in decimal arithmetic."""

import pytest
from oracles import expected_in, table, value

import hpcperf

CALLS = "SELECT sum(calls), mean(duration) * sum(calls)"


@pytest.fixture(scope="module", params=["kineto-2ranks", "kineto-base-time", "kineto-cupti-counters"])
def case(request, shared_data, tmp_path_factory):
    folder = shared_data / "chrome-trace" / request.param
    return hpcperf.ingest(tmp_path_factory.mktemp("kineto") / "store", folder), expected_in(folder)["files"].values()


def close_to(figures):
    return pytest.approx(figures, rel=1e-11, abs=0)


def test_categories_and_names(case):
    store, files = case
    categories = table(store, f"{CALLS} GROUP BY rank, category", keys=2)
    names = table(store, f"{CALLS} GROUP BY rank, category, region", keys=3)
    for file in files:
        wanted = {name: figures for name, figures in file["by_category"].items() if name != "Trace"}
        assert {name for rank, name in categories if rank == file["rank"]} == set(wanted)
        for category, figures in wanted.items():
            assert categories[file["rank"], category] == close_to((figures["count"], figures["total_s"]))
        for category, top in file["top_names"].items():
            for name, figures in top.items():
                assert names[file["rank"], category, name] == close_to((figures["count"], figures["total_s"]))


def test_start_and_span(case):
    store, files = case
    for file in files:
        first, span = store.ask(f"SELECT min(time), sum(elapsed) WHERE rank = {file['rank']}").to_pandas().iloc[0]
        assert (first.value, span) == (file["first_start_unix_ns"], close_to(file["span_s"]))


def test_kernels_of_several_streams_overlap(case):
    store, files = case
    for file in (file for file in files if file["kernel_busy_union_s"]):
        busy = value(store, f"SELECT sum(elapsed) WHERE category = 'kernel' AND rank = {file['rank']}")
        assert busy == close_to(file["kernel_busy_union_s"])
        assert set(table(store, "SELECT sum(calls) WHERE category = 'kernel' GROUP BY location_kind")) == {"stream"}


def test_profiler_steps_are_iterations(case):
    store, files = case
    for file in files:
        for name, seconds in file["profiler_steps_s"].items():
            on_host = f"rank = {file['rank']} AND location_kind = 'thread'"
            found = table(store, f"SELECT inclusive(duration) WHERE {on_host} AND region = '{name}' GROUP BY iteration")
            assert found == close_to({int(name.split("#")[1]): seconds})


def test_hardware_counters_of_kernels(case):
    store, files = case
    for file in files:
        for counter, total in file.get("cupti_counter_totals", {}).items():
            assert value(store, f'SELECT sum("{counter}")') == total
