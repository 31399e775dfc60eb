"""A small, valid input for each parser, for the fuzzer to mutate."""

import gzip
import json

from oracles import COUNTER, PHASES, SECOND, Event
from samples import T0, series
from trace_writers import otf2_archive, write_cali

_JSON_SPLIT = {
    "data": [[1.5, 0, 0], [2, 1, 1], [None, 1, None]],
    "columns": ["time.duration", "mpi.rank", "path"],
    "column_metadata": [{"is_value": True}, {"is_value": True}, {"is_value": False}],
    "nodes": [{"label": "main"}, {"label": "so\\lve", "parent": 0}],
}
_EVENTS = [
    {"ph": "M", "name": "thread_name", "pid": 1, "tid": 1, "args": {"name": "main"}},
    {"ph": "B", "name": 'a"é', "cat": "phase", "pid": 1, "tid": 1, "ts": 0.5, "args": {"iteration": 1, "n": [{}]}},
    {"ph": "X", "name": "go", "cat": "cuda_runtime", "pid": 1, "tid": 1, "ts": 1, "dur": 2, "args": {"correlation": 4}},
    {"ph": "X", "name": "k", "cat": "kernel", "pid": 0, "tid": 7, "ts": 4, "dur": 1, "args": {"correlation": 4}},
    {"ph": "C", "name": "power", "pid": 1, "ts": 2, "args": {"watts": 5.5}},
    {"ph": "i", "name": "mark", "pid": 1, "tid": 1, "ts": 3, "id": "0x1f"},
    {"ph": "E", "pid": 1, "tid": 1, "ts": 9},
]  # fmt: skip
_MATRIX = [{"metric": {"__name__": "power_watts", "instance": "n1:9100"}, "values": [[T0, "5"], [T0 + 1.5, "NaN"]]}]
_SLURM_JOB = {
    "job_id": 7, "name": "a", "user": "ann", "nodes": "n[1-2]", "state": {"current": "COMPLETED"}, "steps": [],
    "time": {"start": T0, "end": T0 + 9, "elapsed": 9, "submission": T0},
    "tres": {"allocated": [{"type": "cpu", "count": 4}]},
}  # fmt: skip
_SERIES = {"hostname": "n1", "data": [1, None, 3.5]}
_JOB_METRICS = {"power": {"node": {"unit": {"base": "W"}, "timestep": 60, "series": [_SERIES]}}}
_SACCT = [
    ("JobID", "JobName", "State", "Start", "End", "Elapsed", "NodeList", "MaxRSS", "ConsumedEnergy"),
    ("7_[1-3]", "a", "PENDING", "Unknown", "Unknown", "00:00:00", "None assigned", "", ""),
    ("8+1", "b c", "COMPLETED", "2026-03-02T10:00:00", "2026-03-03T11:00:00", "1-01:00:00", "n[01-02,5]", "", "1.5K"),
    ("8+1.batch", "batch", "CANCELLED", "2026-03-02T10:00:00", "2026-03-02T10:00:05", "00:05", "n01", "12M", "3"),
]
_FIXED = [_SACCT[0], ["-" * 20] * 9, *_SACCT[1:]]

