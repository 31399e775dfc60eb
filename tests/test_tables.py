"""Tables as series, intervals and samples: their layouts and roles. The other test_tables files share `read`."""

import datetime as dt
import gzip
import math
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest

from hpcperf.model.errors import HpcperfError
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import MISSING, concatenate
from hpcperf.model.times import Clock
from hpcperf.readers.options import Options
from hpcperf.readers.part import Part
from hpcperf.readers.source import Source
from hpcperf.readers.tables import INTERVALS, SAMPLES, SERIES, TABLE

S = 10**9
#: 2026-03-01 10:00:00 UTC
T0 = 1_772_359_200 * S


def fill(source, form, scratch, options):
    part = Part(source, options, scratch)
    for task in form.plan(source, options):
        task(part)
    return part


def rows_of(part, shape, track):
    return concatenate(list(part.tables[shape].read(track)))


def listed(values):
    return [None if value == MISSING or math.isnan(value) else value for value in values.tolist()]


def contents(part):
    tables = {
        (shape, track, name): listed(values)
        for shape, table in part.tables.items()
        for track in table.tracks()
        for name, values in rows_of(part, shape, track).items()
    }
    return (
        tables,
        part.series,
        part.locations,
        part.metrics,
        part.vocabularies,
        part.clock,
        sorted(map(str, part.notes)),
    )


