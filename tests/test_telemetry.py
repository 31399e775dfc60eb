"""Telemetry formats on small files written for these tests."""

import gzip
import json
import math

import dask
import pytest

from hpcperf.model.errors import HpcperfError
from hpcperf.readers.formats import recognise
from hpcperf.readers.options import Options
from hpcperf.readers.part import Part
from hpcperf.readers.source import Source

T = 1_700_000_000


def read(path, name, **options):
    """Each series' readings by its description, as seconds after T and values. No block size changes them."""
    source, outcomes = Source(path.name, path), []
    assert recognise(source).name == name
    for size in (1 << 20, 37):
        with dask.config.set({"hpcperf.batch-bytes": size, "hpcperf.batch-rows": size}):
            part = Part(source, Options(**options), path.parent / "scratch")
            for task in recognise(source).plan(source, part.options):
                task(part)
        found = {}
        for track in part.tables["series"].tracks():
            info = part.series[track]
            labels = "".join(f" {key}={value}" for key, value in sorted(info.labels.items()))
            found[f"{info.node}/{info.metric.name}[{info.metric.unit}]:{info.metric.kind}{labels}"] = [
                ((time - T * 10**9) / 1e9, None if math.isnan(value) else value)
                for batch in part.tables["series"].read(track)
                for time, value in zip(batch["time"].tolist(), batch["value"].tolist(), strict=True)
            ]
        outcomes.append((found, sorted(str(note) for note in part.notes if note.level != "skipped")))
    assert outcomes[0] == outcomes[1]
    return outcomes[0]


def answer(store, question="SELECT sum(energy)"):
    return store.ask(question).to_pandas().to_numpy().tolist()


def test_influx_escapes_types_and_precisions(write):
    lines = [
        "# a comment",
        f'rack\\ a,host=n1,job=x\\,y\\=z temp_c=21.5,note="a \\"b\\", c=1 d",on=t,n=-3i,big=4u {T}000000001',
        f"rack\\ a,job=x\\,y\\=z,host=n1 temp_c=2.2e1,on=FALSE {T + 1}000",
        "",
        f"power,host=n1,unit=kW value=1.5 {T + 2}",
        f"power,host=n1,unit=kW value=2.5 {T + 3}000000",
        "power,host=n1 value=7",
        f"power,host=n1 value= {T}",
    ]
    found, notes = read(write("a.lp", "\n".join(lines)), "influx")
    assert found == {
        "n1/rack a_temp_c[degC]:instant influx_job=x,y=z": [(1e-9, 21.5), (1, 22)],
        "n1/rack a_on[]:instant influx_job=x,y=z": [(1e-9, 1), (1, 0)],
        "n1/rack a_n[]:instant influx_job=x,y=z": [(1e-9, -3)],
        "n1/rack a_big[]:instant influx_job=x,y=z": [(1e-9, 4)],
        "n1/power[kW]:instant": [(2, 1.5), (3, 2.5)],
    }
    assert notes == [
        "A line was left out because it does not end in a Unix time (first at line 7 of a.lp).",
        "A line was left out because it is not a measurement followed by fields (first at line 8 of a.lp).",
    ]


def test_influx_from_telegraf_and_clustercockpit(write):
    text = (
        f"ipmi_sensor,host=admin,server=n1,name=pwr_consumption,unit=watts value=200 {T}\n"
        f"cpu_power,hostname=n2,type=socket,type-id=1,unit=W value=80 {T}\n"
        f"nvidia_smi,host=n3,index=2 power_draw=70 {T}\n"
    )
    assert list(read(write("a.lp", text), "influx")[0]) == [
        "n1/pwr_consumption[W]:instant host=admin",
        "n2/cpu_power[W]:instant socket=1",
        "n3/nvidia_smi_power_draw[W]:instant device=2",
    ]


def test_rules_name_fields_labels_and_sentinels(write):
    path = write("a.lp", "".join(f"pdu,box=n1,run=7 p={p},q=1 {T + i}\n" for i, p in enumerate([5, -999])))
    assert "look like a logger's mark" in read(path, "influx", column=("p=power[W]",))[1][0]
    rules = ("p=power[W]@missing:-999", "box=node", "run=skip", "pdu_q=skip")
    assert read(path, "influx", column=rules)[0] == {"n1/power[W]:instant": [(0, 5), (1, None)]}


def result(name, values, **labels):
    return {"metric": ({"__name__": name} if name else {}) | labels, "values": values}