#: By name: the format and the text.
TEXTS = {
    "trace-event": ("trace-event", json.dumps({"distributedInfo": {"rank": 1}, "traceEvents": _EVENTS})),
    "trace-event array": ("trace-event", json.dumps(_EVENTS, indent=1)[:-1]),
    "caliper-json-split": ("caliper-json-split", json.dumps(_JSON_SPLIT)),
    "series": ("series", series("node,power (W),energy [kJ]", *[(t, "n1", 50.5, t) for t in range(4)])),
    "spreadsheet": ("series", 'Log\nDate;Time;"T [°C]"\n13.03.2026;10:00;"1.234,5"\n13.03.2026;10:01;2,5\n'),
    "intervals": ("intervals", "start (s),end (s),rank,region\n0,5,0,a\n1,2,0,b\n0.5,3,1,a\n"),
    "samples": ("samples", series("rank,latency,variable", (0, 0, 5, "x"), (1, 1, 7, '"y,z"'))),
    "sacct": ("sacct", "".join("|".join(row) + "\n" for row in _SACCT)),
    "sacct fixed": ("sacct", "".join(" ".join(cell.rjust(20) for cell in row) + " \n" for row in _FIXED)),
    "sacct json": ("sacct", json.dumps({"meta": {}, "jobs": [_SLURM_JOB]})),
    "pbs": (
        "pbs",
        f"03/02/2026 10:00:00;E;1.host;user=a jobname=b ctime={T0} start={T0} end={T0 + 9} exec_host=n1/0-3+n2/0*2 "
        "Exit_status=0 Resource_List.walltime=01:00:00 resources_used.mem=12kb\n",
    ),
    "gridengine": (
        "gridengine",
        f"q:n1:g:ann:job:7:sge:0:{T0}:{T0}:{T0 + 9}:0:0:9{':1.5' * 17}:NONE:d:smp:2:0:1.5:1.5:0:-U a:0:NONE:12:0:0\n",
    ),
    "swf": ("swf", f"; UnixStartTime: {T0}\n1 0 5 60 4 -1 -1 4 99 -1 1 3 1 -1 -1 -1 -1 -1\n"),
    "influx": ("influx", "".join(f'c\\ pu,host=n1 power=5.5,n=3i,s="a b" {T0 + t}000000000\n' for t in range(3))),
    "prometheus": ("prometheus", json.dumps({"data": {"resultType": "matrix", "result": _MATRIX}})),
    "ldms": ("ldms", "#Time,Time_usec,ProducerName,component_id,power(W)\n" + f"{T0}.000250,250,n1,1,500\n" * 2),
    "ipmi": ("ipmi", "".join(f"2026-03-02 10:0{n}:00\nT | 41 degrees C | ok\nFan | no reading | ns\n" for n in (0, 1))),
    "turbostat": (
        "turbostat",
        "".join(f"Time_Of_Day_Seconds\tCPU\tPkgWatt\n{T0 + t}.5\t-\t9.5\n{T0 + t}.5\t0\t9.5\n" for t in (0, 1)),
    ),
    "powerapi": ("powerapi", json.dumps({"timestamp": T0 * 1000, "sensor": "n1", "target": "rapl", "power": 42.5})),
    "clustercockpit": ("clustercockpit", json.dumps(_JOB_METRICS)),
}  # fmt: skip
QUESTIONS = [
    "SELECT sum(duration) / 2 AS half, percentile(duration, 95) WHERE region LIKE 'a%' AND NOT rank IN (1, 2) "
    "GROUP BY phase, time(1s) HAVING sum(calls) > 0 ORDER BY 1 DESC LIMIT 3",
    'SELECT max(sum(duration) PER rank), sum("energy") WHERE time BETWEEN 0.5s AND 2s',
    "SELECT job, elapsed FROM jobs WHERE start >= '2026-03-02 10:00' OR user IS NULL",
    "which 3 regions took the most time on rank 0 between 1 s and 2 s?",
    "how much energy did each phase use per minute on node n1",
]
SITE = (
    'timezone = "UTC"\n[[nodes]]\nhosts = "n[1-4],m[08-10]"\nrack = "r1"\n[[sensors]]\nname = "p"\ncovers = "rack:r1"\n'
)
COLUMN_RULE = "pkg*=energy[uJ]:counter(2.6e11)@device:0,socket:1"


def _calls():
    edges = [(True, min(PHASES)), (True, "a,=\\"), (False, "a,=\\"), (True, "b"), (False, "b"), (False, min(PHASES))]
    return [Event(begins, name, n * SECOND, 10 * n, 1 if n == 0 else None) for n, (begins, name) in enumerate(edges)]


def _write_otf2(folder):
    import otf2

    with otf2_archive(folder, 2) as archive:
        group = archive.defined.group("", otf2.GroupType.COMM_GROUP, otf2.Paradigm.MPI, members=[0, 1])
        world, timer = archive.defined.comm("world", group), archive.defined.interrupt_generator("timer", period=1)
        for rank, location in enumerate(archive.mains):
            archive.write(location, _calls())
            out, end = archive.on(location), 9 * SECOND
            out.mpi_isend(end, 1 - rank, world, 7, 64, 3)
            out.mpi_probe(end, 1 - rank, world, 7, 1)
            out.mpi_imrecv_request(end, 1, 9)
            out.mpi_imrecv(end, 9, 64)
            out.mpi_collective_end(end, otf2.CollectiveOp.BCAST, world, 0, 8, 8)
            out.metric(end, archive.metric(COUNTER), [99])
            out.calling_context_sample(end, archive.defined.calling_context(archive.region("b"), None, None), 1, timer)


def write_seeds(folder):
    """By name: the format, the file to import, and the files to mutate."""
    seeds = {}
    for name, (form, text) in TEXTS.items():
        (path := folder / name / "data.json").parent.mkdir()
        path.write_text(text)
        seeds[name] = form, path, [path]
    meta = folder / "clustercockpit" / "meta.json"
    meta.write_text(json.dumps({"jobId": 7, "startTime": T0, "duration": 120, "resources": [{"hostname": "n1"}]}))
    seeds["clustercockpit"][2].append(meta)
    (packed := folder / "packed").write_bytes(gzip.compress(TEXTS["series"][1].encode(), mtime=0))
    (cali,) = write_cali(folder, {(0, 0): _calls(), (0, 1): _calls()})
    _write_otf2(folder / "otf2")
    # The anchor holds a random id, which would make a seed's mutations differ from run to run.
    parts = sorted(path for path in (folder / "otf2").rglob("*.*") if path.suffix != ".otf2")
    return seeds | {
        "gzip": ("series", packed, [packed]),
        "caliper": ("caliper", cali, [cali]),
        "otf2": ("otf2", folder / "otf2" / "traces.otf2", parts),
    }
