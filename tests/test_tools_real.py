"""Real files of profilers and samplers, against the figures that other programs found in them."""

import json
import shutil
import subprocess
import sys

import pytest
from pytest import approx

import hpcperf
from hpcperf import HpcperfError

pytest.importorskip("pycubexr")


@pytest.fixture(scope="module")
def case(shared_data, tmp_path_factory):
    """Gives a function from a query to its rows by key, and the case's expected figures."""
    stores = {}

    def open_case(name):
        expected = json.loads((shared_data / name / "expected.json").read_text())
        if name not in stores:
            stores[name] = hpcperf.ingest(tmp_path_factory.mktemp("store"), shared_data / name / expected["entry"])
        return lambda question: by_key(stores[name].ask(question)), expected

    return open_case


def by_key(result):
    rows = {}
    for row in result.rows():
        key = tuple(row.pop(name) for name in result.keys)
        values = list(row.values())
        rows[key[0] if len(key) == 1 else key] = values[0] if len(values) == 1 else values
    return rows if result.keys else rows[()]


def close(value):
    return approx(value, rel=1e-9, abs=0)


def test_perf_stat(case):
    ask, expected = case("perf-stat/x86-per-cpu-tab")
    for name, event in expected["events"].items():
        by_cpu = ask(f'SELECT sum("{name}") GROUP BY cpu')
        assert len(by_cpu) == event["n_cpus"]
        assert sum(by_cpu.values()) == close(event["total"] * {"msec": 1e-3, "ns": 1e-9, "": 1}[event["unit"]])
    first = f"{expected['first_interval_end_s']}s"
    assert ask(f"SELECT sum(instructions) WHERE time >= {first}") == close(
        sum(expected["instructions_per_interval"][1:])
    )
    assert ask("SELECT count(cs) WHERE cpu = 0") == expected["n_intervals"]


@pytest.mark.parametrize("name", ["forks", "cycles-instructions-cddl"])
def test_perf_script(case, name):
    ask, expected = case(f"perf-script/{name}")
    assert ask("SELECT count(*) GROUP BY command") == expected["samples_by_command"]
    assert list(ask("SELECT count(*) GROUP BY cpu")) == expected["cpus"]
    assert ask("SELECT count(DISTINCT thread)") == expected["n_thread_ids"]
    assert ask("SELECT sum(elapsed)") == approx(expected["last_time_s"] - expected["first_time_s"], abs=1e-9)
    for event, figures in expected["events"].items():
        for function, key in (("sum", "leaf_samples"), ("inclusive", "inclusive_samples")):
            found = ask(f"SELECT {function}(samples) WHERE event = '{event}' GROUP BY region")
            assert {region: found[region] for region in figures[key]} == figures[key]
        if figures["period_total"]:
            assert ask("SELECT sum(period), sum(duration)") == [figures["period_total"], figures["period_total"] / 1e9]


def test_memory_samples(case, shared_data):
    ask, expected = case("memory-samples/memaxes-lulesh")
    assert ask("SELECT count(*), sum(latency)") == [expected["n_samples"], expected["latency_total"]]
    for keys, name in (("variable", "by_variable"), ("numa", "by_numa_node"), ("source, line", "by_source_line")):
        rows = ask(f"SELECT count(*), sum(latency) GROUP BY {keys}")
        found = {":".join(map(str, key)) if isinstance(key, tuple) else str(key): row for key, row in rows.items()}
        assert {key: found[key] for key in expected[name]} == {k: list(v.values()) for k, v in expected[name].items()}
    assert ask("SELECT count(DISTINCT iteration), count(DISTINCT cpu)") == [
        expected["n_iterations"],
        expected["n_cpus"],
    ]
    assert ask("SELECT count(*) GROUP BY data_source")[67] == expected["samples_by_data_source_text"]["67"]
    latency = {}
    for line in (shared_data / "memory-samples/memaxes-lulesh/samples.out").read_text().splitlines()[1:]:
        cells = line.split(",")
        latency[cells[0]] = latency.get(cells[0], 0) + (int(cells[5]) if cells[4] == "3" else 0)
    assert ask("which variable had the most latency in iteration 3") == dict([max(latency.items(), key=lambda e: e[1])])
    with pytest.raises(HpcperfError, match="order only"):
        ask("SELECT count(*) GROUP BY time(1s)")