RESULTS = [
    result("x_joules_total", [[T + 0.123, "1"], [T + 1, "NaN"], [T + 2, "+Inf"]], instance="n1:9100", job="node"),
    result("DCGM_FI_DEV_POWER_USAGE", [[T, "70"]], instance="10.0.0.1:9400", Hostname="n2", gpu="1", hpc_job="5"),
    result("DCGM_FI_DEV_POWER_USAGE", [[T + 1, "80"]], instance="10.0.0.1:9400", Hostname="n2", gpu="1"),
    result("up", [[T, "1"]], instance="[::1]:1"),
    result("up", [[T, "0"]], instance="[::1]:2"),
    result("absent", []),
]
RESPONSE = {"status": "success", "data": {"resultType": "matrix", "result": RESULTS}}


@pytest.mark.parametrize("document", [RESPONSE, RESULTS, {"a": RESULTS[:2], "b": {"data": {"result": RESULTS[2:]}}}])
@pytest.mark.parametrize("indent", [None, 1])
def test_prometheus(write, document, indent):
    assert read(write("a.json", json.dumps(document, indent=indent)), "prometheus") == (
        {
            "n1/x_joules_total[J]:counter prometheus_job=node": [(0.123, 1), (1, None), (2, None)],
            "n2/DCGM_FI_DEV_POWER_USAGE[W]:instant device=1": [(0, 70), (1, 80)],
            "::1/up[]:instant instance=[::1]:1": [(0, 1)],
            "::1/up[]:instant instance=[::1]:2": [(0, 0)],
        },
        [],
    )


def test_prometheus_results_without_a_name(write):
    vector = {"metric": {"node": "n1"}, "value": [T, "5"]}
    text = json.dumps({"site_watts": [result("", [[T, "9"]])]}) + "\n" + json.dumps([vector])
    found, _ = read(write("a.json", text), "prometheus", column=("value=power[W]",))
    assert found == {"/site_watts[W]:instant": [(0, 9)], "n1/power[W]:instant": [(0, 5)]}


LDMS_HEADER = "#Time,Time_usec,ProducerName,component_id,job_id,device,energy(J),power(W)\n"
LDMS_ROWS = "".join(f'{T + i}.000250,250,n1,1,{i},"a,b",{100 + 50 * i},500\n' for i in range(3))
LDMS_SERIES = {
    "n1/energy[J]:counter device=a,b": [(0.00025, 100), (1.00025, 150), (2.00025, 200)],
    "n1/power[W]:instant device=a,b": [(0.00025, 500), (1.00025, 500), (2.00025, 500)],
}


def test_ldms_with_repeated_headers_and_a_cut_last_line(write):
    text = LDMS_HEADER + LDMS_ROWS + LDMS_HEADER + f"{T},0,n1\n" + f'{T + 3}.000250,250,n1,1,3,"a,b",250,5'
    found, notes = read(write("power", text), "ldms")
    assert found == LDMS_SERIES
    assert [note.partition("because ")[2] for note in notes] == [
        "it does not have the 8 cells that the header names (first at line 6 of power).",
        "it is cut off (first at line 7 of power).",
    ]


@pytest.mark.parametrize("rolled", ["", f".{T}"])
def test_ldms_with_its_header_apart(write, ingest, tmp_path, rolled):
    rows, header = write(f"power{rolled}", LDMS_ROWS), write(f"power.HEADER{rolled}", LDMS_HEADER)
    assert read(rows, "ldms")[0] == read(header, "ldms")[0] == LDMS_SERIES
    assert answer(ingest(tmp_path)) == answer(ingest(rows, header)) == [[100]]
    header.unlink()
    with pytest.raises(HpcperfError, match=r"line 1: no header names the columns.*\.HEADER"):
        ingest(rows)


def test_ldms_in_milliseconds_with_two_components(write):
    text = f"#Time,Time_usec,ProducerName,component_id,MemFree\n{T}001,250,n1,1,8\n{T}001,250,n1,2,9"
    assert read(write("meminfo", text), "ldms")[0] == {
        "n1/MemFree[KiB]:instant component_id=1": [(0.00125, 8)],
        "n1/MemFree[KiB]:instant component_id=2": [(0.00125, 9)],
    }


