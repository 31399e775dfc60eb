"""What other real files of the profilers have, which the shared ones do not."""

import gzip
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from samples import answers
from tool_writers import tau_profile, write_cube, write_darshan, write_nsight

import hpcperf
from hpcperf import HpcperfError
from hpcperf.readers.tools.darshan.log import segment_type

TIMES = "SELECT sum(calls), sum(duration), inclusive(duration) GROUP BY "


def rows(*expected):
    return [approx(row) for row in expected]


@pytest.mark.parametrize("seed", range(3))
def test_cube_with_threads_tasks_and_derived_metrics(ingest, tmp_path, seed):
    pytest.importorskip("pycubexr")
    rng, parents, open_nodes = np.random.default_rng(seed), [], []
    for node in range(30):
        del open_nodes[rng.integers(node % 13 > 0, len(open_nodes) + 1) :]
        parents.append(open_nodes[-1] if open_nodes else -1)
        open_nodes.append(node)
    visits = rng.integers(0, 3, (30, 6))
    seconds, names = rng.random((30, 6)) * visits, [f"f{node}" for node in range(30)]
    derived = '<metric id="2" type="POSTDERIVED"><uniq_name>mean</uniq_name><dtype>DOUBLE</dtype></metric>'
    path = write_cube(tmp_path / "profile.cubex", names, parents, seconds, visits, 2, derived)
    if seed:
        path.write_bytes(gzip.compress(path.read_bytes()))
    found = answers(
        ingest(path), "SELECT sum(calls), sum(duration) GROUP BY region, rank, thread HAVING sum(calls) > 0"
    )
    assert found == [
        approx((names[n], at // 2, at % 2, visits[n, at], seconds[n, at])) for n, at in np.argwhere(visits)
    ]


FLAT = [("main", 1, 1e6, 10e6), ("solve ", 2, 3e6, 8e6), ("dot", 6, 6e6, 6e6)]
FLAT_TIMES = [("dot", 6, 6, 6), ("main", 1, 1, 10), ("solve", 2, 3, 8)]


@pytest.mark.parametrize(
    "more",
    [
        [],
        [("main => solve ", 2, 3e6, 8e6), ("solve  => dot", 5, 5e6, 5e6), ("main => dot", 1, 1e6, 1e6)],
        [("main => solve ", 2, 3e6, 8e6), ("main => solve  => dot", 5, 5e6, 5e6), ("main => dot", 1, 1e6, 1e6)],
        [
            ("[CONTEXT] dot", 9, 0, 5e6),
            ("[SAMPLE] fma", 9, 5e6, 5e6),
            ("dot => [CONTEXT] dot => [SAMPLE] fma", 9, 5e6, 5e6),
        ],
    ],
    ids=["flat", "depth 2", "whole paths", "samples"],
)
def test_tau_counts_each_second_once(ingest, write, more):
    store = ingest(write("profile.3.0.1", tau_profile(FLAT + more)))
    assert answers(store, TIMES + "region") == rows(*FLAT_TIMES)
    assert answers(store, "SELECT sum(duration), inclusive(duration) GROUP BY rank, thread") == rows((3, 1, 10, 10))
    assert answers(store, "how much time was spent in solve") == rows((8,))


def test_tau_with_several_metrics_has_its_calls_once(ingest, tmp_path):
    for metric in ("PAPI_TOT_CYC", "TIME", "CPU_TIME"):
        (tmp_path / "run" / f"MULTI__{metric}").mkdir(parents=True)
        (tmp_path / "run" / f"MULTI__{metric}" / "profile.0.0.0").write_text(tau_profile(FLAT, metric))
    store = ingest(tmp_path / "run")
    assert answers(store, TIMES + "region") == rows(*FLAT_TIMES)
    assert answers(store, "SELECT sum(cycles), inclusive(cycles), sum(CPU_TIME) WHERE region = 'solve'") == rows(
        (3e6, 8e6, 3)
    )


EXPERIMENT = """<?xml version="1.0"?>
<HPCToolkitExperiment version="2.2"><SecCallPathProfile i="0" n="app"><SecHeader>
<MetricTable><Metric i="2" n="CPUTIME (usec):Sum (I)" v="derived-incr"/><Metric i="3" n="CPUTIME (usec):Sum (E)"/>
<Metric i="4" n="CPUTIME (usec):Mean (I)" v="derived-incr"/></MetricTable>
<MetricDBTable><MetricDB i="0" n="CPUTIME (usec) (I)"/><MetricDB i="1" n="CPUTIME (usec) (E)"/></MetricDBTable>
<ProcedureTable><Procedure i="1" n="main"/><Procedure i="2" n="dot"/><Procedure i="3" n=""/></ProcedureTable>
</SecHeader>
<SecCallPathProfileData><PF i="2" n="1"><M n="2" v="9e6"/><M n="4" v="3"/><L i="3"><M n="2" v="6e6"/><C i="4">
<PF i="5" n="2"><M n="2" v="6e6"/><S i="6"/></PF></C></L></PF></SecCallPathProfileData>
</SecCallPathProfile></HPCToolkitExperiment>"""


def test_hpctoolkit_before_2022(ingest, write, tmp_path):
    question = "SELECT sum(duration), inclusive(duration) GROUP BY path"
    path = write("experiment.xml", EXPERIMENT)
    assert answers(ingest(path), question) == rows(("main", 3, 9), ("main/dot", 6, 6))
    for rank in (0, 1):
        values = np.array([[3, 0], [3, 1], [2, 0], [2, 0], [2, 2], [2, 2]]) * 1e6 * (rank + 1)
        header = b"HPCPROF-metricdb__00.10b" + struct.pack(">ii", 6, 2)
        (tmp_path / f"1.app-00000{rank}-000-a8c00270-16044{rank}-0.metric-db").write_bytes(
            header + values.astype(">f8").tobytes()
        )
    store = ingest(path)
    assert answers(store, question) == rows(("main", 3, 9), ("main/dot", 6, 6))
    assert answers(store, "SELECT sum(duration) GROUP BY rank") == rows((0, 3), (1, 6))


def test_nsight_of_a_later_version(ingest, tmp_path):
    process = 1 << 48 | 500 << 24
    main, worker = process | 500, process | 20
    path = write_nsight(
        tmp_path / "report.sqlite",
        StringIds=["id value", (1, "MPI_Waitall"), (2, "cudaLaunchKernel_v7000"), (3, "gemm"), (4, "solve")],
        META_DATA_EXPORT=["name value", ("EXPORT_SCHEMA_VERSION", "3.20.2")],
        MPI_RANKS=["globalTid rank", (main, 5)],
        NVTX_EVENTS=[
            "start end eventType text textId globalTid",
            (5, 9, 59, "load", None, worker), (0, 100, 59, "step 3", None, main), (10, 50, 59, None, 4, main),
            (20, None, 34, "mark", None, main), (110, None, 59, "cut", None, main),
        ],
        MPI_START_WAIT_EVENTS=["start end globalTid textId request", (120, 150, main, 1, 1), (120, 150, main, 1, 2)],
        CUPTI_ACTIVITY_KIND_RUNTIME=["start end globalTid correlationId nameId", (20, 25, main, 9, 2)],
        CUPTI_ACTIVITY_KIND_KERNEL=[
            "start end deviceId streamId correlationId globalPid shortName", (200, 260, 1, 7, 9, process, 3)
        ],
    )  # fmt: skip
    store = ingest(path, phase="solve")
    assert answers(store, "SELECT sum(duration) WHERE device = 1 GROUP BY rank, phase, iteration") == rows(
        (5, "solve", 3, 60e-9)
    )
    assert answers(store, "SELECT sum(calls), sum(duration) WHERE path LIKE 'cut%' GROUP BY path") == [
        ("cut", 1, 10e-9),
        ("cut/MPI_Waitall", 1, 30e-9),
    ]
    assert store._catalog.run("report").locations[0].thread == "500"


def test_darshan_layers_nest_and_overlapping_calls_keep_their_time(ingest, tmp_path):
    pytest.importorskip("darshan")
    posix = [(0, 0, [(0, 100, 1.0, 2.0), (100, 50, 5.0, 7.0)]), (1, 0, [(0, 7, 6.0, 9.0)])]
    path = write_darshan(
        tmp_path / "job.darshan", [("/a", 0, 150, 3.0), ("/b", -1, 7, 3.0)], posix, [(0, 0, [(0, 100, 0.5, 2.5)])]
    )
    store = ingest(path)
    assert answers(store, TIMES + "region") == rows(("MPI-IO write", 1, 1, 2), ("POSIX write", 3, 6, 6))
    assert answers(store, "SELECT sum(bytes) GROUP BY file") == [("/a", 150), ("/b", 7)]
    assert answers(store, "SELECT sum(bytes) FROM samples WHERE time < 5s") == [(150,)]
    assert answers(store, "SELECT sum(bytes) FROM samples GROUP BY module") == [("MPI-IO", 100), ("POSIX", 157)]


@pytest.mark.parametrize("name", ["ior_hdf5_example.darshan", "noposix.darshan", "sample-badost.darshan"])
def test_darshans_own_examples(ingest, name):
    darshan = pytest.importorskip("darshan")
    if not (path := Path(darshan.__file__).parent / "examples" / "example_logs" / name).exists():
        pytest.skip("this version of darshan has no examples")
    found = dict(answers(ingest(path), "SELECT sum(bytes_written) GROUP BY module"))
    with darshan.DarshanReport(str(path)) as log:
        for module in {"POSIX", "MPI-IO", "STDIO", "H5D"} & set(log.modules):
            counters = log.records[module].to_df()["counters"]
            assert found[module] == counters[f"{module.replace('-', '')}_BYTES_WRITTEN"].sum()


GEOPM_HEADER = "# geopm_version: 3.1.0\n# start_time: Mon Mar 02 10:00:00 2026\n# node_name: n01\n# agent: monitor\n"
GEOPM_REPORT = """GEOPM Version: 3.1.0
Hosts:
  n01:
    Regions:
    -
      region: "a: b"
      hash: 0x0000000a
      runtime (s): 2
      count: 7
      package-energy (J): 200
      CPU_CORE_TEMPERATURE@package-1: 61
    Application Totals:
      package-energy (J): 500
      geopmctl memory HWM (B): 1
"""


def geopm_signals():
    columns = "TIME|EPOCH_COUNT|REGION_HASH|REGION_HINT|CPU_ENERGY|DRAM_ENERGY|"
    columns += "CPU_POWER|CPU_CORE_TEMPERATURE|CPU_ENERGY-package-0"
    samples = [(0, 0, 0xA, 1000, 50), (1, 1, 0xA, 1100, 50), (2, 1, 0xB, 1200, 50), (3, 2, 0xB, 1500, 70)]
    lines = (
        f"{t}|{epoch}|{region:#010x}|0x1|{joules}|{10 * t}|nan|{degrees}|{joules / 2}"
        for t, epoch, region, joules, degrees in samples
    )
    return GEOPM_HEADER + "\n".join([columns, *lines]) + "\n"


def test_geopm_signals_go_to_the_sampled_region(ingest, write):
    store = ingest(write("app.trace-n01", geopm_signals()), write("app.report", GEOPM_REPORT))
    found = answers(store, "SELECT sum(duration), sum(energy), mean(temperature) GROUP BY region")
    assert found == rows(("0x0000000b", 1, 310, 60), ("a: b", 2, 220, 50))
    assert answers(store, "SELECT sum(energy) WHERE iteration = 1") == rows((420,))
    assert answers(store, "SELECT sum(calls) GROUP BY rank, region") == [(0, "a: b", 7)]


def test_geopm_events_take_the_place_of_sampled_regions(ingest, write):
    events = ["0|9|REGION_ENTRY|0x0a", "0|10|REGION_ENTRY|0x0a", "1|10|REGION_EXIT|0x0a", "3|9|REGION_EXIT|0x0a"]
    paths = (
        write("app.trace-n01", geopm_signals()),
        write("app.profile-n01", GEOPM_HEADER + "\n".join(["TIME|PROCESS|EVENT|SIGNAL", *events, ""])),
    )
    store = ingest(*paths, write("app.report", GEOPM_REPORT))
    assert answers(store, "SELECT sum(duration), sum(energy) WHERE region = 'a: b' GROUP BY rank") == rows(
        (0, 3, 265), (1, 1, 55)
    )
    with pytest.raises(HpcperfError, match="together"):
        hpcperf.ingest(ingest(paths[0], run="app"), paths[1], run="app")


def test_a_reports_energy_beside_the_sites_meter(ingest, write):
    meter = write("power.csv", "time,node,power (W)\n2026-03-02 10:00,n02,5\n2026-03-02 10:01,n02,5\n")
    store = ingest(write("app.report", GEOPM_REPORT), meter)
    assert answers(store, "SELECT sum(energy) WHERE run = 'app' GROUP BY region") == rows(
        ("a: b", 200), ("(none)", 300)
    )


def test_a_region_answers_to_its_name_in_the_program(ingest, write):
    names = ["int main(int, char **) C [{a.c} {3,1}-{9,1}]", "MPI_Send()  ", "f [{a.c} {1,0}]", "f [{b.c} {1,0}]"]
    timers = "".join(f'"{name}" 1 0 {n}000000 {n}000000 0\n' for n, name in enumerate([*names, "operator<=>(a)"], 1))
    store = ingest(write("profile.0.0.0", f"5 templated_functions_MULTI_TIME\n# Name\n{timers}0 aggregates\n"))
    assert answers(store, "how much time was spent in main") == rows((1,))
    for name, seconds in (("main", 1), ("MPI_Send", 2), ("MPI_Send()  ", 2), ("operator<=>(a)", 5)):
        assert answers(store, f"SELECT sum(TIME) WHERE region = '{name}'") == rows((seconds,))
    with pytest.raises(HpcperfError, match="no region 'f'"):
        store.ask("SELECT sum(duration) WHERE region = 'f'")


@pytest.mark.parametrize(
    "other", [("dump.0.0.0", tau_profile(FLAT[:2])), ("experiment.xml", EXPERIMENT)], ids=["tau", "xml"]
)
def test_two_profiles_of_one_thread_are_not_added(ingest, write, other):
    text = other[1].replace(":Sum (I)", ".[0,0] (I)").replace(' v="derived-incr"', "")
    paths = write("profile.0.0.0", tau_profile(FLAT)), write(other[0], text)
    with pytest.raises(HpcperfError, match="both profiles of rank 0"):
        ingest(*paths)


def test_nvtx_ranges_with_their_domains(ingest, write):
    header = "Start (ns),End (ns),DurNonChild (ns),Name,PID,TID,Lvl,RangeStack\n"
    ranges = "0,9,0,:main,5,5,0,:1\n1,6,0,:step 3,5,5,1,:1:2\n2,4,0,MPI:MPI_Send,5,5,2,:1:2:3\n"
    store = ingest(write("ranges.csv", header + ranges))
    found = answers(store, "SELECT sum(duration) * 1e9 WHERE iteration = 3 GROUP BY activity")
    assert found == rows(("communication", 2), ("compute", 3))
    assert answers(store, "SELECT sum(calls) WHERE region = 'main'") == [(1,)]


@pytest.mark.parametrize(
    "text",
    [
        "##### geopm 0.4.0 #####\nHost: a\nRegion unmarked-region (7):\n\truntime (sec): 5\n\tenergy (joules): 500\n"
        "Application Totals:\n\truntime (sec): 5\n\tenergy (joules): 500\n\tgeopmctl network BW (B/sec): 0\n",
        "GEOPM Version: 3.1.0\nHosts:\n  a:\n    Application Totals:\n      runtime (s): 5\n"
        "      package-energy (J): 450\n      dram-energy (J): 50\n      geopmctl network BW (B/s): 0\n",
    ],
)
def test_geopm_reports_of_early_versions_or_with_no_regions(ingest, write, text):
    found = answers(ingest(write("app.report", text)), "SELECT sum(duration), sum(energy) GROUP BY region")
    assert found == rows(("unmarked-region", 5, 500))


def test_calls_that_geopm_leaves_out_of_a_trace_are_noted(ingest, write):
    events = ["0|9|EVENT_AFFINITY|3", "0|9|REGION_ENTRY|0x0a", "1|9|REGION_EXIT|0x0a", "2|9|EVENT_SHORT_REGION|0x0a"]
    trace = write("app.profile-n01", GEOPM_HEADER + "\n".join(["TIME|PROCESS|EVENT|SIGNAL", *events, ""]))
    store = ingest(trace, write("app.report", GEOPM_REPORT))
    answer = store.ask("SELECT sum(calls) AS n WHERE region = 'a: b'")
    assert answer.rows() == [{"n": 1}]
    assert any("shorter than its control loop" in note for note in answer.notes)
    assert answers(store, "SELECT sum(calls) FROM profiles WHERE region = 'a: b'") == [(7,)]


@pytest.mark.parametrize("line_end", ["\n", "\r"])
def test_geopm_signals_of_packages_in_lower_case(ingest, write, line_end):
    rows = "time|energy_package-package-0|energy_package-package-1\n0|900|50\n1|1000|70\n2|1100|90\n"
    store = ingest(write("app.trace-n01", (GEOPM_HEADER + rows).replace("\n", line_end)))
    assert answers(store, "SELECT sum(energy) GROUP BY node, socket") == [("n01", 0, 200), ("n01", 1, 40)]


@pytest.mark.parametrize("before", [-1, 0])
def test_the_time_before_geopms_first_epoch_is_in_no_iteration(ingest, write, before):
    lines = (f"{t}|{epoch}|0x0a\n" for t, epoch in enumerate(["nan", before, before + 1, before + 1]))
    store = ingest(write("app.trace-n01", GEOPM_HEADER + "TIME|EPOCH_COUNT|REGION_HASH\n" + "".join(lines)))
    assert answers(store, "SELECT sum(duration) GROUP BY iteration") == [(before + 1, 1), ("(none)", 2)]


def test_tau_with_statistics_and_no_rank(ingest, write):
    text = tau_profile(FLAT).replace(" 0 GROUP", " 1.5E+09 0 GROUP")
    store = ingest(write("profile.-1.0.0", text), write("profile.-1.0.1", text))
    assert answers(store, "SELECT sum(duration) GROUP BY rank, thread") == rows((0, 0, 10), (0, 1, 10))


def test_cube_whose_archive_starts_with_something_else(ingest, tmp_path):
    pytest.importorskip("pycubexr")
    path, other = write_cube(tmp_path / "profile", ["main"], [-1], [[2.0]], [[1]]), tarfile.TarInfo("notes")
    path.write_bytes(other.tobuf(tarfile.USTAR_FORMAT) + path.read_bytes())
    assert answers(ingest(path), "SELECT sum(duration)") == [(2,)]


def test_cube_with_the_wrong_checksums_of_cubewriter_4_8(ingest, tmp_path, recwarn):
    pytest.importorskip("pycubexr")
    path = write_cube(tmp_path / "profile.cubex", ["main"], [-1], [[2.0]], [[1]])
    path.write_bytes(path.read_bytes()[:148] + b"000001" + path.read_bytes()[154:])
    assert answers(ingest(path), "SELECT sum(duration)") == [(2,)]
    assert not [warning for warning in recwarn if "checksum" in str(warning.message)]


def test_nsight_whose_schema_is_far_into_the_file(ingest, tmp_path):
    path = write_nsight(tmp_path / "report", StringIds=["id value", *((n, "x" * 100) for n in range(1000))])
    tables = {f"UNUSED_{n}": [" ".join(f"column_{c}" for c in range(40))] for n in range(30)}
    write_nsight(path, NVTX_EVENTS=["start end eventType text globalTid", (0, 10**9, 59, "main", 7)], **tables)
    data = bytearray(path.read_bytes())
    first_cell = int.from_bytes(data[105:107])
    data[200:first_cell] = bytes(first_cell - 200)  # some builds of SQLite leave the old schema in the free space
    path.write_bytes(data)
    assert b"StringIds" not in data[: 1 << 16]
    assert answers(ingest(path), "SELECT sum(duration) GROUP BY region") == [("main", 1)]


def test_darshans_calls_are_read_as_its_library_lays_them_out():
    ffi = pytest.importorskip("cffi").FFI()
    ffi.cdef("typedef struct {int64_t offset, length; double start_time, end_time; uint64_t thread;} segment_info;")
    calls = ffi.new("segment_info[2]", [(0, 8, 1.0, 2.0, 99), (8, 4, 3.0, 5.0, 99)])
    assert np.frombuffer(ffi.buffer(calls), segment_type(ffi)).tolist() == [(0, 8, 1, 2), (8, 4, 3, 5)]


def test_a_time_below_zero_in_a_darshan_log_is_noted(ingest, tmp_path):
    pytest.importorskip("darshan")
    path = write_darshan(tmp_path / "job.darshan", [("/a", 0, 1, 3.0), ("/b", 0, 1, -1.0), ("/c", 0, 1, -2662.5)])
    answer = ingest(path).ask("SELECT sum(duration) AS seconds")
    assert answer.rows() == [{"seconds": 3}]
    assert "Counters below zero are missing (such as POSIX_F_WRITE_TIME)." in answer.notes


def test_a_darshan_log_of_a_job_with_no_io(ingest, tmp_path):
    with pytest.raises(HpcperfError, match="did no I/O"):
        ingest(write_darshan(tmp_path / "job.darshan", []))


@pytest.mark.parametrize("in_paths", ["dot  ", "dot void (int)"])
def test_tau_counts_a_throttled_timer_once(ingest, write, in_paths):
    timers = [("main", 1, 4e6, 10e6), ("dot [THROTTLED]", 6, 6e6, 6e6), (f"main => {in_paths}", 6, 6e6, 6e6)]
    store = ingest(write("profile.0.0.0", tau_profile(timers)))
    assert answers(store, TIMES + "region") == rows(("dot [THROTTLED]", 6, 6, 6), ("main", 1, 4, 10))
    assert (("main/dot [THROTTLED]", 6) in answers(store, "SELECT sum(calls) GROUP BY path")) == (in_paths == "dot  ")
    assert any("stopped timing" in note for note in store.ask("SELECT sum(duration)").notes)


def test_nsights_table_of_gpu_work_keeps_concurrent_kernels_apart(ingest, write):
    lines = ["Start (ns),Duration (us),CorrId,GrdX,Bytes (MB),Device,Ctx,Strm,Name"]
    work = [(0, 0, 7), (1000, 0, 8), (2000, 1, 7)]
    lines += [f'{start},5,1,64,,A100 ({device}),1,{stream},"k(int, int)"' for start, device, stream in work]
    store = ingest(write("work.csv", "\n".join(lines) + "\n"))
    assert answers(
        store, "SELECT sum(duration) * 1e6 WHERE region = 'k' GROUP BY device, thread, location_kind"
    ) == rows((0, 7, "stream", 5), (0, 8, "stream", 5), (1, 7, "stream", 5))