@pytest.mark.parametrize("name", ["nekbone-report", "profile-trace-with-report", "signal-trace-2nodes"])
def test_geopm_reports(case, name):
    ask, expected = case(f"geopm/{name}")
    report = expected["report"]
    measures = 'sum(duration), sum(calls), sum("sync-runtime"), sum("package-energy"), sum("dram-energy"), sum(energy)'
    regions = ask(f"SELECT {measures} FROM profiles GROUP BY region")
    for region, figures in report["summed_over_hosts"].items():
        joules = [figures["package-energy (J)"], figures["dram-energy (J)"]]
        if region in ("Epoch Totals", "Application Totals"):
            prefix = region.split()[0].lower()
            found = ask(f'SELECT sum("{prefix}.runtime"), sum("{prefix}.package-energy"), sum("{prefix}.dram-energy")')
            assert found == close([figures["runtime (s)"], *joules])
        else:
            wanted = [figures["runtime (s)"], figures["count"], figures["sync-runtime (s)"], *joules, sum(joules)]
            assert regions[region.replace("Unmarked Totals", "unmarked-region")] == close(wanted)
    assert ask('SELECT sum("application.package-energy") GROUP BY node') == close(report["application_package_J"])
    # A report has six digits.
    assert ask('SELECT sum("package-energy") GROUP BY node') == approx(report["application_package_J"], rel=1e-5)


def test_geopm_signals_by_region(case):
    ask, expected = case("geopm/signal-trace-2nodes")
    measures = "sum(ENERGY_PACKAGE), sum(energy), sum(duration), min(temperature), max(temperature), mean(frequency)"
    found = ask(f"SELECT {measures} WHERE region = 'unmarked-region' GROUP BY node")
    for trace in expected["traces"].values():
        joules = [trace["package_J"], trace["package_J"] + trace["dram_J"]]
        others = [
            trace["last_time_s"] - trace["first_time_s"],
            trace["temperature_C"]["min"],
            trace["temperature_C"]["max"],
        ]
        assert found[trace["host"]][:5] == close(joules + others)
        assert found[trace["host"]][5] == approx(trace["mean_frequency_Hz"], rel=1e-4)  # ours is weighted by time
    assert ask("SELECT count(DISTINCT rank)") == 2


def test_geopm_events_are_named_by_their_report(case):
    ask, expected = case("geopm/profile-trace-with-report")
    (trace,) = expected["traces"].values()
    names = {row["hash"]: name for name, row in expected["report"]["summed_over_hosts"].items() if "hash" in row}
    wanted = {names[key]: close(list(figures.values())) for key, figures in trace["regions"].items()}
    assert ask("SELECT sum(calls), inclusive(duration), sum(duration) GROUP BY region") == wanted
    assert ask("SELECT sum(calls) GROUP BY iteration") == dict.fromkeys(range(1, 11), 3)


@pytest.mark.parametrize("name", ["cube/cpi", "cube/kripke-8ranks", "tau/cpi-4ranks", "nsight/nbody-nvtx-csv"])
def test_regions(case, name):
    ask, expected = case(name)
    found = ask("SELECT sum(calls), sum(duration), inclusive(duration) GROUP BY region")
    for region, figures in expected["regions"].items():
        assert found[region] == close([figures["calls"], figures["exclusive_s"], figures["inclusive_s"]])
        for metric in (key.removesuffix("_exclusive") for key in figures if key.startswith("PAPI")):
            assert ask(f"SELECT sum({metric}) WHERE region = '{region}'") == figures[f"{metric}_exclusive"]
    for metric, total in expected.get("totals", {}).items():
        assert ask(f"SELECT sum({'duration' if metric == 'time' else metric})") == close(total)
    if "total_exclusive_s" in expected:
        assert ask("SELECT sum(duration)") == close(expected["total_exclusive_s"])