def listing(style, name, value, unit):
    if style == "sensor":
        return f"{name:16} | {value or 'na':10} | {unit:10} | ok    {'| na        ' * 6}\n"
    reading = f"{value} {unit}" if value else "no reading"
    return f"{name:16} | {reading:17} | ok\n" if style == "sdr" else f"{name:16} | 0Eh | ok  |  3.1 | {reading}\n"


@pytest.mark.parametrize("style", ["sdr", "elist", "sensor"])
@pytest.mark.parametrize(
    "stamps",
    [
        (f"{T}", f"Timestamp | {T + 1}.0"),
        ("Tue Nov 14 23:13:20 CET 2023", "Tue 14 Nov 2023 10:13:21 PM UTC"),
        ("=== n1 2023-11-14T23:13:20+01:00 ===", "Date: 14.11.2023 23:13:21"),
    ],
)
def test_ipmi_listings_and_stamps(write, style, stamps):
    text = ""
    for stamp, first in zip(stamps, ["", "50"], strict=True):
        sensors = [("Temp", first, "degrees C"), ("Temp", "49", "degrees C"), ("Pwr", "300", "Watts")]
        text += f"{stamp}\n" + "".join(listing(style, *sensor) for sensor in sensors) + "Intrusion | 0x00 | ok\n"
    assert read(write("a.log", text), "ipmi", tz="Europe/Berlin") == (
        {
            "/Temp[degC]:instant occurrence=1": [(0, None), (1, 50)],
            "/Temp[degC]:instant occurrence=2": [(0, 49), (1, 49)],
            "/Pwr[W]:instant": [(0, 300), (1, 300)],
        },
        [],
    )


def test_an_ipmi_listing_that_lost_its_stamp_is_not_more_sensors(write):
    sensors = "PS1 Input | 100 Watts | ok\nPS2 Input | 90 Watts | ok\n"
    found, notes = read(write("a.log", f"{T}\n{sensors}{sensors}{T + 2}\nError: no answer\n{T + 3}\n{sensors}"), "ipmi")
    assert found == {"/PS1 Input[W]:instant": [(0, 100), (3, 100)], "/PS2 Input[W]:instant": [(0, 90), (3, 90)]}
    assert "no time stamp stands before its listing (2 times; first at line 4 of a.log)" in notes[0]
    assert "error messages were left out (first at line 7" in notes[1]


def test_ipmi_in_the_hour_that_the_clocks_repeat(write):
    text = "".join(f"2023-10-29 {time}\nPwr | 1 Watts | ok\n" for time in ("01:40", "02:20", "02:50", "02:20", "03:00"))
    times = [time for time, _ in read(write("a.log", text), "ipmi", tz="Europe/Berlin")[0]["/Pwr[W]:instant"]]
    assert [(time - times[0]) / 60 for time in times] == [0, 40, 70, 100, 140]


def dcmi(watts, second, state="activated"):
    return (
        f"\n    Instantaneous power reading:                   {watts} Watts\n"
        "    Minimum during sampling period:                  6 Watts\n"
        "    Average power reading over sample period:       49 Watts\n"
        f"    IPMI timestamp:                           Tue Nov 14 22:13:{second} 2023\n"
        "    Sampling period:                          00000001 Seconds.\n"
        f"    Power reading state is:                   {state}\n\n"
    )


def test_dcmi_uses_the_bmcs_clock_only_without_another(write):
    listings = [dcmi(100, 30), dcmi(0, 31, "deactivated"), dcmi(120, 32)]
    found, notes = read(write("bmc.log", "".join(listings)), "ipmi")
    assert found == {"/DCMI Power[W]:instant": [(10, 100), (11, None), (12, 120)]}
    assert any("the BMC's clock" in note for note in notes)
    stamped = write("stamped.log", "".join(f"{T + i}\n{text}" for i, text in enumerate(listings)))
    assert read(stamped, "ipmi") == ({"/DCMI Power[W]:instant": [(0, 100), (1, None), (2, 120)]}, [])


def tabbed(*rows):
    return "".join("\t".join(row.split()) + "\n" for row in rows)


