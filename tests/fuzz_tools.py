"""A small, valid input for each profiler's reader, for the fuzzer. HPCToolkit's real files join if present."""

import shutil
from pathlib import Path

from tool_writers import perf_sample, tau_profile, write_cube, write_darshan, write_nsight

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
_SOURCE = f"{0x68100142:16x} |OP LOAD|LVL L1 hit|SNP None|TLB L1 hit|LCK No{40:16d} {0x401000:16x} f(int)+0x4 (/app)"
_GEOPM = "# geopm_version: 2.0.0\n# start_time: Mon Mar 02 10:00:00 2026\n# node_name: n1\n"
TEXTS = {
    "perf-script": "# hostname : n1\n"
    + perf_sample(5, ["main", "a (b)"], "my app", 7, 8, 1, event="cpu-clock")
    + perf_sample(9, ["main"], address=0x7F00)
    + f"  app 7 [001] 5.000100: {99:10d} cpu/mem-loads/P: {0x7F00:16x}{_SOURCE}\n",
    "perf-script unstamped": "app 7 cycles: \n\t 4005b1 f (/app)\n\n" * 3,
    "perf-stat": "# started on Mon Mar  2 10:00:00 2026\n"
    + "".join(f"{t}.000000000,S0,8,10.50,Joules,power/energy-pkg/,500,50.00,,\n" for t in (1, 2, 3)),
    "perf-stat table": "#  time  counts unit events\n"
    + "".join(f"  {t}.000000000  CPU0  1,234      cycles   #  1.0 GHz  (50.00%)\n" for t in (1, 2)),
    "perf-stat json": "".join(
        f'{{"interval" : {t}.5, "cpu" : "0", "counter-value" : "7.0", "unit" : "", "event" : "cs"}}\n' for t in (1, 2)
    ),
    "tau": tau_profile([("main", 1, 5, 9), ("f", 2, 4, 4), ("main => f", 2, 4, 4), ("[SAMPLE] g", 1, 3, 3)])
    + '1 userevents\n# eventname\n"size" 2 8 4 6 80\n',
    "geopm-report": 'GEOPM Version: 2.0.0\nHosts:\n  n1:\n    Regions:\n    -\n      region: "a"\n      hash: 0x0a\n'
    "      runtime (s): 2\n      count: 1\n      package-energy (J): 5\n    Application Totals:\n"
    "      package-energy (J): 6\n      geopmctl memory HWM (B): 1\n",
    "geopm-trace": _GEOPM + "TIME|EPOCH_COUNT|REGION_HASH|CPU_ENERGY\n0.1|0|0x0a|5\n0.2|1|0x0b|6\n0.3|1|0x0b|9\n",
    "geopm-trace events": _GEOPM
    + "TIME|PROCESS|EVENT|SIGNAL\n1|7|EPOCH_COUNT|1\n2|7|REGION_ENTRY|0x0a\n3|7|REGION_EXIT|0x0a\n",
    "memory-samples": "variable,source,line,time,iter,latency,dataSource,node\n"
    "x,a.cc,7,cd9de,1,9,20,0\ny,??,0,cd9df,2,5,64,1\n",
    "nvtx": "Start (ns),End (ns),DurNonChild (ns),Name,PID,TID,RangeStack\n1,9,5,main,7,7,:1\n2,5,3,f,7,7,:1:2\n",
    "nsight-gpu": "Start (ns),Duration (ns),CorrId,Device,Strm,Name\n1,9,5,A100 (0),7,k\n2,5,6,A100 (1),7,k\n",
    "hpctoolkit-xml": '<?xml version="1.0"?><HPCToolkitExperiment version="2.2">'
    '<Metric i="2" n="CPUTIME (sec):Sum (I)"/>'
    '<Procedure i="1" n="f"/><SecCallPathProfileData><PF i="2" n="1"><M n="2" v="9"/></PF></SecCallPathProfileData>'
    "</HPCToolkitExperiment>",
}


def write_seeds(folder):
    """By name: the format, the file to import, and the files to mutate."""
    files = {}
    for name, text in TEXTS.items():
        (path := folder / name.replace(" ", "-")).write_text(text)
        files[name] = path, [path]
    nsight = write_nsight(
        folder / "report.sqlite",
        StringIds=["id value", (1, "cudaFree_v3020")],
        NVTX_EVENTS=["start end eventType text globalTid", (0, 9, 59, "main", 7)],
        CUPTI_ACTIVITY_KIND_RUNTIME=["start end globalTid correlationId nameId", (2, 5, 7, 1, 1)],
    )
    cube = write_cube(folder / "profile.cubex", ["main", "f"], [-1, 0], [[1.0], [2.0]], [[1], [3]])
    darshan = write_darshan(folder / "job.darshan", [("/a", 0, 5, 1.0)], [(0, 0, [(0, 5, 1.0, 2.0)])])
    files |= {name: (path, [path]) for name, path in (("nsight", nsight), ("cube", cube), ("darshan", darshan))}
    if SHARED_DATA.is_dir():
        (database := folder / "database").mkdir()
        parts = [
            Path(shutil.copyfile(path, database / path.name)) for path in SHARED_DATA.glob("hpctoolkit/ping*/*.db")
        ]
        files["hpctoolkit"] = database / "meta.db", parts
    return {name: (name.split()[0], path, parts) for name, (path, parts) in files.items()}