def test_a_profile_has_no_timeline_and_its_extremes_no_sum(case):
    ask, _ = case("cube/cpi")
    for question in ("SELECT sum(duration) GROUP BY time(1s)", "how much time was spent in the first 2 seconds"):
        with pytest.raises(HpcperfError, match="profile with no timeline"):
            ask(question)
    with pytest.raises(HpcperfError, match="needs a trace with time stamps"):
        ask("SELECT sum(elapsed)")
    with pytest.raises(HpcperfError, match="only totals"):
        ask("SELECT max(time)")
    with pytest.raises(HpcperfError, match="means nothing"):
        ask("SELECT sum(min_time)")


def test_hpctoolkit(case):
    ask, expected = case("hpctoolkit/ping-pong")
    found = ask("SELECT inclusive(duration) GROUP BY region")
    wanted = expected["inclusive_s_by_function"] | expected["inclusive_s_by_entry_point"]
    assert {name: found[name] for name in wanted} == close(wanted)
    assert list(ask("SELECT sum(duration) GROUP BY rank").values()) == close(list(expected["total_s_by_rank"].values()))
    assert ask("SELECT inclusive(duration) WHERE region = 'PMPI_Send'") == found["PMPI_Send [libmpi.so.12.1.1]"]
    trace = expected["trace"]
    assert ask("SELECT count(*), sum(elapsed)") == [
        trace["n_samples"],
        (trace["max_unix_ns"] - trace["min_unix_ns"]) / 1e9,
    ]


def test_nsight_database(case):
    ask, expected = case("nsight/saxpy-sqlite")
    found = ask("SELECT sum(calls), inclusive(duration) GROUP BY category, region")
    for category, key in (("kernel", "kernels"), ("cuda", "cuda_api"), ("nvtx", "nvtx_ranges")):
        for name, figures in expected[key].items():
            if name.removesuffix("_v3020") in expected[key] and name.endswith("_v3020"):
                assert (category, name) not in found
            else:
                assert found[category, name] == close([figures["count"], figures["total_s"]])
    name, figures = max(expected["kernels"].items(), key=lambda kernel: kernel[1]["total_s"])
    assert ask("which kernel took the most time") == {name: close(figures["total_s"])}
    copied = expected["memcpy_bytes_by_copyKind"]
    assert ask("SELECT sum(bytes) GROUP BY region") == {"Memcpy HtoD": copied["1"], "Memcpy DtoH": copied["2"]}
    assert ask("SELECT sum(samples) GROUP BY rank, node") == {(0, "nid001608"): expected["rows"]["COMPOSITE_EVENTS"]}
    start = expected["capture_start_unix_ns"] + expected["first_kernel_start_ns"]
    assert ask("SELECT min(time) WHERE category = 'kernel'").endswith(f"{start // 10**9 % 60}.{start % 10**9:09d}Z")


@pytest.mark.parametrize("name", ["dxt", "mpi-io-2048ranks"])
def test_darshan(case, name):
    pytest.importorskip("darshan")
    ask, expected = case(f"darshan/{name}")
    totals = {module: figures for module, figures in expected["totals"].items() if "records" in figures}
    wanted = {module: [row["records"], row["bytes_read"], row["bytes_written"]] for module, row in totals.items()}
    assert ask("SELECT sum(records), sum(bytes_read), sum(bytes_written) GROUP BY module") == wanted
    assert ask("SELECT sum(bytes_written)") == totals["POSIX"]["bytes_written"] + totals["STDIO"]["bytes_written"]
    for operation, figures in expected["totals"].get("DXT_POSIX", {}).items():
        where = f"WHERE region = 'POSIX {operation}'"
        assert ask(f"SELECT count(*), sum(bytes), sum(duration) FROM samples {where}") == close(list(figures.values()))
        rounding = figures["segments"] * 1e-9  # a trace's stamps are whole nanoseconds
        assert ask(f"SELECT sum(calls), sum(duration) {where}") == [
            figures["segments"],
            approx(figures["seconds"], abs=rounding),
        ]