def test_turbostat_in_joules_by_scope(write, ingest):
    text = "turbostat version 2024.05.10\n" + "".join(
        tabbed(
            "Time_Of_Day_Seconds Package Core CPU Busy% CoreTmp Pkg_J Cor_J RAM_J",
            f"{T + i}.5 - - - 50.00 41 100.00 70.00 20.00",
            f"{T + i}.25 1 0 0 60.00 41 100.00 70.00 20.00",
            f"{T + i}.5 1 0 1 40.00",
        )
        for i in (0, 1)
    )
    found, notes = read(write("a.txt", text), "turbostat")
    assert found["/Pkg_J[J]:delta"] == [(0.5, 100), (1.5, 100)]
    assert found["/Cor_J[J]:delta socket=1"] == [(0.25, 70), (1.25, 70)]
    assert found["/CoreTmp[degC]:instant core=0 socket=1"] == [(0.25, 41), (1.25, 41)]
    assert found["/Busy%[%]:mean core=0 hwthread=1 socket=1"] == [(0.5, 40), (1.5, 40)]
    assert (len(found), notes) == (11, [])
    assert answer(ingest(write("a.txt", text)), "SELECT sum(energy), mean(power)") == [[240, 120]]


def test_turbostat_summaries_among_rows_that_name_no_cpu(write):
    header = "Time_Of_Day_Seconds PkgWatt"
    summary = tabbed(header, f"{T}.5 100.00", f"{T + 1}.5 110.00")
    mixed = tabbed(header, f"{T}.5 100.00", f"{T}.4 50.00", f"{T}.5 50.00", header, f"{T + 1}.5 110.00", f"{T + 1}.4")
    for text in (summary, mixed):
        assert read(write("a.txt", text), "turbostat")[0] == {"/PkgWatt[W]:mean": [(0.5, 100), (1.5, 110)]}


def test_turbostat_without_a_time_column(write, ingest):
    path = write("a.txt", tabbed("Busy% PkgWatt", "1.00 100.00", "1.00 110.00"))
    with pytest.raises(HpcperfError, match=r"line 2: .*--enable Time_Of_Day_Seconds.*interval=time\[5s\]"):
        ingest(path)
    assert answer(ingest(path, column="interval=time[5s]")) == [[1050]]


@pytest.mark.parametrize("column", ["PkgWatt 100.00", "Pkg_J 250.00"])
def test_turbostat_around_a_command(write, ingest, column):
    name, value = column.split()
    path = write("a.txt", "2.500000 sec\n" + tabbed(f"CPU Busy% {name}", f"- 1.00 {value}", f"0 1.00 {value}"))
    assert answer(ingest(path), "SELECT sum(energy), mean(power)") == [[250, 100]]


def test_power_reports_do_not_add_estimates_to_their_meter(write, ingest):
    readings = [("rapl", "cpu", 100), ("rapl", "dram", 10), ("global", "cpu", 90), ("/system.slice/db", "cpu", 60)]
    rows = [(second, *reading) for second in (0, 1) for reading in readings]
    reports = [
        {"timestamp": {"$date": f"2023-11-14T22:13:2{second}Z"}, "sensor": "n1", "target": target, "power": watts}
        | {"metadata": {"scope": scope, "socket": 0, "ratio": second}}
        for second, target, scope, watts in rows
    ]
    table = "timestamp,sensor,target,power,scope,socket,ratio\n" + "".join(
        f"{T + second}000,n1,{target},{watts},{scope},0,{second}\n" for second, target, scope, watts in rows
    )
    paths = [
        write("a.json", json.dumps(reports)),
        write("b.json", "\n".join(map(json.dumps, reports))),
        write("c", table),
    ]
    assert read(paths[0], "powerapi") == read(paths[1], "powerapi") == read(paths[2], "powerapi")
    store = ingest(paths[0])
    assert answer(store, "SELECT sum(energy), mean(power)") == [[220, 110]]
    assert answer(store, "SELECT sum(energy) WHERE target = '/system.slice/db'") == [[120]]


def test_hwpc_reports_read_a_sockets_rapl_once(write):
    events = {"RAPL_ENERGY_PKG": 3 * 2**32, "CYCLES": 7, "time_enabled": 5, "time_running": 5}
    report = {
        "timestamp": T * 1000,
        "sensor": "n1",
        "target": "all",
        "groups": {"g": {"0": {"2": events, "3": events}}},
    }
    table = f"timestamp,sensor,target,socket,cpu,{','.join(events)}\n" + "".join(
        f"{T}000,n1,all,0,{cpu},{','.join(map(str, events.values()))}\n" for cpu in (2, 3)
    )
    expected = {
        "n1/RAPL_ENERGY_PKG[J]:delta socket=0": [(0, 3)],
        "n1/CYCLES[count]:delta hwthread=2 socket=0 target=all": [(0, 7)],
        "n1/CYCLES[count]:delta hwthread=3 socket=0 target=all": [(0, 7)],
    }
    assert (
        read(write("a.json", json.dumps(report)), "powerapi")
        == read(write("a.csv", table), "powerapi")
        == (expected, [])
    )