@pytest.fixture
def read(tmp_path):
    """Reads text, bytes, a file or a frame, and checks on the way that tiny batches give the same."""

    def read(table, form=TABLE, tiny=40, **options):
        if isinstance(table, str | bytes):
            (tmp_path / "t.csv").write_bytes(table.encode() if isinstance(table, str) else table)
            table = tmp_path / "t.csv"
        source = Source(table.name, table) if isinstance(table, Path) else Source("frame", frame=table)
        settings = Options(**{name: tuple(v) if isinstance(v, list) else v for name, v in options.items()})
        part = fill(source, form, tmp_path / "scratch", settings)
        with dask.config.set({"hpcperf.batch-bytes": tiny, "hpcperf.batch-rows": max(tiny // 16, 2)}):
            assert contents(fill(source, form, tmp_path / "scratch", settings)) == contents(part)
        return part

    return read


def by_series(part, column):
    return {
        " ".join(filter(None, [info.metric.name, info.node, *(f"{k}={v}" for k, v in sorted(info.labels.items()))])): (
            listed(rows_of(part, "series", track)[column])
        )
        for track, info in enumerate(part.series)
    }


def values(part):
    return by_series(part, "value")


def times(part):
    return listed(rows_of(part, "series", 0)["time"])


def units(part):
    return {info.metric.name: info.metric.unit for info in part.series}


def notes(part):
    return "\n".join(map(str, part.notes))


def exclusive(part, key="path"):
    """Nanoseconds by location and value of `key`."""
    totals, names = {}, part.tree.values(key)
    for track in part.tables["states"].tracks():
        states = rows_of(part, "states", track)
        for context, length in zip(states["context"], np.diff(states["time"]).tolist(), strict=False):
            if context and length:
                totals[track, names[context]] = totals.get((track, names[context]), 0) + length
    return totals


def test_wide_table_keeps_a_metric_that_one_node_lacks(read):
    part = read("time,Host,power (W),temp_c\n1772359200,n1,100,40\n1772359200,n2,200,\n1772359260,n2,0,-\n", SERIES)
    assert values(part) == {"power n1": [100], "temp_c n1": [40], "power n2": [200, 0], "temp_c n2": [None, None]}
    assert (units(part), part.clock, part.notes) == ({"power": "W", "temp_c": "degC"}, Clock.UTC, [])


def test_long_table_converts_each_metric_to_its_first_unit(read):
    text = "time_s,node,metric,value,unit\n0,a,power,,\n1,a,power,1.5,kW\n2,a,power,500,W\n1,a,inlet,20,°C\n"
    part = read(text + "2,a,inlet,212,°F\n1,a,fan,3,\n2,a,power,7,V\n", column=["fan=skip"])
    assert values(part) == {"power a": [None, 1.5, 0.5, None], "inlet a": [20, pytest.approx(100)]}
    assert units(part) == {"power": "kW", "inlet": "degC"}
    assert "first at line 8" in notes(part)


def test_a_unit_column_belongs_to_the_numbers_before_it(read):
    part = read("time_s,gpu,power,unit,temp,temp_unit\n0,0,1.5,kW,50,F\n1,0,500,W,10,C\n")
    assert values(part) == {"power device=0": [1.5, 0.5], "temp device=0": [50, pytest.approx(50)]}
    assert units(part) == {"power": "kW", "temp": "degF"}


def test_rules_give_roles_names_and_nodes(read):
    rules = ["when=time[ms]", "p?=power[W]:mean", "p1=power[kW]@node:n1", "box=label", "junk=skip", "absent=node"]
    part = read("when,box,p1,p2,junk\n5,7,1,2,3\n", column=rules)
    assert values(part) == {"power n1 box=7": [1], "power box=7 sensor=p2": [2]}
    assert (times(part), part.series[1].metric.kind) == ([5_000_000], Kind.MEAN)
    assert part.rules_used == set(rules[:-1])


def test_a_glob_for_metrics_spares_the_time_and_the_node(read):
    part = read("time_s,node,a,b\n0,n1,1,2\n", column=["*=power[W]"])
    assert values(part) == {"power n1 sensor=a": [1], "power n1 sensor=b": [2]}


def test_series_of_ranks_get_locations(read):
    part = read("time_s,node,rank,memory\n0,a,0,1\n0,b,1,2\n1,a,0,3\n")
    assert [(part.locations[s.location].rank, s.node) for s in part.series] == [(0, "a"), (1, "b")]


NVIDIA_NAMES = "timestamp, index, name, pstate, power.draw [W], fan.speed [%]\n"
NVIDIA_ROWS = (
    "2026/03/01 10:00:00.100, 0, NVIDIA A100, P0, 90.00 W, [N/A]\n"
    "2026/03/01 10:00:00.102, 1, NVIDIA A100, P0, [Not Supported], [N/A]\n"
    "2026/03/01 10:00:01.100, 0, NVIDIA A100, P8, 91.50 W, [N/A]\n"
    "2026/03/01 10:00:01.102, 1, NVIDIA A100, P0, 60.25 W, [N/A]\n"
)


@pytest.mark.parametrize(
    ("text", "header"),
    [
        (NVIDIA_NAMES + NVIDIA_ROWS, []),
        (NVIDIA_NAMES + NVIDIA_ROWS.replace(" W", ""), []),
        (NVIDIA_ROWS, ["timestamp", "index", "name", "pstate", "power.draw", "fan.speed"]),
    ],
)
def test_nvidia_smi(read, text, header):
    part = read(text, header=header)
    assert list(values(part).items())[::2] == [
        ("power.draw device=0 name=NVIDIA A100", [90, 91.5]),
        ("power.draw device=1 name=NVIDIA A100", [None, 60.25]),
    ]
    assert (units(part)["power.draw"], times(part)) == ("W", [T0 + 10**8, T0 + 11 * 10**8])
    assert "'pstate'" in notes(part)


@pytest.mark.parametrize("order", ["by time", "by feed", "shuffled", "polled"])
def test_a_text_column_is_a_label_only_if_it_tells_things_apart(read, order):
    rows = [(t + 0.5 * n * (order == "polled"), feed, "ok" if t < 30 else "hot", t) for t in range(40)
            for n, feed in enumerate("AB")]  # fmt: skip
    if order == "by feed":
        rows.sort(key=lambda row: row[1])
    if order == "shuffled":
        np.random.default_rng(1).shuffle(rows)
    part = read("time_s,feed,verdict,power\n" + "".join("{},{},{},{}\n".format(*row) for row in rows), tiny=200)
    assert values(part) == {"power feed=A": list(range(40)), "power feed=B": list(range(40))}
    assert "'verdict'" in notes(part)


def test_a_text_column_that_could_be_either_is_refused(read):
    feeds = np.random.default_rng(1).choice(list("ABC"), 100)
    text = "time_s,feed,power\n" + "".join(f"{t},{feed},1\n" for t, feed in enumerate(feeds))
    with pytest.raises(HpcperfError, match="--column 'feed=label' or --column 'feed=skip'"):
        read(text)
    assert len(read(text, column=["feed=label"]).series) == 3


def test_a_cpu_column_may_be_a_load(read):
    assert values(read("time_s,cpu,power\n0,35,1\n1,80,2\n2,35,3\n")) == {"cpu": [35, 80, 35], "power": [1, 2, 3]}
    assert values(read("time_s,cpu,freq\n0,35,1\n0,80,2\n")) == {"freq cpu=35": [1], "freq cpu=80": [2]}
    assert values(read("time_s,cpu\n0,3\n1,4\n")) == {"cpu": [3, 4]}


def test_a_meter_that_is_mostly_off_stays_a_metric(read):
    part = read("time_s,power,temp\n0,off,1\n1,off,2\n2,5,3\n")
    assert values(part) == {"power": [None, None, 5], "temp": [1, 2, 3]}


def test_rows_with_a_start_and_an_end_hold_amounts_and_means(read):
    part = read("start,end,energy (kWh),power (kW)\n2026-03-01 09:00,2026-03-01 10:00,5,5\n")
    assert ([info.metric.kind for info in part.series], times(part)) == ([Kind.DELTA, Kind.MEAN], [T0])


def test_milli_or_mega_takes_a_flag(read):
    with pytest.raises(HpcperfError, match=r"mW or in MW.*--column 'power_mw=power\[mW\]'"):
        read("time_s,power_mw\n0,1\n")
    assert units(read("time_s,gpu,power_mw\n0,GPU1,1\n", column=["power_mw=power[mW]"])) == {"power": "mW"}
    assert values(read("time_s,gpu,power_mW\n0,GPU1,1\n")) == {"power_mW device=1": [1]}


def test_sentinels_are_flagged_and_can_be_masked(read):
    text = "time_s,temp_f,power,bytes\n0,50,65535,65535\n1,-999,65535,-999\n2,-999,1,1\n"
    assert [(note.metric, note.count, note.example) for note in read(text).notes] == [
        ("temp_f", 2, "first at line 3; --column 'temp_f=temp_f@missing:-999' masks them")
    ]
    part = read(text, column=["temp_f=temp_f@missing:-999"])
    assert (values(part)["temp_f"], units(part)["temp_f"]) == ([50, None, None], "degF")


def test_types_come_from_the_whole_file(read):
    early = "".join(f"{t},0,{t},,\n" for t in range(1500))
    part = read(f"time_s,rank,a,b,variable\n{early}1500,0,0.5,2.5,x\n", SAMPLES, tiny=4000)
    rows = rows_of(part, "samples", 0)
    assert [listed(rows[name][-2:]) for name in ("a", "b", "variable")] == [[1499, 0.5], [None, 2.5], [-1, 0]]


FRAME = pd.DataFrame(
    {"node": ["a", "b", "a"], "gpu": [0.0, 1.0, 0.0], "power [W]": np.array([0.1, np.nan, 3], np.float32)},
    pd.to_datetime([T0 + 1, T0 + 1, T0 + S], utc=True).tz_convert("Asia/Tokyo"),
)


@pytest.mark.parametrize("kind", ["pandas", "named", "categories", "dask", "parquet", "csv", "reset", "gzip"])
def test_frames_and_what_they_are_saved_as(read, tmp_path, kind):
    table = FRAME
    if kind == "named":
        table = FRAME.rename_axis("when").set_index("node", append=True)
    elif kind == "categories":
        table = FRAME.astype({"node": "category", "gpu": object})
    elif kind == "dask":
        table = pytest.importorskip("dask.dataframe").from_pandas(FRAME, npartitions=2)
    elif kind == "parquet":
        FRAME.to_parquet(table := tmp_path / "t.parquet")
    elif kind == "reset":
        table = FRAME.rename_axis("time").reset_index().reset_index().to_csv()
    elif kind != "pandas":
        table = gzip.compress(FRAME.to_csv().encode()) if kind == "gzip" else FRAME.to_csv()
    part = read(table, tz="Europe/Berlin")
    assert values(part) == {"power a device=0": [0.1, 3], "power b device=1": [None]}
    assert (times(part), part.notes) == ([T0 + 1, T0 + S], [])


@pytest.mark.parametrize(
    ("column", "expected", "clock"),
    [
        (pd.to_timedelta([1, 2500], "ms"), [10**6, 25 * 10**8], Clock.RELATIVE),
        ([1772359200.1, 1772359201.0], [T0 + 10**8, T0 + S], Clock.UTC),
        ([T0 + 1, T0 + 2], [T0 + 1, T0 + 2], Clock.UTC),
        ([dt.datetime(2026, 3, 1, 10), "2026-03-01T10:00:01Z"], [T0, T0 + S], Clock.UTC),
        ([1e-05, 2.0], [10_000, 2 * S], Clock.ORDER),
    ],
)
def test_typed_times(read, column, expected, clock):
    part = read(pd.DataFrame({"time": column, "power": [1, 2]}))
    assert (times(part), part.clock) == (expected, clock)


def test_intervals_nest_in_any_order(read):
    part = read("start_ns,end_ns,rank,node,region\n0,4,0,a,inner\n6,10,0,a,tail\n0,5,1,b,outer\n0,10,0,a,outer\n")
    assert exclusive(part) == {(0, "outer/inner"): 4, (0, "outer"): 2, (0, "outer/tail"): 4, (1, "outer"): 5}
    assert [(place.rank, place.node) for place in part.locations] == [(0, "a"), (1, "b")]
    assert (part.is_trace, part.clock, part.notes) == (True, Clock.RELATIVE, [])


def test_intervals_with_durations_phases_iterations_and_attributes(read):
    text = "start (s),duration (ms),region,phase,iteration,grid,bytes\n0,1500,f,solve,1,fine,8\n2,250,f,,,coarse,9\n"
    part = read(text)
    assert exclusive(part, "phase") == {(0, "solve"): 15 * 10**8, (0, "(none)"): 25 * 10**7}
    assert exclusive(part, "grid") == {(0, "fine"): 15 * 10**8, (0, "coarse"): 25 * 10**7}
    assert listed(rows_of(part, "states", 0)["iteration"])[:3] == [1, None, None]
    assert (part.locations[0].rank, part.locations[0].process) == (None, "0")
    assert "'bytes'" in notes(part)


def test_processes_stand_in_for_ranks(read):
    part = read("start_ns,end_ns,pid,region\n0,4,71,f\n0,5,72,f\n")
    assert (exclusive(part), [place.process for place in part.locations]) == ({(0, "f"): 4, (1, "f"): 5}, ["71", "72"])


def test_bad_intervals_are_counted(read):
    good = "".join(f"{t},{t + 1},0,f\n" for t in range(5))
    part = read(f"start,end,rank,region\n9,8,0,f\n9,,0,f\n9,10,x,f\n9,10,0,\n{good}", column=["start=start[ns]"])
    assert exclusive(part) == {(0, "f"): 5}
    for line, cause in enumerate(["ends before it starts", "'end' is not a time", "not a number", "no region"], 2):
        assert f"{cause} (first at line {line}" in notes(part)


@pytest.mark.parametrize(
    ("text", "form", "message"),
    [
        ("start,end,rank\n0,1,0\n", INTERVALS, "--column 'NAME=region'"),
        ("start,end,rank\n0,1,0\n", TABLE, "--column 'NAME=region'"),
        ("start,duration,region\n2026-03-01 10:00,5,f\n", TABLE, r"duration=duration\[s\]"),
        ("start,duration_ms,region\n1,5,f\n", TABLE, r"start=start\[s\]"),
        ("start,end,rank,node,region\n0,1,0,a,f\n0,1,0,b,f\n", TABLE, "rank 0 is on both 'a' and 'b'"),
    ],
)
def test_intervals_that_lack_something(read, text, form, message):
    with pytest.raises(HpcperfError, match=message):
        read(text, form)


def test_samples_keep_integers_exact(read):
    text = "time_ns,rank,thread,misses,power (W),variable,line\n2,3,,9007199254740993,1.5,x,10\n1,3,,,2,,12\n"
    part = read(text + "1,3,1,4,2,y,10\n", SAMPLES)
    rows = rows_of(part, "samples", 0)
    assert (listed(rows["misses"]), listed(rows["power"])) == ([None, 2**53 + 1], [2, 1.5])
    assert (listed(rows["variable"]), part.vocabularies["samples", "line"]) == ([-1, 0], {"10": 0, "12": 1})
    assert [metric.kind for metric in part.metrics.values()] == [Kind.DELTA, Kind.INSTANT]
    assert [(place.rank, place.thread) for place in part.locations] == [(3, ""), (3, "1")]


def test_the_iteration_of_a_sample_is_no_metric(read):
    part = read("time_ns,rank,iteration,misses\n1,0,4,7\n", SAMPLES)
    assert (listed(rows_of(part, "samples", 0)["iteration"]), list(part.metrics)) == ([4], [("samples", "misses")])


def test_long_samples(read):
    part = read("time_ns,rank,metric,value\n1,0,misses,7\n1,0,latency,0.5\n2,0,misses,8\n", SAMPLES)
    rows = rows_of(part, "samples", 0)
    assert (listed(rows["misses"]), listed(rows["latency"])) == ([7, None, 8], [None, 0.5, None])
    assert rows["misses"].dtype == np.int64


@pytest.mark.parametrize("head", [b"time,power\n", b"PAR1\0\0", b"PK\3\4\0xl/", b"[s];[W]\n", b"[2026-03-01] a\n"])
def test_what_could_be_a_table(head):
    assert TABLE.recognises(head)


@pytest.mark.parametrize("head", [b"", b' {"a": 1}', b"[{", b"[1, 2]", b"<?xml", b"\x7fELF\2\1\0\0", b"PK\3\4word/"])
def test_what_could_not(head):
    assert not TABLE.recognises(head)