def cut(data):
    return data[: len(data) * 3 // 5 + 1]


def overwritten(data):
    return data[: len(data) // 2] + bytes(range(64)) + data[len(data) // 2 + 64 :]


@pytest.mark.parametrize(
    ("name", "file", "change", "message"),
    [
        ("cube/cpi", "profile.cubex", cut, "cut off or damaged"),
        (
            "cube/cpi",
            "profile.cubex",
            lambda d: d.replace(b'cube version="4.4"', b'cube version="9.0"'),
            "version '9.0'",
        ),
        ("darshan/dxt", "dxt.darshan", cut, "cut off or damaged"),
        ("darshan/dxt", "dxt.darshan", overwritten, "cut off or damaged"),
        ("darshan/dxt", "dxt.darshan", lambda data: b"9.99" + data[4:], "version 9.99"),
        ("hpctoolkit/ping-pong", "profile.db", cut, "profile.db.*cut off"),
        ("hpctoolkit/ping-pong", "trace.db", cut, "trace.db.*cut off"),
        ("hpctoolkit/ping-pong", "meta.db", lambda data: data[:14] + b"\5" + data[15:], "version 5.0"),
        ("nsight/saxpy-sqlite", "saxpy-mpi-cuda_nsys_perlmutter0.sqlite", cut, "cut off, damaged"),
        (
            "nsight/saxpy-sqlite",
            "saxpy-mpi-cuda_nsys_perlmutter0.sqlite",
            lambda d: d.replace(b"ON2.9.1", b"ON7.9.1"),
            "7.9.1",
        ),
        ("tau/cpi-4ranks", "profile.2.0.0", lambda data: data[:-700], "profile.2.0.0"),
        ("tau/cpi-4ranks", "profile.2.0.0", lambda data: b"", "profile.2.0.0"),
        ("geopm/nekbone-report", "test_io_experiment.report", cut, "cut off"),
        ("geopm/nekbone-report", "test_io_experiment.report", lambda d: d.replace(b": 1.1.0", b": 7.1.0"), "7.1.0"),
        ("perf-script/forks", "forks.linux-perf.txt", cut, "cut off"),
        ("perf-script/forks", "forks.linux-perf.txt", overwritten, "damaged"),
    ],
)
def test_damage_is_named_and_changes_nothing(shared_data, tmp_path, write, name, file, change, message):
    if name.startswith("darshan"):
        pytest.importorskip("darshan")
    store = hpcperf.ingest(tmp_path / "store", write("power.csv", "time,power (W)\n2026-01-01,5\n2026-01-02,6\n"))
    before = sorted(store.path.rglob("*.json"))
    copy = shutil.copytree(shared_data / name, tmp_path / "copy", copy_function=shutil.copyfile)
    (copy / file).write_bytes(change((copy / file).read_bytes()))
    with pytest.raises(HpcperfError, match=message) as refusal:
        hpcperf.ingest(store, copy)
    assert file in str(refusal.value)
    assert sorted(store.path.rglob("*.json")) == before


@pytest.mark.parametrize(
    ("name", "extra", "library"), [("cube/cpi", "cube", "pycubexr"), ("darshan/dxt", "darshan", "darshan")]
)
def test_a_missing_extra_is_named(shared_data, ingest, monkeypatch, name, extra, library):
    for module in [library, *(module for module in sys.modules if module.startswith(f"{library}."))]:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(HpcperfError, match=rf"pip install '\.\[{extra}\]'"):
        ingest(shared_data / name)


def test_no_library_is_loaded_for_another_format(shared_data, tmp_path):
    script = "import sys, hpcperf; hpcperf.ingest(*sys.argv[1:]);"
    script += "print({'pycubexr', 'darshan', 'hatchet'} & set(sys.modules))"
    command = [sys.executable, "-c", script, tmp_path / "store", shared_data / "tau/cpi-4ranks"]
    assert subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout.strip() == "set()"