META = {"jobId": 7, "user": "ada", "numNodes": 1, "startTime": T, "duration": 120, "jobState": "out_of_memory"}
META |= {"resources": [{"hostname": "n1", "hwthreads": [0, 1]}], "metaData": {"jobName": "mesh"}}


def test_an_old_job_archive_takes_units_from_the_cluster(write, ingest, tmp_path):
    (tmp_path / "c/0/007").mkdir(parents=True)
    write("c/cluster.json", json.dumps({"metricConfig": [{"name": "rapl_power", "unit": "kW"}]}))
    meta = {"job_id": "7", "user_id": "ada", "cluster_id": "c", "nodes": ["n1"], "start_time": T, "stop_time": T + 120}
    data = {"rapl_power": {"scope": "node", "series": [{"node_id": "n1", "data": [1, None, 1]}], "timestep": 60}}
    path = write("c/0/007/meta.json", json.dumps(meta))
    path.with_name("data.json.gz").write_bytes(gzip.compress(json.dumps(data).encode()))
    assert read(path, "clustercockpit")[0] == {"n1/rapl_power[kW]:instant": [(0, 1), (60, None), (120, 1)]}
    assert answer(ingest(tmp_path / "c"), "SELECT user, elapsed, energy FROM jobs") == [["ada", 120, 120_000]]


def test_a_job_on_a_shared_node_gives_only_its_finer_series(write, ingest):
    scope = {
        "unit": {"base": "F/s", "prefix": "G"},
        "timestep": 60,
        "series": [{"hostname": "n1", "id": 3, "data": [2]}],
    }
    meta = write("meta.json", json.dumps(META | {"exclusive": 0}))
    data = write("data.json", json.dumps({"flops": {"node": scope, "accelerator": scope}}))
    assert read(data, "clustercockpit")[0] == {"n1/flops[Gflop/s]:instant device=3": [(0, 2)]}
    assert answer(ingest(meta, data), "SELECT name, state, cpus FROM jobs") == [["mesh", "OUT_OF_MEMORY", 2]]
    meta.unlink()
    with pytest.raises(HpcperfError, match=r"without its meta\.json"):
        ingest(data)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (json.dumps(RESPONSE)[:-70], {}, "character .*the JSON is cut off"),
        (json.dumps(RESPONSE, indent=1).replace('"job":', '"job"'), {}, r"line \d+: this is not valid JSON"),
        ('{"status":"error","errorType":"timeout","error":"too slow"}', {}, "failed query.*too slow"),
        ('{"status":"success","data":{"resultType":"matrix","result":[]}}', {}, "no events or readings"),
        ("m v=1\nm v=2\n", {}, "line 1: 2 of 2 lines .* does not end in a Unix time"),
        (f"n1 {T}\nPwr | 300 Watts | ok\nn2 {T}\nPwr | 9 Watts | ok\n", {}, "line 3: .*several nodes"),
        ("Pwr | 300 Watts | ok\n", {}, "has no time stamps"),
        ("03/04/2023 10:00\nPwr | 300 Watts | ok\n", {}, r"time=time\[dmy\]"),
        (tabbed("Time_Of_Day_Seconds PkgWatt", f"{T}.5 100.00"), {}, "one interval"),
        (LDMS_HEADER + "1,2\n" * 3 + LDMS_ROWS[: LDMS_ROWS.index("\n") + 1], {}, "line 2: 3 of 4 lines"),
        *(
            (text, {"format": name}, r"^\S*other")
            for name in ("clustercockpit", "ldms", "prometheus", "influx", "ipmi", "turbostat", "powerapi")
            for text in ("time,power\n1,2\n", '{"a": [1, {"b": null}]}\n')
        ),
    ],
)
def test_bad_and_foreign_files_are_refused(write, ingest, text, options, message):
    with pytest.raises(HpcperfError, match=message):
        ingest(write("other", text), **options)


def test_a_table_with_turbostats_columns_is_a_table(write):
    path = write("a.tsv", tabbed("time PkgWatt", f"{T} 100"))
    assert recognise(Source(path.name, path)).name == "table"
