"""Caliper's formats, in the shapes that its versions and configurations give them."""

import json

import dask.config
import pytest
from oracles import NONE, SECOND, notes, table, value
from trace_writers import CaliFile

from hpcperf import HpcperfError

TIMES = "SELECT sum(duration), inclusive(duration) GROUP BY path"
INCLUSIVE = "sum#inclusive#sum#time.duration"


def regions(path):
    return [("region", name) for name in path.split("/") if name]


def profile(time, unit="sec", properties=CaliFile.VALUE):
    file = CaliFile()
    file.define(time, "double", properties, **({"unit": unit} if unit else {}))
    return file


def event_trace(time="time.offset.ns", unit="nsec"):
    file = profile(time, unit)
    file.define("region", properties=file.NESTED)
    return file


@pytest.fixture
def load(tmp_path, ingest):
    return lambda file, **described: ingest(file.save(tmp_path / "run.cali", described))


def test_escapes(write, ingest):
    lines = [
        "__rec=node,id=12,attr=10,data=256,parent=3",
        "__rec=node,id=13,attr=8,data=region,parent=12",
        "__rec=node,id=14,attr=10,data=1,parent=5",
        "__rec=node,id=15,attr=8,data=sum#time.duration.ns,parent=14",
        r"__rec=node,id=16,attr=13,data=mix<a\,b> k\=2\nend\\",
        "__rec=ctx,ref=16,attr=15,data=5",
    ]
    for ending in ("\n", "\r\n"):
        store = ingest(write("escapes.cali", ending.join(lines) + ending))
        assert table(store, "SELECT sum(duration) GROUP BY region") == {"mix<a,b> k=2\nend\\": 5e-9}
        assert "may be cut off" in notes(store)


@pytest.mark.parametrize(
    ("time", "unit", "stamps"),
    [("time.offset", "usec", [1e6, 2e6, 5e6, 7e6]), ("time.duration", "sec", [1, 1, 3, 2])],
)
def test_event_traces_of_older_timers(load, time, unit, stamps):
    file = event_trace(time, unit)
    steps = [("", "begin", "main"), ("main", "begin", "f"), ("main/f", "end", "f"), ("main", "end", "main")]
    for (path, edge, name), stamp in zip(steps, stamps, strict=True):
        file.record([*regions(path), (f"event.{edge}#region", name)], {time: stamp})
    assert table(load(file), TIMES) == {"main": (3, 6), "main/f": (3, 3)}


def test_time_that_runs_back_starts_another_thread(load):
    file = event_trace()
    for start, end in ((0, 9), (2, 5)):
        file.record([("event.begin#region", "f")], {"time.offset.ns": start * SECOND})
        file.record([("region", "f"), ("event.end#region", "f")], {"time.offset.ns": end * SECOND})
    store = load(file)
    assert table(store, "SELECT sum(duration) GROUP BY thread") == {0: 9, 1: 3}
    assert "another thread" in notes(store)


def test_a_set_replaces_its_region_and_other_attributes_are_keys(load):
    file = event_trace()
    file.record([("event.set#region", "a")], {"time.offset.ns": 0})
    file.record([("level", "fine"), ("region", "a"), ("event.set#region", "b")], {"time.offset.ns": 2 * SECOND})
    file.record([("level", "coarse"), ("region", "b"), ("event.end#region", "b")], {"time.offset.ns": 7 * SECOND})
    found = table(load(file), "SELECT sum(duration), sum(calls) GROUP BY path, level", keys=2)
    assert found == {("a", "fine"): (2, 1), ("b", "coarse"): (5, 1)}


def test_peers_outside_the_world_are_unknown(load):
    file = event_trace()
    file.record([("event.begin#region", "MPI_Send")], {"time.offset.ns": 0, "mpi.rank": 2})
    for time, is_world in ((1, "true"), (2, "false")):
        message = {"time.offset.ns": time, "mpi.rank": 2, "mpi.msg.dst": 1, "mpi.msg.size": 10 * time}
        file.record([("mpi.comm.is_world", is_world), ("region", "MPI_Send")], message)
    store = load(file)
    by_receiver = table(store, "SELECT sum(bytes) GROUP BY receiver")
    assert (by_receiver.pop(1), list(by_receiver.values())) == (10, [20])
    assert "outside MPI_COMM_WORLD" in notes(store, "SELECT sum(bytes) GROUP BY receiver")


def test_spot_does_not_count_its_time_series_again(load):
    file = profile(INCLUSIVE)
    for path, seconds in (("main/loop", 6), ("", 1), ("main", 10)):
        file.record([("spot.channel", "regionprofile"), *regions(path)], {INCLUSIVE: seconds})
    file.define("sum#mem.bytes/time", "double", file.VALUE)
    for block in (0, 50):
        window = {INCLUSIVE: 3, "sum#mem.bytes/time": 8.5, "block": block}
        file.record([("spot.channel", "timeseries"), *regions("loop")], window)
    store = load(file, jobsize=8)
    assert table(store, TIMES) == {"main": (4, 10), "main/loop": (6, 6), NONE: (1, 1)}
    with pytest.raises(HpcperfError):
        store.ask('SELECT sum("sum#mem.bytes/time")')


def test_early_spot_hides_its_total(load):
    file = profile("avg.sum#inclusive#sum#time.duration", unit="", properties=CaliFile.HIDDEN)
    file.define("avg#inclusive#sum#time.duration", "double", file.VALUE)
    for path, seconds in (("main", 2.625), ("main/f", 0.5)):
        times = {"avg#inclusive#sum#time.duration": seconds, "avg.sum#inclusive#sum#time.duration": 4 * seconds}
        file.record(regions(path), times)
    assert table(load(file, jobsize=4), TIMES) == {"main": (8.5, 10.5), "main/f": (2, 2)}


def test_inclusive_times_with_iterations_attributes_and_missing_parents(load):
    time = "sum#time.inclusive.duration"
    file = profile(time)
    file.record(regions("main"), {time: 20})
    file.record([("level", "fine"), *regions("main/unrecorded/g")], {time: 3})
    file.record(regions("main/loop"), {time: 10})
    for iteration in (0, 1):
        file.record(regions("main/loop/f"), {time: 4, "iteration#loop": iteration})
        file.record(regions("main/loop"), {time: 5, "iteration#loop": iteration, "event.end#iteration#loop": iteration})
    found = table(load(file), TIMES)
    assert [found[path] for path in ("main", "main/loop", "main/loop/f")] == [(7, 20), (2, 10), (8, 8)]


def test_caliper_1_writes_out_its_types_and_flags_nothing_as_nested(write, ingest):
    nodes = [f"id={node},attr=9,data={kind}" for node, kind in enumerate(["usr", "int", "uint", "string"])]
    nodes += [
        "id=8,attr=8,data=cali.attribute.name,parent=3",
        "id=11,attr=10,data=20,parent=3",
        "id=20,attr=22,data=usec,parent=2",
        "id=21,attr=8,data=time.inclusive.duration,parent=20",
        "id=22,attr=8,data=time.unit,parent=11",
        "id=23,attr=8,data=stage,parent=11",
        "id=24,attr=8,data=event.end#stage,parent=11",
        "id=25,attr=8,data=cali.caliper.version,parent=11",
        "id=26,attr=25,data=1.5.0",
        "id=27,attr=23,data=body",
        "id=28,attr=23,data=init,parent=27",
        "id=29,attr=24,data=init",
        "id=30,attr=24,data=body",
    ]
    records = ["__rec=ctx,ref=29=28=26,attr=21,data=1000000", "__rec=ctx,ref=30=27=26,attr=21,data=3000000"]
    store = ingest(write("old.cali", "".join(f"__rec=node,{node}\n" for node in nodes) + "\n".join([*records, ""])))
    assert table(store, TIMES) == {"body": (2, 3), "body/init": (1, 1)}


@pytest.mark.parametrize("batch_bytes", [50, 10**6])
@pytest.mark.parametrize("annotated", [False, True])
def test_the_sampled_call_stack_is_the_path_only_without_annotations(load, batch_bytes, annotated):
    file, function = CaliFile(), "source.function#callpath.address"
    file.define("scount", "double", file.VALUE, unit="sec", alias="time")
    file.record([(function, "main"), (function, "poll")], {"count": 2, "scount": 0.5})
    file.record([(function, "main"), *regions("step" * annotated)], {"count": 1, "scount": 0.25})
    with dask.config.set({"hpcperf.batch-bytes": batch_bytes}):
        store = load(file)
    by_path = {NONE: 0.5, "step": 0.25} if annotated else {"main/poll": 0.5, "main": 0.25}
    assert table(store, "SELECT sum(duration) GROUP BY path") == by_path
    assert table(store, f'SELECT sum(count) GROUP BY "{function}"') == {"main": 1, "poll": 2}


def test_a_value_that_is_no_number_is_refused(load):
    file = profile("sum#time.duration")
    file.record(regions("main"), {"sum#time.duration": "1.5x"})
    with pytest.raises(HpcperfError, match=rf"run\.cali, line {len(file.lines)}: sum#time.duration is '1.5x'"):
        load(file)


def json_split(columns, rows):
    metadata = [{"is_value": name not in ("path", "region")} for name in columns]
    nodes = [{"label": "main"}, {"label": "f", "parent": 0}]
    return json.dumps({"data": rows, "columns": columns, "column_metadata": metadata, "nodes": nodes})


@pytest.mark.parametrize(
    ("columns", "rows"),
    [
        (["count", "time.inclusive.duration", "path"], [[1, 5_000_000, 0], [9, 1_500_000, 1]]),
        (["time (inc)", "time", "Node order", "path"], [[5.0, 3.5, 0, 0], [1.5, 1.5, 1, 1]]),
        (["sum#time.duration.ns", "region", "path"], [[3.5e9, 0, 0], [1.5e9, 1, 1]]),
        (["mpi.rank", "sum#sum#time.duration", "path"], [[0, 3.0, 0], [1, 0.5, 0], [1, 1.5, 1], [1, None, 1]]),
    ],
)
@pytest.mark.parametrize("batch_bytes", [8, 10**6])
def test_json_split_columns(write, ingest, columns, rows, batch_bytes):
    # Padding takes the rows past the first read, so that small batches part them.
    text = json_split(columns, rows).replace("], [", "]," + " " * 5000 + "[", 1)
    with dask.config.set({"hpcperf.batch-bytes": batch_bytes}):
        store = ingest(write("profile.json", text))
    assert table(store, TIMES) == {"main": (3.5, 5), "main/f": (1.5, 1.5)}


def test_a_rule_gives_a_time_its_unit(write, ingest):
    path = write("profile.json", json_split(["sum#time.duration", "path"], [[3, 0]]))
    assert value(ingest(path), "SELECT sum(duration)") == 3e-6
    assert value(ingest(path, column=["sum#time.duration=duration[ms]"]), "SELECT sum(duration)") == 3e-3
